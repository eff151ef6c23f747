"""Adversarial robust regression. With the residual r = b − xᵀ(a + y), a row's loss is

    log(1 + r²/2) − (c/2) (1 + ‖x‖²) ‖y‖²
"""

import numpy as np

cimport cython
from libc.math cimport log1p
from libc.stdint cimport int64_t

from .loss cimport Loss
from .processor cimport LANES, wide_void
from .sparse cimport (
    Sparse, add_row, add_row_lanes, dot_lanes, dots, empty_lanes, load_lanes, view,
)

# Rows fetched at a time, which stay in the first-level cache.
cdef enum:
    CHUNK = 128


cdef inline double inner(const double* u, const double* v, Py_ssize_t size) noexcept:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(size):
        total += u[j] * v[j]
    return total


cdef inline double slope_at(double residual, double weight) noexcept:
    return -weight * residual / (1 + residual * residual / 2)


@cython.final
cdef class RobustLoss(Loss):
    cdef object owner
    cdef Sparse rows
    cdef const int64_t[::1] first_row
    cdef const double[::1] targets
    cdef double c
    cdef Py_ssize_t width

    def __init__(self, rows, targets, first_row, concavity):
        super().__init__(len(first_row) - 1, 2 * rows.width)
        self.owner, self.rows, self.width = rows, view(rows), rows.width
        self.first_row, self.targets, self.c = first_row, targets, concavity

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        cdef double slope, slopes = 0, xy = inner(z, z + self.width, self.width)
        cdef double[CHUNK] products
        cdef int64_t i, row, size, done = 0, first = self.first_row[agent]
        while done < count:
            size = min(count - done, CHUNK)
            dots(self.rows, first, samples + done, size, z, products)
            for i in range(size):
                row = first + samples[done + i]
                slope = slope_at(self.targets[row] - products[i] - xy, weight)
                add_row(self.rows, row, slope, out)
                slopes += slope
            done += size
        self.add_shift(z, slopes, weight * count, out)

    cdef double add_shift(self, const double* z, double slopes, double total, double* out) noexcept:
        """What y adds to the gradient, for rows of that `total` weight. Returns its penalty."""
        cdef Py_ssize_t j, width = self.width
        cdef const double* x = z
        cdef const double* y = z + width
        cdef double xx = inner(x, x, width), yy = inner(y, y, width), pull = total * self.c
        for j in range(width):
            out[j] += slopes * y[j] - pull * yy * x[j]
            out[width + j] += slopes * x[j] - pull * (1 + xx) * y[j]
        return pull / 2 * (1 + xx) * yy

    def evaluate(self, const double[:, ::1] points):
        """(points, agents, dim + 1): each agent's full gradient, then its loss, at each point."""
        cdef Py_ssize_t count = points.shape[0], lanes = LANES if count > 1 else 1
        cdef Py_ssize_t first = 0, width = self.width, agent, lane, j, size
        cdef double[:, :, ::1] means = np.zeros((count, self.agents, self.dim + 1))
        cdef double[:, ::1] x = empty_lanes(width, lanes), sums = empty_lanes(width + 2, lanes)
        cdef double[LANES] shifts
        cdef const double* z
        cdef double* out
        while first < count:
            load_lanes(points, first, x)
            for lane in range(lanes):
                z = &points[min(first + lane, count - 1), 0]
                shifts[lane] = inner(z, z + width, width)
            for agent in range(self.agents):
                sums[...] = 0
                size = self.first_row[agent + 1] - self.first_row[agent]
                sum_shard(self, agent, &x[0, 0], shifts, &sums[0, 0], lanes)
                for lane in range(min(lanes, count - first)):
                    z, out = &points[first + lane, 0], &means[first + lane, agent, 0]
                    for j in range(width):
                        out[j] = sums[j, lane]
                    out[self.dim] = sums[width + 1, lane]
                    out[self.dim] -= self.add_shift(z, sums[width, lane], 1.0 / size * size, out)
            first += lanes
        return means.base


cdef wide_void sum_shard(
    RobustLoss loss, Py_ssize_t agent, const double* x, const double* shifts, double* sums,
    int lanes,
) noexcept:
    """The means of slope × row, then of the slopes, then of the losses. `shifts` are xᵀy."""
    cdef int64_t row, first = loss.first_row[agent], end = loss.first_row[agent + 1]
    cdef double residual, weight = 1.0 / (end - first)
    cdef double[LANES] products, factors
    cdef int lane
    for row in range(first, end):
        dot_lanes(loss.rows, row, x, products, lanes)
        for lane in range(lanes):
            residual = loss.targets[row] - products[lane] - shifts[lane]
            factors[lane] = slope_at(residual, weight)
            sums[loss.width * lanes + lane] += factors[lane]
            sums[(loss.width + 1) * lanes + lane] += weight * log1p(residual * residual / 2)
        add_row_lanes(loss.rows, row, factors, sums, lanes)
