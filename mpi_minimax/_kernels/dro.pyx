"""Logistic regression weighted by y. Agent k's row i, with the label b, has the loss

    share_k y_j log(1 + exp(−b xᵀa))

where j is the row's group: its agent, or itself. x may end in an intercept.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t

from .logistic cimport logistic
from .loss cimport Gradients, Loss
from .processor cimport LANES, wide_void
from .sparse cimport (
    Sparse, add_row, add_row_lanes, add_row_twice, dot_lanes, dot_twice, dots, empty_lanes,
    load_lanes, prefetch_rows, view,
)

# Margins that go through the logistic function at a time.
cdef enum:
    CHUNK = 128


cdef struct Slopes:
    double score, y  # the gradient in x is `score` times the row


cdef struct Chunk:
    double[CHUNK] margins, losses, slopes


cdef wide_void fill(Chunk* chunk, Py_ssize_t count) noexcept:
    logistic(chunk.margins, chunk.losses, chunk.slopes, count)


@cython.final
cdef class LogisticRows:
    """The labelled rows of a block of agents."""

    cdef object owner
    cdef Sparse rows
    cdef const int64_t[::1] first_row
    cdef const double[::1] labels
    cdef Py_ssize_t width
    cdef bint intercept

    def __init__(self, rows, labels, first_row, intercept):
        self.owner, self.rows, self.width = rows, view(rows), rows.width
        self.labels, self.first_row, self.intercept = labels, first_row, intercept

    cdef inline double margin(self, int64_t row, double product, const double* x) noexcept:
        return self.labels[row] * (product + x[self.width] if self.intercept else product)

    def sums(
        self,
        const double[:, ::1] points,
        bint gradients,
        const double[:, :] weights=None,
        double[:, :] losses=None,
    ):
        """(points, agents, n): over each agent's rows, the sum of the gradients in x if they are
        wanted, of the losses, and of the right answers.

        `weights` multiplies the gradients and `losses` takes each row's; both are (points, rows).
        """
        cdef Py_ssize_t count = points.shape[0], lanes = LANES if count > 1 else 1
        cdef Py_ssize_t agents = self.first_row.shape[0] - 1, dim = self.width + self.intercept
        cdef Py_ssize_t skipped = 0 if gradients else dim, first = 0, agent, lane, j
        cdef double[:, :, ::1] found = np.empty((count, agents, dim + 2 - skipped))
        cdef double[:, ::1] x = empty_lanes(dim, lanes), sums = empty_lanes(dim + 2, lanes)
        cdef Pass task = Pass(&x[0, 0], &sums[0, 0], gradients, NULL, NULL, 0, 0, 0)
        while first < count:
            load_lanes(points, first, x)
            task.used = min(lanes, count - first)
            if weights is not None:
                task.weights, task.weights_stride = &weights[first, 0], weights.strides[0] // 8
            if losses is not None:
                task.losses, task.losses_stride = &losses[first, 0], losses.strides[0] // 8
            for agent in range(agents):
                sums[...] = 0
                sum_shard(self, agent, task, lanes)
                for lane in range(task.used):
                    for j in range(skipped, dim + 2):
                        found[first + lane, agent, j - skipped] = sums[j, lane]
            first += lanes
        return found.base


# One visit to the rows, for up to LANES points.
cdef struct Pass:
    const double* x
    double* sums
    bint gradients
    const double* weights
    double* losses
    Py_ssize_t weights_stride, losses_stride, used


cdef wide_void sum_shard(LogisticRows data, Py_ssize_t agent, Pass task, int lanes) noexcept:
    if lanes == 1:  # a constant lane count lets the compiler turn each loop into one instruction
        sum_lanes(data, agent, task, 1)
    else:
        sum_lanes(data, agent, task, LANES)


cdef inline void sum_lanes(LogisticRows data, Py_ssize_t agent, Pass task, int lanes) noexcept:
    cdef Sparse rows = data.rows
    cdef Chunk chunk
    cdef double[LANES] shifts, factors, in_shift, loss, right
    cdef int64_t row, first = data.first_row[agent], end = data.first_row[agent + 1]
    cdef Py_ssize_t i, size, at, lane, dim = data.width + data.intercept
    cdef double label
    for lane in range(lanes):
        shifts[lane] = task.x[data.width * lanes + lane] if data.intercept else 0
        in_shift[lane] = loss[lane] = right[lane] = 0
    while first < end:
        size = min(end - first, CHUNK // lanes)
        for i in range(size):
            dot_lanes(rows, first + i, task.x, factors, lanes)
            label = data.labels[first + i]
            for lane in range(lanes):
                chunk.margins[i * lanes + lane] = label * (factors[lane] + shifts[lane])
        logistic(chunk.margins, chunk.losses, chunk.slopes, size * lanes)
        for i in range(size):
            row, at, label = first + i, i * lanes, data.labels[first + i]
            for lane in range(lanes):
                loss[lane] += chunk.losses[at + lane]
                right[lane] += (chunk.margins[at + lane] > 0) + (chunk.margins[at + lane] >= 0)
                factors[lane] = label * chunk.slopes[at + lane]
            for lane in range(task.used if task.losses != NULL else 0):
                task.losses[lane * task.losses_stride + row] = chunk.losses[at + lane]
            if task.gradients:
                for lane in range(task.used if task.weights != NULL else 0):
                    factors[lane] *= task.weights[lane * task.weights_stride + row]
                for lane in range(lanes):
                    in_shift[lane] += factors[lane]
                add_row_lanes(rows, row, factors, task.sums, lanes)
        first += size
    for lane in range(lanes):
        if data.intercept:
            task.sums[data.width * lanes + lane] = in_shift[lane]
        task.sums[dim * lanes + lane] = loss[lane]
        task.sums[(dim + 1) * lanes + lane] = right[lane] / 2  # a score of zero is half right


@cython.final
cdef class DroLoss(Loss):
    cdef LogisticRows data
    cdef const int64_t[::1] first_group  # of each agent, as a place in z
    cdef const double[::1] shares
    cdef Py_ssize_t by_rows

    def __init__(self, LogisticRows data, dim, first_group, shares, by_rows):
        super().__init__(len(shares), dim, 2)
        self.data, self.first_group, self.shares, self.by_rows = data, first_group, shares, by_rows

    cdef inline Slopes slopes(
        self, Py_ssize_t agent, int64_t sample, Chunk* chunk, Py_ssize_t i, const double* z
    ) noexcept:
        cdef double share = self.shares[agent]
        cdef double label = self.data.labels[self.data.first_row[agent] + sample]
        cdef double y = z[self.first_group[agent] + self.by_rows * sample]
        return Slopes(share * y * label * chunk.slopes[i], share * chunk.losses[i])

    cdef inline void add_tail(
        self, Py_ssize_t agent, int64_t sample, Slopes slopes, double* out
    ) noexcept:
        if self.data.intercept:
            out[self.data.width] += slopes.score
        out[self.first_group[agent] + self.by_rows * sample] += slopes.y

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        cdef Sparse rows = self.data.rows
        cdef int64_t i, size, first = self.data.first_row[agent]
        cdef double[CHUNK] products
        cdef Chunk chunk
        cdef Slopes found
        while count:
            size = min(count, CHUNK)
            dots(rows, first, samples, size, z, products)
            for i in range(size):
                chunk.margins[i] = self.data.margin(first + samples[i], products[i], z)
            fill(&chunk, size)
            for i in range(size):
                found = self.slopes(agent, samples[i], &chunk, i, z)
                found = Slopes(weight * found.score, weight * found.y)
                add_row(rows, first + samples[i], found.score, out)
                self.add_tail(agent, samples[i], found, out)
            samples, count = samples + size, count - size

    cdef void compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count, Gradients a, Gradients b
    ) noexcept:
        cdef Sparse rows = self.data.rows
        cdef const double* other = a.vector if b.vector == NULL else b.vector
        cdef int64_t i, row, size, done = 0, first = self.data.first_row[agent]
        cdef double product, other_product
        cdef Chunk chunk
        prefetch_rows(rows, first, samples, count)
        while done < count:
            size = min(count - done, CHUNK // 2)
            for i in range(size):
                row = first + samples[done + i]
                product, other_product = dot_twice(rows, row, a.vector, other)
                chunk.margins[i] = self.data.margin(row, product, a.vector)
                chunk.margins[size + i] = self.data.margin(row, other_product, other)
            fill(&chunk, 2 * size)
            for i in range(size):
                row = samples[done + i]
                (<Slopes*>a.compact)[done + i] = self.slopes(agent, row, &chunk, i, a.vector)
                (<Slopes*>b.compact)[done + i] = self.slopes(agent, row, &chunk, size + i, other)
            done += size

    cdef void add_compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count, Gradients a, Gradients b
    ) noexcept:
        cdef Sparse rows = self.data.rows
        cdef int64_t i, first = self.data.first_row[agent]
        cdef Slopes to_a, to_b
        for i in range(count):
            to_a, to_b = (<Slopes*>a.compact)[i], (<Slopes*>b.compact)[i]
            add_row_twice(rows, first + samples[i], to_a.score, a.vector, to_b.score, b.vector)
            self.add_tail(agent, samples[i], to_a, a.vector)
            self.add_tail(agent, samples[i], to_b, b.vector)
