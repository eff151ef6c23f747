from .._core.arrays import Array, Floats, Integers

class Combination:
    def __init__(
        self,
        stack: Floats,
        dim_x: int,
        targets: Integers,
        starts: Integers,
        sources: Integers,
        factors: Floats,
        windowed: Array,
        bound: float,
    ) -> None: ...
    def __call__(self, low: int, high: int) -> bool: ...

class WeightedSum:
    outbox: Floats
    inbox: Floats
    def __init__(
        self,
        stack: Floats,
        sources: Integers,
        targets: Integers,
        starts: Integers,
        slots: Integers,
        weights: Floats,
        sent: Integers,
        received: int,
        width: int,
    ) -> None: ...
    def pack(self, first: int = 0) -> None: ...
    def add_up(self, low: int, high: int, at: int = 0) -> None: ...

def add_in_order(total: Floats, parts: Floats) -> None: ...
