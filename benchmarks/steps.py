"""Runs a spec given as JSON, and prints each rank's time and memory in each step of loading.

The arguments are the spec, the output, and each rank's `ulimit -d` in bytes, or 0 for none.
"""

import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

from mpi4py import MPI

import mpi_minimax
from mpi_minimax._data import load
from mpi_minimax._run import resolve

STEPS = {
    "parsing": [(resolve, "open_data")],
    "rank 0 gathers the labels, splits and tells the readers": [
        (load, name) for name in ("sites_in", "split_rows", "assign")
    ],
    "surveying and encoding": [(load.Schema, "with_fields"), (load, "encoded")],
    "dealing": [(load, "dealt"), (load, "assembled")],
    "preparing": [(load, "_build")],
    "the ranks sum the columns in turn, within that": [(load.Gate, "running_sum")],
    "rank 0 gathers the row numbers": [(load, "_as_data")],
}


def memory(name: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])


class Watch:
    """Each step's seconds, and the most memory that it took beyond what was held before it."""

    def __init__(self) -> None:
        self.peak, self.steps = 0, {step: [0.0, 0] for step in STEPS}
        self.began = self.ended = 0.0
        self._before: dict[str, int] = {}

    def follow(self, step: str, owner: object, name: str) -> None:
        work = getattr(owner, name)

        def followed(*arguments: Any, **options: Any) -> Any:
            self.peak = max(self.peak, memory("VmHWM"))
            Path("/proc/self/clear_refs").write_text("5")  # which starts the peak afresh
            before, began = self._before.setdefault(step, memory("VmRSS")), time.perf_counter()
            found = work(*arguments, **options)
            self.began, self.ended = self.began or began, time.perf_counter()
            seconds, held = self.steps[step]
            self.steps[step] = [seconds + self.ended - began, max(held, memory("VmHWM") - before)]
            return found

        setattr(owner, name, followed)


if __name__ == "__main__":
    spec, output, cap = json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # as the command sets it
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[MPI.COMM_WORLD.rank % len(cores)]])
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    # A first small run makes the imports, so that they count in no step.
    first = {"rounds": 1, "problem": {"kind": "quadratic"}, "network": spec["network"]}
    mpi_minimax.run(first, output, force=True)
    if spec["data"]["train"].endswith(".parquet"):
        import pyarrow.parquet  # noqa: F401
    imports, watch = memory("VmRSS"), Watch()
    for step, places in STEPS.items():
        for place in places:
            watch.follow(step, *place)
    result = mpi_minimax.run(spec, output, force=True)
    assert result.status == "finished"
    told = {"imports": imports, "peak": max(watch.peak, memory("VmHWM")), "steps": watch.steps}
    told |= {"seconds": watch.ended - watch.began, "timing": result.timing}
    if ranks := MPI.COMM_WORLD.gather(told):
        print(json.dumps(ranks))
