"""A result in a few lines, or as JSON."""

import json
import math
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np

from .._core.costs import COSTS
from .._core.limits import size_text
from .layout import is_held
from .reader import Result
from .remarks import label_in_words, remarks


def summary_text(result: Result, with_details: bool = True) -> str:
    final, lines = result.final, [f"{result.path}: {_headline(result)}"]
    rows = _details(result) if with_details else {}
    if label := label_in_words(result):
        rows["label"] = label
    rows |= {name: f"{value:.6g}" for name, value in final.items() if name not in ("round", *COSTS)}
    if with_details:
        rows |= _by_agent(result)
    rows["cost"] = (
        f"{final['samples']:,.0f} samples an agent, {final['exchanges']:,} exchanges, "
        f"{size_text(final['bytes'])}, {final['seconds']:.3g} s"
    )
    if "link_seconds" in final:
        rows["cost"] += f", {final['link_seconds']:.3g} s on the links"
    if final["round"] != result.rounds_done:
        rows["measured at"] = f"round {final['round']}"
    for phase, seconds in result.timing.items() if with_details else ():
        rows[f"time, {phase}"] = "{slowest:.3g} s on the slowest rank, mean {mean:.3g} s".format(
            **seconds
        )
    if with_details and "slowest_rank" in result.attributes:
        name, ratio = (result.attributes[f"slowest_rank_{key}"] for key in ("name", "ratio"))
        rows["slowest"] = f"{name}, which computed {ratio:.3g} times as long as the mean rank"
    width = max(map(len, rows))
    lines += [f"  {name:{width}}  {text}" for name, text in rows.items()]
    return "\n".join([*lines, *remarks(result), *_on_parts(result)])


def summary_json(result: Result) -> str:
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
        "remarks": list(remarks(result)),
        "timing": result.timing,
        "slowest_rank": result.attributes.get("slowest_rank"),
        "checkpoint_age_seconds": _age(result),
        "spec": result.spec,
    }
    return json.dumps(values, indent=2, default=str)


def _headline(result: Result) -> str:
    round = f"round {result.rounds_done} of {result.spec['rounds']}"
    if result.status == "running" and not is_held(result._layout):
        return f"unfinished at {round}, and no process is running it"
    return f"{result.status} {'after' if result.status == 'diverged' else 'at'} {round}"


def _details(result: Result) -> dict[str, str]:
    algorithm, network = result.spec["algorithm"], result.spec["network"]
    parts = f"{algorithm['estimator']} + {algorithm['strategy']}"
    source = result.spec.get("data", {}).get("train")
    if isinstance(source, list | dict):
        source = f"{len(source)} sites"
    # The first release stored no description.
    graph = result.network.get("description") or next(
        network[key] for key in ("topology", "edges", "matrix") if key in network
    )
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
    """The range of each metric that is kept for each agent, when it was last measured."""
    names = [name for name in result._empty if name.startswith("by_agent/")]
    names = [name for name in names if name != "by_agent/round"]
    last = result._read(names, np.array([result._rows["metrics"] - 1])) if names else []
    return {
        name.partition("/")[2]: f"{np.fmin.reduce(row):.6g} to {np.fmax.reduce(row):.6g} by agent"
        for name, (row,) in zip(names, last, strict=True)
    }


def _on_parts(result: Result) -> Iterator[str]:
    if result.status == "stopped" and result._layout.checkpoint.exists():
        yield (
            f"Its rounds stay in {result._layout.parts.name} until it finishes, so keep them "
            f"together. To end it here as one file: --resume --set rounds={result.rounds_done}."
        )


def _age(result: Result) -> float | None:
    """Of the last checkpoint, in seconds. The first release stored no time."""
    saved_at = result.attributes.get("saved_at")
    return max(0, time.time() - datetime.fromisoformat(saved_at).timestamp()) if saved_at else None


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
