"""Everything that comes before the first round: the data, the network, the problem and `auto`."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from .._core.errors import InputError
from .._core.notes import collecting
from .._core.progress import phase, timing
from .._data.load import load_data
from .._data.opening import open_data
from .._data.privacy import promise_of
from .._data.sources import READING
from .._network.matrix import MixingMatrix, build_matrix
from .._parallel.launch import limited_threads
from .._parallel.world import World
from .._problems import ProblemSetting
from .._tuning.pairings import matrix_needs, require_composable, with_full_batches
from .._tuning.tune import tune
from .disclosure import warn_of_exposure
from .resolved import Resolved
from .spec import Spec
from .trial import tried


def new_matrix(spec: Spec) -> MixingMatrix:
    semi_definite, balance = matrix_needs(spec)
    return build_matrix(spec.network, spec.seed, semi_definite, wants_balance=balance)


def resolve(
    given: Spec,
    world: World | None = None,
    *,
    make_matrix: Callable[[Spec], MixingMatrix] = new_matrix,
    stored_data: Mapping[str, Any] | None = None,
    dry: bool = False,
) -> Resolved:
    """All ranks call this together, and only rank 0's notes are shown.

    A resumed run passes what restores its matrix, and on rank 0 its record of the data. A `dry`
    run, which only checks the spec, spends no budget of privacy.
    """
    world, spec, promise = world or World(), given, promise_of(given.privacy)
    with collecting(hold=not world.is_root) as notes, np.errstate(all="ignore"), timing() as took:
        with world.together():
            require_composable(spec)
            if promise:
                spec = replace(spec, algorithm=with_full_batches(spec.algorithm))

        # Rows and files are counted first, since a large graph's spectrum takes minutes.
        opened = None
        with collecting() as on_opening, phase("loading", "loading the data"):
            if spec.data:
                reading = world.broadcast(stored_data["reading"] if stored_data else READING)
                opened = open_data(
                    spec.data, spec.network.agents, world, reading, promise, stored_data
                )
                warn_of_exposure(spec, opened)
                spec = with_sites(spec, opened.sites)

        built = cache(lambda: make_matrix(spec))
        with phase("network", "building the network"):
            agents, edges, lazy = world.on_root(lambda: _outline(built(), world.size))
            blocks = [world.block(agents, rank) for rank in range(world.size)]
            around = world.scatter(lambda: map(built().around, blocks))
        matrix = built() if world.is_root else None

        data = None
        with collecting() as on_loading, phase("loading", "loading the data"):
            if opened:
                data = load_data(
                    opened,
                    spec.seed,
                    agents,
                    needs_classes=spec.problem.needs_classes,
                    may_mix=spec.problem.constraint_x is None,
                    stored=stored_data,
                    dry=dry,
                )
                spec = _as_prepared(spec) if data.prepared else spec
            with phase("preparing", "building the problem"):
                setting = ProblemSetting(world, agents, spec.seed, data, spec.dtype)
                problem = spec.problem.build(setting)
        problem.gate.extent.coordinates = problem.dim

        with phase("tuning", "choosing the steps"):
            tuned = tune(spec, problem, matrix)
        network = replace(tuned.conditions.spec, agents=agents, lazy=lazy)
        doubts = [note.text for note in on_opening + on_loading if note.level >= logging.WARNING]
        guess = Resolved(
            given=given,
            spec=replace(spec, algorithm=tuned.algorithm, network=network),
            world=world,
            data=data,
            problem=problem,
            agents=agents,
            directed_edges=edges,
            around=around,
            matrix=matrix,
            tuned=tuned,
            notes=(),
            data_warnings=tuple(dict.fromkeys(doubts)),
            seconds={},
        )
        # Building the problem may have loaded more libraries.
        with limited_threads(), phase("tuning", "trying the steps"):
            resolved = tried(guess, dry)
        return replace(resolved, notes=tuple(notes), seconds=dict(took))


def with_sites(spec: Spec, sites: tuple[str, ...] | None) -> Spec:
    """The data's sites are the network's agents."""
    if not sites:
        return spec
    return replace(spec, network=replace(spec.network, agents=len(sites), sites=sites))


def _outline(matrix: MixingMatrix, ranks: int) -> tuple[int, int, bool]:
    """What every rank knows of the matrix."""
    if ranks > matrix.agents:
        raise InputError(
            f"{ranks} ranks were started for {matrix.agents} agents.",
            "Start at most one rank for each agent.",
            code="ranks-too-many",
        )
    return matrix.agents, matrix.directed_edges, matrix.lazy


def _as_prepared(spec: Spec) -> Spec:
    assert spec.data is not None
    data = replace(spec.data, prepare=True)
    return replace(spec, data=data, problem=spec.problem.for_prepared_data())
