"""Sparse feature rows, in a form that ranks can hold without importing SciPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Array, Floats, Integers, offsets

_AT_ONCE = 2**16  # values


@dataclass(frozen=True)
class Rows:
    """A matrix in compressed sparse row form: columns ascend in a row, and no zero is stored."""

    starts: Integers
    columns: NDArray[np.int32]
    values: Floats
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """From any SciPy sparse matrix, or a dense array, whose rows are flattened."""
        if isinstance(matrix, np.ndarray):
            dense = np.asarray(matrix, np.float64)
            dense = dense.reshape(len(dense), math.prod(dense.shape[1:]))
            kept = dense != 0
            columns = np.broadcast_to(np.arange(dense.shape[1], dtype=np.int32), dense.shape)
            return cls(offsets(kept.sum(axis=1)), columns[kept], dense[kept], dense.shape[1])
        from scipy.sparse import csr_array

        sparse = csr_array(matrix, dtype=np.float64, copy=True)
        sparse.sum_duplicates()
        sparse.eliminate_zeros()
        starts = sparse.indptr.astype(np.int64, copy=False)
        columns = sparse.indices.astype(np.int32, copy=False)
        return cls(starts, columns, sparse.data, sparse.shape[1])

    @classmethod
    def from_columns(cls, columns: Sequence[Floats]) -> Self:
        """A few rows at a time, so that no second copy of the table is made."""
        counts = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            counts += column != 0
        starts, size = offsets(counts), max(256, _AT_ONCE // len(columns))
        rows = cls(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]), len(columns))
        for first in range(0, len(counts), size):
            block = cls.from_matrix(np.array([x[first : first + size] for x in columns]).T)
            place = slice(starts[first], starts[first] + len(block.values))
            rows.columns[place], rows.values[place] = block.columns, block.values
        return rows

    @classmethod
    def stack(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(
            offsets(np.concatenate([np.diff(part.starts) for part in parts])),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
            max(part.width for part in parts),
        )

    @cached_property
    def all_ones(self) -> bool:
        return bool((self.values == 1).all())

    def matrix(self) -> Any:
        """As a SciPy `csr_array` that shares the values."""
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (len(self), self.width))

    def take(self, chosen: Integers) -> "Rows":
        lengths = self.starts[chosen + 1] - self.starts[chosen]
        starts = offsets(lengths)
        taken = Rows(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]), self.width)
        shifts = self.starts[chosen] - starts[:-1]
        size = max(1, len(chosen) * _AT_ONCE // max(int(starts[-1]), 1))
        for first in range(0, len(chosen), size):  # all entries' places would double the memory
            rows, stop = slice(first, first + size), starts[min(first + size, len(chosen))]
            entries = np.repeat(shifts[rows], lengths[rows]) + np.arange(starts[first], stop)
            taken.columns[starts[first] : stop] = self.columns[entries]
            taken.values[starts[first] : stop] = self.values[entries]
        return taken

    def between(self, first: int, stop: int) -> "Rows":
        starts, entries = self.starts[first : stop + 1], slice(*self.starts[[first, stop]])
        columns, values = self.columns[entries].copy(), self.values[entries].copy()
        return Rows(starts - starts[0], columns, values, self.width)

    def with_width(self, width: int) -> "Rows":
        """Padded with empty columns, or without the columns from `width` on."""
        if width >= self.width:
            return replace(self, width=width)
        kept = self.columns < width
        return Rows(offsets(kept)[self.starts], self.columns[kept], self.values[kept], width)

    def owners(self) -> Integers:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def squared_norms(self) -> Floats:
        sums = np.bincount(self.owners(), self.values**2, minlength=len(self))
        return sums.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Dataset:
    """Features and labels, from a format that sets them apart."""

    rows: Rows  # finite unless gaps were allowed. LIBSVM's index i is column i, in either base
    labels: Array | None  # float64, or strings when the labels are text
    names: tuple[str, ...] | None  # of the features, where a header gives them
    lowest_index: int | None  # the smallest written in a LIBSVM file, or 1 if it has none
    label_name: str | None = field(default=None, kw_only=True)
    shape: tuple[int, ...] | None = field(default=None, kw_only=True)  # of a row, if it had axes

    def __len__(self) -> int:
        return len(self.rows)

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        labels = [part.labels for part in parts if part.labels is not None]
        rows = Rows.stack([part.rows for part in parts])
        return replace(parts[-1], rows=rows, labels=np.concatenate(labels) if labels else None)

    def between(self, first: int, stop: int) -> "Dataset":
        labels = None if self.labels is None else self.labels[first:stop]
        return replace(self, rows=self.rows.between(first, stop), labels=labels)
