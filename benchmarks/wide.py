"""A round on a million features, beside a bare exchange and one pass over each state vector."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

from mpi_minimax._parallel.launch import join_world
from mpi_minimax._runner.plan import make_plan, new_matrix
from mpi_minimax._runner.solver import Solver
from mpi_minimax._spec.model import Spec

from .common import best_seconds, show

ROUNDS = 30


def main(data: Path) -> None:
    comm = MPI.COMM_WORLD
    spec = Spec.parse({"data": {"train": str(data)}, "network": {"agents": 2}})
    plan = make_plan(spec, spec, join_world(), lambda: new_matrix(spec, print), print)
    solver, dim = Solver(plan), plan.problem.dim
    vectors = [np.ones(dim) for array in solver.state.values() if array.shape == (1, dim)]
    outbox, inbox = np.ones((2, plan.trace.vectors_sent * dim))
    graph = comm.Create_dist_graph_adjacent([1 - comm.rank], [1 - comm.rank])

    def floor() -> None:
        for _ in range(ROUNDS):
            graph.Neighbor_alltoall(outbox, inbox)
            for vector in vectors:
                vector *= -1.0

    best = best_seconds(
        {"floor": floor, "ours": lambda: solver.advance(solver.round + ROUNDS, (), print)}
    )
    if comm.rank == 0:
        measured = " / ".join(f"{best[name] / ROUNDS * 1e3:.1f} ms" for name in ("ours", "floor"))
        what = f"{dim - 3:,} features: a round / its exchange and {len(vectors)} passes"
        show(what, measured, best["ours"] / best["floor"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
