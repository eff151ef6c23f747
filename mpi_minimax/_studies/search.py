"""Tuning one method: the same search of steps for each, and then its runs on fresh seeds."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .entrants import Entrant, Variant
from .executor import Work, together
from .metrics import Measure
from .settings import METHOD, Setting
from .trials import StepSizes, Trials

# Rung r has the starting steps times 2^(r/2).
_SCREENED = range(-4, 9, 2)
_FARTHEST = 32
# Just under a quarter, so that it leaves out a last row that continuing the run would drop.
_SCREENING_SHARE = 0.2499
_MOST_RETREATS = 3


class Ladder:
    """The steps tried for one variant, and how badly each did on the tuning seeds."""

    def __init__(self, trials: Trials, measure: Measure, searches: bool) -> None:
        self.trials, self._measure, self._searches = trials, measure, searches
        self.tried: set[int] = set()
        self._badness: dict[int, float] = {}  # for the whole budget
        self._ceiling = _FARTHEST

    @property
    def best(self) -> int:
        """If all have failed, the smallest."""
        sound = {rung: badness for rung, badness in self._badness.items() if badness < math.inf}
        return _least(sound) if sound else min(self._badness)

    @property
    def badness(self) -> float:
        return self._badness[self.best]

    @property
    def is_at_limit(self) -> bool:
        return abs(self.best) >= _FARTHEST

    def steps(self, rung: int) -> StepSizes:
        return self.trials.start.times(2 ** (rung / 2))

    def search(self) -> Work[None]:
        """A short budget flatters long steps, so screening only says where the climb begins."""
        first = 0
        if self._searches:
            seeds = self.trials.rules.tuning_seeds[:1]
            early = yield from self._try(_SCREENED, seeds, _SCREENING_SHARE)
            self._badness = {rung: math.inf for rung in early if early[rung] == math.inf}
            first = _least(early)
        yield from self._climb(first)

    def retreat(self) -> Work[None]:
        """Rules out the best steps, and all longer ones."""
        failed = self.best
        self._ceiling = failed - 1
        self._badness |= {rung: math.inf for rung in self._badness if rung >= failed}
        yield from self._climb(self.best)

    def _climb(self, rung: int) -> Work[None]:
        """Until the best has been compared with both neighbours: by 2, and then by √2."""
        for stride in (2, 1) if self._searches else (0,):
            while rungs := self._untried(rung, stride):
                self._badness |= yield from self._try(rungs, self.trials.rules.tuning_seeds)
                rung = self.best
            rung = self.best

    def _untried(self, rung: int, stride: int) -> list[int]:
        if self._badness and min(self._badness.values()) == math.inf == self._badness.get(rung):
            near = {min(self._badness) - 2 * stride}
        else:
            near = {rung - stride, rung, rung + stride}
        near -= set(self._badness)
        return sorted(one for one in near if -_FARTHEST <= one <= self._ceiling)

    def _try(
        self, rungs: Sequence[int], seeds: Sequence[int], share: float = 1
    ) -> Work[dict[int, float]]:
        self.tried.update(rungs)
        found = yield from together(self.trials.runs(self.steps(r), seeds, share) for r in rungs)
        finals = (Setting({}, runs).final(self._measure.metric) for runs in found)
        return dict(zip(rungs, map(self._measure.badness, finals), strict=True))


class Winner(NamedTuple):
    entrant: Entrant
    ladder: Ladder
    steps: StepSizes
    setting: Setting  # its runs on the fresh seeds
    tried: int  # settings
    ruled_out: list[StepSizes]  # better in tuning, but failed on a fresh seed

    @property
    def variant(self) -> Variant:
        return self.ladder.trials.variant


def tuned(entrant: Entrant, variants: Iterable[Trials], measure: Measure) -> Work[Winner]:
    """The best steps lie near the edge of stability, and a fresh seed may put them past it."""
    ladders = [Ladder(trials, measure, entrant.searches) for trials in variants]
    yield from together(ladder.search() for ladder in ladders)
    ruled_out: list[StepSizes] = []
    while True:
        ladder = min(ladders, key=lambda ladder: ladder.badness)
        steps, hopeless = ladder.steps(ladder.best), ladder.badness == math.inf
        runs = yield from ladder.trials.runs(steps, ladder.trials.rules.fresh_seeds)
        setting = Setting({METHOD: entrant.name}, runs)
        stands = hopeless or not entrant.searches or not setting.failures
        if stands or len(ruled_out) == _MOST_RETREATS:
            tried = sum(len(ladder.tried) for ladder in ladders)
            return Winner(entrant, ladder, steps, setting, tried, ruled_out)
        ruled_out.append(steps)
        yield from ladder.retreat()


def _least(badness: dict[int, float]) -> int:
    """A tie goes to the rung nearest the start."""
    return min(badness, key=lambda rung: (badness[rung], abs(rung), rung))
