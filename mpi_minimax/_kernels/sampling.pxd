from libc.stdint cimport int64_t, uint64_t


cdef class Batch:
    cdef readonly object samples, starts
    cdef int64_t[::1] _samples, _starts, available
    cdef uint64_t[::1] keys
    cdef unsigned char[::1] taken
    cdef bint stream

    cpdef void draw(self, int64_t round) noexcept

    cdef inline const int64_t* of(self, Py_ssize_t agent) noexcept:
        return &self._samples[self._starts[agent]]

    cdef inline Py_ssize_t count(self, Py_ssize_t agent) noexcept:
        return self._starts[agent + 1] - self._starts[agent]
