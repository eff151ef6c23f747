"""Adversarial robust regression. With the residual r = b − xᵀ(a + y), a row's loss is

    log(1 + r²/2) − (c/2) (1 + ‖x‖²) ‖y‖²
"""

import numpy as np

from libc.math cimport log1p
from libc.stdint cimport int64_t

from .loss cimport Loss
from .sparse cimport Sparse, add_rows, dots, view

# Rows fetched at a time, which stay in the first-level cache.
cdef enum:
    CHUNK = 128


cdef inline double inner(const double* u, const double* v, Py_ssize_t size) noexcept:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(size):
        total += u[j] * v[j]
    return total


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
        self.visit(agent, samples, count, z, weight, out, False)

    cdef inline double visit(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out, bint with_loss,
    ) noexcept:
        """Adds the weighted sum of the gradients to `out`, and returns that of the losses."""
        cdef Py_ssize_t i, j, width = self.width
        cdef const double* x = z
        cdef const double* y = z + width
        cdef double xy = inner(x, y, width), xx = inner(x, x, width), yy = inner(y, y, width)
        cdef double residual, slopes = 0, loss = 0, pull = weight * count * self.c
        cdef double[CHUNK] products, factors
        cdef int64_t size, first = self.first_row[agent]
        while count:
            size = min(count, CHUNK)
            dots(self.rows, first, samples, size, x, products)
            for i in range(size):
                residual = self.targets[first + samples[i]] - products[i] - xy
                factors[i] = -weight * residual / (1 + residual * residual / 2)
                slopes += factors[i]
                if with_loss:
                    loss += weight * log1p(residual * residual / 2)
            add_rows(self.rows, first, samples, size, factors, out)
            samples, count = samples + size, count - size
        for j in range(width):
            out[j] += slopes * y[j] - pull * yy * x[j]
            out[width + j] += slopes * x[j] - pull * (1 + xx) * y[j]
        return loss - pull / 2 * (1 + xx) * yy

    def evaluate(self, const double[:, ::1] points):
        """(points, agents, dim + 1): each agent's full gradient, then its loss, at each point."""
        cdef double[:, :, ::1] means = np.zeros((points.shape[0], self.agents, self.dim + 1))
        cdef int64_t[::1] every_row = np.arange(np.diff(self.first_row).max())
        cdef Py_ssize_t agent, point, count
        for agent in range(self.agents):
            count = self.first_row[agent + 1] - self.first_row[agent]
            for point in range(points.shape[0]):
                means[point, agent, self.dim] = self.visit(
                    agent, &every_row[0], count, &points[point, 0],
                    1.0 / count, &means[point, agent, 0], True,
                )
        return means.base
