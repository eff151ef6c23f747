"""Each class's count, means and second moments, which are all that the linear AUC loss needs."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from .._core.arrays import Floats
from .._data.shards import Shards
from .._kernels.moments import QuadraticLoss, row_sums, upper_products

# From an array with a row for each of this rank's agents, to one with rows for groups of agents.
Combine = Callable[[Floats], Floats]


class ClassMoments(NamedTuple):
    """Sums over a class's rows a, divided by the number of all the agent's rows.

    The first axis is the agent. The second is the class: positive, then negative.
    """

    shares: Floats  # of 1: (agents, 2)
    first: Floats  # of a: (agents, 2, features)
    second: Floats  # of a aᵀ, symmetric: (agents, 2, features, features)

    @classmethod
    def of(cls, shards: Shards, combine: Combine = np.asarray, at_once: int | None = None) -> Self:
        """Second moments are made and combined for `at_once` features at a time, to save memory."""
        rows, agents, width = shards.rows, len(shards.counts), shards.rows.width
        groups = np.repeat(2 * np.arange(agents), shards.counts) + (shards.labels < 0)

        def means(sums: Floats) -> Floats:
            by_agent = sums.reshape(agents, -1) / shards.counts[:, None]
            return combine(by_agent.reshape(agents, 2, *sums.shape[1:]))

        shares = means(np.bincount(groups, minlength=2 * agents).astype(np.float64))
        first = means(row_sums(rows, groups, 2 * agents))
        second = np.empty((*first.shape, width))
        for start in range(0, width, at_once or width):
            stop = min(start + (at_once or width), width)
            second[:, :, start:stop] = means(upper_products(rows, groups, 2 * agents, start, stop))
        second += np.triu(second, 1).swapaxes(2, 3)
        return cls(shares, first, second)

    def auc_loss(self, p: float) -> QuadraticLoss:
        """`AucLoss` on all rows, at z = (θ, θ̂₁, θ̂₂, y), for a share p of positives."""
        agents, _, width = self.first.shape
        half = np.zeros((agents, width + 3, width + 3))  # of the Hessian
        theta, y = slice(width), width + 2
        for kind, (weight, sign) in enumerate([(1 - p, -1), (p, 1)]):
            centre, first = width + kind, weight * self.first[:, kind]
            half[:, theta, theta] += weight * self.second[:, kind]
            half[:, theta, centre] = half[:, centre, theta] = -first
            half[:, centre, centre] = weight * self.shares[:, kind]
            half[:, theta, y] += sign * first
        half[:, y, theta], half[:, y, y] = half[:, theta, y], -p * (1 - p)
        slopes = np.zeros((agents, width + 3))
        slopes[:, theta] = 2 * half[:, theta, y]
        return QuadraticLoss(2 * half, slopes)
