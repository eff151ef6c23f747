"""Drawing one panel: curves against a cost, or outcomes against a swept quantity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from .._core.arrays import Floats
from .metrics import COSTS, FAILED, Target, rises, title, vanishes
from .settings import Labels, Setting
from .style import Pen, literal

GAP = "spectral_gap"
_MOST_POINTS = 2000  # far more than a figure can show
_LOG_SPAN = 8  # positive values that span this factor get a log axis
_MOST_TICKS = 7

Span = tuple[float, float]


class Band(NamedTuple):
    x: Floats
    mean: Floats
    low: Floats
    high: Floats

    def within(self, window: Span | None) -> "Band":
        """With one more point on either side, so that the line reaches the window's edges."""
        if not window:
            return self
        first = np.searchsorted(self.x, window[0], "right")
        last = np.searchsorted(self.x, window[1])
        return Band(*(part[max(0, first - 1) : last + 1] for part in self))


def band(curves: Sequence[tuple[Floats, Floats]], logarithmic: bool) -> Band:
    """Only where every seed has values: a mean over those that are left would jump.

    Seeds that measured at different costs are read off the straight lines drawn between their
    measurements.
    """
    if len(curves) == 1:
        x, y = curves[0]
        return Band(x, y, y, y)
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(max(x[0] for x, _ in curves) <= grid) & (grid <= min(x[-1] for x, _ in curves))]
    if len(grid) > _MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MOST_POINTS).astype(int)]
    with np.errstate(all="ignore"):
        read = [np.interp(grid, x, np.log(y) if logarithmic else y) for x, y in curves]
        values = np.exp(read) if logarithmic else np.array(read)
        return Band(grid, values.mean(axis=0), values.min(axis=0), values.max(axis=0))


class Series(NamedTuple):
    settings: list[Setting]  # one for a curve, and one for each point of a trend
    label: str = ""
    pen: Pen = Pen(0, 0)


def draw_curves(
    axes: Axes,
    lines: Sequence[Series],
    metric: str,
    cost: str,
    target: Target | None,
    window: Span | None = None,
) -> None:
    settings = [(setting, line.pen) for line in lines for setting in line.settings]
    values = [run.column(metric) for setting, _ in settings for run in setting.runs]
    logarithmic = vanishes(metric) and any((curve > 0).any() for curve in values)
    if logarithmic:
        axes.set_yscale("log", nonpositive="mask")
    sound = [(setting, pen) for setting, pen in settings if not setting.failures]
    bands = []
    for setting, pen in sound:
        curves = [(run.column(cost), run.column(metric)) for run in setting.runs]
        x, mean, low, high = seeds = band(curves, logarithmic).within(window)
        axes.plot(x, mean, **pen.line(marked=len(x) == 1))
        if len(curves) > 1:
            axes.fill_between(x, low, high, color=pen.colour, alpha=0.15, linewidth=0)
        bands.append(seeds)
    if target and target.metric == metric:
        axes.axhline(target.value, color="0.4", linewidth=0.6)
    if sound:  # the scale is theirs: a run on its way to 1e12 would flatten them
        _fix_scale(axes, bands, metric)
    for setting, pen in settings:
        for run in setting.runs if setting.failures else ():  # a mean would hide which failed
            axes.plot(run.column(cost), run.column(metric), **pen.line(), linewidth=0.5, alpha=0.6)
            if run.condition in FAILED:
                _cross(axes, run.column(cost)[-1], pen, _worst_edge(metric, target))
    counted = not cost.endswith("seconds")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=counted))
    if counted:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel=title(cost), ylabel=literal(title(metric)))


def _fix_scale(axes: Axes, bands: Sequence[Band], metric: str) -> None:
    axes.set_ylim(axes.get_ylim())
    if not metric.endswith(("_auc", "_accuracy")):
        return
    # The start, which scores all rows alike, has 0.5. All that matters happens far above it.
    later = np.concatenate([edge[one.x > 0] for one in bands for edge in (one.low, one.high)])
    later = later[np.isfinite(later)]
    if len(later) > 4 * len(bands) and np.ptp(later):
        margin = 0.05 * np.ptp(later)
        axes.set_ylim(later.min() - margin, later.max() + margin)


def _worst_edge(metric: str, target: Target | None) -> int:
    """The bottom, 0, where more is better, and otherwise the top, 1."""
    more_is_better = rises(metric)
    if more_is_better is None and target and target.metric == metric:
        more_is_better = target.above
    return 0 if more_is_better else 1


def _cross(axes: Axes, x: float, pen: Pen, height: float) -> None:
    """`height` is a fraction of the panel's, so that the cross claims no value."""
    edge = axes.get_xaxis_transform()
    axes.plot(x, height, "x", color=pen.colour, transform=edge, clip_on=False, scaley=False)


def draw_trends(
    axes: Axes,
    lines: Sequence[Series],
    metric: str,
    key: str,
    target: Target | None,
    labels: Labels,
) -> None:
    places = _place(axes, [setting for line in lines for setting in line.settings], key, labels)
    outcomes = {setting: setting.outcome(metric, target) for setting in places}
    values = np.concatenate(list(outcomes.values()))
    if _spans_decades(values[np.isfinite(values)]) and (vanishes(metric) or metric in COSTS):
        axes.set_yscale("log")
    for number, line in enumerate(lines):
        ordered = sorted(line.settings, key=places.__getitem__)
        x = np.array([places[setting] for setting in ordered])
        seeds = (outcomes[setting] for setting in ordered)
        mean, low, high = np.array([(own.mean(), own.min(), own.max()) for own in seeds]).T
        axes.plot(x, mean, **line.pen.line(marked=True))
        axes.vlines(x, low, high, color=line.pen.colour, linewidth=0.7)
        for missing in x[~np.isfinite(mean)]:
            _cross(axes, missing, line.pen, abs(_worst_edge(metric, target) - 0.04 * number))
    reach = f" to {title(target.metric)} {target.value:g}" if target and metric in COSTS else ""
    axes.set(xlabel=literal(title(key)), ylabel=literal(title(metric) + reach))


def _place(axes: Axes, settings: list[Setting], key: str, labels: Labels) -> dict[Setting, float]:
    """Sets up the horizontal axis, and returns where each setting goes on it."""
    values = [_gap(setting) if key == GAP else setting.values.get(key) for setting in settings]
    texts = [literal(labels.value(setting, key)) for setting in settings]
    if all(type(value) in (int, float) for value in values):
        x = np.array(values, dtype=np.float64)
        axes.set_xscale("log" if _spans_decades(x) else "linear")
        named = key != GAP and len(set(texts)) <= _MOST_TICKS
    else:
        x, named = np.array([list(dict.fromkeys(texts)).index(text) for text in texts]), True
    if named:
        ticks = dict(zip(x.tolist(), texts, strict=True))
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.xaxis.set_minor_locator(NullLocator())
    return dict(zip(settings, x.tolist(), strict=True))


def _gap(setting: Setting) -> float:
    return float(np.mean([run.result.network[GAP] for run in setting.runs]))


def _spans_decades(values: Floats) -> bool:
    return bool(len(values) and values.min() > 0 and values.max() >= _LOG_SPAN * values.min())
