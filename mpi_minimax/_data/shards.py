"""The labelled rows that one rank holds, and what a problem is given of the data."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from .._core.arrays import Array, Floats, Integers, offsets
from .._core.limits import require_memory
from .._io.rows import Rows
from .._parallel.world import World
from .gate import Gate

MORE_NODES = "Run on more nodes, which share the rows, or ask for more memory."
_BESIDE_A_ROW = 16  # bytes of its label and its number
SPLITTING_A_ROW = 32  # bytes on rank 0, as the benchmark `large` measures them


def require_room_for(
    title: str, rows: float, row_bytes: float, gate: Gate, held: int = 0, splits: bool = False
) -> None:
    """Before about that many rows are made, to be shared evenly among the gate's ranks.

    They replace what is `held` here. Only what cannot be spared counts, so nothing is refused that
    could fit. A rank that `splits` them needs a little for each of them too.
    """
    share = rows * (row_bytes + _BESIDE_A_ROW) / gate.ranks
    what = f"{title} has about {float(f'{rows:.2g}'):,.0f} rows, of which those held here"
    on_node = [share] * min(gate.ranks, gate.ranks_on_node)
    on_node[0] += splits * SPLITTING_A_ROW * rows
    require_memory(on_node[0] - held, what, MORE_NODES, on_node=on_node)


class Shards(Struct, frozen=True, dict=True):
    """Rows of a block of agents, agent after agent."""

    rows: Rows
    labels: Floats
    counts: Integers  # of each agent's rows
    origins: Integers  # each row's number in its file, from 0

    @classmethod
    def join(cls, parts: Sequence["Shards"], consume: bool = False) -> Self:
        return cls(
            Rows.stack([part.rows for part in parts], consume),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.origins for part in parts]),
        )

    @cached_property
    def first_row(self) -> Integers:
        return offsets(self.counts)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + _BESIDE_A_ROW * len(self.labels)

    def sum_by_agent(self, values: Array) -> Floats:
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        return np.bincount(owners, values, len(self.counts)).astype(np.float64)

    def of_agent(self, index: int) -> tuple[Rows, Floats]:
        """Views."""
        first, stop = self.first_row[index : index + 2]
        return self.rows.between(first, stop), self.labels[first:stop]

    def of_agents(self, agents: range) -> "Shards":
        """Views."""
        first, stop = self.first_row[[agents.start, agents.stop]]
        own, counts = slice(first, stop), self.counts[agents.start : agents.stop]
        return Shards(self.rows.between(first, stop), self.labels[own], counts, self.origins[own])

    def spread(self, agents: int) -> Self:
        """The same rows, shared evenly."""
        return replace(self, counts=np.diff(np.arange(agents + 1) * len(self.labels) // agents))


class Data(Struct, frozen=True):
    """What a rank has of a run's data, once it is loaded."""

    train: Shards
    held_out: dict[str, Shards]
    classifies: bool  # into two classes, as ±1
    rows: Integers  # of every agent, on every rank
    positives: Array  # estimates, beside noisy moments
    record: dict[str, Any]  # what the result keeps; complete on rank 0 only
    prepared: bool = False
    ridge: float = 0.0  # that the prepared features call for, relative to the loss's curvature
    target_scale: float = 1.0  # what real targets were divided by
    own_held_out: tuple[str, ...] = ()  # the sets in which each agent has its own site's rows
    classes: tuple[Any, ...] | None = None  # their labels, if the targets are their numbers
    shape: tuple[int, ...] | None = None  # of a row that was flattened, such as an image
    gate: Gate = field(default_factory=lambda: Gate(World()))  # for all that derives from the rows
    # Each class's shares, sums and products at this rank's agents, where `train` has only counts.
    noisy_moments: tuple[Floats, Floats, Floats] | None = None
