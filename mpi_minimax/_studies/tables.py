"""The contents of `table`: a row for each setting, each run or each measured round."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._core.arrays import Array
from .comparison import Comparison
from .markup import Cell, Spread, Table
from .metrics import COSTS, headlines
from .settings import METHOD, Labels, Setting


def summary(comparison: Comparison) -> Table:
    labels, (metrics, titles) = Labels(comparison.everything), _columns(comparison)
    rows: list[list[Cell]] = [
        [
            *_identity(labels, setting),
            len(setting.runs),
            *(Spread.of(setting.outcome(metric, comparison.target)) for metric in metrics),
            _status(setting, comparison),
        ]
        for setting in comparison.shown
    ]
    return Table([*_headings(labels, titles), "seeds", *titles, "status"], rows)


def each_run(comparison: Comparison) -> Table:
    labels, (metrics, titles) = Labels(comparison.everything), _columns(comparison)
    rows: list[list[Cell]] = []
    for setting in comparison.shown:
        for run in setting.runs:
            alone = Setting(setting.values, [run])
            values = (alone.outcome(metric, comparison.target).item() for metric in metrics)
            status = _status(alone, comparison)
            rows.append([*_identity(labels, setting), run.seed, *values, status, str(run.path)])
    return Table([*_headings(labels, titles), "seed", *titles, "status", "file"], rows)


def curves(comparison: Comparison) -> tuple[list[str], Iterator[tuple[list[Cell], list[Array]]]]:
    """The header, and blocks of rows: the cells that begin each row, and the other columns."""
    labels = Labels(comparison.everything)
    metrics = [name for name in comparison.metrics or comparison.available if name != "rounds"]
    blocks = (
        ([*_identity(labels, setting), run.seed, run.condition], columns)
        for setting in comparison.shown
        for run in setting.runs
        for columns in run.blocks(["rounds", *metrics])
    )
    return [*_headings(labels, metrics), "seed", "status", "round", *metrics], blocks


def _columns(comparison: Comparison) -> tuple[list[str], list[str]]:
    """The metrics, and their headings."""
    metrics, target = list(comparison.metrics or headlines(comparison.available)), comparison.target
    link = ["link_seconds"] if "link_seconds" in comparison.available else []
    if target and not set(metrics) & set(COSTS):
        metrics += ["rounds", "samples", *link]
    elif comparison.budget:  # its cost shows where the values were measured
        costs = [comparison.budget.cost, *([] if comparison.metrics else link)]
        metrics = list(dict.fromkeys(metrics + costs))
    return metrics, [f"{name}_to_target" if target and name in COSTS else name for name in metrics]


def _headings(labels: Labels, taken: Sequence[str]) -> list[str]:
    """`problem.samples` keeps its section beside the metric `samples`."""
    return [key if labels.name(key) in taken else labels.name(key) for key in _keys(labels)]


def _identity(labels: Labels, setting: Setting) -> list[Cell]:
    return [labels.value(setting, key) for key in _keys(labels)]


def _keys(labels: Labels) -> list[str]:
    return labels.keys or [METHOD]


def _status(setting: Setting, comparison: Comparison) -> str:
    remarks = [setting.trouble()]
    if not setting.failures:
        if setting.cut_at is not None:
            remarks.append(f"values at round {setting.cut_at}")
        if comparison.target:
            reached = np.isfinite(setting.cost_to(comparison.target, "rounds"))
            if not reached.all():
                remarks.append(f"{reached.sum()} of {len(reached)} reached the target")
    return "; ".join(filter(None, remarks)) or "finished"
