# Products with one sparse row. The `_lanes` forms serve several points in one pass over the data:
# entry (column, lane) is at column × lanes + lane, and each lane gets the bits it would get alone.

from libc.stdint cimport int32_t, int64_t

from .processor cimport LANES, Lanes, prefetch


cdef struct Sparse:
    const int64_t* starts
    const int32_t* columns
    const double* values  # NULL if all are 1, as with one-hot features


cdef inline Sparse view(rows):
    """Valid for as long as `rows` lives."""
    cdef const int64_t[::1] starts = rows.starts
    cdef const int32_t[::1] columns = rows.columns
    cdef const double[::1] values = rows.values
    if rows.all_ones:
        return Sparse(&starts[0], &columns[0], <const double*>NULL)
    return Sparse(&starts[0], &columns[0], &values[0])


cdef inline double value_at(Sparse rows, int64_t entry) noexcept:
    return 1 if rows.values == NULL else rows.values[entry]  # compiled to two separate loops


cdef inline void prefetch_rows(
    Sparse rows, int64_t first, const int64_t* samples, Py_ssize_t count
) noexcept:
    """A batch's rows lie far apart. Asking for all at once overlaps the waits for memory."""
    cdef int64_t i, start, last
    for i in range(count):
        start, last = rows.starts[first + samples[i]], rows.starts[first + samples[i] + 1] - 1
        prefetch(rows.columns + start)
        prefetch(rows.columns + last)
        if rows.values != NULL:
            prefetch(rows.values + start)
            prefetch(rows.values + (start + last) // 2)
            prefetch(rows.values + last)


cdef inline double dot(Sparse rows, int64_t row, const double* vector) noexcept:
    cdef int64_t entry
    cdef double total = 0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        total += value_at(rows, entry) * vector[rows.columns[entry]]
    return total


cdef inline void add_row(Sparse rows, int64_t row, double factor, double* out) noexcept:
    cdef int64_t entry
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        out[rows.columns[entry]] += factor * value_at(rows, entry)


cdef inline (double, double) dot_twice(
    Sparse rows, int64_t row, const double* first, const double* second
) noexcept:
    cdef int64_t entry
    cdef double with_first = 0, with_second = 0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        with_first += value_at(rows, entry) * first[rows.columns[entry]]
        with_second += value_at(rows, entry) * second[rows.columns[entry]]
    return with_first, with_second


cdef inline void add_row_twice(
    Sparse rows, int64_t row, double to_first, double* first, double to_second, double* second
) noexcept:
    cdef int64_t entry, column
    cdef double value, in_second
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        column, value = rows.columns[entry], value_at(rows, entry)
        in_second = second[column]
        first[column] += to_first * value
        second[column] = in_second + to_second * value


cdef inline void dot_lanes(
    Sparse rows, int64_t row, const double* vectors, double* totals, int lanes
) noexcept:
    """`lanes` is 1 or LANES."""
    if lanes == 1:
        totals[0] = dot(rows, row, vectors)
        return
    cdef int64_t entry
    cdef int lane
    for lane in range(LANES):
        totals[lane] = 0
    cdef Lanes total = (<Lanes*>totals)[0]
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        total += value_at(rows, entry) * (<const Lanes*>vectors)[rows.columns[entry]]
    (<Lanes*>totals)[0] = total


cdef inline void add_row_lanes(
    Sparse rows, int64_t row, const double* factors, double* out, int lanes
) noexcept:
    if lanes == 1:
        add_row(rows, row, factors[0], out)
        return
    cdef int64_t entry
    cdef Lanes each = (<const Lanes*>factors)[0]
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        (<Lanes*>out)[rows.columns[entry]] += each * value_at(rows, entry)


cdef inline empty_lanes(Py_ssize_t size, Py_ssize_t lanes):
    """(size, lanes), starting on a cache line so that no entry straddles two."""
    import numpy as np

    spare = np.empty(size * lanes + LANES)
    skip = -spare.ctypes.data // 8 % LANES
    return spare[skip : skip + size * lanes].reshape(size, lanes)


cdef inline void load_lanes(
    const double[:, ::1] points, Py_ssize_t first, double[:, ::1] into
) noexcept:
    """Points from `first` on, one a lane. Spare lanes repeat the last point."""
    cdef Py_ssize_t lane, j, point
    for lane in range(into.shape[1]):
        point = min(first + lane, points.shape[0] - 1)
        for j in range(into.shape[0]):
            into[j, lane] = points[point, j]
