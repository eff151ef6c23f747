"""Tables whose columns have types: DataFrames, Parquet and Feather."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .delimited import find_numbers
from .source import SAMPLE_SIZE, no_rows, opened, reading, require_room
from .table import Column, Table, doubt_marks

_INDEX_NAME = re.compile(r"|Unnamed: 0|rownames|__index_level_\d+__")
BYTES_PER_CELL = 16


def read_parquet(path: Path, size: int | None, declared: bool) -> Iterator[Table]:
    """Unless `declared`, categories that are numbers are read as numbers."""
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
            require_room(path, BYTES_PER_CELL * rows * width)
            tables = [file.read(use_threads=False)]
        categories, above = _categories(file) if declared else set(), 0
        for table in tables:
            yield _stored_table(path, table, categories, above, rows)
            above += len(table)


def read_feather(path: Path) -> Table:
    from pyarrow import feather

    with opened(path), reading(path, "a Feather file", pa.ArrowException):
        table = feather.read_table(str(path), use_threads=False)
        require_room(path, BYTES_PER_CELL * table.num_rows * table.num_columns)
        table.validate(full=True)  # Unlike Parquet's, its offsets are used as they are stored.
        return _stored_table(path, table, set(), 0, len(table))


def _categories(file: Any) -> set[str]:
    """Arrow gives back only categories of text as such. The writer's notes name the others."""
    described = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    names = {x.get("field_name") for x in described if x.get("pandas_type") == "categorical"}
    if written := (file.metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        names |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    return names


def _stored_table(path: Path, table: Any, categories: set[str], above: int, rows: int) -> Table:
    """A part of a file of that many `rows`, with the index that pandas saved."""
    names, arrays = table.column_names, table.columns
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = [n for n, name in enumerate(names) if name in stored]
    for kept in stored:  # Of a RangeIndex, it saves only the bounds.
        if isinstance(kept, dict) and kept["name"] is not None and str(kept["name"]) not in names:
            numbers = range(kept["start"], kept["stop"], kept["step"])
            if len(numbers) == rows:  # Otherwise another program has since left rows out.
                own = numbers[above : above + len(table)]
                index.append(len(names))
                names.append(str(kept["name"]))
                arrays.append(pa.chunked_array([np.arange(own.start, own.stop, own.step)]))
    for n, name in enumerate(names):
        if name in categories and not pa.types.is_dictionary(arrays[n].type):
            arrays[n] = arrays[n].dictionary_encode()
    return typed_table(str(path), names, arrays, index, partial(_row, above=above))


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame. Columns that pandas merely numbered count as having no names."""
    import pandas as pd

    numbered = list(frame.columns) == list(range(frame.shape[1]))
    names = ["" if numbered else str(name) for name in frame.columns]
    arrays = [_arrow(series) for _, series in frame.items()]
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        return typed_table(source, names, arrays)
    names.append(str(frame.index.name or ""))
    arrays.append(_arrow(frame.index.to_flat_index().to_series()))
    return typed_table(source, names, arrays, index=[len(names) - 1])


def _row(row: int, above: int = 0) -> str:
    return f"row {above + row + 1}"


def typed_table(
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
    doubt_marks(columns, points=True, typed=True)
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
    if pa.types.is_float16(array.type):  # which Arrow stores, but does not compute with
        array = array.cast(pa.float32())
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
