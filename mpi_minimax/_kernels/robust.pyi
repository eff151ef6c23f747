from .._core.arrays import Floats, Integers
from .._io.rows import Rows
from .loss import Loss

class RobustLoss(Loss):
    def __init__(
        self, rows: Rows, targets: Floats, first_row: Integers, concavity: float
    ) -> None: ...
    def evaluate(self, points: Floats) -> Floats: ...
