"""The gradient estimators that a spec can name: their rules, their keys and their `auto` values."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._core.arrays import Floats, offsets
from .._core.keys import AutoCount, AutoFraction, AutoProbability, BatchSize, Fraction, Registry
from .._kernels.zerosarah import ZeroSarahUpdate
from .estimator import BATCH_KEYS, Bound, Estimator, Oracle, Supply
from .state import State, holding


class Grace(Estimator, frozen=True):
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

    def _bind(self, oracle: Oracle, z: Floats) -> Bound:
        # It works in place, so nothing needs checking or copying after a call.
        homes = self._zeros(*z.shape)
        return Bound(partial(self.estimate, holding(homes), z, oracle), homes["g"], homes)


ESTIMATORS = Registry[Estimator]()


@ESTIMATORS.register("zerosarah")
class ZeroSarah(Estimator, frozen=True):
    """DSGDA's estimator. Its equations are in the kernel of the same name."""

    state = ("g", "previous_z", "table_mean")
    _needs_rows = True
    _errors_average = False

    first_batch: BatchSize = "auto"
    rho: AutoFraction = "auto"

    def forgetting(self) -> float:
        return float(self.rho)

    def _automatic(self, supply: Supply) -> dict[str, Any]:
        return {"first_batch": self.batch, "rho": supply.drawn(self.batch) / (2 * supply.rows)}

    def _table_size(self, rows: int, compact_dim: int) -> int:
        return rows * compact_dim

    def _bind(self, oracle: Oracle, z: Floats) -> Bound:
        rows, loss, rho = oracle._problem.rows, oracle._problem.loss, float(self.rho)
        assert rows is not None
        s = self._zeros(*z.shape) | {"table": np.zeros((rows.sum(), loss.compact_dim))}
        visit = ZeroSarahUpdate(
            loss, offsets(rows), z, s["previous_z"], s["g"], s["table"], s["table_mean"]
        )
        batch = oracle._new_batch(self.batch, 0)

        def update() -> None:
            if oracle.calls:
                batch.draw(oracle.calls)
                visit(batch, rho)
            else:
                visit(oracle.draw(self.first_batch), 1.0)

        return Bound(update, s["g"], s)


class GraceFamily(Estimator, frozen=True):
    """Each member has some of GRACE's keys, and fixes the rest."""

    state = Grace.state
    _fixed: ClassVar[dict[str, float]] = {}

    def grace(self) -> Grace:
        keys: dict[str, Any] = dict.fromkeys(BATCH_KEYS, self.batch) | self._fixed
        return Grace(**keys | self.settings())

    def forgetting(self) -> float:
        return self.grace().forgetting()

    def _bind(self, oracle: Oracle, z: Floats) -> Bound:
        return self.grace()._bind(oracle, z)

    def _automatic(self, supply: Supply) -> dict[str, Any]:
        large = self.settings().get("refresh_batch", "auto")
        large = supply.everything if large == "auto" else large
        # A refresh this often costs as much as the rounds between refreshes.
        share = min(1.0, supply.drawn(self.batch) / supply.drawn(large))
        return {
            "first_batch": large,
            "refresh_batch": large,
            "refresh_probability": share,
            "refresh_every": supply.root,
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
    def _usual_batch(self, supply: Supply) -> int:
        return 1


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
    _fixed: ClassVar[dict[str, float]] = {"beta": 1.0}
