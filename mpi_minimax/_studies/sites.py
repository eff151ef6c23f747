"""Whether joining paid: each site's test AUC alone, together and pooled."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats
from .._core.errors import InputError
from .._core.notes import collecting, inform, warn
from .._core.plugins import hold, holding
from .._core.progress import Style, phase, showing
from .._data.gate import Gate
from .._data.load import split_sites, training_rows
from .._data.privacy import promise_of
from .._data.recipe import Recipe
from .._data.sites import SiteRows
from .._data.spec import are_several
from .._io.table import Column
from .._parallel.launch import on_terminal
from .._parallel.signals import stop_requested
from .._parallel.world import World
from .._results.model import Model
from .._results.reader import load
from .._run.resolve import resolve
from .._run.session import Outcome, run_in_memory, run_to_file
from .._run.spec import Spec
from .executor import held_notes
from .files import inputs_of, write_whole
from .intervals import auc_interval, gain_interval
from .markup import Cell, Interval, Tabular, as_csv, as_text, printable

_WAYS = ("alone", "together", "pooled")
_JOINT_RESULT = "together.h5"


class SiteOutcome(NamedTuple):
    """All that the table and the figure know of a site. It has no entry for any row.

    Under a promise, the split leaves a site's set with no rows of a class or with enough of them.
    """

    name: str
    estimates: dict[str, Interval]  # the AUC in each way, and the `gain` of together over alone
    train_rows: int
    test_rows: int
    test_positives: int

    @classmethod
    def of(cls, name: str, train_rows: int, labels: Floats, scores: Mapping[str, Floats]) -> Self:
        """From the scores of its test rows, by each model that could be trained."""
        estimates = dict.fromkeys((*_WAYS, "gain"), Interval())
        if len(np.unique(labels)) == 2:
            estimates |= {way: auc_interval(own, labels) for way, own in scores.items()}
            if "alone" in scores:
                estimates["gain"] = gain_interval(scores["together"], scores["alone"], labels)
        return cls(name, estimates, train_rows, len(labels), int((labels > 0).sum()))


class _Joint(NamedTuple):
    """What each site learns of the joint run."""

    model: Model
    recipe: dict[str, Any]  # as in a result's `/data`
    sites: list[str]


def study_sites(spec: Spec, folder: Path, force: bool, world: World) -> str | None:
    """Writes the folder's files, and returns the table as text, or None after a signal.

    All ranks call this together. A site's rows stay on the rank that reads them, which trains
    `alone` and scores each model.
    """
    gate = Gate(world, promise_of(spec.privacy))
    with world.together():
        _require_sites(spec)
    path = folder / _JOINT_RESULT
    style: Style = "none" if not world.is_root else "bar" if on_terminal() else "lines"
    outcome = run_to_file(spec, path, world, style, resume=not force, force=force)
    if outcome.status == "stopped":
        return None
    joint = world.on_root(lambda: _joint(outcome, path))  # all of which has passed the gate
    assert spec.data
    with showing(style):
        # The joint run has given the notes on these rows.
        with phase("loading", "loading each site's rows"), held_notes():
            sites = split_sites(spec.data, spec.seed, joint.recipe, world, gate.promise)
        pools = _may_pool(gate, len(sites), len(joint.sites))
        with gate.together():
            own = _outcomes(spec, joint, sites, pools)
    if world.max([stop_requested.is_set()])[0]:
        return None
    outcomes = gate.summaries_to_root("site outcomes", own)
    ways = _WAYS if pools else _WAYS[:2]
    return world.on_root(lambda: _present(outcomes, ways, folder, list(inputs_of(spec.document()))))


def _require_sites(spec: Spec) -> None:
    if not (spec.data and spec.data.has_sites):
        remedy = "Give data.train a file for each, or set data.site."
        raise InputError("this spec has no sites.", remedy, code="key-missing")
    if spec.privacy and spec.privacy.kind not in ("none", "sums"):
        fact = f"sites looks at the rows outside the budget of privacy: {spec.privacy.kind}."
        raise InputError(fact, "Use privacy: sums.", code="privacy-refused")
    test = spec.data.test
    if not (test if isinstance(test, float) else are_several(test)):
        remedy = "Set data.test to a fraction, or to a file for each site."
        raise InputError("each site is judged on its own rows.", remedy, code="key-value")


def _joint(outcome: Outcome, path: Path) -> _Joint:
    if outcome.status != "finished":
        raise InputError(outcome.advice, code="model-missing")
    result = load(path)
    if "positive_label" not in result.data:
        fact = "sites are compared by their AUC, which needs labels of two classes."
        raise InputError(fact, code="key-conflict")
    return _Joint(Model(result), Recipe.from_record(result.data).record(), result.data["sites"])


def _may_pool(gate: Gate, own_sites: int, sites: int) -> bool:
    """Only if this rank has read every row anyway. Rank 0 says why not."""
    if gate.promise:
        reason = f"privacy: {gate.promise.kind} keeps each site's rows apart."
    elif own_sites < sites:
        reason = "each rank keeps its own rows. For it, run sites in one process that reads all."
    else:
        return True
    if gate.is_root:
        inform("pooled-left-out", f"pooled is left out, as {reason}")
    return False


def _outcomes(
    spec: Spec, joint: _Joint, sites: Sequence[SiteRows], pools: bool
) -> list[SiteOutcome]:
    """Of this rank's sites."""
    models: dict[str, Model | None] = {"together": joint.model}
    outcomes, factory = [], getattr(spec.problem, "factory", None)
    with phase("training", "training the models to compare", len(sites) * (1 + pools)) as task:
        if pools:
            models["pooled"], task.done = _one_agent(spec, joint, "pooled", sites), len(sites)
        for site in map(_apart, sites):
            assert site.agent is not None
            models["alone"] = _one_agent(spec, joint, f"{site.title} alone", [site])
            tested = site.files.get("test", site)
            rows = tested.sets["test"]
            scores = {way: x.scores(tested.source, factory)[rows] for way, x in models.items() if x}
            name, train_rows = joint.sites[site.agent], len(site.sets["train"])
            outcomes.append(SiteOutcome.of(name, train_rows, tested.labels[rows], scores))
            task.done += 1
    return outcomes


def _apart(site: SiteRows) -> SiteRows:
    """With only its own rows of a table that sites share, or each model would encode them all."""
    source, rows = site.source, np.sort(np.concatenate(list(site.sets.values())))
    if not source.site:
        return site

    def part(column: Column) -> Column:
        return replace(
            column,
            cells=lambda: ((whole := column.cells())[0], whole[1][rows]),
            place=lambda row: column.place(rows[row]),
            values=None if column.values is None else column.values[rows],
            abridged=column.census() if column.values is None else None,
        )

    columns, labels = tuple(map(part, source.columns)), site.labels[rows]
    own = replace(source, features=columns, labels=labels, usable=np.arange(len(rows)))
    own = replace(own, site=None, id=source.id and part(source.id))
    sets = {name: rows.searchsorted(chosen) for name, chosen in site.sets.items()}
    return replace(site, source=own, sets=sets)


def _one_agent(spec: Spec, joint: _Joint, title: str, sites: Sequence[SiteRows]) -> Model | None:
    """Trained on these sites' rows. It stays on this rank, as do its notes, which quote cells."""
    if stop_requested.is_set():
        return None
    if len({x for site in sites for x in np.unique(site.labels[site.sets["train"]])}) < 2:
        warn("model-missing", f"{title} has no model: its training rows are of one class.")
        return None
    document = spec.document()
    document["output"] = {"iterates_every": 0, "metrics_every": 0}
    document |= {"network": {"agents": 1}, "stop_at": None, "privacy": None}
    try:
        # Its notes and its progress would be taken for the joint run's.
        with holding(), collecting(hold=True), showing("none"):
            document["data"] |= dict.fromkeys(("site", "drop", "positive", "validation")) | {
                "train": hold(title, training_rows(sites)),
                "test": 0,
                "prepare": "recipe" in joint.recipe,
                "index_base": joint.recipe["index_base"],
            }
            result = run_in_memory(resolve(Spec.parse(document)))
    except InputError as error:
        warn("model-missing", f"{title} has no model: {error}")
        return None
    if result.status == "diverged":
        warn("model-missing", f"{title} has no model: {result.notes[-1].text}")
    return Model(result) if result.status == "finished" else None


def _present(
    outcomes: Sequence[SiteOutcome], ways: Sequence[str], folder: Path, inputs: Sequence[Path]
) -> str:
    """The CSV file has every column, whichever `ways` were trained."""
    from .figures import plot_sites

    names = [site.name for site in outcomes]
    by_way = {way: np.array([x.estimates[way] for x in outcomes]).T for way in (*ways, "gain")}
    pdf, png = plot_sites(names, {way: by_way[way] for way in ways}, "pdf", "png")
    files = {"csv": as_csv(_full_table(outcomes)).encode(), "pdf": pdf, "png": png}
    for suffix, content in files.items():
        write_whole(folder / f"sites.{suffix}", content, inputs)
    cells = {way: [_in_brief(way, x.estimates[way]) for x in outcomes] for way in by_way}
    return as_text(Tabular({"site": names} | cells)) + "\n".join(_verdict(outcomes, **by_way))


def _full_table(outcomes: Sequence[SiteOutcome]) -> Tabular:
    rows = []
    for name, estimates, train_rows, test_rows, test_positives in outcomes:
        row: dict[str, Cell] = {"site": name}
        row |= {way: estimate.mean for way, estimate in estimates.items()}
        for way, (_, low, high) in estimates.items():
            row |= {f"{way}_low": low, f"{way}_high": high}
        row |= {"train_rows": train_rows, "test_rows": test_rows, "test_positives": test_positives}
        rows.append(row)
    return Tabular.of(rows)


def _in_brief(way: str, estimate: Interval) -> str:
    value, low, high = (format(x, "+.3f" if way == "gain" else ".3f") for x in estimate)
    if np.isnan(estimate.mean):
        return "-"
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def _verdict(outcomes: Sequence[SiteOutcome], gain: Floats, **ways: Floats) -> Iterator[str]:
    """Each array has the sites' estimates, their lower bounds and their upper bounds."""
    values = np.array([own[0] for own in ways.values()])
    if (whole := np.isfinite(values).all(axis=0)).any():
        means = zip(ways, values[:, whole].mean(axis=1), strict=True)
        yield f"Mean of {whole.sum()} sites: " + ", ".join(f"{x} {y:.3f}" for x, y in means)
    change, low, high = gain
    yield (
        f"Joining raised the AUC at {(change > 0).sum()} of {np.isfinite(change).sum()} sites. "
        f"By the 95% intervals it clearly helped {(low > 0).sum()} and harmed {(high < 0).sum()}."
    )
    if blind := [printable(x.name) for x in outcomes if x.test_positives in (0, x.test_rows)]:
        yield f"An AUC needs test rows of both classes, which these lack: {', '.join(blind)}."
