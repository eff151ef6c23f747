"""Scoring new rows with a custom problem's own `score`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.arrays import Floats
from ..._core.errors import InputError
from ..._data.distribute import Data
from ..._data.shards import Shards
from ..._io.rows import Rows
from ..._parallel.world import World
from ..base import Setting
from .functions import GuardedAgent, call_factory


def custom_scores(
    factory: Callable[..., Any],
    name: str,
    options: Mapping[str, Any],
    seed: int,
    agents: int,
    x: Floats,
    rows: Rows,
) -> Floats:
    """The training rows are gone, so the factory is given stand-ins, which must not matter."""

    def scores(stand_in: Rows) -> Floats:
        count, numbers = np.array([len(stand_in)]), np.arange(len(stand_in))
        train = Shards(stand_in, np.where(numbers % 2, -1.0, 1.0), count, numbers)
        setting = Setting(World(), agents, seed, Data(train, {}, True, count, count // 2, {}))
        local = call_factory(factory, name, options, setting, 0)
        agent = GuardedAgent(local, name, 0, len(stand_in))
        if local.score is None:
            raise InputError(f"{name} gives no score, so it cannot predict. Add one and rerun.")
        if agent.dim_x != len(x):
            raise InputError(f"{name} gives an x of {agent.dim_x}, but the model's has {len(x)}.")
        return agent.scores(x, rows)

    some = rows.take(np.arange(100) % len(rows))
    first, second = scores(some), scores(replace(some, values=2 * some.values + 1))
    if not np.allclose(first, second, equal_nan=True):
        raise InputError(
            f"the score of {name} depends on agent.features, which a result does not keep. Make "
            "it a function of x and the rows that it is passed; data.prepare can scale them."
        )
    return first
