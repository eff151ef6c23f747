"""What a run needs of memory, disk and links."""

import math
import shutil
from pathlib import Path
from time import perf_counter

import numpy as np

from .._core.errors import InputError
from .._core.limits import require_memory, size_text
from .._network.spec import Link
from .._parallel.world import World
from .recorder import BLOCK_BYTES, grids_of
from .resolve import Plan

_METRICS = 16  # about how many there are


def table_bytes(plan: Plan) -> int:
    rows = 0 if plan.rows is None else int(plan.rows.sum())
    return 8 * plan.spec.algorithm.estimator._table_size(rows, plan.problem.loss.compact_dim)


def state_bytes(plan: Plan) -> int:
    algorithm = plan.spec.algorithm
    vectors = 1 + len(algorithm.rule.state) + len(algorithm.estimator.state) + algorithm.optimistic
    return 8 * vectors * plan.network.agents * plan.problem.dim + table_bytes(plan)


def memory_bytes(plan: Plan, ranks: int) -> int:
    """For one of that many ranks, apart from its data and Python itself."""
    agents, dim, sent = plan.network.agents, plan.problem.dim, plan.traffic.numbers
    crossing = min(plan.network.directed_edges, agents * (ranks - 1))
    # g, what is mixed and its result, the monitor's copies, and both ends of the exchange.
    working = 8 * (agents * (4 * dim + 2 * sent) + 2 * sent * crossing)
    given = plan.spec.algorithm.estimator._batches().values()
    sizes = [size for size in given if isinstance(size, int)]
    batches = 24 * agents * sum(sizes) if plan.rows is None else 24 * int(plan.rows.sum())
    return (state_bytes(plan) + working + batches + 4 * BLOCK_BYTES) // ranks


def output_bytes(plan: Plan, rounds: int) -> int:
    """For that many rounds, with the state."""
    grids, row = grids_of(plan.spec.output.settings()), plan.network.agents * plan.problem.dim + 1
    iterates = grids["iterates"].count(rounds) * row
    metrics = grids["metrics"].count(rounds) * _METRICS
    return 8 * (iterates + metrics) + state_bytes(plan)


def require_memory_for(plan: Plan, ranks: int, ranks_on_node: int) -> None:
    table = table_bytes(plan) > state_bytes(plan) / 2
    require_memory(
        memory_bytes(plan, ranks),
        f"{plan.network.agents:,} agents with {plan.problem.dim:,} coordinates and their batches",
        "Most is the estimator's table of gradients: page and storm keep none."
        if table
        else "Use fewer agents or features, smaller batches, or more nodes.",
        ranks_on_node,
    )


def require_disk_for(plan: Plan, path: Path, rounds_done: int, freed: int) -> None:
    """The segments and the file that they become exist side by side for a moment."""
    rounds = plan.spec.rounds
    if plan.spec.stop_at:  # `rounds` is only a ceiling then
        rounds = min(rounds, rounds_done + 100)
    needed = output_bytes(plan, rounds - rounds_done) + output_bytes(plan, rounds)
    free = shutil.disk_usage(path.parent).free + freed
    if needed > free:
        raise InputError(
            f"{path} would need {size_text(needed)} of disk while it is put together, and "
            f"{size_text(free)} is free. Raise output.iterates_every, set it to 0, or write "
            "elsewhere."
        )


_FAR_MORE, _LEAST_SECONDS = 2, 2.0
_PROBE_BYTES = 2**16
_SLOW = 5e6  # bytes a second; the probe is too short to time a faster link


def recording_warning(plan: Plan) -> str | None:
    """All ranks call this together. Each rank has one link; in one process, each agent has."""
    spec, world, agents = plan.spec, plan.world, plan.network.agents
    link = spec.network.link or _measured_link(world)
    if not link or not link.bandwidth or agents == 1 or not spec.rounds:
        return None
    hosts, data = world.size if world.size > 1 else agents, plan.problem.setting.data
    held_out = world.sum([sum(len(s.labels) for s in data.held_out.values()) if data else 0])[0]
    vector, elsewhere = 8 * plan.problem.dim, 1 - 1 / hosts
    row_bytes = {
        "iterates": vector * agents * elsewhere,
        "metrics": 2 * vector * math.ceil(math.log2(hosts)) + 8 * held_out / hosts * elsewhere,
    }
    grids = grids_of(spec.output.settings())
    size = sum(row_bytes[series] * grid.count(spec.rounds) for series, grid in grids.items())
    recording = size / link.bandwidth
    exchanges = plan.traffic.exchanges * len(plan.conditions.polynomial.paces)
    neighbours = 1 if spec.network.changing else plan.network.directed_edges / agents
    sent = neighbours * plan.conditions.bytes_for(plan.traffic.widths)
    exchanging = spec.rounds * (exchanges * link.latency + sent / link.bandwidth)
    if not exchanging or recording < max(_FAR_MORE * exchanging, _LEAST_SECONDS):
        return None
    every = math.ceil(10 * sum(row_bytes.values()) / link.bandwidth * spec.rounds / exchanging)
    which = "like network.link" if spec.network.link else "like those between these hosts"
    return (
        f"across slow links {which} ({8 * link.bandwidth / 1e6:.3g} Mbit/s), recording takes "
        f"over {recording:,.0f} s, {recording / exchanging:.1f} times the method's exchanges. "
        f"Set output.metrics_every and output.iterates_every to {every} or more, or to auto."
    )


def _measured_link(world: World) -> Link | None:
    if len(set(world.hosts)) == 1:
        return None

    def seconds(size: int) -> float:
        world.max([0])
        began = perf_counter()
        world.shift(np.zeros(size, np.uint8), 1)
        return float(world.max([perf_counter() - began])[0])

    latency, transfer = min(seconds(0), seconds(0)), math.inf
    for _ in range(2):  # the first time, a rank may just have been held up
        transfer = min(transfer, seconds(_PROBE_BYTES) - latency)
        if transfer < _PROBE_BYTES / _SLOW:
            return None
    return Link(latency=latency, bandwidth=_PROBE_BYTES / transfer)
