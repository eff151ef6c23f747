"""What the problems share whose x begins with a weight for each feature of the spec's data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._core.arrays import Floats
from .._core.errors import InputError, option
from .._core.notes import warn
from .._data.shards import Shards
from .._io.rows import Rows
from .._kernels.loss import Loss
from .._kernels.scoring import linear_scores
from .base import Factory, Problem, ProblemSetting, ProblemSpec, StoredSolution
from .constraints import L1
from .curvature import Hessians
from .held_out import HeldOut


class LinearSpec(ProblemSpec, frozen=True):
    """A result of such a problem can predict, and has coefficients."""

    data_use = "always"

    def coefficients(self, solution: StoredSolution) -> tuple[Floats, float]:
        return solution.x[: solution.features], 0.0

    def scorer(self, solution: StoredSolution, factory: Factory | None) -> Callable[[Rows], Floats]:
        refuse_factory(solution, factory, self.name)
        weights, intercept = self.coefficients(solution)
        return lambda rows: linear_scores(rows, weights[None])[0] + intercept


class LinearProblem(Problem):
    """Starts at x = 0, where y is at rest. Any intercept comes right after the weights."""

    def __init__(
        self,
        setting: ProblemSetting,
        spec: LinearSpec,
        loss: Loss,
        start: Floats,
        dim_x: int,
        intercept: bool = False,
    ) -> None:
        super().__init__(setting, spec, loss, start, dim_x, setting.given_data.train.counts)
        self.held_out = HeldOut(setting.given_data, partial(_scores, intercept=intercept))
        if isinstance(spec.constraint_x, L1):
            self._warn_if_x_stays_zero(spec.constraint_x.weight)

    def _root_mean_squares(self, by_row: Floats) -> Floats:
        """Over each agent's training rows."""
        train = self.setting.given_data.train
        return np.sqrt(train.sum_by_agent(by_row**2) / train.counts)

    def _warn_if_x_stays_zero(self, weight: float) -> None:
        gradients = Hessians(self).gradients[None, :, self.x]
        steepest = np.abs(self.setting.running_mean("gradient at the start", gradients)).max()
        if weight >= steepest:
            warn(
                "solution-zero",
                f"problem.constraint_x.weight is {weight:g}, and from {steepest:.3g} on the "
                "solution is x = 0, which scores all rows alike. Lower it.",
            )


def refuse_factory(solution: StoredSolution, factory: Factory | None, problem: str) -> None:
    if factory is not None:
        raise InputError(
            f"{solution.source} solves {problem}, which is built in.",
            f"Leave out {option('--factory')}.",
            code="option-conflict",
        )


def _scores(shards: Shards, points: Floats, intercept: bool) -> Floats:
    scores = linear_scores(shards.rows, points)
    return scores + points[:, shards.rows.width, None] if intercept else scores
