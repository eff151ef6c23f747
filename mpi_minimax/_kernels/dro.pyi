from .._core.arrays import Floats, Integers
from .._io.rows import Rows
from .loss import Loss

class LogisticRows:
    def __init__(
        self, rows: Rows, labels: Floats, first_row: Integers, intercept: bool
    ) -> None: ...
    def sums(
        self,
        points: Floats,
        gradients: bool,
        weights: Floats | None = None,
        losses: Floats | None = None,
    ) -> Floats: ...

class DroLoss(Loss):
    def __init__(
        self, data: LogisticRows, dim: int, first_group: Integers, shares: Floats, by_rows: bool
    ) -> None: ...
