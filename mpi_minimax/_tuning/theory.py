"""What the papers prove: their corollaries as settings, and their bounds on the steps."""

import math
from math import inf, sqrt
from typing import Any, NamedTuple

from .._core.errors import InputError
from .._methods.algorithm import Algorithm
from .._methods.estimator import BATCH_KEYS, DataSize, Estimator
from .._methods.estimators import GraceFamily, LooplessSarah, Page, Storm, ZeroSarah
from .._methods.strategy import Strategy
from .._network.spectrum import ROUNDING, Spectrum
from .._problems import Curvature

Values = dict[str, Any]

# Of the spectral gap in the step of DAMA's corollaries, for the rules that they cover.
_GAP_POWERS: dict[str | None, float] = {"ed": 1.5, "extra": 1.5, "atc-gt": 2.0}


def assumes_semi_definite(strategy: Strategy) -> bool:
    """Whether its corollaries do."""
    return strategy.published_as in _GAP_POWERS


def corollary(
    algorithm: Algorithm, data: DataSize, rounds: int, gap: float, curvature: Curvature
) -> Values:
    """Values for the estimator's keys, and for `step_x` and `step_y` in units of 1/L."""
    if curvature.concavity is None:
        raise InputError(
            "algorithm.tuning: theory needs the problem to declare its concavity.",
            code="theory-inapplicable",
        )
    kappa = max(1.0, curvature.smoothness / curvature.concavity)
    estimator, rule, values = algorithm.estimator, algorithm.strategy.published_as, None
    if rule == "damped-gt" and isinstance(estimator, ZeroSarah):  # DSGDA's Corollary 1
        values = {"step_y": gap**2 / kappa, "batch": data.rows**0.5}
    elif rule in _GAP_POWERS:
        values = _dama(estimator, data, max(rounds, 1), gap ** _GAP_POWERS[rule])
    if values is None or not _is_as_published(algorithm):
        raise InputError(
            f"algorithm.tuning: theory has no corollary for {estimator.name} with "
            f"{algorithm.strategy.name}.",
            "It covers dsgda, and storm, page, loopless-sarah with ed, extra, atc-gt, all without "
            "optimistic, local_steps, mixes or a schedule.",
            code="theory-inapplicable",
        )
    values["step_x"] = values["step_y"] / kappa**2
    if estimator.batch == "full":
        values |= dict.fromkeys(BATCH_KEYS, "full")
    return {key: _clipped(key, value, data) for key, value in values.items()}


def _is_as_published(algorithm: Algorithm) -> bool:
    """Whether no key changes the rule into one that the papers do not speak of."""
    return not (
        algorithm.optimistic
        or algorithm.schedule
        or algorithm.local_steps > 1
        or algorithm.mixes != 1
    )


def _dama(estimator: Estimator, data: DataSize, T: int, network: float) -> Values | None:
    """`network` is the power of the spectral gap that the strategy pays."""
    n, K = data.rows, data.agents
    if isinstance(estimator, Storm):  # Corollaries 1-3
        step, beta = K ** (2 / 3) / T ** (1 / 3), (K / T**2) ** (1 / 3)
        return {"step_y": step, "beta": beta, "batch": 1, "first_batch": 1 / step}
    if isinstance(estimator, LooplessSarah):  # Corollaries 10-12
        if data.stream:
            raise InputError(
                "algorithm.tuning: theory covers loopless-sarah on finite data only.",
                code="theory-inapplicable",
            )
        values = {"step_y": K / n**0.5, "batch": 1, "first_batch": n**0.5 / K}
        return values | {"refresh_probability": K / n, "refresh_batch": n / K}
    if type(estimator) is Page:  # Corollaries 4-9
        large = network * T / K if data.stream else n  # online, 7-9 put this for N
        batch = (large / K) ** 0.5
        return {
            "step_y": network,
            "batch": batch,
            "first_batch": batch,
            "refresh_batch": large if data.stream else "full",
            "refresh_probability": (K * large) ** -0.5,
        }
    return None


def _clipped(key: str, value: Any, data: DataSize) -> Any:
    if key in BATCH_KEYS and value != "full":
        size = value if data.stream else min(value, data.rows)
        return max(1, math.ceil(size - 1e-9))
    return min(1.0, value) if key in ("beta", "refresh_probability") else value


class Lemma7(NamedTuple):
    """DAMA's constants. `v1_squared`, `v2_squared` and ATC-GT's `rho` are upper bounds."""

    rho: float
    lambda_a: float
    lambda_b: float
    v1_squared: float
    v2_squared: float


class Bounds(NamedTuple):
    source: str
    limits: dict[str, tuple[float, float]]  # each quantity's value, and the most it may be


def spectral_constants(strategy: Strategy, spectrum: Spectrum) -> Lemma7 | None:
    """None where the lemma says nothing."""
    if not spectrum.semi_definite:
        return None
    second = spectrum.second if spectrum.second > ROUNDING else 0.0
    if strategy.published_as == "atc-gt":  # Eq. 160-161
        return Lemma7((1 + second) / 2, second**2, 1 - second, 3, 9)
    if strategy.published_as not in ("ed", "extra") or spectrum.smallest_positive is None:
        return None
    lambda_a = 1 if strategy.published_as == "extra" else second  # Eq. 156-159
    v2_squared = 2 / spectrum.smallest_positive
    return Lemma7(sqrt(second), lambda_a, sqrt(1 - second), 4, v2_squared)


def proven_bounds(
    algorithm: Algorithm, data: DataSize, spectrum: Spectrum, curvature: Curvature
) -> Bounds | None:
    """Both papers take L to bound every sample's loss, so the row smoothness stands for it."""
    estimator, strategy, nu = algorithm.estimator, algorithm.strategy, curvature.concavity
    if nu is None or not _is_as_published(algorithm):
        return None
    L = max(curvature.row_smoothness, curvature.smoothness, curvature.smoothness_y)
    if isinstance(estimator, ZeroSarah) and strategy.published_as == "damped-gt":
        return _dsgda_bounds(algorithm, estimator, data, spectrum.gap, L, nu)
    constants = spectral_constants(strategy, spectrum)
    if constants and isinstance(estimator, GraceFamily):
        return _dama_bounds(algorithm, estimator, data, constants, L, nu)
    return None


def _dsgda_bounds(
    algorithm: Algorithm, estimator: ZeroSarah, data: DataSize, gap: float, L: float, nu: float
) -> Bounds:
    (step_x, step_y), eta = algorithm.steps, algorithm.strategy.settings().get("eta", 1.0)
    kappa, s, rho = L / nu, data.drawn(estimator.batch), float(estimator.rho)
    noise = 1019 / (s * rho) + 4104 * rho * data.rows**2 / s**3
    network = gap**2 / sqrt(212 + 3 * noise)
    most_x = min(
        network / (sqrt(12 * rho) * kappa * L),
        1 / (8 * kappa * L * sqrt(noise)),
        step_y / (20 * kappa**2),
    )
    most_y = min(3 / (2 * kappa * L * noise), 1 / (6 * L), network / (sqrt(2 * rho) * L))
    most_eta = min(1, 1 / (4 * step_x * kappa * L), 1 / sqrt(12 * noise))
    limits = {"step_x": (step_x, most_x), "step_y": (step_y, most_y), "eta": (eta, most_eta)}
    return Bounds("DSGDA's Theorem 1", limits)


def _dama_bounds(
    algorithm: Algorithm, estimator: GraceFamily, data: DataSize, c: Lemma7, L: float, nu: float
) -> Bounds | None:
    step_x, step_y = algorithm.steps
    kappa, b, beta_bar = L / nu, data.drawn(estimator.batch), estimator.forgetting()
    K, grace = data.agents, estimator.grace()
    if beta_bar == 0 or grace.refresh_every or grace.participation < 1:
        return None
    p, beta = grace.refresh_probability, grace.beta
    spread = sqrt(c.v1_squared * c.v2_squared) * c.lambda_a
    network = (1 - c.rho) * c.lambda_b / spread if spread else inf
    most_x = min(
        1 / (32 * (L + kappa * L / 2)),
        step_y / (16 * kappa**2),
        sqrt(K * b * beta_bar) / (24 * sqrt(3) * kappa * L),
    )
    most_y = min(
        1 / nu,
        1 / (2 * L),
        sqrt(K * b * beta_bar) / (12 * L),
        network / (sqrt(620) * L),
        network / (24 * L) * sqrt(b * beta_bar / (p + beta**2)),
        (network**2 * b * K * beta_bar / kappa) ** (1 / 3) / (90 * L),
    )
    limits = {
        "step_x": (step_x, most_x),
        "step_y": (step_y, most_y),
        "p + beta - p beta": (beta_bar, min(nu * step_y / 2, 1 / (b * K))),
        "p + beta": (p + beta, 1.0),
    }
    return Bounds("DAMA's Eq. 154", limits)
