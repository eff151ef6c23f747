"""From a table's columns to numbers: dates as days, and a 0/1 column for each category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from ..._core.arrays import Floats, Integers
from ..._core.errors import InputError
from ..._io import Column
from ..._io.cells import is_numeral, value_of
from ..._io.rows import Rows
from ..._io.source import quoted
from ..labels import plain_spelling

Kind = Literal["number", "date", "category", "identifier", "empty"]
GAP = ""  # the level of an empty cell
_AS_CATEGORIES = " If it holds categories, list it in data.categories."
_FLAGS = {"no": 0.0, "n": 0.0, "false": 0.0, "0": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0, "1": 1.0}


@dataclass(frozen=True)
class Field:
    """What is made of one column."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    cased: bool = False  # whether Aa and AA are two categories
    day_first: bool | None = None  # of dates like 01/02/2024, if the sites that write them agree

    @property
    def outputs(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={x}" if x else f"{self.name} is missing" for x in self.levels]
        return [self.name] * (self.kind in ("number", "date"))

    def places(self, column: Column) -> Integers:
        """Each row's level, or -1 for one that was rare or never seen."""
        known = {spelling(level, self.cased): place for place, level in enumerate(self.levels)}
        levels, codes = column.categories()
        places = [known.get(spelling(level, self.cased), -1) for level in (*levels, GAP)]
        return np.array(places)[codes]


def encode(fields: Sequence[Field], columns: Sequence[Column]) -> Rows:
    """With NaN for a gap in a number or a date. `columns` are those of the fields that are used."""
    blocks, numbers = [], list[Floats]()
    for field, column in zip([field for field in fields if field.outputs], columns, strict=True):
        if field.kind != "category":
            numbers.append(days(column) if field.kind == "date" else numbers_in(column))
            continue
        blocks += [Rows.from_columns(numbers).matrix()] if numbers else []
        places, numbers = field.places(column), []
        rows = np.flatnonzero(places >= 0)
        shape = len(places), len(field.levels)
        blocks.append(sparse.csr_array((np.ones(len(rows)), (rows, places[rows])), shape))
    if not blocks:
        return Rows.from_columns(numbers)
    blocks += [Rows.from_columns(numbers).matrix()] if numbers else []
    return Rows.from_matrix(sparse.hstack(blocks, format="csr"))


def spelling(level: str, cased: bool) -> str:
    """The same for what differs only in how it was saved: 1 and 1.0, or Male and MALE."""
    level = level.replace("\0", "")
    if is_numeral(level) and not level.startswith("0") and abs(value_of(level)) < 1e15:
        return f"{value_of(level):.15g}"
    if level in ("0.0", "0,0"):
        return "0"
    return plain_spelling(level, cased)


def is_flag(column: Column) -> bool:
    """Whether it holds only yes and no, in any of their spellings."""
    return column.values is None and all(x.lower() in _FLAGS for x in column.categories()[0])


def numbers_in(column: Column) -> Floats:
    if is_flag(column):
        levels, codes = column.categories()
        return np.array([*(_FLAGS[level.lower()] for level in levels), np.nan])[codes]
    _refuse_other_answers(column)
    try:
        return column.numbers()
    except InputError as error:
        if "data.drop" not in str(error):
            raise
        raise InputError(f"{error}{_AS_CATEGORIES}") from None


def _refuse_other_answers(column: Column) -> None:
    """Among yes and no, the fault is the word that is neither."""
    if column.values is not None:
        return
    levels, codes = column.categories()
    others = [at for at, level in enumerate(levels) if level.lower() not in _FLAGS]
    if len(others) < len(levels) and not any(is_numeral(levels[at]) for at in others):
        row = int(np.isin(codes, others).argmax())
        raise column.error(
            row,
            f"{quoted(levels[codes[row]])} is not a number, nor yes or no. Write it as the "
            f"training rows do, and leave a gap empty.{_AS_CATEGORIES}",
        )


def days(column: Column) -> Floats:
    """Since the start of 1970."""
    if column.gaps().all():
        return np.full(len(column.gaps()), np.nan)
    return np.asarray((column.dates() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
