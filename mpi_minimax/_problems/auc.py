"""AUC maximization as a saddle-point problem: DSGDA's Eq. 5.1."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np

from .._core.arrays import Floats
from .._core.keys import NonNegative
from .._kernels.auc import AddPenalty, AucLoss
from .base import PROBLEMS, Curvature, Problem, ProblemSpec, Setting
from .curvature import Hessians, warn_if_x_stays_zero
from .moments import WIDEST, Evaluate, from_moments
from .scoring import HeldOut


@PROBLEMS.register("auc")
class AucSpec(ProblemSpec, frozen=True):
    data_use = "always"
    needs_classes = True

    penalty: NonNegative = 0.001
    positive_share: Literal["rows", "agents"] = "rows"

    def build(self, setting: Setting) -> Problem:
        return Auc(setting, self)


class Auc(Problem):
    """x = (θ, θ̂₁, θ̂₂), and y is one number. The penalty on θ is added outside the estimator."""

    loss: AucLoss
    held_out: HeldOut

    def __init__(self, setting: Setting, spec: AucSpec) -> None:
        assert setting.data is not None
        self._train, self._penalty = setting.data.train, spec.penalty
        positives, rows = setting.data.positives, setting.data.rows
        shares = {"rows": positives.sum() / rows.sum(), "agents": (positives / rows).mean()}
        self._p = p = float(shares[spec.positive_share])
        if abs(p - shares["agents"]) > 0.05 * min(p, 1 - p):
            self.warning = (
                f"{p:.1%} of the rows are positive, but {shares['agents']:.1%} as J weighs them, "
                "since it counts small and large agents alike. J is then a poor stand-in for the "
                "AUC. problem.positive_share: agents corrects that, and so does "
                "data.prepare: true."
            )
        self._concavity = 2 * p * (1 - p)
        self._penalty += setting.data.ridge * self._concavity
        self._features = features = self._train.rows.width
        loss = AucLoss(self._train.rows, self._train.labels, self._train.first_row, p)
        start = np.zeros(features + 3)
        super().__init__(setting, spec, loss, start, features + 2, self._train.counts)
        self.held_out = HeldOut(setting)
        warn_if_x_stays_zero(self, spec)
        # The θ-gradient at zero is also ∂²J/∂θ∂y, which is the same everywhere.
        self._cross = self._mean(loss.evaluate(self.start[None]))[0, : self.dim_x]

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        return AddPenalty(out, estimate, z, self._penalty)

    def curvature(self) -> Curvature:
        train = self._train
        weights = np.where(train.labels > 0, 1 - self._p, self._p)
        by_row = 2 * weights * (train.rows.squared_norms() + 2)
        row_smoothness = np.sqrt(train.sum_by_agent(by_row**2) / train.counts).max()
        smoothness = Hessians(self, self.batch(None)).norms().max() + 2 * self._penalty
        smoothness, row_smoothness = self.world.max([smoothness, row_smoothness])
        return Curvature(smoothness, row_smoothness, self._concavity)

    @cached_property
    def _evaluate(self) -> Evaluate:
        """The choice follows from the data alone, so that metrics do not depend on the ranks."""

        def from_rows(points: Floats) -> Floats:
            return self._mean(self.loss.evaluate(points))

        (entries,) = self.world.sum([len(self._train.rows.values)])
        if self.dim > WIDEST or self.dim**2 > entries:
            return from_rows
        return from_moments(from_rows, self.dim, self.setting.total_agents // self.world.size)

    def _measure(self, points: Floats) -> dict[str, Floats]:
        means = self._evaluate(points)
        gradients = np.empty_like(points)
        AddPenalty(gradients, means[:, :-1].copy(), points, self._penalty)()
        squares = points[:, : self._features] ** 2
        objective = means[:, -1] + self._penalty * (squares / (1 + squares)).sum(axis=1)
        # J is quadratic in y, so one Newton step reaches the maximum.
        rise = gradients[:, -1] / self._concavity
        primal_value = objective + rise * gradients[:, -1] / 2
        return {
            **self.held_out.measure(points),
            **self._first_order(points, gradients),
            "objective": objective,
            **self._primal(points, primal_value, gradients[:, :-1] + rise[:, None] * self._cross),
        }
