"""What a reader of a result should be told that its numbers do not say at a glance."""

from collections.abc import Callable, Container, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from .._core.arrays import auc_error_by_chance
from .._core.errors import listed
from .._data.labels import LabelRule
from .layout import is_held
from .reader import Result

_RISE, _FALL = 100, 0.5  # of stationarity, from its first value to its last
_ENOUGH_ROUNDS = 500
_APART = 0.3  # agents' spread, as a share of their centroid's length
_AGREED = 1e-3  # its square, as a share of the first stationarity: for a solution near zero
_LISTED_SITES = 12
_FALSE_ALARMS = 0.05  # at any site, and less if the model is better than guessing


def blew_up(metrics: Container[str], ends: Callable[[str], Any]) -> bool:
    """Whether a run was on its way to diverging. `ends` gives a metric's first and last value."""

    def rose(metric: str) -> bool:
        first, last = ends(metric)
        return bool(last > _RISE * first > 0)

    if "stationarity" not in metrics or not rose("stationarity"):
        return False
    if "objective" not in metrics or ends("stationarity_y")[0] or rose("stationarity_x"):
        return True
    # A gradient in y that starts at zero grows as x gets under way, and sets no scale of its own.
    first, last = ends("objective")
    return not abs(last - first) < abs(first)


def has_stalled(first: float, last: float, rounds: int) -> bool:
    """From the first and last stationarity."""
    return bool(last > _FALL * first > 0) and rounds >= _ENOUGH_ROUNDS


def is_unstable(result: Result) -> bool:
    first, last = result._measured(0), result.final
    return result.status == "finished" and blew_up(last, lambda name: (first[name], last[name]))


def label_in_words(result: Result) -> str | None:
    """The labels' column and the positive class, where either has a name."""
    rule, name = LabelRule.from_record(result.data, False), result.data.get("label_name")
    if not name and not any(isinstance(x, str) for x in (*rule.positive, rule.negative)):
        return None
    chosen = "" if "label" in result.spec["data"] else " (data.label is not set)"
    parts = [f"column {name!r}{chosen}"] if name else []
    return "; ".join(parts + [rule.in_words()] * rule.classifies)


def remarks(result: Result) -> Iterator[str]:
    if result.status == "running" and not is_held(result._layout):
        yield "No process holds this run's lock, so it was killed or failed. --resume continues it."
    if result.status == "finished":
        yield from _on_target(result)
        yield from _on_progress(result)
        yield from _on_chance(result)
    yield from _on_sites(result)
    yield from (f"Note: {warning}" for warning in result.data.get("warnings", ()))


def _on_target(result: Result) -> Iterator[str]:
    if target := result.spec.get("stop_at"):
        value = result.final[target["metric"]]
        met = value <= target["below"] if "below" in target else value >= target["above"]
        goal = target.get("below", target.get("above"))
        yield f"{target['metric']} {'reached' if met else 'did not reach'} its target of {goal:g}."


def _on_progress(result: Result) -> Iterator[str]:
    first, last = result._measured(0)["stationarity"], result.final["stationarity"]
    change = f"from {first:.3g} to {last:.3g}"
    if is_unstable(result):
        yield f"Stationarity rose {change}. The steps may be too long, or J not concave in y." + (
            " In your own rule, check the signs: run.step is already negative in x."
            if ":" in result.spec["algorithm"]["strategy"]
            else ""
        )
    elif has_stalled(first, last, result.rounds_done):
        yield f"Stationarity only went {change}."
    spread, solution = result.final["consensus_error"], result.solution
    size = float(solution.x @ solution.x + solution.y @ solution.y)
    if result.rounds_done >= _ENOUGH_ROUNDS and spread > max(_APART**2 * size, _AGREED * first):
        yield (
            f"The agents do not agree: they lie {spread**0.5:.3g} from their centroid, whose own "
            f"length is {size**0.5:.3g}, and the metrics are the centroid's. A shorter step or a "
            "tracking strategy brings them together, provided that the rule mixes z."
        )


def _on_chance(result: Result) -> Iterator[str]:
    data, area = result.data, result.final.get("test_auc")
    if area is None or "recipe" not in data:
        return
    rows, share = len(data["test_rows"]), data["positives"].sum() / data["rows"].sum()
    error = auc_error_by_chance(rows, rows**2 * share * (1 - share))
    if area < 0.5 + NormalDist().inv_cdf(1 - _FALSE_ALARMS) * error:
        yield (
            f"Note: on {rows:,} rows, a test AUC of {area:.3f} is within chance. "
            "Check data.label, and whether there are enough rows and telling columns."
        )


def _on_sites(result: Result) -> Iterator[str]:
    if "site_test_auc" not in result.model:
        return
    sites = dict(zip(result.data["sites"], result.model["site_test_auc"], strict=True))
    shown, which = list(sites), "Test AUC by site"
    if len(sites) > _LISTED_SITES:
        shown = sorted((site for site in sites if sites[site] >= 0), key=sites.__getitem__)
        shown, which = shown[:_LISTED_SITES], f"Lowest test AUCs of the {len(sites):,} sites"
    values = (f"{x} {sites[x]:.3f}" if sites[x] >= 0 else f"{x} (one class only)" for x in shown)
    yield f"{which}: {', '.join(values) or 'none has both classes'}."
    if low := [f"{site} ({sites[site]:.3f})" for site in _reversed_sites(result)]:
        yield (
            f"Note: the test AUC is below 0.5 at {listed(low)}, lower than sampling noise "
            "explains. Check whether the labels are reversed there."
        )


def _reversed_sites(result: Result) -> list[str]:
    """Below 0.5, and clearly below that or the other sites: a few rows seldom show the first."""
    if "site_test_auc_error" not in result.model:
        return []
    areas = result.model["site_test_auc"]
    weights = np.nan_to_num(result.model["site_test_auc_error"] ** -2.0)
    sums, rest = np.nan_to_num(weights * areas), weights.sum() - weights
    limit = NormalDist().inv_cdf(_FALSE_ALARMS / len(areas))
    with np.errstate(all="ignore"):  # a site with one class has no AUC, and so is never low
        below_others = (areas - (sums.sum() - sums) / rest) / np.sqrt(1 / weights + 1 / rest)
        low = np.fmin(below_others, (areas - 0.5) * np.sqrt(weights)) < limit
    return [result.data["sites"][at] for at in np.flatnonzero(low & (areas < 0.5))]
