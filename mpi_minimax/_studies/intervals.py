"""95% intervals for a mean over seeds, a share, an AUC and a gain in AUC."""

import math

import numpy as np

from .._core.arrays import Floats, Integers
from .markup import Interval, Spread

_Z = 1.959964


def around_mean(values: Floats) -> Interval:
    """Student's interval."""
    from scipy.special import stdtrit

    mean, deviation = Spread.of(values)
    half = float(stdtrit(len(values) - 1, 0.975)) * deviation / math.sqrt(len(values))
    return Interval(mean, mean - half, mean + half)


def around_share(hits: int, rows: int) -> Interval:
    """Wilson's score interval."""
    centre = (hits + _Z**2 / 2) / (rows + _Z**2)
    error = _Z * math.sqrt(hits * (rows - hits) / rows + _Z**2 / 4) / (rows + _Z**2)
    return Interval(hits / rows, centre - error, centre + error)


def auc_interval(scores: Floats, labels: Floats) -> Interval:
    positives, negatives = _shares(*_placements(scores, labels))
    return around_auc(float(positives.mean()), len(positives), len(negatives))


def around_auc(area: float, positives: int, negatives: int) -> Interval:
    """Newcombe's score interval, which has a width even where a few rows are ranked perfectly."""
    from scipy.optimize import brentq

    size = (positives + negatives) / 2

    def excess(true: float) -> float:
        shape = 1 + (size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = true * (1 - true) * shape / (positives * negatives)
        return (area - true) ** 2 - _Z**2 * variance

    inside = min(max(area, 1e-12), 1 - 1e-12)
    low = brentq(excess, 0, inside) if area > 0 else 0.0
    return Interval(area, low, brentq(excess, inside, 1) if area < 1 else 1.0)


def gain_interval(scores: Floats, before: Floats, labels: Floats) -> Interval:
    """DeLong's, for the AUC of `scores` less that of `before`."""
    pairs = zip(_placements(scores, labels), _placements(before, labels), strict=True)
    positives, negatives = (new - old for new, old in pairs)
    # From whole numbers, so that equal AUCs give exactly no gain.
    gain = float(positives.sum() / (2 * len(positives) * len(negatives)))
    if min(len(positives), len(negatives)) < 2:
        return Interval(gain)
    variance = sum(change.var(ddof=1) / len(change) for change in _shares(positives, negatives))
    error = _Z * math.sqrt(variance)
    return Interval(gain, gain - error, gain + error)


def _placements(scores: Floats, labels: Floats) -> tuple[Integers, Integers]:
    """For each positive and each negative row: 2 for each pair in order, and 1 for each tie."""

    def above(these: Floats, those: Floats) -> Integers:
        ordered = np.sort(those)
        return ordered.searchsorted(these, "left") + ordered.searchsorted(these, "right")

    positives, negatives = scores[labels > 0], scores[labels < 0]
    return above(positives, negatives), above(-negatives, -positives)


def _shares(positives: Integers, negatives: Integers) -> tuple[Floats, Floats]:
    """Placements as shares of the other class."""
    return positives / (2 * len(negatives)), negatives / (2 * len(positives))
