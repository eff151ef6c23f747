"""CSV and TSV data. A kernel parses the rows, as the sheet's dialect says."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError
from .._core.notes import warn
from .._kernels.tokens import cells_at, split_table
from .cells import GAPS
from .pieces import Cut, Parsed, Share, TextPlan, Wanted
from .sheet import SPACE, TABLE_COMMENT, Dialect, Sheet, only
from .sniffing import as_data_table, is_unnamed, open_sheet
from .source import BLOCK_SIZE, count_lines, quoted, require_text, text_start
from .table import Cells, Column, Table, coded

_GAPS = [gap.encode() for gap in GAPS]
_TOTAL = re.compile(rb"\0((?:grand )?totals?:?|sum:?)(?=\0)", re.IGNORECASE)
_SIZE_PER_COLUMN = 1 << 12  # Each column of a piece costs a few calls, so wide pieces are larger.


class _Findings(NamedTuple):
    comment: str | None  # one that is as wide as a row
    totals: Counter[bytes]  # the first cells that read like Total
    last: tuple[bytes, int] | None  # the last row's first cell if text, and its line


class _Scan(NamedTuple):
    """Text, and what `split_table` finds in it."""

    text: bytes
    delimiter: int
    lines: Integers
    values: Floats
    offsets: Array
    words: Array
    marks: Array

    def cells(self, offsets: Array) -> bytes:
        return cells_at(self.text, self.delimiter, offsets)


class DelimitedPlan(TextPlan, frozen=True):
    """The header is settled once, and then each piece is parsed on its own."""

    dialect: Dialect
    wanted: Wanted

    def parse(self, cut: Cut) -> Parsed:
        text = self.text(cut)
        sheet = self.sheet(text, cut)
        require_text(self.path, text, sheet.start - 1)
        scan = _scan(sheet)
        # The first column's cells, if it has text, each between zero bytes.
        firsts = b"\0" + (scan.cells(scan.offsets[0]) if scan.words[0] >= 0 else b"\0")
        last = None
        if len(scan.lines):
            last = firsts.rsplit(b"\0", 2)[1], self.dialect.first_line + int(scan.lines[-1])
        comment, totals = min(sheet.skipped, default=None), Counter(_TOTAL.findall(firsts))
        return Parsed(self._table(cut, scan), count_lines(text), _Findings(comment, totals, last))

    def sheet(self, text: bytes, cut: Cut) -> Sheet:
        return Sheet(self.path, only(text), self.dialect, self.dialect.first_line + cut.above)

    def conclude(self, outline: Table, findings: Sequence[tuple[int, _Findings]]) -> Table:
        if comments := [found.comment for _, found in findings if found.comment]:
            warn(
                "row-doubtful",
                f"{self.path}: lines like {quoted(min(comments))} are skipped as comments, but "
                "may be rows. If they are, put their first cell in quotes.",
            )
        above, (cell, line) = [(above, x.last) for above, x in findings if x.last][-1]
        if sum(found.totals[cell] for _, found in findings) == 1:
            first = replace(outline.with_index()[0], place=self.dialect.place)
            fact = f"{first.where(above + line)}: {quoted(cell.decode())} starts a row of totals."
            is_label = self.wanted.label in (first.name, first.position, -self.dialect.width)
            if not (outline.index or self.wanted.features is not None or is_label):
                raise InputError(fact, "Remove it.", code="file-layout")
            warn("row-doubtful", f"{fact} Remove it.")  # Format 1 took such a row for a sample.
        return outline

    def _table(self, cut: Cut, scan: _Scan) -> Table:
        dialect, source, piece = self.dialect, str(self.path), _Piece(self, cut)
        typed = dialect.header.cells if dialect.header else [""] * dialect.width
        names = [re.sub(r"^'(.*)'$", r"\1", name) for name in typed]
        columns = []
        for n, (name, marks) in enumerate(zip(names, scan.marks.tolist(), strict=True)):
            position = dialect.margin + n + 1
            column = Column(source, name, position, partial(piece.cells, n), piece.place)
            if scan.words[n] < 0:
                column.values = scan.values[n]
                column.marks = {x: seen > 1 for x, seen in zip(".,", marks, strict=True) if seen}
            else:
                column.cells = partial(_coded, scan.cells(scan.offsets[n]))
                column.find_numbers(_coded(scan.cells(scan.words[n : n + 1]))[0])
            columns.append(column)
        named, index = dialect.header is not None, None
        if named and (is_unnamed(names[0]) or names[0] == "rownames" != self.wanted.label):
            index = columns.pop(0)
        released = typed[1:] if named and is_unnamed(typed[0]) else typed
        if dialect.header_is_comment:
            released = [""] * dialect.width
        return Table(
            source,
            len(scan.lines),
            tuple(columns),
            index,
            named,
            trusts_points=dialect.trusts_points,
            typed=dialect.is_workbook,
            released_names=tuple(released),
        )


def plan_delimited(path: Path, wanted: Wanted) -> DelimitedPlan:
    sheet = open_sheet(path, TABLE_COMMENT, whole=False, label=wanted.label)
    dialect = as_data_table(sheet, wanted.label).dialect
    return DelimitedPlan.starting_at(
        text_start(path, dialect.first_line - 1),
        path,
        wanted.size or max(BLOCK_SIZE, _SIZE_PER_COLUMN * dialect.width),
        delimiters=" \t" if dialect.delimiter == SPACE else dialect.delimiter,
        dialect=dialect,
        wanted=wanted,
    )


def read_sheet(sheet: Sheet, label: str | int | None) -> Table:
    """One that is in memory."""
    dialect = as_data_table(sheet, label).dialect
    body = next(sheet.content(0)).split(b"\n", dialect.first_line - 1)[-1]
    plan = DelimitedPlan(sheet.path, 1, 0, len(body), (), "", True, dialect, Wanted(label=label))
    return cast(Table, Share(plan, [Cut(0, body)]).whole())


class _Piece(Struct, eq=False):
    """It goes back to its text for what only a message, or numbers used as categories, need."""

    plan: DelimitedPlan
    cut: Cut

    def place(self, row: int) -> str:
        dialect = self.plan.dialect
        return dialect.place(dialect.first_line + self.cut.above + _scan_again(self).lines[row])

    def cells(self, column: int) -> Cells:
        scan = _scan_again(self)
        return _coded(scan.cells(scan.offsets[column]))


@lru_cache(1)  # A piece's columns are asked for one after another.
def _scan_again(piece: _Piece) -> _Scan:
    return _scan(piece.plan.sheet(piece.plan.text(piece.cut), piece.cut))


def _scan(sheet: Sheet) -> _Scan:
    """Where the kernel is in doubt, the csv module names the fault, or writes the rows plainly."""
    dialect, (text,) = sheet.dialect, sheet.blocks()
    text, delimiter = text if text.endswith(b"\n") else text + b"\n", ord(dialect.delimiter)
    if found := split_table(text, delimiter, dialect.margin, dialect.width, _GAPS):
        return _Scan(text, delimiter, *found)
    rows = list(sheet.rows())
    csv.writer(plain := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(row.cells for row in rows)
    text, delimiter = plain.getvalue().encode(), ord(",")
    found = split_table(text, delimiter, 0, dialect.width, _GAPS, checked=True)
    assert found
    lines = np.array([row.line - sheet.start for row in rows], np.int64)
    return _Scan(text, delimiter, lines, *found[1:])


def _coded(cells: bytes) -> Cells:
    return coded(cells.decode().split("\0")[:-1])
