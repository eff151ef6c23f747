"""The world of several MPI ranks."""

import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any, TypeVar, cast

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError, RunError
from .._core.limits import out_of_memory
from .watch import Watch
from .world import Channel, Peers, RowCounts, World


class MpiPeers(Peers):
    def __init__(
        self,
        graph: MPI.Distgraphcomm,
        wait: Callable[[MPI.Request], None],
        free_later: Callable[[MPI.Prequest], None],
    ) -> None:
        self._graph, self._wait, self._free_later = graph, wait, free_later

    def channel(self, outbox: Array, inbox: Array, counts: RowCounts) -> Channel:
        return self._repeatable(_collective(counts), *_buffers(outbox, inbox, counts))

    def broadcast(self, row: Array, inbox: Array) -> Channel:
        buffers = ([buffer, row.size, MPI.DOUBLE] for buffer in (row, inbox))
        return self._repeatable("allgather", *buffers)

    def exchange(self, outbox: Array, inbox: Array, counts: RowCounts) -> None:
        start = getattr(self._graph, f"Ineighbor_{_collective(counts)}")
        self._wait(start(*_buffers(outbox, inbox, counts)))

    def _repeatable(self, collective: str, *buffers: Any) -> Channel:
        if MPI.Get_version() < (4, 0):  # persistent collectives came with MPI 4
            start = getattr(self._graph, f"Ineighbor_{collective}")
            pending: list[MPI.Request] = []
            return lambda: pending.append(start(*buffers)), lambda: self._wait(pending.pop())
        request = getattr(self._graph, f"Neighbor_{collective}_init")(*buffers)
        self._free_later(request)
        return request.Start, partial(self._wait, request)


def _collective(counts: RowCounts) -> str:
    return "alltoallv" if counts else "alltoall"


def _buffers(outbox: Array, inbox: Array, counts: RowCounts) -> tuple[Any, Any]:
    row = prod(outbox.shape[1:])
    kind = MPI.BYTE if outbox.itemsize == 1 else MPI.DOUBLE

    def sizes(rows: Integers) -> list[int]:
        return [count * row for count in rows.tolist()]

    sent, received = (sizes(counts[0]), sizes(counts[1])) if counts else (row, row)
    return [outbox, sent, kind], [inbox, received, kind]


_QUESTION, _ANSWER = 1, 2  # tags
_SECONDS_FOR_OWN_REPORT = 1.0  # a stuck rank that can speak knows more: the line
_SECONDS_TO_ANSWER = 1.5


class RollCall:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._sent: list[MPI.Request] = []
        self._asked_at: float | None = None  # which also tells one call's answers from another's
        self._absent: set[int] = set()
        self._left_to_another: tuple[Watch, float] | None = None

    def attend(self, watch: Watch | None) -> None:
        """Called now and then during a long wait."""
        self._sent = [request for request in self._sent if not request.Test()]
        for asker, stamp in self._received(_QUESTION):
            self._sent.append(self._comm.isend(stamp, asker, _ANSWER))
            if watch and asker < self._comm.rank:
                self._left_to_another = watch, watch.moved_at
        for rank, stamp in self._received(_ANSWER):
            if stamp == self._asked_at:
                self._absent.discard(rank)
        if not watch or watch.overdue() < 0 or self._left_to_another == (watch, watch.moved_at):
            self._asked_at = None
        elif self._asked_at is None:
            if watch.overdue() > _SECONDS_FOR_OWN_REPORT + watch.delay:
                self._ask(watch.clock)
        elif watch.clock > self._asked_at + _SECONDS_TO_ANSWER:
            self._asked_at = None
            if absent := sorted(self._absent):
                watch.report(absent, f"{'do' if absent[1:] else 'does'} not answer")
            else:
                watch.report([self._comm.rank], "waits for the other ranks, and they wait too")

    def _ask(self, now: float) -> None:
        self._asked_at = now
        self._absent = set(range(self._comm.size)) - {self._comm.rank}
        self._sent += [self._comm.isend(now, rank, _QUESTION) for rank in self._absent]

    def _received(self, tag: int) -> list[tuple[int, float]]:
        status, received = MPI.Status(), []
        while message := self._comm.improbe(MPI.ANY_SOURCE, tag, status):
            received.append((status.source, message.recv()))
        return received


# Every wait is a loop of tests, never a blocking call, so that a waiting rank can answer the roll.


T = TypeVar("T")
Meanwhile = Callable[[float], object]  # takes the seconds waited so far

_TAG = 0  # the roll call has others
_ATTEND_SECONDS = 0.1
_SPIN_SECONDS = 1.0
_DUPLICATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.Free())


class MpiWorld(World):
    def __init__(self, callers: MPI.Intracomm) -> None:
        self.rank, self.size, self._comm = callers.rank, callers.size, callers
        introductions = callers.allgather([MPI.Get_processor_name()])
        for rank, host in enumerate(introductions):
            if isinstance(host, str):  # as the first release sends it, which knows no other way
                time.sleep(sum(isinstance(one, list) for one in introductions[: self.rank]) and 5)
                self.abort(f"rank {rank} on {host} has an older mpi-minimax. Upgrade it.", 2)
        self.hosts = [host for (host,) in introductions]
        self.ranks_on_node = self.hosts.count(self.hosts[self.rank])
        name, version = MPI.get_vendor()
        self.library = f"{name} {'.'.join(map(str, version))}"
        # On a duplicate, the caller's messages and ours cannot meet. It lives as long as theirs.
        if callers.Get_attr(_DUPLICATE) is None:
            callers.Set_attr(_DUPLICATE, callers.Dup())
        self._comm = cast(MPI.Intracomm, callers.Get_attr(_DUPLICATE))
        self._large = pkl5.Intracomm(self._comm)  # no 2 GB limit, and arrays are not copied
        self._handles: list[MPI.Prequest | MPI.Comm] = []
        self._agreed: BaseException | None = None
        self._roll_call = RollCall(self._comm)
        self.while_waiting: list[Meanwhile] = []  # called now and then in every long wait

    @contextmanager
    def together(self) -> Iterator[None]:
        failure: Exception | None = None
        try:
            yield
        except (InputError, RunError) as error:
            failure = error
        except Exception as error:
            failure = _unexpected(error)
        verdict = np.array([self.rank if failure else self.size, failure is not None])
        self._until(self._comm.Iallreduce(MPI.IN_PLACE, verdict, MPI.MIN).Test, spin=5e-4)
        first, all_failed = map(int, verdict)
        if first < self.size:
            agreed = self._comm.bcast(failure, root=first)
            if first > 0 or (not all_failed and len(set(self.hosts)) > 1):
                agreed = agreed.within(self.name_of(first))
            self._agreed = agreed
            raise agreed

    @contextmanager
    def ending_all_on_crash(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if error is self._agreed:
                raise
            # If several ranks crash alike, the first ends the job before the others speak.
            time.sleep(2.5 * min(self.rank, 2))  # Open MPI takes two seconds over that
            known = error if isinstance(error, InputError | RunError) else _unexpected(error)
            self.abort(f"{self.name_of(self.rank)}: {known}", known.exit_code)

    def _end_others(self, exit_code: int) -> None:
        self._comm.Abort(exit_code)  # which under MPICH can return

    def wait(self, request: MPI.Request, meanwhile: Meanwhile | None = None) -> None:
        self._until(request.Test, meanwhile=meanwhile)

    def private_communicator(self) -> MPI.Intracomm:
        """For messages that must not meet the run's own. `close_channels` frees it."""
        comm = self._comm.Dup()
        self._handles.append(comm)
        return comm

    def on_root(self, work: Callable[[], T]) -> T:
        with self.together():
            value = work() if self.is_root else None
        return cast(T, self._large.bcast(value))

    def broadcast(self, value: T) -> T:
        lowest_bit = self.rank & -self.rank
        if lowest_bit:
            value = self.receive(self.rank - lowest_bit)
        for level in reversed(range(((lowest_bit or self.size) - 1).bit_length())):
            if self.rank + (1 << level) < self.size:
                self.send(value, self.rank + (1 << level))
        return value

    def max(self, values: Sequence[float] | Floats) -> Floats:
        return self._reduce(values, MPI.MAX)

    def sum(self, values: Sequence[float] | Floats) -> Floats:
        return self._reduce(values, MPI.SUM)

    def allgather(self, value: T) -> list[T]:
        self._meet()
        return self._comm.allgather(value)

    def send(self, value: object, rank: int) -> None:
        request = self._large.isend(value, rank, _TAG)
        self._until(lambda: request.test()[0])

    def receive(self, rank: int) -> Any:
        self._until(lambda: self._comm.Iprobe(rank, _TAG))
        return self._large.recv(source=rank, tag=_TAG)

    def shift(self, value: T, distance: int) -> T:
        request = self._large.isend(value, (self.rank + distance) % self.size, _TAG)
        received: T = self.receive((self.rank - distance) % self.size)
        self._until(lambda: request.test()[0])
        return received

    def collect(self, value: T) -> Iterator[T]:
        if not self.is_root:
            self.send(value, 0)
            return
        yield value
        yield from map(self.receive, range(1, self.size))

    def scatter(self, parts: Callable[[], Iterable[T]]) -> T:
        if not self.is_root:
            return cast(T, self.receive(0))
        remaining = iter(parts())
        own = next(remaining)
        for rank, part in enumerate(remaining, start=1):
            self.send(part, rank)
        return own

    def relay(self, total: Floats, add: Callable[[Floats], object]) -> Floats:
        if self.rank > 0:
            self.wait(self._comm.Irecv(total, self.rank - 1, _TAG))
        add(total)
        if self.rank < self.size - 1:
            self.wait(self._comm.Isend(total, self.rank + 1, _TAG))
        self.wait(self._comm.Ibcast(total, root=self.size - 1))
        return total

    def peers(self, sources: Integers, destinations: Integers) -> Peers:
        graph = self._comm.Create_dist_graph_adjacent(sources.tolist(), destinations.tolist())
        self._handles.append(graph)
        return MpiPeers(graph, self._wait, self._handles.append)

    def close_channels(self) -> None:
        # A sweep makes channels for every point, and MPI has only a few thousand to give.
        while self._handles:
            self._handles.pop().Free()

    def _wait(self, request: MPI.Request) -> None:
        """MPICH's Wait gives up the core between its steps, even if the message is already here."""
        for _ in range(8):
            if request.Test():
                return
        self.wait(request)

    def _reduce(self, values: Sequence[float] | Floats, operation: MPI.Op) -> Floats:
        result = np.array(values, dtype=np.float64)
        self.wait(self._comm.Iallreduce(MPI.IN_PLACE, result, operation))
        return result

    def _meet(self) -> None:
        """Before a call that can only block, so that the waiting is done here."""
        self.wait(self._comm.Ibarrier())

    def _until(
        self,
        done: Callable[[], bool],
        spin: float = _SPIN_SECONDS,
        meanwhile: Meanwhile | None = None,
    ) -> None:
        """Naps after `spin` seconds: on shared cores, spinning starves the rank that has work."""
        began, attended = time.perf_counter(), 0.0
        while not done():
            waited = time.perf_counter() - began
            if waited < spin:
                os.sched_yield()
            else:
                time.sleep(min(waited / 20, 2e-3))
            if waited > attended + _ATTEND_SECONDS:
                attended = waited
                self._roll_call.attend(self.watch)
                for call in filter(None, [meanwhile, *self.while_waiting]):
                    call(waited)
        self.meetings += 1


def _unexpected(error: BaseException) -> RunError:
    if isinstance(error, MemoryError):
        return out_of_memory(error)
    return RunError(
        f"an unexpected failure:\n{''.join(traceback.format_exception(error)).rstrip()}"
    )
