"""The fused engine: a linear rule, compiled to exchanges and single passes over memory."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache, partial
from time import perf_counter

import numpy as np

from .._core.arrays import Floats, offsets, placed_zeros
from .._kernels.linear import Combination
from .._network.exchange import Mixer, PiecewiseMixer
from .._network.links import Links, Message
from .._problems import Problem
from .estimator import Estimate
from .strategy import Strategy
from .symbolic import Factor, Stage, Trace, Vector

_WINDOW_BYTES = 65536  # of one vector, over all of a rank's agents


def messages_of(rule: Strategy, widths: Mapping[str, int]) -> list[Message]:
    return [Message(name, width, name in (rule.keeps_sum or ())) for name, width in widths.items()]


def _pair(step: Factor) -> tuple[float, float]:
    in_x, in_y = np.full(2, step, float).tolist()
    return in_x, in_y


class Fused:
    """Holds z and the strategy's state for a block of agents, and moves them on by one round."""

    def __init__(
        self,
        rule: Strategy,
        problem: Problem,
        estimate: Estimate,
        links: Links,
        steps: tuple[float, float],
    ) -> None:
        trace = Trace(rule, *steps, problem.constrained)
        self._rule, self._links, self._number = rule, links, 0
        self._problem, agents, dim = problem, len(problem.setting.agents), problem.dim
        inputs = [name for stage in trace.stages for name in stage.inputs]
        self._sources = {
            name: vector.plain_name or f"to be {name}"
            for stage in trace.stages
            if stage.kind != "project"  # which works where its result goes
            for name, vector in stage.inputs.items()
        }
        estimates = [name for s in trace.stages if s.kind == "gradient" for name in s.inputs]
        # The estimator works on one pair of arrays. Several gradients take turns in a spare pair.
        self._point, self._g = "a point", "a gradient"
        if len(estimates) == 1:
            self._point, self._g = self._sources[estimates[0]], estimates[0]
        else:
            self._sources |= dict.fromkeys(estimates, self._point)
        names = [*trace.updates, self._g, *inputs, *self._sources.values(), self._point]
        self._names = list(dict.fromkeys(names))
        first_row = problem.setting.agents.start - self._names.index(self._point) * agents
        self._stack = placed_zeros((len(self._names), agents, dim), problem.dtype, first_row * dim)
        self.state = {name: self._vector(name) for name in trace.updates}
        self.state["z"][:] = problem.start
        problem.project_in_place(self.state["z"], _pair(trace.step))
        self.state[rule.solution][:] = self.state["z"]
        self.gradients = estimate(self._vector(self._point), self._vector(self._g))

        self._work: list[Callable[[], object]] = []
        # The exchange whose results are still to be added up.
        self._last: Mixer | PiecewiseMixer | None = None
        stages = list(trace.stages)
        if links.is_perfect and self._can_overlap(stages):
            self._add_exchange(stages[1], meanwhile=self.gradients.update)
            del stages[:2]
        for stage in stages:
            if self._last:
                self._work.append(partial(self._last.add_up, 0, dim))
                self._last = None
            if stage.kind == "gradient":
                self._add_gradient(stage)
            elif stage.kind == "project":
                self._add_projection(stage)
            elif links.is_perfect:
                self._add_exchange(stage)
            else:
                self._add_route(stage)
        # The last exchange's results are used a window at a time, and so never leave the cache.
        windowed: Container[str] = trace.stages[-1].inputs if self._last else ()
        self._update = self._combination(trace.updates, windowed)
        size = max(512, _WINDOW_BYTES // (agents * problem.dtype.itemsize))
        self._windows = [(low, min(low + size, dim)) for low in range(0, dim, size)]

    def round(self, number: int) -> bool:
        """Whether the new z is finite and within the bound."""
        self._number = number
        for work in self._work:
            work()
        within, last = True, self._last
        for low, high in self._windows:
            if last:
                last.add_up(low, high)
            within &= self._update(low, high)
        return within

    def _can_overlap(self, stages: list[Stage]) -> bool:
        """An exchange of old state alone can travel while the gradient is computed."""
        if [stage.kind for stage in stages[:2]] != ["gradient", "mix"]:
            return False
        needed = [self._point, *(vector.plain_name for vector in stages[1].inputs.values())]
        return all(name in self.state for name in needed)

    def _add_gradient(self, stage: Stage) -> None:
        self._prepare(stage)
        self._work.append(self.gradients.update)
        if self._g not in stage.inputs:
            (result,) = stage.inputs
            self._work.append(partial(np.copyto, self._vector(result), self._vector(self._g)))

    def _add_projection(self, stage: Stage) -> None:
        (result,) = stage.inputs
        self._work += [
            partial(self._combination(stage.inputs), 0, self._problem.dim),
            partial(self._problem.project_in_place, self._vector(result), _pair(stage.step)),
        ]

    def _add_route(self, stage: Stage) -> None:
        self._prepare(stage)
        sources = [self._vector(self._sources[name]) for name in stage.inputs]
        targets = list(map(self._vector, stage.inputs))
        messages = messages_of(self._rule, dict.fromkeys(stage.messages, self._problem.dim))
        route = cache(partial(self._links.route, messages))  # after a resume fills its memory

        def mix() -> None:
            for place, result in enumerate(route()(self._number, sources)):
                targets[place][...] = result

        self._work.append(mix)

    def _add_exchange(self, stage: Stage, meanwhile: Callable[[], None] | None = None) -> None:
        self._prepare(stage)
        sources = [self._sources[name] for name in stage.inputs]
        links, targets = self._links, self._places(stage.inputs)
        self._last = mixer = links.mixer(self._stack, self._places(sources), targets)
        start, wait = mixer.start, mixer.wait

        def exchange() -> None:
            began = perf_counter()
            start()
            if meanwhile:
                links.seconds += perf_counter() - began
                meanwhile()
                began = perf_counter()
            wait()
            links.seconds += perf_counter() - began

        self._work.append(exchange)

    def _prepare(self, stage: Stage) -> None:
        needed = {self._sources[name]: vector for name, vector in stage.inputs.items()}
        if unready := {name: v for name, v in needed.items() if v.plain_name != name}:
            self._work.append(partial(self._combination(unready), 0, self._problem.dim))

    def _vector(self, name: str) -> Floats:
        vector: Floats = self._stack[self._names.index(name)]
        return vector

    def _places(self, names: Sequence[str] | Mapping[str, Vector]) -> list[int]:
        return [self._names.index(name) for name in names]

    def _combination(
        self, targets: Mapping[str, Vector], windowed: Container[str] = ()
    ) -> Combination:
        terms = [term for vector in targets.values() for term in vector.terms.items()]
        return Combination(
            self._stack,
            self._problem.dim_x,
            np.array(self._places(targets)),
            offsets([len(vector.terms) for vector in targets.values()]),
            np.array(self._places([name for name, _ in terms])),
            np.array([np.broadcast_to(factor, 2) for _, factor in terms]),
            np.array([name in windowed for name, _ in terms]),
            self._problem.bound,
        )
