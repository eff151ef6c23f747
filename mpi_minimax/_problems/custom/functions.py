"""One agent's user-written functions, with a check of all that they return."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core.arrays import FLOAT64, Floats, Integers, Precision
from ..._core.errors import InputError, RunError
from ..._core.plugins import invalid, users_code
from ..._io.rows import Rows
from ..curvature import DeclaredBounds
from ..interface import Agent, LocalProblem

if TYPE_CHECKING:
    from ..neural.agent import Learner
    from ..neural.flat import FlatLoss

Sets = Mapping[str, tuple[Rows, Floats]]  # an agent's rows and labels, of each set of the data
PROJECTIONS = ("project_x", "project_y")
OPTIONAL = ("draw", "value", "expected_gradient", "score", *PROJECTIONS)


class AgentFunctions:
    """A `LocalProblem` as functions of z, whose arguments are copied and results checked."""

    def __init__(
        self, local: LocalProblem, factory: str, agent: Agent, sets: Sets, dtype: Precision
    ) -> None:
        self.local, self._factory, self.index, self._dtype = local, factory, agent.index, dtype
        x0 = self._vector("x0", local.x0, dtype=dtype)
        y0 = self._vector("y0", local.y0, 0 if _is_empty(local.y0) else None, dtype)
        self.start, self.dim_x = np.concatenate([x0, y0]), len(x0)
        gradient: Any = local.gradient
        self.in_place: FlatLoss | None = gradient if hasattr(gradient, "works_in_place") else None
        self.learner: Learner | None = getattr(local, "learner", None)
        if self.learner:  # one copy of a large model's start is enough
            self.local = replace(local, x0=(), y0=())
        # A learner's own `score` takes rows in either form, and a user's takes a SciPy matrix.
        self.scores_rows = self.learner is not None and local.score == self.learner.score
        data_rows = len(sets["train"][0]) if sets else 1
        self.rows = data_rows if local.rows is None else local.rows
        self.bounds = DeclaredBounds(local.smoothness, local.smoothness_y, local.concavity)
        self.logits = len(agent.classes or ())  # how many `score` gives a row, if not one
        self.classes, self.sets = self._to_judge(sets)
        self._require_sound()

    def _require_sound(self) -> None:
        local = self.local
        if not np.isfinite(self.start).all():
            raise invalid(f"{self.name('x0')} and its y0 must be finite.")
        if local.draw and local.rows is not None:
            raise invalid(f"{self._factory} gives both rows and draw.", "A stream has no rows.")
        if not isinstance(self.rows, Integral) or self.rows < 1:
            raise invalid(f"{self.name('rows')} must be a whole number, 1 or more.")
        for key in ("gradient", "metrics", *OPTIONAL):
            given = getattr(local, key)
            if not callable(given) and (given is not None or key == "gradient"):
                raise invalid(f"{self.name(key)} must be a function.")
        for key, declared in self.bounds._asdict().items():
            if declared is not None and not (isinstance(declared, Real) and 0 < declared < np.inf):
                raise invalid(f"{self.name(key)} must be a number above 0.")

    def _to_judge(self, sets: Sets) -> tuple[int, dict[str, Any]]:
        """The number of classes that it has accuracies for, and the sets of rows to count on."""
        if learner := self.learner:
            is_judged = (learner.classes or learner.measures) and not learner.has_own_data
            held_out = {x: learner.examples(*sets[x]) for x in sets if is_judged and x != "train"}
            return learner.classes, learner.sets | held_out
        if not (self.local.score and self.logits):
            return 0, {}
        # In the form that `score` is passed a copy of.
        return self.logits, {name: (rows.sparse(), labels) for name, (rows, labels) in sets.items()}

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
            return self.learner.scores(z[: self.dim_x], self.sets[name])

    def set_measure(self, z: Floats, name: str, measure: str) -> tuple[float, int]:
        """The sum of a measure over one of the `sets`, and its number of rows."""
        assert self.learner is not None
        rows, (x, y) = self.sets[name], np.split(z, [self.dim_x])
        with users_code(self.name(f"measure {measure}")):
            mean = self.learner.mean(self.learner.measures[measure], x, y, rows)
        return len(rows) * mean, len(rows)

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
