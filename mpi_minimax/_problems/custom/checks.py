"""Tests of a user's functions: at the start of every run, and of the gradient for `check`."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._core.arrays import Floats, Integers, placed_zeros
from ..._core.costs import COSTS
from ..._core.errors import nearest
from ..._core.plugins import invalid
from ..._core.random import Stream
from ..._data.gate import Gate
from ..base import DESCRIPTIONS
from .functions import OPTIONAL, PROJECTIONS, AgentFunctions, Team

OVER_AGENTS = {
    "mean": "averaged over the agents",
    "max": "the largest over the agents",
    "min": "the least over the agents",
    "each": "for each agent",
}
_START, _METRICS = "x0 and y0", "metrics and over_agents"  # two of the traits
# A user may supply the metrics that only a formula for the particular problem can give.
_FREE = {"primal_value", "primal_stationarity", "distance", "duality_gap"}
_TAKEN = {"round", "consensus_error", *COSTS, *DESCRIPTIONS} - _FREE
_TOLERANCE = 1e-3
_NUDGES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # single precision needs large ones, kinks small
_DIRECTIONS = 3


def require_alike(team: Team, samples: list[Integers], seed: int, gate: Gate) -> dict[str, str]:
    """Refuses agents that differ in their traits. Returns each metric's key in `OVER_AGENTS`."""
    with gate.together():
        own = list(map(partial(_traits, seed=seed), team.agents, samples))
    first, *others = gate.summaries("traits of the functions", own)
    same_start = "Draw a random start from agent.shared_rng."
    if team.agents[0].learner:
        same_start = "In place of a module, pass a function that builds it, which is seeded."
    with gate.together():
        for index, traits in enumerate(others, 1):
            if trait := next((key for key in traits if traits[key] != first.get(key)), None):
                raise invalid(
                    f"{team.name} must give all agents the same {trait}, but agents 0 and {index} "
                    "differ.",
                    same_start if trait == _START else "",
                )
        if taken := _TAKEN.intersection(first[_METRICS]):
            raise invalid(f"{team.name} names a metric {min(taken)}, which is taken.", "Rename it.")
    return dict(first[_METRICS])


def _traits(agent: AgentFunctions, samples: Integers, seed: int) -> dict[str, Any]:
    """What all agents must share. Calls each function once, so that faults show at once."""
    local, start, learner = agent.local, agent.start, agent.learner
    _try_gradient(agent, samples)
    names = sorted(agent.metrics(start)) if local.metrics else []
    random, blocks = Stream.PROBE.generator(seed), (slice(agent.dim_x), slice(agent.dim_x, None))
    images = {
        function: hashlib.sha256(_probe_projection(agent, function, block, random).data).digest()
        for function, block in zip(PROJECTIONS, blocks, strict=True)
        if getattr(local, function)
    }
    return {
        _START: (agent.dim_x, hashlib.sha256(start.data).digest()),
        "functions": [key for key in OPTIONAL if getattr(local, key)],
        **images,
        "sets of rows and classes": (list(agent.sets), agent.classes),
        "buffers and measures": learner and (learner.buffers.shapes, list(learner.measures)),
        _METRICS: _ways_over_agents(agent, names),
    }


def require_finite(agent: AgentFunctions, **results: Floats | float) -> None:
    """Of its functions' results at the start, by their names."""
    for function, result in results.items():
        if not np.isfinite(result).all():
            raise invalid(f"{agent.name(function)} is NaN or infinite at the start.")


def _try_gradient(agent: AgentFunctions, samples: Integers) -> None:
    point = placed_zeros(agent.start.shape, agent.start.dtype, 0)
    point[:] = agent.start
    first, again = np.zeros_like(point), np.zeros_like(point)
    value = agent.measure(point, samples, first)
    if agent.local.expected_gradient:
        require_finite(agent, expected_gradient=first)
        first = agent.gradient(point, samples)
        again = agent.gradient(point, samples)
    else:
        agent.measure(point, samples, again)
    require_finite(agent, gradient=first, value=value)
    if not np.array_equal(point, agent.start):
        raise invalid(
            f"{agent.name('gradient')} changes the weights themselves, as clamp_ or an Embedding's "
            "max_norm does. With precision: float32 they are the method's own iterate.",
            "Keep them in a set by problem.constraint_x or constraint_y.",
        )
    first -= again
    if np.abs(first, out=first).max() > 1e-5 * np.abs(again, out=again).max():
        raise invalid(
            f"{agent.name('gradient')} gave two answers for one point and batch.",
            "It must draw no random numbers, and draw must use only the rng that it is passed.",
        )


def _ways_over_agents(agent: AgentFunctions, names: list[str]) -> dict[str, str]:
    """Each metric's key in `OVER_AGENTS`."""
    what, given = agent.name("over_agents"), agent.local.over_agents
    if not isinstance(given, Mapping | None):
        raise invalid(f"{what} must be a dict, as in {{'worst_loss': 'max'}}.")
    for name, way in (given or {}).items():
        if name not in names:
            hint = nearest(name, names) if names else ""
            raise invalid(f"{what} names {name}, which metrics does not return.", hint)
        if not isinstance(way, str) or way not in OVER_AGENTS:
            raise invalid(f"{what} cannot take {name} by {way!r}.", nearest(way, OVER_AGENTS))
    return dict.fromkeys(names, "mean") | dict(given or {})


def _probe_projection(
    agent: AgentFunctions, function: str, block: slice, random: np.random.RandomState
) -> Floats:
    """Where it sends some points near the start and far from it."""
    start = agent.start[block]
    points = start + np.array([[0], [0.1], [1], [100]]) * random.standard_normal((4, len(start)))
    points = points.astype(start.dtype)
    rounding = 16 * np.finfo(start.dtype).eps * np.abs(points).max()
    images = np.array([agent.project(function, point) for point in points])
    if not np.isfinite(images).all():
        raise invalid(f"{agent.name(function)} gives NaN or infinity, at or around the start.")
    again = np.array([agent.project(function, image) for image in images])
    if np.abs(again - images).max() > 1e-5 * max(1.0, np.abs(images).max()) + rounding:
        raise invalid(
            f"{agent.name(function)} moves its own result, so it is no projection.",
            "It must return the nearest point of a convex set.",
        )
    # Every point of a convex set lies at a right or obtuse angle from v, as seen from P(v).
    for point, image in zip(points, images, strict=True):
        away, others = point - image, images - image
        slack = 1e-4 * np.linalg.norm(away) * (1 + np.linalg.norm(others, axis=1))
        if (others @ away > slack + 1e-9).any():
            raise invalid(
                f"{agent.name(function)} does not return the nearest point of a convex set, so "
                "the run would stop at a wrong point.",
                "Dividing by the sum, for one, is not the simplex's projection: "
                "problem.constraint_x and constraint_y have that.",
            )
    return images


def compare_with_differences(
    agent: AgentFunctions, samples: Integers, random: np.random.RandomState
) -> float:
    """The largest relative error along random directions, on all the samples and on a few."""
    # Away from the start, where wrong terms often vanish.
    z = agent.start + 0.1 * random.standard_normal(len(agent.start))
    blocks = {"x": np.arange(len(z)) < agent.dim_x, "y": np.arange(len(z)) >= agent.dim_x}
    blocks = {name: inside for name, inside in blocks.items() if inside.any()}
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
                raise invalid(
                    f"{agent.name(f'gradient in {name}')} disagrees with its value: along one "
                    f"direction it gives the slope {claimed[at]:.6g}, and finite differences give "
                    f"{measured[at]:.6g}.",
                    "Both must be means over the batch, and neither negated.",
                )
            worst = max(worst, error)
    return worst


def _slopes(
    agent: AgentFunctions, z: Floats, batch: Integers, directions: Floats, nudge: float
) -> Floats:
    rises = [
        agent.value(z + step, batch) - agent.value(z - step, batch) for step in nudge * directions
    ]
    return np.array([rise / (2 * nudge) for rise in rises])


def _relative_error(claimed: Floats, measured: Floats) -> float:
    scale = max(np.abs(claimed).max(), np.abs(measured).max(), 1e-9)
    return float(np.nan_to_num(np.abs(claimed - measured).max() / scale, nan=np.inf))
