"""Which rows travel between which ranks, and the fused engine's exchange on a plain network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Array, Floats, Integers, offsets
from .._kernels.linear import WeightedSum
from .._parallel.world import RowCounts, World

PIECE_BYTES = 2**19  # of a vector that travels in pieces, so that they stay in the cache


class Side(NamedTuple):
    """The links into a block of agents, or out of it, by their own end and then the other.

    Weights have a row for each graph of a sequence. Receivers choose `pull`, which keeps an
    agreed value, and senders choose `push`, which keeps the sum over agents.
    """

    owners: Integers  # rows within the block
    neighbours: Integers
    pull: Floats
    push: Floats


@dataclass(frozen=True)
class Neighbourhood:
    """What a block of agents knows of the network."""

    total_agents: int
    agents: range
    inward: Side
    outward: Side
    whole_graph: tuple[Integers, Integers] | None = None  # starts and neighbours, for matchings

    @classmethod
    def of(cls, matrix: Any, agents: range) -> Self:
        """From a symmetric W."""
        starts = matrix.indptr[agents.start : agents.stop + 1]
        entries = slice(starts[0], starts[-1])
        owners = np.repeat(np.arange(len(agents)), np.diff(starts))
        neighbours = matrix.indices[entries].astype(np.int64)
        other = neighbours != owners + agents.start
        weights = matrix.data[entries][None, other]
        side = Side(owners[other], neighbours[other], weights, weights)
        return cls(matrix.shape[0], agents, side, side)


class Halo:
    """The rows that a rank shares with others.

    Its table has a row for each of its agents, and then one for each that it hears from.
    """

    def __init__(self, world: World, around: Neighbourhood) -> None:
        block, inward, outward = around.agents, around.inward, around.outward
        self.own = own = len(block)
        boundaries = world.boundaries(around.total_agents)

        def rank_of(agents: Integers) -> Integers:
            return np.searchsorted(boundaries, agents, "right") - 1

        self._arrives = rank_of(inward.neighbours) != world.rank  # for each inward link
        received = np.unique(inward.neighbours[self._arrives])
        self.agents = np.concatenate([np.arange(block.start, block.stop), received])
        self.starts = offsets(np.bincount(inward.owners, minlength=own))
        places = own + np.searchsorted(received, inward.neighbours)
        self.slots = np.where(self._arrives, places, inward.neighbours - block.start)

        ranks = rank_of(outward.neighbours)
        self._leaves = ranks != world.rank  # for each outward link
        parcels, self._outbox_rows = np.unique(
            (ranks * own + outward.owners)[self._leaves], return_inverse=True
        )
        sent_to, self.sent = np.divmod(parcels, own)

        destinations, self._destination_of = np.unique(sent_to, return_inverse=True)
        sources, self._source_of = np.unique(rank_of(received), return_inverse=True)
        self.counts: RowCounts = None
        if world.size != around.total_agents:
            self.counts = np.bincount(self._destination_of), np.bincount(self._source_of)
        self.is_one_host = world.size > 1 and len(set(world.hosts)) == 1  # of several ranks
        self.peers = world.peers(sources, destinations)

    def exchange_some(self, outbox: Array, inbox: Array, inward: Array, outward: Array) -> None:
        """Carries only the rows that the marked links need. The inbox keeps its other rows."""
        if not len(inbox):
            return
        wanted, sent = np.zeros(len(inbox), bool), np.zeros(len(outbox), bool)
        wanted[self.slots[inward & self._arrives] - self.own] = True
        sent[self._outbox_rows[outward[self._leaves]]] = True
        counts = (
            np.bincount(self._destination_of[sent], minlength=self._destination_of[-1] + 1),
            np.bincount(self._source_of[wanted], minlength=self._source_of[-1] + 1),
        )
        arrived = np.empty((np.count_nonzero(wanted), inbox.shape[1]), inbox.dtype)
        self.peers.exchange(outbox[sent], arrived, counts)
        inbox[wanted] = arrived


class Mixer:
    """Sets vectors `targets` of a stack to W times its vectors `sources`, in one exchange.

    After `start` and `wait`, `add_up(low, high)` puts those coordinates of the results at the start
    of the targets. Until then, those of the sources must not change.
    """

    def __init__(
        self,
        halo: Halo,
        weights: Floats,
        stack: Floats,
        sources: Sequence[int],
        targets: Sequence[int],
    ) -> None:
        # A rank's only agent sends its vectors straight from the stack, if they lie together.
        in_place = halo.counts is None and bool((np.diff(sources) == 1).all())
        self._sum = WeightedSum(
            stack,
            np.array(sources),
            np.array(targets),
            halo.starts,
            halo.slots,
            weights,
            halo.sent[:0] if in_place else halo.sent,
            len(halo.agents) - halo.own,
            stack.shape[2],
        )
        self.add_up, inbox = self._sum.add_up, self._sum.inbox
        if in_place:
            self.start, self.wait = halo.peers.broadcast(stack[sources[0] : sources[-1] + 1], inbox)
        else:
            self._send, self.wait = halo.peers.channel(self._sum.outbox, inbox, halo.counts)
            self.start = self._pack_and_send

    def _pack_and_send(self) -> None:
        self._sum.pack()
        self._send()


class PiecewiseMixer:
    """A `Mixer` of wide vectors between ranks of one host, whose `add_up` does the exchange too.

    There an exchange is a copy by the ranks' own cores, and so cannot overlap with a gradient. A
    piece at a time, it needs no room for neighbours' vectors, and is used before it leaves the
    cache. Every round's calls must go through all the coordinates in order.
    """

    def __init__(
        self,
        halo: Halo,
        weights: Floats,
        stack: Floats,
        sources: Sequence[int],
        targets: Sequence[int],
        spent: Callable[[float], None],
    ) -> None:
        """`spent` is told the seconds of each piece's exchange."""
        self._dim, self._width = stack.shape[2], PIECE_BYTES // stack.itemsize
        self._spent, self._arrived = spent, 0
        self._carriers = {}
        for width in dict.fromkeys([self._width, self._dim % self._width or self._width]):
            places = np.array(sources), np.array(targets), halo.starts, halo.slots
            boxes = halo.sent, len(halo.agents) - halo.own, width
            adder = WeightedSum(stack, *places, weights, *boxes)
            self._carriers[width] = (
                adder,
                halo.peers.channel(adder.outbox, adder.inbox, halo.counts),
            )

    def start(self) -> None:
        self._arrived = 0

    def wait(self) -> None:
        pass

    def add_up(self, low: int, high: int) -> None:
        done = low
        while done < high:
            if done == self._arrived:
                self._fetch()
            stop = min(high, self._arrived)
            self._sum.add_up(done, stop, done - low)
            done = stop

    def _fetch(self) -> None:
        began, width = perf_counter(), min(self._width, self._dim - self._arrived)
        self._sum, (start, wait) = self._carriers[width]
        self._sum.pack(self._arrived)
        start()
        wait()
        self._arrived += width
        self._spent(perf_counter() - began)
