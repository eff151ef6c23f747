"""The built-in strategies, written with public names only.

A copy of this file runs as they do: name a class of it in a spec, as in
``strategy: strategies.py:ExactDiffusion``. After a change to a `round`, mend or remove what its
class says in `published_as` and `with_local_steps`.

Each rule is one round for one agent, with z = (x, y) and μ = `run.step`. The first five equal
DAMA's Eq. 3 with the matrices A, B and C of its Table I, given a common starting point. The
projection goes last and no other state sees its effect: forms that rebuild a correction from it
stop at a wrong point.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from mpi_minimax import InputError, Run, State, Strategy

__all__ = [
    "AdamGossip",
    "AdaptiveGossip",
    "AdaptiveTracking",
    "AtcTracking",
    "DampedTracking",
    "ExactDiffusion",
    "Extra",
    "Extragradient",
    "Gossip",
    "LocalDiffusion",
    "LocalGossip",
    "LocalTracking",
    "NonAtcTracking",
    "ProjectedTracking",
    "SemiAtcTracking",
]

_Floats = NDArray[np.float64]
_Fraction = Annotated[float, Meta(gt=0, le=1, description="a number above 0 and at most 1")]
_Decay = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 to below 1")]
_Tiny = Annotated[float, Meta(ge=1e-30, le=1, description="a number from 1e-30 to 1")]
_FIRST_SUM = 1e-6  # of an adaptive rule's squared directions


class _Corrected(Strategy, frozen=True):
    state = ("correction",)
    linear = needs_semi_definite = needs_fixed_mixing = True
    keeps_sum = ()


class ExactDiffusion(_Corrected, frozen=True):
    """``ed``: exact diffusion, with A = W, B² = I − W and C = I."""

    published_as = "ed"

    def round(self, s: State, run: Run) -> None:
        u = s.z + run.step * run.gradient(s.z)
        v = run.mix(z=u + s.correction)
        s.correction = v - u
        s.z = run.project(v)

    def with_local_steps(self, steps: int) -> Strategy:
        return LocalDiffusion(steps)


class Extra(_Corrected, frozen=True):
    """``extra``: EXTRA, with A = I, B² = I − W and C = W."""

    published_as = "extra"

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        mixed = run.mix(z=s.z)
        s.correction = s.z - mixed + s.correction
        s.z = run.project(mixed + run.step * g - s.correction)

    def with_local_steps(self, steps: int) -> Strategy:
        raise InputError(
            f"strategy {self.name} diverges with algorithm.local_steps, as its correction assumes "
            "an exchange after every step.",
            "Use strategy ed, which damps it.",
            code="pairing-refused",
        )


class _Tracking(Strategy, frozen=True):
    state = ("tracker", "last_g")
    linear = True
    keeps_sum = ("tracker",)

    def with_local_steps(self, steps: int) -> Strategy:
        return LocalTracking(steps)


class AtcTracking(_Tracking, frozen=True):
    """``atc-gt``: gradient tracking that adapts and then combines. A = W², B = I − W, C = I."""

    published_as = "atc-gt"

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        s.tracker = run.mix(tracker=s.tracker + g - s.last_g)
        s.z = run.project(run.mix(z=s.z + run.step * s.tracker))
        s.last_g = g


class SemiAtcTracking(_Tracking, frozen=True):
    """``semi-atc-gt``: gradient tracking with A = W, B = I − W and C = W."""

    state = ("mixed_tracker", "last_g")

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        tracker = s.mixed_tracker + g - s.last_g
        z, s.mixed_tracker = run.mix(z=s.z + run.step * tracker, tracker=tracker)
        s.z = run.project(z)
        s.last_g = g


class NonAtcTracking(_Tracking, frozen=True):
    """``non-atc-gt``: gradient tracking with A = I, B = I − W and C = W²."""

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        mixed_z, mixed_tracker = run.mix(z=s.z, tracker=s.tracker)
        s.tracker = mixed_tracker + g - s.last_g
        s.z = run.project(mixed_z + run.step * s.tracker)
        s.last_g = g


class DampedTracking(_Tracking, frozen=True):
    """``damped-gt``: DSGDA's Eq. 3.5-3.7, where the tracker is (a, b) and g is (v, u).

    Parameters
    ----------
    eta : float, default 0.9
        η, the share of the way to the new point that z moves.
    """

    published_as = "damped-gt"

    eta: _Fraction = 0.9

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        mixed_z, mixed_tracker = run.mix(z=s.z, tracker=s.tracker)
        s.tracker = mixed_tracker + g - s.last_g
        s.z = s.z + self.eta * (run.project(mixed_z + run.step * s.tracker) - s.z)
        s.last_g = g

    def with_local_steps(self, steps: int) -> Strategy:
        return LocalTracking(steps, self.eta)


class ProjectedTracking(_Tracking, frozen=True):
    """``project-gt``: DREAM's rule, which is `AtcTracking` with the projection before the mix."""

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        s.tracker = run.mix(tracker=s.tracker + g - s.last_g)
        s.z = run.mix(z=run.project(s.z + run.step * s.tracker))
        s.last_g = g


class Extragradient(Strategy, frozen=True):
    """``extragradient``: two half-steps of `AtcTracking`, both from z.

    Both follow the tracker, since looking ahead by an agent's own gradient is biased.
    """

    state = ("tracker", "last_g")
    linear = solves_bilinear_games = True
    keeps_sum = ("tracker",)

    def round(self, s: State, run: Run) -> None:
        point = s.z
        for name in ("ahead", "z"):
            g = run.gradient(point)
            s.tracker = run.mix(tracker=s.tracker + g - s.last_g)
            point = run.project(run.mix(**{name: s.z + run.step * s.tracker}))
            s.last_g = g
        s.z = point


class Gossip(Strategy, frozen=True):
    """``gossip``: a mix and a step. It settles away from the solution when agents' data differ."""

    linear = True
    keeps_sum = ()

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        s.z = run.project(run.mix(z=s.z) + run.step * g)

    def with_local_steps(self, steps: int) -> Strategy:
        return LocalGossip(steps)


class _Adaptive(Strategy, frozen=True):
    """Steps shrink with sums of squared directions, which agents mix so that their steps agree."""

    scalars = ("sum_x", "sum_y")
    solves_bilinear_games = False

    exponent_x: _Fraction = 0.6
    exponent_y: _Fraction = 0.4

    def _move(self, s: State, run: Run, direction: _Floats) -> None:
        sum_x = s.sum_x + run.norm(direction[:, run.x]) ** 2
        sum_y = s.sum_y + run.norm(direction[:, run.y]) ** 2
        # Negative weights or compression can take a mixed sum below zero.
        m_x, m_y = np.maximum(sum_x, 0) + _FIRST_SUM, np.maximum(sum_y, 0) + _FIRST_SUM
        step = np.empty_like(s.z)
        step[:, run.x] = run.step[run.x] / np.maximum(m_x, m_y) ** self.exponent_x
        step[:, run.y] = run.step[run.y] / m_y**self.exponent_y
        z, s.sum_x, s.sum_y = run.mix(z=s.z + step * direction, sum_x=sum_x, sum_y=sum_y)
        s.z = run.project(z, step)


class AdaptiveGossip(_Adaptive, frozen=True):
    """``adaptive-gossip``: D-AdaST's rule, which converges only as its steps decay.

    Parameters
    ----------
    exponent_x, exponent_y : float, default 0.6 and 0.4
        α and β, the powers of the sums of squared gradients that divide the steps.
    """

    keeps_sum = ()

    def round(self, s: State, run: Run) -> None:
        self._move(s, run, run.gradient(s.z))

    def steps_for_gradient(self, squared_norm: float) -> tuple[float, float]:
        return 0.3 * squared_norm**self.exponent_x, 0.3 * squared_norm**self.exponent_y


class AdaptiveTracking(_Adaptive, frozen=True):
    """``adaptive-gt``: `AdaptiveGossip` with `AtcTracking`'s tracker in place of the gradient.

    Parameters
    ----------
    exponent_x, exponent_y : float, default 0.6 and 0.4
        α and β, the powers of the sums of squared trackers that divide the steps.
    """

    state = ("tracker", "last_g")
    keeps_sum = ("tracker",)

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        s.tracker = run.mix(tracker=s.tracker + g - s.last_g)
        self._move(s, run, s.tracker)
        s.last_g = g

    def steps_for_gradient(self, squared_norm: float) -> tuple[float, float]:
        return squared_norm**self.exponent_x, squared_norm**self.exponent_y


class AdamGossip(Strategy, frozen=True):
    """``adam-gossip``: DADAM's mix and Adam step, on second moments that the agents mix too.

    Steps that differ between agents would weigh their data unequally (Chen, Karimi, Zhao and Li).
    One agent takes Adam's steps. Like `Gossip`, it settles only near the solution.

    Parameters
    ----------
    beta1, beta2 : float, default 0.9 and 0.999
        How much of the means of g and of g² a round keeps.
    epsilon : float, default 1e-8
        Is added to the root that divides the step.
    """

    state = ("mean", "square")  # with Adam's correction for their start at zero
    scalars = ("count",)  # of steps, of which a round may have several
    keeps_sum = ()
    solves_bilinear_games = False

    beta1: _Decay = 0.9
    beta2: _Decay = 0.999
    epsilon: _Tiny = 1e-8

    def round(self, s: State, run: Run) -> None:
        g = run.gradient(s.z)
        s.count += 1
        s.mean += _newest_share(self.beta1, s.count) * (g - s.mean)
        s.square += _newest_share(self.beta2, s.count) * (g * g - s.square)
        z, s.square = run.mix(z=s.z, square=s.square)
        # Adam's own bound, which negative weights or compression could break.
        square = np.maximum(s.square, (1 - self.beta2) * s.mean**2)
        for block in run.tied:  # a Euclidean projection is right only under one scale
            square[:, block] = square[:, block].mean(axis=1, keepdims=True)
        step = run.step / (np.sqrt(square) + self.epsilon)
        s.z = run.project(z + step * s.mean, step)

    def steps_for_gradient(self, squared_norm: float) -> tuple[float, float]:
        return 0.003 * squared_norm**0.5, 0.003 * squared_norm**0.5


class LocalGossip(Strategy, frozen=True):
    """Local SGDA, which `Gossip` becomes under ``local_steps``.

    Parameters
    ----------
    steps : int
        τ, the gradient steps before each exchange.
    """

    linear = True
    keeps_sum = ()

    steps: int

    def round(self, s: State, run: Run) -> None:
        s.z = run.mix(z=_walk(run, s.z, self.steps))


class LocalDiffusion(_Corrected, frozen=True):
    """Local ED: `ExactDiffusion` with its correction damped by 1/τ, without which it diverges.

    Parameters
    ----------
    steps : int
        τ, the gradient steps before each exchange.
    """

    steps: int

    def round(self, s: State, run: Run) -> None:
        z = _walk(run, s.z, self.steps - 1, s.correction)
        u = z + run.step * run.gradient(z) + s.correction
        v = run.mix(z=u)
        s.correction = s.correction + (v - u) / self.steps
        s.z = run.project(v)


class LocalTracking(Strategy, frozen=True):
    """K-GT, which gradient tracking becomes under ``local_steps``.

    Parameters
    ----------
    steps : int
        τ, the gradient steps before each exchange.
    eta : float, default 1
        η, the outer step.
    """

    state = ("correction",)
    linear = True
    keeps_sum = ("tracker",)

    steps: int
    eta: float = 1.0

    def round(self, s: State, run: Run) -> None:
        way = _walk(run, s.z, self.steps, s.correction) - s.z
        s.z, mixed = run.mix(z=s.z + self.eta * way, tracker=way)
        s.correction = s.correction + (mixed - way) / self.steps


def _newest_share(beta: float, count: _Floats) -> _Floats:
    """In a mean of that many values whose weights fall by the factor β with age."""
    return np.asarray((1 - beta) / (1 - beta ** count.astype(float)), count.dtype)


def _walk(run: Run, v: _Floats, steps: int, correction: _Floats | None = None) -> _Floats:
    """Each step is projected: projecting only at the exchange would stop at a wrong point."""
    for _ in range(steps):
        v = v + run.step * run.gradient(v)
        v = run.project(v if correction is None else v + correction)
    return v
