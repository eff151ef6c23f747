"""Names for the array types, and small sums that every layer needs."""

from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # or float32, for what is in the precision of such a run
Integers = NDArray[np.int64]
Array = NDArray[Any]
Precision = np.dtype[Any]

FLOAT32: Precision = np.dtype(np.float32)
FLOAT64: Precision = np.dtype(np.float64)
COLUMNS_AT_ONCE = 2**19  # of vectors so wide that a temporary copy would count
_CACHE_LINE = 64


def offsets(counts: Array | list[int]) -> Integers:
    """Where each of several consecutive runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def auc_error_by_chance(rows: int, pairs: float) -> float:
    """Mann and Whitney's standard error, with that many pairs of a positive and a negative row."""
    return sqrt((rows + 1) / (12 * pairs))


def squared_norms(vectors: Floats, centre: Floats | None = None) -> Floats:
    """Along the last axis, as doubles, and from the centre if there is one.

    Unlike a BLAS product, a vector's bits do not depend on the others.
    """
    if (width := vectors.shape[-1]) > COLUMNS_AT_ONCE:
        half = width // 16 * 8  # where NumPy's own pairwise sum would split it
        first, second = (
            squared_norms(vectors[..., part], None if centre is None else centre[..., part])
            for part in (slice(half), slice(half, None))
        )
        return first + second
    if centre is not None:
        vectors = vectors - centre
    return np.asarray(np.square(vectors, dtype=np.float64).sum(axis=-1))


def placed_zeros(shape: tuple[int, ...], dtype: Precision, offset: int) -> Floats:
    """Zeros that start `offset` numbers after the start of a cache line.

    The bits of a BLAS product depend on where its operands lie within one. So the row of agent k,
    which a module's weights may be views of, lies at k × its width, whichever rank holds it.
    """
    size, line = prod(shape), _CACHE_LINE // dtype.itemsize
    room = np.zeros(size + line, dtype)
    first = (offset - room.ctypes.data // dtype.itemsize) % line
    return room[first : first + size].reshape(shape)


def is_placed(array: Floats, offset: int) -> bool:
    """Whether it lies as `placed_zeros` would put it."""
    return array.flags.c_contiguous and not (
        (array.ctypes.data - offset * array.itemsize) % _CACHE_LINE
    )
