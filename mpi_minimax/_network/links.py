"""What a rule's `mix` is made of: named messages, and the links that carry them."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .._core.arrays import FLOAT64, Array, Floats, Precision, offsets
from .._core.errors import InputError
from .._core.limits import require_memory
from .._core.random import Stream
from .._kernels.codecs import Copies
from .._kernels.mixing import Load, RunningTotal, Sum
from .._kernels.weather import Weather, key_of
from .._parallel.world import World
from .codecs import Compressor
from .exchange import PIECE_BYTES, Halo, Mixer, Neighbourhood, PiecewiseMixer
from .spec import NetworkSpec
from .spectrum import Polynomial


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


class Links:
    """One rank's end of the network, for a whole run. All ranks make it together.

    An engine mixes by `route`. If the links are perfect, it may use `mixer` in its place.
    """

    def __init__(
        self, world: World, around: Neighbourhood, conditions: Conditions = _PERFECT
    ) -> None:
        self._conditions, self._spec = conditions, conditions.spec
        self._halo = Halo(world, around)
        losses = self._spec.link_loss, self._spec.message_loss
        self._weather = Weather(around, Stream.LINKS.key(conditions.seed), *losses)
        self._timed_link = self._spec.link if around.total_agents > 1 else None
        self._most_heard = int(world.max([np.diff(self._halo.starts).max()])[0])
        if self._spec.compression:
            with world.together():
                self._compressor = Compressor(self._spec.compression, conditions.dtype)
        self._tables: dict[str, Floats] = {}  # the state, and below it neighbours' rows
        self._current: set[str] = set()  # the names whose neighbours' rows are filled in
        self.state: dict[str, Floats] = {}  # checkpointed, with rows in agent order
        self.costs: dict[str, float] = {"exchanges": 0, "bytes": 0}  # of this rank's routes so far
        if self._spec.link:
            self.costs["link_seconds"] = 0.0
        self._each_round: dict[str, float] = {}  # the costs of its mixers, if it has any
        self.seconds = 0.0  # spent in MPI

    @property
    def is_perfect(self) -> bool:
        """Whether a mix is one exchange on a plain network."""
        return self._spec.is_plain and self._conditions.polynomial == _PERFECT.polynomial

    def mixer(
        self, stack: Floats, sources: Sequence[int], targets: Sequence[int]
    ) -> Mixer | PiecewiseMixer:
        """An exchange in place, for use once in every round. All ranks call this together."""
        self._each_round = self._each_round or dict(self.costs)
        self._count(self._each_round, len(sources) * stack[0, 0].nbytes)
        halo, weights = self._halo, self._weather.pull
        if halo.is_one_host and stack[0, 0].nbytes > 2 * PIECE_BYTES:
            return PiecewiseMixer(halo, weights, stack, (sources, targets), self._spend)
        return Mixer(halo, weights, stack, (sources, targets))

    def costs_after(self, rounds: int) -> dict[str, float]:
        """This rank's. Mixers cost the same in every round, and so spend no time on counting."""
        return {name: rounds * each for name, each in self._each_round.items()} or self.costs

    def carry_on(self, costs: Mapping[str, float]) -> None:
        """From a checkpoint. What mixers have cost follows from the round."""
        if not self._each_round:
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
        halo, advance = self._halo, self._weather.advance
        ends = offsets([message.width for message in messages])
        table, outbox, send = self._carrier(int(ends[-1]), self._conditions.dtype)
        sums = [
            self._total(table, low, message)
            if message.keeps_sum and self._spec.message_loss
            else self._sum(table, low, message)
            for low, message in zip(ends, messages, strict=False)
        ]
        totals = [each for each in sums if isinstance(each, RunningTotal)]
        load = Load(table, halo.own, ends, halo.sent, outbox, totals)

        def whole(turn: int, vectors: Sequence[Floats]) -> Sequence[Floats]:
            advance(turn)
            load(vectors)
            send()
            return [add_up() for add_up in sums]

        return whole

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
            key = key_of(stream, turn, self._weather.advance(turn))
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
        weather, halo = self._weather, self._halo
        weights, surplus = weather.pull, np.zeros(halo.own)
        if message.keeps_sum:
            weights, surplus = weather.push, weather.surplus
        if gamma != 1:
            weights, surplus = gamma * weights, gamma * surplus
        high = low + message.width
        return Sum(table, low, high, halo.starts, halo.slots, weights, surplus)

    def _total(self, table: Floats, low: int, message: Message) -> RunningTotal:
        weather, halo, (name, width, _) = self._weather, self._halo, message
        total = self.memory(f"{name}.total", width)
        seen = self.memory(f"{name}.seen", width * max(self._most_heard, 1))
        weights = weather.push, weather.given_away
        return RunningTotal(table, low, total, seen, halo.starts, halo.slots, *weights)

    def _carrier(self, width: int, dtype: Precision) -> tuple[Array, Array, Callable[[], None]]:
        """A table, an outbox, and what fills the table's last rows from other ranks' outboxes."""
        halo, weather = self._halo, self._weather
        table: Array = np.zeros((len(halo.agents), width), dtype)
        outbox: Array = np.zeros((len(halo.sent), width), dtype)
        inbox, size = table[halo.own :], table[0].nbytes
        start, wait = (
            (lambda: halo.exchange_some(outbox, inbox, weather.up), lambda: None)
            if self._spec.changes or self._spec.link_loss
            else halo.peers.channel(outbox, inbox, halo.counts)
        )

        def send() -> None:
            began = perf_counter()
            start()
            wait()
            self.seconds += perf_counter() - began
            self._count(self.costs, size)

        return table, outbox, send

    def _spend(self, seconds: float) -> None:
        self.seconds += seconds

    def _count(self, costs: dict[str, float], size: int) -> None:
        """One exchange, of that many bytes on each link that is up."""
        costs["exchanges"] += 1
        costs["bytes"] += size * self._weather.used
        if self._timed_link:
            costs["link_seconds"] += self._timed_link.seconds(size)
