"""A problem assembled from each agent's user-written functions."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, field

from ..._core.arrays import Floats, Integers
from ..._core.costs import COSTS
from ..._core.errors import InputError, RunError, nearest
from ..._core.keys import Text
from ..._core.plugins import load
from ..._core.random import Stream
from ..._data.shards import Shards
from ..._kernels.loss import PythonLoss
from ..._kernels.sampling import Batch
from ..base import DESCRIPTIONS, PROBLEMS, Curvature, Problem, ProblemSpec, Setting
from ..curvature import Hessians
from ..scoring import HeldOut
from .functions import (
    OPTIONAL,
    PROJECTIONS,
    GuardedAgent,
    call_factory,
    compare_with_differences,
    probe_projection,
)
from .interface import Differentiated, LocalProblem

OVER_AGENTS = {
    "mean": "averaged over the agents",
    "max": "the largest over the agents",
    "min": "the least over the agents",
    "each": "for each agent",
}
# A user may supply those that only a formula for the particular problem can give.
_FREE = ("primal_value", "primal_stationarity", "distance", "duality_gap")
TAKEN = {"round", "consensus_error", *COSTS, *DESCRIPTIONS} - set(_FREE)


def ways_of(what: str, names: list[str], over_agents: object) -> dict[str, str]:
    """Each metric's key in `OVER_AGENTS`. `what` names the user's `over_agents`."""
    if not isinstance(over_agents, Mapping | None):
        raise InputError(f"{what} must be a dict, as in {{'worst_loss': 'max'}}.")
    for name, way in (over_agents or {}).items():
        if name not in names:
            hint = nearest(name, names) if names else ""
            raise InputError(f"{what} names {name}, which metrics does not return. {hint}".strip())
        if not isinstance(way, str) or way not in OVER_AGENTS:
            raise InputError(f"{what} cannot take {name} by {way!r}. {nearest(way, OVER_AGENTS)}")
    return dict.fromkeys(names, "mean") | dict(over_agents or {})


_PROBED_SAMPLES = 8
_RESOLVED = 1e-3  # of the largest curvature: power iteration finds nothing finer


def measure_curvature(
    problem: Problem, whole: Batch, declared: Sequence[LocalProblem]
) -> Curvature:
    """Each figure is the worst agent's. All ranks call this together."""

    def worst(values: Floats | list[float]) -> float:
        return float(problem.world.max([np.nan_to_num(values, nan=np.inf).max()])[0])

    x, y = slice(problem.dim_x), slice(problem.dim_x, None)
    own_smoothness_y = worst([local.smoothness_y or 0 for local in declared])
    scope = x if own_smoothness_y else slice(None)
    hessians = Hessians(problem, whole)
    measured = worst(hessians.norms(scope))
    smoothness = worst([local.smoothness or measured for local in declared])
    # Shifted by L, the far end of a block's spectrum becomes its largest eigenvalue.
    nonconvexity = max(0, worst(hessians.norms(x, -measured)) - measured)
    nonconvexity *= nonconvexity >= _RESOLVED * measured
    row_smoothness = max(worst(_row_smoothness(problem, scope)), smoothness)
    found = Curvature(smoothness, row_smoothness, None, nonconvexity)
    if own_smoothness_y:
        concavity = -worst([-(local.concavity or 0) for local in declared])
        return replace(found, concavity=concavity or None, own_smoothness_y=own_smoothness_y)

    concavity = measured - worst(hessians.norms(y, measured))
    concavity = -worst([-(local.concavity or concavity) for local in declared])
    coupling = worst(hessians.cross_norms(x, y))
    return replace(
        found,
        concavity=concavity if concavity > 1e-6 * measured else None,
        coupling=coupling,
        mean_nonconvexity=nonconvexity,
        bilinear=problem.bilinear,
    )


def is_bilinear(problem: Problem, whole: Batch) -> bool:
    """Whether a random move of x changes only the gradient in y, and the other way round."""
    hessians, in_x = Hessians(problem, whole), np.arange(problem.dim) < problem.dim_x
    direction = Stream.PROBE.generator(problem.setting.seed).standard_normal(problem.dim)
    sizes = np.zeros(2)
    for inside in (in_x, ~in_x):
        change = np.abs(hessians.times(inside * direction / np.linalg.norm(direction[inside])))
        sizes += change[:, inside].max(), change[:, ~inside].max()
    own, crossed = problem.world.max(np.nan_to_num(sizes, nan=np.inf))
    return bool(own < 1e-6 * crossed)


def _row_smoothness(problem: Problem, scope: slice) -> Floats:
    single, squares = problem.batch(1, Stream.PROBE), np.zeros(problem.loss.agents)
    for draw in range(_PROBED_SAMPLES):
        single.draw(draw)
        squares += Hessians(problem, single).norms(scope, iterations=5) ** 2
    return np.sqrt(squares / _PROBED_SAMPLES)


STREAM_SAMPLE = 4096  # stands in for a stream's expectation


@PROBLEMS.register("custom")
class CustomSpec(ProblemSpec, frozen=True):
    data_use = "optional"

    factory: Text
    options: Annotated[dict[str, Any], Meta(description="`key: value` lines")] = field(
        default_factory=dict
    )

    def build(self, setting: Setting) -> Problem:
        return Custom(setting, self)


class Custom(Problem):
    def __init__(self, setting: Setting, spec: CustomSpec) -> None:
        self._deferred: InputError | RunError | None = None
        self._blame: str | None = None
        name = Path(spec.factory).name
        with setting.world.together():
            factory, self.checksum = load("problem.factory", spec.factory, "function")
            self._agents = [
                GuardedAgent(
                    call_factory(factory, name, spec.options, setting, index),
                    name,
                    index,
                    int(setting.data.rows[index]) if setting.data else 1,
                )
                for index in setting.agents
            ]
        first = self._agents[0]
        self._offers = first.local
        loss = PythonLoss(len(self._agents), len(first.start), self._gradient)
        rows = None if first.local.draw else np.array([agent.rows for agent in self._agents])
        super().__init__(setting, spec, loss, first.start, first.dim_x, rows)
        self._whole = self.batch(STREAM_SAMPLE if rows is None else None, Stream.PROBE)
        self._whole.draw(0)
        self._samples = np.split(self._whole.samples, self._whole.starts[1:-1])
        self._try_at_start(name)
        self._own_projections: dict[str, slice] = {}
        for side, function in enumerate(PROJECTIONS):
            if getattr(first.local, function):
                self._own_projections[function], self._projected[side] = self._blocks[side], True
        if not (setting.data or first.local.draw or first.local.rows):
            self.warning = f"{name} gives neither rows nor draw, so each agent has one sample."
        self.held_out = HeldOut(setting, self._scores) if first.local.score else None
        self.bilinear = is_bilinear(self, self._whole)
        self._deferred = self._blame = None  # the run itself need never visit the points probed

    def project(self, z: Floats, step: Floats) -> Floats:
        projected = super().project(z, step)
        for function, block in self._own_projections.items():
            for row in projected[:, block]:
                if np.abs(row).max() <= self.bound:  # else diverged, which a projection would hide
                    row[:] = self._deferring(partial(self._agents[0].project, function, row), 1)
        return projected

    def curvature(self) -> Curvature:
        curvature = measure_curvature(self, self._whole, [agent.local for agent in self._agents])
        with self.world.together():
            self.raise_deferred()
        return curvature

    def _measure(self, points: Floats) -> dict[str, Floats]:
        metrics = self.held_out.measure(points) if self.held_out else {}
        gradients = self._mean(self._by_agent(GuardedAgent.exact_gradient, points, self.dim))
        metrics |= self._first_order(points, gradients)
        if self._offers.value:
            metrics["objective"] = self._mean(self._by_agent(GuardedAgent.value, points, 1))[:, 0]
        return metrics

    def measure(self, points: Floats) -> dict[str, Floats]:
        metrics = super().measure(points)
        if not self._own_metrics:
            return metrics
        parts = self._by_agent(self._listed_metrics, points, len(self._own_metrics))
        taken = {"each": parts, "mean": self._mean(parts)}
        if {"max", "min"}.intersection(self._own_metrics.values()):
            taken |= {"max": self._largest(parts), "min": -self._largest(-parts)}
        ways = enumerate(self._own_metrics.items())
        return metrics | {name: taken[way][..., at] for at, (name, way) in ways}

    def describe(self, metric: str) -> str:
        if metric in self._own_metrics:
            way = OVER_AGENTS[self._own_metrics[metric]]
            return f"the problem's own metric at the centroid, {way}"
        sampled = metric == "objective" or (
            metric.startswith("stationarity") and not self._offers.expected_gradient
        )
        caveat = f", estimated on a fixed sample of {STREAM_SAMPLE} an agent"
        return super().describe(metric) + (caveat if sampled and self.rows is None else "")

    def raise_deferred(self) -> None:
        if self._deferred:
            raise self._deferred

    def blame(self) -> str | None:
        return self._blame

    def self_test(self) -> str:
        if isinstance(self._offers, Differentiated):
            return "by automatic differentiation"
        if not self._offers.value:
            return "not tested, because the problem gives no value"
        random = Stream.PROBE.generator(self.setting.seed)
        worst = max(
            compare_with_differences(agent, samples, random)
            for agent, samples in zip(self._agents, self._samples, strict=True)
        )
        return f"agrees with finite differences of the value, to {worst:.1e} at worst"

    def _try_at_start(self, name: str) -> None:
        with self.world.together():
            traits = [self._traits(*pair) for pair in zip(self._agents, self._samples, strict=True)]
        everyone = [own for part in self.world.allgather(traits) for own in part]
        self._own_metrics: dict[str, str] = everyone[0]["metrics and over_agents"]
        with self.world.together():
            for index, own in enumerate(everyone):
                for trait in (trait for trait in own if own[trait] != everyone[0].get(trait)):
                    hint = f" {self._offers._same_start}" * trait.startswith("x0")
                    raise InputError(
                        f"{name} must give all agents the same {trait}, but agents 0 and {index} "
                        f"differ.{hint}"
                    )
            for metric in TAKEN.intersection(self._own_metrics):
                raise InputError(f"{name} names a metric {metric}, which is taken. Rename it.")
            if self._offers.score and not self.setting.data:
                raise InputError(f"{name} gives a score, which needs the spec's `data`.")
            for function, constraint in zip(PROJECTIONS, self._constraints, strict=True):
                if constraint and getattr(self._offers, function):
                    raise InputError(
                        f"{name} gives {function}, and the spec problem.constraint_{function[-1]}. "
                        "One after the other is no projection, so keep one."
                    )

    def _traits(self, agent: GuardedAgent, samples: Integers) -> dict[str, Any]:
        """What all agents must share. Calls each function once, so that faults show at once."""
        local, start = agent.local, agent.start
        results = {
            "gradient": agent.gradient(start, samples),
            "expected_gradient": agent.exact_gradient(start, samples),
            "value": agent.value(start, samples) if local.value else 0,
        }
        for function, result in results.items():
            if not np.isfinite(result).all():
                raise InputError(f"{agent.name(function)} is NaN or infinite at the start.")
        again = agent.gradient(start, samples)
        if np.abs(again - results["gradient"]).max() > 1e-5 * np.abs(again).max():
            raise InputError(
                f"{agent.name('gradient')} gave two answers for one point and batch. It must draw "
                "no random numbers, and draw must use only the rng that it is passed."
            )
        names = sorted(agent.metrics(start)) if local.metrics else []
        random = Stream.PROBE.generator(self.setting.seed)
        blocks = slice(agent.dim_x), slice(agent.dim_x, None)
        images = {
            function: hashlib.sha256(probe_projection(agent, function, block, random).data).digest()
            for function, block in zip(PROJECTIONS, blocks, strict=True)
            if getattr(local, function)
        }
        return {
            "x0 and y0": (agent.dim_x, hashlib.sha256(start.tobytes()).digest()),
            "functions": [key for key in OPTIONAL if getattr(local, key)],
            **images,
            "metrics and over_agents": ways_of(agent.name("over_agents"), names, local.over_agents),
        }

    def _deferring(self, call: Callable[[], Any], size: int) -> Any:
        """NaN in place of a failure, until all ranks next meet and can stop together."""
        if self._deferred is None:
            try:
                return call()
            except (InputError, RunError) as error:
                self._deferred = error
        return np.full(size, np.nan)

    def _gradient(self, local: int, z: Floats, samples: Integers) -> Floats:
        agent, size = self._agents[local], np.abs(z).max()
        if not size <= self.bound:  # already diverged, and not for the user's code to cope with
            return np.full(self.dim, np.nan)
        gradient: Floats = self._deferring(lambda: agent.gradient(z, samples), self.dim)
        if self._blame is None and not np.isfinite(gradient).all():
            self._blame = (
                f"{agent.name('gradient')} gave NaN or infinity at a point whose largest "
                f"coordinate is {size:.3g}"
            )
        return gradient

    def _by_agent(
        self, function: Callable[[GuardedAgent, Floats, Integers], Any], points: Floats, size: int
    ) -> Floats:
        parts = np.empty((len(points), len(self._agents), size))
        for point, local in np.ndindex(parts.shape[:2]):
            arguments = self._agents[local], points[point], self._samples[local]
            parts[point, local] = self._deferring(partial(function, *arguments), size)
        return parts

    def _listed_metrics(self, agent: GuardedAgent, z: Floats, samples: Integers) -> list[float]:
        values = agent.metrics(z)
        if values.keys() != self._own_metrics.keys():
            raise InputError(f"{agent.name('metrics')} must return the same names every time.")
        return [values[name] for name in self._own_metrics]

    def _scores(self, shards: Shards, points: Floats) -> Floats:
        scores, starts = np.empty((len(points), len(shards.labels))), shards.first_row
        for local, agent in enumerate(self._agents):
            rows, own = shards.of_agent(local)[0], slice(starts[local], starts[local + 1])
            for point, z in enumerate(points):
                scores[point, own] = self._deferring(partial(agent.scores, z, rows), len(rows))
        return scores
