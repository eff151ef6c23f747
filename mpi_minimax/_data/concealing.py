"""What a site does to its own rows so that no statistic of them rests on too few."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError
from .._io.cells import is_missing, is_value
from .._io.rows import Rows
from .labels import has_label
from .sources import LABEL_NAMES, Source
from .spec import DataSpec


def without_small_classes(rows: Integers, labels: Floats, classifies: bool, least: int) -> Integers:
    """Those of the rows whose class has `least` of them. Real targets are all one class."""
    classes = (labels[rows] > 0) * 1 if classifies else np.zeros(len(rows), np.int64)
    return rows[np.bincount(classes)[classes] >= least]


def concealed(rows: Rows, categories: Sequence[slice], least: int, consume: bool = False) -> Rows:
    """Encoded rows, in which nothing sets fewer than `least` of them apart within a column.

    `categories` has the columns of each field's levels. Rows that need no change are not copied.
    """
    if not least or not len(rows):
        return rows
    changes = _Changes.of(rows, categories, least)
    if not len(changes.columns):
        return rows
    return rows.mapped(changes.apply, consume, len(changes.evened))


def columns_to_conceal(rows: Rows, categories: Sequence[slice], least: int) -> Integers:
    """Those in which `concealed` changes a cell."""
    return _Changes.of(rows, categories, least).columns


class _Changes(Struct, frozen=True):
    is_rare: Array  # of each column, whose few numbers then become zero
    evened: dict[int, tuple[float | None, float]]  # what all numbers become, if any, and all gaps
    # It is not enough to zero a rare level: the sums of all rows less those of the common levels
    # would give its rows away. So those rows join the commonest.
    joined: dict[int, slice]

    @staticmethod
    def of(rows: Rows, categories: Sequence[slice], least: int) -> "_Changes":
        count, stored, gaps = len(rows), rows.count(lambda x: x != 0), rows.gaps()
        is_number, joined = np.ones(rows.width, bool), {}
        for levels in categories:
            is_number[levels] = False
            if 0 < count - stored[levels][stored[levels] >= least].sum() < least <= count:
                joined[levels.start + int(stored[levels].argmax())] = levels
        evened = {}
        doubtful = np.flatnonzero(is_number & ((gaps > 0) | (stored > count - least)))
        for column, cells in _columns(rows, doubtful):
            if change := _evening(cells, least):
                evened[column] = change
        return _Changes((gaps < stored) & (stored < least), evened, joined)

    @property
    def columns(self) -> Integers:
        others = np.array([*self.evened, *self.joined], np.int64)
        return np.union1d(np.flatnonzero(self.is_rare), others)

    def apply(self, block: Rows) -> Rows:
        block = block.with_values(lambda x, _, at: np.where(self.is_rare[at] & ~np.isnan(x), 0, x))
        chosen = np.array(sorted([*self.evened, *self.joined]), np.int64)
        cells = block.select(chosen).cells()
        for column, own in zip(chosen.tolist(), cells.T, strict=True):
            if levels := self.joined.get(column):
                own[block.select(np.arange(levels.start, levels.stop)).squared_norms() == 0] = 1
            else:
                number, gap = self.evened[column]
                own[:] = np.where(np.isnan(own), gap, own if number is None else number)
        return block.with_columns(chosen, cells)


def _columns(rows: Rows, chosen: Integers) -> Iterator[tuple[int, Floats]]:
    """Each in full, from as many at a time as take an eighth of the rows' memory."""
    step = max(1, rows.nbytes // (64 * len(rows)))
    for first in range(0, len(chosen), step):
        group = chosen[first : first + step]
        cells = np.empty((len(group), len(rows)))
        for place, block in rows.blocks(len(group)):
            cells[:, place] = block.select(group).cells().T
        yield from zip(group.tolist(), cells, strict=True)


def _evening(cells: Floats, least: int) -> tuple[float | None, float] | None:
    """What a column's numbers become, if they change, and its gaps. None if nothing changes."""
    numbers = cells[~np.isnan(cells)]
    gaps = len(cells) - len(numbers)
    if len(numbers) < least:
        return (np.nan, np.nan) if len(numbers) else None
    even = numbers if np.count_nonzero(numbers) >= least else np.zeros_like(numbers)
    # A value that all but a few cells have is the median of the first few.
    usual = np.median(even[: 2 * least - 1])
    same = np.count_nonzero(even == usual)
    if same >= least > len(even) - same:
        even = np.full_like(even, usual)
    number = float(even[0]) if (even != numbers).any() else None
    if 0 < gaps < least:
        return number, float(even.mean() if np.ptp(even) else even[0])
    return None if number is None else (number, np.nan)


def require_true_header(source: Source, spec: DataSpec) -> None:
    """A first row that was taken for the header would leave the site as its columns' names."""
    if not (source.named and source.label):
        return
    name = source.label.name
    keys = (spec.label, spec.id, spec.site, *spec.columns("drop"), *spec.columns("features"))
    is_known = name.lower() in (*LABEL_NAMES, "y") or any(isinstance(key, str) for key in keys)
    # Where all cells are text, nothing but the spec tells a header from a row.
    is_evident = is_known or any(column.kind != "text" for column in source.columns)
    if not is_evident or is_value(name) or is_missing(name) or has_label(source.labels, name):
        raise InputError(
            f"{source.name}: its first line may be a row, and privacy would let it leave the site "
            "as a header.",
            "Give the file a header, and name the label's column in data.label.",
            code="privacy-refused",
        )


def digest_of_sums(rows: Rows, labels: Floats) -> str:
    """It changes with any cell or label, but tells no more than sums and products do.

    A file's own checksum would let a reader test guesses at cells that the run never uses.
    """
    sums = np.zeros((3, rows.width))
    for place, block in rows.blocks():
        owners, columns, values = block.entries()
        values = np.nan_to_num(values, nan=-0.7)
        mixed = np.bincount(owners, values / (columns + 1.3), len(block))
        terms = values, values * labels[place][owners], values * mixed[owners]
        for total, term in zip(sums, terms, strict=True):
            np.add.at(total, columns, term)
    totals = [len(rows), labels.sum(), (labels * labels).sum()]
    return hashlib.sha256(np.concatenate([*sums, totals]).tobytes()).hexdigest()[:32]
