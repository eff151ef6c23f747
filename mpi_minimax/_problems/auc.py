"""AUC maximization as a saddle-point problem: DSGDA's Eq. 5.1."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats, offsets
from .._core.keys import NonNegative
from .._core.notes import warn
from .._io.rows import Rows
from .._kernels.auc import AddPenalty, AucLoss
from .._kernels.scoring import linear_scores
from .base import PROBLEMS, Curvature, Evaluation, Problem, ProblemSetting
from .curvature import Hessians
from .linear import LinearProblem, LinearSpec

_WIDEST = 320  # coordinates for which moments are taken; ranks then exchange under a megabyte, once
_FAR = 2.0**200  # the gradient this far along an axis is a column of H, exactly scaled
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
    """x = (θ, θ̂₁, θ̂₂), and y is one number. The penalty on θ is added outside the estimator."""

    loss: AucLoss

    def __init__(self, setting: ProblemSetting, spec: AucSpec) -> None:
        data = setting.data
        assert data is not None
        self._train = train = data.train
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
        loss = AucLoss(train.rows, train.labels, train.first_row, p)
        super().__init__(setting, spec, loss, np.zeros(features + 3), features + 2)
        # The θ-gradient at zero is also ∂²J/∂θ∂y, which is the same everywhere.
        self._cross = self._from_rows(self.start[None], "gradient at the start")[0, : self.dim_x]

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        return AddPenalty(out, estimate, z, self._penalty)

    def curvature(self) -> Curvature:
        train = self._train
        weights = np.where(train.labels > 0, 1 - self._p, self._p)
        by_row = 2 * weights * (train.rows.squared_norms() + 2)
        row_smoothness = np.sqrt(train.sum_by_agent(by_row**2) / train.counts).max()
        smoothness = Hessians(self, self.batch(None)).norms().max() + 2 * self._penalty
        smoothness, row_smoothness = self.gate.max("curvature", [smoothness, row_smoothness])
        return Curvature(smoothness, row_smoothness, self._concavity)

    def evaluate(self, points: Floats) -> Evaluation:
        means = self._moments(points) if self._moments else self._from_rows(points)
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

    def _from_rows(self, points: Floats, what: str = "gradient and loss") -> Floats:
        """(points, dim + 1): the gradient and then the value, without the penalty."""
        return self._mean(what, self.loss.evaluate(points))

    @cached_property
    def _moments(self) -> "_Moments | None":
        """The choice follows from the data alone, so that metrics do not depend on the ranks."""
        (entries,) = self.gate.sum("count of non-zero cells", [len(self._train.rows.values)])
        if self.dim > _WIDEST or self.dim**2 > entries:
            return None
        points = np.vstack([np.zeros(self.dim), _FAR * np.eye(self.dim)])
        agents = self.setting.total_agents // self.gate.ranks  # the same on all ranks
        at_once = 8 * max(1, _NUMBERS_AT_ONCE // (8 * agents * self.dim))
        blocks = np.split(points, range(at_once, len(points), at_once))
        return _Moments(np.vstack([self._from_rows(block, "moments") for block in blocks]))


class _Moments:
    """Gives what `Auc._from_rows` does with no visit to a row, since the loss is quadratic in z."""

    def __init__(self, found: Floats) -> None:
        """From what that gives at zero, and then `_FAR` along each axis."""
        self._slope, self._value = found[0, :-1], found[0, -1]
        hessian = (found[1:, :-1] - self._slope) / _FAR
        # As sparse rows, whose products have the same bits for any block of points and any BLAS.
        kept = hessian != 0
        columns = np.nonzero(kept)[1].astype(np.int32)
        self._hessian = Rows(offsets(kept.sum(axis=1)), columns, hessian[kept], len(hessian))

    def __call__(self, points: Floats) -> Floats:
        products = linear_scores(self._hessian, points)
        values = self._value + (points * (products / 2 + self._slope)).sum(axis=1)
        return np.column_stack([products + self._slope, values])
