"""Passes over rows that need no array as long as their cells. Sums run in the order of the rows."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy
from posix.mman cimport MADV_DONTNEED, madvise
from posix.unistd cimport _SC_PAGESIZE, sysconf

from .processor cimport Word, wide_void
from .sparse cimport Sparse, add_row, cells_of, is_dense, value_at, view


def release(array):
    """Hands the whole pages of a contiguous array back to the system. What they held is lost."""
    cdef uintptr_t page = sysconf(_SC_PAGESIZE)
    cdef uintptr_t start = array.ctypes.data, stop = start + array.nbytes
    start, stop = (start + page - 1) // page * page, stop // page * page
    if start < stop:
        madvise(<void*>start, stop - start, MADV_DONTNEED)


def copy_rows(source, const int64_t[::1] chosen, target, const int64_t[::1] places):
    """Each chosen row to its place in the target, which has the same form and room for it."""
    if source.is_dense:
        target.values[places] = source.values.take(chosen, axis=0)
        return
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


def add_powers(rows, const double[::1] centres, bint from_two, double[:, ::1] totals):
    """totals[p] += (cell − centre)ᵖ, or ²⁺ᵖ, for p of 0 and 1, of cells that are not 0 or NaN."""
    cdef Sparse held = view(rows)
    cdef int64_t row, entry, column
    if is_dense(held):
        for row in range(len(rows)):
            add_dense_powers(cells_of(held, row), &centres[0], from_two, held.width, &totals[0, 0])
        return
    for entry in range(rows.nonzeros):
        column = held.columns[entry]
        add_two(value_at(held, entry), centres[column], from_two, &totals[0, column], held.width)


cdef wide_void add_dense_powers(
    const double* cells, const double* centres, bint from_two, Py_ssize_t width, double* totals
) noexcept:
    cdef Py_ssize_t j
    for j in range(width):
        add_two(cells[j], centres[j], from_two, totals + j, width)


cdef inline void add_two(
    double cell, double centre, bint from_two, double* total, Py_ssize_t stride
) noexcept:
    cdef double away = cell - centre, lower = away * away if from_two else 1
    total[0] += if_counted(lower, cell)
    total[stride] += if_counted(lower * away, cell)


cdef inline double if_counted(double value, double cell) noexcept:
    """By a mask, as GCC vectorizes no branch."""
    cdef Word word
    word.real = value
    word.bits &= -<uint64_t>(cell != 0) & -<uint64_t>(cell == cell)
    return word.real
