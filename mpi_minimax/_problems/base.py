"""What every problem provides."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats, Integers
from .._core.keys import Part, Registry, Section
from .._core.random import Stream
from .._data.distribute import Data
from .._kernels.loss import Loss
from .._kernels.projection import Map, Projection
from .._kernels.sampling import Batch
from .._parallel.world import World, tree_mean
from .constraints import L1, Box, Constraint, parse_constraint

if TYPE_CHECKING:
    from .scoring import HeldOut

DIVERGENCE_FACTOR = 1e12
CONSTRAINT_KEYS = ("constraint_x", "constraint_y")

DESCRIPTIONS = {
    "stationarity": "squared norm of the gradient of J at the centroid",
    "stationarity_x": "squared norm of the gradient of J in x at the centroid",
    "stationarity_y": "squared norm of the gradient of J in y at the centroid",
    "objective": "J at the centroid",
    "primal_value": "max over y of J at the centroid's x",
    "primal_stationarity": "squared norm of the gradient of max over y of J at the centroid's x",
    "distance": "Euclidean distance from the centroid to the saddle point",
    "duality_gap": "max over y of J at the centroid's x, less min over x of J at its y",
    "test_auc": "area under the ROC curve of the centroid on the test rows",
    "validation_auc": "area under the ROC curve of the centroid on the validation rows",
    "test_mse": "mean squared error of the centroid on the test rows",
    "validation_mse": "mean squared error of the centroid on the validation rows",
}


@dataclass(frozen=True)
class Setting:
    world: World
    total_agents: int
    seed: int
    data: Data | None

    @property
    def agents(self) -> range:
        """This rank's."""
        return self.world.block(self.total_agents)


@dataclass(frozen=True)
class Curvature:
    """What `auto` steps need to know, each for the worst agent."""

    smoothness: float  # L, of an agent's mean loss
    row_smoothness: float  # root mean square of its samples' own constants
    concavity: float | None  # of strong concavity in y, or Polyak-Łojasiewicz; None if unknown
    nonconvexity: float = 0  # the most negative curvature in x that differs between agents
    smoothness_y: float = 0  # where the curvature in y grows far past L along the way
    coupling: float = 0  # ‖∂²J/∂x∂y‖, where x has no curvature of its own to damp rotation
    mean_nonconvexity: float = 0  # of J itself in x, which only a faster y makes up for
    bilinear: bool = False  # with no curvature to damp it, descent-ascent circles at every step
    # Where y has a scale of its own, and all of the above but the concavity is about x alone:
    own_smoothness_y: float = 0
    step_y_per_sample: float = 0  # the longest step_y that each sample of a minibatch allows
    lasting_gradient: float = 0  # about ‖∇ in y‖² at the solution, where a constraint holds it


class Problem:
    """The losses of one rank's agents, as functions of z = (x, y)."""

    checksum = ""  # of any code that the user supplies
    held_out: "HeldOut | None" = None  # if it scores rows
    warning = ""  # for the user, before the run
    bilinear = False  # known without `curvature`, which a run with given steps never measures
    steps = (1.0, 1.0)  # in x and y, once they are settled: the proximal residual needs them

    def __init__(
        self,
        setting: Setting,
        spec: "ProblemSpec",
        loss: Loss,
        start: Floats,
        dim_x: int,
        rows: Integers | None,
    ) -> None:
        """`rows` counts each local agent's samples, and is None for a stream."""
        self.setting, self.world = setting, setting.world
        self.loss, self.start, self.rows = loss, start, rows
        self.dim, self.dim_x = len(start), dim_x
        self.bound = DIVERGENCE_FACTOR * max(1.0, float(np.abs(start).max()))
        self._blocks = slice(dim_x), slice(dim_x, None)
        self._constraints = spec.constraint_x, spec.constraint_y
        self._projected = [constraint is not None for constraint in self._constraints]
        given = zip(CONSTRAINT_KEYS, self._constraints, (dim_x, self.dim - dim_x), strict=True)
        with self.world.together():
            maps = [own.map(f"problem.{key}", size) if own else Map() for key, own, size in given]
        self._projection = Projection(maps[0], maps[1], dim_x, self.dim)

    @property
    def constrained(self) -> bool:
        return any(self._projected)

    def joint_constraints(self) -> dict[str, slice]:
        """The columns of those that tie coordinates together, by their keys."""
        sides = zip(CONSTRAINT_KEYS, self._projected, self._constraints, self._blocks, strict=True)
        return {key: at for key, on, own, at in sides if on and not isinstance(own, Box | L1)}

    def batch(self, size: int | None, stream: Stream = Stream.BATCHES) -> Batch:
        return Batch(stream.key(self.setting.seed), self.setting.agents, self.rows, size)

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        """A call that sets `out` to the estimate plus any terms that are known exactly."""
        return partial(np.copyto, out, estimate)

    def project(self, z: Floats, step: Floats) -> Floats:
        """P of each row, for signed steps of shape (dim,) or z's. Leaves `z` as it is."""
        return self._projection(z, step) if self.constrained else z

    def curvature(self) -> Curvature:
        """All ranks call this together."""
        raise NotImplementedError

    def measure(self, points: Floats) -> dict[str, Floats]:
        """Metrics at each point, whatever the others are. All ranks call this together."""
        metrics = self._measure(points)
        if self.constrained:
            for name, sides in (("objective", 2), ("primal_value", 1)):
                if name in metrics:
                    metrics[name] = metrics[name] + self._penalties(points, sides)
        return metrics

    def describe(self, metric: str) -> str:
        text = DESCRIPTIONS[metric]
        if "stationarity" in metric and self.constrained:
            return text.replace("the gradient", "the proximal residual")
        penalized = any(isinstance(constraint, L1) for constraint in self._constraints)
        return text + ", with the l1 terms" * (
            penalized and metric in ("objective", "primal_value")
        )

    def raise_deferred(self) -> None:
        """Raises what went wrong inside a round, where raising would have stranded other ranks."""

    def blame(self) -> str | None:
        """Why this rank's iterates stopped being finite, if the step was not the cause."""
        return None

    def self_test(self) -> str | None:
        """For `check`: tests code that the user supplies, and says how it went."""
        return None

    def _measure(self, points: Floats) -> dict[str, Floats]:
        """Without the l1 terms."""
        raise NotImplementedError

    def _first_order(self, points: Floats, gradients: Floats) -> dict[str, Floats]:
        in_x, in_y = map(squared_norms, self._residuals(points, gradients))
        return {"stationarity": in_x + in_y, "stationarity_x": in_x, "stationarity_y": in_y}

    def _primal(self, points: Floats, values: Floats, gradients_x: Floats) -> dict[str, Floats]:
        """From the maximum of J over every y, which says nothing if y is constrained."""
        return {} if self._projected[1] else self._primal_within(points, values, gradients_x)

    def _primal_within(
        self, points: Floats, values: Floats, gradients_x: Floats
    ) -> dict[str, Floats]:
        """From the maximum of J over the y that are allowed."""
        if self._projected[0]:
            padded = np.pad(gradients_x, [(0, 0), (0, self.dim - self.dim_x)])
            gradients_x = self._residuals(points, padded)[0]
        return {"primal_value": values, "primal_stationarity": squared_norms(gradients_x)}

    def _residuals(self, points: Floats, gradients: Floats) -> list[Floats]:
        """(P(z + μ∇J) − z)/μ in x and in y, which is the gradient where P does nothing."""
        residuals = gradients
        if self.constrained:
            # On a bounded set the residual vanishes as the step grows, wherever z is.
            step = np.clip(self.signed_steps(), -1, 1)
            residuals = (self.project(points + step * gradients, step) - points) / step
        pairs = zip(self._projected, self._blocks, strict=True)
        return [(residuals if projected else gradients)[:, block] for projected, block in pairs]

    def signed_steps(self, steps: float | Floats | None = None) -> Floats:
        """A step for each column, from one for x and one for y: by default, the run's own."""
        steps = np.multiply(self.steps, (-1, 1)) if steps is None else np.full(2, steps, float)
        return np.repeat(steps, [self.dim_x, self.dim - self.dim_x])

    def _penalties(self, points: Floats, sides: int) -> Floats | float:
        """x pays its own and, with two sides, is paid y's."""
        terms = list(zip((1, -1), self._constraints, self._blocks, strict=True))[:sides]
        return sum((sign * own.penalty(points[:, at]) for sign, own, at in terms if own), 0.0)

    def _largest(self, parts: Floats) -> Floats:
        """(points, this rank's agents, n) to (points, n). NaN wins, on any layout."""
        own = parts.max(axis=1)
        found, undefined = self.world.max(np.stack([np.fmax(own, -np.inf), np.isnan(own)]))
        return np.where(undefined, np.nan, found)

    def _mean(self, parts: Floats) -> Floats:
        """For metrics. What feeds the iterates keeps to `world.mean_over_agents`, and its bits."""
        return tree_mean(self.world, parts, self.setting.total_agents)


class ProblemSpec(Part, frozen=True, kw_only=True):
    data_use: ClassVar[Literal["always", "never", "optional"]]
    needs_classes: ClassVar[bool] = False

    constraint_x: Constraint | None = None
    constraint_y: Constraint | None = None

    @classmethod
    def parse(cls, section: Section) -> Self:
        given = {key: parse_constraint(section, key) for key in CONSTRAINT_KEYS if key in section}
        return replace(section.only(cls, PROBLEMS), **given)

    def settings(self) -> dict[str, Any]:
        return {
            key: value.document() if isinstance(value, Constraint) else value
            for key, value in super().settings().items()
        }

    def build(self, setting: Setting) -> Problem:
        """All ranks call this together."""
        raise NotImplementedError


PROBLEMS = Registry[ProblemSpec]()


def squared_norms(vectors: Floats) -> Floats:
    """Along the last axis. Unlike a BLAS product, a vector's bits do not depend on the others."""
    return np.asarray((vectors * vectors).sum(axis=-1))
