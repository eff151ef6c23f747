"""What `plot` and `table` share: the runs that were named, as the options select them."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .._core.errors import InputError
from .files import Note, inputs_of, load_all, write_whole
from .metrics import (
    COSTS,
    SHORT,
    Budget,
    Measure,
    Run,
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


class Choice(NamedTuple):
    best: Setting
    reason: str  # what decided
    passed_over: list[Setting]  # better so far, but short of finished seeds


class Criterion(NamedTuple):
    """The least cost to reach the target, if there is one, and then the best final value."""

    final: Measure
    target: Target | None
    cost: str

    @classmethod
    def settle(
        cls, shown: str, by: str | None, target: Target | None, cost: str, metrics: Collection[str]
    ) -> Self:
        if by and by.startswith(("max:", "min:")):
            return cls(Measure.parse("--by", by, metrics), None, cost)
        aim = target.metric if target else shown
        metric = by or on_validation(aim)
        if not by and metric not in metrics:
            raise InputError(
                f"--best will not choose on the test set, and these runs have no {metric}. Run "
                f"them with data.validation, or add --by stationarity (or --by {aim} if you mean "
                "it)."
            )
        require_metric("--by", metric, metrics)
        if target and metric in (aim, on_validation(aim)):
            return cls(Measure(metric, target.above), target._replace(metric=metric), cost)
        return cls(Measure.parse("--by", metric, metrics), None, cost)

    def choose(self, rivals: Sequence[Setting]) -> Choice:
        """One that failed, or lacks seeds or rounds, wins only against its like."""
        most = max(len(rival.runs) for rival in rivals)
        faults = {
            one: (one.failures / len(one.runs), one.count("finished") < most) for one in rivals
        }
        merits = {one: self._merit(one) for one in rivals}
        best = min(rivals, key=lambda one: (faults[one], merits[one]))
        peers = [merits[one] for one in rivals if one is not best and faults[one] == faults[best]]
        passed_over = [one for one in rivals if merits[one] < merits[best]]
        if best.failures:
            return Choice(best, "the share of failed seeds, since every setting has some", [])
        reason = self._reason(merits[best][0], [cost for cost, _ in peers])
        if passed_over:
            reason = f"the number of finished seeds, and then {reason}"
        return Choice(best, reason, passed_over)

    def _merit(self, setting: Setting) -> list[float]:
        """The cost and the final value, signed so that less is better."""
        cost = setting.cost_to(self.target, self.cost).mean() if self.target else 0
        final = self.final.badness(setting.final(self.final.metric))
        return [math.inf if math.isnan(cost) else cost, final]

    def _reason(self, cost: float, other_costs: Sequence[float]) -> str:
        final = str(self.final)
        if not self.target:
            return final
        if math.isinf(cost):
            return f"{final}, since no candidate reached {self.target} with all its seeds"
        by_cost = f"the mean {self.cost} to reach {self.target}"
        return f"{final}, after a tie in {by_cost}" if cost in other_costs else by_cost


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


_EVEN = 0.9  # costs whose ratio is above this count as equal


def changed_files(settings: Sequence[Setting]) -> Iterator[str]:
    """Labels tell files apart by name only."""
    first: dict[tuple[str, str], tuple[str, str]] = {}
    said = set()
    for setting in settings:
        run = setting.runs[0]  # its seeds are known to agree
        for key, checksum in run.checksums.items():
            name = str(setting.values.get(key))
            earlier, path = first.setdefault((key, name), (checksum, str(run.path)))
            if checksum != earlier and name not in said:
                said.add(name)
                yield (
                    f"{name} changed between {path} and {run.path}, so they are not compared on "
                    "equal terms. Run the older one again."
                )


def mixed_ranks(settings: Sequence[Setting]) -> Iterator[str]:
    counts = sorted(
        {run.result.attributes["ranks"] for setting in settings for run in setting.runs}
    )
    if len(counts) > 1 and "ranks" not in settings[0].values:
        yield (
            f"the seconds come from runs on different numbers of ranks "
            f"({', '.join(map(str, counts))}). Time all of them on the same number."
        )


def dropped_mixes(settings: Sequence[Setting]) -> Iterator[str]:
    """Labels show keys as they were given, so not what `mixes: auto` became on each network."""
    keys = [key for key in all_keys(settings) if key.startswith("algorithm.")]
    for group in split_by(settings, keys):
        by_mixes = {one.runs[0].result.spec["algorithm"].get("mixes", 1): one for one in group}
        if 1 in by_mixes and (most := max(by_mixes)) > 1:
            labels = Labels(settings)
            yield (
                f"`mixes: auto` is {most} for {labels.of(by_mixes[most])} but 1 for "
                f"{labels.of(by_mixes[1])}, which alone changes a round's cost. To compare "
                "networks, set algorithm.mixes, with algorithm.mixing: plain."
            )
            return


def unequal_costs(groups: Sequence[Sequence[Setting]], whose: str) -> Iterator[str]:
    """Where the final values within a group, which are compared, were not equally dear."""
    spans = {}
    for cost in ("samples", "bytes", "rounds"):
        for group in groups:
            spent = [setting.final(cost).mean() for setting in group if not setting.failures]
            if spent and min(spent) < _EVEN * max(spent):
                spans[cost] = min(spent), max(spent)
    if spans:
        ranges = ", ".join(
            f"{low:,.0f} to {high:,.0f} {cost}" for cost, (low, high) in spans.items()
        )
        cost, (least, _) = next(iter(spans.items()))
        yield (
            f"the final values of {whose} come at unequal costs: {ranges}. For an equal budget, "
            f"add --at, as in --at {cost}={least:.0f}."
        )


def unspent_budget(settings: Sequence[Setting], budget: Budget | None) -> Iterator[str]:
    if not budget:
        return
    runs = [run for setting in settings for run in setting.runs]
    spent = {run: run.column(budget.cost)[-1] for run in runs}
    if short := [spent[run] for run in runs if run.condition == SHORT]:
        yield (
            f"{len(short)} of {len(runs)} runs ended before {budget}, the first at "
            f"{min(short):.12g}. Lower the budget, or run more rounds."
        )
    coarsest = min(
        (run for run in runs if run.condition == "finished"), key=spent.__getitem__, default=None
    )
    if coarsest and spent[coarsest] < _EVEN * budget.amount:
        yield (
            f"{coarsest.path} was last measured within {budget} at {spent[coarsest]:.12g}, so its "
            "values lag. Lower output.metrics_every, or raise the budget."
        )


def unequal_seeds(settings: Sequence[Setting]) -> Iterator[str]:
    fewest = min(settings, key=lambda setting: len(setting.runs))
    if len(fewest.runs) < (most := max(len(setting.runs) for setting in settings)):
        yield (
            f"the settings have different numbers of seeds, from {len(fewest.runs)} for "
            f"{Labels(settings).of(fewest)} to {most}. Fewer seeds tend to give a narrower band."
        )


def missed_target(settings: Sequence[Setting], target: Target | None) -> Iterator[str]:
    if not target:
        return
    reached = [np.isfinite(setting.cost_to(target, "rounds")) for setting in settings]
    if any((setting.cost_to(target, "rounds") == 0).any() for setting in settings):
        yield f"the starting point already meets {target}, at no cost. Tighten --target."
    if not any(seeds.all() for seeds in reached):
        ending = " with all its seeds" * any(seeds.any() for seeds in reached)
        yield f"no setting reached {target}{ending}. Ease --target, or run more rounds."


@dataclass
class Comparison:
    everything: list[Setting]  # labels rest on these, so that they name what `--best` chose
    shown: list[Setting]
    available: list[str]  # the metrics that every run has
    metrics: Sequence[str]  # those asked for, which may be none
    target: Target | None
    budget: Budget | None = None  # past which no run is read
    tuned: list[str] = field(default_factory=list)

    @classmethod
    def load(
        cls,
        paths: Sequence[Path],
        metrics: Sequence[str],
        target: str | None,
        note: Note,
        at: str | None = None,
    ) -> Self:
        budget = Budget.parse("--at", at) if at is not None else None
        runs = [Run(result, budget) for result in load_all(paths, note)]
        settings, available = group_by_setting(runs), shared_metrics(runs)
        if budget:
            require_metric("--at", budget.cost, available)
        for metric in metrics:
            require_metric("--metric", metric, available)
        aim = Target.parse(target, available) if target is not None else None
        for caveat in changed_files(settings):
            note(caveat)
        return cls(settings, settings, available, list(dict.fromkeys(metrics)), aim, budget)

    def keep_best(
        self, names: Sequence[str], by: str | None, note: Note, axes: Sequence[str] = ()
    ) -> None:
        """Settings that differ only in the named keys are rivals, and one of them stays."""
        if not names:
            if by:
                raise InputError("--by says how --best chooses. Add --best, as in --best step.")
            return
        keys, labels = all_keys(self.everything), Labels(self.everything)
        self.tuned = tuned_keys(names, keys)
        criterion = self._criterion(by, axes)
        fixed = [key for key in keys if key not in self.tuned]
        groups = split_by(ordered(self.everything, fixed), fixed)
        choices = [criterion.choose(rivals) for rivals in groups]
        self.shown = [choice.best for choice in choices]
        for remark in _explained(choices, labels):
            note(remark)
        for best, rivals in zip(self.shown, groups, strict=True):
            for edge in edges(best, rivals, self.tuned):
                note(f"{labels.of(best)} has {edge}. A better one may lie beyond it.")
        if not self.budget and not criterion.target:
            problem = [key for key in keys if not key.startswith(("algorithm.", "rounds"))]
            for remark in (
                *unequal_costs(groups, "the rivals for --best"),
                *unequal_costs(split_by(self.shown, problem), "the best settings"),
            ):
                note(remark)

    def caveats(self, *also_used: str | None) -> Iterator[str]:
        used = [
            *self.metrics,
            *also_used,
            *(limit[0] for limit in (self.target, self.budget) if limit),
        ]
        # Seconds are the one measure that depends on the number of ranks.
        if any(name and name.rpartition(":")[2] == "seconds" for name in used):
            yield from mixed_ranks(self.everything)
        yield from dropped_mixes(self.everything)
        yield from unspent_budget(self.everything, self.budget)
        yield from missed_target(self.shown, self.target)

    def write(self, path: Path, content: bytes | Iterable[bytes]) -> None:
        results = (run.path for setting in self.everything for run in setting.runs)
        read = inputs_of(setting.runs[0].result for setting in self.everything)
        write_whole(path, content, [*results, *read])

    def _criterion(self, by: str | None, axes: Sequence[str]) -> Criterion:
        shown = next(
            (name for name in self.metrics if name not in COSTS), headlines(self.available)[0]
        )
        cost = next((name for name in (*axes, *self.metrics) if name in COSTS), "rounds")
        return Criterion.settle(shown, by, self.target, cost, self.available)


def _explained(choices: Sequence[Choice], labels: Labels) -> Iterator[str]:
    alike = len({choice.reason for choice in choices}) == 1
    if alike:
        yield f"the best settings are chosen by {choices[0].reason}."
    for best, reason, passed_over in choices:
        if not alike:
            yield f"{labels.of(best)} is chosen by {reason}."
        for rival in passed_over:
            yield (
                f"{labels.of(rival)} does better so far, but is passed over: its finished seeds "
                f"number {rival.count('finished')}, against {best.count('finished')}."
            )
