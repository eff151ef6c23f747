"""Names for the array types, and small sums that every layer needs."""

from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Array = NDArray[Any]


def offsets(counts: Array | list[int]) -> Integers:
    """Where each of several consecutive runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def auc_error_by_chance(rows: int, pairs: float) -> float:
    """Mann and Whitney's standard error, with that many pairs of a positive and a negative row."""
    return sqrt((rows + 1) / (12 * pairs))


def squared_norms(vectors: Floats) -> Floats:
    """Along the last axis. Unlike a BLAS product, a vector's bits do not depend on the others."""
    return np.asarray((vectors * vectors).sum(axis=-1))
