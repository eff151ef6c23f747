"""One shared file on several ranks: each rank's memory, the time to load, and their parts.

The rows have an id, 28 numbers and a label. Each rank keeps to one core, with all its threads.
Run as `python -m benchmarks.large [ROWS]`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from mpi_minimax._parallel.launch import THREAD_VARIABLES

from .common import NO_RECORDING, REPEATS, launch, show
from .predicting import FEATURES, WRITERS, write

BY_HAND = 0.9e9 / 3_000_000  # a rank's bytes for each row of all, in release 83dec6c, split by hand
CAP = 0.7  # of the data as float64. `ulimit -d` also counts pages that were handed back.


def measured(
    ranks: int, path: Path, cap: int = 0, is_whole: bool = False, **data: Any
) -> list[dict[str, Any]]:
    """What each rank tells of a short run, or of a whole one with an agent a rank."""
    spec = {"rounds": 20, "network": {"agents": max(4, ranks)}, "output": NO_RECORDING}
    if is_whole:
        spec = {"network": {"agents": ranks}, "output": "auto"}
    spec["data"] = {"train": str(path), "id": "id", **data}
    arguments = json.dumps(spec), path.with_name("large.h5"), cap
    return json.loads(launch(ranks, "-m", "benchmarks.steps", *arguments))


def loading_seconds(jobs: list[tuple[int, Path]]) -> list[float]:
    """The best of each. The jobs take turns, so that a slow spell hits them alike."""
    tries = [[measured(*job)[0]["seconds"] for job in jobs] for _ in range(REPEATS)]
    return list(map(min, zip(*tries, strict=True)))


def show_memory(what: str, peak: float, other: float) -> None:
    show(what, f"{peak / 1e6:.0f} MB / {other / 1e6:.0f} MB", peak / other)


def show_parts(title: str, ranks: list[dict[str, Any]], rows: int) -> None:
    """A step that one rank takes at a time counts by the file's rows, and others by a rank's."""
    for step, (seconds, held) in ranks[0]["steps"].items():
        is_serial = "rank" in step
        count = rows if is_serial else rows / len(ranks)
        if not is_serial:
            seconds, held = ranks[-1]["steps"][step]
        each = f"{1e9 * seconds / count:.0f} ns and {held / count:.0f} bytes"
        what = f"{title}, {step}: for each row of {'the file' if is_serial else 'a rank'}"
        show(f"{what}, and its share of loading", each, seconds / ranks[0]["seconds"])
    for phase in ("tuning", "gradients", "measuring", "writing"):
        seconds = ranks[0]["timing"][phase]["slowest"]
        show(f"{title}, {phase} / loading", f"{seconds:.2f} s", seconds / ranks[0]["seconds"])


def large(scratch: Path, rows: int = 3_000_000) -> None:
    size = 8 * FEATURES * rows
    for format in WRITERS:
        write(path := scratch / f"rows.{format}", rows)
        write(tenth := path.with_stem("tenth"), rows // 10)
        title = f"{rows:,} rows of {format}"

        for how, data in (("", {}), (", prepared", {"prepare": True})):
            ranks = measured(4, path, **data)
            peak, imports = (max(rank[key] for rank in ranks) for key in ("peak", "imports"))
            what = f"{title}{how}, 4 ranks: the largest peak"
            show_memory(f"{what} / that of the rows split by hand before", peak, BY_HAND * rows)
            show_memory(f"{what} / the imports and twice a share", peak, imports + size / 2)
        small = max(rank["peak"] for rank in measured(4, tenth, prepare=True))
        show_memory(f"{what} / that of a tenth of the rows", peak, small)

        measured(8, path, cap := int(CAP * size))
        show_memory(f"{title}, 8 ranks: a `ulimit -d` under which it ends / the data", cap, size)

        one, two, few = loading_seconds([(1, path), (2, path), (2, tenth)])
        show(f"{title}: loading on 2 ranks / on 1", f"{two:.2f} s / {one:.2f} s", two / one)
        what = f"{title}, 2 ranks: loading / that of a tenth of the rows"
        show(what, f"{two:.2f} s / {few:.2f} s", two / few)
        whole = measured(2, path, is_whole=True, prepare=True)
        show_parts(f"{title}, prepared, 2 ranks", whole, rows)
        path.unlink()


if __name__ == "__main__":
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    with tempfile.TemporaryDirectory() as folder:
        large(Path(folder), *map(int, sys.argv[1:]))
