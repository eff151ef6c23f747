"""Notes, at the start of a run, that its recording will cost far more than its algorithm."""

import math
from collections.abc import Mapping

from .._core.limits import size_text
from .._core.notes import inform, warn
from .footprint import output_bytes
from .recorder import grids_of
from .resolved import Resolved

_MANY_BYTES = 4e9
_SEVERAL_TIMES = 3
_WATCHED_SECONDS = 1.0  # before which blocks are too short to be typical
_WORTH_TELLING_SECONDS = 10.0
_AUTO = "`output: auto` records fifty rounds for each tenfold of them, and gives the same model."


def tell_of_heavy_recording(resolved: Resolved) -> None:
    """What the spec alone shows. All ranks call this together."""
    spec = resolved.spec
    size = output_bytes(resolved, spec.rounds)
    if size - output_bytes(resolved, 0) > _MANY_BYTES:
        remedy = _AUTO
        if spec.output.iterates_every == "auto":
            remedy = "output.iterates_every: 0 keeps the last model alone."
        inform("recording-large", f"{spec.rounds:,} rounds will record {size_text(size)}. {remedy}")
    _warn_of_slow_links(resolved)


class Overhead:
    """Times the first blocks, which shows what no model of all problems, links and disks could."""

    def __init__(self, resolved: Resolved) -> None:
        self._world, self._spec = resolved.world, resolved.spec
        self._grids = grids_of(resolved.spec.output.settings())
        self._unwatched = _WATCHED_SECONDS

    def watch(
        self, seconds: float, done: int, round_seconds: float, row_seconds: Mapping[str, float]
    ) -> None:
        """All ranks call this after each block, with the same `seconds` for it."""
        if self._unwatched <= 0:
            return
        self._unwatched -= seconds
        if self._unwatched > 0:
            return
        rounds = self._spec.rounds
        rows = {series: len(grid.after(done, rounds)) for series, grid in self._grids.items()}
        own = [count * row_seconds[series] for series, count in rows.items()]
        algorithm, *recording = self._world.max([(rounds - done) * round_seconds, *own])
        if sum(recording) < max(_SEVERAL_TIMES * algorithm, _WORTH_TELLING_SECONDS):
            return
        dearest = max(zip(recording, rows, strict=True))[1]
        every = math.ceil(10 * max(recording) / algorithm * (rounds - done) / rows[dearest])
        remedy = f"output.{dearest}_every: {every} brings the larger part down to a tenth of that."
        if self._grids[dearest].every != "auto":
            remedy += f" {_AUTO}"
        inform(
            "recording-slow",
            f"recording {rounds:,} rounds will take about {sum(recording):,.0f} s, where the "
            f"algorithm takes {algorithm:,.1f} s. {remedy}",
        )


def _warn_of_slow_links(resolved: Resolved) -> None:
    """If `network.link` would spend over twice as long on what is recorded as on the method."""
    spec, agents, link = resolved.spec, resolved.agents, resolved.spec.network.link
    if not link or not link.bandwidth or agents == 1 or not spec.rounds:
        return
    exchanges = resolved.traffic.exchanges * len(resolved.conditions.polynomial.paces)
    neighbours = 1 if spec.network.changing else resolved.directed_edges / agents
    sent = neighbours * resolved.conditions.bytes_for(resolved.traffic.widths)
    exchanging = spec.rounds * (exchanges * link.latency + sent / link.bandwidth)

    # A row of iterates brings every agent's z to rank 0. A row of metrics takes the centroid
    # there and back, and an agent's held-out scores, unless privacy keeps those at the site.
    scores = 0.0
    if (data := resolved.data) and data.classifies and not data.gate.promise:
        own = sum(len(one.labels) for one in data.held_out.values())
        scores = data.gate.sum("held-out counts", [own])[0] / agents
    numbers = {"iterates": agents * resolved.dim, "metrics": 2 * resolved.dim + scores}
    a_row = {
        series: spec.dtype.itemsize * count / link.bandwidth for series, count in numbers.items()
    }
    grids = grids_of(spec.output.settings())
    recording = sum(a_row[series] * grid.count(spec.rounds) for series, grid in grids.items())

    if exchanging and recording > max(2 * exchanging, 2.0):
        every = math.ceil(10 * sum(a_row.values()) * spec.rounds / exchanging)
        warn(
            "recording-slow",
            f"on network.link ({8 * link.bandwidth / 1e6:.3g} Mbit/s), recording takes about "
            f"{recording:,.0f} s, {recording / exchanging:.1f} times the method's exchanges. Set "
            f"output.metrics_every and output.iterates_every to {every} or more, or write "
            "`output: auto`.",
        )
