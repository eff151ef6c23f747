import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Floats, Integers

class BadToken(Exception): ...

def tokenize(content: bytes) -> tuple[Integers, Floats, Integers, NDArray[np.int32], Floats]: ...
