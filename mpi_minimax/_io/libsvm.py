"""LIBSVM files: a label, then index:value pairs, on each line."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core.arrays import Integers
from .._core.errors import InputError
from ._libsvm import BadToken, tokenize
from .rows import Dataset, Rows
from .source import BLOCK_SIZE, count_lines, line_blocks, no_rows, quoted, read_bytes, text_blocks

_FORM = "A LIBSVM line reads like '+1 3:0.5 7:1', and a comment starts with #."


def read_libsvm(path: Path, *, need_labels: bool) -> Dataset:
    (whole,) = libsvm_chunks(path, None, need_labels=need_labels)
    return whole


def libsvm_chunks(path: Path, size: int | None, *, need_labels: bool) -> Iterator[Dataset]:
    """A chunk's width and lowest index are those of the file up to its end."""
    above, width, lowest = 0, 0, None
    unlabelled = blank = 0  # the first such line
    labelled, empty = need_labels, True
    for block in line_blocks(path, size) if size else [read_bytes(path)]:
        content = block if above else block.removeprefix(codecs.BOM_UTF8)
        lines, labels, starts, indices, values = _tokens(path, content, above)
        lacking = lines[np.isnan(labels)]
        if len(lacking) and not unlabelled:
            unlabelled = lacking[0]
        labelled = labelled or len(lacking) < len(lines)
        if labelled and unlabelled:
            fact = f"{path}, line {unlabelled}: the row has no label."
            raise InputError(fact, _FORM, code="cell-missing")
        if not (labelled or blank):
            numbered = enumerate(content.splitlines(), above + 1)
            blank = next((number for number, line in numbered if not line.strip()), 0)
        if size:  # For a whole file, counting would only add a tenth to the time.
            above += count_lines(content)
        if not len(lines):
            continue
        if not labelled and 0 < blank < lines[-1]:  # Skipping a row would shift every score.
            fact = f"{path}, line {blank}: with no labels, a blank line may or may not be a row."
            remedy = "Delete it, or write 1:0 for a row with no features."
            raise InputError(fact, remedy, code="file-layout")
        if len(indices):
            width = max(width, int(indices.max()) + 1)
            lowest = int(indices.min(initial=width if lowest is None else lowest))
        rows = _without_zeros(_ascending(path, Rows(starts, indices, values, width), lines))
        empty = False
        yield Dataset(rows, labels if labelled else None, None, 1 if lowest is None else lowest)
    if empty:
        raise no_rows(path)


def _tokens(path: Path, content: bytes, above: int) -> tuple[Any, ...]:
    """As `tokenize`, with the line numbers of a file that has that many lines `above` these."""
    try:
        lines, *others = tokenize(content)
    except BadToken as error:
        all(text_blocks(path, BLOCK_SIZE))  # A binary file or another encoding explains it better.
        line, token, part = error.args
        where = f"{path}, line {above + line}: {quoted(token.decode(errors='replace'))}"
    else:
        return lines + above, *others
    if part == "index":
        fact = f"{where} has an index above 2,147,483,646."
        raise InputError(fact, "Number the features consecutively.", code="limit-exceeded")
    if part == "value":
        fact = f"{where} has a value that is not a finite number."
        raise InputError(fact, "Write one like 0.5, or remove the row.", code="cell-value")
    expected = "a finite, numeric label" if part == "label" else "an index:value pair"
    raise InputError(f"{where} is not {expected}.", _FORM, code="file-format")


def _ascending(path: Path, rows: Rows, lines: Integers) -> Rows:
    if not len(_out_of_order(rows)):
        return rows
    owners = rows.owners()
    order = np.argsort(owners * rows.width + rows.columns, kind="stable")
    rows = replace(rows, columns=rows.columns[order], values=rows.values[order])
    if len(repeats := _out_of_order(rows)):
        line, index = lines[owners[repeats[0]]], rows.columns[repeats[0]]
        fact = f"{path}, line {line}: index {index} appears twice."
        raise InputError(fact, "Keep one value for each index.", code="file-layout")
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
