"""`compare`'s own search and ranking, on runs that stay in memory.

The standings take thousands of short runs, and writing each one's file would cost more than its
rounds.
"""

import dataclasses
import json
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from msgspec.structs import replace

from mpi_minimax import InputError
from mpi_minimax._run.check import checked_plan
from mpi_minimax._run.resolve import Plan
from mpi_minimax._run.solver import Solver
from mpi_minimax._run.spec import Spec
from mpi_minimax._studies.compare import MOST_SEEDS
from mpi_minimax._studies.entrants import Entrant, Variant
from mpi_minimax._studies.executor import Work
from mpi_minimax._studies.metrics import Budget, Measure, Run, rises
from mpi_minimax._studies.search import Steps, Winner, tuned

from .contests import METHODS, SEEDS, TUNING_SEEDS, Contest

_CURVE_POINTS = 60


def measure(metric: str) -> Measure:
    return Measure(metric, bool(rises(metric)))


def winner(contest: Contest, method: str) -> Winner | None:
    """None if the method is refused there."""
    try:
        trials = _Trials(contest, method)
    except InputError:
        if contest.problem != "Network":
            raise
        return None
    entrant = Entrant(method, method, [trials.variant], searches=True)
    work: Any = tuned(entrant, [trials], measure(contest.tuned_by))
    try:
        with np.errstate(all="ignore"):
            next(work)  # which waits for no run, and so ends at once
    except StopIteration as end:
        return end.value
    raise AssertionError


@lru_cache(maxsize=SEEDS + TUNING_SEEDS)
def _plan(document: str, seed: int) -> Plan:
    """It serves every step, and both budgets."""
    spec = json.loads(document) | {"seed": seed}
    if seed != MOST_SEEDS:  # `auto` is slow, and only the search's start needs it
        spec["algorithm"]["step"] = 1
    return checked_plan(Spec.parse(spec), lambda note: None)


class _Trials:
    """Stands in for `_compare.trials.Trials`."""

    def __init__(self, contest: Contest, method: str) -> None:
        self._contest, self.variant = contest, Variant(METHODS[method], "", method)
        seeds = range(MOST_SEEDS, MOST_SEEDS + TUNING_SEEDS)
        self.terms = SimpleNamespace(tuning_seeds=seeds, fresh_seeds=range(SEEDS))
        self._document = json.dumps(contest.spec | {"algorithm": METHODS[method]})
        algorithm = _plan(self._document, seeds[0]).spec.algorithm
        self.start = Steps(algorithm.step_x, algorithm.step_y)

    def runs(self, steps: Steps, seeds: Sequence[int], share: float = 1) -> Work[list[Run]]:
        yield from ()
        budget = self._contest.budget._replace(amount=self._contest.budget.amount * share)
        return [self._run(steps, seed, budget) for seed in seeds]

    def _run(self, steps: Steps, seed: int, budget: Budget) -> Run:
        plan = _plan(self._document, seed)
        algorithm = replace(plan.spec.algorithm, step_x=steps.x, step_y=steps.y)
        plan.problem.steps = steps
        solver = Solver(dataclasses.replace(plan, spec=replace(plan.spec, algorithm=algorithm)))
        sharing = plan.network.agents if budget.cost == "samples" else 1
        spent, centroids, diverged = [], [], None
        while not diverged and (cost := solver.costs[budget.cost] / sharing) <= budget.amount:
            spent.append(cost)
            centroids.append(solver.z.sum(axis=0) / plan.network.agents)
            diverged = solver.advance(solver.round + 1, (), lambda: None)
        drawn = self._contest.problem == "Network" and seed in self.terms.fresh_seeds
        count = min(len(spent), _CURVE_POINTS if drawn else 2)
        rounds = np.linspace(0, len(spent) - 1, count).astype(int)
        columns = plan.problem.measure(np.array([centroids[round] for round in rounds]))
        columns |= {"round": rounds, budget.cost: np.array(spent)[rounds]}
        run = Run(_Result("diverged" if diverged else "finished", columns), budget)
        run.spent_budget = not diverged
        return run


class _Result:
    """As much of a `Result` as a `Run` reads."""

    path = None

    def __init__(self, status: str, columns: dict[str, Any]) -> None:
        self.status, self.descriptions = status, columns

    def _read(self, names: list[str], rows: None) -> list[Any]:
        return [self.descriptions[name.removeprefix("metrics/")] for name in names]
