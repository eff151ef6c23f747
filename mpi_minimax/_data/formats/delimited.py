"""CSV and TSV data. Arrow parses the rows, once the sheet's shape and header are known."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..._core.errors import InputError
from .cells import doubt_marks, find_numbers, is_decimal
from .gathering import by_column, in_threads
from .header import with_header
from .numerals import GAPS, is_missing, is_numeral
from .sheet import Sheet, is_unnamed, read_sheet, sample_of
from .source import decoded, quoted
from .table import Column, Table

# Each column of a block costs a few calls, so wide tables get larger blocks.
_BLOCK_SIZE, _SIZE_PER_COLUMN = 1 << 22, 1 << 12
_CACHED_SIZE = 1 << 19  # Arrow passes over this much once for each column.
_USUAL_GAPS = {*GAPS, *map(str.upper, GAPS)} - {"-"}  # Looking for it slows each negative number.
_TOTAL = re.compile(r" *((grand )?totals?|sum):? *", re.IGNORECASE)


def read_delimited(
    path: Path,
    label: str | int | None,
    text: str | None = None,
    *,
    scored: bool = False,
    released: bool = False,
) -> Table:
    """`text` stands in for the file, `scored` rows are for a model, and see `Table.as_released`."""
    sheet, notes = with_header(read_sheet(path, text=text), label, released)
    typed = sheet.header.cells if sheet.header else [""] * sheet.width
    names = typed if released else [re.sub(r"^'(.*)'$", r"\1", name) for name in typed]
    columns = _columns(sheet, names, "line" if text is None else "row")
    if full := [x for x in sheet.skipped if x.count(sheet.delimiter) + 1 >= sheet.width]:
        doubt = f"lines like {quoted(min(full))} are skipped as comments, but may be rows"
        notes.append(f"{path}: {doubt}. If they are, put their first cell in quotes.")
    named, rownames = sheet.header is not None, names[0] == "rownames" != label
    indexed = named and (is_unnamed(names[0]) or (rownames and not released))
    first, rows = columns[0], len(cells := columns[0].cells())
    if _TOTAL.fullmatch(last := cells[-1].as_py()) and cells.to_pylist().count(last) == 1:
        error = first.error(rows - 1, f"{quoted(last)} starts a row of totals. Remove it.")
        if not (indexed or scored or label in (first.name, first.position, -sheet.width)):
            raise error
        notes.append(str(error))  # Format 1 took such a row for a sample.
    older = partial(read_delimited, path, label, text, scored=scored, released=True)
    index, data = first if indexed else None, tuple(columns[indexed:])
    table = Table(str(path), rows, data, index, named, notes=(*notes,))
    return replace(table, released=older) if rownames or notes or names != typed else table


def _columns(sheet: Sheet, names: list[str], unit: str) -> list[Column]:
    """Those that start with numerals are parsed as numbers, and again if their text is wanted."""
    sample = list(zip(*(row.cells for row in sample_of(sheet.rows())), strict=True))
    filled = ([cell for cell in cells if not is_missing(cell)] for cells in sample)
    plain = {n: cells for n, cells in enumerate(filled) if cells and all(map(is_numeral, cells))}
    numeric = set(plain) - {0, sheet.width - 1}  # The text of ids and labels is wanted.
    # Spreadsheets that separate cells with semicolons may group thousands with points.
    points = sheet.delimiter != ";"
    shown = (mark for mark in ",." if any(is_decimal(mark, cells) for cells in plain.values()))
    mark = next(shown, "." if points else "\n")  # If in doubt, one that no number has.
    gaps = _USUAL_GAPS.union(*(filter(is_missing, sample[n]) for n in numeric))
    convert = partial(csv.ConvertOptions, null_values=gaps, decimal_point=mark, check_utf8=False)
    parts = _parts(sheet, convert, numeric)

    def cells(n: int) -> Any:
        return pa.chunked_array(parts.get(n) or _parts(sheet, convert, numeric - {n})[n])

    def place(row: int) -> str:
        return f"{unit} {next(islice(sheet.rows(), row, None)).line}"

    columns = []
    for n, name in enumerate(names):
        column = Column(str(sheet.path), name, sheet.margin + n + 1, partial(cells, n), place)
        find_numbers(column, parts.pop(n) if n in numeric else parts[n], mark)
        columns.append(column)
    doubt_marks(columns, points=points)
    return columns


def _parts(sheet: Sheet, convert: partial[Any], numeric: set[int]) -> dict[int, Any]:
    """Each column in blocks of strings or, if it is `numeric`, perhaps of numbers."""
    places = range(-sheet.margin, len(next(sheet.split()).cells) - sheet.margin)
    kinds = ({str(n): "f8" if n in own else "string" for n in places} for own in (numeric, ()))
    tries = [convert(column_types=types) for types in kinds]
    size = max(_CACHED_SIZE, _SIZE_PER_COLUMN * sheet.width)
    reading = csv.ReadOptions(column_names=map(str, places), block_size=size, use_threads=False)
    blocks = sheet.blocks(size := max(_BLOCK_SIZE, size))
    parsed = in_threads(partial(_parse, sheet, reading, tries), blocks)
    return by_column(parsed, 2 + int(1.05 * sheet.path.stat().st_size / size))


def _parse(sheet: Sheet, reading: Any, tries: list[Any], block: bytes) -> list[Any]:
    for conversion in tries:
        with suppress(pa.ArrowInvalid):
            if arrays := _by_arrow(sheet, reading, conversion, block):
                return arrays
    try:
        rows = [row.cells for row in sheet.rows(block)]
    except InputError:
        all(sheet.rows())  # From the top, so that the message has the right line.
        raise
    return [pa.chunked_array([[row[n] for row in rows]], "string") for n in range(sheet.width)]


def _by_arrow(sheet: Sheet, reading: Any, conversion: Any, block: bytes) -> list[Any]:
    """The columns inside the margins, or none if `Sheet.rows` might differ."""
    data, quote = block if block.endswith(b"\n") else block + b"\n", b'"' in block and '"'
    parsing = csv.ParseOptions(delimiter=sheet.delimiter, quote_char=quote)
    arrays = csv.read_csv(pa.py_buffer(data), reading, parsing, conversion).columns
    inside, end = arrays[sheet.margin :][: sheet.width], sheet.margin + sheet.width
    # Arrow keeps empty rows, reads on after an unclosed quote, and misses a quote after a space.
    odd = [(cells, '[\n\r]|^ +"') for cells in arrays if quote and cells.type == pa.string()]
    odd += [(cells, r"\S") for cells in arrays[: sheet.margin] + arrays[end:]]
    if not arrays[0] or any(pc.any(pc.match_substring_regex(*pair)).as_py() for pair in odd):
        return []
    gaps = pc.index(pc.utf8_trim_whitespace(inside[0]), "").as_py() >= 0
    empty_row = gaps and re.search(f'\n[{sheet.delimiter}" \t]+\n', f"\n{decoded(data)}")
    return [] if empty_row else inside
