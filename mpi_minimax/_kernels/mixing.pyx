"""Mixing over a table of rows: this rank's agents first, and then those that it hears from.

Agent k's neighbours are the rows `slots[starts[k]:starts[k + 1]]`, in agent order.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from .bits cimport next_bits, next_uniform, substream
from .blocks cimport Block, Real, block_of, is_single, place, row_bytes, sound_block
from .processor cimport wide_void

cdef object empty = np.empty

cdef enum:
    STRIP = 1024


@cython.final
cdef class Load:
    """When called, lays arrays side by side in the table, and copies rows `sent` to the outbox."""

    cdef object kept, dtype
    cdef Block table, outbox
    cdef const int64_t[::1] starts, sent
    cdef Py_ssize_t agents

    def __init__(self, table, agents, starts, sent, outbox):
        self.kept, self.dtype = (table, outbox), table.dtype
        self.table, self.outbox = sound_block(table), sound_block(outbox)
        self.agents, self.starts, self.sent = agents, starts, sent

    def __call__(self, arrays):
        cdef Block block, table = self.table
        cdef Py_ssize_t i, agent, width
        for i in range(self.starts.shape[0] - 1):
            array, width = arrays[i], self.starts[i + 1] - self.starts[i]
            block = block_of(array)
            if block.itemsize != table.itemsize:
                array = np.ascontiguousarray(array, self.dtype)
                block = block_of(array)
            if block.rows != self.agents or block.columns != width:
                raise ValueError(f"a message must have the shape {(self.agents, width)}")
            for agent in range(self.agents):
                memcpy(
                    place(table, agent, self.starts[i]), place(block, agent, 0), row_bytes(block)
                )
        for i in range(self.sent.shape[0]):
            memcpy(place(self.outbox, i, 0), place(table, self.sent[i], 0), row_bytes(table))


@cython.final
cdef class Sum:
    """When called, returns bₖ + Σ wₖⱼ (uⱼ − uₖ) + surplusₖ uₖ, over some columns u of the table.

    b is u unless it is given. The weights and the surplus may change between calls.
    """

    cdef object kept, dtype
    cdef Block table
    cdef const int64_t[::1] starts, slots
    cdef const double[::1] weights, surplus
    cdef Py_ssize_t low, width
    cdef tuple shape

    def __init__(self, table, low, high, starts, slots, weights, surplus):
        self.kept, self.dtype, self.table = table, table.dtype, sound_block(table)
        self.low, self.width = low, high - low
        self.starts, self.slots, self.weights, self.surplus = starts, slots, weights, surplus
        self.shape = len(surplus), high - low

    def __call__(self, base=None):
        result = empty(self.shape, self.dtype) if base is None else base.astype(self.dtype, "C")
        cdef Block out = block_of(result)
        cdef Py_ssize_t agent, start
        for agent in range(out.rows):
            for start in range(0, self.width, STRIP):
                if is_single(out):
                    add_strip(self, agent, start, <float*>place(out, agent, start), base is None)
                else:
                    add_strip(self, agent, start, <double*>place(out, agent, start), base is None)
        return result


cdef wide_void add_strip(
    Sum self, Py_ssize_t agent, Py_ssize_t start, Real* out, bint from_own
) noexcept:
    cdef Py_ssize_t link, j, size = min(STRIP, self.width - start)
    cdef const Real* own = <Real*>place(self.table, agent, self.low + start)
    cdef const Real* other
    cdef Real weight
    if from_own:
        memcpy(out, own, size * sizeof(Real))
    for link in range(self.starts[agent], self.starts[agent + 1]):
        weight = self.weights[link]
        other = <Real*>place(self.table, self.slots[link], self.low + start)
        if weight != 0:  # the row of a silent neighbour is stale
            for j in range(size):
                out[j] += weight * (other[j] - own[j])
    weight = self.surplus[agent]
    if weight != 0:
        for j in range(size):
            out[j] += weight * own[j]


def add_growth(
    out,
    table,
    Py_ssize_t low,
    seen,
    const int64_t[::1] starts,
    const int64_t[::1] slots,
    const double[::1] weights,
):
    """Adds each weight times the growth of that neighbour's total since it was last `seen`."""
    cdef Block sums = sound_block(out), totals = sound_block(table), lasts = sound_block(seen)
    if not sums.itemsize == totals.itemsize == lasts.itemsize:
        raise TypeError("running totals must be in one precision")
    cdef Py_ssize_t agent, link, width = sums.columns
    cdef char* own
    cdef char* total
    cdef char* last
    for agent in range(sums.rows):
        for link in range(starts[agent], starts[agent + 1]):
            if weights[link] == 0:
                continue
            own, total = place(sums, agent, 0), place(totals, slots[link], low)
            last = place(lasts, agent, (link - starts[agent]) * width)
            if is_single(sums):
                grow(<float*>own, <float*>total, <float*>last, width, weights[link])
            else:
                grow(<double*>own, <double*>total, <double*>last, width, weights[link])


cdef void grow(Real* out, const Real* total, Real* last, Py_ssize_t size, double weight) noexcept:
    cdef Py_ssize_t j
    for j in range(size):
        out[j] += <Real>weight * (total[j] - last[j])
        last[j] = total[j]


def key_of(uint64_t key, uint64_t first, uint64_t second):
    return substream(substream(key, first), second)


def survivors(uint64_t key, const int64_t[::1] links, double loss):
    """For each link's number, false with probability `loss`."""
    result = empty(links.shape[0], bool)
    cdef uint8_t[::1] kept = result.view(np.uint8)
    cdef uint64_t state
    cdef Py_ssize_t i
    for i in range(links.shape[0]):
        state = substream(key, links[i])
        kept[i] = next_uniform(&state) >= loss
    return result


def matching(uint64_t key, const int64_t[::1] starts, const int64_t[::1] neighbours):
    """Each agent's partner, or -1. In a random order, each takes a random free neighbour."""
    cdef Py_ssize_t i, j, agent, free, agents = starts.shape[0] - 1
    result = np.full(agents, -1, np.int64)
    cdef int64_t[::1] partner = result, order = np.arange(agents), choices = empty(agents, np.int64)
    for i in range(agents):
        j = i + next_bits(&key) % (agents - i)
        agent, order[j] = order[j], order[i]
        if partner[agent] >= 0:
            continue
        free = 0
        for j in range(starts[agent], starts[agent + 1]):
            choices[free] = neighbours[j]
            free += partner[neighbours[j]] < 0
        if free:
            partner[agent] = choices[next_bits(&key) % free]
            partner[partner[agent]] = agent
    return result
