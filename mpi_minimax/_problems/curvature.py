"""Curvature measured from differences of gradients, for all local agents at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import Floats, squared_norms
from .._core.random import Stream
from .._kernels.loss import Loss
from .._kernels.sampling import Batch
from .base import Curvature, Problem, ScaleOfY

_ITERATIONS = 30
_ROUGH_ITERATIONS = 4
_PROBED_SAMPLES = 8
_RESOLVED = 1e-3  # of the largest curvature: power iteration finds nothing finer


class Hessians:
    """Each agent's Hessian at the starting point, on one batch or on all rows, as an operator."""

    def __init__(
        self, problem: Problem, batch: Batch | None = None, loss: Loss | None = None
    ) -> None:
        self._problem, self._loss = problem, loss or problem.loss
        self._batch = batch = batch or problem.batch(None)
        self._shape = self._loss.agents, problem.dim
        # Large enough for gradients computed in single precision.
        self._nudge = 1e-3 * max(1.0, float(np.abs(problem.start).max()))
        self.gradients = np.zeros(self._shape, problem.dtype)
        self._loss.add_gradient(self.gradients, np.tile(problem.start, (self._shape[0], 1)), batch)

    def times(self, directions: Floats) -> Floats:
        """For directions of unit length."""
        points = np.multiply(self._nudge, directions, out=np.empty_like(self.gradients))
        points += self._problem.start
        change = -self.gradients
        self._loss.add_gradient(change, points, self._batch)
        change /= self._nudge
        return change

    def random_vectors(self) -> Floats:
        """The same for every agent."""
        vector = Stream.PROBE.generator(self._problem.setting.seed).standard_normal(self._shape[1])
        return np.full(self._shape, vector, self._problem.dtype)

    def norms(self, *blocks: slice, shift: float = 0, iterations: int = _ITERATIONS) -> Floats:
        """By power iteration: ‖H[a, a] + shift I‖ of one block or of all, and ‖H[a, b]‖ of two."""
        blocks = blocks or (slice(None),)
        images = self.random_vectors()
        for iteration in range(iterations):
            directions = _as_directions(images, blocks[iteration % len(blocks)])
            images = self.times(directions)
            directions *= shift
            images += directions
        return np.sqrt(squared_norms(images[:, blocks[iterations % len(blocks)]]))


def _as_directions(vectors: Floats, block: slice) -> Floats:
    """Zero outside the block, and of unit length. In place, as a large model's are dear to copy."""
    first, last, _ = block.indices(vectors.shape[1])
    vectors[:, :first] = vectors[:, last:] = 0
    vectors[:, block] /= np.maximum(np.sqrt(squared_norms(vectors[:, block])), 1e-300)[:, None]
    return vectors


class DeclaredBounds(NamedTuple):
    """What a user says of one agent's loss, in place of measuring it."""

    smoothness: float | None
    smoothness_y: float | None
    concavity: float | None


def measure_curvature(
    problem: Problem, batch: Batch, declared: Sequence[DeclaredBounds], roughly: bool = False
) -> Curvature:
    """For a problem with no formula. All ranks call this together.

    `roughly` takes five gradients in place of some hundreds, and finds only the smoothness.
    """

    def largest(values: Floats | list[float]) -> float:
        return float(problem.gate.max("curvature", [np.nan_to_num(values, nan=np.inf).max()])[0])

    def least_concavity(otherwise: float) -> float:
        return -largest([-(bounds.concavity or otherwise) for bounds in declared])

    x, y = problem.x, problem.y
    own_smoothness_y = largest([bounds.smoothness_y or 0 for bounds in declared])
    scope = x if own_smoothness_y else slice(None)
    hessians, iterations = Hessians(problem, batch), _ROUGH_ITERATIONS if roughly else _ITERATIONS
    measured = largest(hessians.norms(scope, iterations=iterations))
    smoothness = largest([bounds.smoothness or measured for bounds in declared])
    own_y = ScaleOfY(own_smoothness_y) if own_smoothness_y else None
    if roughly:
        return Curvature(smoothness, smoothness, least_concavity(otherwise=0) or None, own_y=own_y)

    # Shifted by L, the far end of a block's spectrum becomes its largest eigenvalue.
    nonconvexity = max(0, largest(hessians.norms(x, shift=-measured)) - measured)
    if nonconvexity < _RESOLVED * measured:
        nonconvexity = 0
    row_smoothness = smoothness
    if not problem.gate.promise:  # under which no single row is probed, nor is one ever a batch
        row_smoothness = max(largest(_row_smoothness(problem, scope)), smoothness)
    if own_y:
        concavity = least_concavity(otherwise=0)
        return Curvature(smoothness, row_smoothness, concavity or None, nonconvexity, own_y=own_y)

    concavity = least_concavity(otherwise=measured - largest(hessians.norms(y, shift=measured)))
    return Curvature(
        smoothness,
        row_smoothness,
        concavity if concavity > 1e-6 * measured else None,
        nonconvexity,
        mean_nonconvexity=nonconvexity,
        coupling=largest(hessians.norms(x, y)),
    )


def is_bilinear(problem: Problem, batch: Batch) -> bool:
    """Whether a random move of x changes only the gradient in y, and the other way round."""
    if problem.dim == problem.dim_x:
        return False
    hessians, sizes = Hessians(problem, batch), np.zeros(2)
    for moved, other in ((problem.x, problem.y), (problem.y, problem.x)):
        change = hessians.times(_as_directions(hessians.random_vectors(), moved))
        np.abs(change, out=change)
        sizes += change[:, moved].max(initial=0), change[:, other].max(initial=0)
        del change
    own, crossed = problem.gate.max("curvature", np.nan_to_num(sizes, nan=np.inf))
    return bool(own < 1e-6 * crossed)


def _row_smoothness(problem: Problem, scope: slice) -> Floats:
    single, squares = problem.batch(1, Stream.PROBE), np.zeros(problem.loss.agents)
    for draw in range(_PROBED_SAMPLES):
        single.draw(draw)
        squares += Hessians(problem, single).norms(scope, iterations=5) ** 2
    return np.sqrt(squares / _PROBED_SAMPLES)
