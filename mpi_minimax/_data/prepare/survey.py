"""Agreeing on each column's encoding, from summaries of every site's training rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Integers
from ..._core.errors import InputError, listed
from ..._io import Column
from ..._io.cells import is_numeral, orders_shown
from ..screening.gap_codes import RARE
from ..serial import MANY, is_named_like_id, is_serial
from .encoding import GAP, Field, Kind, is_flag, numbers_in, spelling

_RECURS = 10
_WORDS = {"number": "numbers", "date": "dates", "category": "text"}


class Summary(NamedTuple):
    """All that one site tells the others about one column."""

    kind: Kind
    filled: int
    levels: dict[str, int]  # the categories that are not rare, and how many rows have each
    identifies: bool = False
    day_first: frozenset[bool] = frozenset()


def summarize(column: Column, rows: Integers, categorical: bool, chosen: bool) -> Summary:
    """A column that the user has `chosen` by name is never an identifier."""
    filled = int((~column.gaps()[rows]).sum())
    if not filled:
        return Summary("empty", 0, {})
    if column.kind == "date" and not categorical:
        orders = orders_shown(column.categories()[0]) if column.values is None else set()
        return Summary("date", filled, {}, day_first=frozenset(orders))
    if not categorical and (is_flag(column) or (column.kind == "number" and not _is_scale(column))):
        if not chosen and column.values is None and _is_coded_id(column):
            return Summary("category", filled, {}, identifies=True)
        numbers = numbers_in(column)
        own = numbers[rows][~np.isnan(numbers[rows])]
        identifies = not chosen and is_serial(column.name, own, len(numbers))
        return Summary("number", filled, {}, identifies)
    levels, codes = column.categories()
    counts = np.bincount(codes[rows] + 1, minlength=len(levels) + 1)
    distinct = np.count_nonzero(counts[1:])
    share = 0.1 if is_named_like_id(column.name) else 0.5
    if not (chosen or categorical) and distinct >= max(MANY, share * filled):
        return Summary("category", filled, {}, identifies=True)
    names = GAP, *levels
    common = {names[at]: int(counts[at]) for at in np.flatnonzero(counts >= RARE)}
    return Summary("category", filled, common)


def agree(name: str, sites: Sequence[str], summaries: Sequence[Summary]) -> Field:
    pairs = [(site, own) for site, own in zip(sites, summaries, strict=True) if own.filled]
    if not pairs:
        return Field(name, "empty")
    if sum(own.filled * (1 if own.identifies else -1) for _, own in pairs) > 0:
        return Field(name, "identifier")
    kind = Counter(own.kind for _, own in pairs).most_common(1)[0][0]
    usual = next(site for site, own in pairs if own.kind == kind)
    for site, own in pairs:
        if own.kind != kind:
            raise InputError(
                f"the column {name!r} holds {_WORDS[own.kind]} at {site}, but {_WORDS[kind]} at "
                f"{usual}. Write it alike at both, or list it in data.categories or data.drop."
            )
    if kind != "category":
        orders = {order for own in summaries for order in own.day_first}
        return Field(name, kind, day_first=orders.pop() if len(orders) == 1 else None)
    cased = any(len({x.casefold() for x in own.levels}) < len(own.levels) for own in summaries)
    levels: dict[str, str] = {}
    for level in sorted({level for own in summaries for level in own.levels}, reverse=True):
        levels.setdefault(spelling(level, cased), level.replace("\0", ""))  # HDF5 holds no NUL
    if not levels.keys() - {GAP}:
        return Field(name, "identifier")
    return Field(name, kind, tuple(levels[key] for key in sorted(levels)), cased)


def mismatches(field: Field, sites: Sequence[str], summaries: Sequence[Summary]) -> Iterator[str]:
    """Signs that a site means something else by this column."""
    if len(sites) < 2 or not field.outputs:
        return
    pairs = list(zip(sites, summaries, strict=True))
    if empty := [site for site, own in pairs if not own.filled]:
        yield f"the column {field.name!r} is empty at {listed(empty)}."
    if field.kind == "category":
        keys = [{spelling(x, field.cased) for x in own.levels} - {GAP} for own in summaries]
        users = Counter(key for own in keys for key in own)
        apart = [
            at for at, own in enumerate(keys) if len(own) > 1 and all(users[x] == 1 for x in own)
        ]
        if apart and (len(apart) < len(sites) or len(sites) == 2):
            site, own = pairs[apart[-1]]
            yield (
                f"{site} shares no category of the column {field.name!r} with another site: it "
                f"has {listed([repr(x) for x in own.levels if x])}. Spell them alike everywhere."
            )


def _is_coded_id(column: Column) -> bool:
    """Numbers with a few such as 1024-B among them, which is no fault in an identifier."""
    return is_named_like_id(column.name) and len(column.categories()[0]) >= MANY


def _is_scale(column: Column) -> bool:
    """A few numbers and words that all recur, as in 0, 1, 2, 3+. Those words are not stray."""
    if column.values is not None or len(column.categories()[0]) > MANY:
        return False
    levels, codes = column.categories()
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    words = [count for level, count in zip(levels, counts, strict=True) if not is_numeral(level)]
    return min(words, default=0) >= _RECURS
