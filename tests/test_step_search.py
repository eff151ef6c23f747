"""The search of steps, on made-up runs whose best step is known."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from mpi_minimax._studies.entrants import Entrant
from mpi_minimax._studies.metrics import Measure
from mpi_minimax._studies.search import tuned
from mpi_minimax._studies.trials import StepSizes


class Landscape:
    """Stands in for `Trials`. `loss(step, seed, share)` is None where a run diverges."""

    start, has_free_ratio = StepSizes(1.0, 4.0), False
    rules = SimpleNamespace(tuning_seeds=range(1000, 1002), fresh_seeds=range(3))

    def __init__(self, loss):
        self.loss, self.whole_runs = loss, set()

    def runs(self, steps, seeds, share=1):
        yield ["a point"]
        self.whole_runs |= {steps.x} if share == 1 else set()
        return [self._run(self.loss(steps.x, seed, share)) for seed in seeds]

    def _run(self, value):
        return SimpleNamespace(
            budget=True,
            condition="finished" if value is not None else "diverged",
            has_values=value is not None,
            column=lambda name: np.array([value]),
        )


class Plane(Landscape):
    """`loss(step_x, step_y, seed)` decides."""

    has_free_ratio = True

    def runs(self, steps, seeds, share=1):
        yield ["a point"]
        return [self._run(self.loss(*steps, seed)) for seed in seeds]


def winner_of(landscape):
    work = tuned(Entrant("a", "a", [], True), [landscape], Measure("loss", rises=False))
    for _ in range(100):
        try:
            next(work)
        except StopIteration as end:
            return end.value
    raise AssertionError("the search does not end")


@pytest.mark.parametrize("best", [1e-4, 0.03, 1, 3, 20, 5000])
def test_it_widens_until_it_is_within_a_half_step_of_the_best(best):
    def loss(step, seed, share):
        return None if step > 3 * best else abs(math.log2(step / best))

    steps = winner_of(Landscape(loss)).steps
    assert abs(math.log2(steps.x / best)) <= 0.26
    assert steps.y == pytest.approx(4 * steps.x, rel=0.01)


@pytest.mark.parametrize("best", [(1, 4), (0.1, 20), (8, 0.5), (0.01, 0.01), (30, 3)])
def test_it_finds_the_ratio_where_either_step_alone_has_an_edge(best):
    def loss(x, y, seed):
        errors = np.log2(np.divide((x, y), best))
        return None if max(errors) > 1.5 else float(errors @ errors)

    errors = np.log2(np.divide(winner_of(Plane(loss)).steps, best))
    assert abs(errors[0] - errors[1]) <= 1.01 and abs(errors.mean()) <= 0.26


def test_a_ratio_that_fails_on_a_fresh_seed_gives_way():
    def loss(x, y, seed):
        return None if x > 1 or y > (20 if seed == 1 else 70) else 1 / x + 1 / y

    winner = winner_of(Plane(loss))
    assert (winner.ruled_out[0], winner.steps) == ((1, 64), (1, 16))


def test_hopeless_steps_are_dropped_early_but_an_early_lead_does_not_decide():
    landscape = Landscape(lambda step, seed, share: abs(math.log2(step / (2 if share == 1 else 8))))
    assert winner_of(landscape).steps.x == 2
    assert landscape.whole_runs == {1, 1.41, 2, 2.83, 4, 8, 16}


def test_steps_that_fail_on_a_fresh_seed_give_way_to_shorter_ones():
    def loss(step, seed, share):
        return None if step > (2 if seed == 1 else 4) else 1 / step

    winner = winner_of(Landscape(loss))
    assert ([steps.x for steps in winner.ruled_out], winner.steps.x) == ([4, 2.83], 2)


@pytest.mark.parametrize(
    ("loss", "step"),
    [(lambda *_: None, 2**-16), (lambda step, *_: -step, 2**16), (lambda *_: 0.5, 1)],
    ids=["always diverges", "never turns", "flat"],
)
def test_it_ends_whatever_the_runs_do(loss, step):
    assert winner_of(Landscape(loss)).steps.x == pytest.approx(step, rel=0.01)
