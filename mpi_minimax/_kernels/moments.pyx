"""Second moments of rows, and a quadratic loss, which needs no rows."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .loss cimport Loss
from .processor cimport wide_void
from .sparse cimport Sparse, add_row, value_at, view


def row_sums(rows, const int64_t[::1] groups, Py_ssize_t count):
    """(count, width): each group's Σ a."""
    cdef Sparse sparse = view(rows)
    cdef double[:, ::1] sums = np.zeros((count, rows.width))
    cdef Py_ssize_t row
    for row in range(groups.shape[0]):
        add_row(sparse, row, 1, &sums[groups[row], 0])
    return sums.base


def upper_products(rows, const int64_t[::1] groups, Py_ssize_t count, int first, int stop):
    """(count, stop − first, width): those rows of each group's Σ a aᵀ, from the diagonal on."""
    cdef Sparse sparse = view(rows)
    cdef double[:, :, ::1] sums = np.zeros((count, stop - first, rows.width))
    cdef Py_ssize_t row, width = rows.width
    for row in range(groups.shape[0]):
        add_products(sparse, row, first, stop, width, &sums[groups[row], 0, 0])
    return sums.base


cdef wide_void add_products(
    Sparse rows, int64_t row, int first, int stop, Py_ssize_t width, double* sums
) noexcept:
    cdef int64_t entry, other
    cdef const double* cells
    cdef double value
    cdef double* line
    if rows.columns == NULL:
        cells = rows.values + row * width
        for entry in range(first, stop):
            value, line = cells[entry], sums + (entry - first) * width
            for other in range(entry, width):
                line[other] += value * cells[other]
        return
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        if first <= rows.columns[entry] < stop:
            value, line = value_at(rows, entry), sums + (rows.columns[entry] - first) * width
            for other in range(entry, rows.starts[row + 1]):
                line[rows.columns[other]] += value * value_at(rows, other)


@cython.final
cdef class QuadraticLoss(Loss):
    """Each agent's mean loss is zᵀHz/2 + bᵀz, with H symmetric. It serves full batches only."""

    cdef const double[:, :, ::1] hessians
    cdef const double[:, ::1] slopes
    cdef double[::1] gradient

    def __init__(self, hessians, slopes):
        super().__init__(*slopes.shape)
        self.hessians, self.slopes, self.gradient = hessians, slopes, np.empty(self.dim)

    cdef inline void set_gradient(self, Py_ssize_t agent, const double* z, double* out) noexcept:
        memcpy(out, &self.slopes[agent, 0], self.dim * sizeof(double))
        add_product(&self.hessians[agent, 0, 0], z, out, self.dim)

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        cdef Py_ssize_t j
        self.set_gradient(agent, z, &self.gradient[0])
        for j in range(self.dim):
            out[j] += weight * count * self.gradient[j]

    def evaluate(self, const double[:, ::1] points):
        """(points, agents, dim + 1): each agent's gradient, then its loss, at each point."""
        cdef double[:, :, ::1] found = np.empty((points.shape[0], self.agents, self.dim + 1))
        cdef Py_ssize_t agent, point, j
        cdef double twice
        for agent in range(self.agents):
            for point in range(points.shape[0]):
                self.set_gradient(agent, &points[point, 0], &found[point, agent, 0])
                twice = 0
                for j in range(self.dim):
                    twice += points[point, j] * (found[point, agent, j] + self.slopes[agent, j])
                found[point, agent, self.dim] = twice / 2
        return found.base


cdef wide_void add_product(
    const double* symmetric, const double* z, double* out, Py_ssize_t dim
) noexcept:
    """By columns, which vectorizes with no sum reordered. Four at a time spare stores to `out`."""
    cdef Py_ssize_t i = 0, j
    cdef const double* at
    cdef double a, b, c, d
    while i + 4 <= dim:
        at, a, b, c, d = symmetric + i * dim, z[i], z[i + 1], z[i + 2], z[i + 3]
        for j in range(dim):
            out[j] += (a * at[j] + b * at[dim + j]) + (c * at[2 * dim + j] + d * at[3 * dim + j])
        i += 4
    while i < dim:
        at, a = symmetric + i * dim, z[i]
        for j in range(dim):
            out[j] += a * at[j]
        i += 1
