"""Sums over all sites' training rows, and the scales, terms and ridge that follow from them.

`prepare` weighs rows as J does: agents alike, and the two classes alike. The square loss is then
least squares on a target of variance 1, whose textbook formulas choose the ridge and the terms.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError
from .._io.rows import Rows
from .._kernels.rows import add_powers, add_weighted
from .gate import Gate
from .recipe import Affine, Preparation, Terms
from .spec import Scale

_FEW_GAPS = 10  # fewer get no mark of their own
_ALWAYS_NARROW, _NARROW, _DENSE_ENOUGH = 200, 1000, 0.05
_SKEWED = 1.5
_LEAST_RIDGE = 3e-4
# The penalty beside the loss's own curvature. Whitening by C + (1 + 1/r) λ I then makes a ridge λ.
_PENALTY = 0.5
_EAGER_BYTES = 2**24
_ROWS_AT_ONCE = 1024  # in a product of matrices


class ColumnMoments:
    """Of the rows that all ranks give, leaving out NaN. All ranks ask for each moment together.

    Sums run in agent order, so that every layout gets the same bits. They add a part at a time or,
    with `by_value`, a value at a time, which is the rounding that `data.scale` has always had.
    With a `change`, they are of what it makes of each block of rows, which must have no gaps.
    """

    def __init__(
        self,
        parts: Sequence[Rows],
        gate: Gate,
        by_value: bool = False,
        change: Callable[[Rows], Rows] | None = None,
    ) -> None:
        self._parts, self._gate, self._by_value, self._change = parts, gate, by_value, change
        self._width = (change(parts[0].between(0, 0)) if change else parts[0]).width
        self.rows = int(gate.sum("row counts", [sum(map(len, parts))])[0])

    def of(self, change: Callable[[Rows], Rows]) -> "ColumnMoments":
        """Those of the same parts, with this change alone."""
        return ColumnMoments(self._parts, self._gate, change=change)

    def sums(self, term: Callable[[Floats, Array], Any]) -> Floats:
        """Of `term(values, columns)` over each column's cells that are not zero."""
        return self.of(lambda block: block.with_values(lambda x, _, at: term(x, at))).powers(1)

    def powers(self, power: int) -> Floats:
        """The sum of the cells that are not zero, to a power up to 3."""
        return self._powers(power, np.zeros(self._width), lambda: self._about_zero)

    @cached_property
    def gaps(self) -> Floats:
        if self._change:
            return np.zeros(self._width)
        return self._gate.sum("moments", np.asarray(sum(part.gaps() for part in self._parts)))

    @cached_property
    def stored(self) -> Floats:
        """How many cells are not zero."""
        return self.powers(0) + self.gaps

    @property
    def filled(self) -> Floats:
        return self.rows - self.gaps

    @cached_property
    def means(self) -> Floats:
        return self.powers(1) / np.maximum(self.filled, 1)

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
        with np.errstate(over="ignore", invalid="ignore"):
            zeros = (self.rows - self.stored) * (-self.means) ** power
            sums = self._powers(power, self.means, lambda: self._about_means)
            return np.asarray((sums + zeros) / np.maximum(self.filled, 1))

    def _powers(self, power: int, centres: Floats, own: Callable[[], "_OfEach"]) -> Floats:
        if not self._by_value:
            return own().add_up(self._gate, "moments", power)

        def add(total: Floats) -> None:
            totals = np.tile(total, (4, 1))
            for part in self._parts:
                add_powers(part, centres, totals)
            total[:] = totals[power]

        return self._gate.running_sum("moments", np.zeros(self._width), add)

    @cached_property
    def _about_zero(self) -> "_OfEach":
        return self._of_each(np.zeros(self._width))

    @cached_property
    def _about_means(self) -> "_OfEach":
        return self._of_each(self.means)

    def _of_each(self, centres: Floats) -> "_OfEach":
        def powers(part: Rows) -> Floats:
            totals = np.zeros((4, self._width))
            for _, block in part.blocks():
                add_powers(self._change(block) if self._change else block, centres, totals)
            return totals

        return _OfEach(powers, (4, self._width), self._parts)


class _OfEach:
    """An array from each part of the rows, to be added up in order over all ranks.

    Ranks add in turn, so each works out its arrays beforehand. Only those of parts with few rows
    wait, as they are quickly made and would together outweigh the rows.
    """

    def __init__(
        self,
        work: Callable[..., Floats],
        shape: tuple[int, ...],
        parts: Sequence[Rows],
        *others: Sequence[Floats],
    ) -> None:
        self._shape, self._works = shape, list[Callable[[], Floats]]()
        for part, *arguments in zip(parts, *others, strict=True):
            own = partial(work, part, *arguments)
            is_small = 8 * math.prod(shape) <= max(part.nbytes // 8, _EAGER_BYTES // len(parts))
            self._works.append(own().view if is_small else own)

    def add_up(self, gate: Gate, name: str, index: Any = ...) -> Floats:
        """A rank passes on a running total, and never a site's part on its own."""

        def add(total: Floats) -> None:
            for work in self._works:
                total += work()[index]

        return gate.running_sum(name, np.zeros(self._shape)[index], add)


def fit_divisors(scale: Scale, train: Sequence[Rows], gate: Gate) -> Floats | None:
    """Of each column, if `data.scale` has any."""
    if scale == "max-abs":
        sizes = np.zeros(train[0].width)
        for rows in train:
            for _, block in rows.blocks():
                if block.is_dense:
                    np.maximum(sizes, np.abs(block.values).max(axis=0), out=sizes)
                else:
                    np.maximum.at(sizes, block.columns, np.abs(block.values))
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
    marked = np.flatnonzero((raw.gaps >= _FEW_GAPS) & (raw.filled > 0))
    terms = Terms(raw.means, marked, np.empty(0, np.int64), np.empty(0))
    width = train[0].width
    is_dense = raw.stored.sum() / (raw.rows * width) >= _DENSE_ENOUGH
    narrow = width <= (_NARROW if is_dense else _ALWAYS_NARROW)
    whitens = narrow and may_mix

    moments = raw.of(terms.of) if raw.gaps.any() else raw
    if whitens and len((terms := _with_long_tails(terms, moments)).bent):
        moments = raw.of(terms.of)
    width_of_terms = len(moments.means)
    sums = _OfEach(partial(_weighted_sums, terms), (width_of_terms,), train, weights)
    affine = _standardizing(moments, sums.add_up(gate, "moments"), narrow, gate)
    if not whitens:
        return Preparation(terms, affine, min(1.0, 4 * np.sqrt(width) / effective), target)

    shape = width_of_terms + 1, width_of_terms + 1
    own = _OfEach(partial(_products, terms, affine), shape, train, labels, weights)
    products = own.add_up(gate, "products")
    # One rank decides, as linear algebra libraries differ in their last bits.
    terms, affine = gate.from_root("recipe", lambda: _whitened(terms, affine, products, effective))
    return Preparation(terms, affine, _PENALTY, target)


def _total(gate: Gate, terms: Sequence[Floats]) -> float:
    def add(total: Floats) -> None:
        for own in terms:
            total += own.sum()

    return float(gate.running_sum("label moments", np.zeros(1), add)[0])


def _with_long_tails(terms: Terms, moments: ColumnMoments) -> Terms:
    """A long tail pulls a square loss far more than it does the ranking."""
    is_skewed = np.abs(moments.central(3)) > _SKEWED * moments.deviations**3
    if not len(skewed := np.flatnonzero(is_skewed[: len(terms.fills)])):
        return terms

    def logarithms(block: Rows) -> Rows:
        return terms.of(block).select(skewed).with_values(lambda x, *_: np.log(np.abs(x)))

    logs, stored = moments.of(logarithms), np.maximum(moments.stored[skewed], 1)
    means = logs.powers(1) / stored
    varies = logs.powers(2) / stored - means**2 > 0.01
    knees = [float(f"{knee:.2g}") for knee in np.exp(means[varies])]
    return replace(terms, bent=skewed[varies], knees=np.array(knees))


def _weighted_sums(terms: Terms, part: Rows, weights: Floats) -> Floats:
    total = np.zeros(len(terms.fills) + len(terms.marked) + len(terms.bent))
    for rows, block in part.blocks():
        add_weighted(terms.of(block), weights[rows], total)
    return total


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


def _products(terms: Terms, affine: Affine, part: Rows, targets: Floats, weights: Floats) -> Floats:
    """Weighted products of the terms and, last, the target."""
    total = np.zeros([len(affine.centres) + 1] * 2)
    for first in range(0, len(part), _ROWS_AT_ONCE):  # alike in either form, for BLAS's bits
        rows = slice(first, first + _ROWS_AT_ONCE)
        cells = affine.standardized(terms.of(part.between(rows.start, rows.stop)))
        cells = np.column_stack([cells, targets[rows]])
        cells *= np.sqrt(weights[rows, None])
        total += cells.T @ cells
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
