"""Which rows travel between which ranks, and the fused engine's exchange on a plain network."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Floats, Integers, offsets
from .._kernels.linear import WeightedSum
from .._parallel.world import RowCounts, World

PIECE_BYTES = 2**19  # of a vector that travels in pieces, so that they stay in the cache
_PLANNED_LINKS = 2**16  # in the plans that are remembered. A few links have few plans in all.

Places = tuple[Sequence[int], Sequence[int]]  # in a stack: the vectors to mix, and the results


class Side(NamedTuple):
    """The links into a block of agents, or out of it, by their own end and then the other.

    Weights have a row for each graph of a sequence. Receivers choose `pull`, which keeps an
    agreed value, and senders choose `push`, which keeps the sum over agents.
    """

    owners: Integers  # rows within the block
    neighbours: Integers
    pull: Floats
    push: Floats


class Neighbourhood(NamedTuple):
    """What a block of agents knows of the network."""

    total_agents: int
    agents: range
    inward: Side
    outward: Side
    whole_graph: tuple[Integers, Integers] | None  # starts and neighbours, for matchings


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

        arrives = rank_of(inward.neighbours) != world.rank  # for each inward link
        received, self._inbox_rows = np.unique(inward.neighbours[arrives], return_inverse=True)
        self.agents = np.concatenate([np.arange(block.start, block.stop), received])
        self.starts = offsets(np.bincount(inward.owners, minlength=own))
        self.slots = inward.neighbours - block.start
        self.slots[arrives] = own + self._inbox_rows

        ranks = rank_of(outward.neighbours)
        leaves = ranks != world.rank  # for each outward link
        parcels = (ranks * own + outward.owners)[leaves]
        parcels, self._outbox_rows = np.unique(parcels, return_inverse=True)
        sent_to, self.sent = np.divmod(parcels, own)
        self._crossing = np.flatnonzero(np.concatenate([arrives, leaves]))
        self._plan = lru_cache(_PLANNED_LINKS // (len(self._crossing) + 1))(self._new_plan)

        destinations, self._destination_of = np.unique(sent_to, return_inverse=True)
        sources, self._source_of = np.unique(rank_of(received), return_inverse=True)
        self.counts: RowCounts = None
        if world.size != around.total_agents:
            self.counts = np.bincount(self._destination_of), np.bincount(self._source_of)
        self.is_one_host = world.size > 1 and len(set(world.hosts)) == 1  # of several ranks
        self.peers = world.peers(sources, destinations)

    def adder(
        self, weights: Floats, stack: Floats, places: Places, width: int, packs: bool = True
    ) -> WeightedSum:
        """With an inbox for that many coordinates, and an outbox if it `packs`."""
        sent, heard = self.sent if packs else self.sent[:0], len(self.agents) - self.own
        sources, targets = map(np.array, places)
        table = self.starts, self.slots, weights
        return WeightedSum(stack, sources, targets, *table, sent, heard, width)

    def exchange_some(self, outbox: Array, inbox: Array, up: Array) -> None:
        """Carries only the rows that the links need which are `up`: inward, and then outward."""
        if len(inbox):
            sent, wanted, counts = self._plan(up.take(self._crossing).tobytes())
            arrived = np.empty((len(wanted), inbox.shape[1]), inbox.dtype)
            self.peers.exchange(outbox.take(sent, 0), arrived, counts)
            inbox[wanted] = arrived

    def _new_plan(self, crossing: bytes) -> tuple[Integers, Integers, RowCounts]:
        """The rows of the outbox and of the inbox, if those links between ranks are up."""
        inward, outward = np.split(np.frombuffer(crossing, bool), [len(self._inbox_rows)])
        sent, wanted = np.unique(self._outbox_rows[outward]), np.unique(self._inbox_rows[inward])
        counts = (
            np.bincount(self._destination_of[sent], minlength=self._destination_of[-1] + 1),
            np.bincount(self._source_of[wanted], minlength=self._source_of[-1] + 1),
        )
        return sent, wanted, counts


class Mixer:
    """Sets some vectors of a stack, the targets, to W times others, in one exchange.

    After `start` and `wait`, `add_up(low, high)` puts those coordinates of the results at the start
    of the targets. Until then, those of the sources must not change.
    """

    def __init__(self, halo: Halo, weights: Floats, stack: Floats, places: Places) -> None:
        # A rank's only agent sends its vectors straight from the stack, if they lie together.
        sources = places[0]
        in_place = halo.counts is None and bool((np.diff(sources) == 1).all())
        self._sum = halo.adder(weights, stack, places, stack.shape[2], packs=not in_place)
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
        places: Places,
        spent: Callable[[float], None],
    ) -> None:
        """`spent` is told the seconds of each piece's exchange."""
        self._dim, self._width = stack.shape[2], PIECE_BYTES // stack.itemsize
        self._spent, self._arrived = spent, 0
        self._carriers = {}
        for width in dict.fromkeys([self._width, self._dim % self._width or self._width]):
            adder = halo.adder(weights, stack, places, width)
            channel = halo.peers.channel(adder.outbox, adder.inbox, halo.counts)
            self._carriers[width] = adder, channel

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
