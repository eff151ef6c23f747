"""Results as tables, for `table` and `load_runs`: a row for each setting, run or measured round."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.errors import InputError
from .files import results_among
from .markup import Cell, Spread, Tabular, as_csv
from .metrics import COSTS, History, headlines
from .selection import Selection
from .settings import METHOD, STEP, Labels, Setting, all_keys, group_by_setting, short_name, varies

if TYPE_CHECKING:
    import pandas

Place = str | os.PathLike[str]


def by_setting(selection: Selection) -> Tabular:
    metrics = _metrics(selection)
    rows = []
    for setting, row in _named(selection, [*metrics, "seeds", "status"]):
        row["seeds"] = len(setting.runs)
        for name, metric in metrics.items():
            row[name] = Spread.of(setting.outcome(metric, selection.target))
        rows.append(row | {"status": _status(setting, selection)})
    return Tabular.of(rows)


def by_run(selection: Selection) -> Tabular:
    metrics = _metrics(selection)
    rows = []
    for setting, names in _named(selection, [*metrics, "status", "file"]):
        for run in setting.runs:
            alone, row = Setting(setting.values, [run]), names | {"seed": run.seed}
            for name, metric in metrics.items():
                row[name] = alone.outcome(metric, selection.target).item()
            rows.append(row | {"status": _status(alone, selection), "file": str(run.path)})
    return Tabular.of(rows)


def curves_as_csv(selection: Selection) -> Iterator[str]:
    """A block of rows at a time, as there may be more than memory should hold."""
    selection.require_curves()
    metrics = [name for name in selection.metrics or selection.available if name != "rounds"]
    is_first = True
    for setting, names in _named(selection, [*metrics, "status", "round"]):
        for run in setting.runs:
            leading: dict[str, Cell] = names | {"seed": run.seed, "status": run.condition}
            for block in run.blocks(["rounds", *metrics]):
                repeated = {name: [cell] * len(block[0]) for name, cell in leading.items()}
                measured = dict(zip(["round", *metrics], block, strict=True))
                yield as_csv(Tabular({**repeated, **measured}), with_header=is_first)
                is_first = False


def load_runs(
    folder: Place | Iterable[Place], *more: Place | Iterable[Place], curves: bool = False
) -> "pandas.DataFrame":
    """Reads many results into one table.

    Parameters
    ----------
    folder, *more : path or iterable of paths
        Result files, and folders that stand for the results in them.
    curves : bool, default False
        Give a row for each measured round of each run, not one for each run.

    Returns
    -------
    pandas.DataFrame
        The columns are ``method``, each key in which the specs differ, ``seed``, the steps as
        ``auto`` resolved them, ``status``, ``round``, the metrics and the costs, and ``file``.

    Raises
    ------
    InputError
        If a folder holds no result, or two results have the same spec and seed.

    Examples
    --------
    >>> load_runs("results/a9a").groupby(["method", "step"]).test_auc.mean()  # doctest: +SKIP
    """
    import pandas

    lists = ([x] if isinstance(x, str | os.PathLike) else x for x in (folder, *more))
    runs = list(map(History.of, results_among(Path(x) for places in lists for x in places)))
    if not runs:
        remedy = "Name a folder or a result."
        raise InputError("load_runs was given an empty list.", remedy, code="option-value")
    settings = group_by_setting(runs)
    telling = {METHOD, *Labels(settings).keys}
    keys = [key for key in all_keys(settings) if key in telling or varies(key, settings)]
    taken = {"status", "file", *(name for run in runs for name in run.result.descriptions)}
    names = {key: short_name(key, [*keys, *taken]) for key in keys}
    parts: list[Any] = []
    for setting in settings:
        for run in setting.runs:
            before = {name: setting.values.get(key) for key, name in names.items()}
            before["seed"] = run.seed
            for axis in "xy":
                name = names.get(f"{STEP}_{axis}", f"step_{axis}")
                before[name] = run.result.spec["algorithm"][f"step_{axis}"]
            before["status"], after = run.condition, {"file": str(run.path)}
            if curves:
                measured = run.result.metrics.reset_index()
                repeated = {name: [value] * len(measured) for name, value in before.items()}
                parts.append(pandas.DataFrame({**repeated, **measured, **after}))
            else:
                parts.append(before | run.result.final | after)
    return pandas.concat(parts, ignore_index=True) if curves else pandas.DataFrame(parts)


def _metrics(selection: Selection) -> dict[str, str]:
    """Those to show, by their columns' names."""
    metrics, target = list(selection.metrics or headlines(selection.finals)), selection.target
    link = ["link_seconds"] if "link_seconds" in selection.available else []
    if target and not set(metrics) & set(COSTS):
        metrics += ["rounds", "samples", *link]
    elif selection.budget:  # its cost shows where the values were measured
        metrics += [selection.budget.cost, *([] if selection.metrics else link)]
    return {f"{name}_to_target" if target and name in COSTS else name: name for name in metrics}


def _named(selection: Selection, taken: Sequence[str]) -> Iterator[tuple[Setting, dict[str, Cell]]]:
    """Each setting, with the cells that tell it from the others.

    A key keeps its section where its name is taken: `problem.samples` beside the metric `samples`.
    """
    labels = Labels(selection.everything)
    keys = labels.keys or [METHOD]
    names = {key: key if (name := short_name(key, keys)) in taken else name for key in keys}
    for setting in selection.shown:
        yield setting, {name: labels.value(setting, key) for key, name in names.items()}


def _status(setting: Setting, selection: Selection) -> str:
    remarks = [setting.trouble()]
    if not setting.failures:
        if setting.cut_at is not None:
            remarks.append(f"values at round {setting.cut_at}")
        if selection.target:
            reached = np.isfinite(setting.cost_to(selection.target, "rounds"))
            if not reached.all():
                remarks.append(f"{reached.sum()} of {len(reached)} reached the target")
    return "; ".join(filter(None, remarks)) or "finished"
