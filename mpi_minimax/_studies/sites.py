"""Whether joining paid: each site's test AUC alone, together and pooled."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.arrays import Floats
from .._core.errors import InputError
from .._core.plugins import hold, holding
from .._data.loading import Loader, Needs
from .._data.opened import Chosen, Opened
from .._data.parts import Part, Share
from .._parallel.world import World
from .._results.model import Model
from .._results.reader import Result, load
from .._run.progress import Progress, Silence
from .._run.session import execute
from .._run.spec import Spec
from .markup import columns_as_csv, printable
from .panels import COLOURS, PAGE_INCHES, SETTINGS, literal

_Z = 1.959964


class Estimate(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def auc_interval(scores: Floats, labels: Floats) -> Estimate:
    """Newcombe's score interval, which has a width even where a few rows are ranked perfectly."""
    from scipy.optimize import brentq

    positives, negatives = _placements(scores, labels)
    area, size = float(positives.mean()), (len(positives) + len(negatives)) / 2

    def excess(true: float) -> float:
        shape = 1 + (size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = true * (1 - true) * shape / (len(positives) * len(negatives))
        return (area - true) ** 2 - _Z**2 * variance

    inside = min(max(area, 1e-12), 1 - 1e-12)
    low = brentq(excess, 0, inside) if area > 0 else 0.0
    return Estimate(area, low, brentq(excess, inside, 1) if area < 1 else 1.0)


def gain_interval(scores: Floats, before: Floats, labels: Floats) -> Estimate:
    """DeLong's, for the AUC of `scores` less that of `before`."""
    pairs = zip(_placements(scores, labels), _placements(before, labels), strict=True)
    changes = [new - old for new, old in pairs]
    gain = float(changes[0].mean())
    if min(map(len, changes)) < 2:
        return Estimate(gain)
    error = _Z * np.sqrt(sum(change.var(ddof=1) / len(change) for change in changes))
    return Estimate(gain, gain - error, gain + error)


def _placements(scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """For each row, the share of the other class that it is rightly ordered with."""

    def above(these: Floats, those: Floats) -> Floats:
        ordered = np.sort(those)
        halves = ordered.searchsorted(these, "left") + ordered.searchsorted(these, "right")
        return np.asarray(halves / (2 * len(those)))

    positives, negatives = scores[labels > 0], scores[labels < 0]
    return above(positives, negatives), 1 - above(negatives, positives)


Note = Callable[[str], None]


class Site(NamedTuple):
    name: str
    train_rows: int
    labels: Floats  # of its test rows
    scores: dict[str, Floats]  # of those rows, by each model that could be trained


def try_sites(spec: Spec, path: Path, force: bool, note: Note) -> list[Site]:
    """`path` is for the result of the spec itself, which is continued if it is there."""
    data = spec.data
    if not (data and data.has_sites):
        raise InputError(
            "this spec has no sites. Give data.train a file for each, or set data.site."
        )
    if "test" not in data.fractions():
        raise InputError("each site is judged on its own rows. Set data.test to a fraction.")
    outcome = execute(spec, path, World(), Progress("none"), resume=not force, force=force)
    if outcome.status != "finished":
        raise InputError(outcome.advice or f"{path} is {outcome.status}.")
    together = load(path)
    if "positive_label" not in together.data:
        raise InputError("sites are compared by their AUC, which needs labels of two classes.")
    opened = Opened(data, None, World())
    opened.read_own_files()
    loader = Loader(opened, World(), spec.seed, len(opened.shares), Needs(True), together.data)
    loader.load()
    parts, names = loader.parts, together.data["sites"]
    trainer = _Trainer(spec, together, note)
    scores = {"together": trainer.score(together, parts), "pooled": trainer.train("pooled", parts)}
    sites = []
    for at, (name, part) in enumerate(zip(names, parts, strict=True)):
        found = {way: every[at] for way, every in scores.items() if every}
        if alone := trainer.train(f"{part.title} alone", [part]):
            found["alone"] = alone[0]
        sites.append(Site(name, len(part.sets["train"]), part.labels[part.sets["test"]], found))
    return sites


class _Trainer(NamedTuple):
    spec: Spec
    together: Result
    note: Note

    def train(self, title: str, parts: Sequence[Part]) -> list[Floats]:
        """One agent trains on these parts and scores their test rows. Empty if it cannot."""
        if len({x for part in parts for x in part.labels[part.sets["train"]]}) < 2:
            self.note(f"{title} has no model: its training rows are of one class.")
            return []
        with holding(), tempfile.TemporaryDirectory() as folder:
            spec, path = self._spec(hold(title, Chosen(_shares(parts)))), Path(folder, "run.h5")
            try:
                outcome = execute(spec, path, World(), Silence())
                if outcome.status != "finished":
                    raise InputError(outcome.advice)
                return self.score(load(path), parts)
            except InputError as error:
                self.note(f"{title} has no model: {error}")
                return []

    def score(self, result: Result, parts: Sequence[Part]) -> list[Floats]:
        model, factory = Model(result), getattr(self.spec.problem, "factory", None)
        samples = {id(part.sample): part.sample for part in parts}
        scores = {key: model.scores(sample, factory) for key, sample in samples.items()}
        return [scores[id(part.sample)][part.sets["test"]] for part in parts]

    def _spec(self, train: str) -> Spec:
        document, stored = self.spec.document(), self.together.data
        document["data"] |= dict.fromkeys(("site", "drop", "positive", "validation")) | {
            "train": train,
            "test": 0,
            "prepare": "recipe" in stored,
            "index_base": stored["index_base"],
        }
        quiet = {"iterates_every": 0, "metrics_every": 0}
        return Spec.parse(document | {"network": {"agents": 1}, "output": quiet, "stop_at": None})


def _shares(parts: Sequence[Part]) -> Iterator[Share]:
    """With the labels as the joint run read them."""
    samples = {id(part.sample): replace(part.sample, labels=part.labels) for part in parts}
    for part in parts:
        yield Share(part.title, samples[id(part.sample)], np.sort(part.sets["train"]))


WAYS = ("alone", "together", "pooled")
_MOST_DRAWN = 60


class Report:
    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites, self._names = sites, [site.name for site in sites]
        found = np.array([list(_estimates(site)) for site in sites])
        # Each is (value, low, high) by sites.
        self._estimates = dict(zip((*WAYS, "gain"), found.transpose(1, 2, 0), strict=True))

    def csv(self) -> str:
        columns = {"site": np.array(self._names, object)}
        columns |= {name: values[0] for name, values in self._estimates.items()}
        for name, (_, low, high) in self._estimates.items():
            columns |= {f"{name}_low": low, f"{name}_high": high}
        counts = [(x.train_rows, len(x.labels), (x.labels > 0).sum()) for x in self._sites]
        names = "train_rows", "test_rows", "test_positives"
        return columns_as_csv(columns | dict(zip(names, np.array(counts).T, strict=True)))

    def text(self) -> str:
        rows = [["site", *WAYS, "gain"]]
        for at, name in enumerate(self._names):
            cells = (_cell(Estimate(*x[:, at]), way) for way, x in self._estimates.items())
            rows.append([printable(name), *cells])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, *self._verdict()])

    def figure(self, format: str) -> bytes:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        count, content = min(len(self._names), _MOST_DRAWN), io.BytesIO()
        with rc_context(SETTINGS):
            figure = Figure((0.7 * PAGE_INCHES, 1 + 0.4 * count), layout="constrained")
            axes = figure.subplots()
            for at, (way, marker) in enumerate(zip(WAYS, "os^", strict=True)):
                value, low, high = self._estimates[way][:, :count]
                places, errors = np.arange(count) + 0.22 * (at - 1), [value - low, high - value]
                axes.errorbar(value, places, xerr=errors, fmt=marker, c=COLOURS[at], label=way)
            axes.set_yticks(range(count), [literal(name[:40]) for name in self._names[:count]])
            axes.set_ylim(count - 0.5, -0.5)
            axes.grid(False, axis="y")
            first = f" (the first {count} sites)" * (count < len(self._names))
            axes.set_xlabel(f"AUC on the site's own test rows, with a 95% interval{first}")
            figure.legend(loc="outside upper center", ncols=len(WAYS))
            figure.savefig(content, format=format)
        return content.getvalue()

    def _verdict(self) -> Iterator[str]:
        values = np.array([self._estimates[way][0] for way in WAYS])
        if (whole := np.isfinite(values).all(axis=0)).any():
            means = zip(WAYS, values[:, whole].mean(axis=1), strict=True)
            yield f"Mean of {whole.sum()} sites: " + ", ".join(f"{x} {y:.3f}" for x, y in means)
        gain, low, high = self._estimates["gain"]
        yield (
            f"Joining raised the AUC at {(gain > 0).sum()} of {np.isfinite(gain).sum()} sites. By "
            f"the 95% intervals it clearly helped {(low > 0).sum()} and harmed {(high < 0).sum()}."
        )
        if blind := [printable(site.name) for site in self._sites if not _has_both(site)]:
            yield f"An AUC needs test rows of both classes, which these lack: {', '.join(blind)}."


def _has_both(site: Site) -> bool:
    return len(set(site.labels)) == 2


def _estimates(site: Site) -> Iterator[Estimate]:
    scores = site.scores if _has_both(site) else {}
    for way in WAYS:
        yield auc_interval(scores[way], site.labels) if way in scores else Estimate()
    paired = "alone" in scores
    yield gain_interval(scores["together"], scores["alone"], site.labels) if paired else Estimate()


def _cell(estimate: Estimate, name: str) -> str:
    value, low, high = (format(x, "+.3f" if name == "gain" else ".3f") for x in estimate)
    if np.isnan(estimate.value):
        return "-"
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"
