"""What a run needs of memory and disk."""

import shutil
from pathlib import Path

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError
from .._core.limits import require_memory, size_text
from .._data.shards import MORE_NODES, SPLITTING_A_ROW
from .recorder import BLOCK_BYTES, grids_of
from .resolved import Resolved

_IMPORTS = 130e6
_METRICS = 16  # about how many there are


def table_bytes(resolved: Resolved) -> int:
    rows = 0 if resolved.rows is None else int(resolved.rows.sum())
    numbers = resolved.algorithm.table_size(rows, resolved.problem.loss.compact_dim)
    return resolved.spec.dtype.itemsize * numbers


def _vector_bytes(resolved: Resolved) -> int:
    """Of one agent's state."""
    algorithm = resolved.algorithm
    vectors = 1 + len(algorithm.rule.state) + len(algorithm.estimator.state) + algorithm.optimistic
    return resolved.spec.dtype.itemsize * vectors * resolved.dim


def peak_bytes(resolved: Resolved, ranks: int) -> Floats:
    """The most that each of that many ranks holds, with Python and its libraries. On rank 0."""
    peaks = _IMPORTS + _data_bytes(resolved, ranks) + _method_bytes(resolved, ranks)
    if data := resolved.data:
        listed = (data.record.get(f"{name}_rows", ()) for name in ("train", *data.held_out))
        peaks[0] += SPLITTING_A_ROW * sum(map(len, listed))
    return peaks


def _by_rank(of_agents: Array, ranks: int) -> Floats:
    firsts = np.arange(ranks) * len(of_agents) // ranks
    return np.add.reduceat(of_agents.astype(np.float64), firsts)


def _data_bytes(resolved: Resolved, ranks: int) -> Floats:
    """Other ranks' rows are taken to be as long as this one's."""
    if not (data := resolved.data):
        return np.zeros(ranks)
    sizes = _by_rank(data.rows, ranks) * data.train.nbytes / max(len(data.train.labels), 1)
    # Under a promise, one rank may have all held-out rows.
    holders = 1 if data.gate.promise else resolved.world.size
    sizes += sum(part.nbytes for part in data.held_out.values()) * holders / ranks
    return sizes


def _method_bytes(resolved: Resolved, ranks: int) -> Floats:
    agents, dim, sent = resolved.agents, resolved.dim, resolved.traffic.numbers
    crossing = min(resolved.directed_edges / agents, ranks - 1)
    # g, what is mixed and its result, the monitor's copies, and both ends of the exchange.
    working = resolved.spec.dtype.itemsize * (4 * dim + 2 * sent + 2 * sent * crossing)
    each = np.full(agents, _vector_bytes(resolved) + working + 4 * BLOCK_BYTES / agents)
    if (rows := resolved.rows) is None:
        each += 24 * sum(x for x in resolved.algorithm.batches.values() if isinstance(x, int))
    else:
        each += rows * (24 + table_bytes(resolved) / rows.sum())
    return _by_rank(each, ranks)


def output_bytes(resolved: Resolved, rounds: int) -> int:
    """For that many rounds, with the state."""
    grids = grids_of(resolved.spec.output.settings())
    row = resolved.spec.dtype.itemsize * resolved.agents * resolved.dim + 8
    iterates = grids["iterates"].count(rounds) * row
    metrics = grids["metrics"].count(rounds) * 8 * _METRICS
    return iterates + metrics + resolved.agents * _vector_bytes(resolved) + table_bytes(resolved)


def require_memory_for(resolved: Resolved, spread: bool = False) -> None:
    """On its own ranks or, if `spread`, with a machine like this for each agent."""
    world = resolved.world
    ranks = resolved.agents if spread else world.size
    data, method = _data_bytes(resolved, ranks), _method_bytes(resolved, ranks)
    if spread:
        more, on_node = method.max(), [(data + method).max()]
    else:
        is_here = np.equal(world.hosts, world.hosts[world.rank])
        more, on_node = method[world.rank], (data + method)[is_here].tolist()
    remedy = "Use fewer agents or features, smaller batches, or more nodes."
    if data.sum() > method.sum():
        remedy = MORE_NODES
    elif table_bytes(resolved) > resolved.agents * _vector_bytes(resolved):
        remedy = "Most is the estimator's table of gradients: page and storm keep none."
    what = f"{resolved.agents:,} agents with {resolved.dim:,} coordinates and their samples"
    require_memory(more, what, remedy, on_node=on_node)


def require_disk_for(resolved: Resolved, path: Path, rounds_done: int | None) -> None:
    """The segments and the file that they become exist side by side for a moment.

    A run that continues none, with no `rounds_done`, frees what is there.
    """
    from .._results.layout import Layout

    rounds, done = resolved.spec.rounds, rounds_done or 0
    if resolved.spec.stop_at:  # `rounds` is only a ceiling then
        rounds = min(rounds, done + 100)
    needed = output_bytes(resolved, rounds - done) + output_bytes(resolved, rounds)
    free = shutil.disk_usage(path.parent).free
    if rounds_done is None:
        free += Layout(path).bytes_held()
    if needed > free:
        raise InputError(
            f"{path} would need {size_text(needed)} of disk while it is put together, and "
            f"{size_text(free)} is free.",
            "Raise output.iterates_every, set it to 0, or write elsewhere.",
            code="disk-full",
        )
