"""The cost of a round on a9a, beside the plain script's. Runs on two or more ranks."""

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

import mpi_minimax
from mpi_minimax._data.known import locate

from . import plain
from .common import CLIPPED, NO_RECORDING, STEP, TRIES, a9a_spec, round_seconds, show_median

CONSTRAINTS = {"a box": {"kind": "box", "low": -0.1, "high": 0.1}, "a simplex": {"kind": "simplex"}}


def disropt_mix(comm: MPI.Intracomm) -> plain.Mix:
    """DISROPT's agent and exchange. It has no minimax method, so the script's maths stays."""
    from disropt.agents import Agent

    neighbours = plain.ring_neighbours(comm)
    agent = Agent(in_neighbors=neighbours, out_neighbors=neighbours)

    def mix(packed: np.ndarray) -> np.ndarray:
        return (packed + sum(agent.neighbors_exchange(packed).values())) / (1 + len(neighbours))

    return mix


def main(scratch: Path) -> None:
    comm = MPI.COMM_WORLD
    shard, _ = plain.load(comm, str(locate("a9a")))

    def ours(spec: dict[str, Any], rounds: int) -> None:
        mpi_minimax.run(spec | {"rounds": rounds}, scratch / "round.h5", force=True)

    two = comm.size == 2
    jobs = {
        "plain": (partial(plain.train, comm, shard), 2000),
        "dsgda": (
            partial(ours, a9a_spec(comm.size, output=NO_RECORDING)),
            30_000 if two else 8000,
        ),
    }
    if two:
        jobs["dama"] = partial(ours, a9a_spec(2, "dama", output=NO_RECORDING)), 30_000
        jobs["recording"] = partial(ours, a9a_spec(2)), 5000
        clipped = {"estimator": "zerosarah", "strategy": CLIPPED, "step": STEP}
        jobs["clipped"] = partial(ours, a9a_spec(2, output=NO_RECORDING, algorithm=clipped)), 30_000
        for name, constraint in CONSTRAINTS.items():
            spec = a9a_spec(2, output=NO_RECORDING, problem={"constraint_x": constraint})
            jobs[name] = partial(ours, spec), 30_000
        real_valued, _ = plain.load(comm, str(locate("ijcnn1")))
        jobs["plain ijcnn1"] = partial(plain.train, comm, real_valued), 2000
        ijcnn1 = a9a_spec(2, output=NO_RECORDING, data={"train": "ijcnn1"})
        jobs["ijcnn1"] = partial(ours, ijcnn1), 30_000
        if find_spec("disropt"):
            jobs["disropt"] = partial(plain.train, comm, shard, mix=disropt_mix(comm)), 2000
    ours(a9a_spec(comm.size), 1)  # the first run imports the package
    tries = [round_seconds(jobs, repeats=1) for _ in range(TRIES)]

    def compare(what: str, first: str, second: str) -> None:
        if comm.rank == 0 and {first, second} <= jobs.keys():
            pairs = [(seconds[first] * 1e6, seconds[second] * 1e6) for seconds in tries]
            show_median(f"{comm.size} ranks: {what}", pairs, "{:.1f} µs")

    compare("plain script / `dsgda`, recording off", "plain", "dsgda")
    compare("the same on ijcnn1, whose rows are not one-hot", "plain ijcnn1", "ijcnn1")
    compare("DISROPT / `dsgda`, recording off", "disropt", "dsgda")
    compare("`dama` / `dsgda`, recording off", "dama", "dsgda")
    compare("plain script / `dsgda`, recording every round", "plain", "recording")
    compare("plain script / a user's NumPy rule, `Clipped` with `zerosarah`", "plain", "clipped")
    for name in CONSTRAINTS:
        compare(f"`dsgda` with {name} on x / with no constraint", name, "dsgda")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
