"""AUC maximization as a saddle-point problem: DSGDA's Eq. 5.1."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats
from .._core.keys import NonNegative
from .._core.notes import warn
from .._kernels.auc import AddPenalty, AucLoss
from .._kernels.loss import Loss
from .._kernels.moments import QuadraticLoss
from .base import PROBLEMS, Curvature, Evaluation, Problem, ProblemSetting
from .curvature import Hessians
from .linear import LinearProblem, LinearSpec
from .moments import ClassMoments

_WIDEST = 320  # coordinates for which moments are pooled; ranks then exchange under 2 MB, once
_NUMBERS_AT_ONCE = 2**20


@PROBLEMS.register("auc")
class AucSpec(LinearSpec, frozen=True):
    needs_classes = True

    penalty: NonNegative = 0.001
    positive_share: Literal["rows", "agents"] = "rows"

    def for_prepared_data(self) -> Self:
        """Prepared data weighs the classes as J does."""
        return replace(self, positive_share="agents")

    def build(self, setting: ProblemSetting) -> Problem:
        return Auc(setting, self)


class Auc(LinearProblem):
    """x = (θ, θ̂₁, θ̂₂), and y is one number. The penalty on θ is added outside the estimator.

    Under privacy, where batches are full, it may work from the moments of this rank's agents. It
    then looks at no row for a gradient, a curvature or J.
    """

    loss: AucLoss | QuadraticLoss
    sends_only_moments = True

    def __init__(self, setting: ProblemSetting, spec: AucSpec) -> None:
        data = setting.given_data
        self._train = train = data.train
        self._moments = moments = _own_moments(setting)
        of_agents = float((data.positives / data.rows).mean())
        of_rows = float(data.positives.sum() / data.rows.sum())
        self._p = p = of_rows if spec.positive_share == "rows" else of_agents
        if abs(p - of_agents) > 0.05 * min(p, 1 - p):
            warn(
                "positive-share",
                f"{p:.1%} of the rows are positive, but {of_agents:.1%} as J weighs them, since it "
                "counts small and large agents alike. J is then a poor stand-in for the AUC. "
                "problem.positive_share: agents corrects that, and so does data.prepare: true.",
            )
        self._concavity = 2 * p * (1 - p)
        self._penalty = spec.penalty + data.ridge * self._concavity
        self._features = features = train.rows.width
        if moments:
            loss: Loss = moments.auc_loss(p)
        else:
            loss = AucLoss(train.rows, train.labels, train.first_row, p)
        super().__init__(setting, spec, loss, np.zeros(features + 3), features + 2)
        # The θ-gradient at zero is also ∂²J/∂θ∂y, which is the same everywhere.
        self._cross = self._from_agents(self.start[None], "gradient at the start")[0, self.x]

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        return AddPenalty(out, estimate, z, self._penalty)

    def curvature(self) -> Curvature:
        smoothness = Hessians(self).norms().max() + 2 * self._penalty
        row_smoothness = smoothness if self.gate.promise else self._row_smoothness()
        smoothness, row_smoothness = self.gate.max("curvature", [smoothness, row_smoothness])
        return Curvature(smoothness, row_smoothness, self._concavity)

    def evaluate(self, points: Floats) -> Evaluation:
        means = self._pooled.evaluate(points)[:, 0] if self._pooled else self._from_agents(points)
        gradients = np.empty_like(points)
        AddPenalty(gradients, means[:, :-1].copy(), points, self._penalty)()
        squares = points[:, : self._features] ** 2
        values = means[:, -1] + self._penalty * (squares / (1 + squares)).sum(axis=1)
        # J is quadratic in y, so one Newton step reaches the maximum.
        rise = gradients[:, -1] / self._concavity
        return Evaluation(
            gradients,
            values,
            primal_values=values + rise * gradients[:, -1] / 2,
            primal_gradients=gradients[:, :-1] + rise[:, None] * self._cross,
        )

    def _from_agents(self, points: Floats, what: str = "gradient and loss") -> Floats:
        """(points, dim + 1): the gradient and then the value, without the penalty."""
        return self.setting.mean(what, self.loss.evaluate(points))

    def _row_smoothness(self) -> float:
        train = self._train
        weights = np.where(train.labels > 0, 1 - self._p, self._p)
        return float(self._root_mean_squares(2 * weights * (train.rows.squared_norms() + 2)).max())

    @cached_property
    def _pooled(self) -> QuadraticLoss | None:
        """J itself. The data alone decides, so that metrics do not depend on the ranks."""

        def mean(parts: Floats) -> Floats:
            flat = parts.reshape(1, len(parts), -1)
            return self.setting.mean("class moments", flat).reshape(1, *parts.shape[1:])

        if self.dim > _WIDEST:
            return None
        if self._moments:
            return ClassMoments(*map(mean, self._moments)).auc_loss(self._p)
        if self.dim**2 > _cells(self.setting):
            return None
        agents = self.setting.total_agents // self.gate.ranks  # the same on all ranks
        at_once = max(1, _NUMBERS_AT_ONCE // (2 * agents * self.dim))
        return ClassMoments.of(self._train, mean, at_once).auc_loss(self._p)


def _own_moments(setting: ProblemSetting) -> ClassMoments | None:
    data = setting.given_data
    if data.noisy_moments:
        return ClassMoments(*data.noisy_moments)
    # A full batch gives the same gradient from moments as from rows, which it passes twice.
    products = setting.total_agents * data.train.rows.width**2
    is_cheaper = setting.gate.promise and products <= 2 * _cells(setting)
    return ClassMoments.of(data.train) if is_cheaper else None


def _cells(setting: ProblemSetting) -> float:
    own = setting.given_data.train.rows.nonzeros
    return float(setting.gate.sum("count of non-zero cells", [own])[0])
