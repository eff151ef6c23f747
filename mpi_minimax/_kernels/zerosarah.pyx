"""DSGDA's gradient estimator, Eq. 3.1-3.4."""

import numpy as np

from libc.stdint cimport int64_t

from .loss cimport CHUNK, Loss
from .sampling cimport Batch


cdef class ZeroSarahUpdate:
    """Updates the estimate g, the table T, its mean and the previous point, all in place:

        g ← (1 − rho) g + rho mean(T) + mean over S of (∇ᵢ(z) − (1 − rho) ∇ᵢ(z₋) − rho Tᵢ)
        Tᵢ ← ∇ᵢ(z) for i in S
    """

    cdef Loss loss
    cdef double[:, ::1] z, previous, g, table_mean, table
    cdef double[::1] fresh, old
    cdef int64_t[::1] first_row

    def __init__(self, Loss loss, first_row, z, previous, g, table, table_mean):
        self.loss, self.first_row = loss, first_row
        self.z, self.previous, self.g = z, previous, g
        self.table, self.table_mean = table, table_mean
        self.fresh, self.old = np.zeros((2, CHUNK * loss.compact_dim))

    def __call__(self, Batch batch not None, double rho):
        cdef Py_ssize_t agent, j, done, count
        cdef double* g
        cdef double* mean
        for agent in range(self.loss.agents):
            g, mean = &self.g[agent, 0], &self.table_mean[agent, 0]
            for j in range(self.loss.dim):
                g[j] = (1 - rho) * g[j] + rho * mean[j]
            count, done = batch.count(agent), 0
            while done < count:
                self.visit(agent, batch.of(agent) + done, min(CHUNK, count - done), count, rho)
                done += CHUNK
            for j in range(self.loss.dim):
                self.previous[agent, j] = self.z[agent, j]

    cdef void visit(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        Py_ssize_t batch_size, double rho,
    ) noexcept:
        cdef Loss loss = self.loss
        cdef Py_ssize_t i, j, width = loss.compact_dim
        cdef int64_t first = self.first_row[agent], rows = self.first_row[agent + 1] - first
        cdef double* fresh = &self.fresh[0]
        cdef double* old = &self.old[0]
        cdef double* stored
        cdef double now, before

        loss.compact(agent, samples, count, &self.z[agent, 0], fresh)
        loss.evaluations += count
        if rho < 1:
            loss.compact(agent, samples, count, &self.previous[agent, 0], old)
            loss.evaluations += count

        # `old` becomes each sample's share of g, and `fresh` its change to the table.
        for i in range(count):
            stored = &self.table[first + samples[i], 0]
            for j in range(width):
                now = fresh[i * width + j]
                before = old[i * width + j] if rho < 1 else 0
                old[i * width + j] = now - (1 - rho) * before - rho * stored[j]
                fresh[i * width + j] = now - stored[j]
                stored[j] = now
        loss.add_compact(agent, samples, count, old, 1.0 / batch_size, &self.g[agent, 0])
        loss.add_compact(agent, samples, count, fresh, 1.0 / rows, &self.table_mean[agent, 0])
