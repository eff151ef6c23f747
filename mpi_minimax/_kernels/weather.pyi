from .._core.arrays import Array, Floats

class Weather:
    pull: Floats
    push: Floats
    given_away: Floats
    surplus: Floats
    up: Array
    used: int
    def __init__(self, around: object, key: int, link_loss: float, message_loss: float) -> None: ...
    def advance(self, turn: int) -> int: ...

def key_of(key: int, first: int, second: int) -> int: ...
