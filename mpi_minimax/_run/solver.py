"""The round loop: an estimator and a strategy on one rank's agents."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._core.arrays import Floats
from .._kernels.state import is_within
from .._methods.direct import Direct
from .._methods.estimator import Gradients
from .._methods.fused import Fused
from .._methods.plugins import users_rule
from .._network.links import Links
from .resolved import Resolved

if TYPE_CHECKING:
    from .._parallel.lockstep import Lockstep
    from .._parallel.mpi import MpiWorld

_LINKS = "network/"


class Solver:
    """Holds the state of one run on this rank, and counts what its rounds cost."""

    def __init__(self, resolved: Resolved) -> None:
        algorithm, world, around = resolved.algorithm, resolved.world, resolved.around
        problem, self._loss = resolved.problem, resolved.problem.loss
        self._loss.get_ready()
        problem.restart()
        self._users = " or ".join(plugin.reference for plugin in algorithm.plugins.values())
        self._links = Links(world, around, resolved.conditions)
        self._lockstep: Lockstep | None = None
        rule, steps = algorithm.rule, algorithm.steps
        estimate = partial(Gradients, algorithm.estimator, algorithm.optimistic, problem)
        if algorithm.is_fused:
            self._engine: Fused | Direct = Fused(rule, problem, estimate, self._links, steps)
        else:
            route = self._links.route
            self._engine = Direct(rule, algorithm.schedule, problem, estimate, route, steps)
            if (plugin := algorithm.plugins.get("strategy")) and world.size > 1:
                from .._parallel import lockstep  # which starts MPI

                self._lockstep = lockstep.Lockstep(cast("MpiWorld", world), plugin.reference)
                self._engine.watch_mixes(self._lockstep.new_mix)
        self._gradients = self._engine.gradients
        self._own = {f"strategy/{name}": array for name, array in self._engine.state.items()}
        self._own |= self._gradients.state
        if problem.buffers.size:
            self._own["problem/buffers"] = problem.buffers
        self.z = self._engine.state[rule.solution]  # as the run reports it
        self._reports_z, self._bound = rule.solution == "z", problem.bound
        self.round = 0
        self.samples = 0  # per-sample gradients on this rank
        self.seconds = self._busy = 0.0
        self._gate, self._around = problem.gate, around
        self._gate.show_state(self.state, saved=False)

    def advance(self, last: int, wanted: Container[int], capture: Callable[[], None]) -> int | None:
        """Runs up to round `last`, capturing the wanted ones. Returns the first that diverged.

        A rank that has diverged carries on, since its neighbours wait for it.
        """
        diverged, before = None, self.costs["bytes"]
        step = self._engine.round if self._reports_z else self._checked_round
        self._restart_meters()
        with self._guarded() if self._users else nullcontext():
            for round in range(self.round + 1, last + 1):
                if not step(round - 1) and diverged is None:
                    diverged = round
                self.round = round
                if round in wanted:
                    self._read_meters()
                    capture()
                    self._restart_meters()
        self._read_meters()
        self._show_links(self.costs["bytes"] - before)
        return diverged

    @property
    def state(self) -> dict[str, Floats]:
        """Arrays whose rows belong to the agents in order."""
        return self._own | {_LINKS + name: array for name, array in self._links.state.items()}

    @property
    def costs(self) -> dict[str, float]:
        """This rank's so far, by their names in `COSTS`."""
        spent = self._links.costs_after(self.round)
        return {"samples": self.samples, **spent, "seconds": self.seconds}

    @property
    def counters(self) -> dict[str, int]:
        """Checkpointed beside the costs, and the same on every rank."""
        return {"round": self.round, "estimates": self._gradients.oracle.calls}

    def carry_on(self, counters: Mapping[str, Any]) -> None:
        """From these values of `counters` and `costs`."""
        self.round, self._gradients.oracle.calls = counters["round"], counters["estimates"]
        self.samples, self.seconds = counters["samples"], counters["seconds"]
        self._links.carry_on(counters)

    def room_for(self, name: str, width: int) -> Floats | None:
        """Where this rank's rows of a stored state array go, or None if the run has no such."""
        if name.startswith(_LINKS):
            return self._links.memory(name.removeprefix(_LINKS), width)
        return self._own.get(name)

    def timing(self) -> dict[str, float]:
        gradients, exchange = self._gradients.seconds, self._links.seconds
        update = self._busy - gradients - exchange
        return {"gradients": gradients, "exchange": exchange, "update": update}

    def _checked_round(self, number: int) -> bool:
        """An engine watches only the z that it iterates on."""
        return self._engine.round(number) and is_within(self.z.ravel(), self._bound)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Around rounds of a user's code."""
        lockstep = self._lockstep
        with users_rule(self._users), lockstep.watching() if lockstep else nullcontext():
            yield
            if lockstep:
                calls = self._gradients.oracle.calls
                lockstep.meet(self.round - 1, f"ended with {calls} gradients in all")

    def _show_links(self, received: float) -> None:
        """Each link counts as carrying the mean of those into this rank's agents."""
        around = self._around
        if self._gate.counts and received:
            links = np.bincount(around.outward.owners, minlength=len(around.agents))
            self._gate.show_links(links * received / len(around.inward.owners) / self.z.itemsize)

    def _restart_meters(self) -> None:
        """Whatever happened since they were read, such as measuring, is no cost of the method."""
        self._loss.evaluations, self._began = 0, perf_counter()

    def _read_meters(self) -> None:
        elapsed = perf_counter() - self._began
        self.samples += self._loss.evaluations
        self.seconds += elapsed
        self._busy += elapsed
