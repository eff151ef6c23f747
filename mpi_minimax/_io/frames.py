"""Tables whose columns have types: DataFrames, Parquet and Feather."""

import base64
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._core.arrays import Floats
from .pieces import Cut, Parsed, Plan, Wanted
from .source import BLOCK_SIZE, SAMPLE_SIZE, no_rows, opened, reading, require_room
from .table import Cells, Column, Table, coded

_INDEX_NAME = re.compile(r"|Unnamed: 0|rownames|__index_level_\d+__")
BYTES_PER_CELL = 16
_LEAST_ROWS = 512  # Each column of a piece costs a few calls, so wide pieces are larger.


class ParquetPlan(Plan, frozen=True):
    """Pieces are runs of rows, since one row group may hold the whole file."""

    rows: int
    step: int  # the rows of a piece
    categories: set[str]

    def read(self, numbers: range) -> Iterator[Cut]:
        with _parquet(self.path) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            starts = list(accumulate(sizes, initial=0))
            group = bisect_right(starts, numbers[0] * self.step) - 1
            batches = file.iter_batches(self.step, range(group, len(sizes)), use_threads=False)
            read, ahead = starts[group], list[Any]()
            for number in numbers:
                first, stop = number * self.step, min((number + 1) * self.step, self.rows)
                while read < stop:
                    if (batch := next(batches, None)) is None:
                        raise EOFError("it has fewer rows than it says")
                    read += len(batch)
                    ahead = [*ahead, batch] if read > first else []
                table = pa.Table.from_batches(ahead)
                table = table[len(table) - (read - first) :]
                yield Cut(number, table[: stop - first])
                ahead = table[stop - first :].to_batches()

    def parse(self, cut: Cut) -> Parsed:
        with reading(self.path, "a Parquet file", pa.ArrowException):
            above = cut.number * self.step
            return Parsed(_stored_table(self.path, cut.content, self.categories, above, self.rows))


def plan_parquet(path: Path, wanted: Wanted) -> ParquetPlan:
    """Unless `declared`, categories that are numbers are read as numbers."""
    with _parquet(path) as file:
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        categories = _categories(file) if wanted.declared else set()
    if rows < 1 or width < 1:
        raise no_rows(path)
    least, size = (1, wanted.size) if wanted.size else (_LEAST_ROWS, BLOCK_SIZE)
    step, memory = max(least, size // (8 * width)), BYTES_PER_CELL * rows * width
    return ParquetPlan(path, -(-rows // step), memory, rows, step, categories)


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    from pyarrow import parquet

    # Without a buffer, Arrow takes in a row group at once.
    with (
        opened(path),
        reading(path, "a Parquet file", pa.ArrowException),
        parquet.ParquetFile(str(path), pre_buffer=False, buffer_size=SAMPLE_SIZE) as file,
    ):
        yield file


def read_feather(path: Path, wanted: Wanted) -> Table:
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
    typed = typed_table(str(path), names, arrays, index, partial(_row, above=above))
    # Numbers that give back their text are held only once, in a block that is freed as one.
    columns = typed.with_index()
    for column, room in zip(columns, np.empty((len(columns), len(table))), strict=True):
        values, kind = column.values, arrays[column.position - 1].type
        if values is not None and _is_numeric(kind) and not (np.abs(values) >= 2**53).any():
            room[:] = values
            column.values, column.cells = room, partial(_cells_of_numbers, room, kind)
    return typed


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame. Columns that pandas merely numbered count as having no names."""
    import pandas as pd

    numbered = list(frame.columns) == list(range(frame.shape[1]))
    names = ["" if numbered else str(name) for name in frame.columns]
    arrays = [_arrow(series) for _, series in frame.items()]
    index = []
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        index.append(len(names))
        names.append(str(frame.index.name or ""))
        arrays.append(_arrow(frame.index.to_flat_index().to_series()))
    table = typed_table(source, names, arrays, index)
    table.judge_marks()
    return table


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
        column = Column(source, name.strip(), n + 1, partial(_cells, array), place)
        _fill(column, array)
        columns.append(column)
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
    elif _is_numeric(kind):
        column.values = _floats(array)
    elif types.is_nested(kind):
        column.declared = "number"  # so that using it as a feature names a cell
    else:
        column.find_numbers(_cells(array[:16])[0])


def _is_numeric(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _floats(array: Any) -> Floats:
    """With no copy if none is needed. Arrow's own `to_numpy` would import pandas."""
    array = array.cast(pa.float64(), safe=False)
    array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    (valid, values), own = array.buffers(), slice(array.offset, array.offset + len(array))
    floats = np.frombuffer(memoryview(values).toreadonly(), np.float64, own.stop)[own]
    if not array.null_count:
        return floats
    given = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[own]
    return np.where(given, floats, np.nan)


def _cells_of_numbers(values: Floats, kind: Any) -> Cells:
    return _cells(pa.chunked_array([pa.array(values, from_pandas=True).cast(kind)]))


def _cells(array: Any) -> Cells:
    cells = _strings(array).fill_null("")
    distinct = pc.unique(cells)
    levels, codes = coded(distinct.to_pylist())
    return levels, codes[np.asarray(pc.index_in(cells, distinct))]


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
