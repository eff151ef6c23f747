"""Building and checking the mixing matrix W, on rank 0."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Floats, Integers, offsets
from .._core.errors import InputError
from .._core.limits import require_memory
from .._core.plugins import held, is_object
from . import weights as weigh
from .exchange import Neighbourhood, Side
from .graphs import graphs_of, require_connected, require_size
from .spec import NetworkSpec
from .spectrum import ROUNDING, Spectrum, complex_spectrum, spectrum_of
from .symmetric import places_of
from .weights import Weights

Note = Callable[[str], None]


class Turns(NamedTuple):
    """The links of a directed or changing network, and a row of weights for each of its graphs."""

    links: Integers  # (sender, receiver), sorted by receiver and then by sender
    pull: Floats
    push: Floats


@dataclass(frozen=True)
class MixingMatrix:
    entries: Any  # compressed rows, with sorted columns and no stored zero; the mean, if W changes
    spectrum: Spectrum
    lazy: bool
    source_checksum: str  # of the graph a file gave; empty for a topology
    turns: Turns | None = None  # None if W is fixed and symmetric
    matched: bool = False  # whether each turn uses a random matching of the links

    @property
    def sparse(self) -> Any:
        return self.entries.tocsr()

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

    def around(self, agents: range) -> Neighbourhood:
        if self.turns is None:
            return Neighbourhood.of(self.entries, agents)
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
    spec: NetworkSpec, seed: int, wants_semi_definite: bool, note: Note, wants_balance: str = ""
) -> MixingMatrix:
    """`wants_balance` is the reason, if there is one, why push-pull will not do."""
    graphs = _from_matrices(spec, note) if spec.matrix else _from_graphs(spec, seed, note)
    checksum = _checksum(graphs, bool(spec.matrix)) if spec.files else ""
    if wants_balance and len(graphs) == 1 and not graphs[0].balanced:
        graphs = [weigh.balanced(graphs[0])]
        note(f"{wants_balance}, so the directed graph gets doubly stochastic weights.")
    lazy = spec.lazy is True
    if spec.lazy == "auto":
        mean, spectrum = _mean(graphs, spec)
        lazy = wants_semi_definite and not spectrum.outline and not spectrum.semi_definite
        if lazy:
            note(
                f"W has the eigenvalue {spectrum.smallest:.3g} and the strategy assumes none below "
                "zero, so (I + W) / 2 is used. network.lazy: false keeps W."
            )
    if lazy:
        graphs = [graph.lazier() for graph in graphs]
    if lazy or spec.lazy is False:
        mean, spectrum = _mean(graphs, spec)
    _require_agreement(graphs, spectrum)
    if mean.shape[0] == 1 or not (spec.directed or spec.changes):
        return MixingMatrix(mean, spectrum, lazy, checksum)
    links = weigh.arrows_of(mean)
    if spec.changing == "matching":
        halves = np.full((1, len(links)), 0.25 if lazy else 0.5)
        return MixingMatrix(mean, spectrum, lazy, checksum, Turns(links, halves, halves), True)
    require_memory(64 * len(graphs) * len(links), "the sequence's weights", "Use fewer links.")
    pull, push = (
        np.array([matrix.tocsr()[links[:, 1], links[:, 0]] for matrix in matrices])
        for matrices in zip(*graphs, strict=True)
    )
    return MixingMatrix(mean, spectrum, lazy, checksum, Turns(links, pull, push))


def _from_graphs(spec: NetworkSpec, seed: int, note: Note) -> list[Weights]:
    agents, graphs = graphs_of(spec, seed, note)
    if spec.changing == "matching":
        return [weigh.mean_matching(agents, graphs[0])]
    if spec.directed or spec.changing == "one-peer":
        return [weigh.push_pull(agents, arrows) for arrows in graphs]
    return [weigh.undirected(agents, edges, spec.weights) for edges in graphs]


def _from_matrices(spec: NetworkSpec, note: Note) -> list[Weights]:
    from .._io.matrices import matrix_of, read_matrix

    graphs, agents = [], spec.agents
    for path in spec.files:
        if is_object(path):
            matrix, notes = matrix_of(held(path), path, spec.sites)
        else:
            matrix, notes = read_matrix(Path(path), spec.sites)
        for text in notes:
            note(text)
        size = matrix.shape[0]
        if agents not in (None, size):
            raise InputError(
                f"{path} is {size} × {size}, but there are {agents} agents. W needs a row and a "
                "column for each."
            )
        require_size(agents := size, matrix.nnz / 2)
        graphs.append(weigh.given(matrix, spec.directed, path))
    require_connected(size, np.vstack([weigh.arrows_of(graph.pull) for graph in graphs]), spec)
    return graphs


def _checksum(graphs: list[Weights], with_weights: bool) -> str:
    digest = hashlib.sha256()
    for graph in graphs:
        digest.update(np.concatenate([graph.pull.indptr, graph.pull.indices]).astype("<i8").data)
        for matrix in graph[: 1 if graph.balanced else 2] if with_weights else ():
            digest.update(matrix.data.astype("<f8").data)
    return digest.hexdigest()


def _mean(graphs: list[Weights], spec: NetworkSpec) -> tuple[Any, Spectrum]:
    """The receivers' W, averaged over a sequence, and the spectrum of theirs and the senders'."""
    kinds = [*zip(*graphs, strict=True)][: 1 if all(graph.balanced for graph in graphs) else 2]
    means = [each[0] if len(each) == 1 else _average(each) for each in kinds]
    symmetric = not (spec.directed or spec.changing == "one-peer") or means[0].shape[0] == 1
    return means[0], spectrum_of(means[0]) if symmetric else complex_spectrum(*means)


def _average(matrices: tuple[Any, ...]) -> Any:
    return sum((matrix.tocsr() for matrix in matrices[1:]), matrices[0].tocsr()) / len(matrices)


def _require_agreement(graphs: list[Weights], spectrum: Spectrum) -> None:
    if spectrum.smallest <= -1 + ROUNDING and not spectrum.outline:
        raise InputError(
            "W has the eigenvalue -1, so agents would swap values for ever instead of agreeing. "
            "Set network.lazy: true."
        )
    forgets = any(not matrix.diagonal().all() for graph in graphs for matrix in graph)
    if forgets and (len(graphs) > 1 or (spectrum.outline and spectrum.gap <= ROUNDING)):
        raise InputError(
            "an agent gives its own value no weight, so values could go round for ever without "
            "agreeing. Set network.lazy: true."
        )
    if spectrum.gap <= 0:
        raise InputError("W's second eigenvalue is 1 to rounding. Strengthen its weakest links.")
