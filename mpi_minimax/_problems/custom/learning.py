"""A custom problem of PyTorch modules, whose buffers are the run's state."""

import math
from typing import Any

import numpy as np

from ..._core.arrays import Floats, offsets
from ..._core.notes import warn
from ..base import Curvature, ProblemSetting, ProblemSpec
from ..neural.frozen import first_difference, frozen_record, require_same_frozen
from .functions import Team
from .problem import Custom


class Learning(Custom):
    """Buffers that training changes are each agent's own, and all other tensors must agree."""

    def __init__(self, setting: ProblemSetting, spec: ProblemSpec, team: Team) -> None:
        super().__init__(setting, spec, team)
        self._by_agent = [agent.learner.buffers for agent in team.agents if agent.learner]
        own = [buffers.frozen() for buffers in self._by_agent]
        self._frozen, *others = self.gate.summaries("fingerprints of frozen weights", own)
        with self.gate.together():
            for index, other in enumerate(others, 1):
                require_same_frozen(self._frozen, other, f"agents 0 and {index} of {team.name}")
        self.record = frozen_record(self._frozen)
        self._first_buffers = np.array([buffers.own for buffers in self._by_agent])
        self.buffers = self._first_buffers.copy()
        for buffers, row in zip(self._by_agent, self.buffers, strict=True):
            buffers.own, buffers.are_held = row, False

    def judge(self, x: Floats, y: Floats) -> dict[str, Any]:
        own = [first_difference(self._frozen, buffers.frozen()) for buffers in self._by_agent]
        if name := next(filter(None, self.gate.summaries("changed tensors", own)), None):
            warn(
                "frozen-differs",
                f"training changed {name}, though its first batch did not, so the result does not "
                "hold it and a resumed run would differ. Keep it in a layer that updates a buffer "
                "with every batch, such as a counter.",
            )
        model = super().judge(x, y)
        if self._judge.has_own_test:  # it would be fitted to the test rows
            model.pop("calibration", None)
        return model

    def restart(self) -> None:
        super().restart()
        self.buffers[:] = self._first_buffers
        self.share_buffers(self.buffers)

    def share_buffers(self, own: Floats) -> dict[str, Floats]:
        if not own.size:
            return {}
        mean, shapes = self.setting.mean("buffers", own[None])[0], self._by_agent[0].shapes
        for buffers in self._by_agent:
            buffers.shared = mean
        pieces = np.split(mean, offsets(list(map(math.prod, shapes.values())))[1:-1])
        return {name: x.reshape(shapes[name]) for name, x in zip(shapes, pieces, strict=True)}

    def self_test(self) -> str:
        return "by automatic differentiation"

    def _curvature(self, roughly: bool) -> Curvature:
        for buffers in self._by_agent:
            buffers.are_held = True
        try:
            return super()._curvature(roughly)
        finally:
            for buffers in self._by_agent:
                buffers.are_held = False
