"""Finding a file's `Dialect` from its first rows. All guessing about layout is here.

Released specs rest on each of these rules, so they may be extended only to files that are refused.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, takewhile
from pathlib import Path

from .._core.errors import InputError
from .._core.notes import inform
from .cells import is_missing, is_numeral, is_value, loosely
from .sheet import SPACE, Dialect, Row, Sheet
from .source import SAMPLE_SIZE, decoded, held, no_rows, quoted, text_blocks

SAMPLE_ROWS = 100
_LIBSVM_LINE = re.compile(r"^[-+\d.]+(?: +\d+:[-+\d.eE]+)+ *$", re.MULTILINE)


def open_sheet(
    path: Path, comment: re.Pattern[str], *, whole: bool = True, label: str | int | None = None
) -> Sheet:
    """A file with its delimiter, margins and header found. If `whole`, it must fit in memory."""

    def content(size: int) -> Iterator[bytes]:
        return held(path, text_blocks(path, size)) if whole else text_blocks(path, size)

    return laid_out(with_delimiter(Sheet(path, content, Dialect(comment))), label)


def with_delimiter(sheet: Sheet) -> Sheet:
    lines = (x for block in sheet.blocks() for x in decoded(block).split("\n") if x.strip(" \t;,"))
    return sheet.using(delimiter=_delimiter(lines))


def laid_out(sheet: Sheet, label: str | int | None = None) -> Sheet:
    """With the titles and margins set aside, once the delimiter is known."""
    if not (sample := sample_of(sheet.split())):
        raise no_rows(sheet.path)
    # Of equally common lengths the last wins, since titles come first.
    numeric = [row for row in sample if row.has_values()]
    end = Counter(row.extent() for row in reversed(numeric or sample)).most_common(1)[0][0]
    above = _preamble(sample, end) if numeric else _text_preamble(sample, end)
    body = sample[len(above) :]
    margin = min(row.cells.index(row.filled()[0]) for row in body)
    header = _header(sheet.dialect.delimiter, above, margin, end)
    if not (header and names(header, label)) and (named := _row_naming(label, sample, end)):
        inform("header-inferred", f"{sheet.where(named.line)} names {label!r}: it is the header.")
        return laid_out(sheet.using(first_line=named.line))
    if header:
        # A named column belongs to the table even if it is empty.
        margin = min(margin, header.cells.index(header.filled()[0]))
        end = max(end, header.extent())
        header = header._replace(cells=header.cells[margin:end])
    elif len({len(row.cells) for row in body}) == 1:  # Rows that end sooner just have gaps.
        end = max([end, *(row.extent() for row in body if all(row.cells[:-1]))])
    first_line = header.next_line if header else body[0].line
    return sheet.using(margin=margin, width=end - margin, header=header, first_line=first_line)


def as_data_table(sheet: Sheet, label: str | int | None) -> Sheet:
    """With the header settled."""
    if _LIBSVM_LINE.search(decoded(next(filter(None, sheet.blocks()), b""))):
        raise InputError(f"{sheet.path} holds LIBSVM's index:value pairs.", code="file-format")
    return _with_header(sheet, label)


def sample_of(rows: Iterator[Row]) -> list[Row]:
    """The first ones: ten at least, and more unless they are long."""
    numbered = enumerate(islice(rows, SAMPLE_ROWS), -10)
    return [row for _, row in takewhile(lambda n: n[0] * len(n[1].cells) < SAMPLE_SIZE, numbered)]


def names(row: Row, label: str | int | None) -> bool:
    """Whether a cell of the row is the label's name."""
    return isinstance(label, str) and loosely(label) in map(loosely, row.cells)


def counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..., as in a numbered header or index."""
    return any(list(cells) == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def is_unnamed(name: str) -> bool:
    """Whether a column is headed as pandas and R head their row index."""
    return name in ("", "Unnamed: 0")


def _delimiter(text: Iterator[str]) -> str:
    """The first one that splits most lines. Commas come late, as they may be decimal marks."""
    lines = [re.sub(r'"[^"]*"', "0", line).strip() for line in islice(text, SAMPLE_ROWS)]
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


def _header(delimiter: str, preamble: list[Row], margin: int, end: int) -> Row | None:
    """The row of the preamble that names the columns. The others are titles."""
    wide = [row for row in preamble if len(row.filled()) >= max(2, end - margin - 1)]
    exact = [row for row in preamble if row.extent() == end and (row in wide or end == 2)]
    if exact:
        return exact[-1] if delimiter == SPACE or end - margin == 2 else exact[0]
    # A header that does not fit the rows is kept, so that the misfit is reported.
    misfits = [row for row in preamble if len(row.filled()) > 1]
    if delimiter == SPACE:  # Any title splits at its spaces.
        misfits = [row for row in wide if row.extent() < end]
    return next((row for row in reversed(misfits) if not row.has_values()), None)


def _row_naming(label: str | int | None, sample: list[Row], end: int) -> Row | None:
    """A header with the label's name, under titles or codes that look like one or like data."""
    for row, below in pairwise(sample):
        is_header = not row.has_values() and row.extent() >= end and len(row.filled()) > 1
        if is_header and below.has_values() and names(row, label):
            return row
    return None


def _with_header(sheet: Sheet, label: str | int | None) -> Sheet:
    header, sample = sheet.dialect.header, sample_of(sheet.rows())
    if not sample or (len(sample) == 1 and not header and not sample[0].has_values()):
        raise no_rows(sheet.path)
    first, columns = sample[0], list(zip(*(row.cells for row in sample), strict=True))
    words = [(top, cells) for top, *cells in columns if not (is_numeral(top) or is_missing(top))]
    over_numbers = sum(all(map(is_numeral, cells)) for _, cells in words if cells)
    if header:
        if (over_numbers > 1 and not first.has_values()) or set(first.filled()) == {"-"}:
            fact = "this is a second header, or a row of units."
            raise sheet.misfit(first.line, fact, "Keep one row of names.")
        return _with_row_names(sheet, header, columns[0])
    # A row with numbers, like 0,1,2,label, may be a header, but not if a word of it recurs.
    if len(sample) > 1 and not any(word in cells for word, cells in words):
        numerals = list(filter(is_numeral, first.cells))
        numbered = len(numerals) > 1 and counts_up(numerals)
        indexed = is_unnamed(first.cells[0]) and (len(numerals) > 2 or counts_up(columns[0][1:]))
        evident = (over_numbers or indexed) if numbered else over_numbers > len(numerals)
        if evident or label in dict(words):
            return sheet.using(header=first, first_line=first.next_line)
        if numbered:
            fact = f"{quoted(','.join(first.cells))} may be column numbers or a row of data."
            remedy = "Delete the line if it is a header, or else put a header of names above it."
            raise sheet.misfit(first.line, fact, remedy)
    return _with_commented_header(sheet)


def _with_row_names(sheet: Sheet, header: Row, index: tuple[str, ...]) -> Sheet:
    """R's write.table saves them under a header that is one name short."""
    width = sheet.dialect.width
    if header.extent() == width:
        return sheet
    distinct = len(set(index)) == len(index) > 1 and len(set(map(str.isdigit, index))) == 1
    whole = index[0].isdigit() or not any(map(is_numeral, index))
    if not (len(header.filled()) == len(header.cells) == width - 1 and distinct and whole):
        remedy = "Add one, or delete the line if it is a title."
        raise sheet.misfit(header.line, "the header has no name here.", remedy, header.extent())
    if not counts_up(index):
        note = f"{sheet.path}: the header is one name short, so column 1 is row names."
        inform("header-inferred", note)
    return sheet.using(header=Row(header.line, ["", *header.cells]))


def _with_commented_header(sheet: Sheet) -> Sheet:
    """A name for each column in a comment just above the rows, as NumPy's savetxt writes it."""
    line = sheet.dialect.first_line - 1
    text = "".join(decoded(next(sheet.content(SAMPLE_SIZE))).split("\n")[line - 1 : line]).strip()
    for delimiter in (sheet.dialect.delimiter.strip(" ") or None, ","):
        row = Row(line, [name.strip() for name in text.lstrip("# ").split(delimiter)])
        distinct = len({*row.filled()}) == len(row.cells) == sheet.dialect.width
        if text.startswith("#") and '"' not in text and distinct and not row.has_values():
            inform("header-inferred", f"{sheet.where(line)}: this comment names the columns.")
            return sheet.using(header=row, header_is_comment=True)
    return sheet
