from libc.stdint cimport int64_t

# Samples handled at a time, which keeps their gradients in the first-level cache.
cdef enum:
    CHUNK = 64


cdef class Loss:
    cdef readonly Py_ssize_t agents, dim, compact_dim
    cdef public int64_t evaluations

    cdef void add_sum(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double weight, double* out,
    ) noexcept

    cdef void compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* z, double* gradients,
    ) noexcept

    cdef void add_compact(
        self, Py_ssize_t agent, const int64_t* samples, Py_ssize_t count,
        const double* gradients, double weight, double* out,
    ) noexcept
