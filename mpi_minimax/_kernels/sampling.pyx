"""Minibatches and the shared coin."""

import numpy as np

from .bits cimport next_bits, next_uniform, substream


cdef class Batch:
    """Each agent's samples for one round: row numbers of its shard, or names of fresh samples.

    `rows` is None for a stream. An agent takes all its rows if it has no more than `size`, or if
    `size` is None. Agent k's samples are `samples[starts[k]:starts[k + 1]]`.
    """

    def __init__(self, uint64_t key, agents, rows, size):
        self.stream = rows is None
        self.keys = np.empty(len(agents), np.uint64)
        cdef Py_ssize_t agent, row, first = agents.start
        for agent in range(self.keys.shape[0]):
            self.keys[agent] = substream(key, first + agent)
        if self.stream:
            counts = np.full(len(agents), size)
        else:
            self.available = rows
            self.taken = np.zeros(rows.max(), np.uint8)
            counts = rows if size is None else np.minimum(rows, size)
        self._starts = self.starts = np.concatenate([[0], np.cumsum(counts)])
        self._samples = self.samples = np.empty(counts.sum(), np.int64)
        for agent in range(self.keys.shape[0]):  # whole shards, until `draw` chooses
            for row in range(self.count(agent)):
                self._samples[self._starts[agent] + row] = row

    cpdef void draw(self, int64_t round) noexcept:
        cdef Py_ssize_t agent, i, count
        cdef uint64_t state
        cdef int64_t* samples
        for agent in range(self.keys.shape[0]):
            state = substream(self.keys[agent], round)
            samples, count = &self._samples[self._starts[agent]], self.count(agent)
            if self.stream:
                for i in range(count):
                    samples[i] = next_bits(&state) >> 1
            elif count < self.available[agent]:
                choose(samples, count, self.available[agent], state, &self.taken[0])


cdef void choose(
    int64_t* chosen, Py_ssize_t count, int64_t rows, uint64_t state, unsigned char* taken
) noexcept:
    """Floyd's uniform sample without replacement, in time proportional to `count`."""
    cdef Py_ssize_t i
    cdef int64_t last, row
    for i in range(count):
        last = rows - count + i
        row = <int64_t>(next_uniform(&state) * (last + 1))
        if taken[row]:
            row = last
        taken[row] = True
        chosen[i] = row
    for i in range(count):
        taken[chosen[i]] = False


def coin(uint64_t key, int64_t round):
    """Uniform in [0, 1), and the same on every rank."""
    cdef uint64_t state = substream(key, round)
    return next_uniform(&state)
