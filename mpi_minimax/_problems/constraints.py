"""What a spec may ask of x and of y: a set to stay in, or a penalty with a proximal map."""

from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from .._core.arrays import Floats
from .._core.errors import InputError
from .._core.keys import NonNegative, Part, Positive, Registry, Section
from .._kernels.projection import Clip, IntoBall, Map, OntoSimplex, Shrink

Limits = Annotated[
    float | tuple[float, ...], Meta(description="a number, or a list with one for each coordinate")
]


class Constraint(Part, frozen=True):
    ties_coordinates: ClassVar[bool] = True  # whether its map moves each by what the others are

    def map(self, key: str, size: int) -> Map:
        """For a block of that many coordinates. `key` names this constraint in the spec."""
        raise NotImplementedError

    def penalty(self, blocks: Floats) -> Floats | float:
        """What each row pays, beside J."""
        return 0.0

    def support(self, directions: Floats) -> Floats | None:
        """The largest product of each row with a point of the set, if the set is bounded."""
        return None

    def document(self) -> dict[str, Any]:
        listed = {k: list(v) if isinstance(v, tuple) else v for k, v in self.settings().items()}
        return {"kind": self.name, **listed}


CONSTRAINTS = Registry[Constraint]()


def parse_constraint(problem: Section, key: str) -> Constraint:
    given = problem.take(key, Any)
    section = Section(f"problem.{key}", {"kind": given} if isinstance(given, str) else given)
    constraint = section.of_kind(CONSTRAINTS)
    if isinstance(constraint, Box):
        constraint.require_points(f"problem.{key}")
    return constraint


@CONSTRAINTS.register("box")
class Box(Constraint, frozen=True):
    ties_coordinates = False

    low: Limits | None = None
    high: Limits | None = None

    def require_points(self, key: str) -> None:
        if self.low is None and self.high is None:
            raise InputError(f"{key} is a box, which needs low, high or both.", code="key-missing")
        low, high = self._limits(key, max(np.size(side) for side in self.settings().values()))
        if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
            raise InputError(
                f"{key} is an empty box.",
                "Make low a number no greater than high.",
                code="key-value",
            )

    def map(self, key: str, size: int) -> Map:
        return Clip(*self._limits(key, size))

    def support(self, directions: Floats) -> Floats | None:
        low, high = self._limits("", directions.shape[1])
        if not np.isfinite([low, high]).all():
            return None
        return np.asarray(np.maximum(low * directions, high * directions).sum(axis=1))

    def _limits(self, key: str, size: int) -> tuple[Floats, Floats]:
        sides = {"low": -np.inf, "high": np.inf} | self.settings()
        for name, side in sides.items():
            if isinstance(side, tuple) and len(side) != size:
                raise InputError(
                    f"{key}.{name} lists {len(side)} numbers for {size} coordinates.",
                    code="key-value",
                )
        return np.full(size, sides["low"], float), np.full(size, sides["high"], float)


@CONSTRAINTS.register("ball")
class Ball(Constraint, frozen=True):
    radius: Positive = 1.0

    def map(self, key: str, size: int) -> Map:
        return IntoBall(self.radius)

    def support(self, directions: Floats) -> Floats:
        return np.asarray(self.radius * np.sqrt((directions**2).sum(axis=1)))


@CONSTRAINTS.register("simplex")
class Simplex(Constraint, frozen=True):
    def map(self, key: str, size: int) -> Map:
        return OntoSimplex()

    def support(self, directions: Floats) -> Floats:
        return np.asarray(directions.max(axis=1))


@CONSTRAINTS.register("l1")
class L1(Constraint, frozen=True, kw_only=True):
    ties_coordinates = False

    weight: NonNegative

    def map(self, key: str, size: int) -> Map:
        return Shrink(self.weight)

    def penalty(self, blocks: Floats) -> Floats:
        return np.asarray(self.weight * np.abs(blocks).sum(axis=1))
