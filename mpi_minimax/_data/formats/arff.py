"""ARFF, and KEEL's dialect of it, by liac-arff."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import arff
import numpy as np
import pyarrow as pa

from ..._core.errors import InputError, nearest
from ..rows import Rows
from .dataset import Dataset
from .frames import typed_table
from .source import read_text
from .table import Table

_ATTRIBUTE = re.compile(
    r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\{.*\}|[a-z]+)""", re.IGNORECASE
)


def read_arff(path: Path, label: str | int | None, gaps: bool) -> Table | Dataset:
    lines = [line.strip() for line in read_text(path).split("\n")]
    start = next((n for n, line in enumerate(lines, 1) if line.lower().startswith("@data")), 0)
    if not start:
        raise InputError(f"{path} has no @data line, so it is not ARFF. Check data.format.")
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
        raise InputError(f"{path} is not valid ARFF: {str(error)[:200]}") from None
    if sparse:
        return _sparse(path, found, label, places, gaps)
    names = [name for name, _ in found["attributes"]]
    cells = zip(*found["data"], strict=True) if places else [()] * len(names)
    arrays = [pa.chunked_array([column], pa.string()) for column in cells]
    table = typed_table(str(path), names, arrays, place=lambda row: f"line {places[row]}")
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
        raise InputError(f"{path}: data.label {label!r} is not a column. {nearest(label, names)}")
    target = names.index(label) if isinstance(label, str) else (label or -1) - ((label or 0) > 0)
    target %= len(names)
    for column, kind in enumerate(kinds):
        if column != target and kind not in ("NUMERIC", "REAL", "INTEGER", ["0", "1"]):
            raise InputError(
                f"{path}: the features of a sparse file are numbers or {{0,1}}, and "
                f"{names[column]!r} is not. Save the file in dense form."
            )
    # A value that is left out is 0, which for a nominal attribute stands for its first value.
    nominal = isinstance(kinds[target], list)
    labels = [row.pop(target, kinds[target][0] if nominal else 0) for row in found["data"]]
    rows = np.repeat(np.arange(len(labels)), list(map(len, found["data"])))
    columns = np.array([column for row in found["data"] for column in row], dtype=np.int64)
    values = np.array([value for row in found["data"] for value in row.values()], dtype=float)
    faulty = [*rows[np.isinf(values) if gaps else ~np.isfinite(values)][:1]]
    for row in faulty + [n for n, value in enumerate(labels) if value is None]:
        raise InputError(
            f"{path}, line {lines[row]}: a value is missing or infinite. Fill it in or remove "
            "the row."
        )
    label_name = names.pop(target)
    matrix = coo_array((values, (rows, columns - (columns > target))), (len(labels), len(names)))
    targets = np.array(labels, dtype=str if nominal or kinds[target] == "STRING" else float)
    return Dataset(Rows.from_matrix(matrix), targets, tuple(names), None, label_name=label_name)
