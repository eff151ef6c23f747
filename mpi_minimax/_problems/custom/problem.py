"""A problem assembled from each agent's user-written functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ..._core.arrays import COLUMNS_AT_ONCE, FLOAT32, FLOAT64, Floats, Integers
from ..._core.errors import InputError
from ..._core.notes import inform, warn
from ..._core.random import Stream
from ..._kernels.loss import PythonLoss
from ..._kernels.sampling import Batch
from ..._kernels.state import is_within
from ..base import Curvature, Evaluation, Problem, ProblemSetting, ProblemSpec, Steps
from ..curvature import is_bilinear, measure_curvature
from .checks import compare_with_differences, require_alike, require_finite
from .functions import PROJECTIONS, AgentFunctions, Team
from .judge import Judge

_STREAM_SAMPLE = 4096  # stands in for a stream's expectation
_TRIAL_ROWS = 32  # on which a module is tried before the run
_CHEAP_PASS = 2**24  # weights × rows, up to which a module's curvature is measured on all rows
_LARGE_MODEL = 100_000  # weights


class Custom(Problem):
    """Its loss, projections and curvature. The metrics beside J are its `Judge`'s."""

    is_uncharted = True

    def __init__(self, setting: ProblemSetting, spec: ProblemSpec, team: Team) -> None:
        self._team, self._agents, first = team, team.agents, team.agents[0]
        self._offers = offers = first.local
        self._blame: str | None = None
        loss = PythonLoss(len(self._agents), len(first.start), self._add_gradient)
        rows = None if offers.draw else np.array([agent.rows for agent in self._agents])
        projects = bool(offers.project_x), bool(offers.project_y)
        super().__init__(setting, spec, loss, first.start, first.dim_x, rows, projects)
        self._whole = self._trial = self._probe(_STREAM_SAMPLE if rows is None else None)
        if first.in_place:  # a module's pass over the data is dear
            self.layers = first.in_place.layers
            self._trial = self._probe(None if self.gate.promise else _TRIAL_ROWS)
        own_metrics = require_alike(team, _by_agent(self._trial), setting.seed, self.gate)
        for agent in self._agents:
            agent.start = self.start
        with self.gate.together():
            self._own_projections = self._find_projections()
        self._judge = Judge(setting, team, own_metrics)
        self.held_out = self._judge.held_out
        if not (setting.data or offers.draw or offers.rows):
            text = f"{team.name} gives neither rows nor draw, so each agent has one sample."
            warn("rows-unstated", text)
        is_single = first.in_place and first.in_place.dtype == FLOAT32
        if is_single and self.dtype == FLOAT64 and self.dim >= _LARGE_MODEL:
            inform(
                "precision-wide",
                f"The module's {self.dim:,} weights are float32, but the run keeps and sends them "
                "as float64. With `precision: float32` it takes half the bytes and converts none.",
            )
        self.bilinear = is_bilinear(self, self._trial)
        team.failure = self._blame = None  # the run itself need never visit the points probed

    def project_in_place(self, z: Floats, step: Floats | tuple[float, float]) -> None:
        super().project_in_place(z, step)
        for function, block in self._own_projections.items():
            for row in z[:, block]:
                if is_within(row, self.bound):  # else diverged, which a projection would hide
                    project = partial(self._agents[0].project, function, row)
                    row[:] = self._team.deferring(project, 1)

    @contextmanager
    def needing_only(self, columns: slice) -> Iterator[None]:
        modules = [one.in_place for one in self._agents if one.in_place]
        for module in modules:
            module.needed = columns
        try:
            yield
        finally:
            for module in modules:
                del module.needed

    def curvature(self) -> Curvature:
        if self._trial is self._whole:
            return self._curvature(roughly=False)
        (rows,) = self.gate.max("most rows", [np.diff(self._whole.starts).max()])
        return self._curvature(roughly=self.dim * rows > _CHEAP_PASS)

    def rough_curvature(self) -> Curvature:
        return self._curvature(roughly=True)

    def evaluate(self, points: Floats) -> Evaluation:
        return self._on(self._whole, points)._replace(others=self._judge.own_metrics(points))

    def glance(self, points: Floats) -> Evaluation:
        return self._on(self._trial, points)

    def measure(self, points: Floats, steps: Steps | None = None) -> dict[str, Floats]:
        return self._judge.measure(points) | super().measure(points, steps)

    def describe(self, metric: str) -> str:
        if metric in self._judge.descriptions:
            return self._judge.descriptions[metric]
        text, is_exact = super().describe(metric), self._offers.expected_gradient
        is_sampled = metric == "objective" or (metric.startswith("stationarity") and not is_exact)
        if is_sampled and self.rows is None:
            return f"{text}, estimated on a fixed sample of {_STREAM_SAMPLE} an agent"
        return text

    def restart(self) -> None:
        self._team.failure = self._blame = None

    def raise_deferred(self) -> None:
        if self._team.failure:
            raise self._team.failure

    def blame(self) -> str | None:
        return self._blame

    def self_test(self) -> str:
        if not self._offers.value:
            return "not tested, because the problem gives no value"
        random = Stream.PROBE.generator(self.setting.seed)
        compare = partial(compare_with_differences, random=random)
        worst = max(map(compare, self._agents, _by_agent(self._whole)))
        return f"agrees with finite differences of the value, to {worst:.1e} at worst"

    def _curvature(self, roughly: bool) -> Curvature:
        batch = self._trial if roughly else self._whole
        curvature = measure_curvature(self, batch, [one.bounds for one in self._agents], roughly)
        with self.gate.together():
            self.raise_deferred()
        return curvature

    def _probe(self, size: int | None) -> Batch:
        batch = self.batch(size, Stream.PROBE)
        batch.draw(0)
        return batch

    def _find_projections(self) -> dict[str, slice]:
        """The columns of each that the functions offer, by its name."""
        pairs = zip(PROJECTIONS, self._blocks, strict=True)
        blocks = {function: block for function, block in pairs if getattr(self._offers, function)}
        for function, block in blocks.items():
            if block.constraint:
                raise InputError(
                    f"{self._team.name} gives {function}, and the spec problem.{block.key}.",
                    "One after the other is no projection, so keep one.",
                    code="key-conflict",
                )
        return {function: block.columns for function, block in blocks.items()}

    def _add_gradient(
        self, local: int, z: Floats, samples: Integers, weight: float, out: Floats
    ) -> None:
        agent = self._agents[local]
        if not is_within(z, self.bound):  # diverged, and not for the user's code to cope with
            out[:] = np.nan
            return
        self._team.deferring(partial(agent.add_gradient, z, samples, weight, out), 1)
        if self._team.failure:
            out[:] = np.nan
        if self._blame is None and not is_within(out, np.finfo(out.dtype).max):
            self._blame = (
                f"{agent.name('gradient')} gave NaN or infinity at a point whose largest "
                f"coordinate is {np.abs(z).max():.3g}"
            )

    def _on(self, batch: Batch, points: Floats) -> Evaluation:
        parts = np.zeros((len(points), len(self._agents), self.dim), self.dtype)
        losses, samples = np.empty((len(points), len(self._agents), 1)), _by_agent(batch)
        for point, local in np.ndindex(parts.shape[:2]):
            arguments = self._agents[local], points[point], samples[local], parts[point, local]
            losses[point, local] = self._team.deferring(partial(self._measure, *arguments), 1)
            if self._team.failure:
                parts[point, local] = np.nan
        gradients = parts[:, 0]  # in place, as a large model's are dear to copy
        for low in range(0, self.dim, COLUMNS_AT_ONCE):
            columns = slice(low, low + COLUMNS_AT_ONCE)
            gradients[:, columns] = self.setting.mean("gradient", parts[:, :, columns])
        values = self.setting.mean("loss", losses)[:, 0] if self._offers.value else None
        return Evaluation(gradients, values)

    def _measure(self, agent: AgentFunctions, z: Floats, samples: Integers, out: Floats) -> float:
        value = agent.measure(z, samples, out)
        is_finite = np.isfinite(value) and is_within(out, np.finfo(out.dtype).max)
        if not is_finite and np.array_equal(z, self.start):  # in a row that no trial took
            require_finite(agent, gradient=out, value=value)
        return value


def _by_agent(batch: Batch) -> list[Integers]:
    return np.split(batch.samples, batch.starts[1:-1])
