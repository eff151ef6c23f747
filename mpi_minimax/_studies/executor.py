"""Who runs a study's points: all ranks on each in turn, or processes of this machine."""

import multiprocessing
import os
import re
import signal
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._core.errors import InputError, RunError
from .._parallel.launch import end_with_parent
from .._parallel.signals import stop_requested, terminated
from .._parallel.world import World
from .._run.progress import Progress, Style
from .._run.session import EXIT_CODES, execute
from .sweep import Point


class Report(NamedTuple):
    name: str
    status: str  # a run's, or `failed`
    notes: tuple[str, ...] = ()
    error: InputError | RunError | None = None


Attempt = Callable[[Point], Report]


class _Notebook(Progress):
    """Keeps notes back, so that the sweep can say each once rather than once a point."""

    notes: tuple[str, ...] = ()

    def note(self, text: str) -> None:
        self.notes += (text,)


def attempt(point: Point, folder: Path, world: World, style: Style, force: bool) -> Report:
    progress = _Notebook(style)
    try:
        with world.ending_all_on_crash():  # lets through only the errors that all ranks share
            outcome = execute(
                point.spec, folder / point.name, world, progress, resume=not force, force=force
            )
    except (InputError, RunError) as error:
        world.close_channels()
        return Report(point.name, "failed", progress.notes, error)
    return Report(point.name, outcome.status, progress.notes)


# The standard pools do not fit: they end workers with SIGTERM, which here means "save and stop".


_SIGNAL_DELAY = 0.1  # the most seconds before a signal is passed on


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(points: Sequence[Point], run: Attempt, jobs: int) -> Iterator[Report]:
    waiting = deque(range(len(points)))
    workers = [_Worker(points, run) for _ in range(min(jobs, len(points)))]
    try:
        while True:
            for worker in workers:
                if stop_requested.is_set():
                    worker.ask_to_stop()
                elif waiting and not worker.point:
                    worker.begin(waiting.popleft())
            busy = [worker for worker in workers if worker.point]
            if not busy:
                return
            ready = wait([worker.pipe for worker in busy], _SIGNAL_DELAY)
            yield from (worker.report() for worker in busy if worker.pipe in ready)
    finally:
        for worker in workers:
            worker.end()


class _Worker:
    """A process that takes one point at a time, and is replaced if a point kills it."""

    def __init__(self, points: Sequence[Point], run: Attempt) -> None:
        self._points, self._run = points, run
        self.point: Point | None = None
        self._start()

    def begin(self, index: int) -> None:
        self.point = self._points[index]
        with suppress(OSError):  # its death shows in `report`
            self.pipe.send(index)

    def report(self) -> Report:
        assert self.point
        name, self.point = self.point.name, None
        try:
            report: Report = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            report = Report(name, "failed", error=RunError(_death(self._process.exitcode or 0)))
            self._start()
        return report

    def ask_to_stop(self) -> None:
        if self._process.pid and self._process.is_alive():
            # Only TERM also ends a run that is too stuck to save.
            os.kill(self._process.pid, signal.SIGTERM if terminated.is_set() else signal.SIGUSR1)

    def end(self) -> None:
        if self.point:
            self.ask_to_stop()
        with suppress(OSError):
            self.pipe.send(None)
        self._process.join()

    def _start(self) -> None:
        # A fork inherits the signal handlers, so no signal can catch it unprepared.
        context = multiprocessing.get_context("fork")
        self.pipe, other_end = context.Pipe()
        self._process = context.Process(target=self._serve, args=(other_end,))
        self._process.start()
        other_end.close()

    def _serve(self, pipe: Connection) -> None:
        end_with_parent()
        self.pipe.close()
        with suppress(EOFError, ConnectionError):
            while (index := pipe.recv()) is not None:
                pipe.send(self._run(self._points[index]))


def _death(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "its process was killed. If memory ran out, lower --jobs."
    return f"its process ended with exit code {exit_code}."


class Executor:
    """All ranks make one, and call it together."""

    def __init__(self, world: World, jobs: int | None, folder: Path) -> None:
        with world.together():
            if world.size > 1 and (jobs or 1) > 1:
                raise InputError("under mpirun or srun, points run in turn. Leave out --jobs.")
        self.world, self._folder = world, folder
        self._jobs = 1 if world.size > 1 else jobs or usable_cores()

    def run(
        self, points: Sequence[Point], style: Style = "none", force: bool = False
    ) -> Iterator[Report]:
        """After a signal, the points that have not begun get no report."""
        run = partial(attempt, folder=self._folder, world=self.world, style=style, force=force)
        if min(self._jobs, len(points)) > 1:
            yield from side_by_side(points, run, self._jobs)
            return
        for point in points:
            if self.world.max([stop_requested.is_set()])[0]:
                return
            yield run(point)


class Tally:
    def __init__(self, total: int, say: Callable[[str], None]) -> None:
        self._total, self._say = total, say
        self._reports: list[Report] = []
        self._notes: set[str] = set()

    def add(self, report: Report) -> None:
        self._reports.append(report)
        for note in report.notes:
            if note not in self._notes:
                self._notes.add(note)
                self._say(f"Note: {note}")
        self._say(f"[{len(self._reports)}/{self._total}] {report.name}: {report.status}")

    def summary(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self._counts().items() if count)

    def exit_code(self) -> int:
        """Points that remain come first, so that a batch job is requeued for them."""
        if self._counts()["remaining"]:
            self._say("Stopped by a signal. The same command, without --force, continues.")
            return EXIT_CODES["stopped"]
        errors = [report.error for report in self._reports if report.error]
        if errors:
            raise type(errors[0])("\n".join(self._reasons()))
        return EXIT_CODES["finished"]

    def _reasons(self) -> Iterator[str]:
        """Each once, with the first point that failed for it."""
        alike = defaultdict(list)
        for report in self._reports:
            if report.error:
                alike[str(report.error).replace(report.name, "")].append(report)
        for first, *others in alike.values():
            more = f" (and {len(others)} more like it)" if others else ""
            yield f"{first.name}{more}: {first.error}"

    def _counts(self) -> dict[str, int]:
        seen = Counter(report.status for report in self._reports)
        ended = {status: seen[status] for status in ("finished", "diverged", "failed")}
        return ended | {"remaining": self._total - sum(ended.values())}


# So each method's search reads as one sequence, while the runs of all of them share the cores.


T = TypeVar("T")
Work = Generator[list[Point], Mapping[str, Report], T]


def completed(points: list[Point]) -> Work[None]:
    """Raises the error of the first point that could not run."""
    reports = (yield points) if points else {}
    for point in points:
        if error := reports[point.name].error:
            raise type(error)(f"{point.name}: {error}")


def together(works: Iterable[Work[T]]) -> Work[list[T]]:
    live, results = dict(enumerate(works)), {}
    reports: Any = None  # as a generator must first be sent
    while live:
        batch = []
        for number, work in list(live.items()):
            try:
                batch += work.send(reports)
            except StopIteration as end:
                results[number] = end.value
                del live[number]
        if batch:
            reports = yield batch
    return [results[number] for number in sorted(results)]


def drive(work: Work[str], crew: Executor, say: Callable[[str], None]) -> str:
    """Rank 0 does the work, and all ranks its runs. Returns its status, or `stopped`."""
    reports: Any = None
    notes: set[str] = set()

    def next_batch() -> list[Point] | str:
        try:
            return work.send(reports)
        except StopIteration as end:
            return str(end.value)

    while True:
        with crew.world.ending_all_on_crash():
            batch = crew.world.on_root(next_batch)
        if isinstance(batch, str):
            return batch
        reports = {}
        for report in crew.run(batch):
            reports[report.name] = report
            for note in report.notes:
                if (kind := re.sub(r"-?\d[\d.,e+-]*", "", note)) not in notes:
                    notes.add(kind)  # its numbers change with the step and the seed
                    say(f"Note: {note}")
        if len(reports) < len(batch) or any(one.status == "stopped" for one in reports.values()):
            return "stopped"
