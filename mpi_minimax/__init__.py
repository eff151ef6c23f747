"""Decentralized minimax optimization over MPI.

The names in `__all__` are the public interface. Modules with a leading underscore are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._core.errors import InputError, RunError

if TYPE_CHECKING:
    from ._classifier import AUCClassifier
    from ._methods.estimator import Estimator
    from ._methods.strategy import Strategy
    from ._problems.custom.interface import Agent, LocalProblem
    from ._results.reader import Result, load
    from ._run.api import run
    from ._studies.runs import load_runs

__version__ = "0.2.0"
__all__ = [
    "AUCClassifier",
    "Agent",
    "Estimator",
    "InputError",
    "LocalProblem",
    "Result",
    "RunError",
    "Strategy",
    "load",
    "load_runs",
    "run",
]

# Imported on first use, so that `--help` and signal handlers do not wait for NumPy.
_HOMES = {
    "Estimator": "._methods.estimator",
    "Strategy": "._methods.strategy",
    "Agent": "._problems.custom.interface",
    "LocalProblem": "._problems.custom.interface",
    "AUCClassifier": "._classifier",
    "load_runs": "._studies.runs",
    "Result": "._results.reader",
    "load": "._results.reader",
    "run": "._run.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
