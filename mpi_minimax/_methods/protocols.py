"""All that an engine needs of a problem and of links."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from .._core.arrays import Floats, Integers, Precision, placed_zeros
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
    dtype: Precision  # of all that an engine holds
    start: Floats
    bound: float  # past which an iterate has diverged
    rows: Integers | None  # of each agent; None for a stream
    loss: Loss
    layers: tuple[slice, ...]  # as on `Run`
    tied: tuple[slice, ...]

    @property
    def setting(self) -> AgentBlock: ...
    @property
    def constrained(self) -> bool: ...
    @property
    def has_exact_terms(self) -> bool:
        """Whether `completion` does more than copy."""

    def batch(self, size: int | None) -> Batch:
        """A sampler of that many rows for each agent, or of all."""

    def needing_only(self, columns: slice) -> AbstractContextManager[None]:
        """Around gradients of which only x's or y's columns are used. The rest may be skipped."""

    def completion(self, out: Floats, estimate: Floats, z: Floats) -> Callable[[], object]:
        """A call that sets `out` to the estimate plus any terms that are known exactly."""

    def project_in_place(self, z: Floats, step: Floats | tuple[float, float]) -> None:
        """P of each row, for signed steps: one for x and one for y, or one for each column."""


class EngineLinks(Protocol):
    """One rank's end of the network."""

    def route(self, messages: Sequence[Message]) -> Route:
        """What mixes those messages together. All ranks ask for it in the same order."""


def agent_rows(problem: EngineProblem, width: int | None = None) -> Floats:
    """Zeros with a row for each agent here, and by default the columns of z."""
    agents, width = problem.setting.agents, width or problem.dim
    return placed_zeros((len(agents), width), problem.dtype, agents.start * width)
