"""CSV and TSV data. Arrow parses the rows, once the sheet's shape and header are known."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .._core.errors import InputError
from .cells import FLAGS, GAPS, is_missing, is_numeral
from .sheet import Sheet, is_unnamed, read_sheet, sample_of, with_header
from .source import decoded, quoted
from .table import Column, Table

# The mark may group thousands in 1,234, but not in 0,234 or 1,23.
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GAPS, _FLAGS = pa.array(GAPS), pa.array(FLAGS)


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


def is_decimal(mark: str, numerals: Iterable[str]) -> bool:
    return any(mark in numeral and not _GROUPED.fullmatch(numeral) for numeral in numerals)


def doubt_marks(columns: Sequence[Column], *, points: bool) -> None:
    """Flag the columns whose mark may group thousands. With `points`, a point never does."""
    users = {mark: [column for column in columns if mark in column.marks] for mark in ".,"}
    for mark, other in (".,", ",."):
        usual = points and mark == "."
        sure = usual or any(column.marks[mark] for column in users[mark])
        for column in users[mark]:
            if other in column.marks or len(users[other]) >= len(users[mark]) + usual:
                column.doubt = partial(_two_marks, mark, other, users[other][0])
            elif not sure:
                column.doubt = partial(_unsure_mark, mark)


def _first_with(mark: str, column: Column) -> tuple[int, str]:
    cells, used = enumerate(column.text()), re.compile(rf"\d[{mark}]|[{mark}]\d")
    return next((n, quoted(cell)) for n, cell in cells if used.search(cell))


def _two_marks(mark: str, other: str, rival: Column, column: Column) -> InputError:
    (row, cell), (rival_row, rival_cell) = _first_with(mark, column), _first_with(other, rival)
    clash = f"{cell} has a {mark!r}, but {rival_cell} on {rival.place(rival_row)} has a {other!r}"
    return column.error(row, f"{clash}. Use one decimal mark and no thousands separators.")


def _unsure_mark(mark: str, column: Column) -> InputError:
    row, cell = _first_with(mark, column)
    doubt = f"in {cell} the {mark!r} may be a decimal mark or a thousands separator"
    return column.error(row, f"{doubt}. Write numbers like 1234.5, with commas between the cells.")


T = TypeVar("T")
R = TypeVar("R")
_THREADS = 2


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. Unlike an executor's, it takes only a few items ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        jobs: deque[Future[R]] = deque()
        for item in items:
            jobs.append(pool.submit(work, item))
            if len(jobs) > 2 * _THREADS:
                yield jobs.popleft().result()
        yield from (job.result() for job in jobs)


def by_column(blocks: Iterable[list[Any]], count: int) -> dict[int, list[Any]]:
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
