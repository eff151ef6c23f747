# Products with rows of data. Each sum runs in the order of the columns, or of the rows, so dense
# and sparse rows give the same bits with any finite vector.
#
# The `_lanes` forms serve several points in one pass over the data: entry (column, lane) is at
# column × lanes + lane, and each lane gets the bits it would get alone.

from libc.stdint cimport int32_t, int64_t, uint64_t

from .processor cimport LANES, Quad, Word, prefetch, wide_void


cdef struct Sparse:
    const int64_t* starts
    const int32_t* columns  # NULL if the rows are dense
    const double* values  # NULL if all are 1, as with one-hot features
    Py_ssize_t width


cdef inline Sparse view(rows):
    """Valid for as long as `rows` lives."""
    cdef const double[::1] values = rows.values.reshape(-1)
    if rows.is_dense:
        return Sparse(<const int64_t*>NULL, <const int32_t*>NULL, &values[0], rows.width)
    cdef const int64_t[::1] starts = rows.starts
    cdef const int32_t[::1] columns = rows.columns
    if rows.all_ones:
        return Sparse(&starts[0], &columns[0], <const double*>NULL, rows.width)
    return Sparse(&starts[0], &columns[0], &values[0], rows.width)


cdef inline bint is_dense(Sparse rows) noexcept:
    return rows.columns == NULL


cdef inline const double* cells_of(Sparse rows, int64_t row) noexcept:
    """Of a dense row."""
    return rows.values + row * rows.width


cdef inline double value_at(Sparse rows, int64_t entry) noexcept:
    return 1 if rows.values == NULL else rows.values[entry]  # compiled to two separate loops


cdef inline double term(double factor, double cell) noexcept:
    """Their product, but −0 for a cell of zero: only that leaves every sum as it is, −0 too."""
    cdef Word product
    product.real = factor * cell
    product.bits |= <uint64_t>(cell == 0) << 63
    return product.real


cdef inline void prefetch_rows(
    Sparse rows, int64_t first, const int64_t* samples, Py_ssize_t count
) noexcept:
    """A batch's rows lie far apart. Asking for all at once overlaps the waits for memory."""
    cdef int64_t i, start, last
    if is_dense(rows):
        last = min(rows.width, 32) - 1  # the processor itself follows a longer row
        for i in range(count):
            for start in range(0, last, 8):
                prefetch(cells_of(rows, first + samples[i]) + start)
            prefetch(cells_of(rows, first + samples[i]) + last)
        return
    for i in range(count):
        start, last = rows.starts[first + samples[i]], rows.starts[first + samples[i] + 1] - 1
        prefetch(rows.columns + start)
        prefetch(rows.columns + last)
        if rows.values != NULL:
            prefetch(rows.values + start)
            prefetch(rows.values + (start + last) // 2)
            prefetch(rows.values + last)


cdef inline double dot(Sparse rows, int64_t row, const double* vector) noexcept:
    cdef int64_t entry, column
    cdef double total = 0
    if is_dense(rows):
        for column in range(rows.width):
            total += cells_of(rows, row)[column] * vector[column]
    else:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            total += value_at(rows, entry) * vector[rows.columns[entry]]
    return total


cdef inline void add_row(Sparse rows, int64_t row, double factor, double* out) noexcept:
    cdef int64_t entry
    if is_dense(rows):
        add_cells(cells_of(rows, row), rows.width, factor, out)
    else:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            out[rows.columns[entry]] += factor * value_at(rows, entry)


cdef inline wide_void add_cells(
    const double* cells, Py_ssize_t width, double factor, double* out
) noexcept:
    cdef Py_ssize_t column
    for column in range(width):
        out[column] += term(factor, cells[column])


cdef inline void dots(
    Sparse rows, int64_t first, const int64_t* samples, Py_ssize_t count,
    const double* vector, double* products,
) noexcept:
    """Of a batch. Four dense rows at a time, since each addition waits for the one before."""
    cdef Py_ssize_t i = 0, k, column
    cdef (const double*)[4] cells
    cdef double[4] totals
    prefetch_rows(rows, first, samples, count)
    while is_dense(rows) and i + 4 <= count:
        for k in range(4):
            cells[k], totals[k] = cells_of(rows, first + samples[i + k]), 0
        for column in range(rows.width):
            for k in range(4):
                totals[k] += cells[k][column] * vector[column]
        for k in range(4):
            products[i + k] = totals[k]
        i += 4
    for k in range(i, count):
        products[k] = dot(rows, first + samples[k], vector)


cdef inline (double, double) dot_twice(
    Sparse rows, int64_t row, const double* first, const double* second
) noexcept:
    cdef int64_t entry, column
    cdef double with_first = 0, with_second = 0
    if is_dense(rows):
        for column in range(rows.width):
            with_first += cells_of(rows, row)[column] * first[column]
            with_second += cells_of(rows, row)[column] * second[column]
    else:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            with_first += value_at(rows, entry) * first[rows.columns[entry]]
            with_second += value_at(rows, entry) * second[rows.columns[entry]]
    return with_first, with_second


cdef inline void add_row_twice(
    Sparse rows, int64_t row, double to_first, double* first, double to_second, double* second
) noexcept:
    cdef int64_t entry, column
    cdef double value, in_second
    if is_dense(rows):
        add_row(rows, row, to_first, first)
        add_row(rows, row, to_second, second)
        return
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
    cdef const Quad* quads = <const Quad*>vectors
    cdef int64_t entry, column
    cdef double value
    for column in range(LANES):
        totals[column] = 0
    cdef Quad low = (<Quad*>totals)[0], high = low
    if is_dense(rows):
        for column in range(rows.width):
            value = cells_of(rows, row)[column]
            low, high = low + value * quads[2 * column], high + value * quads[2 * column + 1]
    else:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            column, value = rows.columns[entry], value_at(rows, entry)
            low, high = low + value * quads[2 * column], high + value * quads[2 * column + 1]
    (<Quad*>totals)[0], (<Quad*>totals)[1] = low, high


cdef inline void add_row_lanes(
    Sparse rows, int64_t row, const double* factors, double* out, int lanes
) noexcept:
    """`out` is a sum that began at +0, and so is never −0."""
    if lanes == 1:
        add_row(rows, row, factors[0], out)
        return
    cdef Quad low = (<const Quad*>factors)[0], high = (<const Quad*>factors)[1]
    cdef Quad* quads = <Quad*>out
    cdef int64_t entry, column
    cdef double value
    if is_dense(rows):
        for column in range(rows.width):
            value = cells_of(rows, row)[column]
            quads[2 * column] += low * value
            quads[2 * column + 1] += high * value
    else:
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            column, value = rows.columns[entry], value_at(rows, entry)
            quads[2 * column] += low * value
            quads[2 * column + 1] += high * value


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
