"""Decentralized minimax optimization over MPI.

K agents, each with private data, solve min over x, max over y of their mean loss, and talk only to
their neighbours in a graph.

- `run` runs a spec, and `load` opens its `Result`. `load_runs` reads many as one table.
- A method of your own is a `Strategy` or an `Estimator`. `mpi_minimax.strategies` has the built-in
  ones, and `mpi_minimax.testing` the checks that they pass.
- A problem of your own is a function from an `Agent` to a `LocalProblem`. `mpi_minimax.torch` makes
  one of a PyTorch module.
- `AUCClassifier` is the scikit-learn estimator.
- Bad input raises `InputError`, and other failures `RunError`. Every `Note` goes to the logger
  ``mpi_minimax``. Each of these has a stable ``code``.

Modules with a leading underscore are private.

Examples
--------
>>> import mpi_minimax
>>> spec = {"problem": {"kind": "quadratic"}, "network": {"agents": 4}}
>>> mpi_minimax.run(spec, "game.h5").status
'finished'
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._core.errors import InputError, RunError
from ._core.notes import Note

if TYPE_CHECKING:
    from ._classifier import AUCClassifier
    from ._methods.estimator import Estimator, Oracle
    from ._methods.state import State
    from ._methods.strategy import Run, Strategy
    from ._problems.interface import Agent, LocalProblem
    from ._results.reader import Result, load
    from ._run.api import run
    from ._studies.tables import load_runs

__version__ = "0.2.0"
__all__ = [
    "AUCClassifier",
    "Agent",
    "Estimator",
    "InputError",
    "LocalProblem",
    "Note",
    "Oracle",
    "Result",
    "Run",
    "RunError",
    "State",
    "Strategy",
    "load",
    "load_runs",
    "run",
]

# Imported on first use, so that `--help` and signal handlers do not wait for NumPy.
_HOMES = {
    "Estimator": "._methods.estimator",
    "Oracle": "._methods.estimator",
    "Strategy": "._methods.strategy",
    "Run": "._methods.strategy",
    "State": "._methods.state",
    "Agent": "._problems.interface",
    "LocalProblem": "._problems.interface",
    "AUCClassifier": "._classifier",
    "load_runs": "._studies.tables",
    "Result": "._results.reader",
    "load": "._results.reader",
    "run": "._run.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
