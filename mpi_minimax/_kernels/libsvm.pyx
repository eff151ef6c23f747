"""The LIBSVM tokenizer.

scikit-learn has one, but importing it takes longer than a whole run and its errors name no line.
"""

from cpython.ref cimport PyObject
from libc.math cimport NAN, isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport strncmp

import numpy as np


cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, PyObject* overflow) except? -1.0


cdef double[16] POWERS_OF_TEN = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15
]


class BadToken(Exception):
    """The arguments are the line, the token, and which part of it is wrong."""


cdef inline bint is_digit(char c) noexcept:
    return c'0' <= c <= c'9'


cdef inline bint ends_line(char c) noexcept:
    return c == c'\n' or c == c'\r'


cdef inline bint ends_token(char c) noexcept:
    return c == c' ' or c == c'\t' or c == c'#' or ends_line(c)


cdef double number(const char* start, const char* end) except? -1.0:
    """The correctly rounded value of the text, in any locale, or NaN if it is not a number."""
    cdef const char* at = start + (start[0] == c'-' or start[0] == c'+')
    cdef const char* point = NULL
    cdef char* stop
    cdef uint64_t mantissa = 0
    cdef int digits = 0
    cdef double value
    while at < end and digits < 15:
        if is_digit(at[0]):
            mantissa = 10 * mantissa + (at[0] - c'0')
            digits += 1
        elif at[0] == c'.' and point == NULL:
            point = at
        else:
            break
        at += 1
    if digits == 0:
        return NAN
    if at == end:
        # Fifteen digits and their power of ten are exact doubles, so the division rounds once.
        value = mantissa / POWERS_OF_TEN[end - point - 1 if point else 0]
        return -value if start[0] == c'-' else value
    value = PyOS_string_to_double(start, &stop, NULL)
    return value if stop == end else NAN


cdef int64_t whole_number(const char* start, const char* end) noexcept:
    """The value of a run of digits, capped at INT32_MAX, or -1 for any other text."""
    cdef int64_t value = 0 if start < end else -1
    while start < end:
        if not is_digit(start[0]):
            return -1
        value = min(10 * value + (start[0] - c'0'), <int64_t>INT32_MAX)
        start += 1
    return value


def tokenize(bytes content):
    """Each row's line number, label (NaN if none) and first entry; each entry's index and value."""
    if not content.endswith(b"\n"):
        content += b"\n"  # Every scan below stops at a line's end, so none can leave the text.
    most_rows, most_entries = content.count(b"\n") + content.count(b"\r"), content.count(b":")
    cdef int64_t[::1] lines = np.empty(most_rows, np.int64)
    cdef double[::1] labels = np.empty(most_rows)
    cdef int64_t[::1] starts = np.empty(most_rows + 1, np.int64)
    cdef int32_t[::1] indices = np.empty(most_entries, np.int32)
    cdef double[::1] values = np.empty(most_entries)

    cdef const char* at = content
    cdef const char* end = at + len(content)
    cdef const char* token
    cdef const char* colon
    cdef int64_t line = 1, rows = 0, entries = 0, index
    cdef bint first
    while at < end:
        if ends_line(at[0]):
            at += 2 if at[0] == c'\r' and at[1] == c'\n' else 1
            line += 1
            continue
        if at[0] == c'#':
            while not ends_line(at[0]):
                at += 1
            continue
        if ends_token(at[0]):
            at += 1
            continue

        token, colon = at, NULL
        while not ends_token(at[0]):
            if at[0] == c':':
                colon = at
            at += 1
        first = rows == 0 or lines[rows - 1] != line
        if first:
            lines[rows], labels[rows], starts[rows] = line, NAN, entries
            rows += 1

        if colon == NULL:
            labels[rows - 1] = number(token, at)
            if not first or not isfinite(labels[rows - 1]):
                raise BadToken(line, token[:at - token], "label" if first else "pair")
        elif colon - token != 3 or strncmp(token, b"qid", 3) != 0:
            index = whole_number(token, colon)
            if index < 0 or index == INT32_MAX:
                raise BadToken(line, token[:at - token], "pair" if index < 0 else "index")
            indices[entries], values[entries] = index, number(colon + 1, at)
            if not isfinite(values[entries]):
                raise BadToken(line, token[:at - token], "value")
            entries += 1
    starts[rows] = entries
    return (
        np.asarray(lines)[:rows],
        np.asarray(labels)[:rows],
        np.asarray(starts)[:rows + 1],
        np.asarray(indices)[:entries],
        np.asarray(values)[:entries],
    )
