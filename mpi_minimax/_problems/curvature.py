"""Curvature measured from differences of gradients, for all local agents at once."""

import numpy as np

from .._core.arrays import Floats
from .._core.random import Stream
from .._kernels.loss import Loss
from .._kernels.sampling import Batch
from .base import Problem, ProblemSpec, squared_norms
from .constraints import L1

_ITERATIONS = 30


class Hessians:
    """Each agent's Hessian at the starting point, on one batch, as an operator."""

    def __init__(self, problem: Problem, batch: Batch, loss: Loss | None = None) -> None:
        self._problem, self._batch, self._loss = problem, batch, loss or problem.loss
        self._start = np.tile(problem.start, (self._loss.agents, 1))
        # Large enough for gradients computed in single precision.
        self._nudge = 1e-3 * max(1.0, float(np.abs(problem.start).max()))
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


def warn_if_x_stays_zero(problem: Problem, spec: ProblemSpec) -> None:
    """For a model that starts at x = 0, where y is at rest. All ranks call this together."""
    if not isinstance(spec.constraint_x, L1):
        return
    gradients = Hessians(problem, problem.batch(None)).gradients[None, :, : problem.dim_x]
    steepest = np.abs(problem.world.mean_over_agents(gradients, problem.setting.total_agents)).max()
    if spec.constraint_x.weight >= steepest:
        problem.warning = (
            f"{problem.warning} problem.constraint_x.weight is {spec.constraint_x.weight:g}, and "
            f"from {steepest:.3g} on the solution is x = 0, which scores all rows alike. Lower it."
        ).lstrip()
