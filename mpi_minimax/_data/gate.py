"""The one way by which anything that derives from a site's rows leaves its rank.

Each message has a short name that says what it is, and the method that sends it fixes its kind.
All ranks call each method together. What travels apart, along the network or into the result,
is shown to the gate first.
"""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError
from .._core.notes import collecting, emit, log, warn
from .._parallel.world import World, by_point, tree_mean
from .messages import MESSAGES, RELEASES, Extent, numbers_in
from .privacy import Privacy

T = TypeVar("T")

_ALL, _SUMMED, _ROOT = "all ranks", "all ranks, in a sum", "rank 0"
_EVERY_SITE = -1


class Entry(NamedTuple):
    """A line of the ledger."""

    what: str
    to: str
    site: int  # or `_EVERY_SITE`


class Gate:
    """Sends sums over sites, a summary for each site, an entry for each row, or an error.

    Attributes
    ----------
    promise : Privacy or None
        What the spec promises the sites. With one, only what `MESSAGES` declares passes, no entry
        for each row does, and an error is told only to the rank that met it.
    min_rows : int
        The fewest rows of a site that a statistic may rest on: 0 with no promise.
    extent : Extent
        What the limits of messages follow from.
    counts : bool
        Whether it keeps a ledger.
    rows_are_dropped : bool
        Until they are, a differential promise admits only `RELEASES`.
    """

    def __init__(self, world: World, promise: Privacy | None = None) -> None:
        self._world, self.promise = world, promise
        if promise:
            world.is_discreet = True
        self.min_rows = (promise and promise.min_rows) or 0
        self.is_root, self.rank, self.ranks = world.is_root, world.rank, world.size
        self.ranks_on_node = world.ranks_on_node
        self.extent, self.counts = Extent(), promise is not None
        self.rows_are_dropped = False
        self._ledger: dict[Entry, float] = {}

    def alone(self) -> "Gate":
        """For one rank to stand in for all sites, under the same promise and ledger."""
        gate = copy.copy(self)
        gate._world, gate.is_root, gate.rank, gate.ranks = World(), True, 0, 1
        return gate

    def for_public_rows(self) -> "Gate":
        """With no promise, and no ledger."""
        return Gate(self._world)

    def block(self, agents: int, rank: int | None = None) -> range:
        """The agents of this rank, or of another. It sends nothing."""
        return self._world.block(agents, rank)

    # Sums over sites, which all ranks learn.

    def sum(self, name: str, values: Sequence[float] | Floats) -> Floats:
        """In any order: for whole numbers, and never for what feeds the iterates."""
        return self._admit(name, _SUMMED, values).sum(values)

    def max(self, name: str, values: Sequence[float] | Floats) -> Floats:
        return self._admit(name, _ALL, values).max(values)

    def running_sum(self, name: str, start: Floats, add: Callable[[Floats], object]) -> Floats:
        """Each rank in turn adds to the total in place, so that any layout gets the same bits."""
        return self._admit(name, _SUMMED, start).relay(start, add)

    def masked_sum(self, name: str, own: Integers) -> Integers:
        """The total on rank 0, and zeros elsewhere. No rank sees a part of it.

        The running total starts from random numbers that only rank 0 knows.
        """
        world = self._admit(name, "rank 0, in a masked sum", own)
        if world.size == 1:
            return own
        words, after = own.astype(np.uint64), (world.rank + 1) % world.size
        if not world.is_root:
            world.send(world.receive(world.rank - 1) + words, after)
            return np.zeros_like(own)
        mask = np.frombuffer(os.urandom(words.nbytes), np.uint64).reshape(own.shape)
        world.send(mask + words, after)
        return np.asarray(world.receive(world.size - 1) - mask).astype(own.dtype)

    def mean(self, name: str, parts: Floats, agents: int) -> Floats:
        """(points, this rank's agents, n) to (points, n), with the same bits on any layout."""
        return tree_mean(self._admit_points(name, _SUMMED, parts), parts, agents)

    def running_mean(self, name: str, parts: Floats, agents: int) -> Floats:
        """Like `mean`, but summed in agent order and not up a tree."""
        return self._admit_points(name, _SUMMED, parts).mean_over_agents(parts, agents)

    # A summary for each site. A rank gives those of its own sites, and they arrive in order.

    def summaries(self, name: str, own: Sequence[T]) -> list[T]:
        """To all ranks."""
        return list(chain.from_iterable(self._admit_each(name, _ALL, own).allgather(own)))

    def summaries_to_root(self, name: str, own: Sequence[T]) -> list[T]:
        """The other ranks get an empty list."""
        return list(chain.from_iterable(self._admit_each(name, _ROOT, own).gather(own)))

    def numbers(self, name: str, own: Floats) -> Floats:
        """`summaries` for a few numbers, fast enough for every round."""
        if self.counts:
            self._admit_each(name, _ALL, np.array_split(own, len(self._sites)))
        return self._world.allgatherv(own)

    def from_root(self, name: str, work: Callable[[], T]) -> T:
        """What rank 0 alone works out from summaries, or from a source that only it reads."""

        def admitted() -> T:
            value = work()
            self._admit(name, _ALL, value, site=0)
            return value

        return self._world.on_root(admitted)

    def from_root_for_sites(self, name: str, parts: Sequence[Floats]) -> Floats:
        """`summaries`, where rank 0 has the rows of all sites."""

        def admitted() -> Floats:
            for site, part in enumerate(parts):
                self._admit(name, _ALL, part, site=site)
            return np.array(parts)

        return self._world.on_root(admitted)

    # An entry for each row.

    def rows(self, name: str, own: Array) -> Array:
        """Every rank's entries, end to end, to all ranks."""
        return self._admit_rows(name, _ALL, own.size).allgatherv(own)

    def rows_to_root(self, name: str, own: Array) -> Array:
        """The other ranks get no entries."""
        return np.concatenate([own[:0], *self._admit_rows(name, _ROOT, own.size).gather(own)])

    def rows_by_point(self, name: str, own: Floats) -> Floats:
        """From (points, this rank's rows) to (this rank's block of points, all rows)."""
        return by_point(self._admit_rows(name, _ALL, own.size), own)

    def exchange(self, name: str, parts: Mapping[int, T]) -> list[T]:
        """Each part goes to the rank that it is under. Returns those that came, in rank order."""
        count = numbers_in(list(parts.values())) if self.counts else 0
        return self._admit_rows(name, "another rank", count).exchange(parts)

    def merge(self, name: str, values: Floats, kind: Literal["site", "row"]) -> Floats:
        """Of arrays with an entry for each site or row, which is zero on all ranks but its own."""
        if kind == "row":
            return self._admit_rows(name, _ALL, values.size).sum(values)
        return self._admit(name, _ALL, values).sum(values)

    def hand_round(self, name: str, items: Callable[[], Iterable[T]]) -> list[T]:
        """Rank 0 makes pieces of a file, one at a time, and they go to the ranks in turn."""
        return self._admit_rows(name, "another rank", 0).hand_round(items)

    def deal(self, name: str, parts: Mapping[int, T]) -> list[T]:
        """`exchange`, for each agent's own rows of a source that the agents share."""
        for rank, part in parts.items():
            if rank != self.rank:
                self._admit(name, "each agent's rank", part, site=0)
        return self._world.exchange(parts)

    # What travels apart. These are no collectives.

    def show_links(self, numbers: Floats) -> None:
        """What each of this rank's sites has sent along the network."""
        for site, count in zip(self._sites, numbers.tolist(), strict=True):
            self._enter(Entry("method's messages", "neighbours", site), count)

    def show_iterates(self, iterates: Floats) -> None:
        """(rounds, this rank's agents, coordinates), on their way into the result."""
        self._admit_points("iterates", "the result", iterates)

    def show_state(self, state: Mapping[str, Floats], saved: bool) -> None:
        """Arrays that are checkpointed, now if `saved`. A promise allows a row for each agent."""
        if not self.counts:
            return
        for name, array in state.items():
            if len(array) != len(self._sites):
                self._admit_rows(f"/state/{name}", "the result", array.size * saved)
            else:
                self._admit("checkpoint", "the result", array[0], int(saved))

    # Errors and notes, which may quote a cell.

    def together(self) -> AbstractContextManager[None]:
        """For work on this rank's rows. If it fails on any rank, all raise an error."""
        return self._world.together()

    @contextmanager
    def alike(self) -> Iterator[None]:
        """For work that needs the other ranks, and that finds any fault in the input on all."""
        try:
            yield
        except InputError:
            with self.together():
                raise

    @contextmanager
    def at_site(self) -> Iterator[None]:
        """`together`, for work whose notes may quote a cell. A promise keeps those at the site."""
        with self.together(), collecting(hold=True) as notes:
            yield
        if not self.promise:
            for note in self.summaries_to_root("notes", notes):
                emit(note)
            return
        for note in notes:  # past those who collect notes for the result
            log.log(note.level, note.text, extra={"code": note.code})
        doubts = any(note.level >= logging.WARNING for note in notes)
        if any(self.summaries_to_root("sites with notes", [doubts] * len(self._sites))):
            warn(
                "site-note",
                "a site has a doubt about its rows. That note may quote a cell, so only the site's "
                "own rank printed it.",
            )

    # The ledger

    def sent(self) -> dict[tuple[str, str], Integers]:
        """On rank 0: the numbers that each site has sent so far, by what they are and to whom.

        They are counted as if each site had a rank of its own.
        """
        sent: dict[tuple[str, str], Floats] = {}
        for rank, ledger in enumerate(self._world.gather(self._ledger)):
            for (what, to, site), count in ledger.items():
                by_site = sent.setdefault((what, to), np.zeros(self.extent.sites))
                if site != _EVERY_SITE:
                    by_site[site] += count
                elif rank == 0:
                    by_site += count
        return {key: counts.round().astype(np.int64) for key, counts in sent.items()}

    @property
    def _sites(self) -> range:
        return self._world.block(max(self.extent.sites, self.ranks))

    def _enter(self, entry: Entry, count: float) -> None:
        if count:
            self._ledger[entry] = self._ledger.get(entry, 0) + count

    def _admit(
        self, name: str, to: str, value: object, times: int = 1, site: int = _EVERY_SITE
    ) -> World:
        """Every message passes here before it leaves. `value` is one site's part of it."""
        if self.counts:
            self._enter(Entry(name, to, site), times * self._checked(name, value))
        return self._world

    def _admit_points(self, name: str, to: str, parts: Floats) -> World:
        return self._admit(name, to, parts[:1, 0], len(parts))

    def _admit_each(self, name: str, to: str, own: Sequence[object]) -> World:
        if self.counts:
            sites = self._sites
            for at, value in enumerate(own):
                self._admit(name, to, value, site=sites[at * len(sites) // len(own)])
        return self._world

    def _admit_rows(self, name: str, to: str, count: int) -> World:
        if self.promise:
            raise self._refusal(name, "it has an entry for each row")
        if self.counts:
            for site in self._sites:
                entry = Entry(name, f"{to}, row by row", site)
                self._enter(entry, count / len(self._sites))
        return self._world

    def _checked(self, name: str, value: object) -> int:
        """How many numbers it has, if it is what `MESSAGES` says or nothing is promised."""
        if not self.promise:
            try:
                return numbers_in(value)
            except TypeError:
                return 1
        if name not in MESSAGES:
            raise self._refusal(name, "it is not among the messages that may leave a site")
        assert self.promise
        if self.promise.is_differential and not (self.rows_are_dropped or name in RELEASES):
            raise self._refusal(name, "it has no noise")
        limit = MESSAGES[name].limit
        try:
            count = numbers_in(value, plain=limit is None)
        except TypeError as error:
            raise self._refusal(name, f"it may hold no {error}") from None
        if limit and count > (most := limit(self.extent)):
            raise self._refusal(name, f"it has more than the {most:,.0f} numbers that it may")
        return count

    def _refusal(self, name: str, reason: str) -> InputError:
        assert self.promise
        fact = f"privacy: {self.promise.kind} does not let this run send {name!r}: {reason}."
        return InputError(fact, code="privacy-refused")
