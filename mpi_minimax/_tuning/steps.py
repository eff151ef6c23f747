"""Replaces every `auto` in an algorithm with a value."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.errors import InputError
from .._methods.algorithm import Algorithm
from .._methods.estimator import BATCH_KEYS, Estimator, Supply
from .._methods.strategies import Adaptive, AtcTracking
from .._problems.base import Curvature
from .conditions import Mixing
from .stability import DAMPED, TURNING, instability, is_stable, stable_reach
from .theory import corollary


def automatic_steps(
    algorithm: Algorithm, supply: Supply, mixing: Mixing, curvature: Curvature
) -> tuple[float, float]:
    if isinstance(strategy := algorithm.strategy, Adaptive):
        return _adaptive_steps(strategy, algorithm, supply, mixing, curvature)
    if not 0 < curvature.smoothness < math.inf or not curvature.row_smoothness < math.inf:
        raise InputError(
            f"the problem's curvature at the start is {curvature.smoothness:g}, from which no "
            "step follows. Set algorithm.step, or data.scale if the features are huge."
        )
    turns = algorithm.looks_ahead and (curvature.bilinear or curvature.coupling > 0)
    reach, estimator = _reach(algorithm, mixing, turns), algorithm.estimator
    limits = [reach / curvature.smoothness]
    if estimator.batch != "full":
        noise = _noise_reach(estimator, supply) / (2 if algorithm.optimistic else 1)
        limits.append(noise / curvature.row_smoothness)
    step_x = step_y = min(limits)
    if curvature.own_smoothness_y:
        step_y = reach / curvature.own_smoothness_y
    if curvature.step_y_per_sample and estimator.batch != "full":
        step_y = min(step_y, curvature.step_y_per_sample * supply.drawn(estimator.batch))
    if curvature.nonconvexity:
        # An agent rolls off its own hill unless mixing pulls it back faster.
        pull = 0.5 * (1 - mixing.spectrum.second) / algorithm.local_steps
        step_x = min(step_x, pull / curvature.nonconvexity)
    if curvature.smoothness_y:
        step_y = min(step_y, reach / curvature.smoothness_y)
    if curvature.concavity and curvature.coupling and not turns:
        # Descent and ascent spiral outwards unless the concavity damps them.
        step_x = min(step_x, reach * curvature.concavity / curvature.coupling**2)
    if curvature.concavity and curvature.mean_nonconvexity:
        step_x = min(step_x, 0.5 * step_y * curvature.concavity / curvature.mean_nonconvexity)
    return rounded(step_x), rounded(step_y)


def _adaptive_steps(
    rule: Adaptive, algorithm: Algorithm, supply: Supply, mixing: Mixing, curvature: Curvature
) -> tuple[float, float]:
    """They find their own scale, unless a gradient that never vanishes would smother them."""
    assert rule._usual_step
    if lasting := curvature.lasting_gradient:
        fixed = replace(algorithm, chosen_strategy=AtcTracking())
        step_x, step_y = automatic_steps(fixed, supply, mixing, curvature)
        gain = 5 * rule._usual_step  # for the decay over the first rounds
        in_x, in_y = lasting**rule.exponent_x, lasting**rule.exponent_y
        return rounded(gain * step_x * in_x), rounded(gain * step_y * in_y)
    usual = rounded(rule._usual_step * min(1, 2 * mixing.most_reach(False)))
    return usual, usual


def rounded(value: float) -> float:
    """Three digits are easy to quote, and the same whatever the linear algebra library."""
    return float(f"{value:.3g}")


def _reach(algorithm: Algorithm, mixing: Mixing, turns: bool) -> float:
    """Step × curvature, with a margin."""
    rule, spectrum = algorithm.rule, mixing.spectrum
    if rule.step_bound or not rule.linear:
        if not rule.step_bound:
            raise InputError(f"strategy {rule.name} needs a step: set algorithm.step.")
        bound = rule.step_bound / (2 if algorithm.optimistic else 1) / algorithm.local_steps
    elif is_stable(algorithm, spectrum):
        bound = stable_reach(rule, spectrum, algorithm.optimistic, TURNING if turns else DAMPED)
    else:
        raise InputError(instability(algorithm, spectrum))
    if bound < 1e-6 and "strategy" in algorithm.plugins and not spectrum.outline:
        raise InputError(
            f"strategy {rule.name} is unstable on a quadratic at every step, so `auto` has none to "
            "give. Check its signs: run.step is already negative in x. Or set algorithm.step."
        )
    # Local steps gain nothing once they have come near the agent's own optimum.
    return min(0.7 * bound, 0.5, 1 / algorithm.local_steps, mixing.most_reach(turns))


def _noise_reach(estimator: Estimator, supply: Supply) -> float:
    """The largest step × row smoothness that the estimate's sampling error allows.

    A round adds error in proportion to step / √batch, and it piles up for 1 / forgetting rounds.
    """
    batch = supply.drawn(estimator.batch) * getattr(estimator, "participation", 1)
    forgetting = max(estimator.forgetting(), 1e-6)
    sharing = min(supply.agents, 16) if estimator._errors_average else 1  # far agents mix too late
    piled_up = 2 * math.sqrt(2 * sharing * batch * forgetting)
    return min(2.0, 0.4 * math.sqrt(batch), piled_up)


def supply_of(agents: int, rows: Integers | None) -> Supply:
    return Supply(agents) if rows is None else Supply(agents, float(rows.mean()), stream=False)


def needs_curvature(algorithm: Algorithm) -> bool:
    return "auto" in (algorithm.step_x, algorithm.step_y) or algorithm.tuning == "theory"


def require_compatible(algorithm: Algorithm, problem: str, rows: Integers | None) -> None:
    """`rows` counts every agent's samples, and is None for a stream."""
    estimator = algorithm.estimator
    if rows is None and estimator._needs_rows:
        raise InputError(
            f"estimator {estimator.name} keeps a gradient for every row, and problem {problem} is "
            "a stream here. Give the problem a number of samples, or use storm or page."
        )
    for key, size in estimator._batches().items():
        if rows is None and size == "full":
            raise InputError(f"algorithm.{key} is full, but problem {problem} is a stream here.")
        if rows is not None and _exceeds(size, rows) and not algorithm.cap_batches:
            raise InputError(
                f"algorithm.{key} is {size}, but agent {rows.argmin()} has only {rows.min()} rows. "
                "Lower it, use full, or set algorithm.cap_batches: true to let small agents use "
                "all their rows."
            )


def resolve(
    mixing: Mixing,
    rows: Integers | None,
    agents: int,
    rounds: int,
    curvature: Callable[[], Curvature],
) -> Algorithm:
    algorithm = mixing.algorithm
    supply, estimator, theory = supply_of(agents, rows), algorithm.estimator, {}
    if algorithm.schedule:
        algorithm = replace(algorithm, schedule=algorithm.schedule.resolved(rounds))
    if algorithm.tuning == "theory":
        smoothness, concavity = curvature().smoothness, curvature().concavity
        if concavity is None:
            raise InputError("algorithm.tuning: theory needs the problem to declare its concavity.")
        kappa = max(1.0, smoothness / concavity)
        theory = corollary(algorithm, supply, rounds, mixing.spectrum.gap, kappa)
        if estimator.batch == "full":
            theory |= dict.fromkeys(BATCH_KEYS, "full")
    estimator = estimator._filled(theory)._resolved(supply)
    sizes = estimator._batches().values()
    capped = rows is not None and any(_exceeds(size, rows) for size in sizes)
    algorithm = replace(
        algorithm.with_estimator(estimator), cap_batches=algorithm.cap_batches or capped
    )
    if "auto" not in (algorithm.step_x, algorithm.step_y):
        return algorithm
    automatic = automatic_steps(algorithm, supply, mixing, curvature())
    for key, step in zip(("step_x", "step_y"), automatic, strict=True):
        if getattr(algorithm, key) == "auto":
            in_theory = rounded(theory[key] / curvature().smoothness) if theory else step
            algorithm = replace(algorithm, **{key: min(step, in_theory)})
    return algorithm


def _exceeds(size: int | str, rows: Integers) -> bool:
    return isinstance(size, int) and bool(size > rows.min())
