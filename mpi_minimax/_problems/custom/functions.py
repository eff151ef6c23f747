"""One agent's user-written functions: making them, and checking all that they return."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT64, Floats, Integers, Precision
from ..._core.errors import InputError, RunError
from ..._core.plugins import invalid, users_code
from ..._core.random import Stream
from ..._io.rows import Rows
from ..curvature import DeclaredBounds
from .interface import Agent, Differentiated, InPlaceGradient, LocalProblem

PROJECTIONS = ("project_x", "project_y")
OPTIONAL = ("draw", "value", "expected_gradient", "score", *PROJECTIONS)


@dataclass(frozen=True)
class AgentFactory:
    """The user's function, with all that it is told of every agent alike."""

    function: Callable[..., Any]
    name: str
    options: Mapping[str, Any]
    seed: int
    agents: int
    positive_share: float | None
    dtype: Precision
    classes: tuple[Any, ...] | None
    shape: tuple[int, ...] | None

    def make(self, index: int, sets: Mapping[str, tuple[Rows, Floats]]) -> "AgentFunctions":
        """`sets` has that agent's rows and labels of each set of the spec's data."""
        train = sets.get("train")
        agent = Agent(
            index=index,
            count=self.agents,
            rng=np.random.default_rng(Stream.AGENT.seeds(self.seed, index)),
            shared_rng=np.random.default_rng(Stream.PROBLEM.seeds(self.seed)),
            features=train[0] if train else None,
            labels=train[1] if train else None,
            seed=self.seed,
            positive_share=self.positive_share,
            classes=self.classes,
            shape=self.shape,
        )
        signature = inspect.signature(self.function)
        try:
            signature.bind(agent, **self.options)
        except TypeError as error:
            fact = f"problem.options do not fit {self.name}{signature}: {error}."
            raise InputError(fact, code="key-conflict") from None
        with users_code(f"{self.name}, for agent {index},"):
            local = self.function(agent, **self.options)
        if not isinstance(local, LocalProblem):
            raise invalid(f"{self.name} must return a LocalProblem, not {type(local).__name__}.")
        made = AgentFunctions(local, self.name, index, len(train[0]) if train else 1, self.dtype)
        made.judge_on(sets, len(self.classes or ()), are_signed=self.positive_share is not None)
        return made


class AgentFunctions:
    """A `LocalProblem` as functions of z, whose arguments are copied and results checked."""

    def __init__(
        self, local: LocalProblem, factory: str, index: int, data_rows: int, dtype: Precision
    ) -> None:
        self.local, self._factory, self.index, self._dtype = local, factory, index, dtype
        x0 = self._vector("x0", local.x0, dtype=dtype)
        y0 = self._vector("y0", local.y0, 0 if _is_empty(local.y0) else None, dtype)
        self.start, self.dim_x = np.concatenate([x0, y0]), len(x0)
        gradient: object = local.gradient  # to mypy, no function is an InPlaceGradient
        self.in_place = gradient if isinstance(gradient, InPlaceGradient) else None
        self.learner = None
        if isinstance(local, Differentiated):  # one copy of a large model's start is enough
            self.local, self.learner = replace(local, x0=(), y0=()), local.learner
        # A learner's own `score` takes rows in either form, and a user's takes a SciPy matrix.
        self.scores_rows = self.learner is not None and local.score == self.learner.score
        self.rows = data_rows if local.rows is None else local.rows
        if not np.isfinite(self.start).all():
            raise invalid(f"{self.name('x0')} and its y0 must be finite.")
        if local.draw and local.rows is not None:
            raise invalid(f"{factory} gives both rows and draw.", "A stream has no rows.")
        if not isinstance(self.rows, Integral) or self.rows < 1:
            raise invalid(f"{self.name('rows')} must be a whole number, 1 or more.")
        for key in ("gradient", "metrics", *OPTIONAL):
            given = getattr(local, key)
            if not callable(given) and (given is not None or key == "gradient"):
                raise invalid(f"{self.name(key)} must be a function.")
        self.bounds: DeclaredBounds = DeclaredBounds(
            local.smoothness, local.smoothness_y, local.concavity
        )
        for key, declared in self.bounds._asdict().items():
            if declared is not None and not (isinstance(declared, Real) and 0 < declared < np.inf):
                raise invalid(f"{self.name(key)} must be a number above 0.")

    def judge_on(
        self, sets: Mapping[str, tuple[Rows, Floats]], classes: int, are_signed: bool
    ) -> None:
        """Settles the `classes` that it has accuracies for, and the `sets` of rows to judge on."""
        learner, self.logits = self.learner, classes  # how many `score` gives a row, if not one
        self.sets: dict[str, Any] = {}
        if learner is None:
            self.classes, self._signed = classes if self.local.score else 0, False
            if self.classes:  # in the form that `score` is passed a copy of
                self.sets = {name: (rows.sparse(), labels) for name, (rows, labels) in sets.items()}
            return
        self.classes, self._signed = learner.classes, are_signed and not learner.has_own_data
        self.sets = dict(learner.sets)
        if (learner.classes or learner.measures) and not learner.has_own_data:
            for name, (rows, labels) in list(sets.items())[1:]:
                self.sets[name] = learner.examples(rows, labels)

    def name(self, function: str) -> str:
        return f"the {function} of {self._factory} for agent {self.index}"

    def gradient(self, z: Floats, samples: Integers) -> Floats:
        return self._pair("gradient", self._call("gradient", z, self._batch(samples)))

    def add_gradient(self, z: Floats, samples: Integers, weight: float, out: Floats) -> None:
        """out += weight × `gradient`, for a round."""
        if self.in_place is None:
            out += weight * self.gradient(z, samples)
            return
        with users_code(self.name("gradient")):
            self.in_place.add_to(out, np.asarray(z, self._dtype), samples, weight)

    def measure(self, z: Floats, samples: Integers, out: Floats) -> float:
        """Fills `out`, which is zero, with the exact gradient. Returns the value, or else 0."""
        local, in_place = self.local, self.in_place
        if local.expected_gradient:
            out[:] = self._pair("expected_gradient", self._call("expected_gradient", z))
        elif in_place is None:
            out[:] = self.gradient(z, samples)
        else:
            with users_code(self.name("gradient")):
                value = in_place.measure(out, z, samples)
            if local.value == in_place.value:
                return value
        return self.value(z, samples) if local.value else 0.0

    def value(self, z: Floats, samples: Integers) -> float:
        return float(self._vector("value", self._call("value", z, self._batch(samples)), 1)[0])

    def metrics(self, z: Floats) -> dict[str, float]:
        named = self._call("metrics", z)
        if not isinstance(named, Mapping):
            raise invalid(f"{self.name('metrics')} must return a dict of numbers by name.")
        for key in named:
            if not (isinstance(key, str) and key.isidentifier()):
                raise invalid(
                    f"{self.name('metrics')} has the name {key!r}.",
                    "Use letters, digits and underscores, and no digit first.",
                )
        return {key: float(self._vector(f"metric {key}", named[key], 1)[0]) for key in named}

    def scores(self, z: Floats, rows: Rows) -> Floats:
        shape = (len(rows), self.logits) if self.logits else (len(rows),)
        if not len(rows) or self.local.score is None:
            return np.empty(shape)
        with users_code(self.name("score")):
            features = rows if self.scores_rows else rows.matrix()
            scores = self.local.score(z[: self.dim_x].astype(self._dtype), features)
        return self._vector("score", scores, shape)

    def set_scores(self, z: Floats, name: str) -> tuple[Floats, Floats]:
        """The scores of one of the `sets`, and its targets, with 0 for the class -1."""
        if self.learner is None:
            rows, labels = self.sets[name]
            return self.scores(z, rows), labels
        with users_code(self.name("module")):
            scores, labels = self.learner.scores(z[: self.dim_x], self.sets[name])
        return scores, np.maximum(labels, 0) if self._signed else labels

    def set_measure(self, z: Floats, name: str, measure: str) -> tuple[float, int]:
        """The sum of a measure over one of the `sets`, and its number of rows."""
        assert self.learner is not None
        rows = len(self.sets[name])
        with users_code(self.name(f"measure {measure}")):
            return rows * self.learner.measure(measure, z, self.sets[name]), rows

    def project(self, function: str, block: Floats) -> Floats:
        with users_code(self.name(function)):
            projected = getattr(self.local, function)(block.astype(self._dtype))
        return self._vector(function, projected, len(block), self._dtype)

    def _batch(self, samples: Integers) -> Any:
        if self.local.draw is None:
            return samples.copy()
        # Seeded by the samples' names, so the same batch comes back at a second point.
        with users_code(self.name("draw")):
            return self.local.draw(np.random.default_rng(samples[0]), len(samples))

    def _call(self, function: str, z: Floats, *more: Any) -> Any:
        x, y = z[: self.dim_x].astype(self._dtype), z[self.dim_x :].astype(self._dtype)
        with users_code(self.name(function)):
            return getattr(self.local, function)(x, y, *more)

    def _pair(self, function: str, pair: Any) -> Floats:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise invalid(f"{self.name(function)} must return a pair: (in x, in y).")
        in_x = self._vector(f"{function} in x", pair[0], self.dim_x, self._dtype)
        in_y = self._vector(f"{function} in y", pair[1], len(self.start) - self.dim_x, self._dtype)
        return np.concatenate([in_x, in_y])

    def _vector(
        self,
        what: str,
        value: Any,
        size: int | tuple[int, ...] | None = None,
        dtype: Precision = FLOAT64,
    ) -> Floats:
        try:
            vector = np.atleast_1d(np.asarray(value).astype(dtype, casting="same_kind"))
        except (TypeError, ValueError, RuntimeError) as error:
            raise invalid(f"{self.name(what)} must be real numbers: {error}.") from None
        shape = (size,) if isinstance(size, int) else size
        if vector.shape != (shape or (max(vector.size, 1),)):
            wanted = shape or "one-dimensional and not empty"
            raise invalid(f"{self.name(what)} has shape {vector.shape}.", f"It must be {wanted}.")
        return vector


class Team:
    """One rank's agents. A failure of their code gives NaN, and is raised when ranks next meet."""

    def __init__(self, name: str, agents: list[AgentFunctions]) -> None:
        self.name, self.agents = name, agents  # the name is the factory's
        self.failure: InputError | RunError | None = None

    def deferring(self, call: Callable[[], Any], size: int) -> Any:
        """What the call returns, or that many NaNs from the first failure on."""
        if self.failure is None:
            try:
                return call()
            except (InputError, RunError) as error:
                self.failure = error
        return np.full(size, np.nan)

    def each(
        self, work: Callable[[AgentFunctions, Floats], Any], points: Floats, size: int
    ) -> Floats:
        """That many numbers for each point and agent."""
        parts = np.empty((len(points), len(self.agents), size))
        for point, local in np.ndindex(parts.shape[:2]):
            call = partial(work, self.agents[local], points[point])
            parts[point, local] = self.deferring(call, size)
        return parts


def _is_empty(value: Any) -> bool:
    return getattr(value, "shape", None) == (0,) or (isinstance(value, tuple | list) and not value)
