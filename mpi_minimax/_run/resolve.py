"""Everything that comes before the first round: the network, the data and `auto` values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.errors import InputError
from .._data.distribute import distribute, open_data
from .._data.loading import Needs
from .._methods.algorithm import Algorithm
from .._methods.estimator import Supply
from .._methods.rehearsal import Traffic, rehearse, traffic
from .._network.exchange import Neighbourhood
from .._network.links import Conditions
from .._network.spectrum import Spectrum
from .._parallel.world import World
from .._problems import Problem, Setting
from .._problems.base import Curvature
from .._tuning.conditions import Mixing
from .._tuning.pairings import cautions, need_for_balance, require_composable
from .._tuning.steps import needs_curvature, require_compatible, resolve, supply_of
from .spec import Spec

if TYPE_CHECKING:
    from .._network.matrix import MixingMatrix

Note = Callable[[str], None]


@dataclass
class Network:
    agents: int
    directed_edges: int
    spectrum: Spectrum
    lazy: bool
    around: Neighbourhood
    matrix: "MixingMatrix | None"  # on rank 0 only


@dataclass
class Plan:
    spec: Spec  # with no `auto` left
    world: World
    network: Network
    conditions: Conditions
    problem: Problem
    rows: Integers | None  # of every agent; None for a stream
    curvature: Callable[[], Curvature]  # all ranks call it together

    @property
    def is_fused(self) -> bool:
        """From the spec alone: tracing silently freezes a branch, so it is never just tried."""
        algorithm, rule = self.spec.algorithm, self.spec.algorithm.rule
        varies = algorithm.schedule or algorithm.local_steps > 1
        return rule.linear and not rule.scalars and not varies

    @cached_property
    def traffic(self) -> Traffic:
        return traffic(self.spec.algorithm.rule, self.problem)

    @property
    def supply(self) -> Supply:
        return supply_of(self.network.agents, self.rows)

    def mixing(self) -> Mixing:
        """On rank 0."""
        return _mixing(self.spec, self.network, self.problem)


def new_matrix(spec: Spec, note: Note) -> "MixingMatrix":
    from .._network.matrix import build_matrix  # SciPy is for rank 0 alone

    algorithm, balance = spec.algorithm, need_for_balance(spec.algorithm, spec.problem)
    # FastMix amplifies W's negative eigenvalues.
    fastmix = algorithm.mixing == "fastmix" and algorithm.mixes != 1 and spec.network.is_plain
    semi_definite = algorithm.wants_semi_definite or fastmix
    return build_matrix(spec.network, spec.seed, semi_definite, note, balance)


def with_sites(spec: Spec, sites: tuple[str, ...] | None) -> Spec:
    """The data's sites are the network's agents."""
    if not sites:
        return spec
    return replace(spec, network=replace(spec.network, agents=len(sites), sites=sites))


def make_plan(
    spec: Spec,
    world: World,
    matrix: Callable[[Spec], "MixingMatrix"],
    note: Note,
    earlier: Mapping[str, Any] | None = None,
) -> Plan:
    """`spec` has any values that an earlier run resolved. Rank 0 calls `matrix`.

    `earlier` is that run's record of its data, on rank 0.
    """
    with world.together():
        for plugin in spec.algorithm.plugins.values():
            plugin.build()
        require_composable(spec.network, spec.algorithm, spec.problem)
    # Rows and files are counted first, since a large graph's spectrum takes minutes.
    opened = open_data(spec.data, spec.network.agents, world, earlier) if spec.data else None
    spec = with_sites(spec, opened.sites if opened else None)
    network = _share_network(world, partial(matrix, spec))
    needs = Needs(spec.problem.needs_classes, may_mix=spec.problem.constraint_x is None)
    data = distribute(opened, spec.seed, network.agents, needs, earlier, note) if opened else None
    if data and data.prepared:
        spec = _as_prepared(spec)
    problem = spec.problem.build(Setting(world, network.agents, spec.seed, data))
    if world.is_root and problem.warning:
        note(problem.warning)
        if data:  # for the summary to say again
            warnings = *data.record.get("warnings", ()), problem.warning
            data.record["warnings"] = list(dict.fromkeys(warnings))
    rows = None if problem.rows is None else world.join(problem.rows)
    curvature = cache(problem.curvature)
    algorithm = spec.algorithm
    with world.together():
        require_compatible(algorithm, spec.problem.name, rows)
    if algorithm.plugins:
        for doubt in world.on_root(lambda: list(rehearse(algorithm, problem))):
            if world.is_root:
                note(doubt)
    if needs_curvature(algorithm):
        curvature()  # all ranks measure it, and then one decides for all

    def settle() -> tuple[Algorithm, Conditions, Spectrum]:
        mixing = _mixing(spec, network, problem)
        resolved = resolve(mixing, rows, network.agents, spec.rounds, curvature)
        for text in mixing.notes:
            note(text)
        steps = float(resolved.step_x), float(resolved.step_y)
        return resolved, mixing.for_steps(*steps, problem.dim_x), mixing.spectrum

    algorithm, conditions, spectrum = world.on_root(settle)
    problem.steps = float(algorithm.step_x), float(algorithm.step_y)
    if world.is_root:
        for caution in cautions(algorithm, spec.rounds, spectrum, problem.bilinear):
            note(caution)
    settled = replace(conditions.spec, agents=network.agents, lazy=network.lazy)
    spec = replace(spec, algorithm=algorithm, network=settled)
    return Plan(spec, world, network, conditions, problem, rows, curvature)


def _as_prepared(spec: Spec) -> Spec:
    """Prepared data weighs the classes as J does."""
    assert spec.data is not None
    share = {"positive_share": "agents"} if hasattr(spec.problem, "positive_share") else {}
    data = replace(spec.data, prepare=True)
    return replace(spec, data=data, problem=replace(spec.problem, **share))


def _mixing(spec: Spec, network: Network, problem: Problem) -> Mixing:
    assert network.matrix
    return Mixing(
        spec.network, spec.algorithm, spec.problem, network.matrix, spec.seed, problem.dim
    )


def _share_network(world: World, matrix: Callable[[], "MixingMatrix"]) -> Network:
    built = cache(matrix)

    def facts() -> tuple[int, int, Spectrum, bool]:
        if world.size > built().agents:
            raise InputError(
                f"{world.size} ranks were started for {built().agents} agents. Start at most one "
                "rank for each agent."
            )
        return built().agents, built().directed_edges, built().spectrum, built().lazy

    agents, directed_edges, spectrum, lazy = world.on_root(facts)
    around = world.scatter(
        lambda: (built().around(world.block(agents, rank)) for rank in range(world.size))
    )
    return Network(
        agents, directed_edges, spectrum, lazy, around, built() if world.is_root else None
    )
