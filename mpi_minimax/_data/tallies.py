"""Counting a column's cells by site, where the rows lie on several ranks.

Equal cells meet on the rank that their hash picks, so no rank holds all that a column has.
"""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Floats, Integers
from .._io import Column
from .gate import Gate
from .portions import Portion

_PRIME = 1_000_003  # which spreads numbers that are all multiples of ten


class Levels(NamedTuple):
    """This rank's share of the pairs of a site and a category. A gap is the empty one."""

    names: Array
    sites: Integers
    people: Array  # how many of the site's have the category
    distinct: Integers  # the categories of each site, on all ranks
    readers: Gate

    def common(self, least: int, wanted: Array) -> list[tuple[str, ...]]:
        """On the first reader: those that so many people have, at each site that is `wanted`."""
        told = (self.people >= least) & wanted[self.sites]
        own = list(zip(self.sites[told].tolist(), self.names[told], strict=True))
        found: list[list[str]] = [[] for _ in wanted]
        for site, name in sorted(self.readers.summaries_to_root("categories", own)):
            found[site].append(name)
        return list(map(tuple, found))


class CellTally:
    """All readers of the portion call each method together, with an item for each of their pieces.

    Parameters
    ----------
    sites
        For each row of each piece, a number below `count`, or -1 if it does not count.
    by_person
        Whether rows with one id are one person. Otherwise each row is.
    """

    def __init__(
        self, portion: Portion, sites: Sequence[Array], count: int, by_person: bool = False
    ) -> None:
        self._portion, self._sites, self._count = portion, sites, count
        self._by_person = by_person and portion.head.id is not None
        self.readers, self.all_rows = portion.readers, portion.rows
        self.rows = self._total(_joined(sites))

    def count(self, masks: Sequence[Array]) -> Integers:
        """A mask may stop short of its piece's end."""
        pairs = zip(self._sites, masks, strict=True)
        return self._total(_joined([sites[: len(mask)][mask] for sites, mask in pairs]))

    def spans(self, numbers: Sequence[Floats]) -> Floats:
        """From the least to the greatest."""
        ends = np.full((2, self._count + 1), -np.inf)
        for sites, own in zip(self._sites, numbers, strict=True):
            given = ~np.isnan(own)
            np.maximum.at(ends[0], sites[given], own[given])
            np.maximum.at(ends[1], sites[given], -own[given])
        return np.asarray(
            self.readers.max("largest values", ends[:, :-1].ravel()).reshape(2, -1).sum(0)
        )

    def distinct(self, numbers: Sequence[Floats], wanted: Array) -> Integers:
        """How many whole numbers each site has, if it is `wanted`."""
        values, sites = _joined(numbers), _joined(self._sites)
        kept = np.append(wanted, False)[sites] & ~np.isnan(values)
        values, sites = self._met(values[kept] % _PRIME, values[kept], sites[kept])
        order = np.lexsort((values, sites))
        values, sites, is_new = values[order], sites[order], np.ones(len(order), bool)
        is_new[1:] = (values[1:] != values[:-1]) | (sites[1:] != sites[:-1])
        return self._total(sites[is_new])

    def levels(self, pieces: Sequence[Column]) -> Levels:
        own = []
        with self.readers.together():
            for at, (column, sites) in enumerate(zip(pieces, self._sites, strict=True)):
                levels, codes = column.categories()
                pairs = ((codes.astype(np.int64) + 1) * self._count + sites)[sites >= 0]
                if self._by_person:
                    who = self._people[at][sites >= 0]
                else:
                    pairs, who = np.unique(pairs, return_counts=True)
                names = np.array(["", *levels], object)[pairs // self._count]
                own.append((names, pairs % self._count, who))
        names, sites, who = (_joined([piece[at] for piece in own]) for at in range(3))
        hashes = [zlib.crc32(name.encode()) for name in names] if self.readers.ranks > 1 else []
        names, sites, who = self._met(np.array(hashes), names, sites, who)
        pairs = _numbered(names) * self._count + sites
        _, firsts, pairs = np.unique(pairs, return_index=True, return_inverse=True)
        if self._by_person:
            people = np.bincount(np.unique(pairs * len(who) + _numbered(who)) // len(who))
        else:
            people = np.bincount(pairs, who)
        names, sites = names[firsts], sites[firsts]
        return Levels(names, sites, people, self._total(sites[names != ""]), self.readers)

    @cached_property
    def _people(self) -> list[Array]:
        """Of each row: its id or, where that is missing, its number."""
        found = []
        for first, piece in self._portion.pieces.items():
            assert piece.id
            numbers = np.arange(first, first + len(piece)).astype(object)
            found.append(np.where(piece.id.categories()[1] < 0, numbers, piece.id.text()))
        return found

    def _total(self, sites: Array) -> Integers:
        own = np.bincount(sites.astype(np.int64) + 1, minlength=self._count + 1)[1:]
        return self.readers.sum("row counts", own.astype(float)).astype(np.int64)

    def _met(self, hashes: Array, *entries: Array) -> Sequence[Array]:
        if (count := self.readers.ranks) == 1:
            return entries
        ranks = (hashes % count).astype(np.min_scalar_type(count))
        ends = np.bincount(ranks, minlength=count).cumsum()[:-1]
        chosen = enumerate(np.split(np.argsort(ranks, kind="stable"), ends))
        came = self.readers.exchange("cells", {x: [y[at] for y in entries] for x, at in chosen})
        return list(map(np.concatenate, zip(*came, strict=True)))


def _joined(parts: Sequence[Array]) -> Array:
    return np.concatenate(parts) if parts else np.empty(0, np.int64)


def _numbered(names: Array) -> Integers:
    numbers: dict[object, int] = {}
    return np.fromiter((numbers.setdefault(x, len(numbers)) for x in names), np.int64, len(names))
