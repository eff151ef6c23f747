"""`privacy: sums` on real ranks: the same bits as in one process, and no site's histogram sent."""

import numpy as np
import pytest
from raw_tables import clinic, spec_of
from support import assert_same_run, solve

import mpi_minimax
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.mpi import MpiWorld

pytestmark = pytest.mark.mpi

TABLES = {f"site{k}": clinic(200 + 45 * k, k) for k in range(5)}


@pytest.mark.parametrize("kind", ["auc", "dro"])
def test_any_ranks_and_a_resume_give_the_same_bits(comm, shared, kind):
    spec = spec_of(TABLES, None, {"rounds": 30, "privacy": "sums", "problem": {"kind": kind}})
    spec["data"]["validation"] = 0.15
    expected = join_world(comm).on_root(lambda: solve(spec, shared / "alone.h5"))
    mpi_minimax.run(spec, shared / "ranks.h5", overrides={"rounds": 11})
    result = mpi_minimax.run(spec, shared / "ranks.h5", resume=True)
    assert_same_run(result, expected)
    np.testing.assert_equal(result.model, expected.model)
    assert result.by_agent.keys() == expected.by_agent.keys()
    assert all(result.by_agent[name].equals(own) for name, own in expected.by_agent.items())


def test_a_running_histogram_is_masked_afresh_in_each_run(comm, shared, monkeypatch):
    totals, send = [], MpiWorld.send

    def spy(self, value, rank):
        if getattr(value, "shape", None) in ((256,), (512,)):
            totals.append(value)
        send(self, value, rank)

    monkeypatch.setattr(MpiWorld, "send", spy)
    spec = spec_of(TABLES, None, {"rounds": 5, "privacy": "sums"})
    for _ in range(2):
        mpi_minimax.run(spec, shared / "run.h5", force=True)
    assert len(totals) == 2 * 4  # of training and test rows: without labels, then with them
    numbers = np.concatenate(totals)
    assert numbers.min() > 10**6 and len(set(numbers)) == len(numbers)
