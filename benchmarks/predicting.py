"""`predict` on ten times the rows, each time as a command of its own.

The rows have an id, 28 numbers and a label, and the model is prepared, so all its work is done.
Run as `python -m benchmarks.predicting [ROWS]`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import mpi_minimax

from .common import NO_RECORDING, show

FEATURES = 28
WRITERS = {"csv": csv.CSVWriter, "parquet": parquet.ParquetWriter}
# Not getrusage's peak, which a process inherits from its parent.
COMMAND = """
import atexit
from mpi_minimax.__main__ import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def table(first: int, rows: int) -> pa.Table:
    random = np.random.default_rng(first)
    values = random.standard_normal((FEATURES, rows)).round(3)
    labels = values[0] - values[1] + random.standard_normal(rows) > 0
    features = {f"x{n}": column for n, column in enumerate(values)}
    return pa.table({"id": np.arange(first, first + rows), **features, "label": labels.astype(int)})


def write(path: Path, rows: int) -> None:
    with WRITERS[path.suffix[1:]](path, table(0, 0).schema) as writer:
        for first in range(0, rows, 1_000_000):
            writer.write_table(table(first, min(1_000_000, rows - first)))


def peak_and_seconds(model: Path, data: Path) -> tuple[int, float]:
    arguments = "predict", model, data, "-o", data.with_stem("scores"), "--progress", "none"
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", COMMAND, *arguments], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return 1024 * int(done.stdout.split()[-1]), time.perf_counter() - began


def predicting(scratch: Path, rows: int = 3_000_000) -> None:
    write(train := scratch / "train.csv", 5000)
    data = {"train": str(train), "id": "id", "prepare": True}
    spec = {"rounds": 1000, "data": data, "network": {"agents": 2}, "output": NO_RECORDING}
    model = mpi_minimax.run(spec, scratch / "model.h5").path
    for format in WRITERS:
        measured = []
        for count in (rows, rows // 10):
            write(path := scratch / f"rows.{format}", count)
            measured.append(peak_and_seconds(model, path))
        (many, long), (few, short) = measured
        what = f"predict on {format}, {rows:,} rows / {rows // 10:,}"
        show(f"{what}: peak memory", f"{many / 1e6:.0f} MB / {few / 1e6:.0f} MB", many / few)
        show(f"{what}: time", f"{long:.1f} s / {short:.1f} s", long / short)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        predicting(Path(folder), *map(int, sys.argv[1:]))
