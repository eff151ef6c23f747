"""Reading a table of 300,000 × 50 cells with a text label, against `pandas.read_csv`.

Each reading is a process of its own, so that its peak memory is its own. Times leave out imports,
and memory is the growth of the peak over what the imports took. A run then takes the file's
checksum beside its other work, which has a row of its own.
Run as `python -m benchmarks.reading [ROWS]`.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .common import show

COLUMNS, REPEATS = 50, 5


class Kind(NamedTuple):
    number: str = "%.6g"
    gaps: float = 0.0
    sep: str = ","
    decimal: str = "."
    word: str = "%s"
    ending: str = "\n"


FILES = {
    "6 digits": Kind(),
    "17 digits": Kind("%.17g"),
    "whole numbers": Kind("%.0f"),
    "a tenth of the cells empty": Kind(gaps=0.1),
    "semicolons and decimal commas": Kind(sep=";", decimal=","),
    "spaces between cells": Kind(sep=" "),
    "15 digits, quotes and CRLF": Kind("%.15g", word='"%s"', ending="\r\n"),
}


def write(path: Path, rows: int, kind: Kind) -> None:
    random = np.random.default_rng(0)
    marks = str.maketrans({",": kind.sep, ".": kind.decimal})
    line = f"{kind.number}," * (COLUMNS - 1) + f"{kind.word}\n"
    with path.open("w", newline=kind.ending) as file:
        names = [*(f"x{n}" for n in range(1, COLUMNS)), "label"]
        print(*(kind.word % name for name in names), sep=kind.sep, file=file)
        for first in range(0, rows, 10_000):
            values = 10 * random.standard_normal((min(10_000, rows - first), COLUMNS - 1))
            values[random.random(values.shape) < kind.gaps] = np.nan
            text = "".join(
                line % (*row, "ill" if row[0] > 0 else "well") for row in values.tolist()
            )
            file.write(text.replace("nan", "").translate(marks))


def peak_bytes() -> int:
    """Not getrusage's figure, which a process inherits from its parent."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(reader: str, path: Path, options: dict[str, str]) -> None:
    import pandas as pd

    from mpi_minimax._io import delimited, read_raw, source  # noqa: F401 (imports are not timed)

    before, began, began_cpu = peak_bytes(), time.perf_counter(), time.process_time()
    if reader == "pandas":
        pd.read_csv(path, **options)
    elif reader == "checksum":
        source.checksum(path)
    else:
        *features, label = read_raw(path).columns
        _ = [column.numbers() for column in features], label.categories()
    times = time.perf_counter() - began, time.process_time() - began_cpu
    print(json.dumps([*times, peak_bytes() - before]))


def compare(rows: int, scratch: Path) -> None:
    for name, kind in FILES.items():
        write(path := scratch / "table.csv", rows, kind)
        options = {"sep": kind.sep, "decimal": kind.decimal}
        command = [sys.executable, "-m", "benchmarks.reading", str(path), json.dumps(options)]
        readers = ("ours", "pandas", "checksum")
        runs = [
            [json.loads(subprocess.check_output([*command, who])) for who in readers]
            for _ in range(REPEATS)
        ]
        *best, (hashing, _, _) = np.min(runs, axis=0)
        units = ("time", "{:.2f} s", 1), ("CPU time", "{:.2f} s", 1), ("memory", "{:.0f} MB", 1e6)
        for (what, unit, scale), ours, theirs in zip(units, *best, strict=True):
            measured = f"{unit} / {unit}".format(ours / scale, theirs / scale)
            show(f"{rows:,} × {COLUMNS}, {name}: {what} / pandas's", measured, ours / theirs)
        what = f"{rows:,} × {COLUMNS}, {name}: the checksum's time / pandas's"
        show(what, f"{hashing:.2f} s / {best[1][0]:.2f} s", hashing / best[1][0])


if __name__ == "__main__":
    if len(sys.argv) == 4:
        measure(sys.argv[3], Path(sys.argv[1]), json.loads(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(int(sys.argv[1]) if sys.argv[1:] else 300_000, Path(folder))
