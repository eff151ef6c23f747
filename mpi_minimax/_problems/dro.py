"""Distributionally robust logistic regression. y weighs M groups, whose mean losses are ℓ:

J = Σ yⱼ ℓⱼ(x) − (ρM/2) ‖y − 1/M‖² + (ridge/2) ‖x‖²
"""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from .._core.arrays import Floats, offsets, squared_norms
from .._core.errors import InputError
from .._core.keys import NonNegative
from .._data.shards import Shards
from .._kernels.dro import DroLoss, LogisticRows
from .._kernels.pull import AddPull
from .base import PROBLEMS, Curvature, Evaluation, Problem, ProblemSetting, ScaleOfY, StoredSolution
from .constraints import Constraint, Simplex
from .curvature import Hessians
from .linear import LinearProblem, LinearSpec

AutoFlag = Annotated[bool | Literal["auto"], Meta(description="true, false or auto")]

_DESCRIPTIONS = {
    "loss": "mean logistic loss of the centroid on {} rows",
    "accuracy": "share of {} rows that the sign of the centroid's score gets right",
}


@PROBLEMS.register("dro")
class DroSpec(LinearSpec, frozen=True, kw_only=True):
    needs_classes = True

    groups: Literal["agents", "rows"] = "agents"
    rho: NonNegative = 1.0
    ridge: NonNegative = 0.01
    intercept: AutoFlag = "auto"
    constraint_y: Constraint | None = Simplex()

    def build(self, setting: ProblemSetting) -> Problem:
        with setting.gate.together():
            if self.constraint_y != Simplex():
                raise InputError(
                    "problem dro weighs its groups by y, which is therefore on the simplex.",
                    "Remove problem.constraint_y; a larger problem.rho keeps the weights more "
                    "even.",
                    code="key-conflict",
                )
            if setting.gate.promise and self.groups == "rows":
                raise InputError(
                    "problem.groups: rows sends a weight for each row, which privacy forbids.",
                    "Set problem.groups: agents.",
                    code="privacy-refused",
                )
        return Dro(setting, self)

    def coefficients(self, solution: StoredSolution) -> tuple[Floats, float]:
        weights, intercept = np.split(solution.x, [solution.features])
        return weights, float(intercept[0]) if len(intercept) else 0.0


class Dro(LinearProblem):
    """J_k has K times the sum over its own groups. The rest is added outside the estimator."""

    def __init__(self, setting: ProblemSetting, spec: DroSpec) -> None:
        data, agents, total = setting.given_data, setting.agents, setting.total_agents
        self._spec, self._train, self._by_rows = spec, data.train, spec.groups == "rows"
        self._intercept = data.prepared if spec.intercept == "auto" else spec.intercept
        sizes = data.rows if self._by_rows else np.ones(total, np.int64)  # in groups
        first_group = offsets(sizes)[agents.start : agents.stop + 1]
        self._own_groups, self._groups = slice(first_group[0], first_group[-1]), int(sizes.sum())
        self._stiffness = spec.rho * self._groups
        self._rows = self._logistic(data.train)
        self._held_rows = {name: self._logistic(part) for name, part in data.held_out.items()}
        dim_x = data.train.rows.width + self._intercept
        start = np.concatenate([np.zeros(dim_x), np.full(self._groups, 1 / self._groups)])
        shares = total * np.diff(first_group).astype(np.float64)
        loss = DroLoss(self._rows, len(start), dim_x + first_group, shares, self._by_rows)
        super().__init__(setting, spec, loss, start, dim_x, self._intercept)

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        return AddPull(
            out, estimate, z, self.dim_x, self._spec.ridge, self._stiffness, 1 / self._groups
        )

    def curvature(self) -> Curvature:
        """The logistic loss bends most at the start."""
        train, spec, agents = self._train, self._spec, self.setting.total_agents
        in_x = Hessians(self).norms(self.x).max()
        squares = train.rows.squared_norms() + self._intercept
        weights = agents * train.counts / self._groups if self._by_rows else 1
        by_row = (weights * self._root_mean_squares(squares) / 4).max()
        in_x, by_row = self.gate.max("curvature", [in_x, by_row])
        own_y = ScaleOfY(
            smoothness_of_weights(self._groups, agents, spec.rho),
            # A sampled row's weight jumps by step_y M ℓ / batch, which must stay near 1/M.
            step_per_sample=2 / self._groups**2 if self._by_rows else 0,
            lasting_gradient=self._groups,
        )
        concavity = self._stiffness or None
        return Curvature(in_x + spec.ridge, by_row + spec.ridge, concavity, own_y=own_y)

    def describe(self, metric: str) -> str:
        *words, measure = metric.split("_")  # as in worst_test_loss
        if measure not in _DESCRIPTIONS:
            return super().describe(metric)
        whose = {"worst": "the worst agent's", "agent": "each agent's"}.get(words[0], "the")
        which = "training" if words[-1] in ("worst", "agent") else words[-1]
        return _DESCRIPTIONS[measure].format(f"{whose} {which}")

    def evaluate(self, points: Floats) -> Evaluation:
        x, y = np.hsplit(points, [self.dim_x])
        losses = np.zeros_like(y)
        if self._by_rows:
            sums = self._rows.sums(
                points, True, y[:, self._own_groups], losses[:, self._own_groups]
            )
        else:
            sums = self._rows.sums(points, True)
            losses[:, self._own_groups] = sums[:, :, -2] / self._train.counts
        losses = self.gate.merge("loss of each group", losses, "row" if self._by_rows else "site")

        in_y = losses - self._stiffness * (y - 1 / self._groups)
        gradients = np.hstack([self._gradient_x(x, y, sums), in_y])
        primal_values, primal_gradients = self._primal(points, losses, sums)
        return Evaluation(
            gradients,
            self._value(x, y, losses),
            primal_values,
            primal_gradients,
            primal_keeps_to_set=True,
            others=self._fairness(points, sums),
        )

    def _primal(self, points: Floats, losses: Floats, sums: Floats) -> tuple[Floats, Floats | None]:
        """The maximum over y, and its gradient in x unless it has kinks."""
        x = points[:, self.x]
        if not self._stiffness:
            return losses.max(axis=1) + self._spec.ridge / 2 * squared_norms(x), None
        unbounded = np.hstack([x, 1 / self._groups + losses / self._stiffness])
        y = self.project(unbounded, np.ones(self.dim))[:, self.y]
        if self._by_rows:
            sums = self._rows.sums(points, True, y[:, self._own_groups])
        return self._value(x, y, losses), self._gradient_x(x, y, sums)

    def _value(self, x: Floats, y: Floats, losses: Floats) -> Floats:
        pull = self._stiffness * squared_norms(y - 1 / self._groups)
        return np.asarray(
            (y * losses).sum(axis=1) + (self._spec.ridge * squared_norms(x) - pull) / 2
        )

    def _gradient_x(self, x: Floats, y: Floats, sums: Floats) -> Floats:
        """By rows, `sums` must have been weighted by this y."""
        parts = sums[:, :, :-2]
        if not self._by_rows:
            parts = parts * (y[:, self._own_groups] / self._train.counts)[:, :, None]
        total = self.setting.total_agents * self.setting.mean("gradient", parts)
        return total + self._spec.ridge * x

    def _fairness(self, points: Floats, train_sums: Floats) -> dict[str, Floats]:
        data = self.setting.given_data
        metrics = self._by_agent("", train_sums[:, :, -2:], self._train)
        for name, rows in self._held_rows.items():
            sums, shards = rows.sums(points, False), data.held_out[name]
            counts = np.broadcast_to(shards.counts[:, None], (*sums.shape[:2], 1))
            totals = np.concatenate([sums, counts], axis=2, dtype=float)
            loss, right, count = self.setting.mean("held-out loss and accuracy", totals).T
            metrics |= {f"{name}_loss": loss / count, f"{name}_accuracy": right / count}
            if name in data.own_held_out:
                metrics |= self._by_agent(f"{name}_", sums, shards)
        return metrics

    def _by_agent(self, prefix: str, sums: Floats, shards: Shards) -> dict[str, Floats]:
        counts = shards.counts[:, None]  # an agent may have no held-out rows
        means = sums / np.where(counts, counts, np.nan)
        badness = np.where(counts, means * [1, -1], -np.inf)
        worst = self.setting.largest("worst loss and accuracy", badness)
        return {
            f"worst_{prefix}loss": worst[:, 0],
            f"worst_{prefix}accuracy": -worst[:, 1],
            f"agent_{prefix}loss": means[:, :, 0],
            f"agent_{prefix}accuracy": means[:, :, 1],
        }

    def _logistic(self, shards: Shards) -> LogisticRows:
        return LogisticRows(shards.rows, shards.labels, shards.first_row, self._intercept)


def smoothness_of_weights(groups: int, agents: int, rho: float) -> float:
    """Until its neighbours pull it back, an agent raises its own weight K times too fast."""
    return groups * max(rho, agents / 2, 1)
