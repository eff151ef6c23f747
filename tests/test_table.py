import math
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from studies import (
    GAME,
    altered_copy,
    assert_refused,
    csv_rows,
    invoke,
    notes,
    stored,
    swept,
    tuning_study,
    write_spec,
)
from support import codes_in

from mpi_minimax._run.spec import read_document
from mpi_minimax._studies.markup import (
    Interval,
    Spread,
    Tabular,
    as_csv,
    as_latex,
    as_markdown,
    as_text,
)

AWKWARD = ["=1+1", "@x", "-a", "a|b", "*a* _b_ <i>", "[x] 5% & $y$ #{~^}\\", "a\nb", "-0.5"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return tuning_study(tmp_path_factory)


def seeds_of(study, metric):
    paths = sorted(study.glob("method=dama,step=0.2,*"))
    return [stored(path, f"metrics/{metric}") for path in paths]


def row_of(rows, method="dama", step="0.2"):
    [row] = [row for row in rows if (row["method"], row["step"]) == (method, step)]
    return row


def set_status(status):
    return lambda file: file.attrs.modify("status", status)


def test_final_values_are_the_mean_and_sample_deviation_over_seeds(study):
    rows = csv_rows(study)
    finals = [curve[-1] for curve in seeds_of(study, "test_auc")]
    assert len(rows) == 6
    assert list(rows[0])[:3] == ["method", "step", "seeds"]
    assert float(row_of(rows)["test_auc_mean"]) == pytest.approx(statistics.mean(finals))
    assert float(row_of(rows)["test_auc_std"]) == pytest.approx(statistics.stdev(finals))


def test_the_cost_to_a_target_is_that_of_the_first_round_that_meets_it(study):
    rows = csv_rows(study, "--target", "stationarity=1e-3")
    firsts = [np.flatnonzero(curve <= 1e-3)[0] for curve in seeds_of(study, "stationarity")]
    for cost, name in (("round", "rounds"), ("samples", "samples")):
        costs = [curve[at] for curve, at in zip(seeds_of(study, cost), firsts, strict=True)]
        assert float(row_of(rows)[f"{name}_to_target_mean"]) == pytest.approx(np.mean(costs))


def test_a_seed_that_misses_the_target_is_not_averaged_away(study):
    middle = sorted(curve.min() for curve in seeds_of(study, "stationarity"))[1]
    row = row_of(csv_rows(study, "--target", f"stationarity<={middle}"))
    assert (row["rounds_to_target_mean"], row["status"]) == ("", "2 of 3 reached the target")


def blow_up(file):
    file["metrics/stationarity"][-1] = 1e9


@pytest.mark.parametrize(
    ("change", "word"), [(set_status("diverged"), "diverged"), (blow_up, "unstable")]
)
def test_one_failed_seed_shows_and_rules_a_setting_out(study, tmp_path, change, word):
    runs = altered_copy(study, tmp_path / "runs", "method=dama,step=0.2,seed=1.h5", change)
    row = row_of(csv_rows(runs))
    assert (row["test_auc_mean"], row["status"]) == ("", f"1 of 3 {word}")
    best = csv_rows(runs, "--best", "step", "--target", "stationarity=1e-3")
    assert [(row["method"], row["step"]) for row in best] == [("dsgda", "0.2"), ("dama", "0.002")]


def test_the_best_is_chosen_on_validation_unless_the_test_set_is_named(study, tmp_path):
    def mislead(file):
        file["metrics/test_auc"][1:] = 1
        file["metrics/validation_auc"][1:] = 0.6

    runs = altered_copy(study, tmp_path / "runs", "*step=0.002,*", mislead)
    for options in ([], ["--target", "test_auc=0.8"]):
        command = runs, "--best", "algorithm", *options
        assert [row["step"] for row in csv_rows(*command)] == ["0.2", "0.2"]
    assert [row["step"] for row in csv_rows(runs, "--best", "step", "--by", "test_auc")] == [
        "0.002",
        "0.002",
    ]
    done = invoke("table", runs, "--best", "step", "--by", "test_auc")
    assert notes(done, "best-at-edge", "step=0.002", "smallest algorithm.step")


def test_without_validation_the_best_is_refused(study, tmp_path):
    runs = altered_copy(study, tmp_path / "r", "*", lambda file: file.pop("metrics/validation_auc"))
    assert_refused(["table", runs, "--best", "step"], "metric-missing", "data.validation")


def test_unfinished_seeds_are_compared_at_a_round_that_all_have_reached(tmp_path):
    runs = swept(tmp_path, GAME, {"seed": [0, 1]})
    early = swept(tmp_path / "early", GAME | {"rounds": 15}, {"seed": [1]})

    def stop(file):
        file.attrs["spec_given"] = file.attrs["spec_given"].replace("rounds: 15", "rounds: 40")
        file.attrs["status"] = "stopped"

    [row] = csv_rows(runs / "seed=0.h5", altered_copy(early, tmp_path / "stopped", "*", stop))
    expected = np.mean([stored(path, "metrics/stationarity")[15] for path in runs.iterdir()])
    assert float(row["stationarity_mean"]) == pytest.approx(expected)
    assert row["status"] == "1 of 2 stopped; values at round 15"


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ({"seed": [0, 1]}, [["dsgda"]]),  # although `auto` steps differ
        ({"algorithm.method": ["dama", "dsgda"]}, [["dsgda"], ["dama"]]),
        (
            {"algorithm": [{"method": "dama"}, {"method": "dama", "strategy": "extra"}]},
            [["page + ed"], ["page + extra"]],
        ),
        (
            {"algorithm": [{"eta": 0.5}, {"eta": 1}, {"method": "dama"}]},
            [["dsgda", "0.5"], ["dsgda", "1"], ["dama", ""]],
        ),
        ({"network.topology": ["ring", "erdos-renyi"]}, [["erdos-renyi"], ["ring"]]),
        (
            {"network": [{"agents": 10}, {"agents": 4, "lazy": True}]},
            [["4", "true"], ["10", "auto"]],
        ),
        ({"algorithm.cap_batches": [True, False]}, [["true"], [""]]),
    ],
)
def test_rows_are_named_by_what_differs(tmp_path, sweep, expected):
    rows = csv_rows(swept(tmp_path, GAME | {"rounds": 0}, sweep))
    assert [list(row.values())[: list(row).index("seeds")] for row in rows] == expected


def test_metrics_of_each_agent_are_left_out_and_the_worst_agent_s_have_a_direction(study, tmp_path):
    base = {"rounds": 20, "problem": {"kind": "dro"}, "network": {"agents": 2}}
    base["data"] = {"train": str(study.parent / "train.svm")}
    runs = swept(tmp_path, base, {"algorithm.step_x": [0.001, 0.5]})
    [row] = csv_rows(runs, "--best", "step", "--by", "worst_loss")
    assert (row["step_x"], "worst_accuracy_mean" in row) == ("0.5", True)
    assert "agent_loss" not in csv_rows(runs, "--curves")[0]
    assert "Worst agent's loss" in invoke("table", runs, "--format", "latex").stdout


def test_a_result_of_the_first_format_joins_new_seeds_of_its_setting(tmp_path):
    old = Path(__file__).parent / "fixtures/format-1/dama.h5"
    spec = read_document(old.with_suffix(".yaml"), {"stall_seconds": 100})
    [row] = csv_rows(old, swept(tmp_path, spec, {"seed": [99]}))
    assert row["seeds"] == "2"


def test_curves_hold_every_measurement_exactly(study):
    rows = csv_rows(study, "--curves", "--best", "step", "--by", "stationarity")
    own = [row for row in rows if (row["method"], row["seed"]) == ("dama", "2")]
    assert len(rows) == 2 * 3 * 21
    assert [float(row["test_auc"]) for row in own] == seeds_of(study, "test_auc")[2].tolist()
    assert [int(row["round"]) for row in own] == list(range(0, 101, 5))


@pytest.mark.parametrize(
    ("spread", "text"),
    [
        (Spread(0.900412, 0.00312), "0.9004 ± 0.0031"),
        (Spread(2.31e-6, 4.2e-7), "(2.31 ± 0.42)e-6"),
        (Interval(-0.0021, -0.0039, -0.0003), "-0.0021 [-0.0039, -0.0003]"),
        (Interval(1.5, 0.5, 4.5), "1.5 [0.5, 4.5]"),
        (Interval(3.14, 9.6e-27, 1.03e27), "3.1 [9.6e-27, 1e27]"),
        (Interval(2e5, 0.0, math.inf), "2e5 [0, inf]"),
        (Spread(1234.4, 56.7), "1234 ± 57"),
        (Spread(200.0, 0.0), "200 ± 0"),
        (Spread(-0.123456, math.nan), "-0.1235"),
        (Spread(0.0, math.nan), "0"),
        (Spread(5e-324, math.nan), "0"),
        (Spread(math.nan, math.nan), "-"),
    ],
)
def test_numbers_keep_the_digits_that_matter(spread, text):
    assert as_text(Tabular({"x": [spread]})) == f"x\n{text}\n"


def test_a_ratio_s_far_ends_get_powers_of_their_own_in_latex():
    latex = as_latex(Tabular({"ratio": [Interval(3.14, 9.6e-27, 1.2e27)]}))
    assert r"$3.1\ [9.6 \times 10^{-27}, 1.2 \times 10^{27}]$" in latex


def test_users_text_stays_text_in_csv_and_markdown():
    table = Tabular({"name": AWKWARD})
    assert as_csv(table).splitlines()[1:] == ["'=1+1", "'@x", "'-a", *AWKWARD[3:6], r"a\nb", "-0.5"]
    cells = [line[1:-1].strip() for line in as_markdown(table).splitlines()]
    assert cells[5:7] == [r"a\|b", r"\*a\* \_b\_ \<i\>"]
    assert len(cells) == 2 + len(AWKWARD)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_no_package(study, tmp_path):
    invoke("table", study, "--target", "test_auc=0.8", "-o", tmp_path / "study.tex")
    texts = [
        *AWKWARD,
        "".join(map(chr, [*range(0xA1, 0x180), *range(0x370, 0x400)])),
        "中≤√\N{EN DASH}",
    ]
    (tmp_path / "text.tex").write_text(as_latex(Tabular({"a_b": texts})))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{study}\par\input{text}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout
    assert r"\pm" in (tmp_path / "study.tex").read_text()


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        (["--metric", "test-auc"], "metric-missing", "test_auc?"),
        (["--target", "0.9"], "option-value", "METRIC=VALUE"),
        (["--target", "test_auc=nan"], "option-value", "METRIC=VALUE"),
        (["--target", "objective=0"], "option-value", "objective>=0"),
        (["--target", "samples=10000"], "option-value", "--at samples=10000."),
        (["--at", "samples"], "option-value", "COST=N"),
        (["--at", "samples=-1"], "option-value", "samples=-1"),
        (["--at", "test_auc=0.9"], "option-value", "--at: test_auc"),
        (["--at", "link_seconds=1"], "metric-missing", "network.link"),
        (["--runs", "--curves"], "option-conflict", "--runs"),
        (["--best", "stp"], "option-value", "algorithm.step"),
        (["--best", "method"], "option-value", "--best"),
        (["--best", "step", "--metric", "objective"], "option-value", "max:objective"),
        (["--by", "stationarity"], "option-conflict", "--best"),
        (["--curves", "--format", "latex"], "option-conflict", "CSV"),
        (["-o", "absent/x.xlsx"], "option-value", ".xlsx"),
        (["--best", "step", "--by", "max:objectiv"], "metric-missing", "objective?"),
    ],
)
def test_bad_options_are_refused(study, options, code, named):
    assert_refused(["table", *study.glob("*dama,step=0.*seed=0.h5"), *options], code, named)


def test_bad_results_and_outputs_are_refused(study, tmp_path):
    one, train = study / "method=dama,step=0.2,seed=0.h5", study.parent / "train.svm"
    assert_refused(["table", tmp_path], "file-missing", tmp_path)
    assert_refused(["table", one, shutil.copy(one, tmp_path)], "results-conflict", one)
    for output in (one, train):
        before = output.read_bytes()
        assert_refused(["table", one, "-o", output, "--format", "csv"], "output-exists", output)
        assert output.read_bytes() == before
    assert_refused(["table", one, "-o", train / "table.md"], "output-unwritable", train)


def test_seeds_on_different_data_are_not_averaged(study, tmp_path):
    def change(file):
        file["data/checksums/train"][()] = "other"

    runs = altered_copy(study, tmp_path / "runs", "*seed=1.h5", change)
    assert_refused(["table", runs], "results-conflict", "seed=1.h5")


def test_a_sweep_under_way_is_read_with_no_mpi_library(tmp_path):
    runs = swept(tmp_path, GAME, {"seed": [0]})
    (runs / "seed=1.h5.parts").mkdir()
    done = subprocess.run(
        [sys.executable, "-m", "mpi_minimax", "table", runs],
        env=os.environ | {"MPI4PY_LIBMPI": str(tmp_path / "absent.so")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "finished" in done.stdout
    assert notes(done, "result-left-out", "seed=1.h5")


def test_settings_that_read_different_contents_of_a_file_are_noted(study, tmp_path):
    def change(file):
        file["data/checksums/train"][()] = "other"

    runs = altered_copy(study, tmp_path / "runs", "method=dama,*", change)
    assert len(notes(invoke("table", *runs.glob("*seed=0.h5")), "terms-unequal", "train.svm")) == 1


def test_seconds_on_different_numbers_of_ranks_are_noted(study, tmp_path):
    runs = altered_copy(study, tmp_path / "r", "*seed=1.h5", lambda f: f.attrs.modify("ranks", 4))
    paths = list(runs.glob("method=dama,step=0.2,*"))
    assert notes(invoke("table", *paths, "--metric", "seconds"), "terms-unequal", "(1, 4)")
    assert not invoke("table", *paths).stderr


@pytest.mark.parametrize(
    ("pattern", "target", "reason"),
    [
        ("*dama*", "stationarity=1e-3", "the mean rounds to reach stationarity 0.001."),
        ("*dama*", "test_auc=2", "the greatest mean final validation_auc, since no candidate"),
        ("*dama*", "stationarity=1e9", "the least mean final stationarity, after a tie"),
        ("*dama,step=50*", "test_auc=0.8", "the share of failed seeds"),
    ],
)
def test_the_note_on_the_best_names_what_decided(study, pattern, target, reason):
    done = invoke("table", *study.glob(pattern), "--best", "step", "--target", target)
    assert notes(done, "best-chosen", reason)


def test_a_better_setting_that_lacks_seeds_is_named(study):
    paths = set(study.iterdir()) - {study / "method=dama,step=0.2,seed=0.h5"}
    done = invoke("table", *paths, "--best", "step", "--by", "stationarity")
    assert notes(done, "best-chosen", "dsgda, step=0.2", "by the least mean final stationarity")
    assert notes(done, "best-chosen", "dama, step=0.002", "finished seeds")
    assert notes(done, "seeds-unequal", "dama, step=0.2 ", 2, 3)


@pytest.mark.parametrize("pick", [min, max])
def test_the_best_can_go_by_either_end_of_any_metric(study, pick):
    paths = list(study.glob("method=dama,step=0.*seed=0.h5"))
    [row] = csv_rows(*paths, "--best", "step", "--by", f"{pick.__name__}:objective")
    assert f"={row['step']}," in pick(paths, key=lambda p: stored(p, "metrics/objective")[-1]).name


def test_latex_headings_read_as_words():
    header = ["first_batch", "test_auc", "samples_to_target", "problem.samples"]
    headings = as_latex(Tabular.of([dict.fromkeys(header, "a")])).splitlines()[2]
    assert headings == r"First batch & Test AUC & Samples per agent to target & Problem samples \\"


def test_latex_spells_out_letters_and_drops_only_routine_columns():
    plain = as_latex(Tabular.of([{"name": "μé中", "seeds": 5, "status": "finished"}])).splitlines()
    assert plain[:2] == ["% seeds in every row: 5", "% status in every row: finished"]
    assert r"$\mu$\'{e}(U+4E2D) \\" in plain
    troubled = Tabular({"name": ["a", "b"], "seeds": [5, 4], "status": ["stopped", "stopped"]})
    assert "{lrl}" in as_latex(troubled)


def test_a_sweep_over_compression_shows_link_time_and_says_that_mixes_differ(tmp_path):
    spec = GAME | {
        "network": {"agents": 8, "link": {"latency": 0.5}},
        "algorithm": {"method": "dream"},
        "sweep": {"network.compression": [None, {"bits": 4}]},
    }
    runs = tmp_path / "runs"
    done = invoke("sweep", write_spec(tmp_path, spec), "-o", runs, "--jobs", 1)
    assert notes(done, "mixes-dropped", "dream", "ring, 4 bits")
    assert notes(invoke("table", runs), "terms-unequal", "mixes", 4)
    assert not codes_in(invoke("table", min(runs.glob("*.h5"))).stderr)
    for budget in ("exchanges=16", "link_seconds=8"):
        rows = csv_rows(runs, "--at", budget, "--runs")
        assert [float(row["link_seconds"]) for row in rows] == [8, 8]
    assert "link_seconds_to_target" in csv_rows(runs, "--target", "distance=1", "--runs")[0]
    assert "link_seconds" not in csv_rows(runs, "--at=rounds=9", "--metric=distance", "--runs")[0]
