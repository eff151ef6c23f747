"""What `prepare` makes of each column of a table: a number, days, categories or nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError
from .._io import Column
from .._io.cells import is_missing, is_numeral, orders_shown, value_of
from .._io.rows import Rows
from .._io.source import quoted
from .gate import Gate
from .labels import plain_spelling
from .sites import SiteRows
from .sources import advising, find_column
from .spec import DataSpec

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


@dataclass(frozen=True)
class Field:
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


def agree_on_fields(sites: Sequence[SiteRows], spec: DataSpec, gate: Gate) -> tuple[Field, ...]:
    with gate.together():
        own = [(site.title, _survey_site(site, spec, gate.min_rows)) for site in sites]
    told = gate.summaries_to_root("column kinds and categories", own)

    def decide() -> tuple[Field, ...]:
        fields = tuple(
            _agreed(x.name or f"column {x.position}", [(site, row[at]) for site, row in told])
            for at, x in enumerate(sites[0].source.columns)
        )
        if not any(field.outputs for field in fields):
            raise InputError(
                f"{spec.title} has no column to learn from: each is empty, an identifier or free "
                "text.",
                "Name those to use in data.features.",
                code="features-missing",
            )
        return fields

    return gate.from_root("column kinds and categories", decide)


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


def is_serial(name: str, values: Floats, rows: int) -> bool:
    """Whether these numbers, from a table of that many rows, only tell its rows apart."""
    named = _is_named_like_id(name)
    if len(values) < (3 if named else _MANY) or (values[:100] % 1).any():
        return False
    if not (named or _MAYBE_ID_NAME.fullmatch(name) or np.ptp(values) <= 2 * rows):
        return False
    distinct = len(np.unique(values))
    many = named and distinct >= max(_MANY, 0.1 * len(values))
    return not (values % 1).any() and (many or distinct == len(values))


def _survey_site(site: SiteRows, spec: DataSpec, least: int) -> list[_Survey]:
    source, categorical = site.source, []
    for key in spec.columns("categories"):
        by_number = (column for column in source.columns if column.position == key)
        column = next(by_number, None) or find_column(source.name, source.columns, str(key))
        if column is None:
            raise InputError(
                f"{source.name}: data.categories has {key!r}, which is no feature.",
                code="column-missing",
            )
        categorical.append(column)
    rows, chosen = site.sets["train"], bool(spec.features)
    people = _people(source.id, rows) if least and source.id else None
    with advising(COLUMN_ADVICE):
        return [_survey(x, rows, x in categorical, chosen, least, people) for x in source.columns]


def _people(ids: Column, rows: Integers) -> Integers | None:
    """A number for each row, the same for rows with one id. None if no id repeats."""
    people = ids.categories()[1][rows].astype(np.int64)
    people = np.where(people < 0, -1 - rows, people)
    distinct, people = np.unique(people, return_inverse=True)
    return people if len(distinct) < len(rows) else None


def _survey(
    column: Column,
    rows: Integers,
    categorical: bool,
    chosen: bool,
    least: int,
    people: Integers | None,
) -> _Survey:
    """A column that the user has `chosen` by name is never an identifier.

    Fewer than `least` filled cells count as none, and so do as few gaps. A category is named only
    if as many `people` have it, since one who comes often would make their own name common.
    """
    filled = int((~column.gaps()[rows]).sum())
    if filled < max(least, 1):
        return _Survey("empty", 0)
    if len(rows) - filled < least:
        filled = len(rows)
    if column.kind == "date" and not categorical:
        orders = orders_shown(column.categories()[0]) if column.values is None else set()
        return _Survey("date", filled, day_first=frozenset(orders))
    if not categorical and (
        _is_flag(column) or (column.kind == "number" and not _is_scale(column))
    ):
        if not chosen and _is_coded_id(column):
            return _Survey("category", filled, identifies=True)
        numbers = _numbers(column)
        own = numbers[rows][~np.isnan(numbers[rows])]
        identifies = not chosen and is_serial(column.name, own, len(numbers))
        return _Survey("number", filled, identifies=identifies)
    levels, codes = column.categories()
    counts = np.bincount(codes[rows] + 1, minlength=len(levels) + 1)
    share = 0.1 if _is_named_like_id(column.name) else 0.5
    many = np.count_nonzero(counts[1:]) >= max(_MANY, share * filled)
    if not (chosen or categorical) and (many or (least and _is_named_like_id(column.name))):
        return _Survey("category", filled, identifies=True)
    if people is not None:
        pairs = np.unique(people * len(counts) + codes[rows] + 1)
        counts = np.bincount(pairs % len(counts), minlength=len(counts))
    names, common = (GAP, *levels), np.flatnonzero(counts >= max(RARE, least))
    return _Survey("category", filled, tuple(names[at] for at in common))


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


def _is_named_like_id(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def _is_coded_id(column: Column) -> bool:
    """Numbers with a few such as 1024-B among them, which is no fault in an identifier."""
    if column.values is not None or not _is_named_like_id(column.name):
        return False
    return len(column.categories()[0]) >= _MANY


def _is_scale(column: Column) -> bool:
    """A few numbers and words that all recur, as in 0, 1, 2, 3+."""
    if column.values is not None or len(column.categories()[0]) > _MANY:
        return False
    levels, codes = column.categories()
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    words = [count for level, count in zip(levels, counts, strict=True) if not is_numeral(level)]
    return min(words, default=0) >= _RECURS


def _is_flag(column: Column) -> bool:
    """Whether it holds only yes and no, in any of their spellings."""
    return column.values is None and all(x.lower() in FLAGS for x in column.categories()[0])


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
    levels, codes = column.categories()
    others = [at for at, level in enumerate(levels) if level.lower() not in FLAGS]
    if not others:
        return np.array([*(FLAGS[level.lower()] for level in levels), np.nan])[codes]
    # Among yes and no, the fault is the word that is neither.
    if len(others) < len(levels) and not any(is_numeral(levels[at]) for at in others):
        row = int(np.isin(codes, others).argmax())
        raise column.error(
            row,
            f"{quoted(levels[codes[row]])} is not a number, nor yes or no.",
            "Write it as the training rows do, and leave a gap empty.",
            code="cell-value",
        )
    return column.numbers()


def _days(column: Column) -> Floats:
    """Since the start of 1970."""
    if column.gaps().all():
        return np.full(len(column.gaps()), np.nan)
    return np.asarray((column.dates() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
