"""The contract test for a method of your own, to call from pytest or a script."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ._core.arrays import Floats
from ._core.errors import InputError, RunError
from ._core.plugins import holding
from ._methods.algorithm import RECIPES
from ._methods.estimator import Estimator
from ._methods.estimators import ESTIMATORS
from ._methods.plugins import role_of
from ._methods.strategy import Strategy, has_auto_step
from ._results.reader import Result, load
from ._run.resolve import resolve
from ._run.session import run_in_memory, run_to_file
from ._run.spec import Spec, read_document

__all__ = ["check_method"]

Method = type[Strategy] | type[Estimator] | Strategy | Estimator | str | Mapping[str, Any]
Block = dict[str, Any]  # a spec's `algorithm`

_GAME = {"kind": "quadratic", "dim_x": 4, "dim_y": 3, "samples": 32, "condition": 4}
_STEP = 0.05  # for a rule that has no `auto`; the game's smoothness is about 2
_BOX = {"kind": "box", "low": -0.1, "high": 0.1}


def check_method(method: Method, *, exact: bool = False, rounds: int = 3000, **keys: Any) -> None:
    """Tests that a method keeps its side of the contract, on a quadratic game of six agents.

    The method must

    - pass what ``mpi-minimax check`` asks of a rule, which keeps its bits the same on any ranks;
    - give the same bits after a resume;
    - if it says that it is linear, do the same when it is compiled as when it is not;
    - halve the agents' distance to the solution in `rounds`;
    - if it projects at all, gain on the solution under a box too.

    Parameters
    ----------
    method : Strategy, Estimator, str or dict
        A class or an instance, a name or ``file.py:Class`` as in a spec, or a whole ``algorithm``
        block. A strategy alone gets ``page``, and an estimator alone gets ``ed``.
    exact : bool, default False
        Whether the distance must fall below 1e-8, with and without the box.
    rounds : int, default 3000
        How many it may take.
    **keys
        Further keys of the ``algorithm`` block, such as ``step``.

    Raises
    ------
    AssertionError
        With the cause.

    Examples
    --------
    >>> check_method("atc-gt", exact=True, local_steps=3)
    """
    with holding():
        try:
            _check(_with_step(_block(method, keys)), exact, rounds)
        except (InputError, RunError) as error:
            raise AssertionError(str(error)) from None


def _block(method: Method, keys: Block) -> Block:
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


def _with_step(algorithm: Block) -> Block:
    if algorithm.keys() & {"step", "step_x", "step_y"}:
        return algorithm
    stepped = algorithm | {"step": _STEP}
    return algorithm if has_auto_step(_spec(stepped, 0).algorithm.rule) else stepped


def _check(algorithm: Block, exact: bool, rounds: int) -> None:
    whole = _last(_run(algorithm, 40))
    if not np.array_equal(_resumed(algorithm, 17, 40), whole):
        raise AssertionError("a resumed run differs. Keep all that it remembers in `state`.")
    if "schedule" not in algorithm:
        # Any schedule makes the rule run as it is written. This one starts after the end.
        written = _run(algorithm | {"schedule": {"kind": "steps", "at": [99]}}, 40)
        if not np.allclose(_last(written), whole, rtol=0, atol=1e-10):
            raise AssertionError("the rule says linear = True, but differs when compiled.")
    _require_progress(_run(algorithm, rounds), exact, 0.5, "")
    try:
        boxed = _run(algorithm, rounds, constraint_x=_BOX, constraint_y=_BOX)
    except InputError as error:
        if error.code != "rule-unprojected":  # which a user is told before any run
            raise
    else:
        _require_progress(boxed, exact, 1, " under a box")


def _require_progress(result: Result, exact: bool, share: float, where: str) -> None:
    first, last = (
        np.sqrt(values["distance"] ** 2 + values["consensus_error"])  # the agents' own
        for values in (result.initial, result.final)
    )
    if not last < (goal := 1e-8 if exact else share * first):
        raise AssertionError(
            f"the distance to the solution{where} went from {first:.3g} to {last:.3g} in "
            f"{result.rounds_done} rounds, and not below {goal:.3g}. Check the rule, or pass "
            "another step= or more rounds=."
        )


def _spec(algorithm: Block, rounds: int, **problem: Any) -> Spec:
    document = {
        "rounds": rounds,
        "problem": _GAME | {"heterogeneity": 0.5} | problem,
        "network": {"agents": 6},
        "algorithm": algorithm,
        "output": {"iterates_every": max(rounds, 1), "metrics_every": 0},
    }
    return Spec.parse(read_document(document))


def _run(algorithm: Block, rounds: int, **problem: Any) -> Result:
    result = run_in_memory(resolve(_spec(algorithm, rounds, **problem)))
    if result.status != "finished":
        raise AssertionError(" ".join(note.text for note in result.notes))
    return result


def _resumed(algorithm: Block, stop: int, rounds: int) -> Floats:
    with TemporaryDirectory() as folder:
        path = Path(folder, "run.h5")
        run_to_file(_spec(algorithm, stop), path)
        run_to_file(_spec(algorithm, rounds), path, resume=True)
        return _last(load(path))


def _last(result: Result) -> Floats:
    return np.hstack([result.x[-1], result.y[-1]])
