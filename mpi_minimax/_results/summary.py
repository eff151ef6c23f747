"""A result in a few lines, or as JSON."""

import logging
import math
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np

from .._core.costs import COSTS
from .._core.limits import size_text
from .._core.notes import Note
from .._core.progress import PHASES
from .._data.privacy import budget_in_words
from .layout import Layout
from .reader import Result
from .record import final_by_agent
from .remarks import conclusions, is_abandoned, label_in_words

_LISTED_SITES = 12


def summary_text(result: Result, with_details: bool = True) -> str:
    """Without details it closes a run, which has just given its other notes."""
    rows = _details(result) if with_details else {}
    if "epsilon" in (privacy := result.spec.get("privacy", {})):
        rows["privacy"] = budget_in_words(privacy)
    if label := label_in_words(result):
        rows["label"] = label
    for name, value in result.final.items():
        if (bounded := name.removesuffix("_bound")) != name and bounded in result.model:
            rows[bounded] += f" ± {value:.6g} at most, from a histogram"
        elif name != "round" and name not in COSTS:
            rows[name] = f"{value:.6g}"
    if with_details:
        rows |= _by_agent(result) | _costs(result) | _times(result)
        notes = _warnings(result)
    else:
        rows |= _costs(result)
        of_data = [note for note in result.notes if note.text in result.data.get("warnings", ())]
        notes = of_data + conclusions(result)
    width = max(map(len, rows))
    table = [f"  {name:{width}}  {text}" for name, text in rows.items()]
    lines = f"{result.path}: {_headline(result)}", *table, *_remarks(result, notes)
    return "\n".join([*lines, *_on_parts(result)])


def summary_json(result: Result) -> str:
    import json

    values: dict[str, Any] = {
        "path": str(result.path),
        "status": result.status,
        "round": result.rounds_done,
        "rounds": result.spec["rounds"],
        "format_version": result.attributes["format_version"],
        "ranks": result.attributes["ranks"],
        "agents": result.spec["network"]["agents"],
        "spectral_gap": result.network["spectral_gap"],
        "recorded_iterates": len(result.x),
        "metrics": {name: v if math.isfinite(v) else None for name, v in result.final.items()},
        "remarks": _remarks(result, _warnings(result)),
        "notes": [{"code": note.code, "text": note.text} for note in result.notes],
        "timing": result.timing,
        "slowest_rank": result.attributes.get("slowest_rank"),
        "checkpoint_age_seconds": _age(result),
        "spec": result.spec,
    }
    return json.dumps(values, indent=2, default=str)


def _headline(result: Result) -> str:
    round = f"round {result.rounds_done} of {result.spec['rounds']}"
    if is_abandoned(result):
        return f"unfinished at {round}, and no process is running it"
    return f"{result.status} {'after' if result.status == 'diverged' else 'at'} {round}"


def _details(result: Result) -> dict[str, str]:
    algorithm, network = result.spec["algorithm"], result.spec["network"]
    parts = f"{algorithm['estimator']} + {algorithm['strategy']}"
    source = result.spec.get("data", {}).get("train")
    if isinstance(source, list | dict):
        source = f"{len(source)} sites"
    graph = result.network["description"]
    details = {
        "method": f"{algorithm['method']} ({parts})" if "method" in algorithm else parts,
        "steps": f"{algorithm['step_x']:g} in x, {algorithm['step_y']:g} in y",
        "problem": result.spec["problem"]["kind"] + (f" on {source}" if source else ""),
        "network": f"{network['agents']} agents, {graph}, spectral gap "
        f"{result.network['spectral_gap']:.3g}",
        "ranks": str(result.attributes["ranks"]),
        "iterates": f"{len(result.x)} rounds recorded",
    }
    if (age := _age(result)) is not None:
        details["last checkpoint"] = f"{_duration(age)} ago, at {result.attributes['saved_at']}"
    return details


def _by_agent(result: Result) -> dict[str, str]:
    return {
        name: f"{np.fmin.reduce(row):.6g} to {np.fmax.reduce(row):.6g} by agent"
        for name, row in final_by_agent(result).items()
    }


def _costs(result: Result) -> dict[str, str]:
    final = result.final
    rows = {
        "cost": f"{final['samples']:,.0f} samples an agent, {final['exchanges']:,} exchanges, "
        f"{size_text(final['bytes'])}, {final['seconds']:.3g} s"
    }
    if "link_seconds" in final:
        rows["cost"] += f", {final['link_seconds']:.3g} s on the links"
    if final["round"] != result.rounds_done:
        rows["measured at"] = f"round {final['round']}"
    return rows


def _times(result: Result) -> dict[str, str]:
    rows = {
        f"time, {phase}": f"{took['slowest']:.3g} s on the slowest rank, mean {took['mean']:.3g} s"
        for phase in PHASES
        if (took := result.timing.get(phase))
    }
    if "slowest_rank" in result.attributes:
        name, ratio = (result.attributes[f"slowest_rank_{key}"] for key in ("name", "ratio"))
        rows["slowest"] = f"{name}, which computed {ratio:.3g} times as long as the mean rank"
    return rows


def _warnings(result: Result) -> list[Note]:
    return [note for note in result.notes if note.level >= logging.WARNING]


def _remarks(result: Result, notes: list[Note]) -> list[str]:
    return [*_on_target(result), *_on_sites(result), *map(str, notes)]


def _on_target(result: Result) -> Iterator[str]:
    if result.status == "finished" and (target := result.spec.get("stop_at")):
        value = result.final[target["metric"]]
        met = value <= target["below"] if "below" in target else value >= target["above"]
        goal = target.get("below", target.get("above"))
        yield f"{target['metric']} {'reached' if met else 'did not reach'} its target of {goal:g}."


def _on_sites(result: Result) -> Iterator[str]:
    if "site_test_auc" not in result.model:
        return
    sites = dict(zip(result.data["sites"], result.model["site_test_auc"], strict=True))
    shown, which = list(sites), "Test AUC by site"
    if len(sites) > _LISTED_SITES:
        shown = sorted((site for site in sites if sites[site] >= 0), key=sites.__getitem__)
        shown, which = shown[:_LISTED_SITES], f"Lowest test AUCs of the {len(sites):,} sites"
    lack = "too few of a class" if "test_auc" in result.model else "one class only"
    values = (f"{x} {sites[x]:.3f}" if sites[x] >= 0 else f"{x} ({lack})" for x in shown)
    yield f"{which}: {', '.join(values) or 'none has both classes'}."


def _on_parts(result: Result) -> Iterator[str]:
    layout = Layout.of(result.path)
    if result.status == "stopped" and layout.checkpoint.exists():
        yield (
            f"Its rounds stay in {layout.parts.name} until it finishes, so keep them together. "
            f"To end it here as one file: --resume --set rounds={result.rounds_done}."
        )


def _age(result: Result) -> float | None:
    """Of the last checkpoint, in seconds, if the result has its time."""
    saved_at = result.attributes["saved_at"]
    return max(0, time.time() - datetime.fromisoformat(saved_at).timestamp()) if saved_at else None


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
