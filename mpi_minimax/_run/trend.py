"""Held-out metrics at a few late rounds, however rare the recorded ones are."""

import math
from collections.abc import Mapping
from typing import Any

from .._core.arrays import Floats
from .._problems import Problem

_PREFIX = "trend/"
_FIRST_ROUND = 16
_SPAN = 6  # the rounds looked at lie in all but the first sixth of a run


class Trend:
    """Two looks for each doubling of the rounds. They are checkpointed beside the counters."""

    def __init__(self, problem: Problem, rounds: int, stored: Mapping[str, Any]) -> None:
        self._held_out = problem.held_out
        grid = (round(2 ** (step / 2)) for step in range(2 * rounds.bit_length()))
        self._rounds = [at for at in grid if at >= max(_FIRST_ROUND, rounds / _SPAN)]
        self.counters = {
            name: value
            for name, value in stored.items()
            if name.startswith(_PREFIX) and int(name.rpartition("/")[2]) in self._rounds
        }

    def next_after(self, round: int) -> float:
        if not self._held_out:
            return math.inf
        return min((at for at in self._rounds if at > round), default=math.inf)

    def look(self, round: int, centroid: Floats) -> None:
        """All ranks call this together."""
        assert self._held_out
        for name, values in self._held_out.measure(centroid).items():
            if values.ndim == 1:
                self.counters[f"{_PREFIX}{name}/{round}"] = values.item()
