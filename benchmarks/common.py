"""Timing, and the specs that several benchmarks use."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

REPEATS = 3
TRIES = 5  # where the median counts
STEP = 0.03  # as in plain.py, which cannot be imported without starting MPI
CLIPPED = f"{Path(__file__).parents[1]}/examples/clipped.py:Clipped"
NO_RECORDING = {"iterates_every": 0, "metrics_every": 0}


def a9a_spec(agents: int, method: str = "dsgda", **more: Any) -> dict[str, Any]:
    """The job that the plain script does."""
    return {
        "data": {"train": "a9a"},
        "network": {"agents": agents, "topology": "ring"},
        "algorithm": {"method": method, "step": STEP},
        **more,
    }


def torus_spec(count: int) -> dict[str, Any]:
    network = {"agents": count, "topology": "torus"}
    return {"rounds": 200, "problem": {"kind": "quadratic"}, "network": network}


def best_seconds(jobs: Mapping[Any, Callable[[], object]], repeats: int = REPEATS) -> dict:
    """Each job's best time. The jobs take turns, so that a slow spell hits them alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(repeats):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - began)
    return best


def round_seconds(
    jobs: Mapping[str, tuple[Callable[[int], object], int]], repeats: int = REPEATS
) -> dict[str, float]:
    """What one more round costs: a whole run of that many rounds, less one of a single round."""
    runs = {
        (name, count): lambda job=job, count=count: job(count)
        for name, (job, rounds) in jobs.items()
        for count in (1, rounds + 1)
    }
    best = best_seconds(runs, repeats)
    return {name: (best[name, n + 1] - best[name, 1]) / n for name, (_, n) in jobs.items()}


def launch(ranks: int, *arguments: object) -> str:
    """What a Python command prints when it runs on that many ranks."""
    command = ["timeout", "1200", "mpiexec", "-n", ranks, sys.executable, *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def write_sparse(path: Path, rows: int, features: int, per_row: int) -> None:
    """A LIBSVM file with evenly spread entries of 1, labelled by a noisy linear rule."""
    random = np.random.default_rng(0)
    truth, stride = random.standard_normal(features + 1), features // per_row
    line = "%d" + " %d:1" * per_row
    with path.open("w") as file:
        for first in range(0, rows, 10_000):
            shape = (min(10_000, rows - first), per_row)
            columns = 1 + stride * np.arange(per_row) + random.integers(stride, size=shape)
            columns[0, -1] = features
            scores = truth[columns].sum(axis=1) + random.standard_normal(len(columns))
            np.savetxt(file, np.column_stack([scores > np.median(scores), columns]), line)


def show(what: str, measured: str, ratio: float) -> None:
    print(f"| {what} | {measured} | {ratio:.2f} |", flush=True)


def show_median(what: str, tries: Sequence[Sequence[float]], form: str) -> None:
    """Of pairs of figures, each from one try: the pair with the median ratio, and both extremes."""
    pairs = sorted(tries, key=lambda pair: pair[0] / pair[1])
    ratios, middle = [first / second for first, second in pairs], len(pairs) // 2
    measured = " / ".join(map(form.format, pairs[middle]))
    show(what, f"{measured}; tries from {ratios[0]:.2f} to {ratios[-1]:.2f}", ratios[middle])
