"""The public `Strategy`: what a rule declares, and what it may ask of a run."""

from typing import Any, ClassVar, Literal, Protocol, cast

import numpy as np
from msgspec.structs import asdict

from .._core.arrays import Floats
from .state import AgentDraws, State, Stateful

_TRUE_OF_ONE_ROUND = ("published_as", "with_local_steps")


class Run(Protocol):
    """What `Strategy.round` is handed: gradients, neighbours, steps and random numbers.

    Arrays have a row for each agent on this rank, and the columns of z = (x, y). A rule that says
    ``linear = True`` has only `gradient(z)`, `mix`, `project` and `step`.

    Attributes
    ----------
    step : ndarray
        This round's signed steps μ, one for each column: negative in x and positive in y. So
        ``z + run.step * g`` descends in x and ascends in y. It is read-only.
    x, y : slice
        The columns of each, as in ``g[:, run.x]``.
    layers : tuple of slice
        The columns of each parameter tensor of a PyTorch problem, in order. Other problems have
        those of x and of y. None is empty.
    tied : tuple of slice
        Those of `x` and `y` whose projection ties coordinates together: a ball, a simplex or the
        problem's own. A step must have one scale there, or the rule settles at a wrong point.
    round : int
        The round's number, from 0.
    """

    step: Floats
    x: slice
    y: slice
    layers: tuple[slice, ...]
    tied: tuple[slice, ...]
    round: int

    def gradient(self, z: Floats, *, only: slice | None = None, same_batch: bool = False) -> Floats:
        """The estimator's g at z, with neither part negated.

        Parameters
        ----------
        z : ndarray
            A point for each agent.
        only : slice, optional
            `run.x` or `run.y`. The other columns of g are then zero, and under the estimator
            ``sgd`` a PyTorch problem does not work them out.
        same_batch : bool, default False
            Whether to take the batch of this round's last gradient again, in place of a fresh one.
            It needs an estimator that remembers nothing, such as ``sgd``.
        """

    def mix(self, **vectors: Floats) -> Any:
        """W v for each vector, in one exchange with the neighbours.

        Parameters
        ----------
        **vectors : ndarray
            Of any number of columns. A name owns what the network remembers about it, so give each
            kind of message its own.

        Returns
        -------
        ndarray or tuple of ndarray
            A tuple, in the order given, if there are several.
        """

    def project(self, z: Floats, step: Floats | None = None) -> Floats:
        """The constraints' projection or proximal map, and z itself where there are none.

        Parameters
        ----------
        z : ndarray
            A point for each agent.
        step : ndarray, optional
            The signed steps that led to it, if they were not `run.step`.
        """

    def norm(self, vectors: Floats) -> Floats:
        """Each agent's Euclidean length, as a column."""

    @property
    def random(self) -> AgentDraws:
        """Each agent's own draws, as in ``run.random.normal(size=g.shape)``."""

    @property
    def shared_random(self) -> np.random.Generator:
        """Draws that are the same for all agents. Both kinds follow from the seed and the round."""


class Strategy(Stateful, frozen=True):
    """The base of a decentralized rule, which moves each agent's z = (x, y) on by one round.

    Define `round` in a subclass, and name that as ``algorithm.strategy``. Its typed fields are its
    options, which a spec sets under ``algorithm.strategy_options``. What it declares below is
    assigned in the class without a type. `mpi_minimax.strategies` has the built-in rules.

    Attributes
    ----------
    state : tuple of str
        Names of arrays on `s`, shaped like z. They are zero at first, and checkpointed.
    scalars : tuple of str
        The same with one number for each agent, as a column.
    solution : str, default "z"
        The name in `state` of what the run reports in place of z, such as an average that `round`
        keeps. It starts as z does. The result's iterates, metrics and solution are then its.
    linear : bool, default False
        Whether the rule only adds vectors and scales them. It is then compiled, and its stability
        is worked out, which gives it ``auto`` steps.
    step_bound : float, optional
        The largest step × smoothness that the rule stands. It gives ``auto`` steps to any rule.
    keeps_sum : tuple of str, optional
        The messages whose sum over agents the rule relies on, such as a tracker, or ``()``.
        Directed and lossy networks need to know.
    needs_semi_definite : bool, default False
        Whether W must have no negative eigenvalue.
    needs_fixed_mixing : bool, default False
        Whether W must be symmetric, and the same in every round.
    solves_bilinear_games : bool, optional
        True if it looks ahead, as extragradient does, and False if it is known to spiral outwards.
    published_as : {"ed", "extra", "atc-gt", "damped-gt"}, optional
        The rule of the papers that it is. ``tuning: theory`` and ``check`` then apply their
        theorems. A subclass that replaces `round` inherits neither this nor `with_local_steps`.

    Examples
    --------
    >>> class Tracking(Strategy):
    ...     state = ("tracker", "last_g")
    ...     keeps_sum = ("tracker",)
    ...     linear = True
    ...
    ...     def round(self, s, run):
    ...         g = run.gradient(s.z)
    ...         s.tracker = run.mix(tracker=s.tracker + g - s.last_g)
    ...         s.z = run.project(run.mix(z=s.z + run.step * s.tracker))
    ...         s.last_g = g
    """

    solution: ClassVar[str] = "z"
    linear: ClassVar[bool] = False
    step_bound: ClassVar[float | None] = None
    keeps_sum: ClassVar[tuple[str, ...] | None] = None
    needs_semi_definite: ClassVar[bool] = False
    needs_fixed_mixing: ClassVar[bool] = False
    solves_bilinear_games: ClassVar[bool | None] = None
    published_as: ClassVar[Literal["ed", "extra", "atc-gt", "damped-gt"] | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Otherwise local steps would silently run the parent's rule in place of the new one.
        if sum("round" in vars(base) for base in cls.__mro__ if base is not Strategy) > 1:
            for name in _TRUE_OF_ONE_ROUND:
                if "round" in vars(cls) and name not in vars(cls):
                    setattr(cls, name, vars(Strategy)[name])

    def round(self, s: State, run: Run) -> None:
        """One round for the agents on this rank: set `s.z`, and whatever `state` declares.

        Parameters
        ----------
        s : State
            z and the rule's memory, with a row for each agent. Keep the rows apart.
        run : Run
            Gradients, the exchange with neighbours, the steps and the projection.
        """
        raise NotImplementedError(f"{type(self).__name__} must define round(self, s, run).")

    def with_local_steps(self, steps: int) -> "Strategy | None":
        """The rule's own form for ``algorithm.local_steps``. Raise `InputError` to refuse them.

        Parameters
        ----------
        steps : int
            The gradient steps for each exchange, 2 or more.

        Returns
        -------
        Strategy or None
            A rule whose one round takes them all. With None, the default, that many of this rule's
            rounds run, of which only the last one mixes.
        """
        return None

    def steps_for_gradient(self, squared_norm: float) -> tuple[float, float] | None:
        """``auto`` steps for a rule that scales its steps by the gradients that it has seen.

        Parameters
        ----------
        squared_norm : float
            About ‖g‖², where a constraint keeps the gradient from vanishing, and otherwise 1.

        Returns
        -------
        (float, float) or None
            The ``step_x`` and ``step_y`` that suit such gradients on a well-mixed network. With
            None, the default, steps follow from the problem's curvature.
        """
        return None


def has_auto_step(rule: Strategy) -> bool:
    return bool(rule.linear or rule.step_bound or rule.steps_for_gradient(1.0))


def local_form(rule: Strategy, steps: int) -> Strategy:
    """The rule's own, or else that many of its rounds, of which only the last one mixes."""
    if steps == 1:
        return rule
    own = rule.with_local_steps(steps)
    if isinstance(own, Strategy):
        if rule.solution != "z" and own.solution == "z":
            raise TypeError(f"with_local_steps returns a rule that drops s.{rule.solution}.")
        return own
    if own is not None:
        raise TypeError(f"with_local_steps must return a Strategy or None, not {own!r}.")

    class Skipping(type(rule)):  # type: ignore[misc]
        name = rule.name

        def round(self, s: State, run: Run) -> None:
            for _ in range(steps - 1):
                super().round(s, cast(Run, _Alone(run)))
            super().round(s, run)

    return Skipping(**asdict(rule))


class _Alone:
    """A run whose mixes leave each agent with its own vectors."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)

    def mix(self, **vectors: Floats) -> Any:
        results = tuple(1.0 * vector for vector in vectors.values())
        return results if len(results) > 1 else results[0]
