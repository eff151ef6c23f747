"""What a run's last numbers show, but not at a glance: the notes that follow from them."""

import math
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np

from .._core.arrays import auc_error_by_chance
from .._core.errors import counted, listed, option
from .._core.notes import Note
from .._data.labels import LabelRule
from .._problems.base import UNSTABLE_RISE
from .layout import Layout, is_held
from .record import Record, metric_columns, trend_of

_FALL = 0.5  # of an error. Stationarity is the square of one
_LATE = 0.75  # of the rounds
_APART = 0.3  # agents' spread, as a share of their centroid's length
_AGREED = 1e-3  # its square, as a share of the first stationarity: for a solution near zero
_CLEARLY = 1.645  # standard errors, which chance exceeds once in twenty
_WORTH_DOUBLING = 0.005  # a gain in AUC or accuracy, or as a share of the first squared error
_LOOKS, _STEADY = 5, 0.9  # jitter seldom has such a correlation with the logarithm of the round


def conclusions(result: Record) -> list[Note]:
    """They are not stored, so they hold for old results too, and a resume leaves none stale."""
    if result.status == "finished":
        checks = _on_progress, _on_trend, _on_chance, _on_sites
        return [note for check in checks for note in check(result)] if result.rounds_done else []
    if result.status == "stopped":
        return list(_on_sites(result))
    if is_abandoned(result):
        text = "No process holds this run's lock, so it was killed or failed."
        return [Note("run-killed", f"{text} {option('--resume')} continues it.")]
    return []


def is_abandoned(result: Record) -> bool:
    return result.status == "running" and not is_held(Layout.of(result.path))


def blew_up(metrics: Container[str], ends: Callable[[str], Any]) -> bool:
    """Whether a run was on its way to diverging. `ends` gives a metric's first and last value."""

    def rose(metric: str) -> bool:
        first, last = ends(metric)
        return bool(last > UNSTABLE_RISE * first > 0)

    if "stationarity" not in metrics or not rose("stationarity"):
        return False
    if "objective" not in metrics or ends("stationarity_y")[0] or rose("stationarity_x"):
        return True
    # A gradient in y that starts at zero grows as x gets under way, and sets no scale of its own.
    first, last = ends("objective")
    return not abs(last - first) < abs(first)


def is_unstable(result: Record) -> bool:
    first, last = result.initial, result.final
    return result.status == "finished" and blew_up(last, lambda name: (first[name], last[name]))


def label_in_words(result: Record) -> str | None:
    """The labels' column and the positive class, where either has a name."""
    rule, name = LabelRule.from_record(result.data, False), result.data.get("label_name")
    if not name and not any(isinstance(x, str) for x in (*rule.positive, rule.negative)):
        return None
    chosen = "" if "label" in result.spec["data"] else " (data.label is not set)"
    parts = [f"column {name!r}{chosen}"] if name else []
    return "; ".join(parts + [rule.in_words()] * rule.classifies)


def _on_progress(result: Record) -> Iterator[Note]:
    first, last = result.initial["stationarity"], result.final["stationarity"]
    change = f"from {first:.3g} to {last:.3g} in {counted(result.rounds_done, 'round')}"
    if is_unstable(result):
        text = f"Stationarity rose {change}. The steps may be too long, or J not concave in y."
        if ":" in result.spec["algorithm"]["strategy"]:
            text += " In your own rule, check the signs: run.step is already negative in x."
        yield Note("run-unstable", text)
    elif last > _FALL**2 * first > 0:
        went, steps = ("rose", "shorter") if last > first else ("only fell", "longer")
        yield Note("run-stalled", f"Stationarity {went} {change}. Try more, or {steps} steps.")
    elif doubt := _lagging_error(result):
        yield Note("run-stalled", f"Stationarity fell {change}, but {doubt}.")
    spread, solution = result.final["consensus_error"], result.solution
    size = float(solution.x @ solution.x + solution.y @ solution.y)
    if spread > max(_APART**2 * size, _AGREED * first):
        yield Note(
            "agents-disagree",
            f"The agents do not agree: they lie {spread**0.5:.3g} from their centroid, whose own "
            f"length is {size**0.5:.3g}, and the metrics are the centroid's. A shorter step or a "
            "tracking strategy brings them together, provided that the rule mixes z.",
        )


def _lagging_error(result: Record) -> str | None:
    """Gradients are small in a flat valley too, and beside the kink of a maximum over y."""
    first, last = result.initial, result.final
    most = {name: _FALL * first[name] for name in ("duality_gap", "distance") if first.get(name)}
    if "primal_value" in first:
        most["primal_value"] = first["primal_value"] + abs(first["primal_value"]) / 100
    for name in most:
        if last[name] > most[name]:
            return f"{name} went from {first[name]:.3g} to {last[name]:.3g}"
    if "primal_value" in first and "objective" in first:
        left = last["primal_value"] - last["objective"]  # the duality gap is at least this
        if left > most["primal_value"] - last["primal_value"]:
            return f"y could still raise J by {left:.3g}, more than primal_value has fallen"
    # In noise the last value may be a lucky one.
    rounds, levels = metric_columns(result, ["round", "stationarity"])
    highest = levels[rounds >= _LATE * result.rounds_done].max(initial=0)
    if highest > _FALL * first["stationarity"] > 0:
        return f"it was still {highest:.3g} in the last quarter of the run"
    return None


def _on_trend(result: Record) -> Iterator[Note]:
    """A held-out metric that improved all through the run's later part, and still does."""
    done, (name, looks) = result.rounds_done, trend_of(result)
    looks = {at: value for at, value in looks.items() if at < done}
    if len(looks) < _LOOKS or done < result.spec["rounds"]:  # or `stop_at` was met
        return
    round = max(at for at in looks if at < _LATE * done)
    before, last = looks[round], result.final[name]
    unit = -result.initial[name] if name.endswith("mse") else 1
    if not (unit and (last - before) / unit > _WORTH_DOUBLING * math.log2(done / round)):
        return
    values = [value / unit for value in (*looks.values(), last)]
    if np.corrcoef(np.log([*looks, done]), values)[0, 1] > _STEADY:
        remedy = f"continue with {option('--resume')}"
        if "schedule" in result.spec["algorithm"]:  # whose steps may have run out
            remedy = "run again"
        yield Note(
            "run-improving",
            f"{name} was still improving when the run ended: from {before:.4g} at round "
            f"{round:,} to {last:.4g} at {done:,}. Raise rounds, and {remedy}.",
        )


def _on_chance(result: Record) -> Iterator[Note]:
    data, area = result.data, result.final.get("test_auc")
    if area is None or "positives" not in data:
        return
    share, bins = data["positives"].sum() / data["rows"].sum(), result.model.get("test_histogram")
    rows = len(data.get("test_rows", ()))  # none, if the metric is a custom problem's own
    if bins:
        rows = int(bins["positives"].sum() + bins["negatives"].sum())
    if rows and area < 0.5 + _CLEARLY * auc_error_by_chance(rows, rows**2 * share * (1 - share)):
        text = (
            f"on {rows:,} rows, a test AUC of {area:.3f} is no better than chance. "
            "Check data.label, and whether there are enough rows and telling columns."
        )
        if "recipe" not in data:
            text += " Raw columns can start slowly: raise rounds, or set data.prepare: true."
        if "constraint_x" in result.spec["problem"]:
            text += " Or problem.constraint_x may leave the model too little room."
        yield Note("auc-within-chance", text)


def _on_sites(result: Record) -> Iterator[Note]:
    """A site whose AUC is below 0.5, and clearly below that of all test rows."""
    if "site_test_auc_error" not in result.model:
        return
    areas, errors = result.model["site_test_auc"], result.model["site_test_auc_error"]
    usual = max(0.5, result.final["test_auc"])
    from statistics import NormalDist  # which is slow to import, and most runs have no sites

    margin = NormalDist().inv_cdf(1 - 0.05 / len(areas))  # one false alarm in twenty runs
    low = [
        f"{site} ({area:.3f})"
        for site, area, error in zip(result.data["sites"], areas, errors, strict=True)
        if area < min(0.5, usual - margin * error)
    ]
    if low:
        yield Note(
            "site-reversed",
            f"the test AUC is below 0.5 at {listed(low)}, lower than sampling noise "
            "explains. Check whether the labels are reversed there.",
        )
