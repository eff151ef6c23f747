"""Notices that a run has stopped moving, and warns of it or ends the job.

A thread on each rank looks at two counters a few times a second, so a round does nothing for it.
A rank that is stuck in its own work reports itself. One that is frozen cannot: the ranks that wait
for it find it by a ping. One that holds the interpreter's lock is ended by the fuse.
"""

import faulthandler
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context
from functools import partial
from pathlib import Path
from types import FrameType
from typing import NoReturn, Self

from .._core.errors import RunError, listed
from .._core.notes import warn
from .._kernels.fuse import Fuse, forbid_exit
from .launch import end_launcher_if_it_lingers
from .signals import signal_pipe, terminated
from .world import World, error_line

_LOOK_SECONDS = 0.25
_LEAST_FOR_A_NOTE, _PACES_FOR_A_NOTE = 20.0, 10  # a pace is the longest step so far
_LEAST_AFTER_TERM, _PACES_AFTER_TERM = 5.0, 3
_OUTSIDE_ROUNDS = 10  # setting up and putting the result together get this many times as long
_LAST_RESORT = 5.0  # seconds more, for a better way of ending to work
_SECONDS_BEFORE_PING = 1.0  # a stuck rank that can speak knows more: the line
_SECONDS_TO_ANSWER = 1.5
_SHOWN_FRAMES = 4  # at each end of a stack
_KEPT = "Any committed rounds are kept, and the run can be resumed."
_ENDED_IN_SET_UP = "the run was sent TERM while it was setting up, and ends before taking a round."
_PACKAGE = str(Path(__file__).parents[1])
_WAITING_PLACES = (str(Path(__file__).parent), f"{os.sep}mpi4py{os.sep}")


class Watchdog:
    """A step is a round, a measurement or a checkpoint. Times are by the fuse's clock."""

    def __init__(self, world: World, limit: float | None) -> None:
        """With no limit, it ends a run only after TERM."""
        self._world, self._limit, self._fuse = world, limit, Fuse()
        self._worker = threading.get_ident()
        self._round: Callable[[], int] | None = None
        self._agents, self._in_rounds = 0, False
        self._mark, self._pace, self._notes = (0, 0), 0.0, 0
        self._failure: RunError | None = None
        self._can_interrupt = self._has_signals = False
        self._moved_at = 0.0
        self._pinged_at: float | None = None
        self._pings_from_below = 0  # when the run last moved
        # So that the first rank to speak usually ends the job before the others do.
        self._delay = _LOOK_SECONDS * world.rank.bit_length()

    @contextmanager
    def running(self) -> Iterator[Self]:
        world, done = self._world, threading.Event()
        stuck = RunError(
            f"{world.name_of(world.rank)} is stuck in a call to compiled code, past stall_seconds "
            "or after TERM.",
            _KEPT,
            code="run-hung",
        )
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                self._take_signals(stack)
                stack.enter_context(_no_silent_exit(world))
            signals, close = stack.enter_context(signal_pipe())
            self._restart()
            for work in (
                partial(self._fuse.burn, signals, error_line(stuck).encode()),
                partial(self._keep_looking, done),
            ):
                thread = threading.Thread(target=work, daemon=True)
                thread.start()
                stack.callback(thread.join)
            stack.callback(close)
            stack.callback(done.set)
            world.while_waiting.append(self._find_silent_ranks)
            stack.callback(world.while_waiting.remove, self._find_silent_ranks)
            world.before_abort.append(self._end_soon)
            stack.callback(world.before_abort.remove, self._end_soon)
            yield self

    def follow(self, round: Callable[[], int], agents: int) -> None:
        """Set-up is over."""
        self._round, self._agents, self._in_rounds = round, agents, True
        self._let_fuse_show_stack()
        self._restart()

    def relax(self) -> None:
        """The rounds are over."""
        self._in_rounds = False
        self._restart()

    def _take_signals(self, stack: ExitStack) -> None:
        """Two that nothing else uses."""
        self._has_signals = True
        if self._limit:  # or else only TERM can end the set-up, and that needs no explaining
            self._let_fuse_show_stack()
        stack.callback(faulthandler.unregister, signal.SIGURG)
        if self._world.size == 1:  # an exception spares a notebook, and the rest of a sweep
            before = signal.signal(signal.SIGVTALRM, self._raise_failure)
            stack.callback(signal.signal, signal.SIGVTALRM, before or signal.SIG_DFL)
            self._can_interrupt = True

    def _let_fuse_show_stack(self) -> None:
        if self._has_signals:
            faulthandler.register(signal.SIGURG, file=2, all_threads=False)

    def _raise_failure(self, number: int, frame: FrameType | None) -> None:
        if self._failure:
            raise self._failure

    def _keep_looking(self, done: threading.Event) -> None:
        while not done.wait(_LOOK_SECONDS) and not self._fuse.exit_code:
            if terminated.is_set():
                self._fuse.terminated_at = min(self._fuse.terminated_at, self._clock)
            mark = self._round() if self._round else 0, self._world.meetings
            if mark != self._mark:
                if self._in_rounds:
                    self._pace = max(self._pace, self._clock - self._moved_at)
                self._mark = mark
                self._restart()
            elif self._overdue() > self._delay:
                self._look_into_it()
            self._set_fuse()

    def _look_into_it(self) -> None:
        frame, own = sys._current_frames()[self._worker], [self._world.rank]
        waits = any(place in frame.f_code.co_filename for place in _WAITING_PLACES)
        is_late = self._clock > self._end_at() + self._delay + _LAST_RESORT
        if waits and self._world.size > 1:
            if is_late:  # inside one call of MPI's, and so unable to ping
                self._report(own, "waits for another rank", _stack_text(frame))
        elif is_late or not self._failure:
            self._report(own, "is stuck", _stack_text(frame))

    def _find_silent_ranks(self, waited: float) -> None:
        """While this rank waits for others. The lowest rank that waits asks, and reports."""
        world = self._world
        if self._overdue() < 0 or world.pings_from_below != self._pings_from_below:
            self._pinged_at = None
        elif self._pinged_at is None:
            if self._overdue() > _SECONDS_BEFORE_PING + self._delay:
                self._pinged_at = self._clock
                world.ping()
        elif self._clock > self._pinged_at + _SECONDS_TO_ANSWER:
            self._pinged_at = None
            if silent := sorted(world.silent):
                self._report(silent, "do not answer" if len(silent) > 1 else "does not answer")
            else:
                self._report([world.rank], "waits for the other ranks, and they wait too")

    def _report(self, ranks: Sequence[int], what: str, stack: str = "") -> None:
        """Ends the job if the time is up, and otherwise warns."""
        world, idle = self._world, self._clock - self._moved_at
        names = listed([world.name_of(rank, self._agents) for rank in ranks], most=4)
        text = f"the run has stood still for {idle:.0f} s {self._stage()}: {names} {what}."
        if self._clock < self._end_at():
            self._notes += 1
            advice = "If it is hung, TERM ends it. With stall_seconds set, it would end by itself."
            # In a context of its own: a held note would never be seen if the run is hung.
            Context().run(warn, "run-idle", f"{text} {advice}{stack}")
        elif self._can_interrupt and not self._failure:
            self._failure = self._ending(text, stack)
            signal.pthread_kill(self._worker, signal.SIGVTALRM)
        else:
            if any(world.hosts[rank] != world.hosts[world.rank] for rank in ranks):
                end_launcher_if_it_lingers()
            world.abort(self._ending(text, stack))

    def _ending(self, text: str, stack: str) -> RunError:
        if self._is_terminated() and not self._round:  # an import or a large file is just slow
            return RunError(_ENDED_IN_SET_UP, code="run-terminated")
        cause = "It was sent TERM" if self._is_terminated() else f"stall_seconds is {self._limit:g}"
        kept = f" {_KEPT}" if self._round else ""
        return RunError(f"{text} {cause}, so it ends here.{kept}{stack}", code="run-hung")

    def _stage(self) -> str:
        if not self._round:
            return "in its set-up"
        return f"in round {self._round() + 1}" if self._in_rounds else "after its last round"

    def _end_soon(self, exit_code: int) -> None:
        """MPI's Abort can itself wait for ever, for a host that has gone silent."""
        self._fuse.exit_code, self._fuse.deadline = exit_code, self._clock + 3

    @property
    def _clock(self) -> float:
        return self._fuse.clock

    def _overdue(self) -> float:
        """The seconds since a note or the end fell due. Negative while all is well."""
        return self._clock - min(self._end_at(), self._note_at())

    def _restart(self) -> None:
        self._moved_at, self._notes, self._failure = self._clock, 0, None
        self._pings_from_below = self._world.pings_from_below
        self._set_fuse()

    def _set_fuse(self) -> None:
        """It only burns down if this thread can no longer run."""
        fuse, soon = self._fuse, self._clock + 2
        fuse.grace = self._grace() + 1
        fuse.deadline = max(soon, self._moved_at + self._allowed() + 1)
        fuse.deadline_if_terminated = max(soon, self._moved_at + fuse.grace)

    def _allowed(self) -> float:
        return (self._limit or math.inf) * (1 if self._in_rounds else _OUTSIDE_ROUNDS)

    def _grace(self) -> float:
        is_saving = self._round is not None and not self._in_rounds
        grace = max(_LEAST_AFTER_TERM, _PACES_AFTER_TERM * self._pace)
        return grace * (_OUTSIDE_ROUNDS if is_saving else 1)

    def _is_terminated(self) -> bool:
        return self._clock >= self._term_ends_at()

    def _term_ends_at(self) -> float:
        return max(self._moved_at, self._fuse.terminated_at) + self._grace()

    def _end_at(self) -> float:
        return min(self._moved_at + self._allowed(), self._term_ends_at())

    def _note_at(self) -> float:
        if self._limit:
            return math.inf
        first = max(_LEAST_FOR_A_NOTE, _PACES_FOR_A_NOTE * self._pace)
        return self._moved_at + first * 4.0**self._notes * (
            1 if self._in_rounds else _OUTSIDE_ROUNDS
        )


def _stack_text(frame: FrameType) -> str:
    """The user's frames, or else the innermost of ours."""
    frames = traceback.extract_stack(frame)
    ours = max(i for i, entry in enumerate(frames) if entry.filename.startswith(_PACKAGE))
    theirs = [entry for entry in frames[ours + 1 :] if not entry.filename.startswith("<frozen")]
    lines = traceback.format_list(theirs or [frames[ours]])
    if len(lines) > 2 * _SHOWN_FRAMES:
        lines[_SHOWN_FRAMES:-_SHOWN_FRAMES] = ["  ...\n"]
    return "\n" + "".join(lines).rstrip()


@contextmanager
def _no_silent_exit(world: World) -> Iterator[None]:
    """A launcher takes a rank that exits with 0 for a success, and quietly ends the others."""
    really_exit, process = os._exit, os.getpid()
    fact = f"{world.name_of(world.rank)} exited in the middle of the run."
    error = RunError(fact, _KEPT, code="rank-exited")

    def exit_loudly(status: int) -> NoReturn:
        if status == 0 and os.getpid() == process:
            world.abort(error.with_remedy(_KEPT + _stack_text(sys._getframe(1))))
        really_exit(status)

    os._exit = exit_loudly
    forbid_exit(error_line(error).encode())
    try:
        yield
    finally:
        forbid_exit(None)
        os._exit = really_exit
