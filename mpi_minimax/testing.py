"""The contract test for a method of your own, to call from pytest or a script."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ._core.errors import InputError, RunError
from ._core.plugins import holding
from ._methods.algorithm import RECIPES
from ._methods.estimator import Estimator
from ._methods.estimators import ESTIMATORS
from ._methods.plugins import role_of
from ._methods.rehearsal import IgnoresConstraints
from ._methods.strategy import Strategy
from ._parallel.world import World
from ._results.reader import Result, load
from ._run.progress import Progress
from ._run.session import execute
from ._run.spec import Spec, read_document

__all__ = ["check_method"]

Method = type[Strategy] | type[Estimator] | Strategy | Estimator | str | Mapping[str, Any]

_GAME = {"kind": "quadratic", "dim_x": 4, "dim_y": 3, "samples": 32, "condition": 4}
_STEP = 0.05  # for a rule that has no `auto`; the game's smoothness is about 2
_BOX = 0.1


def check_method(method: Method, *, exact: bool = False, rounds: int = 3000, **keys: Any) -> None:
    """Raises `AssertionError`, with the cause, unless the method keeps its side of the contract.

    `method` is a `Strategy` or `Estimator`, a name or `file.py:Class` as in a spec, or a whole
    `algorithm` block, and `keys` are further keys of that block. A strategy alone gets `page`, and
    an estimator alone gets `ed`. On a small quadratic game of six agents, the method must

    - pass what `mpi-minimax check` asks of a rule, which keeps its bits the same on any ranks;
    - give the same bits after a resume;
    - if it says that it is linear, do the same when it is compiled as when it is not;
    - halve the agents' distance to the solution in `rounds` or, if `exact`, bring it below 1e-8;
    - if it projects at all, gain on it under a box too, or reach it if `exact`.
    """
    with TemporaryDirectory() as folder, holding():
        try:
            _Contract(_block(method, keys), Path(folder)).check(exact, rounds)
        except (InputError, RunError) as error:
            raise AssertionError(str(error)) from None


def _block(method: Method, keys: dict[str, Any]) -> dict[str, Any]:
    if isinstance(method, Mapping):
        block = dict(method)
    elif isinstance(method, Strategy | Estimator):
        role = role_of(type(method))
        options = {key: value for key, value in method.settings().items() if key not in keys}
        block = {role: type(method), f"{role}_options": options}
    elif isinstance(method, str) and ":" not in method:
        role = "estimator" if method in ESTIMATORS else "strategy"
        block = {"method" if method in RECIPES else role: method}
    else:
        block = {role_of(method): method}
    block |= keys
    return block if "method" in block else {"estimator": "page", "strategy": "ed"} | block


class _Contract:
    def __init__(self, algorithm: dict[str, Any], folder: Path) -> None:
        self._algorithm, self._folder = algorithm, folder
        if not algorithm.keys() & {"step", "step_x", "step_y"}:
            rule = self._spec(0, step=_STEP).algorithm.rule
            self._algorithm = algorithm | ({} if rule._has_auto_step else {"step": _STEP})

    def check(self, exact: bool, rounds: int) -> None:
        whole = self._run("whole", 40)
        self._run("resumed", 17)
        if not np.array_equal(_last(self._run("resumed", 40, resume=True)), _last(whole)):
            raise AssertionError("a resumed run differs. Keep all that it remembers in `state`.")
        if "schedule" not in self._algorithm:
            # Any schedule makes the rule run as it is written. This one starts after the end.
            written = self._run("written", 40, schedule={"kind": "steps", "at": [99]})
            if not np.allclose(_last(written), _last(whole), rtol=0, atol=1e-10):
                raise AssertionError("the rule says linear = True, but differs when compiled.")
        self._require_progress(self._run("long", rounds), exact, 0.5, "")
        box = {"kind": "box", "low": -_BOX, "high": _BOX}
        try:
            boxed = self._run("boxed", rounds, problem={"constraint_x": box, "constraint_y": box})
        except IgnoresConstraints:
            return  # which a user is told before any run
        self._require_progress(boxed, exact, 1, " under a box")

    def _require_progress(self, result: Result, exact: bool, share: float, where: str) -> None:
        first, last = (
            np.sqrt(values["distance"] ** 2 + values["consensus_error"])  # the agents' own
            for values in (result._measured(0), result.final)
        )
        if not last < (goal := 1e-8 if exact else share * first):
            raise AssertionError(
                f"the distance to the solution{where} went from {first:.3g} to {last:.3g} in "
                f"{result.rounds_done} rounds, and not below {goal:.3g}. Check the rule, or pass "
                "another step= or more rounds=."
            )

    def _spec(self, rounds: int, problem: Mapping[str, Any] = {}, **keys: Any) -> Spec:
        document = {
            "rounds": rounds,
            "problem": _GAME | {"heterogeneity": 0.5} | dict(problem),
            "network": {"agents": 6},
            "algorithm": self._algorithm | keys,
            "output": {"iterates_every": max(rounds, 1), "metrics_every": 0},
        }
        return Spec.parse(read_document(document))

    def _run(self, name: str, rounds: int, resume: bool = False, **more: Any) -> Result:
        path = self._folder / f"{name}.h5"
        outcome = execute(
            self._spec(rounds, **more), path, World(), Progress("none"), resume=resume
        )
        if outcome.status != "finished":
            raise AssertionError(outcome.advice)
        return load(path)


def _last(result: Result) -> Any:
    return np.hstack([result.x[-1], result.y[-1]])
