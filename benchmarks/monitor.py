"""Messages and bytes at rank 0 for recording, as the ranks grow. Counted, and never timed.

`python -m benchmarks.monitor [RANKS...]`. Messages between two ranks are counted as they are sent
and received. A collective counts as the messages of the usual algorithm for it.
"""

import json
import math
import os
import pickle
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from .common import launch, write_sparse

FEATURES, ROUNDS = 4000, 21
WAYS = {"shared": "a shared folder", "private": "no shared folder"}


class Counted:
    """Stands in for a communicator, and adds what passes to the tally's current phase."""

    def __init__(self, comm: Any, tally: "Tally") -> None:
        self._comm, self._tally = comm, tally

    def __getattr__(self, name: str) -> Any:
        method, ranks = getattr(self._comm, name), self._comm.size
        kind, levels = name.lower().removeprefix("i"), math.ceil(math.log2(ranks))
        messages = {"send": 1, "recv": 1, "sendrecv": 2, "bcast": levels, "alltoall": 2 * ranks - 2}
        messages |= dict.fromkeys(("allreduce", "allgather", "barrier"), 2 * levels)
        if kind not in messages:
            return method

        def counted(*arguments: Any, **options: Any) -> Any:
            answer = method(*arguments, **options)
            if name in ("recv", "allgather", "alltoall"):
                size = len(pickle.dumps(answer, 5)) * (1 if name == "recv" else 2)
            else:
                payload = arguments[kind == "allreduce"] if arguments else b""
                size = len(pickle.dumps(payload, 5)) * messages[kind]
            self._tally.add(messages=messages[kind], bytes=size)
            return answer

        return counted


class Tally(Counter[str]):
    phase = "setup"

    def add(self, **counts: int) -> None:
        self.update({f"{self.phase} {name}": count for name, count in counts.items()})

    def during(self, phase: str, owner: type, name: str) -> None:
        method = getattr(owner, name)

        def tallied(*arguments: Any) -> Any:
            outer, self.phase = self.phase, phase
            self.add(calls=1)
            try:
                return method(*arguments)
            finally:
                self.phase = outer

        setattr(owner, name, tallied)


def count(folder: Path) -> None:
    """On every rank, with one agent each. Rank 0 prints its tallies."""
    from mpi_minimax._parallel.launch import join_world
    from mpi_minimax._run import session as loop
    from mpi_minimax._run.output import FileSink
    from mpi_minimax._run.session import run_to_file
    from mpi_minimax._run.spec import Spec

    loop._BLOCK_SECONDS = 1e6  # the same blocks, however busy the machine is
    world, tally, tallies = join_world(), Tally(), {}
    world._comm, world._large = Counted(world._comm, tally), Counted(world._large, tally)
    tally.during("block", loop.Session, "_block")
    tally.during("commit", loop.Session, "_commit")
    for method in ("append_iterates", "_close_segment"):
        tally.during("iterates", FileSink, method)
    spec = {
        "rounds": ROUNDS,
        "data": {"train": str(folder / "rows.svm")},
        "network": {"agents": world.size},
        "algorithm": {"method": "dsgda", "step": 0.01},
        "output": {"checkpoint_seconds": 1e6},
    }
    for way in WAYS:
        if way == "private":
            FileSink._all_see_the_folder = lambda self: False
        tally.clear()
        with world.ending_all_on_crash():
            run_to_file(Spec.parse(spec), folder / "run.h5", world, force=True)
        tallies[way] = dict(tally)
    if world.is_root:
        print(json.dumps(tallies))


def main(ranks: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_sparse(Path(folder, "rows.svm"), 4000, FEATURES, 10)
        found = [json.loads(launch(n, "-m", "benchmarks.monitor", "count", folder)) for n in ranks]

    def row(what: str, way: str, phase: str, per: str | None) -> None:
        cells = []
        for tally in (tallies[way] for tallies in found):
            times = tally[f"{phase} calls"] if per == "call" else 1
            messages, size = tally[f"{phase} messages"] / times, tally[f"{phase} bytes"] / times
            if per == "call" and phase == "block":
                size *= times / ROUNDS
            cells.append(f"{messages:,.0f}; {size / 1e3:,.0f} kB")
        print(f"| {what} | {' | '.join(cells)} |")

    print(f"| messages and bytes at rank 0 | {' | '.join(f'{n} ranks' for n in ranks)} |")
    print("|---" * (1 + len(ranks)) + "|")
    row("measuring: messages a block, bytes a round", "shared", "block", "call")
    for way, name in WAYS.items():
        row(f"all iterates, {name}", way, "iterates", None)
        row(f"a checkpoint, {name}", way, "commit", "call")


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if sys.argv[1:2] == ["count"]:
        count(Path(sys.argv[2]))
    else:
        main([int(word) for word in sys.argv[1:]] or [4, 16, 64])
