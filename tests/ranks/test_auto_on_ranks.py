"""`auto`'s trial makes the same choice on real ranks as in one process."""

import pytest
import random_specs
from support import assert_same_run, first_only, solve
from test_auto import LINE, bowl_spec, changes

import mpi_minimax
from mpi_minimax._core.plugins import holding

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("case", first_only(["shortened", "lengthened", "batch", "gamma"], 2))
def test_a_trial_chooses_alike_on_any_ranks(comm, shared, case):
    if comm.rank == 0:
        random_specs.write_tables(shared)
    comm.Barrier()
    by_rows = {"problem": {"kind": "dro", "groups": "rows"}, "algorithm": {"method": "gt-sgda"}}
    spec = {
        "shortened": LINE,
        "lengthened": bowl_spec(sharpness=200) | {"network": {"agents": 5}},
        "batch": LINE | by_rows | {"data": {"train": str(shared / "plain.npz")}},
        "gamma": random_specs.runaway_copies(shared),
    }[case] | {"output": {"iterates_every": 100, "metrics_every": 100}}
    found = mpi_minimax.run(spec, shared / "run.h5")
    with holding():
        assert_same_run(found, solve(spec))
    assert changes(found)
