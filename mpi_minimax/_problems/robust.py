"""Regression with a redescending loss, against an adversary who shifts every row by y."""

from functools import partial

import numpy as np

from .._core.arrays import Floats, squared_norms
from .._core.keys import AtLeastOne
from .._core.notes import warn
from .._kernels.robust import RobustLoss
from .base import PROBLEMS, Curvature, Evaluation, Problem, ProblemSetting
from .curvature import Hessians
from .linear import LinearProblem, LinearSpec

_LARGEST_SLOPE = 2**-0.5  # of log(1 + r²/2)
_SHRINK = 1e-6


@PROBLEMS.register("robust-regression")
class RobustRegressionSpec(LinearSpec, frozen=True):
    concavity: AtLeastOne = 1.0

    def build(self, setting: ProblemSetting) -> Problem:
        return RobustRegression(setting, self)


class RobustRegression(LinearProblem):
    """A row (a, b) has the loss log(1 + (b − xᵀ(a + y))²/2) − (c/2)(1 + ‖x‖²)‖y‖²."""

    loss: RobustLoss

    def __init__(self, setting: ProblemSetting, spec: RobustRegressionSpec) -> None:
        self._train, self._concavity = setting.given_data.train, spec.concavity
        features = self._train.rows.width
        loss = self._loss_for(self._train.labels)
        super().__init__(setting, spec, loss, np.zeros(2 * features), features)
        sizes = self._train.sum_by_agent(np.abs(self._train.labels)) / self._train.counts
        if (size := self.setting.mean("size of the targets", sizes[None, :, None]).item()) > 10:
            warn(
                "target-scale",
                f"the targets average {size:.3g} in size, but this loss treats a residual well "
                "above 1 as an outlier, and has no intercept. Set data.prepare: true to centre and "
                "scale them.",
            )

    def curvature(self) -> Curvature:
        # The loss bends most at a residual of zero, not at the start, and there it is least
        # squares. Targets shrunk to almost nothing give that bound.
        train = self._train
        squares = Hessians(self, loss=self._loss_for(_SHRINK * train.labels))
        in_x = squares.norms(self.x).max()
        by_row = self._root_mean_squares(train.rows.squared_norms())
        in_x, by_row = self.gate.max("curvature", [in_x, by_row.max()])
        # The curvature in y is up to c + (c + 1) ‖x‖². Allow x twice the least-squares length.
        reach = 4 * self._least_squares_norm(squares) ** 2
        return Curvature(
            max(in_x, self._concavity),
            max(by_row, _LARGEST_SLOPE),
            self._concavity,
            smoothness_y=self._concavity + (self._concavity + 1) * reach,
            coupling=_LARGEST_SLOPE,
        )

    def evaluate(self, points: Floats) -> Evaluation:
        means = self.setting.mean("gradient and loss", self.loss.evaluate(points))
        return Evaluation(means[:, :-1], means[:, -1])

    def _loss_for(self, targets: Floats) -> RobustLoss:
        return RobustLoss(self._train.rows, targets, self._train.first_row, self._concavity)

    def _least_squares_norm(self, squares: Hessians) -> float:
        """By conjugate gradients on all agents' rows, written out to keep sums in agent order."""
        in_x = np.arange(self.dim) < self.dim_x
        mean = partial(self.setting.running_mean, "least-squares gradient")
        residual = in_x * mean(squares.gradients[None])[0] / -_SHRINK
        solution, direction = np.zeros(self.dim), residual
        size = first_size = squared_norms(residual)
        for _ in range(50):
            if size <= 1e-8 * first_size:
                break
            # Shortened so that the residuals stay where the loss is quadratic.
            length = np.sqrt(squared_norms(direction)) * 1e3
            image = length * in_x * mean(squares.times(direction[None] / length)[None])[0]
            step = size / (direction * image).sum()
            solution, residual = solution + step * direction, residual - step * image
            size, size_before = squared_norms(residual), size
            direction = residual + size / size_before * direction
        return float(np.sqrt(squared_norms(solution)))
