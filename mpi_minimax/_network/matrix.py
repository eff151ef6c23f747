"""Building, checking and describing the mixing matrix W, on rank 0."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct

from .._core.arrays import Floats, Integers, offsets
from .._core.errors import InputError, counted
from .._core.limits import require_memory, size_text
from .._core.notes import inform
from .exchange import Neighbourhood, Side
from .graphs import weighted_graphs
from .links import Conditions
from .spec import NetworkSpec
from .spectrum import ROUNDING, Spectrum, complex_spectrum, spectrum_of
from .weights import Weights, arrows_of, balanced, places_of


class Turns(NamedTuple):
    """The links of a directed or changing network, and a row of weights for each of its graphs."""

    links: Integers  # (sender, receiver), sorted by receiver and then by sender
    pull: Floats
    push: Floats


class MixingMatrix(Struct, frozen=True, dict=True):
    entries: Any  # compressed rows, with sorted columns and no stored zero; the mean, if W changes
    spectrum: Spectrum
    lazy: bool
    source_checksum: str  # of the graph a file gave; empty for a topology
    turns: Turns | None = None  # None if W is fixed and symmetric
    matched: bool = False  # whether each turn uses a random matching of the links

    @property
    def agents(self) -> int:
        return int(self.entries.shape[0])

    @property
    def directed_edges(self) -> int:
        return int(len(self.entries.data) - np.count_nonzero(self.entries.diagonal()))

    @property
    def balanced(self) -> bool:
        """Whether every graph's weights keep both an agreed value and the sum over agents."""
        return self.turns is None or np.array_equal(self.turns.pull, self.turns.push)

    @property
    def links_in_use(self) -> float:
        """In one exchange, on average and before any loss."""
        if self.turns is None:
            return self.directed_edges
        if self.matched:
            return float((1 - self.entries.diagonal()).sum() / self.turns.pull[0, 0])
        return float(np.count_nonzero(self.turns.pull) / len(self.turns.pull))

    def around(self, agents: range) -> Neighbourhood:
        if self.turns is None:
            starts = self.entries.indptr[agents.start : agents.stop + 1]
            owners = np.repeat(np.arange(len(agents)), np.diff(starts))
            neighbours = self.entries.indices[starts[0] : starts[-1]].astype(np.int64)
            other = neighbours != owners + agents.start
            weights = self.entries.data[starts[0] : starts[-1]][None, other]
            side = Side(owners[other], neighbours[other], weights, weights)
            return Neighbourhood(self.agents, agents, side, side, None)
        links, pull, push = self.turns
        sides = []
        for end, (starts, order) in zip((1, 0), self._orders, strict=True):
            rows = order[starts[agents.start] : starts[agents.stop]]
            shares = (np.ascontiguousarray(each[:, rows]) for each in (pull, push))
            sides.append(Side(links[rows, end] - agents.start, links[rows, 1 - end], *shares))
        whole = (self._orders[0][0], links[:, 0].copy()) if self.matched else None
        return Neighbourhood(self.agents, agents, sides[0], sides[1], whole)

    def record(self) -> dict[str, Any]:
        """As a result stores it."""
        record = {
            "edges": places_of(self.entries),
            "weights": self.entries.data,
            "spectral_gap": self.spectrum.gap,
            "second_eigenvalue": self.spectrum.second,
            "smallest_eigenvalue": self.spectrum.smallest,
            "checksum": self.source_checksum,
        }
        if self.turns:
            outline = np.array(self.spectrum.outline, complex).view(float).reshape(-1, 2)
            record |= {**self.turns._asdict(), "outer_eigenvalues": outline}
        return record

    @classmethod
    def restored(cls, record: Mapping[str, Any], settings: Mapping[str, Any]) -> Self:
        """From `record`, and the network section of the stored spec."""
        from scipy import sparse

        outline = tuple(complex(*pair) for pair in record.get("outer_eigenvalues", ()))
        return cls(
            sparse.csr_array((record["weights"], tuple(record["edges"].T))),
            Spectrum(record["second_eigenvalue"], record["smallest_eigenvalue"], None, outline),
            settings["lazy"],
            record["checksum"],
            Turns(*(record[name] for name in Turns._fields)) if "links" in record else None,
            settings.get("changing") == "matching",
        )

    @cached_property
    def _orders(self) -> list[tuple[Integers, Integers]]:
        """Where each agent's links start, and their order: by receiver, and by sender."""
        assert self.turns
        return [
            (offsets(np.bincount(ends, minlength=self.agents)), np.argsort(ends, kind="stable"))
            for ends in self.turns.links.T[::-1]
        ]


def build_matrix(
    spec: NetworkSpec, seed: int, wants_semi_definite: bool, wants_balance: str = ""
) -> MixingMatrix:
    """`wants_balance` is the reason, if there is one, why push-pull will not do."""
    graphs = weighted_graphs(spec, seed)
    checksum = _checksum(graphs, bool(spec.matrix)) if spec.files else ""
    if wants_balance and len(graphs) == 1 and not graphs[0].balanced:
        graphs = [balanced(graphs[0])]
        text = f"{wants_balance}, so the directed graph gets doubly stochastic weights."
        inform("matrix-balanced", text)
    lazy = spec.lazy is True
    if spec.lazy == "auto":
        mean, spectrum = _mean(graphs, spec)
        lazy = wants_semi_definite and not spectrum.outline and not spectrum.semi_definite
        if lazy:
            inform(
                "matrix-made-lazy",
                f"W has the eigenvalue {spectrum.smallest:.3g} and the strategy assumes none below "
                "zero, so (I + W) / 2 is used. network.lazy: false keeps W.",
            )
    if lazy:
        graphs = [graph.lazier() for graph in graphs]
    if lazy or spec.lazy is False:
        mean, spectrum = _mean(graphs, spec)
    _require_agreement(graphs, spectrum)
    if mean.shape[0] == 1 or not (spec.directed or spec.changes):
        return MixingMatrix(mean, spectrum, lazy, checksum)
    links = arrows_of(mean)
    if spec.changing == "matching":
        halves = np.full((1, len(links)), 0.25 if lazy else 0.5)
        return MixingMatrix(mean, spectrum, lazy, checksum, Turns(links, halves, halves), True)
    require_memory(64 * len(graphs) * len(links), "the sequence's weights", "Use fewer links.")
    pull, push = (
        np.array([matrix.tocsr()[links[:, 1], links[:, 0]] for matrix in matrices])
        for matrices in zip(*graphs, strict=True)
    )
    return MixingMatrix(mean, spectrum, lazy, checksum, Turns(links, pull, push))


def describe(
    matrix: MixingMatrix, conditions: Conditions, mixed: Spectrum, mixes: int, widths: Sequence[int]
) -> Iterator[str]:
    """For `check`. `mixed` is the spectrum of one mix, and a round has `mixes` of those widths."""
    spec, spectrum = conditions.spec, matrix.spectrum
    kind = "the mean W" if spec.changes else "W"
    if spec.is_one_way:
        edges = f"{matrix.directed_edges:,} one-way edges"
        sums = "doubly stochastic" if matrix.balanced else "stochastic, for push-pull,"
        properties = f"non-negative, {sums} and strongly connected"
        slowest = max(spectrum.eigenvalues, key=abs)
        ends = f"slowest eigenvalue {slowest.real:.6g} ± {abs(slowest.imag):.6g}i"
    else:
        edges = f"{matrix.directed_edges // 2:,} edges"
        properties = "symmetric, non-negative, doubly stochastic and connected"
        ends = f"second eigenvalue {spectrum.second:.6g}, smallest {spectrum.smallest:.6g}"
    yield f"Network: {matrix.agents:,} agents, {edges}"
    yield f"  {spec.description}"
    yield f"  {kind} is {properties}"
    yield f"  spectral gap {spectrum.gap:.6g}; {ends}"
    if mixed != spectrum:
        yield f"  one mix, as the strategy meets it, has a mean spectral gap of {mixed.gap:.6g}"
    exchanges, size = mixes * len(conditions.polynomial.paces), conditions.bytes_for(widths)
    sent = size_text(size * matrix.links_in_use * (1 - spec.link_loss))
    average = " on average" if spec.changes or spec.link_loss else ""
    yield f"  a round: {counted(exchanges, 'exchange')}, {sent}{average}"
    if spec.link and exchanges and matrix.agents > 1:
        yield f"  a round on network.link: {exchanges * spec.link.seconds(size / exchanges):.3g} s"


def _checksum(graphs: list[Weights], with_weights: bool) -> str:
    digest = hashlib.sha256()
    for graph in graphs:
        digest.update(np.concatenate([graph.pull.indptr, graph.pull.indices]).astype("<i8").data)
        if with_weights:
            digest.update(graph.pull.data.astype("<f8").data)
        if with_weights and not graph.balanced:
            digest.update(graph.push.data.astype("<f8").data)
    return digest.hexdigest()


def _mean(graphs: list[Weights], spec: NetworkSpec) -> tuple[Any, Spectrum]:
    """The receivers' W, averaged over a sequence, and the spectrum of theirs and the senders'."""
    pull = _average([graph.pull for graph in graphs])
    if not spec.is_one_way or pull.shape[0] == 1:
        return pull, spectrum_of(pull)
    if all(graph.balanced for graph in graphs):
        return pull, complex_spectrum(pull)
    return pull, complex_spectrum(pull, _average([graph.push for graph in graphs]))


def _average(matrices: list[Any]) -> Any:
    if len(matrices) == 1:
        return matrices[0]
    return sum((matrix.tocsr() for matrix in matrices[1:]), matrices[0].tocsr()) / len(matrices)


def _require_agreement(graphs: list[Weights], spectrum: Spectrum) -> None:
    forgets = any(not matrix.diagonal().all() for graph in graphs for matrix in graph)
    remedy = "Set network.lazy: true."
    if spectrum.smallest <= -1 + ROUNDING and not spectrum.outline:
        fact = "W has the eigenvalue -1, so agents would swap values for ever instead of agreeing."
    elif forgets and (len(graphs) > 1 or (spectrum.outline and spectrum.gap <= ROUNDING)):
        fact = "an agent gives its own value no weight, so values could go round for ever."
    elif spectrum.gap <= 0:
        fact, remedy = "W's second eigenvalue is 1 to rounding.", "Strengthen its weakest links."
    else:
        return
    raise InputError(fact, remedy, code="matrix-no-consensus")
