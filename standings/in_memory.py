"""`compare`'s own search and ranking, on runs that stay in memory.

The standings take thousands of short runs, and writing each one's file would cost more than its
rounds.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace

from msgspec.structs import replace

from mpi_minimax import InputError
from mpi_minimax._core.notes import collecting
from mpi_minimax._run.resolve import resolve
from mpi_minimax._run.resolved import Resolved
from mpi_minimax._run.session import run_in_memory
from mpi_minimax._run.solver import Solver
from mpi_minimax._run.spec import Spec
from mpi_minimax._studies.compare import MOST_SEEDS
from mpi_minimax._studies.entrants import Entrant, Variant
from mpi_minimax._studies.executor import Work
from mpi_minimax._studies.metrics import Budget, History, Measure, rises
from mpi_minimax._studies.search import Winner, tuned
from mpi_minimax._studies.trials import StepSizes

from .contests import METHODS, SEEDS, TUNING_SEEDS, Contest

_CURVE_POINTS = 60


def measure(metric: str) -> Measure:
    return Measure(metric, bool(rises(metric)))


def winner(contest: Contest, method: str) -> Winner | None:
    """None if the method is refused there."""
    with collecting(hold=True):
        try:
            trials = _Trials(contest, method)
        except InputError:
            if contest.problem != "Network":
                raise
            return None
        entrant = Entrant(method, method, [trials.variant], searches=True)
        try:
            next(tuned(entrant, [trials], measure(contest.tuned_by)))
        except StopIteration as end:  # at once, as it waits for no run
            return end.value
    raise AssertionError


class _Trials:
    """Stands in for `compare`'s `Trials`. A run ends at its last round within the budget."""

    has_free_ratio = False

    def __init__(self, contest: Contest, method: str) -> None:
        self._contest, self.variant = contest, Variant(METHODS[method], "", method)
        seeds = range(MOST_SEEDS, MOST_SEEDS + TUNING_SEEDS)
        self.rules = SimpleNamespace(tuning_seeds=seeds, fresh_seeds=range(SEEDS))
        self._document = json.dumps(contest.spec | {"algorithm": METHODS[method]})
        self.start = StepSizes(*_resolved(self._document, seeds[0]).algorithm.steps)

    def runs(self, steps: StepSizes, seeds: Sequence[int], share: float = 1) -> Work[list[History]]:
        yield from ()
        budget = self._contest.budget._replace(amount=self._contest.budget.amount * share)
        return [self._run(steps, seed, budget) for seed in seeds]

    def _run(self, steps: StepSizes, seed: int, budget: Budget) -> History:
        resolved = _resolved(self._document, seed).with_steps(*steps)
        rounds = _rounds_within(self._document, seed, budget)
        drawn = self._contest.problem == "Network" and seed in self.rules.fresh_seeds
        every = 1 + rounds // _CURVE_POINTS if drawn else 0
        output = replace(resolved.spec.output, iterates_every=0, metrics_every=every)
        spec = replace(resolved.spec, rounds=rounds, output=output)
        run = History(run_in_memory(replace(resolved, spec=spec)), budget)
        run.spent_budget = run.result.status == "finished"
        return run


@lru_cache(maxsize=SEEDS + TUNING_SEEDS)
def _resolved(document: str, seed: int) -> Resolved:
    """It serves every step, and both budgets."""
    spec = json.loads(document) | {"seed": seed}
    if seed != MOST_SEEDS:  # `auto` is slow, and only the search's start needs it
        spec["algorithm"]["step"] = 1
    return resolve(Spec.parse(spec))


@lru_cache
def _rounds_within(document: str, seed: int, budget: Budget) -> int:
    """A round's cost does not depend on the steps, so it is counted once, with tiny ones."""
    resolved = _resolved(document, seed).with_steps(1e-9, 1e-9)
    solver, sharing = Solver(resolved), resolved.agents if budget.cost == "samples" else 1
    while solver.costs[budget.cost] / sharing <= budget.amount:
        solver.advance(solver.round + 1, (), lambda: None)
    return solver.round - 1
