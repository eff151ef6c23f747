"""A rule's memory, and its random numbers."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._core.arrays import Array, Floats, Precision, placed_zeros
from .._core.keys import Part
from .._core.random import Stream
from .._kernels.state import Keeper
from .._problems import Problem

# Methods of NumPy's Generator, and where `size` stands among their arguments.
_SIZE_AT = {
    "random": 0,
    "standard_normal": 0,
    "exponential": 1,
    "choice": 1,
    "uniform": 2,
    "normal": 2,
    "laplace": 2,
    "integers": 2,
    "binomial": 2,
}


class Keyed:
    """A generator that starts afresh for each index, and so has no state to checkpoint."""

    def __init__(self, stream: Stream, seed: int, agent: int = 0) -> None:
        self._bits = np.random.Philox(key=np.array([stream.key(seed), agent], np.uint64))
        self._generator, self._index = np.random.Generator(self._bits), -1
        self._start: Any = self._bits.state

    def at(self, index: int) -> np.random.Generator:
        if index != self._index:
            self._index = self._start["state"]["counter"][2] = index
            self._bits.state = self._start
        return self._generator


class AgentDraws:
    """Like NumPy's `Generator`, with row k of every result drawn from agent k's own stream.

    `size` starts with the number of agents here. With no `size`, each agent gets one number.
    """

    def __init__(self, stream: Stream, seed: int, agents: range) -> None:
        self._streams = [Keyed(stream, seed, agent) for agent in agents]
        self._index = 0

    def __getattr__(self, method: str) -> Callable[..., Array]:
        if method not in _SIZE_AT:
            raise AttributeError(f"random has no {method}. It has {', '.join(_SIZE_AT)}.")
        return partial(self._draw, method)

    def _draw(self, method: str, /, *values: Any, **named: Any) -> Array:
        place, agents = _SIZE_AT[method], len(self._streams)
        size = values[place] if len(values) > place else named.pop("size", None)
        if size is None:
            shapes = [np.shape(value) for value in (*values, *named.values())]
            size = np.broadcast_shapes((agents, 1), *([] if method == "choice" else shapes))
        first, *rest = np.atleast_1d(size).tolist()
        if first != agents:
            raise ValueError(
                f"random.{method} was given the size {size}. It must start with the number of "
                "agents here, as s.z.shape does. shared_random gives one draw for all."
            )
        if len(values) > place:
            values = *values[:place], tuple(rest), *values[place + 1 :]
        else:
            named["size"] = tuple(rest)
        rows = [
            getattr(stream.at(self._index), method)(
                *(_row(value, k) for value in values),
                **{name: _row(value, k) for name, value in named.items()},
            )
            for k, stream in enumerate(self._streams)
        ]
        return np.stack(rows)


def _row(value: Any, agent: int) -> Any:
    return value[agent] if isinstance(value, np.ndarray) and value.ndim == 2 else value


class Draws:
    """A rule's two kinds of random numbers. Few rules use any, so they are set up on first use."""

    def __init__(self, own: Stream, shared: Stream, seed: int, agents: range) -> None:
        self._own_stream, self._shared_stream, self._seed, self._agents = own, shared, seed, agents

    def own(self, index: int) -> AgentDraws:
        self._own._index = index
        return self._own

    def shared(self, index: int) -> np.random.Generator:
        return self._shared.at(index)

    @cached_property
    def _own(self) -> AgentDraws:
        return AgentDraws(self._own_stream, self._seed, self._agents)

    @cached_property
    def _shared(self) -> Keyed:
        return Keyed(self._shared_stream, self._seed)


class Stateful(Part, frozen=True):
    """What `Strategy` and `Estimator` share: a name, and the arrays that they declare."""

    state: ClassVar[tuple[str, ...]] = ()
    scalars: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__


class State:
    """A rule's memory, `s`: an array for each name that its class declares, and no other.

    Each has a row for each agent on this rank. Those in `state` have the columns of z, and those in
    `scalars` have one. They start at zero, are in the spec's ``precision``, and are checkpointed.
    Assign to them, or change them in place: after each call they are copied apart, so
    ``s.previous = s.z`` is safe.

    Attributes
    ----------
    z : ndarray
        In a strategy, each agent's iterate (x, y).
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Floats: ...
        def __setattr__(self, name: str, value: Floats) -> None: ...


def agent_rows(problem: Problem, width: int | None = None) -> Floats:
    """Zeros with a row for each agent here, and by default the columns of z."""
    agents, width = problem.setting.agents, width or problem.dim
    return placed_zeros((len(agents), width), problem.dtype, agents.start * width)


def zeros_for(part: Stateful, problem: Problem) -> dict[str, Floats]:
    widths = dict.fromkeys(part.state, problem.dim) | dict.fromkeys(part.scalars, 1)
    return {name: agent_rows(problem, width) for name, width in widths.items()}


def holding(values: Mapping[str, Any]) -> State:
    state: State = type("State", (State,), {"__slots__": tuple(values)})()
    for name, value in values.items():
        setattr(state, name, value)
    return state


def keeping(homes: Mapping[str, Floats]) -> tuple[State, Keeper]:
    """A state whose values its keeper brings back into those arrays."""
    state = holding(homes)

    def convert(name: str, value: object) -> Floats:
        return checked(f"s.{name}", value, homes[name].shape, homes[name].dtype).copy()

    return state, Keeper(state, homes, convert)


def checked(what: str, value: object, shape: Iterable[int | None], dtype: Precision) -> Floats:
    """As contiguous rows in that precision. None in the shape is any number of columns."""
    rows, columns = shape
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        found = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{what} must be an array of real numbers, not {found}.")
    if array.ndim != 2 or array.shape != (rows, columns or array.shape[1] or 1):
        wanted = f"({rows}, {columns or 'columns'})"
        hint = (
            " Declare one number an agent in `scalars`, and keep it a column with keepdims=True."
            if array.shape in ((rows,), (rows, 1))
            else ""
        )
        raise ValueError(
            f"{what} has the shape {array.shape}. It must be {wanted}, with a row for each of the "
            f"agents here.{hint}"
        )
    return np.ascontiguousarray(array, dtype)
