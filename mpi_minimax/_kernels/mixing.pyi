from collections.abc import Sequence

from .._core.arrays import Floats, Integers

class Load:
    def __init__(
        self,
        table: Floats,
        agents: int,
        starts: Integers,
        sent: Integers,
        outbox: Floats,
        totals: list[RunningTotal],
    ) -> None: ...
    def __call__(self, arrays: Sequence[Floats]) -> None: ...

class Sum:
    def __init__(
        self,
        table: Floats,
        low: int,
        high: int,
        starts: Integers,
        slots: Integers,
        weights: Floats,
        surplus: Floats,
    ) -> None: ...
    def __call__(self, base: Floats | None = None) -> Floats: ...

class RunningTotal:
    def __init__(
        self,
        table: Floats,
        low: int,
        total: Floats,
        seen: Floats,
        starts: Integers,
        slots: Integers,
        weights: Floats,
        given_away: Floats,
    ) -> None: ...
    def __call__(self) -> Floats: ...
