"""Graphs. A topology is a part whose `pairs` lists edges; repeats and loops do no harm."""

import math
from typing import ClassVar

import numpy as np

from .._core.arrays import Integers
from .._core.errors import InputError
from .._core.keys import Count, Fraction, Part, Registry


class Topology(Part, frozen=True):
    # A random graph is drawn again until it is connected. This is the remedy if it never is.
    if_disconnected: ClassVar[str | None] = None

    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        """(edges, 2)."""
        raise NotImplementedError

    def arrows(self, agents: int, random: np.random.RandomState) -> Integers:
        """The directed form, as (sender, receiver)."""
        return self.pairs(agents, random)

    def mean_degree(self, agents: int) -> float:
        """Roughly, so that a graph too large to build is refused first."""
        return 4


TOPOLOGIES = Registry[Topology]()


def hops(agents: int, *distances: int) -> Integers:
    each = np.arange(agents)
    return np.vstack([np.column_stack([each, (each + hop) % agents]) for hop in distances])


@TOPOLOGIES.register("ring")
class Ring(Topology, frozen=True):
    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        return hops(agents, 1)


@TOPOLOGIES.register("line")
class Line(Topology, frozen=True):
    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        return hops(agents, 1)[:-1]


@TOPOLOGIES.register("star")
class Star(Topology, frozen=True):
    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        return np.column_stack([np.zeros(agents, np.int64), np.arange(agents)])


@TOPOLOGIES.register("complete")
class Complete(Topology, frozen=True):
    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        return np.column_stack(np.triu_indices(agents, 1))

    def arrows(self, agents: int, random: np.random.RandomState) -> Integers:
        return hops(agents, *range(1, agents))

    def mean_degree(self, agents: int) -> float:
        return agents - 1


@TOPOLOGIES.register("grid")
class Grid(Topology, frozen=True):
    """Agents fill the lattice row by row. By default it is as square as their number allows."""

    rows: Count | None = None

    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        divisors = (rows for rows in range(math.isqrt(agents), 0, -1) if agents % rows == 0)
        rows = self.rows or next(divisors)
        if agents % rows:
            fact = f"network.rows must divide the {agents} agents, and {rows} does not."
            raise InputError(fact, code="key-conflict")
        lattice = np.arange(agents).reshape(rows, -1)
        return np.vstack([self._along(lattice), self._along(lattice.T)])

    def _along(self, lattice: Integers) -> Integers:
        return np.column_stack([lattice[:-1].ravel(), lattice[1:].ravel()])


@TOPOLOGIES.register("torus")
class Torus(Grid, frozen=True):
    def _along(self, lattice: Integers) -> Integers:
        return super()._along(np.vstack([lattice, lattice[:1]]))


@TOPOLOGIES.register("exponential")
class Exponential(Topology, frozen=True):
    """Each agent is joined to those 1, 2, 4, ... places away, on either side."""

    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        return hops(agents, *(2**power for power in range((agents - 1).bit_length())))

    def mean_degree(self, agents: int) -> float:
        return 2 * math.log2(agents)


@TOPOLOGIES.register("random-regular")
class RandomRegular(Topology, frozen=True):
    if_disconnected = "Raise network.degree."
    degree: Count = 4

    def pairs(self, agents: int, random: np.random.RandomState) -> Integers:
        import networkx

        if self.degree >= agents or self.degree * agents % 2:
            raise InputError(
                f"no graph gives each of {agents} agents {self.degree} neighbours.",
                "network.degree must be below the number of agents, and one of the two must be "
                "even.",
                code="key-conflict",
            )
        # Pairing edges at random stalls on dense graphs, so those are drawn by their complement.
        drawn = min(self.degree, agents - 1 - self.degree)
        graph = networkx.random_regular_graph(drawn, agents, seed=int(random.randint(2**31)))
        if drawn != self.degree:
            graph = networkx.complement(graph)
        return np.array(graph.edges, np.int64).reshape(-1, 2)

    def arrows(self, agents: int, random: np.random.RandomState) -> Integers:
        """Agents stand round a circle at random, and all send the same random distances."""
        if self.degree >= agents:
            fact = f"network.degree must be below the number of agents, {agents}."
            raise InputError(fact, code="key-conflict")
        distances = 1 + random.choice(agents - 1, self.degree, replace=False)
        return random.permutation(agents)[hops(agents, *distances)]

    def mean_degree(self, agents: int) -> float:
        return min(self.degree, agents)


@TOPOLOGIES.register("erdos-renyi")
class ErdosRenyi(Topology, frozen=True):
    if_disconnected = "Raise network.edge_probability, to above ln(agents) / agents."
    edge_probability: Fraction = 0.5

    def arrows(self, agents: int, random: np.random.RandomState) -> Integers:
        return self.pairs(agents, random, directed=True)

    def pairs(self, agents: int, random: np.random.RandomState, directed: bool = False) -> Integers:
        import networkx

        seed = int(random.randint(2**31))
        graph = networkx.fast_gnp_random_graph(agents, self.edge_probability, seed, directed)
        return np.array(graph.edges, np.int64).reshape(-1, 2)

    def mean_degree(self, agents: int) -> float:
        return self.edge_probability * (agents - 1)
