"""Signals that ask a run to save and stop. Imports nothing slow."""

import atexit
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT)
_BURST_SECONDS = 1.0  # GNU timeout sends each signal twice, and launchers pass theirs on


class _Flag:
    """Unlike `threading.Event` it has no lock, on which one handler inside another would hang."""

    _value = False

    def set(self) -> None:
        self._value = True

    def clear(self) -> None:
        self._value = False

    def is_set(self) -> bool:
        return self._value


stop_requested = _Flag()
terminated = _Flag()  # by TERM, which also ends a run that is too stuck to save
_piping = _Flag()
_interrupted_at = math.inf


def _request_stop(number: int, frame: FrameType | None) -> None:
    """Another signal may enter this at any line, so it takes no lock and imports nothing."""
    global _interrupted_at
    stop_requested.set()
    if number == signal.SIGTERM:
        terminated.set()
    if number == signal.SIGINT:
        before, _interrupted_at = _interrupted_at, time.monotonic()
        if _interrupted_at > before + _BURST_SECONDS:  # a second Ctrl-C does not wait
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)


def catch_stop_signals() -> None:
    """For the rest of this process's life."""
    for number in STOP_SIGNALS:
        signal.signal(number, _request_stop)
        # Python drops its handlers before MPI winds down, and a late signal would fail a saved run.
        atexit.register(signal.signal, number, signal.SIG_IGN)


@contextmanager
def catching_stop_signals() -> Iterator[None]:
    """For a run inside someone else's program, whose handlers come back afterwards."""
    global _interrupted_at
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, _request_stop) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        stop_requested.clear()
        terminated.clear()
        _interrupted_at = math.inf


@contextmanager
def signal_pipe() -> Iterator[tuple[int, Callable[[], object]]]:
    """A pipe that gets each signal's number even while Python is stuck, and a way to send it 0."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours and (other := signal.set_wakeup_fd(sink, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(other)  # an event loop's
        is_ours = False
    if is_ours:
        _piping.set()
    try:
        yield source, lambda: os.write(sink, b"\0")
    finally:
        if is_ours:
            _stop_piping()
        os.close(source)
        os.close(sink)


def _stop_piping() -> None:
    if _piping.is_set():
        signal.set_wakeup_fd(-1)
        _piping.clear()


# TERM for a worker in the user's own pool is not for us.
os.register_at_fork(after_in_child=_stop_piping)
