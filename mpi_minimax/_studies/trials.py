"""The runs of a comparison: where they lie, and the spec of each for a budget, steps and a seed."""

import math
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.documents import Document
from .._core.errors import InputError
from .._core.keys import Section
from .._core.notes import inform
from .._methods.algorithm import PLAIN_RECIPE, Algorithm
from .._results.reader import Result, load
from .._run.spec import Output, Spec, with_values
from .entrants import STEP_KEYS, Variant, gives_steps
from .executor import Task, Work
from .files import has_begun, results_in, write_whole
from .markup import value_text
from .metrics import Budget, History
from .settings import Setting

RUNS, TRIALS, WINNERS = "runs", "trials", "winners"
_MEASUREMENTS = 200  # at least, so a run is read within 0.5% of its budget
_FEWEST_MEASUREMENTS = 5  # whatever the spec says, as screening reads the first quarter
_PILOT_ROUNDS, _ENOUGH_ROUNDS = 200, 20
_SLACK = 10  # how many times the expected rounds a run may take to spend its budget
_MOST_ROUNDS = 10**12


class Folder:
    """A comparison's results: the winners' in `runs`, and all others in `trials`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def begin(self, terms: str, replaced: Collection[str]) -> None:
        """Removes the runs whose names have those stems, and with new terms all others too."""
        record = self.path / TRIALS / "budget.txt"
        if not record.exists():
            for part in (self.path / name for name in (RUNS, TRIALS, WINNERS)):
                if any(part.glob("*")):
                    fact = f"{part} is not from compare."
                    raise InputError(fact, "Choose another -o.", code="output-exists")
        for entry in self._entries():
            earlier = record.read_text().strip()
            if earlier != terms and not replaced:
                raise InputError(
                    f"{self.path} holds a comparison for the budget {earlier}, not {terms}.",
                    "Choose another -o, or replace it with --force.",
                    code="output-exists",
                )
            if earlier != terms or any(entry.name.startswith(f"{one},") for one in replaced):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        write_whole(record, f"{terms}\n".encode())

    def place(self, name: str) -> str:
        """Where in the folder the result of that name is, or is to be."""
        return f"{RUNS if has_begun(self.path / RUNS / name) else TRIALS}/{name}"

    def promote(self, settings: Sequence[Setting]) -> None:
        """Leaves their runs in `runs` and no other, so that `plot` and `table` can take it."""
        runs, names = self.path / RUNS, {run.path.name for one in settings for run in one.runs}
        runs.mkdir(exist_ok=True)
        for entry in self._entries():
            entry.rename((runs if entry.name in names else self.path / TRIALS) / entry.name)
        for setting in settings:
            setting.runs = [History.of(runs / run.path.name, run.budget) for run in setting.runs]

    def rounds_done(self) -> int:
        """By all its runs, which tells a batch script whether the comparison advances."""
        paths = (path for part in (RUNS, TRIALS) for path in results_in(self.path / part))
        return sum(load(path).rounds_done for path in paths if has_begun(path))

    def _entries(self) -> list[Path]:
        patterns = (f"{part}/method=*.h5{end}" for part in (RUNS, TRIALS) for end in ("", ".parts"))
        return [path for pattern in patterns for path in self.path.glob(pattern)]


class StepSizes(NamedTuple):
    x: float
    y: float

    def times(self, in_x: float, in_y: float) -> "StepSizes":
        """Three digits are easy to quote."""
        if in_x == in_y == 1:
            return self
        return StepSizes(float(f"{self.x * in_x:.3g}"), float(f"{self.y * in_y:.3g}"))

    def keys(self) -> dict[str, float]:
        return {"step": self.x} if self.x == self.y else {"step_x": self.x, "step_y": self.y}

    def __str__(self) -> str:
        return ",".join(f"{key}={value_text(step)}" for key, step in self.keys().items())


class Rules(NamedTuple):
    """What is the same for every method."""

    base: Document
    budget: Budget
    folder: Folder
    tuning_seeds: range
    fresh_seeds: range
    keep_ratio: bool

    @property
    def recording(self) -> Document:
        """What the spec's `output` asks for, beyond what a comparison would do without it."""
        keys = Section("", self.base).section("output")
        given = [key for key in ("iterates_every", "metrics_every") if key in keys]
        output = keys.build(Output).settings()
        if not output["iterates_every"]:
            given = [key for key in given if key != "iterates_every"]
        return {key: output[key] for key in given}

    @property
    def terms(self) -> str:
        """What all runs in a folder must share, and a resume does not compare."""
        asked = (f"output.{key}={value}" for key, value in self.recording.items())
        return " with ".join([str(self.budget), *asked])


class Trials:
    """The runs of one variant."""

    start: StepSizes
    pilot: History  # a few rounds, which show the `auto` steps, the metrics and what a round costs
    _expected_rounds: float
    _every: int | str  # rounds between measurements

    def __init__(self, rules: Rules, variant: Variant) -> None:
        self.rules, self.variant, self._name = rules, variant, variant.stem.removeprefix("method=")
        self._results: dict[str, Result] = {}

    def prepare(self) -> Work[None]:
        """The pilot is always resumed, and so refuses a spec, data or code that has changed."""
        block = self.variant.block
        try:
            self.pilot = yield from self._pilot("pilot", block)
        except InputError as error:
            if gives_steps(block) or error.code != "step-missing":
                raise
            stand_in = yield from self._pilot("stand-in", {"method": PLAIN_RECIPE})
            self.pilot = yield from self._pilot("pilot-0", self._block(_steps_of(stand_in)))
        self.start = steps = _steps_of(self.pilot)
        for retry in range(1, 4):
            measured = self.pilot.column("rounds")[-1]
            if self.pilot.result.status != "diverged" or measured >= _ENOUGH_ROUNDS:
                break
            steps = steps.times(1 / 64, 1 / 64)
            self.pilot = yield from self._pilot(f"pilot-{retry}", self._block(steps))
        self._expected_rounds = self._pace()
        self._every = self._measuring_interval()

    @property
    def has_free_ratio(self) -> bool:
        return not self.rules.keep_ratio and len(self.pilot.result.solution.y) > 0

    def runs(self, steps: StepSizes, seeds: Sequence[int], share: float = 1) -> Work[list[History]]:
        """Read up to that share of the budget. A run for a larger share continues this one."""
        budget = self.rules.budget._replace(amount=self.rules.budget.amount * share)
        stem = f"{self.variant.stem},{steps}"
        specs = {f"{stem},seed={seed}.h5": self.document(steps, seed, share) for seed in seeds}
        due = {name: x for name, x in specs.items() if not self._covers(name, budget, x["rounds"])}
        yield from self._run(due)
        runs = [History(self._result(name), budget) for name in specs]
        for run in runs:
            if run.checksums != self.pilot.checksums:
                raise InputError(
                    f"a file that {run.path} read has changed since the comparison began.",
                    "Start afresh with --force.",
                    code="resume-changed",
                )
        return runs

    def document(self, steps: StepSizes, seed: int, share: float = 1) -> Document:
        budget, block = self.rules.budget, self._block(steps)
        if block.get("schedule"):  # one that plans for the run's length must be told it
            schedule = Algorithm.parse(Section("algorithm", block)).schedule
            assert schedule
            block["schedule"] = schedule.resolved(int(self._expected_rounds)).document()
        exact = budget.cost == "rounds" or block.get("tuning") == "theory"  # which plans likewise
        rounds = self._expected_rounds if exact else _SLACK * self._expected_rounds
        return self._document(block, seed, max(1, int(rounds)), self._every, budget.amount * share)

    def _measuring_interval(self) -> int | str:
        asked: int | str | None = self.rules.recording.get("metrics_every")
        if asked is None:
            return _round_figure(self._expected_rounds / _MEASUREMENTS)
        most = max(1, self._expected_rounds / _FEWEST_MEASUREMENTS)
        if isinstance(asked, str) or 0 < asked <= most:
            return asked
        inform(
            "key-ignored",
            f"{self._name} is measured every {_round_figure(most)} rounds, as "
            f"output.metrics_every: {asked} leaves too few values within the budget.",
        )
        return _round_figure(most)

    def _block(self, steps: StepSizes) -> Document:
        kept = {key: value for key, value in self.variant.block.items() if key not in STEP_KEYS}
        return kept | steps.keys()

    def _document(
        self, block: Document, seed: int, rounds: int, every: int | str, amount: float
    ) -> Document:
        cost = self.rules.budget.cost
        values = {"seed": seed, "rounds": rounds, "algorithm": block}
        values |= {"output.iterates_every": 0, "output.metrics_every": every}
        if seed in self.rules.fresh_seeds:
            values["output.iterates_every"] = self.rules.recording.get("iterates_every", 0)
        values["stop_at"] = {"metric": "round" if cost == "rounds" else cost, "above": amount}
        return with_values(self.rules.base, values)

    def _pilot(self, kind: str, block: Document) -> Work[History]:
        name, rules = f"{self.variant.stem},{kind}.h5", self.rules
        seed, amount = rules.tuning_seeds[0], rules.budget.amount
        asked = rules.recording.get("metrics_every", 1)
        every = asked if asked in range(1, _ENOUGH_ROUNDS) else _ENOUGH_ROUNDS
        yield from self._run({name: self._document(block, seed, _PILOT_ROUNDS, every, amount)})
        return History(self._result(name))

    def _pace(self) -> float:
        """The rounds that the budget should buy. The first is apart, as it may be far dearer."""
        budget, spent = self.rules.budget, self.pilot.column(self.rules.budget.cost)
        if len(spent) < 3:
            return budget.amount if budget.cost == "rounds" else _PILOT_ROUNDS
        rounds = self.pilot.column("rounds")
        each = float((np.diff(spent[1:]) / np.diff(rounds[1:])).mean())
        first = spent[1] - each * (rounds[1] - 1)
        if first > budget.amount:
            raise InputError(
                f"--budget {budget} does not pay for the first round of {self._name}, which "
                f"costs {first:.12g}.",
                "Raise it.",
                code="option-value",
            )
        if budget.amount > each * _MOST_ROUNDS:
            raise InputError(
                f"{self._name} spends {each:g} {budget.cost} a round, so it would never use up "
                f"--budget {budget}.",
                "Lower it, or choose another cost.",
                code="option-value",
            )
        return float(1 + (budget.amount - first) / each)

    def _covers(self, name: str, budget: Budget, rounds: int) -> bool:
        if not has_begun(self._path(name)):
            return False
        result = self._result(name)
        if result.status != "finished":
            return result.status == "diverged"
        return History(result, budget).spent_budget or result.rounds_done >= rounds

    def _run(self, documents: dict[str, Document]) -> Work[None]:
        """Raises the error of the first that could not run."""
        tasks = [Task(self.rules.folder.place(x), Spec.parse(documents[x])) for x in documents]
        for name in documents:
            self._results.pop(name, None)
        reports = (yield tasks) if tasks else {}
        for task in tasks:
            if error := reports[task.name].error:
                raise error.within(task.name)

    def _result(self, name: str) -> Result:
        if name not in self._results:
            self._results[name] = History.of(self._path(name)).result
        return self._results[name]

    def _path(self, name: str) -> Path:
        return self.rules.folder.path / self.rules.folder.place(name)


def _steps_of(run: History) -> StepSizes:
    algorithm = run.result.spec["algorithm"]
    return StepSizes(algorithm["step_x"], algorithm["step_y"])


def _round_figure(most: float) -> int:
    """The largest of 1, 2, 5, 10, 20, ... up to that, so that a round budget lies on the grid."""
    power = 10 ** int(math.log10(max(1, most)))
    return int(max(digit * power for digit in (1, 2, 5) if digit * power <= max(1, most)))
