"""Columns of strings to numbers, by Arrow, and what points and commas mean in one table."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._core.errors import InputError
from .numerals import FLAGS, GAPS
from .source import quoted
from .table import Column

# The mark may group thousands in 1,234, but not in 0,234 or 1,23.
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GAPS, _FLAGS = pa.array(GAPS), pa.array(FLAGS)


def find_numbers(column: Column, parts: Sequence[Any], mark: str = ".") -> None:
    """If it has nothing else. Parts are Arrow strings, or numbers that were read with `mark`."""
    marks: dict[str, bool] = {}
    with suppress(pa.ArrowInvalid):
        first, *rest = (np.asarray(_numbers(cells, mark, marks)) for cells in parts)
        column.values, column.marks = np.concatenate([first, *rest]) if rest else first, marks


def _numbers(cells: Any, read_with: str, marks: dict[str, bool]) -> Any:
    if isinstance(cells, np.ndarray):
        if any((values > np.floor(values)).any() for values in (cells[:16], cells)):
            marks[read_with] = True
        return cells
    try:
        numbers = _cast(cells)
    except pa.ArrowInvalid:
        cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
        cells = pc.if_else(pc.is_in(cells, _GAPS), None, cells)
        plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
        numbers = _cast(pc.coalesce(pc.index_in(plain, _FLAGS).cast(plain.type), plain))
    for mark in ".,":
        if not marks.get(mark) and (used := cells.filter(pc.match_substring(cells, mark))):
            marks[mark] = is_decimal(mark, map(str, used))
    return numbers


def _cast(cells: Any) -> Any:
    cells[:16].cast(pa.float64())  # Arrow is slow to fail on many cells.
    return cells.cast(pa.float64())


def is_decimal(mark: str, numerals: Iterable[str]) -> bool:
    return any(mark in numeral and not _GROUPED.fullmatch(numeral) for numeral in numerals)


def doubt_marks(columns: Sequence[Column], *, points: bool) -> None:
    """Flag the columns whose mark may group thousands. With `points`, a point never does."""
    users = {mark: [column for column in columns if mark in column.marks] for mark in ".,"}
    for mark, other in (".,", ",."):
        usual = points and mark == "."
        sure = usual or any(column.marks[mark] for column in users[mark])
        for column in users[mark]:
            if other in column.marks or len(users[other]) >= len(users[mark]) + usual:
                column.doubt = partial(_two_marks, mark, other, users[other][0])
            elif not sure:
                column.doubt = partial(_unsure_mark, mark)


def _first_with(mark: str, column: Column) -> tuple[int, str]:
    cells, used = enumerate(column.text()), re.compile(rf"\d[{mark}]|[{mark}]\d")
    return next((n, quoted(cell)) for n, cell in cells if used.search(cell))


def _two_marks(mark: str, other: str, rival: Column, column: Column) -> InputError:
    (row, cell), (rival_row, rival_cell) = _first_with(mark, column), _first_with(other, rival)
    clash = f"{cell} has a {mark!r}, but {rival_cell} on {rival.place(rival_row)} has a {other!r}"
    return column.error(row, f"{clash}. Use one decimal mark and no thousands separators.")


def _unsure_mark(mark: str, column: Column) -> InputError:
    row, cell = _first_with(mark, column)
    doubt = f"in {cell} the {mark!r} may be a decimal mark or a thousands separator"
    return column.error(row, f"{doubt}. Write numbers like 1234.5, with commas between the cells.")
