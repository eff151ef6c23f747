"""One agent's user-written functions: making them, and checking all that they return."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..._core.arrays import Floats, Integers
from ..._core.errors import InputError
from ..._core.plugins import users_code
from ..._core.random import Stream
from ..._io.rows import Rows
from ..base import Setting
from .interface import Agent, LocalProblem


def call_factory(
    factory: Callable[..., Any], name: str, options: Mapping[str, Any], setting: Setting, index: int
) -> LocalProblem:
    features = labels = share = None
    if setting.data:
        rows, labels = setting.data.train.of_agent(index - setting.agents.start)
        features = rows.matrix()
        if setting.data.classifies:
            share = float((setting.data.positives / setting.data.rows).mean())
    agent = Agent(
        index=index,
        count=setting.total_agents,
        rng=np.random.default_rng(Stream.AGENT.seeds(setting.seed, index)),
        shared_rng=np.random.default_rng(Stream.PROBLEM.seeds(setting.seed)),
        features=features,
        labels=labels,
        seed=setting.seed,
        positive_share=share,
    )
    signature = inspect.signature(factory)
    try:
        signature.bind(agent, **options)
    except TypeError as error:
        raise InputError(f"problem.options do not fit {name}{signature}: {error}.") from None
    with users_code(f"{name}, for agent {index},"):
        local = factory(agent, **options)
    if not isinstance(local, LocalProblem):
        raise InputError(f"{name} must return a LocalProblem, not {type(local).__name__}.")
    return local


PROJECTIONS = ("project_x", "project_y")
OPTIONAL = ("draw", "value", "expected_gradient", "score", *PROJECTIONS)


class GuardedAgent:
    def __init__(self, local: LocalProblem, factory: str, index: int, data_rows: int) -> None:
        self.local, self._factory, self._index = local, factory, index
        x0, y0 = self._vector("x0", local.x0), self._vector("y0", local.y0)
        self.start, self.dim_x = np.concatenate([x0, y0]), len(x0)
        self.rows = data_rows if local.rows is None else local.rows
        if not np.isfinite(self.start).all():
            raise InputError(f"{self.name('x0')} and its y0 must be finite.")
        if local.draw and local.rows is not None:
            raise InputError(f"{factory} gives both rows and draw. A stream has no rows.")
        if not isinstance(self.rows, Integral) or self.rows < 1:
            raise InputError(f"{self.name('rows')} must be a whole number, 1 or more.")
        for key in ("gradient", "metrics", *OPTIONAL):
            given = getattr(local, key)
            if not callable(given) and (given is not None or key == "gradient"):
                raise InputError(f"{self.name(key)} must be a function.")
        for key in ("smoothness", "smoothness_y", "concavity"):
            declared = getattr(local, key)
            if declared is not None and not (isinstance(declared, Real) and 0 < declared < np.inf):
                raise InputError(f"{self.name(key)} must be a number above 0.")

    def name(self, function: str) -> str:
        return f"the {function} of {self._factory} for agent {self._index}"

    def gradient(self, z: Floats, samples: Integers) -> Floats:
        return self._pair("gradient", self._call("gradient", z, self._batch(samples)))

    def exact_gradient(self, z: Floats, samples: Integers) -> Floats:
        if self.local.expected_gradient is None:
            return self.gradient(z, samples)
        return self._pair("expected_gradient", self._call("expected_gradient", z))

    def value(self, z: Floats, samples: Integers) -> float:
        return float(self._vector("value", self._call("value", z, self._batch(samples)), 1)[0])

    def metrics(self, z: Floats) -> dict[str, float]:
        named = self._call("metrics", z)
        if not isinstance(named, Mapping):
            raise InputError(f"{self.name('metrics')} must return a dict of numbers by name.")
        for key in (key for key in named if not (isinstance(key, str) and key.isidentifier())):
            raise InputError(
                f"{self.name('metrics')} has the name {key!r}. Use letters, digits and "
                "underscores, and no digit first."
            )
        return {key: float(self._vector(f"metric {key}", named[key], 1)[0]) for key in named}

    def scores(self, z: Floats, rows: Rows) -> Floats:
        if not len(rows) or self.local.score is None:
            return np.empty(0)
        with users_code(self.name("score")):
            scores = self.local.score(z[: self.dim_x].copy(), rows.matrix())
        return self._vector("score", scores, len(rows))

    def project(self, function: str, block: Floats) -> Floats:
        with users_code(self.name(function)):
            projected = getattr(self.local, function)(block.copy())
        return self._vector(function, projected, len(block))

    def _batch(self, samples: Integers) -> Any:
        if self.local.draw is None:
            return samples.copy()
        # Seeded by the samples' names, so the same batch comes back at a second point.
        with users_code(self.name("draw")):
            return self.local.draw(np.random.default_rng(samples[0]), len(samples))

    def _call(self, function: str, z: Floats, *more: Any) -> Any:
        x, y = z[: self.dim_x].copy(), z[self.dim_x :].copy()
        with users_code(self.name(function)):
            return getattr(self.local, function)(x, y, *more)

    def _pair(self, function: str, pair: Any) -> Floats:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{self.name(function)} must return a pair: (in x, in y).")
        in_x = self._vector(f"{function} in x", pair[0], self.dim_x)
        in_y = self._vector(f"{function} in y", pair[1], len(self.start) - self.dim_x)
        return np.concatenate([in_x, in_y])

    def _vector(self, what: str, value: Any, size: int | None = None) -> Floats:
        try:
            vector = np.atleast_1d(np.asarray(value).astype(np.float64, casting="same_kind"))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.name(what)} must be real numbers: {error}.") from None
        if vector.shape != (size or max(vector.size, 1),):
            wanted = f"({size},)" if size else "one-dimensional and not empty"
            raise InputError(f"{self.name(what)} has shape {vector.shape}. It must be {wanted}.")
        return vector


_TOLERANCE = 1e-3
_NUDGES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # single precision needs large ones, kinks small
_DIRECTIONS = 3


def compare_with_differences(
    agent: GuardedAgent, samples: Integers, random: np.random.RandomState
) -> float:
    """The largest relative error along random directions, on all the samples and on a few."""
    # Away from the start, where wrong terms often vanish.
    z = agent.start + 0.1 * random.standard_normal(len(agent.start))
    blocks = {"x": np.arange(len(z)) < agent.dim_x, "y": np.arange(len(z)) >= agent.dim_x}
    worst = 0.0
    for batch in (samples, samples[-3:]):
        gradient = agent.gradient(z, batch)
        for name, inside in blocks.items():
            directions = inside * random.standard_normal((_DIRECTIONS, len(z)))
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            claimed = directions @ gradient
            trials = [_slopes(agent, z, batch, directions, nudge) for nudge in _NUDGES]
            error, measured = min(
                ((_relative_error(claimed, slopes), slopes) for slopes in trials),
                key=lambda trial: trial[0],
            )
            if error > _TOLERANCE:
                at = np.abs(claimed - measured).argmax()
                raise InputError(
                    f"{agent.name(f'gradient in {name}')} disagrees with its value: along one "
                    f"direction it gives the slope {claimed[at]:.6g}, and finite differences give "
                    f"{measured[at]:.6g}. Both must be means over the batch, and neither negated."
                )
            worst = max(worst, error)
    return worst


def probe_projection(
    agent: GuardedAgent, function: str, block: slice, random: np.random.RandomState
) -> Floats:
    """Where it sends some points near the start and far from it."""
    start = agent.start[block]
    points = start + np.array([[0], [0.1], [1], [100]]) * random.standard_normal((4, len(start)))
    images = np.array([agent.project(function, point) for point in points])
    if not np.isfinite(images).all():
        raise InputError(f"{agent.name(function)} gives NaN or infinity, at or around the start.")
    again = np.array([agent.project(function, image) for image in images])
    if np.abs(again - images).max() > 1e-5 * max(1.0, np.abs(images).max()):
        raise InputError(
            f"{agent.name(function)} moves its own result, so it is no projection. It must "
            "return the nearest point of a convex set."
        )
    # Every point of a convex set lies at a right or obtuse angle from v, as seen from P(v).
    for point, image in zip(points, images, strict=True):
        away, others = point - image, images - image
        slack = 1e-4 * np.linalg.norm(away) * (1 + np.linalg.norm(others, axis=1))
        if (others @ away > slack + 1e-9).any():
            raise InputError(
                f"{agent.name(function)} does not return the nearest point of a convex set, so "
                "the run would stop at a wrong point. Dividing by the sum, for one, is not the "
                "simplex's projection: problem.constraint_x and constraint_y have that."
            )
    return images


def _slopes(
    agent: GuardedAgent, z: Floats, batch: Integers, directions: Floats, nudge: float
) -> Floats:
    rises = [
        agent.value(z + step, batch) - agent.value(z - step, batch) for step in nudge * directions
    ]
    return np.array([rise / (2 * nudge) for rise in rises])


def _relative_error(claimed: Floats, measured: Floats) -> float:
    scale = max(np.abs(claimed).max(), np.abs(measured).max(), 1e-9)
    return float(np.nan_to_num(np.abs(claimed - measured).max() / scale, nan=np.inf))
