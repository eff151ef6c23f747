"""Made-up raw tables, and the ways that tests of them run the product."""

import numpy as np
import pandas as pd
from support import QUIET, Notes, plan_of, solve


def clinic(count=300, seed=0):
    """With an id, a date, text, a flag, gaps, and columns of very different sizes."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "patient": [f"{seed}{number:04d}-x" for number in range(count)],
            "seen": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(random.integers(700, size=count), "D"),
            "pressure": random.normal(1000, 5, count).round(1),
            "ward": random.choice(["east", "north", "west"], count),
            "smoker": random.choice(["No", "Yes"], count),
            "dose": random.normal(0, 1e-3, count).round(7),
        }
    )
    risk = (table.pressure - 1000) / 4 + 900 * table.dose + 1.5 * (table.ward == "west")
    table["ill"] = (risk + random.logistic(size=count) > 1.5).astype(int)
    table.loc[random.choice(count, count // 10, replace=False), "dose"] = np.nan
    return table


def saved(table, path, **options):
    table.to_csv(path, index=False, **options)
    return str(path)


def spec_of(train, agents=2, sections=None, **data):
    base = {"rounds": 200, "network": {"agents": agents}, "output": QUIET}
    return base | {"data": {"train": train, **data}} | (sections or {})


def loaded(train, agents=2, sections=None, **data):
    """The data as a run would get it, and the notes."""
    with Notes() as notes:
        return plan_of(spec_of(train, agents, sections, **data)).data, notes


def trained(folder, train, agents=2, sections=None, **data):
    return solve(spec_of(train, agents, sections, **data), folder / "run.h5", force=True)


def fitted(train, agents=2, sections=None, **data):
    """In memory."""
    return solve(spec_of(train, agents, sections, **data))


def dense(shards):
    return shards.rows.matrix().toarray()
