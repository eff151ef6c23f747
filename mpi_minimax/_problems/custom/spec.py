"""`problem.kind: custom`. Every run imports this, and only such a run the rest."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from ..._core.arrays import Floats
from ..._core.errors import InputError, option
from ..._core.keys import Text
from ..._core.plugins import load
from ..._io.rows import Rows
from ..base import PROBLEMS, Factory, Problem, ProblemSetting, ProblemSpec, StoredSolution

Options = Annotated[dict[str, Any], Meta(description="`key: value` lines")]


@PROBLEMS.register("custom")
class CustomSpec(ProblemSpec, frozen=True):
    data_use = "optional"
    has_float32 = takes_many_classes = True

    factory: Text
    options: Options = field(default_factory=dict)

    def build(self, setting: ProblemSetting) -> Problem:
        from .building import assemble

        with setting.gate.together():
            function, checksum = load("problem.factory", self.factory, "function")
        problem = assemble(setting, self, function, Path(self.factory).name, self.options)
        problem.checksum = checksum
        return problem

    def scorer(self, solution: StoredSolution, factory: Factory | None) -> Callable[[Rows], Floats]:
        from .building import scorer_of

        if factory is None:
            raise InputError(
                f"{solution.source} solves a custom problem, and a result never runs code by "
                "itself.",
                f"Name its function with {option('--factory')}. It was {self.factory}.",
                code="code-missing",
            )
        return scorer_of(factory, self.options, solution)
