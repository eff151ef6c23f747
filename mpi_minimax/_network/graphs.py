"""The links of the network, from a topology, a file or an object, and whether they join up."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._core.arrays import Integers
from .._core.errors import InputError
from .._core.plugins import held, is_object
from .._core.random import Stream
from .spec import MAX_AGENTS, NetworkSpec
from .topologies import MAX_EDGES, Topology, hops

_LISTED = 4


def graphs_of(
    spec: NetworkSpec, seed: int, note: Callable[[str], None]
) -> tuple[int, list[Integers]]:
    """The number of agents, and each graph's edges: i < j, or (sender, receiver) if directed."""
    if spec.edges:
        return _given_graphs(spec, note)
    if not spec.agents:
        raise InputError("network.agents is required: say how many agents there are.")
    agents = spec.agents
    if agents == 1:
        return 1, [np.empty((0, 2), np.int64)]
    if spec.topology:
        return agents, [_draw_connected(spec, spec.topology, agents, seed)]
    powers = (agents - 1).bit_length()  # one-peer
    require_size(agents, agents * powers)
    return agents, [hops(agents, -(2**power)) for power in range(powers)]


def _given_graphs(spec: NetworkSpec, note: Callable[[str], None]) -> tuple[int, list[Integers]]:
    from .._io.graphs import read_graphs

    given = [held(file) if is_object(file) else Path(file) for file in spec.files]
    graphs = read_graphs(given, spec.agents, directed=spec.directed, sites=spec.sites)
    for text in dict.fromkeys(text for graph in graphs for text in graph.notes):
        note(text)
    agents, edges = graphs[0].agents, [graph.edges for graph in graphs]
    require_size(agents, sum(map(len, edges)))
    require_connected(agents, np.vstack(edges), spec, graphs[0].names)
    return agents, edges


def _draw_connected(spec: NetworkSpec, topology: Topology, agents: int, seed: int) -> Integers:
    size = agents * topology.mean_degree(agents) / 2
    require_size(agents, size)
    random = Stream.GRAPH.generator(seed)
    attempts = int(np.clip(1e6 / (agents + size), 1, 1000)) if topology.is_random else 1
    for _ in range(attempts):
        if spec.directed:
            pairs = topology.arrows(agents, random)
        else:
            pairs = np.sort(topology.pairs(agents, random), axis=1)
        codes = np.unique(pairs[pairs[:, 0] != pairs[:, 1]] @ [agents, 1])
        edges = np.column_stack(np.divmod(codes, agents))
        if not topology.is_random and spec.directed:  # the fixed topologies are all in one piece
            require_connected(agents, edges, spec)
        if not topology.is_random or not _parts(agents, edges, spec.directed).any():
            return edges
    raise InputError(
        f"the {topology.name} graph on {agents} agents was disconnected in all {attempts} draws. "
        f"{topology.remedy()}"
    )


def require_size(agents: int, edges: float) -> None:
    if agents > MAX_AGENTS or edges > MAX_EDGES:
        raise InputError(
            f"the network has {agents:,} agents and about {edges:,.0f} edges. The limits are "
            f"{MAX_AGENTS:,} and {MAX_EDGES:,}: use fewer agents or a sparser graph."
        )


def require_connected(
    agents: int, edges: Integers, spec: NetworkSpec, names: tuple[str, ...] | None = None
) -> None:
    """For a sequence, `edges` are those of all its graphs."""
    parts = _parts(agents, edges, spec.directed)
    if not parts.any():
        return
    source = ", ".join(spec.files) or f"topology {spec.topology and spec.topology.name}"
    count, names = parts.max() + 1, names or spec.sites

    def listed(part: int) -> str:
        members = np.flatnonzero(parts == part)
        shown = [names[agent] if names else str(agent) for agent in members[:_LISTED]]
        return "{" + ", ".join(shown + ["..."] * (len(members) > _LISTED)) + "}"

    counting = "" if names else " (counting from 0)"
    if not spec.directed:
        first, other = (names[k] if names else k for k in (0, np.flatnonzero(parts)[0]))
        raise InputError(
            f"{source}: the graph is disconnected. It has {count} pieces, and no path joins agent "
            f"{first} to agent {other}{counting}. Add edges between the pieces."
        )
    ends = parts[edges]
    deaf = np.setdiff1d(np.arange(count), ends[ends[:, 0] != ends[:, 1], 1])[0]
    shown = ", ".join([*map(listed, range(min(count, _LISTED))), *["..."] * int(count > _LISTED)])
    raise InputError(
        f"{source}: the directed graph is not strongly connected. It has {count} parts, {shown}"
        f"{counting}, and nothing from the others reaches {listed(deaf)}. Add an edge into that "
        "part, or set network.directed: false."
    )


def _parts(agents: int, edges: Integers, directed: bool) -> Any:
    """Each agent's part of the graph, numbered in the order of their first agents."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(agents, agents))
    labels = connected_components(graph, directed, "strong")[1]
    return np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))[labels]
