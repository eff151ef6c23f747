"""What a rule's `mix` is made of: named messages, and the links that carry them."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .._core.arrays import FLOAT64, Array, Floats, Integers, Precision, offsets
from .._core.errors import InputError
from .._core.limits import require_memory
from .._core.random import Stream
from .._kernels.codecs import Copies
from .._kernels.mixing import Load, Sum, add_growth, key_of, matching, survivors
from .._parallel.world import World
from .codecs import Compressor
from .exchange import PIECE_BYTES, Halo, Mixer, Neighbourhood, PiecewiseMixer, Side
from .spec import NetworkSpec
from .spectrum import Polynomial

_MATCHING, _LINKS, _MESSAGES = range(3)


class Message(NamedTuple):
    """Its name owns whatever the network remembers about it."""

    name: str
    width: int  # numbers for each agent
    keeps_sum: bool = False  # whether the rule relies on its sum over agents, as for a tracker


class Conditions(NamedTuple):
    """All that shapes a mix, beside the graph. The default is one perfect exchange."""

    spec: NetworkSpec = NetworkSpec(None, None, None, None, None, False)
    seed: int = 0
    dim: int = 0
    polynomial: Polynomial = Polynomial()
    checksum: str = ""  # of a user's compressor
    split: int = 0  # where y starts, if x and y are compressed apart
    dtype: Precision = FLOAT64  # of the numbers in a message

    def bytes_for(self, widths: Sequence[int]) -> int:
        """What one link carries to mix messages of those widths."""
        sizes = [self.dtype.itemsize * width for width in widths]
        if self.spec.compression:
            compressor = Compressor(self.spec.compression, self.dtype)
            sizes = [compressor.codec(width, self.dim, self.split).size for width in widths]
        return len(self.polynomial.paces) * sum(sizes)


# From the round and an array (agents, width) for each message, to a new array for each.
Route = Callable[[int, Sequence[Floats]], Sequence[Floats]]
_PERFECT = Conditions()


class _LinkSampler:
    """Both ends of a link make the same draws, from the seed, the turn and the link.

    A turn is a round, or one repeat of its mixes. `advance` rewrites the weights in place.
    """

    def __init__(self, around: Neighbourhood, spec: NetworkSpec, seed: int) -> None:
        self._around, self._spec, self._key = around, spec, Stream.LINKS.key(seed)
        inward, outward = around.inward, around.outward
        self._ends = [side.owners + around.agents.start for side in (inward, outward)]
        self._pairs = [
            self._number(np.minimum(own, side.neighbours), np.maximum(own, side.neighbours))
            for own, side in zip(self._ends, (inward, outward), strict=True)
        ]
        self._arrows = self._number(self._ends[0], inward.neighbours)
        self.varies = bool(spec.changes or spec.link_loss or spec.message_loss)
        self.pull, self.push = inward.pull[0].copy(), inward.push[0].copy()
        self.given_away = self._by_agent(outward, outward.push[0])
        # What the senders' weights bring an agent beyond what its own take away.
        self.surplus = self._by_agent(inward, self.push) - self.given_away
        self.in_use: list[Array] = []  # whether each inward link is, and each outward one
        self.used = len(inward.owners)
        self._turn = -1

    def advance(self, turn: int, call: int) -> None:
        """`call` counts the exchanges within the turn, which lose messages independently."""
        if turn != self._turn:
            self._turn = turn
            self._draw_links(turn)
        if loss := self._spec.message_loss:
            key = key_of(key_of(self._key, _MESSAGES, turn), call, 0)
            self._weigh(self.in_use[0] & survivors(key, self._arrows, loss), 0)

    def _draw_links(self, turn: int) -> None:
        around, sides = self._around, (self._around.inward, self._around.outward)
        graph = turn % len(around.inward.pull)
        used = [side.pull[graph] != 0 for side in sides]
        if around.whole_graph:
            partner = matching(key_of(self._key, _MATCHING, turn), *around.whole_graph)
            used = [
                partner[own] == side.neighbours for own, side in zip(self._ends, sides, strict=True)
            ]
        if loss := self._spec.link_loss:
            key = key_of(self._key, _LINKS, turn)
            for mask, pairs in zip(used, self._pairs, strict=True):
                mask &= survivors(key, pairs, loss)
        self.in_use = used
        self.used = int(np.count_nonzero(used[0]))
        if not self._spec.message_loss:  # whose running totals make up for any silence
            self._weigh(used[0], graph)
            given_away = self._by_agent(around.outward, around.outward.push[graph] * used[1])
            np.subtract(self._by_agent(around.inward, self.push), given_away, out=self.surplus)

    def _weigh(self, heard: Array, graph: int) -> None:
        np.multiply(self._around.inward.pull[graph], heard, out=self.pull)
        np.multiply(self._around.inward.push[graph], heard, out=self.push)

    def _by_agent(self, side: Side, weights: Floats) -> Floats:
        return np.asarray(np.bincount(side.owners, weights, len(self._around.agents)), np.float64)

    def _number(self, first: Integers, second: Integers) -> Integers:
        return first * self._around.total_agents + second


class Links:
    """One rank's end of the network, for a whole run. All ranks make it together.

    An engine mixes by `route`. If the links are perfect, it may use `mixer` in its place.
    """

    def __init__(
        self, world: World, around: Neighbourhood, conditions: Conditions = _PERFECT
    ) -> None:
        self._conditions, self._spec = conditions, conditions.spec
        self._halo = Halo(world, around)
        self._sampler = _LinkSampler(around, self._spec, conditions.seed)
        self._alone = around.total_agents == 1
        self._most_heard = int(world.max([np.diff(self._halo.starts).max()])[0])
        if self._spec.compression:
            with world.together():
                self._compressor = Compressor(self._spec.compression, conditions.dtype)
        self._tables: dict[str, Floats] = {}  # the state, and below it neighbours' rows
        self._current: set[str] = set()  # the names whose neighbours' rows are filled in
        self._turn, self._call = -1, 0
        self.state: dict[str, Floats] = {}  # checkpointed, with rows in agent order
        self.costs: dict[str, float] = {"exchanges": 0, "bytes": 0}  # of this rank's routes so far
        if self._spec.link:
            self.costs["link_seconds"] = 0.0
        self._mixer_sizes: list[int] = []  # the bytes that each sends on a link
        self.seconds = 0.0  # spent in MPI

    @property
    def is_perfect(self) -> bool:
        """Whether a mix is one exchange on a plain network."""
        return self._spec.is_plain and self._conditions.polynomial == _PERFECT.polynomial

    def mixer(
        self, stack: Floats, sources: Sequence[int], targets: Sequence[int]
    ) -> Mixer | PiecewiseMixer:
        """An exchange in place, for use once in every round. All ranks call this together."""
        self._mixer_sizes.append(len(sources) * stack[0, 0].nbytes)
        halo, weights = self._halo, self._sampler.pull
        if halo.is_one_host and stack[0, 0].nbytes > 2 * PIECE_BYTES:
            return PiecewiseMixer(halo, weights, stack, sources, targets, self._spend)
        return Mixer(halo, weights, stack, sources, targets)

    def costs_after(self, rounds: int) -> dict[str, float]:
        """This rank's. Mixers cost the same in every round, and so spend no time on counting."""
        if not (sizes := self._mixer_sizes):
            return self.costs
        each_round = {
            "exchanges": len(sizes),
            "bytes": sum(sizes) * self._sampler.used,
            "link_seconds": sum(map(self._link_seconds, sizes)),
        }
        return {name: rounds * each_round[name] for name in self.costs}

    def carry_on(self, costs: Mapping[str, float]) -> None:
        """From a checkpoint. What mixers have cost follows from the round."""
        if not self._mixer_sizes:
            self.costs.update({name: costs[name] for name in self.costs})

    def route(self, messages: Sequence[Message]) -> Route:
        """All ranks call this together, once for each set of messages that travel together."""
        once = (self._compressed if self._spec.compression else self._whole)(messages)
        polynomial = self._conditions.polynomial
        if polynomial == _PERFECT.polynomial:
            return once
        mixes = len(polynomial.paces)
        return lambda round, vectors: polynomial.apply(
            lambda repeat, values: once(round * mixes + repeat, values), vectors
        )

    def memory(self, name: str, width: int) -> Floats:
        """An array of `state`, zero if it is new. A resume fills it before any route exists."""
        own = self._halo.own
        if name not in self.state:
            rows = len(self._halo.agents) if self._spec.compression else own
            dtype = self._conditions.dtype
            size = dtype.itemsize * rows * width
            require_memory(size, f"the network's {name}", "Use a sparser graph.")
            self._tables[name] = np.zeros((rows, width), dtype)
            self.state[name] = self._tables[name][:own]
        if self.state[name].shape[1] != width:
            raise InputError(
                f"the rule mixes arrays of two widths as {name.rpartition('.')[0]}.",
                "Give each its own name, since the network remembers a message by it.",
                code="code-invalid",
            )
        return self.state[name]

    def _whole(self, messages: Sequence[Message]) -> Route:
        halo, sampler = self._halo, self._sampler
        ends = offsets([message.width for message in messages])
        table, outbox, send = self._carrier(int(ends[-1]), self._conditions.dtype)
        load = Load(table, halo.own, ends, halo.sent, outbox)
        sums = [
            self._sum(table, low, message) for low, message in zip(ends, messages, strict=False)
        ]

        def fixed(turn: int, vectors: Sequence[Floats]) -> Sequence[Floats]:
            load(vectors)
            send()
            return [add_up() for add_up in sums]

        if not sampler.varies:
            return fixed
        heard = max(self._most_heard, 1)
        given_away = sampler.given_away[:, None].astype(table.dtype)
        totals = {
            place: (self.memory(f"{name}.total", width), self.memory(f"{name}.seen", width * heard))
            for place, (name, width, keeps_sum) in enumerate(messages)
            if keeps_sum and self._spec.message_loss
        }

        def varying(turn: int, vectors: Sequence[Floats]) -> Sequence[Floats]:
            sampler.advance(turn, self._next_call(turn))
            # A running total travels in place of the value, so that a lost share arrives later.
            sent = [totals[i][0] + v if i in totals else v for i, v in enumerate(vectors)]
            load(sent)
            send()
            mixed = []
            for place, add_up in enumerate(sums):
                if place not in totals:
                    mixed.append(add_up())
                    continue
                total, seen = totals[place]
                # The growth as it was rounded, which is what the neighbours get.
                kept = vectors[place] - given_away * (sent[place] - total)
                mixed.append(kept := np.ascontiguousarray(kept))
                total[:] = sent[place]
                add_growth(kept, table, ends[place], seen, halo.starts, halo.slots, sampler.push)
            return mixed

        return varying

    def _compressed(self, messages: Sequence[Message]) -> Route:
        """Sends q = C(v − v̂), moves the public copy v̂ by q, and gives v + γ (W v̂ − v̂)."""
        assert self._spec.compression
        halo, gamma = self._halo, float(self._spec.compression.gamma)
        dim, split = self._conditions.dim, self._conditions.split
        codecs = [self._compressor.codec(width, dim, split) for _, width, _ in messages]
        ends = offsets([codec.size for codec in codecs])
        packed, outbox, send = self._carrier(int(ends[-1]), np.dtype(np.uint8))
        tables = [self._public_copies(message) for message in messages]
        copies = [
            Copies(codec, table, halo.agents, halo.own, packed, low, halo.sent, outbox)
            for codec, table, low in zip(codecs, tables, ends, strict=False)
        ]
        sums = [self._sum(tables[i], 0, message, gamma) for i, message in enumerate(messages)]
        stream, places = Stream.COMPRESSION.key(self._conditions.seed), range(len(messages))

        def compressed(turn: int, vectors: Sequence[Floats]) -> Sequence[Floats]:
            key = key_of(stream, turn, self._next_call(turn))
            for place in places:
                copies[place].encode(vectors[place], key)
            send()
            for each in copies:
                each.decode(key)
            return [sums[place](vectors[place]) for place in places]

        return compressed

    def _public_copies(self, message: Message) -> Floats:
        name, halo = f"{message.name}.copy", self._halo
        resumed = name in self.state and name not in self._current
        own = self.memory(name, message.width)
        self._current.add(name)
        if resumed:  # only an agent's own copy is checkpointed
            inbox = self._tables[name][halo.own :]
            halo.peers.exchange(own[halo.sent], inbox, halo.counts)
        return self._tables[name]

    def _sum(self, table: Floats, low: int, message: Message, gamma: float = 1) -> Sum:
        sampler, halo = self._sampler, self._halo
        weights, surplus = sampler.pull, np.zeros(halo.own)
        if message.keeps_sum:
            weights, surplus = sampler.push, sampler.surplus
        if gamma != 1:
            weights, surplus = gamma * weights, gamma * surplus
        high = low + message.width
        return Sum(table, low, high, halo.starts, halo.slots, weights, surplus)

    def _carrier(self, width: int, dtype: Precision) -> tuple[Array, Array, Callable[[], None]]:
        """A table, an outbox, and what fills the table's last rows from other ranks' outboxes."""
        halo, sampler, costs = self._halo, self._sampler, self.costs
        table: Array = np.zeros((len(halo.agents), width), dtype)
        outbox: Array = np.zeros((len(halo.sent), width), dtype)
        inbox, size = table[halo.own :], table[0].nbytes
        link_seconds = self._link_seconds(size)
        start, wait = (
            (lambda: halo.exchange_some(outbox, inbox, *sampler.in_use), lambda: None)
            if self._spec.changes or self._spec.link_loss
            else halo.peers.channel(outbox, inbox, halo.counts)
        )

        def send() -> None:
            began = perf_counter()
            start()
            wait()
            self.seconds += perf_counter() - began
            costs["exchanges"] += 1
            costs["bytes"] += size * sampler.used
            if link_seconds:
                costs["link_seconds"] += link_seconds

        return table, outbox, send

    def _spend(self, seconds: float) -> None:
        self.seconds += seconds

    def _link_seconds(self, size: int) -> float:
        return self._spec.link.seconds(size) if self._spec.link and not self._alone else 0.0

    def _next_call(self, turn: int) -> int:
        """Counts from 0 in each turn. A checkpoint falls between turns, so it needs no state."""
        self._call = self._call + 1 if turn == self._turn else 0
        self._turn = turn
        return self._call
