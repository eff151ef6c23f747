"""A site's rows, read so that no row bears on another, nor on whether the reading succeeds.

The usual readers judge a file's layout and its columns' kinds by the rows, and refuse bad cells.
Either would tell of a row with no noise. Here a line is a row, a bad cell is a gap, a line that
cannot be made out has no label, and nothing is said of any of them.
"""

import codecs
import csv
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.arrays import Floats, offsets
from ..._core.errors import InputError, listed
from ..._core.plugins import held, is_object
from ..._io import Column, format_named
from ..._io.cells import is_missing, is_numeral, loosely, ungrouped, value_of
from ..._io.rows import Rows
from ..._io.source import no_rows, opened, read_bytes, reading
from ..._io.table import coded
from ..fields import FLAGS, encode_fields
from ..known import is_known, read_known
from ..schema import Schema
from ..spec import DataSpec, title_of

_PAIR = re.compile(r"\+?([0-9]{1,10}):(.*)")


def read_declared(reference: str, spec: DataSpec, schema: Schema) -> tuple[Rows, Floats]:
    """The encoded rows, not yet clamped, and their labels: ±1, or NaN for a blank row."""
    read = _table if schema.is_table else _matrix
    rows, labels = read(reference, spec, schema)
    if not labels:
        raise no_rows(title_of(reference))
    texts = sorted({label for label in labels if not is_missing(label)})
    signs = dict(zip(texts, schema.labels.encode("", np.array(texts, object)), strict=True))
    return rows, np.array([signs.get(label, math.nan) for label in labels])


def _table(reference: str, spec: DataSpec, schema: Schema) -> tuple[Rows, list[str]]:
    title, names = title_of(reference), [*(schema.names or ()), str(schema.label_name)]
    delimiter = ","
    if is_object(reference) and hasattr(frame := held(reference), "iloc"):
        places = _places(title, list(map(str, frame.columns)), names)
        cells = [list(map(_text, frame.iloc[:, at].tolist())) for at in places]
    elif _format(reference, spec) == "parquet":
        import pyarrow as pa
        from pyarrow import parquet

        with (
            opened(Path(reference)) as file,
            reading(Path(reference), "Parquet", pa.ArrowException),
        ):
            table = parquet.read_table(file)
        places = _places(title, table.column_names, names)
        cells = [_arrow_texts(table.column(at)) for at in places]
    elif _format(reference, spec) in ("csv", "tsv"):
        cells, delimiter = _delimited(reference, names)
    else:
        raise _unreadable(title, "named columns from CSV, TSV, Parquet or a DataFrame")

    def column(name: str, texts: list[str], is_number: bool) -> Column:
        values = None
        if is_number:
            numbers = {text: _number(text, delimiter == ";") for text in set(texts)}
            values = np.array([numbers[text] for text in texts])
        return Column(title, name, 0, lambda: coded(texts), str, values)

    own = zip(schema.fields, cells, strict=False)
    columns = [column(field.name, texts, field.kind == "number") for field, texts in own]
    return encode_fields(schema.fields, columns), cells[-1]


def _delimited(path: str, names: Sequence[str]) -> tuple[list[list[str]], str]:
    """The header is the first line that has all the names, and it alone shows the delimiter."""
    lines, wanted = iter(_lines(path)), set(map(loosely, names))
    for line in lines:
        for delimiter in ",;\t|":
            if wanted <= set(map(loosely, header := _cells(line, delimiter))):
                places, blank = _places(path, header, names), [""] * len(header)
                rows = [_cells(row, delimiter) for row in lines]
                rows = [row if len(row) == len(header) else blank for row in rows]
                return [[row[at] for row in rows] for at in places], delimiter
    raise InputError(
        f"{path} has no header with all of {listed(names, 30)}.",
        "Spell privacy.columns and data.label as the header does, and save the file as UTF-8.",
        code="column-missing",
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _places(title: str, header: Sequence[str], names: Sequence[str]) -> list[int]:
    places = []
    for name in names:
        found = [at for at, other in enumerate(header) if other == name]
        found = found or [at for at, other in enumerate(header) if loosely(other) == loosely(name)]
        if len(found) != 1:
            raise InputError(
                f"{title} has {len(found) or 'no'} columns named {name!r}.",
                "Check privacy.columns and data.label.",
                code="column-ambiguous" if found else "column-missing",
            )
        places += found
    return places


def _matrix(reference: str, spec: DataSpec, schema: Schema) -> tuple[Rows, list[str]]:
    title = title_of(reference)
    if is_known(reference):
        known = read_known(reference)
        given = known.rows.matrix(), known.labels
    elif is_object(reference):
        given = held(reference)
    elif _format(reference, spec) == "libsvm":
        return _libsvm(reference, schema)
    else:
        given = None
    if not (isinstance(given, tuple) and len(given) == 2 and _holds_numbers(given[0])):
        raise _unreadable(title, "a matrix from LIBSVM, or a pair (X, y) with an array of numbers")
    labels = list(map(_text, np.asarray(given[1], object).ravel()))
    if given[0].shape != (len(labels), schema.width):
        raise InputError(
            f"{title} has the shape {given[0].shape} and {len(labels):,} labels, but "
            f"privacy.columns.width is {schema.width}.",
            code="array-shape",
        )
    return Rows.from_matrix(given[0]), labels


def _holds_numbers(matrix: Any) -> bool:
    return hasattr(matrix, "dtype") and matrix.dtype.kind in "biuf"


def _libsvm(path: str, schema: Schema) -> tuple[Rows, list[str]]:
    """Without the pairs that cannot be made out, and those past the declared width."""
    labels, rows, known = [], list[Mapping[int, float]](), dict[str, tuple[int, float]]()
    for line in _lines(path):
        if not (tokens := line.partition("#")[0].split()):
            continue
        labels.append(tokens[0] if is_numeral(tokens[0]) else "")
        for token in tokens[1:]:
            if token not in known:
                pair = _PAIR.fullmatch(token)
                known[token] = (
                    (int(pair[1]) - schema.index_base, _number(pair[2])) if pair else (-1, 0)
                )
        pairs = sorted(map(known.__getitem__, tokens[1:]), key=lambda pair: pair[0])
        rows.append({at: value for at, value in pairs if 0 <= at < schema.width})
    columns = np.array([at for row in rows for at in row], np.int32)
    values = np.array([value for row in rows for value in row.values()], np.float64)
    starts = offsets(np.array(list(map(len, rows)), np.int64))
    return Rows(starts, columns, values, schema.width), labels


def _lines(path: str) -> list[str]:
    """Those that are not empty, each as UTF-8 or else as Windows' Western encoding."""

    def decoded(line: bytes) -> str:
        try:
            return line.decode()
        except UnicodeDecodeError:
            return line.decode("cp1252", "replace")

    content = read_bytes(Path(path)).removeprefix(codecs.BOM_UTF8)
    # A line of tabs is a blank row of TSV, and the public number of rows must not give that away.
    return [decoded(line) for line in content.splitlines() if line.strip(b" ")]


def _format(reference: str, spec: DataSpec) -> str | None:
    """By the name alone."""
    if is_object(reference) or is_known(reference):
        return None
    return spec.format or format_named(Path(reference))


def _text(value: object) -> str:
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def _arrow_texts(cells: Any) -> list[str]:
    """A cell that Python cannot hold, such as bad UTF-8, is found by halving and left empty."""
    try:
        return list(map(_text, cells.to_pylist()))
    except (ValueError, OverflowError):
        half = len(cells) // 2
        return _arrow_texts(cells[:half]) + _arrow_texts(cells[half:]) if half else [""]


def _number(cell: str, comma_is_decimal: bool = False) -> float:
    """Finite, or NaN."""
    if not comma_is_decimal:
        (cell,) = ungrouped([cell]) or [cell]
    value = value_of(cell) if is_numeral(cell) else FLAGS.get(cell.lower(), math.nan)
    return value if math.isfinite(value) else math.nan


def _unreadable(title: str, what: str) -> InputError:
    return InputError(
        f"{title} does not fit privacy.columns: privacy: differential reads {what}.",
        "Save it in such a form, or declare its columns in the other way.",
        code="file-format",
    )
