"""One page about a result. This finds its numbers, and `report.html` has its words."""

import base64
import logging
import re
from collections.abc import Callable
from functools import cached_property, partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import __version__
from .._core.arrays import Floats
from .._core.errors import InputError, counted
from .._core.limits import size_text
from .._core.notes import collecting
from .._data.labels import LabelRule
from .._results.model import Model
from .._results.reader import Result
from .bands import Bands
from .figures import draw_graph, telling_metrics
from .intervals import around_auc
from .markup import Cell, Interval, Tabular, printable, value_text
from .metrics import History, title
from .panels import Series, draw_curves
from .settings import Setting
from .style import COLUMN_INCHES, rendered

_MOST_SITES = 25  # in the open; the rest of a long table is folded
_SITES_ACROSS = 6
_MOST_ROWS = 5000  # of a table, folded or not
_UNKNOWN = "–"


def report(result: Result) -> str:
    """The page, as HTML that needs no other file."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
    )
    environment.filters |= {"counted": counted, "size": size_text, "typed": value_text}
    environment.filters |= {"number": _number, "share": _share, "in_words": title, "image": _image}
    text = files(__package__).joinpath("report.html").read_text("utf-8")
    with np.errstate(all="ignore"):
        page = environment.from_string(text).render(
            result=result, page=_Page(result), version=__version__, most_sites=_MOST_SITES
        )
    return re.sub("\n\n+", "\n", page).lstrip()  # the template's tags leave blank lines


class _Page:
    """Each part is None or empty where the result lacks what it needs."""

    def __init__(self, result: Result) -> None:
        self._result, self._data, self._model = result, result.data, result.model
        self.agents: int = result.spec["network"]["agents"]
        self.sites = list(self._data.get("sites", ()))
        self.classifies = "positives" in self._data
        self.privacy: dict[str, Any] = result.spec.get("privacy") or {"kind": "none"}
        self.bands = Bands.of(self._model)
        self.metrics = telling_metrics(result.descriptions)
        self.cautions = [note for note in result.notes if note.level >= logging.WARNING]
        self.remarks = [note for note in result.notes if note.level < logging.WARNING]

    @property
    def positive_class(self) -> str:
        return LabelRule.from_record(self._data, False).in_words()

    @property
    def test_rows(self) -> int | None:
        if self.bands:
            return int(self.bands.positives.sum() + self.bands.negatives.sum())
        return len(self._data["test_rows"]) if "test_rows" in self._data else None

    @cached_property
    def auc(self) -> Interval | None:
        area = self._result.final.get("test_auc", np.nan)
        if self._result.status == "diverged" or np.isnan(area):
            return None
        if not self.bands:
            return Interval(area)
        return around_auc(area, self.bands.positives.sum(), self.bands.negatives.sum())

    @cached_property
    def site_aucs(self) -> list[Interval]:
        """With no bounds from a result that has no counts of test rows."""
        intervals = []
        for at, area in enumerate(self._model.get("site_test_auc", ())):
            counts = self._test_counts[:, at]
            known = area >= 0 and (counts > 0).all()
            intervals.append(around_auc(area, *counts) if known else Interval(area))
        return intervals

    @cached_property
    def _test_counts(self) -> Floats:
        """Of each site's positives, and of its negatives."""
        unknown = np.full(self.agents, np.nan)
        counts = [self._model.get(f"site_test_{x}", unknown) for x in ("positives", "negatives")]
        return np.where(np.array(counts) >= 0, counts, np.nan)

    def site_table(self) -> Tabular:
        """Of many sites, those with the lowest AUCs come first."""
        columns: dict[str, list[Cell]] = {
            "Site": list(self.sites),
            "Training rows": [f"{rows:,}" for rows in self._data["rows"]],
        }
        if np.isfinite(self._test_counts).any():
            columns["Test rows"] = list(map(_number, self._test_counts.sum(axis=0)))
            columns["Positive"] = list(map(_number, self._test_counts[0]))
        order = np.arange(len(self.sites))
        if self.site_aucs:
            areas, lows, highs = (map(_area, part) for part in zip(*self.site_aucs, strict=True))
            columns["AUC"] = list(areas)
            if "Positive" in columns:
                spans = zip(lows, highs, strict=True)
                columns["95% interval"] = [x if x == _UNKNOWN else f"{x} to {y}" for x, y in spans]
            columns["0 to 1"] = list(self.site_aucs)
            if len(order) > _MOST_SITES:
                order = np.argsort(self._model["site_test_auc"], kind="stable")
        return Tabular({name: [cells[at] for at in order] for name, cells in columns.items()})

    @cached_property
    def coefficients(self) -> tuple[pandas.Series, float] | None:
        """The weights, and the intercept."""
        try:
            with collecting(hold=True):  # the page itself says if the run is unfinished
                return Model(self._result).coefficients()
        except InputError as error:
            if error.code not in ("model-missing", "model-nonlinear"):
                raise
            return None

    @cached_property
    def steps(self) -> Floats | None:
        """Two deviations of each term, which puts numbers on a par with a step from no to yes."""
        if "recipe" in self._data:
            factors = self._data["recipe"]["factors"]
            return np.where(factors > 0, 2 / factors, 0)
        if self._data["scale"] == "standard":
            return np.asarray(2 * self._data["scale_divisors"])
        columns = self._data.get("columns")
        if not columns or list(columns["names"]) != list(self._data.get("feature_names", ())):
            return None
        return np.asarray(2 * np.nan_to_num(self._pooled_columns[1]))

    def weight_table(self) -> Tabular:
        assert self.coefficients
        terms, steps = self.coefficients[0], self.steps
        weights = terms.to_numpy()
        effects = weights if steps is None else weights * steps
        order = np.argsort(-np.abs(effects), kind="stable")[:_MOST_ROWS]
        columns: dict[str, list[Cell]] = {
            "Term": list(terms.index[order]),
            "Weight": [f"{weight:+.4g}" for weight in weights[order]],
        }
        # Under noise, the recipe's factors are in proportion to the deviations at best.
        if steps is not None and self.privacy["kind"] != "differential":
            columns["Step"] = list(map(_number, steps[order]))
            if "calibration" in self._model:
                odds = np.exp(self._model["calibration"][0] * effects[order])
                columns["Odds, per step"] = [f"× {factor:.2f}" for factor in odds]
        columns["Lowers | raises"] = (effects[order] / (np.abs(effects).max() or 1)).tolist()
        return Tabular(columns)

    def column_table(self) -> Tabular:
        """At each site or, of many sites, at the two whose means differ most."""
        stored, pooled = self._data["columns"], self._pooled_columns
        by_site = np.array([stored["mean"], stored["deviation"], stored["cells"]])
        by_site[2] /= stored["rows"][:, None]
        rows = []
        for at, name in enumerate(stored["names"][:_MOST_ROWS]):
            summary, own = partial(_summary, stored["kinds"][at]), by_site[:, :, at].T
            row = {"": name, "All rows": summary(*pooled[:, at])}
            if len(self.sites) > _SITES_ACROSS:
                for end, sign in ("Lowest site", 1), ("Highest site", -1):
                    site = np.argsort(sign * own[:, 0])[0]  # NaN comes last
                    row[end] = summary(*own[site])
                    if row[end] != _UNKNOWN:
                        row[end] += f"\nat {self.sites[site]}"
            elif len(self.sites) > 1:
                row |= {f"At {x}": summary(*y) for x, y in zip(self.sites, own, strict=True)}
            rows.append(row)
        return Tabular.of(rows)

    @cached_property
    def _pooled_columns(self) -> Floats:
        """Each column's mean, deviation and share of filled cells, over all sites."""
        stored, rows = self._data["columns"], self._data["rows"]
        sizes = rows / rows.sum() if len(rows) == len(stored["rows"]) else 1
        filled = stored["cells"] * (sizes / stored["rows"])[:, None]
        # A site that tells no share of a category has next to none of it.
        counts = np.isfinite(stored["mean"]) | np.equal(stored["kinds"], "category")
        shares = filled * counts / (filled * counts).sum(axis=0)
        means, deviations = np.nan_to_num([stored["mean"], stored["deviation"]])
        mean = (shares * means).sum(axis=0)
        variance = (shares * (deviations**2 + (means - mean) ** 2)).sum(axis=0)
        return np.array([mean, np.sqrt(variance), filled.sum(axis=0)])

    def sent_table(self) -> Tabular | None:
        rows = []
        for (what, to), own in self._result.sent.groupby(["what", "to"], sort=False):
            least, most = own.numbers.min(), own.numbers.max()
            numbers = f"{most:,}" if least == most else f"{least:,} to {most:,}"
            text = f"{what}\n{own.description.iloc[0]}"
            rows.append({"What": text, "To whom": to, "Numbers a site": numbers})
        return Tabular.of(rows) if rows else None

    def curve(self, metric: str) -> str:
        lines = [Series([Setting({}, [History(self._result)])])]
        return _image(lambda axes: draw_curves(axes, lines, metric, "rounds", None), 2.2)

    def network(self) -> str:
        return _image(partial(draw_graph, run=self._result), 2.2)


def _summary(kind: str, mean: float, deviation: float, filled: float) -> str:
    if not np.isfinite(mean):
        return _UNKNOWN
    if kind == "category":
        return _share(mean)
    if kind == "date":
        text = f"{np.datetime64(int(mean), 'D')}\n± {deviation:,.0f} days"
    else:
        text = f"{_number(mean)}\n± {_number(deviation)}"
    return f"{text}\n{1 - filled:.0%} empty" if filled < 0.995 else text


def _area(value: float) -> str:
    return _UNKNOWN if np.isnan(value) else f"{value:.3f}"


def _number(value: float) -> str:
    if np.isnan(value):
        return _UNKNOWN
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def _share(value: float) -> str:
    return f"{value:.1%}"


def _image(draw: Callable[[Axes], None], inches: float) -> str:
    """A data URL. In an `img`, a figure can neither run nor load anything."""

    def figure() -> Figure:
        made = Figure((COLUMN_INCHES, inches), layout="constrained")
        draw(made.subplots())
        return made

    [content] = rendered(figure, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(content).decode()


def _visible(value: object) -> object:
    """Control characters in users' text could hide or reorder what stands around it."""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return "\n".join(map(printable, value.split("\n")))
    return value
