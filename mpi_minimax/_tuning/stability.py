"""Whether a linear rule contracts: by the eigenvalues of W, or in a trial on the run's links."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError
from .._core.random import Stream
from .._methods.algorithm import Algorithm
from .._methods.state import holding
from .._methods.strategy import Run, Strategy
from .._methods.symbolic import Symbolic, Vector
from .._network.links import Links, Message, Route
from .._network.spectrum import Spectrum

# Each is the c of a loss c z²/2. In a game it is complex: 1 pulls straight in, and 1j only turns.
Curvatures = Sequence[complex]
DAMPED, TURNING = (1,), (1, (1 + 1j) / math.sqrt(2), 1j)

_FADES, _HOLDS = 1 - 1e-9, 1 + 1e-7  # bounds on the growth in a round
_PREVIOUS = "the previous gradient"
_QUARTER = 60  # of a trial's rounds
_SETTLED = 1e-10


def is_stable(rule: Strategy, spectrum: Spectrum) -> bool:
    """Whether disagreement dies out when the steps are tiny, as far as can be known."""
    if not rule.linear:
        return True
    growth = _Round(rule, [min(spectrum.smallest, 0)]).growth()
    # Memory such as a running mean neither grows nor fades on any W, which is no fault.
    if rule.needs_semi_definite and _Round(rule, [0]).growth() < _FADES:
        return growth < _FADES
    return growth < _HOLDS


def instability(strategy: str, spectrum: Spectrum) -> InputError:
    return InputError(
        f"strategy {strategy} is unstable on this W, which has the eigenvalue "
        f"{spectrum.smallest:.3g}.",
        "Set network.lazy to true or auto.",
        code="method-unstable",
    )


def circles(algorithm: Algorithm) -> bool:
    """Whether it is known to spiral outwards on a bilinear game, even with one agent."""
    rule = algorithm.rule
    if rule.linear:
        return _Round(rule, [1], [1j], 1e-3, algorithm.optimistic).growth() > 1 + 1e-9
    return rule.solves_bilinear_games is False and not algorithm.optimistic


def stable_reach(
    rule: Strategy, spectrum: Spectrum, optimistic: bool = False, curvatures: Curvatures = DAMPED
) -> float:
    """The largest step × curvature at which the recursion is stable over W's spectrum."""
    eigenvalues = np.append(spectrum.eigenvalues, 1)
    low, high = 1e-15, 4.0
    for _ in range(24):
        middle = math.sqrt(low * high)
        stable = _Round(rule, eigenvalues, curvatures, middle, optimistic).growth() <= _HOLDS
        low, high = (middle, high) if stable else (low, middle)
    return low


class _Round(Symbolic):
    """One round as a linear map, on each eigenvector of W and for each curvature.

    Factors have an axis for the eigenvalues, one for the curvatures, and one for x and y.
    """

    def __init__(
        self,
        rule: Strategy,
        eigenvalues: Any,
        curvatures: Curvatures = DAMPED,
        reach: float = 0,
        optimistic: bool = False,
    ) -> None:
        self.eigenvalues = np.reshape(eigenvalues, (-1, 1, 1))
        self.curvatures = np.reshape(curvatures, (-1, 1))
        self.optimistic, self.previous = optimistic, Vector.named(_PREVIOUS)
        with np.errstate(all="ignore"):
            super().__init__(rule, reach, reach)

    def growth(self) -> float:
        """The largest spectral radius."""
        updates = self.updates | ({_PREVIOUS: self.previous} if self.optimistic else {})
        names, kind = list(updates), np.result_type(self.eigenvalues, self.curvatures, float)
        shape = len(self.eigenvalues), len(self.curvatures), 2, len(names), len(names)
        maps = np.zeros(shape, kind)
        for row, vector in enumerate(updates.values()):
            for name, factor in vector.terms.items():
                maps[..., row, names.index(name)] = factor
        in_x = maps[:, :, 0]
        return float(np.abs(np.linalg.eigvals(in_x)).max()) if np.isfinite(in_x).all() else math.inf

    def _mix(self, vectors: dict[str, Vector]) -> list[Vector]:
        return [vector.times(self.eigenvalues) for vector in vectors.values()]

    def _gradient(self, z: Vector) -> Vector:
        g, previous = z.times(self.curvatures), self.previous
        self.previous = g
        return 2 * g - previous if self.optimistic else g


class Trial:
    """A rule on the run's links. Each column is a problem of its own, with a step and a curvature.

    It is the `run` that the rule is handed.
    """

    def __init__(
        self, rule: Strategy, optimistic: bool, links: Links, reaches: Floats, losses: Curvatures
    ) -> None:
        self._rule, self._optimistic, self._links, self._reaches = rule, optimistic, links, reaches
        self.step, self.round = -np.repeat(reaches, len(losses)), 0
        self._curvatures = np.tile(losses, len(reaches))
        self._last: Array | None = None
        self._routes: dict[tuple[str, ...], Route] = {}

    def is_stable(self, agents: int) -> Array:
        """For each step × curvature, whether a random start dies out on every loss."""
        rule, sizes = self._rule, []
        start = Stream.PROBE.generator(0).standard_normal((agents, 1)) + 0j * self.step
        s = holding(dict.fromkeys((*rule.state, *rule.scalars), 0 * start) | {"z": start})
        with np.errstate(all="ignore"):
            for self.round in range(4 * _QUARTER):
                rule.round(s, cast(Run, self))
                sizes.append(np.log(np.maximum(abs(s.z).max(axis=0), _SETTLED)))
            _, early, _, late = np.reshape(sizes, (4, _QUARTER, len(self._reaches), -1)).mean(1)
            within = np.max(sizes, axis=0).reshape(late.shape) < np.log(100 * abs(start).max())
            return np.asarray((within & (late < early + 0.05)).all(axis=1))

    def gradient(self, z: Array) -> Any:
        last, self._last = self._last, self._curvatures * z
        return 2 * self._last - last if self._optimistic and last is not None else self._last

    def mix(self, **vectors: Array) -> Any:
        if (names := tuple(vectors)) not in self._routes:
            width, keeps_sum = 2 * len(self.step), self._rule.keeps_sum or ()
            messages = [Message(name, width, name in keeps_sum) for name in names]
            self._routes[names] = self._links.route(messages)
        mixed = self._routes[names](self.round, [each.view(float) for each in vectors.values()])
        results = tuple(each.view(complex) for each in mixed)
        return results if len(results) > 1 else results[0]

    def project(self, z: Array, step: object = None) -> Array:
        return z
