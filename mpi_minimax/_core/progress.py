"""Long work: how far it has come, on standard error, and how long it took.

Work says what it is doing with `phase`, which sends and prints nothing. A thread that `showing`
starts does all the printing, so even one long call into a library is seen.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal

Style = Literal["bar", "lines", "none"]

# Those whose times a result keeps, in the order in which a run meets them.
PHASES = (
    *("loading", "network", "preparing", "tuning"),
    *("gradients", "exchange", "update", "measuring", "writing"),
)

_TICK_SECONDS = 0.2
_LEAST_SECONDS, _MOST_SECONDS = 2.0, 1800.0  # between lines in a log


@dataclass(eq=False)
class Phase:
    """The work itself moves `done` towards `total`, and may reword `what`."""

    name: str
    what: str
    total: float | None
    done: float = 0
    began: float = field(default_factory=perf_counter)
    inner_seconds: float = 0.0  # in the phases within it

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1) if self.total else 0.0


@dataclass
class _Followed:
    """The phases under way, from the outermost in, and the seconds of those that have ended."""

    tasks: list[Phase] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    display: "_Display | None" = None


_followed: ContextVar[_Followed | None] = ContextVar("followed", default=None)


@contextmanager
def phase(name: str, what: str = "", total: float | None = None) -> Iterator[Phase]:
    """Time counts towards the innermost phase's `name`, and its `what` is shown."""
    followed, task = _followed.get() or _Followed(), Phase(name, what or name, total)
    followed.tasks.append(task)
    try:
        yield task
    finally:
        followed.tasks.remove(task)
        seconds = perf_counter() - task.began
        followed.seconds[name] += seconds - task.inner_seconds
        if followed.tasks:
            followed.tasks[-1].inner_seconds += seconds


@contextmanager
def timing() -> Iterator[dict[str, float]]:
    """This process's seconds in the phases that end inside it, by name."""
    outer = _followed.get() or _Followed()
    with _following(_Followed(outer.tasks, display=outer.display)) as followed:
        yield followed.seconds


@contextmanager
def showing(style: Style) -> Iterator[None]:
    """The phases inside it. Only one rank of a job should ask for a style other than `none`."""
    with _following(_Followed()) as followed:
        if style == "none":
            yield
            return
        followed.display = display = (_Bar if style == "bar" else _Lines)(followed.tasks)
        display.start()
        try:
            yield
        finally:
            display.stop()


def announce(text: str) -> None:
    """A line for those who are shown progress."""
    if (followed := _followed.get()) and followed.display:
        followed.display.say(text)


def say(text: str) -> None:
    """A line on standard error, clear of any bar."""
    followed = _followed.get()
    ((followed and followed.display) or _Lines([])).say(text)


@contextmanager
def _following(followed: _Followed) -> Iterator[_Followed]:
    before = _followed.set(followed)
    try:
        yield followed
    finally:
        _followed.reset(before)


class _Display(threading.Thread):
    def __init__(self, tasks: list[Phase]) -> None:
        super().__init__(name="progress", daemon=True)
        self._tasks, self._ended, self._printing = tasks, threading.Event(), threading.Lock()
        self._shown: Phase | None = None

    def run(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            with self._printing:
                for task in self._tasks[-1:]:
                    self._show(task)

    def stop(self) -> None:
        self._ended.set()
        self.join()
        self._clear()

    def say(self, text: str) -> None:
        with self._printing:
            self._clear()
            print(text, file=sys.stderr, flush=True)

    def _show(self, task: Phase) -> None:
        raise NotImplementedError

    def _clear(self) -> None:
        """Takes away what a line would run into."""


class _Lines(_Display):
    """A line for each tenth of a task or, with no total, each time that it has doubled its age."""

    def __init__(self, tasks: list[Phase]) -> None:
        super().__init__(tasks)
        self._said_at, self._share = perf_counter(), 0.0

    def _show(self, task: Phase) -> None:
        now = perf_counter()
        if task is not self._shown:
            is_news = True
        elif task.total:
            is_news = task.share >= self._share + 0.1
        else:
            is_news = now - self._said_at >= self._said_at - task.began
        if now - self._said_at > (_LEAST_SECONDS if is_news else _MOST_SECONDS):
            self._shown, self._said_at, self._share = task, now, task.share
            share = f"{task.share:.0%}, " if task.total else ""
            print(f"{task.what} ({share}{now - task.began:.0f} s)", file=sys.stderr, flush=True)


class _Bar(_Display):
    _bar: Any = None

    def _show(self, task: Phase) -> None:
        from tqdm import tqdm

        if task is not self._shown:
            self._clear()
            share = " {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
            layout = "{desc}" + (share if task.total else " {elapsed}")
            self._bar = tqdm(
                desc=task.what, total=task.total, initial=task.done, leave=False, bar_format=layout
            )
            self._shown = task
        self._bar.set_description_str(task.what, refresh=False)
        self._bar.n = min(task.done, task.total or 0)
        self._bar.refresh()

    def _clear(self) -> None:
        if self._shown:
            self._bar.close()
            self._shown = None
