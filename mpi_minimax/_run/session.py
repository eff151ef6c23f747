"""One run on all ranks, from a spec to its outcome."""

import math
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .._core.errors import InputError, nearest
from .._parallel.provenance import require_same_code
from .._parallel.signals import stop_requested
from .._parallel.watch import Watch
from .._parallel.world import World
from .._tuning.pairings import CIRCLING
from .._tuning.stability import circles, instability, is_stable
from .._tuning.steps import automatic_steps, rounded
from .footprint import recording_warning, require_memory_for
from .output import Output
from .progress import Progress
from .recorder import Monitor, grids_of
from .resolve import Plan
from .resume import Checkpoint
from .solver import Solver
from .spec import Spec

TARGET_EVERY = 100  # rounds between looks at `stop_at`
_BLOCK_SECONDS = 0.5  # how long a signal or a divergence may go unnoticed
_MOST_BLOCK_SECONDS = 4.0
_MAX_BLOCK = 65536


def require_known_target(plan: Plan, metrics: Collection[str]) -> None:
    target = plan.spec.stop_at
    with plan.world.together():
        plan.problem.raise_deferred()
        if target and target.metric not in metrics:
            hint = nearest(target.metric, metrics)
            raise InputError(f"stop_at.metric: this run has no {target.metric}. {hint}")


class Driver:
    """Every decision here rests on values that all ranks share."""

    def __init__(self, plan: Plan, solver: Solver, output: Output, progress: Progress) -> None:
        self._spec, self._problem, self._world = plan.spec, plan.problem, plan.world
        self._solver, self._output, self._progress = solver, output, progress
        self.monitor = Monitor(plan.problem, solver, grids_of(plan.spec.output.settings()), output)
        self._length, self._began = 1, perf_counter()
        # Of the quickest meeting so far, where ranks are far apart.
        self._latency = math.inf if len(set(self._world.hosts)) > 1 else 0.0
        self.diverged_at: int | None = None
        require_known_target(plan, self.monitor.measure_last())

    def is_finished(self) -> bool:
        target, round = self._spec.stop_at, self._solver.round
        if round >= self._spec.rounds:
            return True
        if not target or not round or round % TARGET_EVERY:
            return False
        return target.is_met(self.monitor.measure_last()[target.metric])

    def run(self, checkpoint: Checkpoint) -> str:
        """Returns the status that the run ends with."""
        if not checkpoint.status:
            self.monitor.record_ends(on_the_grid=True)
        self._commit("running", checkpoint)
        status = "finished" if self.is_finished() else "running"
        if status == "running" and self._world.max([stop_requested.is_set()])[0]:
            status = "stopped"  # with no new round, a batch script sees that requeueing is futile
        while status == "running":
            status = self._block(checkpoint)
        self.monitor.record_ends(on_the_grid=False)
        self._commit(status, checkpoint)
        return status

    def _block(self, checkpoint: Checkpoint) -> str:
        solver, monitor, spec = self._solver, self.monitor, self._spec
        first, began = solver.round, perf_counter()
        last = min(first + self._length, spec.rounds)
        if spec.stop_at:
            last = min(last, (first // TARGET_EVERY + 1) * TARGET_EVERY)
        last, wanted = monitor.schedule(last)
        diverged = solver.advance(last, wanted, monitor.capture)
        earliest = -self._world.max([-(diverged or math.inf)])[0]
        self.diverged_at = None if earliest == math.inf else int(earliest)
        monitor.record_block(self.diverged_at)
        self._output.close_segment_if_full()
        now = perf_counter()
        stop, seconds, unsaved, latency = self._world.max(
            [stop_requested.is_set(), now - began, now - self._saved_at, self._latency]
        )
        self._latency = min(self._latency, perf_counter() - now)
        # Ranks meet about ten times after a block, which on distant hosts calls for longer ones.
        allowed = min(max(_BLOCK_SECONDS, 100 * latency), _MOST_BLOCK_SECONDS)
        affordable = int((last - first) * allowed / max(seconds, 1e-9))
        self._length = max(1, min(4 * self._length, affordable, _MAX_BLOCK))
        if self._world.is_root:
            self._progress.update(last, monitor.latest)
        if self.diverged_at:
            return "diverged"
        if self.is_finished():
            return "finished"
        if stop:
            return "stopped"
        if unsaved >= spec.output.checkpoint_seconds:
            self._commit("running", checkpoint)
        return "running"

    def _commit(self, status: str, checkpoint: Checkpoint) -> None:
        groups = self.monitor.standing()
        if status in ("finished", "stopped") and self._problem.held_out:
            groups["model"] = self._problem.held_out.judge(**groups["solution"])
        with self._world.together():
            self._problem.raise_deferred()
        seconds = self._solver.timing() | {"writing": self._output.seconds}
        seconds["measuring"] = perf_counter() - self._began - sum(seconds.values())
        checkpoint.save(status, groups, seconds, self._solver.state)
        self._saved_at = perf_counter()


EXIT_CODES = {"finished": 0, "diverged": 3, "stopped": 75}


class Outcome(NamedTuple):
    status: str
    advice: str | None = None  # for a run that did not finish


def execute(
    spec: Spec,
    path: Path,
    world: World,
    progress: Progress,
    *,
    resume: bool = False,
    force: bool = False,
) -> Outcome:
    """All ranks call this, inside `world.ending_all_on_crash()`, and all get the same outcome."""
    output = Output(world, path)
    with ExitStack() as stack:
        stack.callback(output.close)
        stack.callback(progress.end)
        stack.enter_context(np.errstate(all="ignore"))  # divergence is reported once, below
        watch = stack.enter_context(Watch(world, spec.stall_seconds).running())
        require_same_code(world, spec.document())
        with world.together():
            if resume and force:
                raise InputError("--resume keeps the result and --force replaces it. Choose one.")
        output.open(spec, progress.note)
        checkpoint = Checkpoint(output, spec, resume, force)
        plan, status = checkpoint.plan(progress.note), checkpoint.status
        if status == "diverged":
            output.merge(status)
            return Outcome(status, f"{path} diverged. Lower the steps and run with --force.")
        with world.together():
            require_memory_for(plan, world.size, world.ranks_on_node)
        solver = Solver(plan)
        checkpoint.restore(solver)
        require_same_code(world, spec.document())  # again, for what that code has imported
        driver = Driver(plan, solver, output, progress)
        if status != "finished" or not driver.is_finished():
            warning = recording_warning(plan)
            if world.is_root:
                if warning:
                    progress.note(warning)
                progress.begin(_title(plan, solver.round), solver.round, spec.rounds)
            checkpoint.begin(plan, driver.monitor)
            watch.follow(lambda: solver.round, plan.network.agents)
            status = driver.run(checkpoint)
            watch.relax()
        output.merge(status)
        world.close_channels()
        if driver.diverged_at:
            return Outcome(status, _divergence_advice(plan, driver.diverged_at))
        advice = f"Stopped by a signal at round {solver.round}. Continue with --resume."
        return Outcome(status, advice if status == "stopped" else None)


def _title(plan: Plan, round: int) -> str:
    spec, ranks = plan.spec, plan.world.size
    return (
        f"{spec.algorithm.title} on {spec.problem.name}: {plan.network.agents} agents on {ranks} "
        f"rank{'s' * (ranks > 1)}, spectral gap {plan.network.spectrum.gap:.3g}, steps "
        f"{spec.algorithm.step_x:g} and {spec.algorithm.step_y:g}"
        + (f", from round {round}" if round else "")
    )


def _divergence_advice(plan: Plan, round: int) -> str:
    algorithm, spectrum = plan.spec.algorithm, plan.world.on_root(lambda: plan.mixing().spectrum)
    blames = [blame for blame in plan.world.allgather(plan.problem.blame()) if blame]
    cause = blames[0] if blames else f"an iterate passed {plan.problem.bound:.3g}"
    message = f"Diverged at round {round}: {cause}. The rounds before it are kept."
    if plan.problem.checksum:
        message += " `mpi-minimax check` tests a custom gradient against its value."
    if algorithm.plugins:
        message += " Your own rule may have divided by zero: its state starts at zero."
    if not is_stable(algorithm, spectrum):
        return f"{message} The {instability(algorithm, spectrum)}"
    if plan.problem.bilinear and circles(algorithm):
        return f"{message} {CIRCLING}"
    used = float(algorithm.step_x), float(algorithm.step_y)
    try:
        curvature = plan.curvature()
        safe = plan.world.on_root(
            lambda: automatic_steps(algorithm, plan.supply, plan.mixing(), curvature)
        )
    except InputError:
        safe = used
    if used[0] <= safe[0] and used[1] <= safe[1]:
        safe = rounded(used[0] / 4), rounded(used[1] / 4)
    return (
        f"{message} The steps were {used[0]:g} and {used[1]:g}. Try algorithm.step_x: {safe[0]:g} "
        f"and algorithm.step_y: {safe[1]:g}."
    )
