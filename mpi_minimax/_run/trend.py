"""The main held-out metric at a few late rounds, however rare the recorded ones are."""

import math
from collections.abc import Mapping
from typing import Any

from .recorder import Recorder

_PREFIX = "trend/"
_HELD_OUT = [
    metric.format(rows)
    for rows in ("test", "validation")
    for metric in ("{}_auc", "within_site_{}_auc", "{}_accuracy", "{}_mse")
]
_FIRST_ROUND = 16
_SPAN = 6  # the rounds looked at lie in all but the first sixth of a run


class Trend:
    """Two looks for each doubling of the rounds. They are checkpointed beside the counters."""

    def __init__(self, recorder: Recorder, rounds: int, stored: Mapping[str, Any]) -> None:
        self._recorder = recorder
        self._name = next((name for name in _HELD_OUT if name in recorder.latest), None)
        grid = (round(2 ** (step / 2)) for step in range(2 * rounds.bit_length()))
        self._rounds = [at for at in grid if at >= max(_FIRST_ROUND, rounds / _SPAN)]
        self.counters = {
            name: value
            for name, value in stored.items()
            if name.startswith(_PREFIX) and int(name.rpartition("/")[2]) in self._rounds
        }

    def next_after(self, round: int) -> float:
        if not self._name:
            return math.inf
        return min((at for at in self._rounds if at > round), default=math.inf)

    def look(self) -> None:
        """At the last round. All ranks call this together."""
        metrics = self._recorder.measure_last()
        assert self._name
        self.counters[f"{_PREFIX}{self._name}/{metrics['round']}"] = metrics[self._name]
