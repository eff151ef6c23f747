"""The one way by which anything that derives from a site's rows leaves its rank.

Each message has a short name that says what it is, and the method that sends it fixes its kind.
All ranks call each method together. Only the method's own messages, along the network, go apart.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Literal, TypeVar

import numpy as np

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError
from .._parallel.world import World, by_point, tree_mean
from .privacy import Privacy

T = TypeVar("T")
Disclosure = Literal["sum", "site", "row", "error"]


class Gate:
    """Sends sums over sites, a summary for each site, an entry for each row, or an error.

    Attributes
    ----------
    promise : Privacy or None
        What the spec promises the sites. With one, no entry for each row passes.
    min_rows : int
        The fewest rows of a site that a statistic may rest on: 0 with no promise.
    sent : dict
        The kind of each message that has passed, by its name.
    """

    def __init__(self, world: World, promise: Privacy | None = None) -> None:
        self._world, self.promise = world, promise
        self.min_rows = (promise and promise.min_rows) or 0
        self.is_root, self.ranks = world.is_root, world.size
        self.ranks_on_node = world.ranks_on_node
        self.sent: dict[str, Disclosure] = {}

    def block(self, agents: int, rank: int | None = None) -> range:
        """The agents of this rank, or of another. It sends nothing."""
        return self._world.block(agents, rank)

    def _admit(self, name: str, kind: Disclosure) -> World:
        """Every message passes here before it leaves."""
        if self.promise and kind == "row":
            raise InputError(
                f"this run would send {name}, with an entry for each row, which privacy: "
                f"{self.promise.kind} forbids.",
                code="privacy-refused",
            )
        self.sent[name] = kind
        return self._world

    # Sums over sites, which all ranks learn.

    def sum(self, name: str, values: Sequence[float] | Floats) -> Floats:
        """In any order: for whole numbers, and never for what feeds the iterates."""
        return self._admit(name, "sum").sum(values)

    def max(self, name: str, values: Sequence[float] | Floats) -> Floats:
        return self._admit(name, "sum").max(values)

    def running_sum(self, name: str, start: Floats, add: Callable[[Floats], object]) -> Floats:
        """Each rank in turn adds to the total in place, so that any layout gets the same bits."""
        return self._admit(name, "sum").relay(start, add)

    def masked_sum(self, name: str, own: Integers) -> Integers:
        """The total on rank 0, and zeros elsewhere. No rank sees a part of it.

        The running total starts from random numbers that only rank 0 knows.
        """
        world = self._admit(name, "sum")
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
        return tree_mean(self._admit(name, "sum"), parts, agents)

    def running_mean(self, name: str, parts: Floats, agents: int) -> Floats:
        """Like `mean`, but summed in agent order and not up a tree."""
        return self._admit(name, "sum").mean_over_agents(parts, agents)

    # A summary for each site. A rank gives those of its own sites, and they arrive in order.

    def summaries(self, name: str, own: Sequence[T]) -> list[T]:
        """To all ranks."""
        return [x for rank in self._admit(name, "site").allgather(own) for x in rank]

    def summaries_to_root(self, name: str, own: Sequence[T]) -> list[T]:
        """The other ranks get an empty list."""
        return [x for rank in self._admit(name, "site").gather(own) for x in rank]

    def numbers(self, name: str, own: Floats) -> Floats:
        """`summaries` for a few numbers, fast enough for every round."""
        return self._admit(name, "site").allgatherv(own)

    def from_root(self, name: str, work: Callable[[], T]) -> T:
        """What rank 0 alone works out from summaries, or from a source that only it reads."""
        return self._admit(name, "site").on_root(work)

    # An entry for each row.

    def rows(self, name: str, own: Array) -> Array:
        """Every rank's entries, end to end, to all ranks."""
        return self._admit(name, "row").allgatherv(own)

    def rows_to_root(self, name: str, own: Array) -> Array:
        """The other ranks get no entries."""
        return np.concatenate([own[:0], *self._admit(name, "row").gather(own)])

    def rows_by_point(self, name: str, own: Floats) -> Floats:
        """From (points, this rank's rows) to (this rank's block of points, all rows)."""
        return by_point(self._admit(name, "row"), own)

    def deal(self, name: str, parts: Callable[[], Iterable[T]]) -> T:
        """Rank 0 makes each rank's rows of a source that the agents share, one rank at a time."""
        return self._admit(name, "site").scatter(parts)

    def merge(self, name: str, values: Floats, kind: Literal["site", "row"]) -> Floats:
        """Of arrays with an entry for each site or row, which is zero on all ranks but its own."""
        return self._admit(name, kind).sum(values)

    # An error, which may quote a cell.

    def together(self) -> AbstractContextManager[None]:
        """For work on this rank's rows. If it fails on any rank, all raise the same error."""
        return self._admit("error", "error").together()
