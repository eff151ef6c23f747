"""The public `Strategy`: what a rule declares, and what it may ask of a run."""

from typing import Any, ClassVar, Protocol

import numpy as np

from .._core.arrays import Floats
from .state import AgentDraws, State, Stateful

NONE: tuple[str, ...] = ()


class Run(Protocol):
    """Arrays have a row for each agent on this rank, and the columns of z = (x, y)."""

    step: Floats
    """This round's signed steps μ, one for each column: negative in x and positive in y."""
    x: slice
    y: slice
    round: int
    """From 0."""

    def gradient(self, z: Floats) -> Floats:
        """The estimator's g at z, on a fresh batch."""

    def mix(self, **vectors: Floats) -> Any:
        """W v for each, in one exchange, and as a tuple if there are several."""

    def project(self, z: Floats, step: Floats | None = None) -> Floats:
        """The constraints' projection, or their proximal map for `step` if not the run's."""

    def norm(self, vectors: Floats) -> Floats:
        """Each agent's Euclidean length, as a column."""

    @property
    def random(self) -> AgentDraws:
        """Each agent's own draws, keyed by the seed and the round."""

    @property
    def shared_random(self) -> np.random.Generator:
        """Draws that are the same for all agents, keyed likewise."""


class Strategy(Stateful, frozen=True):
    """One round of a decentralized method, from `s.z` to the next `s.z`. Fields are its options."""

    linear: ClassVar[bool] = False
    """Whether the rule only adds vectors and scales them. It is then compiled, and has an `auto`
    step."""
    step_bound: ClassVar[float | None] = None
    """For a nonlinear rule, the largest step × smoothness that it stands. It gives `auto` steps."""
    keeps_sum: ClassVar[tuple[str, ...] | None] = None
    """The messages whose sum over agents the rule relies on, such as a tracker."""
    needs_semi_definite: ClassVar[bool] = False
    """Whether W must have no negative eigenvalue."""
    needs_fixed_mixing: ClassVar[bool] = False
    """Whether W must be symmetric, and the same in every round."""

    _gap_power: ClassVar[float | None] = None  # of the step in DAMA's corollaries, if they cover it
    _usual_step: ClassVar[float | None] = None  # of a rule that finds the scale of its own steps
    _looks_ahead: ClassVar[bool] = False  # and so converges where descent and ascent circle

    def round(self, s: State, run: Run) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define round(self, s, run).")

    @property
    def _has_auto_step(self) -> bool:
        return bool(self.linear or self.step_bound or self._usual_step)

    def _with_local_steps(self, steps: int) -> "Strategy | None":
        """A better form than skipping exchanges, if there is one."""
        return None
