"""Projections and proximal maps. None turns NaN into a number, so divergence still shows."""

import numpy as np

from libc.math cimport fabs, sqrt

from .blocks cimport Block, Real, is_single, place, sound_block
from .processor cimport LANES, wide_void


# One agent's x or y, with its steps: one for each coordinate or, with a stride of 0, one for all.
cdef struct Span:
    char* values
    Py_ssize_t size
    bint is_single
    const double* steps
    Py_ssize_t stride


cdef class Map:
    """Moves x or y in place. This one is the identity."""

    cdef int apply(self, Span span) except -1:
        return 0


cdef class Clip(Map):
    cdef const double[::1] low, high

    def __init__(self, low, high):
        self.low, self.high = low, high

    cdef int apply(self, Span span) except -1:
        if span.is_single:
            clip(<float*>span.values, span.size, &self.low[0], &self.high[0])
        else:
            clip(<double*>span.values, span.size, &self.low[0], &self.high[0])
        return 0


cdef wide_void clip(Real* v, Py_ssize_t size, const double* low, const double* high) noexcept:
    cdef Py_ssize_t j
    cdef Real value, least, most
    for j in range(size):
        value, least, most = v[j], low[j], high[j]
        value = least if value < least else value
        v[j] = most if value > most else value


cdef class IntoBall(Map):
    cdef double radius

    def __init__(self, radius):
        self.radius = radius

    cdef int apply(self, Span span) except -1:
        if span.is_single:
            into_ball(<float*>span.values, span.size, self.radius)
        else:
            into_ball(<double*>span.values, span.size, self.radius)
        return 0


cdef wide_void into_ball(Real* v, Py_ssize_t size, double radius) noexcept:
    cdef Py_ssize_t j, lane, whole = size - size % LANES
    cdef double[LANES] squares
    cdef double total = 0
    for lane in range(LANES):
        squares[lane] = 0
    for j in range(whole // LANES):
        for lane in range(LANES):
            squares[lane] += <double>v[j * LANES + lane] * v[j * LANES + lane]
    for j in range(whole, size):
        total += <double>v[j] * v[j]
    for lane in range(LANES):
        total += squares[lane]
    # Adding 0 × total makes an overflow NaN, which would otherwise send v to the centre.
    cdef double factor = (radius / sqrt(total) if sqrt(total) > radius else 1) + 0 * total
    for j in range(size):
        v[j] = factor * v[j]


cdef class Shrink(Map):
    cdef double weight

    def __init__(self, weight):
        self.weight = weight

    cdef int apply(self, Span span) except -1:
        if span.is_single:
            shrink(<float*>span.values, span, self.weight)
        else:
            shrink(<double*>span.values, span, self.weight)
        return 0


cdef wide_void shrink(Real* v, Span span, double weight) noexcept:
    cdef Py_ssize_t j
    cdef double step = span.steps[0]
    cdef Real most, least, removed
    for j in range(span.size):
        most = weight * fabs(span.steps[j] if span.stride else step)
        least = -most
        removed = v[j] if v[j] > least else least
        removed = removed if removed < most else most
        v[j] = v[j] - removed


cdef class OntoSimplex(Map):
    cdef int apply(self, Span span) except -1:
        if not span.is_single:
            onto_simplex(<double*>span.values, span.size)
            return 0
        # Its level is a small difference of long sums, which floats would blur.
        cdef float* v = <float*>span.values
        cdef double[::1] wide = np.empty(span.size)
        cdef Py_ssize_t j
        for j in range(span.size):
            wide[j] = v[j]
        onto_simplex(&wide[0], span.size)
        for j in range(span.size):
            v[j] = wide[j]
        return 0


cdef extern from *:
    """
    /* Over the entries of v - top above `level`: their sum and count. GCC does not vectorize
       the plain loop, as it may not reorder a sum. Four lanes fit one AVX2 register. */
    typedef double minimax_four __attribute__((vector_size(32), aligned(8), may_alias));
    typedef long long minimax_mask __attribute__((vector_size(32)));
    static inline double minimax_sum_above(
        const double* v, Py_ssize_t size, double top, double level, Py_ssize_t* count
    ) {
        minimax_four sums[2] = {{0}, {0}};
        minimax_mask counts = {0};
        Py_ssize_t j = 0;
        double total = 0;
        for (; j + 8 <= size; j += 8)
            for (int half = 0; half < 2; half++) {
                minimax_four entries = *(const minimax_four*)(v + j + 4 * half) - top;
                minimax_mask above = (minimax_mask)(entries > level);
                sums[half] += (minimax_four)((minimax_mask)entries & above);
                counts -= above;
            }
        *count = counts[0] + counts[1] + counts[2] + counts[3];
        for (; j < size; j++)
            if (v[j] - top > level) total += v[j] - top, ++*count;
        for (int lane = 0; lane < 4; lane++) total += sums[0][lane] + sums[1][lane];
        return total;
    }
    static inline double minimax_largest(const double* v, Py_ssize_t size) {
        minimax_four tops[2] = {{v[0], v[0], v[0], v[0]}, {v[0], v[0], v[0], v[0]}};
        Py_ssize_t j = 0;
        double top = v[0];
        for (; j + 8 <= size; j += 8)
            for (int half = 0; half < 2; half++) {
                minimax_four entries = *(const minimax_four*)(v + j + 4 * half);
                minimax_mask above = (minimax_mask)(entries > tops[half]);
                tops[half] = (minimax_four)(
                    ((minimax_mask)entries & above) | ((minimax_mask)tops[half] & ~above));
            }
        for (; j < size; j++) top = v[j] > top ? v[j] : top;
        for (j = 0; j < 8; j++) top = tops[j / 4][j % 4] > top ? tops[j / 4][j % 4] : top;
        return top;
    }
    """
    double sum_above "minimax_sum_above"(
        const double* v, Py_ssize_t size, double top, double level, Py_ssize_t* count
    ) noexcept
    double largest "minimax_largest"(const double* v, Py_ssize_t size) noexcept


cdef wide_void onto_simplex(double* v, Py_ssize_t size) noexcept:
    """max(v − s, 0), by Michelot's method: s rises until no more entries fall below it.

    Entries are measured from the largest, so that the result sums to 1 however large they are.
    """
    cdef double top = largest(v, size), level = -1, total, entry
    cdef Py_ssize_t j, count = 0, before = size + 1
    while True:
        total = sum_above(v, size, top, level, &count)
        if count >= before:
            break
        level, before = (total - 1) / count, count
    for j in range(size):
        entry = (v[j] - top) - level
        v[j] = 0 if entry < 0 else entry


cdef class Projection:
    """When called, replaces each row of z = (x, y) by its projection.

    The signed steps are a tuple of one for x and one for y, or an array that broadcasts to z.
    """

    cdef Map of_x, of_y
    cdef Py_ssize_t dim_x, dim

    def __init__(self, of_x, of_y, dim_x, dim):
        self.of_x, self.of_y, self.dim_x, self.dim = of_x, of_y, dim_x, dim

    def __call__(self, z, step):
        cdef Block rows = sound_block(z)
        if rows.columns != self.dim:
            raise ValueError(f"only z's {self.dim} columns can be projected, not {rows.columns}")
        cdef Py_ssize_t k, dim_x = self.dim_x, dim_y = self.dim - dim_x, to_y = 1, to_next = 0
        cdef bint by_column = type(step) is not tuple, single = is_single(rows)
        cdef double[2] pair
        cdef const double* steps = pair
        if by_column:
            if getattr(step, "shape", None) != (self.dim,):
                step, to_next = np.broadcast_to(step, z.shape), self.dim
            step = np.ascontiguousarray(step, np.float64).reshape(-1, self.dim)
            steps, to_y = <double*>sound_block(step).data, dim_x
        else:
            pair[0], pair[1] = step
        for k in range(rows.rows):
            self.of_x.apply(Span(place(rows, k, 0), dim_x, single, steps, by_column))
            if dim_y:
                self.of_y.apply(Span(place(rows, k, dim_x), dim_y, single, steps + to_y, by_column))
            steps += to_next
