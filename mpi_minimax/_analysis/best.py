"""Keeping only the best value of some keys, judged without the test set."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from .._errors import InputError
from .metrics import Target, require_metric, rises
from .settings import METHOD, PARTS, STEP, Setting, find_key


class Criterion(NamedTuple):
    """The least cost to reach the target, if there is one, and then the best final value."""

    metric: str
    rises: bool
    target: Target | None
    cost: str

    @classmethod
    def settle(
        cls, shown: str, by: str | None, target: Target | None, cost: str, metrics: Collection[str]
    ) -> Self:
        aim = target.metric if target else shown
        metric = by or _on_validation(aim)
        if not by and metric not in metrics:
            raise InputError(
                f"--best will not choose on the test set, and these runs have no {metric}. Run "
                f"them with data.validation, or add --by stationarity (or --by {aim} if you mean "
                "it)."
            )
        require_metric("--by", metric, metrics)
        if target and metric in (aim, _on_validation(aim)):
            return cls(metric, target.above, target._replace(metric=metric), cost)
        if (direction := rises(metric)) is None:
            raise InputError(
                f"--best cannot tell whether more {metric} is better. Name another metric with "
                f"--by, or give a --target such as '{metric}>=1'."
            )
        return cls(metric, direction, None, cost)

    def __str__(self) -> str:
        if self.target:
            return f"the mean {self.cost} to reach {self.metric} {self.target.value:g}"
        return f"the mean final {self.metric}"

    def choose(self, rivals: Sequence[Setting]) -> Setting:
        """One that failed, or lacks seeds or rounds, wins only against its like."""
        most = max(len(rival.runs) for rival in rivals)

        def rank(rival: Setting) -> list[float]:
            cost = rival.cost_to(self.target, self.cost).mean() if self.target else 0
            final = rival.final(self.metric).mean() * (-1 if self.rises else 1)
            faults = rival.failures / len(rival.runs), rival.count("finished") < most
            return [*faults, *(math.inf if math.isnan(mean) else mean for mean in (cost, final))]

        return min(rivals, key=rank)


def tuned_keys(names: Sequence[str], keys: Sequence[str]) -> list[str]:
    """`algorithm` stands for all its keys but the method, and `step` for both steps."""
    tuned = []
    for name in names:
        if name == "algorithm":
            own = (key for key in keys if key.startswith("algorithm."))
            tuned += [key for key in own if key not in (METHOD, *PARTS)]
        elif name in ("step", STEP):
            tuned += [key for key in keys if key.startswith(STEP)]
        elif (key := find_key("--best", name, keys, ["algorithm"])) in (METHOD, *PARTS):
            raise InputError(f"--best chooses within each method, so it cannot take {name}.")
        else:
            tuned.append(key)
    return tuned


def edges(best: Setting, rivals: Sequence[Setting], tuned: Sequence[str]) -> Iterator[str]:
    """Where the best lies at an end of the values tried, so that a better one may lie beyond."""
    for key in tuned:
        values = (rival.values.get(key) for rival in rivals)
        tried = sorted({value for value in values if isinstance(value, int | float)})
        if len(tried) > 2 and (value := best.values.get(key)) in (tried[0], tried[-1]):
            yield f"the {'smallest' if value == tried[0] else 'largest'} {key} tried"


def _on_validation(metric: str) -> str:
    return metric.replace("test_", "validation_", 1) if metric.startswith("test_") else metric
