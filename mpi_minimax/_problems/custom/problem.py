"""A problem assembled from each agent's user-written functions."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, field

from ..._core.arrays import COLUMNS_AT_ONCE, FLOAT32, FLOAT64, Floats, Integers, offsets
from ..._core.costs import COSTS
from ..._core.errors import InputError, RunError, option
from ..._core.keys import Text
from ..._core.notes import inform, warn
from ..._core.plugins import hold, holding, load
from ..._core.random import Stream
from ..._data.recipe import Recipe
from ..._data.shards import Data, Shards
from ..._io.rows import Rows
from ..._kernels.loss import PythonLoss
from ..._kernels.sampling import Batch
from ..._kernels.state import is_within
from ..base import (
    DESCRIPTIONS,
    PROBLEMS,
    Curvature,
    Evaluation,
    Factory,
    Problem,
    ProblemSetting,
    ProblemSpec,
    Steps,
    StoredSolution,
)
from ..curvature import is_bilinear, measure_curvature
from ..held_out import HeldOut
from .checks import METRICS, OVER_AGENTS, START, compare_with_differences, require_finite, traits_of
from .frozen import first_difference, frozen_in, frozen_record, require_same_frozen
from .functions import PROJECTIONS, AgentFactory, AgentFunctions
from .interface import Differentiated
from .judge import Judge

_STREAM_SAMPLE = 4096  # stands in for a stream's expectation
_STAND_IN_ROWS = 100
_TRIAL_ROWS = 32  # on which a module is tried before the run
_CHEAP_PASS = 2**24  # weights × rows, up to which a module's curvature is measured on all rows
_LARGE_MODEL = 100_000  # weights
# A user may supply the metrics that only a formula for the particular problem can give.
_FREE = {"primal_value", "primal_stationarity", "distance", "duality_gap"}
_TAKEN = {"round", "consensus_error", *COSTS, *DESCRIPTIONS} - _FREE

Options = Annotated[dict[str, Any], Meta(description="`key: value` lines")]


@PROBLEMS.register("custom")
class CustomSpec(ProblemSpec, frozen=True):
    data_use = "optional"
    has_float32 = takes_many_classes = True

    factory: Text
    options: Options = field(default_factory=dict)

    def build(self, setting: ProblemSetting) -> Problem:
        return Custom(setting, self)

    def scorer(self, solution: StoredSolution, factory: Factory | None) -> Callable[[Rows], Floats]:
        if factory is None:
            raise InputError(
                f"{solution.source} solves a custom problem, and a result never runs code by "
                "itself.",
                f"Name its function with {option('--factory')}. It was {self.factory}.",
                code="code-missing",
            )
        with holding():
            reference = factory if isinstance(factory, str) else hold(factory.__name__, factory)
            function, checksum = load(option("--factory"), reference, "function")
        if checksum != solution.checksum:
            text = f"{reference} is not the very code that {solution.source} was trained with."
            warn("code-changed", text)
        name = Path(reference).name
        recipe = Recipe.from_record(solution.data)
        made = AgentFactory(
            function,
            name,
            self.options,
            solution.seed,
            solution.agents,
            positive_share=0.5 if recipe.labels.classifies else None,
            dtype=solution.x.dtype,
            classes=tuple(recipe.labels.class_labels().tolist()) or None,
            shape=recipe.shape,
        )
        return partial(_score_new_rows, made, solution)


def _score_new_rows(factory: AgentFactory, solution: StoredSolution, rows: Rows) -> Floats:
    """The training rows are gone, so the factory is given stand-ins, which must not matter."""
    name, x = factory.name, solution.x
    labels = np.resize([1.0, -1.0], _STAND_IN_ROWS)
    if factory.positive_share is None:
        labels = np.arange(float(_STAND_IN_ROWS)) % len(factory.classes or (0, 1))

    def scores(stand_in: Rows) -> Floats:
        agent = factory.make(0, {"train": (stand_in, labels.copy())})
        if agent.local.score is None:
            raise InputError(
                f"{name} gives no score, so it cannot predict.",
                "Add one and rerun. A module has one if it gives one number a row, or one for each "
                "class with data.target: classes.",
                code="code-invalid",
            )
        if agent.dim_x != len(x):
            raise InputError(
                f"{name} gives an x of {agent.dim_x}, but the model's has {len(x)}.",
                code="code-invalid",
            )
        if agent.learner:
            buffers = solution.model.get("buffers", {})
            agent.learner.restore(buffers, frozen_in(solution.data), solution.source)
        return agent.scores(x, rows)

    some = rows.take(np.arange(_STAND_IN_ROWS) % len(rows))
    others = replace(some, values=2 * some.values + 1)
    first, second = scores(some), scores(others)
    if not np.allclose(first, second, equal_nan=True):
        raise InputError(
            f"the score of {name} depends on agent.features, which a result does not keep.",
            "Make it a function of x and the rows that it is passed; data.prepare can scale them.",
            code="code-invalid",
        )
    return first


class Custom(Problem):
    """A failure of the user's code inside a round gives NaN, and is raised when ranks next meet."""

    is_uncharted = True

    def __init__(self, setting: ProblemSetting, spec: CustomSpec) -> None:
        self._deferred: InputError | RunError | None = None
        self._blame: str | None = None
        self._name, data = Path(spec.factory).name, setting.data
        with setting.gate.together():
            function, self.checksum = load("problem.factory", spec.factory, "function")
            self._agents = self._make_agents(function, setting, spec)
        first = self._agents[0]
        self._offers = offers = first.local
        loss = PythonLoss(len(self._agents), len(first.start), self._add_gradient)
        rows = None if offers.draw else np.array([agent.rows for agent in self._agents])
        projects = bool(offers.project_x), bool(offers.project_y)
        super().__init__(setting, spec, loss, first.start, first.dim_x, rows, projects)
        self._whole = self.batch(_STREAM_SAMPLE if rows is None else None, Stream.PROBE)
        self._whole.draw(0)
        self._samples = np.split(self._whole.samples, self._whole.starts[1:-1])
        self._trial = self._whole
        if first.in_place:  # a module's pass over the data is dear
            self.layers = first.in_place.layers
            self._trial = self.batch(None if self.gate.promise else _TRIAL_ROWS, Stream.PROBE)
            self._trial.draw(0)
        self._own_metrics: dict[str, str] = self._shared_traits(self._trial)[METRICS]
        for agent in self._agents:
            agent.start = self.start
        self._learners = [agent.learner for agent in self._agents if agent.learner]
        if self._learners:
            self._take_over_buffers()
        with self.gate.together():
            self._require_no_conflict()
        self._own_projections = {
            function: block.columns
            for function, block in zip(PROJECTIONS, self._blocks, strict=True)
            if getattr(offers, function)
        }
        if not (data or offers.draw or offers.rows):
            text = f"{self._name} gives neither rows nor draw, so each agent has one sample."
            warn("rows-unstated", text)
        if self._is_wider_than_its_module(first):
            inform(
                "precision-wide",
                f"The module's {self.dim:,} weights are float32, but the run keeps and sends them "
                "as float64. With `precision: float32` it takes half the bytes and converts none.",
            )
        self._has_own_test = bool(first.learner and "test" in first.learner.sets)
        if first.learner and self._has_own_test:
            if first.learner.has_score:
                self.held_out = HeldOut(self._own_test_set(), self._own_test_scores)
        elif data and offers.score and not data.classes:
            self.held_out = HeldOut(data, self._scores)
        dealt = data.held_out.keys() - data.own_held_out if data and not self._has_own_test else ()
        self._judge = Judge(self._agents, setting.total_agents, self.gate, dealt, self._deferring)
        with self._probing():
            self.bilinear = is_bilinear(self, self._trial)
        self._deferred = self._blame = None  # the run itself need never visit the points probed

    def project_in_place(self, z: Floats, step: Floats | tuple[float, float]) -> None:
        super().project_in_place(z, step)
        for function, block in self._own_projections.items():
            for row in z[:, block]:
                if is_within(row, self.bound):  # else diverged, which a projection would hide
                    row[:] = self._deferring(partial(self._agents[0].project, function, row), 1)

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
        is_dear = False
        if self._trial is not self._whole:
            rows = self.gate.max("most rows", [max(map(len, self._samples))])[0]
            is_dear = self.dim * rows > _CHEAP_PASS
        batch, bounds = (
            self._trial if is_dear else self._whole,
            [one.bounds for one in self._agents],
        )
        with self._probing():
            curvature = measure_curvature(self, batch, bounds, roughly=is_dear)
        with self.gate.together():
            self.raise_deferred()
        return curvature

    def evaluate(self, points: Floats) -> Evaluation:
        return self._on(self._samples, points)._replace(others=self._users_metrics(points))

    def glance(self, points: Floats) -> Evaluation:
        return self._on(np.split(self._trial.samples, self._trial.starts[1:-1]), points)

    def _on(self, samples: list[Integers], points: Floats) -> Evaluation:
        parts = np.zeros((len(points), len(self._agents), self.dim), self.dtype)
        losses = np.empty((len(points), len(self._agents), 1))
        for point, local in np.ndindex(parts.shape[:2]):
            arguments = local, points[point], samples[local], parts[point, local]
            losses[point, local] = self._deferring(partial(self._measure_agent, *arguments), 1)
            if self._deferred:
                parts[point, local] = np.nan
        gradients, values = parts[:, 0], None  # in place, as a large model's are dear to copy
        for low in range(0, self.dim, COLUMNS_AT_ONCE):
            columns = slice(low, low + COLUMNS_AT_ONCE)
            gradients[:, columns] = self._mean("gradient", parts[:, :, columns])
        if self._offers.value:
            values = self._mean("loss", losses)[:, 0]
        return Evaluation(gradients, values)

    def measure(self, points: Floats, steps: Steps | None = None) -> dict[str, Floats]:
        return self._judge.measure(points) | super().measure(points, steps)

    def judge(self, x: Floats, y: Floats) -> dict[str, Any]:
        if self._learners:
            self._check_still_frozen()
        model = super().judge(x, y)
        if self._has_own_test:  # it would be fitted to the test rows
            model.pop("calibration", None)
        return model

    def restart(self) -> None:
        self._deferred = self._blame = None
        if self._learners:
            self.buffers[:] = self._first_buffers
            self.share_buffers(self.buffers)

    def share_buffers(self, own: Floats) -> dict[str, Floats]:
        if not own.size:
            return {}
        mean, shapes = self._mean("buffers", own[None])[0], self._learners[0].buffer_shapes
        for learner in self._learners:
            learner.shared_buffers = mean
        pieces = np.split(mean, offsets(list(map(math.prod, shapes.values())))[1:-1])
        return {name: x.reshape(shapes[name]) for name, x in zip(shapes, pieces, strict=True)}

    def describe(self, metric: str) -> str:
        if metric in self._own_metrics:
            way = OVER_AGENTS[self._own_metrics[metric]]
            return f"the problem's own metric at the centroid, {way}"
        if metric in self._judge.descriptions:
            return self._judge.descriptions[metric]
        exact_gradient = self._offers.expected_gradient
        sampled = metric == "objective" or (
            metric.startswith("stationarity") and not exact_gradient
        )
        text = super().describe(metric)
        if sampled and self.rows is None:
            return f"{text}, estimated on a fixed sample of {_STREAM_SAMPLE} an agent"
        return text

    def raise_deferred(self) -> None:
        if self._deferred:
            raise self._deferred

    def blame(self) -> str | None:
        return self._blame

    def self_test(self) -> str:
        if isinstance(self._offers, Differentiated):
            return "by automatic differentiation"
        if not self._offers.value:
            return "not tested, because the problem gives no value"
        random = Stream.PROBE.generator(self.setting.seed)
        worst = max(
            compare_with_differences(agent, samples, random)
            for agent, samples in zip(self._agents, self._samples, strict=True)
        )
        return f"agrees with finite differences of the value, to {worst:.1e} at worst"

    def _make_agents(
        self, function: Callable[..., Any], setting: ProblemSetting, spec: CustomSpec
    ) -> list[AgentFunctions]:
        data, agents = setting.data, setting.total_agents
        share = float((data.positives / data.rows).mean()) if data and data.classifies else None
        factory = AgentFactory(
            function,
            self._name,
            spec.options,
            setting.seed,
            agents,
            positive_share=share,
            dtype=setting.dtype,
            classes=data.classes if data else None,
            shape=data.shape if data else None,
        )
        sets = {"train": data.train, **data.held_out} if data else {}
        return [
            factory.make(index, {name: shards.of_agent(local) for name, shards in sets.items()})
            for local, index in enumerate(setting.agents)
        ]

    def _take_over_buffers(self) -> None:
        """Those that training changes become the problem's state, and all others must agree."""
        own = [learner.frozen() for learner in self._learners]
        self._frozen, *others = self.gate.summaries("fingerprints of frozen weights", own)
        with self.gate.together():
            for index, other in enumerate(others, 1):
                require_same_frozen(self._frozen, other, f"agents 0 and {index} of {self._name}")
        self.record = frozen_record(self._frozen)
        self._first_buffers = np.array([learner.own_buffers for learner in self._learners])
        self.buffers = self._first_buffers.copy()
        for learner, row in zip(self._learners, self.buffers, strict=True):
            learner.own_buffers = row

    def _check_still_frozen(self) -> None:
        own = [first_difference(self._frozen, learner.frozen()) for learner in self._learners]
        if name := next(filter(None, self.gate.summaries("changed tensors", own)), None):
            warn(
                "frozen-differs",
                f"training changed {name}, though its first batch did not, so the result does not "
                "hold it and a resumed run would differ. Keep it in a layer that updates a buffer "
                "with every batch, such as a counter.",
            )

    @contextmanager
    def _probing(self) -> Iterator[None]:
        """Around gradients that are no round's."""
        for learner in self._learners:
            learner.is_probed = True
        try:
            yield
        finally:
            for learner in self._learners:
                learner.is_probed = False

    def _own_test_set(self) -> Data:
        """The targets of the agents' `test=`, for a module that gives one score a row."""
        with self.gate.together():
            own = [agent.set_scores(self.start, "test")[1] for agent in self._agents]
        labels, counts = np.concatenate(own), np.array(list(map(len, own)))
        found = (~np.isin(labels, (-1, 0, 1))).any(), (labels > 0).any(), (labels <= 0).any()
        is_real, *classes = self.gate.max("classes present", np.array(found, np.float64))
        with self.gate.together():
            if not (is_real or all(classes)):
                fact = f"the test= rows of {self._name} have one class only, and an AUC needs two."
                raise InputError(fact, code="label-classes")
        labels = labels if is_real else np.where(labels > 0, 1.0, -1.0)
        no_features = Rows.from_matrix(np.empty((len(labels), 0)))
        test, none = (
            Shards(no_features, labels, counts, np.arange(len(labels))),
            np.zeros(self.setting.total_agents, np.int64),
        )
        return Data(test, {"test": test}, not is_real, none, none, {}, gate=self.gate)

    def _own_test_scores(self, shards: Shards, points: Floats) -> Floats:
        def scores(agent: AgentFunctions, z: Floats) -> Floats:
            return agent.set_scores(z, "test")[0]

        pairs = list(zip(self._agents, shards.counts, strict=True))
        return np.array(
            [
                np.concatenate(
                    [self._deferring(partial(scores, agent, z), n) for agent, n in pairs]
                )
                for z in points
            ]
        )

    def _is_wider_than_its_module(self, agent: AgentFunctions) -> bool:
        is_single = agent.in_place is not None and agent.in_place.dtype == FLOAT32
        return is_single and self.dtype == FLOAT64 and self.dim >= _LARGE_MODEL

    def _shared_traits(self, trial: Batch) -> dict[str, Any]:
        """Refuses agents that differ in their start, functions, sets or metrics."""
        with self.gate.together():
            pairs = zip(self._agents, np.split(trial.samples, trial.starts[1:-1]), strict=True)
            own = [traits_of(agent, samples, self.setting.seed) for agent, samples in pairs]
        first, *others = self.gate.summaries("traits of the functions", own)
        if isinstance(self._offers, Differentiated):
            same_start = "In place of a module, pass a function that builds it, which is seeded."
        else:
            same_start = "Draw a random start from agent.shared_rng."
        with self.gate.together():
            for index, traits in enumerate(others, 1):
                for trait, value in traits.items():
                    if value != first.get(trait):
                        raise InputError(
                            f"{self._name} must give all agents the same {trait}, but agents 0 "
                            f"and {index} differ.",
                            same_start if trait == START else "",
                            code="code-invalid",
                        )
        return first

    def _require_no_conflict(self) -> None:
        name = self._name
        if taken := _TAKEN.intersection(self._own_metrics):
            raise InputError(
                f"{name} names a metric {min(taken)}, which is taken.",
                "Rename it.",
                code="code-invalid",
            )
        if self._offers.score and not self.setting.data:
            fact = f"{name} gives a score, which needs the spec's `data`."
            raise InputError(fact, code="key-missing")
        for function, block in zip(PROJECTIONS, self._blocks, strict=True):
            if block.constraint and getattr(self._offers, function):
                raise InputError(
                    f"{name} gives {function}, and the spec problem.{block.key}.",
                    "One after the other is no projection, so keep one.",
                    code="key-conflict",
                )

    def _deferring(self, call: Callable[[], Any], size: int) -> Any:
        """NaN in place of a failure, until all ranks next meet and can stop together."""
        if self._deferred is None:
            try:
                return call()
            except (InputError, RunError) as error:
                self._deferred = error
        return np.full(size, np.nan)

    def _add_gradient(
        self, local: int, z: Floats, samples: Integers, weight: float, out: Floats
    ) -> None:
        agent = self._agents[local]
        if not is_within(z, self.bound):  # diverged, and not for the user's code to cope with
            out[:] = np.nan
            return
        if self._deferring(partial(agent.add_gradient, z, samples, weight, out), 1) is not None:
            out[:] = np.nan
        if self._blame is None and not is_within(out, np.finfo(out.dtype).max):
            self._blame = (
                f"{agent.name('gradient')} gave NaN or infinity at a point whose largest "
                f"coordinate is {np.abs(z).max():.3g}"
            )

    def _measure_agent(self, local: int, z: Floats, samples: Integers, out: Floats) -> float:
        agent = self._agents[local]
        value = agent.measure(z, samples, out)
        is_finite = np.isfinite(value) and is_within(out, np.finfo(out.dtype).max)
        if not is_finite and np.array_equal(z, self.start):  # in a row that no trial took
            require_finite(agent, gradient=out, value=value)
        return value

    def _by_agent(
        self, function: Callable[[AgentFunctions, Floats, Integers], Any], points: Floats, size: int
    ) -> Floats:
        parts = np.empty((len(points), len(self._agents), size))
        for point, local in np.ndindex(parts.shape[:2]):
            arguments = self._agents[local], points[point], self._samples[local]
            parts[point, local] = self._deferring(partial(function, *arguments), size)
        return parts

    def _users_metrics(self, points: Floats) -> dict[str, Floats]:
        if not self._own_metrics:
            return {}
        what = "the problem's own metrics"
        parts = self._by_agent(self._listed_metrics, points, len(self._own_metrics))
        taken = {"each": parts, "mean": self._mean(what, parts)}
        if {"max", "min"}.intersection(self._own_metrics.values()):
            taken |= {"max": self._largest(what, parts), "min": -self._largest(what, -parts)}
        ways = enumerate(self._own_metrics.items())
        return {name: taken[way][..., at] for at, (name, way) in ways}

    def _listed_metrics(self, agent: AgentFunctions, z: Floats, samples: Integers) -> list[float]:
        values = agent.metrics(z)
        if values.keys() != self._own_metrics.keys():
            raise InputError(
                f"{agent.name('metrics')} must return the same names every time.",
                code="code-invalid",
            )
        return [values[name] for name in self._own_metrics]

    def _scores(self, shards: Shards, points: Floats) -> Floats:
        scores, starts = np.empty((len(points), len(shards.labels))), shards.first_row
        for local, agent in enumerate(self._agents):
            rows, own = shards.of_agent(local)[0], slice(starts[local], starts[local + 1])
            for point, z in enumerate(points):
                scores[point, own] = self._deferring(partial(agent.scores, z, rows), len(rows))
        return scores
