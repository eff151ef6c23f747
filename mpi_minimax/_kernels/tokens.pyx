"""The tokenizers of LIBSVM and CSV text.

scikit-learn and Arrow have one each. Either takes longer to import than a whole run, and names no
line. The text must end in a line's end. Every scan stops there, so that none can leave it.
"""

from libc.math cimport NAN, isfinite, ldexp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

import numpy as np


cdef extern from *:
    ctypedef unsigned long long uint128 "unsigned __int128"
    int leading_zeros "__builtin_clzll"(uint64_t) nogil


cdef inline bint is_digit(char c) noexcept nogil:
    return c'0' <= c <= c'9'


cdef inline bint is_sign(char c) noexcept nogil:
    return (c == c'-') | (c == c'+')


cdef inline bint ends_line(char c) noexcept nogil:
    return c == c'\n' or c == c'\r'


cdef inline const char* next_line(const char* end) noexcept nogil:
    return end + (2 if end[0] == c'\r' and end[1] == c'\n' else 1)


# Numbers


cdef double[23] TENS = [10**power for power in map(int, range(23))]  # all that are exact doubles
cdef uint64_t[28] FIVES = [5**power for power in map(int, range(28))]  # all below 2**63


cdef struct Numeral:
    double value  # NaN if there is none
    const char* mark  # NULL if it has none
    const char* end


cdef inline Numeral numeral(const char* start, char comma) noexcept nogil:
    """The one that starts here, correctly rounded. Its decimal mark is a point or `comma`."""
    cdef const char* first = start + is_sign(start[0])
    cdef const char* at = first
    cdef const char* mark = NULL
    cdef uint64_t mantissa = 0
    cdef int64_t digits, power = 0, exponent = 0
    cdef bint is_down
    while is_digit(at[0]):
        mantissa, at = 10 * mantissa + (at[0] - c'0'), at + 1
    digits = at - first
    if at[0] == c'.' or (at[0] == comma and is_digit(at[1])):
        mark, at = at, at + 1
        while is_digit(at[0]):
            mantissa, at = 10 * mantissa + (at[0] - c'0'), at + 1
        power = mark + 1 - at
        digits -= power
    if digits == 0:
        return Numeral(NAN, NULL, start)
    if at[0] | 32 == c'e' and is_digit(at[1 + is_sign(at[1])]):
        is_down, at = at[1] == c'-', at + 1 + is_sign(at[1])
        while is_digit(at[0]):
            exponent, at = min(10 * exponent + (at[0] - c'0'), <int64_t>INT32_MAX), at + 1
        power += -exponent if is_down else exponent
    while digits > 19 and (first[0] == c'0' or first == mark):  # Leading zeros overflow nothing.
        digits, first = digits - (first != mark), first + 1
    if digits > 19 or not -27 <= power <= 27:
        return Numeral(by_python(start, at), mark, at)
    # With no branch on the sign, which is as hard to foresee as a coin.
    return Numeral(scaled(mantissa, power) * (1 - 2 * (start[0] == c'-')), mark, at)


cdef inline double scaled(uint64_t mantissa, int power) noexcept nogil:
    """Times that power of ten. Each way is exact but for one rounding."""
    if mantissa <= 1ULL << 53 and -22 <= power <= 0:
        return <int64_t>mantissa / TENS[-power]
    if power >= 0 or mantissa == 0:
        return ldexp(<double>(<uint128>mantissa * FIVES[max(power, 0)]), power)
    cdef int shift = 63 + leading_zeros(mantissa)
    cdef uint128 wide = <uint128>mantissa << shift
    cdef uint128 quotient = wide // FIVES[-power]
    # The quotient has bits to spare, and its last one tells the rounding of any remainder.
    return ldexp(<double>(quotient | (quotient * FIVES[-power] != wide)), power - shift)


cdef double by_python(const char* start, const char* end) noexcept with gil:
    return float(start[:end - start].replace(b",", b"."))


# CSV


cdef struct Cell:
    const char* start  # inside its quotes and spaces
    const char* end
    const char* after  # the delimiter or line's end, or NULL if the quotes are not plain
    bint is_quoted


def split_table(bytes text, char delimiter, int margin, int width, gaps, bint checked=False):
    """The rows that are not empty, or None unless Python's csv module is sure to find the same.

    It gives each row's line from 0, and by column: the cells' values, their offsets, the offset of
    the first that is no number and none of the `gaps` (or -1), and for a point and a comma 0 if no
    number has it, 1 if it may group thousands, and 2 if not. The rows of `checked` text are as
    that module wrote them.
    """
    if len(text) > INT32_MAX or (text and not text.endswith(b"\n")):
        return None
    cdef const char* top = text
    cdef const char* end = top + len(text)
    cdef const char* at = top
    cdef Py_ssize_t most = min(count_ends(top, end), len(text) // width) + 1
    cdef int64_t[::1] lines = np.empty(most, np.int64)
    cdef double[:, ::1] values = np.empty((width, most))
    cdef int32_t[:, ::1] offsets = np.empty((width, most), np.int32)
    cdef int32_t[::1] words = np.full(width, -1, np.int32)
    cdef uint8_t[:, ::1] marks = np.zeros((width, 2), np.uint8)
    cdef uint64_t[::1] keys = np.array([key_of(gap, len(gap)) for gap in gaps], np.uint64)

    cdef char comma = c'.' if delimiter == c',' else c','
    cdef Py_ssize_t line = 0, row = 0, column
    cdef bint is_filled, may_be_filled, is_plain = True
    cdef Numeral found
    cdef Cell cell
    with nogil:
        while at < end and is_plain:
            column, is_filled, may_be_filled = -margin, False, False
            while True:
                found.end = at
                if 0 <= column < width:
                    offsets[column, row] = at - top
                    found = numeral(at, comma)
                if found.end > at and (found.end[0] == delimiter or ends_line(found.end[0])):
                    cell, is_filled = Cell(at, found.end, found.end, False), True
                else:
                    cell = cell_at(at, end, delimiter, checked)
                    if not cell.after or (cell.start < cell.end and not 0 <= column < width):
                        is_plain = False
                        break
                    if cell.start < cell.end:
                        may_be_filled = True
                        is_filled |= checked or not may_be_space(cell.start[0])
                    found = numeral(cell.start, c',' if cell.is_quoted else comma)
                if 0 <= column < width and words[column] < 0:
                    if found.end == cell.end and isfinite(found.value):
                        values[column, row] = found.value
                        if found.mark and marks[column, found.mark[0] == c','] < 2:
                            marks[column, found.mark[0] == c','] = 2 - may_group(cell.start, found)
                    elif is_among(cell, keys):
                        values[column, row] = NAN
                    else:
                        words[column] = at - top
                column, at = column + 1, cell.after + 1
                if ends_line(cell.after[0]):
                    at = next_line(cell.after)
                    break
            if is_filled and column >= width:
                lines[row], row = line, row + 1
            elif is_filled or may_be_filled:
                is_plain = False
            line += 1
    if not is_plain:
        return None
    by_column = np.asarray(values)[:, :row], np.asarray(offsets)[:, :row], words.base, marks.base
    return np.asarray(lines)[:row], *by_column


def cells_at(bytes text, char delimiter, const int32_t[::1] offsets):
    """The cells that `split_table` found there, each followed by a zero byte."""
    cdef const char* top = text
    cdef const char* end = top + len(text)
    cdef char[::1] cells = np.empty(len(text) + 1, np.int8)
    cdef Py_ssize_t size = 0, row
    cdef Cell cell
    for row in range(offsets.shape[0]):
        cell = cell_at(top + offsets[row], end, delimiter, True)
        while cell.start < cell.end:
            cells[size], size = cell.start[0], size + 1
            cell.start += 2 if cell.is_quoted and cell.start[0] == c'"' else 1
        cells[size], size = 0, size + 1
    return (&cells[0])[:size]


cdef inline Cell cell_at(
    const char* at, const char* end, char delimiter, bint spans_lines
) noexcept nogil:
    cdef Cell cell
    while at[0] == c' ':
        at += 1
    cell.is_quoted = at[0] == c'"'
    cell.start = at = at + cell.is_quoted
    if cell.is_quoted:
        while at < end and (at[0] != c'"' or at[1] == c'"'):
            if ends_line(at[0]) and not spans_lines:
                return Cell(at, at, NULL, True)
            at += 2 if at[0] == c'"' else 1
        cell.end, at = at, at + 1
        while at < end and at[0] == c' ' != delimiter:
            at += 1
    else:
        while at[0] != delimiter and not ends_line(at[0]):
            at += 1
        cell.end = at
    cell.after = at if at < end and (at[0] == delimiter or ends_line(at[0])) else NULL
    while cell.start < cell.end and (cell.end - 1)[0] in b" \t":
        cell.end -= 1
    while cell.start < cell.end and cell.start[0] in b" \t":
        cell.start += 1
    return cell


cdef inline bint may_be_space(uint8_t first) noexcept nogil:
    """Whether a character that starts with this byte may be one of Unicode's."""
    return first <= c' ' or first == 0xC2 or 0xE1 <= first <= 0xE3


cdef inline bint may_group(const char* start, Numeral found) noexcept nogil:
    """As the mark may in 1,234, but not in 0,234 or 1,23."""
    start += is_sign(start[0])
    if found.end - found.mark != 4 or not 1 <= found.mark - start <= 3 or start[0] == c'0':
        return False
    return is_digit(found.mark[1]) and is_digit(found.mark[2])


cdef inline uint64_t key_of(const char* word, Py_ssize_t size) noexcept nogil:
    """Up to eight bytes as one number, in lower case."""
    cdef uint64_t key = 0
    cdef Py_ssize_t at
    for at in range(size):
        key = key << 8 | <uint8_t>(word[at] + (32 if c'A' <= word[at] <= c'Z' else 0))
    return key


cdef inline bint is_among(Cell cell, const uint64_t[::1] keys) noexcept nogil:
    if cell.end - cell.start > 8:
        return False
    cdef uint64_t key = key_of(cell.start, cell.end - cell.start)
    cdef Py_ssize_t at
    for at in range(keys.shape[0]):
        if keys[at] == key:
            return True
    return False


cdef Py_ssize_t count_ends(const char* start, const char* end) noexcept:
    cdef Py_ssize_t count = 0, at
    for at in range(end - start):
        count += (start[at] == c'\n') | (start[at] == c'\r')
    return count


# LIBSVM


class BadToken(Exception):
    """The arguments are the line, the token, and which part of it is wrong."""


cdef inline bint ends_token(char c) noexcept:
    return c == c' ' or c == c'\t' or c == c'#' or ends_line(c)


def tokenize(bytes content):
    """Each row's line number, label (NaN if none) and first entry; each entry's index and value."""
    if not content.endswith(b"\n"):
        content += b"\n"
    most_rows, most_entries = content.count(b"\n") + content.count(b"\r"), content.count(b":")
    cdef int64_t[::1] lines = np.empty(most_rows, np.int64)
    cdef double[::1] labels = np.empty(most_rows)
    cdef int64_t[::1] starts = np.empty(most_rows + 1, np.int64)
    cdef int32_t[::1] indices = np.empty(most_entries, np.int32)
    cdef double[::1] values = np.empty(most_entries)

    cdef const char* at = content
    cdef const char* end = at + len(content)
    cdef const char* token
    cdef Numeral found
    cdef int64_t line = 1, rows = 0, entries = 0, index
    cdef bint first, is_pair, is_sound
    while at < end:
        if ends_line(at[0]):
            at, line = next_line(at), line + 1
            continue
        if at[0] == c'#':
            while not ends_line(at[0]):
                at += 1
            continue
        if ends_token(at[0]):
            at += 1
            continue

        token, index = at, 0
        while is_digit(at[0]):
            index, at = min(10 * index + (at[0] - c'0'), <int64_t>INT32_MAX), at + 1
        is_pair = at > token and at[0] == c':'
        found = numeral(at + 1 if is_pair else token, c'.')
        at = found.end
        while not ends_token(at[0]):
            at += 1
        is_sound = found.end == at and isfinite(found.value)
        first = rows == 0 or lines[rows - 1] != line
        if first:
            lines[rows], labels[rows], starts[rows] = line, NAN, entries
            rows += 1

        if is_sound and is_pair and index < INT32_MAX:
            indices[entries], values[entries] = index, found.value
            entries += 1
        elif is_sound and first and not is_pair:
            labels[rows - 1] = found.value
        else:
            text = token[:at - token]
            if is_pair and text.count(b":") == 1:
                raise BadToken(line, text, "index" if index == INT32_MAX else "value")
            if text.rpartition(b":")[0] != b"qid":
                raise BadToken(line, text, "label" if first and b":" not in text else "pair")
    starts[rows] = entries
    return (
        np.asarray(lines)[:rows],
        np.asarray(labels)[:rows],
        np.asarray(starts)[:rows + 1],
        np.asarray(indices)[:entries],
        np.asarray(values)[:entries],
    )
