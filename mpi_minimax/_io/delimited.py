"""CSV and TSV data. Arrow parses the rows, as the sheet's dialect says."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .._core.errors import InputError
from .._core.notes import warn
from .cells import FLAGS, GAPS, is_decimal
from .sheet import TABLE_COMMENT, Dialect, Sheet
from .sniffing import as_data_table, is_unnamed, open_sheet
from .source import BLOCK_SIZE, decoded, quoted
from .table import Column, Table, doubt_marks

_GAPS, _FLAGS = pa.array(GAPS), pa.array(FLAGS)
_USUAL_GAPS = {*GAPS, *map(str.upper, GAPS)} - {"-"}  # Looking for it slows each negative number.
_TOTAL = re.compile(r" *((grand )?totals?|sum):? *", re.IGNORECASE)
_THREADS = 2
_CACHED_SIZE = 1 << 19  # Arrow passes over this much once for each column.
_SIZE_PER_COLUMN = 1 << 12  # Each column of a block costs a few calls, so wide blocks are larger.


def read_delimited(
    path: Path, size: int | None, label: str | int | None, *, scored: bool
) -> Iterator[Table]:
    """`scored` rows are for a trained model."""
    sheet = open_sheet(path, TABLE_COMMENT, whole=size is None, label=label)
    return read_sheet(sheet, size, label, scored)


def read_sheet(
    sheet: Sheet, size: int | None, label: str | int | None, scored: bool
) -> Iterator[Table]:
    """The header is settled once, and then each piece is parsed on its own."""
    sheet = as_data_table(sheet, label)
    for piece in sheet.pieces(size) if size else [sheet]:
        if len(table := _table(piece, size is None, label)):
            first, indexed = table.index or table.columns[0], table.index is not None
            yield table
    if sheet.skipped:
        warn(
            "row-doubtful",
            f"{sheet.path}: lines like {quoted(min(sheet.skipped))} are skipped as comments, but "
            "may be rows. If they are, put their first cell in quotes.",
        )
    last = first.cells()[-1].as_py()
    alike = (row for row in sheet.rows() if row.cells[0] == last.strip())
    if _TOTAL.fullmatch(last) and len(list(islice(alike, 2))) == 1:
        fact = f"{first.where(len(first.cells()) - 1)}: {quoted(last)} starts a row of totals."
        if not (indexed or scored or label in (first.name, first.position, -sheet.dialect.width)):
            raise InputError(fact, "Remove it.", code="file-layout")
        warn("row-doubtful", f"{fact} Remove it.")  # Format 1 took such a row for a sample.


def _table(sheet: Sheet, whole: bool, label: str | int | None) -> Table:
    """Columns that start with numerals are parsed as numbers, and again if their text is wanted."""
    dialect, source = sheet.dialect, str(sheet.path)
    parts = _parts(sheet, whole, dialect.numeric)

    def cells(n: int) -> Any:
        return pa.chunked_array(parts.get(n) or _parts(sheet, whole, dialect.numeric - {n})[n])

    def place(row: int) -> str:
        unit = "row" if dialect.is_workbook else "line"
        return f"{unit} {next(islice(sheet.rows(), row, None)).line}"

    typed = dialect.header.cells if dialect.header else [""] * dialect.width
    names = [re.sub(r"^'(.*)'$", r"\1", name) for name in typed]
    columns = []
    for n, name in enumerate(names):
        column = Column(source, name, dialect.margin + n + 1, partial(cells, n), place)
        find_numbers(column, parts.pop(n) if n in dialect.numeric else parts[n], dialect.decimal)
        columns.append(column)
    doubt_marks(columns, points=dialect.trusts_points, typed=dialect.is_workbook)
    named, index = dialect.header is not None, None
    if named and (is_unnamed(names[0]) or names[0] == "rownames" != label):
        index = columns.pop(0)
    released = typed[1:] if named and is_unnamed(typed[0]) else typed
    if dialect.header_is_comment:
        released = [""] * dialect.width
    return Table(
        source,
        len(cells(0)),
        tuple(columns),
        index,
        named,
        trusts_points=dialect.trusts_points,
        typed=dialect.is_workbook,
        released_names=tuple(released),
    )


def _parts(sheet: Sheet, whole: bool, numeric: frozenset[int]) -> dict[int, Any]:
    """Each column in blocks of strings or, if it is `numeric`, perhaps of numbers."""
    dialect = sheet.dialect
    places = range(-dialect.margin, dialect.length - dialect.margin)
    tries = [
        csv.ConvertOptions(
            column_types={str(n): "f8" if n in own else "string" for n in places},
            null_values=_USUAL_GAPS | dialect.gaps,
            decimal_point=dialect.decimal,
            check_utf8=False,
        )
        for own in (numeric, ())
    ]
    size = max(_CACHED_SIZE, _SIZE_PER_COLUMN * dialect.width)
    reading = csv.ReadOptions(column_names=map(str, places), block_size=size, use_threads=False)
    blocks = sheet.blocks(size := max(BLOCK_SIZE, size))
    parse = partial(_parse, sheet, reading, tries)
    if not whole:  # It is one block, and a new thread for each would keep adding heaps.
        return _by_column(map(parse, blocks), 1)
    return _by_column(_in_threads(parse, blocks), 2 + int(1.05 * sheet.path.stat().st_size / size))


def _parse(sheet: Sheet, reading: Any, tries: list[Any], block: bytes) -> list[Any]:
    for conversion in tries:
        with suppress(pa.ArrowInvalid):
            if arrays := _by_arrow(sheet.dialect, reading, conversion, block):
                return arrays
    try:
        rows = [row.cells for row in sheet.rows(block)]
    except InputError:
        all(sheet.rows())  # From the top, so that the message has the right line.
        raise
    columns = ([row[n] for row in rows] for n in range(sheet.dialect.width))
    return [pa.chunked_array([cells], "string") for cells in columns]


def _by_arrow(dialect: Dialect, reading: Any, conversion: Any, block: bytes) -> list[Any]:
    """The columns inside the margins, or none if `Sheet.rows` might differ."""
    data, quote = block if block.endswith(b"\n") else block + b"\n", b'"' in block and '"'
    parsing = csv.ParseOptions(delimiter=dialect.delimiter, quote_char=quote)
    arrays = csv.read_csv(pa.py_buffer(data), reading, parsing, conversion).columns
    inside, end = arrays[dialect.margin :][: dialect.width], dialect.margin + dialect.width
    # Arrow keeps empty rows, reads on after an unclosed quote, and misses a quote after a space.
    odd = [(cells, '[\n\r]|^ +"') for cells in arrays if quote and cells.type == pa.string()]
    odd += [(cells, r"\S") for cells in arrays[: dialect.margin] + arrays[end:]]
    if not arrays[0] or any(pc.any(pc.match_substring_regex(*pair)).as_py() for pair in odd):
        return []
    gaps = pc.index(pc.utf8_trim_whitespace(inside[0]), "").as_py() >= 0
    empty_row = gaps and re.search(f'\n[{dialect.delimiter}" \t]+\n', f"\n{decoded(data)}")
    return [] if empty_row else inside


def _in_threads(work: Callable[[bytes], Any], items: Iterable[bytes]) -> Iterator[Any]:
    """Like `map`. Unlike an executor's, it takes only a few items ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        jobs: deque[Future[Any]] = deque()
        for item in items:
            jobs.append(pool.submit(work, item))
            if len(jobs) > 2 * _THREADS:
                yield jobs.popleft().result()
        yield from (job.result() for job in jobs)


def _by_column(blocks: Iterable[list[Any]], count: int) -> dict[int, list[Any]]:
    """Each column's parts: Arrow's strings, and NumPy's numbers for each run of blocks with those.

    Numbers are copied at once, so that Arrow reuses their memory: fresh pages take a fifth of the
    time of reading. Room is made for about `count` blocks at a time.
    """
    parts: dict[int, list[Any]] = defaultdict(list)
    rooms: dict[int, Any] = {}  # each starts with its column's last part
    for block in blocks:
        for n, cells in enumerate(block):
            if not pa.types.is_floating(cells.type):
                rooms.pop(n, None)
                parts[n].append(cells.combine_chunks())
                continue
            if n not in rooms or len(parts[n][-1]) + len(cells) > len(rooms[n]):
                rooms[n] = np.empty(count * len(cells))
                parts[n].append(rooms[n][:0])
            start = len(parts[n][-1])
            parts[n][-1] = rooms[n][: start + len(cells)]
            parts[n][-1][start:] = cells.to_numpy()
    return dict(parts)


def find_numbers(column: Column, parts: Sequence[Any], mark: str = ".") -> None:
    """If it has nothing else. Parts are Arrow strings, or numbers that were read with `mark`."""
    marks: dict[str, bool] = {}
    with suppress(pa.ArrowInvalid):
        first, *rest = (np.asarray(_numbers(cells, mark, marks)) for cells in parts)
        column.values, column.marks = np.concatenate([first, *rest]) if rest else first, marks


def _numbers(cells: Any, read_with: str, marks: dict[str, bool]) -> Any:
    if isinstance(cells, np.ndarray):
        if any((values > np.floor(values)).any() for values in (cells[:16], cells)):
            marks[read_with] = True
        return cells
    try:
        numbers = _cast(cells)
    except pa.ArrowInvalid:
        cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.if_else(pc.is_in(cells, _GAPS), None, cells)
        plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
        numbers = _cast(pc.coalesce(pc.index_in(plain, _FLAGS).cast(plain.type), plain))
    for mark in ".,":
        if not marks.get(mark) and (used := cells.filter(pc.match_substring(cells, mark))):
            marks[mark] = is_decimal(mark, map(str, used))
    return numbers


def _cast(cells: Any) -> Any:
    cells[:16].cast(pa.float64())  # Arrow is slow to fail on many cells.
    return cells.cast(pa.float64())
