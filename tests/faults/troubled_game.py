"""A small custom problem that a test can slow down, or break on one agent."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np

from mpi_minimax import LocalProblem


def game(agent, trouble=None, victim=0, after=0, warned_at_start=False):
    if warned_at_start:
        signal.raise_signal(signal.SIGUSR1)
    targets, calls = agent.rng.standard_normal((8, 2)), 0

    def gradient(x, y, batch):
        nonlocal calls
        calls += 1
        # While this file exists the run crawls, so a test is sure to catch it midway.
        if "BRAKE" in os.environ and Path(os.environ["BRAKE"]).exists():
            time.sleep(float(os.environ.get("BRAKE_SECONDS", 0.05)))
        if trouble and agent.index == victim and calls > after:
            return _troubled(trouble)
        return x - targets[batch].mean(axis=0) + y, x - y

    return LocalProblem(
        x0=np.zeros(2), y0=np.zeros(2), gradient=gradient, rows=8, smoothness=2, concavity=1
    )


def _troubled(trouble):
    if "TROUBLE_BEGAN" in os.environ:
        Path(os.environ["TROUBLE_BEGAN"]).touch()
    if trouble == "exception":
        raise ZeroDivisionError("the gradient broke")
    if trouble == "kill":
        time.sleep(0.5)  # the other ranks are waiting for this one by then
        signal.raise_signal(signal.SIGKILL)
    if trouble == "hang":
        time.sleep(600)  # the line that hangs
    if trouble == "hang with the lock":
        sum(map(ctypes.PyDLL(None).sleep, [1] * 600))  # in which no line of Python runs
    if trouble == "freeze":
        signal.raise_signal(signal.SIGSTOP)
    if trouble == "os._exit":
        os._exit(0)
    if trouble == "C's exit":
        ctypes.CDLL(None).exit(0)
    if trouble == "exit":
        raise SystemExit(0)
    return np.zeros(3) if trouble == "shape" else np.full(2, np.nan), np.zeros(2)
