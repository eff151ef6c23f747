"""A value for every `auto`, once a run has its matrix and its problem."""

from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.errors import InputError
from .._core.notes import collecting
from .._methods.algorithm import Algorithm
from .._methods.estimator import DataSize, filled, settled
from .._methods.plugins import users_rule
from .._methods.rehearsal import rehearse
from .._network.links import Conditions
from .._network.matrix import MixingMatrix
from .._network.spectrum import Spectrum
from .._problems import Curvature, Problem
from . import pairings, theory
from .mixing import require_stable, settle_mixing
from .pairings import RunSpec
from .stability import circles, instability, is_stable
from .steps import automatic_steps, rounded

_UNLIKE_STEPS = 4  # a ratio between those of x and y


class Tuned(Struct, frozen=True):
    """The same on every rank."""

    algorithm: Algorithm  # with no `auto` left
    conditions: Conditions
    spectrum: Spectrum  # of one mix, on average
    rows: Integers | None  # of every agent; None for a stream
    data_size: DataSize
    measured: Curvature | None  # if `auto` had to, and only roughly for an adaptive rule

    @property
    def curvature(self) -> Curvature | None:
        """If it is known in full."""
        return None if _is_adaptive(self.algorithm) else self.measured

    def with_steps(self, step_x: float, step_y: float, dim_x: int) -> Self:
        """Unlike steps mean unlike scales, and compression would drown the smaller one."""
        alike = 1 / _UNLIKE_STEPS <= step_x / step_y <= _UNLIKE_STEPS
        split = 0 if alike or dim_x == self.conditions.dim else dim_x
        return replace(
            self,
            algorithm=replace(self.algorithm, step_x=step_x, step_y=step_y),
            conditions=self.conditions._replace(split=split),
        )


def tune(spec: RunSpec, problem: Problem, matrix: MixingMatrix | None) -> Tuned:
    """All ranks call this together. Rank 0, which alone has the matrix, decides for all."""
    algorithm, world, rows = spec.algorithm, problem.world, None
    if problem.rows is not None:
        rows = problem.gate.numbers("row counts", problem.rows.astype(float)).astype(np.int64)
    with world.together():
        pairings.require_enough_rows(algorithm, spec.problem.name, rows)
    if algorithm.plugins:
        world.on_root(lambda: rehearse(algorithm, problem))
    curvature = None
    if "auto" in (algorithm.step_x, algorithm.step_y) or algorithm.tuning == "theory":
        curvature = problem.rough_curvature() if _is_adaptive(algorithm) else problem.curvature()
    return world.on_root(lambda: _decide(spec, problem, matrix, rows, curvature))


def divergence_remedy(
    spec: RunSpec, problem: Problem, matrix: MixingMatrix | None, tuned: Tuned
) -> str:
    """What to change after a run has diverged. All ranks call this together."""
    algorithm, used = tuned.algorithm, tuned.algorithm.steps
    if not is_stable(algorithm.rule, tuned.spectrum):
        return f"The {instability(algorithm.strategy.name, tuned.spectrum)}"
    if problem.bilinear and circles(algorithm):
        return pairings.CIRCLING

    def automatic(curvature: Curvature) -> tuple[float, float]:
        assert matrix
        with collecting(hold=True):  # the run has had these notes
            mixing = settle_mixing(spec, problem, matrix)
            return automatic_steps(algorithm, tuned.data_size, mixing, curvature)

    try:
        curvature = tuned.measured or problem.curvature()
        safe = problem.world.on_root(lambda: automatic(curvature))
    except InputError:
        safe = used
    if used[0] <= safe[0] and used[1] <= safe[1]:
        safe = rounded(used[0] / 4), rounded(used[1] / 4)
    return (
        f"The steps were {used[0]:g} and {used[1]:g}. Try algorithm.step_x: {safe[0]:g} "
        f"and algorithm.step_y: {safe[1]:g}."
    )


def _is_adaptive(algorithm: Algorithm) -> bool:
    return algorithm.tuning == "auto" and bool(algorithm.strategy.steps_for_gradient(1.0))


def _decide(
    spec: RunSpec,
    problem: Problem,
    matrix: MixingMatrix | None,
    rows: Integers | None,
    curvature: Curvature | None,
) -> Tuned:
    """In order: the mix, the schedule, the estimator's keys, and last the steps."""
    assert matrix
    algorithm, size = spec.algorithm, DataSize(matrix.agents)
    if rows is not None:
        size = DataSize(matrix.agents, float(rows.mean()), stream=False)

    pairings.require_unbiased(spec, matrix)
    mixing = settle_mixing(spec, problem, matrix)
    require_stable(algorithm, mixing)
    schedule = algorithm.schedule and algorithm.schedule.resolved(spec.rounds)
    algorithm = replace(algorithm, mixes=mixing.mixes, schedule=schedule)

    in_theory: theory.Values = {}
    if curvature and algorithm.tuning == "theory":
        in_theory = theory.corollary(algorithm, size, spec.rounds, mixing.spectrum.gap, curvature)
    with users_rule(algorithm.estimator.name, InputError):
        algorithm = algorithm.with_estimator(settled(filled(algorithm.estimator, in_theory), size))
    if pairings.oversized_batches(algorithm, rows):  # which `auto` chose, or `cap_batches` allows
        algorithm = replace(algorithm, cap_batches=True)

    if curvature and "auto" in (algorithm.step_x, algorithm.step_y):
        step_x, step_y = automatic_steps(algorithm, size, mixing, curvature)
        for key, step in (("step_x", step_x), ("step_y", step_y)):
            if key in in_theory:
                step = min(step, rounded(in_theory[key] / curvature.smoothness))
            if getattr(algorithm, key) == "auto":
                algorithm = replace(algorithm, **{key: step})

    pairings.warn_of_doubts(algorithm, spec.rounds, mixing.spectrum, problem)
    tuned = Tuned(algorithm, mixing.conditions, mixing.spectrum, rows, size, curvature)
    return tuned.with_steps(*algorithm.steps, problem.dim_x)
