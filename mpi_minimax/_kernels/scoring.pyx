"""Linear scores of held-out rows, and their AUC."""

import numpy as np

from libc.math cimport NAN, isnan
from libc.stdint cimport int64_t

from .processor cimport LANES, wide_void
from .sparse cimport Sparse, dot, dot_lanes, empty_lanes, load_lanes, view


def linear_scores(rows, const double[:, ::1] points):
    """(points, rows): each row's product with the first coordinates of each point."""
    cdef Sparse sparse = view(rows)
    cdef Py_ssize_t count = points.shape[0], size = len(rows), first = 0, row
    cdef double[:, ::1] scores = np.empty((count, size))
    if count == 1:
        for row in range(size):
            scores[0, row] = dot(sparse, row, &points[0, 0])
        return scores.base
    cdef double[:, ::1] lanes = empty_lanes(rows.width, LANES)
    while first < count:
        load_lanes(points, first, lanes)
        score_lanes(sparse, size, &lanes[0, 0], &scores[first, 0], min(LANES, count - first))
        first += LANES
    return scores.base


cdef wide_void score_lanes(
    Sparse rows, Py_ssize_t size, const double* points, double* scores, Py_ssize_t wanted
) noexcept:
    cdef Py_ssize_t row, lane
    cdef double[LANES] totals
    for row in range(size):
        dot_lanes(rows, row, points, totals, LANES)
        for lane in range(wanted):
            scores[lane * size + row] = totals[lane]


def auc_of_sorted(const double[::1] positives, const double[::1] negatives):
    """The share of pairs of ascending scores that are in the right order. A tie is half."""
    cdef Py_ssize_t i, below = 0, up_to = 0, size = negatives.shape[0]
    cdef int64_t halves = 0
    cdef double score
    if isnan(positives[positives.shape[0] - 1]) or isnan(negatives[size - 1]):  # NaN sorts last
        return NAN
    for i in range(positives.shape[0]):
        score = positives[i]
        while below < size and negatives[below] < score:
            below += 1
        up_to = max(up_to, below)
        while up_to < size and negatives[up_to] == score:
            up_to += 1
        halves += below + up_to
    return halves / (2.0 * positives.shape[0] * size)
