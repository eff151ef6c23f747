"""What a reader of a result should be told that its numbers do not say at a glance."""

from collections.abc import Iterator

from .lock import is_held
from .reader import Result

_RISE, _FALL = 100, 0.5  # of stationarity, from its first value to its last
_ENOUGH_ROUNDS = 500


def blew_up(first: float, last: float) -> bool:
    """Whether stationarity rose so far that the run was on its way to diverging."""
    return bool(last > _RISE * first > 0)


def remarks(result: Result) -> Iterator[str]:
    if result.status == "running" and not is_held(result._layout):
        yield "No process holds this run's lock, so it was killed or failed. --resume continues it."
    if result.status == "finished":
        yield from _on_target(result)
        yield from _on_progress(result)


def _on_target(result: Result) -> Iterator[str]:
    if target := result.spec.get("stop_at"):
        value = result.final[target["metric"]]
        met = value <= target["below"] if "below" in target else value >= target["above"]
        goal = target.get("below", target.get("above"))
        yield f"{target['metric']} {'reached' if met else 'did not reach'} its target of {goal:g}."


def _on_progress(result: Result) -> Iterator[str]:
    first, last = result._measured(0)["stationarity"], result.final["stationarity"]
    change = f"from {first:.3g} to {last:.3g}"
    if blew_up(first, last):
        yield f"Stationarity rose {change}. The steps may be too long, or J not concave in y."
    elif last > _FALL * first > 0 and result.rounds_done >= _ENOUGH_ROUNDS:
        scaling = " Columns of very different sizes, such as an id, need data.scale: max-abs."
        yield f"Stationarity only went {change}." + (scaling if "data" in result.spec else "")
