"""Values at an equal cost, and tables with a row for each run."""

import tracemalloc

import numpy as np
import pytest
from studies import GAME, altered_copy, csv_rows, invoke, stored, swept, tuning_study

from mpi_minimax import load_runs
from mpi_minimax._studies import metrics as measured


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return tuning_study(tmp_path_factory)


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """The larger batch ends better, for 16 times the samples."""
    base = GAME | {"rounds": 200, "algorithm": {"method": "gt-sgda", "step": 0.1}}
    return swept(tmp_path_factory.mktemp("batches"), base, {"algorithm.batch": [2, 32]})


def within(path, cost, amount, metric):
    return stored(path, f"metrics/{metric}")[stored(path, f"metrics/{cost}") <= amount][-1]


def test_each_seed_is_read_at_its_own_last_round_within_the_budget(study):
    paths = sorted(study.glob("method=dama,step=0.2,*"))
    rounds = [within(path, "samples", 900, "round") for path in paths]
    expected = [within(path, "samples", 900, "stationarity") for path in paths]
    assert len(set(rounds)) > 1  # refreshes are random
    rows = csv_rows(*paths, "--at", "samples=900", "--runs")
    assert [float(row["stationarity"]) for row in rows] == expected
    assert [(row["seed"], row["file"]) for row in rows] == [
        (str(n), str(paths[n])) for n in range(3)
    ]
    [row] = csv_rows(*paths, "--at", "samples=900")
    assert float(row["stationarity_mean"]) == pytest.approx(np.mean(expected))
    assert float(row["samples_mean"]) <= 900
    assert len(csv_rows(*paths, "--at", "rounds=12", "--curves")) == 3 * 3


def test_best_says_when_costs_are_unequal_and_a_budget_changes_its_choice(batches):
    command = batches, "--best", "batch"
    assert "unequal costs: 400 to 6,400 samples" in invoke("table", *command).stderr
    assert csv_rows(*command)[0]["batch"] == "32"
    assert csv_rows(*command, "--at", "samples=200")[0]["batch"] == "2"
    assert "unequal" not in invoke("table", *command, "--at", "samples=200").stderr


def test_a_run_that_ends_before_the_budget_has_no_value(batches):
    short, long = csv_rows(batches, "--at", "samples=3200")
    assert (short["stationarity_mean"], short["status"]) == ("", "short of the budget")
    assert (long["samples_mean"], long["status"]) == ("3200.0", "finished")
    assert "1 of 2 runs ended before" in invoke("table", batches, "--at", "samples=3200").stderr
    assert csv_rows(batches, "--at", "samples=401")[0]["status"] == "finished"


def test_coarse_measurements_and_a_target_met_at_the_start_are_noted(study):
    one = study / "method=dama,step=0.2,seed=0.h5"
    assert "within rounds=9 at 5, so" in invoke("table", one, "--at", "rounds=9").stderr
    assert "already meets" in invoke("table", one, "--target", "test_auc=0.5").stderr


def test_divergence_after_the_budget_leaves_the_value_and_is_told(batches, tmp_path):
    runs = altered_copy(
        batches, tmp_path / "r", "*", lambda f: f.attrs.modify("status", "diverged")
    )
    before, after = csv_rows(runs, "--at", "samples=3200")
    assert (before["stationarity_mean"], before["status"]) == ("", "diverged")
    assert float(after["stationarity_mean"]) > 0
    assert after["status"] == "diverged after the budget"


def test_curves_are_written_a_block_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(measured, "_ROWS_AT_ONCE", 100)
    runs = swept(tmp_path, GAME | {"rounds": 4000, "output": {"iterates_every": 0}}, {"seed": [0]})
    invoke("table", runs)  # for its imports
    tracemalloc.start()
    invoke("table", runs, "--curves", "-o", output := tmp_path / "curves.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < output.stat().st_size / 2
    assert np.loadtxt(output, delimiter=",", skiprows=1, usecols=3).tolist() == list(range(4001))


def test_load_runs_gives_a_row_for_each_run_or_each_round(study):
    runs = load_runs(study)
    assert list(runs)[:6] == ["method", "estimator", "strategy", "step", "seed", "step_x"]
    assert runs.status.value_counts().to_dict() == {"finished": 12, "diverged": 6}
    path = study / "method=dama,step=0.2,seed=2.h5"
    [row] = runs.query("method == 'dama' and step == 0.2 and seed == 2").itertuples()
    assert (row.test_auc, row.file) == (stored(path, "metrics/test_auc")[-1], str(path))
    curves = load_runs(path, study / "method=dsgda,step=0.2,seed=2.h5", curves=True)
    own = curves[curves.method == "dama"]
    assert own.test_auc.tolist() == stored(path, "metrics/test_auc").tolist()
