"""The AUC surrogate of DSGDA's Eq. 5.1, at z = (θ, θ̂₁, θ̂₂, y).

With the score s = θᵀa, a row's loss is

    w (s − θ̂)² + 2 (1 + y) σ w s − p (1 − p) y²

where (w, σ, θ̂) is (1 − p, −1, θ̂₁) for a positive row and (p, +1, θ̂₂) for a negative one.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t

from .loss cimport Gradients, Loss
from .processor cimport LANES, wide_void
from .sparse cimport (
    Sparse, add_row, add_row_lanes, add_row_twice, dot_lanes, dot_twice, dots, empty_lanes,
    load_lanes, prefetch_rows, view,
)

# Rows fetched at a time, which stay in the first-level cache.
cdef enum:
    CHUNK = 128


cdef struct Class:
    double w, sign, variance  # variance is p (1 − p)


cdef struct Slopes:
    double score, centre, y  # the gradient in θ is `score` times the row


cdef inline double row_loss(Class c, double s, double centre, double y) noexcept:
    return c.w * ((s - centre) * (s - centre) + 2 * (1 + y) * c.sign * s) - c.variance * y * y


cdef inline Slopes row_slopes(Class c, double s, double centre, double y) noexcept:
    return Slopes(
        2 * c.w * (s - centre + c.sign * (1 + y)),
        2 * c.w * (centre - s),
        2 * c.w * c.sign * s - 2 * c.variance * y,
    )


@cython.final
cdef class AucLoss(Loss):
    cdef object owner
    cdef Sparse rows
    cdef const int64_t[::1] first_row
    cdef const unsigned char[::1] negative
    cdef Class[2] classes
    cdef Py_ssize_t width

    def __init__(self, rows, labels, first_row, double p):
        super().__init__(len(first_row) - 1, rows.width + 3, 3)
        self.owner, self.rows, self.width = rows, view(rows), rows.width
        self.first_row = first_row
        self.negative = (labels < 0).view(np.uint8)
        self.classes[0] = Class(1 - p, -1, p * (1 - p))
        self.classes[1] = Class(p, 1, p * (1 - p))

    cdef inline Slopes slopes(self, int64_t row, double score, const double* z) noexcept:
        cdef int kind = self.negative[row]
        return row_slopes(self.classes[kind], score, z[self.width + kind], z[self.width + 2])

    cdef inline void add_tail(self, int64_t row, Slopes slopes, double* out) noexcept:
        out[self.width + self.negative[row]] += slopes.centre
        out[self.width + 2] += slopes.y

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        cdef Sparse rows = self.rows
        cdef int64_t i, row, size, first = self.first_row[agent]
        cdef double[CHUNK] scores
        cdef Slopes found
        while count:
            size = min(count, CHUNK)
            dots(rows, first, samples, size, z, scores)
            for i in range(size):
                row = first + samples[i]
                found = self.slopes(row, scores[i], z)
                add_row(rows, row, weight * found.score, out)
                self.add_tail(row, Slopes(0, weight * found.centre, weight * found.y), out)
            samples, count = samples + size, count - size

    cdef void compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count, Gradients a, Gradients b
    ) noexcept:
        cdef Sparse rows = self.rows
        cdef const double* other = a.vector if b.vector == NULL else b.vector
        cdef int64_t i, row, first = self.first_row[agent]
        cdef double score, other_score
        prefetch_rows(rows, first, samples, count)
        for i in range(count):
            row = first + samples[i]
            score, other_score = dot_twice(rows, row, a.vector, other)
            (<Slopes*>a.compact)[i] = self.slopes(row, score, a.vector)
            (<Slopes*>b.compact)[i] = self.slopes(row, other_score, other)

    cdef void add_compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count, Gradients a, Gradients b
    ) noexcept:
        cdef Sparse rows = self.rows
        cdef int64_t i, row, first = self.first_row[agent]
        cdef Slopes to_a, to_b
        for i in range(count):
            row, to_a, to_b = first + samples[i], (<Slopes*>a.compact)[i], (<Slopes*>b.compact)[i]
            add_row_twice(rows, row, to_a.score, a.vector, to_b.score, b.vector)
            self.add_tail(row, to_a, a.vector)
            self.add_tail(row, to_b, b.vector)

    def evaluate(self, const double[:, ::1] points):
        """(points, agents, dim + 1): each agent's full gradient, then its loss, at each point."""
        cdef Py_ssize_t count = points.shape[0], lanes = LANES if count > 1 else 1
        cdef Py_ssize_t first = 0, agent, lane, j
        cdef double[:, :, ::1] means = np.empty((count, self.agents, self.dim + 1))
        cdef double[:, ::1] z = empty_lanes(self.dim, lanes)
        cdef double[:, ::1] sums = empty_lanes(self.dim + 1, lanes)
        cdef double share
        while first < count:
            load_lanes(points, first, z)
            for agent in range(self.agents):
                sums[...] = 0
                sum_shard(self, agent, &z[0, 0], &sums[0, 0], lanes)
                share = 1.0 / (self.first_row[agent + 1] - self.first_row[agent])
                for lane in range(min(lanes, count - first)):
                    for j in range(self.dim + 1):
                        means[first + lane, agent, j] = share * sums[j, lane]
            first += lanes
        return means.base


cdef wide_void sum_shard(
    AucLoss loss, Py_ssize_t agent, const double* z, double* sums, int lanes
) noexcept:
    if lanes == 1:  # a constant lane count lets the compiler turn each loop into one instruction
        sum_lanes(loss, agent, z, sums, 1)
    else:
        sum_lanes(loss, agent, z, sums, LANES)


cdef inline void sum_lanes(
    AucLoss loss, Py_ssize_t agent, const double* z, double* sums, int lanes
) noexcept:
    cdef Sparse rows = loss.rows
    cdef const double* tail = z + loss.width * lanes
    cdef double[LANES] scores, factors
    cdef double[4 * LANES] tail_sums  # the slopes in θ̂₁, θ̂₂ and y, and the loss
    cdef int64_t row
    cdef int lane, kind
    cdef double centre, y
    cdef Class c
    cdef Slopes slopes
    for lane in range(4 * lanes):
        tail_sums[lane] = 0
    for row in range(loss.first_row[agent], loss.first_row[agent + 1]):
        kind = loss.negative[row]
        c = loss.classes[kind]
        dot_lanes(rows, row, z, scores, lanes)
        for lane in range(lanes):
            centre, y = tail[kind * lanes + lane], tail[2 * lanes + lane]
            slopes = row_slopes(c, scores[lane], centre, y)
            factors[lane] = slopes.score
            tail_sums[kind * lanes + lane] += slopes.centre
            tail_sums[2 * lanes + lane] += slopes.y
            tail_sums[3 * lanes + lane] += row_loss(c, scores[lane], centre, y)
        add_row_lanes(rows, row, factors, sums, lanes)
    for lane in range(4 * lanes):
        sums[loss.width * lanes + lane] = tail_sums[lane]


cdef class AddPenalty:
    """When called, out ← g + the gradient at z of penalty × Σ θⱼ² / (1 + θⱼ²)."""

    cdef double[:, ::1] out
    cdef const double[:, ::1] g, z
    cdef double penalty

    def __init__(self, out, g, z, penalty):
        self.out, self.g, self.z, self.penalty = out, g, z, penalty

    def __call__(self):
        cdef Py_ssize_t k, width = self.z.shape[1] - 3
        for k in range(self.z.shape[0]):
            add_penalty(&self.out[k, 0], &self.g[k, 0], &self.z[k, 0], width, self.penalty)


cdef wide_void add_penalty(
    double* out, const double* g, const double* z, Py_ssize_t width, double penalty
) noexcept:
    cdef Py_ssize_t j
    cdef double bend
    for j in range(width):
        bend = 1 + z[j] * z[j]
        out[j] = g[j] + 2 * penalty * z[j] / (bend * bend)
    for j in range(width, width + 3):
        out[j] = g[j]
