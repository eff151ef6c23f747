"""CSV and TSV data. Arrow parses the rows, as the sheet's dialect says."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .._core.arrays import Floats
from .._core.errors import InputError
from .._core.notes import warn
from .cells import FLAGS, GAPS, is_decimal
from .pieces import Cut, Parsed, Share, TextPlan, text_fields
from .sheet import SPACE, TABLE_COMMENT, Dialect, Sheet, only
from .sniffing import as_data_table, is_unnamed, open_sheet
from .source import BLOCK_SIZE, count_lines, decoded, quoted, require_text, text_start
from .table import Column, Table

_GAPS, _FLAGS = pa.array(GAPS), pa.array(FLAGS)
_USUAL_GAPS = {*GAPS, *map(str.upper, GAPS)} - {"-"}  # Looking for it slows each negative number.
_TOTAL = r"(?i)^ *((grand )?totals?|sum):? *$"
_CACHED_SIZE = 1 << 19  # Arrow passes over this much once for each column.
_SIZE_PER_COLUMN = 1 << 12  # Each column of a piece costs a few calls, so wide pieces are larger.


class _Findings(NamedTuple):
    comment: str | None  # one that is as wide as a row
    totals: Counter[str]  # the first cells that read like Total
    last: tuple[str, int] | None  # the last row's first cell, and its line in the piece if a total


@dataclass(frozen=True)
class DelimitedPlan(TextPlan):
    """The header is settled once, and then each piece is parsed on its own."""

    dialect: Dialect
    label: str | int | None
    scored: bool  # whether the rows are for a trained model

    def parse(self, cut: Cut) -> Parsed:
        piece, text = _Piece(self, cut), self.text(cut)
        sheet = piece.sheet(text)
        require_text(self.path, text, sheet.start - 1)
        arrays = _arrays(sheet, self.dialect.numeric)
        table, totals, last = piece.table(arrays), Counter[str](), None
        if len(table):
            if table.with_index()[0].values is None:
                found = arrays[0].filter(pc.match_substring_regex(arrays[0], _TOTAL))
                totals.update(map(str.strip, found.to_pylist()))
            cell = arrays[0][-1].as_py()
            last = cell, (piece.lines[-1] - cut.above if cell.strip() in totals else 0)
        findings = _Findings(min(sheet.skipped, default=None), totals, last)
        return Parsed(table, count_lines(text), findings)

    def conclude(self, outline: Table, findings: Sequence[tuple[int, _Findings]]) -> Table:
        if comments := [found.comment for _, found in findings if found.comment]:
            warn(
                "row-doubtful",
                f"{self.path}: lines like {quoted(min(comments))} are skipped as comments, but "
                "may be rows. If they are, put their first cell in quotes.",
            )
        above, (cell, line) = [(above, x.last) for above, x in findings if x.last][-1]
        if line and sum(found.totals[cell.strip()] for _, found in findings) == 1:
            first = replace(outline.with_index()[0], place=self.dialect.place)
            fact = f"{first.where(above + line)}: {quoted(cell)} starts a row of totals."
            is_label = self.label in (first.name, first.position, -self.dialect.width)
            if not (outline.index or self.scored or is_label):
                raise InputError(fact, "Remove it.", code="file-layout")
            warn("row-doubtful", f"{fact} Remove it.")  # Format 1 took such a row for a sample.
        return outline


def plan_delimited(
    path: Path, size: int | None, label: str | int | None, scored: bool
) -> DelimitedPlan:
    dialect = as_data_table(
        open_sheet(path, TABLE_COMMENT, whole=False, label=label), label
    ).dialect
    size = size or max(BLOCK_SIZE, _SIZE_PER_COLUMN * dialect.width)
    fields = text_fields(path, text_start(path, dialect.first_line - 1), size)
    delimiters = " \t" if dialect.delimiter == SPACE else dialect.delimiter
    return DelimitedPlan(*fields, delimiters, dialect, label, scored)


def read_sheet(sheet: Sheet, label: str | int | None) -> Table:
    """One that is in memory."""
    dialect = as_data_table(sheet, label).dialect
    body = next(sheet.content(0)).split(b"\n", dialect.first_line - 1)[-1]
    plan = DelimitedPlan(sheet.path, 1, 0, len(body), (), "", dialect, label, scored=False)
    return cast(Table, Share(plan, [Cut(0, body)]).whole())


@dataclass(eq=False)
class _Piece:
    """It goes back to its text for what only a message or a column of categories needs."""

    plan: DelimitedPlan
    cut: Cut

    def sheet(self, text: bytes | None = None) -> Sheet:
        plan, content = self.plan, only(self.plan.text(self.cut) if text is None else text)
        return Sheet(plan.path, content, plan.dialect, plan.dialect.first_line + self.cut.above)

    @property
    def lines(self) -> Any:
        """Of each row."""
        return self._lines + self.cut.above

    @cached_property
    def _lines(self) -> Any:
        return np.array([row.line - self.cut.above for row in self.sheet().rows()], np.int64)

    def place(self, row: int) -> str:
        return self.plan.dialect.place(self.lines[row])

    def table(self, arrays: list[Any]) -> Table:
        dialect, source = self.plan.dialect, str(self.plan.path)
        typed = dialect.header.cells if dialect.header else [""] * dialect.width
        names = [re.sub(r"^'(.*)'$", r"\1", name) for name in typed]
        columns = [
            Column(source, name, dialect.margin + n + 1, partial(_cells, self, n), self.place)
            for n, name in enumerate(names)
        ]
        for column, cells, values in zip(columns, arrays, side_by_side(arrays), strict=True):
            if values is None:
                column.cells = pa.chunked_array([cells.combine_chunks()]).slice
                find_numbers(column, cells)
            else:
                column.values = values
                if any((part > np.floor(part)).any() for part in (values[:16], values)):
                    column.marks = {dialect.decimal: True}
        named, index = dialect.header is not None, None
        if named and (is_unnamed(names[0]) or names[0] == "rownames" != self.plan.label):
            index = columns.pop(0)
        released = typed[1:] if named and is_unnamed(typed[0]) else typed
        if dialect.header_is_comment:
            released = [""] * dialect.width
        return Table(
            source,
            len(arrays[0]),
            tuple(columns),
            index,
            named,
            trusts_points=dialect.trusts_points,
            typed=dialect.is_workbook,
            released_names=tuple(released),
        )


def _cells(piece: _Piece, column: int) -> Any:
    return _all_cells(piece)[column]


@lru_cache(1)  # A piece's columns are asked for one after another.
def _all_cells(piece: _Piece) -> list[Any]:
    return _arrays(piece.sheet(), frozenset())


def _arrays(sheet: Sheet, numeric: frozenset[int]) -> list[Any]:
    """Each column as strings or, if it is `numeric`, perhaps as numbers."""
    dialect, (block,) = sheet.dialect, sheet.blocks()
    places = range(-dialect.margin, dialect.length - dialect.margin)
    size = max(_CACHED_SIZE, _SIZE_PER_COLUMN * dialect.width)
    reading = csv.ReadOptions(column_names=map(str, places), block_size=size, use_threads=False)
    for own in dict.fromkeys([numeric, frozenset()]):
        conversion = csv.ConvertOptions(
            column_types={str(n): "f8" if n in own else "string" for n in places},
            null_values=_USUAL_GAPS | dialect.gaps,
            decimal_point=dialect.decimal,
            check_utf8=False,
        )
        with suppress(pa.ArrowInvalid):
            if arrays := _by_arrow(dialect, reading, conversion, block):
                return arrays
    rows = [row.cells for row in sheet.rows()]
    return [pa.chunked_array([[row[n] for row in rows]], "string") for n in range(dialect.width)]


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


def side_by_side(arrays: Sequence[Any]) -> list[Floats | None]:
    """Those of floats, copied into one block, so that Arrow can use their memory again."""
    floats = [n for n, array in enumerate(arrays) if pa.types.is_floating(array.type)]
    block = dict(zip(floats, np.empty((len(floats), len(arrays[0]))), strict=True))
    for n, values in block.items():
        values[:] = arrays[n].to_numpy()
    return [block.get(n) for n in range(len(arrays))]


def find_numbers(column: Column, cells: Any) -> None:
    """If these strings have nothing else."""
    with suppress(pa.ArrowInvalid):
        column.values, column.marks = _numbers(cells)


def _numbers(cells: Any) -> tuple[Floats, dict[str, bool]]:
    try:
        numbers = _cast(cells)
    except pa.ArrowInvalid:
        cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.if_else(pc.is_in(cells, _GAPS), None, cells)
        plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
        numbers = _cast(pc.coalesce(pc.index_in(plain, _FLAGS).cast(plain.type), plain))
    marks = {}
    for mark in ".,":
        if used := cells.filter(pc.match_substring(cells, mark)):
            marks[mark] = is_decimal(mark, map(str, used))
    return np.asarray(numbers), marks


def _cast(cells: Any) -> Any:
    cells[:16].cast(pa.float64())  # Arrow is slow to fail on many cells.
    return cells.cast(pa.float64())
