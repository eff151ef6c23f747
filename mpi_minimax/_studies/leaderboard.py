"""The winners in order, with how far each is behind the first on the same seeds."""

import math
from collections.abc import Sequence

import numpy as np

from .._core.arrays import Floats
from .._core.notes import inform, warn
from .intervals import around_mean
from .markup import Cell, Interval, Spread, Tabular, value_text
from .metrics import SHORT, History, Measure, vanishes
from .search import Winner

_FAIR_SHARE = 0.9


class Leaderboard:
    def __init__(self, winners: Sequence[Winner], measure: Measure) -> None:
        self.metric, self._badness = measure.metric, measure.badness
        self.winners = sorted(winners, key=lambda winner: self._badness(self._values(winner)))
        self.has_values = self._badness(self._values(self.winners[0])) < math.inf

    def table(self) -> Tabular:
        bold = [(0, "method"), (0, self.metric)] if self.has_values else []
        return Tabular.of([self._row(winner) for winner in self.winners], bold)

    def brief_table(self) -> Tabular:
        """What fits on a page."""
        table = self.table().without(["rounds", "settings_tried"])
        return table.without(["difference"]) if vanishes(self.metric) else table

    def is_level_with_first(self, winner: Winner) -> bool:
        """Whether the seeds leave open which of the two is better."""
        if vanishes(self.metric) and math.isfinite((ratio := self._ratio(winner)).mean):
            return not (ratio.low > 1 or ratio.high < 1)
        difference = self._difference(winner)
        return math.isfinite(difference.mean) and not (difference.low > 0 or difference.high < 0)

    def give_caveats(self) -> None:
        for winner in self.winners:
            self._check(winner)
        first, *others = self.winners
        if level := " or ".join(x.entrant.name for x in others if self.is_level_with_first(x)):
            text = f"these seeds do not tell {first.entrant.name} from {level}. More --seeds may."
            warn("ranking-open", text)
        if len({(len(one.entrant.variants), one.entrant.searches) for one in self.winners}) > 1:
            tried = "; ".join(f"{one.entrant.name} {one.tried}" for one in self.winners)
            text = f"the lists in the blocks made the tuning uneven. Settings tried: {tried}."
            warn("terms-unequal", text)

    def _check(self, winner: Winner) -> None:
        name, setting = winner.entrant.name, winner.setting
        for steps in winner.ruled_out:
            text = f"{name} blew up on a fresh seed at {steps}, so it takes shorter steps."
            inform("step-shortened", text)
        starts = np.array([run.column(self.metric)[0] for run in setting.runs])
        if setting.failures:
            warn("method-failed", f"{name} has no value: {setting.trouble()} at {winner.steps}.")
        elif self._badness(self._values(winner)) >= self._badness(starts):
            warn("method-failed", f"{name} ends no better in {self.metric} than it began.")
        elif winner.ladder.is_at_limit:
            text = f"{name} is best at the end of the search. Start it from {winner.steps}."
            warn("best-at-edge", text)
        if setting.count(SHORT):
            text = f"{name} ran out of rounds before its budget, so its last values count."
            warn("budget-unspent", text)
        elif not setting.failures and (share := min(map(_share_read, setting.runs))) < _FAIR_SHARE:
            text = f"{name} was last measured at {share:.0%} of its budget, and that value counts."
            warn("budget-unspent", f"{text} Lower output.metrics_every.")

    def _row(self, winner: Winner) -> dict[str, Cell]:
        row: dict[str, Cell] = {"method": winner.entrant.name}
        if any(one.variant.choice for one in self.winners):
            row["choice"] = winner.variant.choice
        one_step = all(one.steps.x == one.steps.y for one in self.winners)
        keys = ["step"] if one_step else ["step_x", "step_y"]
        row |= {key: value_text(step) for key, step in zip(keys, winner.steps, strict=False)}
        row["seeds"] = len(winner.setting.runs)
        row[self.metric] = Spread.of(self._values(winner))
        row["difference"] = self._difference(winner)
        if vanishes(self.metric):
            row["ratio"] = self._ratio(winner)
        row["rounds"] = Spread.of(winner.setting.final("rounds"))
        row["settings_tried"] = winner.tried
        row["status"] = winner.setting.trouble() or "finished"
        return row

    def _values(self, winner: Winner) -> Floats:
        return winner.setting.final(self.metric)

    def _difference(self, winner: Winner) -> Interval:
        return around_mean(self._values(winner) - self._values(self.winners[0]))

    def _ratio(self, winner: Winner) -> Interval:
        """For values that lie decades apart, whose differences say little."""
        own, first = self._values(winner), self._values(self.winners[0])
        if not (own > 0).all() or not (first > 0).all():
            return Interval()
        with np.errstate(over="ignore"):
            return Interval(*np.exp(around_mean(np.log(own) - np.log(first))).tolist())


def _share_read(run: History) -> float:
    """Of the budget. A run that is measured in every round has lost nothing by it."""
    assert run.budget
    if run.given["output.metrics_every"] == 1:
        return 1.0
    return float(run.column(run.budget.cost)[-1] / run.budget.amount)
