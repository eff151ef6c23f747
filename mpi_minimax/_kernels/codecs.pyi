from collections.abc import Callable

from .._core.arrays import Array, Floats, Integers

class Codec:
    width: int
    size: int
    def __init__(self, width: int, itemsize: int) -> None: ...

class Quantizer(Codec):
    def __init__(self, width: int, itemsize: int, bits: int) -> None: ...

class Largest(Codec):
    def __init__(self, width: int, itemsize: int, kept: int) -> None: ...

class Sampled(Codec):
    def __init__(self, width: int, itemsize: int, kept: int) -> None: ...

class Called(Codec):
    def __init__(
        self,
        width: int,
        itemsize: int,
        size: int,
        to_bytes: Callable[[Floats, int], bytes],
        to_row: Callable[[bytes, int], Floats],
    ) -> None: ...

class Joined(Codec):
    def __init__(self, head: Codec, tail: Codec) -> None: ...

class Copies:
    def __init__(
        self,
        codec: Codec,
        copies: Floats,
        agents: Integers,
        own: int,
        packed: Array,
        offset: int,
        sent: Integers,
        outbox: Array,
    ) -> None: ...
    def encode(self, values: Floats, key: int) -> None: ...
    def decode(self, key: int) -> None: ...
