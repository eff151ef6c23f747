"""`problem.model`: `auc` and `dro` with a small network in place of the linear score."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from msgspec import Meta

from .._core.arrays import Floats, Precision
from .._core.errors import InputError
from .._core.keys import Auto, NonNegative, Part, Registry, Section
from .._data.recipe import Recipe
from .._io.rows import Rows
from .base import Factory, Problem, ProblemSetting, ProblemSpec, StoredSolution
from .linear import refuse_factory

if TYPE_CHECKING:
    from .interface import Agent, LocalProblem

Widths = Annotated[
    list[Annotated[int, Meta(ge=1, le=10_000)]],
    Meta(min_length=1, max_length=20, description="a list of 1 to 20 widths from 1 to 10,000"),
]
Ridge = Annotated[
    Annotated[float, Meta(ge=0, le=1e100)] | Auto, Meta(description="a number, 0 or more, or auto")
]
_VALUES_AT_ONCE = 2**18  # of a layer's inputs, in predicting


class Layers(Part, frozen=True):
    hidden: Widths


class PerceptronSpec(ProblemSpec, frozen=True, kw_only=True):
    """Linear layers with ReLU between them. x holds each one's weights and then its biases."""

    data_use = "always"
    needs_classes = has_float32 = True

    model: Layers
    ridge: Ridge = "auto"

    @classmethod
    def parse(cls, section: Section) -> Self:
        layers = section.section("model", meant=lambda _: "{hidden: [64]}").only(Layers)
        section.default(model=layers.settings())
        return super().parse(section)

    @classmethod
    def set_defaults(cls, data: Section, algorithm: Section, output: Section) -> None:
        data.default(prepare=True)
        output.default(iterates_every="auto", metrics_every="auto")  # each is a pass over all rows
        if not any(key in algorithm for key in ("method", "estimator", "strategy")):
            algorithm.default(method="d-adam")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"model": self.model.settings()}

    def build(self, setting: ProblemSetting) -> Problem:
        from .custom.building import assemble

        with setting.gate.together():
            if not find_spec("torch"):
                raise InputError(
                    "problem.model needs PyTorch.",
                    "Install it with pip install 'mpi-minimax[torch]'.",
                    code="extra-missing",
                )
        # As a standard normal prior on each weight would, so a small table is held back most.
        ridge = 1 / int(setting.given_data.rows.sum()) if self.ridge == "auto" else self.ridge
        describe = partial(self._describe, ridge, setting.dtype)
        return assemble(setting, self, describe, "problem.model", {})

    def scorer(self, solution: StoredSolution, factory: Factory | None) -> Callable[[Rows], Floats]:
        """In NumPy, so that predicting needs no PyTorch."""
        refuse_factory(solution, factory, self.name)
        layers, rest = [], solution.x.astype(np.float64)
        classes = Recipe.from_record(solution.data).labels.classes
        for inputs, outputs in self._shapes(solution.features, len(classes or ())):
            weights, biases, rest = np.split(rest, [inputs * outputs, (inputs + 1) * outputs])
            layers.append((weights.reshape(outputs, inputs).T, biases))
        return partial(_forward, layers)

    def _shapes(self, features: int, classes: int) -> list[tuple[int, int]]:
        return list(pairwise([features, *self.model.hidden, classes or 1]))

    def _describe(self, ridge: float, dtype: Precision, agent: "Agent") -> "LocalProblem":
        import torch

        from .interface import held_features
        from .neural import objectives

        def network() -> Any:
            layers = []
            for shape in self._shapes(held_features(agent).width, len(agent.classes or ())):
                layers += [torch.nn.Linear(*shape), torch.nn.ReLU()]
            return torch.nn.Sequential(*layers[:-1]).to(getattr(torch, dtype.name))

        if isinstance(self, DroPerceptronSpec):
            return objectives.dro(agent, network, rho=self.rho, ridge=ridge)
        return objectives.auc(agent, network, ridge=ridge)


PERCEPTRONS = Registry[PerceptronSpec]()


@PERCEPTRONS.register("auc")
class AucPerceptronSpec(PerceptronSpec, frozen=True, kw_only=True):
    pass


@PERCEPTRONS.register("dro")
class DroPerceptronSpec(PerceptronSpec, frozen=True, kw_only=True):
    takes_many_classes = True

    rho: NonNegative = 1.0


def _forward(layers: list[tuple[Floats, Floats]], rows: Rows) -> Floats:
    step, blocks = max(1, _VALUES_AT_ONCE // max(len(weights) for weights, _ in layers)), []
    for first in range(0, len(rows), step):
        values = rows.between(first, min(first + step, len(rows))).cells()
        for weights, biases in layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        blocks.append(values @ layers[-1][0] + layers[-1][1])
    scores = np.concatenate(blocks)
    return scores[:, 0] if scores.shape[1] == 1 else scores
