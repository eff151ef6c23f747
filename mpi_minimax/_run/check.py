"""What `check` says about a spec."""

from collections.abc import Iterator

import numpy as np

from .._core.arrays import Integers
from .._core.documents import dump_yaml
from .._core.limits import machine_memory, size_text
from .._network.report import describe
from .._parallel.world import World
from .._tuning.theory import proven_bounds, spectral_constants
from .footprint import (
    memory_bytes,
    output_bytes,
    recording_warning,
    require_memory_for,
    table_bytes,
)
from .recorder import DESCRIPTIONS
from .resolve import Note, Plan, make_plan, new_matrix
from .session import require_known_target
from .spec import Spec

_LISTED_AGENTS = 32


def checked_plan(spec: Spec, note: Note) -> Plan:
    """Meets every refusal that the spec alone can cause."""
    with np.errstate(all="ignore"):
        plan = make_plan(spec, World(), lambda spec: new_matrix(spec, note), note)
        require_memory_for(plan, plan.network.agents, 1)
        if spec.stop_at:
            measured = plan.problem.measure(plan.problem.start[None])
            names = ["round", *(name for name in measured if measured[name].ndim == 1)]
            names += [name for name in DESCRIPTIONS if name != "link_seconds" or spec.network.link]
            require_known_target(plan, names)
        if warning := recording_warning(plan):
            note(warning)
    return plan


def report(plan: Plan) -> str:
    """The resolved spec, then facts as YAML comments, so that the whole is a spec again."""
    sections = _network(plan), _samples(plan), _theory(plan), _footprint(plan)
    facts = [line for section in sections for line in ("", *section)]
    if verdict := plan.problem.self_test():
        facts += ["", f"Gradient: {verdict}"]
    return dump_yaml(plan.spec.document()) + "\n".join(f"# {line}".rstrip() for line in facts)


def _network(plan: Plan) -> Iterator[str]:
    assert plan.network.matrix
    sent, mixed = plan.traffic, plan.mixing().spectrum
    return describe(plan.network.matrix, plan.conditions, mixed, sent.exchanges, sent.widths)


def _samples(plan: Plan) -> Iterator[str]:
    problem, data = plan.problem, plan.problem.setting.data
    yield f"Problem: {problem.dim_x:,} coordinates in x, {problem.dim - problem.dim_x:,} in y"
    yield f"  rows per agent: {'a stream' if plan.rows is None else _per_agent(plan.rows)}"
    if data and data.classifies:
        yield f"  positives per agent: {_per_agent(data.positives)}"
        yield f"  positive label: {data.record['positive_label']!r}"
    for name, part in data.held_out.items() if data else ():
        yield f"  {name} rows: {len(part.labels)}"


def _theory(plan: Plan) -> Iterator[str]:
    algorithm, network, curvature = plan.spec.algorithm, plan.network, plan.curvature()
    concavity = f"{curvature.concavity:.4g}" if curvature.concavity else "unknown"
    yield (
        f"Theory: smoothness {curvature.smoothness:.4g}, of single samples "
        f"{curvature.row_smoothness:.4g}; concavity {concavity}"
    )
    if constants := spectral_constants(algorithm.strategy, network.spectrum):
        values = ", ".join(f"{name} {value:.4g}" for name, value in constants._asdict().items())
        yield f"  DAMA's Lemma 7: {values}"
    else:
        yield "  DAMA's Lemma 7 covers ed, extra and atc-gt, on a positive semi-definite W"
    bounds = proven_bounds(algorithm, plan.supply, network.spectrum, curvature)
    if bounds is None or plan.problem.constrained or not plan.spec.network.is_plain:
        yield "  neither paper's step bounds apply to this method, W and problem"
        return
    yield f"  {bounds.source} (sufficient, and far from necessary):"
    for name, (value, most) in bounds.limits.items():
        standing = "within" if value <= most else f"{value / most:.3g} times"
        yield f"    {name} {value:.3g} is {standing} the bound {most:.3g}"


def _footprint(plan: Plan) -> Iterator[str]:
    data, agents = plan.problem.setting.data, plan.network.agents
    sets = [data.train, *data.held_out.values()] if data else []
    held = sum(12 * len(part.rows.values) + 24 * len(part.labels) for part in sets)
    alone = memory_bytes(plan, 1) + held
    yield (
        f"Memory: about {size_text(alone)} in one process"
        + (" (more than this machine has)" if alone > machine_memory() else "")
        + f", or {size_text(memory_bytes(plan, agents) + held / agents)} a rank on {agents:,} ranks"
    )
    if table_bytes(plan):
        yield f"  of which the estimator's table: {size_text(table_bytes(plan))} in all"
    size = size_text(output_bytes(plan, plan.spec.rounds))
    yield f"Output: about {size}, and twice that while it is put together"


def _per_agent(counts: Integers) -> str:
    if len(counts) <= _LISTED_AGENTS:
        return " ".join(map(str, counts))
    return f"{counts.min()} to {counts.max()}, mean {counts.mean():.6g}"
