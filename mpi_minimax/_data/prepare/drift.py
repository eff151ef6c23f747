"""Signs that new rows mean something else by a column than the training rows did."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import bdtrc

from ..._core.arrays import Array, Floats
from ..._core.errors import listed
from ..._io import Column
from ..._io.rows import Rows
from ..screening.gap_codes import is_usual_code, shown
from .encoding import GAP, Field
from .recipe import Recipe

# In standard deviations from the mean. A column's median is within 1, and 99.75% of it within 20.
_SHIFTED, _WILD = 2.5, 20
# For a single cell: sound long tails pass 20 now and then, but seldom with a value like 999.
_STRAY, _STRAY_CODE = 50, 10
_ENOUGH_ROWS = 20
_CHANCE = 5e-5
_USUAL_GAPS = 0.1  # even where training had none, so that it takes five blank rows
_USUAL_UNSEEN = 0.01  # likewise


def drift(
    recipe: Recipe, names: Sequence[str], raw: Rows, columns: Sequence[Column]
) -> Iterator[str]:
    """`raw` is the new rows encoded, `names` its columns', and `columns` what they came from."""
    rows, means = len(raw), recipe.terms.fills
    gaps, usual_gaps = _counts(raw, np.isnan(raw.values)), _gap_shares(recipe)
    numbers, dates, at = np.ones(raw.width, bool), np.zeros(raw.width, bool), 0
    blank, unseen = list[str](), list[str]()
    for field, column in zip(recipe.used, columns, strict=True):
        own = slice(at, at := at + len(field.outputs))
        dates[own] = field.kind == "date"
        if field.kind == "category":
            numbers[own] = False
            usual = dict(zip(field.levels, means[own], strict=True)).get(GAP, 0.0)
            if _is_most(column.gaps().sum(), rows, max(usual, _USUAL_GAPS)):
                blank.append(repr(field.name))
            unseen += _unseen(field, column, (1 - means[own].sum()) / (1 - usual))
    empty = numbers & _is_most(gaps, rows, np.maximum(usual_gaps, _USUAL_GAPS))
    blank += [repr(names[place]) for place in np.flatnonzero(empty).tolist()]

    filled = np.maximum(rows - gaps, 1)
    # The factors are of filled columns, which vary less than the cells that were given.
    factors = recipe.affine.factors[: raw.width] * np.sqrt(1 - usual_gaps)
    far = _is_wild(raw, filled, means, factors)
    far |= ~dates & (_is_shifted(raw, filled, means, factors) | _is_tiny(raw, means, factors))
    averages = _counts(raw, np.nan_to_num(raw.values)) / filled
    moved = [
        f"{names[x]!r} averages {shown(averages[x], dates[x])} against "
        f"{shown(means[x], dates[x])} in training"
        for x in np.flatnonzero(far & numbers & (gaps < rows)).tolist()
    ]
    if moved:
        yield f"the scores may be far off: {listed(moved)}. Check the units."
    yield from _strays(raw, names, means, factors * (numbers & ~far), dates)
    if blank:
        yield f"the scores lack {listed(blank)}: blank in all or most rows, unlike in training."
    if unseen:
        yield (
            f"the model does not know the category of {listed(unseen)}. These all score alike, "
            "so spell them as in training."
        )


def _strays(
    raw: Rows, names: Sequence[str], means: Floats, factors: Floats, dates: Array
) -> Iterator[str]:
    """Rows with a cell that decides their score, however few they are."""
    away = np.abs(raw.values - means[raw.columns]) * factors[raw.columns]
    cells = np.flatnonzero(away > _STRAY_CODE)
    cells = cells[(away[cells] > _STRAY) | is_usual_code(raw.values[cells])]
    zeros = np.flatnonzero(np.abs(means) * factors > _STRAY)  # which are not stored
    rows, values = [np.searchsorted(raw.starts, cells, "right") - 1], dict[int, float]()
    for cell in cells[np.unique(raw.columns[cells], return_index=True)[1]]:
        values[int(raw.columns[cell])] = raw.values[cell]
    if len(zeros):
        stored = raw.matrix()[:, zeros].toarray() != 0
        rows.append(np.flatnonzero(~stored.all(axis=1)))
        values = dict.fromkeys(zeros[~stored.all(axis=0)].tolist(), 0.0) | values
    if values:
        examples = [
            f"{names[at]!r} has {shown(value, dates[at], 6)} where training averages "
            f"{shown(means[at], dates[at])}"
            for at, value in sorted(values.items())
        ]
        yield (
            f"the scores of {len(np.unique(np.concatenate(rows))):,} of the {len(raw):,} rows "
            f"rest on a value far outside the training rows': {listed(examples)}. Correct such "
            "cells, or leave them empty if they stand for gaps."
        )


def _counts(raw: Rows, weights: Array) -> Floats:
    return np.bincount(raw.columns, weights, raw.width).astype(np.float64)


def _gap_shares(recipe: Recipe) -> Floats:
    """Among the training rows. A mark that was not centred is on fewer than half of them."""
    shares, marked = np.zeros(len(recipe.terms.fills)), recipe.terms.marked
    centres = recipe.affine.centres[len(shares) :][: len(marked)]
    shares[marked] = np.where(centres > 0, np.minimum(centres, 1), 0.5)
    return shares


def _is_most(count: Array, rows: int, usual: Floats | float) -> Array:
    """Nearer to all rows than to the `usual` share of them, and not by chance."""
    return np.asarray((count > rows * (1 + usual) / 2) & (_chance(count, rows, usual) < _CHANCE))


def _chance(count: Array, rows: int, usual: Floats | float) -> Array:
    """Of so many rows or more, and of one or more where there is none."""
    return np.asarray(bdtrc(np.maximum(count, 1).astype(np.int64) - 1, max(rows, 1), usual))


def _unseen(field: Field, column: Column, usual: float) -> Iterator[str]:
    """`usual` is the share of the training rows whose category was too rare to be kept."""
    given = ~column.gaps()
    strange = given & (field.places(column) < 0)
    count, rows, usual = strange.sum(), int(given.sum()), min(max(usual, 0.0), 1.0)
    allowed = min(max(2 * usual, _USUAL_UNSEEN), 1.0)
    if _is_most(count, rows, usual) or _chance(count, rows, allowed) < _CHANCE:
        levels, codes = column.categories()
        commonest = levels[np.bincount(codes[strange]).argmax()]
        known = listed([repr(level) for level in field.levels if level != GAP], 3)
        yield (
            f"{count:,} of the {len(given):,} rows in {field.name!r} ({commonest[:40]!r}, where "
            f"it knows {known})"
        )


def _beyond(raw: Rows, means: Floats, factors: Floats, limits: Floats) -> Floats:
    """How many cells of each column are more than its limit of deviations from its mean."""
    at = raw.columns
    zeros = len(raw) - np.bincount(at, minlength=raw.width)
    stored = _counts(raw, np.abs(raw.values - means[at]) * factors[at] > limits[at])
    return np.asarray(stored + zeros * (np.abs(means) * factors > limits))


def _is_wild(raw: Rows, filled: Floats, means: Floats, factors: Floats) -> Array:
    return _beyond(raw, means, factors, np.full(raw.width, float(_WILD))) > filled / 10


def _is_shifted(raw: Rows, filled: Floats, means: Floats, factors: Floats) -> Array:
    """The fewer the rows, the further most of them must be."""
    return _beyond(raw, means, factors, _SHIFTED + (_WILD - _SHIFTED) / filled) > filled / 2


def _is_tiny(raw: Rows, means: Floats, factors: Floats) -> Array:
    """A larger unit moves values towards zero, which may be few deviations from their mean."""
    sizes, usual = np.abs(raw.values), np.abs(means)
    small = _counts(raw, sizes < usual[raw.columns] / 5)
    only_small = _counts(raw, ~np.isnan(sizes)) == small
    return np.asarray(only_small & (small >= _ENOUGH_ROWS) & (usual * factors > 0.5))
