"""Prints a Markdown table of ratios. Use a quiet machine."""

import compileall
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import mpi_minimax
from mpi_minimax._data.known import locate
from mpi_minimax._parallel.launch import THREAD_VARIABLES

from .answer import answer
from .common import NO_RECORDING, a9a_spec, best_seconds, launch, show, torus_spec, write_sparse
from .comparing import comparing
from .large import large
from .links import links
from .neural import neural
from .predicting import predicting
from .reading import compare
from .release import release
from .whole import whole


def rounds(scratch: Path) -> None:
    print(launch(2, "-m", "benchmarks.rounds", scratch), end="")


def watch(scratch: Path) -> None:
    print(launch(2, "-m", "benchmarks.watch"), end="")


def reading(scratch: Path) -> None:
    compare(300_000, scratch)


def crowded(scratch: Path) -> None:
    print(launch(10, "-m", "benchmarks.rounds", scratch), end="")
    spec = scratch / "whole.yaml"
    spec.write_text(json.dumps(a9a_spec(10, rounds=2000, algorithm={"method": "dsgda"})))
    run = ("-m", "mpi_minimax", "run", spec, "-o", scratch / "whole.h5", "--force")
    best = best_seconds(
        {
            "ours": partial(launch, 10, *run),
            "plain": partial(launch, 10, "-m", "benchmarks.plain", locate("a9a"), 2000),
        }
    )
    what = "10 ranks, 2,000 rounds with start-up: recording every round / plain script"
    show(what, f"{best['ours']:.2f} s / {best['plain']:.2f} s", best["ours"] / best["plain"])


def dro(scratch: Path) -> None:
    print(launch(2, "-m", "benchmarks.dro", scratch), end="")


def agents(scratch: Path) -> None:
    print(launch(1, "-m", "benchmarks.agents", scratch), end="")
    base, few, many = (peaks(scratch, 1, torus_spec(count))[0] for count in (4, 128, 1024))
    each = (many - base) / 1020, (few - base) / 124
    measured = f"{each[0] / 1e3:.0f} kB / {each[1] / 1e3:.0f} kB"
    show("memory an agent: 1,024 agents / 128", measured, each[0] / each[1])


def wide(scratch: Path) -> None:
    data = scratch / "wide.svm"
    write_sparse(data, 200_000, 1_000_000, 100)
    print(launch(2, "-m", "benchmarks.wide", data), end="")
    spec = {"rounds": 20, "data": {"train": str(data)}, "network": {"agents": 2}}
    root, other = peaks(scratch, 2, spec)
    entries = 200_000 * 100 * 12
    for rank, peak in (("rank 0", root), ("rank 1", other)):
        what = f"1,000,000 features: peak memory of {rank} / all the sparse data"
        show(what, f"{megabytes(peak)} / {megabytes(entries)}", peak / entries)


def growth(scratch: Path) -> None:
    short, long = (peaks(scratch, 2, a9a_spec(10, rounds=count))[0] for count in (6000, 60_000))
    show(
        "peak memory: 60,000 rounds / 6,000",
        f"{megabytes(long)} / {megabytes(short)}",
        long / short,
    )
    specs = {}
    for rows in (100_000, 1_000_000):
        write_sparse(data := scratch / f"{rows}.svm", rows, 1000, 20)
        specs[rows] = a9a_spec(10, data={"train": str(data)}, output=NO_RECORDING)
    few, many = best_seconds({n: partial(peaks, scratch, 2, specs[n]) for n in specs}, 3).values()
    show("whole run: 1,000,000 rows / 100,000", f"{many:.2f} s / {few:.2f} s", many / few)
    few, many = (peaks(scratch, 2, spec)[1] for spec in specs.values())
    shard = 900_000 / 2 * (20 * 12 + 24)
    what = "rank 1's peak memory for 900,000 more rows / its share of them"
    show(what, f"{megabytes(many - few)} / {megabytes(shard)}", (many - few) / shard)


def peaks(scratch: Path, ranks: int, spec: dict[str, Any]) -> list[int]:
    return json.loads(launch(ranks, "-m", "benchmarks.peak", json.dumps(spec), scratch / "peak.h5"))


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


ROUNDS = rounds, release, dro, links, watch, neural
RUNS = whole, answer, comparing, reading
SCALE = crowded, agents, wide, growth, large, predicting
BENCHMARKS = {job.__name__: job for job in (*ROUNDS, *RUNS, *SCALE)}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"Choose from: {', '.join(BENCHMARKS)}.")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))  # for the plain script too
    compileall.compile_dir(mpi_minimax.__path__[0], quiet=1)  # as an install does
    print("| what | measured | ratio |\n|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            BENCHMARKS[name](Path(folder))
