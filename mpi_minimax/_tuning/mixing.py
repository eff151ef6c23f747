"""One mix as a rule meets it: its repeats, damping and mean spectrum, and the step it stands."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import FLOAT64
from .._core.errors import InputError
from .._core.notes import inform, warn
from .._core.plugins import invalid
from .._methods.algorithm import Algorithm
from .._methods.strategy import Strategy
from .._network.codecs import Compressor
from .._network.links import Conditions, Links
from .._network.matrix import MixingMatrix
from .._network.spec import Compression, NetworkSpec
from .._network.spectrum import Polynomial, Spectrum
from .._parallel.world import World
from .._problems import Problem
from ..strategies import AtcTracking
from .pairings import USE_TRACKING, RunSpec
from .stability import DAMPED, TURNING, Curvatures, Trial, is_stable, stable_reach

_LADDER = 2 ** -np.arange(0, 8, 0.5)  # the shares of a step that a trial takes
_LARGEST_TRIAL = 20_000  # links
_NO_STEP = 1e-12
_CRAWL = 0.02  # a step × smoothness so short that the user is told
_COARSE = 0.25  # a compression error beyond what a rule that needs fixed mixing stands


class Mixing(Struct, frozen=True):
    """On rank 0, which alone has the whole matrix."""

    matrix: MixingMatrix
    conditions: Conditions  # with `mixes` and `gamma` settled
    mixes: int
    gamma: float  # 1 without compression
    pace: float  # the share of the way from v to W v that an exchange moves, on average
    spectrum: Spectrum  # of a whole mix, on average


def settle_mixing(spec: RunSpec, problem: Problem, matrix: MixingMatrix) -> Mixing:
    algorithm, network, dim, dtype = spec.algorithm, spec.network, problem.dim, problem.dtype
    base, gamma, checksum = matrix.spectrum, 1.0, ""
    mixes = algorithm.mixes
    if mixes == "auto":
        mixes = _automatic_mixes(algorithm, network, base)
    if compression := network.compression:
        compressor = Compressor(compression, dtype)
        gamma = _gamma(algorithm, compression, compressor.error(dim), base)
        network = replace(network, compression=replace(compression, gamma=gamma))
        checksum = compressor.checksum
    polynomial = Polynomial.of(algorithm.mixing, mixes, base)
    pace = gamma * (1 - network.link_loss) * (1 - network.message_loss)
    spectrum = base if pace == mixes == 1 else _mean_spectrum(base, polynomial, pace)
    conditions = Conditions(network, spec.seed, dim, polynomial, checksum, dtype=dtype)
    return Mixing(matrix, conditions, mixes, gamma, pace, spectrum)


def require_stable(algorithm: Algorithm, mixing: Mixing) -> None:
    """Refuses what diverges at any step, whether or not that is `auto`."""
    rule = algorithm.rule
    if not is_stable(rule, mixing.spectrum):
        if algorithm.mixing == "fastmix" and mixing.mixes != 1:
            raise InputError(
                f"strategy {algorithm.strategy.name} diverges with algorithm.mixing: fastmix, "
                f"which has the eigenvalue {mixing.spectrum.smallest:.3g} here.",
                "Use chebyshev, which has none below zero.",
                code="method-unstable",
            )
        return
    # A tracker is what makes up for links that change or fail.
    is_delicate = rule.needs_fixed_mixing or not rule.keeps_sum
    if is_delicate and rule.linear and not mixing.conditions.spec.is_plain:
        _reach_on_links(algorithm, rule, mixing, DAMPED)


def most_reach(algorithm: Algorithm, mixing: Mixing, turns: bool) -> float:
    """The largest step × smoothness that `auto` may take on this network."""
    network = mixing.conditions.spec
    if network.is_plain or mixing.matrix.agents == 1:
        return math.inf
    # A nonlinear rule cannot be analysed, so plain tracking stands in for it.
    rule = algorithm.rule if algorithm.rule.linear else AtcTracking()
    # Descent and ascent turn as they go, which a directed graph's own turning can amplify.
    reach = _reach_on_links(algorithm, rule, mixing, TURNING if turns else TURNING[:2])
    # A tracker cannot follow steps that outrun the mixing.
    pace = min(1, mixing.pace * mixing.mixes)
    reach = min(0.7 * reach * max(pace, 0.5), 0.5 * pace)
    if reach < _CRAWL:
        warn(
            "network-slow",
            f"This network ({network.description}) stands a step × smoothness of only {reach:.2g}, "
            "where 0.5 is usual, so the run needs many more rounds. More edges, less loss or finer "
            "compression allow a longer step.",
        )
    return reach


def _automatic_mixes(algorithm: Algorithm, network: NetworkSpec, spectrum: Spectrum) -> int:
    # Acceleration gains a constant factor in this many.
    mixes: int = math.ceil((1 - spectrum.second) ** -0.5 - 1e-9)
    if network.is_plain or mixes == 1:
        return mixes
    inform(
        "mixes-dropped",
        f"{algorithm.method or algorithm.strategy.name} does not repeat its mixes on this network "
        f"({network.description}): `mixes: auto` is 1 here, and {mixes} on a fixed, undirected one "
        "with perfect links and the same spectral gap. That alone changes a round's cost. To "
        "compare networks, set algorithm.mixes, with algorithm.mixing: plain.",
    )
    return 1


def _gamma(
    algorithm: Algorithm, compression: Compression, error: float, spectrum: Spectrum
) -> float:
    if not error < 1:
        raise invalid(
            f"network.compression: {compression.kind} decodes to something {error:.3g} times as "
            "far from a vector as zero is, so the copies would not converge.",
            "It must be nearer: do not scale up what you keep.",
        )
    is_delicate = algorithm.rule.needs_fixed_mixing  # its correction adds up the errors
    if is_delicate and error > _COARSE:
        raise InputError(
            f"strategy {algorithm.strategy.name} diverges with compression as coarse as "
            f"{compression.description}.",
            f"{USE_TRACKING} Or use quantize with more bits.",
            code="pairing-refused",
        )
    if compression.gamma != "auto":
        return compression.gamma
    # A copy's error shrinks by `error` and grows by 1 + γ ‖W − I‖ in each exchange.
    room = (0.15 if is_delicate else 0.6) * (1 / max(error, 1e-9) - 1)
    moves = 1 - spectrum.eigenvalues
    # Copies lag, and a lag feeds the waves that run round a directed graph.
    room *= max(0.25, (moves.real / abs(moves)).min())
    return float(f"{min(1, room / abs(moves).max()):.2g}")


def _mean_spectrum(base: Spectrum, polynomial: Polynomial, pace: float) -> Spectrum:
    values = base.eigenvalues
    if not base.outline:  # the polynomial's extremes may lie between W's
        values = np.linspace(base.smallest, base.second, 16 * len(polynomial.paces))
    values = polynomial.at(1 + pace * (values - 1))
    if base.outline:
        return Spectrum.around(np.append(values, values.conj()))
    return Spectrum(float(values.max()), float(values.min()), None)


def _reach_on_links(
    algorithm: Algorithm, rule: Strategy, mixing: Mixing, curvatures: Curvatures
) -> float:
    """By the mean eigenvalues, and then by a trial where they do not tell the whole story."""
    matrix, network = mixing.matrix, mixing.conditions.spec
    divergence = InputError(
        f"strategy {algorithm.strategy.name} diverges on this network ({network.description}), on "
        "a quadratic and even at a tiny step.",
        USE_TRACKING,
        code="method-unstable",
    )
    both_ways = np.unique([*curvatures, *np.conj(curvatures)]).tolist()
    reach = stable_reach(rule, mixing.spectrum, algorithm.optimistic, both_ways)
    if reach < _NO_STEP:
        raise divergence
    if matrix.balanced and not (network.changes or network.link_loss or network.message_loss):
        return reach
    if matrix.directed_edges > _LARGEST_TRIAL:
        return reach / 8
    reaches, links = reach * _LADDER, _trial_links(mixing)
    stable = Trial(rule, algorithm.optimistic, links, reaches, curvatures).is_stable(matrix.agents)
    if not stable[-1]:
        raise divergence
    return float(reaches[np.logical_and.accumulate(stable[::-1])[::-1]][0])


def _trial_links(mixing: Mixing) -> Links:
    """Columns cannot share a quantizer's scale, so only γ stands for the compression."""
    conditions, polynomial = mixing.conditions, mixing.conditions.polynomial
    conditions = conditions._replace(
        spec=replace(conditions.spec, compression=None),
        polynomial=polynomial._replace(paces=tuple(mixing.gamma * p for p in polynomial.paces)),
        dtype=FLOAT64,
    )
    return Links(World(), mixing.matrix.around(range(mixing.matrix.agents)), conditions)
