"""The monitor's trees and shares, on four ranks."""

import os
import re
from functools import partial

import h5py
import numpy as np
import pytest
from support import Notes, assert_same_run, iterates, parse, refused, solve, write_rows
from test_auc import by_ranks, hard_scores

import mpi_minimax
from mpi_minimax._data.gate import Gate
from mpi_minimax._data.shards import Data, Shards
from mpi_minimax._io.rows import Rows
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.signals import stop_requested
from mpi_minimax._parallel.world import by_point, tree_mean
from mpi_minimax._problems import held_out
from mpi_minimax._results import store
from mpi_minimax._results.summary import summary_text
from mpi_minimax._run import output
from mpi_minimax._run.resolve import resolve
from mpi_minimax._run.session import Session, run_in_memory
from mpi_minimax._run.solver import Solver

pytestmark = pytest.mark.mpi

GAME = {
    "rounds": 30,
    "problem": {"kind": "quadratic", "dim_x": 3, "dim_y": 2, "samples": 8},
    "network": {"agents": 7},
    "algorithm": {"method": "dsgda"},
}


def halving_sum(parts):
    if len(parts) == 1:
        return parts[0]
    left = 1 << ((len(parts) - 1).bit_length() - 1)
    return halving_sum(parts[:left]) + halving_sum(parts[left:])


@pytest.fixture(params=[3, 4])
def world(request, comm):
    """Of that many ranks, and of those that are left."""
    part = comm.Split(comm.rank < request.param, comm.rank)
    yield join_world(part)
    part.Free()


def test_a_mean_follows_one_tree_over_agents_on_any_layout(world):
    random = np.random.default_rng(0)
    for agents in (4, 5, 7, 8, 11, 13, 37, 100):
        parts = random.normal(size=(agents, 2, 3)) * 10.0 ** random.integers(9, size=(agents, 1, 1))
        mean = tree_mean(world, parts[world.block(agents)].swapaxes(0, 1), agents)
        assert mean.tobytes() == (halving_sum(parts) / agents).tobytes()


def test_scores_regroup_by_point_with_their_rows_in_order(world):
    for points, rows in [(1, 9), (2, 2), (3, 10), (4, 4), (11, 13)]:
        scores = np.arange(points * rows, dtype=float).reshape(points, rows)
        own = by_point(world, scores[:, world.block(rows)]).reshape(-1, rows)
        np.testing.assert_array_equal(own, scores[world.block(points)])
        np.testing.assert_array_equal(world.allgatherv(own[:, -1]), scores[:, -1])


@pytest.mark.parametrize(
    ("most", "sees", "files"),
    [pytest.param(4, True, 4, marks=pytest.mark.full), (2, True, 2), (4, False, 0)],
)
def test_ranks_that_see_the_folder_write_their_own_agents(
    comm, shared, monkeypatch, most, sees, files
):
    world, path = join_world(comm), shared / "100%.h5"
    expected = world.on_root(lambda: solve(GAME))
    with monkeypatch.context() as patch:
        patch.setattr(output, "LEAST_SHARE_BYTES", 1)
        patch.setattr(output, "MOST_SHARES", most)
        patch.setattr(store.Store, "merge", lambda *_: None)  # as after a kill
        patch.setattr(os, "access", lambda *_: sees or comm.rank != 2)
        live = mpi_minimax.run(GAME | {"rounds": 20}, path)
    parts = shared / "100%.h5.parts"
    assert len([*parts.glob("segment-000002.*.h5")]) == len([*parts.glob("state.*")]) == files
    np.testing.assert_array_equal(iterates(live), iterates(expected)[:21])
    np.testing.assert_array_equal(live.x[[2, 3, 9], 1:5, 1], expected.x[[2, 3, 9], 1:5, 1])
    with h5py.File(parts / "segment-000002.h5", locking=False) as segment:
        np.testing.assert_array_equal(segment["iterates/y"], expected.y[1:21])
    comm.Barrier()
    if files:
        for lost in [sorted(parts.glob(like))[-1] for like in ("state.*", "segment-*.*.h5")]:
            comm.Barrier()
            world.on_root(partial(lost.rename, shared / "aside"))
            with refused("result-damaged", lost.name):
                mpi_minimax.run(GAME, path, resume=True)
            if lost.name.startswith("segment"):
                with refused("result-damaged", lost.name):
                    live.x[:]
            comm.Barrier()
            world.on_root(partial((shared / "aside").rename, lost))
    monkeypatch.setattr(output, "LEAST_SHARE_BYTES", 1)
    assert_same_run(mpi_minimax.run(GAME, path, resume=True), expected)
    assert not parts.exists()


def test_inspect_names_the_rank_that_the_others_wait_for(comm, shared, monkeypatch):
    timing = Solver.timing
    late = {"gradients": 1000.0} if comm.rank == 2 else {"exchange": 2000.0}
    monkeypatch.setattr(Solver, "timing", lambda solver: timing(solver) | late)
    result = mpi_minimax.run(GAME | {"rounds": 1}, shared / "run.h5")
    assert re.search(r"slowest +rank 2 on \S+ \(agents 3 to 4\), .* 4 times", summary_text(result))


def test_a_stop_leaves_shares_that_one_process_resumes(comm, shared, monkeypatch):
    world, block = join_world(comm), Session._block
    expected = world.on_root(lambda: solve(GAME))
    with monkeypatch.context() as patch:
        patch.setattr(output, "LEAST_SHARE_BYTES", 1)
        patch.setattr(store, "COPIED_AT_A_STOP", 0)
        patch.setattr(Session, "_block", lambda session: stop_requested.set() or block(session))
        assert mpi_minimax.run(GAME, shared / "run.h5").status == "stopped"
    stop_requested.clear()
    assert list(shared.glob("run.h5.parts/segment-*.*.h5"))
    np.testing.assert_array_equal(mpi_minimax.load(shared / "run.h5").x[:], expected.x[:2])
    comm.Barrier()
    assert_same_run(world.on_root(lambda: solve(GAME, shared / "run.h5", resume=True)), expected)


def test_metrics_by_agent_keep_their_order_across_ranks_and_a_resume(comm, shared):
    world = join_world(comm)
    world.on_root(lambda: write_rows(shared / "rows"))
    spec = GAME | {"problem": {"kind": "dro"}, "data": {"train": str(shared / "rows")}}
    spec |= {"rounds": 9, "output": {"metrics_every": 4}, "algorithm": {"step": 0.01}}
    expected = world.on_root(lambda: solve(spec)).by_agent["agent_loss"]
    mpi_minimax.run(spec | {"rounds": 5}, shared / "run.h5")
    found = mpi_minimax.run(spec, shared / "run.h5", resume=True).by_agent["agent_loss"]
    assert found.equals(expected) and found.index.tolist() == [0, 4, 8, 9]
    assert found.loc[9].nunique() == 7


def test_a_run_in_memory_on_ranks_gives_all_the_result_and_notes_on_rank_0_alone(comm):
    world = join_world(comm)
    spec = GAME | {"algorithm": {"method": "dm-hsgd", "estimator": "sgd", "strategy": "ed"}}
    expected = world.on_root(lambda: solve(spec))
    with Notes() as heard:
        found = run_in_memory(resolve(parse(spec), world))
    assert_same_run(found, expected)
    assert found.notes == expected.notes != []
    assert heard.codes == ([note.code for note in found.notes] if world.is_root else [])


def test_a_set_too_large_for_one_rank_has_the_same_auc_from_ranges_of_the_score(world, monkeypatch):
    random = np.random.default_rng(0)
    labels = np.where(random.random(3000) < 0.3, 1.0, -1.0)
    scores = np.vstack([hard_scores(random, labels), np.arange(3000), np.r_[np.nan, labels[1:]]])
    own = np.split(np.arange(3000), [0, 2000, 2001][: world.size - 1])[world.rank]  # one has none
    shards = Shards(Rows.of_cells(np.zeros((len(own), 1))), labels[own], np.array([len(own)]), own)
    gate, held = Gate(world), []
    data = Data(shards, {"test": shards}, True, np.ones(world.size), np.ones(1), {}, gate=gate)
    count = held_out.halves_won
    monkeypatch.setattr(held_out, "MOST_ROWS_ON_A_RANK", 2999)
    monkeypatch.setattr(held_out, "halves_won", lambda *x: held.append(np.hstack(x)) or count(*x))
    found = held_out.HeldOut(data, lambda shards, points: points[:, own]).measure(scores)
    np.testing.assert_array_equal(found["test_auc"], by_ranks(scores, labels))
    assert world.size == 1 or max(map(len, held)) < 1.5 * 3000 / world.size
