from collections.abc import Callable

from .._core.arrays import Floats, Integers
from .sampling import Batch

class Loss:
    agents: int
    dim: int
    compact_dim: int
    evaluations: int
    def add_weighted(self, out: Floats, z: Floats, batch: Batch, weights: Floats) -> None: ...
    def get_ready(self) -> None: ...
    def add_gradient(self, out: Floats, z: Floats, batch: Batch, weight: float = 1) -> None: ...

class PythonLoss(Loss):
    def __init__(
        self,
        agents: int,
        dim: int,
        add_mean: Callable[[int, Floats, Integers, float, Floats], None],
    ) -> None: ...
