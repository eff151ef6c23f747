"""Whether joining paid: each site's test AUC alone, together and pooled."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError
from .._core.notes import collecting, warn
from .._core.plugins import hold, holding
from .._data.load import split_sites, training_rows
from .._data.sites import SiteRows
from .._parallel.world import World
from .._results.model import Model
from .._results.reader import Result, load
from .._run.spec import Spec
from .executor import Executor, Task
from .files import inputs_of, write_whole
from .markup import Cell, Interval, Tabular, as_csv, as_text, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WAYS = ("alone", "together", "pooled")
_JOINT_RESULT = "together.h5"
_MOST_DRAWN = 60
_Z = 1.959964


class SiteOutcome(NamedTuple):
    """All that the table and the figure know of a site. It has no entry for any row."""

    name: str
    estimates: dict[str, Interval]  # the AUC in each way, and the `gain` of together over alone
    train_rows: int
    test_rows: int
    test_positives: int

    @classmethod
    def of(cls, name: str, site: SiteRows, scores: Mapping[str, Floats]) -> Self:
        """From the scores of its test rows, by each model that could be trained."""
        labels = site.labels[site.sets["test"]]
        estimates = dict.fromkeys((*_WAYS, "gain"), Interval())
        if len(set(labels)) == 2:
            estimates |= {way: auc_interval(own, labels) for way, own in scores.items()}
            if "alone" in scores:
                estimates["gain"] = gain_interval(scores["together"], scores["alone"], labels)
        return cls(name, estimates, len(site.sets["train"]), len(labels), int((labels > 0).sum()))


def study_sites(spec: Spec, folder: Path, force: bool) -> str:
    """Writes the folder's files, and returns the table and its verdict as text."""
    from .style import rendered

    outcomes = _outcomes(spec, _joint_run(spec, folder, force))
    inputs = list(inputs_of(spec.document()))
    write_whole(folder / "sites.csv", as_csv(_full_table(outcomes)).encode(), inputs)
    pdf, png = rendered(lambda: _figure(outcomes), "pdf", "png")
    write_whole(folder / "sites.pdf", pdf, inputs)
    write_whole(folder / "sites.png", png, inputs)
    return as_text(_brief_table(outcomes)) + "\n".join(_verdict(outcomes))


def _joint_run(spec: Spec, folder: Path, force: bool) -> Result:
    """The spec's own run, which is continued if it is there."""
    if not (spec.data and spec.data.has_sites):
        remedy = "Give data.train a file for each, or set data.site."
        raise InputError("this spec has no sites.", remedy, code="key-missing")
    if "test" not in spec.data.fractions():
        remedy = "Set data.test to a fraction."
        raise InputError("each site is judged on its own rows.", remedy, code="key-value")
    [report] = Executor(World(), 1, folder).run([Task(_JOINT_RESULT, spec)], force=force)
    if report.error:
        raise report.error
    if report.status != "finished":
        raise InputError(report.advice, code="model-missing")
    result = load(folder / _JOINT_RESULT)
    if "positive_label" not in result.data:
        fact = "sites are compared by their AUC, which needs labels of two classes."
        raise InputError(fact, code="key-conflict")
    return result


def _outcomes(spec: Spec, joint: Result) -> list[SiteOutcome]:
    assert spec.data
    with collecting(hold=True):  # the joint run has given the notes on these rows
        sites = split_sites(spec.data, spec.seed, joint.data)
    of_all = {"together": _scores(spec, joint, sites)}
    of_all["pooled"] = _train_one_agent(spec, joint, "pooled", sites)
    outcomes = []
    for at, (name, site) in enumerate(zip(joint.data["sites"], sites, strict=True)):
        scores = {way: found[at] for way, found in of_all.items() if found}
        if alone := _train_one_agent(spec, joint, f"{site.title} alone", [site]):
            [scores["alone"]] = alone
        outcomes.append(SiteOutcome.of(name, site, scores))
    return outcomes


def _train_one_agent(
    spec: Spec, joint: Result, title: str, sites: Sequence[SiteRows]
) -> list[Floats]:
    """On these sites' training rows. Returns the scores of each one's test rows, or none."""
    if len({label for site in sites for label in site.labels[site.sets["train"]]}) < 2:
        warn("model-missing", f"{title} has no model: its training rows are of one class.")
        return []
    document = spec.document()
    document["output"] = {"iterates_every": 0, "metrics_every": 0}
    document |= {"network": {"agents": 1}, "stop_at": None}
    with holding(), collecting(hold=True):  # its notes would be taken for the joint run's
        document["data"] |= dict.fromkeys(("site", "drop", "positive", "validation")) | {
            "train": hold(title, training_rows(sites)),
            "test": 0,
            "prepare": "recipe" in joint.data,
            "index_base": joint.data["index_base"],
        }
        [report] = Executor(World(), 1).run([Task(title, Spec.parse(document))])
    if report.error and not isinstance(report.error, InputError):
        raise report.error
    if not report.result or report.status != "finished":
        warn("model-missing", f"{title} has no model: {report.error or report.advice}")
        return []
    return _scores(spec, report.result, sites)


def _scores(spec: Spec, result: Result, sites: Sequence[SiteRows]) -> list[Floats]:
    """Of each site's test rows. A table that sites share is scored once."""
    model, factory = Model(result), getattr(spec.problem, "factory", None)
    sources = {id(site.source): site.source for site in sites}
    scores = {key: model.scores(source, factory) for key, source in sources.items()}
    return [scores[id(site.source)][site.sets["test"]] for site in sites]


def auc_interval(scores: Floats, labels: Floats) -> Interval:
    """Newcombe's score interval, which has a width even where a few rows are ranked perfectly."""
    from scipy.optimize import brentq

    positives, negatives = _shares(*_placements(scores, labels))
    area, size = float(positives.mean()), (len(positives) + len(negatives)) / 2

    def excess(true: float) -> float:
        shape = 1 + (size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = true * (1 - true) * shape / (len(positives) * len(negatives))
        return (area - true) ** 2 - _Z**2 * variance

    inside = min(max(area, 1e-12), 1 - 1e-12)
    low = brentq(excess, 0, inside) if area > 0 else 0.0
    return Interval(area, low, brentq(excess, inside, 1) if area < 1 else 1.0)


def gain_interval(scores: Floats, before: Floats, labels: Floats) -> Interval:
    """DeLong's, for the AUC of `scores` less that of `before`."""
    pairs = zip(_placements(scores, labels), _placements(before, labels), strict=True)
    positives, negatives = (new - old for new, old in pairs)
    # From whole numbers, so that equal AUCs give exactly no gain.
    gain = float(positives.sum() / (2 * len(positives) * len(negatives)))
    if min(len(positives), len(negatives)) < 2:
        return Interval(gain)
    variance = sum(change.var(ddof=1) / len(change) for change in _shares(positives, negatives))
    error = _Z * float(np.sqrt(variance))
    return Interval(gain, gain - error, gain + error)


def _placements(scores: Floats, labels: Floats) -> tuple[Integers, Integers]:
    """For each positive and each negative row: 2 for each pair in order, and 1 for each tie."""

    def above(these: Floats, those: Floats) -> Integers:
        ordered = np.sort(those)
        return ordered.searchsorted(these, "left") + ordered.searchsorted(these, "right")

    positives, negatives = scores[labels > 0], scores[labels < 0]
    return above(positives, negatives), above(-negatives, -positives)


def _shares(positives: Integers, negatives: Integers) -> tuple[Floats, Floats]:
    """Placements as shares of the other class."""
    return positives / (2 * len(negatives)), negatives / (2 * len(positives))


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


def _brief_table(outcomes: Sequence[SiteOutcome]) -> Tabular:
    def cell(way: str, estimate: Interval) -> str:
        value, low, high = (format(x, "+.3f" if way == "gain" else ".3f") for x in estimate)
        if np.isnan(estimate.mean):
            return "-"
        return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"

    columns = {"site": [site.name for site in outcomes]}
    for way in (*_WAYS, "gain"):
        columns[way] = [cell(way, site.estimates[way]) for site in outcomes]
    return Tabular(columns)


def _verdict(outcomes: Sequence[SiteOutcome]) -> Iterator[str]:
    values = np.array([_by_site(outcomes, way)[0] for way in _WAYS])
    if (whole := np.isfinite(values).all(axis=0)).any():
        means = zip(_WAYS, values[:, whole].mean(axis=1), strict=True)
        yield f"Mean of {whole.sum()} sites: " + ", ".join(f"{x} {y:.3f}" for x, y in means)
    gain, low, high = _by_site(outcomes, "gain")
    yield (
        f"Joining raised the AUC at {(gain > 0).sum()} of {np.isfinite(gain).sum()} sites. By "
        f"the 95% intervals it clearly helped {(low > 0).sum()} and harmed {(high < 0).sum()}."
    )
    if blind := [printable(x.name) for x in outcomes if x.test_positives in (0, x.test_rows)]:
        yield f"An AUC needs test rows of both classes, which these lack: {', '.join(blind)}."


def _figure(outcomes: Sequence[SiteOutcome]) -> "Figure":
    from matplotlib.figure import Figure

    from .style import COLOURS, PAGE_INCHES, literal

    drawn = outcomes[:_MOST_DRAWN]
    figure = Figure((0.7 * PAGE_INCHES, 1 + 0.4 * len(drawn)), layout="constrained")
    axes = figure.subplots()
    for at, (way, marker) in enumerate(zip(_WAYS, "os^", strict=True)):
        value, low, high = _by_site(drawn, way)
        places, errors = np.arange(len(drawn)) + 0.22 * (at - 1), [value - low, high - value]
        axes.errorbar(value, places, xerr=errors, fmt=marker, c=COLOURS[at], label=way)
    axes.set_yticks(range(len(drawn)), [literal(site.name[:40]) for site in drawn])
    axes.set_ylim(len(drawn) - 0.5, -0.5)
    axes.grid(False, axis="y")
    first = f" (the first {len(drawn)} sites)" if len(drawn) < len(outcomes) else ""
    axes.set_xlabel(f"AUC on the site's own test rows, with a 95% interval{first}")
    figure.legend(loc="outside upper center", ncols=len(_WAYS))
    return figure


def _by_site(outcomes: Sequence[SiteOutcome], way: str) -> Floats:
    """The estimates, the lower bounds and the upper bounds."""
    return np.array([site.estimates[way] for site in outcomes]).T
