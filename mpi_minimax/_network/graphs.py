"""The weighted graphs that a spec gives, by a topology, a file or an object. They must join up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._core.arrays import Integers
from .._core.errors import InputError, listed
from .._core.limits import MAX_AGENTS
from .._core.notes import collecting, emit
from .._core.plugins import held, is_object
from .._core.random import Stream
from . import weights
from .spec import NetworkSpec
from .topologies import Topology, hops
from .weights import Weights

MAX_EDGES = 5_000_000
_LISTED = 4
# The readers of files know no spec. These follow their errors and notes, by code.
_AS_MATRIX = "If it is a mixing matrix, give it as network.matrix."
_AS_EDGES = "If it is a graph or a list of edges, give it as network.edges."
_ADVICE = {
    "edges": {
        "graph-directed": "For a directed graph, set network.directed: true.",
        "graph-direction-ignored": "If they go one way, set network.directed: true.",
        "graph-weights-ignored": "To set W yourself, give network.matrix.",
        "graph-size": "Or correct network.agents.",
        "file-layout": _AS_MATRIX,
        "matrix-shape": _AS_MATRIX,
    },
    "matrix": {"file-format": _AS_EDGES, "matrix-shape": _AS_EDGES},
}


def weighted_graphs(spec: NetworkSpec, seed: int) -> list[Weights]:
    """One, or each of those that are taken in turn."""
    if spec.matrix:
        return _read_matrices(spec)
    agents, graphs = _read_edges(spec) if spec.edges else _make_edges(spec, seed)
    if spec.is_one_way:
        return [weights.push_pull(agents, arrows) for arrows in graphs]
    return [weights.undirected(agents, edges, spec.changing or spec.weights) for edges in graphs]


def _read_matrices(spec: NetworkSpec) -> list[Weights]:
    from .._io.matrices import read_weights

    graphs, agents = [], spec.agents
    for file in spec.files:
        with _advising("matrix"):
            matrix = read_weights(_given(file), file, spec.sites)
        size = matrix.shape[0]
        if agents not in (None, size):
            fact = f"{file} is {size} × {size}, but there are {agents} agents."
            raise InputError(fact, "W needs a row and a column for each.", code="graph-size")
        _require_size(agents := size, matrix.nnz / 2)
        graphs.append(weights.given(matrix, spec.directed, file))
    _require_connected(size, np.vstack([weights.arrows_of(graph.pull) for graph in graphs]), spec)
    return graphs


def _read_edges(spec: NetworkSpec) -> tuple[int, list[Integers]]:
    """The number of agents, and each graph's edges: i < j, or (sender, receiver) if directed."""
    from .._io.graphs import read_graphs

    given = [_given(file) for file in spec.files]
    with _advising("edges"):
        graphs = read_graphs(
            given, spec.agents, directed=spec.directed, sites=spec.sites, source="network.edges"
        )
    agents, edges = graphs[0].agents, [graph.edges for graph in graphs]
    _require_size(agents, sum(map(len, edges)))
    _require_connected(agents, np.vstack(edges), spec, graphs[0].names)
    return agents, edges


def _given(file: str) -> Any:
    return held(file) if is_object(file) else Path(file)


@contextmanager
def _advising(key: str) -> Iterator[None]:
    def advised(text: str, code: str) -> str:
        return f"{text} {_ADVICE[key].get(code, '')}".strip()

    try:
        with collecting(hold=True) as notes:
            yield
    except InputError as error:
        raise error.with_remedy(advised(error.remedy, error.code)) from None
    for note in dict.fromkeys(notes):
        emit(note._replace(text=advised(note.text, note.code)))


def _make_edges(spec: NetworkSpec, seed: int) -> tuple[int, list[Integers]]:
    if not (agents := spec.agents):
        remedy = "Say how many agents there are."
        raise InputError("network.agents is required.", remedy, code="key-missing")
    if agents == 1:
        return 1, [np.empty((0, 2), np.int64)]
    if spec.topology:
        return agents, [_draw_connected(spec, spec.topology, agents, seed)]
    powers = (agents - 1).bit_length()  # one-peer
    _require_size(agents, agents * powers)
    return agents, [hops(agents, -(2**power)) for power in range(powers)]


def _draw_connected(spec: NetworkSpec, topology: Topology, agents: int, seed: int) -> Integers:
    size = agents * topology.mean_degree(agents) / 2
    _require_size(agents, size)
    random = Stream.GRAPH.generator(seed)

    def draw() -> Integers:
        if spec.directed:
            pairs = topology.arrows(agents, random)
        else:
            pairs = np.sort(topology.pairs(agents, random), axis=1)
        codes = pairs[pairs[:, 0] != pairs[:, 1]] @ [agents, 1]
        codes, _ = np.unique(codes, return_counts=True)  # which spares the import of numpy.ma
        return np.column_stack(np.divmod(codes, agents))

    if not topology.if_disconnected:
        edges = draw()
        if spec.directed:  # or else a fixed topology is in one piece
            _require_connected(agents, edges, spec)
        return edges
    attempts = int(np.clip(1e6 / (agents + size), 1, 1000))
    for _ in range(attempts):
        if not _components(agents, edges := draw(), spec.directed).any():
            return edges
    fact = f"the {topology.name} graph on {agents} agents was disconnected in all {attempts} draws."
    raise InputError(fact, topology.if_disconnected, code="graph-disconnected")


def _require_size(agents: int, edges: float) -> None:
    if agents > MAX_AGENTS or edges > MAX_EDGES:
        raise InputError(
            f"the network has {agents:,} agents and about {edges:,.0f} edges. The limits are "
            f"{MAX_AGENTS:,} and {MAX_EDGES:,}.",
            "Use fewer agents or a sparser graph.",
            code="limit-exceeded",
        )


def _require_connected(
    agents: int, edges: Integers, spec: NetworkSpec, names: Sequence[str] | None = None
) -> None:
    """For a sequence, `edges` are those of all its graphs."""
    parts = _components(agents, edges, spec.directed)
    if not parts.any():
        return
    source = ", ".join(spec.files) or f"topology {spec.topology and spec.topology.name}"
    counting = "" if names or spec.sites else " (counting from 0)"
    count, labels = int(parts.max()) + 1, np.array(names or spec.sites or range(agents)).astype(str)
    if not spec.directed:
        raise InputError(
            f"{source}: the graph is disconnected. It has {count} pieces, and no path joins agent "
            f"{labels[0]} to agent {labels[parts > 0][0]}{counting}.",
            "Add edges between the pieces.",
            code="graph-disconnected",
        )

    def members(part: int) -> str:
        return "{" + listed(labels[parts == part].tolist(), _LISTED) + "}"

    ends = parts[edges]
    unreached = np.setdiff1d(np.arange(count), ends[ends[:, 0] != ends[:, 1], 1])[0]
    shown = listed([members(part) for part in range(min(count, _LISTED))], _LISTED, count)
    raise InputError(
        f"{source}: the directed graph is not strongly connected. It has {count} parts, {shown}"
        f"{counting}, and nothing from the others reaches {members(unreached)}.",
        "Add an edge into that part, or set network.directed: false.",
        code="graph-disconnected",
    )


def _components(agents: int, edges: Integers, directed: bool) -> Any:
    """Each agent's part of the graph, numbered in the order of their first agents."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(agents, agents))
    labels = connected_components(graph, directed, "strong")[1]
    return np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))[labels]
