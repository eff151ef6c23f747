"""The delimiter, titles, header and margins of a table, edge list or matrix."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.errors import InputError
from .cells import is_missing, is_numeral, is_value
from .source import decoded, quoted, read_blocks

SPACE = " "
_SAMPLE_ROWS, _SAMPLE_SIZE = 100, 1 << 16
# In a data table a label or a name may start with #, so only '# ' opens a comment there.
_COMMENT = re.compile(r'^ *#+(?: .*)?$|(?<![^\n,;|\t ])((?:"[^"]*")+)', re.MULTILINE)
_OPENER = re.compile(rb"#(?!\S)")  # far quicker to look for


class Row(NamedTuple):
    line: int
    cells: list[str]
    next_line: int = 0

    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def extent(self) -> int:
        """The number of cells up to the last filled one."""
        return max(column for column, cell in enumerate(self.cells, 1) if cell)

    def has_values(self) -> bool:
        return any(map(is_value, self.cells))


@dataclass(frozen=True)
class Sheet:
    path: Path
    content: Callable[[int], Iterator[bytes]]  # in blocks of about the given size
    comment: re.Pattern[str]  # Its group is a quoted cell, and is kept.
    delimiter: str = ""
    margin: int = 0  # the number of empty columns left of the table
    width: int = 0
    header: Row | None = None
    first_line: int = 1
    skipped: set[str] = field(default_factory=set)  # the comments that `blocks` has met

    def blocks(self, size: int = _SAMPLE_SIZE) -> Iterator[bytes]:
        """What is under the header, with comments blanked. Most blocks need no decoding."""
        above = self.first_line - 1
        for block in self.content(size):
            if above:
                *lines, rest = decoded(block).split("\n", above)
                block = b"" if (above := above - len(lines)) else rest.encode()
            if self.comment is not _COMMENT or (b"#" in block and _OPENER.search(block)):
                matches = self.comment.finditer(text := decoded(block))
                self.skipped.update(match[0] for match in matches if not match.lastindex)
                block = "".join(filter(None, self.comment.split(text))).encode()
            yield _squeezed(block) if self.delimiter == SPACE else block

    def split(self, *blocks: bytes) -> Iterator[Row]:
        """The rows of some blocks or of all that are not empty, with cells unquoted and trimmed."""
        lines = (line for part in blocks or self.blocks() for line in io.StringIO(decoded(part)))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = self.first_line
        try:
            for cells in reader:
                after = self.first_line + reader.line_num
                if after > line + 1 and self._swallows_rows(cells):
                    raise csv.Error("a quoted cell runs past the end of the line")
                if any(cells := list(map(str.strip, cells))):
                    yield Row(line, cells, after)
                line = after
        except csv.Error as error:
            raise self.error(line, None, f"{error}. Check its quotes and delimiter.") from None

    def rows(self, *blocks: bytes) -> Iterator[Row]:
        """As `split`, each of `width` cells."""
        end = self.margin + self.width
        for row in self.split(*blocks):
            if any(row.cells[: self.margin]):
                complaint = "the first column is filled here, but empty in the rows above."
                raise self.error(row.line, None, f"{complaint} Give it a name, or remove it.")
            if len(row.cells) < end or any(row.cells[end:]):
                misfit = f"the row ends at column {row.extent()}, but the table at column {end}"
                remedy = "Give every row the same columns, and remove notes and totals."
                raise self.error(row.line, None, f"{misfit}. {remedy}")
            yield Row(row.line, row.cells[self.margin : end], row.next_line)

    def error(self, line: int, column: int | None, complaint: str) -> InputError:
        where = "" if column is None else f", column {self.margin + column + 1}"
        return InputError(f"{self.path}, line {line}{where}: {complaint}")

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Whether the further lines of a quoted cell are rows, as after an unclosed quote."""
        inner = (line.split(self.delimiter) for cell in cells for line in cell.split("\n")[1:])
        full = (list(map(str.strip, parts)) for parts in inner if len(parts) >= max(len(cells), 2))
        numeric = [n for n, x in enumerate(cells) if is_value(x)] or [0] * (self.delimiter == SPACE)
        return any(all(is_value(row[n]) or is_missing(row[n]) for n in numeric) for row in full)


def read_sheet(path: Path, comment: re.Pattern[str] = _COMMENT, text: str | None = None) -> Sheet:
    """`text` stands in for the content of the file."""
    blocks = partial(read_blocks, path) if text is None else lambda _: iter([text.encode()])
    sheet = Sheet(path, blocks, comment)
    lines = (x for block in sheet.blocks() for x in decoded(block).split("\n") if x.strip(" \t;,"))
    sheet = replace(sheet, delimiter=_delimiter(lines) if text is None else ",")
    if not (sample := sample_of(sheet.split())):
        raise InputError(f"{path} is empty: it holds no rows. Check that it was written in full.")
    return _laid_out(replace(sheet, skipped=set()), sample)


def sample_of(rows: Iterator[Row]) -> list[Row]:
    """The first ones: ten at least, and more unless they are long."""
    numbered = enumerate(islice(rows, _SAMPLE_ROWS), -10)
    return [row for _, row in takewhile(lambda n: n[0] * len(n[1].cells) < _SAMPLE_SIZE, numbered)]


def _squeezed(block: bytes) -> bytes:
    blank = np.frombuffer(block.replace(b"\r", b""), np.uint8) <= ord(SPACE)
    if block.isascii() and not (b"\t" in block or any(blank[:1]) or (blank[1:] & blank[:-1]).any()):
        return block
    return "\n".join(" ".join(line.split()) for line in decoded(block).split("\n")).encode()


def counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..., as in a numbered header or index."""
    return any(list(cells) == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def is_unnamed(name: str) -> bool:
    """Whether a column is headed as pandas and R head their row index."""
    return name in ("", "Unnamed: 0")


def _delimiter(text: Iterator[str]) -> str:
    """The first one that splits most lines. Commas come late, as they may be decimal marks."""
    lines = [re.sub(r'"[^"]*"', "0", line).strip() for line in islice(text, _SAMPLE_ROWS)]
    body = [line for line in lines if any(map(str.isdigit, line))] or lines
    if any(SPACE in row and "\t" not in row and all(map(is_value, row.split())) for row in body):
        return SPACE

    def merit(mark: str) -> int:
        """Text may hold other marks, but those do not set numbers apart, or not in every line."""
        numeric = sum(any(is_value(cell.strip()) for cell in line.split(mark)) for line in body)
        counts = Counter(line.count(mark) for line in lines if mark in line)
        return len(lines) + 1 if 2 * numeric >= len(body) else max(counts.values(), default=0)

    common = [mark for mark in "\t;|," if 2 * sum(mark in line for line in body) >= len(body)]
    return max(common, key=merit, default=SPACE)


def _laid_out(sheet: Sheet, sample: list[Row]) -> Sheet:
    # Of equally common lengths the last wins, since titles come first.
    numeric = [row for row in sample if row.has_values()]
    end = Counter(row.extent() for row in reversed(numeric or sample)).most_common(1)[0][0]
    above = _preamble(sample, end) if numeric else _text_preamble(sample, end)
    body = sample[len(above) :]
    margin = min(row.cells.index(row.filled()[0]) for row in body)
    if header := _header(sheet, above, margin, end):
        # A named column belongs to the table even if it is empty.
        margin = min(margin, header.cells.index(header.filled()[0]))
        end = max(end, header.extent())
        header = header._replace(cells=header.cells[margin:end])
    elif len({len(row.cells) for row in body}) == 1:  # Rows that end sooner just have gaps.
        end = max([end, *(row.extent() for row in body if all(row.cells[:-1]))])
    first_line = header.next_line if header else body[0].line
    return replace(sheet, margin=margin, width=end - margin, header=header, first_line=first_line)


def _preamble(sample: list[Row], end: int) -> list[Row]:
    """The rows that may be titles or a header, rather than values, sound or faulty."""

    def is_wordy(row: Row) -> bool:
        filled = row.filled()
        if all(map(is_missing, filled)) or is_value(filled[0]):
            return False
        values = sum(map(is_value, filled))
        return values == 0 or (row.extent() != end and 2 * values < len(filled))

    def is_data_with_gaps(row: Row) -> bool:
        pairs = list(zip(row.cells, first.cells, strict=False))[row.cells[0] == "" :]
        alike = all(is_missing(cell) or is_value(cell) == is_value(below) for cell, below in pairs)
        numeric = any(is_value(below) for _, below in pairs)
        return alike and numeric and len(row.cells) >= end and len(row.filled()) > 1

    above = list(takewhile(is_wordy, sample[:-1]))
    first = sample[len(above)]
    while above and is_data_with_gaps(above[-1]):
        above.pop()
    return above


def _text_preamble(sample: list[Row], end: int) -> list[Row]:
    """Where all is text, the first full row is a header unless one of its words recurs."""
    titles = list(takewhile(lambda row: len(row.filled()) == 1 < end, sample[:-1]))
    first, *rest = sample[len(titles) :]
    pairs = (pair for row in rest for pair in zip(first.cells, row.cells, strict=False))
    return titles if not rest or any(a and a == b for a, b in pairs) else [*titles, first]


def _header(sheet: Sheet, preamble: list[Row], margin: int, end: int) -> Row | None:
    """The row of the preamble that names the columns. The others are titles."""
    wide = [row for row in preamble if len(row.filled()) >= max(2, end - margin - 1)]
    exact = [row for row in preamble if row.extent() == end and (row in wide or end == 2)]
    if exact:
        return exact[-1] if sheet.delimiter == SPACE or end - margin == 2 else exact[0]
    # A header that does not fit the rows is kept, so that the misfit is reported.
    misfits = [row for row in preamble if len(row.filled()) > 1]
    if sheet.delimiter == SPACE:  # Any title splits at its spaces.
        misfits = [row for row in wide if row.extent() < end]
    return next((row for row in reversed(misfits) if not row.has_values()), None)


_LIBSVM_LINE = re.compile(r"^[-+\d.]+(?: +\d+:[-+\d.eE]+)+ *$", re.MULTILINE)
_Noted = tuple[Sheet, list[str]]


def with_header(sheet: Sheet, label: str | int | None, released: bool) -> _Noted:
    """And notes on how the header was found."""
    if _LIBSVM_LINE.search(decoded(next(filter(None, sheet.blocks()), b""))):
        raise InputError(f"{sheet.path} holds index:value pairs. Set data.format to libsvm.")
    sample = sample_of(sheet.rows())
    if not sample or (len(sample) == 1 and not sheet.header and not sample[0].has_values()):
        raise InputError(f"{sheet.path} has no rows of data. Check that it was written in full.")
    first, columns = sample[0], list(zip(*(row.cells for row in sample), strict=True))
    words = [(top, cells) for top, *cells in columns if not (is_numeral(top) or is_missing(top))]
    over_numbers = sum(all(map(is_numeral, cells)) for _, cells in words if cells)
    if sheet.header:
        if (over_numbers > 1 and not first.has_values()) or set(first.filled()) == {"-"}:
            complaint = "this is a second header, or a row of units. Keep one row of names."
            raise sheet.error(first.line, None, complaint)
        return _with_row_names(sheet, sheet.header, columns[0])
    # A row with numbers, like 0,1,2,label, may be a header, but not if a word of it recurs.
    if len(sample) > 1 and not any(word in cells for word, cells in words):
        numerals = list(filter(is_numeral, first.cells))
        numbered = len(numerals) > 1 and counts_up(numerals)
        indexed = is_unnamed(first.cells[0]) and (len(numerals) > 2 or counts_up(columns[0][1:]))
        evident = (over_numbers or indexed) if numbered else over_numbers > len(numerals)
        if evident or label in dict(words):
            return replace(sheet, header=first, first_line=first.next_line), []
        if numbered:
            doubt = f"{quoted(','.join(first.cells))} may be column numbers or a row of data"
            remedy = "Delete the line if it is a header, or else put a header of names above it."
            raise sheet.error(first.line, None, f"{doubt}. {remedy}")
    return (sheet, []) if released else _with_commented_header(sheet)


def _with_row_names(sheet: Sheet, header: Row, index: tuple[str, ...]) -> _Noted:
    """R's write.table saves them under a header that is one name short."""
    if header.extent() == sheet.width:
        return sheet, []
    distinct = len(set(index)) == len(index) > 1 and len(set(map(str.isdigit, index))) == 1
    whole = index[0].isdigit() or not any(map(is_numeral, index))
    if not (len(header.filled()) == len(header.cells) == sheet.width - 1 and distinct and whole):
        complaint = "the header has no name here. Add one, or delete the line if it is a title."
        raise sheet.error(header.line, header.extent(), complaint)
    note = f"{sheet.path}: the header is one name short, so column 1 is row names."
    sheet = replace(sheet, header=Row(header.line, ["", *header.cells]))
    return sheet, [] if counts_up(index) else [note]


def _with_commented_header(sheet: Sheet) -> _Noted:
    """A name for each column in a comment just above the rows, as NumPy's savetxt writes it."""
    line = sheet.first_line - 1
    text = "".join(decoded(next(sheet.content(1 << 16))).split("\n")[line - 1 : line]).strip()
    for delimiter in (sheet.delimiter.strip(" ") or None, ","):
        row = Row(line, [name.strip() for name in text.lstrip("# ").split(delimiter)])
        distinct = len({*row.filled()}) == len(row.cells) == sheet.width
        if text.startswith("#") and '"' not in text and distinct and not row.has_values():
            note = f"{sheet.path}: the comment on line {line} names the columns."
            return replace(sheet, header=row), [note]
    return sheet, []
