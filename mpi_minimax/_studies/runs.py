"""`mpi_minimax.load_runs`."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core.errors import InputError
from .files import load_all
from .metrics import Run
from .settings import METHOD, STEP, Labels, Setting, all_keys, group_by_setting, short_name

if TYPE_CHECKING:
    import pandas

Place = str | os.PathLike[str]


def load_runs(
    folder: Place | Iterable[Place], *more: Place | Iterable[Place], curves: bool = False
) -> "pandas.DataFrame":
    """All results in the folders or files: a row for each run, or for each of its measured rounds.

    Any argument may be a list of them.

    The columns are `method`, each key in which the specs differ, `seed`, the steps as `auto`
    resolved them, `status`, `round`, the metrics and the costs, and `file`.
    """
    import pandas

    lists = ([x] if isinstance(x, str | os.PathLike) else x for x in (folder, *more))
    paths = [Path(place) for places in lists for place in places]
    if not paths:
        raise InputError("load_runs was given an empty list. Name a folder or a result.")
    results = load_all(paths, lambda text: warnings.warn(text, stacklevel=5))
    settings = group_by_setting([Run(result) for result in results])
    telling = {METHOD, *Labels(settings).keys}
    keys = [key for key in all_keys(settings) if key in telling or _varies(key, settings)]
    taken = {"status", "file", *(name for result in results for name in result.descriptions)}
    names = {key: short_name(key, [*keys, *taken]) for key in keys}
    parts: list[Any] = []
    for setting in settings:
        for run in setting.runs:
            result = run.result
            before = {name: setting.values.get(key) for key, name in names.items()}
            before["seed"] = run.seed
            for axis in "xy":
                name = names.get(f"{STEP}_{axis}", f"step_{axis}")
                before[name] = result.spec["algorithm"][f"step_{axis}"]
            before["status"], after = run.condition, {"file": str(run.path)}
            if curves:
                measured = result.metrics.reset_index()
                repeated = {name: [value] * len(measured) for name, value in before.items()}
                parts.append(pandas.DataFrame({**repeated, **measured, **after}))
            else:
                parts.append(before | result.final | after)
    return pandas.concat(parts, ignore_index=True) if curves else pandas.DataFrame(parts)


def _varies(key: str, settings: list[Setting]) -> bool:
    return len({repr(one.values[key]) for one in settings if key in one.values}) > 1
