"""What `resolve` gives, and a session or a trial runs."""

from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import Integers
from .._core.notes import Note
from .._data.shards import Data
from .._methods.algorithm import Algorithm
from .._methods.rehearsal import RoundTraffic, traffic
from .._network.exchange import Neighbourhood
from .._network.links import Conditions
from .._network.matrix import MixingMatrix
from .._network.spec import Compression
from .._parallel.world import World
from .._problems import Problem
from .._tuning.tune import Tuned, tune
from .spec import Spec


class Resolved(Struct, frozen=True, dict=True):
    """One rank's view of a run that is ready to start. Any number of sessions may run it."""

    given: Spec
    spec: Spec  # with no `auto` left
    world: World
    data: Data | None
    problem: Problem
    agents: int
    directed_edges: int
    around: Neighbourhood  # of this rank's agents
    matrix: MixingMatrix | None  # on rank 0 only
    tuned: Tuned
    notes: tuple[Note, ...]  # that resolving gave
    data_warnings: tuple[str, ...]  # the texts of those that doubt the data or the problem
    seconds: Mapping[str, float]  # that this rank took to come so far, by phase

    @property
    def algorithm(self) -> Algorithm:
        return self.spec.algorithm

    @property
    def conditions(self) -> Conditions:
        return self.tuned.conditions

    @property
    def rows(self) -> Integers | None:
        """Of every agent, or None for a stream."""
        return self.tuned.rows

    @property
    def dim(self) -> int:
        return self.problem.dim

    @cached_property
    def traffic(self) -> RoundTraffic:
        return traffic(self.algorithm.rule, self.problem)

    def with_steps(self, step_x: float, step_y: float) -> "Resolved":
        """The same run at other steps, with nothing loaded again."""
        return self._with(self.tuned.with_steps(step_x, step_y, self.problem.dim_x))

    def retuned(self, algorithm: Algorithm, compression: Compression | None) -> "Resolved":
        """The same run with these keys, which may be `auto`. All ranks call it together."""
        network = replace(self.spec.network, compression=compression)
        spec = replace(self.spec, algorithm=algorithm, network=network)
        return self._with(tune(spec, self.problem, self.matrix))

    def _with(self, tuned: Tuned) -> "Resolved":
        network = replace(self.spec.network, compression=tuned.conditions.spec.compression)
        spec = replace(self.spec, algorithm=tuned.algorithm, network=network)
        return replace(self, spec=spec, tuned=tuned)
