"""Curvature measured from differences of gradients, for all local agents at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core.arrays import COLUMNS_AT_ONCE, Floats, placed_zeros, squared_norms
from .._core.random import Stream
from .._kernels.loss import Loss
from .._kernels.sampling import Batch
from .base import Curvature, Problem, ScaleOfY

_ITERATIONS = 30
_PROBED_SAMPLES = 8
_RESOLVED = 1e-3  # of the largest curvature: power iteration finds nothing finer


class Hessians:
    """Each agent's Hessian at the starting point, on one batch, as an operator."""

    def __init__(self, problem: Problem, batch: Batch, loss: Loss | None = None) -> None:
        self._problem, self._batch, self._loss = problem, batch, loss or problem.loss
        self._start = np.tile(problem.start.astype(np.float64), (self._loss.agents, 1))
        self._nudge = _nudge(problem.start)
        self.gradients = np.zeros_like(self._start)
        self._loss.add_gradient(self.gradients, self._start, batch)

    def times(self, directions: Floats) -> Floats:
        """For directions of unit length."""
        change = -self.gradients
        self._loss.add_gradient(change, self._start + self._nudge * directions, self._batch)
        return change / self._nudge

    def norms(
        self, block: slice = slice(None), shift: float = 0, iterations: int = _ITERATIONS
    ) -> Floats:
        """‖H[block, block] + shift I‖ for each agent, by power iteration."""
        return self._power([block], shift, iterations)

    def cross_norms(self, x: slice, y: slice) -> Floats:
        """‖H[x, y]‖ for each agent."""
        return self._power([x, y], 0, _ITERATIONS)

    def _power(self, blocks: list[slice], shift: float, iterations: int) -> Floats:
        random = Stream.PROBE.generator(self._problem.setting.seed)
        images = np.tile(random.standard_normal(self._problem.dim), (len(self._start), 1))
        for iteration in range(iterations + 1):
            block = blocks[iteration % len(blocks)]
            lengths = np.sqrt(squared_norms(images[:, block]))
            if iteration < iterations:
                directions = np.zeros_like(images)
                directions[:, block] = images[:, block] / np.maximum(lengths, 1e-300)[:, None]
                images = self.times(directions) + shift * directions
        return lengths


class DeclaredBounds(NamedTuple):
    """What a user says of one agent's loss, in place of measuring it."""

    smoothness: float | None
    smoothness_y: float | None
    concavity: float | None


def measure_curvature(
    problem: Problem, whole: Batch, declared: Sequence[DeclaredBounds]
) -> Curvature:
    """For a problem with no formula. All ranks call this together."""

    def largest(values: Floats | list[float]) -> float:
        return float(problem.gate.max("curvature", [np.nan_to_num(values, nan=np.inf).max()])[0])

    def least_concavity(otherwise: float) -> float:
        return -largest([-(bounds.concavity or otherwise) for bounds in declared])

    x, y = slice(problem.dim_x), slice(problem.dim_x, None)
    own_smoothness_y = largest([bounds.smoothness_y or 0 for bounds in declared])
    scope = x if own_smoothness_y else slice(None)
    hessians = Hessians(problem, whole)
    measured = largest(hessians.norms(scope))
    smoothness = largest([bounds.smoothness or measured for bounds in declared])
    # Shifted by L, the far end of a block's spectrum becomes its largest eigenvalue.
    nonconvexity = max(0, largest(hessians.norms(x, -measured)) - measured)
    if nonconvexity < _RESOLVED * measured:
        nonconvexity = 0
    row_smoothness = max(largest(_row_smoothness(problem, scope)), smoothness)
    found = Curvature(smoothness, row_smoothness, None, nonconvexity)
    if own_smoothness_y:
        concavity = least_concavity(otherwise=0)
        return replace(found, concavity=concavity or None, own_y=ScaleOfY(own_smoothness_y))

    concavity = least_concavity(otherwise=measured - largest(hessians.norms(y, measured)))
    return replace(
        found,
        concavity=concavity if concavity > 1e-6 * measured else None,
        coupling=largest(hessians.cross_norms(x, y)),
        mean_nonconvexity=nonconvexity,
    )


def is_bilinear(problem: Problem, batch: Batch) -> bool:
    """Whether a random move of x changes only the gradient in y, and the other way round."""
    agents, start, dtype = problem.setting.agents, problem.start, problem.dtype
    x, y = slice(problem.dim_x), slice(problem.dim_x, None)
    points = placed_zeros((len(agents), problem.dim), dtype, agents.start * problem.dim)
    points[:] = start
    at_start = np.zeros_like(points)
    problem.loss.add_gradient(at_start, points, batch)
    random = Stream.PROBE.generator(problem.setting.seed)
    sizes = np.zeros(2)
    for moved, other in ((x, y), (y, x)):
        size = len(start[moved])
        move = random.standard_normal(min(size, COLUMNS_AT_ONCE)) * (_nudge(start) / size**0.5)
        points[:] = start
        points[:, moved] += np.resize(move.astype(dtype), size)
        change = np.zeros_like(points)
        problem.loss.add_gradient(change, points, batch)
        change -= at_start
        np.abs(change, out=change)
        sizes += change[:, moved].max(), change[:, other].max()
    own, crossed = problem.gate.max("curvature", np.nan_to_num(sizes, nan=np.inf))
    return bool(own < 1e-6 * crossed)


def _nudge(start: Floats) -> float:
    """The length of a move that is large enough for gradients computed in single precision."""
    return 1e-3 * max(1.0, float(np.abs(start).max()))


def _row_smoothness(problem: Problem, scope: slice) -> Floats:
    single, squares = problem.batch(1, Stream.PROBE), np.zeros(problem.loss.agents)
    for draw in range(_PROBED_SAMPLES):
        single.draw(draw)
        squares += Hessians(problem, single).norms(scope, iterations=5) ** 2
    return np.sqrt(squares / _PROBED_SAMPLES)
