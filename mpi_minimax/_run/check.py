"""What `check` says about a spec."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.documents import dump_yaml
from .._core.errors import listed
from .._core.limits import machine_memory, size_text
from .._core.notes import collecting
from .._data.privacy import budget_in_words
from .._network.matrix import describe
from .._parallel.world import World
from .._problems.base import Curvature
from .._tuning.theory import proven_bounds, spectral_constants
from .footprint import output_bytes, peak_bytes, require_memory_for, table_bytes
from .overhead import tell_of_heavy_recording
from .recorder import DESCRIPTIONS
from .resolve import resolve
from .resolved import Resolved
from .session import require_known_target, run_in_memory
from .spec import Spec

_LISTED_AGENTS = 32


def check(spec: Spec, world: World | None = None) -> Resolved:
    """Meets every refusal that the spec alone can cause. All ranks call this together."""
    resolved = resolve(spec, world, dry=True)
    problem = resolved.problem
    with resolved.world.together():
        require_memory_for(resolved, spread=True)
    if spec.stop_at:
        with np.errstate(all="ignore"):
            measured = problem.measure(problem.start[None], resolved.algorithm.steps)
        names = ["round", *(name for name in measured if measured[name].ndim == 1)]
        names += [name for name in DESCRIPTIONS if name != "link_seconds" or spec.network.link]
        require_known_target(resolved, names)
    tell_of_heavy_recording(resolved)
    return resolved


def report(resolved: Resolved) -> str:
    """The resolved spec, then facts as YAML comments, so that the whole is a spec again.

    All ranks call this together, and rank 0 gets the text.
    """
    spec, problem, curvature = resolved.spec, resolved.problem, None
    if spec.privacy and spec.privacy.is_differential:  # whose steps follow from the releases
        spec = replace(spec, algorithm=resolved.given.algorithm)
    else:
        curvature = resolved.tuned.curvature or problem.curvature()
    leaving, samples = list(_leaving(resolved)), list(_samples(resolved))
    with resolved.world.together():
        verdict = problem.self_test()
    if not resolved.world.is_root:
        return ""
    theory = list(_theory(resolved, curvature)) if curvature else []
    sections = [list(_network(resolved)), samples, theory, list(_footprint(resolved)), leaving]
    sections.append([f"Gradient: {verdict}"] if verdict else [])
    facts = [line for section in sections if section for line in ("", *section)]
    return dump_yaml(spec.document()) + "\n".join(f"# {line}".rstrip() for line in facts)


def _network(resolved: Resolved) -> Iterator[str]:
    assert resolved.matrix
    sent, mixed = resolved.traffic, resolved.tuned.spectrum
    return describe(resolved.matrix, resolved.conditions, mixed, sent.exchanges, sent.widths)


def _samples(resolved: Resolved) -> Iterator[str]:
    problem, data = resolved.problem, resolved.data
    yield f"Problem: {problem.dim_x:,} coordinates in x, {problem.dim - problem.dim_x:,} in y"
    yield f"  rows per agent: {'a stream' if resolved.rows is None else _per_agent(resolved.rows)}"
    if data and data.classifies:
        if not data.noisy_moments:
            yield f"  positives per agent: {_per_agent(data.positives)}"
        yield f"  positive label: {data.record.get('positive_label')!r}"
    if data and data.classes:
        yield f"  {len(data.classes):,} classes: {listed(list(map(repr, data.classes)), 12)}"
    for name, part in data.held_out.items() if data else ():
        yield f"  {name} rows: {problem.gate.sum('held-out counts', [len(part.labels)])[0]:.0f}"


def _theory(resolved: Resolved, curvature: Curvature) -> Iterator[str]:
    assert resolved.matrix
    algorithm, spectrum = resolved.algorithm, resolved.matrix.spectrum
    concavity = f"{curvature.concavity:.4g}" if curvature.concavity else "unknown"
    yield (
        f"Theory: smoothness {curvature.smoothness:.4g}, of single samples "
        f"{curvature.row_smoothness:.4g}; concavity {concavity}"
    )
    if constants := spectral_constants(algorithm.strategy, spectrum):
        values = ", ".join(f"{name} {value:.4g}" for name, value in constants._asdict().items())
        yield f"  DAMA's Lemma 7: {values}"
    else:
        yield "  DAMA's Lemma 7 covers ed, extra and atc-gt, on a positive semi-definite W"
    bounds = proven_bounds(algorithm, resolved.tuned.data_size, spectrum, curvature)
    if bounds is None or resolved.problem.constrained or not resolved.spec.network.is_plain:
        yield "  neither paper's step bounds apply to this method, W and problem"
        return
    yield f"  {bounds.source} (sufficient, and far from necessary):"
    for name, (value, most) in bounds.limits.items():
        standing = "within" if value <= most else f"{value / most:.3g} times"
        yield f"    {name} {value:.3g} is {standing} the bound {most:.3g}"


def _footprint(resolved: Resolved) -> Iterator[str]:
    agents, alone = resolved.agents, peak_bytes(resolved, 1)[0]
    too_much = " (more than this machine has)" if alone > machine_memory() else ""
    yield f"Memory: about {size_text(alone)} in one process{too_much}"
    fourfold = (4**power for power in range(1, 10) if 4**power < agents)
    for ranks in sorted({*fourfold, resolved.world.size, agents} - {1}):
        yield f"  on {ranks:,} ranks, up to {size_text(peak_bytes(resolved, ranks).max())} each"
    if table_bytes(resolved):
        yield f"  the estimator's table takes {size_text(table_bytes(resolved))} in all"
    size = size_text(output_bytes(resolved, resolved.spec.rounds))
    yield f"Output: about {size}, and twice that while it is put together"


def _leaving(resolved: Resolved) -> Iterator[str]:
    """What the gate sees of a run of one round."""
    if not resolved.problem.gate.counts:
        return
    one_round = replace(resolved.spec, rounds=min(resolved.spec.rounds, 1))
    with collecting(hold=True):
        sent = run_in_memory(replace(resolved, spec=one_round)).sent
    if (promise := resolved.problem.gate.promise) and promise.is_differential:
        yield f"Privacy: {budget_in_words(promise.settings())}"
        yield "  This check spent none of it: it used no cell, so `auto` stays unresolved"
    elif promise:
        yield f"Privacy: {promise.kind}. Nothing below has an entry for each row"
    else:
        yield "Privacy: none. Other ranks can rebuild a site's rows from what is below"
    yield "  What leaves a site, to whom, and the most numbers from one site in a run of one round:"
    most = sent.groupby(["what", "to", "description"], sort=False)["numbers"].max()
    for (what, to, description), numbers in most.items():
        line = f"    {what}, to {to}, {numbers:,}"
        yield f"{line}: {description}" if description else line


def _per_agent(counts: Integers) -> str:
    if len(counts) <= _LISTED_AGENTS:
        return " ".join(map(str, counts))
    return f"{counts.min()} to {counts.max()}, mean {counts.mean():.6g}"
