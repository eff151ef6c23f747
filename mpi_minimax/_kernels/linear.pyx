"""Linear maps on a stack of vectors of shape (vector, agent, coordinate)."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .blocks cimport Block, any_outside, is_single, place, row_bytes, sound_block
from .processor cimport Lanes, SingleLanes, prefetch, wide_void

# Each map visits a few coordinates of all its vectors at a time, so that they stream from memory
# once and side by side. The same code serves whole lanes and the coordinates left over.
ctypedef fused Number:
    double
    Lanes
    float
    SingleLanes

cdef enum:
    STRIP = 512
    GANG = 4  # lanes that share the cost of looking a term up
    AHEAD = 2048  # bytes to prefetch by, as the processor stops at the end of a page


cdef struct Term:
    int64_t offset  # of its vector in the stack, in bytes
    double factor


cdef struct Map:
    Py_ssize_t count
    const int64_t* targets
    const int64_t* starts
    const Term* terms


cdef inline void set_scaled(Number* total, double factor, Number* value) noexcept:
    if Number is float or Number is SingleLanes:
        total[0] = <Number>(<float>factor * value[0])
    else:
        total[0] = factor * value[0]


cdef inline void add_scaled(Number* total, double factor, Number* value) noexcept:
    cdef Number term
    set_scaled(&term, factor, value)
    total[0] += term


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
        self.results = np.empty((len(targets), GANG * sizeof(Lanes) // sizeof(double)))
        self.terms = np.empty((2, len(sources)), [("offset", np.int64), ("factor", np.float64)])
        self.terms.base["factor"] = factors.T
        self.offsets = sources * stack[0].nbytes
        self.windowed = windowed.astype(np.int64) * stack.itemsize

    def __call__(self, Py_ssize_t low, Py_ssize_t high):
        """On those coordinates. Returns whether the first target is within the bound there."""
        cdef Py_ssize_t k, agent, start, stop
        cdef bint outside = False
        for k in range(self.offsets.shape[0]):
            self.terms[0, k].offset = self.offsets[k] - low * self.windowed[k]
            self.terms[1, k].offset = self.terms[0, k].offset
        for agent in range(self.agents):
            start = low
            while start < high:
                stop = min(start + STRIP, high, self.dim_x if start < self.dim_x else high)
                combine(self, agent, start, stop - start, &outside)
                start = stop
        return not outside


cdef wide_void combine(
    Combination self, Py_ssize_t agent, Py_ssize_t start, Py_ssize_t size, bint* outside
) noexcept:
    cdef char* origin = place(self.stack, agent, start)
    cdef Map map = Map(
        self.targets.shape[0], &self.targets[0], &self.starts[0],
        &self.terms[<int>(start >= self.dim_x), 0],
    )
    cdef void* results = &self.results[0, 0]
    cdef Py_ssize_t end = size * self.stack.itemsize, whole = end - end % sizeof(Lanes)
    if is_single(self.stack):
        combine_span(map, origin, whole, <SingleLanes*>results)
        combine_each(map, origin + whole, end - whole, <float*>results)
        outside[0] |= any_outside(<float*>(origin + map.targets[0]), size, self.bound)
    else:
        combine_span(map, origin, whole, <Lanes*>results)
        combine_each(map, origin + whole, end - whole, <double*>results)
        outside[0] |= any_outside(<double*>(origin + map.targets[0]), size, self.bound)


cdef inline void combine_span(Map map, char* origin, Py_ssize_t end, Number* results) noexcept:
    cdef Py_ssize_t j, gang = GANG * sizeof(Number), whole = end - end % gang
    for j in range(end // gang):
        combine_gang(map, origin + j * gang, results)
    combine_each(map, origin + whole, end - whole, results)


cdef inline void combine_each(Map map, char* origin, Py_ssize_t end, Number* results) noexcept:
    cdef Py_ssize_t i, j, k
    cdef Number total
    cdef char* at
    for j in range(end // <Py_ssize_t>sizeof(Number)):
        at = origin + j * sizeof(Number)
        for i in range(map.count):
            k = map.starts[i]
            set_scaled(&total, map.terms[k].factor, <Number*>(at + map.terms[k].offset))
            for k in range(k + 1, map.starts[i + 1]):
                add_scaled(&total, map.terms[k].factor, <Number*>(at + map.terms[k].offset))
            results[i] = total
        for i in range(map.count):
            (<Number*>(at + map.targets[i]))[0] = results[i]


cdef inline void combine_gang(Map map, char* origin, Number* results) noexcept:
    cdef Py_ssize_t i, k, lane
    cdef Number total[GANG]
    cdef Number* vector
    cdef double factor
    for i in range(map.count):
        k = map.starts[i]
        factor, vector = map.terms[k].factor, <Number*>(origin + map.terms[k].offset)
        for lane in range(GANG):
            set_scaled(&total[lane], factor, vector + lane)
        for k in range(k + 1, map.starts[i + 1]):
            factor, vector = map.terms[k].factor, <Number*>(origin + map.terms[k].offset)
            for lane in range(GANG):
                prefetch(<char*>(vector + lane) + AHEAD)
                add_scaled(&total[lane], factor, vector + lane)
        for lane in range(GANG):
            results[i * GANG + lane] = total[lane]
    for i in range(map.count):
        vector = <Number*>(origin + map.targets[i])
        for lane in range(GANG):
            vector[lane] = results[i * GANG + lane]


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
    cdef size_t[::1] addresses

    def __init__(self, stack, sources, targets, starts, slots, weights, sent, received, width):
        self.kept, self.stack, self.agents = stack, rows_of(stack), stack.shape[1]
        self.sources, self.targets = sources * self.agents, targets * self.agents
        self.starts, self.slots, self.weights, self.sent = starts, slots, weights, sent
        self.addresses = np.empty(np.diff(starts).max(), np.uintp)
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
        cdef Py_ssize_t i, agent
        for i in range(self.sources.shape[0]):
            for agent in range(self.agents):
                add_vector(self, i, agent, low, high - low, at)


# Where one agent's vector is, and those of its neighbours, with their weights.
cdef struct Mix:
    char* own
    char** others
    const double* weights
    Py_ssize_t degree


cdef wide_void add_vector(
    WeightedSum self, Py_ssize_t i, Py_ssize_t agent, Py_ssize_t low, Py_ssize_t size, Py_ssize_t at
) noexcept:
    cdef Py_ssize_t edge, slot, first = self.starts[agent]
    cdef Mix mix = Mix(
        place(self.stack, self.sources[i] + agent, low), <char**>&self.addresses[0],
        &self.weights[first], self.starts[agent + 1] - first,
    )
    for edge in range(mix.degree):
        slot = self.slots[first + edge]
        if slot < self.agents:
            mix.others[edge] = place(self.stack, self.sources[i] + slot, low)
        else:
            slot = (slot - self.agents) * self.sources.shape[0] + i
            mix.others[edge] = place(self.arrived, slot, low - self.first)
    cdef char* out = place(self.stack, self.targets[i] + agent, at)
    cdef Py_ssize_t lanes = size * self.stack.itemsize // sizeof(Lanes)
    if is_single(self.stack):
        mix_span(mix, 0, lanes, <SingleLanes*>out)
        mix_span(mix, lanes * sizeof(Lanes) // sizeof(float), size, <float*>out)
    else:
        mix_span(mix, 0, lanes, <Lanes*>out)
        mix_span(mix, lanes * sizeof(Lanes) // sizeof(double), size, <double*>out)


cdef inline void mix_span(Mix mix, Py_ssize_t first, Py_ssize_t last, Number* out) noexcept:
    # As vₖ + Σ wₖⱼ (vⱼ − vₖ): exact at consensus, however the weights were rounded.
    cdef Py_ssize_t edge, j
    cdef Number* own = <Number*>mix.own
    cdef Number* other
    cdef Number total, difference
    for j in range(first, last):
        prefetch(<char*>(own + j) + AHEAD)
        total = own[j]
        for edge in range(mix.degree):
            other = <Number*>mix.others[edge] + j
            prefetch(<char*>other + AHEAD)
            difference = other[0] - own[j]
            add_scaled(&total, mix.weights[edge], &difference)
        out[j] = total


def add_in_order(double[:, ::1] total, const double[:, :, ::1] parts):
    """total += parts summed over their middle axis, strictly one after another."""
    cdef Py_ssize_t point, agent, j
    for point in range(parts.shape[0]):
        for agent in range(parts.shape[1]):
            for j in range(parts.shape[2]):
                total[point, j] += parts[point, agent, j]
