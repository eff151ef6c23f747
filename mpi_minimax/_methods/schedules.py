"""Factors on both steps that change with the round."""

import math
from itertools import pairwise
from typing import Annotated, Any, Self

from msgspec import Meta
from msgspec.structs import replace

from .._core.errors import InputError
from .._core.keys import AutoCount, Count, Fraction, Part, Positive, Registry

Floor = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 to below 1")]
Rounds = Annotated[
    list[Count], Meta(min_length=1, description="a list of rounds, such as [1000, 1500]")
]


class Schedule(Part, frozen=True):
    def __call__(self, round: int) -> float:
        raise NotImplementedError

    def resolved(self, rounds: int) -> Self:
        return self

    def document(self) -> dict[str, Any]:
        return {"kind": self.name, **self.settings()}


SCHEDULES = Registry[Schedule]()


@SCHEDULES.register("power")
class Power(Schedule, frozen=True):
    exponent: Positive = 0.5
    offset: Positive = 1.0

    def __call__(self, round: int) -> float:
        return math.pow(1 + round / self.offset, -self.exponent)


@SCHEDULES.register("cosine")
class Cosine(Schedule, frozen=True):
    rounds: AutoCount = "auto"  # kept with the result, so that extending a run leaves its past
    floor: Floor = 0.0

    def __call__(self, round: int) -> float:
        wave = (1 + math.cos(math.pi * min(1, round / int(self.rounds)))) / 2
        return self.floor + (1 - self.floor) * wave

    def resolved(self, rounds: int) -> Self:
        return replace(self, rounds=max(rounds, 1)) if self.rounds == "auto" else self


@SCHEDULES.register("steps")
class Steps(Schedule, frozen=True):
    at: Rounds | None = None
    every: Count | None = None
    factor: Fraction = 0.1

    def __post_init__(self) -> None:
        if (self.at is None) == (self.every is None):
            raise InputError(
                "algorithm.schedule of kind steps needs exactly one of at and every.",
                code="key-conflict",
            )
        if any(a >= b for a, b in pairwise(self.at or ())):
            raise InputError(
                "algorithm.schedule.at must list its rounds in rising order.", code="key-value"
            )

    def __call__(self, round: int) -> float:
        drops = round // self.every if self.every else sum(at <= round for at in self.at or ())
        return self.factor**drops
