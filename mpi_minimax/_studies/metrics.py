"""What is known about metrics, and one run's measurements as far as a budget allows.

It goes by the words of a name, so a user's own `worst_loss` is understood too.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .._core import costs
from .._core.arrays import Array, Floats
from .._core.documents import DATA_KEYS, flatten, parse_yaml
from .._core.errors import InputError, nearest
from .._results.reader import Result, load
from .._results.record import metric_columns
from .._results.remarks import blew_up

COSTS = ("rounds", *costs.COSTS)
_HEADLINES = (
    "test_auc",
    "within_site_test_auc",
    "test_accuracy",
    "test_mse",
    "validation_auc",
    "within_site_validation_auc",
    "validation_accuracy",
    "validation_mse",
    "duality_gap",
    "stationarity",
    "worst_loss",
    "worst_accuracy",
)
_AT_END = ("test_auc", "validation_auc")
_VANISHING = ("stationarity", "primal_stationarity", "distance", "consensus_error", "duality_gap")
_TITLES = {
    "samples": "samples per agent",
    "bytes": "bytes sent",
    "link_seconds": "seconds on the link",
}
FAILED = ("diverged", "unstable")
SHORT = "short of the budget"

_ROWS_AT_ONCE = 2**14
_KEYS = {key.partition(".")[2]: key for key in (*DATA_KEYS, "problem.factory")}


def headlines(available: Collection[str]) -> list[str]:
    """The metrics that say how good an answer is, the most telling first."""
    return [name for name in _HEADLINES if name in available] or ["consensus_error"]


def vanishes(metric: str) -> bool:
    """Whether it falls towards zero, and so belongs on a log axis."""
    return metric.startswith(_VANISHING)


def rises(metric: str) -> bool | None:
    """Whether more is better. None where that is not known, as for a saddle's value."""
    last = metric.rpartition("_")[2]
    if last in ("auc", "accuracy"):
        return True
    falls = vanishes(metric) or last in ("mse", "loss") or metric in (*COSTS, "primal_value")
    return False if falls else None


def on_test_rows(metric: str) -> bool:
    return "test" in metric.split("_")


def on_validation(metric: str) -> str:
    """The same measure on the validation rows, if it is one of the test rows."""
    return "_".join("validation" if word == "test" else word for word in metric.split("_"))


def title(name: str) -> str:
    name = re.sub("^within_site_", "within-site_", name)
    words = re.sub("^worst_", "worst agent's_", name.rpartition(".")[2]).split("_")
    return _TITLES.get(name) or " ".join(w.upper() if w in ("auc", "mse") else w for w in words)


def require_metric(option: str, name: str, available: Collection[str]) -> None:
    if name not in available:
        hint = "It needs network.link." if name == "link_seconds" else nearest(name, available)
        if f"within_site_{name}" in available:
            hint = f"Under privacy it is taken only at a run's end. Use within_site_{name}."
        raise InputError(f"{option}: not every run has {name}.", hint, code="metric-missing")


class Measure(NamedTuple):
    """A metric to choose by, and whether more of it is better."""

    metric: str
    rises: bool

    @classmethod
    def parse(cls, option: str, text: str, available: Collection[str]) -> Self:
        """A metric, or `max:METRIC` or `min:METRIC`."""
        side, metric = text.split(":", 1) if text.startswith(("max:", "min:")) else ("", text)
        require_metric(option, metric, available)
        if (direction := side == "max" if side else rises(metric)) is None:
            raise InputError(
                f"cannot tell whether more {metric} is better.",
                f"Say so with {option} max:{metric} or {option} min:{metric}.",
                code="option-value",
            )
        return cls(metric, direction)

    def __str__(self) -> str:
        return f"the {'greatest' if self.rises else 'least'} mean final {self.metric}"

    def badness(self, values: Floats) -> float:
        """The mean, signed so that less is better. A missing value is worst of all."""
        mean = float(values.mean())
        if math.isnan(mean):
            return math.inf
        return -mean if self.rises else mean


class Budget(NamedTuple):
    cost: str
    amount: float
    must_be_spent: bool = True  # whether a run that ends before it has no value

    @classmethod
    def parse(cls, option: str, text: str) -> Self:
        cost, side, amount = _equation(text)
        if side or not 0 < amount < math.inf:
            raise InputError(
                f"{option} takes COST=N with N above 0, as in samples=1e5, not {text!r}.",
                code="option-value",
            )
        if (cost := "rounds" if cost == "round" else cost) not in COSTS:
            raise InputError(
                f"{option}: {cost} is not a cost.", nearest(cost, COSTS), code="option-value"
            )
        return cls(cost, amount)

    def __str__(self) -> str:
        return f"{self.cost}={self.amount:.12g}"


class Target(NamedTuple):
    metric: str
    value: float
    above: bool

    @classmethod
    def parse(cls, text: str, available: Collection[str]) -> Self:
        metric, side, value = _equation(text)
        if not math.isfinite(value):
            raise InputError(
                f"--target takes METRIC=VALUE, as in test_auc=0.89, not {text!r}.",
                code="option-value",
            )
        require_metric("--target", metric, available)
        if metric in COSTS and side != ">":
            raise InputError(
                f"--target is a quality to reach, and {metric} is a cost.",
                f"For the values at that budget, use --at {metric}={value:.12g}.",
                code="option-value",
            )
        if (above := side == ">" if side else rises(metric)) is None:
            raise InputError(
                f"--target: cannot tell whether more {metric} is better.",
                f"Say which side counts, as '{metric}>={value:g}' or '{metric}<={value:g}'.",
                code="option-value",
            )
        return cls(metric, value, above)

    def __str__(self) -> str:
        return f"{self.metric} {self.value:g}"

    def is_met(self, values: Floats) -> Array:
        return values >= self.value if self.above else values <= self.value


def _equation(text: str) -> tuple[str, str, float]:
    """The name, any < or >, and the number, which is NaN if the text has no such form."""
    parts = re.fullmatch(r"\s*([^<>=]+?)\s*([<>]?)=(.+)", text)
    try:
        return (parts[1], parts[2], float(parts[3])) if parts else ("", "", math.nan)
    except ValueError:
        return "", "", math.nan


class History:
    """A run's measurements within a budget. It reads only the columns that are asked for."""

    def __init__(self, result: Result, budget: Budget | None = None) -> None:
        self.result, self.path, self.budget = result, result.path, budget
        self._columns: dict[str, Array] = {}

    @classmethod
    def of(cls, path: Path, budget: Budget | None = None) -> Self:
        """A study holds many, so none keeps the numbers of all rows of its data."""
        result = load(path)
        result.data = {key: x for key, x in result.data.items() if not key.endswith("_rows")}
        return cls(result, budget)

    @cached_property
    def given(self) -> dict[str, Any]:
        """Its spec as it was written, by dotted keys."""
        # YAML is slow to parse, and a setting's specs differ only in the first line, the seed.
        first, _, rest = self.result.attributes["spec_given"].partition("\n")
        return _parsed(first) | _parsed(rest)

    @property
    def seed(self) -> int:
        return int(self.given["seed"])

    @cached_property
    def at_end(self) -> dict[str, float]:
        """The metrics that `privacy` allows only once a run has ended, and so not at a budget."""
        names = [x for x in _AT_END if f"within_site_{x}" in self.result.descriptions]
        return {} if self.budget else {x: self.result.model.get(x, math.nan) for x in names}

    def column(self, name: str) -> Array:
        if name in self.at_end:
            return np.append(np.full(self._length - 1, np.nan), self.at_end[name])
        return self._whole(name)[: self._length]

    def blocks(self, names: Sequence[str]) -> Iterator[list[Array]]:
        """The columns, a few rows at a time."""
        for first in range(0, self._length, _ROWS_AT_ONCE):
            yield self._read(names, np.arange(first, min(first + _ROWS_AT_ONCE, self._length)))

    @cached_property
    def condition(self) -> str:
        """Its status when its rounds or its budget ran out, or `unstable` if it was blowing up."""
        status = "finished" if self.spent_budget else self.result.status
        if status != "finished":
            return status
        if blew_up(self.result.descriptions, lambda name: self.column(name)[[0, -1]]):
            return "unstable"
        return SHORT if self.budget and not self.spent_budget else status

    @property
    def has_values(self) -> bool:
        if self.budget and self.budget.must_be_spent:
            return self.condition == "finished"
        return self.condition not in FAILED

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Of the files that it read, by the key that names each."""
        stored = self.result.data["checksums"]
        found = {_KEYS.get(name, name): value for name, value in stored.items()}
        if self.given.get("privacy.kind") == "sums":  # digests of sums, which follow the seed
            found = {key: value for key, value in found.items() if key not in DATA_KEYS}
        if checksum := self.result.network["checksum"]:
            key = "network.matrix" if "network.matrix" in self.given else "network.edges"
            found[key] = checksum
        return found

    @cached_property
    def spent_budget(self) -> bool:
        """Whether it went past the budget, or ended too near it to afford another round."""
        if not self.budget:
            return False
        spent, rounds = self._whole(self.budget.cost)[-1], self._whole("rounds")[-1]
        ended = self.result.status == "finished" and rounds
        return bool(
            spent >= self.budget.amount or (ended and spent / rounds > self.budget.amount - spent)
        )

    @cached_property
    def _length(self) -> int:
        if not self.budget:
            return len(self._whole("rounds"))
        # Costs that are sums of fractions may pass a round figure in their last bits.
        within = self._whole(self.budget.cost) <= self.budget.amount * (1 + 1e-12)
        return max(1, int(within.sum()))

    def _whole(self, name: str) -> Array:
        if name not in self._columns:
            [self._columns[name]] = self._read([name])
        return self._columns[name]

    def _read(self, names: Sequence[str], rows: Array | None = None) -> list[Array]:
        stored = ["round" if name == "rounds" else name for name in names]
        return metric_columns(self.result, stored, rows)


@lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, Any]:
    return flatten(parse_yaml(text, "a result's spec"))
