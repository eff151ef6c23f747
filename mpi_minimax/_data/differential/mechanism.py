"""The two releases, and what is worked out from them. All of the guarantee's maths is here.

A release is a sum over a site's rows, to which a row adds a vector of length at most 1 and a blank
row adds nothing. With noise of deviation σ / √share it spends that share of one Gaussian mechanism
of deviation σ, even where it builds on an earlier release (Gaussian DP adds in squares).
"""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Floats
from ..._core.random import Stream
from ..._io.rows import Rows
from ..privacy import Privacy
from ..recipe import Affine
from .declared import DeclaredColumns

SHARES = (0.1, 0.9)  # of the budget, for the first release and the second
_OF_LABEL = 0.7  # of the second, for the products with the label
_ROWS_AT_ONCE = 1024


def gaussian_deviation(epsilon: float, delta: float) -> float:
    """The least that is (ε, δ)-private at sensitivity 1: Balle and Wang's analytic mechanism."""
    from scipy.special import log_ndtr

    def suffices(sigma: float) -> bool:
        half, shift = 1 / (2 * sigma), epsilon * sigma
        return (
            math.exp(log_ndtr(half - shift)) - math.exp(epsilon + log_ndtr(-half - shift)) <= delta
        )

    low, high = 1e-3, 1e9
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def deviation_of(release: int, privacy: Privacy) -> float:
    assert privacy.epsilon and privacy.delta
    return gaussian_deviation(privacy.epsilon, privacy.delta) / math.sqrt(SHARES[release])


def with_noise(sums: Floats, release: int, site: int, privacy: Privacy) -> Floats:
    from scipy.special import ndtri

    size = 3 * 8 * len(sums)
    if privacy.public_seed is None:
        drawn = os.urandom(size)
    else:
        drawn = Stream.NOISE.generator(privacy.public_seed, release, site).bytes(size)
    coarse, fine, signs = np.frombuffer(drawn, "<u8").reshape(3, -1)
    # One word would cut the tails at 9 deviations, which a large ε can tell from a Gaussian's.
    tails = (coarse + (fine + 0.5) * 2.0**-64) * 2.0**-65
    noise = np.where(signs % 2, 1, -1) * ndtri(tails)
    return np.asarray(sums + deviation_of(release, privacy) * noise)


def first_sums(rows: Rows, labels: Floats, declared: DeclaredColumns) -> Floats:
    """Of the label, the cells, each number's 2x² − 1 and gap, and the other cells' squares."""
    numeric, total = declared.numeric, np.zeros(first_size(declared))
    for cells, signs in _blocks(rows, labels, declared):
        gaps = np.isnan(cells[:, numeric])
        cells = np.nan_to_num(cells)
        squares = np.where(gaps, 0, 2 * cells[:, numeric] ** 2 - 1)
        others = (cells[:, ~numeric] ** 2).sum(axis=1) / max(declared.active, 1)
        total += np.column_stack([signs, cells, squares, math.sqrt(2) * gaps, others]).sum(axis=0)
    return total / _longest(declared)


def first_size(declared: DeclaredColumns) -> int:
    return 2 + declared.width + 2 * int(declared.numeric.sum())


def _longest(declared: DeclaredColumns) -> float:
    """A row's squared length: 1 for the label, 2 for a number or its gap, 1 for each other cell."""
    active = declared.active
    return math.sqrt(1 + 2 * declared.numeric.sum() + active + min(active, 1))


class Scaling(NamedTuple):
    """From the first releases: a map of cells to rows with a mean squared length of about 1."""

    p: float  # the share of positive rows
    affine: Affine
    filled: Floats  # the share of rows that have a value, for each encoded column
    positives: Floats  # the estimated number at each site
    error: float  # the deviation of the noise in a mean of cells


def scaling_from(
    releases: Floats, rows: Floats, declared: DeclaredColumns, privacy: Privacy
) -> Scaling:
    numeric, longest, count = declared.numeric, _longest(declared), rows.sum()
    error = deviation_of(0, privacy) * longest * math.sqrt(len(rows)) / count
    ends = np.cumsum([1, declared.width, numeric.sum(), numeric.sum()])
    sign, cells, squares, gaps, others = np.split(releases.sum(axis=0) * longest / count, ends)
    edge = np.clip(error / 2, 1e-3, 0.5)
    p = float(np.clip((sign[0] + 1) / 2, edge, 1 - edge))

    filled = np.ones(declared.width)
    # A share of gaps that noise could explain counts as none.
    filled[numeric] = np.clip(1 - np.where(gaps > 2 * error, gaps, 0) / math.sqrt(2), 0.01, 1)
    bounds = declared.bounds
    centres = np.clip(cells / filled, *declared.to_unit(np.array([bounds.low, bounds.high])))
    variances = np.maximum((squares / filled[numeric] + 1) / 2 - centres[numeric] ** 2, 0)
    factors = np.ones(declared.width)
    factors[numeric] = 0.5 / np.sqrt(np.minimum(variances + 2 * error, 1))
    spread = max(declared.active * others[0] - (centres[~numeric] ** 2).sum(), 0)
    spread = min(spread + 2 * error * declared.active, declared.active)
    factors /= math.sqrt(numeric.sum() / 4 + spread)
    positives = (releases[:, 0] * longest + rows) / 2
    return Scaling(p, Affine(centres, factors), filled, positives, error)


def second_sums(rows: Rows, labels: Floats, declared: DeclaredColumns, scaling: Scaling) -> Floats:
    """Of (label − p) x, and of the upper triangle of x xᵀ, for scaled rows x cut to length 1."""
    width, affine = declared.width, scaling.affine
    by_label, products = np.zeros(width), np.zeros((width, width))
    for cells, signs in _blocks(rows, labels, declared):
        scaled = np.nan_to_num((cells - affine.centres) * affine.factors)
        scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1)
        by_label += ((signs > 0) - scaling.p) @ scaled
        products += scaled.T @ scaled
    return np.concatenate([by_label, products[np.triu_indices(width)]]) * _weights(width, scaling.p)


def _weights(width: int, p: float) -> Floats:
    """An entry above the diagonal stands for two, so the triangle is as long as x xᵀ: ‖x‖²."""
    above = np.not_equal(*np.triu_indices(width))
    of_label = np.full(width, math.sqrt(_OF_LABEL) / max(p, 1 - p))
    return np.concatenate([of_label, np.sqrt((1 - _OF_LABEL) * (1 + above))])


class Moments(NamedTuple):
    """Of some agents, for features that are `stretch` times the scaled rows."""

    by_class: tuple[Floats, Floats, Floats]  # as the linear AUC loss takes them
    stretch: float
    has_signal: bool  # whether the classes differ by more than the noise


def moments_from(
    releases: Floats, count: float, agents: range, scaling: Scaling, privacy: Privacy
) -> Moments:
    """Each agent has its own release, and a correction that is the same for all.

    Both classes get the covariance of all rows. The loss is then convex whatever the noise, and
    its solution has the direction of the ridge regression on the total.
    """
    sites, width, p = len(releases), len(scaling.filled), scaling.p
    weights, deviation = _weights(width, p), deviation_of(1, privacy)

    def unpacked(release: Floats) -> tuple[Floats, Floats]:
        means, products = release / weights / count, np.empty((width, width))
        products[np.triu_indices(width)] = products.T[np.triu_indices(width)] = means[width:]
        return means[:width], products

    total = releases.sum(axis=0)
    by_label, products = unpacked(total)
    values, vectors = np.linalg.eigh(products)
    ridge = 2 * deviation / weights[width] * math.sqrt(sites * width) / count + 1e-6
    correction = (vectors * (np.maximum(-values, 0) + ridge)) @ vectors.T
    correction = (correction + correction.T) / 2
    stretch = 1 / math.sqrt(max(values[-1], 0) + ridge)  # to a largest variance of 1

    shares = np.array([p, 1 - p])
    first = np.empty((len(agents), 2, width))
    second = np.empty((len(agents), 2, width, width))
    # Drawn so far towards the total, an agent's noise is within the ridge. Else its own loss is
    # not convex, and a sparse network diverges. J stays the same.
    kept = min(1, math.sqrt(2 / sites))
    for at, agent in enumerate(agents):
        own_by_label, own_products = unpacked(total + kept * (sites * releases[agent] - total))
        first[at] = np.outer([stretch, -stretch], own_by_label)
        for kind, share in enumerate(shares):
            of_mean = np.outer(by_label, by_label) / share
            second[at, kind] = stretch**2 * (share * (own_products + correction) + of_mean)
    chi_squared = (total[:width] ** 2).sum() / (sites * deviation**2)
    has_signal = chi_squared > width + 5 * math.sqrt(2 * width)
    return Moments((np.tile(shares, (len(agents), 1)), first, second), stretch, bool(has_signal))


def _blocks(
    rows: Rows, labels: Floats, declared: DeclaredColumns
) -> Iterator[tuple[Floats, Floats]]:
    """The labelled rows, clamped and mapped into [−1, 1], with NaN for a number's gap."""
    labelled = np.flatnonzero(~np.isnan(labels))
    for first in range(0, len(labelled), _ROWS_AT_ONCE):
        chosen = labelled[first : first + _ROWS_AT_ONCE]
        cells = declared.bounds.clamp(rows.take(chosen)).matrix().toarray()
        yield np.clip(declared.to_unit(cells), -1, 1), labels[chosen]
