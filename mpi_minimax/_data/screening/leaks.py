"""Columns that alone separate the classes, as a copy of the label does."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.arrays import Array, Floats
from ..._core.errors import listed

_SEPARATES = 0.985  # honest columns of public tables reach an AUC of 0.98
_ORDINARY = 0.9
_SURE = 5  # standard errors of a random column's AUC


def contests(cells: Floats, positive: Array, categorical: Array) -> Floats:
    """One site's wins, pairs and their variance by chance, for each column's values and gaps.

    The shape is (3, 2, columns), and sites' contests add up.
    """
    cells, gaps = cells.copy(), np.isnan(cells)
    for at in np.flatnonzero(categorical):
        cells[:, at] = _shares_in_other_half(cells[:, at].astype(np.int64), positive)
    wins = np.zeros(cells.shape[1])
    for rows in (np.argsort(positive), np.argsort(~positive)):  # so a tie counts once in two
        order = rows[np.argsort(cells[rows], axis=0, kind="stable")]
        filled = ~np.take_along_axis(gaps, order, axis=0)
        wins += (np.cumsum(~positive[order], axis=0) * (positive[order] & filled)).sum(axis=0) / 2
    counts = np.array([positive.sum(), (~positive).sum()], np.float64)[:, None]
    blank = np.array([gaps[positive].sum(axis=0), gaps[~positive].sum(axis=0)])
    given = counts - blank
    gap_wins = (counts.prod() + blank[0] * given[1] - given[0] * blank[1]) / 2
    sizes = np.stack([given, given + blank], axis=1)
    pairs = sizes.prod(axis=0)
    return np.array([[wins, gap_wins], pairs, pairs * (sizes.sum(axis=0) + 1) / 12])


def leaks(names: Sequence[str], sites: Sequence[str], told: Floats, remedy: str) -> Iterator[str]:
    """`told` holds each site's contests."""
    total = told.sum(axis=0)
    everywhere, places = _separates(total), dict[int, list[str]]()
    for site, own in zip(sites, told, strict=True):
        # One small site may be separated by a column that is merely good at all of them.
        alone = _separates(own) & (_area(total - own) < _ORDINARY)
        for at in np.flatnonzero(alone.any(axis=0) & ~everywhere.any(axis=0)).tolist():
            places.setdefault(at, []).append(site)
    found = [
        names[at] + " (by where it is empty)" * (not everywhere[0, at])
        for at in np.flatnonzero(everywhere.any(axis=0)).tolist()
    ]
    found += [f"{names[at]} (at {listed(where, 3)})" for at, where in sorted(places.items())]
    if found:
        which = "the column" if len(found) == 1 else "each of the columns"
        yield (
            f"{which} {listed(found)} alone separates the classes. If it comes from the outcome "
            f"or from the order of the rows, the test AUC will not hold on new rows: {remedy}."
        )


def _shares_in_other_half(codes: Array, positive: Array) -> Floats:
    """Of positives in each row's category. A row's own label would make any small one pure."""
    half = np.where(positive, np.cumsum(positive), np.cumsum(~positive)) % 2
    cell, size = 2 * codes + half, 2 * codes.max() + 2
    rows, positives = (np.bincount(cell, weights, size)[cell ^ 1] for weights in (None, positive))
    return np.asarray((positives + 0.01 * positive.mean()) / (rows + 0.01))


def _area(contest: Floats) -> Floats:
    """The AUC in the better direction, and NaN with no pairs."""
    with np.errstate(invalid="ignore"):
        return np.asarray(0.5 + np.abs(contest[0] / contest[1] - 0.5))


def _separates(contest: Floats) -> Array:
    wins, pairs, variance = contest
    sure = np.abs(wins - pairs / 2) > _SURE * np.sqrt(variance)
    return np.asarray(sure & (_area(contest) >= _SEPARATES))
