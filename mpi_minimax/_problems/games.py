"""Games that generate their own samples."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from .._core.arrays import Floats, Integers, squared_norms
from .._core.errors import InputError
from .._core.keys import AtLeastOne, Count, NonNegative, Number, SampleCount
from .._core.random import Stream
from .._kernels.games import BilinearLoss, Noise, PlGameLoss, QuadraticLoss
from .base import PROBLEMS, Curvature, Evaluation, Problem, ProblemSetting, ProblemSpec
from .constraints import Constraint, Simplex

PL_SMOOTHNESS = 28.0
PL_CONSTANT = 1.25  # |∂J/∂y|² ≥ 2 ν (max J − J) holds up to ν = 1.26, at x = 0 and y near 2.2
_EXTRAGRADIENT_STEPS = 20_000
_SIDE = 10  # of a random matrix game

_Row = Annotated[list[Number], Meta(min_length=1)]
Payoffs = Annotated[list[_Row], Meta(min_length=1, description="a list of rows of numbers")]


class GameSpec(ProblemSpec, frozen=True):
    """The keys that all games share, and the random terms that follow from them."""

    data_use = "never"

    heterogeneity: NonNegative = 1.0
    noise: NonNegative = 0.5
    samples: SampleCount = 256

    def rows(self, setting: ProblemSetting) -> Integers | None:
        return None if self.samples == "stream" else np.full(len(setting.agents), self.samples)

    def require_room(self, setting: ProblemSetting, dim: int, entries: int = 0) -> None:
        """For the noise of this rank's agents, and that many matrix entries for every agent."""
        rows = 0 if self.samples == "stream" else self.samples
        numbers = len(setting.agents) * rows * 2 * dim
        numbers += setting.total_agents * (2 * dim + entries)
        setting.require_room(self.name, numbers, "its dimensions")

    def sample_noise(self, setting: ProblemSetting, dim: int) -> Noise:
        """A sample's gradient is off by a vector of mean squared length noise² (1 + ‖z‖²/dim)."""
        rows = None if self.samples == "stream" else self.samples
        size = self.noise / dim**0.5
        return Noise(Stream.NOISE.key(setting.seed), setting.agents, dim, rows, size, size)

    def differences(self, setting: ProblemSetting, purpose: int, *shape: int) -> Floats:
        """This rank's share of random terms that sum to zero over all agents."""
        random = Stream.PROBLEM.generator(setting.seed, purpose)
        terms = random.standard_normal((setting.total_agents, *shape))
        own = terms[setting.agents.start : setting.agents.stop] - terms.mean(axis=0)
        return np.asarray(own * self.heterogeneity / shape[0] ** 0.5)

    def row_smoothness(self, smoothness: float, noise: Noise, dim: int) -> float:
        # The largest of dim standard normals is about √(2 ln 2dim).
        return float(smoothness + noise.tilt_size * np.sqrt(2 * np.log(2 * dim)))


class QuadraticSaddle(Problem):
    """A J that is quadratic in z, whose metrics have closed forms."""

    def _settle(self, hessian: Floats, saddle: Floats, value: float = 0) -> None:
        """Ends `__init__`. `saddle` is z* with no constraint, and `value` is J there."""
        self.hessian, self.saddle, self._value = hessian, saddle, value
        cross, minus_c = hessian[self.x, self.y], hessian[self.y, self.y]
        self._primal_hessian = hessian[self.x, self.x] - cross @ np.linalg.solve(minus_c, cross.T)
        self._solution: Floats | None = saddle
        if self.constrained:
            self._solution = self.gate.from_root("saddle point", self._solve)

    def evaluate(self, points: Floats) -> Evaluation:
        errors = points - self.saddle
        errors_x = errors[:, self.x]
        # One product a point, so that a point's bits do not depend on how many there are.
        gradients = (self.hessian @ errors[:, :, None])[:, :, 0]
        primal_gradients = (self._primal_hessian @ errors_x[:, :, None])[:, :, 0]
        values = self._value + (errors * gradients).sum(axis=1) / 2
        primal_values = self._value + (errors_x * primal_gradients).sum(axis=1) / 2
        distance = _distance(points, self._solution)
        return Evaluation(gradients, values, primal_values, primal_gradients, others=distance)

    def _solve(self) -> Floats | None:
        """The saddle point under the constraints, by extragradient. None if that is too slow."""
        step = np.where(np.arange(self.dim) < self.dim_x, -0.7, 0.7)
        step /= np.linalg.norm(self.hessian, 2)
        z = free = self.saddle[None]
        for _ in range(_EXTRAGRADIENT_STEPS):
            ahead = self.project(z + step * ((z - free) @ self.hessian), step)
            if np.abs(ahead - z).max() <= 2e-15 * max(np.abs(z).max(), np.abs(free).max()):
                return np.asarray(ahead[0])
            z = self.project(z + step * ((ahead - free) @ self.hessian), step)
        return None


def _distance(points: Floats, solution: Floats | None) -> dict[str, Floats]:
    return {} if solution is None else {"distance": np.sqrt(squared_norms(points - solution))}


@PROBLEMS.register("quadratic")
class QuadraticSpec(GameSpec, frozen=True):
    dim_x: Count = 10
    dim_y: Count = 10
    condition: AtLeastOne = 10.0

    def build(self, setting: ProblemSetting) -> Problem:
        dim = self.dim_x + self.dim_y
        self.require_room(setting, dim, entries=3 * dim**2)
        return Quadratic(setting, self)


class Quadratic(QuadraticSaddle):
    """J = ½ (z − z*)ᵀ H (z − z*), with H = [[A, B], [Bᵀ, −C]].

    The eigenvalues of A and C run from 1/condition to 1, and B = ½ A^½ Q C^½ with Q orthogonal.
    Agents differ in their linear terms and in A, by terms that sum to zero and make their own
    losses nonconvex in x.
    """

    loss: QuadraticLoss

    def __init__(self, setting: ProblemSetting, spec: QuadraticSpec) -> None:
        self._spec = spec
        dx, dim = spec.dim_x, spec.dim_x + spec.dim_y
        random = Stream.PROBLEM.generator(setting.seed)
        hessian = _mean_hessian(spec, random)
        saddle = random.standard_normal(dim) / dim**0.5

        self.hessians = np.tile(hessian, (len(setting.agents), 1, 1))
        bends = spec.differences(setting, 0, dx, dx)
        self.hessians[:, :dx, :dx] += (bends + bends.transpose(0, 2, 1)) / 8
        linear = spec.differences(setting, 1, dim) - hessian @ saddle
        loss = QuadraticLoss(self.hessians, linear, spec.sample_noise(setting, dim))
        super().__init__(setting, spec, loss, np.zeros(dim), dx, spec.rows(setting))
        self._settle(hessian, saddle)

    def curvature(self) -> Curvature:
        largest = np.abs(np.linalg.eigvalsh(self.hessians)).max()
        least_in_x = np.linalg.eigvalsh(self.hessians[:, self.x, self.x]).min()
        smoothness, nonconvexity = self.gate.max("curvature", [largest, max(0, -least_in_x)])
        row_smoothness = self._spec.row_smoothness(smoothness, self.loss.noise, self.dim)
        return Curvature(smoothness, row_smoothness, 1 / self._spec.condition, nonconvexity)


def _mean_hessian(spec: QuadraticSpec, random: np.random.RandomState) -> Floats:
    def orthogonal(dim: int) -> Floats:
        q, r = np.linalg.qr(random.standard_normal((dim, dim)))
        return np.asarray(q * np.sign(np.diag(r)))

    def root(dim: int) -> Floats:
        basis = orthogonal(dim)
        return np.asarray(basis * np.geomspace(1 / spec.condition, 1, dim) ** 0.5 @ basis.T)

    a, c = root(spec.dim_x), root(spec.dim_y)
    b = a @ orthogonal(max(spec.dim_x, spec.dim_y))[: spec.dim_x, : spec.dim_y] @ c / 2
    hessian = np.block([[a @ a, b], [b.T, -c @ c]])
    return np.asarray((hessian + hessian.T) / 2)


@PROBLEMS.register("pl-game")
class PlGameSpec(GameSpec, frozen=True):
    dim: Count = 1

    def build(self, setting: ProblemSetting) -> Problem:
        self.require_room(setting, 2 * self.dim)
        return PlGame(setting, self)


class PlGame(Problem):
    """For each coordinate, J = x² + 3 sin²x sin²y − 4y² − 10 sin²y.

    The saddle point is at zero, and the maximum over y is x².
    """

    loss: PlGameLoss

    def __init__(self, setting: ProblemSetting, spec: PlGameSpec) -> None:
        self._spec, dim = spec, 2 * spec.dim
        loss = PlGameLoss(spec.differences(setting, 1, dim), spec.sample_noise(setting, dim))
        super().__init__(setting, spec, loss, np.ones(dim), spec.dim, spec.rows(setting))
        # A constraint that excludes zero moves the saddle point to where no formula finds it.
        zero = np.zeros(dim)
        self._solution = None if self.project(zero[None], np.ones(dim)).any() else zero

    def curvature(self) -> Curvature:
        row_smoothness = self._spec.row_smoothness(PL_SMOOTHNESS, self.loss.noise, self.dim)
        return Curvature(PL_SMOOTHNESS, row_smoothness, PL_CONSTANT)

    def evaluate(self, points: Floats) -> Evaluation:
        x, y = np.hsplit(points, 2)
        depth = 3 * np.sin(x) ** 2 - 10
        in_x = 2 * x + 3 * np.sin(2 * x) * np.sin(y) ** 2
        in_y = depth * np.sin(2 * y) - 8 * y
        return Evaluation(
            np.hstack([in_x, in_y]),
            (x**2 + depth * np.sin(y) ** 2 - 4 * y**2).sum(axis=1),
            primal_values=squared_norms(x),
            primal_gradients=2 * x,
            others=_distance(points, self._solution),
        )


@PROBLEMS.register("matrix-game")
class MatrixGameSpec(GameSpec, frozen=True, kw_only=True):
    dim_x: Count | None = None
    dim_y: Count | None = None
    payoffs: Payoffs | None = None
    constraint_x: Constraint | None = Simplex()
    constraint_y: Constraint | None = Simplex()

    def __post_init__(self) -> None:
        if self.payoffs and (self.dim_x or self.dim_y):
            raise InputError(
                "problem.payoffs has its own shape.",
                "Remove problem.dim_x and dim_y.",
                code="key-conflict",
            )
        if self.payoffs and len({len(row) for row in self.payoffs}) > 1:
            raise InputError("the rows of problem.payoffs must be equally long.", code="key-value")

    @property
    def shape(self) -> tuple[int, int]:
        if self.payoffs:
            return len(self.payoffs), len(self.payoffs[0])
        return self.dim_x or _SIDE, self.dim_y or _SIDE

    def build(self, setting: ProblemSetting) -> Problem:
        self.require_room(setting, sum(self.shape), entries=3 * self.shape[0] * self.shape[1])
        return MatrixGame(setting, self)


class MatrixGame(Problem):
    """J = xᵀAy. Agents differ from A by matrices that sum to zero."""

    bilinear = True

    loss: BilinearLoss

    def __init__(self, setting: ProblemSetting, spec: MatrixGameSpec) -> None:
        self._spec, (dim_x, dim_y) = spec, spec.shape
        # A standard normal matrix's norm is about this, and the agents' own terms' half of it.
        size = dim_x**0.5 + dim_y**0.5
        if spec.payoffs:
            self.payoffs = np.array(spec.payoffs, np.float64)
        else:
            self.payoffs = Stream.PROBLEM.generator(setting.seed).standard_normal(spec.shape) / size
        own = spec.differences(setting, 0, dim_x, dim_y) * dim_x**0.5 / (2 * size)
        self.matrices = self.payoffs + own
        loss = BilinearLoss(self.matrices, spec.sample_noise(setting, dim_x + dim_y))
        start = np.repeat([1 / dim_x, 1 / dim_y], spec.shape)
        super().__init__(setting, spec, loss, start, dim_x, spec.rows(setting))

    def curvature(self) -> Curvature:
        (norm,) = self.gate.max("curvature", [np.linalg.norm(self.matrices, 2, axis=(1, 2)).max()])
        row_smoothness = self._spec.row_smoothness(norm, self.loss.noise, self.dim)
        return Curvature(norm, row_smoothness, None, coupling=norm)

    def evaluate(self, points: Floats) -> Evaluation:
        x, y = np.hsplit(points, [self.dim_x])
        # One product a point, so that a point's bits do not depend on how many there are.
        in_x, in_y = (self.payoffs @ y[:, :, None])[:, :, 0], (x[:, None] @ self.payoffs)[:, 0]
        of_x, of_y = self._spec.constraint_x, self._spec.constraint_y
        assert of_x and of_y
        most, minus_least, gap = of_y.support(in_y), of_x.support(-in_x), {}
        if most is not None and minus_least is not None:
            gap["duality_gap"] = np.maximum(most + minus_least, 0)  # rounding can go below
        gradients, values = np.hstack([in_x, in_y]), (x * in_x).sum(axis=1)
        return Evaluation(gradients, values, most, primal_keeps_to_set=True, others=gap)
