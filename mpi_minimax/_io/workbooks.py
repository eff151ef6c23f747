"""A sheet of a workbook, which is read as the CSV file of its cells would be."""

import csv
import datetime
import io
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .._core.errors import InputError, listed, nearest
from .._core.notes import collecting, inform
from .cells import loosely
from .delimited import read_sheet
from .extents import require_extent, require_extents, require_package
from .pieces import Wanted
from .sheet import Dialect, Row, Sheet, only
from .sniffing import SAMPLE_ROWS, laid_out, names
from .source import no_rows, opened, reading
from .table import Table

Cells = list[list[Any]]
_ISO_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M(\d+(?:\.\d+)?)S")  # as in an .ods file


def read_workbook(path: Path, wanted: Wanted) -> Table:
    """Unless `declared`, the largest sheet is read, with durations as text and nothing merged."""
    try:
        import python_calamine as calamine
    except ImportError:
        remedy = "To read it, run: pip install 'mpi-minimax[excel]'"
        raise InputError(f"{path} is a workbook.", remedy, code="extra-missing") from None

    label, declared = wanted.label, wanted.declared
    with opened(path) as file, reading(path, "a workbook", calamine.CalamineError):
        require_package(path)
        book = calamine.CalamineWorkbook.from_filelike(file)
        shown = calamine.SheetVisibleEnum.Visible
        among = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
        among = _asked_for(path, book.sheet_names, wanted) or among
        require_extents(path, among)
        try:
            sheets, merges = _sheets(book, among, declared), declared
        except calamine.MergedCellsNotSupported:  # in an .ods
            sheets, merges = _sheets(book, among, False), False
        sheet = _chosen(path, sheets, label if declared else None)
        rows = sheet.to_python(skip_empty_area=False)
    if declared:
        _count_seconds(rows)
    if merges and (merged := sheet.merged_cell_ranges):
        with collecting(hold=True):
            _spread(rows, merged, _as_text(path, rows, label).dialect)
    table = read_sheet(_as_text(path, rows, label), label)
    return replace(table, released_names=None)  # Format 1 read no workbooks.


def _sheets(book: Any, names: list[str], merges: bool) -> list[Any]:
    return [book.get_sheet_by_name(name, load_merged_cells=merges) for name in names]


def _asked_for(path: Path, sheets: list[str], wanted: Wanted) -> list[str]:
    """Rows to score may well come in a workbook without the training rows' sheet."""
    if (key := wanted.sheet) is None:
        return []
    found = [name for name in sheets if name == str(key)]  # A sheet may be named 2024.
    found = found or [
        x for n, x in enumerate(sheets, 1) if n == key or loosely(x) == loosely(str(key))
    ]
    if not found and wanted.features is None:
        fact = f"{path} has no sheet {key!r}."
        raise InputError(fact, nearest(str(key), sheets), code="sheet-missing")
    return found


def _chosen(path: Path, sheets: list[Any], label: str | int | None) -> Any:
    """The largest, since a cover or a legend often comes first, of those that name the label."""
    sheets = sorted((x for x in sheets if x.start), key=lambda x: -x.height * x.width)
    if not sheets:
        raise no_rows(path)
    for sheet in sheets:
        require_extent(path, sheet.name, sheet.end[0] + 1, sheet.end[1] + 1)
    if len(sheets) == 1:
        return sheets[0]
    chosen, *others = [sheet for sheet in sheets if _has_column(sheet, label)] or sheets
    unread = listed([repr(sheet.name) for sheet in sheets if sheet is not chosen])
    reason = "the largest" if others else f"the one with the column {label!r}"
    note = f"{path}: the sheet {chosen.name!r} is read, as {reason}, and not {unread}."
    inform("sheet-chosen", note)
    return chosen


def _has_column(sheet: Any, label: str | int | None) -> bool:
    rows = [Row(0, list(map(_typed, row))) for row in sheet.to_python(nrows=SAMPLE_ROWS)]
    return any(names(row, label) for row in rows)


def _count_seconds(rows: Cells) -> None:
    """In a column that has a duration, a time of day is one too: it only shows as under a day."""
    for n, cells in enumerate(zip(*rows, strict=True)):
        texts = (cell for cell in set(cells) if isinstance(cell, str))
        if datetime.timedelta in map(type, cells) or any(map(_ISO_DURATION.fullmatch, texts)):
            for row in rows:
                row[n] = _seconds(row[n])


def _seconds(cell: object) -> object:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, str) and (parts := _ISO_DURATION.fullmatch(cell)):
        seconds = 3600 * int(parts[2]) + 60 * int(parts[3]) + float(parts[4])
        return -seconds if parts[1] else seconds
    return cell


def _spread(rows: Cells, merged: Sequence[Any], dialect: Dialect) -> None:
    """Each merged value into all its cells, but for titles, and rows that hold nothing else."""
    filled = [n for n, row in enumerate(rows) if row.count("") < len(row)]
    for (top, left), (bottom, right) in merged:
        if top + 1 < dialect.first_line or top >= len(rows) or right - left + 1 >= dialect.width:
            continue
        value, width = rows[top][left : left + 1], len(rows[top][left : right + 1])
        for n in filled[bisect_left(filled, top) : bisect_right(filled, bottom)]:
            rows[n][left : right + 1] = value * width


def _as_text(path: Path, rows: Cells, label: str | int | None) -> Sheet:
    text = io.StringIO()
    lines = (map(_typed, row) if row.count("") < len(row) else () for row in rows)
    csv.writer(text, lineterminator="\n").writerows(lines)
    dialect = Dialect(delimiter=",", is_workbook=True)
    return laid_out(Sheet(path, only(text.getvalue().encode()), dialect), label)


def _typed(cell: object) -> str:
    """On one line, so that lines count the sheet's rows."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())
