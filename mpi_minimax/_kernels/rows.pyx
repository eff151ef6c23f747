"""Passes over rows that need no array as long as their cells. Sums run in the order of the rows."""

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy
from posix.mman cimport MADV_DONTNEED, madvise
from posix.unistd cimport _SC_PAGESIZE, sysconf

from .logistic cimport log_of_one_plus
from .processor cimport Quad, Word, wide_void
from .sparse cimport Sparse, add_row, cells_of, is_dense, value_at, view


def release(array):
    """Hands the whole pages of a contiguous array back to the system. What they held is lost."""
    cdef uintptr_t page = sysconf(_SC_PAGESIZE)
    cdef uintptr_t start = array.ctypes.data, stop = start + array.nbytes
    start, stop = (start + page - 1) // page * page, stop // page * page
    if start < stop:
        madvise(<void*>start, stop - start, MADV_DONTNEED)


def permute(double[:, ::1] cells, int64_t[::1] order):
    """cells ← cells[order], in place, along each cycle. It spoils `order`."""
    cdef double[::1] spare = np.empty(cells.shape[1])
    cdef size_t size = cells.shape[1] * sizeof(double)
    cdef int64_t first, row, source
    for first in range(order.shape[0]):
        if order[first] == first:
            continue
        memcpy(&spare[0], &cells[first, 0], size)
        row = first
        while order[row] != first:
            source = order[row]
            memcpy(&cells[row, 0], &cells[source, 0], size)
            order[row], row = row, source
        memcpy(&cells[row, 0], &spare[0], size)
        order[row] = row


def copy_rows(source, const int64_t[::1] chosen, target, const int64_t[::1] places):
    """Each chosen sparse row to its place in the target, which has just the room for it."""
    cdef const int64_t[::1] starts = source.starts, new_starts = target.starts
    cdef const int32_t[::1] columns = source.columns
    cdef const double[::1] values = source.values
    cdef int32_t[::1] new_columns = target.columns
    cdef double[::1] new_values = target.values
    cdef int64_t i, old, new, size
    for i in range(chosen.shape[0]):
        old, new = starts[chosen[i]], new_starts[places[i]]
        size = starts[chosen[i] + 1] - old
        memcpy(&new_columns[new], &columns[old], size * sizeof(int32_t))
        memcpy(&new_values[new], &values[old], size * sizeof(double))


def squared_norms(rows):
    cdef Sparse held = view(rows)
    cdef double[::1] norms = np.empty(len(rows))
    cdef int64_t row, entry, start, stop
    cdef double total
    for row in range(norms.shape[0]):
        if is_dense(held):
            start, stop = row * held.width, (row + 1) * held.width
        else:
            start, stop = held.starts[row], held.starts[row + 1]
        total = 0
        for entry in range(start, stop):
            total += value_at(held, entry) * value_at(held, entry)
        norms[row] = total
    return norms.base


def add_weighted(rows, const double[::1] weights, double[::1] total):
    """total += weights @ rows."""
    cdef Sparse held = view(rows)
    cdef int64_t row
    for row in range(weights.shape[0]):
        add_row(held, row, weights[row], &total[0])


def add_powers(rows, const double[::1] centres, double[:, ::1] totals):
    """totals[p] += (cell − centre)ᵖ for p from 0 to 3, of the cells that are neither 0 nor NaN."""
    cdef Sparse held = view(rows)
    cdef int64_t row, entry, column, power
    cdef double value, raised
    if is_dense(held):
        for row in range(len(rows)):
            add_dense_powers(cells_of(held, row), &centres[0], held.width, &totals[0, 0])
        return
    for entry in range(rows.nonzeros):
        column, value, raised = held.columns[entry], value_at(held, entry), 1
        if fabs(value) > 0:
            for power in range(4):
                totals[power, column] += raised
                raised *= value - centres[column]


cdef wide_void add_dense_powers(
    const double* cells, const double* centres, Py_ssize_t width, double* totals
) noexcept:
    """With masks, as GCC vectorizes no branch, and a loop for each pair that might overlap."""
    cdef Py_ssize_t j
    cdef double away
    for j in range(width):
        totals[j] += if_counted(1, cells[j])
        totals[width + j] += if_counted(cells[j] - centres[j], cells[j])
    for j in range(width):
        away = if_counted(cells[j] - centres[j], cells[j])
        totals[2 * width + j] += away * away
        totals[3 * width + j] += away * away * away


cdef inline double if_counted(double value, double cell) noexcept:
    cdef Word word
    word.real = value
    word.bits &= -<uint64_t>(cell != 0) & -<uint64_t>(cell == cell)
    return word.real


def asinh(values):
    """Within a few units in the last place. Unlike libm's, it fills the vector units."""
    sizes = np.abs(values).ravel()
    capped = np.minimum(sizes, 1e150)
    cdef double[::1] excess = sizes + sizes * (capped / (1 + np.sqrt(1 + capped * capped)))
    take_log1p(&excess[0], excess.shape[0])
    return np.copysign(excess.base.reshape(values.shape), values)


cdef wide_void take_log1p(double* values, Py_ssize_t count) noexcept:
    """With 1 + value = 2ᵏ (1 + f) and f in [0, 1), for values from 0 on."""
    cdef Py_ssize_t i
    cdef Word whole, k, scale
    for i in range(count):
        whole.real = 1 + values[i]
        scale.bits = (2046 - (whole.bits >> 52)) << 52  # 2⁻ᵏ
        k.bits = (whole.bits >> 52) | (<uint64_t>1075 << 52)  # 2⁵² + 1023 + k
        values[i] = (k.real - (4503599627370496.0 + 1023)) * 0.6931471805599453 + log_of_one_plus(
            values[i] * scale.real + (scale.real - 1)
        )


def product(cells, matrix):
    """cells @ matrix. Unlike with BLAS, a row's bits depend on no other row, nor on the machine."""
    count, width = len(cells), matrix.shape[1]
    cdef const double[:, ::1] left = np.pad(cells, [(0, -count % 4), (0, 0)])
    cdef double[:, ::1] right = np.zeros((len(matrix), 8))
    cdef double[:, ::1] out = np.empty((left.shape[0], width + -width % 8))
    cdef Py_ssize_t row, column
    for column in range(0, out.shape[1], 8):
        right.base[:, : width - column] = matrix[:, column : column + 8]
        for row in range(0, out.shape[0], 4):
            fill_tile(&left[row, 0], left.shape[1], &right[0, 0], &out[row, column], out.shape[1])
    return out.base[:count, :width]


cdef wide_void fill_tile(
    const double* left, Py_ssize_t depth, const double* right, double* out, Py_ssize_t stride
) noexcept:
    """Four rows by eight columns, whose sums stay in registers."""
    cdef const Quad* quads = <const Quad*>right
    cdef double[4] zeros = [0, 0, 0, 0]
    cdef Quad[4] low, high
    cdef Py_ssize_t i, k
    for i in range(4):
        low[i] = high[i] = (<Quad*>zeros)[0]
    for k in range(depth):
        for i in range(4):
            low[i] += left[i * depth + k] * quads[2 * k]
            high[i] += left[i * depth + k] * quads[2 * k + 1]
    for i in range(4):
        (<Quad*>(out + i * stride))[0], (<Quad*>(out + i * stride))[1] = low[i], high[i]
