"""LIBSVM files: a label, then index:value pairs, on each line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.errors import InputError
from .._kernels.tokens import BadToken, tokenize
from .pieces import Cut, Parsed, TextPlan, Wanted
from .rows import Dataset, Rows
from .source import BLOCK_SIZE, count_lines, quoted, require_text, text_start

_FORM = "A LIBSVM line reads like '+1 3:0.5 7:1', and a comment starts with #."


class _Findings(NamedTuple):
    """Lines count from the piece's first, and are 0 where it has no such line."""

    lowest_index: int | None
    labelled: bool
    unlabelled: int  # the first row with no label
    blank: int  # the first blank line, if no row has a label
    last: int  # the last row


class LibsvmPlan(TextPlan, frozen=True):
    need_labels: bool

    def parse(self, cut: Cut) -> Parsed:
        text = self.text(cut)
        lines, labels, starts, indices, values = _tokens(self.path, text, cut.above)
        lacking = lines[np.isnan(labels)]
        labelled, blank = self.need_labels or len(lacking) < len(lines), 0
        if labelled and len(lacking):
            raise self._unlabelled(cut.above + lacking[0])
        if not labelled:
            blank = next((n for n, line in enumerate(text.splitlines(), 1) if not line.strip()), 0)
        rows = Rows(starts, indices, values, int(indices.max(initial=-1)) + 1)
        rows = _without_zeros(_ascending(self.path, rows, lines + cut.above))
        lowest = int(indices.min()) if len(indices) else None
        unlabelled = int(lacking[0]) if len(lacking) else 0
        findings = _Findings(lowest, labelled, unlabelled, blank, int(lines.max(initial=0)))
        return Parsed(Dataset(rows, labels, None, None), count_lines(text), findings)

    def conclude(self, outline: Dataset, findings: Sequence[tuple[int, _Findings]]) -> Dataset:
        if unlabelled := [above + x.unlabelled for above, x in findings if x.unlabelled]:
            if any(found.labelled for _, found in findings):
                raise self._unlabelled(unlabelled[0])
            blanks = [above + found.blank for above, found in findings if found.blank]
            last = max(above + found.last for above, found in findings if found.last)
            if blanks and blanks[0] < last:  # Skipping a row would shift every score.
                raise InputError(
                    f"{self.path}, line {blanks[0]}: with no labels, a blank line may or may not "
                    "be a row.",
                    "Delete it, or write 1:0 for a row with no features.",
                    code="file-layout",
                )
            outline = replace(outline, labels=None)
        lowest = [found.lowest_index for _, found in findings if found.lowest_index is not None]
        return replace(outline, lowest_index=min(lowest, default=1))

    def _unlabelled(self, line: int) -> InputError:
        fact = f"{self.path}, line {line}: the row has no label."
        return InputError(fact, _FORM, code="cell-missing")


def plan_libsvm(path: Path, wanted: Wanted) -> LibsvmPlan:
    size, need_labels = wanted.size or BLOCK_SIZE, wanted.features is None
    return LibsvmPlan.starting_at(
        text_start(path), path, size, delimiters="", need_labels=need_labels
    )


def _tokens(path: Path, content: bytes, above: int) -> tuple[Any, ...]:
    """As `tokenize`. A fault names the line of a file that has that many `above` these."""
    try:
        return tokenize(content)
    except BadToken as error:
        require_text(path, content, above)  # A binary file or another encoding explains it better.
        line, token, part = error.args
    where = f"{path}, line {above + line}: {quoted(token.decode(errors='replace'))}"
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
