"""`auto` steps, from the problem's curvature, the rule's stability and the estimator's noise."""

import math
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from .._core.errors import InputError
from .._methods.algorithm import Algorithm
from .._methods.estimator import DataSize, Estimator
from .._problems import Curvature
from ..strategies import AtcTracking
from .mixing import Mixing, most_reach
from .stability import DAMPED, TURNING, instability, is_stable, stable_reach

_DECAY = 5  # of an adaptive rule's steps over its first rounds


def automatic_steps(
    algorithm: Algorithm, size: DataSize, mixing: Mixing, curvature: Curvature
) -> tuple[float, float]:
    lasting = curvature.own_y.lasting_gradient if curvature.own_y else 0
    own = algorithm.strategy.steps_for_gradient(lasting or 1.0)
    on_network = partial(most_reach, algorithm, mixing)
    if own is None:
        return _fixed_steps(algorithm, size, mixing, curvature, on_network)
    if lasting:  # such a gradient smothers adaptive steps, so they must start near fixed ones
        tracking = replace(algorithm, chosen_strategy=AtcTracking())
        fixed = _fixed_steps(tracking, size, mixing, curvature, on_network)
        return rounded(_DECAY * own[0] * fixed[0]), rounded(_DECAY * own[1] * fixed[1])
    share = min(1, 2 * on_network(False))
    return rounded(own[0] * share), rounded(own[1] * share)


def rounded(value: float) -> float:
    """Three digits are easy to quote, and the same whatever the linear algebra library."""
    return float(f"{value:.3g}")


def _fixed_steps(
    algorithm: Algorithm,
    size: DataSize,
    mixing: Mixing,
    curvature: Curvature,
    on_network: Callable[[bool], float],
) -> tuple[float, float]:
    if not 0 < curvature.smoothness < math.inf or not curvature.row_smoothness < math.inf:
        raise InputError(
            f"the problem's curvature at the start is {curvature.smoothness:g}, from which no "
            "step follows.",
            "Set algorithm.step, or data.scale if the features are huge.",
            code="step-missing",
        )
    turns = algorithm.looks_ahead and curvature.coupling > 0
    reach, estimator = min(_reach(algorithm, mixing, turns), on_network(turns)), algorithm.estimator
    step_x = reach / curvature.smoothness
    if estimator.batch != "full":
        noise = _noise_reach(estimator, size) / (2 if algorithm.optimistic else 1)
        step_x = min(step_x, noise / curvature.row_smoothness)

    step_y = step_x
    if own_y := curvature.own_y:
        step_y = reach / own_y.smoothness
        if own_y.step_per_sample and estimator.batch != "full":
            step_y = min(step_y, own_y.step_per_sample * size.drawn(estimator.batch))
    if curvature.smoothness_y:
        step_y = min(step_y, reach / curvature.smoothness_y)

    if curvature.nonconvexity:
        # An agent rolls off its own hill unless mixing pulls it back faster.
        pull = 0.5 * (1 - mixing.spectrum.second) / algorithm.local_steps
        step_x = min(step_x, pull / curvature.nonconvexity)
    if curvature.concavity and curvature.coupling and not turns:
        # Descent and ascent spiral outwards unless the concavity damps them.
        step_x = min(step_x, reach * curvature.concavity / curvature.coupling**2)
    if curvature.concavity and curvature.mean_nonconvexity:
        step_x = min(step_x, 0.5 * step_y * curvature.concavity / curvature.mean_nonconvexity)
    return rounded(step_x), rounded(step_y)


def _reach(algorithm: Algorithm, mixing: Mixing, turns: bool) -> float:
    """Step × curvature, with a margin."""
    rule, name, spectrum = algorithm.rule, algorithm.strategy.name, mixing.spectrum
    if rule.step_bound:
        bound = rule.step_bound / (2 if algorithm.optimistic else 1) / algorithm.local_steps
    elif not rule.linear:
        raise InputError(
            f"strategy {name} needs a step.", "Set algorithm.step.", code="step-missing"
        )
    elif is_stable(rule, spectrum):
        bound = stable_reach(rule, spectrum, algorithm.optimistic, TURNING if turns else DAMPED)
    else:
        raise instability(name, spectrum)
    if bound < 1e-6 and not spectrum.outline:
        raise InputError(
            f"strategy {name} is unstable on a quadratic at every useful step, so `auto` has none "
            "to give.",
            "Set algorithm.step. In a rule of your own, check the signs: run.step is already "
            "negative in x.",
            code="step-missing",
        )
    # Local steps gain nothing once they have come near the agent's own optimum.
    return min(0.7 * bound, 0.5, 1 / algorithm.local_steps)


def _noise_reach(estimator: Estimator, size: DataSize) -> float:
    """The largest step × row smoothness that the estimate's sampling error allows.

    A round adds error in proportion to step / √batch, and it piles up for 1 / forgetting rounds.
    """
    batch = size.drawn(estimator.batch) * getattr(estimator, "participation", 1)
    forgetting = max(estimator.forgetting(), 1e-6)
    # Far agents mix too late to count.
    sharing = min(size.agents, 16) if estimator.errors_average_over_agents else 1
    piled_up = 2 * math.sqrt(2 * sharing * batch * forgetting)
    return min(2.0, 0.4 * math.sqrt(batch), piled_up)
