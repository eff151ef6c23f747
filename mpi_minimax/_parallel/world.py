"""What ranks do together outside the algorithm, and the world of one process."""

import os
import platform
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import add
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from .._core.arrays import COLUMNS_AT_ONCE, Array, Floats, Integers, placed_zeros
from .._core.errors import Failure
from .._kernels.linear import add_in_order

T = TypeVar("T")
# Starts one exchange, and waits for it.
Channel = tuple[Callable[[], object], Callable[[], object]]
# The rows sent to each destination, and received from each source. None is one row each.
RowCounts = tuple[Integers, Integers] | None


class Peers:
    """Rows hold numbers or bytes, and lie in the order of the ranks they go to or come from."""

    def channel(self, outbox: Array, inbox: Array, counts: RowCounts) -> Channel:
        """For an exchange that is repeated with the same buffers and counts."""
        return lambda: None, lambda: None

    def broadcast(self, row: Array, inbox: Array) -> Channel:
        """A channel that sends one row of numbers to every destination, from where it lies."""
        return lambda: None, lambda: None

    def exchange(self, outbox: Array, inbox: Array, counts: RowCounts) -> None:
        pass


class World:
    """The ranks of a job. This class is one process alone, and `MpiWorld` is several.

    Every rank must call each collective. `broadcast`, `scatter`, `gather`, `allgather` and
    `allgatherv` are MPI's, for Python objects and with rank 0 as the root. `max` and `sum` are its
    allreduce.
    """

    rank = 0
    size = 1
    ranks_on_node = 1
    is_discreet = False  # whether an error's words stay on the rank that met it
    library = "none"
    hosts: Sequence[str] = (platform.node(),)  # by rank

    def __init__(self) -> None:
        # For the watchdog, and whatever else must act while this rank waits.
        self.meetings = 0  # completed waits, by which a run is seen to move between rounds
        self.while_waiting: list[Callable[[float], object]] = []  # given the seconds waited
        self.before_abort: list[Callable[[int], object]] = []  # given the exit code
        self.silent: set[int] = set()  # the ranks that have not answered the last `ping`
        self.pings_from_below = 0  # those received from lower ranks

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def boundaries(self, agents: int) -> Integers:
        """The first agent of each rank's block, and the number of agents."""
        return np.arange(self.size + 1) * agents // self.size

    def block(self, agents: int, rank: int | None = None) -> range:
        rank = self.rank if rank is None else rank
        return range(rank * agents // self.size, (rank + 1) * agents // self.size)

    def name_of(self, rank: int, agents: int = 0) -> str:
        """For messages. With the number of agents, it says which are that rank's."""
        name, block = f"rank {rank} on {self.hosts[rank]}", self.block(agents, rank)
        if len(block) > 1:
            return f"{name} (agents {block[0]} to {block[-1]})"
        return f"{name} (agent {block[0]})" if block else name

    def abort(self, error: Failure) -> NoReturn:
        """Ends the whole job from this rank alone, and prints the error as the command does."""
        for prepare in self.before_abort:
            prepare(error.exit_code)
        with suppress(OSError):  # a log on a full disk must not keep the job alive
            sys.stderr.write(error_line(error))
            sys.stderr.flush()
        time.sleep(0.1)  # for a launcher to pass the text on
        self._end_others(error.exit_code)
        os._exit(error.exit_code)

    def _end_others(self, exit_code: int) -> None:
        pass

    @contextmanager
    def together(self) -> Iterator[None]:
        """Runs code that needs no other rank. If it fails on any, it fails on all alike."""
        yield
        self.meetings += 1

    @contextmanager
    def ending_all_on_crash(self) -> Iterator[None]:
        """Turns an exception that only this rank knows of into the end of the whole job."""
        yield

    def on_root(self, work: Callable[[], T]) -> T:
        """The result of `work`, which only rank 0 does."""
        return work()

    def broadcast(self, value: T) -> T:
        return value

    def scatter(self, parts: Callable[[], Iterable[T]]) -> T:
        """Rank 0 makes the parts, one at a time, and rank r gets the r-th."""
        return next(iter(parts()))

    def hand_round(self, items: Callable[[], Iterable[T]]) -> list[T]:
        """Rank 0 makes any number of items, one at a time, and they go to the ranks in turn."""
        return list(items())

    def exchange(self, parts: Mapping[int, T]) -> list[T]:
        """Each part goes to the rank that it is under. Returns those that came, in rank order."""
        return list(parts.values())

    def gather(self, value: T, group: int | None = None) -> list[T]:
        """In rank order on rank 0, or on the first of every `group` ranks. Empty on the others."""
        return _fold(self, [value], add, group or self.size)

    def gather_lazily(self, value: T) -> Iterator[T]:
        """As `gather`, for values too large for rank 0 to hold all at once."""
        yield value

    def allgather(self, value: T) -> list[T]:
        return [value]

    def allgatherv(self, values: Array) -> Array:
        """Every rank's values, end to end."""
        parts = self.gather(values)
        return self.broadcast(np.concatenate(parts) if parts else values)

    def max(self, values: Sequence[float] | Floats) -> Floats:
        return np.array(values, dtype=np.float64)

    def sum(self, values: Sequence[float] | Floats) -> Floats:
        """Summed in any order: for whole numbers and times, never for what feeds the iterates."""
        return np.array(values, dtype=np.float64)

    def send(self, value: object, rank: int) -> None:
        """To one other rank, which calls `receive`."""
        raise NotImplementedError

    def receive(self, rank: int) -> Any:
        raise NotImplementedError

    def shift(self, value: T, distance: int) -> T:
        """Sends it that many ranks on, round the end, and returns what comes from as many back."""
        return value

    def ping(self) -> None:
        """No collective: each rank that is in a long wait answers, and so leaves `silent`."""

    def relay(self, total: Floats, add: Callable[[Floats], object]) -> Floats:
        """Each rank in turn adds to `total` in place, so that sums run in agent order."""
        add(total)
        return total

    def peers(self, sources: Integers, destinations: Integers) -> Peers:
        """The ranks that this one hears from and sends to, until `close_channels`."""
        return Peers()

    def close_channels(self) -> None:
        pass

    def mean_over_agents(self, parts: Floats, agents: int) -> Floats:
        """(points, this rank's agents, n) to (points, n), with the same bits on any layout."""
        parts = np.ascontiguousarray(parts)
        total = np.zeros((parts.shape[0], parts.shape[2]))
        return self.relay(total, lambda total: add_in_order(total, parts)) / agents


def error_line(error: Failure) -> str:
    return f"Error: {error} [{error.code}]\n"


class _Subtree(NamedTuple):
    first: int  # a multiple of `agents`
    agents: int  # a power of two
    total: Floats


def tree_mean(world: World, parts: Floats, agents: int) -> Floats:
    """(points, this rank's agents, n) to (points, n), with the same bits on any layout.

    The sum follows one binary tree over agent numbers. A rank adds up the whole subtrees in its
    block, and two halves are joined on whichever rank first holds both.
    """
    if parts.shape[2] > COLUMNS_AT_ONCE:
        means = placed_zeros(parts[:, 0].shape, parts.dtype, 0)  # so that a module can view them
        for low in range(0, parts.shape[2], COLUMNS_AT_ONCE):
            columns = slice(low, low + COLUMNS_AT_ONCE)
            means[:, columns] = tree_mean(world, parts[:, :, columns], agents)
        return means
    block, subtrees = world.block(agents), []
    first = block.start
    while first < block.stop:
        size = 1 << ((block.stop - first).bit_length() - 1)
        size = min(size, first & -first or size)
        total = parts[:, first - block.start :][:, :size]
        while total.shape[1] > 1:
            total = total[:, 0::2] + total[:, 1::2]
        subtrees.append(_Subtree(first, size, total[:, 0]))
        first += size
    totals = [subtree.total for subtree in _fold(world, subtrees, _joined, world.size)]
    return world.broadcast(sum(totals[-2::-1], totals[-1]) / agents if totals else parts)


def by_point(world: World, scores: Floats) -> Floats:
    """From (points, this rank's rows) to (this rank's block of points, all rows): Bruck's way."""
    owners = ((np.arange(len(scores)) + 1) * world.size - 1) // len(scores)
    ranks, firsts = np.unique(owners, return_index=True)
    held = dict(zip(ranks.tolist(), np.split(scores, firsts[1:]), strict=True))
    # Rows from ranks beyond their owner go round the end, and are kept apart to stay in order.
    pieces = {(owner, owner < world.rank): piece for owner, piece in held.items()}
    for step in (1 << level for level in range((world.size - 1).bit_length())):
        leaving = [key for key in pieces if (key[0] - world.rank) % world.size & step]
        for key, piece in world.shift({key: pieces.pop(key) for key in leaving}, step).items():
            pieces[key] = np.hstack([piece, pieces[key]]) if key in pieces else piece
    mine = [pieces[key] for key in sorted(pieces)]
    return np.hstack(mine) if len(mine) > 1 else mine[0] if mine else scores[:0]


def _fold(
    world: World, own: list[T], join: Callable[[list[T], list[T]], list[T]], group: int
) -> list[T]:
    """Up a binomial tree, in which each rank's list is joined to that of the ranks before it."""
    place, step = world.rank % group, 1
    while step < group:
        if place & step:
            world.send(own, world.rank - step)
            return []
        if place + step < group and world.rank + step < world.size:
            own = join(own, world.receive(world.rank + step))
        step *= 2
    return own


def _joined(before: list[_Subtree], after: list[_Subtree]) -> list[_Subtree]:
    stack = list(before)
    for right in after:
        while stack and stack[-1].agents == right.agents and right.first & right.agents:
            left = stack.pop()
            right = _Subtree(left.first, 2 * left.agents, left.total + right.total)
        stack.append(right)
    return stack
