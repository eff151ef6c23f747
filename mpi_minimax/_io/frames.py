"""Tables that a library reads: DataFrames, Parquet, ARFF and workbooks."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import arff
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._core.errors import InputError, nearest
from .._core.notes import inform
from .delimited import find_numbers, read_sheet
from .rows import Dataset, Rows
from .sheet import Dialect, Sheet, only
from .sniffing import laid_out
from .source import SAMPLE_SIZE, no_rows, opened, read_text, reading, require_room
from .table import Column, Table, doubt_marks

_INDEX_NAME = re.compile(r"|Unnamed: 0|rownames|__index_level_\d+__")
_ATTRIBUTE = re.compile(
    r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\{.*\}|[a-z]+)""", re.IGNORECASE
)


def read_parquet(path: Path, size: int | None) -> Iterator[Table]:
    from pyarrow import parquet

    buffer = SAMPLE_SIZE if size else 0  # Without one, Arrow takes in a row group at once.
    with (
        opened(path),
        reading(path, "a Parquet file", pa.ArrowException),
        parquet.ParquetFile(str(path), pre_buffer=False, buffer_size=buffer) as file,
    ):
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        if size and rows and width:
            batches = file.iter_batches(max(1, size // (8 * width)), use_threads=False)
            tables: Iterable[Any] = (pa.Table.from_batches([batch]) for batch in batches)
        else:
            require_room(path, 16 * rows * width)
            tables = [file.read(use_threads=False)]
        names, above = file.schema_arrow.names, 0
        stored = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        index = [n for n, name in enumerate(names) if name in stored]
        for table in tables:
            yield _typed_table(str(path), names, table.columns, index, partial(_row, above=above))
            above += len(table)


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame. Columns that pandas merely numbered count as having no names."""
    import pandas as pd

    numbered = list(frame.columns) == list(range(frame.shape[1]))
    names = ["" if numbered else str(name) for name in frame.columns]
    arrays = [_arrow(series) for _, series in frame.items()]
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        return _typed_table(source, names, arrays)
    names.append(str(frame.index.name or ""))
    arrays.append(_arrow(frame.index.to_flat_index().to_series()))
    return _typed_table(source, names, arrays, index=[len(names) - 1])


def _row(row: int, above: int = 0) -> str:
    return f"row {above + row + 1}"


def _typed_table(
    source: str,
    names: Sequence[str],
    arrays: Sequence[Any],
    index: Sequence[int] = (),
    place: Callable[[int], str] = _row,
) -> Table:
    """From chunked Arrow arrays, of which those at `index` name the rows."""
    if len(arrays) == len(index) or not len(arrays[0]):
        raise no_rows(source)
    columns = []
    for n, (name, array) in enumerate(zip(names, arrays, strict=True)):
        column = Column(source, name.strip(), n + 1, partial(_strings, array), place)
        _fill(column, array)
        columns.append(column)
    doubt_marks(columns, points=True)
    named = any(name for n, name in enumerate(names) if n not in index)
    if not index and named and _INDEX_NAME.fullmatch(names[0]):
        index = [0]
    kept = tuple(column for n, column in enumerate(columns) if n not in index)
    return Table(source, len(arrays[0]), kept, columns[index[0]] if index else None, named)


def _fill(column: Column, array: Any) -> None:
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        column.declared = "text"
    elif types.is_timestamp(kind) or types.is_date(kind):
        column.declared, column.values = "date", array.to_numpy().astype("datetime64[s]")
    elif types.is_duration(kind):
        column.values = array.to_numpy() / np.timedelta64(1, "s")
    elif types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        column.values = array.cast(pa.float64(), safe=False).to_numpy()
    elif types.is_nested(kind):
        column.declared = "number"  # so that using it as a feature names a cell
    else:
        find_numbers(column, _strings(array).chunks)


def _strings(array: Any) -> Any:
    if pa.types.is_floating(array.type):  # Whole numbers are ids that a gap turned into floats.
        whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 2.0**63))
        digits = array.cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(whole, digits, array.cast(pa.string()))
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return _as_text(array.to_pylist())


def _arrow(series: Any) -> Any:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # such as words among numbers
        return _as_text(series.astype(object).where(series.notna(), None))
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _as_text(cells: Any) -> Any:
    return pa.chunked_array([[None if cell is None else str(cell) for cell in cells]], pa.string())


def read_arff(path: Path, label: str | int | None, gaps: bool) -> Table | Dataset:
    lines = [line.strip() for line in read_text(path).split("\n")]
    start = next((n for n, line in enumerate(lines, 1) if line.lower().startswith("@data")), 0)
    if not start:
        raise InputError(f"{path} has no @data line, so it is not ARFF.", code="file-format")
    places = [n for n, line in enumerate(lines[start:], start + 1) if line and line[0] != "%"]
    sparse = bool(places) and lines[places[0] - 1].startswith("{")
    header = [_declaration(line, sparse) for line in lines[:start]]
    try:
        found = arff.loads(
            "\n".join(header + lines[start:]), return_type=arff.LOD if sparse else arff.DENSE
        )
    except (arff.ArffException, ValueError, IndexError) as error:
        if isinstance(error, arff.ArffException):  # whose text is a template that data may break
            error.message = re.sub(r"%(?!d)", "%%", error.message)
        fact = f"{path} is not valid ARFF: {str(error)[:200]}"
        raise InputError(fact, code="file-damaged") from None
    if sparse:
        return _sparse(path, found, label, places, gaps)
    names = [name for name, _ in found["attributes"]]
    cells = zip(*found["data"], strict=True) if places else [()] * len(names)
    arrays = [pa.chunked_array([column], pa.string()) for column in cells]
    table = _typed_table(str(path), names, arrays, place=lambda row: f"line {places[row]}")
    kinds = [match[2].lower() for match in map(_ATTRIBUTE.match, lines[:start]) if match]
    for column in table.columns:
        kind = kinds[column.position - 1]
        if kind not in ("string", "date"):
            column.declared = "text" if kind.startswith("{") else "number"
    outputs = re.search(r"^@outputs?\s+([^,\n]+)$", "\n".join(lines[:start]), re.I | re.M)
    return replace(table, label=outputs[1].strip("'\"") if outputs else None)


def _declaration(line: str, sparse: bool) -> str:
    """A header line without KEEL's ranges and roles. Dense cells are typed as any table's are."""
    if match := _ATTRIBUTE.match(line):
        return f"@attribute {match[1]} {match[2] if sparse else 'string'}"
    if line.lower().startswith("@relation"):
        return "@relation data"
    return "" if line.lower().startswith(("@input", "@output")) else line.replace("\t", " ")


def _sparse(
    path: Path, found: Any, label: str | int | None, lines: list[int], gaps: bool
) -> Dataset:
    from scipy.sparse import coo_array

    names, kinds = map(list, zip(*found["attributes"], strict=True))
    numbers = [*range(1, len(names) + 1), *range(-len(names), 0)]
    if label not in (None, *names, *numbers):
        fact = f"{path}: the label {label!r} is not a column."
        raise InputError(fact, nearest(label, names), code="column-missing")
    target = names.index(label) if isinstance(label, str) else (label or -1) - ((label or 0) > 0)
    target %= len(names)
    for column, kind in enumerate(kinds):
        if column != target and kind not in ("NUMERIC", "REAL", "INTEGER", ["0", "1"]):
            fact = f"{path}: {names[column]!r} is neither numeric nor {{0,1}}, in a sparse file."
            raise InputError(fact, "Save the file in dense form.", code="file-layout")
    # A value that is left out is 0, which for a nominal attribute stands for its first value.
    nominal = isinstance(kinds[target], list)
    labels = [row.pop(target, kinds[target][0] if nominal else 0) for row in found["data"]]
    rows = np.repeat(np.arange(len(labels)), list(map(len, found["data"])))
    columns = np.array([column for row in found["data"] for column in row], dtype=np.int64)
    values = np.array([value for row in found["data"] for value in row.values()], dtype=float)
    faulty = [*rows[np.isinf(values) if gaps else ~np.isfinite(values)][:1]]
    if faulty := faulty + [n for n, value in enumerate(labels) if value is None]:
        fact = f"{path}, line {lines[faulty[0]]}: a value is missing or infinite."
        raise InputError(fact, "Fill it in or remove the row.", code="cell-missing")
    label_name = names.pop(target)
    matrix = coo_array((values, (rows, columns - (columns > target))), (len(labels), len(names)))
    targets = np.array(labels, dtype=str if nominal or kinds[target] == "STRING" else float)
    return Dataset(Rows.from_matrix(matrix), targets, tuple(names), None, label_name=label_name)


def read_excel(path: Path, label: str | int | None) -> Table:
    """The visible sheet with the most cells, since a cover or a legend often comes first."""
    try:
        import python_calamine as calamine
    except ImportError:
        remedy = "To read it, run: pip install 'mpi-minimax[excel]'"
        raise InputError(f"{path} is a workbook.", remedy, code="extra-missing") from None

    with opened(path) as file, reading(path, "a workbook", calamine.CalamineError):
        book = calamine.CalamineWorkbook.from_filelike(file)
        shown = calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.start]
        sheets.sort(key=lambda sheet: -sheet.height * sheet.width)
        rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_typed, row) for row in rows)
    for other in sheets[1:]:
        note = f"the largest sheet, {sheets[0].name!r}, is read, and {other.name!r} is not."
        inform("sheet-chosen", f"{path}: {note}")
    sheet = laid_out(Sheet(path, only(text.getvalue().encode()), Dialect(delimiter=",")))
    (table,) = read_sheet(sheet, None, label, scored=False, unit="row")
    return replace(table, released_names=None)  # Format 1 read no workbooks.


def _typed(cell: object) -> str:
    """On one line, so that lines count the sheet's rows."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())
