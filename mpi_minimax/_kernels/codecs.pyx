"""Rows of numbers to fewer bytes and back, and the public copies that those bytes keep current."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .bits cimport next_bits, substream
from .blocks cimport Block, Real, are_alike, block_of, is_single, place, sound_block


# Codecs reckon in doubles, one number at a time. Rows and packed numbers are in the run's
# precision, which `size` gives in bytes.
cdef inline double number_at(const void* address, Py_ssize_t size) noexcept:
    cdef float single
    cdef double value
    if size == sizeof(float):
        memcpy(&single, address, sizeof(float))  # which need not be aligned
        return single
    memcpy(&value, address, sizeof(double))
    return value


cdef inline void put_number(void* address, Py_ssize_t size, double value) noexcept:
    cdef float single = value
    if size == sizeof(float):
        memcpy(address, &single, sizeof(float))
    else:
        memcpy(address, &value, sizeof(double))


cdef inline void add_number(void* address, Py_ssize_t size, double value) noexcept:
    if size == sizeof(float):
        (<float*>address)[0] += value
    else:
        (<double*>address)[0] += value


cdef class Codec:
    """Sends a row whole. A row's `key` is the same at both ends of a link."""

    cdef readonly Py_ssize_t width, size, itemsize

    def __init__(self, width, itemsize):
        self.width, self.size, self.itemsize = width, itemsize * width, itemsize

    cdef int encode(self, const char* row, uint8_t* packed, uint64_t key) except -1:
        memcpy(packed, row, self.size)
        return 0

    cdef int add_decoded(self, const uint8_t* packed, char* row, uint64_t key) except -1:
        cdef Py_ssize_t j, item = self.itemsize
        for j in range(self.width):
            add_number(row + item * j, item, number_at(packed + item * j, item))
        return 0


@cython.final
cdef class Quantizer(Codec):
    """A unit, and each entry as the nearest whole number of units, in `bits` bits."""

    cdef int bits
    cdef int64_t levels  # on each side of zero

    def __init__(self, width, itemsize, bits):
        self.width, self.size, self.itemsize = width, itemsize + (width * bits + 7) // 8, itemsize
        self.bits, self.levels = bits, 2 ** (bits - 1) - 1

    cdef int encode(self, const char* row, uint8_t* packed, uint64_t key) except -1:
        cdef Py_ssize_t j, item = self.itemsize
        cdef double largest = 0, middle = self.levels + 0.5
        cdef uint64_t code, pending = 0
        cdef int count = 0, bits = self.bits
        for j in range(self.width):
            largest = max(largest, magnitude(number_at(row + item * j, item)))
        cdef bint usable = 1e-290 < largest < INFINITY
        cdef double scale = self.levels / largest
        put_number(packed, item, largest / self.levels)
        packed += item
        for j in range(self.width):
            code = self.levels
            if usable:
                code = <int64_t>(number_at(row + item * j, item) * scale + middle)
            pending |= code << count
            count += bits
            while count >= 8:
                packed[0] = <uint8_t>pending
                packed, pending, count = packed + 1, pending >> 8, count - 8
        if count:
            packed[0] = <uint8_t>pending
        return 0

    cdef int add_decoded(self, const uint8_t* packed, char* row, uint64_t key) except -1:
        cdef Py_ssize_t j, item = self.itemsize
        cdef double unit = number_at(packed, item)
        cdef int count = 0, bits = self.bits
        cdef uint64_t pending = 0, mask = (<uint64_t>1 << bits) - 1
        packed += item
        for j in range(self.width):
            while count < bits:
                pending |= <uint64_t>packed[0] << count
                packed, count = packed + 1, count + 8
            add_number(row + item * j, item, unit * (<int64_t>(pending & mask) - self.levels))
            pending, count = pending >> bits, count - bits
        return 0


cdef inline double magnitude(double value) noexcept:
    """Infinite for NaN, so that a divergence is passed on."""
    return fabs(value) if value == value else INFINITY


@cython.final
cdef class Largest(Codec):
    """The `kept` entries of largest magnitude, each with its place. Earlier ones win ties."""

    cdef Py_ssize_t kept
    cdef double[::1] work

    def __init__(self, width, itemsize, kept):
        self.width, self.size, self.itemsize = width, (itemsize + 4) * kept, itemsize
        self.kept, self.work = kept, np.empty(width)

    cdef int encode(self, const char* row, uint8_t* packed, uint64_t key) except -1:
        cdef uint32_t j
        cdef Py_ssize_t ties = self.kept, item = self.itemsize
        for j in range(self.width):
            self.work[j] = magnitude(number_at(row + item * j, item))
        cdef double value, least = nth_largest(&self.work[0], self.width, self.kept - 1)
        for j in range(self.width):
            ties -= self.work[j] > least
        for j in range(self.width):
            value = number_at(row + item * j, item)
            if magnitude(value) > least or (ties > 0 and magnitude(value) == least):
                ties -= magnitude(value) == least
                put_number(packed, item, value)
                memcpy(packed + item, &j, 4)
                packed += item + 4
        return 0

    cdef int add_decoded(self, const uint8_t* packed, char* row, uint64_t key) except -1:
        cdef Py_ssize_t _, item = self.itemsize
        cdef uint32_t j
        for _ in range(self.kept):
            memcpy(&j, packed + item, 4)
            add_number(row + item * j, item, number_at(packed, item))
            packed += item + 4
        return 0


cdef double nth_largest(double* values, Py_ssize_t size, Py_ssize_t n) noexcept:
    """Hoare's selection, counting from 0. It reorders the values."""
    cdef Py_ssize_t low = 0, high = size - 1, i, j
    cdef double pivot
    while low < high:
        pivot, i, j = values[(low + high) // 2], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < n:
            low = i
        if n < i:
            high = j
    return values[n]


@cython.final
cdef class Sampled(Codec):
    """`kept` entries at random. Both ends draw their places from the key, so none are sent."""

    cdef int64_t[::1] places
    cdef uint8_t[::1] taken

    def __init__(self, width, itemsize, kept):
        self.width, self.size, self.itemsize = width, itemsize * kept, itemsize
        self.places, self.taken = np.empty(kept, np.int64), np.zeros(width, np.uint8)

    cdef void draw(self, uint64_t key) noexcept:
        """By Floyd's algorithm."""
        cdef Py_ssize_t i, top, chosen, kept = self.places.shape[0]
        for i in range(kept):
            top = self.width - kept + i
            chosen = next_bits(&key) % (top + 1)
            self.places[i] = top if self.taken[chosen] else chosen
            self.taken[self.places[i]] = 1
        for i in range(kept):
            self.taken[self.places[i]] = 0

    cdef int encode(self, const char* row, uint8_t* packed, uint64_t key) except -1:
        cdef Py_ssize_t i, item = self.itemsize
        self.draw(key)
        for i in range(self.places.shape[0]):
            put_number(packed + item * i, item, number_at(row + item * self.places[i], item))
        return 0

    cdef int add_decoded(self, const uint8_t* packed, char* row, uint64_t key) except -1:
        cdef Py_ssize_t i, item = self.itemsize
        self.draw(key)
        for i in range(self.places.shape[0]):
            add_number(row + item * self.places[i], item, number_at(packed + item * i, item))
        return 0


@cython.final
cdef class Called(Codec):
    """By Python functions: (row, key) to `size` bytes, and (bytes, key) to a row of doubles."""

    cdef object to_bytes, to_row, dtype

    def __init__(self, width, itemsize, size, to_bytes, to_row):
        self.width, self.size, self.itemsize = width, size, itemsize
        self.to_bytes, self.to_row, self.dtype = to_bytes, to_row, np.dtype(f"f{itemsize}")

    cdef int encode(self, const char* row, uint8_t* packed, uint64_t key) except -1:
        values = np.frombuffer(row[:self.width * self.itemsize], self.dtype).copy()
        cdef bytes result = self.to_bytes(values, key)
        memcpy(packed, <const char*>result, min(self.size, len(result)))
        return 0

    cdef int add_decoded(self, const uint8_t* packed, char* row, uint64_t key) except -1:
        cdef const double[:] result = self.to_row(packed[:self.size], key)
        cdef Py_ssize_t j, item = self.itemsize
        for j in range(min(self.width, result.shape[0])):
            add_number(row + item * j, item, result[j])
        return 0


@cython.final
cdef class Joined(Codec):
    """One codec for the start of a row, and another for the rest."""

    cdef Codec head, tail
    cdef Py_ssize_t cut  # the bytes of a row that are the head's

    def __init__(self, Codec head, Codec tail):
        self.width, self.size = head.width + tail.width, head.size + tail.size
        self.head, self.tail, self.itemsize = head, tail, head.itemsize
        self.cut = head.width * head.itemsize

    cdef int encode(self, const char* row, uint8_t* packed, uint64_t key) except -1:
        self.head.encode(row, packed, key)
        return self.tail.encode(row + self.cut, packed + self.head.size, substream(key, 1))

    cdef int add_decoded(self, const uint8_t* packed, char* row, uint64_t key) except -1:
        self.head.add_decoded(packed, row, key)
        return self.tail.add_decoded(packed + self.head.size, row + self.cut, substream(key, 1))


@cython.final
cdef class Copies:
    """One message's public copies: a row for each of `agents`, of which the first are this rank's.

    Their changes travel in the columns of `packed` from `offset` on.
    """

    cdef Codec codec
    cdef object kept, dtype
    cdef Block copies
    cdef char[::1] change
    cdef uint8_t[:, ::1] packed, outbox
    cdef const int64_t[::1] agents, sent
    cdef Py_ssize_t own, offset

    def __init__(self, Codec codec, copies, agents, own, packed, offset, sent, outbox):
        self.kept, self.dtype, self.copies = copies, copies.dtype, sound_block(copies)
        if not are_alike(self.copies, Block(NULL, len(agents), codec.width, codec.itemsize)):
            raise TypeError("the copies must have the codec's width and precision")
        self.codec, self.agents, self.own = codec, agents, own
        self.packed, self.offset, self.sent, self.outbox = packed, offset, sent, outbox
        self.change = np.empty(codec.width * codec.itemsize, np.int8)

    def encode(self, values, uint64_t key):
        """Packs how the values differ from their copies, and fills the outbox."""
        cdef Block new = block_of(values), old = self.copies
        if new.itemsize != old.itemsize:
            values = np.ascontiguousarray(values, self.dtype)
            new = block_of(values)
        if new.rows != self.own or new.columns != old.columns:
            raise ValueError(f"a message must have the shape {(self.own, old.columns)}")
        cdef Py_ssize_t row, at = self.offset
        cdef char* change = &self.change[0]
        for row in range(self.own):
            if is_single(old):
                subtract(<float*>change, new, old, row)
            else:
                subtract(<double*>change, new, old, row)
            self.codec.encode(change, &self.packed[row, at], self.key_of(row, key))
        for row in range(self.sent.shape[0]):
            memcpy(&self.outbox[row, at], &self.packed[self.sent[row], at], self.codec.size)

    def decode(self, uint64_t key):
        """Moves every copy by what was packed for it."""
        cdef Py_ssize_t row
        for row in range(self.copies.rows):
            self.codec.add_decoded(
                &self.packed[row, self.offset], place(self.copies, row, 0), self.key_of(row, key)
            )

    cdef inline uint64_t key_of(self, Py_ssize_t row, uint64_t key) noexcept:
        return substream(substream(key, self.offset), self.agents[row])


cdef void subtract(Real* out, Block new, Block old, Py_ssize_t row) noexcept:
    cdef const Real* now = <Real*>place(new, row, 0)
    cdef const Real* before = <Real*>place(old, row, 0)
    cdef Py_ssize_t j
    for j in range(new.columns):
        out[j] = now[j] - before[j]
