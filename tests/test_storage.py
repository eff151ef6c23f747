"""The result among other programs and on odd file systems, and stops that must be quick."""

import errno
import fcntl
import json
import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import Notes, assert_same_run, cli, refused, solve, write_rows

import mpi_minimax
from mpi_minimax._parallel.signals import stop_requested
from mpi_minimax._results import layout as lock
from mpi_minimax._results import store
from mpi_minimax._run.solver import Solver

GAME = {
    "rounds": 400,
    "problem": {"kind": "quadratic", "dim_x": 30, "dim_y": 20, "samples": 4},
    "network": {"agents": 4},
    "algorithm": {"step": 0.01},
    "output": {"metrics_every": 7},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return solve(GAME, tmp_path_factory.mktemp("unbroken") / "run.h5")


def stopped_after(round, path):
    """Resumes until a signal comes, in the block that passes that round."""
    advance = Solver.advance

    def signalled(solver, last, *arguments):
        if last >= round:
            stop_requested.set()
        return advance(solver, last, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Solver, "advance", signalled)
        try:
            return solve(GAME, path, resume=True)
        finally:
            stop_requested.clear()


def test_a_large_stop_copies_no_round_and_gives_other_readers_no_number(
    tmp_path, monkeypatch, unbroken
):
    import xarray

    monkeypatch.setattr(store, "COPIED_AT_A_STOP", 0)
    path = tmp_path / "50% done.h5"
    loaded_before = solve(GAME, path, {"rounds": 200})
    first_file = path.stat()
    for round in (230, 290):
        result = stopped_after(round, path)
        done = result.rounds_done
        assert result.status == "stopped" and round <= done < 400
        np.testing.assert_array_equal(result.x[:], unbroken.x[: done + 1])
        assert result.metrics.index.tolist() == [*range(0, done, 7), done]
        assert any(os.path.samestat(first_file, part.stat()) for part in tmp_path.glob("*/*"))
        with h5py.File(path) as signpost:
            assert signpost.attrs["status"] == "stopped" and list(signpost) == ["README"]
            assert f"--resume --set rounds={done}" in signpost["README"].asstr()[()]
    for engine in ("h5netcdf", "netcdf4"):
        with xarray.open_datatree(path, engine=engine) as tree:
            assert list(tree) == ["README"]
    np.testing.assert_array_equal(loaded_before.x[:], unbroken.x[:201])
    assert f"{path.name}.parts" in cli("inspect", path).stdout
    assert_same_run(solve(GAME, path, resume=True), unbroken)
    assert not tmp_path.joinpath(f"{path.name}.parts").exists()


def test_a_renamed_stop_is_never_taken_for_another_run(tmp_path, monkeypatch, unbroken):
    monkeypatch.setattr(store, "COPIED_AT_A_STOP", 0)
    old, new = tmp_path / "old.h5", tmp_path / "new.h5"
    solve(GAME, old, {"rounds": 10})
    done = stopped_after(30, old).rounds_done
    old.rename(new)
    with refused("result-damaged", "new.h5.parts"):
        mpi_minimax.load(new)
    with refused("result-damaged", "new.h5.parts"):
        solve(GAME, new, resume=True)
    shutil.copy(unbroken.path, old)  # beside parts that are not its own
    with refused("result-damaged", old, "old.h5.parts"):
        solve(GAME, old, resume=True)
    Path(f"{old}.parts").rename(f"{new}.parts")
    solve(GAME, old, {"seed": 1}, force=True)
    np.testing.assert_array_equal(mpi_minimax.load(new).x[:], unbroken.x[: done + 1])
    ended = solve(GAME, new, {"rounds": done}, resume=True)
    with h5py.File(ended.path) as file:
        np.testing.assert_array_equal(file["iterates/x"], unbroken.x[: done + 1])


def test_a_short_run_is_the_same_file_as_a_merged_one(tmp_path, unbroken):
    merged = solve(GAME, tmp_path / "run.h5", {"output.checkpoint_seconds": 0})
    assert_same_run(merged, unbroken)
    with h5py.File(merged.path) as first, h5py.File(unbroken.path) as second:
        assert first["state/segments"][()] > second["state/segments"][()] == 1
        assert contents(first) == contents(second)


def contents(file):
    names = []
    file.visit(names.append)
    return {name: (getattr(file[name], "shape", 0), sorted(file[name].attrs)) for name in names}


def test_without_hard_links_a_continued_result_is_copied_at_a_stop(tmp_path, monkeypatch, unbroken):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(store, "COPIED_AT_A_STOP", 0)
    monkeypatch.setattr(os, "link", refuse)
    solve(GAME, tmp_path / "run.h5", {"rounds": 10})
    result = stopped_after(20, tmp_path / "run.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]
    np.testing.assert_array_equal(result.x[:], unbroken.x[: result.rounds_done + 1])


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.EWOULDBLOCK, errno.EACCES])
def test_only_a_held_lock_keeps_a_run_out(tmp_path, monkeypatch, number):
    def answer(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", answer)
    monkeypatch.setattr(lock, "_PATIENCE_SECONDS", 0)
    if number in (errno.EWOULDBLOCK, errno.EACCES):
        with refused("output-locked", "run.h5"):
            solve(GAME, tmp_path / "run.h5")
    else:
        with Notes() as notes:
            assert solve(GAME, tmp_path / "run.h5", {"rounds": 1}).status == "finished"
        assert "output-unlocked" in notes.warnings


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("locking", [None, True, False, "best-effort"])
def test_a_result_loads_while_h5py_has_it_open(unbroken, mode, locking):
    with h5py.File(unbroken.path, mode, locking=locking) as file:
        np.testing.assert_array_equal(mpi_minimax.load(unbroken.path).x[3], file["iterates/x"][3])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_rows(folder / "rows")
    spec = {"rounds": 5, "data": {"train": str(folder / "rows"), "scale": "max-abs"}}
    return solve(spec | {"network": {"agents": 3}}, folder / "run.h5")


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_xarray_finds_a_name_for_every_axis(trained, tmp_path, engine):
    import xarray

    with xarray.open_datatree(trained.path, engine=engine) as tree:
        x = tree["iterates/x"]
        assert x.dims == ("round", "agent", "x_coordinate")
        np.testing.assert_array_equal(x.sel(round=4, agent=2), trained.x[4, 2])
        assert tree["metrics/test_auc"].sel(round=5) == trained.final["test_auc"]
        assert tree["data/rows"].dims == ("agent",)
        assert tree["state/strategy/z"].dims == ("agent", "coordinate")
        assert not any("phony" in name for node in tree.subtree for name in node.dims)
    parts = {"method": "dama", "estimator": "sgd", "strategy": "ed", "step": 1e3}
    noted = solve(GAME | {"algorithm": parts}, tmp_path / "noted.h5")
    with xarray.open_datatree(noted.path, engine=engine) as tree:
        assert tree["notes/code"].dims == ("note",)
        assert tree["notes/code"].values.tolist() == [note.code for note in noted.notes]
    bare = solve(GAME, tmp_path / "bare.h5", {"rounds": 1, "output.iterates_every": 0})
    with xarray.open_datatree(bare.path, engine=engine) as tree:
        assert tree["iterates/y"].shape == (0, 4, 20)


def test_inspect_gives_the_age_of_the_last_checkpoint(tmp_path, monkeypatch):
    path, now = str(stopped_after(3, tmp_path / "run.h5").path), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 3 * 3600)
    assert "3.0 hours ago" in cli("inspect", path).stdout
    facts = json.loads(cli("inspect", "--json", path).stdout)
    assert facts["checkpoint_age_seconds"] == pytest.approx(3 * 3600, abs=100)


@pytest.mark.parametrize(
    ("network", "named"),
    [
        ({"directed": True, "link_loss": 0.3}, "directed ring, 30% of links down"),
        ({"changing": "one-peer"}, "one-peer exponential"),
    ],
)
def test_inspect_describes_any_network(tmp_path, network, named):
    changes = {"rounds": 2, "network": {"agents": 4, "link": {"latency": 0.25}, **network}}
    algorithm = {"algorithm": {"method": "gt-sgda", "step": 0.01}}
    result = solve(GAME | changes | algorithm, tmp_path / "run.h5")
    report = cli("inspect", result.path).stdout
    assert named in report and f"{result.final['link_seconds']:.3g} s on the links" in report


def test_slow_links_get_a_warning_with_a_remedy_that_ends_it(tmp_path):
    write_rows(tmp_path / "rows", rows=2000)
    spec = {
        "rounds": 200,
        "data": {"train": str(tmp_path / "rows")},
        "network": {"agents": 3, "link": {"bandwidth": 25_000}},
    }
    [note] = [note for note in solve(spec).notes if note.code == "recording-slow"]
    every = note.text.split("output.iterates_every to ")[1].split()[0]
    for change in (
        {"output": {"iterates_every": int(every), "metrics_every": int(every)}},
        {"network.link.latency": 0.1},  # the exchanges then take longer
    ):
        assert "recording-slow" not in [note.code for note in solve(spec, None, change).notes]
