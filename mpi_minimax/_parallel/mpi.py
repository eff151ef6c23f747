"""The world of several MPI ranks.

Every wait is a loop of tests, never a blocking call, so that a waiting rank can answer a ping.
"""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any, TypeVar, cast

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from .._core.arrays import Array, Floats, Integers
from .._core.errors import Failure, InputError, RunError, is_on_command_line
from .._core.limits import NO_ROOM, out_of_disk, out_of_memory
from .world import Channel, Peers, RowCounts, World, error_line

T = TypeVar("T")

_TAG, _PING, _PONG = range(3)
_KINDS = {1: MPI.BYTE, 4: MPI.FLOAT, 8: MPI.DOUBLE}  # by a number's bytes
_ATTEND_SECONDS = 0.1
_SPIN_SECONDS = 1.0
_DUPLICATE = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.Free())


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
        buffers = ([buffer, row.size, _KINDS[row.itemsize]] for buffer in (row, inbox))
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
    kind = _KINDS[outbox.itemsize]

    def sizes(rows: Integers) -> list[int]:
        return [count * row for count in rows.tolist()]

    sent, received = (sizes(counts[0]), sizes(counts[1])) if counts else (row, row)
    return [outbox, sent, kind], [inbox, received, kind]


class MpiWorld(World):
    def __init__(self, callers: MPI.Intracomm) -> None:
        super().__init__()
        self.rank, self.size, self._comm = callers.rank, callers.size, callers
        self.hosts = self._hosts()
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
        self._pings = 0  # which also tells one ping's answers from another's
        self._unfinished: list[MPI.Request] = []  # pings and answers on their way

    def _hosts(self) -> list[str]:
        """Every release begins with this call, and the first knows no other way to be refused."""
        introductions = self._comm.allgather([MPI.Get_processor_name()])
        for rank, host in enumerate(introductions):
            if isinstance(host, str):  # as the first release sends it
                if any(isinstance(other, list) for other in introductions[: self.rank]):
                    time.sleep(5)  # a lower rank says it
                fact = f"rank {rank} on {host} has an older mpi-minimax."
                self.abort(InputError(fact, "Upgrade it.", code="code-differs"))
        return [host for (host,) in introductions]

    @contextmanager
    def together(self) -> Iterator[None]:
        failure: Failure | None = None
        try:
            yield
        except Exception as error:
            failure = _as_failure(error)
        verdict = np.array([self.rank if failure else self.size, failure is not None])
        self._until(self._comm.Iallreduce(MPI.IN_PLACE, verdict, MPI.MIN).Test, spin=5e-4)
        first, all_failed = map(int, verdict)
        if first < self.size and self.is_discreet:
            self._agreed = self._discreetly(failure, first)
            raise self._agreed
        if first < self.size:
            agreed = self._comm.bcast(failure, root=first)
            if first > 0 or (not all_failed and len(set(self.hosts)) > 1):
                agreed = agreed.within(self.name_of(first))
            self._agreed = agreed
            raise agreed

    def _discreetly(self, failure: Failure | None, first: int) -> Failure:
        """What this rank raises. Of the first rank's error, the others learn only its class."""
        is_input = self._comm.bcast(isinstance(failure, InputError), root=first)
        if failure and self.rank == first > 0 and is_on_command_line():
            sys.stderr.write(error_line(failure.within(self.name_of(first))))
            sys.stderr.flush()
        if failure and isinstance(failure, InputError) == is_input:
            return failure
        fact = f"{self.name_of(first)} failed. Under privacy, only that rank is told why."
        remedy = "See its own output."
        if is_input:
            return InputError(fact, remedy, code="site-failed")
        return RunError(fact, remedy, code="site-failed")

    @contextmanager
    def ending_all_on_crash(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if error is self._agreed:
                raise
            # If several ranks crash alike, the first ends the job before the others speak.
            time.sleep(2.5 * min(self.rank, 2))  # Open MPI takes two seconds over that
            self.abort(_as_failure(error).within(self.name_of(self.rank)))

    def _end_others(self, exit_code: int) -> None:
        self._comm.Abort(exit_code)  # which under MPICH can return

    def wait(self, request: MPI.Request) -> None:
        self._until(request.Test)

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
        self.wait(self._comm.Ibarrier())  # the next call can only block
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

    def gather_lazily(self, value: T) -> Iterator[T]:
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

    def hand_round(self, items: Callable[[], Iterable[T]]) -> list[T]:
        own: list[T] = []
        with self.together():
            if not self.is_root:
                return list(iter(partial(self.receive, 0), None))
            try:
                for number, item in enumerate(items()):
                    if number % self.size:
                        self.send(item, number % self.size)
                    else:
                        own.append(item)
            finally:
                for rank in range(1, self.size):
                    self.send(None, rank)
        return own

    def exchange(self, parts: Mapping[int, T]) -> list[T]:
        sends = np.array([rank in parts for rank in range(self.size)], np.uint8)
        self.wait(self._comm.Ialltoall(sends, comes := np.empty_like(sends)))
        leaving = [self._large.isend(parts[x], x, _TAG) for x in parts if x != self.rank]
        sources = np.flatnonzero(comes).tolist()
        came = [parts[x] if x == self.rank else self.receive(x) for x in sources]
        self._until(lambda: pkl5.Request.testall(leaving)[0])
        return came

    def ping(self) -> None:
        self._pings += 1
        self.silent = set(range(self.size)) - {self.rank}
        self._unfinished += [self._comm.isend(self._pings, rank, _PING) for rank in self.silent]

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

    def _until(self, done: Callable[[], bool], spin: float = _SPIN_SECONDS) -> None:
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
                self._answer_pings()
                for call in self.while_waiting:
                    call(waited)
        self.meetings += 1

    def _answer_pings(self) -> None:
        self._unfinished = [request for request in self._unfinished if not request.Test()]
        for rank, number in self._arrived(_PING):
            self._unfinished.append(self._comm.isend(number, rank, _PONG))
            if rank < self.rank:
                self.pings_from_below += 1
        self.silent -= {rank for rank, number in self._arrived(_PONG) if number == self._pings}

    def _arrived(self, tag: int) -> Iterator[tuple[int, int]]:
        status = MPI.Status()
        while message := self._comm.improbe(MPI.ANY_SOURCE, tag, status):
            yield status.source, message.recv()


def _as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return out_of_disk(error)
    report = "".join(traceback.format_exception(error)).rstrip()
    return RunError(f"an unexpected failure:\n{report}", code="internal-error")
