"""What the watch for stalls adds to a round. Run it alone, or under `mpiexec -n 2`.

The round is the shortest there is, which is the worst case. Without the watch, a rank also waits
in MPI's own call, where it could not answer a ping.
"""

import sys
from contextlib import nullcontext

from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.watchdog import Watchdog
from mpi_minimax._run.resolve import resolve
from mpi_minimax._run.solver import Solver
from mpi_minimax._run.spec import Spec

from .common import best_seconds, show


def main(rounds: int = 100_000) -> None:
    world = join_world()
    spec = Spec.parse({"problem": {"kind": "quadratic"}, "network": {"agents": max(2, world.size)}})
    solver = Solver(resolve(spec, world))
    polling = getattr(world, "wait", None)

    def advance(watched: bool) -> None:
        world.wait = polling if watched else lambda request: request.Wait()
        with Watchdog(world, 60).running() if watched else nullcontext() as watch:
            if watch:
                watch.follow(lambda: solver.round, spec.network.agents)
            solver.advance(solver.round + rounds, (), print)

    best = best_seconds({"with": lambda: advance(True), "without": lambda: advance(False)})
    if world.is_root:
        measured = " / ".join(f"{seconds / rounds * 1e6:.2f} µs" for seconds in best.values())
        what = f"a round on {world.size} rank{'s' * (world.size > 1)}: with the watch / without"
        show(what, measured, best["with"] / best["without"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
