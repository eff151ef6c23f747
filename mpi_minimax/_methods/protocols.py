"""All that an engine needs of a problem and of links."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from .._core.arrays import Floats, Integers
from .._kernels.loss import Loss
from .._kernels.sampling import Batch
from .._network.links import Message, Route


class AgentBlock(Protocol):
    """The agents on this rank, and the seed that keys their draws."""

    @property
    def agents(self) -> range: ...
    @property
    def seed(self) -> int: ...


class EngineProblem(Protocol):
    """The losses of one rank's agents, as functions of z = (x, y)."""

    dim: int
    dim_x: int
    start: Floats
    bound: float  # past which an iterate has diverged
    rows: Integers | None  # of each agent; None for a stream
    loss: Loss

    @property
    def setting(self) -> AgentBlock: ...
    @property
    def constrained(self) -> bool: ...

    def batch(self, size: int | None) -> Batch:
        """A sampler of that many rows for each agent, or of all."""

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        """A call that sets `out` to the estimate plus any terms that are known exactly."""

    def project(self, z: Floats, step: Floats) -> Floats:
        """P of each row, for signed steps of shape (dim,) or z's. Leaves `z` as it is."""


class EngineLinks(Protocol):
    """One rank's end of the network."""

    def route(self, messages: Sequence[Message]) -> Route:
        """What mixes those messages together. All ranks ask for it in the same order."""


def by_column(problem: EngineProblem, steps: float | Floats) -> Floats:
    """A signed step for each column, from one for x and one for y."""
    return np.repeat(np.full(2, steps, float), [problem.dim_x, problem.dim - problem.dim_x])
