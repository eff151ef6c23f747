"""Runs that differ only in their seed are one setting. This groups and names them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np
from msgspec import Struct

from .._core.arrays import Floats
from .._core.documents import PATH_KEYS
from .._core.errors import InputError, nearest
from .._methods.algorithm import RECIPES
from .markup import value_text
from .metrics import COSTS, FAILED, SHORT, History, Target

METHOD, STEP, LABEL = "algorithm.method", "algorithm.step", "algorithm.label"
PARTS = ("algorithm.estimator", "algorithm.strategy")
_NOISE = ("seed", "output", "stall_seconds")  # sections that leave a setting what it is
_SELF_EXPLAINING = (
    METHOD,
    *PARTS,
    "data.train",
    "network.topology",
    "network.changing",
    "problem.kind",
)

Values = dict[str, Any]  # by dotted key


class Setting(Struct, eq=False, dict=True):
    """Runs that differ only in their seed."""

    values: Values  # as given: what `auto` became differs between seeds
    runs: list[History]  # in the order of their seeds

    def count(self, *conditions: str) -> int:
        return sum(run.condition in conditions for run in self.runs)

    @cached_property
    def failures(self) -> int:
        return self.count(*FAILED)

    @cached_property
    def cut_at(self) -> int | None:
        """While any run is unfinished, the last round that all have measured."""
        if self.runs[0].budget or not self.count("running", "stopped"):
            return None
        return int(reduce(np.intersect1d, (run.column("rounds") for run in self.runs))[-1])

    def final(self, metric: str) -> Floats:
        """One value a seed, and NaN for a seed that has none."""

        def last(run: History) -> float:
            at = -1 if self.cut_at is None else np.searchsorted(run.column("rounds"), self.cut_at)
            return float(run.column(metric)[at]) if run.has_values else np.nan

        return np.array([last(run) for run in self.runs])

    def cost_to(self, target: Target, cost: str) -> Floats:
        """At the first measured round that meets it. NaN for a seed that misses it or fails."""

        def first(run: History) -> float:
            costs = run.column(cost)[target.is_met(run.column(target.metric))]
            return float(costs[0]) if len(costs) and run.condition not in FAILED else np.nan

        return np.array([first(run) for run in self.runs])

    def outcome(self, metric: str, target: Target | None) -> Floats:
        """A cost counts up to the target if there is one. All else is taken at the end."""
        return self.cost_to(target, metric) if target and metric in COSTS else self.final(metric)

    def trouble(self) -> str:
        """Like `2 of 5 diverged`, and empty if all runs finished."""
        total = len(self.runs)
        counts = {status: self.count(status) for status in (*FAILED, "stopped", "running", SHORT)}
        counts["diverged after the budget"] = sum(
            run.result.status == "diverged" and run.condition not in FAILED for run in self.runs
        )
        return ", ".join(
            status if total == 1 else f"{count} of {total} {status}"
            for status, count in counts.items()
            if count
        )


def group_by_setting(runs: Sequence[History]) -> list[Setting]:
    descriptions = _described([run.given for run in runs])
    if _repeated(_grouped(runs, descriptions)):  # then they may be there to compare rank counts
        for values, run in zip(descriptions, runs, strict=True):
            values["ranks"] = run.result.attributes["ranks"]
    settings = _grouped(runs, descriptions)
    if twins := _repeated(settings):
        raise InputError(
            f"{twins} have the same spec and seed.",
            "Leave one of them out.",
            code="results-conflict",
        )
    for setting in settings:
        first = setting.runs[0]
        if other := next((run for run in setting.runs if run.checksums != first.checksums), None):
            raise InputError(
                f"{first.path} and {other.path} differ in more than their seed: a file that they "
                "read changed between them.",
                "Run one of them again.",
                code="results-conflict",
            )
    return ordered(settings, all_keys(settings))


def ordered(settings: Iterable[Setting], keys: Sequence[str]) -> list[Setting]:
    return sorted(settings, key=lambda setting: [_order(setting.values.get(key)) for key in keys])


def split_by(settings: Iterable[Setting], keys: Iterable[str]) -> list[list[Setting]]:
    """Those that agree on the keys, together."""
    groups, keys = defaultdict(list), list(keys)
    for setting in settings:
        groups[repr([setting.values.get(key) for key in keys])].append(setting)
    return list(groups.values())


def all_keys(settings: Iterable[Setting]) -> list[str]:
    """The data, then the method, then the rest in a spec's order."""
    keys = dict.fromkeys(key for setting in settings for key in setting.values)
    return sorted(keys, key=lambda key: (key != "data.train", key != METHOD))


def varies(key: str, settings: Iterable[Setting]) -> bool:
    """Among those that have it."""
    return len({repr(one.values[key]) for one in settings if key in one.values}) > 1


def find_key(option: str, name: str, keys: Sequence[str], others: Sequence[str] = ()) -> str:
    """A dotted key from itself or its end. `others` are the option's other values."""
    matches = [key for key in keys if f".{key}".endswith(f".{name}")]
    if name in matches or len(matches) == 1:
        return name if name in matches else matches[0]
    hint = nearest(name, matches or [*others, *keys])
    raise InputError(f"{option}: {name} is not one key of these runs.", hint, code="option-value")


def shared_metrics(runs: Iterable[History], at_end: bool = False) -> list[str]:
    """Those that have curves or, `at_end`, a final value."""
    first, *rest = ({**run.result.descriptions, **(run.at_end if at_end else {})} for run in runs)
    return ["rounds", *(name for name in first if all(name in other for other in rest))]


def _described(given: Sequence[Values]) -> list[Values]:
    """`METHOD` holds a name that no other pairing of an estimator and a strategy has."""
    one_step = all(values[f"{STEP}_x"] == values[f"{STEP}_y"] for values in given)
    renamed = {f"{STEP}_x": STEP, f"{STEP}_y": STEP} if one_step else {}
    return [
        {
            renamed.get(key, key): value
            for key, value in (values | {METHOD: name}).items()
            if key != LABEL and key.partition(".")[0] not in _NOISE
        }
        for values, name in zip(given, _method_names(given), strict=True)
    ]


def _method_names(given: Sequence[Values]) -> list[str]:
    parts = {values[key] for values in given for key in PARTS}
    pairings = [" + ".join(_tail(values[key], parts) for key in PARTS) for values in given]
    runs = list(zip(given, pairings, strict=True))
    # A family's name stands for its usual parts, and only while no built-in kin is beside it.
    usual = {name: f"{x.estimator} + {x.strategy}" for name, x in RECIPES.items() if x.is_family}
    has_kin = any(
        values.get(METHOD) in (None, *usual)
        and pairing not in usual.values()
        and ":" not in pairing
        for values, pairing in runs
    )
    # A key that varies within one method is shown anyway. Otherwise it would vanish into the name.
    variants = defaultdict(set)
    for values, pairing in runs:
        variants[pairing].add(_variant(values))
    names, meanings = [], defaultdict(set)
    for values, pairing in runs:
        recipe = values.get(METHOD)
        if recipe in usual and (has_kin or pairing != usual[recipe]):
            recipe = None
        variant = _variant(values) if len(variants[pairing]) == 1 else ""
        names.append(str(values.get(LABEL) or f"{recipe or pairing}{variant}"))
        meanings[names[-1]].add(pairing)
    return [
        f"{name} ({pairing})" if len(meanings[name]) > 1 else name
        for name, pairing in zip(names, pairings, strict=True)
    ]


def _variant(values: Values) -> str:
    steps = values.get("algorithm.local_steps")
    optimistic = ", optimistic" if values.get("algorithm.optimistic") else ""
    return optimistic + (f", {steps} local steps" if steps else "")


def _tail(path: str, others: Collection[str]) -> str:
    """The shortest end of the path that no other has."""
    parts = PurePath(path).parts
    for length in range(1, len(parts)):
        if sum(PurePath(other).parts[-length:] == parts[-length:] for other in others) == 1:
            return str(PurePath(*parts[-length:]))
    return path


def _grouped(runs: Sequence[History], descriptions: Sequence[Values]) -> list[Setting]:
    settings: dict[str, Setting] = {}
    for run, values in zip(runs, descriptions, strict=True):
        settings.setdefault(repr(sorted(values.items())), Setting(values, [])).runs.append(run)
    for setting in settings.values():
        setting.runs.sort(key=lambda run: run.seed)
    return list(settings.values())


def _repeated(settings: Iterable[Setting]) -> str | None:
    for setting in settings:
        for run, following in pairwise(setting.runs):
            if run.seed == following.seed:
                return f"{run.path} and {following.path}"
    return None


def _order(value: Any) -> tuple[int, float, str]:
    if isinstance(value, int | float):
        return 0, value, ""
    recipes = list(RECIPES)  # which lead every listing
    return 1, recipes.index(value) if value in recipes else len(recipes), str(value)


class Labels:
    """`panel` is a key that is named elsewhere, so labels need only differ within its values."""

    def __init__(self, settings: Sequence[Setting], panel: str | None = None) -> None:
        self._settings = settings
        self.keys = _telling_keys(settings, panel)

    def value(self, setting: Setting, key: str) -> str:
        value = setting.values.get(key)
        if isinstance(value, dict):  # sites' files, by their names
            return " + ".join(map(str, value))
        if key in PATH_KEYS and isinstance(value, str | list):
            others = {path for other in self._settings for path in _paths(other.values.get(key))}
            return " + ".join(_tail(path, others) for path in _paths(value))
        return value_text(value)

    def phrase(self, setting: Setting, key: str) -> str:
        name, value = short_name(key, self.keys), self.value(setting, key)
        return value if key in _SELF_EXPLAINING or not value else f"{name}={value}"

    def of(self, setting: Setting, without: Collection[str] = ()) -> str:
        phrases = (self.phrase(setting, key) for key in self.keys if key not in without)
        return ", ".join(filter(None, phrases)) or setting.values[METHOD]


def short_name(key: str, others: Collection[str]) -> str:
    """The key's last telling part, unless another key in use has the same."""
    last = _last(key)
    shared = any(other != key and _last(other) == last for other in others)
    return key if shared or last == "seed" else last


def _last(key: str) -> str:
    """`network.compression.kind` is the compression."""
    return (key if key == "problem.kind" else key.removesuffix(".kind")).rpartition(".")[2]


def _paths(value: Any) -> list[str]:
    return list(map(str, value if isinstance(value, list) else [value]))


def _telling_keys(settings: Sequence[Setting], panel: str | None) -> list[str]:
    within = [panel] if panel else []
    # Where the panel gives one part of a method, the other part says the rest.
    method = next(key for key in PARTS if key != panel) if panel in PARTS else METHOD
    candidates = [key for key in all_keys(settings) if key == method or key not in (METHOD, *PARTS)]
    candidates.sort(key=lambda key: (key != "data.train", key != method))
    # Each method has its own keys and steps, and its name stands for them. Where `stop_at` ends
    # the runs, so it does for `rounds`, which is only a cap.
    capped = all("stop_at.metric" in setting.values for setting in settings)
    owned = ("algorithm.", "rounds") if capped else ("algorithm.",)

    def tells(key: str) -> bool:
        own = [method] if key.startswith(owned) and key != method else []
        return any(varies(key, group) for group in split_by(settings, within + own))

    keys = list(filter(tells, candidates))
    for key in candidates:  # one that is only there or not counts if nothing else tells them apart
        if len(split_by(settings, [*within, *keys, key])) > len(split_by(settings, within + keys)):
            keys.append(key)
    return keys
