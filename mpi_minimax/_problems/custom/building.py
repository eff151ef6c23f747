"""From a user's function to a problem, and to the scores of new rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.arrays import Floats
from ..._core.errors import option
from ..._core.notes import warn
from ..._core.plugins import hold, holding, invalid, load
from ..._data.recipe import Recipe
from ..._io.rows import Rows
from ..base import Factory, Problem, ProblemSetting, ProblemSpec, StoredSolution
from .frozen import frozen_in
from .functions import AgentFactory, Team
from .learning import Learning
from .problem import Custom

_STAND_IN_ROWS = 100


def assemble(
    setting: ProblemSetting,
    spec: ProblemSpec,
    function: Callable[..., Any],
    name: str,
    options: Mapping[str, Any],
) -> Problem:
    """From a function that describes one agent. All ranks call this together."""
    data = setting.data
    factory = AgentFactory(
        function,
        name,
        options,
        setting.seed,
        setting.total_agents,
        float((data.positives / data.rows).mean()) if data and data.classifies else None,
        setting.dtype,
        classes=data.classes if data else None,
        shape=data.shape if data else None,
    )
    sets = {"train": data.train, **data.held_out} if data else {}
    with setting.gate.together():
        agents = [
            factory.make(index, {which: shards.of_agent(local) for which, shards in sets.items()})
            for local, index in enumerate(setting.agents)
        ]
    return (Learning if agents[0].learner else Custom)(setting, spec, Team(name, agents))


def scorer_of(
    factory: Factory, options: Mapping[str, Any], solution: StoredSolution
) -> Callable[[Rows], Floats]:
    with holding():
        reference = factory if isinstance(factory, str) else hold(factory.__name__, factory)
        function, checksum = load(option("--factory"), reference, "function")
    if checksum != solution.checksum:
        text = f"{reference} is not the very code that {solution.source} was trained with."
        warn("code-changed", text)
    recipe = Recipe.from_record(solution.data)
    made = AgentFactory(
        function,
        Path(reference).name,
        options,
        solution.seed,
        solution.agents,
        positive_share=0.5 if recipe.labels.classifies else None,
        dtype=solution.x.dtype,
        classes=tuple(recipe.labels.class_labels().tolist()) or None,
        shape=recipe.shape,
    )
    return partial(_score_new_rows, made, solution)


def _score_new_rows(factory: AgentFactory, solution: StoredSolution, rows: Rows) -> Floats:
    """The training rows are gone, so the factory is given stand-ins, which must not matter."""
    name, x = factory.name, solution.x
    labels = np.resize([1.0, -1.0], _STAND_IN_ROWS)
    if factory.positive_share is None:
        labels = np.arange(float(_STAND_IN_ROWS)) % len(factory.classes or (0, 1))

    def scores(stand_in: Rows) -> Floats:
        agent = factory.make(0, {"train": (stand_in, labels.copy())})
        if agent.local.score is None:
            raise invalid(
                f"{name} gives no score, so it cannot predict.",
                "Add one and rerun. A module has one if it gives one number a row, or one for each "
                "class with data.target: classes.",
            )
        if agent.dim_x != len(x):
            raise invalid(f"{name} gives an x of {agent.dim_x}, but the model's has {len(x)}.")
        if agent.learner:
            buffers = solution.model.get("buffers", {})
            agent.learner.restore(buffers, frozen_in(solution.data), solution.source)
        return agent.scores(x, rows)

    some = rows.take(np.arange(_STAND_IN_ROWS) % len(rows))
    others = replace(some, values=2 * some.values + 1)
    first, second = scores(some), scores(others)
    if not np.allclose(first, second, equal_nan=True):
        raise invalid(
            f"the score of {name} depends on agent.features, which a result does not keep.",
            "Make it a function of x and the rows that it is passed; data.prepare can scale them.",
        )
    return first
