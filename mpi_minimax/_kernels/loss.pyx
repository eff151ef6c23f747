"""What an estimator may ask of a problem: gradients on samples."""

import numpy as np

from libc.string cimport memset

from .sampling cimport Batch


cdef class Loss:
    """The per-sample losses of a block of agents. A subclass must define `add_sum`.

    One whose sample gradients are linear in a few numbers also overrides `compact` and
    `add_compact`, and a table of its gradients then holds `compact_dim` numbers a row. Both
    work on two vectors at once, which reads each row once instead of twice.
    """

    def __init__(self, agents, dim, compact_dim=None):
        self.agents, self.dim, self.compact_dim = agents, dim, compact_dim or dim

    def get_ready(self):
        """Does now what the first gradient would otherwise wait for. `check` takes none."""

    def add_gradient(
        self, double[:, ::1] out, const double[:, ::1] z, Batch batch not None, double weight=1
    ):
        """out += weight G(z; batch), agent by agent."""
        cdef Py_ssize_t agent, count
        for agent in range(self.agents):
            count = batch.count(agent)
            if agent + 1 < self.agents:
                self.expect(agent + 1, batch.of(agent + 1), batch.count(agent + 1))
            self.add_sum(
                agent, batch.of(agent), count, &z[agent, 0], weight / count, &out[agent, 0]
            )
            self.evaluations += count

    def add_weighted(
        self, double[:, ::1] out, const double[:, ::1] z, Batch batch not None,
        const double[::1] weights,
    ):
        """With a weight for each agent. One whose weight is 0 takes no gradient."""
        cdef Py_ssize_t agent, count
        for agent in range(self.agents):
            if weights[agent]:
                count = batch.count(agent)
                self.add_sum(
                    agent, batch.of(agent), count, &z[agent, 0], weights[agent] / count,
                    &out[agent, 0],
                )
                self.evaluations += count

    cdef void expect(self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count) noexcept:
        """These samples follow the next call's, and may be fetched from memory during it."""

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        """out += weight × the sum of the samples' gradients at z."""
        raise NotImplementedError

    cdef void compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count, Gradients a, Gradients b
    ) noexcept:
        """Each sample's gradient at `a.vector`, and at `b.vector` unless that is NULL."""
        cdef Py_ssize_t i, dim = self.dim
        memset(a.compact, 0, count * dim * sizeof(double))
        memset(b.compact, 0, count * dim * sizeof(double))
        for i in range(count):
            self.add_sum(agent, samples + i, 1, a.vector, 1, a.compact + i * dim)
            if b.vector != NULL:
                self.add_sum(agent, samples + i, 1, b.vector, 1, b.compact + i * dim)

    cdef void add_compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count, Gradients a, Gradients b
    ) noexcept:
        """Adds to each vector the sum of its gradients: any linear mix of what `compact` gave."""
        cdef Py_ssize_t i, j, dim = self.dim
        for i in range(count):
            for j in range(dim):
                a.vector[j] += a.compact[i * dim + j]
                b.vector[j] += b.compact[i * dim + j]


cdef class PythonLoss(Loss):
    """A loss in either precision, from a Python function that never raises.

    `add_mean(agent, z, samples, weight, out)` adds weight × the samples' mean gradient at z to
    `out`. Its arrays are the caller's own rows, so it must change only `out`.
    """

    cdef object add_mean

    def __init__(self, agents, dim, add_mean):
        super().__init__(agents, dim)
        self.add_mean = add_mean

    def add_gradient(self, out, z, Batch batch not None, double weight=1):
        cdef Py_ssize_t agent
        for agent in range(self.agents):
            self.add_row(agent, out, z, batch, weight)

    def add_weighted(self, out, z, Batch batch not None, const double[::1] weights):
        cdef Py_ssize_t agent
        for agent in range(self.agents):
            if weights[agent]:
                self.add_row(agent, out, z, batch, weights[agent])

    cdef add_row(self, Py_ssize_t agent, out, z, Batch batch, double weight):
        cdef Py_ssize_t count = batch.count(agent), first = batch._starts[agent]
        # The weight is rounded as by way of `add_sum`, on which stored runs' bits depend.
        weight = weight / count * count
        self.add_mean(agent, z[agent], batch.samples[first : first + count], weight, out[agent])
        self.evaluations += count

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept:
        cdef Py_ssize_t j
        cdef double[::1] point = np.empty(self.dim), total = np.empty(self.dim)
        cdef int64_t[::1] batch = np.empty(count, np.int64)
        for j in range(self.dim):
            point[j], total[j] = z[j], out[j]
        for j in range(count):
            batch[j] = samples[j]
        self.add_mean(agent, point.base, batch.base, weight * count, total.base)
        for j in range(self.dim):
            out[j] = total[j]
