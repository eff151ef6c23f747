"""The public `Estimator`, what it may ask of a problem, and the two at work together."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from time import perf_counter
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec.structs import replace

from .._core.arrays import FLOAT64, Floats
from .._core.errors import InputError
from .._core.keys import BatchSize
from .._core.random import Stream
from .._kernels.sampling import Batch, coin
from .._kernels.state import row_norms
from .._problems import Problem
from .state import AgentDraws, Draws, State, Stateful, agent_rows, checked, keeping, zeros_for

BATCH_KEYS = ("batch", "first_batch", "refresh_batch")
_STREAM_ROWS = 1024  # `auto` treats a stream like a shard of this many rows
_DRAW_SHIFT = 52  # a call's later draws are keyed above any count of calls


class Oracle:
    """What `Estimator.estimate` is handed: batches, gradients on them, and random numbers.

    Arrays have a row for each agent on this rank, and the columns of z = (x, y).

    Attributes
    ----------
    calls : int
        How many estimates came before this one.
    x, y : slice
        The columns of each, as in ``g[:, oracle.x]``.
    rows : ndarray or None
        How many samples each agent here has, or None for a stream.
    loss : object
        The compiled loss, for an estimator with a compiled kernel of its own.
    """

    norm = staticmethod(row_norms)

    def __init__(self, problem: Problem, batch: int | str) -> None:
        agents, seed = problem.setting.agents, problem.setting.seed
        self.calls = 0
        self.x, self.y = problem.x, problem.y
        self.rows, self.loss = problem.rows, problem.loss
        self._problem, self._usual = problem, batch
        self._shape, self._dtype = (len(agents), problem.dim), problem.dtype
        self._batches: dict[tuple[int | str, int], Batch] = {}
        self._drawn = 0
        self._repeats = 0  # how many calls ago this estimate's batches were first drawn
        self._coin_key = Stream.COIN.key(seed)
        self._draws = Draws(Stream.PARTICIPATION, Stream.COIN, seed, agents)

    def draw(self, size: int | str | None = None) -> Batch:
        """A fresh batch for each agent, which lasts for this estimate.

        Parameters
        ----------
        size : int or "full", optional
            By default ``algorithm.batch``. An agent with fewer rows takes all that it has.

        Returns
        -------
        Batch
            To pass to `gradient`, at one point or several. Agent k's own row numbers are
            ``batch.samples[batch.starts[k] : batch.starts[k + 1]]``.
        """
        key = self._usual if size is None else size, self._drawn
        batch = self._batches.get(key) or self._new_batch(*key)
        batch.draw(self.calls - self._repeats + (self._drawn << _DRAW_SHIFT))
        self._drawn += 1
        return batch

    def gradient(self, z: Floats, batch: Batch) -> Floats:
        """Each agent's mean gradient on its part of a batch from `draw`, at its row of z."""
        out = np.zeros(self._shape, self._dtype)
        self.add_gradient(out, z, batch)
        return out

    def add_gradient(
        self, out: Floats, z: Floats, batch: Batch, weight: float | Floats = 1
    ) -> None:
        """Adds ``weight * gradient(z, batch)`` to `out`, with no array in between.

        Parameters
        ----------
        out, z : ndarray
            Shaped like z.
        batch : Batch
            From `draw`.
        weight : float or ndarray, default 1
            A number, or a column. An agent whose weight is 0 takes no samples.
        """
        # The kernels trust the shapes that they are given.
        if out.shape != self._shape:
            checked("the array to add to", out, self._shape, self._dtype)
        if type(z) is not np.ndarray or z.shape != self._shape or z.strides != out.strides:
            z = checked("the point of a gradient", z, self._shape, self._dtype)
        if isinstance(weight, np.ndarray):
            weights = checked("the weight", weight, (len(z), 1), FLOAT64).ravel()
            self.loss.add_weighted(out, z, batch, weights)
        else:
            self.loss.add_gradient(out, z, batch, weight)

    def coin(self) -> float:
        """Uniform in [0, 1): one number for each estimate, and the same on all agents."""
        return coin(self._coin_key, self.calls)

    @property
    def random(self) -> AgentDraws:
        """Each agent's own draws, as in ``oracle.random.normal(size=z.shape)``."""
        return self._draws.own(self.calls)

    @property
    def shared_random(self) -> np.random.Generator:
        """Draws that are the same for all agents. Both kinds follow from the seed and `calls`."""
        return self._draws.shared(self.calls)

    def _new_batch(self, size: int | str, index: int) -> Batch:
        if size == "full" and self.rows is None:
            raise ValueError("a stream has no full batch. Draw a number of samples.")
        if size != "full" and not (isinstance(size, Integral) and int(size) >= 1):
            raise ValueError(f"a batch's size is a whole number, 1 or more, or full, not {size!r}.")
        if index >> (63 - _DRAW_SHIFT):
            raise ValueError(f"one estimate may draw at most {index:,} batches.")
        if len(self._batches) > 64 + index:  # a batch that grows would fill the memory
            self._batches.clear()
        self._batches[size, index] = self._problem.batch(None if size == "full" else int(size))
        return self._batches[size, index]


class DataSize(NamedTuple):
    """How much data there is, for `Estimator.automatic_options`.

    Attributes
    ----------
    agents : int
        On all ranks.
    rows : float
        The samples of an agent, on average. A stream counts as 1,024.
    stream : bool
        Whether the samples never end.
    """

    agents: int
    rows: float = _STREAM_ROWS
    stream: bool = True

    @property
    def everything(self) -> int | str:
        """The batch that stands for all of an agent's data."""
        return _STREAM_ROWS if self.stream else "full"

    @property
    def root(self) -> int:
        """⌈√rows⌉."""
        return math.ceil(math.sqrt(self.rows))

    def drawn(self, batch: object) -> float:
        """How many samples a batch of that size has, which may be ``"full"``."""
        if not isinstance(batch, int):
            return self.rows
        return batch if self.stream else min(batch, self.rows)


class Estimator(Stateful, frozen=True, kw_only=True):
    """The base of a rule that turns batches into an estimate of each agent's gradient.

    Define `estimate` in a subclass, and name that as ``algorithm.estimator``. Its typed fields are
    its options, which a spec sets under ``algorithm.estimator_options``. What it declares under
    Attributes is assigned in the class without a type.

    Parameters
    ----------
    batch : int, "full" or "auto"
        The size of ``oracle.draw()``, which a spec sets as ``algorithm.batch``.

    Attributes
    ----------
    state : tuple of str
        Names of arrays on `s`, shaped like z. They are zero at first, and checkpointed.
    scalars : tuple of str
        The same with one number for each agent, as a column.
    state_by_sample : tuple of str
        The same with a row for each sample, agent after agent, as wide as the loss's most compact
        form of a gradient. A stream is then refused.
    options_that_are_batches : tuple of str, default ("batch",)
        These are refused where an agent has fewer rows, unless ``cap_batches`` is set.
    batch_when_auto : int, optional
        In place of ⌈√rows⌉.
    errors_average_over_agents : bool, default True
        Whether more agents make up for a noisier estimate, which allows a longer ``auto`` step.

    Examples
    --------
    >>> class Momentum(Estimator):
    ...     beta: float = 0.1
    ...     state = ("g",)
    ...
    ...     def estimate(self, s, z, oracle):
    ...         beta = self.beta if oracle.calls else 1
    ...         s.g = (1 - beta) * s.g + beta * oracle.gradient(z, oracle.draw())
    ...         return s.g
    """

    state_by_sample: ClassVar[tuple[str, ...]] = ()
    options_that_are_batches: ClassVar[tuple[str, ...]] = ("batch",)
    batch_when_auto: ClassVar[int | None] = None
    errors_average_over_agents: ClassVar[bool] = True
    # Whether `bind_in_place` is sure to give a call, whose `s.g` may then be the engine's own g.
    _is_in_place: ClassVar[bool] = False
    # Whether the estimate in some columns needs no gradient in the others, then or later.
    _is_by_column: ClassVar[bool] = False

    batch: BatchSize = "auto"

    def estimate(self, s: State, z: Floats, oracle: Oracle) -> Floats:
        """The gradient estimate of the agents on this rank.

        Parameters
        ----------
        s : State
            The estimator's memory, with a row for each agent. Keep the rows apart.
        z : ndarray
            Each agent's point. It is read-only.
        oracle : Oracle
            Batches, and gradients on them.

        Returns
        -------
        ndarray
            Shaped like z. Terms of J that depend on no sample are added to it exactly.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define estimate(self, s, z, oracle)."
        )

    def bind_in_place(self, s: State, z: Floats, oracle: Oracle) -> Callable[[], object] | None:
        """A faster stand-in for `estimate`, whose result is never copied. It is asked for once.

        Parameters
        ----------
        s, z, oracle
            As for `estimate`. `z` stays the same array, which the run fills before each estimate
            and the call must not change.

        Returns
        -------
        callable or None
            A call that makes ``s.g``, which `state` must declare, the estimate at z as it is then.
            With None, the default, `estimate` is called.
        """
        return None

    def forgetting(self) -> float:
        """The share of its error that the estimate sheds in a call. Less means shorter steps."""
        return 1.0

    def automatic_options(self, size: DataSize) -> dict[str, Any]:
        """Values for the options that are ``"auto"``, asked for once `batch` is settled.

        Parameters
        ----------
        size : DataSize
            Has the number of `agents`, their mean `rows`, and whether they are a `stream`.

        Returns
        -------
        dict
            By the options' names. Those that a spec gives keep their values.
        """
        return {}


def require_memoryless(estimator: Estimator) -> None:
    """For a strategy that takes a batch twice."""
    if estimator.state or estimator.scalars or estimator.state_by_sample:
        raise InputError(
            f"the strategy asks for same_batch=True, but estimator {estimator.name} corrects what "
            "it remembers by fresh batches.",
            "Use algorithm.estimator: sgd.",
            code="pairing-refused",
        )


def settled(estimator: Estimator, size: DataSize) -> Estimator:
    """With its own value for each `auto`."""
    estimator = filled(estimator, {"batch": estimator.batch_when_auto or size.root})
    if estimator.batch == "full":
        keys = *BATCH_KEYS, *estimator.options_that_are_batches
        estimator = filled(estimator, dict.fromkeys(keys, "full"))
    return filled(estimator, estimator.automatic_options(size))


def filled(estimator: Estimator, values: Mapping[str, Any]) -> Estimator:
    """With the values in place of `auto`. Keys that were given keep theirs."""
    open_keys = {key for key, value in estimator.settings().items() if value == "auto"}
    return replace(estimator, **{key: values[key] for key in open_keys & values.keys()})


class Gradients:
    """An estimator at work: `update` makes `g` the estimate at `point`, as that is then."""

    def __init__(
        self, estimator: Estimator, optimistic: bool, problem: Problem, point: Floats, g: Floats
    ) -> None:
        self.oracle, self.seconds = Oracle(problem, estimator.batch), 0.0
        self.estimator, self.has_reused = estimator, False  # a batch
        self.is_by_column = estimator._is_by_column and not optimistic
        homes = zeros_for(estimator, problem)
        for name in estimator.state_by_sample:
            assert problem.rows is not None
            homes[name] = np.zeros((problem.rows.sum(), problem.loss.compact_dim), problem.dtype)
        checkpointed = list(homes)
        # Where nothing is added to the estimate, it is made in g itself.
        target = agent_rows(problem) if optimistic or problem.has_exact_terms else g
        if estimator._is_in_place:
            homes["g"] = target
        s, self._keeper = keeping(homes)
        self._estimate, estimate = _bind(estimator, s, point, self.oracle, target)
        self._complete, self._g = problem.completion(g, estimate, point), g
        self.state = {f"estimator/{name}": homes[name] for name in checkpointed}
        self._last: Floats | None = None
        if optimistic:
            self._last = self.state["optimism/last_g"] = np.zeros_like(g)

    def update(self, same_batch: bool = False) -> None:
        began, oracle = perf_counter(), self.oracle
        if same_batch:
            require_memoryless(self.estimator)
            self.has_reused = True
        oracle._drawn = 0
        oracle._repeats = oracle._repeats + 1 if same_batch else 0
        self._estimate()
        self._keeper.settle()
        self._complete()
        if self._last is not None:  # g ← 2g − g₋, and g itself the first time
            change = self._g - self._last if oracle.calls else 0.0
            self._last[:] = self._g
            self._g += change
        oracle.calls += 1
        self.seconds += perf_counter() - began


# From the array that holds the point, and the one for the estimate.
Estimate = Callable[[Floats, Floats], Gradients]


def _bind(
    estimator: Estimator, s: State, point: Floats, oracle: Oracle, g: Floats
) -> tuple[Callable[[], object], Floats]:
    """A call that estimates at the point, and the array that it fills: `g`, or the state's."""
    if in_place := estimator.bind_in_place(s, point, oracle):
        return in_place, s.g
    z = point.view()
    z.flags.writeable = False

    def estimate() -> None:
        g[:] = checked("what estimate returns", estimator.estimate(s, z, oracle), g.shape, g.dtype)

    return estimate, g
