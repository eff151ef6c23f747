"""The gradient estimators that a spec can name: their rules, their keys and their `auto` values."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from .._core.arrays import Floats, offsets
from .._core.keys import AutoCount, AutoFraction, AutoProbability, BatchSize, Fraction, Registry
from .._kernels.zerosarah import ZeroSarahUpdate
from .estimator import BATCH_KEYS, DataSize, Estimator, Oracle
from .state import State

ESTIMATORS = Registry[Estimator]()


class Grace(Estimator, frozen=True):
    """DAMA's estimator, with every key settled."""

    state = ("g", "previous_z")

    first_batch: int | str
    refresh_batch: int | str
    beta: float = 0.0
    refresh_probability: float = 0.0
    refresh_every: int = 0
    participation: float = 1.0

    def estimate(self, s: State, z: Floats, oracle: Oracle) -> Floats:
        first = oracle.calls == 0
        if first or self._refreshes(oracle):  # g ← G(z; S), Eq. 48
            s.g.fill(0)
            oracle.add_gradient(
                s.g, z, oracle.draw(self.first_batch if first else self.refresh_batch)
            )
        else:  # g ← (1 − β)(g − G(z₋; S)) + G(z; S), Eq. 49
            batch, weight = oracle.draw(), self._weight(oracle)
            if self.beta == 1:
                s.g.fill(0)
            else:
                oracle.add_gradient(s.g, s.previous_z, batch, -weight)
                if self.beta:
                    s.g *= 1 - self.beta
            oracle.add_gradient(s.g, z, batch, weight)
        s.previous_z[:] = z
        return s.g

    def forgetting(self) -> float:
        p = 1 / self.refresh_every if self.refresh_every else self.refresh_probability
        return p + self.beta - p * self.beta

    def _refreshes(self, oracle: Oracle) -> bool:
        if self.refresh_every:
            return oracle.calls % self.refresh_every == 0
        return oracle.coin() < self.refresh_probability

    def _weight(self, oracle: Oracle) -> float | Floats:
        """1/q for an agent whose own coin lets it take part, and 0 for the others."""
        q = self.participation
        return 1.0 if q == 1 else (oracle.random.random() < q) / q


@ESTIMATORS.register("zerosarah")
class ZeroSarah(Estimator, frozen=True):
    """DSGDA's estimator. Its equations are in the kernel of the same name."""

    state = ("g", "previous_z", "table_mean")
    state_by_sample = ("table",)
    options_that_are_batches = BATCH_KEYS
    errors_average_over_agents = False
    _is_in_place = True

    first_batch: BatchSize = "auto"
    rho: AutoFraction = "auto"

    def forgetting(self) -> float:
        return float(self.rho)

    def automatic_options(self, size: DataSize) -> dict[str, Any]:
        return {"first_batch": self.batch, "rho": size.drawn(self.batch) / (2 * size.rows)}

    def bind_in_place(self, s: State, z: Floats, oracle: Oracle) -> Callable[[], object]:
        assert oracle.rows is not None
        first_rows, rho = offsets(oracle.rows), float(self.rho)
        visit = ZeroSarahUpdate(
            oracle.loss, first_rows, z, s.previous_z, s.g, s.table, s.table_mean
        )

        batch = oracle.draw()  # and drawn again in place, which saves a lookup in every round

        def update() -> None:
            if oracle.calls:
                batch.draw(oracle.calls)
                visit(batch, rho)
            else:
                visit(oracle.draw(self.first_batch), 1.0)

        return update


class GraceFamily(Estimator, frozen=True):
    """Each member has some of GRACE's keys, and fixes the rest."""

    state: ClassVar[tuple[str, ...]] = Grace.state
    options_that_are_batches = BATCH_KEYS
    _is_in_place = True
    _fixed: ClassVar[dict[str, float]] = {}

    def grace(self) -> Grace:
        keys: dict[str, Any] = dict.fromkeys(BATCH_KEYS, self.batch) | self._fixed
        return Grace(**keys | self.settings())

    def forgetting(self) -> float:
        return self.grace().forgetting()

    def bind_in_place(self, s: State, z: Floats, oracle: Oracle) -> Callable[[], object]:
        return partial(self.grace().estimate, s, z, oracle)

    def automatic_options(self, size: DataSize) -> dict[str, Any]:
        large = self.settings().get("refresh_batch", "auto")
        large = size.everything if large == "auto" else large
        # A refresh this often costs as much as the rounds between refreshes.
        share = min(1.0, size.drawn(self.batch) / size.drawn(large))
        return {
            "first_batch": large,
            "refresh_batch": large,
            "refresh_probability": share,
            "refresh_every": size.root,
            "beta": min(share, 0.5),
        }


@ESTIMATORS.register("grace")
class FullGrace(GraceFamily, frozen=True):
    first_batch: BatchSize = "auto"
    refresh_batch: BatchSize = "auto"
    refresh_probability: AutoProbability = "auto"
    beta: AutoProbability = "auto"


@ESTIMATORS.register("storm")
class Storm(GraceFamily, frozen=True):
    first_batch: BatchSize = "auto"
    beta: AutoFraction = "auto"


@ESTIMATORS.register("page")
class Page(GraceFamily, frozen=True):
    first_batch: BatchSize = "auto"
    refresh_batch: BatchSize = "auto"
    refresh_probability: AutoFraction = "auto"


@ESTIMATORS.register("loopless-sarah")
class LooplessSarah(Page, frozen=True):
    batch_when_auto = 1


@ESTIMATORS.register("partial-page")
class PartialPage(Page, frozen=True):
    """DREAM's: between refreshes, an agent updates its estimate only with this probability."""

    participation: Fraction = 1.0


@ESTIMATORS.register("spider")
class Spider(GraceFamily, frozen=True):
    first_batch: BatchSize = "auto"
    refresh_batch: BatchSize = "auto"
    refresh_every: AutoCount = "auto"


@ESTIMATORS.register("sgd")
class Sgd(GraceFamily, frozen=True):
    """GRACE with β = 1, which remembers nothing."""

    state: ClassVar[tuple[str, ...]] = ()
    _fixed: ClassVar[dict[str, float]] = {"beta": 1.0}
    _is_by_column = True

    def bind_in_place(self, s: State, z: Floats, oracle: Oracle) -> Callable[[], object]:
        def update() -> None:
            s.g.fill(0)
            oracle.add_gradient(s.g, z, oracle.draw())

        return update
