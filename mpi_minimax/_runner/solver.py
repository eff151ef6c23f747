"""The round loop: an estimator and a strategy on one rank's agents."""

from collections.abc import Callable, Container
from functools import partial
from time import perf_counter

from .._methods.stepper import Stepper
from .._network.exchange import Mixer
from .plan import Plan


class Solver:
    def __init__(self, plan: Plan) -> None:
        problem, around = plan.problem, plan.network.around
        self._stepper = stepper = Stepper(
            plan.trace,
            problem.start,
            len(around.agents),
            problem.dim_x,
            problem.bound,
            partial(Mixer, plan.world, around),
        )
        self._estimator = estimator = plan.spec.algorithm.estimator.build(problem, stepper.z)
        self._complete = problem.completion(stepper.g, estimator.g, stepper.z)
        self._loss = problem.loss
        self.z = stepper.z
        self.state = {f"strategy/{name}": array for name, array in stepper.state.items()}
        self.state |= {f"estimator/{name}": array for name, array in estimator.state.items()}
        self.round = 0
        self.samples = 0  # per-sample gradients on this rank
        self.seconds = 0.0
        self._busy = self._gradient_seconds = 0.0

    def advance(self, last: int, wanted: Container[int], capture: Callable[[], None]) -> int | None:
        """Runs up to round `last`, capturing the wanted ones. Returns the first that diverged.

        A rank that has diverged carries on, since its neighbours wait for it.
        """
        diverged, step, compute_g = None, self._stepper.round, self._compute_g
        self._restart_meters()
        for round in range(self.round + 1, last + 1):
            if not step(compute_g) and diverged is None:
                diverged = round
            self.round = round
            if round in wanted:
                self._read_meters()
                capture()
                self._restart_meters()
        self._read_meters()
        return diverged

    def timing(self) -> dict[str, float]:
        gradients, exchange = self._gradient_seconds, self._stepper.exchange_seconds
        update = self._busy - gradients - exchange
        return {"gradients": gradients, "exchange": exchange, "update": update}

    def _compute_g(self) -> None:
        began = perf_counter()
        self._estimator.update(self.round)
        self._complete()
        self._gradient_seconds += perf_counter() - began

    def _restart_meters(self) -> None:
        """Whatever happened since they were read, such as measuring, is no cost of the method."""
        self._loss.evaluations, self._began = 0, perf_counter()

    def _read_meters(self) -> None:
        elapsed = perf_counter() - self._began
        self.samples += self._loss.evaluations
        self.seconds += elapsed
        self._busy += elapsed
