"""Finds ranks whose user's rule has led them to different mixes, where they would wait for ever.

Each rank logs its mixes, and ranks compare logs whenever they meet. One that has waited for a
second sends its log to rank 0, since a deadlock is the one case in which they never meet.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from zlib import crc32

from mpi4py import MPI

from .._core.errors import InputError
from .mpi import MpiWorld

_REPORT_SECONDS = 1.0


class _MixLog(NamedTuple):
    rank: int
    entries: list[tuple[int, int]]  # rounds, and codes of what happened in them
    meanings: dict[int, str]


class Lockstep:
    def __init__(self, world: MpiWorld, rule: str) -> None:
        self._world, self._rule, self._comm = world, rule, world.private_communicator()
        self._log = self._longest = _MixLog(world.rank, [], {})
        self._reports: list[MPI.Request] = []
        self._reported = self._received = self._tag = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._world.while_waiting.append(self._while_waiting)
        try:
            yield
        finally:
            self._world.while_waiting.remove(self._while_waiting)

    def new_mix(self, round: int, widths: dict[str, int]) -> Callable[[int], None]:
        """Before it is set up, which can only block. Returns what logs each use of it."""
        text = f"reached run.mix({', '.join(widths)})"
        columns = f"with {', '.join(map(str, widths.values()))} columns"
        self.meet(round, f"{text} for the first time, {columns}")
        code, append = self._code(f"{text} {columns}"), self._log.entries.append
        return lambda round: append((round, code))

    def meet(self, round: int, what: str) -> None:
        """Raises on all ranks alike unless they have all done the same since they last met."""
        world, log = self._world, self._log
        log.entries.append((round, self._code(what)))
        digest = hash(tuple(log.entries)) % 2**52
        highest, lowest = world.max([digest, -digest])
        self._reported = len(log.entries)  # so that the count below is final
        reports = int(world.sum([len(self._reports)])[0])
        if world.is_root:
            for _ in range(reports - self._received):
                self._comm.recv(tag=self._tag)
        MPI.Request.waitall(self._reports)
        self._reports, self._received, self._tag = [], 0, 1 - self._tag
        if highest != -lowest:
            logs = world.allgather(log)
            with world.together():
                for other in logs:
                    self._compare(logs[0], other)
        del log.meanings[log.entries[-1][1]]
        log.entries.clear()
        self._reported, self._longest = 0, log

    def _code(self, meaning: str) -> int:
        self._log.meanings[code := crc32(meaning.encode())] = meaning
        return code

    def _while_waiting(self, seconds: float) -> None:
        if not self._world.is_root:
            if seconds > _REPORT_SECONDS and self._reported < len(self._log.entries):
                self._reports.append(self._comm.isend(self._log, 0, self._tag))
                self._reported = len(self._log.entries)
            return
        self._compare(self._log, self._longest)
        while self._comm.Iprobe(tag=self._tag):
            other, self._received = self._comm.recv(tag=self._tag), self._received + 1
            self._compare(self._log, other)
            self._compare(self._longest, other)
            self._longest = max(self._longest, other, key=lambda log: len(log.entries))

    def _compare(self, first: _MixLog, second: _MixLog) -> None:
        for pair in zip(first.entries, second.entries, strict=False):
            if pair[0] != pair[1]:
                one, other = (
                    f"rank {log.rank} {log.meanings[code]} in round {round}"
                    for log, (round, code) in zip((first, second), pair, strict=True)
                )
                raise InputError(
                    f"{self._rule} takes ranks to different mixes: {one}, where {other}.",
                    "All agents must reach the same mixes and gradients in the same order, so "
                    "branch only on run.round, options and run.shared_random, and otherwise use "
                    "np.where.",
                    code="code-invalid",
                )
