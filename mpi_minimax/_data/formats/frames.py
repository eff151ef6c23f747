"""Tables whose columns come with types: Parquet files and DataFrames."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._core.errors import InputError
from .cells import doubt_marks, find_numbers
from .source import opened, reading, require_room
from .table import Column, Table

_INDEX_NAME = re.compile(r"|Unnamed: 0|rownames|__index_level_\d+__")


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    with opened(path), reading(path, "a Parquet file", pa.ArrowException):
        with parquet.ParquetFile(str(path), pre_buffer=False) as file:
            require_room(path, 16 * file.metadata.num_rows * file.metadata.num_columns)
            table = file.read(use_threads=False)
        stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = table.column_names
    index = [n for n, name in enumerate(names) if name in stored]
    return typed_table(str(path), names, table.columns, index=index)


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


def typed_table(
    source: str,
    names: Sequence[str],
    arrays: Sequence[Any],
    *,
    index: Sequence[int] = (),
    place: Callable[[int], str] = lambda row: f"row {row + 1}",
) -> Table:
    """From chunked Arrow arrays, of which those at `index` name the rows."""
    if len(arrays) == len(index) or not len(arrays[0]):
        raise InputError(f"{source} is empty: it holds no rows. Check that it was written in full.")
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
