"""Which methods go with which networks and problems: what is refused, and what gets a note."""

from typing import Protocol

import numpy as np

from .._core.arrays import FLOAT32, Integers
from .._core.errors import InputError
from .._core.notes import inform, warn
from .._methods.algorithm import Algorithm
from .._methods.estimator import filled
from .._methods.schedules import Cosine, Steps
from .._network.matrix import MixingMatrix
from .._network.spec import NetworkSpec
from .._network.spectrum import Spectrum
from .._problems import Problem, ProblemSpec
from .._problems.base import minibatch_refusal
from .stability import circles, instability, is_stable
from .theory import assumes_semi_definite

USE_TRACKING = "Use a tracking strategy, such as algorithm.strategy: atc-gt."
CIRCLING = (
    "J is bilinear, so its gradients turn about the solution and nothing pulls towards it: "
    "descent and ascent spiral outwards at every step size. Use algorithm: {method: dama, "
    "optimistic: true}, or {estimator: page, strategy: extragradient}."
)
_MOST_LINK_LOSS = 0.5  # for a rule that needs fixed mixing
_DRIFT = 1e-3  # of the length of z


class RunSpec(Protocol):
    """What tuning reads of a spec."""

    @property
    def algorithm(self) -> Algorithm: ...
    @property
    def network(self) -> NetworkSpec: ...
    @property
    def problem(self) -> ProblemSpec: ...
    @property
    def seed(self) -> int: ...
    @property
    def rounds(self) -> int: ...


def require_composable(spec: RunSpec) -> None:
    """What the spec alone decides, and that this rank has the same code of the user's as rank 0."""
    algorithm, network = spec.algorithm, spec.network
    for plugin in algorithm.plugins.values():
        plugin.build()
    changing = network.changes and "a changing graph"
    link_loss = network.link_loss and "network.link_loss"
    message_loss = network.message_loss and "network.message_loss"
    if network.compression and (other := changing or link_loss or message_loss):
        raise InputError(
            f"network.compression does not go with {other}: a neighbour that misses one message "
            "holds a wrong copy ever after.",
            "Keep one of them. Compression works on any fixed graph, directed or not.",
            code="pairing-refused",
        )
    if changing and message_loss:
        raise InputError(
            "network.message_loss does not go with a changing graph, since its running totals "
            "need fixed weights.",
            "Use network.link_loss.",
            code="pairing-refused",
        )
    if algorithm.mixes not in (1, "auto") and algorithm.mixing != "plain" and not network.is_plain:
        raise InputError(
            f"algorithm.mixing: {algorithm.mixing} needs one symmetric W with perfect links, and "
            f"can diverge on this network ({network.description}).",
            "Set algorithm.mixing: plain.",
            code="pairing-refused",
        )
    if algorithm.rule.needs_fixed_mixing:
        directed = network.directed and "a directed graph"
        heavy = network.link_loss > _MOST_LINK_LOSS and "more than half the links down"
        if other := changing or directed or message_loss or heavy:
            raise InputError(
                f"strategy {algorithm.strategy.name} needs one symmetric W, and diverges or stops "
                f"at a wrong point with {other}.",
                USE_TRACKING,
                code="pairing-refused",
            )
    if message_loss:
        _require_tracker(spec, message_loss, "Use network.link_loss instead.")


def matrix_needs(spec: RunSpec) -> tuple[bool, str]:
    """Whether W should be semi-definite, and the reason if it must be doubly stochastic."""
    algorithm = spec.algorithm
    # FastMix amplifies W's negative eigenvalues.
    fastmix = algorithm.mixing == "fastmix" and algorithm.mixes != 1 and spec.network.is_plain
    in_theory = algorithm.tuning == "theory" and assumes_semi_definite(algorithm.strategy)
    semi_definite = algorithm.rule.needs_semi_definite or fastmix or in_theory
    if not algorithm.rule.keeps_sum:
        balance = f"Strategy {algorithm.strategy.name} declares no tracker for push-pull"
    else:
        balance = "Push-pull would weigh the l1 term wrongly" if spec.problem.is_penalized else ""
    return semi_definite, balance


def require_unbiased(spec: RunSpec, matrix: MixingMatrix) -> None:
    """That every agent's data has the same weight, where W's columns need not sum to 1."""
    algorithm, network = spec.algorithm, spec.network
    if len(network.files) > 1 and not matrix.balanced:
        cause = "a sequence of directed graphs"
        remedy = "Use one directed graph, undirected ones, or doubly stochastic matrices."
        _require_tracker(spec, cause, remedy)
        if not algorithm.rule.keeps_sum:
            raise InputError(
                f"strategy {algorithm.strategy.name} has no tracker, so on {cause} it would give "
                "some agents' data more weight than others'.",
                USE_TRACKING,
                code="pairing-refused",
            )
    if network.link_loss and (network.directed or network.changing == "one-peer"):
        cause = "network.link_loss on a directed graph"
        _require_tracker(spec, cause, "Use an undirected graph.")


def _require_tracker(spec: RunSpec, cause: str, remedy: str) -> None:
    """For weights that keep an agreed value or the sum over agents, but not both."""
    if spec.algorithm.rule.keeps_sum is None:
        raise InputError(
            f"with {cause} a mix does not keep sums, so strategy {spec.algorithm.strategy.name} "
            "could agree on a wrong point.",
            'Name the messages whose sum over agents it relies on, as in keeps_sum = ("tracker",), '
            "or write keeps_sum = () if there are none.",
            code="pairing-refused",
        )
    if spec.problem.is_penalized:
        raise InputError(
            f"with {cause} agents hold unequal shares of the gradient, so an l1 term gets the "
            "wrong weight and the run stops at a wrong point.",
            f"{remedy} Box, ball and simplex constraints stay exact.",
            code="pairing-refused",
        )


def with_full_batches(algorithm: Algorithm) -> Algorithm:
    """As `privacy` asks. `Problem.batch` refuses what a user's estimator draws beyond its keys."""
    estimator = algorithm.estimator
    if estimator.state_by_sample:
        raise InputError(
            f"estimator {estimator.name} keeps a gradient for each row, which under privacy may "
            "not enter a result.",
            "Name no method, or set algorithm.estimator: sgd. Full batches need no reduction of "
            "variance.",
            code="privacy-refused",
        )
    sizes = {"batch": estimator.batch} | algorithm.batches
    for key, size in sizes.items():
        if isinstance(size, int):
            raise minibatch_refusal(f"algorithm.{key} is {size}")
    return algorithm.with_estimator(filled(estimator, dict.fromkeys(sizes, "full")))


def require_enough_rows(algorithm: Algorithm, problem: str, rows: Integers | None) -> None:
    """`rows` counts every agent's samples, and is None for a stream."""
    if rows is None:
        _require_fit_for_stream(algorithm, problem)
    elif (keys := oversized_batches(algorithm, rows)) and not algorithm.cap_batches:
        raise InputError(
            f"algorithm.{keys[0]} is {algorithm.batches[keys[0]]}, but agent {rows.argmin()} has "
            f"only {rows.min()} rows.",
            "Lower it, use full, or set algorithm.cap_batches: true to let small agents use all "
            "their rows.",
            code="batch-too-large",
        )


def oversized_batches(algorithm: Algorithm, rows: Integers | None) -> list[str]:
    """The keys of those that are larger than some agent's data."""
    if rows is None:
        return []
    sizes = algorithm.batches.items()
    return [key for key, size in sizes if isinstance(size, int) and size > rows.min()]


def _require_fit_for_stream(algorithm: Algorithm, problem: str) -> None:
    if algorithm.estimator.state_by_sample:
        raise InputError(
            f"estimator {algorithm.estimator.name} keeps a gradient for every row, and problem "
            f"{problem} is a stream here.",
            "Give the problem a number of samples, or use storm or page.",
            code="pairing-refused",
        )
    for key, size in algorithm.batches.items():
        if size == "full":
            raise InputError(
                f"algorithm.{key} is full, but problem {problem} is a stream here.",
                "Give it a number of samples.",
                code="pairing-refused",
            )


def warn_of_doubts(algorithm: Algorithm, rounds: int, spectrum: Spectrum, problem: Problem) -> None:
    if algorithm.overruled:
        warn(
            "method-overruled",
            f"algorithm.method: {algorithm.overruled} has no effect, since algorithm.estimator and "
            f".strategy name both parts: this runs {algorithm.title}. Set those two to null.",
        )
    if not is_stable(algorithm.rule, spectrum):
        warn("method-unstable", str(instability(algorithm.strategy.name, spectrum)))
    if problem.bilinear and circles(algorithm):
        warn("method-circles", CIRCLING)
    schedule = algorithm.schedule
    if isinstance(schedule, Cosine) and not schedule.floor and int(schedule.rounds) < rounds:
        warn(
            "schedule-ended",
            f"The cosine schedule reaches a step of 0 at round {schedule.rounds}, and later rounds "
            "only mix. A new run can set algorithm.schedule.rounds or .floor.",
        )
    rule, name = algorithm.rule, algorithm.strategy.name
    corrects_locally = rule.state and not isinstance(rule, type(algorithm.strategy))
    is_gradual = schedule and not isinstance(schedule, Steps)
    if is_gradual and (rule.needs_fixed_mixing or corrects_locally):
        inform(
            "schedule-lags",
            f"Strategy {name}{' with algorithm.local_steps' if corrects_locally else ''} corrects "
            "by past steps, which lag behind algorithm.schedule, so the run ends near the solution "
            "and not at it. A schedule of kind steps stays exact. So does atc-gt, without local "
            "steps.",
        )
    # A correction adds up each round's rounding, and nothing takes it out again.
    drift = rounds * float(np.finfo(FLOAT32).eps)
    if rule.needs_fixed_mixing and problem.dtype == FLOAT32 and drift > _DRIFT:
        warn(
            "precision-drift",
            f"With precision: float32, strategy {name} adds up rounding errors, "
            f"which over {rounds:,} rounds may move z by {drift:.1g} of its length, or more at "
            "short steps. A tracking strategy such as atc-gt does not drift.",
        )
