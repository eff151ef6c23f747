"""A table as a file holds it: named, typed columns that can point to each of their cells."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from .._core.arrays import Array, Floats, offsets
from .._core.errors import InputError
from .cells import (
    FLAGS,
    century_in_doubt,
    is_decimal,
    is_missing,
    is_number,
    is_numeral,
    number_in,
    order_in_doubt,
    parse_dates,
    ungrouped,
    value_of,
)
from .census import Census, Kind, kind_of
from .source import quoted

_PLAIN = "Write plain numbers like -1234.5, with no units or separators, and leave a gap empty."
_ISO = "Write dates like 2024-01-31."

# The distinct cells as typed but for the spaces around them, as they first come, and each row's.
Cells = tuple[list[str], NDArray[np.int32]]


def coded(cells: Sequence[str]) -> Cells:
    levels: dict[str, int] = {}
    codes = {cell: levels.setdefault(cell.strip(), len(levels)) for cell in dict.fromkeys(cells)}
    return list(levels), np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells))


class Example(NamedTuple):
    """A cell that a message may point to."""

    row: int
    place: str
    where: str
    cell: str


class Column(Struct, eq=False, dict=True):
    """Faults are raised when values are asked for, so a column that is not used has none."""

    source: str
    name: str  # empty without a header
    position: int  # from 1, as the user sees it
    cells: Callable[[], Cells]  # which may take another reading of the file
    place: Callable[[int], str]  # where a row is, like 'line 7'
    values: Array | None = None  # numbers or dates, if the reader found nothing else
    declared: Kind | None = None
    # The points and commas in its numbers, and whether a cell shows each to be a decimal mark.
    marks: dict[str, bool] = field(default_factory=dict)
    doubt: Callable[[], InputError] | None = None  # why the numbers cannot be trusted
    grouped: bool = False  # whether a comma may group thousands, as the table has decimal points
    values_like_gaps: frozenset[str] = frozenset()  # such as NA, where the file declares it a value
    declared_dates: Callable[["Column"], Array] | None = None  # by a format that the file gives
    # What a piece of a file is told of the whole.
    abridged: Census | None = None
    examples: dict[str, Example] | None = None  # the first cell with each mark

    def take_meaning(self, whole: "Column") -> None:
        self.marks, self.doubt, self.grouped = whole.marks, whole.doubt, whole.grouped
        self.abridged, self.examples = whole.abridged, whole.examples
        if whole.values is None:
            self.values = None

    def find_numbers(self, some: Sequence[str]) -> None:
        """If the cells hold nothing else. For most text, `some` of them already show that."""
        with suppress(ValueError):
            list(map(number_in, some))
            levels, codes = self.cells()
            self.values = np.array(list(map(number_in, levels)), np.float64)[codes]
            numerals = [level for level in levels if not is_missing(level)]
            used = (mark for mark in ".," if any(mark in numeral for numeral in numerals))
            self.marks = {mark: is_decimal(mark, numerals) for mark in used}

    @property
    def title(self) -> str:
        return quoted(self.name) if self.name else str(self.position)

    @cached_property
    def kind(self) -> Kind:
        if self.declared or self.values is not None:
            return self.declared or "number"
        return kind_of(self.census())

    def census(self) -> Census:
        """The whole file's distinct cells with their rows, abridged if this is only a piece."""
        if self.abridged is not None:
            return self.abridged
        levels, codes = self.categories()
        counts = np.bincount(codes[codes >= 0], minlength=len(levels))
        return dict(zip(levels, counts.tolist(), strict=True))

    def numbers(self) -> Floats:
        """With NaN for a gap. The array is shared: copy it to change it."""
        values = self.values
        plain = self.grouped and ungrouped(list(self.census()))
        if plain or values is None or values.dtype.kind != "f":
            levels, codes = self.categories()
            if plain:
                levels = [level.replace(",", "") for level in levels]
            values = np.array([*map(_number, levels), math.nan])[codes]
        if (faulty := np.isinf(values)).any():
            row = int(faulty.argmax())
            if is_number(cell := self.text()[row]):
                fact, remedy = "is not a finite number.", "Fill in the value or remove the row."
            else:
                fact, remedy = "is not a number.", _PLAIN
            raise self.error(row, f"{quoted(cell)} {fact}", remedy, code="cell-value")
        if not plain and self.doubt:
            raise self.doubt()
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
        known = [*(self.abridged or ()), *levels, *filter(None, [like])]
        for found, doubt in (
            (order_in_doubt(known), "whether the column gives the day or the month first"),
            (century_in_doubt(known), "which century a year of two digits is in"),
        ):
            if found is not None and known[found] in levels:  # Otherwise another piece names it.
                fact = f"it is not clear {doubt}, as in {quoted(known[found])}."
                row = int(np.argmax(codes == levels.index(known[found])))
                raise self.error(row, fact, _ISO, code="cell-ambiguous")
        own = parse_dates(known)[len(self.abridged or ()) :]
        dates = np.append(own, np.datetime64("NaT", "s"))[codes]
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

    def first_with(self, mark: str) -> Example | None:
        """A cell with that point or comma in a number."""
        if self.examples is not None:
            return self.examples.get(mark)
        (levels, codes), marked = self.cells(), re.compile(rf"\d[{mark}]|[{mark}]\d")
        for code, level in enumerate(levels):
            if marked.search(level):
                row = int(np.argmax(codes == code))
                return Example(row, self.place(row), self.where(row), quoted(level))
        return None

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
    def _levels(self) -> Cells:
        return self.cells()


class Table(Struct, frozen=True):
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

    def outline(self, *others: "Table") -> "Table":
        """What it and other pieces of its file show together. With no rows, it can be pickled."""
        columns = []
        for own in zip(*(part.with_index() for part in (self, *others)), strict=True):
            values, marks = own[0].values, own[0].marks
            if any(column.values is None for column in own):
                values, marks = None, {} if others else marks
            else:
                marks = {x: any(y.marks.get(x) for y in own) for one in own for x in one.marks}
            values = None if values is None else values[:0].copy()
            empty = partial(coded, ())
            columns.append(
                replace(own[0], cells=empty, place=str, values=values, marks=marks, doubt=None)
            )
        return self._with(columns, 0)

    def filled(self, pieces: Iterable["Table"], sizes: list[int]) -> "Table":
        """An outline with the rows of its pieces. It holds on to the numbers of none of them."""
        firsts, parts = offsets(sizes).tolist(), list[list[Column]]()
        columns = [replace(column) for column in self.with_index()]
        for column in columns:
            if column.values is not None:
                column.values = np.empty(firsts[-1], column.values.dtype)
        for first, piece in zip(firsts, pieces, strict=False):
            parts.append(piece.with_index())
            for column, part in zip(columns, parts[-1], strict=True):
                if column.values is not None:
                    column.values[first : first + len(piece)] = part.values
                part.values = None
        for column, own in zip(columns, zip(*parts, strict=True), strict=True):
            column.cells = partial(_joined_cells, own)
            column.place = partial(_joined_place, own, firsts)
        return self._with(columns, firsts[-1])

    def as_released(self) -> "Table":
        """With the columns that a result of format 1 was trained on.

        For those, `rownames` is a feature, a comment is no header, and names keep single quotes.
        """
        names = self.released_names
        if names is None or names == tuple(column.name for column in self.columns):
            return self
        kept = zip(self.with_index()[-len(names) :], names, strict=True)
        columns = tuple(replace(column, name=name) for column, name in kept)
        index = self.index if len(columns) == len(self.columns) else None
        return replace(self, columns=columns, index=index, named=any(names))

    def with_index(self) -> list[Column]:
        return [self.index, *self.columns] if self.index else [*self.columns]

    def _with(self, columns: list[Column], rows: int) -> "Table":
        """The inverse of `with_index`."""
        index = columns.pop(0) if self.index else None
        return replace(self, rows=rows, columns=tuple(columns), index=index)

    def judge_marks(self) -> None:
        """Flags the columns whose mark may group thousands."""
        columns, points = self.with_index(), self.trusts_points
        users = {mark: [column for column in columns if mark in column.marks] for mark in ".,"}
        shown = {mark for column in columns for mark, sure in column.marks.items() if sure}
        grouped = points and not self.typed and shown == {"."}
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
                    rival = users[other][0] if outvoted else None
                    column.doubt = partial(_doubt, column, mark, rival)

    def has_marks_in_dispute(self) -> bool:
        """Whether `judge_marks` may need to know which cells have them."""
        marks = [pair for column in self.with_index() for pair in column.marks.items()]
        used = {mark for mark, _ in marks}
        if not used or (used == {"."} and self.trusts_points):
            return False
        return len(used) > 1 or not any(sure for _, sure in marks)


def _joined_cells(parts: Sequence[Column]) -> Cells:
    own_levels, own_codes = zip(*(part.cells() for part in parts), strict=True)
    levels, places = coded([level for own in own_levels for level in own])
    by_part = np.split(places, offsets(list(map(len, own_levels)))[1:-1])
    return levels, np.concatenate([own[x] for own, x in zip(by_part, own_codes, strict=True)])


def _joined_place(parts: Sequence[Column], firsts: list[int], row: int) -> str:
    part = bisect_right(firsts, row) - 1
    return parts[part].place(row - firsts[part])


def _doubt(column: Column, mark: str, rival: Column | None) -> InputError:
    own, other = column.first_with(mark), "," if mark == "." else "."
    assert own
    if clash := rival and rival.first_with(other):
        fact = f"{own.cell} has a {mark!r}, but {clash.cell} on {clash.place} a {other!r}."
        remedy = "Use one decimal mark and no thousands separators."
    else:
        fact = f"in {own.cell} the {mark!r} may be a decimal mark or a thousands separator."
        remedy = "Write numbers like 1234.5, with commas between the cells."
    return InputError(f"{own.where}: {fact}", remedy, code="cell-ambiguous")


def _number(cell: str) -> float:
    """Infinite if the cell is at fault."""
    if cell.lower() in FLAGS:
        return FLAGS.index(cell.lower())
    return value_of(cell) if is_numeral(cell) else math.inf
