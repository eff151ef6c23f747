"""DSGDA's gradient estimator, Eq. 3.1-3.4."""

import numpy as np

from libc.stdint cimport int64_t

from .blocks cimport Block, Real, is_single, place, row_bytes, sound_block
from .loss cimport Gradients, Loss
from .processor cimport prefetch
from .sampling cimport Batch


cdef struct Shares:
    double rho, to_g, to_mean


cdef inline void replace(
    Real* table, Py_ssize_t width, const int64_t* samples, Py_ssize_t count,
    double* fresh, double* old, Shares shares,
) noexcept:
    """`old` becomes each sample's share of g, and `fresh` its change to the table's mean."""
    cdef Py_ssize_t i, j, at
    cdef double now, before, rho = shares.rho
    for i in range(count):
        for j in range(width):
            at = i * width + j
            now, before = <Real>fresh[at], table[samples[i] * width + j]
            old[at] = shares.to_g * (now - (1 - rho) * old[at] - rho * before)
            fresh[at] = shares.to_mean * (now - before)
            table[samples[i] * width + j] = now


cdef class ZeroSarahUpdate:
    """Updates the estimate g, the table T, its mean and the previous point, all in place:

        g ← (1 − rho) g + rho mean(T) + mean over S of (∇ᵢ(z) − (1 − rho) ∇ᵢ(z₋) − rho Tᵢ)
        Tᵢ ← ∇ᵢ(z) for i in S

    A loss takes doubles. So in float32 the four vectors are widened for the length of a call,
    which costs little beside a gradient for each sample. The table is never copied.
    """

    cdef Loss loss
    cdef object kept
    cdef list widened
    cdef Block table
    cdef double[:, ::1] z, previous, g, table_mean
    cdef double[::1] fresh, old
    cdef int64_t[::1] first_row
    cdef Py_ssize_t chunk

    def __init__(self, Loss loss, first_row, z, previous, g, table, table_mean):
        self.loss, self.first_row = loss, first_row
        self.kept, self.table = table, sound_block(table)
        vectors = [z, previous, g, table_mean]
        doubles = [np.asarray(vector, np.float64) for vector in vectors]
        self.z, self.previous, self.g, self.table_mean = doubles
        self.widened = list(zip(vectors, doubles)) if is_single(self.table) else []
        self.chunk = max(1, min(128, 2048 // loss.compact_dim))  # stays in the first-level cache
        self.fresh, self.old = np.zeros((2, self.chunk * loss.compact_dim))

    def __call__(self, Batch batch not None, double rho):
        cdef Py_ssize_t agent, j, done, count, chunk = self.chunk
        cdef double* g
        cdef double* mean
        for narrow, wide in self.widened:
            wide[:] = narrow
        for agent in range(self.loss.agents):
            g, mean = &self.g[agent, 0], &self.table_mean[agent, 0]
            for j in range(self.loss.dim):
                g[j] = (1 - rho) * g[j] + rho * mean[j]
            count, done = batch.count(agent), 0
            if agent + 1 < self.loss.agents:
                self.loss.expect(agent + 1, batch.of(agent + 1), batch.count(agent + 1))
            while done < count:
                self.visit(agent, batch.of(agent) + done, min(chunk, count - done), count, rho)
                done += chunk
            for j in range(self.loss.dim):
                self.previous[agent, j] = self.z[agent, j]
        if self.widened:
            for narrow, wide in self.widened[1:]:
                narrow[:] = wide

    cdef void visit(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        Py_ssize_t batch_size, double rho,
    ) noexcept:
        cdef Loss loss = self.loss
        cdef Py_ssize_t i, j, width = loss.compact_dim
        cdef int64_t first = self.first_row[agent], rows = self.first_row[agent + 1] - first
        cdef double* fresh = &self.fresh[0]
        cdef double* old = &self.old[0]
        cdef char* table = place(self.table, first, 0)
        cdef Py_ssize_t size = row_bytes(self.table)
        cdef Shares shares = Shares(rho, 1.0 / batch_size, 1.0 / rows)
        cdef double* previous = &self.previous[agent, 0] if rho < 1 else NULL

        for i in range(count):
            for j in range(0, min(size, 512), 64):
                prefetch(table + samples[i] * size + j)
            prefetch(table + (samples[i] + 1) * size - 1)
        loss.compact(
            agent, samples, count, Gradients(fresh, &self.z[agent, 0]), Gradients(old, previous)
        )
        loss.evaluations += count if previous == NULL else 2 * count

        if is_single(self.table):
            replace(<float*>table, width, samples, count, fresh, old, shares)
        elif width == 3:  # as for AUC, where a loop of unknown length costs more than its work
            replace(<double*>table, 3, samples, count, fresh, old, shares)
        else:
            replace(<double*>table, width, samples, count, fresh, old, shares)
        loss.add_compact(
            agent, samples, count,
            Gradients(old, &self.g[agent, 0]), Gradients(fresh, &self.table_mean[agent, 0]),
        )
