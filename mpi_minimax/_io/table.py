"""A table as a file holds it: named, typed columns that can point to each of their cells."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Array, Floats
from .._core.errors import InputError
from .cells import (
    FLAGS,
    century_in_doubt,
    is_date,
    is_missing,
    is_numeral,
    order_in_doubt,
    parse_dates,
    value_of,
)
from .source import quoted

Kind = Literal["number", "text", "date"]

# Numbers with thousands separators, a currency, or an accountant's minus.
_AMOUNT = r"(?:\d{1,3}(?:[,.' \xa0\u202f]\d{3})+|\d+)(?:[.,]\d+)?"
_DRESSED = re.compile(rf"[-+−(]?[$€£¥]?\s?-?{_AMOUNT}\s?[$€£¥]?[-)]?")
# A few values with a unit, like doses, may well be categories.
_WITH_UNIT = re.compile(rf"[-+−]?{_AMOUNT}(?:\s?%|\s[^\d\s]{{1,5}})")
_FEW_LEVELS = 20
_STRAY_SHARE = 0.05


@dataclass(eq=False)
class Column:
    """Faults are raised when values are asked for, so a column that is not used has none."""

    source: str
    name: str
    """Empty without a header."""
    position: int
    """From 1, as the user sees it."""
    cells: Callable[[], Any]
    """An Arrow array of the strings as typed, which may take another reading of the file."""
    place: Callable[[int], str]
    """Where a row is, like 'line 7'."""
    values: Array | None = None
    """Numbers or dates, if the reader found nothing else in the column."""
    declared: Kind | None = None
    marks: dict[str, bool] = field(default_factory=dict)
    """The points and commas in its numbers, and whether a cell shows each to be a decimal mark."""
    doubt: Callable[["Column"], InputError] | None = None
    """Why the numbers cannot be trusted."""

    @property
    def title(self) -> str:
        return quoted(self.name) if self.name else str(self.position)

    @cached_property
    def kind(self) -> Kind:
        """A few stray words do not make text of numbers or dates: they are faults to report."""
        if self.declared or self.values is not None:
            return self.declared or "number"
        levels, codes = self.categories()
        counts = np.bincount(codes[codes >= 0], minlength=len(levels))
        forms = [_DRESSED] + [_WITH_UNIT] * (len(levels) > _FEW_LEVELS)
        tests: dict[Kind, Callable[[str], object]] = {
            "date": is_date,
            "number": lambda cell: _is_number(cell) or any(f.fullmatch(cell) for f in forms),
        }
        for kind, test in tests.items():
            fits = np.array([bool(test(level)) for level in levels], dtype=bool)
            strays, words = counts[~fits].sum(), (~fits).sum()
            few = strays <= max(1, _STRAY_SHARE * counts.sum()) or fits.sum() > 10 * words
            if not words or (few and fits.sum() > 1):
                return kind if len(levels) else "number"
        return "text"

    def numbers(self) -> Floats:
        """With NaN for a gap. The array is shared: copy it to change it."""
        values = self.values
        if values is None or values.dtype.kind != "f":
            levels, codes = self.categories()
            values = np.array([*map(_number, levels), math.nan])[codes]
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise self.error(row, _complaint(self.text()[row]))
        if self.doubt:
            raise self.doubt(self)
        return values

    def dates(self, like: str | None = None) -> Array:
        """In seconds, with NaT for a gap, and in UTC where a zone is given.

        `like` is a further date, to show the order of day and month.
        """
        if self.values is not None and self.values.dtype.kind == "M":
            return self.values
        levels, codes = self.categories()
        levels = [*levels, like] if like else levels
        for level, doubt in (
            (order_in_doubt(levels), "whether the column gives the day or the month first"),
            (century_in_doubt(levels), "which century a year of two digits is in"),
        ):
            if level is not None:
                raise self.error(
                    int(np.argmax(codes == level)),
                    f"it is not clear {doubt}, as in {quoted(levels[level])}. Write dates like "
                    "2024-01-31, or list it in data.drop.",
                )
        dates = np.append(parse_dates(levels), np.datetime64("NaT", "s"))[codes]
        for row in np.flatnonzero(np.isnat(dates) & (codes >= 0))[:1]:
            raise self.error(
                row, f"{quoted(levels[codes[row]])} is not a date. Write one like 2024-01-31."
            )
        return dates

    def text(self) -> Array:
        """Each cell as typed, without the spaces around it."""
        levels, codes = self._levels
        return np.array(levels, dtype=object)[codes]

    def categories(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct cells in order, and each row's place among them, or -1 for a gap."""
        levels, codes = self._levels
        kept = sorted(level for level in levels if not is_missing(level))
        places = {level: place for place, level in enumerate(kept)}
        return kept, np.array([places.get(level, -1) for level in levels], np.int32)[codes]

    def gaps(self) -> NDArray[np.bool_]:
        return self.categories()[1] < 0 if self.values is None else np.isnan(self.values)

    def where(self, row: int) -> str:
        name = f" ({self.name})" if self.name else ""
        return f"{self.source}, {self.place(int(row))}, column {self.position}{name}"

    def error(self, row: int, complaint: str) -> InputError:
        return InputError(f"{self.where(row)}: {complaint}")

    def gap_error(self, row: int) -> InputError:
        return self.error(row, _complaint(self.text()[row]))

    @cached_property
    def _levels(self) -> tuple[list[str], NDArray[np.int32]]:
        import pyarrow.compute as pc

        cells = pc.utf8_trim_whitespace(self.cells()).fill_null("")
        levels = pc.unique(cells)
        return levels.to_pylist(), np.asarray(pc.index_in(cells, levels))


@dataclass(frozen=True)
class Table:
    source: str
    rows: int
    columns: tuple[Column, ...]
    index: Column | None
    """Row names, as pandas and R write them. It is not among the columns."""
    named: bool
    label: str | None = None
    """The column that the file itself declares to be the output."""
    notes: tuple[str, ...] = ()
    released: Callable[[], "Table"] | None = None

    def __len__(self) -> int:
        return self.rows

    def as_released(self) -> "Table":
        """With the columns that a result of format 1 was trained on.

        For those, `rownames` is a feature, a comment is no header, and names keep single quotes.
        """
        return self.released() if self.released else self


def _is_number(cell: str) -> bool:
    return is_numeral(cell) or cell.lower().lstrip("+-") in (*FLAGS, "inf", "infinity")


def _number(cell: str) -> float:
    """Infinite if the cell is at fault."""
    if cell.lower() in FLAGS:
        return FLAGS.index(cell.lower())
    return value_of(cell) if is_numeral(cell) else math.inf


def _complaint(cell: str) -> str:
    if not cell:
        return "the cell is empty. Fill it in or remove the row."
    if is_missing(cell) or _is_number(cell):
        return f"{quoted(cell)} is not a finite number. Fill in the value or remove the row."
    return (
        f"{quoted(cell)} is not a number. Write plain numbers like -1234.5, with no units or "
        "thousands separators, and leave a gap empty. If the column is no feature, name it in "
        "data.label or data.drop."
    )
