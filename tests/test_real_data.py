"""The main job, on the published data sets and real ranks."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from reference import ridge_optimum
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import roc_auc_score
from support import QUIET, ROOT, Notes, command, first_only, iterates, real_data, solve

import mpi_minimax

FILES = {"a9a": "a9a", "w8a": "w8a", "ijcnn1": "ijcnn1.bz2"}
SPEC = ROOT / "configs/dsgda-a9a.yaml"


@cache
def dense(name):
    features, labels = load_svmlight_file(str(real_data(FILES[name])))
    return features.toarray(), labels


def shortfall(name, result):
    """The test AUC of the closed-form optimum on the same split, less that of the result."""
    (features, labels), train, test = (
        dense(name),
        result.data["train_rows"],
        result.data["test_rows"],
    )
    best = ridge_optimum(features[train], labels[train], 0.001)
    ours = roc_auc_score(labels[test], features[test] @ result.solution.x[:-2])
    assert result.final["test_auc"] == pytest.approx(ours, abs=1e-6)
    return roc_auc_score(labels[test], features[test] @ best) - ours


def on_ranks(ranks, path, *assignments):
    options = [f"--set={assignment}" for assignment in assignments]
    return command("run", SPEC, "-o", path, *options, ranks=ranks)


@pytest.mark.full
@pytest.mark.parametrize("name", FILES)
def test_dsgda_on_ten_ranks_reaches_the_closed_form_auc(tmp_path, name):
    dense(name)
    done = on_ranks(10, tmp_path / "run.h5", f"data.train={name}", f"output={QUIET}")
    assert done.returncode == 0, done.stderr
    result = mpi_minimax.load(tmp_path / "run.h5")
    assert (result.rounds_done, result.attributes["ranks"]) == (3000, 10)
    assert abs(shortfall(name, result)) < 0.003


@pytest.mark.parametrize("method", first_only(["dama", "dm-hsgd", "gt-srvr"]))
@pytest.mark.parametrize("name", first_only(FILES))
def test_the_other_methods_reach_it_on_a_line(name, method):
    dense(name)
    spec = {
        "rounds": 5000,
        "data": {"train": name},
        "network": {"agents": 10, "topology": "line"},
        "algorithm": {"method": method},
        "output": QUIET,
    }
    assert abs(shortfall(name, solve(spec))) < 0.005


@pytest.mark.parametrize("topology", ["star", "ring"])
@pytest.mark.full
def test_one_three_and_ten_ranks_give_the_same_bits(tmp_path, topology):
    real_data("a9a")
    network, runs = f"network={{agents: 10, topology: {topology}}}", {}
    for ranks, iterates_every, metrics_every in [(1, 1, 1), (3, 4, 0), (10, 1, 7)]:
        output = f"output={{iterates_every: {iterates_every}, metrics_every: {metrics_every}}}"
        done = on_ranks(ranks, tmp_path / f"{ranks}.h5", "rounds=100", network, output)
        assert done.returncode == 0, done.stderr
        runs[ranks] = iterates(mpi_minimax.load(tmp_path / f"{ranks}.h5"))
    assert runs[10].tobytes() == runs[1].tobytes()
    assert runs[3].tobytes() == runs[1][::4].tobytes()


@pytest.mark.full
def test_the_paper_s_step_diverges_on_raw_a9a_and_the_suggested_one_does_not(tmp_path):
    real_data("a9a")
    done = on_ranks(3, tmp_path / "run.h5", "algorithm.step_x=0.25", "algorithm.step_y=0.25")
    result = mpi_minimax.load(tmp_path / "run.h5")
    assert (done.returncode, result.status) == (3, "diverged")
    assert np.isfinite(iterates(result)).all() and len(result.x) > 5
    assert done.stderr.count("Diverged") == 1
    suggested = float(done.stderr.split("Try algorithm.step_x: ")[1].split()[0])
    again = solve(SPEC, tmp_path / "again.h5", {"algorithm.step": suggested, "output": QUIET})
    assert again.final["test_auc"] > 0.89


@pytest.mark.parametrize(
    ("data", "least"),
    [
        ({"train": "a9a", "test": "a9a.t"}, 0.89),
        ({"train": "shuttle.csv", "scale": "standard"}, 0.97),
        ({"train": "ionosphere.csv", "scale": "max-abs"}, 0.8),
        ({"train": "heart_scale"}, 0.8),
    ],
)
def test_other_real_files_train(data, least):
    spec = {"data": data | {"train": real_data(data["train"])}, "network": {"agents": 10}}
    assert solve(spec, overrides={"output": QUIET}).final["test_auc"] > least


def test_the_agents_positive_share_restores_the_auc_on_unequal_shards():
    real_data("a9a")
    uneven = {"data.partition": "dirichlet", "algorithm.method": "dama", "output": QUIET}
    with Notes() as notes:
        assert solve(SPEC, overrides=uneven).final["test_auc"] < 0.87
    assert notes.naming("positive-share", "problem.positive_share: agents")
    with Notes() as notes:
        fixed = solve(SPEC, overrides=uneven | {"problem.positive_share": "agents"})
    assert fixed.final["test_auc"] > 0.89 and "positive-share" not in notes.codes


@pytest.mark.full
def test_the_benchmark_s_plain_script_is_a_working_dsgda():
    script = [sys.executable, ROOT / "benchmarks/plain.py", real_data("a9a"), "1500"]
    area = subprocess.check_output(["timeout", "200", "mpiexec", "-n", "2", *script])
    assert 0.89 < float(area) < 0.91
