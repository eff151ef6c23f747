"""Feature scaling. It never centres, so sparse rows stay sparse."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core.arrays import Floats
from .._io.rows import Rows
from .._parallel.world import World
from .spec import Scale


@dataclass(frozen=True)
class Scaling:
    kind: Scale
    divisors: Floats | None = None  # one for each column

    @classmethod
    def fit(cls, kind: Scale, rows: Rows, total_rows: int, world: World) -> Self:
        """On the training rows of all ranks together."""
        if kind == "max-abs":
            sizes = np.zeros(rows.width)
            np.maximum.at(sizes, rows.columns, np.abs(rows.values))
            sizes = world.max(sizes)
        elif kind == "standard":
            sizes = _deviations(rows, total_rows, world)
        else:
            return cls(kind)
        return cls(kind, np.where(sizes > 0, sizes, 1.0))

    def apply(self, rows: Rows) -> Rows:
        if self.divisors is not None:
            return replace(rows, values=rows.values / self.divisors[rows.columns])
        if self.kind == "unit-rows":
            return replace(rows, values=rows.values / np.sqrt(rows.squared_norms())[rows.owners()])
        return rows


def _deviations(rows: Rows, total_rows: int, world: World) -> Floats:
    def column_sums(terms: Floats) -> Floats:
        start = np.zeros(rows.width)
        return world.relay(start, lambda total: np.add.at(total, rows.columns, terms))

    means = column_sums(rows.values) / total_rows
    zeros = total_rows - column_sums(np.ones_like(rows.values))
    squares = column_sums((rows.values - means[rows.columns]) ** 2) + zeros * means**2
    deviations = np.sqrt(squares / total_rows)
    # A constant column shows a spread the size of the rounding in its mean.
    return np.where(deviations > 1e-9 * np.abs(means), deviations, 0.0)
