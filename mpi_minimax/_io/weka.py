"""Weka's ARFF files, and KEEL's variant of them."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import arff
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from .._core.arrays import Array
from .._core.errors import InputError, nearest
from .cells import is_missing, is_numeral, value_of, year_in_doubt
from .frames import typed_table
from .pieces import Wanted
from .rows import Dataset, Rows
from .source import quoted, read_text
from .table import Column, Table

_ATTRIBUTE = re.compile(
    r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\{.*\}|[a-z]+)\s*("[^"]*"|'.*'|[^\s%]*)""",
    re.IGNORECASE,
)
_WEIGHT = re.compile(r"(?:,|(?<=\}))\s*\{\s*([^\s{}]+)\s*\}$")
# Dates like these need no format, and many files write theirs with mm for the month.
_ISO_FORMAT = re.compile(r"(yyyy([-/.])mm\2dd(( |'?T'?)hh:mm(:ss)?)?)?", re.IGNORECASE)
# From the letters of Java's SimpleDateFormat, longest first, to those of strptime.
_DIRECTIVES = {
    "yyy+|y": "%Y", "yy": "%y", "MMMM+": "%B", "MMM": "%b", "MM?": "%m", "dd?": "%d", "D+": "%j",
    "EEEE+": "%A", "E+": "%a", "HH?": "%H", "hh?": "%I", "a+": "%p", "mm?": "%M", "ss?": "%S",
    "S+": "%f", "z+": "%Z", "Z+|X+": "%z",
}  # fmt: skip


def read_arff(path: Path, wanted: Wanted) -> Table | Dataset:
    """Unless `declared`, dates and nominal values are read as the cells of any table."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    start = next((n for n, line in enumerate(lines, 1) if line.lower().startswith("@data")), 0)
    if not start:
        raise InputError(f"{path} has no @data line, so it is not ARFF.", code="file-format")
    places = [n for n, line in enumerate(lines[start:], start + 1) if line and line[0] != "%"]
    if wanted.declared:
        for n in places:
            lines[n - 1] = _without_weight(lines[n - 1], f"{path}, line {n}")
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
        return _sparse(path, found, places, wanted)
    names = [name for name, _ in found["attributes"]]
    attributes = [match for match in map(_ATTRIBUTE.match, lines[:start]) if match]
    if len(attributes) != len(names):
        fact = f"{path} is not valid ARFF: an @attribute line is malformed."
        raise InputError(fact, "Write each like @attribute age numeric.", code="file-damaged")
    cells = zip(*found["data"], strict=True) if places else [()] * len(names)
    arrays = [pa.chunked_array([column], pa.string()) for column in cells]
    table = typed_table(str(path), names, arrays, place=lambda row: f"line {places[row]}")
    for column in table.columns:
        _, kind, format = attributes[column.position - 1].groups()
        if kind.lower() not in ("string", "date"):
            column.declared = "text" if kind.startswith("{") else "number"
        if wanted.declared:
            _heed(column, kind, format)
    outputs = re.search(r"^@outputs?\s+([^,\n]+)$", "\n".join(lines[:start]), re.I | re.M)
    return replace(table, label=outputs[1].strip("'\"") if outputs else None)


def _without_weight(line: str, where: str) -> str:
    if not (line.endswith("}") and (weight := _WEIGHT.search(line))):
        return line
    if not (is_numeral(weight[1]) and value_of(weight[1]) == 1):
        fact = f"{where}: the row has the weight {quoted(weight[1])}, but all rows count alike."
        raise InputError(fact, "Remove the weights, or repeat rows.", code="file-layout")
    return line[: weight.start()]


def _heed(column: Column, kind: str, format: str) -> None:
    """The nominal values or the date format that the header declares."""
    if kind.startswith("{"):
        values = {value.strip(" \t'\"") for value in kind[1:-1].split(",")} - {""}
        column.values_like_gaps = frozenset(filter(is_missing, values))
        if column.values_like_gaps:
            column.values = None
    elif kind.lower() == "date":
        if format[:1] in ("'", '"'):
            format = format[1:-1].replace("\\'", "'")
        if not _ISO_FORMAT.fullmatch(format):
            column.declared, column.values = "date", None
            column.declared_dates = partial(_dates, format)


def _dates(format: str, column: Column) -> Array:
    import pandas as pd

    def directive(part: re.Match[str]) -> str:
        if not part[1]:  # Text in single quotes stands for itself, and two of them for one.
            return (part[0].strip("'") or "'").replace("%", "%%")
        for letters, found in _DIRECTIVES.items():
            if re.fullmatch(letters, part[0]):
                return found
        raise ValueError(f"{part[0]} is not supported")

    levels, codes = column.categories()
    try:
        pattern = re.sub(r"([A-Za-z])\1*|'[^']*'|%", directive, format)
        found = pd.to_datetime(pd.Series(levels, dtype=object), "coerce", utc=True, format=pattern)
    except (ValueError, re.error) as error:
        fact = f"the date format {quoted(format)} cannot be used ({error})."
        raise column.error(0, fact, "Write dates as yyyy-MM-dd.", code="cell-value") from None
    if (faulty := np.isin(codes, np.flatnonzero(found.isna()))).any():
        fact = f"{quoted(levels[codes[faulty][0]])} does not fit the format {quoted(format)}."
        raise column.error(int(faulty.argmax()), fact, "Correct one of them.", code="cell-value")
    if "%y" in pattern and (level := year_in_doubt(found.dt.year % 100)) is not None:
        fact = f"it is not clear which century {quoted(levels[level])} is in."
        row = int(np.argmax(codes == level))
        raise column.error(row, fact, "Write years with four digits.", code="cell-ambiguous")
    dates = found.dt.tz_localize(None).to_numpy("datetime64[s]")
    return np.append(dates, np.datetime64("NaT", "s"))[codes]


def _declaration(line: str, sparse: bool) -> str:
    """A header line without KEEL's ranges and roles. Dense cells are typed as any table's are."""
    if match := _ATTRIBUTE.match(line):
        return f"@attribute {match[1]} {match[2] if sparse else 'string'}"
    if line.lower().startswith("@relation"):
        return "@relation data"
    return "" if line.lower().startswith(("@input", "@output")) else line.replace("\t", " ")


def _label_place(path: Path, names: list[str], label: str | int | None) -> int:
    """By its name, or by its number from either end. The default is the last."""
    if isinstance(label, str) and label in names:
        return names.index(label)
    if label is None:
        return len(names) - 1
    if isinstance(label, int) and 1 <= abs(label) <= len(names):
        return label - 1 if label > 0 else len(names) + label
    fact = f"{path}: the label {label!r} is not a column."
    raise InputError(fact, nearest(label, names), code="column-missing")


def _sparse(path: Path, found: Any, lines: list[int], wanted: Wanted) -> Dataset:
    from scipy.sparse import coo_array

    names, kinds = map(list, zip(*found["attributes"], strict=True))
    target = _label_place(path, names, wanted.label)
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
    faulty = [*rows[np.isinf(values) if wanted.gaps else ~np.isfinite(values)][:1]]
    if faulty := faulty + [n for n, value in enumerate(labels) if value is None]:
        fact = f"{path}, line {lines[faulty[0]]}: a value is missing or infinite."
        raise InputError(fact, "Fill it in or remove the row.", code="cell-missing")
    label_name = names.pop(target)
    matrix = coo_array((values, (rows, columns - (columns > target))), (len(labels), len(names)))
    targets = np.array(labels, dtype=str if nominal or kinds[target] == "STRING" else float)
    return Dataset(Rows.from_matrix(matrix), targets, tuple(names), None, label_name=label_name)
