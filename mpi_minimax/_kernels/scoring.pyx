"""Linear scores of held-out rows, and their AUC."""

import numpy as np

from libc.stdint cimport int64_t

from .sparse cimport LANES, Sparse, dot, dot_lanes, load_lanes, view


def linear_scores(rows, const double[:, ::1] points):
    """(points, rows): each row's product with the first coordinates of each point."""
    cdef Sparse sparse = view(rows)
    cdef Py_ssize_t count = points.shape[0], size = len(rows), first = 0, row, lane
    cdef double[:, ::1] scores = np.empty((count, size))
    if count == 1:
        for row in range(size):
            scores[0, row] = dot(sparse, row, &points[0, 0])
        return scores.base
    cdef double[:, ::1] lanes = np.empty((rows.width, LANES))
    cdef double[LANES] totals
    while first < count:
        load_lanes(points, first, lanes)
        for row in range(size):
            dot_lanes(sparse, row, &lanes[0, 0], totals, LANES)
            for lane in range(min(LANES, count - first)):
                scores[first + lane, row] = totals[lane]
        first += LANES
    return scores.base


def auc_of_sorted(const double[:, ::1] positives, const double[:, ::1] negatives):
    """For each row of ascending scores, the share of pairs in the right order; a tie is half."""
    cdef Py_ssize_t point, i, below, up_to, size = negatives.shape[1]
    cdef double[::1] areas = np.empty(positives.shape[0])
    cdef const double* others
    cdef double score
    cdef int64_t halves
    for point in range(positives.shape[0]):
        others, below, up_to, halves = &negatives[point, 0], 0, 0, 0
        for i in range(positives.shape[1]):
            score = positives[point, i]
            while below < size and others[below] < score:
                below += 1
            up_to = max(up_to, below)
            while up_to < size and others[up_to] == score:
                up_to += 1
            halves += below + up_to
        areas[point] = halves / (2.0 * positives.shape[1] * size)
    return areas.base
