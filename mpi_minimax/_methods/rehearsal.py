"""A rule on a toy problem and a toy network, in which no agent affects any other.

So an agent's numbers must come out the same beside others as alone, and the same twice over.
"""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.arrays import FLOAT64, Floats, Integers
from .._core.errors import InputError
from .._core.notes import inform, warn
from .._core.plugins import invalid, is_users
from .._core.random import Stream
from .._kernels.loss import PythonLoss
from .._kernels.sampling import Batch
from .._network.links import Message, Route
from .._parallel.world import World
from .._problems import Problem, ProblemSetting, ProblemSpec
from ..strategies import Gossip
from .algorithm import Algorithm
from .direct import Direct
from .estimator import DataSize, Estimator, Gradients, require_memoryless, settled
from .estimators import Sgd
from .plugins import users_rule
from .strategy import Strategy
from .symbolic import MessageCount

# Rules branch on the round, as for a restart, and on sizes, as for a clip.
_ROUNDS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 99, 100, 999, 1000, 5039, 5040)
_SCALES = (1.0, 1e-6, 1e6)
_WIDE = 20_000  # coordinates, past which it tries less
_WIDEST = 50_000  # of x and of y, past which the toy is narrower than the problem
_ROWS = 64
_STEPS = 0.02, 0.05
_POINT = "the point of a gradient"


class RoundTraffic(NamedTuple):
    """Of one agent in the first round, with one exchange for each mix."""

    exchanges: int
    widths: list[int]  # of all its messages

    @property
    def numbers(self) -> int:
        """Sent to each neighbour."""
        return sum(self.widths)


class _Seen(NamedTuple):
    round: int
    what: str
    line: str  # the user's, if the value was passed somewhere
    value: Floats


def traffic(rule: Strategy, problem: Problem) -> RoundTraffic:
    if rule.linear and not rule.scalars:
        vectors = MessageCount(rule).vectors
        return RoundTraffic(len(vectors), [problem.dim] * sum(vectors))
    toy = _Toy(problem, narrow=False)
    with np.errstate(all="ignore"):
        toy.play(rule, Sgd(batch=1), [0])
    return RoundTraffic(toy.exchanges, toy.widths)


def rehearse(algorithm: Algorithm, problem: Problem) -> None:
    """Refuses a user's rule that would give other numbers on other ranks, or solve nothing."""
    for role, plugin in algorithm.plugins.items():
        with users_rule(plugin.reference, InputError), np.errstate(all="ignore"):
            # Several agents of a large model would take more memory than its run.
            with suppress(ValueError, IndexError):  # as from a rule that knows the model's width
                _rehearse(algorithm, role, problem, narrow=True)
                continue
            _rehearse(algorithm, role, problem, narrow=False)


def _rehearse(algorithm: Algorithm, role: str, problem: Problem, narrow: bool) -> None:
    name, toy = algorithm.plugins[role].reference, partial(_Toy, problem, narrow)
    if role == "estimator":
        own = settled(algorithm.estimator, DataSize(1, _ROWS, problem.rows is None))
        _require_agents_apart(name, Gossip(), own, toy)
        return
    rule = named = algorithm.strategy
    if algorithm.local_steps > 1:  # a few show what many would
        rule = rule.with_local_steps(min(algorithm.local_steps, 3)) or rule
    _require_agents_apart(name, rule, Sgd(batch=1), toy)
    _require_complete(name, rule, algorithm.estimator, problem, toy())
    if rule.linear:
        MessageCount(rule)  # which raises if it is not
    elif problem.is_penalized and _hides_its_steps(rule, toy):
        warn(
            "rule-misweighted",
            f"{name} is not proportional to its gradients, and gives run.project no step. If it "
            "scales its steps, the problem's l1 term gets the wrong weight and the run stops at a "
            "wrong point. Pass the steps that it took, as in run.project(z + step * g, step).",
        )
    if type(rule).round is not type(named).round:
        inform(
            "rule-replaced",
            f"With algorithm.local_steps, {named.name}.with_local_steps puts {rule.name} in its "
            f"place. If you changed {named.name}.round, change {rule.name}.round too, or remove "
            "with_local_steps from the class and its bases.",
        )


def _require_agents_apart(
    name: str, rule: Strategy, estimator: Estimator, toy: Callable[..., "_Toy"]
) -> None:
    problem = toy()
    # Unlike any count of columns, so that a lost axis cannot broadcast by chance.
    agents = min({3, 4, 5, 6} - {problem.dim, problem.dim_x, problem.dim - problem.dim_x})
    is_wide, in_last_bits = problem.dim > _WIDE, None
    rounds = _ROUNDS[:3] if is_wide else _ROUNDS
    rounding = 1e-9 if problem.dtype == FLOAT64 else 1e-4

    def play(block: range, scale: float) -> list[_Seen]:
        return toy(block, scale).play(rule, estimator, rounds)

    for scale in _SCALES[:1] if is_wide else _SCALES:
        try:
            together = play(range(agents), scale)
        except Exception:
            if scale == 1:
                raise
            continue  # a rule may well refuse such gradients
        if found := _difference(together, play(range(agents), scale), slice(None), 0):
            raise InputError(
                f"{name} gives two answers to the same input: {found} differs.",
                "Draw from `random` or `shared_random` of its last argument, never from np.random, "
                "and keep what it remembers in `state`.",
                code="rule-unrepeatable",
            )
        for agent in (0, agents - 1):
            alone, row = play(range(agent, agent + 1), scale), slice(agent, agent + 1)
            if found := _difference(together, alone, row, rounding):
                raise InputError(
                    f"{name} mixes agents' rows: {found} depends on which other agents share the "
                    "rank.",
                    "Arrays have a row for each agent, so use norm(v), or axis=1 with "
                    "keepdims=True, where it takes a norm, sum, mean or maximum, and let no "
                    "agent's values decide whether there is a mix or a gradient.",
                    code="rule-couples-agents",
                )
            in_last_bits = in_last_bits or _difference(together, alone, row, 0)
    if in_last_bits:
        warn(
            "rule-rounding",
            f"In {name}, {in_last_bits} depends in its last bits on how many agents share a rank, "
            "as matrix products do. Results will differ by rounding between rank counts.",
        )


def _require_complete(
    name: str, rule: Strategy, estimator: Estimator, problem: Problem, toy: "_Toy"
) -> None:
    seen = {step.what for step in toy.play(rule, Sgd(batch=1), _ROUNDS)}
    if _POINT not in seen:
        raise invalid(f"{name} never calls run.gradient, so it cannot solve the problem.")
    if problem.constrained and toy.projections == 1:  # of the start
        raise InputError(
            f"{name} never calls run.project, so it would ignore the problem's constraints.",
            "End its round with s.z = run.project(...).",
            code="rule-unprojected",
        )
    if toy.has_reused:
        require_memoryless(estimator)
    if not toy.exchanges and problem.setting.total_agents > 1:
        warn(
            "rule-unmixed",
            f"{name} did not call run.mix when it was tried, so each agent may go its own way.",
        )
    for message in rule.keeps_sum or ():
        if toy.exchanges and _in_mix(message) not in seen:
            raise invalid(f"{name}: keeps_sum has {message}, but no run.mix({message}=...).")


def _hides_its_steps(rule: Strategy, toy: Callable[..., "_Toy"]) -> bool:
    """Whether it scales them, as a clip does, and does not tell the proximal map."""
    ends = []
    for scale in (1.0, 1e3):
        (problem := toy(scale=scale)).play(rule, Sgd(batch=1), _ROUNDS[:4])
        if problem.was_told_steps:
            return False
        ends.append(problem.z / scale)
    return bool(np.abs(ends[0] - ends[1]).max() > 1e-4 * np.abs(ends[0]).max())


def _difference(
    together: list[_Seen], other: list[_Seen], rows: slice, tolerance: float
) -> str | None:
    """Where they first part. Every round ends in s.z, so neither is the start of the other."""
    for first, second in zip(together, other, strict=False):
        if first.what != second.what:
            call = first if first.line else second
            return f"in round {call.round}, whether it reaches {call.what}{call.line}"
        a, b = first.value[rows], second.value
        if a.shape == b.shape and a.tobytes() == b.tobytes():
            continue
        size = np.abs(b[np.isfinite(b)]).max(initial=0)
        if a.shape != b.shape or not np.allclose(a, b, 0, tolerance * size, equal_nan=True):
            return f"in round {first.round}, {first.what}{first.line}"
    return None


def _in_mix(name: str) -> str:
    return f"{name} in run.mix"


class _ToySetting(ProblemSetting, frozen=True):
    first: int = 0

    @property
    def agents(self) -> range:
        return range(self.first, self.total_agents)


class _Toy(Problem):
    """Shaped like the real problem. It is its own network too, and notes what passes through it."""

    def __init__(
        self, real: Problem, narrow: bool, agents: range = range(1), scale: float = 1.0
    ) -> None:
        dim_x, dim_y = real.dim_x, real.dim - real.dim_x
        if narrow:
            dim_x, dim_y = min(dim_x, _WIDEST), min(dim_y, _WIDEST - 1)
        self.dim, self.dtype = dim_x + dim_y, real.dtype
        self._angles = np.arange(min(self.dim, 2 * _WIDEST))
        super().__init__(
            _ToySetting(World(), agents.stop, real.setting.seed, None, real.dtype, agents.start),
            ProblemSpec(),
            PythonLoss(len(agents), self.dim, self._add_mean),
            self._repeated(scale * np.cos(self._angles)),
            dim_x,
            None if real.rows is None else np.full(len(agents), _ROWS),
            own_projections=(True, True),
        )
        self.tied = tuple(self.layers[-1 if block.start else 0] for block in real.tied)
        if self.dim == real.dim:
            self.layers, self.tied = real.layers, real.tied
        self.exchanges = self.projections = self._round = 0
        self.was_told_steps = False
        self.widths: list[int] = []
        self._agents, self._scale = agents, scale
        self._seen: list[_Seen] = []

    def play(self, rule: Strategy, estimator: Estimator, rounds: Sequence[int]) -> list[_Seen]:
        estimate = partial(Gradients, estimator, False, self)
        engine = Direct(rule, None, self, estimate, self._route, _STEPS)
        for round in rounds:
            self._round = engine.gradients.oracle.calls = round
            engine.round(round)
            for name, array in reversed((engine.state | engine.gradients.state).items()):
                # By agent, also where there is a row for each sample.
                by_agent = array.reshape(len(self._agents), -1)
                self._note(f"s.{name.rpartition('/')[2]}", by_agent, "")
        self.z, self.has_reused = engine.state["z"], engine.gradients.has_reused
        return self._seen

    def batch(self, size: int | None, stream: Stream = Stream.BATCHES) -> Batch:
        return super().batch(size and min(size, _ROWS))

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        def complete() -> None:
            self._note(_POINT, z, _users_line())
            self._note("the estimate", estimate, "")
            out[:] = estimate

        return complete

    def project_in_place(self, z: Floats, step: Floats | tuple[float, float]) -> None:
        self.projections += 1
        self.was_told_steps |= np.ndim(step) == 2  # `run.step` is one row for all

    def _route(self, messages: Sequence[Message]) -> Route:
        def mix(round: int, vectors: Sequence[Floats]) -> Sequence[Floats]:
            self.exchanges += 1
            for message, vector in zip(messages, vectors, strict=True):
                self._note(_in_mix(message.name), vector, _users_line())
                self.widths.append(message.width)
            shares = (0.6 + 0.05 * np.c_[self._agents]).astype(self.dtype)
            return [vector * shares for vector in vectors]

        return mix

    def _add_mean(self, row: int, z: Floats, samples: Integers, weight: float, out: Floats) -> None:
        agent = self._agents[row]
        own = np.sin((1 + self._angles) * (1.0 + agent) + samples[0] % 97)
        out += weight * (0.1 * z + self._repeated(self._scale * (1 + agent) * own))

    def _repeated(self, values: Floats) -> Floats:
        return np.resize(values.astype(self.dtype), self.dim)

    def _note(self, what: str, value: Floats, line: str) -> None:
        every = 1 + self.dim // (2 * _WIDEST)  # of a wider one, a sample of the columns
        self._seen.append(_Seen(self._round, what, line, value[:, ::every].copy()))


def _users_line() -> str:
    """The call that led here, if a user's rule made it."""
    for frame, line in traceback.walk_stack(None):
        if frame.f_code is Direct.round.__code__:
            break
        if is_users(frame.f_code.co_filename):
            return f" (line {line})"
    return ""
