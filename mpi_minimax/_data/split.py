"""Which rows are held out, and which agent gets each of the others. Both need only the labels.

One rank does this for all rows of a shared file, so their numbers are kept short and seldom copied.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Array, offsets
from .._core.errors import InputError, listed
from .._core.notes import inform, warn
from .._core.random import Stream
from .concealing import without_small_classes
from .gate import Gate
from .labels import MOST_CLASSES
from .schema import Schema
from .sites import SiteRows, grouping
from .spec import DataSpec

_DIRICHLET_DRAWS = 100


def split_rows(
    sites: Sequence[SiteRows], schema: Schema, spec: DataSpec, seed: int, agents: int, gate: Gate
) -> list[SiteRows]:
    """Classes are held out in proportion, but two unprepared ones only if chance leaves one out."""

    def attempt(stratified: bool) -> tuple[list[SiteRows], list[str]]:
        with gate.together():
            split = [_split_site(site, spec, seed, agents, stratified) for site in sites]
            if not gate.promise:
                return split, []
            split = [agent for site in split for agent in _by_agent(site)]
            return thinned(split, schema.labels.classifies, gate.min_rows)

    split, losses = attempt(schema.prepared and schema.labels.classifies)
    if not schema.labels.classifies:
        tell_of_thinning(losses, gate)
        return split
    present = _classes_present(split, gate)
    if not schema.prepared and not present.all() and present.any(axis=1).all():
        if gate.is_root:
            inform(
                "split-stratified", "a random split left a set with one class, so it is stratified."
            )
        split, losses = attempt(True)
        present = _classes_present(split, gate)
    tell_of_thinning(losses, gate)
    with gate.together():
        require_both_classes("train", spec, *present[0])
    return split


def thinned(
    sites: Sequence[SiteRows], classifies: bool, least: int
) -> tuple[list[SiteRows], list[str]]:
    """Without any class that has under `least` rows in a site's set, and which sets lost one."""
    left, losses = [], []
    for site in sites:
        sets = {}
        for name, rows in site.sets.items():
            sets[name] = without_small_classes(rows, site.labels, classifies, least)
            if len(sets[name]) < len(rows):
                losses.append(f"the {name} set of {site.title}")
        if "train" in sets and not len(sets["train"]):
            raise InputError(
                f"{site.title} has no class with {least} training rows, which is privacy.min_rows.",
                "Leave it out, or put its rows with another site's.",
                code="rows-too-few",
            )
        left.append(replace(site, sets=sets, counts=np.array([len(sets.get("train", ()))])))
    return left, losses


def tell_of_thinning(losses: Sequence[str], gate: Gate) -> None:
    """All ranks call this together."""
    if gate.promise and (where := gate.summaries_to_root("sets thinned", losses)):
        warn(
            "class-withheld",
            f"a class with under {gate.min_rows} rows, which is privacy.min_rows, is left out of "
            f"{listed(where)}.",
        )


def require_rows(rows: int, agents: int, spec: DataSpec) -> None:
    if rows < agents:
        raise InputError(
            f"{spec.title} leaves {rows} training rows for {agents} agents, so some would have no "
            "rows.",
            "Use fewer agents or more data.",
            code="rows-too-few",
        )


def require_both_classes(name: str, spec: DataSpec, positives: bool, negatives: bool) -> None:
    if not (positives and negatives):
        raise InputError(
            f"the {name} set from {spec.title_of_set(name)} has one class only: no row is "
            f"{'negative' if positives else 'positive'}.",
            "Check data.positive." if name == "train" else f"Raise data.{name}, or set it to 0.",
            code="label-classes",
        )


def _by_agent(site: SiteRows) -> list[SiteRows]:
    """Agents that share a source become sites. The first keeps all the held-out rows."""
    if len(site.counts) == 1:
        return [site]
    agents = []
    for agent, train in enumerate(np.split(site.sets["train"], site.counts.cumsum()[:-1])):
        sets = {name: rows[:0] if agent else rows for name, rows in site.sets.items()}
        agents.append(replace(site, title=f"agent {agent}", sets=sets | {"train": train}))
    return agents


def _classes_present(sites: Sequence[SiteRows], gate: Gate) -> Array:
    """For each set, whether any site has a positive row in it, and whether a negative one."""
    own = np.zeros((len(sites[0].sets), 2))
    for site in sites:
        for found, rows in zip(own, site.sets.values(), strict=True):
            labels = site.labels[rows]
            found += (labels == 1).any(), (labels == -1).any()
    return gate.max("classes present", own.ravel().clip(0, 1)).reshape(-1, 2) > 0


def _split_site(
    site: SiteRows, spec: DataSpec, seed: int, agents: int, stratified: bool
) -> SiteRows:
    rows, path = site.sets["train"], [] if site.agent is None else [site.agent]
    random = Stream.SPLIT.generator(seed, *path)
    if spec.target:
        sets = _split_classes(rows, site.labels, spec.fractions(), random)
    elif stratified:
        sets = _split_by_class(rows, site.labels > 0, spec.fractions(), random)
    else:
        sets = _split_at_random(rows, spec.fractions(), random)
    for chosen in sets.values():
        chosen.sort()
    train = sets["train"]
    if site.agent is None and agents > 1:
        owners = _partition(site.labels[train], agents, spec, Stream.PARTITION.generator(seed))
        sets["train"] = train[grouping(owners, agents)]
        return replace(site, sets=sets, counts=np.bincount(owners))
    if not len(train):
        raise InputError(
            f"{site.title} has no rows left to train on.", "Hold fewer out.", code="rows-too-few"
        )
    return replace(site, sets=sets, counts=np.array([len(train)]))


def _split_at_random(
    rows: Array, fractions: Mapping[str, float], random: np.random.RandomState
) -> dict[str, Array]:
    """`train` and each held-out set. A validation set never changes the test set."""
    order, sets = random.permutation(rows), {}
    for name, fraction in fractions.items():
        sets[name], order = np.split(order, [round(fraction * len(rows))])
    return {"train": order, **sets}


def _split_by_class(
    rows: Array, positive: Array, fractions: Mapping[str, float], random: np.random.RandomState
) -> dict[str, Array]:
    """With each class in proportion. A set gets a row of any class that can spare one."""
    order = random.permutation(rows)
    positive = positive[order]
    left = sorted((order[positive], order[~positive]), key=len)
    rarer, sets = len(left[0]), {}
    for name, fraction in fractions.items():
        few = max(0, min(max(1, round(fraction * rarer)), len(left[0]) - 1))
        many = max(0, min(max(1, round(fraction * len(order)) - few), len(left[1]) - 1))
        sets[name] = np.concatenate([left[0][:few], left[1][:many]])
        left = [left[0][few:], left[1][many:]]
    return {"train": np.concatenate(left), **sets}


def _split_classes(
    rows: Array, classes: Array, fractions: Mapping[str, float], random: np.random.RandomState
) -> dict[str, Array]:
    """With each class in proportion, to within a row. Every class keeps a row to train on."""
    order = random.permutation(rows)
    ends = offsets(np.unique(classes[rows], return_counts=True)[1])
    left, sets = np.split(order[grouping(classes[order], MOST_CLASSES)], ends[1:-1]), {}
    for name, fraction in fractions.items():
        counts = np.diff(np.round(fraction * ends)).astype(np.int64)
        cut = [np.split(x, [min(n, len(x) - 1)]) for x, n in zip(left, counts, strict=True)]
        taken, left = map(list, zip(*cut, strict=True))
        sets[name] = np.concatenate(taken)
    return {"train": np.concatenate(left), **sets}


def _partition(labels: Array, agents: int, spec: DataSpec, random: np.random.RandomState) -> Array:
    """The agent of each training row."""
    require_rows(count := len(labels), agents, spec)
    if spec.concentration:
        classes = np.unique(labels) if spec.target else np.array([-1, 1])
        return _dirichlet(labels, classes, agents, spec.concentration, random)
    random.shuffle(order := np.arange(count, dtype=np.min_scalar_type(count)))
    if spec.partition == "sorted":
        order = order[np.argsort(labels[order], kind="stable")]
    owners = np.empty(count, np.min_scalar_type(agents))
    firsts = -(np.arange(agents + 1) * -count // agents)  # even shares, rounded up
    owners[order] = np.repeat(np.arange(agents, dtype=owners.dtype), np.diff(firsts))
    return owners


def _dirichlet(
    labels: Array, classes: Array, agents: int, concentration: float, random: np.random.RandomState
) -> Array:
    """Each class is shared among the agents in proportions drawn from a Dirichlet law."""
    if not np.isin(labels, classes).all():
        raise InputError(
            "data.partition: dirichlet needs classes, and these labels are real targets.",
            "For more than two classes set data.target: classes, and for real targets use sorted.",
            code="key-conflict",
        )
    owners = np.empty(len(labels), np.min_scalar_type(agents))
    for _ in range(_DIRICHLET_DRAWS):
        for label in classes:
            members = random.permutation(np.flatnonzero(labels == label))
            ends = np.cumsum(random.dirichlet(np.full(agents, concentration))) * len(members)
            owners[members] = np.searchsorted(ends[:-1], np.arange(len(members)) + 0.5)
        if np.bincount(owners, minlength=agents).all():
            return owners
    raise InputError(
        f"all {_DIRICHLET_DRAWS} dirichlet partitions left an agent with no rows.",
        "Raise data.concentration, or use fewer agents.",
        code="rows-too-few",
    )
