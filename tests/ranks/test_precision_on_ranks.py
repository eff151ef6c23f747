"""`precision: float32` on real ranks."""

import os

import numpy as np
import pytest
from networks import CONDITIONS, REMEMBERING
from precisions import custom, two_networks
from support import assert_same_run, solve

import mpi_minimax
from mpi_minimax._parallel.launch import join_world

pytestmark = pytest.mark.mpi
SPECS = {
    "in place": custom({"agents": 4}, strategy="non-atc-gt"),
    "packed": custom({"agents": 7}, estimator="zerosarah", strategy="damped-gt"),
    "NumPy engine": custom(problem={"constraint_y": "simplex"}, strategy="adaptive-gt"),
    "top-k": custom(CONDITIONS["top-k"]),
    **{name: custom(network | {"agents": 7}) for name, network in REMEMBERING.items()},
    "modules": custom({"agents": 7}, factory=two_networks, estimator="storm", batch=1, step=0.01),
}


@pytest.mark.halved
@pytest.mark.parametrize("name", SPECS)
def test_a_run_begun_alone_resumes_on_four_ranks_to_the_bit(comm, shared, name):
    if name == "modules" and not os.environ.get("CI"):
        pytest.importorskip("torch", reason="PyTorch is an extra")
    spec, world = SPECS[name], join_world(comm)
    expected = world.on_root(lambda: solve(spec, shared / "alone.h5"))
    world.on_root(lambda: solve(spec, shared / "ranks.h5", {"rounds": 6}))
    assert_same_run(mpi_minimax.run(spec, shared / "ranks.h5", resume=True), expected)


def wide(agent):
    def gradient(x, y, batch):
        return x - np.float32(agent.index / 7), -y

    start = np.linspace(0, 1, 600_000)
    return mpi_minimax.LocalProblem(x0=start, y0=[1.0], rows=2, gradient=gradient)


@pytest.mark.halved
@pytest.mark.parametrize(
    ("agents", "strategy", "precision"), [(4, "non-atc-gt", "float32"), (5, "atc-gt", "float64")]
)
def test_wide_vectors_travel_in_pieces_and_are_written_in_shares(
    comm, shared, agents, strategy, precision
):
    spec = custom({"agents": agents}, factory=wide, strategy=strategy) | {"precision": precision}
    spec |= {"rounds": 2, "output": {}}
    expected = join_world(comm).on_root(lambda: solve(spec, shared / "alone.h5"))
    mpi_minimax.run(spec, shared / "ranks.h5", overrides={"rounds": 1})
    found = mpi_minimax.run(spec, shared / "ranks.h5", resume=True)
    assert found.x.dtype == precision
    assert_same_run(found, expected)
