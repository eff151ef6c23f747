"""Sums over all sites' training rows, and the scales, terms and ridge that follow from them.

`prepare` weighs rows as J does: agents alike, and the two classes alike. The square loss is then
least squares on a target of variance 1, whose textbook formulas choose the ridge and the terms.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Array, Floats, offsets
from .._core.errors import InputError
from .._io.rows import Rows
from .._kernels.rows import add_powers, add_weighted
from .._parallel.world import World
from .gate import Gate
from .recipe import Affine, Preparation, Terms, rows_in_a_product
from .shards import require_room_for
from .spec import Scale

_FEW_GAPS = 10  # fewer get no mark of their own
_ALWAYS_NARROW, _NARROW, _DENSE_ENOUGH = 200, 1000, 0.05
_SKEWED = 1.5
_LEAST_RIDGE = 3e-4
# The penalty beside the loss's own curvature. Whitening by C + (1 + 1/r) λ I then makes a ridge λ.
_PENALTY = 0.5
_LEAST_ROOM = 2**24  # bytes
_LEAF = 8192  # numbers that every version of NumPy sums in one pairwise pass

_CellsIn = Callable[[int, int], Floats]  # from a first row to before another


class ColumnMoments:
    """Of the rows that all ranks give, leaving out NaN. All ranks ask for each moment together.

    Sums run in agent order, so that every layout gets the same bits. They add a part at a time or,
    with `by_value`, a value at a time, as if the parts were one. With a `change`, they are of what
    it makes of each block of rows, which must have no gaps.
    """

    def __init__(
        self,
        parts: Sequence[Rows],
        gate: Gate | None = None,
        by_value: bool = False,
        weights: Sequence[Floats] = (),
        change: Callable[[Rows], Rows] | None = None,
    ) -> None:
        """With no `gate`, they are of this rank's rows alone."""
        self._parts, self._gate, self._by_value = parts, gate or Gate(World()), by_value
        self._weights, self._change = weights, change
        self._width = (change(parts[0].between(0, 0)) if change else parts[0]).width
        self._central = np.empty((0, self._width))
        self.rows = int(self._gate.sum("row counts", [sum(map(len, parts))])[0])

    def of(self, change: Callable[[Rows], Rows], weighted: bool = False) -> "ColumnMoments":
        """Those of the same parts, with this change alone."""
        weights = self._weights if weighted else ()
        return ColumnMoments(self._parts, self._gate, self._by_value, weights, change)

    @cached_property
    def gaps(self) -> Floats:
        if self._change:
            return np.zeros(self._width)
        return self._gate.sum("moments", np.asarray(sum(part.gaps() for part in self._parts)))

    @property
    def filled(self) -> Floats:
        return self.rows - self.gaps

    @property
    def stored(self) -> Floats:
        """How many cells are not zero."""
        return np.asarray(self._about_zero[0] + self.gaps)

    @property
    def totals(self) -> Floats:
        return np.asarray(self._about_zero[1])

    @property
    def weighted(self) -> Floats:
        """The sums with the weights, of rows that have no gaps."""
        return np.asarray(self._about_zero[2])

    @cached_property
    def means(self) -> Floats:
        return self.totals / np.maximum(self.filled, 1)

    @cached_property
    def deviations(self) -> Floats:
        """0 for a constant column, which shows a spread the size of the rounding in its mean."""
        deviations = np.sqrt(self.central(2))
        return np.where(deviations <= 1e-11 * np.abs(self.means), 0.0, deviations)

    @cached_property
    def sizes(self) -> Floats:
        """The root mean square of the cells that are not zero."""
        squares = (self.deviations**2 + self.means**2) * self.rows
        return np.asarray(np.sqrt(squares / np.maximum(self.stored, 1)))

    def central(self, power: int) -> Floats:
        """The second or third moment about the mean. The pass for the third finds both."""
        with np.errstate(over="ignore", invalid="ignore"):
            if len(self._central) < power - 1:
                self._central = self._pass(self.means, True, power - 1)
            zeros = (self.rows - self.stored) * (-self.means) ** power
            return np.asarray((self._central[power - 2] + zeros) / np.maximum(self.filled, 1))

    @cached_property
    def _about_zero(self) -> Floats:
        is_weighted = self._weights and not self.gaps.any()
        return self._pass(np.zeros(self._width), False, 3 if is_weighted else 2)

    def _pass(self, centres: Floats, from_two: bool, count: int) -> Floats:
        """The first `count` of the two sums of `add_powers` and the weighted one."""

        def add(at: int, start: Floats | float = 0) -> Floats:
            totals = np.zeros((3, self._width))
            totals[:count] = start
            for rows, block in self._parts[at].blocks():
                block = self._change(block) if self._change else block
                add_powers(block, centres, from_two, totals)
                if count == 3:
                    add_weighted(block, self._weights[at][rows], totals[2])
            return totals[:count]

        def add_all(total: Floats) -> None:
            for at in range(len(self._parts)):
                total[:] = add(at, total)

        start = np.zeros((count, self._width))
        if self._by_value:
            return self._gate.running_sum("moments", start, add_all)
        works = [partial(add, at) for at in range(len(self._parts))]
        return _add_up(self._gate, "moments", start, works)


def _add_up(
    gate: Gate, name: str, start: Floats, works: Sequence[Callable[[], Floats]], room: int = 0
) -> Floats:
    """In order. A rank passes on a running total, and never a site's part on its own.

    Ranks add in turn, so each works out beforehand as many of its parts as it has `room` for.
    """
    ready = [work() for work in works[: 1 + max(room, _LEAST_ROOM) // max(start.nbytes, 1)]]

    def add(total: Floats) -> None:
        for part in chain(ready, (work() for work in works[len(ready) :])):
            total += part

    return gate.running_sum(name, start, add)


class _SpreadTable:
    """Rows of which each rank has a stretch. Sums over them round as if one rank had all."""

    def __init__(self, gate: Gate, own: int) -> None:
        self._gate, self._own = gate, own
        self._firsts = offsets(gate.numbers("row counts", np.array([own], np.float64)))
        self.rows = int(self._firsts[-1])

    def on_blocks(
        self, work: Callable[[Floats], Any], cells_in: _CellsIn, starts: Sequence[int]
    ) -> list[Callable[[], Any]]:
        """The work on each block of the table that starts on this rank. Later ranks complete it."""
        first = int(self._firsts[self._gate.rank])
        edges = [start - first for start in starts if 0 <= start - first < self._own] + [self._own]
        holder = bisect_right(self._firsts, starts[bisect_right(starts, first) - 1]) - 1
        head = {holder: cells_in(0, edges[0])} if edges[0] else {}
        rest = self._gate.exchange("shared rows", head)

        def on_block(start: int, stop: int) -> Any:
            cells = cells_in(start, stop)
            return work(np.concatenate([cells, *rest]) if stop == self._own else cells)

        return [partial(on_block, *pair) for pair in pairwise(edges)]

    def total(self, own: Floats) -> float:
        """NumPy's pairwise sum of a number for each row."""

        def halved(first: int, stop: int, leaf: Callable[[int], Any]) -> Any:
            if stop - first <= _LEAF:
                return leaf(first)
            middle = first + (stop - first) // 16 * 8
            return halved(first, middle, leaf) + halved(middle, stop, leaf)

        starts = halved(0, self.rows, lambda first: [first])
        works = self.on_blocks(np.sum, lambda first, stop: own[first:stop], starts)
        sums = iter(self._gate.numbers("label moments", np.array([work() for work in works])))
        return float(halved(0, self.rows, lambda _: next(sums)))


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
        moments = ColumnMoments(train, gate, by_value=True)
        sizes = np.where(moments.deviations > 1e-9 * np.abs(moments.means), moments.deviations, 0.0)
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
    one_table: bool = False,
) -> Preparation:
    """From each site's encoded training rows, with their labels and their weights in J.

    Without `may_mix`, each feature stays one column's. With `one_table`, each rank gives one part,
    and the outcome is that of a single site that has them all, end to end.
    """
    table = _SpreadTable(gate, len(train[0])) if one_table else None

    def total(terms: list[Floats]) -> float:
        if table:
            return table.total(terms[0])
        return _add_up(gate, "label moments", np.zeros(1), [own.sum for own in terms]).item()

    pairs = list(zip(labels, weights, strict=True))
    mean = total([own * weight for own, weight in pairs])
    target = 0.0, 1.0
    if classifies:  # the positives' share is (1 + mean) / 2
        weights = [weight / (1 + mean * own) for own, weight in pairs]
    else:
        variance = total([(own - mean) ** 2 * weight for own, weight in pairs])
        target = mean, float(np.sqrt(variance)) or 1.0
        labels = [(own - mean) / target[1] for own in labels]
    effective = 1 / total([weight**2 for weight in weights])  # as many equal rows

    raw = ColumnMoments(train, gate, one_table, weights)
    marked = np.flatnonzero((raw.gaps >= _FEW_GAPS) & (raw.filled > 0))
    terms = Terms(raw.means, marked, np.empty(0, np.int64), np.empty(0))
    width = train[0].width
    is_dense = raw.stored.sum() / (raw.rows * width) >= _DENSE_ENOUGH
    narrow = width <= (_NARROW if is_dense else _ALWAYS_NARROW)
    whitens = narrow and may_mix

    groups = [raw.of(terms.of, weighted=True) if raw.gaps.any() else raw]
    if whitens and len((terms := _with_long_tails(terms, groups[0])).bent):
        groups.append(raw.of(lambda block: terms.bends(terms.filled(block)), weighted=True))
    affine = _standardizing(groups, narrow, gate)
    held = sum(part.nbytes for part in train)
    with gate.together():  # centring fills sparse rows in
        row_bytes = 8 * int(np.count_nonzero(affine.centres[:width]))
        require_room_for("data.prepare's table", raw.rows, row_bytes, gate, held)
    if not whitens:
        return Preparation(terms, affine, min(1.0, 4 * np.sqrt(width) / effective), target)

    size, start = rows_in_a_product(len(affine.centres)), np.zeros([len(affine.centres) + 1] * 2)
    sites = [partial(_weighed, terms, affine, *x) for x in zip(train, labels, weights, strict=True)]

    def of_site(cells_in: _CellsIn, count: int) -> Floats:
        blocks = (cells_in(first, first + size) for first in range(0, count, size))
        return sum(map(_products, blocks), np.zeros_like(start))

    if table:
        works = table.on_blocks(_products, sites[0], range(0, table.rows, size))
    else:
        works = [partial(of_site, *x) for x in zip(sites, map(len, train), strict=True)]
    products = _add_up(gate, "products", start, works, held // 4)
    # One rank decides, as linear algebra libraries differ in their last bits.
    terms, affine = gate.from_root("recipe", lambda: _whitened(terms, affine, products, effective))
    return Preparation(terms, affine, _PENALTY, target)


def _with_long_tails(terms: Terms, moments: ColumnMoments) -> Terms:
    """A long tail pulls a square loss far more than it does the ranking."""
    is_skewed = np.abs(moments.central(3)) > _SKEWED * moments.deviations**3
    if not len(skewed := np.flatnonzero(is_skewed[: len(terms.fills)])):
        return terms

    def logarithms(block: Rows) -> Rows:
        cells = terms.filled(block).select(skewed)
        logs = cells.with_values(lambda x, *_: np.log(np.abs(x) + (x == 0)))
        return Rows.beside([logs, logs.with_values(lambda x, *_: x * x)])

    sums = moments.of(logarithms).totals.reshape(2, -1)
    means, squares = sums / np.maximum(moments.stored[skewed], 1)
    varies = squares - means**2 > 0.01
    knees = [float(f"{knee:.2g}") for knee in np.exp(means[varies])]
    return replace(terms, bent=skewed[varies], knees=np.array(knees))


def _standardizing(groups: Sequence[ColumnMoments], narrow: bool, gate: Gate) -> Affine:
    """Of the columns of each group in turn."""
    each = [(group.weighted, group.deviations, group.sizes, group.stored) for group in groups]
    centres, deviations, sizes, stored = np.hstack(each)
    common = stored >= groups[0].rows / 2
    # Dividing a rare column by its deviation would make its few rows huge.
    divisors = np.where(common, deviations, np.maximum(deviations, sizes / 2))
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


def _weighed(
    terms: Terms,
    affine: Affine,
    part: Rows,
    targets: Floats,
    weights: Floats,
    first: int,
    stop: int,
) -> Floats:
    """Those rows' standardized terms and, last, their targets, by the roots of their weights."""
    cells = np.empty((len(targets[first:stop]), len(affine.centres) + 1))
    cells[:, -1] = targets[first:stop]
    for rows, block in part.between(first, stop).blocks(len(affine.centres)):
        cells[rows, :-1] = affine.standardized(terms.of(block)).cells()
    cells *= np.sqrt(weights[first:stop, None])
    return cells


def _products(cells: Floats) -> Floats:
    return cells.T @ cells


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
