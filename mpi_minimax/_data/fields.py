"""What `prepare` makes of each column of a table: a number, days, categories or nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError
from .._core.progress import phase
from .._io import Column
from .._io.cells import is_missing, is_numeral, orders_shown, value_of
from .._io.census import Census
from .._io.rows import Rows
from .._io.source import quoted
from .gate import Gate
from .labels import plain_spelling
from .portions import Portion
from .sources import Source, advising, find_column
from .spec import SETS, DataSpec
from .tallies import CellTally

FieldKind = Literal["number", "date", "category", "identifier", "empty"]
GAP = ""  # the level of an empty cell
RARE = 3  # a value or category in fewer of a site's training rows is not named to other ranks

_CELL_ADVICE = (
    "If the column is no feature, name it in data.label or data.drop. If it holds categories, "
    "list it in data.categories."
)
# For training rows only: a model's columns are settled.
COLUMN_ADVICE = {
    "cell-value": _CELL_ADVICE,
    "cell-ambiguous": _CELL_ADVICE,
    "column-missing": "Or list it in data.drop.",
    "column-mismatch": "Or list it in data.drop.",
}

_AT_ONCE = 4096  # rows
_MANY = 20  # distinct values, below which only a name makes an identifier
_RECURS = 10  # rows, in which a word among numbers is no stray
FLAGS = {"no": 0.0, "n": 0.0, "false": 0.0, "0": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0, "1": 1.0}
_WORDS = {"number": "numbers", "date": "dates", "category": "text"}
_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|mrn)|id[\W_].*|index|row[\W_]?(?:names?|number|no))|.*[a-z]I[Dd]"
    r"|(?i:.*(?:patient|subj(?:ect)?|participant|respondent|person|customer|client|user|member"
    r"|student|employee|record|sample|case|visit|encounter|account|order|transaction|row)id)"
)
# Other names that end in id may be words, so they mark an identifier only if no value repeats.
_MAYBE_ID_NAME = re.compile(r"(?i).*id(?<!paid|acid|quid|luid|ipid|olid)(?<!bid|oid)")


class Field(Struct, frozen=True):
    """What is made of one column."""

    name: str
    kind: FieldKind
    levels: tuple[str, ...] = ()
    cased: bool = False  # whether Aa and AA are two categories
    day_first: bool | None = None  # of dates like 01/02/2024, if the sites that write them agree

    @property
    def outputs(self) -> list[str]:
        """The names of its encoded columns."""
        if self.kind == "category":
            return [f"{self.name}={x}" if x else f"{self.name} is missing" for x in self.levels]
        return [self.name] if self.kind in ("number", "date") else []

    def places(self, column: Column) -> Integers:
        """Each row's level, or -1 for one that was rare or never seen."""
        known = {_spelling(level, self.cased): place for place, level in enumerate(self.levels)}
        levels, codes = column.categories()
        places = [known.get(_spelling(level, self.cased), -1) for level in (*levels, GAP)]
        found = np.array(places)[codes]
        for place, level in enumerate(self.levels):
            if level != GAP and is_missing(level):  # which the training file declared a value
                found[column.text() == level] = place
        return found

    def marks(self, column: Column) -> Rows:
        """A column for each level, with 1 in the rows that have it."""
        places = self.places(column)
        rows, shape = np.flatnonzero(places >= 0), (len(places), len(self.levels))
        return Rows.of_entries(rows, places[rows], np.ones(len(rows)), shape)


class _Survey(NamedTuple):
    """What one site's training rows show of one column."""

    kind: FieldKind
    filled: int
    levels: tuple[str, ...] = ()  # the categories that are not rare
    identifies: bool = False
    day_first: frozenset[bool] = frozenset()


def agree_on_fields(
    portions: Sequence[Portion], names: Sequence[str] | None, spec: DataSpec, gate: Gate
) -> tuple[Field, ...]:
    """Of the columns of these `names`, from the training rows of each site."""
    with gate.together(), phase("preparing", "surveying the columns"):
        own = [site for x in portions for site in _survey_sites(x, names, spec, gate.min_rows)]

    def decide(told: Sequence[tuple[str, Sequence[_Survey]]]) -> tuple[Field, ...]:
        fields = tuple(
            _agreed(x.name or f"column {x.position}", [(site, row[at]) for site, row in told])
            for at, x in enumerate(portions[0].head.columns)
        )
        if not any(field.outputs for field in fields):
            raise InputError(
                f"{spec.title} has no column to learn from: each is empty, an identifier or free "
                "text.",
                "Name those to use in data.features.",
                code="features-missing",
            )
        return fields

    name = "column kinds and categories"
    return portions[0].readers.from_root(
        name, lambda: gate.from_root(name, partial(decide, gate.summaries_to_root(name, own)))
    )


def encode_fields(fields: Sequence[Field], columns: Sequence[Column]) -> Rows:
    """A column for each field, with NaN for a gap in a number or a date."""
    blocks, pairs = [], zip(fields, columns, strict=True)
    for are_categories, run in groupby(pairs, lambda pair: pair[0].kind == "category"):
        if are_categories:
            blocks += [field.marks(column) for field, column in run]
        else:
            numbers = [_days(x) if field.kind == "date" else _numbers(x) for field, x in run]
            blocks.append(Rows.from_columns(numbers))
    if len(blocks) == 1:
        return Rows.stack(blocks)
    count = len(blocks[0])
    joined = (
        Rows.beside([block.between(first, min(first + _AT_ONCE, count)) for block in blocks])
        for first in range(0, count or 1, _AT_ONCE)
    )
    return Rows.stack(joined, consume=True)


def serial_columns(portion: Portion) -> list[str]:
    """The titles of the features that, as they are written, only tell its rows apart."""
    tally = CellTally(portion, portion.each(lambda piece: np.zeros(len(piece), np.int8)), 1)
    with advising(COLUMN_ADVICE):
        own = portion.each(lambda piece: [column.numbers() for column in piece.columns])
    columns = enumerate(portion.head.columns)
    return [x.title for at, x in columns if _is_serial(x.name, [y[at] for y in own], tally)[0]]


def _is_serial(name: str, numbers: Sequence[Floats], tally: CellTally) -> Array:
    """For each site, whether these numbers of each piece only tell the rows apart."""
    if tally.count([x[:100] > np.floor(x[:100]) for x in numbers]).all():  # only for speed
        return np.zeros(len(tally.rows), bool)
    named, filled = bool(_ID_NAME.fullmatch(name)), tally.count([~np.isnan(x) for x in numbers])
    is_whole = tally.count([x > np.floor(x) for x in numbers]) == 0
    may: Array = is_whole & (filled >= (3 if named else _MANY))
    if may.any() and not named:
        spans = tally.spans(numbers)
        widest = np.inf if _MAYBE_ID_NAME.fullmatch(name) else 2 * tally.all_rows
        may &= (filled <= spans + 1) & (spans <= widest)
    if not may.any():
        return may
    distinct = tally.distinct(numbers, may)
    many = named & (distinct >= np.maximum(_MANY, 0.1 * filled))
    return np.asarray(may & (many | (distinct == filled)))


def _survey_sites(
    portion: Portion, names: Sequence[str] | None, spec: DataSpec, least: int
) -> list[tuple[str, Sequence[_Survey]]]:
    """On its first reader: each site's title, and its survey of each column."""

    def columns_of(source: Source) -> tuple[Column, ...]:
        return source.in_order(names, "the training data").columns

    head, pieces, categorical = columns_of(portion.head), portion.each(columns_of), []
    with portion.readers.together():
        for key in spec.columns("categories"):
            by_number = (column for column in head if column.position == key)
            column = next(by_number, None) or find_column(portion.head.name, head, str(key))
            if column is None:
                raise InputError(
                    f"{portion.head.name}: data.categories has {key!r}, which is no feature.",
                    code="column-missing",
                )
            categorical.append(column)
    count, slots = len(portion.sites), (np.divmod(x, len(SETS)) for x in portion.slots)
    sites = [np.where(sets == 0, agents * (count > 1), -1) for agents, sets in slots]
    tally, chosen = CellTally(portion, sites, count, by_person=bool(least)), bool(spec.features)
    by_column = [
        _survey(x, [piece[at] for piece in pieces], tally, x in categorical, chosen, least)
        for at, x in enumerate(head)
    ]
    return list(zip(portion.sites, zip(*by_column, strict=True), strict=True))


def _survey(
    column: Column,
    pieces: Sequence[Column],
    tally: CellTally,
    categorical: bool,
    chosen: bool,
    least: int,
) -> list[_Survey]:
    """For each site. A column that the user has `chosen` by name is never an identifier.

    Fewer than `least` filled cells count as none, and so do as few gaps. A category is named only
    if as many people have it, since one who comes often would make their own name common.
    """
    with tally.readers.together():
        gaps = [piece.gaps() for piece in pieces]
    filled = tally.rows - tally.count(gaps)
    filled = np.where(tally.rows - filled < least, tally.rows, filled) * (filled >= max(least, 1))
    if not filled.any():
        return [_Survey("empty", 0)] * len(filled)
    census = column.census() if column.values is None else {}
    kind: FieldKind = "category"
    named = bool(_ID_NAME.fullmatch(column.name))
    identifies, orders = np.zeros(len(filled), bool), frozenset[bool]()
    levels: list[tuple[str, ...]] = [()] * len(filled)
    is_number = _is_flag(census) or (column.kind == "number" and not _is_scale(census))
    if column.kind == "date" and not categorical:
        kind, orders = "date", frozenset(orders_shown(list(census)))
    elif categorical or not is_number:
        found = tally.levels(pieces)
        if not (chosen or categorical):
            identifies = found.distinct >= np.maximum(_MANY, (0.1 if named else 0.5) * filled)
            identifies |= bool(least) and named
        levels = found.common(max(RARE, least), ~identifies)
    elif not chosen and len(census) >= _MANY and named:
        identifies[:] = True  # A few such as 1024-B among numbers are no fault in an id.
    else:
        with tally.readers.together(), advising(COLUMN_ADVICE):
            kind, numbers = "number", list(map(_numbers, pieces))
        if not chosen:
            identifies = _is_serial(column.name, numbers, tally)
    return [
        _Survey(kind, cells, own, is_id, orders) if cells else _Survey("empty", 0)
        for cells, own, is_id in zip(filled.tolist(), levels, identifies.tolist(), strict=True)
    ]


def _agreed(name: str, told: Sequence[tuple[str, _Survey]]) -> Field:
    told = [(site, survey) for site, survey in told if survey.filled]
    surveys = [survey for _, survey in told]
    if not surveys:
        return Field(name, "empty")
    if sum(x.filled if x.identifies else -x.filled for x in surveys) > 0:
        return Field(name, "identifier")
    kind = Counter(x.kind for x in surveys).most_common(1)[0][0]
    usual = next(site for site, survey in told if survey.kind == kind)
    for site, survey in told:
        if survey.kind != kind:
            raise InputError(
                f"the column {name!r} holds {_WORDS[survey.kind]} at {site}, but {_WORDS[kind]} "
                f"at {usual}.",
                "Write it alike at both, or list it in data.categories or data.drop.",
                code="column-mismatch",
            )
    if kind != "category":
        orders = {order for survey in surveys for order in survey.day_first}
        return Field(name, kind, day_first=orders.pop() if len(orders) == 1 else None)
    cased = any(len({level.casefold() for level in x.levels}) < len(x.levels) for x in surveys)
    levels: dict[str, str] = {}
    for level in sorted({level for survey in surveys for level in survey.levels}, reverse=True):
        levels.setdefault(_spelling(level, cased), level.replace("\0", ""))  # HDF5 holds no NUL
    if not levels.keys() - {GAP}:
        return Field(name, "identifier")
    return Field(name, kind, tuple(levels[key] for key in sorted(levels)), cased)


def _is_scale(census: Census) -> bool:
    """A few numbers and words that all recur, as in 0, 1, 2, 3+."""
    words = (rows for cell, rows in census.items() if not is_numeral(cell))
    return len(census) <= _MANY and min(words, default=0) >= _RECURS


def _is_flag(census: Census) -> bool:
    """Whether it holds only yes and no, in any of their spellings."""
    return bool(census) and all(cell.lower() in FLAGS for cell in census)


def _spelling(level: str, cased: bool) -> str:
    """The same for what differs only in how it was saved: 1 and 1.0, or Male and MALE."""
    level = level.replace("\0", "")
    if is_numeral(level) and not level.startswith("0") and abs(value_of(level)) < 1e15:
        return f"{value_of(level):.15g}"
    if level in ("0.0", "0,0"):
        return "0"
    return plain_spelling(level, cased)


def _numbers(column: Column) -> Floats:
    if column.values is not None:
        return column.numbers()
    census = column.census()
    others = [cell for cell in census if cell.lower() not in FLAGS]
    if others and (len(others) == len(census) or any(map(is_numeral, others))):
        return column.numbers()
    levels, codes = column.categories()
    flags = np.array([*(FLAGS.get(level.lower(), np.inf) for level in levels), np.nan])[codes]
    if np.isinf(flags).any():  # Among yes and no, the fault is the word that is neither.
        row = int(np.isinf(flags).argmax())
        raise column.error(
            row,
            f"{quoted(levels[codes[row]])} is not a number, nor yes or no.",
            "Write it as the training rows do, and leave a gap empty.",
            code="cell-value",
        )
    return flags


def _days(column: Column) -> Floats:
    """Since the start of 1970."""
    if column.gaps().all():
        return np.full(len(column.gaps()), np.nan)
    return np.asarray((column.dates() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
