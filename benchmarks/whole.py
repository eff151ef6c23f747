"""Whole default runs from the shell, beside a bare launch and beside a run that records little."""

import json
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from pyarrow import csv

from .common import TRIES, best_seconds, launch, show_median
from .predicting import FEATURES, table

ROWS = 300_000
_OUTPUTS = count()


def run(scratch: Path, ranks: int, train: object, **more: Any) -> None:
    """Each has an output of its own, so that none spends time on removing another's."""
    spec = scratch / f"{next(_OUTPUTS)}.yaml"
    spec.write_text(json.dumps({"data": {"train": str(train)}, "network": {"agents": 10}, **more}))
    launch(ranks, "-m", "mpi_minimax", "run", spec, "-o", spec.with_suffix(".h5"))


def compare(what: str, *jobs: partial[object]) -> None:
    tries = [best_seconds(dict(enumerate(jobs)), repeats=1) for _ in range(TRIES)]
    show_median(what, [(seconds[0], seconds[1]) for seconds in tries], "{:.2f} s")


def whole(scratch: Path) -> None:
    compare(
        "2 ranks, 10 agents, 2,000 rounds on a9a: a whole default run / a bare launch",
        partial(run, scratch, 2, "a9a"),
        partial(launch, 2, "-c", "import numpy, h5py; from mpi4py import MPI"),
    )
    csv.write_csv(table(0, ROWS).drop_columns("id"), dense := scratch / "dense.csv")
    for ranks, which in enumerate(("1 rank", "2 ranks"), start=1):
        compare(
            f"{which}, {ROWS:,} rows of {FEATURES} numbers: the default run / `output: auto`",
            partial(run, scratch, ranks, dense),
            partial(run, scratch, ranks, dense, output="auto"),
        )
