"""From a user's function to a problem, and to the scores of new rows."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..._core.arrays import Array, Floats, Integers, Precision
from ..._core.errors import InputError, option
from ..._core.notes import warn
from ..._core.plugins import hold, holding, invalid, load, users_code
from ..._core.random import Stream
from ..._data.recipe import Recipe
from ..._io.rows import Rows
from ..base import Factory, Problem, ProblemSetting, ProblemSpec, StoredSolution
from ..interface import Agent, LocalProblem
from ..neural.frozen import frozen_in
from .functions import AgentFunctions, Sets, Team
from .learning import Learning
from .problem import Custom

_STAND_IN_ROWS = 100


class _AgentFactory(Struct, frozen=True):
    """The user's function, with all that it is told of every agent alike."""

    function: Callable[..., Any]
    name: str
    options: Mapping[str, Any]
    seed: int
    agents: int
    positive_share: float | None
    dtype: Precision
    classes: tuple[Any, ...] | None
    shape: tuple[int, ...] | None

    def make(self, index: int, sets: Sets) -> AgentFunctions:
        features, labels = sets.get("train", (None, None))
        agent = Agent(
            index=index,
            count=self.agents,
            rng=np.random.default_rng(Stream.AGENT.seeds(self.seed, index)),
            shared_rng=np.random.default_rng(Stream.PROBLEM.seeds(self.seed)),
            features=features,
            labels=labels,
            seed=self.seed,
            positive_share=self.positive_share,
            classes=self.classes,
            shape=self.shape,
        )
        signature = inspect.signature(self.function)
        try:
            signature.bind(agent, **self.options)
        except TypeError as error:
            fact = f"problem.options do not fit {self.name}{signature}: {error}."
            raise InputError(fact, code="key-conflict") from None
        with users_code(f"{self.name}, for agent {index},"):
            local = self.function(agent, **self.options)
        if not isinstance(local, LocalProblem):
            raise invalid(f"{self.name} must return a LocalProblem, not {type(local).__name__}.")
        return AgentFunctions(local, self.name, agent, sets, self.dtype)


def assemble(
    setting: ProblemSetting,
    spec: ProblemSpec,
    function: Callable[..., Any],
    name: str,
    options: Mapping[str, Any],
) -> Problem:
    """From a function that describes one agent. All ranks call this together."""
    data = setting.data
    factory = _AgentFactory(
        function,
        name,
        options,
        setting.seed,
        setting.total_agents,
        _positive_share(data.positives, data.rows) if data and data.classifies else None,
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
    recipe, data = Recipe.from_record(solution.data), solution.data
    made = _AgentFactory(
        function,
        Path(reference).name,
        options,
        solution.seed,
        solution.agents,
        _positive_share(data["positives"], data["rows"]) if recipe.labels.classifies else None,
        dtype=solution.x.dtype,
        classes=tuple(recipe.labels.class_labels().tolist()) or None,
        shape=recipe.shape,
    )
    return partial(_score_new_rows, made, solution)


def _positive_share(positives: Array, rows: Integers) -> float:
    return float((positives / rows).mean())


def _score_new_rows(factory: _AgentFactory, solution: StoredSolution, rows: Rows) -> Floats:
    """The training rows are gone, so the factory is given stand-ins, which must not matter."""
    name, x = factory.name, solution.x

    def scores(features: Rows, labels: Floats) -> Floats:
        agent = factory.make(0, {"train": (features, labels)})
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

    if factory.positive_share is None:
        kinds = np.arange(len(factory.classes or (0, 1)), dtype=float)
    else:
        kinds = np.array([1.0, -1.0])
    even, skewed = (np.resize(x, _STAND_IN_ROWS) for x in (kinds, np.append(kinds, kinds[0])))
    some = rows.take(np.arange(_STAND_IN_ROWS) % len(rows))
    others = replace(some, values=2 * some.values + 1)
    first, second = scores(some, even), scores(others, skewed)
    if not np.allclose(first, second, equal_nan=True):
        raise invalid(
            f"the score of {name} depends on agent.features or agent.labels, which a result does "
            "not keep.",
            "Make it a function of x and the rows that it is passed; data.prepare can scale them.",
        )
    return first
