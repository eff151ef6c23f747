"""What the NumPy engine does around every round, where NumPy's own calls would cost the most."""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport sqrt
from libc.string cimport memcpy

from .blocks cimport (
    Block, Real, any_outside, are_alike, block_of, is_single, place, row_bytes, sound_block
)
from .processor cimport wide_void

cdef object empty = np.empty, FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)


@cython.final
cdef class Keeper:
    """Copies the arrays that a rule left on `holder` into their homes, and puts the homes back.

    No two names then share memory, which they would stop doing after a resume. `convert(name,
    value)` gives a sound copy of anything else that it finds.
    """

    cdef object holder, convert
    cdef list names, homes
    cdef Block* places
    cdef Block* found

    def __init__(self, holder, homes, convert):
        self.holder, self.convert = holder, convert
        self.names, self.homes = list(homes), list(homes.values())
        self.places = <Block*>PyMem_Malloc(2 * len(homes) * sizeof(Block))
        self.found = self.places + len(homes)
        for i, name in enumerate(homes):
            self.places[i] = sound_block(homes[name])
            setattr(holder, name, homes[name])

    def __dealloc__(self):
        PyMem_Free(self.places)

    def settle(self):
        cdef Py_ssize_t i, count = len(self.names)
        cdef Block home, new
        cdef list values = [getattr(self.holder, name) for name in self.names]
        for i in range(count):
            home = self.found[i] = self.places[i]
            if values[i] is self.homes[i]:
                continue
            new = block_of(values[i])
            if not are_alike(new, home) or self.is_at_home(new):
                values[i] = self.convert(self.names[i], values[i])
                new = block_of(values[i])
            self.found[i] = new
        for i in range(count):
            home = self.places[i]
            if self.found[i].data != home.data:
                memcpy(home.data, self.found[i].data, home.rows * row_bytes(home))
                setattr(self.holder, self.names[i], self.homes[i])

    def take(self, array):
        """Copies it into the first home, if it is a plain block of that shape and precision."""
        cdef Block home = self.places[0], new = block_of(array)
        if not are_alike(new, home):
            return False
        memcpy(home.data, new.data, home.rows * row_bytes(home))
        return True

    def first_is_within(self, double bound):
        cdef bint outside
        find_outside(self.places[0], bound, &outside)
        return not outside

    cdef bint is_at_home(self, Block block) noexcept:
        """Whether it is part of some home, and so might be overwritten before it is read."""
        cdef Py_ssize_t i
        cdef Block home
        for i in range(len(self.names)):
            home = self.places[i]
            if home.data <= block.data < place(home, home.rows, 0):
                return True
        return False


def is_within(vector, double bound):
    """Whether no entry is NaN or larger in magnitude, in one pass and with no array in between."""
    cdef bint outside
    find_outside(sound_block(vector[None]), bound, &outside)
    return not outside


cdef wide_void find_outside(Block block, double bound, bint* found) noexcept:
    if is_single(block):
        found[0] = any_outside(<float*>block.data, block.rows * block.columns, bound)
    else:
        found[0] = any_outside(<double*>block.data, block.rows * block.columns, bound)


def row_norms(vectors):
    """Each row's Euclidean length, as a column."""
    cdef Block block = block_of(vectors)
    if block.data == NULL:
        vectors = np.asarray(vectors)
        vectors = np.ascontiguousarray(vectors, "f" if vectors.dtype.char == "f" else "d")
        if vectors.ndim != 2:
            raise ValueError(f"norm needs a row for each agent, not the shape {vectors.shape}.")
        block = block_of(vectors)
    result = empty((block.rows, 1), FLOAT32 if is_single(block) else FLOAT64)
    cdef char* out = block_of(result).data
    cdef Py_ssize_t i
    for i in range(block.rows):
        if is_single(block):
            (<float*>out)[i] = length(<float*>place(block, i, 0), block.columns)
        else:
            (<double*>out)[i] = length(<double*>place(block, i, 0), block.columns)
    return result


cdef double length(const Real* row, Py_ssize_t size) noexcept:
    """Summed as doubles, since a float stops growing after some millions of terms."""
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t j, whole = size // 4 * 4
    for j in range(0, whole, 4):
        a += <double>row[j] * row[j]
        b += <double>row[j + 1] * row[j + 1]
        c += <double>row[j + 2] * row[j + 2]
        d += <double>row[j + 3] * row[j + 3]
    for j in range(whole, size):
        a += <double>row[j] * row[j]
    return sqrt(a + b + (c + d))


def all_fit(list arrays, Py_ssize_t rows, list widths, Py_ssize_t itemsize):
    """Whether each is that many contiguous rows in that precision, of its own width."""
    for i in range(len(arrays)):
        if not are_alike(block_of(arrays[i]), Block(NULL, rows, widths[i], itemsize)):
            return False
    return True
