"""What `plot` and `table` share: the runs that were named, as the options select them."""

import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .._core.errors import InputError
from .._core.notes import inform, warn
from .files import inputs_of, results_among
from .metrics import (
    COSTS,
    SHORT,
    Budget,
    History,
    Measure,
    Target,
    headlines,
    on_validation,
    require_metric,
)
from .settings import (
    METHOD,
    PARTS,
    STEP,
    Labels,
    Setting,
    all_keys,
    find_key,
    group_by_setting,
    ordered,
    shared_metrics,
    split_by,
)

_EVEN = 0.9  # costs whose ratio is above this count as equal


class Selection:
    """`metrics` are those asked for, which may be none. No run is read past its budget."""

    def __init__(self, settings: list[Setting], metrics: Sequence[str]) -> None:
        self.everything = settings  # labels rest on these, so that they name what `--best` chose
        self.shown, self.runs = settings, [run for setting in settings for run in setting.runs]
        self.metrics, self.budget = list(dict.fromkeys(metrics)), self.runs[0].budget
        self.available = shared_metrics(self.runs)  # as curves
        self.finals = shared_metrics(self.runs, at_end=True)
        self.target: Target | None = None
        self.tuned: list[str] = []  # the keys that `--best` chose

    @classmethod
    def load(
        cls,
        results: Sequence[Path],
        metrics: Sequence[str] = (),
        target: str | None = None,
        at: str | None = None,
        best: Sequence[str] = (),
        by: str | None = None,
        against: Sequence[str] = (),
    ) -> Self:
        """From the options of those names. It warns of all that makes the comparison unfair."""
        budget = Budget.parse("--at", at) if at is not None else None
        runs = [History.of(path, budget) for path in results_among(results)]
        selection = cls(settings := group_by_setting(runs), metrics)
        if budget:
            require_metric("--at", budget.cost, selection.available)
        for metric in metrics:
            require_metric("--metric", metric, selection.finals)
        aim = Target.parse(target, selection.available) if target is not None else None
        selection.target = aim
        _check_files(settings)
        if best:
            selection._keep_best(best, by, against)
        elif by:
            remedy = "Add --best, as in --best step."
            raise InputError("--by says how --best chooses.", remedy, code="option-conflict")
        # Seconds are the one measure that depends on the number of ranks.
        used = [*metrics, *against, by, aim and aim.metric, budget and budget.cost]
        if {"seconds", "min:seconds", "max:seconds"} & set(used):
            _check_ranks(settings)
        _check_mixes(settings)
        if budget:
            _check_budget(runs, budget)
        if aim:
            _check_target(selection.shown, aim)
        return selection

    def require_curves(self) -> None:
        for metric in self.metrics:
            require_metric("--metric", metric, self.available)

    def inputs(self) -> Iterable[Path]:
        """The results, and the files that their runs read."""
        for setting in self.everything:
            yield from (run.path for run in setting.runs)
            yield from inputs_of(setting.runs[0].result.spec)

    def _keep_best(self, names: Sequence[str], by: str | None, against: Sequence[str]) -> None:
        """Settings that differ only in the named keys are rivals, and one of them stays."""
        keys, labels = all_keys(self.everything), Labels(self.everything)
        self.tuned = _tuned_keys(names, keys)
        shown = [name for name in self.metrics if name not in COSTS] or headlines(self.finals)
        cost = next((name for name in (*against, *self.metrics) if name in COSTS), "rounds")
        criterion = _Criterion.settle(shown[0], by, self.target, cost, self.finals)
        fixed = [key for key in keys if key not in self.tuned]
        groups = split_by(ordered(self.everything, fixed), fixed)
        verdicts = [criterion.choose(rivals) for rivals in groups]
        self.shown = [verdict.best for verdict in verdicts]
        _explain(verdicts, labels)
        for best, rivals in zip(self.shown, groups, strict=True):
            _check_edges(best, rivals, self.tuned, labels)
        if not self.budget and not criterion.target:
            problem = [key for key in keys if not key.startswith(("algorithm.", "rounds"))]
            _check_costs(groups, "the rivals for --best")
            _check_costs(split_by(self.shown, problem), "the best settings")


class _Verdict(NamedTuple):
    best: Setting
    reason: str  # what decided
    passed_over: list[Setting]  # better so far, but short of finished seeds


class _Criterion(NamedTuple):
    """The least cost to reach the target, if there is one, and then the best final value."""

    final: Measure
    target: Target | None
    cost: str

    @classmethod
    def settle(
        cls, shown: str, by: str | None, target: Target | None, cost: str, metrics: Collection[str]
    ) -> Self:
        aim = target.metric if target else shown
        metric = by or on_validation(aim)
        if not by and metric not in metrics:
            raise InputError(
                f"--best will not choose on the test set, and these runs have no {metric}.",
                f"Run them with data.validation, or add --by stationarity (or --by {aim} if you "
                "mean it).",
                code="metric-missing",
            )
        if target and metric in (aim, on_validation(aim)):
            require_metric("--by", metric, metrics)
            return cls(Measure(metric, target.above), target._replace(metric=metric), cost)
        return cls(Measure.parse("--by", metric, metrics), None, cost)

    def choose(self, rivals: Sequence[Setting]) -> _Verdict:
        """One that failed, or lacks seeds or rounds, wins only against its like."""
        most = max(len(rival.runs) for rival in rivals)
        faults = {
            one: (one.failures / len(one.runs), one.count("finished") < most) for one in rivals
        }
        merits = {one: self._merit(one) for one in rivals}
        best = min(rivals, key=lambda one: (faults[one], merits[one]))
        if best.failures:
            return _Verdict(best, "the share of failed seeds, since every setting has some", [])
        peers = [merits[one] for one in rivals if one is not best and faults[one] == faults[best]]
        reason = self._reason(merits[best][0], [cost for cost, _ in peers])
        if passed_over := [one for one in rivals if merits[one] < merits[best]]:
            reason = f"the number of finished seeds, and then {reason}"
        return _Verdict(best, reason, passed_over)

    def _merit(self, setting: Setting) -> list[float]:
        """The cost and the final value, signed so that less is better."""
        cost = setting.cost_to(self.target, self.cost).mean() if self.target else 0
        final = self.final.badness(setting.final(self.final.metric))
        return [math.inf if math.isnan(cost) else cost, final]

    def _reason(self, cost: float, other_costs: Sequence[float]) -> str:
        if not self.target:
            return str(self.final)
        if math.isinf(cost):
            return f"{self.final}, since no candidate reached {self.target} with all its seeds"
        by_cost = f"the mean {self.cost} to reach {self.target}"
        return f"{self.final}, after a tie in {by_cost}" if cost in other_costs else by_cost


def _tuned_keys(names: Sequence[str], keys: Sequence[str]) -> list[str]:
    """`algorithm` stands for all its keys but the method, and `step` for both steps."""
    tuned = []
    for name in names:
        if name == "algorithm":
            own = (key for key in keys if key.startswith("algorithm."))
            tuned += [key for key in own if key not in (METHOD, *PARTS)]
        elif name in ("step", STEP):
            tuned += [key for key in keys if key.startswith(STEP)]
        elif (key := find_key("--best", name, keys, ["algorithm"])) in (METHOD, *PARTS):
            fact = f"--best chooses within each method, so it cannot take {name}."
            raise InputError(fact, code="option-value")
        else:
            tuned.append(key)
    return tuned


def _explain(verdicts: Sequence[_Verdict], labels: Labels) -> None:
    alike = len({verdict.reason for verdict in verdicts}) == 1
    if alike:
        inform("best-chosen", f"the best settings are chosen by {verdicts[0].reason}.")
    for best, reason, passed_over in verdicts:
        if not alike:
            inform("best-chosen", f"{labels.of(best)} is chosen by {reason}.")
        for rival in passed_over:
            warn(
                "seeds-unequal",
                f"{labels.of(rival)} does better so far, but is passed over: its finished seeds "
                f"number {rival.count('finished')}, against {best.count('finished')}.",
            )


def _check_edges(
    best: Setting, rivals: Sequence[Setting], tuned: Sequence[str], labels: Labels
) -> None:
    for key in tuned:
        values = (rival.values.get(key) for rival in rivals)
        tried = sorted({value for value in values if isinstance(value, int | float)})
        if len(tried) > 2 and (value := best.values.get(key)) in (tried[0], tried[-1]):
            end = "smallest" if value == tried[0] else "largest"
            text = f"{labels.of(best)} has the {end} {key} tried. A better one may lie beyond it."
            warn("best-at-edge", text)


def _check_costs(groups: Sequence[Sequence[Setting]], whose: str) -> None:
    """The final values within a group, which are compared, should be equally dear."""
    spans = {}
    for cost in ("samples", "bytes", "rounds"):
        for group in groups:
            spent = [setting.final(cost).mean() for setting in group if not setting.failures]
            if spent and min(spent) < _EVEN * max(spent):
                spans[cost] = min(spent), max(spent)
    if spans:
        ranges = (f"{low:,.0f} to {high:,.0f} {cost}" for cost, (low, high) in spans.items())
        cost, (least, _) = next(iter(spans.items()))
        warn(
            "costs-unequal",
            f"the final values of {whose} come at unequal costs: {', '.join(ranges)}. For an equal "
            f"budget, add --at, as in --at {cost}={least:.0f}.",
        )


def _check_files(settings: Sequence[Setting]) -> None:
    """Labels tell files apart by name only."""
    first: dict[tuple[str, str], History] = {}
    changed: dict[str, str] = {}
    for setting in settings:
        run = setting.runs[0]  # its seeds are known to agree
        for key, checksum in run.checksums.items():
            name = str(setting.values.get(key))
            earlier = first.setdefault((key, name), run)
            if checksum != earlier.checksums[key]:
                changed.setdefault(name, f"{name} changed between {earlier.path} and {run.path}")
    for change in changed.values():
        text = f"{change}, so they are not compared on equal terms. Run the older one again."
        warn("terms-unequal", text)


def _check_ranks(settings: Sequence[Setting]) -> None:
    counts = sorted({run.result.attributes["ranks"] for one in settings for run in one.runs})
    if len(counts) > 1 and "ranks" not in settings[0].values:
        warn(
            "terms-unequal",
            f"the seconds come from runs on different numbers of ranks "
            f"({', '.join(map(str, counts))}). Time all of them on the same number.",
        )


def _check_mixes(settings: Sequence[Setting]) -> None:
    """Labels show keys as they were given, so not what `mixes: auto` became on each network."""
    keys = [key for key in all_keys(settings) if key.startswith("algorithm.")]
    for group in split_by(settings, keys):
        by_mixes = {one.runs[0].result.spec["algorithm"].get("mixes", 1): one for one in group}
        if 1 in by_mixes and (most := max(by_mixes)) > 1:
            labels = Labels(settings)
            warn(
                "terms-unequal",
                f"`mixes: auto` is {most} for {labels.of(by_mixes[most])} but 1 for "
                f"{labels.of(by_mixes[1])}, which alone changes a round's cost. To compare "
                "networks, set algorithm.mixes, with algorithm.mixing: plain.",
            )
            return


def _check_budget(runs: Sequence[History], budget: Budget) -> None:
    spent = {run: run.column(budget.cost)[-1] for run in runs}
    if short := [spent[run] for run in runs if run.condition == SHORT]:
        warn(
            "budget-unspent",
            f"{len(short)} of {len(runs)} runs ended before {budget}, the first at "
            f"{min(short):.12g}. Lower the budget, or run more rounds.",
        )
    finished = [run for run in runs if run.condition == "finished"]
    coarsest = min(finished, key=spent.__getitem__, default=None)
    if coarsest and spent[coarsest] < _EVEN * budget.amount:
        warn(
            "metrics-coarse",
            f"{coarsest.path} was last measured within {budget} at {spent[coarsest]:.12g}, so its "
            "values lag. Lower output.metrics_every, or raise the budget.",
        )


def _check_target(settings: Sequence[Setting], target: Target) -> None:
    rounds = [setting.cost_to(target, "rounds") for setting in settings]
    if any((seeds == 0).any() for seeds in rounds):
        text = f"the starting point already meets {target}, at no cost. Tighten --target."
        warn("target-trivial", text)
    if not any(np.isfinite(seeds).all() for seeds in rounds):
        ending = " with all its seeds" if np.isfinite(np.concatenate(rounds)).any() else ""
        text = f"no setting reached {target}{ending}. Ease --target, or run more rounds."
        warn("target-missed", text)
