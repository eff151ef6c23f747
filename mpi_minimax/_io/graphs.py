"""Graphs from files and objects, with their nodes numbered as agents."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.errors import InputError, listed, nearest
from .._core.notes import collecting, inform, warn
from .cells import loosely
from .edge_lists import Listing, read_edge_list
from .matrices import is_matrix_file, matrix_in_file, matrix_in_object
from .source import extension, read_bytes, read_text, reading

_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


class Graph(NamedTuple):
    agents: int
    edges: Integers  # sorted, each once and with no self loop: i < j, or sender and receiver
    names: tuple[str, ...] | None


def read_graphs(
    given: Sequence[Any],
    agents: int | None,
    *,
    directed: bool = False,
    sites: Sequence[str] | None = None,
    source: str = "the graph",
) -> list[Graph]:
    """Paths, networkx graphs or adjacency matrices, over the agents that any of them holds.

    Named nodes take the order of `sites`. `source` stands for an object in messages.
    """
    listings = [_listing(item, source, sites, alone=len(given) == 1) for item in given]
    if listings[0].counts_line:
        listings = [_with_counts_settled(listings[0], agents, sites)]
    order, named = _agents(listings, agents, sites)
    places = {node: agent for agent, node in enumerate(order)}
    graphs = []
    for listing in listings:
        pairs = np.array([places[node] for node in listing.nodes], np.int64)[listing.pairs]
        edges = _edges(listing, pairs, order, directed)
        if listing.weighted:
            note = "its weights are not those of W: they only say which edges exist."
            warn("graph-weights-ignored", f"{listing.source}: {note}")
        if listing.says_directed and not directed and len(_one_way(pairs, len(order))):
            note = "it says that its edges go one way, but each is used both ways."
            warn("graph-direction-ignored", f"{listing.source}: {note}")
        graphs.append(Graph(len(order), edges, tuple(order) if named else None))
    return graphs


def _listing(item: Any, source: str, sites: Sequence[str] | None, *, alone: bool) -> Listing:
    if hasattr(item, "is_directed"):
        return Listing.of_networkx(source, item, _node_names(source, item, sites, labelled=False))
    if not isinstance(item, str | Path):
        return Listing.of_matrix(source, *matrix_in_object(item, source))
    path = Path(item)
    if extension(path) in (".gml", ".graphml"):
        graph = _read_networkx(path)
        names = _node_names(str(path), graph, sites, labelled=True)
        return Listing.of_networkx(str(path), graph, names)
    if is_matrix_file(path):
        return Listing.of_matrix(str(path), *matrix_in_file(path, pattern=True))
    return read_edge_list(path, sites, alone=alone)


def _read_networkx(path: Path) -> Any:
    import networkx as nx

    if extension(path) == ".graphml":
        with reading(path, "a GraphML file", nx.NetworkXException, AttributeError):
            return nx.read_graphml(io.BytesIO(read_bytes(path)))
    # Published maps repeat edges without declaring it, which networkx would refuse.
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", read_text(path), count=1)
    with reading(path, "a GML file", nx.NetworkXException, AttributeError):
        return nx.parse_gml(text, label=None)


def _node_names(source: str, graph: Any, sites: Sequence[str] | None, labelled: bool) -> list[str]:
    """In a file the labels come before the ids, which the program that wrote it made up."""
    ids = [list(graph)]
    labels = [[name for _, name in graph.nodes(data=key)] for key in ("label", "name")]
    usable = [
        names
        for nodes in (labels + ids if labelled else ids + labels)
        if None not in nodes and len({*(names := list(map(str, nodes)))}) == len(graph) > 0
    ]
    if not usable:
        fact = f"{source} has no nodes, or two with one name."
        raise InputError(fact, "Give each agent its own.", code="graph-agents")
    return next((names for names in usable if set(names) <= set(sites or ())), usable[0])


def _with_counts_settled(
    listing: Listing, agents: int | None, sites: Sequence[str] | None
) -> Listing:
    """A first line that could be counts is an edge, unless that leaves the agents misnumbered."""
    where = f"{listing.source}, line {listing.counts_line}"
    try:
        with collecting(hold=True):
            _agents([listing], agents, sites)
    except InputError:
        inform("counts-skipped", f"{where}: this is read as the counts of agents and edges.")
        used, pairs = np.unique(listing.pairs[1:].ravel(), return_inverse=True)
        nodes = [listing.nodes[node] for node in used]
        return replace(listing, nodes=nodes, pairs=pairs.reshape(-1, 2))
    note = f"{where}: this is read as an edge, but looks like the counts of agents and edges."
    warn("row-doubtful", f"{note} If it is, delete the line.")
    return listing


def _agents(
    listings: list[Listing], agents: int | None, sites: Sequence[str] | None
) -> tuple[list[str], bool]:
    """The nodes in the agents' order, and whether they are names."""
    source = listings[0].source
    if len(listings) > 1:
        source += f" with {len(listings) - 1} more"
    nodes = {node for listing in listings for node in listing.nodes}
    if sites and nodes == set(sites):
        return list(sites), True
    if all(map(_NUMBER.fullmatch, nodes)):
        numbers = sorted(map(int, nodes))
        absent = next((n for n, m in enumerate(numbers, min(numbers[0], 1)) if n != m), None)
        if absent is None:
            span = f"numbered {numbers[0]} to {numbers[-1]}"
            _require_count(source, len(numbers), span, len(sites) if sites else agents)
            return list(map(str, numbers)), False
        # In an edge list, a number that is left out is more likely a slip than a name.
        if listings[0].directed is None and nodes.isdisjoint(sites or ()):
            fact = f"{source}: agent {absent} is in no edge, so the graph is not connected."
            remedy = "Number the agents from 0 or 1 without gaps."
            raise InputError(fact, remedy, code="graph-agents")
    if sites and (strangers := sorted(nodes - set(sites))):
        fact = f"{source}: the node {strangers[0]!r} is no site."
        raise InputError(fact, nearest(strangers[0], sites), code="graph-agents")
    if sites:
        fact = f"{source}: the site {next(x for x in sites if x not in nodes)!r} is in no edge."
        raise InputError(fact, "Link it to another site.", code="graph-agents")
    order = sorted(nodes, key=_natural)
    spellings: dict[str, str] = {}
    for node in order:
        if (first := spellings.setdefault(loosely(node), node)) != node:
            note = f"{first!r} and {node!r} are two agents. If they are one, spell it one way."
            warn("node-doubtful", f"{source}: {note}")
            break
    _require_count(source, len(order), f"named {order[0]} to {order[-1]}", agents)
    note = f"{source}: agents are numbered in the order of their names: {listed(order)}."
    inform("agents-ordered", note)
    return order, True


def _natural(name: str) -> tuple[str, str]:
    """So that site2 comes before site10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()), name


def _require_count(source: str, count: int, span: str, agents: int | None) -> None:
    if agents not in (None, count):
        fact = f"{source} has {count} agents, {span}, but the run has {agents}."
        raise InputError(fact, "List the edges of every agent.", code="graph-size")


def _one_way(pairs: Integers, agents: int) -> Integers:
    return pairs[~np.isin(pairs @ [1, agents], pairs @ [agents, 1])]


def _edges(listing: Listing, pairs: Integers, order: list[str], directed: bool) -> Integers:
    agents, pairs = len(order), pairs[pairs[:, 0] != pairs[:, 1]]
    if listing.directed and not directed and len(arrows := _one_way(pairs, agents)):
        sender, receiver = (order[agent] for agent in arrows[0])
        fact = f"{listing.source} is directed: {sender} sends to {receiver}, but not the reverse."
        raise InputError(fact, "List each edge both ways.", code="graph-directed")
    there, back = pairs @ [agents, 1], pairs @ [1, agents]
    if not directed:
        codes = np.minimum(there, back)
    else:
        codes = np.append(there, back) if listing.directed is False else there
    return np.column_stack(np.divmod(np.unique(codes), agents))
