"""A table as a file holds it: named, typed columns that can point to each of their cells."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Array, Floats, offsets
from .._core.errors import InputError
from .cells import (
    FLAGS,
    century_in_doubt,
    is_date,
    is_missing,
    is_numeral,
    order_in_doubt,
    parse_dates,
    ungrouped,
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
_PLAIN = "Write plain numbers like -1234.5, with no units or separators, and leave a gap empty."
_ISO = "Write dates like 2024-01-31."


@dataclass(eq=False)
class Column:
    """Faults are raised when values are asked for, so a column that is not used has none."""

    source: str
    name: str  # empty without a header
    position: int  # from 1, as the user sees it
    cells: Callable[[], Any]  # Arrow's strings as typed, which may take another reading of the file
    place: Callable[[int], str]  # where a row is, like 'line 7'
    values: Array | None = None  # numbers or dates, if the reader found nothing else
    declared: Kind | None = None
    # The points and commas in its numbers, and whether a cell shows each to be a decimal mark.
    marks: dict[str, bool] = field(default_factory=dict)
    doubt: Callable[[], InputError | None] | None = None  # why the numbers cannot be trusted
    grouped: bool = False  # whether a comma may group thousands, as the table has decimal points
    values_like_gaps: frozenset[str] = frozenset()  # such as NA, where the file declares it a value
    declared_dates: Callable[["Column"], Array] | None = None  # by a format that the file gives

    @staticmethod
    def join(parts: Sequence["Column"]) -> "Column":
        """One column from its chunks. `Table.join` also judges its decimal mark."""
        import pyarrow as pa

        sizes = [len(part.cells() if part.values is None else part.values) for part in parts]
        starts = offsets(np.array(sizes))

        def cells() -> Any:
            return pa.chunked_array([x for part in parts for x in part.cells().chunks], pa.string())

        def place(row: int) -> str:
            part = int(np.searchsorted(starts, row, "right")) - 1
            return parts[part].place(int(row - starts[part]))

        column = replace(parts[0], cells=cells, place=place, values=None, marks={}, doubt=None)
        if len(values := [x.values for x in parts if x.values is not None]) == len(parts):
            column.values = np.concatenate(values)
            for mark in {mark for part in parts for mark in part.marks}:
                column.marks[mark] = any(part.marks.get(mark) for part in parts)
        return column

    def between(self, first: int, stop: int) -> "Column":
        return replace(
            self,
            cells=lambda: self.cells()[first:stop],
            place=lambda row: self.place(first + row),
            values=None if self.values is None else self.values[first:stop],
        )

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
        forms = (_DRESSED, _WITH_UNIT) if len(levels) > _FEW_LEVELS else (_DRESSED,)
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
        plain = ungrouped(self.categories()[0]) if self.grouped else None
        if plain or values is None or values.dtype.kind != "f":
            levels, codes = self.categories()
            values = np.array([*map(_number, plain or levels), math.nan])[codes]
        if (faulty := np.isinf(values)).any():
            row = int(faulty.argmax())
            if _is_number(cell := self.text()[row]):
                fact, remedy = "is not a finite number.", "Fill in the value or remove the row."
            else:
                fact, remedy = "is not a number.", _PLAIN
            raise self.error(row, f"{quoted(cell)} {fact}", remedy, code="cell-value")
        if not plain and self.doubt and (error := self.doubt()):
            raise error
        return values

    def dates(self, like: str | None = None) -> Array:
        """In seconds, with NaT for a gap, and in UTC where a zone is given.

        `like` is a further date, to show the order of day and month.
        """
        if self.values is not None and self.values.dtype.kind == "M":
            return self.values
        if self.declared_dates:
            return self.declared_dates(self)
        levels, codes = self.categories()
        levels = [*levels, like] if like else levels
        for level, doubt in (
            (order_in_doubt(levels), "whether the column gives the day or the month first"),
            (century_in_doubt(levels), "which century a year of two digits is in"),
        ):
            if level is not None:
                fact = f"it is not clear {doubt}, as in {quoted(levels[level])}."
                raise self.error(int(np.argmax(codes == level)), fact, _ISO, code="cell-ambiguous")
        dates = np.append(parse_dates(levels), np.datetime64("NaT", "s"))[codes]
        if (faulty := np.isnat(dates) & (codes >= 0)).any():
            row = int(faulty.argmax())
            fact = f"{quoted(levels[codes[row]])} is not a date."
            raise self.error(row, fact, _ISO, code="cell-value")
        return dates

    def text(self) -> Array:
        """Each cell as typed, without the spaces around it."""
        levels, codes = self._levels
        return np.array(levels, dtype=object)[codes]

    def categories(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct cells in order, and each row's place among them, or -1 for a gap."""
        levels, codes = self._levels
        kept = sorted(x for x in levels if x in self.values_like_gaps or not is_missing(x))
        places = {level: place for place, level in enumerate(kept)}
        return kept, np.array([places.get(level, -1) for level in levels], np.int32)[codes]

    def gaps(self) -> NDArray[np.bool_]:
        return self.categories()[1] < 0 if self.values is None else np.isnan(self.values)

    def where(self, row: int) -> str:
        name = f" ({self.name})" if self.name else ""
        return f"{self.source}, {self.place(int(row))}, column {self.position}{name}"

    def error(self, row: int, fact: str, remedy: str = "", *, code: str) -> InputError:
        return InputError(f"{self.where(row)}: {fact}", remedy, code=code)

    def gap_error(self, row: int) -> InputError:
        cell = self.text()[row]
        fact = f"{quoted(cell)} is not a finite number." if cell else "the cell is empty."
        return self.error(row, fact, "Fill it in or remove the row.", code="cell-missing")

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
    index: Column | None  # row names, as pandas and R write them. It is not among the columns
    named: bool
    label: str | None = None  # the column that the file itself declares to be the output
    trusts_points: bool = True  # that a point never groups thousands
    typed: bool = True  # whether numbers are stored as such, so that their text shows no mark
    released_names: tuple[str, ...] | None = None  # see `as_released`

    def __len__(self) -> int:
        return self.rows

    @staticmethod
    def join(parts: Sequence["Table"]) -> "Table":
        columns = list(map(Column.join, zip(*(part._all() for part in parts), strict=True)))
        doubt_marks(columns, points=parts[0].trusts_points, typed=parts[0].typed)
        return parts[0]._with(columns, sum(map(len, parts)))

    def between(self, first: int, stop: int) -> "Table":
        return self._with([column.between(first, stop) for column in self._all()], stop - first)

    def as_released(self) -> "Table":
        """With the columns that a result of format 1 was trained on.

        For those, `rownames` is a feature, a comment is no header, and names keep single quotes.
        """
        names = self.released_names
        if names is None or names == tuple(column.name for column in self.columns):
            return self
        kept = zip(self._all()[-len(names) :], names, strict=True)
        columns = tuple(replace(column, name=name) for column, name in kept)
        index = self.index if len(columns) == len(self.columns) else None
        return replace(self, columns=columns, index=index, named=any(names))

    def _all(self) -> list[Column]:
        return [self.index, *self.columns] if self.index else [*self.columns]

    def _with(self, columns: list[Column], rows: int) -> "Table":
        """The inverse of `_all`."""
        index = columns.pop(0) if self.index else None
        return replace(self, rows=rows, columns=tuple(columns), index=index)


def doubt_marks(columns: Sequence[Column], *, points: bool, typed: bool) -> None:
    """Flag the columns whose mark may group thousands. With `points`, a point never does.

    Parsed as a number, 1e-3 seems to have a mark too, so a doubt is checked against the text.
    """
    for column in columns:
        if "." in column.marks and "," in column.marks:
            column.marks = {x: sure for x, sure in column.marks.items() if _first_with(column, x)}
    users = {mark: [column for column in columns if mark in column.marks] for mark in ".,"}
    shown = {mark for column in columns for mark, sure in column.marks.items() if sure}
    grouped = points and not typed and shown == {"."}
    for column in columns:
        column.grouped = grouped and (column.values is None or "," in column.marks)
    for mark, other in (".,", ",."):
        if grouped and mark == ".":
            continue
        usual = points and mark == "."
        sure = usual or any(column.marks[mark] for column in users[mark])
        for column in users[mark]:
            outvoted = other in column.marks or len(users[other]) >= len(users[mark]) + usual
            if outvoted or not sure:
                column.doubt = partial(_doubt, column, mark, users[other] if outvoted else [], sure)


def _doubt(column: Column, mark: str, rivals: list[Column], sure: bool) -> InputError | None:
    if not (found := _first_with(column, mark)):
        return None
    (row, cell), other = found, "," if mark == "." else "."
    for rival in rivals:
        if clash := _first_with(rival, other):
            fact = f"{cell} has a {mark!r}, but {clash[1]} on {rival.place(clash[0])} a {other!r}."
            remedy = "Use one decimal mark and no thousands separators."
            return column.error(row, fact, remedy, code="cell-ambiguous")
    if sure:
        return None
    fact = f"in {cell} the {mark!r} may be a decimal mark or a thousands separator."
    remedy = "Write numbers like 1234.5, with commas between the cells."
    return column.error(row, fact, remedy, code="cell-ambiguous")


def _first_with(column: Column, mark: str) -> tuple[int, str] | None:
    cells, used = enumerate(column.text()), re.compile(rf"\d[{mark}]|[{mark}]\d")
    return next(((n, quoted(cell)) for n, cell in cells if used.search(cell)), None)


def _is_number(cell: str) -> bool:
    return is_numeral(cell) or cell.lower().lstrip("+-") in (*FLAGS, "inf", "infinity")


def _number(cell: str) -> float:
    """Infinite if the cell is at fault."""
    if cell.lower() in FLAGS:
        return FLAGS.index(cell.lower())
    return value_of(cell) if is_numeral(cell) else math.inf
