"""What the network's conditions and repeated mixing mean for `auto`, worked out on rank 0."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from .._core.errors import InputError
from .._methods.algorithm import Algorithm
from .._methods.strategies import AtcTracking
from .._methods.strategy import Strategy
from .._network.codecs import Compressor
from .._network.links import Conditions, Links
from .._network.spec import Compression, NetworkSpec
from .._network.spectrum import Polynomial, Spectrum
from .._parallel.world import World
from .._problems import ProblemSpec
from .pairings import TRACK, require_unbiased
from .stability import TURNING, is_stable, stable_in_trial, stable_reach

if TYPE_CHECKING:
    from .._network.matrix import MixingMatrix

_LADDER = 2 ** -np.arange(0, 8, 0.5)  # the shares of a step that a trial takes
_LARGEST_TRIAL = 20_000  # links
_NO_STEP = 1e-12
_CRAWL = 0.02  # a step × smoothness so short that the user is told
_UNLIKE_STEPS = 4
_COARSE = 0.25  # a compression error beyond what a rule that needs fixed mixing stands


class Mixing:
    """One mix as the rule meets it: with `mixes` and `gamma` settled, and its mean `spectrum`."""

    def __init__(
        self,
        network: NetworkSpec,
        algorithm: Algorithm,
        problem: ProblemSpec,
        matrix: "MixingMatrix",
        seed: int,
        dim: int,
    ) -> None:
        require_unbiased(network, algorithm, problem, matrix.balanced or len(network.files) < 2)
        self.notes: list[str] = []
        self._matrix, self._gamma, base = matrix, 1.0, matrix.spectrum
        if algorithm.mixes == "auto":
            algorithm = replace(algorithm, mixes=self._automatic_mixes(network, algorithm))
        self.algorithm, checksum = algorithm, ""
        if network.compression:
            compressor = Compressor(network.compression)
            checksum, error = compressor.checksum, compressor.error(dim)
            network = replace(network, compression=self._with_gamma(network.compression, error))
        polynomial = Polynomial.of(algorithm.mixing, int(algorithm.mixes), base)
        self.conditions = Conditions(network, seed, dim, polynomial, checksum)
        # On average, an exchange moves this share of the way from v to W v.
        self._pace = self._gamma * (1 - network.link_loss) * (1 - network.message_loss)
        self.spectrum = base if self._pace == algorithm.mixes == 1 else self._mean_spectrum()
        self._require_stable()

    def most_reach(self, turns: bool) -> float:
        """The largest step × smoothness that `auto` may take on this network."""
        if self.conditions.spec.is_plain or self._matrix.agents == 1:
            return math.inf
        rule = self.algorithm.rule
        # Descent and ascent turn as they go, which a directed graph's own turning can amplify.
        curvatures = TURNING if turns else TURNING[:2]
        reach = self._stable_reach(rule if rule.linear else AtcTracking(), curvatures)
        # A tracker cannot follow steps that outrun the mixing.
        pace = min(1, self._pace * int(self.algorithm.mixes))
        reach = min(0.7 * reach * max(pace, 0.5), 0.5 * pace)
        if reach < _CRAWL:
            self.notes.append(
                f"This network ({self.conditions.spec.description}) stands a step × smoothness of "
                f"only {reach:.2g}, where 0.5 is usual, so the run needs many more rounds. More "
                "edges, less loss or finer compression allow a longer step."
            )
        return reach

    def for_steps(self, step_x: float, step_y: float, dim_x: int) -> Conditions:
        """Unlike steps mean unlike scales, and the larger would drown the other's changes."""
        alike = 1 / _UNLIKE_STEPS <= step_x / step_y <= _UNLIKE_STEPS
        return self.conditions._replace(split=0 if alike or dim_x == self.conditions.dim else dim_x)

    def _automatic_mixes(self, network: NetworkSpec, algorithm: Algorithm) -> int:
        # Acceleration gains a constant factor in this many.
        mixes: int = math.ceil((1 - self._matrix.spectrum.second) ** -0.5 - 1e-9)
        if network.is_plain or mixes == 1:
            return mixes
        self.notes.append(
            f"{algorithm.method or algorithm.strategy.name} does not repeat its mixes on this "
            f"network ({network.description}): `mixes: auto` is 1 here, and {mixes} on a fixed, "
            "undirected one with perfect links and the same spectral gap. That alone changes a "
            "round's cost. To compare networks, set algorithm.mixes, with algorithm.mixing: plain."
        )
        return 1

    def _with_gamma(self, compression: Compression, error: float) -> Compression:
        if not error < 1:
            raise InputError(
                f"network.compression: {compression.kind} decodes to something {error:.3g} times "
                "as far from a vector as zero is, so the copies would not converge. It must be "
                "nearer: do not scale up what you keep."
            )
        delicate = self.algorithm.rule.needs_fixed_mixing  # its correction adds up the errors
        if delicate and error > _COARSE:
            raise InputError(
                f"strategy {self.algorithm.strategy.name} diverges with compression as coarse as "
                f"{compression.description}. {TRACK} Or use quantize with more bits."
            )
        if compression.gamma == "auto":
            # A copy's error shrinks by `error` and grows by 1 + γ ‖W − I‖ in each exchange.
            room = (0.15 if delicate else 0.6) * (1 / max(error, 1e-9) - 1)
            moves = 1 - self._matrix.spectrum.eigenvalues
            # Copies lag, and a lag feeds the waves that run round a directed graph.
            room *= max(0.25, (moves.real / abs(moves)).min())
            gamma = min(1, room / abs(moves).max())
            compression = replace(compression, gamma=float(f"{gamma:.2g}"))
        self._gamma = float(compression.gamma)
        return compression

    def _mean_spectrum(self) -> Spectrum:
        base, polynomial = self._matrix.spectrum, self.conditions.polynomial
        values = base.eigenvalues
        if not base.outline:  # the polynomial's extremes may lie between W's
            values = np.linspace(base.smallest, base.second, 16 * len(polynomial.paces))
        values = polynomial.at(1 + self._pace * (values - 1))
        if base.outline:
            return Spectrum.around(np.append(values, values.conj()))
        return Spectrum(float(values.max()), float(values.min()), None)

    def _require_stable(self) -> None:
        algorithm, network, name = (
            self.algorithm,
            self.conditions.spec,
            self.algorithm.strategy.name,
        )
        accelerated = algorithm.mixing == "fastmix" and algorithm.mixes != 1
        if accelerated and not is_stable(algorithm, self.spectrum):
            raise InputError(
                f"strategy {name} diverges with algorithm.mixing: fastmix, which has the "
                f"eigenvalue {self.spectrum.smallest:.3g} here. Use chebyshev, which has none "
                "below zero."
            )
        rule = algorithm.rule
        doubted = rule.needs_fixed_mixing or "strategy" in algorithm.plugins
        if doubted and rule.linear and not network.is_plain and is_stable(algorithm, self.spectrum):
            self._stable_reach(rule, TURNING[:1])

    def _stable_reach(self, rule: Strategy, curvatures: Any) -> float:
        """By the mean eigenvalues, and then by a trial where they do not tell the whole story."""
        matrix, network, optimistic = self._matrix, self.conditions.spec, self.algorithm.optimistic
        both_ways = np.unique([*curvatures, *np.conj(curvatures)])
        reach = stable_reach(rule, self.spectrum, optimistic, both_ways)
        if reach < _NO_STEP:
            raise self._divergence()
        if matrix.balanced and not (network.changes or network.link_loss or network.message_loss):
            return reach
        if matrix.directed_edges > _LARGEST_TRIAL:
            return reach / 8
        # Columns cannot share a quantizer's scale, so only γ stands for the compression.
        paces = tuple(self._gamma * pace for pace in self.conditions.polynomial.paces)
        conditions = self.conditions._replace(
            spec=replace(network, compression=None),
            polynomial=self.conditions.polynomial._replace(paces=paces),
        )
        links = Links(World(), matrix.around(range(matrix.agents)), conditions)
        reaches = reach * _LADDER
        stable = stable_in_trial(rule, optimistic, links, matrix.agents, reaches, curvatures)
        if not stable[-1]:
            raise self._divergence()
        return float(reaches[np.logical_and.accumulate(stable[::-1])[::-1]][0])

    def _divergence(self) -> InputError:
        return InputError(
            f"strategy {self.algorithm.strategy.name} diverges on this network "
            f"({self.conditions.spec.description}), on a quadratic and even at a tiny step. {TRACK}"
        )
