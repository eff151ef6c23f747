"""What a figure holds, its layout, and its file."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .._core.arrays import Floats, Integers
from .._core.errors import InputError, counted
from .._core.notes import warn
from .._results.reader import Result
from .markup import printable
from .metrics import COSTS, headlines, require_metric
from .panels import GAP, Series, Span, draw_curves, draw_trends
from .selection import Selection
from .settings import METHOD, Labels, Setting, all_keys, find_key, split_by
from .style import COLOURS, COLUMN_INCHES, MOST_LINES, PAGE_INCHES, literal, pens, rendered

_MOST_PANELS, _MOST_ACROSS, _MOST_SITES = 24, 3, 60
_PANEL_INCHES, _LEAST_INCHES = 2.2, 0.9
_ENTRY_INCHES, _LETTER_INCHES, _HANDLE_INCHES = 0.135, 0.054, 0.47  # in a legend
_LAID_OUT = 150  # more agents than this go on a circle, which costs nothing to find
_MOST_EDGES, _MOST_ARROWS = 20_000, 1000
_ARROWS: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "color": "0.6"}
_ARROWS |= {"width": 0.003, "headwidth": 8, "headlength": 10, "headaxislength": 9}

Entries = dict[str, dict[str, Any]]  # a legend's texts, and the style of each


def plot(
    selection: Selection,
    format: str,
    against: Sequence[str] = (),
    panels: str | None = None,
    xlim: Span | None = None,
    ylim: Span | None = None,
    size: Span | None = None,
) -> bytes:
    """The figure's file, for the options of those names."""
    chart = Chart(selection, against, panels)
    alone = len(selection.runs) == 1 == len(chart.views)

    def figure() -> Figure:
        if alone and not (selection.metrics or panels or chart.is_trend):
            drawn = overview(selection, chart.views[0].against, xlim, size)
        else:
            drawn = draw(chart, xlim, size)
        if xlim:
            _limit([axes.xaxis for axes in drawn.axes if axes.axison], *xlim)
        if ylim:
            _limit([axes.yaxis for axes in drawn.axes], *ylim)
        return drawn

    [content] = rendered(figure, format)
    _check_seeds(selection.shown)
    return content


def plot_sites(sites: Sequence[str], ways: Mapping[str, Floats], *formats: str) -> list[bytes]:
    """Each way has the sites' AUCs, their lower bounds and their upper bounds."""
    count = min(len(sites), _MOST_SITES)

    def figure() -> Figure:
        drawn = Figure((0.7 * PAGE_INCHES, 1 + 0.4 * count), layout="constrained")
        axes = drawn.subplots()
        for at, (way, marker) in enumerate(zip(ways, "os^", strict=False)):
            value, low, high = ways[way][:, :count]
            places = np.arange(count) + 0.22 * (at - (len(ways) - 1) / 2)
            errors = [value - low, high - value]
            axes.errorbar(value, places, xerr=errors, fmt=marker, c=COLOURS[at], label=way)
        axes.set_yticks(range(count), [literal(site[:40]) for site in sites[:count]])
        axes.set_ylim(count - 0.5, -0.5)
        axes.grid(False, axis="y")
        first = f" (the first {count} sites)" if count < len(sites) else ""
        axes.set_xlabel(f"AUC on the site's own test rows, with a 95% interval{first}")
        drawn.legend(loc="outside upper center", ncols=len(ways))
        return drawn

    return rendered(figure, *formats)


class View(NamedTuple):
    metric: str
    against: str


class Facet(NamedTuple):
    """The settings that share a value of the `--panels` key."""

    title: str
    lines: list[Series]


class Chart:
    """Each facet is drawn once in each view."""

    def __init__(self, selection: Selection, against: Sequence[str], panel: str | None) -> None:
        keys = all_keys(selection.everything)
        self.target = selection.target
        self._panel = find_key("--panels", panel, keys) if panel else None
        self.labels = Labels(selection.everything, self._panel)
        axes = _axes(against or [selection.budget.cost if selection.budget else "rounds"], keys)
        for cost in set(axes) & set(COSTS):
            require_metric("--against", cost, selection.available)
        self.is_trend = axes[0] not in COSTS
        if self.is_trend:
            usual = "rounds" if self.target else headlines(selection.finals)[0]
        else:
            selection.require_curves()
            usual = self.target.metric if self.target else headlines(selection.available)[0]
        self.views = [View(name, axis) for name in selection.metrics or [usual] for axis in axes]
        # The keys that change along a line.
        self._along = [key for key in keys if axes == [GAP] and key.startswith("network.")]
        self._along += [*axes, *selection.tuned] if self.is_trend else []
        self._hidden = [*self._along, *selection.tuned]  # which do not make another line
        shown = [one for one in selection.shown if axes[0] in (*COSTS, GAP, *one.values)]
        self._uneven = len({len(one.runs) for one in shown}) > 1
        self.facets = self._facets(shown)
        self._require_legible()

    def _facets(self, settings: Sequence[Setting]) -> list[Facet]:
        # A line keeps its pen from panel to panel, whatever value was best for it in each.
        identity = {one: self.labels.of(one, without=self._hidden) for one in settings}
        family = next((key for key in self.labels.keys if key not in self._hidden), "")
        families = {identity[one]: self.labels.value(one, family) for one in settings}
        pen_of = dict(zip(families, pens(list(families.values())), strict=True))
        facets = []
        for group in split_by(settings, [self._panel] if self._panel else []):
            members = defaultdict(list)
            for setting in group:
                members[identity[setting]].append(setting)
            lines = [Series(own, self._label(own), pen_of[name]) for name, own in members.items()]
            title = self.labels.phrase(group[0], self._panel) if self._panel else ""
            facets.append(Facet(title, lines))
        return facets

    def _label(self, settings: Sequence[Setting]) -> str:
        label = self.labels.of(settings[0], without=self._along)
        if not self.is_trend:
            remark = settings[0].trouble()
        else:
            remark = "unfinished" if any(one.cut_at is not None for one in settings) else ""
        remark = "; ".join(filter(None, [_seeds(settings) if self._uneven else "", remark]))
        return f"{label} ({remark})" if remark else label

    def _require_legible(self) -> None:
        if (panels := len(self.facets) * len(self.views)) > _MOST_PANELS:
            raise InputError(
                f"this figure would have {panels} panels, over the limit of {_MOST_PANELS}.",
                "Name fewer results or metrics.",
                code="limit-exceeded",
            )
        if (lines := max(len(facet.lines) for facet in self.facets)) > MOST_LINES:
            raise InputError(
                f"a panel would have {lines} lines, and only {MOST_LINES} can be told apart.",
                "Use --best or --panels, or name fewer results.",
                code="limit-exceeded",
            )


def _seeds(settings: Sequence[Setting]) -> str:
    counts = [len(setting.runs) for setting in settings]
    most = counted(max(counts), "seed")
    return most if min(counts) == max(counts) else f"{min(counts)} to {most}"


def _axes(against: Sequence[str], keys: Sequence[str]) -> list[str]:
    known = (*COSTS, GAP)
    names = ["rounds" if name == "round" else name for name in against]
    axes = [name if name in known else find_key("--against", name, keys, known) for name in names]
    if len(axes) > 1 and not set(axes) <= set(COSTS):
        fact = f"--against takes one key, or any of the costs: {', '.join(COSTS)}."
        raise InputError(fact, code="option-conflict")
    return axes


def _check_seeds(settings: Sequence[Setting]) -> None:
    fewest = min(settings, key=lambda setting: len(setting.runs))
    if len(fewest.runs) < (most := max(len(setting.runs) for setting in settings)):
        warn(
            "seeds-unequal",
            f"the settings have different numbers of seeds, from {len(fewest.runs)} for "
            f"{Labels(settings).of(fewest)} to {most}. Fewer seeds tend to give a narrower band.",
        )


class _Legend(NamedTuple):
    handles: list[Line2D]
    texts: list[str]
    columns: int
    depth: int  # in lines of text

    @classmethod
    def fit(cls, entries: Entries, inches: float) -> "_Legend":
        texts = list(map(printable, entries))
        widest = _HANDLE_INCHES + _LETTER_INCHES * max(map(len, texts))
        columns = max(1, min(len(entries), int(inches / widest)))
        letters = max(1, int((inches - _HANDLE_INCHES) / _LETTER_INCHES))
        wrapped = [textwrap.wrap(text, letters, break_on_hyphens=False) for text in texts]
        return cls(
            [Line2D([], [], **style) for style in entries.values()],
            ["\n".join(map(literal, lines)) for lines in wrapped],
            columns,
            math.ceil(sum(map(len, wrapped)) / columns),
        )


def draw(chart: Chart, window: Span | None = None, size: Span | None = None) -> Figure:
    """Facets go across and views down. With one facet or one view, panels fill rows in turn."""
    panels = [(facet, view) for view in chart.views for facet in chart.facets]
    legends = [_entries(chart, facet) for facet in chart.facets]
    shared = _merged(legends)
    across = _across(chart, wraps=shared is not None)
    down = math.ceil(len(panels) / across)
    width = COLUMN_INCHES if across == 1 else PAGE_INCHES * max(1, across / _MOST_ACROSS)
    width = size[0] if size else width
    legends = legends if shared is None else [shared]
    fitted = [_Legend.fit(entries, width / len(legends)) for entries in legends]
    heights = [_PANEL_INCHES * down, _ENTRY_INCHES * max(one.depth for one in fitted) + 0.1]
    if size:
        heights[0] = size[1] - heights[1]
    if min(width / across, heights[0] / down) < _LEAST_INCHES:
        raise InputError(
            f"--size leaves less than {_LEAST_INCHES} inches each way for a panel, beside the "
            "legend.",
            "Raise it, or draw fewer panels.",
            code="option-value",
        )

    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=heights, hspace=0).flat
    for place, (facet, view) in enumerate(panels, start=1):
        axes = above.add_subplot(down, across, place, title=literal(facet.title))
        if chart.is_trend:
            draw_trends(axes, facet.lines, *view, chart.target, chart.labels)
        else:
            draw_curves(axes, facet.lines, *view, chart.target, window)
    for place, (handles, texts, columns, _) in enumerate(fitted):
        anchor = ((place + 0.5) / len(fitted), 0.5)
        below.legend(handles, texts, loc="center", bbox_to_anchor=anchor, ncols=columns)
    return figure


def _across(chart: Chart, wraps: bool) -> int:
    facets, views = len(chart.facets), len(chart.views)
    if facets > 1 and (views > 1 or not wraps):
        return facets
    return 2 if facets * views == 4 else min(facets * views, _MOST_ACROSS)


def _entries(chart: Chart, facet: Facet) -> Entries:
    entries = {line.label: line.pen.line(marked=chart.is_trend) for line in facet.lines}
    settings = [setting for line in facet.lines for setting in line.settings]
    outcomes = (one.outcome(view.metric, chart.target) for one in settings for view in chart.views)
    gaps = chart.is_trend and not all(np.isfinite(outcome).all() for outcome in outcomes)
    if gaps or any(setting.failures for setting in settings):
        meaning = "a seed blew up"
        if chart.is_trend and chart.target:
            meaning += " or missed the target"
        entries[meaning] = {"color": "0.3", "marker": "x", "linestyle": "none"}
    return entries


def _merged(legends: Sequence[Entries]) -> Entries | None:
    """One legend for all, unless a pen has different texts in different panels."""
    merged = {text: style for entries in legends for text, style in entries.items()}
    return merged if len(set(map(repr, merged.values()))) == len(merged) else None


def _limit(rulers: Sequence[XAxis | YAxis], low: float, high: float) -> None:
    limit, option = ("xlim", "--against") if isinstance(rulers[0], XAxis) else ("ylim", "--metric")
    if len({ruler.get_label_text() for ruler in rulers}) > 1:
        raise InputError(
            f"--{limit} is the range of one quantity.",
            f"Name exactly one with {option}.",
            code="option-conflict",
        )
    for ruler in rulers:
        if low <= 0 and ruler.get_scale() == "log":
            fact = f"--{limit}: {ruler.get_label_text()} has a log axis."
            raise InputError(fact, "Give a LOW above 0.", code="option-value")
        ruler.axes.set(**{limit: (low, high)})
        for line in ruler.axes.lines if limit == "xlim" else ():
            if not line.get_clip_on():  # a cross, which would be drawn beside the panel
                line.set_visible(low <= np.ravel(line.get_xdata())[0] <= high)


def overview(
    selection: Selection, cost: str, window: Span | None = None, size: Span | None = None
) -> Figure:
    [setting], [run] = selection.shown, selection.runs
    metrics = telling_metrics(selection.available)
    figure = Figure(figsize=size or (PAGE_INCHES, 4.4), layout="constrained")
    for place, metric in enumerate(metrics, start=1):
        axes = figure.add_subplot(2, 2, place)
        draw_curves(axes, [Series([setting])], metric, cost, selection.target, window)
    draw_graph(figure.add_subplot(2, 2, len(metrics) + 1), run.result)
    heading = f"{setting.values[METHOD]} on {setting.values['problem.kind']}"
    last = run.column("rounds")[-1] if run.budget else run.result.rounds_done
    figure.suptitle(literal(f"{heading}: {run.condition} at round {last}"))
    return figure


def telling_metrics(available: Collection[str]) -> list[str]:
    """The three that best show how one run went."""
    wanted = (headlines(available)[0], "stationarity", "consensus_error", "distance", "objective")
    return [name for name in dict.fromkeys(wanted) if name in available][:3]


def draw_graph(axes: Axes, run: Result) -> None:
    agents, pairs = run.spec["network"]["agents"], run.network["edges"]
    # A row is [receiver, sender].
    one_way = ~np.isin(pairs @ [agents, 1], pairs @ [1, agents])
    edges = pairs[one_way | (pairs[:, 0] < pairs[:, 1])]
    places = _layout(agents, edges)
    drawn = edges[:: len(edges) // _MOST_EDGES + 1]
    axes.add_collection(LineCollection(list(places[drawn]), colors="0.6", linewidths=0.6))
    if 0 < one_way.sum() <= _MOST_ARROWS:
        heads, tails = places[pairs[one_way, 0]], places[pairs[one_way, 1]]
        axes.quiver(*tails.T, *(0.7 * (heads - tails)).T, **_ARROWS)
    axes.scatter(
        places[:, 0], places[:, 1], s=np.clip(400 / agents, 1, 40), color=COLOURS[0], zorder=2
    )
    gap = run.network["spectral_gap"]
    lines = [f"{counted(agents, 'agent')}, spectral gap {gap:.3g}"]
    lines += textwrap.wrap(run.network.get("description", ""), 50)
    axes.set_title("\n".join(map(literal, lines)))
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.1)
    axes.set_axis_off()


def _layout(agents: int, edges: Integers) -> Floats:
    if not 2 < agents <= _LAID_OUT:
        angles = 2 * np.pi * np.arange(agents) / agents
        return np.column_stack([np.cos(angles), np.sin(angles)])
    import networkx

    graph = networkx.empty_graph(agents)
    graph.add_edges_from(edges.tolist())
    places = networkx.kamada_kawai_layout(graph)
    return np.array([places[agent] for agent in range(agents)])
