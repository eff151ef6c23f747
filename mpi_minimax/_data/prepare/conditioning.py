"""Choosing the terms, centres, scales and ridge that make the problem well posed.

Rows are weighed as J weighs them: agents alike, and the two classes alike. The square loss is then
least squares on a target of variance 1, whose textbook formulas choose the ridge and the terms.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, Floats
from ..._core.errors import InputError
from ..._io.rows import Rows
from ..._parallel.world import World
from .moments import Pool, add_up
from .transform import Affine, Terms

FEW_GAPS = 10  # fewer get no mark of their own
_ALWAYS_NARROW, _NARROW, _DENSE_ENOUGH = 200, 1000, 0.05
_SKEWED = 1.5
_LEAST_RIDGE = 3e-4
# The penalty beside the loss's own curvature. Whitening by C + (1 + 1/r) λ I then makes a ridge λ.
_PENALTY = 0.5


class Training(NamedTuple):
    """One part of the training rows."""

    raw: Rows  # NaN marks a gap
    targets: Floats  # of mean 0 and variance 1 under the weights
    weights: Floats  # sum to 1 over all parts


class Conditioned(NamedTuple):
    terms: Terms
    affine: Affine
    penalty: float


def condition(parts: Sequence[Training], world: World, may_mix: bool) -> Conditioned:
    """All ranks call this together. Without `may_mix`, each feature stays one column's."""
    sizes = [np.array([len(part.raw), (part.weights**2).sum()]) for part in parts]
    rows, squares = add_up(world, sizes)
    effective = 1 / squares  # as many equally weighed rows would tell as much
    pool = Pool(world, [part.raw.matrix() for part in parts], int(rows))
    gaps = pool.column_sums(lambda values, _: np.isnan(values))
    sums = pool.column_sums(lambda values, _: np.where(np.isnan(values), 0, values))
    nothing = np.empty(0, np.int64)
    marked = np.flatnonzero((gaps >= FEW_GAPS) & (gaps < rows))
    terms = Terms(sums / np.maximum(rows - gaps, 1), marked, nothing, np.empty(0))

    width, density = len(gaps), pool.stored().sum() / (rows * len(gaps))
    narrow = width <= (_NARROW if density >= _DENSE_ENOUGH else _ALWAYS_NARROW)
    pool = replace(pool, matrices=[terms.of(part.raw) for part in parts])
    if narrow and may_mix:
        terms = _with_skewed(terms, pool)
        if len(terms.bent):
            pool = replace(pool, matrices=[terms.of(part.raw) for part in parts])
    affine = _standardizing(pool, parts, narrow)
    if not (narrow and may_mix):
        return Conditioned(terms, affine, min(1.0, 4 * np.sqrt(width) / effective))
    moments = add_up(world, [_products(affine, *pair) for pair in zip(pool.matrices, parts)])  # noqa: B905
    # One rank decides, as linear algebra libraries differ in their last bits.
    terms, affine = world.on_root(lambda: _whitened(terms, affine, moments, effective))
    return Conditioned(terms, affine, _PENALTY)


def _with_skewed(terms: Terms, pool: Pool) -> Terms:
    """A long tail pulls a square loss far more than it does the ranking."""
    stored, means = pool.stored(), pool.means()
    skewed = np.abs(pool.central(means, stored, 3)) > _SKEWED * pool.deviations(means, stored) ** 3
    if not skewed[: len(terms.fills)].any():
        return terms
    logs = pool.column_sums(lambda values, _: np.log(np.abs(values))) / np.maximum(stored, 1)
    spread = pool.column_sums(lambda values, at: (np.log(np.abs(values)) - logs[at]) ** 2)
    bent = np.flatnonzero((skewed & (spread > 0.01 * stored))[: len(terms.fills)])
    knees = [float(f"{knee:.2g}") for knee in np.exp(logs[bent])]
    return replace(terms, bent=bent, knees=np.array(knees))


def _standardizing(pool: Pool, parts: Sequence[Training], narrow: bool) -> Affine:
    stored, means = pool.stored(), pool.means()
    deviations, common = pool.deviations(means, stored), stored >= pool.rows / 2
    # Dividing a rare column by its deviation would make its few rows huge.
    typical = np.sqrt((deviations**2 + means**2) * pool.rows / np.maximum(stored, 1))
    divisors = np.where(common, deviations, np.maximum(deviations, typical / 2))
    pairs = zip(pool.matrices, parts, strict=True)
    centres = add_up(pool.world, [part.weights @ matrix for matrix, part in pairs])
    with pool.world.together():
        if not np.isfinite(divisors).all():
            raise InputError("a feature is too large to square. Divide it by a power of ten.")
        if not deviations.any():
            raise InputError("no feature varies among the training rows. Check the columns.")
    factors = np.divide(1, divisors, np.zeros_like(divisors), where=deviations > 0)
    return Affine(np.where(narrow | common, centres, 0.0), factors)


def _products(affine: Affine, matrix: Array, part: Training) -> Floats:
    """Weighted products of the terms and, last, the target."""
    total = np.zeros([len(affine.centres) + 1] * 2)
    for rows, block in affine.blocks(matrix):
        block = np.column_stack([block, part.targets[rows]]) * np.sqrt(part.weights[rows, None])
        total += block.T @ block
    return total


def _whitened(
    terms: Terms, affine: Affine, moments: Floats, effective: float
) -> tuple[Terms, Affine]:
    plain = len(affine.centres) - len(terms.bent)
    useful = _useful(moments, plain, effective) if len(terms.bent) else np.zeros(0, bool)
    kept = np.append(np.arange(plain), plain + np.flatnonzero(useful))
    variances, axes = np.linalg.eigh(moments[np.ix_(kept, kept)])
    ridge = _ridge(variances, axes.T @ moments[kept, -1], effective)
    # The symmetric root is unique, and leaves each feature closest to its own term.
    whitening = axes / np.sqrt(variances + (1 + 1 / _PENALTY) * ridge) @ axes.T
    return (
        replace(terms, bent=terms.bent[useful], knees=terms.knees[useful]),
        Affine(affine.centres[kept], affine.factors[kept], whitening),
    )


def _useful(moments: Floats, plain: int, effective: float) -> Array:
    """Which of the terms from `plain` on explain clearly more than those before them do."""
    variances, axes = np.linalg.eigh(moments[:plain, :plain])
    along = axes.T @ moments[:plain, plain:]
    ridge = _ridge(variances, along[:, -1], effective)
    left = moments[plain:, plain:] - along.T @ (along / (variances + ridge)[:, None])
    explained = left[:-1, -1] ** 2 / ((np.diag(left)[:-1] + ridge) * left[-1, -1])
    return np.asarray(explained > max(4 / effective, 0.002))


def _ridge(variances: Floats, slopes: Floats, effective: float) -> float:
    """By generalized cross-validation, with a floor because that tends to choose too little."""
    least = max(_LEAST_RIDGE, 0.5 * np.sqrt(len(variances)) / effective)
    ridges = least * np.sqrt(2) ** np.arange(30)
    ridges = ridges[ridges <= max(least, 3)]
    shrunk = 1 / (variances + ridges[:, None])
    residuals = 1 - (slopes**2 * shrunk * (2 - variances * shrunk)).sum(axis=1)
    freedom = 1 - 1.4 * (1 + (variances * shrunk).sum(axis=1)) / effective
    errors = np.where(freedom > 0, residuals / np.maximum(freedom, 1e-9) ** 2, np.inf)
    return float(ridges[len(errors) - 1 - errors[::-1].argmin()])
