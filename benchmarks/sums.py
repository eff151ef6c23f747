"""What `privacy: sums` costs in AUC, on the tables of `benchmarks.tables` cut into sites.

    pip install ".[benchmark]"
    python -m benchmarks.sums [SEEDS] [SITES]

A fifth of each table is set aside, and the rest dealt at random to the sites' files. Both models
are scored exactly on that fifth. The bound is the one printed for the sites' own test rows. Where
no site has enough of those, `sums` refuses them, and both models are trained with `data.test: 0`.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import mpi_minimax

from .tables import published


def trial(frame: pd.DataFrame, label: str, seed: int, sites: int, folder: Path) -> list[float]:
    """The AUC with no privacy, that under `sums`, and the printed bound."""
    aside, rest = np.split(np.random.default_rng(seed).permutation(len(frame)), [len(frame) // 5])
    for site, rows in enumerate(np.array_split(rest, sites)):
        frame.iloc[rows].to_csv(folder / f"site-{site}.csv", index=False)
    frame.iloc[aside].to_csv(folder / "aside.csv", index=False)

    def fit(privacy: str, test: float) -> tuple[float, float]:
        spec = {
            "seed": seed,
            "privacy": privacy,
            "data": {"train": folder / "site-*.csv", "label": label, "prepare": True, "test": test},
            "output": {"iterates_every": 0, "metrics_every": 0},
        }
        with contextlib.redirect_stderr(io.StringIO()):
            result = mpi_minimax.run(spec, folder / "run.h5", force=True)
            scores = result.predict(folder / "aside.csv")
        bound = result.final.get("test_auc_bound", np.nan)
        return roc_auc_score(frame[label].iloc[aside], scores), bound

    try:
        return [fit("none", 0.2)[0], *fit("sums", 0.2)]
    except mpi_minimax.InputError:
        return [fit("none", 0)[0], *fit("sums", 0)]


def main(seeds: int = 3, sites: int = 5) -> None:
    print("| table | rows | no privacy | `sums` | difference | on the worst split | bound |")
    print("|---|---|---|---|---|---|---|")
    differences = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, _, frame, label in published(Path(scratch)):
            frame = frame.add_prefix("c") if label is None else frame  # numbers make no header
            label = label or frame.columns[-1]
            trials = [trial(frame, label, seed, sites, Path(scratch)) for seed in range(seeds)]
            plain, private, bounds = np.transpose(trials)
            differences.append(own := private - plain)
            print(
                f"| {name} | {len(frame):,} | {plain.mean():.3f} | {private.mean():.3f} | "
                f"{own.mean():+.3f} | {own.min():+.3f} | {bounds.mean():.3f} |",
                flush=True,
            )
    print(f"| all | | | | {np.mean(differences):+.4f} | {np.min(differences):+.3f} | |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
