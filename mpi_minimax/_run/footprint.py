"""What a run needs of memory and disk."""

import shutil
from pathlib import Path

from .._core.errors import InputError
from .._core.limits import require_memory, size_text
from .recorder import BLOCK_BYTES, grids_of
from .resolved import Resolved

_METRICS = 16  # about how many there are


def table_bytes(resolved: Resolved) -> int:
    rows = 0 if resolved.rows is None else int(resolved.rows.sum())
    numbers = resolved.algorithm.table_size(rows, resolved.problem.loss.compact_dim)
    return resolved.spec.dtype.itemsize * numbers


def state_bytes(resolved: Resolved) -> int:
    algorithm = resolved.algorithm
    vectors = 1 + len(algorithm.rule.state) + len(algorithm.estimator.state) + algorithm.optimistic
    return resolved.spec.dtype.itemsize * vectors * resolved.agents * resolved.dim + table_bytes(
        resolved
    )


def memory_bytes(resolved: Resolved, ranks: int) -> int:
    """For one of that many ranks, apart from its data and Python itself."""
    agents, dim, sent = resolved.agents, resolved.dim, resolved.traffic.numbers
    crossing = min(resolved.directed_edges, agents * (ranks - 1))
    # g, what is mixed and its result, the monitor's copies, and both ends of the exchange.
    working = resolved.spec.dtype.itemsize * (agents * (4 * dim + 2 * sent) + 2 * sent * crossing)
    given = resolved.algorithm.batches.values()
    sizes = [size for size in given if isinstance(size, int)]
    batches = 24 * agents * sum(sizes) if resolved.rows is None else 24 * int(resolved.rows.sum())
    return (state_bytes(resolved) + working + batches + 4 * BLOCK_BYTES) // ranks


def output_bytes(resolved: Resolved, rounds: int) -> int:
    """For that many rounds, with the state."""
    grids = grids_of(resolved.spec.output.settings())
    row = resolved.spec.dtype.itemsize * resolved.agents * resolved.dim + 8
    iterates = grids["iterates"].count(rounds) * row
    metrics = grids["metrics"].count(rounds) * 8 * _METRICS
    return iterates + metrics + state_bytes(resolved)


def require_memory_for(resolved: Resolved, ranks: int, ranks_on_node: int) -> None:
    remedy = "Use fewer agents or features, smaller batches, or more nodes."
    if table_bytes(resolved) > state_bytes(resolved) / 2:
        remedy = "Most is the estimator's table of gradients: page and storm keep none."
    what = f"{resolved.agents:,} agents with {resolved.dim:,} coordinates and their batches"
    require_memory(memory_bytes(resolved, ranks), what, remedy, ranks_on_node)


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
