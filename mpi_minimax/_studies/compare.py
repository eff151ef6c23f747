"""A comparison from its question to its files."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._core.documents import dump_yaml, flatten
from .._core.errors import InputError
from .._core.keys import Section
from .._core.notes import inform
from .._core.progress import say
from .._run.spec import Seed, parse_assignments, read_document
from .entrants import PART_KEYS, Entrant, entrants
from .executor import Work, interleaved
from .files import write_whole
from .leaderboard import Leaderboard
from .markup import as_csv, as_latex, printable
from .metrics import COSTS, Budget, Measure, headlines, on_test_rows, on_validation
from .search import Winner, tuned
from .selection import Selection
from .settings import shared_metrics
from .trials import RUNS, WINNERS, Folder, Rules, Trials

MOST_SEEDS = 1000  # the tuning seeds begin this far past the spec's
_TRAINING_METRICS = ("duality_gap", "primal_value", "stationarity")


class Question(NamedTuple):
    """The command's arguments."""

    spec: Path
    methods: Sequence[str]
    budget: str
    folder: Path
    assignments: Sequence[str]
    metric: str | None
    by: str | None
    seeds: int
    tuning_seeds: int
    keep_ratio: bool
    force: bool


class Comparison:
    """Making one refuses all that can be without a run, and writes nothing."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self._budget = Budget.parse("--budget", question.budget)._replace(must_be_spent=False)
        overrides = parse_assignments(question.assignments)
        self._base = read_document(question.spec, overrides)
        if self._base.pop("sweep", None) is not None:
            raise InputError(
                "compare makes its own sweep, and this spec has one.",
                "Add `--set sweep=null`.",
                code="key-conflict",
            )
        if self._base.pop("stop_at", None) is not None:
            inform("key-ignored", "--budget ends the runs, in place of the spec's stop_at.")
        self._entrants = entrants(question.methods, self._base, self._shared_keys(overrides))
        self._require_fair_budget()

    def work(self) -> Work[Leaderboard]:
        question, first = self._question, int(Section("", self._base).take("seed", Seed, 0))
        folder = Folder(question.folder)
        tuning_seeds = range(first + MOST_SEEDS, first + MOST_SEEDS + question.tuning_seeds)
        fresh_seeds = range(first, first + question.seeds)
        rules = Rules(
            self._base, self._budget, folder, tuning_seeds, fresh_seeds, question.keep_ratio
        )
        folder.begin(rules.terms, [one.stem for one in self._entrants] if question.force else [])
        trials = [[Trials(rules, one) for one in entrant.variants] for entrant in self._entrants]
        yield from interleaved(one.prepare() for own in trials for one in own)
        available = shared_metrics(one.pilot for own in trials for one in own)
        ranked_by, tuned_by = self._measures([name for name in available if name not in COSTS])
        say(f"Tuning for {tuned_by} at {self._budget}, then ranking by {ranked_by.metric}.")
        winners = yield from interleaved(
            self._tune(*pair, tuned_by) for pair in zip(self._entrants, trials, strict=True)
        )
        folder.promote([winner.setting for winner in winners])
        self._write(leaderboard := Leaderboard(winners, ranked_by))
        return leaderboard

    def _shared_keys(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """The spec's own `algorithm` serves every method, unless it is about one of them."""
        section = self._base.pop("algorithm", None) or {}
        if not isinstance(section, dict):
            raise InputError(
                f"algorithm must hold `key: value` lines, not {section!r}.", code="key-value"
            )
        keys, naming = flatten(section), {"method", *PART_KEYS}
        if not naming & {key for key in keys if keys[key] is not None}:
            return keys
        assigned = flatten(overrides)
        shared = {key: keys[key] for key in keys if f"algorithm.{key}" in assigned}
        if naming & set(shared):
            raise InputError("--method names the methods, so --set cannot.", code="option-conflict")
        if unused := [key for key in keys if key not in (*naming, *shared)]:
            text = f"--method replaces the spec's method, with its {', '.join(unused)}."
            inform("key-ignored", text)
        return shared

    def _require_fair_budget(self) -> None:
        if self._budget.cost == "seconds":
            raise InputError(
                "--budget cannot be in seconds, which change with the machine's load.",
                "Use samples, or link_seconds for the time on a network.",
                code="option-value",
            )
        network = Section("", self._base).section("network")
        if self._budget.cost == "link_seconds" and "link" not in network:
            raise InputError(
                "--budget in link_seconds needs network.link in the spec.", code="key-missing"
            )

    def _measures(self, available: Collection[str]) -> tuple[Measure, Measure]:
        """What ranks the methods, and what tunes them."""
        question = self._question
        ranked = Measure.parse("--metric", question.metric or headlines(available)[0], available)
        if question.by:
            chosen = Measure.parse("--by", question.by, available)
            if on_test_rows(chosen.metric):
                raise InputError(
                    f"--by {chosen.metric} would tune on the test set.",
                    "Name another.",
                    code="option-value",
                )
            return ranked, chosen
        if (twin := on_validation(ranked.metric)) in available:
            return ranked, ranked._replace(metric=twin)
        stand_in = next((name for name in _TRAINING_METRICS if name in available), "stationarity")
        text = f"with data.validation, steps would be chosen by {twin}, not {stand_in}."
        inform("validation-missing", text)
        return ranked, Measure.parse("--by", stand_in, available)

    def _tune(self, entrant: Entrant, variants: list[Trials], measure: Measure) -> Work[Winner]:
        winner = yield from tuned(entrant, variants, measure)
        say(f"{printable(entrant.name)}: {winner.steps}, the best of {winner.tried}")
        return winner

    def _write(self, leaderboard: Leaderboard) -> None:
        from .figures import plot

        selection = Selection([one.setting for one in leaderboard.winners], [leaderboard.metric])
        files = {
            "table.csv": as_csv(leaderboard.table()).encode(),
            "table.tex": as_latex(leaderboard.brief_table()).encode(),
            "figure.pdf": plot(selection, "pdf"),
        }
        for winner in leaderboard.winners:
            name = winner.entrant.stem.removeprefix("method=")
            files[f"{WINNERS}/{name}.yaml"] = self._spec_of(winner)
        inputs = [self._question.spec, *selection.inputs()]
        for name, content in files.items():
            write_whole(self._question.folder / name, content, inputs)

    def _spec_of(self, winner: Winner) -> bytes:
        run = winner.setting.runs[0]
        heading = (
            f"# `mpi-minimax run` repeats {RUNS}/{run.path.name}, which was read at round "
            f"{run.column('rounds')[-1]}:\n# the last that it measured within {self._budget}.\n"
        )
        return (heading + dump_yaml(winner.ladder.trials.document(winner.steps, run.seed))).encode()
