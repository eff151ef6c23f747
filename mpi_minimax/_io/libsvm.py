"""LIBSVM files: a label, then index:value pairs, on each line."""

import codecs
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError
from ._libsvm import BadToken, tokenize
from .rows import Dataset, Rows
from .source import quoted, read_bytes, read_text

_FORM = (
    "A LIBSVM line reads like '+1 3:0.5 7:1', and a comment starts with #. "
    "If the file is a table, set data.format to csv or tsv."
)
_COMPLAINTS = {
    "label": f"is not a finite, numeric label. {_FORM}",
    "pair": f"is not an index:value pair. {_FORM}",
    "index": "has an index above 2,147,483,646. Number the features consecutively.",
    "value": "has a value that is not a finite number. Write one like 0.5, or remove the row.",
}


def read_libsvm(path: Path, *, need_labels: bool) -> Dataset:
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        lines, labels, starts, indices, values = tokenize(content)
    except BadToken as error:
        read_text(path)  # A binary file or another encoding is the better explanation.
        line, token, part = error.args
        raise InputError(
            f"{path}, line {line}: {quoted(token.decode(errors='replace'))} {_COMPLAINTS[part]}"
        ) from None
    if not len(lines):
        raise InputError(f"{path} is empty: it holds no rows. Check that it was written in full.")

    labelled = need_labels or not np.isnan(labels).all()
    if labelled:
        _require_labels(path, labels, lines)
    else:
        _refuse_blank_lines(path, content, lines)
    lowest, width = (int(indices.min()), int(indices.max()) + 1) if len(indices) else (1, 0)
    rows = _without_zeros(_ascending(path, Rows(starts, indices, values, width), lines))
    return Dataset(rows, labels if labelled else None, None, lowest)


def _require_labels(path: Path, labels: Floats, lines: Integers) -> None:
    lacking = lines[np.isnan(labels)]
    if len(lacking):
        raise InputError(f"{path}, line {lacking[0]}: the row has no label. {_FORM}")


def _refuse_blank_lines(path: Path, content: bytes, lines: Integers) -> None:
    """Without labels a row of zeros is a blank line, and skipping it would shift every score."""
    for number, line in enumerate(content.splitlines()[: lines[-1]], 1):
        if not line.strip():
            raise InputError(
                f"{path}, line {number}: with no labels, a blank line may or may not be a row. "
                "Delete it, or write 1:0 for a row with no features."
            )


def _ascending(path: Path, rows: Rows, lines: Integers) -> Rows:
    if not len(_out_of_order(rows)):
        return rows
    owners = rows.owners()
    order = np.argsort(owners * rows.width + rows.columns, kind="stable")
    rows = replace(rows, columns=rows.columns[order], values=rows.values[order])
    repeats = _out_of_order(rows)
    if len(repeats):
        raise InputError(
            f"{path}, line {lines[owners[repeats[0]]]}: index {rows.columns[repeats[0]]} "
            "appears twice. Keep one value for each index."
        )
    return rows


def _out_of_order(rows: Rows) -> Integers:
    """The entries whose column is not above the one before it in the same row."""
    falls = np.zeros(len(rows.columns) + 1, dtype=bool)
    falls[1:-1] = rows.columns[1:] <= rows.columns[:-1]
    falls[rows.starts] = False
    return np.flatnonzero(falls)


def _without_zeros(rows: Rows) -> Rows:
    kept = rows.values != 0
    if kept.all():
        return rows
    starts = rows.starts - np.searchsorted(np.flatnonzero(~kept), rows.starts)
    return Rows(starts, rows.columns[kept], rows.values[kept], rows.width)
