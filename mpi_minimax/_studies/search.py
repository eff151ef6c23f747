"""Tuning one method: the same search of steps for each, and then its runs on fresh seeds."""

import math
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.documents import Document
from .._core.errors import InputError
from .._core.keys import Section
from .._methods.algorithm import Algorithm
from .._results.layout import Layout
from .._results.reader import Result
from .._run.spec import Spec, with_values
from .entrants import STEP_KEYS, Entrant, Variant, gives_steps
from .executor import Work, completed, together
from .files import write_whole
from .metrics import Budget, Measure, Run
from .settings import Setting, value_text
from .sweep import Point

RUNS, TRIALS, WINNERS = "runs", "trials", "winners"


class Folder:
    def __init__(self, path: Path, budget: Budget, replaced: Collection[str]) -> None:
        """Removes the runs whose names have those stems, and with a new budget all others too."""
        self.path, record = path, path / TRIALS / "budget.txt"
        if not record.exists():
            for name in (RUNS, TRIALS, WINNERS):
                if any((path / name).glob("*")):
                    raise InputError(f"{path / name} is not from compare. Choose another -o.")
        for result in _results(path):
            earlier = record.read_text().strip()
            if earlier != str(budget) and not replaced:
                raise InputError(
                    f"{path} holds a comparison for the budget {earlier}. Choose another -o, or "
                    "replace it with --force."
                )
            if earlier != str(budget) or any(result.name.startswith(f"{one},") for one in replaced):
                shutil.rmtree(result) if result.is_dir() else result.unlink()
        write_whole(record, f"{budget}\n".encode(), ())

    def place(self, name: str) -> str:
        """Where in the folder the result of that name is, or is to be."""
        return f"{RUNS if Layout(self.path / RUNS / name).head() else TRIALS}/{name}"

    def promote(self, names: Collection[str]) -> None:
        """Leaves these results in `runs` and no other, so that `plot` and `table` can take it."""
        (self.path / RUNS).mkdir(exist_ok=True)
        for result in _results(self.path):
            result.rename(self.path / (RUNS if result.name in names else TRIALS) / result.name)


def rounds_done_in(folder: Path) -> int:
    """By all its runs, which tells a batch script whether the comparison advances."""
    results = {Path(str(path).removesuffix(".parts")) for path in _results(folder)}
    return sum(Result(path).rounds_done for path in results if Layout(path).head())


def _results(folder: Path) -> list[Path]:
    patterns = (f"{part}/method=*.h5{end}" for part in (RUNS, TRIALS) for end in ("", ".parts"))
    return [path for pattern in patterns for path in folder.glob(pattern)]


MEASUREMENTS = 200  # at least, so a run is read within 0.5% of its budget
_PILOT_ROUNDS, _ENOUGH_ROUNDS = 200, 20
_SLACK = 10  # how many times the expected rounds a run may take to spend its budget
_MOST_ROUNDS = 10**12
_STAND_IN = "gt-sgda"  # whose `auto` steps a rule without any starts from


class Steps(NamedTuple):
    x: float
    y: float

    def times(self, factor: float) -> "Steps":
        """Three digits are easy to quote."""
        return self if factor == 1 else Steps(*(float(f"{step * factor:.3g}") for step in self))

    def keys(self) -> dict[str, float]:
        return {"step": self.x} if self.x == self.y else {"step_x": self.x, "step_y": self.y}

    def __str__(self) -> str:
        return ",".join(f"{key}={value_text(step)}" for key, step in self.keys().items())


@dataclass(frozen=True)
class Terms:
    """What is the same for every method."""

    base: Document
    budget: Budget
    folder: Folder
    tuning_seeds: range
    fresh_seeds: range


class Trials:
    start: Steps
    pilot: Run  # a few rounds, which show the `auto` steps, the metrics and what a round costs
    _expected_rounds: float

    def __init__(self, terms: Terms, variant: Variant) -> None:
        self.terms, self.variant = terms, variant
        self._results: dict[str, Result] = {}

    def prepare(self) -> Work[None]:
        """The pilot is always resumed, and so refuses a spec, data or code that has changed."""
        block = self.variant.block
        try:
            self.pilot = yield from self._pilot("pilot", block)
        except InputError as error:
            if gives_steps(block) or "algorithm.step" not in str(error):
                raise
            stand_in = yield from self._pilot("stand-in", {"method": _STAND_IN})
            self.pilot = yield from self._pilot("pilot-0", self._block(_steps_of(stand_in)))
        self.start = steps = _steps_of(self.pilot)
        for retry in range(1, 4):
            if self.pilot.result.status != "diverged" or self._pilot_rounds() >= _ENOUGH_ROUNDS:
                break
            steps = steps.times(1 / 64)
            self.pilot = yield from self._pilot(f"pilot-{retry}", self._block(steps))
        self._expected_rounds = self._pace()

    def runs(self, steps: Steps, seeds: Sequence[int], share: float = 1) -> Work[list[Run]]:
        """Read up to that share of the budget. A run for a larger share continues this one."""
        budget = self.terms.budget._replace(amount=self.terms.budget.amount * share)
        names = [f"{self.variant.stem},{steps},seed={seed}.h5" for seed in seeds]
        documents = [self.document(steps, seed, share) for seed in seeds]
        due = {
            name: document
            for name, document in zip(names, documents, strict=True)
            if not self._covers(name, budget, document["rounds"])
        }
        yield from self._run(due)
        runs = [Run(self._result(name), budget) for name in names]
        for run in runs:
            if run.checksums != self.pilot.checksums:
                raise InputError(
                    f"a file that {run.path} read has changed since the comparison began. Start "
                    "afresh with --force."
                )
        return runs

    def document(self, steps: Steps, seed: int, share: float = 1) -> Document:
        budget, block = self.terms.budget, self._block(steps)
        if block.get("schedule"):  # one that plans for the run's length must be told it
            schedule = Algorithm.parse(Section("algorithm", block)).schedule
            assert schedule
            block["schedule"] = schedule.resolved(int(self._expected_rounds)).document()
        exact = budget.cost == "rounds" or block.get("tuning") == "theory"  # which plans likewise
        rounds = self._expected_rounds if exact else _SLACK * self._expected_rounds
        every = _round_figure(self._expected_rounds / MEASUREMENTS)
        return self._document(block, seed, max(1, int(rounds)), every, budget.amount * share)

    def _block(self, steps: Steps) -> Document:
        kept = {key: value for key, value in self.variant.block.items() if key not in STEP_KEYS}
        return kept | steps.keys()

    def _document(
        self, block: Document, seed: int, rounds: int, every: int, amount: float
    ) -> Document:
        cost = self.terms.budget.cost
        values = {"seed": seed, "rounds": rounds, "algorithm": block}
        values |= {"output.iterates_every": 0, "output.metrics_every": every}
        values["stop_at"] = {"metric": "round" if cost == "rounds" else cost, "above": amount}
        return with_values(self.terms.base, values)

    def _pilot(self, kind: str, block: Document) -> Work[Run]:
        name, terms = f"{self.variant.stem},{kind}.h5", self.terms
        seed, amount = terms.tuning_seeds[0], terms.budget.amount
        yield from self._run({name: self._document(block, seed, _PILOT_ROUNDS, 1, amount)})
        return Run(self._result(name))

    def _pilot_rounds(self) -> int:
        return int(self.pilot.column("rounds")[-1])

    def _pace(self) -> float:
        """The rounds that the budget should buy. The first is apart, as it may be far dearer."""
        budget, spent = self.terms.budget, self.pilot.column(self.terms.budget.cost)
        name = self.variant.stem.removeprefix("method=")
        if len(spent) < 3:
            return budget.amount if budget.cost == "rounds" else _PILOT_ROUNDS
        if spent[1] > budget.amount:
            raise InputError(
                f"--budget {budget} does not pay for the first round of {name}, which costs "
                f"{spent[1]:.12g}. Raise it."
            )
        each = float(np.diff(spent[1:]).mean())
        if budget.amount > each * _MOST_ROUNDS:
            raise InputError(
                f"{name} spends {each:g} {budget.cost} a round, so it would never use up --budget "
                f"{budget}. Lower it, or choose another cost."
            )
        return float(1 + (budget.amount - spent[1]) / each)

    def _covers(self, name: str, budget: Budget, rounds: int) -> bool:
        if not Layout(self.terms.folder.path / self.terms.folder.place(name)).head():
            return False
        result = self._result(name)
        if result.status != "finished":
            return result.status == "diverged"
        return Run(result, budget).spent_budget or result.rounds_done >= rounds

    def _run(self, documents: dict[str, Document]) -> Work[None]:
        place = self.terms.folder.place
        for name in documents:
            self._results.pop(name, None)
        yield from completed(
            [Point(place(name), Spec.parse(one)) for name, one in documents.items()]
        )

    def _result(self, name: str) -> Result:
        if name not in self._results:
            self._results[name] = Result(self.terms.folder.path / self.terms.folder.place(name))
        return self._results[name]


def _steps_of(run: Run) -> Steps:
    algorithm = run.result.spec["algorithm"]
    return Steps(algorithm["step_x"], algorithm["step_y"])


def _round_figure(most: float) -> int:
    """The largest of 1, 2, 5, 10, 20, ... up to that, so that a round budget lies on the grid."""
    power = 10 ** int(math.log10(max(1, most)))
    return int(max(digit * power for digit in (1, 2, 5) if digit * power <= max(1, most)))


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

    def steps(self, rung: int) -> Steps:
        return self.trials.start.times(2 ** (rung / 2))

    def search(self) -> Work[None]:
        """A short budget flatters long steps, so screening only says where the climb begins."""
        first = 0
        if self._searches:
            seeds = self.trials.terms.tuning_seeds[:1]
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
                self._badness |= yield from self._try(rungs, self.trials.terms.tuning_seeds)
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
    steps: Steps
    runs: list[Run]  # on the fresh seeds
    tried: int  # settings
    ruled_out: list[Steps]  # better in tuning, but failed on a fresh seed

    @property
    def variant(self) -> Variant:
        return self.ladder.trials.variant


def tuned(entrant: Entrant, variants: Iterable[Trials], measure: Measure) -> Work[Winner]:
    """The best steps lie near the edge of stability, and a fresh seed may put them past it."""
    ladders = [Ladder(trials, measure, entrant.searches) for trials in variants]
    yield from together(ladder.search() for ladder in ladders)
    ruled_out: list[Steps] = []
    while True:
        ladder = min(ladders, key=lambda ladder: ladder.badness)
        steps, hopeless = ladder.steps(ladder.best), ladder.badness == math.inf
        runs = yield from ladder.trials.runs(steps, ladder.trials.terms.fresh_seeds)
        stands = hopeless or not entrant.searches or not Setting({}, runs).failures
        if stands or len(ruled_out) == _MOST_RETREATS:
            tried = sum(len(ladder.tried) for ladder in ladders)
            return Winner(entrant, ladder, steps, runs, tried, ruled_out)
        ruled_out.append(steps)
        yield from ladder.retreat()


def _least(badness: dict[int, float]) -> int:
    """A tie goes to the rung nearest the start."""
    return min(badness, key=lambda rung: (badness[rung], abs(rung), rung))
