"""Linear scores of held-out rows, and their exact AUC in about linear time."""

import numpy as np

from libc.math cimport INFINITY, NAN, copysignf, fabsf, isfinite
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from .processor cimport wide_void
from .sparse cimport Sparse, dot, empty_lanes, load_lanes, view


cdef extern from *:
    """
    /* No wider than a register: GCC keeps a wider vector in memory, at ten times the cost. */
    #ifdef __x86_64__
    #define MINIMAX_IN_VECTOR 4
    #else
    #define MINIMAX_IN_VECTOR 2
    #endif
    #define MINIMAX_VECTOR __attribute__((vector_size(8 * MINIMAX_IN_VECTOR), aligned(8), may_alias))
    typedef double minimax_vector MINIMAX_VECTOR;
    #define MINIMAX_SPLAT(x) ((x) - (minimax_vector){0})
    #define MINIMAX_LANE(vector, lane) ((vector)[lane])
    typedef int64_t minimax_counts MINIMAX_VECTOR;
    #define MINIMAX_NO_COUNTS ((minimax_counts){0})
    #define MINIMAX_HALVES(others, x) (-(minimax_counts)(((others) < (x)) + ((others) <= (x))))
    """
    enum:
        IN_VECTOR "MINIMAX_IN_VECTOR"
    # Arithmetic works lane by lane. Cython need only know that they are floating and whole types.
    ctypedef long double Vector "minimax_vector"
    ctypedef long long Counts "minimax_counts"
    const Counts NO_COUNTS "MINIMAX_NO_COUNTS"
    Vector splat "MINIMAX_SPLAT"(double value) noexcept
    double lane_of "MINIMAX_LANE"(Vector vector, int lane) noexcept
    int64_t count_in "MINIMAX_LANE"(Counts counts, int lane) noexcept
    # 2 for each of the others that is below the score, and 1 for each that is tied with it.
    Counts halves_of "MINIMAX_HALVES"(Vector others, double score) noexcept


cdef enum:
    VECTORS = 4  # of points in one pass over the rows, so that four sums are under way at once
    SAMPLE = 32  # scores from which the buckets are placed
    CROWD = 96  # scores in a bucket, beyond which sorting is faster than comparing with each
    MOST_BUCKETS = 8_000_000  # their numbers are exact as floats


def linear_scores(rows, const double[:, ::1] points):
    """(points, rows): each row's product with the first coordinates of each point."""
    cdef Sparse sparse = view(rows)
    cdef Py_ssize_t count = points.shape[0], size = len(rows), width = rows.width, first = 0, row
    cdef double[:, ::1] scores = np.empty((count, size))
    if count == 1:
        for row in range(size):
            scores[0, row] = dot(sparse, row, &points[0, 0])
        return scores.base
    cdef double[:, ::1] lanes = empty_lanes(width, VECTORS * IN_VECTOR)
    while first < count:
        load_lanes(points, first, lanes)
        score_lanes(sparse, size, width, <Vector*>&lanes[0, 0], &scores[first, 0], count - first)
        first += VECTORS * IN_VECTOR
    return scores.base


cdef wide_void score_lanes(
    Sparse rows, Py_ssize_t size, Py_ssize_t width, const Vector* points, double* scores,
    Py_ssize_t wanted,
) noexcept:
    """Each lane gets the bits that `dot` gives."""
    cdef Py_ssize_t row, entry, lane
    cdef Vector[VECTORS] totals
    for row in range(size):
        totals[0] = totals[1] = totals[2] = totals[3] = splat(0)
        if rows.columns == NULL:
            for entry in range(width):
                add_scaled(totals, rows.values[row * width + entry], points, entry)
        elif rows.values == NULL:
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                add_scaled(totals, 1, points, rows.columns[entry])
        else:
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                add_scaled(totals, rows.values[entry], points, rows.columns[entry])
        for lane in range(VECTORS * IN_VECTOR):
            if lane < wanted:
                scores[lane * size + row] = lane_of(totals[lane // IN_VECTOR], lane % IN_VECTOR)


cdef inline void add_scaled(
    Vector* totals, double value, const Vector* points, Py_ssize_t column
) noexcept:
    cdef int i
    for i in range(VECTORS):
        totals[i] += value * points[VECTORS * column + i]


cdef class Auc:
    """The share of pairs of a positive and a negative row in the right order. A tie is half.

    The smaller class's scores are put into buckets by a function that never decreases. A score of
    the larger class beats all in earlier buckets, and is compared with the few in its own. So the
    buckets decide only the time, and never the count. Where scores crowd into a few buckets, as
    ties and probabilities near 0 and 1 do, both classes are sorted instead.
    """

    cdef const uint32_t[::1] few, many  # each class's rows
    cdef bint few_are_positive
    cdef Py_ssize_t rows, buckets

    def __init__(self, labels):
        positives, negatives = np.flatnonzero(labels > 0), np.flatnonzero(labels < 0)
        self.few_are_positive = len(positives) < len(negatives)
        few, many = (positives, negatives) if self.few_are_positive else (negatives, positives)
        self.few, self.many = few.astype(np.uint32), many.astype(np.uint32)
        self.rows, self.buckets = len(labels), min(len(few), MOST_BUCKETS) + 1

    def __call__(self, scores):
        """Of each row of scores. It is NaN with a NaN among them, or with one class."""
        scores = np.ascontiguousarray(scores, np.float64)
        cdef Py_ssize_t point, few = self.few.shape[0], many = self.many.shape[0]
        cdef int64_t halves, pairs = few * many
        cdef double[::1] areas = np.full(len(scores), NAN)
        if scores.shape[1] != self.rows:
            raise ValueError(f"{scores.shape[1]} scores for {self.rows} labels")
        if not pairs:
            return areas.base
        cdef const double[:, ::1] all_scores = scores
        cdef const double[:, :] samples = np.sort(scores[:, self.few.base[:: few // SAMPLE + 1]])
        cdef int32_t[::1] keys = np.empty(self.rows, np.int32)
        cdef uint32_t[::1] starts = np.empty(self.buckets + 1, np.uint32)
        cdef double[::1] grouped = np.full(few + 2 * IN_VECTOR, NAN)  # which counts for nothing
        cdef const double* own
        cdef bint has_nan
        for point in range(len(scores)):
            own = &all_scores[point, 0]
            set_keys(own, self.rows, scale_of(samples[point]), self.buckets, &keys[0], &has_nan)
            if has_nan:
                continue
            if group(own, &keys[0], self.few, starts, &grouped[0]):
                count_halves(own, &keys[0], &self.many[0], many, &starts[0], &grouped[0], &halves)
            else:
                halves = halves_won(scores[point].take(self.many), scores[point].take(self.few))
            areas[point] = (2 * pairs - halves if self.few_are_positive else halves) / (2.0 * pairs)
        return areas.base


def halves_won(scores, others):
    """2 for each pair in which the score is above the other, and 1 for each tie. Sorts both."""
    scores.sort()
    others.sort()
    cdef const double[::1] own = scores, theirs = others
    cdef int64_t i, below = 0, up_to = 0, halves = 0
    for i in range(own.shape[0]):
        while below < theirs.shape[0] and theirs[below] < own[i]:
            below += 1
        up_to = max(up_to, below)
        while up_to < theirs.shape[0] and theirs[up_to] <= own[i]:
            up_to += 1
        halves += below + up_to
    return halves


cdef struct Scale:
    double middle
    double factor


cdef Scale scale_of(const double[:] ascending) noexcept:
    """From the quartiles or, if those are tied, from the ends. Both numbers are finite."""
    cdef Py_ssize_t size = ascending.shape[0]
    cdef double middle = ascending[size // 2]
    cdef double spread = ascending[3 * size // 4] - ascending[size // 4]
    cdef double factor = 1 / (spread if spread > 0 else ascending[size - 1] - ascending[0])
    return Scale(middle if isfinite(middle) else 0, factor if 0 < factor < INFINITY else 1)


cdef wide_void set_keys(
    const double* scores, Py_ssize_t size, Scale scale, Py_ssize_t buckets, int32_t* keys,
    bint* has_nan,
) noexcept:
    """Each score's bucket, by x / (1 + |x|), which leaves room for long tails.

    It is written so that every operation is monotonic, which rounding then preserves.
    """
    cdef Py_ssize_t i
    cdef float x, one = 1, half = (buckets - 1) // 2
    cdef int undefined = 0
    for i in range(size):
        x = <float>((scores[i] - scale.middle) * scale.factor)
        undefined |= x != x
        keys[i] = <int32_t>(half + copysignf(half - half / (one + fabsf(x)), x))
    has_nan[0] = undefined


cdef bint group(
    const double* scores, const int32_t* keys, const uint32_t[::1] rows, uint32_t[::1] starts,
    double* grouped,
) noexcept:
    """A counting sort of those rows' scores by bucket, unless one would be crowded."""
    cdef Py_ssize_t i
    cdef uint32_t total = 0, fullest = 0
    memset(&starts[0], 0, starts.shape[0] * sizeof(uint32_t))
    for i in range(rows.shape[0]):
        starts[keys[rows[i]]] += 1
    for i in range(starts.shape[0]):
        fullest = max(fullest, starts[i])
        total += starts[i]
        starts[i] = total
    if fullest > CROWD:
        return False
    for i in range(rows.shape[0]):
        starts[keys[rows[i]]] -= 1
        grouped[starts[keys[rows[i]]]] = scores[rows[i]]
    return True


cdef wide_void count_halves(
    const double* scores, const int32_t* keys, const uint32_t* rows, Py_ssize_t size,
    const uint32_t* starts, const double* grouped, int64_t* found,
) noexcept:
    """Comparing past a bucket's end does no harm, as all scores there are higher."""
    cdef Py_ssize_t i, first, stop
    cdef int64_t halves = 0
    cdef Counts near = NO_COUNTS
    cdef double score
    cdef int lane
    for i in range(size):
        score, first, stop = scores[rows[i]], starts[keys[rows[i]]], starts[keys[rows[i]] + 1]
        halves += 2 * first
        while True:
            near += halves_of((<const Vector*>(grouped + first))[0], score)
            near += halves_of((<const Vector*>(grouped + first))[1], score)
            first += 2 * IN_VECTOR
            if first >= stop:
                break
    for lane in range(IN_VECTOR):
        halves += count_in(near, lane)
    found[0] = halves
