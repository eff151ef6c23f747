"""The NumPy engine: a rule runs as it is written, and this is its `run`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Floats
from .._core.random import Stream
from .._kernels.state import all_fit, row_norms
from .._network.links import Message, Route
from .._problems import Problem
from .estimator import Estimate
from .fused import messages_of
from .schedules import Schedule
from .state import AgentDraws, Draws, agent_rows, checked, keeping, zeros_for
from .strategy import Strategy

Log = Callable[[int], None]  # takes the round
Watcher = Callable[[int, dict[str, int]], Log]  # takes the round, and the widths by name
Router = Callable[[Sequence[Message]], Route]  # which all ranks call in the same order


class _Mix(NamedTuple):
    route: Route
    widths: list[int]
    log: Log | None


class DirectRun:
    """See `Run`."""

    norm = staticmethod(row_norms)

    def __init__(self, rule: Strategy, problem: Problem, estimate: Estimate, route: Router) -> None:
        self._rule, self._problem, self._route = rule, problem, route
        self._agents, self._dtype = len(problem.setting.agents), problem.dtype
        self._itemsize, self._z_width = problem.dtype.itemsize, [problem.dim]
        self._point, self._g = agent_rows(problem), agent_rows(problem)
        self._point_keeper = keeping({"point": self._point})[1]
        self._gradients = estimate(self._point, self._g)
        self._constrained = problem.constrained
        setting = problem.setting
        self._draws = Draws(Stream.RULE, Stream.SHARED_RULE, setting.seed, setting.agents)
        self._mixes: dict[tuple[str, ...], _Mix] = {}
        self._widths: dict[str, int] = {}
        self._on_new_mix: Watcher | None = None
        self.x, self.y, self.layers, self.tied = problem.x, problem.y, problem.layers, problem.tied
        self.step, self.round = np.zeros(problem.dim, problem.dtype), 0
        self._drew_in = -1  # the round of the last gradient

    def gradient(self, z: Floats, *, only: slice | None = None, same_batch: bool = False) -> Floats:
        if not self._point_keeper.take(z):
            self._point[...] = checked(
                "the point given to run.gradient", z, self._g.shape, self._dtype
            )
        if same_batch and self._drew_in != self.round:  # no checkpoint holds a batch
            raise ValueError("same_batch=True needs an earlier run.gradient in the same round.")
        self._drew_in = self.round
        if only is None:
            self._gradients.update(same_batch)
            return self._g.copy()
        if not isinstance(only, slice) or only not in (self.x, self.y):
            raise ValueError(f"only= in run.gradient must be run.x or run.y, not {only!r}.")
        with self._problem.needing_only(only) if self._gradients.is_by_column else nullcontext():
            self._gradients.update(same_batch)
        g = np.zeros_like(self._g)
        g[:, only] = self._g[:, only]
        return g

    def mix(self, *unnamed: object, **named: Floats) -> Any:
        vectors, known = [*named.values()], self._mixes.get((*named,))
        if unnamed or not (known and all_fit(vectors, self._agents, known.widths, self._itemsize)):
            vectors, known = self._settled(unnamed, named)
        if known.log:
            known.log(self.round)
        results = known.route(self.round, vectors)
        return tuple(results) if len(results) > 1 else results[0]

    def project(self, z: Floats, step: Floats | None = None) -> Floats:
        if not self._constrained:
            return z
        if not (
            type(z) is np.ndarray and all_fit([z], self._agents, self._z_width, self._itemsize)
        ):
            z = checked("the point given to run.project", z, self._g.shape, self._dtype)
        steps = self.step if step is None else np.broadcast_to(step, z.shape)
        self._problem.project_in_place(projected := z.copy(), steps)
        return projected

    @property
    def random(self) -> AgentDraws:
        return self._draws.own(self.round)

    @property
    def shared_random(self) -> np.random.Generator:
        return self._draws.shared(self.round)

    def _settled(self, unnamed: object, named: dict[str, Floats]) -> tuple[list[Floats], _Mix]:
        """The slow way to a mix: a new one, or one whose vectors need converting."""
        if unnamed or not named:
            raise TypeError("run.mix takes its vectors by name, as in run.mix(z=s.z).")
        shape = self._agents, None
        vectors = [checked(f"{k} in run.mix", v, shape, self._dtype) for k, v in named.items()]
        widths = {name: vector.shape[1] for name, vector in zip(named, vectors, strict=True)}
        for name, width in widths.items():
            if self._widths.setdefault(name, width) != width:
                raise ValueError(
                    f"{name} in run.mix has {width} columns, and had {self._widths[name]} before. "
                    "Give each kind of message a name of its own."
                )
        if (names := (*named,)) not in self._mixes:
            log = self._on_new_mix(self.round, widths) if self._on_new_mix else None
            route = self._route(messages_of(self._rule, widths))
            self._mixes[names] = _Mix(route, [*widths.values()], log)
        return vectors, self._mixes[names]


class Direct:
    """Holds z and the strategy's state for a block of agents, and moves them on by one round."""

    def __init__(
        self,
        rule: Strategy,
        schedule: Schedule | None,
        problem: Problem,
        estimate: Estimate,
        route: Router,
        steps: tuple[float, float],
    ) -> None:
        self._run = DirectRun(rule, problem, estimate, route)
        self.gradients = self._run._gradients
        self._rule, self._schedule, self._bound = rule.round, schedule, problem.bound
        signed = np.array([-steps[0], steps[1]], problem.dtype)
        self._step = np.repeat(signed, [problem.dim_x, problem.dim - problem.dim_x])
        self._step.flags.writeable = False
        self.state = {"z": agent_rows(problem)} | zeros_for(rule, problem)
        self.state["z"][:] = problem.start
        problem.project_in_place(self.state["z"], self._step)
        self.state[rule.solution][:] = self.state["z"]
        self._s, self._keeper = keeping(self.state)

    def watch_mixes(self, watcher: Watcher) -> None:
        """It is told before ranks set up a mix together. What it returns is told of each use."""
        self._run._on_new_mix = watcher

    def round(self, number: int) -> bool:
        """Whether the new z is finite and within the bound."""
        run = self._run
        run.round = number
        run.step = self._step * self._schedule(number) if self._schedule else self._step
        if self._rule(self._s, run) is not None:
            raise TypeError("round must return nothing. Assign the new iterate to s.z.")
        self._keeper.settle()
        return self._keeper.first_is_within(self._bound)
