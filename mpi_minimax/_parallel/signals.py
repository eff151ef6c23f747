"""Signals that ask a run to save and stop. Imports nothing slow."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
stop_requested = threading.Event()


def _request_stop(number: int, frame: FrameType | None) -> None:
    stop_requested.set()
    if number == signal.SIGINT:  # a second Ctrl-C does not wait
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def catch_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _request_stop)


@contextmanager
def catching_stop_signals() -> Iterator[None]:
    """For a run inside someone else's program, whose handlers come back afterwards."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    catch_stop_signals()
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        stop_requested.clear()
