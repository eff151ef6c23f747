# The logistic loss in plain arithmetic. Unlike libm's exp and log1p it fills the vector units, and
# has the same bits on every machine. It is within 3 units in the last place.

from libc.math cimport fabs

from .processor cimport Word


cdef inline double exp_of_minus(double size) noexcept:
    """For 0 ≤ size ≤ 700, as 2ᵏ exp(r) with a whole k and |r| ≤ ln 2 / 2."""
    cdef Word rounded, scale
    cdef double shift = 6755399441055744.0  # 1.5 × 2⁵²: adding it leaves k in the last bits
    rounded.real = shift - size * 1.4426950408889634
    cdef double k = rounded.real - shift, series = 1 / 6227020800.0
    cdef double r = (-size - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    series = 1 / 3628800.0 + r * (1 / 39916800.0 + r * (1 / 479001600.0 + r * series))
    series = 1 / 5040.0 + r * (1 / 40320.0 + r * (1 / 362880.0 + r * series))
    series = 1 / 24.0 + r * (1 / 120.0 + r * (1 / 720.0 + r * series))
    series = 1 + r * (1 + r * (0.5 + r * (1 / 6.0 + r * series)))
    scale.bits = (rounded.bits + 1023) << 52
    return series * scale.real


cdef inline double log_of_one_plus(double small) noexcept:
    """For 0 ≤ small ≤ 1, as 2 artanh(s) with s ≤ 1/3."""
    cdef double s = small / (2 + small), q = s * s, q4 = (q * q) * (q * q)
    cdef double series = (1 / 27.0 + q * (1 / 29.0)) + (q * q) * (1 / 31.0 + q * (1 / 33.0))
    series = (1 / 19.0 + q * (1 / 21.0)) + (q * q) * (1 / 23.0 + q * (1 / 25.0)) + q4 * series
    series = (1 / 11.0 + q * (1 / 13.0)) + (q * q) * (1 / 15.0 + q * (1 / 17.0)) + q4 * series
    series = (1 / 3.0 + q * (1 / 5.0)) + (q * q) * (1 / 7.0 + q * (1 / 9.0)) + q4 * series
    return 2 * (s + s * (q * series))


cdef inline void logistic(
    const double* margins, double* losses, double* slopes, Py_ssize_t count
) noexcept:
    """log(1 + exp(−m)) and its derivative. Three loops, as GCC vectorizes none with a branch."""
    cdef Py_ssize_t i
    cdef double small, size
    for i in range(count):
        size = fabs(margins[i])
        slopes[i] = 700 if size > 700 else size
    for i in range(count):
        slopes[i] = exp_of_minus(slopes[i])
        losses[i] = log_of_one_plus(slopes[i]) + (fabs(margins[i]) - margins[i]) / 2
    for i in range(count):
        small = slopes[i]
        slopes[i] = (1 if margins[i] < 0 else small) / (-1 - small)
