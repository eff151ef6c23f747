"""The AUC surrogate of DSGDA's Eq. 5.1, at z = (θ, θ̂₁, θ̂₂, y).

With the score s = θᵀa, a row's loss is

    w (s − θ̂)² + 2 (1 + y) σ w s − p (1 − p) y²

where (w, σ, θ̂) is (1 − p, −1, θ̂₁) for a positive row and (p, +1, θ̂₂) for a negative one.
"""

import numpy as np

from libc.stdint cimport int64_t

from .loss cimport CHUNK, Loss
from .sparse cimport LANES, Sparse, add_row, add_row_lanes, dot, dot_lanes, load_lanes, view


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

    cdef void compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double* gradients,
    ) noexcept:
        cdef Sparse rows = self.rows
        cdef const double* tail = z + self.width
        cdef int64_t i, row, first = self.first_row[agent]
        cdef int kind
        for i in range(count):
            row = first + samples[i]
            kind = self.negative[row]
            (<Slopes*>gradients)[i] = row_slopes(
                self.classes[kind], dot(rows, row, z), tail[kind], tail[2]
            )

    cdef void add_compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* gradients, double weight, double* out,
    ) noexcept:
        cdef Sparse rows = self.rows
        cdef double* tail = out + self.width
        cdef int64_t i, row, first = self.first_row[agent]
        cdef Slopes slopes
        for i in range(count):
            row, slopes = first + samples[i], (<const Slopes*>gradients)[i]
            add_row(rows, row, weight * slopes.score, out)
            tail[self.negative[row]] += weight * slopes.centre
            tail[2] += weight * slopes.y

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        cdef double[3 * CHUNK] gradients
        cdef Py_ssize_t size
        while count:
            size = min(count, CHUNK)
            self.compact(agent, samples, size, z, gradients)
            self.add_compact(agent, samples, size, gradients, weight, out)
            samples, count = samples + size, count - size

    def evaluate(self, const double[:, ::1] points):
        """(points, agents, dim + 1): each agent's full gradient, then its loss, at each point."""
        cdef Py_ssize_t count = points.shape[0], lanes = LANES if count > 1 else 1
        cdef Py_ssize_t first = 0, agent, lane, j
        cdef double[:, :, ::1] means = np.empty((count, self.agents, self.dim + 1))
        cdef double[:, ::1] z = np.empty((self.dim, lanes))
        cdef double[:, ::1] sums = np.empty((self.dim + 1, lanes))
        cdef double share
        while first < count:
            load_lanes(points, first, z)
            for agent in range(self.agents):
                sums[...] = 0
                if lanes == 1:  # a constant lane count lets the compiler unroll each call
                    sum_shard(self, agent, &z[0, 0], &sums[0, 0], 1)
                else:
                    sum_shard(self, agent, &z[0, 0], &sums[0, 0], LANES)
                share = 1.0 / (self.first_row[agent + 1] - self.first_row[agent])
                for lane in range(min(lanes, count - first)):
                    for j in range(self.dim + 1):
                        means[first + lane, agent, j] = share * sums[j, lane]
            first += lanes
        return means.base


cdef inline void sum_shard(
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
        cdef Py_ssize_t agent, j, dim = self.z.shape[1]
        cdef double twice = 2 * self.penalty, bend
        cdef double* out
        cdef const double* g
        cdef const double* z
        for agent in range(self.z.shape[0]):
            out, g, z = &self.out[agent, 0], &self.g[agent, 0], &self.z[agent, 0]
            for j in range(dim - 3):
                bend = 1 + z[j] * z[j]
                out[j] = g[j] + twice * z[j] / (bend * bend)
            for j in range(dim - 3, dim):
                out[j] = g[j]
