"""Sites' raw tables on real ranks: the same bits as in one process, and no row sent."""

import pickle

import numpy as np
import pytest
from raw_tables import clinic, saved, spec_of
from support import assert_same_run, solve

import mpi_minimax
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.mpi import MpiWorld

pytestmark = pytest.mark.mpi

TABLES = {f"site{k}": clinic(60 + 25 * k, k) for k in range(5)}
TABLES["site3"].loc[:1, "ward"] = "a rare ward"


def assert_same_model(first, second):
    assert_same_run(first, second)
    np.testing.assert_equal(first.model, second.model)
    np.testing.assert_equal(first.data["recipe"], second.data["recipe"])


def test_files_that_only_their_own_rank_sees_give_the_same_bits(comm, shared, monkeypatch):
    world, spec = join_world(comm), spec_of(str(shared / "*.csv"), None, {"rounds": 30})
    world.on_root(lambda: [saved(table, shared / f"{name}.csv") for name, table in TABLES.items()])
    expected = world.on_root(lambda: solve(spec, shared / "alone.h5"))
    own = [str(shared / f"site{agent}.csv") for agent in world.block(5)]
    monkeypatch.setattr("mpi_minimax._data.sites._matches", lambda _: set(own))
    mpi_minimax.run(spec, shared / "ranks.h5", overrides={"rounds": 11})
    assert_same_model(mpi_minimax.run(spec, shared / "ranks.h5", resume=True), expected)


def test_a_rank_needs_only_its_own_tables_and_sends_no_cell_of_them(comm, shared, monkeypatch):
    world, sent = join_world(comm), []
    spec = spec_of(TABLES, None, {"rounds": 5})
    expected = world.on_root(lambda: solve(spec, shared / "alone.h5"))
    for name in ("allgather", "gather", "broadcast", "send"):
        original = getattr(MpiWorld, name)

        def spy(self, value, *more, original=original):
            sent.append(pickle.dumps(value))
            return original(self, value, *more)

        monkeypatch.setattr(MpiWorld, name, spy)
    own = {name: x if k in world.block(5) else None for k, (name, x) in enumerate(TABLES.items())}
    assert_same_model(mpi_minimax.run(spec_of(own, None, {"rounds": 5}), shared / "r.h5"), expected)
    everything = b"".join(sent)
    assert b"north" in everything and b"rare ward" not in everything
    assert not any(id.encode() in everything for x in TABLES.values() for id in x.patient)
    for value in TABLES["site3"].pressure:
        assert not any(np.array(value, order).tobytes() in everything for order in ("<f8", ">f8"))
