"""What every problem provides: its keys, each agent's loss, its metrics and its model of rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import FLOAT64, Floats, Integers, Precision, squared_norms
from .._core.errors import InputError
from .._core.keys import Part, Registry, Section
from .._core.limits import require_memory
from .._core.notes import warn
from .._core.random import Stream
from .._data.gate import Gate
from .._data.shards import Data
from .._io.rows import Rows
from .._kernels.loss import Loss
from .._kernels.projection import Map, Projection
from .._kernels.sampling import Batch
from .._parallel.world import World
from .constraints import L1, Constraint, parse_constraint
from .held_out import HeldOut

DIVERGENCE_FACTOR = 1e12
UNSTABLE_RISE = 100  # of stationarity, from its first value to its last
CONSTRAINT_KEYS = ("constraint_x", "constraint_y")

DESCRIPTIONS = {
    "stationarity": "squared norm of {slope} of J at the centroid",
    "stationarity_x": "squared norm of {slope} of J in x at the centroid",
    "stationarity_y": "squared norm of {slope} of J in y at the centroid",
    "objective": "J at the centroid{terms}",
    "primal_value": "max over y of J at the centroid's x{terms}",
    "primal_stationarity": "squared norm of {slope} of max over y of J at the centroid's x",
    "distance": "Euclidean distance from the centroid to the saddle point",
    "duality_gap": "max over y of J at the centroid's x, less min over x of J at its y",
    "test_auc": "area under the ROC curve of the centroid on the test rows",
    "validation_auc": "area under the ROC curve of the centroid on the validation rows",
    "within_site_test_auc": "AUC of the centroid over the pairs of test rows that share a site",
    "within_site_validation_auc": "the centroid's AUC over pairs of validation rows of one site",
    "test_mse": "mean squared error of the centroid on the test rows",
    "validation_mse": "mean squared error of the centroid on the validation rows",
}

Steps = tuple[float, float]  # in x and in y, both above 0
Factory = str | Callable[..., Any]  # a user's function, or `file.py:function`


class ProblemSetting(Struct, frozen=True, dict=True):
    """Where a problem is built. All ranks call its methods together."""

    world: World
    total_agents: int
    seed: int
    data: Data | None
    dtype: Precision = FLOAT64  # of the run's state

    @property
    def agents(self) -> range:
        """This rank's."""
        return self.world.block(self.total_agents)

    @cached_property
    def gate(self) -> Gate:
        """All that a problem sends to other ranks goes through this."""
        return self.data.gate if self.data else Gate(self.world)

    @property
    def given_data(self) -> Data:
        """For a problem whose `data_use` is `always`."""
        assert self.data is not None
        return self.data

    def require_room(self, problem: str, numbers: int, keys: str) -> None:
        """For that many doubles on this rank, which those keys of the spec decide."""
        what = f"problem {problem} for {self.total_agents:,} agents"
        remedy = f"Lower {keys}, problem.samples or network.agents."
        with self.gate.together():
            require_memory(8 * numbers, what, remedy, self.gate.ranks_on_node)

    def mean(self, what: str, parts: Floats) -> Floats:
        """(points, this rank's agents, n) to (points, n), with the same bits on any layout."""
        return self.gate.mean(what, parts, self.total_agents)

    def running_mean(self, what: str, parts: Floats) -> Floats:
        """Like `mean`, but summed in agent order, as all must be that feeds the iterates."""
        return self.gate.running_mean(what, parts, self.total_agents)

    def largest(self, what: str, parts: Floats) -> Floats:
        """Like `mean`, but the maximum. NaN wins, on any layout."""
        own = parts.max(axis=1)
        found, undefined = self.gate.max(what, np.stack([np.fmax(own, -np.inf), np.isnan(own)]))
        return np.where(undefined, np.nan, found)


class ScaleOfY(NamedTuple):
    """For a y, such as weights on the simplex, whose step has nothing to do with that of x."""

    smoothness: float
    step_per_sample: float = 0  # the longest step_y that each sample of a minibatch allows
    lasting_gradient: float = 0  # about ‖∇ in y‖² at the solution, where a constraint holds it


class Curvature(Struct, frozen=True):
    """What `auto` steps need to know, each for the worst agent. A zero sets no limit."""

    smoothness: float  # L, of an agent's mean loss
    row_smoothness: float  # root mean square of its samples' own constants
    concavity: float | None  # of strong concavity in y, or Polyak-Łojasiewicz; None if unknown
    nonconvexity: float = 0  # the most negative curvature in x of one agent's loss
    mean_nonconvexity: float = 0  # of J itself in x, which only a faster y makes up for
    coupling: float = 0  # ‖∂²J/∂x∂y‖, where x has no curvature of its own to damp rotation
    smoothness_y: float = 0  # where the curvature in y grows far past L along the way
    own_y: ScaleOfY | None = None  # with it, all the others but the concavity are about x alone


class Evaluation(NamedTuple):
    """J at some points, without the l1 terms. Each array has a row for each point."""

    gradients: Floats
    values: Floats | None
    primal_values: Floats | None = None  # the maximum over y
    primal_gradients: Floats | None = None  # of that, in x
    primal_keeps_to_set: bool = False  # or else it is over every y, and void under a constraint
    others: Mapping[str, Floats] = MappingProxyType({})  # more metrics, by name


class StoredSolution(Struct, frozen=True):
    """What a result keeps that scoring rows may need."""

    source: str  # for messages
    x: Floats
    features: int
    seed: int
    agents: int
    checksum: str | None  # of the user's code
    data: Mapping[str, Any]  # the result's groups of these names
    model: Mapping[str, Any]


class Block(NamedTuple):
    """x or y."""

    key: str  # of its constraint in a spec
    columns: slice
    constraint: Constraint | None
    has_own_projection: bool

    @property
    def projected(self) -> bool:
        return self.has_own_projection or self.constraint is not None

    @property
    def is_tied(self) -> bool:
        return self.constraint.ties_coordinates if self.constraint else self.has_own_projection

    def map(self) -> Map:
        key, size = f"problem.{self.key}", self.columns.stop - self.columns.start
        if self.constraint and not size:
            fact = f"{key} is set, but the problem has no y."
            raise InputError(fact, "Remove it.", code="key-conflict")
        return self.constraint.map(key, size) if self.constraint else Map()

    def penalty(self, points: Floats) -> Floats | float:
        return self.constraint.penalty(points[:, self.columns]) if self.constraint else 0.0


class Problem:
    """The losses of one rank's agents, as functions of z = (x, y).

    A subclass gives its `Loss` to `__init__`, and has `evaluate` and `curvature`. Nothing changes
    a problem once it is built, but for its `buffers`: what depends on a run's steps is passed them.
    """

    checksum = ""  # of any code that the user supplies
    held_out: HeldOut | None = None  # if it scores rows
    bilinear = False  # known without `curvature`, which a run with given steps never measures
    sends_only_moments = False  # whether its full gradients follow from each class's moments
    is_uncharted = False  # whether `curvature` knows only the start, and no bound for the way ahead

    def __init__(
        self,
        setting: ProblemSetting,
        spec: "ProblemSpec",
        loss: Loss,
        start: Floats,
        dim_x: int,
        rows: Integers | None,
        own_projections: tuple[bool, bool] = (False, False),
    ) -> None:
        """`rows` counts each local agent's samples, and is None for a stream.

        `own_projections` says whether a subclass's `project` moves x, and whether it moves y.
        """
        self.setting, self.gate = setting, setting.gate
        self.world = setting.world  # for the run: the problem itself sends only through the gate
        self.loss, self.start, self.rows = loss, start, rows
        self.dim, self.dim_x, self.dtype = len(start), dim_x, setting.dtype
        self.bound = DIVERGENCE_FACTOR * max(1.0, float(np.abs(start).max()))
        self.buffers = np.empty((len(setting.agents), 0))  # each agent's state, which rounds change
        self.record: dict[str, Any] = {}  # its part of a result's `/data`
        self.is_penalized = spec.is_penalized
        self.x, self.y = columns = slice(0, dim_x), slice(dim_x, self.dim)
        self.layers = tuple(at for at in columns if at.start < at.stop)  # as on `Run`
        self._blocks = [
            Block(key, at, getattr(spec, key), is_own)
            for key, at, is_own in zip(CONSTRAINT_KEYS, columns, own_projections, strict=True)
        ]
        self.tied = tuple(x.columns for x in self._blocks if x.is_tied and x.columns in self.layers)
        with self.gate.together():
            maps = [block.map() for block in self._blocks]
        self._projection = Projection(maps[0], maps[1], dim_x, self.dim)
        self.constrained = any(block.projected for block in self._blocks)
        if self.gate.promise and not self.sends_only_moments:
            warn(
                "gradients-sent",
                f"problem {spec.name} sends gradients on all of a site's rows, at many points. "
                "They say more about the rows than the class moments of linear auc do.",
            )

    def evaluate(self, points: Floats) -> Evaluation:
        """A point's bits must not depend on the other points. All ranks call this together."""
        raise NotImplementedError

    def glance(self, points: Floats) -> Evaluation:
        """`evaluate` for a trial, which needs only gradients and values, and those roughly."""
        return self.evaluate(points)

    def curvature(self) -> Curvature:
        """All ranks call this together."""
        raise NotImplementedError

    def rough_curvature(self) -> Curvature:
        """For a rule that scales its own steps, and so needs only `own_y` and `smoothness_y`."""
        return self.curvature()

    def batch(self, size: int | None, stream: Stream = Stream.BATCHES) -> Batch:
        """Of that many samples for each agent, or of all."""
        if self.gate.promise and size is not None:
            raise minibatch_refusal(f"this run draws a batch of {size}")
        return Batch(stream.key(self.setting.seed), self.setting.agents, self.rows, size)

    @contextmanager
    def needing_only(self, columns: slice) -> Iterator[None]:
        """Around gradients of which only x's or y's columns are used. The rest may be skipped."""
        yield

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        """A call that sets `out` to the estimate plus any terms that are known exactly."""
        return partial(np.copyto, out, estimate)

    @property
    def has_exact_terms(self) -> bool:
        return type(self).completion is not Problem.completion

    def project_in_place(self, z: Floats, step: Floats | tuple[float, float]) -> None:
        """P of each row, for signed steps: one for x and one for y, or one for each column."""
        if self.constrained:
            self._projection(z, step if self.is_penalized else (0.0, 0.0))

    def project(self, z: Floats, step: Floats) -> Floats:
        """The same, but it leaves `z` as it is."""
        if not self.constrained:
            return z
        self.project_in_place(projected := np.array(z, self.dtype, order="C"), step)
        return projected

    def measure(self, points: Floats, steps: Steps | None = None) -> dict[str, Floats]:
        """The metrics at each point, whatever the others are. All ranks call this together.

        A constrained problem needs the run's steps, as its stationarity is the proximal residual.
        """
        metrics = self.held_out.measure(points) if self.held_out else {}
        found, (x, y) = self.evaluate(points), self._blocks
        in_x, in_y = map(squared_norms, self.residuals(points, found.gradients, steps))
        metrics |= {"stationarity": in_x + in_y, "stationarity_x": in_x, "stationarity_y": in_y}
        if found.values is not None:
            metrics["objective"] = found.values + (x.penalty(points) - y.penalty(points))
        if found.primal_values is not None and (found.primal_keeps_to_set or not y.projected):
            metrics["primal_value"] = found.primal_values + x.penalty(points)
            if (slopes := found.primal_gradients) is not None:
                if x.projected:
                    padded = np.hstack([slopes, np.zeros_like(points[:, self.y])])
                    slopes = self.residuals(points, padded, steps)[0]
                metrics["primal_stationarity"] = squared_norms(slopes)
        return {**metrics, **found.others}

    def describe(self, metric: str) -> str:
        return DESCRIPTIONS[metric].format(
            slope="the proximal residual" if self.constrained else "the gradient",
            terms=", with the l1 terms" if self.is_penalized else "",
        )

    def judge(self, x: Floats, y: Floats) -> dict[str, Any]:
        """What a result keeps of its last model, beside the point. All ranks call this together."""
        return self.held_out.judge(x, y) if self.held_out else {}

    def restart(self) -> None:
        """Undoes what rounds have changed in it. All ranks call this together."""

    def share_buffers(self, own: Floats) -> dict[str, Floats]:
        """Measuring uses the mean of all agents' `own` from now on, which this returns by name.

        All ranks call this together.
        """
        return {}

    def raise_deferred(self) -> None:
        """Raises what went wrong inside a round, where raising would have stranded other ranks."""

    def blame(self) -> str | None:
        """Why this rank's iterates stopped being finite, if the step was not the cause."""
        return None

    def self_test(self) -> str | None:
        """For `check`: tests code that the user supplies, and says how it went."""
        return None

    def residuals(self, points: Floats, gradients: Floats, steps: Steps | None) -> list[Floats]:
        """(P(z + μ∇J) − z)/μ in x and in y, which is ∇J where P does nothing."""
        residuals = [gradients[:, block.columns] for block in self._blocks]
        if not self.constrained:
            return residuals
        assert steps is not None
        # On a bounded set the residual vanishes as the step grows, wherever z is.
        signed = -min(steps[0], 1.0), min(steps[1], 1.0)
        projected = {at: block.columns for at, block in enumerate(self._blocks) if block.projected}
        moved = np.zeros(points.shape, points.dtype)  # whose other columns take no memory
        for at, columns in projected.items():
            moved[:, columns] = points[:, columns] + signed[at] * gradients[:, columns]
        self.project_in_place(moved, signed)
        for at, columns in projected.items():
            residuals[at] = (moved[:, columns] - points[:, columns]) / signed[at]
        return residuals


def minibatch_refusal(fact: str) -> InputError:
    return InputError(
        f"{fact}, but under privacy batches are full: a neighbour could rebuild rows from the "
        "gradients of minibatches.",
        "Leave out the sizes of batches, or set them to full.",
        code="privacy-refused",
    )


class ProblemSpec(Part, frozen=True, kw_only=True):
    """A problem's keys. It builds the problem, and says what a stored solution does with rows."""

    data_use: ClassVar[Literal["always", "never", "optional"]]
    needs_classes: ClassVar[bool] = False
    takes_many_classes: ClassVar[bool] = False
    has_float32: ClassVar[bool] = False  # a compiled loss takes only doubles

    constraint_x: Constraint | None = None
    constraint_y: Constraint | None = None

    @classmethod
    def parse(cls, section: Section) -> Self:
        given = {key: parse_constraint(section, key) for key in CONSTRAINT_KEYS if key in section}
        return replace(section.only(cls, PROBLEMS), **given)

    @classmethod
    def set_defaults(cls, data: Section, algorithm: Section, output: Section) -> None:
        """Of the spec's other sections, where the usual ones do not suit this problem."""

    def settings(self) -> dict[str, Any]:
        return {
            key: value.document() if isinstance(value, Constraint) else value
            for key, value in super().settings().items()
        }

    @property
    def is_penalized(self) -> bool:
        """Whether J has an l1 term, whose proximal map depends on the step."""
        return isinstance(self.constraint_x, L1) or isinstance(self.constraint_y, L1)

    def for_prepared_data(self) -> Self:
        return self

    def build(self, setting: ProblemSetting) -> Problem:
        """All ranks call this together."""
        raise NotImplementedError

    def scorer(self, solution: StoredSolution, factory: Factory | None) -> Callable[[Rows], Floats]:
        """From rows, prepared as in training, to their scores. `factory` is the user's code."""
        raise InputError(
            f"{solution.source} solves a {self.name} problem, which scores no rows.",
            "Read its point from the result's solution.",
            code="model-missing",
        )

    def coefficients(self, solution: StoredSolution) -> tuple[Floats, float] | None:
        """The weight of each feature and the intercept, if the score is linear."""
        return None


PROBLEMS = Registry[ProblemSpec]()
