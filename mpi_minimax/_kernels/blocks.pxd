# An array's memory in either precision, without the cost of setting up a typed memoryview.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport fabs
from libc.stdint cimport int64_t

ctypedef fused Real:
    float
    double


cdef struct Block:
    char* data
    Py_ssize_t rows, columns
    Py_ssize_t itemsize  # 4 for floats, and 8 for doubles


cdef inline Block block_of(array):
    """Its data is NULL unless it is a two-dimensional array of contiguous floats or doubles."""
    cdef Py_buffer view
    cdef Block block = Block(NULL, 0, 0, 0)
    try:
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    except (TypeError, ValueError, BufferError):
        return block
    if view.ndim == 2 and view.format[0] in b"fd" and view.format[1] == 0:
        block = Block(<char*>view.buf, view.shape[0], view.shape[1], view.itemsize)
    PyBuffer_Release(&view)
    return block


cdef inline Block sound_block(array) except *:
    """Of an array that the package made itself. The caller keeps it alive."""
    cdef Block block = block_of(array)
    if not block.itemsize:
        raise TypeError("a kernel needs contiguous rows of float32 or float64")
    return block


cdef inline bint is_single(Block block) noexcept:
    return block.itemsize == sizeof(float)


cdef inline bint are_alike(Block one, Block other) noexcept:
    return (
        one.rows == other.rows and one.columns == other.columns and one.itemsize == other.itemsize
    )


cdef inline Py_ssize_t row_bytes(Block block) noexcept:
    return block.columns * block.itemsize


cdef inline char* place(Block block, Py_ssize_t row, Py_ssize_t column) noexcept:
    return block.data + (row * block.columns + column) * block.itemsize


cdef inline bint any_outside(const Real* values, Py_ssize_t size, double bound) noexcept:
    """NaN is outside every bound."""
    cdef Py_ssize_t j
    cdef Real limit = bound
    cdef int singles = 0  # a count as wide as a number is the fastest
    cdef int64_t doubles = 0
    for j in range(size):
        if Real is float:
            singles |= not <float>fabs(values[j]) <= limit
        else:
            doubles += not fabs(values[j]) <= limit
    return singles or doubles
