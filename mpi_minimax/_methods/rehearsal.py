"""A rule on a toy problem and a toy network, in which no agent affects any other.

So an agent's numbers must come out the same beside others as alone, and the same twice over.
"""

import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError
from .._core.plugins import is_users
from .._core.random import Stream
from .._kernels.loss import PythonLoss
from .._kernels.sampling import Batch
from .._network.links import Links, Message, Route
from .._problems import Problem
from .algorithm import Algorithm
from .direct import Direct
from .estimator import Estimator, Gradients, Supply
from .estimators import Sgd
from .local import Local
from .plugins import users_rule
from .strategies import Gossip
from .strategy import Strategy
from .symbolic import Trace

# Rules branch on the round, as for a restart, and on sizes, as for a clip.
_ROUNDS = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 99, 100, 999, 1000, 5039, 5040)
_SCALES = (1.0, 1e-6, 1e6)
_WIDE = 20_000  # coordinates, past which it tries less
_ROWS = 64
_POINT = "the point of a gradient"


class RoundTraffic(NamedTuple):
    """Of one agent in the first round, with one exchange for each mix."""

    exchanges: int
    widths: list[int]  # of all its messages

    @property
    def numbers(self) -> int:
        """Sent to each neighbour."""
        return sum(self.widths)


Traffic = RoundTraffic


class IgnoresConstraints(InputError):
    pass


class Seen(NamedTuple):
    round: int
    what: str
    line: str  # the user's, if the value was passed somewhere
    value: Floats


def traffic(rule: Strategy, problem: Problem) -> RoundTraffic:
    if rule.linear and not rule.scalars and not isinstance(rule, Local):
        mixes = Trace(rule, 1, 1).mixes
        return RoundTraffic(len(mixes), [problem.dim] * sum(len(mix.inputs) for mix in mixes))
    toy = _Toy(problem, range(1), 1.0)
    with np.errstate(all="ignore"):
        toy.play(rule, Sgd(batch=1), [0])
    return RoundTraffic(toy.exchanges, toy.widths)


def rehearse(algorithm: Algorithm, problem: Problem) -> Iterator[str]:
    """Refuses a user's rule that would give other numbers on other ranks. Yields lesser doubts."""
    for role, plugin in algorithm.plugins.items():
        rule = algorithm.strategy if role == "strategy" else Gossip()
        own = algorithm.estimator._resolved(Supply(1, _ROWS, problem.rows is None))
        estimator = own if role == "estimator" else Sgd(batch=1)
        with users_rule(plugin.reference, InputError), np.errstate(all="ignore"):
            if doubt := _rehearse(plugin.reference, rule, estimator, problem):
                yield doubt
            yield from _omissions(plugin.reference, rule, problem)
            if rule.linear:
                Trace(rule, 1, 1)


def _rehearse(name: str, rule: Strategy, estimator: Estimator, problem: Problem) -> str | None:
    # Unlike any count of columns, so that a lost axis cannot broadcast by chance.
    agents = min({3, 4, 5, 6} - {problem.dim, problem.dim_x, problem.dim - problem.dim_x})
    rounds, doubt = _ROUNDS[: 3 if problem.dim > _WIDE else None], None
    for scale in _SCALES[: 1 if problem.dim > _WIDE else None]:

        def play(block: range, scale: float = scale) -> list[Seen]:
            return _Toy(problem, block, scale).play(rule, estimator, rounds)

        try:
            together = play(range(agents))
        except Exception:
            if scale == 1:
                raise
            continue  # a rule may well refuse such gradients
        if found := _difference(together, play(range(agents)), slice(None), 0):
            raise InputError(
                f"{name} gives two answers to the same input: {found} differs. Draw from "
                "`random` or `shared_random` of its last argument, never from np.random, and keep "
                "what it remembers in `state`."
            )
        for agent in (0, agents - 1):
            alone, row = play(range(agent, agent + 1)), slice(agent, agent + 1)
            if found := _difference(together, alone, row, 1e-9):
                raise InputError(
                    f"{name} mixes agents' rows: {found} depends on which other agents share the "
                    "rank. Arrays have a row for each agent, so use norm(v), or axis=1 with "
                    "keepdims=True, where it takes a norm, sum, mean or maximum, and let no "
                    "agent's values decide whether there is a mix or a gradient."
                )
            doubt = doubt or _difference(together, alone, row, 0)
    return doubt and (
        f"In {name}, {doubt} depends in its last bits on how many agents share a rank, as matrix "
        "products do. Results will differ by rounding between rank counts."
    )


def _omissions(name: str, rule: Strategy, problem: Problem) -> Iterator[str]:
    toy = _Toy(problem, range(1), 1.0)
    seen = {step.what for step in toy.play(rule, Sgd(batch=1), _ROUNDS)}
    if _POINT not in seen:
        raise InputError(f"{name} never calls run.gradient, so it cannot solve the problem.")
    if problem.constrained and toy.projections == 1:  # of the start
        raise IgnoresConstraints(
            f"{name} never calls run.project, so it would ignore the problem's constraints. End "
            "its round with s.z = run.project(...)."
        )
    if not toy.exchanges and problem.setting.total_agents > 1:
        yield f"{name} did not call run.mix when it was tried, so each agent may go its own way."
    for key, block in problem.joint_constraints().items():
        if not _turns_with_the_problem(rule, problem, block):
            yield (
                f"{name} seems to scale or draw each coordinate apart, as Adam does. The "
                f"projection for {key} is Euclidean, so the two can settle at a wrong point: watch "
                "that stationarity goes to zero. A box and l1 are safe, as is one scale for all."
            )
    for message in rule.keeps_sum or ():
        if toy.exchanges and _in_mix(message) not in seen:
            raise InputError(f"{name}: keeps_sum has {message}, but no run.mix({message}=...).")


def _turns_with_the_problem(rule: Strategy, problem: Problem, block: slice) -> bool:
    """Whether turning two coordinates of the problem turns its iterates likewise."""
    pair = list(range(problem.dim)[block][:2])

    def turn(v: Floats) -> Floats:
        turned = v.copy()
        turned[..., pair] = v[..., pair] @ np.array([[0.6, 0.8], [-0.8, 0.6]])
        return turned

    def last(frame: Callable[[Floats], Floats]) -> Floats:
        return _Toy(problem, range(1), 1.0, frame).play(rule, Sgd(batch=1), range(3))[-1].value

    return len(pair) < 2 or np.allclose(turn(last(np.copy)), last(turn), equal_nan=True)


def _difference(
    together: list[Seen], other: list[Seen], rows: slice, tolerance: float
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


class _Toy:
    """Stands in for both the problem and the links, and notes what passes through it."""

    constrained, bound, seconds = True, np.inf, 0.0

    def __init__(
        self,
        problem: Problem,
        agents: range,
        scale: float,
        frame: Callable[[Floats], Floats] = np.copy,
    ) -> None:
        self.dim, self.dim_x, self.steps = problem.dim, problem.dim_x, (0.02, 0.05)
        self.setting = SimpleNamespace(agents=agents, seed=problem.setting.seed)
        self.rows = None if problem.rows is None else np.full(len(agents), _ROWS)
        self.start = scale * frame(np.cos(np.arange(self.dim)))
        self.loss = PythonLoss(len(agents), self.dim, self._mean_gradient)
        self.exchanges = self.projections = self._round = 0
        self.widths: list[int] = []
        self._agents, self._scale, self._frame = agents, scale, frame
        self._seen: list[Seen] = []

    def play(self, rule: Strategy, estimator: Estimator, rounds: Sequence[int]) -> list[Seen]:
        problem = cast(Problem, self)
        estimate = partial(Gradients, estimator, False, problem)
        engine = Direct(rule, None, problem, estimate, cast(Links, self))
        for round in rounds:
            self._round = engine.gradients.oracle.calls = round
            engine.round(round)
            for name, array in reversed((engine.state | engine.gradients.state).items()):
                self._note(f"s.{name.rpartition('/')[2]}", array, "")
        return self._seen

    def batch(self, size: int | None) -> Batch:
        size = size and min(size, _ROWS)
        return Batch(Stream.BATCHES.key(0), self._agents, self.rows, size)

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Any:
        def complete() -> None:
            self._note(_POINT, z, _users_line())
            self._note("the estimate", estimate, "")
            out[:] = estimate

        return complete

    def project(self, z: Floats, step: Floats) -> Floats:
        self.projections += 1
        return z

    def route(self, messages: Sequence[Message]) -> Route:
        def mix(round: int, vectors: Sequence[Floats]) -> Sequence[Floats]:
            self.exchanges += 1
            for message, vector in zip(messages, vectors, strict=True):
                self._note(_in_mix(message.name), vector, _users_line())
                self.widths.append(message.width)
            return [vector * (0.6 + 0.05 * np.c_[self._agents]) for vector in vectors]

        return mix

    def _mean_gradient(self, row: int, z: Floats, samples: Integers) -> Floats:
        agent = self._agents[row]
        own = np.sin(np.arange(1, self.dim + 1) * (1.0 + agent) + samples[0] % 97)
        return np.asarray(0.1 * z + self._scale * (1 + agent) * self._frame(own))

    def _note(self, what: str, value: Floats, line: str) -> None:
        self._seen.append(Seen(self._round, what, line, value.copy()))


def _users_line() -> str:
    """The call that led here, if a user's rule made it."""
    for frame, line in traceback.walk_stack(None):
        if frame.f_code is Direct.round.__code__:
            break
        if is_users(frame.f_code.co_filename):
            return f" (line {line})"
    return ""
