"""Running a study's tasks: on all ranks in turn, or side by side in processes of this machine."""

import glob
import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from .._core.documents import DATA_KEYS, paths_in
from .._core.errors import Failure, InputError, RunError
from .._core.limits import machine_memory, size_text
from .._core.notes import Note, emit, log
from .._core.progress import Style, say
from .._data.spec import AGENT_MARK
from .._parallel.launch import end_with_parent
from .._parallel.signals import stop_requested, terminated
from .._parallel.world import World
from .._run.session import run_to_file
from .._run.spec import Spec
from .markup import printable

_SIGNAL_DELAY = 0.1  # the most seconds before a signal is passed on to the workers
_QUIET_SECONDS = 5.0  # between lines of progress within a batch of runs
_MEMORY_A_BYTE = 5  # of a run's files, at its peak and with room to spare


class Task(NamedTuple):
    """One run of a study."""

    name: str  # of its result, within the study's folder
    spec: Spec


class TaskReport(NamedTuple):
    name: str
    status: str  # a run's, or `failed`
    notes: Sequence[Note] = ()
    error: Failure | None = None


_Attempt = Callable[[Task], TaskReport]
T = TypeVar("T")
# A study whose next runs depend on its last is a generator: it yields tasks, and is sent their
# reports by name. So each method's search reads as one sequence, while all share the cores.
Work = Generator[list[Task], Mapping[str, TaskReport], T]


class Executor:
    """All ranks make one, and call it together.

    Results go to files in the folder, and continue those that are there.

    A study's runs would give the same notes over and over, with other numbers. So only the first
    run to give a code is heard on it.
    """

    def __init__(self, world: World, jobs: int | None, folder: Path) -> None:
        with world.together():
            if world.size > 1 and (jobs or 1) > 1:
                raise InputError(
                    "under mpirun or srun, points run in turn.",
                    "Leave out --jobs.",
                    code="option-conflict",
                )
        self.world, self.folder = world, folder
        self._jobs = 1 if world.size > 1 else jobs
        self._codes_said: set[str] = set()

    def run(
        self, tasks: Sequence[Task], style: Style = "none", force: bool = False
    ) -> Iterator[TaskReport]:
        """Reports as the tasks end. After a signal, those that have not begun get none."""
        attempt = partial(self._attempt, style=style, force=force)
        if len(tasks) > 1 and not self._jobs:
            self._jobs = _affordable_jobs(tasks)
        jobs = min(self._jobs or 1, len(tasks))
        reports = _side_by_side(tasks, attempt, jobs) if jobs > 1 else self._in_turn(tasks, attempt)
        for report in reports:
            for note in report.notes:
                if note.code not in self._codes_said:
                    emit(note)
            self._codes_said.update(note.code for note in report.notes)
            yield report

    def drive(self, work: Work[str]) -> str:
        """Rank 0 does the work, and all ranks its runs. Returns its status, or `stopped`."""
        reports: Any = None  # as a generator must first be sent
        done, said_at = 0, monotonic()

        def next_tasks() -> list[Task] | str:
            try:
                return work.send(reports)
            except StopIteration as end:
                return str(end.value)

        while True:
            with self.world.ending_all_on_crash():
                tasks = self.world.on_root(next_tasks)
            if isinstance(tasks, str):
                return tasks
            reports, planned = {}, done + len(tasks)
            for report in self.run(tasks):
                reports[report.name], done = report, done + 1
                if self.world.is_root and (
                    done == planned or monotonic() > said_at + _QUIET_SECONDS
                ):
                    name, said_at = printable(Path(report.name).stem), monotonic()
                    say(f"Run {done} of {planned} so far: {name} {report.status}")
            if sum(report.status != "stopped" for report in reports.values()) < len(tasks):
                return "stopped"

    def _in_turn(self, tasks: Sequence[Task], attempt: _Attempt) -> Iterator[TaskReport]:
        for task in tasks:
            if self.world.max([stop_requested.is_set()])[0]:
                return
            yield attempt(task)

    def _attempt(self, task: Task, style: Style, force: bool) -> TaskReport:
        world, path = self.world, self.folder / task.name
        with held_notes() as notes:
            try:
                with world.ending_all_on_crash():  # lets through only the errors that all share
                    end = run_to_file(task.spec, path, world, style, resume=not force, force=force)
                return TaskReport(task.name, end.status, notes)
            except Failure as error:
                world.close_channels()
                return TaskReport(task.name, "failed", notes, error)


@contextmanager
def held_notes() -> Iterator[list[Note]]:
    """All that this rank would print. A site's notes for its own eyes pass by `collecting`."""
    notes: list[Note] = []

    def hold(record: logging.LogRecord) -> bool:
        notes.append(Note(vars(record)["code"], record.getMessage(), record.levelno))
        return False

    log.addFilter(hold)
    try:
        yield notes
    finally:
        log.removeFilter(hold)


def interleaved(works: Iterable[Work[T]]) -> Work[list[T]]:
    """Their results, with the tasks that they wait for at one time run as one batch."""
    live, results = dict(enumerate(works)), {}
    reports: Any = None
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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _affordable_jobs(tasks: Sequence[Task]) -> int:
    """One a core, as far as memory allows: a run in one process holds all of its data."""
    read = {
        tuple(path for key, path in paths_in(task.spec.document()) if key in DATA_KEYS)
        for task in tasks
    }
    largest = max(sum(map(_bytes_in, paths)) for paths in read)
    jobs = max(1, machine_memory() // (_MEMORY_A_BYTE * largest + 1))
    if jobs < min(usable_cores(), len(tasks)):
        say(f"Running {jobs} at a time, as each holds {size_text(largest)} of files. See --jobs.")
    return min(jobs, usable_cores())


def _bytes_in(pattern: str) -> int:
    files = map(Path, {pattern, *glob.glob(pattern.replace(AGENT_MARK, "*"))})  # noqa: PTH207
    return sum(file.stat().st_size for file in files if os.path.isfile(file))  # noqa: PTH113


def _side_by_side(tasks: Sequence[Task], attempt: _Attempt, jobs: int) -> Iterator[TaskReport]:
    """The standard pools do not fit: they end workers with SIGTERM, which here means `save`."""
    waiting = deque(range(len(tasks)))
    workers = [_Worker(tasks, attempt) for _ in range(jobs)]
    try:
        while True:
            for worker in workers:
                if stop_requested.is_set():
                    worker.ask_to_stop()
                elif waiting and not worker.task:
                    worker.begin(waiting.popleft())
            busy = [worker for worker in workers if worker.task]
            if not busy:
                return
            ready = wait([worker.pipe for worker in busy], _SIGNAL_DELAY)
            yield from (worker.report() for worker in busy if worker.pipe in ready)
    finally:
        for worker in workers:
            worker.end()


class _Worker:
    """A process that takes one task at a time, and is replaced if a task kills it."""

    def __init__(self, tasks: Sequence[Task], attempt: _Attempt) -> None:
        self._tasks, self._attempt = tasks, attempt
        self.task: Task | None = None
        self._start()

    def begin(self, index: int) -> None:
        self.task = self._tasks[index]
        with suppress(OSError):  # its death shows in `report`
            self.pipe.send(index)

    def report(self) -> TaskReport:
        assert self.task
        name, self.task = self.task.name, None
        try:
            report: TaskReport = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            report = TaskReport(name, "failed", error=_death(self._process.exitcode))
            self._start()
        return report

    def ask_to_stop(self) -> None:
        if self._process.pid and self._process.is_alive():
            # Only TERM also ends a run that is too stuck to save.
            os.kill(self._process.pid, signal.SIGTERM if terminated.is_set() else signal.SIGUSR1)

    def end(self) -> None:
        if self.task:
            self.ask_to_stop()
        with suppress(OSError):
            self.pipe.send(None)
        self._process.join()

    def _start(self) -> None:
        # A fork inherits the signal handlers, so no signal can catch it unprepared. It inherits
        # the context too, so its messages name the command's flags.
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
                pipe.send(self._attempt(self._tasks[index]))


def _death(exit_code: int | None) -> RunError:
    if exit_code == -signal.SIGKILL:
        remedy = "If memory ran out, lower --jobs."
        return RunError("its process was killed.", remedy, code="worker-died")
    return RunError(f"its process ended with exit code {exit_code}.", code="worker-died")
