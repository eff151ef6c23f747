"""Feature rows, dense or sparse, in a form that ranks can hold without importing SciPy."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from .._core.arrays import Array, Floats, Integers, offsets
from .._kernels.rows import copy_rows, release, squared_norms

_AT_ONCE = 2**16  # values


class Rows(Struct, frozen=True, dict=True):
    """A matrix, held in the smaller of two forms. No result depends on which.

    Sparse rows are in compressed form: columns ascend in a row, and no zero is stored. Dense rows
    have two-dimensional `values`, and no `starts` or `columns`.

    What may `consume` rows hands their memory back as it goes, so that they are never held twice.
    They, and every view of them, are then garbage.
    """

    starts: Integers
    columns: NDArray[np.int32]
    values: Floats
    width: int

    # Making rows

    @staticmethod
    def of_cells(cells: Floats) -> "Rows":
        """Dense, whatever their zeros, and with no copy of contiguous doubles."""
        cells = np.ascontiguousarray(cells, np.float64)
        return Rows(np.empty(0, np.int64), np.empty(0, np.int32), cells, cells.shape[1])

    @staticmethod
    def of_entries(
        rows: Integers, columns: Array, values: Floats, shape: tuple[int, int]
    ) -> "Rows":
        """Sparse, from entries in the order that `entries` gives them. Zeros are left out."""
        if not (kept := values != 0).all():
            rows, columns, values = rows[kept], columns[kept], values[kept]
        starts = offsets(np.bincount(rows, minlength=shape[0]))
        return Rows(starts, columns.astype(np.int32, copy=False), values, shape[1])

    @staticmethod
    def from_matrix(matrix: Any) -> "Rows":
        """A copy of any SciPy sparse matrix, or of a dense array, whose rows are flattened."""
        if isinstance(matrix, np.ndarray):
            matrix = np.asarray(matrix)
            shape = len(matrix), math.prod(matrix.shape[1:])
            return _of_dense(lambda rows: matrix[rows], shape, int(np.count_nonzero(matrix)))
        from scipy.sparse import csr_array

        sparse = csr_array(matrix, dtype=np.float64, copy=True)
        sparse.sum_duplicates()
        sparse.eliminate_zeros()
        starts = sparse.indptr.astype(np.int64, copy=False)
        columns = sparse.indices.astype(np.int32, copy=False)
        return Rows.stack([Rows(starts, columns, sparse.data, sparse.shape[1])], consume=True)

    @staticmethod
    def from_columns(columns: Sequence[Floats]) -> "Rows":
        return _of_dense(
            lambda rows: np.array([column[rows] for column in columns]).T,
            (len(columns[0]), len(columns)),
            sum(int(np.count_nonzero(column)) for column in columns),
        )

    @staticmethod
    def stack(parts: Iterable["Rows"], consume: bool = False) -> "Rows":
        """As wide as the widest. A single part in the right form is returned as it is."""
        parts = list(parts)
        shape = sum(map(len, parts)), max(part.width for part in parts)
        nonzeros = sum(part.nonzeros for part in parts)
        dense = _is_smaller_dense(shape, nonzeros)
        if len(parts) == 1:
            return parts[0]._in_form(dense, consume)
        return _assembled(_blocks_of(parts, consume), shape, nonzeros, dense)

    @staticmethod
    def beside(blocks: Sequence["Rows"]) -> "Rows":
        """The columns of each in turn, for blocks of the same few rows."""
        if len(blocks) == 1:
            return blocks[0]
        if all(block.is_dense for block in blocks):
            return Rows.of_cells(np.hstack([block.values for block in blocks]))
        firsts, entries = offsets([block.width for block in blocks]), []
        for block, first in zip(blocks, firsts, strict=False):
            rows, columns, values = block.entries()
            entries.append((rows, columns + first, values))
        return _merged(entries, (len(blocks[0]), int(firsts[-1])))

    # Reading them

    def __len__(self) -> int:
        return len(self.values) if self.is_dense else len(self.starts) - 1

    @property
    def is_dense(self) -> bool:
        return self.values.ndim == 2

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    @cached_property
    def nonzeros(self) -> int:
        if not self.is_dense:
            return len(self.values)
        return sum(int(np.count_nonzero(block.values != 0)) for _, block in self.blocks())

    @cached_property
    def all_ones(self) -> bool:
        """Of the values that are held."""
        return bool(self.values.min(initial=1) == 1 == self.values.max(initial=1))

    def blocks(self, width: int = 0, consume: bool = False) -> Iterator[tuple[slice, "Rows"]]:
        """Views of a few rows at a time, and fewer if each is to become `width` values.

        Each is consumed once the next is asked for.
        """
        step = _rows_at_once(max(width, self.width) if self.is_dense else width)
        firsts = set(range(0, len(self), step))
        if not self.is_dense:
            size = max(_AT_ONCE, self.width)  # since the work on a block may visit every column
            firsts.update(np.searchsorted(self.starts, range(size, self.nonzeros, size)).tolist())
        for first, stop in pairwise(sorted({*firsts, len(self)})):
            block = self.between(first, stop)
            yield slice(first, stop), block
            if consume:
                release(block.values)
                release(block.columns)
                release(self.starts[first:stop])

    def cells(self) -> Floats:
        """As a two-dimensional array, which is the rows' own if they are dense."""
        if self.is_dense:
            return self.values
        cells = np.zeros((len(self), self.width))
        for place, block in self.blocks():
            rows, columns, values = block.entries()
            cells[place][rows, columns] = values
        return cells

    def entries(self) -> tuple[Integers, Array, Floats]:
        """The row, column and value of each cell that is not zero, row after row."""
        if not self.is_dense:
            return self.owners(), self.columns, self.values
        rows, columns = np.nonzero(kept := self.values != 0)
        return rows, columns, self.values[kept]

    def owners(self) -> Integers:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def find(self, test: Callable[[Floats], Array]) -> tuple[int, int, float] | None:
        """The row, column and value of the first cell that passes a test, which zero must not."""
        for place, block in self.blocks():
            if test(block.values).any():
                rows, columns, values = block.entries()
                at = test(values).argmax()
                return place.start + int(rows[at]), int(columns[at]), float(values[at])
        return None

    def count(self, test: Callable[[Floats], Array]) -> Floats:
        """How many cells of each column pass a test, which zero must not."""
        counts = np.zeros(self.width)
        for _, block in self.blocks():
            passes = test(block.values)
            if not self.is_dense:
                np.add.at(counts, block.columns[passes], 1.0)
            elif passes.any():
                counts += passes.sum(axis=0)
        return counts

    def gaps(self) -> Floats:
        return self.count(np.isnan)

    def squared_norms(self) -> Floats:
        return squared_norms(self)

    def sparse(self) -> "Rows":
        return self._in_form(dense=False)

    def matrix(self) -> Any:
        """A copy, as a SciPy `csr_array`."""
        from scipy.sparse import csr_array

        rows = self.sparse()
        parts = rows.values, rows.columns, rows.starts
        return csr_array(parts, (len(self), self.width), copy=rows is self)

    # Cutting and changing them

    def between(self, first: int, stop: int) -> "Rows":
        """A view."""
        if self.is_dense:
            return replace(self, values=self.values[first:stop])
        starts = self.starts[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        return Rows(starts - starts[0], self.columns[entries], self.values[entries], self.width)

    def take(self, chosen: Integers) -> "Rows":
        """A copy."""
        if self.is_dense:
            return replace(self, values=self.values.take(chosen, axis=0))
        taken = _room(self.starts[1:][chosen] - self.starts[:-1][chosen], self.width)
        copy_rows(self, np.mod(chosen, len(self), dtype=np.int64), taken, np.arange(len(chosen)))
        return taken

    @staticmethod
    def split(parts: Sequence["Rows"], sets: Sequence[Integers]) -> list["Rows"]:
        """Sets that share no row, from parts of one width, end to end. It consumes the parts.

        Sets of a few ascending runs fill the new pages about as fast as the old are handed back.
        """
        count, width = sum(map(len, parts)), parts[0].width
        dense = _is_smaller_dense((count, width), sum(part.nonzeros for part in parts))
        parts = [part._in_form(dense, consume=True) for part in parts]
        order, places = np.concatenate(sets, dtype=np.int64), np.full(count, -1)
        places[order] = np.arange(len(order))
        assert np.count_nonzero(places >= 0) == len(order), "a row is in two sets"
        if dense:
            ordered = Rows.of_cells(np.empty((len(order), width)))
        else:
            ordered = _room(np.concatenate([np.diff(part.starts) for part in parts])[order], width)
        for block in _blocks_of(parts, consume=True):
            own, places = places[: len(block)], places[len(block) :]
            copy_rows(block, np.flatnonzero(own >= 0), ordered, own[own >= 0])
        return [ordered.between(*edges) for edges in pairwise(offsets(list(map(len, sets))))]

    def mapped(
        self, change: Callable[["Rows"], "Rows"], consume: bool = False, width: int = 0
    ) -> "Rows":
        """What `change` makes of each of the `blocks(width)`: as many rows, all of one width."""
        changed = change(self.between(0, 0))
        if not self.is_dense:
            blocks = (change(block)._owned() for _, block in self.blocks(width, consume))
            return Rows.stack([changed, *blocks], consume=True)
        in_place = consume and changed.width == self.width
        cells = self.values if in_place else np.empty((len(self), changed.width))
        for place, block in self.blocks(width, consume and not in_place):
            np.add(change(block).cells(), 0.0, out=cells[place])  # which makes −0 a plain zero
        return Rows.of_cells(cells)

    def with_width(self, width: int, first: int = 0) -> "Rows":
        """That many columns from `first` on, padded with empty ones. It may share the values."""
        if (first, width) == (0, self.width):
            return self
        if self.is_dense:
            cut = Rows.of_cells(self.values[:, first : first + width])
            return Rows.stack([cut, Rows.of_cells(np.empty((0, width)))])
        kept = (first <= self.columns) & (self.columns - first < width)
        if kept.all():
            return replace(self, columns=self.columns - np.int32(first), width=width)
        return self._only(kept, self.columns[kept] - first, width)

    # For a block, since these copy it

    def select(self, chosen: Integers) -> "Rows":
        """The columns of these ascending numbers."""
        if self.is_dense:
            return Rows.of_cells(self.values.take(chosen, axis=1))
        kept = np.isin(self.columns, chosen)
        return self._only(kept, np.searchsorted(chosen, self.columns[kept]), len(chosen))

    def with_columns(self, chosen: Integers, cells: Floats) -> "Rows":
        """With `cells` in place of the columns of these ascending numbers."""
        if self.is_dense:
            values = self.values.copy()
            values[:, chosen] = cells
            return Rows.of_cells(values)
        rows, columns, values = self.entries()
        others = rows, columns, np.where(np.isin(columns, chosen), 0, values)
        rows, columns, values = Rows.of_cells(cells).entries()
        return _merged([others, (rows, chosen[columns], values)], (len(self), self.width))

    def with_values(self, change: Callable[[Floats, Any, Any], Array]) -> "Rows":
        """Each cell becomes `change(value, row, column)`, called on arrays. Zero must stay zero."""
        if self.is_dense:
            rows, columns = np.arange(len(self))[:, None], np.arange(self.width)
            return Rows.of_cells(change(self.values, rows, columns))
        rows, columns, values = self.entries()
        values = np.asarray(change(values, rows, columns), np.float64)
        return Rows.of_entries(rows, columns, values, (len(self), self.width))

    def _in_form(self, dense: bool, consume: bool = False) -> "Rows":
        if self.is_dense == dense:
            return self
        shape = len(self), self.width
        return _assembled(_blocks_of([self], consume), shape, self.nonzeros, dense)

    def _only(self, kept: Array, columns: Array, width: int) -> "Rows":
        """The entries that are kept, in new columns."""
        return Rows(offsets(kept)[self.starts], columns.astype(np.int32), self.values[kept], width)

    def _owned(self) -> "Rows":
        """With arrays that are views of no others."""
        own = partial(np.require, requirements="O")
        return Rows(own(self.starts), own(self.columns), own(self.values), self.width)


def _rows_at_once(width: int) -> int:
    return max(1, _AT_ONCE // max(width, 1))


def _blocks_of(parts: Iterable[Rows], consume: bool) -> Iterator[Rows]:
    return (block for part in parts for _, block in part.blocks(consume=consume))


def _room(lengths: Integers, width: int) -> Rows:
    starts = offsets(lengths)
    return Rows(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]), width)


def _is_smaller_dense(shape: tuple[int, int], nonzeros: int) -> bool:
    return 0 < 8 * math.prod(shape) <= 8 * shape[0] + 12 * nonzeros


def _merged(entries: Sequence[tuple[Integers, Array, Floats]], shape: tuple[int, int]) -> Rows:
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(rows * shape[1] + columns, kind="stable")
    return Rows.of_entries(rows[order], columns[order], values[order], shape)


def _of_dense(cells_in: Callable[[slice], Array], shape: tuple[int, int], nonzeros: int) -> Rows:
    """`cells_in` gives a few rows at a time, in any type of number."""
    step = _rows_at_once(shape[1])
    pieces = (cells_in(slice(first, first + step)) for first in range(0, shape[0], step))
    blocks = (Rows.of_cells(piece.reshape(len(piece), shape[1])) for piece in pieces)
    return _assembled(blocks, shape, nonzeros, _is_smaller_dense(shape, nonzeros))


def _assembled(blocks: Iterable[Rows], shape: tuple[int, int], nonzeros: int, dense: bool) -> Rows:
    """Copied into arrays whose pages the system grants only as they are filled."""
    row = 0
    if dense:
        cells = np.zeros(shape)
        for block in blocks:
            np.add(block.cells(), 0.0, out=cells[row : row + len(block), : block.width])
            row += len(block)
        return Rows.of_cells(cells)
    starts = np.zeros(shape[0] + 1, np.int64)
    columns, values = np.empty(nonzeros, np.int32), np.empty(nonzeros)
    for block in blocks:
        if block.is_dense:
            block = Rows.of_entries(*block.entries(), (len(block), block.width))
        entries = slice(starts[row], starts[row] + block.nonzeros)
        columns[entries], values[entries] = block.columns, block.values
        starts[row : row + len(block) + 1] = starts[row] + block.starts
        row += len(block)
    return Rows(starts, columns[: starts[-1]], values[: starts[-1]], shape[1])


class Dataset(Struct, frozen=True):
    """Features and labels, from a format that sets them apart."""

    rows: Rows  # finite unless gaps were allowed. LIBSVM's index i is column i, in either base
    labels: Array | None  # float64, or strings when the labels are text
    names: tuple[str, ...] | None  # of the features, where a header gives them
    lowest_index: int | None  # the smallest written in a LIBSVM file, or 1 if it has none
    label_name: str | None = None
    shape: tuple[int, ...] | None = None  # of a row, if it had axes

    def __len__(self) -> int:
        return len(self.rows)

    @staticmethod
    def join(parts: Sequence["Dataset"], consume: bool = False) -> "Dataset":
        labels = [part.labels for part in parts if part.labels is not None]
        rows = Rows.stack([part.rows for part in parts], consume)
        return replace(parts[-1], rows=rows, labels=np.concatenate(labels) if labels else None)

    def between(self, first: int, stop: int) -> "Dataset":
        labels = None if self.labels is None else self.labels[first:stop]
        return replace(self, rows=self.rows.between(first, stop), labels=labels)
