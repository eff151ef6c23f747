"""Sums over all sites' training rows, and the scales, terms and ridge that follow from them.

`prepare` weighs rows as J does: agents alike, and the two classes alike. The square loss is then
least squares on a target of variance 1, whose textbook formulas choose the ridge and the terms.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError
from .._io.rows import Rows
from .gate import Gate
from .recipe import Affine, Preparation, Terms
from .spec import Scale

_FEW_GAPS = 10  # fewer get no mark of their own
_ALWAYS_NARROW, _NARROW, _DENSE_ENOUGH = 200, 1000, 0.05
_SKEWED = 1.5
_LEAST_RIDGE = 3e-4
# The penalty beside the loss's own curvature. Whitening by C + (1 + 1/r) λ I then makes a ridge λ.
_PENALTY = 0.5


class ColumnMoments:
    """Of the rows that all ranks give, leaving out NaN. All ranks ask for each moment together.

    Sums run in agent order, so that every layout gets the same bits. They add a site at a time or,
    with `by_value`, a value at a time, which is the rounding that `data.scale` has always had.
    """

    def __init__(self, parts: Sequence[Rows], gate: Gate, by_value: bool = False) -> None:
        self._parts, self._gate, self._by_value = parts, gate, by_value
        self.rows = int(gate.sum("row counts", [sum(map(len, parts))])[0])

    def sums(self, term: Callable[[Floats, Array], Any]) -> Floats:
        """Of `term(values, columns)` over each column's stored values."""
        width = self._parts[0].width
        if not self._by_value:
            own = [np.bincount(x.columns, term(x.values, x.columns), width) for x in self._parts]
            return _add_up(self._gate, "moments", own)

        def add(total: Floats) -> None:
            for part in self._parts:
                np.add.at(total, part.columns, term(part.values, part.columns))

        return self._gate.running_sum("moments", np.zeros(width), add)

    @cached_property
    def stored(self) -> Floats:
        """How many cells are not zero."""
        return self.sums(lambda values, _: np.ones_like(values))

    @cached_property
    def filled(self) -> Floats:
        return self.rows - self.sums(lambda values, _: np.isnan(values))

    @cached_property
    def means(self) -> Floats:
        return self.sums(lambda values, _: self._or_zero(values)) / np.maximum(self.filled, 1)

    @cached_property
    def deviations(self) -> Floats:
        """0 for a constant column, which shows a spread the size of the rounding in its mean."""
        deviations = np.sqrt(self.central(2))
        rounding = 1e-9 if self._by_value else 1e-11
        return np.where(deviations <= rounding * np.abs(self.means), 0.0, deviations)

    @cached_property
    def sizes(self) -> Floats:
        """The root mean square of the cells that are not zero."""
        squares = (self.deviations**2 + self.means**2) * self.rows
        return np.asarray(np.sqrt(squares / np.maximum(self.stored, 1)))

    def central(self, power: int) -> Floats:
        """The second or third moment about the mean."""
        means = self.means

        def term(values: Floats, columns: Array) -> Floats:
            away = self._or_zero(values - means[columns])
            return away * away if power == 2 else away * away * away

        with np.errstate(over="ignore", invalid="ignore"):
            zeros = (self.rows - self.stored) * (-means) ** power
            return np.asarray((self.sums(term) + zeros) / np.maximum(self.filled, 1))

    @staticmethod
    def _or_zero(values: Floats) -> Floats:
        gaps = np.isnan(values)
        return np.where(gaps, 0.0, values) if gaps.any() else values


def fit_divisors(scale: Scale, train: Sequence[Rows], gate: Gate) -> Floats | None:
    """Of each column, if `data.scale` has any."""
    if scale == "max-abs":
        sizes = np.zeros(train[0].width)
        for rows in train:
            np.maximum.at(sizes, rows.columns, np.abs(rows.values))
        sizes = gate.max("largest values", sizes)
    elif scale == "standard":
        sizes = ColumnMoments(train, gate, by_value=True).deviations
    else:
        return None
    return np.where(sizes > 0, sizes, 1.0)


def fit_preparation(
    train: Sequence[Rows],
    labels: Sequence[Floats],
    weights: Sequence[Floats],
    gate: Gate,
    *,
    classifies: bool,
    may_mix: bool,
) -> Preparation:
    """From each site's encoded training rows, with their labels and their weights in J.

    Without `may_mix`, each feature stays one column's.
    """
    pairs = list(zip(labels, weights, strict=True))
    mean = _total(gate, [own * weight for own, weight in pairs])
    target = 0.0, 1.0
    if classifies:  # the positives' share is (1 + mean) / 2
        weights = [weight / (1 + mean * own) for own, weight in pairs]
    else:
        variance = _total(gate, [(own - mean) ** 2 * weight for own, weight in pairs])
        target = mean, float(np.sqrt(variance)) or 1.0
        labels = [(own - mean) / target[1] for own in labels]
    effective = 1 / _total(gate, [weight**2 for weight in weights])  # as many equal rows

    raw = ColumnMoments(train, gate)
    marked = np.flatnonzero((raw.rows - raw.filled >= _FEW_GAPS) & (raw.filled > 0))
    terms = Terms(raw.means, marked, np.empty(0, np.int64), np.empty(0))
    width = train[0].width
    is_dense = raw.stored.sum() / (raw.rows * width) >= _DENSE_ENOUGH
    narrow = width <= (_NARROW if is_dense else _ALWAYS_NARROW)
    whitens = narrow and may_mix

    parts = [terms.of(rows) for rows in train]
    moments = ColumnMoments(parts, gate) if (raw.filled < raw.rows).any() else raw
    if whitens and len((terms := _with_long_tails(terms, moments)).bent):
        parts = [terms.of(rows) for rows in train]
        moments = ColumnMoments(parts, gate)
    sums = [weight @ rows.matrix() for weight, rows in zip(weights, parts, strict=True)]
    affine = _standardizing(moments, _add_up(gate, "moments", sums), narrow, gate)
    if not whitens:
        return Preparation(terms, affine, min(1.0, 4 * np.sqrt(width) / effective), target)

    own = [_products(affine, *site) for site in zip(parts, labels, weights, strict=True)]
    products = _add_up(gate, "products", own)
    # One rank decides, as linear algebra libraries differ in their last bits.
    terms, affine = gate.from_root("recipe", lambda: _whitened(terms, affine, products, effective))
    return Preparation(terms, affine, _PENALTY, target)


def _add_up(gate: Gate, name: str, parts: Sequence[Array]) -> Floats:
    """A rank passes on a running total, and never a site's part on its own."""

    def add(total: Floats) -> None:
        for part in parts:
            total += part

    return gate.running_sum(name, np.zeros_like(parts[0], np.float64), add)


def _total(gate: Gate, terms: Sequence[Floats]) -> float:
    return _add_up(gate, "label moments", [own.sum(keepdims=True) for own in terms]).item()


def _with_long_tails(terms: Terms, moments: ColumnMoments) -> Terms:
    """A long tail pulls a square loss far more than it does the ranking."""
    stored = moments.stored
    skewed = np.abs(moments.central(3)) > _SKEWED * moments.deviations**3
    if not skewed[: len(terms.fills)].any():
        return terms
    logs = moments.sums(lambda values, _: np.log(np.abs(values))) / np.maximum(stored, 1)
    spread = moments.sums(lambda values, at: (np.log(np.abs(values)) - logs[at]) ** 2)
    bent = np.flatnonzero((skewed & (spread > 0.01 * stored))[: len(terms.fills)])
    knees = [float(f"{knee:.2g}") for knee in np.exp(logs[bent])]
    return replace(terms, bent=bent, knees=np.array(knees))


def _standardizing(moments: ColumnMoments, centres: Floats, narrow: bool, gate: Gate) -> Affine:
    deviations, common = moments.deviations, moments.stored >= moments.rows / 2
    # Dividing a rare column by its deviation would make its few rows huge.
    divisors = np.where(common, deviations, np.maximum(deviations, moments.sizes / 2))
    with gate.together():
        if not np.isfinite(divisors).all():
            raise InputError(
                "a feature is too large to square.",
                "Divide it by a power of ten.",
                code="limit-exceeded",
            )
        if not deviations.any():
            raise InputError(
                "no feature varies among the training rows.",
                "Check the columns.",
                code="features-missing",
            )
    factors = np.divide(1, divisors, np.zeros_like(divisors), where=deviations > 0)
    return Affine(np.where(narrow | common, centres, 0.0), factors)


def _products(affine: Affine, terms: Rows, targets: Floats, weights: Floats) -> Floats:
    """Weighted products of the terms and, last, the target."""
    total = np.zeros([len(affine.centres) + 1] * 2)
    for rows, block in affine.blocks(terms):
        block = np.column_stack([block, targets[rows]]) * np.sqrt(weights[rows, None])
        total += block.T @ block
    return total


def _whitened(
    terms: Terms, affine: Affine, products: Floats, effective: float
) -> tuple[Terms, Affine]:
    plain = len(affine.centres) - len(terms.bent)
    useful = _useful(products, plain, effective) if len(terms.bent) else np.zeros(0, bool)
    kept = np.append(np.arange(plain), plain + np.flatnonzero(useful))
    variances, axes = np.linalg.eigh(products[np.ix_(kept, kept)])
    ridge = _ridge(variances, axes.T @ products[kept, -1], effective)
    # The symmetric root is unique, and leaves each feature closest to its own term.
    whitening = axes / np.sqrt(variances + (1 + 1 / _PENALTY) * ridge) @ axes.T
    return (
        replace(terms, bent=terms.bent[useful], knees=terms.knees[useful]),
        Affine(affine.centres[kept], affine.factors[kept], whitening),
    )


def _useful(products: Floats, plain: int, effective: float) -> Array:
    """Which of the terms from `plain` on explain clearly more than those before them do."""
    variances, axes = np.linalg.eigh(products[:plain, :plain])
    along = axes.T @ products[:plain, plain:]
    ridge = _ridge(variances, along[:, -1], effective)
    left = products[plain:, plain:] - along.T @ (along / (variances + ridge)[:, None])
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
