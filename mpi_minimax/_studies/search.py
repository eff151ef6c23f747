"""Tuning one method: the same search of steps for each, and then its runs on fresh seeds."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .entrants import Entrant, Variant
from .executor import Work, interleaved
from .metrics import Measure
from .settings import METHOD, Setting
from .trials import StepSizes, Trials

# Rung r has the starting step times 2^(r/2).
_SCREENED = range(-4, 9, 2)
_FARTHEST = 32
# Just under a quarter, so that it leaves out a last row that continuing the run would drop.
_SCREENING_SHARE = 0.2499
_TILTS = ((4, 0), (-4, 0), (0, 4), (0, -4))  # one step alone, by a factor of 4
_MOST_TILTS = 4
_MOST_RETREATS = 3


class Rungs(NamedTuple):
    x: int
    y: int

    def moved(self, x: int, y: int) -> "Rungs":
        return Rungs(self.x + x, self.y + y)

    def reaches(self, other: "Rungs") -> bool:
        return self.x >= other.x and self.y >= other.y


class Ladder:
    """The steps tried for one variant, and how badly each did on the tuning seeds."""

    def __init__(self, trials: Trials, measure: Measure, searches: bool) -> None:
        self.trials, self._measure, self._searches = trials, measure, searches
        self.tried: set[Rungs] = set()
        self._badness: dict[Rungs, float] = {}  # for the whole budget
        self._failed: list[Rungs] = []  # on a fresh seed

    @property
    def best(self) -> Rungs:
        """If all have failed, the smallest."""
        sound = {rungs: badness for rungs, badness in self._badness.items() if badness < math.inf}
        return _least(sound) if sound else min(self._badness, key=sum)

    @property
    def badness(self) -> float:
        return self._badness[self.best]

    @property
    def is_at_limit(self) -> bool:
        x, y = self.best
        return max(abs(x), abs(y)) >= _FARTHEST or abs(x - y) >= _MOST_TILTS * _TILTS[0][0]

    def steps(self, rungs: Rungs) -> StepSizes:
        return self.trials.start.times(2 ** (rungs.x / 2), 2 ** (rungs.y / 2))

    def search(self) -> Work[None]:
        """A short budget flatters long steps, so screening only says where the climb begins."""
        if not self._searches:
            yield from self._settle([Rungs(0, 0)])
            return
        seeds, screened = self.trials.rules.tuning_seeds[:1], [Rungs(r, r) for r in _SCREENED]
        early = yield from self._try(screened, seeds, _SCREENING_SHARE)
        self._badness = {rungs: math.inf for rungs in early if early[rungs] == math.inf}
        yield from self._climb(_least(early))
        if self.trials.has_free_ratio and self.badness < math.inf:
            for _ in range(_MOST_TILTS):
                yield from self._settle(self.best.moved(*tilt) for tilt in _TILTS)
            yield from self._climb(self.best)

    def retreat(self) -> Work[None]:
        """Rules out the best steps, and all longer ones."""
        self._failed.append(failed := self.best)
        self._badness |= {rungs: math.inf for rungs in self._badness if rungs.reaches(failed)}
        yield from self._climb(self.best)

    def _climb(self, at: Rungs) -> Work[None]:
        """Both steps together, until the best beats both neighbours: by 2, and then by √2."""
        for stride in (2, 1):
            while (yield from self._settle(self._around(at, stride))):
                at = self.best
            at = self.best

    def _around(self, at: Rungs, stride: int) -> list[Rungs]:
        if at in self._badness and self.badness == math.inf:
            return [self.best.moved(-2 * stride, -2 * stride)]
        return [at.moved(by, by) for by in (-stride, 0, stride)]

    def _settle(self, candidates: Iterable[Rungs]) -> Work[bool]:
        """Runs for the whole budget those that are new and allowed. Returns whether any was."""
        due = [
            rungs
            for rungs in candidates
            if rungs not in self._badness
            and max(map(abs, rungs)) <= _FARTHEST
            and not any(map(rungs.reaches, self._failed))
        ]
        self._badness |= yield from self._try(due, self.trials.rules.tuning_seeds)
        return bool(due)

    def _try(
        self, due: Sequence[Rungs], seeds: Sequence[int], share: float = 1
    ) -> Work[dict[Rungs, float]]:
        self.tried.update(due)
        found = yield from interleaved(self.trials.runs(self.steps(r), seeds, share) for r in due)
        finals = (Setting({}, runs).final(self._measure.metric) for runs in found)
        return dict(zip(due, map(self._measure.badness, finals), strict=True))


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
    yield from interleaved(ladder.search() for ladder in ladders)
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


def _least(badness: dict[Rungs, float]) -> Rungs:
    """A tie goes to the start's ratio, and then to the steps nearest the start."""
    return min(badness, key=lambda at: (badness[at], abs(at.x - at.y), abs(sum(at)), at))
