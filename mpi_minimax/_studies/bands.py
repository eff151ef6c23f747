"""What follows from the test rows' histogram: the ROC curve, thresholds and calibration."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from .._core.arrays import Floats, Integers
from .._problems.held_out import probabilities
from .intervals import around_share
from .markup import Interval, Tabular
from .style import COLOURS

_FLAGGED = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9])  # shares of the rows
_MOST_GROUPS, _ROWS_A_GROUP = 10, 40


class Group(NamedTuple):
    """Test rows with like scores."""

    rows: int
    predicted: float
    observed: Interval


class Bands(NamedTuple):
    """The bins that hold a row, from the highest scores down."""

    lows: Floats
    highs: Floats
    positives: Integers
    negatives: Integers
    calibration: Floats | None

    @classmethod
    def of(cls, model: Mapping[str, Any]) -> Self | None:
        if not (stored := model.get("test_histogram")):
            return None
        positives, negatives = (stored[key].astype(np.int64) for key in ("positives", "negatives"))
        if not (positives.any() and negatives.any()):
            return None
        kept, edges = np.flatnonzero(positives + negatives)[::-1], stored["edges"]
        calibration = model.get("calibration")
        return cls(edges[kept], edges[kept + 1], positives[kept], negatives[kept], calibration)

    def thresholds(self) -> Tabular | None:
        """At edges of bins, where the counts are exact."""
        found, alarms = self.positives.cumsum(), self.negatives.cumsum()
        flagged, rows = found + alarms, []
        chosen = self._nearest(_FLAGGED)
        largest = np.abs(self.lows[chosen]).max(initial=0) or 1
        places = max(0, 4 - int(np.floor(np.log10(largest))))
        for at in chosen:
            row = {"Score at least": f"{self.lows[at]:.{places}f}"}
            if self.calibration is not None and self.calibration[0] > 0:
                row["Risk at least"] = f"{probabilities(self.lows, self.calibration)[at]:.1%}"
            row["Rows flagged"] = f"{flagged[at] / flagged[-1]:.1%}"
            row["Sensitivity"] = f"{found[at] / found[-1]:.1%}"
            row["Specificity"] = f"{1 - alarms[at] / alarms[-1]:.1%}"
            row["Precision"] = f"{found[at] / flagged[at]:.1%}"
            rows.append(row)
        return Tabular.of(rows) if rows else None

    def groups(self) -> list[Group]:
        """Of about equal size, from the lowest scores up. A row counts at its bin's middle."""
        if self.calibration is None or len(self.lows) < 2:
            return []
        sizes = self.positives + self.negatives
        middles = np.ma.masked_invalid([self.lows, self.highs]).mean(axis=0).data
        expected = sizes * probabilities(middles, self.calibration)
        count = int(np.clip(sizes.sum() // _ROWS_A_GROUP, 2, _MOST_GROUPS))
        starts = [0, *(self._nearest(np.arange(1, count) / count) + 1)]
        totals = (np.add.reduceat(x, starts)[::-1] for x in (sizes, self.positives, expected))
        return [
            Group(rows, total / rows, around_share(hits, rows))
            for rows, hits, total in zip(*totals, strict=True)
        ]

    def draw_roc(self, axes: Axes) -> None:
        x, y = (np.append(0, n.cumsum()) / n.sum() for n in (self.negatives, self.positives))
        axes.fill_between(x, y, color=COLOURS[0], alpha=0.1, linewidth=0)
        axes.plot(x, y, color=COLOURS[0], linewidth=1.6, label="this model", clip_on=False)
        _square(axes, 1, "guessing")
        axes.set_xlabel("negatives wrongly flagged (1 − specificity)")
        axes.set_ylabel("positives found (sensitivity)")

    def draw_calibration(self, axes: Axes) -> None:
        groups = self.groups()
        predicted = [group.predicted for group in groups]
        share, low, high = np.array([group.observed for group in groups]).T
        axes.vlines(predicted, low, high, color=COLOURS[0], linewidth=0.9)
        axes.plot(predicted, share, "o", c=COLOURS[0], label="a group of test rows", clip_on=False)
        _square(axes, min(1, 1.1 * max(*predicted, *high)), "risks that come true")
        axes.set(xlabel="risk that the model gave", ylabel="share that was positive")

    def _nearest(self, shares: Floats) -> Integers:
        """The bins down to which about these shares of the rows lie. Never the last bin."""
        totals = (self.positives + self.negatives).cumsum()
        if len(totals) < 2:
            return np.empty(0, np.int64)
        return np.unique(np.abs(totals[:-1] / totals[-1] - shares[:, None]).argmin(axis=1))


def _square(axes: Axes, top: float, diagonal: str) -> None:
    axes.plot([0, top], [0, top], color="0.5", linewidth=0.8, dashes=(4, 2), label=diagonal)
    axes.set(xlim=(0, top), ylim=(0, top), aspect="equal")
    for ruler in axes.xaxis, axes.yaxis:
        ruler.set_major_formatter(PercentFormatter(1, decimals=0 if top > 0.2 else None))
    axes.legend(loc="lower right")
