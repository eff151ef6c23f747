"""One run on all ranks, from a resolved spec to its outcome."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.errors import InputError, counted, nearest, option
from .._core.notes import Note, collecting
from .._core.progress import PHASES, Phase, Style, announce, phase, showing
from .._parallel.launch import limited_threads
from .._parallel.provenance import require_same_code
from .._parallel.signals import stop_requested
from .._parallel.watchdog import Watchdog
from .._parallel.world import World
from .._tuning.tune import divergence_remedy
from .disclosure import sent_group
from .footprint import require_disk_for, require_memory_for
from .output import FileSink, MemorySink, Sink
from .overhead import Overhead, tell_of_heavy_recording
from .recorder import Recorder
from .resolve import resolve
from .resolved import Resolved
from .resume import Earlier
from .solver import Solver
from .spec import Spec
from .trend import Trend

if TYPE_CHECKING:
    from .._results.reader import Result
    from .._results.sources import Header

EXIT_CODES = {"finished": 0, "diverged": 3, "stopped": 75}
TARGET_EVERY = 100  # rounds between looks at `stop_at`
_BLOCK_SECONDS = 0.5  # how long a signal or a divergence may go unnoticed
_MOST_BLOCK_SECONDS = 4.0
_MAX_BLOCK = 65536
_HEADLINES = ("test_auc", "within_site_test_auc", "test_accuracy", "test_mse", "stationarity")


class Outcome(NamedTuple):
    """How a run ended, on every rank. The caller decides when to show the `ending`."""

    status: str
    ending: Note | None = None  # of a run that did not finish

    @property
    def advice(self) -> str | None:
        return self.ending.text if self.ending else None


def run_in_memory(resolved: Resolved) -> "Result":
    """With no file, and so with no way to resume. Every rank gets the result."""
    sink = MemorySink(resolved.world)
    Session(resolved, sink).run()
    return resolved.world.on_root(sink.result)


def run_to_file(
    spec: Spec,
    path: Path,
    world: World | None = None,
    style: Style = "none",
    *,
    resume: bool = False,
    force: bool = False,
) -> Outcome:
    """All ranks call this, inside `world.ending_all_on_crash()`.

    The output is locked, and an existing one refused, before anything slow is loaded.
    """
    world = world or World()
    shown = showing(style if world.is_root else "none")
    with Watchdog(world, spec.stall_seconds).running() as watchdog, shown:
        require_same_code(world, spec.document())
        with world.together():
            if resume and force:
                raise InputError(
                    f"{option('--resume')} keeps the result and {option('--force')} replaces it.",
                    "Choose one.",
                    code="option-conflict",
                )
        with FileSink(world, path, spec) as sink:
            if force or not world.on_root(lambda: _continues(path, resume)):
                return Session(resolve(spec, world), sink).run(watchdog)
            earlier = Earlier(world, sink.path, spec)
            return Session(earlier.resolve(), sink, earlier).run(watchdog)


def _continues(path: Path, resume: bool) -> bool:
    """Whether the output holds a run, which is refused unless it is to be resumed."""
    from .._results.layout import Layout

    layout = Layout.of(path)
    if layout.head() and not resume:
        raise InputError(
            f"{path if path.exists() else layout.parts} already holds a run.",
            f"Continue it with {option('--resume')}, replace it with {option('--force')}, or "
            f"choose another output with {option('-o')}.",
            code="output-exists",
        )
    return layout.head() is not None


class Session:
    """Runs the rounds a block at a time. Every decision rests on values that all ranks share."""

    def __init__(self, resolved: Resolved, sink: Sink, earlier: Earlier | None = None) -> None:
        self._resolved, self._sink, self._earlier = resolved, sink, earlier
        self._spec, self._problem, self._world = resolved.spec, resolved.problem, resolved.world
        self._overhead = Overhead(resolved)
        self._length = 1  # of the next block, in rounds
        # Of the quickest meeting so far, where ranks are far apart.
        self._latency = math.inf if len(set(self._world.hosts)) > 1 else 0.0
        self._diverged_at: int | None = None

    def run(self, watchdog: Watchdog | None = None) -> Outcome:
        """All ranks call this together, once. Only rank 0's notes are shown."""
        held = collecting(hold=not self._world.is_root)
        # Divergence is reported once. Building the problem may have loaded more libraries.
        with held as self._notes, np.errstate(all="ignore"), limited_threads():
            outcome = self._run(watchdog)
            with phase("writing", "putting the result together"):
                self._sink.end(outcome.status)
        self._world.close_channels()
        return outcome

    def _run(self, watchdog: Watchdog | None) -> Outcome:
        world, earlier = self._world, self._earlier
        if earlier and earlier.status == "diverged":
            text = f"{self._sink.path} diverged. Lower the steps and run with {option('--force')}."
            return Outcome("diverged", Note("run-diverged", text))
        with phase("measuring", "measuring and saving the start"):
            self._prepare()
            if earlier and earlier.status == "finished" and self._is_finished():
                return Outcome("finished")
            self._begin(watchdog)
        status = "finished" if self._is_finished() else "running"
        if status == "running" and world.max([stop_requested.is_set()])[0]:
            status = "stopped"  # with no new round, a batch script sees that requeueing is futile
        with phase("training", total=self._spec.rounds) as task:
            while status == "running":
                self._show(task)
                status = self._block()
        with phase("measuring", "measuring and saving the last round"):
            self._recorder.record_ends(on_the_grid=False)
            ending = self._ending(status)
            self._commit(status, ending)
        if watchdog:
            watchdog.relax()
        return Outcome(status, ending)

    def _prepare(self) -> None:
        """All that may still refuse the run, before anything stored changes."""
        resolved, world = self._resolved, self._world
        with world.together():
            require_memory_for(resolved)
        self._solver = Solver(resolved)
        counters = self._earlier.restore(self._solver) if self._earlier else {}
        require_same_code(world, resolved.given.document())  # with what that code has imported
        only = self._earlier.metrics() if self._earlier else None
        self._recorder = Recorder(resolved, self._solver, self._sink, only)
        self._began = perf_counter()
        require_known_target(resolved, self._recorder.measure_last())
        self._trend = Trend(self._recorder, self._spec.rounds, counters)

    def _begin(self, watchdog: Watchdog | None) -> None:
        """Up to the first commit."""
        resolved, earlier, round = self._resolved, self._earlier, self._solver.round
        tell_of_heavy_recording(resolved)
        if self._world.is_root:
            announce(_title(resolved, round))
        if path := self._sink.path:
            self._world.on_root(
                lambda: require_disk_for(resolved, path, round if earlier else None)
            )
        self._sink.begin(self._header, earlier.closing_rows if earlier else None)
        if watchdog:
            watchdog.follow(lambda: self._solver.round, resolved.agents)
        if not earlier:
            self._recorder.record_ends(on_the_grid=True)
        self._commit("running")

    def _header(self) -> "Header":
        from .header import make_header

        header = make_header(self._resolved, self._recorder.latest, self._recorder.by_agent)
        return self._earlier.continued(header) if self._earlier else header

    def _is_finished(self) -> bool:
        target, round = self._spec.stop_at, self._solver.round
        if round >= self._spec.rounds:
            return True
        if not target or not round or round % TARGET_EVERY:
            return False
        return target.is_met(self._recorder.measure_last()[target.metric])

    def _show(self, task: Phase) -> None:
        task.done = done = self._solver.round
        values = _headlines(self._recorder.latest, done)
        task.what = f"round {done} of {self._spec.rounds}: {values}".removesuffix(": ")

    def _block(self) -> str:
        solver, recorder, spec = self._solver, self._recorder, self._spec
        first, began = solver.round, perf_counter()
        look_at = self._trend.next_after(first)
        last = int(min(first + self._length, spec.rounds, look_at))
        if spec.stop_at:
            last = min(last, (first // TARGET_EVERY + 1) * TARGET_EVERY)
        last, wanted = recorder.schedule(last)
        spent = solver.seconds
        diverged = solver.advance(last, wanted, recorder.capture)
        spent = solver.seconds - spent
        earliest = -self._world.max([-(diverged or math.inf)])[0]
        self._diverged_at = None if earliest == math.inf else int(earliest)
        recorder.record_block(self._diverged_at)
        if last == look_at and not self._diverged_at:
            self._trend.look()
        self._sink.end_block()
        now = perf_counter()
        stop, seconds, unsaved, latency = self._world.max(
            [stop_requested.is_set(), now - began, now - self._saved_at, self._latency]
        )
        self._latency = min(self._latency, perf_counter() - now)
        # Ranks meet about ten times after a block, which on distant hosts calls for longer ones.
        allowed = min(max(_BLOCK_SECONDS, 100 * latency), _MOST_BLOCK_SECONDS)
        affordable = int((last - first) * allowed / max(seconds, 1e-9))
        self._length = max(1, min(4 * self._length, affordable, _MAX_BLOCK))
        if self._diverged_at:
            return "diverged"
        self._overhead.watch(seconds, last, spent / (last - first), recorder.row_seconds)
        if self._is_finished():
            return "finished"
        if stop:
            return "stopped"
        if unsaved >= spec.output.checkpoint_seconds:
            self._commit("running")
        return "running"

    def _ending(self, status: str) -> Note | None:
        if self._diverged_at:
            return Note("run-diverged", _divergence_advice(self._resolved, self._diverged_at))
        if status == "stopped":
            text = f"Stopped by a signal at round {self._solver.round}."
            return Note("run-stopped", f"{text} Continue with {option('--resume')}.")
        return None

    def _commit(self, status: str, ending: Note | None = None) -> None:
        groups = self._recorder.standing()
        groups["state"] |= self._trend.counters
        has_model = status in ("finished", "stopped")
        if has_model and (model := self._problem.judge(**groups["solution"])):
            groups["model"] = groups.get("model", {}) | model
        with self._world.together():
            self._problem.raise_deferred()
        seconds = self._solver.timing() | {"writing": self._sink.seconds}
        seconds["measuring"] = perf_counter() - self._began - sum(seconds.values())
        groups["timing"] = self._timing({**self._resolved.seconds, **seconds})
        if (gate := self._problem.gate).counts:
            gate.show_state(self._solver.state, saved=status != "diverged")
            groups["sent"] = sent_group(gate, self._earlier.sent if self._earlier else {})
        if self._world.is_root:
            groups |= self._notes_group(ending)
        attributes = {"status": status, "saved_at": datetime.now(UTC).isoformat(timespec="seconds")}
        attributes |= self._slowest(seconds["gradients"] + seconds["update"])
        self._sink.commit(attributes, groups, {} if status == "diverged" else self._solver.state)
        self._saved_at = perf_counter()

    def _notes_group(self, ending: Note | None) -> dict[str, Any]:
        from .._results.sources import notes_group

        notes = list(dict.fromkeys([*self._resolved.notes, *self._notes]))
        if self._earlier:
            notes = self._earlier.notes_with(notes, self._resolved.data_warnings)
        if ending:
            notes.append(ending)
        return {"notes": notes_group(notes)} if notes else {}

    def _timing(self, seconds: dict[str, float]) -> dict[str, dict[str, float]]:
        """Over ranks, from this one's seconds in each phase, added to an earlier run's."""
        own, world = [seconds.get(name, 0.0) for name in PHASES], self._world
        kinds = {"slowest": world.max(own), "mean": world.sum(own) / world.size}
        before = self._earlier.timing if self._earlier else {}
        return {
            name: {kind: kinds[kind][i] + before.get(name, {}).get(kind, 0) for kind in kinds}
            for i, name in enumerate(PHASES)
        }

    def _slowest(self, computing: float) -> dict[str, Any]:
        """The rank that computes longest, which is the one that the others wait for."""
        world = self._world
        most, mean = world.max([computing])[0], world.sum([computing])[0] / world.size
        if world.size == 1 or not mean > 0:
            return {}
        rank = int(world.max([world.rank if computing == most else 0])[0])
        return {
            "slowest_rank": rank,
            "slowest_rank_name": world.name_of(rank, self._resolved.agents),
            "slowest_rank_ratio": most / mean,
        }


def require_known_target(resolved: Resolved, metrics: Collection[str]) -> None:
    target = resolved.spec.stop_at
    with resolved.world.together():
        resolved.problem.raise_deferred()
        if target and target.metric not in metrics:
            raise InputError(
                f"stop_at.metric: this run has no {target.metric}.",
                nearest(target.metric, metrics),
                code="key-value",
            )


def _title(resolved: Resolved, round: int) -> str:
    assert resolved.matrix is not None
    algorithm, gap = resolved.algorithm, resolved.matrix.spectrum.gap
    title = (
        f"{algorithm.title} on {resolved.spec.problem.name}: {resolved.agents} agents on "
        f"{counted(resolved.world.size, 'rank')}, spectral gap {gap:.3g}, steps "
        f"{algorithm.step_x:g} and {algorithm.step_y:g}"
    )
    return f"{title}, from round {round}" if round else title


def _headlines(metrics: Mapping[str, float], done: int) -> str:
    """The latest, which may be an earlier round's. Those of the start say nothing of progress."""
    if not (round := metrics.get("round")):
        return ""
    values = ", ".join(f"{name} {metrics[name]:.4g}" for name in _HEADLINES if name in metrics)
    return values if round == done else f"{values} at round {round}"


def _divergence_advice(resolved: Resolved, round: int) -> str:
    problem = resolved.problem
    blames = [blame for blame in resolved.world.allgather(problem.blame()) if blame]
    cause = blames[0] if blames else f"an iterate passed {problem.bound:.3g}"
    message = f"Diverged at round {round}: {cause}. The rounds before it are kept."
    if problem.checksum:
        message += " `mpi-minimax check` tests a custom gradient against its value."
    if resolved.algorithm.plugins:
        message += " Your own rule may have divided by zero: its state starts at zero."
    return f"{message} {divergence_remedy(resolved.spec, problem, resolved.matrix, resolved.tuned)}"
