"""What a run needs of memory, disk and links."""

import math
import shutil
from pathlib import Path
from time import perf_counter

import numpy as np

from .._core.errors import InputError
from .._core.limits import require_memory, size_text
from .._core.notes import inform, warn
from .._kernels.loss import PythonLoss
from .._network.spec import Link
from .._parallel.world import World
from .recorder import BLOCK_BYTES, grids_of
from .resolved import Resolved

_METRICS = 16  # about how many there are
_WORTH_TELLING_SECONDS = 2.0
_WORTH_TELLING_WORK = 1e11  # coordinates × samples, which is some seconds of a module's gradients
_PROBE_BYTES = 2**16
_SLOW = 5e6  # bytes a second; the probe is too short to time a faster link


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


def warn_of_slow_recording(resolved: Resolved) -> None:
    """If the links would spend over twice as long on what is recorded as on the method.

    All ranks call this together.
    """
    _tell_of_slow_measuring(resolved)
    spec, world, agents = resolved.spec, resolved.world, resolved.agents
    link = spec.network.link or _measured_link(world)
    if not link or not link.bandwidth or agents == 1 or not spec.rounds:
        return
    exchanges = resolved.traffic.exchanges * len(resolved.conditions.polynomial.paces)
    neighbours = 1 if spec.network.changing else resolved.directed_edges / agents
    sent = neighbours * resolved.conditions.bytes_for(resolved.traffic.widths)
    exchanging = spec.rounds * (exchanges * link.latency + sent / link.bandwidth)

    # A row of iterates brings every agent's z to rank 0. A row of metrics takes the centroid
    # there and back, and an agent's held-out scores, unless privacy keeps those at the site.
    scores = 0.0
    if (data := resolved.data) and not data.gate.promise:
        own = sum(len(one.labels) for one in data.held_out.values())
        scores = data.gate.sum("held-out counts", [own])[0] / agents
    numbers = {"iterates": agents * resolved.dim, "metrics": 2 * resolved.dim + scores}
    a_row = {
        series: spec.dtype.itemsize * count / link.bandwidth for series, count in numbers.items()
    }
    grids = grids_of(spec.output.settings())
    recording = sum(a_row[series] * grid.count(spec.rounds) for series, grid in grids.items())

    if exchanging and recording > max(2 * exchanging, _WORTH_TELLING_SECONDS):
        every = math.ceil(10 * sum(a_row.values()) * spec.rounds / exchanging)
        which = "network.link" if spec.network.link else "those between these hosts"
        warn(
            "recording-slow",
            f"across slow links like {which} ({8 * link.bandwidth / 1e6:.3g} Mbit/s), recording "
            f"takes about {recording:,.0f} s, {recording / exchanging:.1f} times the method's "
            f"exchanges. Set output.metrics_every and output.iterates_every to {every} or more, "
            "or to auto.",
        )


def _tell_of_slow_measuring(resolved: Resolved) -> None:
    """A row of metrics takes a user's gradient on all rows, where a round takes a batch."""
    spec, size = resolved.spec, resolved.tuned.data_size
    if not isinstance(resolved.problem.loss, PythonLoss) or size.stream:
        return
    batch = size.drawn(resolved.algorithm.estimator.batch) * resolved.algorithm.local_steps
    passes = len(grids_of(spec.output.settings())["metrics"].after(0, spec.rounds))
    measured, trained = passes * size.rows, spec.rounds * batch
    if measured > 2 * trained and measured * resolved.dim > _WORTH_TELLING_WORK:
        inform(
            "measuring-slow",
            "Each row of metrics is a pass over the data, so measuring takes "
            f"{measured / trained:,.0f} times the samples of the rounds' batches. For a tenth of "
            f"those, set output.metrics_every to {math.ceil(10 * size.rows / batch)}.",
        )


def _measured_link(world: World) -> Link | None:
    """Between the ranks' hosts, if it is slow enough for a short probe to time."""
    if len(set(world.hosts)) == 1:
        return None

    def seconds(size: int) -> float:
        world.max([0])
        began = perf_counter()
        world.shift(np.zeros(size, np.uint8), 1)
        return float(world.max([perf_counter() - began])[0])

    # The better of two, since a rank may just have been held up.
    latency = min(seconds(0), seconds(0))
    transfer = min(seconds(_PROBE_BYTES), seconds(_PROBE_BYTES)) - latency
    if transfer < _PROBE_BYTES / _SLOW:
        return None
    return Link(latency=latency, bandwidth=_PROBE_BYTES / transfer)
