"""Multi-agent policy evaluation: the saddle-point form of the mean squared projected Bellman error.

With A, b and C the means of φ(φ − γφ′)ᵀ, rφ and φφᵀ over all agents' transitions,
J = yᵀ(b − Ax) − ½ yᵀCy + (ridge/2) ‖x‖².
"""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from msgspec import Meta

from .._core.arrays import Floats, Integers, squared_norms
from .._core.errors import InputError
from .._core.keys import Count, NonNegative
from .._core.random import Stream
from .._kernels.pull import AddPull
from .._kernels.transitions import TransitionLoss
from .base import PROBLEMS, Curvature, Problem, ProblemSetting, ProblemSpec
from .games import QuadraticSaddle

Discount = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 to below 1")]
_SPARSITY = 0.3  # the Dirichlet parameter of each state's chances of the next


@PROBLEMS.register("policy-evaluation")
class PolicyEvaluationSpec(ProblemSpec, frozen=True):
    data_use = "never"

    states: Count = 20
    features: Count = 5
    discount: Discount = 0.9
    ridge: NonNegative = 0.0
    heterogeneity: NonNegative = 1.0
    samples: Count = 256

    def __post_init__(self) -> None:
        if self.features > self.states:
            raise InputError(
                f"problem.features is {self.features}, more than the {self.states} states that "
                "they describe.",
                "Lower it, or raise problem.states.",
                code="key-conflict",
            )

    def build(self, setting: ProblemSetting) -> Problem:
        each = 4 * self.samples * (self.features + 1) + 16 * self.features**2 + 3 * self.states
        numbers = 3 * self.states**2 + len(setting.agents) * each
        setting.require_room(self.name, numbers, "problem.states, problem.features")
        return PolicyEvaluation(setting, self)


class PolicyEvaluation(QuadraticSaddle):
    """Each agent follows one Markov chain on a path of its own, and has its own rewards."""

    def __init__(self, setting: ProblemSetting, spec: PolicyEvaluationSpec) -> None:
        self._spec, width = spec, spec.features
        random = Stream.PROBLEM.generator(setting.seed)
        self.features = random.standard_normal((spec.states, width)) / width**0.5
        self.paths, self.rewards = _walk(spec, setting, random)
        loss = TransitionLoss(self.features, self.paths, self.rewards, spec.discount)
        rows = np.full(len(self.paths), spec.samples)
        super().__init__(setting, spec, loss, np.zeros(2 * width), width, rows)

        now, changes = self._transitions()
        columns = np.concatenate([changes, now, self.rewards[:, :, None]], axis=2)
        self._moments = now.transpose(0, 2, 1) @ columns / spec.samples  # each agent's [A, C, b]
        flat = self._moments.reshape(1, len(rows), -1)
        moments = self.setting.running_mean("moments", flat).reshape(width, -1)
        hessian = self._hessian_of(moments)
        with self.gate.together():
            if np.linalg.cond(hessian) > 1e12 or np.linalg.cond(hessian[self.y, self.y]) > 1e12:
                raise InputError(
                    f"the agents' paths visit too few states to settle {width} features.",
                    "Raise problem.samples, or lower problem.features.",
                    code="key-conflict",
                )
        linear = np.concatenate([np.zeros(width), moments[:, -1]])
        saddle = np.linalg.solve(hessian, -linear)
        self._settle(hessian, saddle, float(linear @ saddle) / 2)

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        return AddPull(out, estimate, z, self.dim_x, self._spec.ridge)

    def curvature(self) -> Curvature:
        now, changes = map(squared_norms, self._transitions())
        by_row = now / 2 + np.sqrt(now**2 / 4 + now * changes) + self._spec.ridge
        largest = np.abs(np.linalg.eigvalsh(list(map(self._hessian_of, self._moments)))).max()
        of_rows = np.sqrt((by_row**2).mean(axis=1)).max()
        smoothness, row_smoothness = self.gate.max("curvature", [largest, of_rows])
        concavity = np.linalg.eigvalsh(-self.hessian[self.y, self.y]).min()
        coupling = np.linalg.norm(self.hessian[self.y, self.x], 2)
        return Curvature(smoothness, row_smoothness, float(concavity), coupling=float(coupling))

    def _transitions(self) -> tuple[Floats, Floats]:
        """φ and φ − γφ′, as (agents, samples, features)."""
        visited = self.features[self.paths]
        return visited[:, :-1], visited[:, :-1] - self._spec.discount * visited[:, 1:]

    def _hessian_of(self, moments: Floats) -> Floats:
        a, c, _ = np.hsplit(moments, [self.dim_x, self.dim])
        return np.block([[self._spec.ridge * np.eye(self.dim_x), -a.T], [-a, -c]])


def _walk(
    spec: PolicyEvaluationSpec, setting: ProblemSetting, random: np.random.RandomState
) -> tuple[Integers, Floats]:
    """This rank's agents' paths from a state picked at random, and the reward at each step."""
    chances = random.dirichlet(np.full(spec.states, _SPARSITY), spec.states)
    thresholds, shared_rewards = chances.cumsum(axis=1)[:, :-1], random.random_sample(spec.states)
    own = [Stream.AGENT.generator(setting.seed, agent) for agent in setting.agents]
    tastes = np.array([each.random_sample(spec.states) - 0.5 for each in own])
    dice = np.array([each.random_sample(spec.samples + 1) for each in own])
    paths = (dice * spec.states).astype(np.int64)  # of which only the first column stays
    for step in range(1, spec.samples + 1):
        paths[:, step] = (thresholds[paths[:, step - 1]] < dice[:, step, None]).sum(axis=1)
    rewards = shared_rewards + spec.heterogeneity * tastes
    return paths, np.take_along_axis(rewards, paths[:, :-1], axis=1)
