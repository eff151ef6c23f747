"""Linear maps on a stack of vectors of shape (vector, agent, coordinate)."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .blocks cimport Block, Real, any_outside, is_single, place, row_bytes, sound_block
from .processor cimport prefetch, wide_void

# Each map visits a strip of all its vectors at a time, so that they stream from memory once and
# side by side. Its loops are plain, for the compiler to fit to each processor's registers.
cdef enum:
    STRIP = 1024  # bytes
    AHEAD = 2048  # bytes to prefetch by, as the processor stops at the end of a page
    LINE = 64


cdef struct Term:
    int64_t offset  # of its vector in the stack, in bytes
    double factor


cdef inline void fetch_ahead(const void* strip) noexcept:
    cdef Py_ssize_t line
    for line in range(STRIP // LINE):
        prefetch(<char*>strip + AHEAD + line * LINE)


cdef Block rows_of(array) except *:
    """With a row for each place along the first two axes."""
    return sound_block(array.reshape(-1, array.shape[2]))


@cython.final
cdef class Combination:
    """When called, sets each target vector to a combination of the old vectors, all at once.

    Target i takes terms `starts[i]` to `starts[i + 1]`. A term is a source vector and two
    factors: one for the first `dim_x` coordinates and one for the rest. A source that is
    `windowed` holds only the coordinates of the current call, from its place 0 on.
    """

    cdef object kept
    cdef Block stack
    cdef double[:, ::1] results
    cdef int64_t[::1] targets, starts, offsets, windowed
    cdef Term[:, ::1] terms
    cdef Py_ssize_t agents, dim_x
    cdef double bound

    def __init__(self, stack, dim_x, targets, starts, sources, factors, windowed, bound):
        self.kept, self.stack, self.agents = stack, rows_of(stack), stack.shape[1]
        self.dim_x, self.bound = dim_x, bound
        self.targets, self.starts = targets * stack[0].nbytes, starts
        self.results = np.empty((len(targets), STRIP // sizeof(double)))
        self.terms = np.empty((2, len(sources)), [("offset", np.int64), ("factor", np.float64)])
        self.terms.base["factor"] = factors.T
        self.offsets = sources * stack[0].nbytes
        self.windowed = windowed.astype(np.int64) * stack.itemsize

    def __call__(self, Py_ssize_t low, Py_ssize_t high):
        """On those coordinates. Returns whether the first target is within the bound there."""
        cdef Py_ssize_t k, agent, start, stop, most = STRIP // self.stack.itemsize
        cdef bint outside = False, in_y
        cdef char* origin
        for k in range(self.offsets.shape[0]):
            self.terms[0, k].offset = self.offsets[k] - low * self.windowed[k]
            self.terms[1, k].offset = self.terms[0, k].offset
        for agent in range(self.agents):
            start = low
            while start < high:
                in_y, origin = start >= self.dim_x, place(self.stack, agent, start)
                stop = min(start + most, high, high if in_y else self.dim_x)
                if is_single(self.stack):
                    combine(self, <float*>origin, stop - start, in_y, &outside)
                else:
                    combine(self, <double*>origin, stop - start, in_y, &outside)
                start = stop
        return not outside


cdef wide_void combine(
    Combination self, Real* origin, Py_ssize_t size, bint in_y, bint* outside
) noexcept:
    cdef const Term* terms = &self.terms[<int>in_y, 0]
    cdef Py_ssize_t i, j, k, count = self.targets.shape[0]
    cdef Real* total
    cdef const Real* vector
    cdef Real factor
    for i in range(count):
        total = <Real*>&self.results[i, 0]
        for k in range(self.starts[i], self.starts[i + 1]):
            factor, vector = terms[k].factor, <Real*>(<char*>origin + terms[k].offset)
            fetch_ahead(vector)
            if k == self.starts[i]:
                for j in range(size):
                    total[j] = factor * vector[j]
            else:
                for j in range(size):
                    total[j] += factor * vector[j]
    for i in range(count):
        memcpy(<char*>origin + self.targets[i], &self.results[i, 0], size * sizeof(Real))
    outside[0] |= any_outside(<Real*>&self.results[0, 0], size, self.bound)


@cython.final
cdef class WeightedSum:
    """Multiplies some vectors of the stack by W, given other ranks' agents in the inbox.

    Agent k's neighbours are `slots[starts[k]:starts[k + 1]]`, in agent order. A slot is an agent
    of this block or, past those, a place in the inbox. The boxes hold `width` coordinates of each
    vector, from where `pack` last began.
    """

    cdef readonly object outbox, inbox
    cdef object kept
    cdef Block stack, leaving, arrived
    cdef Py_ssize_t agents, first
    cdef const int64_t[::1] sources, targets  # their first rows in the stack
    cdef const int64_t[::1] starts, slots, sent
    cdef const double[::1] weights

    def __init__(self, stack, sources, targets, starts, slots, weights, sent, received, width):
        self.kept, self.stack, self.agents = stack, rows_of(stack), stack.shape[1]
        self.sources, self.targets = sources * self.agents, targets * self.agents
        self.starts, self.slots, self.weights, self.sent = starts, slots, weights, sent
        self.outbox = np.zeros((len(sent), len(sources), width), stack.dtype)
        self.inbox = np.zeros((received, len(sources), width), stack.dtype)
        self.leaving, self.arrived = rows_of(self.outbox), rows_of(self.inbox)

    def pack(self, Py_ssize_t first=0):
        cdef Py_ssize_t parcel, i, count = self.sources.shape[0]
        self.first = first
        for parcel in range(self.sent.shape[0]):
            for i in range(count):
                memcpy(
                    place(self.leaving, parcel * count + i, 0),
                    place(self.stack, self.sources[i] + self.sent[parcel], first),
                    row_bytes(self.leaving),
                )

    def add_up(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t at=0):
        """Puts those coordinates of the results into the targets, from their place `at` on."""
        cdef Py_ssize_t i, agent, start, size, most = STRIP // self.stack.itemsize
        cdef char* out
        for i in range(self.sources.shape[0]):
            for agent in range(self.agents):
                start = low
                while start < high:
                    size = min(most, high - start)
                    out = place(self.stack, self.targets[i] + agent, at + start - low)
                    if is_single(self.stack):
                        mix(self, i, agent, start, size, <float*>out)
                    else:
                        mix(self, i, agent, start, size, <double*>out)
                    start += size


cdef wide_void mix(
    WeightedSum self, Py_ssize_t i, Py_ssize_t agent, Py_ssize_t start, Py_ssize_t size, Real* out
) noexcept:
    # As vₖ + Σ wₖⱼ (vⱼ − vₖ): exact at consensus, however the weights were rounded.
    cdef Py_ssize_t edge, slot, j, first = self.starts[agent], last = self.starts[agent + 1]
    cdef const Real* own = <Real*>place(self.stack, self.sources[i] + agent, start)
    cdef const Real* other
    cdef Real weight
    fetch_ahead(own)
    for edge in range(first, last):
        weight, slot = self.weights[edge], self.slots[edge]
        if slot < self.agents:
            other = <Real*>place(self.stack, self.sources[i] + slot, start)
        else:
            slot = (slot - self.agents) * self.sources.shape[0] + i
            other = <Real*>place(self.arrived, slot, start - self.first)
        fetch_ahead(other)
        if edge == first:
            for j in range(size):
                out[j] = own[j] + weight * (other[j] - own[j])
        else:
            for j in range(size):
                out[j] += weight * (other[j] - own[j])
    if first == last:
        memcpy(out, own, size * sizeof(Real))


def add_in_order(double[:, ::1] total, const double[:, :, ::1] parts):
    """total += parts summed over their middle axis, strictly one after another."""
    cdef Py_ssize_t point, agent, j
    for point in range(parts.shape[0]):
        for agent in range(parts.shape[1]):
            for j in range(parts.shape[2]):
                total[point, j] += parts[point, agent, j]
