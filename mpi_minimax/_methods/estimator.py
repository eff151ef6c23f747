"""The public `Estimator`, what it may ask of a problem, and the two at work together."""

import math
from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from time import perf_counter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats
from .._core.keys import BatchSize
from .._core.random import Stream
from .._kernels.sampling import Batch, coin
from .._kernels.state import row_norms
from .._problems import Problem
from .state import AgentDraws, Keyed, State, Stateful, checked, keeping

_DRAW_SHIFT = 52  # a call's later draws are keyed above any count of calls


class Oracle:
    """Arrays have a row for each agent on this rank, and the columns of z = (x, y)."""

    norm = staticmethod(row_norms)

    def __init__(self, problem: Problem, batch: int | str) -> None:
        self._problem, self._usual = problem, batch
        self._shape = len(problem.setting.agents), problem.dim
        self._batches: dict[tuple[int | str, int], Batch] = {}
        self._drawn = 0
        self._coin_key = Stream.COIN.key(problem.setting.seed)
        self.x, self.y = slice(0, problem.dim_x), slice(problem.dim_x, problem.dim)
        self.calls = 0
        """How many estimates came before this one."""

    def draw(self, size: int | str | None = None) -> Batch:
        """Each agent's fresh samples: `batch` of them by default, and at most all, or `"full"`."""
        key = self._usual if size is None else size, self._drawn
        batch = self._batches.get(key) or self._new_batch(*key)
        batch.draw(self.calls + (self._drawn << _DRAW_SHIFT))
        self._drawn += 1
        return batch

    def gradient(self, z: Floats, batch: Batch) -> Floats:
        """Each agent's mean gradient on its samples, at its row of z."""
        out = np.zeros(self._shape)
        self.add_gradient(out, z, batch)
        return out

    def add_gradient(
        self, out: Floats, z: Floats, batch: Batch, weight: float | Floats = 1
    ) -> None:
        """Adds that to `out`, times a number or a column. An agent whose weight is 0 takes none."""
        # The kernels trust the shapes that they are given.
        if out.shape != self._shape:
            checked("the array to add to", out, self._shape)
        if type(z) is not np.ndarray or z.shape != self._shape or z.strides != out.strides:
            z = checked("the point of a gradient", z, self._shape)
        if isinstance(weight, np.ndarray):
            weights = checked("the weight", weight, (len(z), 1)).ravel()
            self._problem.loss.add_weighted(out, z, batch, weights)
        else:
            self._problem.loss.add_gradient(out, z, batch, weight)

    def coin(self) -> float:
        """Uniform in [0, 1): one number for each estimate, and the same on all agents."""
        return coin(self._coin_key, self.calls)

    @property
    def random(self) -> AgentDraws:
        """Each agent's own draws, keyed by the seed and `calls`."""
        return self._own._at(self.calls)

    @property
    def shared_random(self) -> np.random.Generator:
        """Draws that are the same for all agents, keyed likewise."""
        return self._shared.at(self.calls)

    @cached_property
    def _own(self) -> AgentDraws:
        setting = self._problem.setting
        return AgentDraws(Stream.PARTICIPATION, setting.seed, setting.agents)

    @cached_property
    def _shared(self) -> Keyed:
        return Keyed(Stream.COIN, self._problem.setting.seed)

    def _new_batch(self, size: int | str, index: int) -> Batch:
        if size == "full" and self._problem.rows is None:
            raise ValueError("a stream has no full batch. Draw a number of samples.")
        if size != "full" and not (isinstance(size, Integral) and int(size) >= 1):
            raise ValueError(f"a batch's size is a whole number, 1 or more, or full, not {size!r}.")
        if index >> (63 - _DRAW_SHIFT):
            raise ValueError(f"one estimate may draw at most {index:,} batches.")
        if len(self._batches) > 64 + index:  # a batch that grows would fill the memory
            self._batches.clear()
        self._batches[size, index] = self._problem.batch(None if size == "full" else int(size))
        return self._batches[size, index]


STREAM_ROWS = 1024  # `auto` treats a stream like a shard of this many rows
BATCH_KEYS = ("batch", "first_batch", "refresh_batch")


class Supply(NamedTuple):
    """How many agents there are, and how many samples one has on average."""

    agents: int
    rows: float = STREAM_ROWS
    stream: bool = True

    @property
    def everything(self) -> int | str:
        return STREAM_ROWS if self.stream else "full"

    @property
    def root(self) -> int:
        return math.ceil(math.sqrt(self.rows))

    def drawn(self, batch: object) -> float:
        if not isinstance(batch, int):
            return self.rows
        return batch if self.stream else min(batch, self.rows)


class Bound(NamedTuple):
    """An estimator at work on one array z."""

    update: Callable[[], object]  # makes g the estimate at z as it is now
    g: Floats
    state: dict[str, Floats]  # arrays whose rows belong to the agents in order


class Estimator(Stateful, frozen=True, kw_only=True):
    """Turns batches into an estimate of each agent's gradient. Fields are its options."""

    _needs_rows: ClassVar[bool] = False
    _errors_average: ClassVar[bool] = True  # over agents, which allows a longer step

    batch: BatchSize = "auto"

    def estimate(self, s: State, z: Floats, oracle: Oracle) -> Floats:
        raise NotImplementedError(
            f"{type(self).__name__} must define estimate(self, s, z, oracle)."
        )

    def forgetting(self) -> float:
        """The share of its error that the estimate sheds in a call. Less means shorter steps."""
        return 1.0

    def _bind(self, oracle: Oracle, z: Floats) -> Bound:
        g, homes, frozen = np.zeros_like(z), self._zeros(*z.shape), z.view()
        frozen.flags.writeable = False
        s, keeper = keeping(homes)

        def update() -> None:
            g[:] = checked("what estimate returns", self.estimate(s, frozen, oracle), g.shape)
            keeper.settle()

        return Bound(update, g, homes)

    def _usual_batch(self, supply: Supply) -> int:
        return supply.root

    def _automatic(self, supply: Supply) -> dict[str, Any]:
        """Values for the other keys, once `batch` is settled."""
        return {}

    def _table_size(self, rows: int, compact_dim: int) -> int:
        """How many numbers it keeps about that many rows."""
        return 0

    def _batches(self) -> dict[str, int | str]:
        keys = BATCH_KEYS if type(self).__module__.startswith("mpi_minimax") else ("batch",)
        return {key: size for key, size in self.settings().items() if key in keys}

    def _resolved(self, supply: Supply) -> Self:
        settled = self._filled({"batch": self._usual_batch(supply)})
        if settled.batch == "full":
            settled = settled._filled(dict.fromkeys(BATCH_KEYS, "full"))
        return settled._filled(settled._automatic(supply))

    def _filled(self, values: dict[str, Any]) -> Self:
        """With the values in place of `auto`. Keys that were given keep theirs."""
        open_keys = {key for key, value in self.settings().items() if value == "auto"}
        return replace(self, **{key: values[key] for key in open_keys & values.keys()})


class Gradients:
    """Its `update` makes `g` the estimate at `point`."""

    def __init__(
        self, estimator: Estimator, optimistic: bool, problem: Problem, point: Floats, g: Floats
    ) -> None:
        self.oracle = Oracle(problem, estimator.batch)
        self._estimate, estimate, state = estimator._bind(self.oracle, point)
        self._complete, self._g = problem.completion(g, estimate, point), g
        self._last = np.zeros_like(g) if optimistic else None
        self.state = {f"estimator/{name}": array for name, array in state.items()}
        self.state |= {} if self._last is None else {"optimism/last_g": self._last}
        self.seconds = 0.0

    def update(self) -> None:
        began, oracle = perf_counter(), self.oracle
        oracle._drawn = 0
        self._estimate()
        self._complete()
        if self._last is not None:  # g ← 2g − g₋, and g itself the first time
            change = self._g - self._last if oracle.calls else 0.0
            self._last[:] = self._g
            self._g += change
        oracle.calls += 1
        self.seconds += perf_counter() - began
