"""Linear maps on a stack of vectors of shape (vector, agent, coordinate)."""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy

# Coordinates handled at a time, so that each vector comes from memory only once.
cdef enum:
    STRIP = 512


cdef class Combination:
    """When called, sets each target vector to a combination of the old vectors, all at once.

    Target i takes terms `starts[i]` to `starts[i + 1]`. A term is a source vector and two
    factors: one for the first `dim_x` coordinates and one for the rest.
    """

    cdef double[:, :, ::1] stack
    cdef double[:, ::1] factors, strips
    cdef int64_t[::1] targets, starts, sources
    cdef Py_ssize_t dim_x
    cdef double bound

    def __init__(self, stack, dim_x, targets, starts, sources, factors, bound):
        self.stack, self.dim_x, self.bound = stack, dim_x, bound
        self.targets, self.starts, self.sources, self.factors = targets, starts, sources, factors
        self.strips = np.empty((len(targets), STRIP))

    def __call__(self):
        """Whether the first target is finite and within the bound."""
        cdef Py_ssize_t agent, start, stop, dim = self.stack.shape[2]
        cdef bint within = True
        for agent in range(self.stack.shape[1]):
            start = 0
            while start < dim:
                stop = min(start + STRIP, self.dim_x if start < self.dim_x else dim)
                within &= self.combine(agent, start, stop - start)
                start = stop
        return within

    cdef bint combine(self, Py_ssize_t agent, Py_ssize_t start, Py_ssize_t size) noexcept:
        cdef Py_ssize_t i, j, term, side = start >= self.dim_x
        cdef double factor, bound = self.bound, outside = 0
        cdef double* strip
        cdef const double* source
        for i in range(self.targets.shape[0]):
            strip = &self.strips[i, 0]
            for term in range(self.starts[i], self.starts[i + 1]):
                source = &self.stack[self.sources[term], agent, start]
                factor = self.factors[term, side]
                if term == self.starts[i]:
                    for j in range(size):
                        strip[j] = factor * source[j]
                else:
                    for j in range(size):
                        strip[j] += factor * source[j]
        for i in range(self.targets.shape[0]):
            strip = &self.strips[i, 0]
            memcpy(&self.stack[self.targets[i], agent, start], strip, size * sizeof(double))
        strip = &self.strips[0, 0]
        for j in range(size):
            outside = outside if fabs(strip[j]) <= bound else 1
        return outside == 0


cdef class WeightedSum:
    """Multiplies some vectors of the stack by W, given other ranks' agents in the inbox.

    Agent k's neighbours are `slots[starts[k]:starts[k + 1]]`, in agent order. A slot is an agent
    of this block or, past those, a place in the inbox.
    """

    cdef readonly object outbox, inbox
    cdef double[:, :, ::1] stack, _outbox, _inbox
    cdef const int64_t[::1] sources, targets, starts, slots, sent
    cdef const double[::1] weights

    def __init__(self, stack, sources, targets, starts, slots, weights, sent, received):
        self.stack, self.sources, self.targets = stack, sources, targets
        self.starts, self.slots, self.weights, self.sent = starts, slots, weights, sent
        self._outbox = self.outbox = np.zeros((len(sent), len(sources), stack.shape[2]))
        self._inbox = self.inbox = np.zeros((received, len(sources), stack.shape[2]))

    def pack(self):
        cdef Py_ssize_t place, i
        for place in range(self.sent.shape[0]):
            for i in range(self.sources.shape[0]):
                memcpy(
                    &self._outbox[place, i, 0],
                    &self.stack[self.sources[i], self.sent[place], 0],
                    self.stack.shape[2] * sizeof(double),
                )

    def add_up(self):
        cdef Py_ssize_t i, agent, start, dim = self.stack.shape[2]
        for i in range(self.sources.shape[0]):
            for agent in range(self.stack.shape[1]):
                start = 0
                while start < dim:
                    self.add_strip(i, agent, start, min(STRIP, dim - start))
                    start += STRIP

    cdef void add_strip(
        self, Py_ssize_t i, Py_ssize_t agent, Py_ssize_t start, Py_ssize_t size
    ) noexcept:
        # As vₖ + Σ wₖⱼ (vⱼ − vₖ): exact at consensus, however the weights were rounded.
        cdef Py_ssize_t edge, slot, j, agents = self.stack.shape[1]
        cdef const double* own = &self.stack[self.sources[i], agent, start]
        cdef double* out = &self.stack[self.targets[i], agent, start]
        cdef const double* other
        cdef double weight
        memcpy(out, own, size * sizeof(double))
        for edge in range(self.starts[agent], self.starts[agent + 1]):
            slot, weight = self.slots[edge], self.weights[edge]
            if slot < agents:
                other = &self.stack[self.sources[i], slot, start]
            else:
                other = &self._inbox[slot - agents, i, start]
            for j in range(size):
                out[j] += weight * (other[j] - own[j])


def add_in_order(double[:, ::1] total, const double[:, :, ::1] parts):
    """total += parts summed over their middle axis, strictly one after another."""
    cdef Py_ssize_t point, agent, j
    for point in range(parts.shape[0]):
        for agent in range(parts.shape[1]):
            for j in range(parts.shape[2]):
                total[point, j] += parts[point, agent, j]
