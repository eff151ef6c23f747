"""What only a data table's header can be: numbers, a comment, or one name short."""

import re
from dataclasses import replace

from ..._core.errors import InputError
from .numerals import is_missing, is_numeral
from .sheet import Row, Sheet, counts_up, is_unnamed, sample_of
from .source import decoded, quoted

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
