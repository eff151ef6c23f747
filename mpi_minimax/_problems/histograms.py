"""Each class's scores as a histogram over all sites, which gives the ROC curve and its area."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import Floats, Integers
from .._data.gate import Gate
from .._data.shards import Shards

MOST_BINS = 256  # a message always has room for them, so that its size says nothing of the rows
_CROWD = 3  # sites. With fewer, one that takes its own counts from the total has another's


class Histogram(NamedTuple):
    """Bin b has the scores from `edges[b]` up to `edges[b + 1]`. The outer edges are infinite."""

    edges: Floats
    positives: Integers
    negatives: Integers

    def auc(self) -> tuple[float, float]:
        """With a pair that shares a bin counted as half, and the most that this can be off."""
        positives, negatives = self.positives.astype(float), self.negatives.astype(float)
        pairs = positives.sum() * negatives.sum()
        ordered = (positives * (np.cumsum(negatives) - negatives / 2)).sum()
        return float(ordered / pairs), float((positives * negatives).sum() / 2 / pairs)

    def centres(self, spread: float) -> Floats:
        """A score for each bin. An outer one is taken to be as wide as the scores' `spread`."""
        inner = self.edges[1:-1]
        if not len(inner):
            return np.zeros(1)
        edges = np.concatenate([inner[:1] - spread, inner, inner[-1:] + spread])
        return (edges[:-1] + edges[1:]) / 2


def summed_histogram(
    scores: Floats, shards: Shards, middle: float, spread: float, gate: Gate
) -> Histogram:
    """`middle` and `spread` say where scores lie. All ranks call this together."""
    (rows,) = gate.sum("held-out counts", [len(scores)])
    bins = int(np.clip(rows // max(gate.min_rows, 1), 1, MOST_BINS))
    inner = np.empty(0)
    if 0 < spread < np.inf:
        edges = middle + spread * np.tan(np.pi * (np.arange(1, bins) / bins - 0.5))
        inner = edges[np.diff(edges, prepend=-np.inf) > 0]  # rounding may make some equal
    if gate.promise:
        inner = _without_sparse_bins(inner, scores, shards, gate)

    own = np.concatenate([_counts(inner, scores[sign * shards.labels > 0]) for sign in (1, -1)])
    total = gate.masked_sum("histogram of the score", own)
    total = gate.from_root("summed histogram", lambda: total)
    positives, negatives = total.reshape(2, MOST_BINS)[:, : len(inner) + 1]
    return Histogram(np.concatenate([[-np.inf], inner, [np.inf]]), positives, negatives)


def _without_sparse_bins(inner: Floats, scores: Floats, shards: Shards, gate: Gate) -> Floats:
    """The edges between bins of `min_rows` rows or more, chosen before any label is counted.

    A site that no crowd hides has that many rows of its own in each bin.
    """
    has_class = np.array([shards.sum_by_agent(sign * shards.labels > 0) > 0 for sign in (1, -1)])
    is_rare = gate.sum("held-out counts", has_class.sum(axis=1)) < _CROWD
    by_site = np.split(scores, shards.first_row[1:-1])

    def join_own_bins(stays: Floats) -> None:
        for site in np.flatnonzero(has_class[is_rare].any(axis=0)):
            places = np.flatnonzero(stays)
            counts = _counts(inner[places], by_site[site])
            stays[places] = _closing(counts, gate.min_rows)[: len(places)]

    if is_rare.any():
        stays = (np.arange(MOST_BINS) < len(inner)).astype(np.float64)
        inner = inner[np.flatnonzero(gate.running_sum("bins of the score", stays, join_own_bins))]
    total = gate.masked_sum("rows by score", _counts(inner, scores))
    stays = gate.from_root("bins of the score", lambda: _closing(total, gate.min_rows))
    return inner[np.flatnonzero(stays)]


def _counts(inner: Floats, scores: Floats) -> Integers:
    return np.bincount(np.searchsorted(inner, scores, "right"), minlength=MOST_BINS)


def _closing(counts: Integers, least: int) -> Floats:
    """1 for each bin whose upper edge stays, when bins are joined until each has `least` rows."""
    closes, held, left = np.zeros(len(counts)), 0, counts.sum()
    for at, count in enumerate(counts):
        held, left = held + count, left - count
        if held >= least and left >= least:
            closes[at], held = 1, 0
    return closes
