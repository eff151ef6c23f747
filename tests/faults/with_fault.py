"""`python with_fault.py FAULT ARGUMENTS...` is `mpi-minimax ARGUMENTS...` with a fault, in JSON."""

import json
import os
import resource
import signal
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

from mpi_minimax.__main__ import main
from mpi_minimax._parallel import launch as starter
from mpi_minimax._parallel import watchdog
from mpi_minimax._parallel.launch import launched_tasks


def on_call(function, number, action):
    """Acts just before that call of `module.Class.method` or `module.function`."""
    owner, name = function.rsplit(".", 1)
    owner = resolve_name(f"mpi_minimax.{owner}")
    original, calls = getattr(owner, name), iter(range(1, sys.maxsize))

    def faulty(*arguments, **options):
        if next(calls) == number:
            action()
        return original(*arguments, **options)

    setattr(owner, name, faulty)


def crash():
    raise ZeroDivisionError("a bug")


def fill_disk():
    """The kernel now fails any write past a file's first kilobytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))


ACTIONS = {
    "crash": crash,
    "fill": fill_disk,
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "warn": lambda: os.kill(os.getpid(), signal.SIGUSR1),
}

if __name__ == "__main__":
    fault = json.loads(sys.argv.pop(1))
    if "watch" in fault:  # shorter waits
        vars(watchdog).update(fault["watch"])
    if "scripts" in fault:  # where `run -n` looks for mpiexec
        starter.sysconfig = SimpleNamespace(get_path=lambda name: fault["scripts"])
    if "do" in fault and launched_tasks()[1] in fault.get("ranks", [0]):
        on_call(fault["before"], fault.get("call", 1), ACTIONS[fault["do"]])
    main()
