"""Mixing over a table of rows: this rank's agents first, and then those that it hears from.

Agent k's neighbours are the rows `slots[starts[k]:starts[k + 1]]`, in agent order.
"""

import numpy as np

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .blocks cimport Block, Real, block_of, is_single, place, row_bytes, sound_block
from .processor cimport wide_void

cdef object empty = np.empty

cdef enum:
    STRIP = 1024


@cython.final
cdef class Load:
    """When called, lays arrays side by side in the table, and copies rows `sent` to the outbox.

    In between, the `totals` replace their arrays.
    """

    cdef object kept, dtype
    cdef list totals
    cdef Block table, outbox
    cdef const int64_t[::1] starts, sent
    cdef Py_ssize_t agents

    def __init__(self, table, agents, starts, sent, outbox, totals):
        self.kept, self.dtype, self.totals = (table, outbox), table.dtype, totals
        self.table, self.outbox = sound_block(table), sound_block(outbox)
        self.agents, self.starts, self.sent = agents, starts, sent

    def __call__(self, arrays):
        cdef Block block, table = self.table
        cdef RunningTotal total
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
        for total in self.totals:
            total.grow()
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


@cython.final
cdef class RunningTotal:
    """A `Sum` that keeps the sum over agents where messages are lost.

    Each agent's total of all its values so far travels in place of the value, so that a lost share
    arrives later. `seen` has the total that each link last brought, side by side for an agent.
    """

    cdef object kept, dtype, result
    cdef Block table, total, seen
    cdef const int64_t[::1] starts, slots
    cdef const double[::1] weights, given_away
    cdef Py_ssize_t low

    def __init__(self, table, low, total, seen, starts, slots, weights, given_away):
        self.kept, self.dtype, self.low = (table, total, seen), table.dtype, low
        self.table = sound_block(table)
        self.total, self.seen = sound_block(total), sound_block(seen)
        self.starts, self.slots, self.weights, self.given_away = starts, slots, weights, given_away

    cdef grow(self):
        """Replaces the agents' own values in the table by their new totals."""
        self.result = empty((self.total.rows, self.total.columns), self.dtype)
        cdef Block out = block_of(self.result)
        cdef Py_ssize_t agent
        for agent in range(out.rows):
            if is_single(out):
                give(self, agent, <float*>place(out, agent, 0))
            else:
                give(self, agent, <double*>place(out, agent, 0))

    def __call__(self):
        cdef Block out = block_of(self.result)
        cdef Py_ssize_t agent
        for agent in range(out.rows):
            if is_single(out):
                receive(self, agent, <float*>place(out, agent, 0))
            else:
                receive(self, agent, <double*>place(out, agent, 0))
        return self.result


cdef void give(RunningTotal self, Py_ssize_t agent, Real* out) noexcept:
    cdef Real* value = <Real*>place(self.table, agent, self.low)
    cdef Real* total = <Real*>place(self.total, agent, 0)
    cdef Real grown, share = self.given_away[agent]
    cdef Py_ssize_t j
    for j in range(self.total.columns):
        grown = total[j] + value[j]
        # The growth as it was rounded, which is what the neighbours get.
        out[j] = value[j] - share * (grown - total[j])
        value[j] = total[j] = grown


cdef void receive(RunningTotal self, Py_ssize_t agent, Real* out) noexcept:
    cdef Py_ssize_t link, j, width = self.total.columns
    cdef const Real* total
    cdef Real* last
    cdef Real weight
    for link in range(self.starts[agent], self.starts[agent + 1]):
        if self.weights[link] == 0:
            continue
        weight, total = self.weights[link], <Real*>place(self.table, self.slots[link], self.low)
        last = <Real*>place(self.seen, agent, (link - self.starts[agent]) * width)
        for j in range(width):
            out[j] += weight * (total[j] - last[j])
            last[j] = total[j]
