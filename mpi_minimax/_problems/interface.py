"""The two public classes that a custom problem's file deals with."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Floats
from .._io.rows import Rows

T = TypeVar("T", bound=type)


def _plain_help(cls: T) -> T:
    """Keeps the fields' types out of `help()`, where NumPy's expand to thousands of characters."""
    init = vars(cls)["__init__"]
    fields = inspect.signature(init).parameters.values()
    init.__signature__ = inspect.Signature([one.replace(annotation=one.empty) for one in fields])
    return cls


class _MatrixOnUse:
    """A field that holds `Rows` until it is read, since a module takes them with no copy."""

    def __set__(self, agent: "Agent", value: Any) -> None:
        vars(agent)["features"] = value

    def __get__(self, agent: "Agent | None", owner: type) -> Any:
        if agent is None:
            raise AttributeError("features has no default")
        if isinstance(held := held_features(agent), Rows):
            self.__set__(agent, held.matrix())
        return held_features(agent)


def held_features(agent: "Agent") -> Any:
    """`Rows`, unless the factory has read `agent.features`, which it may then have changed."""
    return vars(agent)["features"]


@_plain_help
@dataclass(frozen=True, kw_only=True)
class Agent:
    """What a custom problem's factory is told of the agent that it describes.

    The run makes one for each agent, and passes it as the factory's first argument.

    Attributes
    ----------
    index : int
        This agent's number, from 0.
    count : int
        The number of agents.
    rng : numpy.random.Generator
        This agent's own random numbers, derived from the spec's seed. Use it only in the
        factory's own body.
    shared_rng : numpy.random.Generator
        Gives the same numbers on every agent, as a starting point needs.
    features : scipy.sparse.csr_array or None
        This agent's training rows, scaled or prepared. None unless the spec has ``data``.
    labels : numpy.ndarray or None
        Of those rows: ±1 for two classes, each class's number with ``data.target: classes``, and
        otherwise the targets.
    seed : int
        The spec's seed.
    positive_share : float or None
        For two classes, the mean over all agents of their shares of positive rows.
    classes : tuple or None
        With ``data.target: classes``, the labels of the classes in the order of their numbers.
    shape : tuple of int or None
        Of one row, if the data's array has more than two axes. `features` holds it flattened.

    See Also
    --------
    LocalProblem : What the factory returns, with an example.
    """

    index: int
    count: int
    rng: np.random.Generator
    shared_rng: np.random.Generator
    features: Any = _MatrixOnUse()
    labels: Floats | None
    seed: int = 0
    positive_share: float | None = None
    classes: tuple[Any, ...] | None = None
    shape: tuple[int, ...] | None = None


@_plain_help
@dataclass(frozen=True, kw_only=True)
class LocalProblem:
    """One agent's loss, which x descends and y ascends. A custom problem's factory returns it.

    The functions are passed ``x`` and ``y`` as one-dimensional arrays in the spec's ``precision``.
    A ``batch`` is an array of row numbers below `rows`, or whatever `draw` returns. Each function
    must give the same answer for the same arguments, or runs will differ between rank counts and
    after a resume.

    Parameters
    ----------
    x0, y0 : array_like
        The start, which is the same on every agent and also gives the dimensions. With an empty
        `y0`, x alone is minimized.
    gradient : callable
        ``gradient(x, y, batch)`` returns a pair: the batch's mean gradient in x and in y, neither
        negated.
    rows : int, optional
        The number of samples. By default the agent's rows of the spec's ``data``, or else 1.
    draw : callable, optional
        ``draw(rng, size)`` returns a batch of fresh samples, using only that ``rng``. In place of
        `rows`, it makes the problem a stream.
    value : callable, optional
        ``value(x, y, batch)`` returns the batch's mean loss. It gives the metric ``objective``,
        and lets ``mpi-minimax check`` test the gradient by finite differences.
    expected_gradient : callable, optional
        ``expected_gradient(x, y)`` serves a stream's metrics, in place of a fixed sample.
    score : callable, optional
        ``score(x, features)`` returns a number for each row. It gives ``test_auc`` or
        ``test_mse``, and lets a result predict. With ``data.target: classes`` it returns a row of
        logits for each, and gives accuracies.
    metrics : callable, optional
        ``metrics(x, y)`` returns a dict of more metrics. Each is averaged over the agents.
    over_agents : dict, optional
        The metrics to take in another way: ``"max"``, ``"min"``, or ``"each"``, which keeps every
        agent's value in `Result.by_agent`.
    project_x, project_y : callable, optional
        ``project_x(x)`` returns the nearest point of a convex set, which is the same on every
        agent.
    smoothness : float, optional
        A bound on the curvature anywhere, for ``auto`` steps. By default it is measured at the
        start.
    smoothness_y : float, optional
        For a y with a scale of its own. ``step_y`` then follows this alone, and `smoothness` is
        that of x.
    concavity : float, optional
        The constant of strong concavity or of Polyak-Łojasiewicz in y. By default it is measured
        at the start.

    Examples
    --------
    Each agent pulls x towards its own number, so three of them agree on 1.

    >>> import tempfile
    >>> import mpi_minimax
    >>> def make(agent):
    ...     def gradient(x, y, batch):
    ...         return x - agent.index, -y
    ...
    ...     return mpi_minimax.LocalProblem(x0=[0.0], y0=[1.0], rows=1, gradient=gradient)
    >>> spec = {"problem": {"kind": "custom", "factory": make}, "network": {"agents": 3}}
    >>> mpi_minimax.run(spec, f"{tempfile.mkdtemp()}/run.h5").solution.x.round(3)
    array([1.])
    """

    x0: ArrayLike
    y0: ArrayLike
    gradient: Callable[[Floats, Floats, Any], tuple[ArrayLike, ArrayLike]]
    rows: int | None = None
    draw: Callable[[np.random.Generator, int], Any] | None = None
    value: Callable[[Floats, Floats, Any], float] | None = None
    expected_gradient: Callable[[Floats, Floats], tuple[ArrayLike, ArrayLike]] | None = None
    score: Callable[[Floats, Any], ArrayLike] | None = None
    metrics: Callable[[Floats, Floats], Mapping[str, float]] | None = None
    over_agents: Mapping[str, Literal["mean", "max", "min", "each"]] | None = None
    project_x: Callable[[Floats], ArrayLike] | None = None
    project_y: Callable[[Floats], ArrayLike] | None = None
    smoothness: float | None = None
    smoothness_y: float | None = None
    concavity: float | None = None
