"""Long work is shown and timed, and dear recording is told of. The delays are a user's."""

import json
import re
import time

import numpy as np
import pytest
from support import Notes, assert_same_run, cli, plan_of, refused, solve, write_rows

import mpi_minimax
from mpi_minimax._core import progress
from mpi_minimax._run import overhead

GAME = {"problem": {"kind": "quadratic"}, "network": {"agents": 2}, "rounds": 300}


def slow(building=0.0, gradient=0.0, metric=0.0, **keys):
    def make(agent):
        def gradients(x, y, batch):
            time.sleep(gradient)
            return x, -y

        def metrics(x, y):
            time.sleep(metric)
            return {"size": float(x @ x)}

        time.sleep(building)
        return mpi_minimax.LocalProblem(
            x0=np.ones(2), y0=[1.0], rows=4, gradient=gradients, metrics=metrics
        )

    return {
        "problem": {"kind": "custom", "factory": make},
        "network": {"agents": 1},
        "algorithm": {"method": "gt-sgda", "step": 0.01},
        **keys,
    }


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(progress, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.002)


@pytest.mark.parametrize("every", [0, 7])
def test_a_line_names_the_round_of_its_metrics(every, eager, tmp_path, capsys):
    spec = slow(gradient=0.002, rounds=100, output={"metrics_every": every})
    metrics = mpi_minimax.run(spec, tmp_path / "out.h5", progress=True).metrics
    pattern = r"(?m)^round ([1-9]\d+) of 100(?:: stationarity (\S+)(?: at round (\d+))?)? \((\d+)%"
    lines = re.findall(pattern, capsys.readouterr().err)
    assert lines and all(bool(value) == bool(every) for _, value, _, _ in lines)
    for round, value, measured, percent in lines:
        assert percent == round
        if value:
            assert value == f"{metrics.stationarity[int(measured or round)]:.4g}"


@pytest.mark.parametrize("terminal", [False, True])
def test_work_before_the_first_round_is_shown_only_if_asked(
    terminal, eager, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    spec = slow(building=0.3, rounds=0)
    mpi_minimax.run(spec, tmp_path / "quiet.h5")
    assert not capsys.readouterr().err
    mpi_minimax.run(spec, tmp_path / "shown.h5", progress=True)
    before = capsys.readouterr().err.partition("gt-sgda on custom")[0]
    assert "problem" in before and ("\r" in before) == terminal


def test_time_goes_to_one_phase_and_adds_up_over_a_resume(tmp_path):
    path, began = tmp_path / "run.h5", time.perf_counter()
    first = solve(slow(building=0.1, rounds=5), path).timing
    assert sum(took["slowest"] for took in first.values()) < time.perf_counter() - began
    assert first["preparing"]["slowest"] >= 0.1
    second = solve(slow(building=0.1, rounds=10), path, resume=True).timing
    assert second["preparing"]["slowest"] >= first["preparing"]["slowest"] + 0.1


def test_inspect_has_the_times_of_loading_preparing_and_tuning(tmp_path):
    write_rows(tmp_path / "rows")
    data = {"train": str(tmp_path / "rows"), "prepare": True}
    solve({"data": data, "network": {"agents": 2}, "rounds": 5}, path := tmp_path / "run.h5")
    timing = json.loads(cli("inspect", path, "--json").stdout)["timing"]
    shown = re.findall(r"time, (\w+) +(\S+) s", cli("inspect", path).stdout)[:4]
    names = ["loading", "network", "preparing", "tuning"]
    assert shown == [(name, f"{timing[name]['slowest']:.3g}") for name in names]
    assert all(timing[name]["mean"] > 0 for name in names)


@pytest.mark.parametrize(
    ("delays", "output", "told"),
    [
        ({"metric": 0.02}, {}, True),
        ({"metric": 0.02}, "auto", False),
        ({"gradient": 0.02}, {"metrics_every": 50}, False),
    ],
)
def test_recording_that_swallows_the_run_is_told_of(delays, output, told, monkeypatch):
    monkeypatch.setattr(overhead, "_WATCHED_SECONDS", 0.05)
    monkeypatch.setattr(overhead, "_WORTH_TELLING_SECONDS", 1000)
    monkeypatch.setattr("mpi_minimax._run.session.TARGET_EVERY", 10)
    stop_at = {"metric": "size", "below": 10}
    with Notes() as notes:
        solve(slow(**delays, rounds=10**6, stop_at=stop_at, output=output))
    assert len(notes.naming("recording-slow", "metrics_every", "output: auto")) == told


def test_gigabytes_of_recording_are_told_of_before_the_run():
    for output, told in (({}, True), ("auto", False)):
        with Notes() as notes:
            plan_of(GAME | {"rounds": 10**8, "output": output})
        assert bool(notes.naming("recording-large", "output: auto")) == told


def test_output_auto_is_short_for_both_keys():
    both = {"iterates_every": "auto", "metrics_every": "auto"}
    short = solve(GAME | {"output": "auto"})
    assert_same_run(short, solve(GAME | {"output": both}))
    assert_same_run(short, solve(GAME, None, {"output": "auto"}))
    assert short.spec["output"].items() > both.items()
    with refused("key-value", "output", "auto", "rare"):
        solve(GAME | {"output": "rare"})


def test_a_key_can_be_set_inside_a_section_that_one_word_stands_for(tmp_path):
    write_rows(tmp_path / "rows")
    spec = {"data": {"train": str(tmp_path / "rows")}, "network": {"agents": 2}, "rounds": 5}
    spec |= {"output": "auto", "privacy": "sums"}
    stored = solve(spec, None, {"output.iterates_every": 0, "privacy.min_rows": 3}).spec
    assert (stored["output"]["iterates_every"], stored["output"]["metrics_every"]) == (0, "auto")
    assert stored["privacy"] == {"kind": "sums", "min_rows": 3}
