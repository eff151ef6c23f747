"""The winners in order, with how far each is behind the first on the same seeds."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.arrays import Floats
from .markup import Cell, Interval, Spread, Table
from .metrics import SHORT, Measure, vanishes
from .search import Winner
from .settings import METHOD, Setting, value_text

_NO_INTERVAL = Interval(math.nan, math.nan, math.nan)


def interval(values: Floats) -> Interval:
    """Student's 95% interval of the mean."""
    from scipy.special import stdtrit

    mean, deviation = Spread.of(values)
    half = float(stdtrit(len(values) - 1, 0.975)) * deviation / math.sqrt(len(values))
    return Interval(mean, mean - half, mean + half)


class Ranking:
    def __init__(self, winners: Sequence[Winner], measure: Measure) -> None:
        self.measure = measure
        pairs = [(one, Setting({METHOD: one.entrant.name}, one.runs)) for one in winners]
        pairs.sort(key=lambda pair: measure.badness(self._values(pair[1])))
        self.winners, self.settings = [one for one, _ in pairs], [one for _, one in pairs]

    @property
    def has_values(self) -> bool:
        return self.measure.badness(self._values(self.settings[0])) < math.inf

    def table(self) -> Table:
        rows = [self._row(*pair) for pair in zip(self.winners, self.settings, strict=True)]
        bold = [(0, "method"), (0, self.measure.metric)] if self.has_values else []
        return Table(list(rows[0]), [list(row.values()) for row in rows], bold)

    def brief_table(self) -> Table:
        """What fits on a page."""
        table = self.table()
        left_out = {"rounds", "settings_tried", "difference" * vanishes(self.measure.metric)}
        return table.only(set(table.header) - left_out)

    def is_level_with_first(self, setting: Setting) -> bool:
        """Whether the seeds leave open which of the two is better."""
        if vanishes(self.measure.metric) and math.isfinite((ratio := self._ratio(setting)).mean):
            return not (ratio.low > 1 or ratio.high < 1)
        difference = self._difference(setting)
        return math.isfinite(difference.mean) and not (difference.low > 0 or difference.high < 0)

    def caveats(self) -> Iterator[str]:
        metric, first = self.measure.metric, self.winners[0].entrant.name
        for winner, setting in zip(self.winners, self.settings, strict=True):
            name = winner.entrant.name
            for steps in winner.ruled_out:
                yield f"{name} blew up on a fresh seed at {steps}, so it takes shorter steps."
            if setting.failures:
                yield f"{name} has no value: {setting.trouble()} at {winner.steps}."
            elif not self._improved(setting):
                yield f"{name} ends no better in {metric} than it began."
            elif winner.ladder.is_at_limit:
                yield f"{name} is best at the end of the search. Start it from {winner.steps}."
            if setting.count(SHORT):
                yield f"{name} ran out of rounds before its budget, so its last values count."
        level = [one.values[METHOD] for one in self.settings[1:] if self.is_level_with_first(one)]
        if level:
            yield f"these seeds do not tell {first} from {' or '.join(level)}. More --seeds may."
        if len({(len(one.entrant.variants), one.entrant.searches) for one in self.winners}) > 1:
            tried = "; ".join(f"{one.entrant.name} {one.tried}" for one in self.winners)
            yield f"the lists in the blocks made the tuning uneven. Settings tried: {tried}."

    def _row(self, winner: Winner, setting: Setting) -> dict[str, Cell]:
        row: dict[str, Cell] = {"method": winner.entrant.name}
        if any(one.variant.choice for one in self.winners):
            row["choice"] = winner.variant.choice
        one_step = all(one.steps.x == one.steps.y for one in self.winners)
        keys = ["step"] if one_step else ["step_x", "step_y"]
        row |= {key: value_text(step) for key, step in zip(keys, winner.steps, strict=False)}
        row["seeds"] = len(setting.runs)
        row[self.measure.metric] = Spread.of(self._values(setting))
        row["difference"] = self._difference(setting)
        if vanishes(self.measure.metric):
            row["ratio"] = self._ratio(setting)
        row["rounds"] = Spread.of(setting.final("rounds"))
        row["settings_tried"] = winner.tried
        row["status"] = setting.trouble() or "finished"
        return row

    def _values(self, setting: Setting) -> Floats:
        return setting.final(self.measure.metric)

    def _difference(self, setting: Setting) -> Interval:
        return interval(self._values(setting) - self._values(self.settings[0]))

    def _ratio(self, setting: Setting) -> Interval:
        """For values that lie decades apart, whose differences say little."""
        own, first = self._values(setting), self._values(self.settings[0])
        if not (own > 0).all() or not (first > 0).all():
            return _NO_INTERVAL
        with np.errstate(over="ignore"):
            return Interval(*np.exp(interval(np.log(own) - np.log(first))).tolist())

    def _improved(self, setting: Setting) -> bool:
        starts = np.array([run.column(self.measure.metric)[0] for run in setting.runs])
        return self.measure.badness(self._values(setting)) < self.measure.badness(starts)
