"""Records iterates and metrics a block of rounds at a time, without touching the algorithm."""

from bisect import bisect_right
from collections.abc import Container, Mapping, Sequence
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats, Integers, squared_norms
from .._core.costs import COSTS
from .output import Sink
from .resolved import Resolved
from .solver import Solver

BLOCK_BYTES = 8 * 2**20  # of all agents' iterates, for every eight ranks; at least one round
MAX_CAPTURES = 1024
_CACHED_BYTES = 2**18
_ARRAY_BYTES = 128  # of an array itself, which count where blocks are short

DESCRIPTIONS = {
    "consensus_error": "mean over agents of the squared distance to the centroid",
    **{name: cost.description for name, cost in COSTS.items()},
}
# `auto`: fifty rounds to a decade, as far as `rounds` may go.
_GEOMETRIC = sorted({0, *(round(10 ** (step / 50)) for step in range(15 * 50 + 1))})


class RoundGrid(NamedTuple):
    """The rounds that one series records."""

    every: int | Literal["auto"]
    has_ends: bool  # whether the first and the last round are recorded

    def after(self, first: int, last: int) -> Sequence[int]:
        """Its rounds in (first, last]."""
        if self.every == "auto":
            return _GEOMETRIC[bisect_right(_GEOMETRIC, first) : bisect_right(_GEOMETRIC, last)]
        if not self.every:
            return ()
        return range((first // self.every + 1) * self.every, last + 1, self.every)

    def holds(self, rounds: Integers) -> Array:
        """Not counting a round that is recorded only because it is the last."""
        if self.every == "auto":
            return np.isin(rounds, _GEOMETRIC)
        return np.asarray(rounds % self.every == 0 if self.every else (rounds == 0) & self.has_ends)

    def closes_with(self, round: int) -> bool:
        """Whether a run that ends there adds a row."""
        return self.has_ends and not self.holds(np.array([round]))[0]

    def count(self, rounds: int) -> int:
        """Rows in a run of that many rounds."""
        return self.has_ends + len(self.after(0, rounds)) + self.closes_with(rounds)


def grids_of(output: Mapping[str, Any]) -> dict[str, RoundGrid]:
    """By series, from the `output` section of a spec."""
    iterates, metrics = output["iterates_every"], output["metrics_every"]
    return {"iterates": RoundGrid(iterates, bool(iterates)), "metrics": RoundGrid(metrics, True)}


class Snapshots(NamedTuple):
    """This rank's view of some rounds."""

    rounds: Integers
    z: Floats  # (rounds, agents, dim)
    costs: Floats  # (rounds, costs)
    buffers: Floats  # (rounds, agents, the problem's own state)

    def pick(self, which: Array | slice) -> "Snapshots":
        if not isinstance(which, slice) and which.all():
            return self
        return Snapshots._make(part[which] for part in self)


class Recorder:
    """All ranks call its methods together, except `capture`."""

    def __init__(
        self, resolved: Resolved, solver: Solver, sink: Sink, only: Container[str] | None = None
    ) -> None:
        """A resumed run records `only` the problem's metrics that it began with."""
        self._only = only
        self._problem, self._steps = resolved.problem, resolved.algorithm.steps
        self._world, self._agents = resolved.world, resolved.agents
        self._solver, self._sink = solver, sink
        self._grids = grids_of(resolved.spec.output.settings())
        # Iterates that nobody gathers stay spread over the ranks.
        spread = sink.spread if self._grids["iterates"].every else max(1, self._world.size // 8)
        size = BLOCK_BYTES * spread // (self._agents * solver.z[0].nbytes)
        self._count, self._capacity = 0, min(max(1, size), MAX_CAPTURES)
        self.latest: dict[str, float] = {}
        self._measured: tuple[Snapshots, dict[str, Array]] | None = None
        self.by_agent: list[str] = []  # the metrics that are kept for each agent
        # By series, this rank's time for one row, in the latest block that recorded any.
        self.row_seconds = dict.fromkeys(self._grids, 0.0)
        # The latest round known to be within the bound. Between blocks, its z is the solver's own.
        self.last = self._now()
        self._spare: Floats | None = None  # holds that z while a block runs
        self._block = Snapshots._make(
            np.empty((self._capacity, *one.shape[1:]), one.dtype) for one in self.last
        )
        if self._capacity == 1:  # a block ends with the one round that it captures
            self._block = self._block._replace(z=self.last.z)

    def schedule(self, last: int) -> tuple[int, set[int]]:
        """Where a block that may go up to round `last` must end, and the rounds to capture.

        Call it before each block, as it keeps the z that a divergence would fall back on.
        """
        if self._spare is None:
            self._spare = np.empty_like(self.last.z)
        self._spare[:] = self.last.z
        self.last = self.last._replace(z=self._spare)
        wanted: set[int] = set()
        for grid in self._grids.values():
            wanted.update(grid.after(self._solver.round, last)[: self._capacity])
        rounds = sorted(wanted)[: self._capacity]
        return rounds[-1] if len(rounds) == self._capacity else last, set(rounds)

    def capture(self) -> None:
        (rounds, z, costs, buffers), at, solver = self._block, self._count, self._solver
        rounds[at], z[at], costs[at] = solver.round, solver.z, [*solver.costs.values()]
        if buffers.size:
            buffers[at] = self._problem.buffers
        self._count += 1

    def record_block(self, diverged: int | None) -> None:
        """The captured rounds before any that diverged."""
        rounds = self._block.rounds[: self._count]
        count = len(rounds) if diverged is None else int(np.searchsorted(rounds, diverged))
        self._count, good = 0, self._block.pick(slice(count))
        if diverged is None:
            self.last = self._now()
        elif count:
            self.last = good.pick(slice(count - 1, count))
        for series, grid in self._grids.items():
            began, rows = perf_counter(), good.pick(grid.holds(good.rounds))
            if len(rows.rounds):
                self._record(series, rows)
                self.row_seconds[series] = (perf_counter() - began) / len(rows.rounds)

    def record_ends(self, on_the_grid: bool) -> None:
        """The first round, which is on the grid, or the last, unless the grid has had it."""
        for series, grid in self._grids.items():
            if grid.has_ends and grid.holds(self.last.rounds)[0] == on_the_grid:
                self._record(series, self.last)

    def measure_last(self) -> dict[str, float]:
        if self.latest.get("round") != self.last.rounds[0]:
            self._measure(self.last)
        return self.latest

    def standing(self) -> dict[str, Any]:
        """What a checkpoint says of the last round."""
        x, y = np.split(self._mean(self.last.z)[0], [self._problem.dim_x])
        spent = {"round": self.last.rounds, **self._costs(self.last)}
        state = self._solver.counters | {name: values[0] for name, values in spent.items()}
        groups: dict[str, Any] = {"solution": {"x": x, "y": y}, "state": state}
        if buffers := self._problem.share_buffers(self.last.buffers[0]):
            groups["model"] = {"buffers": buffers}
        return groups

    def _costs(self, snapshots: Snapshots) -> dict[str, Array]:
        """Over all ranks."""
        own, world = snapshots.costs, self._world
        over = {"sum": world.sum(own), "largest": world.max(own)}
        return {
            name: over[COSTS[name].over_ranks][:, column].astype(COSTS[name].dtype)
            for column, name in enumerate(self._solver.costs)
        }

    def _now(self) -> Snapshots:
        solver = self._solver
        costs = np.array([[*solver.costs.values()]], np.float64)
        return Snapshots(
            np.array([solver.round]), solver.z[None], costs, self._problem.buffers[None].copy()
        )

    def _record(self, series: str, snapshots: Snapshots) -> None:
        rounds = snapshots.rounds.copy()
        if series == "iterates":
            self._problem.gate.show_iterates(snapshots.z)
            self._sink.append({"iterates/round": rounds}, rounds.nbytes + 3 * _ARRAY_BYTES)
            size = len(rounds) * self._agents * self._solver.z[0].nbytes
            self._sink.append_iterates(snapshots.z, self._problem.dim_x, size)
            return
        metrics = self._measure(snapshots)
        # Copies, so that a column waiting to be written does not keep a larger array alive.
        columns = {f"metrics/{name}": metrics[name].copy() for name in self.latest}
        for name in self.by_agent:
            here = list(metrics[name].T)
            by_agent = self._problem.gate.summaries_to_root("metrics by agent", here) or here
            columns |= {"by_agent/round": rounds, f"by_agent/{name}": np.column_stack(by_agent)}
        numbers = len(self.latest) + self._agents * len(self.by_agent)
        self._sink.append(columns, rounds.nbytes * numbers + _ARRAY_BYTES * len(columns))

    def _measure(self, snapshots: Snapshots) -> dict[str, Array]:
        if self._measured and self._measured[0] is snapshots:  # as the first round is, twice
            return self._measured[1]
        self._spare = None  # a large model's metrics need the room
        centroids = self._mean(snapshots.z)
        spreads = _spreads(snapshots.z, centroids)
        found = self._of_problem(centroids, snapshots.buffers)
        metrics: dict[str, Array] = {
            "round": snapshots.rounds,
            **{name: x for name, x in found.items() if self._only is None or name in self._only},
            "consensus_error": self._mean(spreads[:, :, None])[:, 0],
        }
        for name, spent in self._costs(snapshots).items():
            metrics[name] = spent / self._agents if COSTS[name].per_agent else spent
        self.by_agent = [name for name, values in metrics.items() if values.ndim == 2]
        self.latest = {name: v[-1].item() for name, v in metrics.items() if v.ndim == 1}
        self._measured = snapshots, metrics
        return metrics

    def _of_problem(self, centroids: Floats, buffers: Floats) -> dict[str, Floats]:
        if not buffers.size:
            return self._problem.measure(centroids, self._steps)
        rounds = []
        for centroid, own in zip(centroids, buffers, strict=True):
            self._problem.share_buffers(own)
            rounds.append(self._problem.measure(centroid[None], self._steps))
        return {name: np.concatenate([one[name] for one in rounds]) for name in rounds[0]}

    def _mean(self, parts: Floats) -> Floats:
        return self._problem.gate.mean("centroid", parts, self._agents)


def _spreads(z: Floats, centroids: Floats) -> Floats:
    """Each agent's squared distance in each round. A few rounds at a time stay in the cache."""
    step = max(1, _CACHED_BYTES // z[0].nbytes)
    parts = [slice(first, first + step) for first in range(0, len(z), step)]
    return np.concatenate([squared_norms(z[part], centroids[part, None]) for part in parts])
