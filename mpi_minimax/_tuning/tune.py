"""What a run asks of `_tuning`: whether its parts go together, and a value for every `auto`."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Protocol

from .._core.arrays import Integers
from .._core.errors import InputError
from .._core.notes import warn
from .._methods.algorithm import Algorithm
from .._methods.estimator import Supply
from .._methods.rehearsal import rehearse
from .._network.links import Conditions
from .._network.spec import NetworkSpec
from .._network.spectrum import Spectrum
from .._problems import Problem, ProblemSpec
from .._problems.base import Curvature
from . import pairings, steps
from .conditions import Mixing
from .stability import circles, instability, is_stable

if TYPE_CHECKING:
    from .._network.matrix import MixingMatrix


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


@dataclass(frozen=True)
class Tuned:
    algorithm: Algorithm  # with no `auto` left
    conditions: Conditions
    spectrum: Spectrum  # of one mix, on average
    rows: Integers | None  # of every agent; None for a stream
    data_size: Supply
    curvature: Curvature | None  # if `auto` had to measure it


def require_composable(spec: RunSpec) -> None:
    for plugin in spec.algorithm.plugins.values():
        plugin.build()
    pairings.require_composable(spec.network, spec.algorithm, spec.problem)


def matrix_needs(spec: RunSpec) -> tuple[bool, str]:
    algorithm = spec.algorithm
    fastmix = algorithm.mixing == "fastmix" and algorithm.mixes != 1 and spec.network.is_plain
    balance = pairings.need_for_balance(algorithm, spec.problem)
    return algorithm.wants_semi_definite or fastmix, balance


def tune(spec: RunSpec, problem: Problem, matrix: "MixingMatrix | None") -> Tuned:
    world, agents = problem.world, problem.setting.total_agents
    rows = None if problem.rows is None else world.join(problem.rows)
    curvature = cache(problem.curvature)
    with world.together():
        steps.require_compatible(spec.algorithm, spec.problem.name, rows)
    if spec.algorithm.plugins:
        for doubt in world.on_root(lambda: list(rehearse(spec.algorithm, problem))):
            warn("rule-doubtful", doubt)
    measured = curvature() if steps.needs_curvature(spec.algorithm) else None

    def settle() -> Tuned:
        mixing = _mixing(spec, problem, matrix)
        algorithm = steps.resolve(mixing, rows, agents, spec.rounds, curvature)
        doubts = pairings.cautions(algorithm, spec.rounds, mixing.spectrum, problem.bilinear)
        for text in (*mixing.notes, *doubts):
            warn("method-doubtful", text)
        conditions = mixing.for_steps(*algorithm.steps, problem.dim_x)
        size = steps.supply_of(agents, rows)
        return Tuned(algorithm, conditions, mixing.spectrum, rows, size, measured)

    return world.on_root(settle)


def divergence_remedy(
    spec: RunSpec, problem: Problem, matrix: "MixingMatrix | None", tuned: Tuned
) -> str:
    algorithm, used = tuned.algorithm, tuned.algorithm.steps
    if not is_stable(algorithm, tuned.spectrum):
        return f"The {instability(algorithm, tuned.spectrum)}"
    if problem.bilinear and circles(algorithm):
        return pairings.CIRCLING
    try:
        curvature = tuned.curvature or problem.curvature()
        safe = problem.world.on_root(
            lambda: steps.automatic_steps(
                algorithm, tuned.data_size, _mixing(spec, problem, matrix), curvature
            )
        )
    except InputError:
        safe = used
    if used[0] <= safe[0] and used[1] <= safe[1]:
        safe = steps.rounded(used[0] / 4), steps.rounded(used[1] / 4)
    return (
        f"The steps were {used[0]:g} and {used[1]:g}. Try algorithm.step_x: {safe[0]:g} "
        f"and algorithm.step_y: {safe[1]:g}."
    )


def _mixing(spec: RunSpec, problem: Problem, matrix: "MixingMatrix | None") -> Mixing:
    assert matrix
    return Mixing(spec.network, spec.algorithm, spec.problem, matrix, spec.seed, problem.dim)
