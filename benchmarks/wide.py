"""A round on a million features, beside its exchange and one pass over each state vector."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from mpi4py import MPI

from mpi_minimax._network.links import Links
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._run.resolve import resolve
from mpi_minimax._run.solver import Solver
from mpi_minimax._run.spec import Spec

from .common import best_seconds, show

ROUNDS = 30


def main(data: Path) -> None:
    comm = MPI.COMM_WORLD
    spec = Spec.parse({"data": {"train": str(data)}, "network": {"agents": 2}})
    plan = resolve(spec, join_world())
    solver, dim = Solver(plan), plan.problem.dim
    vectors = [np.ones(dim) for array in solver.state.values() if array.shape == (1, dim)]
    outbox, inbox = np.ones((2, plan.traffic.numbers))
    graph = comm.Create_dist_graph_adjacent([1 - comm.rank], [1 - comm.rank])

    mixer = Links(plan.world, plan.around).mixer(np.ones((4, 1, dim)), [0, 1], [2, 3])

    def floor(*exchange: Callable[[], object]) -> None:
        for _ in range(ROUNDS):
            for stage in exchange:
                stage()
            for vector in vectors:
                vector *= -1.0

    best = best_seconds(
        {
            "ours": lambda: solver.advance(solver.round + ROUNDS, (), print),
            "its exchange (send, weighted sum)": partial(
                floor, mixer.start, mixer.wait, partial(mixer.add_up, 0, dim)
            ),
            "the bare MPI call": partial(floor, partial(graph.Neighbor_alltoall, outbox, inbox)),
        }
    )
    ours = best.pop("ours")
    for name, seconds in best.items() if comm.rank == 0 else ():
        what = f"{dim - 3:,} features: a round / {name} and {len(vectors)} passes"
        show(
            what, f"{ours / ROUNDS * 1e3:.1f} ms / {seconds / ROUNDS * 1e3:.1f} ms", ours / seconds
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
