# Products with one sparse row. The `_lanes` forms serve several points in one pass over the data:
# entry (column, lane) is at column × lanes + lane, and each lane gets the bits it would get alone.

from libc.stdint cimport int32_t, int64_t

cdef enum:
    LANES = 8


cdef struct Sparse:
    const int64_t* starts
    const int32_t* columns
    const double* values


cdef inline Sparse view(rows):
    """Valid for as long as `rows` lives."""
    cdef const int64_t[::1] starts = rows.starts
    cdef const int32_t[::1] columns = rows.columns
    cdef const double[::1] values = rows.values
    return Sparse(&starts[0], &columns[0], &values[0])


cdef inline double dot(Sparse rows, int64_t row, const double* vector) noexcept:
    cdef int64_t entry
    cdef double total = 0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        total += rows.values[entry] * vector[rows.columns[entry]]
    return total


cdef inline void add_row(Sparse rows, int64_t row, double factor, double* out) noexcept:
    cdef int64_t entry
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        out[rows.columns[entry]] += factor * rows.values[entry]


cdef inline void dot_lanes(
    Sparse rows, int64_t row, const double* vectors, double* totals, int lanes
) noexcept:
    cdef int64_t entry
    cdef int lane
    cdef const double* column
    for lane in range(lanes):
        totals[lane] = 0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        column = vectors + <int64_t>rows.columns[entry] * lanes
        for lane in range(lanes):
            totals[lane] += rows.values[entry] * column[lane]


cdef inline void add_row_lanes(
    Sparse rows, int64_t row, const double* factors, double* out, int lanes
) noexcept:
    cdef int64_t entry
    cdef int lane
    cdef double value
    cdef double* column
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        value, column = rows.values[entry], out + <int64_t>rows.columns[entry] * lanes
        for lane in range(lanes):
            column[lane] += factors[lane] * value


cdef inline void load_lanes(
    const double[:, ::1] points, Py_ssize_t first, double[:, ::1] into
) noexcept:
    """Points from `first` on, one a lane. Spare lanes repeat the last point."""
    cdef Py_ssize_t lane, j, point
    for lane in range(into.shape[1]):
        point = min(first + lane, points.shape[0] - 1)
        for j in range(into.shape[0]):
            into[j, lane] = points[point, j]
