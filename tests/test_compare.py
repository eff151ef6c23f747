"""`compare`, from its command line."""

import csv
import re
import shlex
import shutil

import numpy as np
import pytest
from scipy import stats
from studies import (
    GAME,
    RULE,
    assert_refused,
    invoke,
    labelled_rows,
    notes,
    stored,
    write_libsvm,
    write_spec,
)
from support import command

from mpi_minimax import load

BUDGET = 6000
FEW = ("--seeds", 1, "--tuning-seeds", 1, "--jobs", 1)


def table_of(folder):
    with (folder / "table.csv").open() as file:
        return list(csv.DictReader(file))


def steps_in(keys):
    return tuple(float(keys.get(name) or keys["step"]) for name in ("step_x", "step_y"))


def at_budget(path, metric):
    return stored(path, f"metrics/{metric}")[stored(path, "metrics/samples") <= BUDGET][-1]


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    """The command, and its folder. `Ours` has no step, and rounds of a random cost."""
    folder = tmp_path_factory.mktemp("contest")
    train = write_libsvm(folder / "train.svm", *labelled_rows(600))
    base = {"seed": 7, "data": {"train": str(train), "validation": 0.2}, "network": {"agents": 4}}
    (folder / "mine.py").write_text(RULE)
    ours = f"{{estimator: page, strategy: '{folder}/mine.py:Mine', label: Ours}}"
    words = ["compare", write_spec(folder, base), "--budget", f"samples={BUDGET}", "--jobs", 1]
    words += ["--seeds", 3, "--tuning-seeds", 1, "--method", ours, "{eta: 0.5, step: [0.002]}"]
    done = invoke(*words, "-o", folder / "out")
    assert "greatest mean final validation_auc" in done.stderr
    assert notes(done, "terms-unequal", "dsgda 1")
    counts = re.findall(r"^Run (\d+) of (\d+)", done.stderr, re.M)
    assert len(counts) > 3 and int(counts[-1][0]) >= len(list(folder.glob("out/*/*.h5")))
    return words, folder / "out"


def test_methods_are_ranked_at_the_budget_by_paired_fresh_seeds(contest):
    _, folder = contest
    first, second = rows = table_of(folder)
    values = []
    for row in rows:
        paths = sorted(folder.glob(f"runs/method={row['method']},*"))
        assert [load(path).spec["seed"] for path in paths] == [7, 8, 9]
        assert all(stored(path, "metrics/samples")[-1] >= BUDGET for path in paths)
        values.append([at_budget(path, "test_auc") for path in paths])
        assert float(row["test_auc_mean"]) == pytest.approx(np.mean(values[-1]))
    assert float(first["test_auc_mean"]) > float(second["test_auc_mean"])
    expected = stats.ttest_rel(values[1], values[0]).confidence_interval()
    assert [float(second[f"difference_{end}"]) for end in ("low", "high")] == pytest.approx(
        expected
    )
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    bold = [line for line in (folder / "table.tex").read_text().splitlines() if r"\mathbf" in line]
    assert [line.split()[0] for line in bold] == [rf"\textbf{{{first['method']}}}"]


def test_the_step_is_the_best_on_the_validation_rows_of_other_seeds(contest):
    _, folder = contest
    trials = [load(path) for path in folder.glob("trials/method=Ours,step*")]
    assert {run.spec["seed"] for run in trials} == {1007}
    whole = {
        steps_in(run.spec["algorithm"]): at_budget(run.path, "validation_auc")
        for run in trials
        if run.final["samples"] >= BUDGET
    }
    [step] = [steps_in(row) for row in table_of(folder) if row["method"] == "Ours"]
    assert whole[step] == max(whole.values())
    assert len({round(np.log2(y / x)) for x, y in whole}) >= 3
    assert any(run.status == "finished" and run.final["samples"] < BUDGET for run in trials)


def test_a_winner_s_spec_repeats_its_run(contest, tmp_path):
    _, folder = contest
    invoke("run", folder / "winners/Ours.yaml", "-o", tmp_path / "again.h5")
    [first] = folder.glob("runs/method=Ours,*seed=7.h5")
    assert np.array_equal(stored(first, "solution/x"), stored(tmp_path / "again.h5", "solution/x"))


def test_it_resumes_to_the_same_table_and_refuses_another_question(contest, tmp_path):
    words, folder = contest
    copy = shutil.copytree(folder, tmp_path / "copy")
    lost, *kept = sorted(copy.glob("runs/*"))
    lost.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    invoke(*words, "-o", copy)
    assert table_of(copy) == table_of(folder)
    assert [path.stat().st_mtime_ns for path in kept] == written
    again = *words, "-o", copy
    assert_refused([*again, "--budget", "rounds=9"], "output-exists", "samples=6000")
    assert_refused([*again, "--set", "problem.penalty=1"], "resume-changed", "penalty", 0.001)
    assert_refused([*again, "--by", "test_auc"], "option-value", "--by test_auc")
    assert_refused([*again, "--metric", "test-auc"], "metric-missing", "test_auc?")


def ratios_tried(folder):
    steps = (steps_in(load(path).spec["algorithm"]) for path in folder.glob("*/*seed=*.h5"))
    return {round(np.log2(y / x)) for x, y in steps}


@pytest.mark.full
def test_a_kept_ratio_is_a_search_that_the_whole_one_continues(tmp_path):
    words = ["compare", write_spec(tmp_path, GAME), "--budget", "rounds=30", "-o", tmp_path, *FEW]
    invoke(*words, "--method", "dama", "--keep-ratio")
    [kept] = table_of(tmp_path)
    assert len(ratios_tried(tmp_path)) == 1
    invoke(*words, "--method", "dama")
    assert len(ratios_tried(tmp_path)) >= 3
    assert int(table_of(tmp_path)[0]["settings_tried"]) >= int(kept["settings_tried"]) + 4


@pytest.mark.full
def test_a_problem_with_no_y_has_no_ratio(tmp_path):
    (tmp_path / "bowl.py").write_text(
        "from mpi_minimax import LocalProblem\n"
        "def make(agent):\n"
        "    return LocalProblem(x0=[1.0], y0=[], rows=1, gradient=lambda x, y, batch: (x, y))\n"
    )
    spec = {"problem": {"kind": "custom", "factory": "bowl.py:make"}, "network": {"agents": 2}}
    words = ["compare", write_spec(tmp_path, spec), "--budget", "rounds=8", "-o", tmp_path, *FEW]
    invoke(*words, "--method", "{method: gossip-sgda, step: 0.5}")
    assert ratios_tried(tmp_path) == {0}


@pytest.mark.full
def test_the_spec_s_output_is_honoured(tmp_path):
    spec = write_spec(tmp_path, GAME | {"output": {"iterates_every": 25, "metrics_every": 20}})
    words = ["compare", spec, "-o", tmp_path, *FEW, "--method", "{method: dama, step: [0.05]}"]
    invoke(*words, "--budget", "rounds=100")
    [run], [trial] = (list(tmp_path.glob(f"{part}/*seed=*.h5")) for part in ("runs", "trials"))
    assert list(load(run).iterate_rounds) == [0, 25, 50, 75, 100] and not len(load(trial).x)
    assert list(load(run).metrics.index) == list(load(trial).metrics.index) == [*range(0, 101, 20)]
    finer = [*words, "--budget", "rounds=100", "--set", "output.metrics_every=10"]
    assert_refused(finer, "output-exists", "output.metrics_every=20")
    assert notes(invoke(*words, "--budget", "rounds=50", "--force"), "key-ignored", "dama", 10)
    assert notes(invoke(*words, "--budget", "exchanges=115", "--force"), "budget-unspent", "87%")


def test_its_batch_script_sees_it_advance(contest, tmp_path):
    words, folder = contest
    script = invoke(*words, "-o", tmp_path / "out", "--slurm").stdout
    assert {"#SBATCH --cpus-per-task=1", "command=(compare)"} < set(script.splitlines())
    arguments = shlex.split(re.search(r"^arguments=\((.*)\)$", script, re.M)[1])
    assert invoke("rounds-done", *arguments).stdout == "0\n"
    shutil.copytree(folder, tmp_path / "out")
    total = sum(stored(path, "state/round") for path in folder.glob("*/*.h5"))
    assert invoke("rounds-done", *arguments).stdout == f"{total}\n"


@pytest.mark.full
def test_a_grid_s_best_variant_wins_and_a_method_that_fails_is_last(tmp_path):
    words = ["compare", write_spec(tmp_path, GAME), "--budget", "rounds=30", "-o", tmp_path, *FEW]
    ruin = "{method: dama, step: [1e6]}"
    said = invoke(*words, "--method", ruin, "{eta: [0.01, 0.9], step: [0.1]}")
    assert notes(said, "method-failed", "dama", "diverged")
    assert [(row["method"], row["choice"], row["rounds_mean"]) for row in table_of(tmp_path)] == [
        ("dsgda", "eta=0.9", "30.0"),
        ("dama", "", ""),
    ]
    invoke(*words, "--method", ruin, "--force", "--set", "problem.noise=0", code=3)
    assert [load(path).spec["problem"]["noise"] for path in tmp_path.glob("runs/*")] == [0]
    assert list(tmp_path.glob("trials/method=dsgda,eta=0.9,step=0.1,seed=0.h5"))


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        (["--budget", "1000"], "option-value", "COST=N"),
        (["--budget", "seconds=5"], "option-value", "link_seconds"),
        (["--budget", "link_seconds=5"], "key-missing", "network.link"),
        (["--budget", "samples=1"], "option-value", "dsgda"),
        (["--budget", "bytes=1", "--set", "network.agents=1"], "option-value", "0 bytes"),
        (["--method", "dsgda"], "option-value", "--method dsgda"),
        (["--method", "damma"], "key-value", "dama?"),
        (["--method", "mine.py:Mine"], "option-value", "strategy: mine.py:Mine"),
        (["--method", "{method: dama, eta: 0.5}"], "key-conflict", "eta"),
        (["--method", "{eta: [0.5, 0.5]}"], "option-value", "--method dsgda"),
        (["--set", "sweep.seed=[1]"], "key-conflict", "--set sweep=null"),
        (["--set", "algorithm.method=dama"], "option-conflict", "--set"),
    ],
)
def test_a_bad_question_is_refused(tmp_path, options, code, named):
    words = ["compare", write_spec(tmp_path, GAME), "--method", "dsgda", "--budget", "rounds=9"]
    assert_refused([*words, "-o", tmp_path / "out", *options], code, named)


def test_a_budget_on_the_link_is_refused_for_a_spec_with_no_network_section(tmp_path):
    spec = write_spec(tmp_path, {"data": {"train": ["a.csv", "b.csv"], "label": "y"}})
    words = ["compare", spec, "--method", "dsgda", "--budget", "link_seconds=5"]
    assert_refused([*words, "-o", tmp_path / "out"], "key-missing", "network.link")


def test_a_folder_of_other_runs_is_left_alone(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/method=dsgda.h5").touch()
    words = ["compare", write_spec(tmp_path, GAME), "--method", "dsgda", "--budget", "rounds=9"]
    assert_refused([*words, "-o", tmp_path, "--force"], "output-exists", tmp_path / "runs")


@pytest.mark.full
def test_ranks_and_workers_give_the_same_table(contest, tmp_path):
    words, folder = contest
    for ranks, more in ((2, []), (None, ["--jobs", 2])):
        done = command(*words, *more, "-o", tmp_path / str(ranks), ranks=ranks)
        assert done.returncode == 0, done.stderr
        assert table_of(tmp_path / str(ranks)) == table_of(folder)
