"""J and its gradient from second moments taken once, for a loss that is quadratic in z."""

from collections.abc import Callable

import numpy as np

from .._core.arrays import Floats, offsets
from .._io.rows import Rows
from .._kernels.scoring import linear_scores

WIDEST = 320  # coordinates; the ranks then exchange under a megabyte, once
_FAR = 2.0**200  # the gradient this far along an axis is a column of H, exactly scaled
_NUMBERS_AT_ONCE = 2**20

# From points to (points, dim + 1): the gradient, then the value.
Evaluate = Callable[[Floats], Floats]


def from_moments(evaluate: Evaluate, dim: int, agents: int) -> Evaluate:
    """Gives what `evaluate` does, which all ranks call together, with no further visit to a row.

    `agents` is about how many a rank has, and must be the same on all ranks.
    """
    points = np.vstack([np.zeros(dim), _FAR * np.eye(dim)])
    at_once = 8 * max(1, _NUMBERS_AT_ONCE // (8 * agents * dim))
    found = np.vstack([evaluate(points[at : at + at_once]) for at in range(0, dim + 1, at_once)])
    slope, value = found[0, :-1], found[0, -1]
    hessian = (found[1:, :-1] - slope) / _FAR
    # As sparse rows, whose products have the same bits for any block of points and any BLAS.
    kept = hessian != 0
    columns = np.nonzero(kept)[1].astype(np.int32)
    rows = Rows(offsets(kept.sum(axis=1)), columns, hessian[kept], dim)

    def evaluate_quickly(points: Floats) -> Floats:
        products = linear_scores(rows, points)
        values = value + (points * (products / 2 + slope)).sum(axis=1)
        return np.column_stack([products + slope, values])

    return evaluate_quickly
