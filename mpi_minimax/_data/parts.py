"""The rows of one site, or of a source that agents share, split into training and held-out sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError
from .._core.random import Stream
from .sample import Sample
from .spec import DataSpec
from .split import partition, split, split_by_class


@dataclass(frozen=True)
class Share:
    """Some rows of a sample. With no `agent`, they are to be partitioned."""

    title: str  # for messages
    sample: Sample
    rows: Integers
    agent: int | None = None


@dataclass(frozen=True)
class Part:
    title: str
    sample: Sample
    labels: Floats  # of all the sample's rows
    sets: dict[str, Integers]  # training rows are in the order of their agents
    counts: Integers  # of each agent's training rows
    shares: Floats  # each training row's weight in J

    @property
    def source(self) -> Sample:
        return self.sample


def make_parts(
    shares: Sequence[Share],
    labels: Sequence[Floats],
    spec: DataSpec,
    seed: int,
    agents: int,
    stratified: bool,
) -> list[Part]:
    splits = [_split(*pair, spec, seed, stratified) for pair in zip(shares, labels, strict=True)]
    parts, pooled = [], sum(len(sets["train"]) for sets in splits)
    for share, own, sets in zip(shares, labels, splits, strict=True):
        train = sets["train"]
        counts = np.array([len(train)])
        if share.agent is None and agents > 1:
            owners = partition(own[train], agents, spec, Stream.PARTITION.generator(seed))
            sets["train"], counts = train[np.argsort(owners, kind="stable")], np.bincount(owners)
        elif not len(train):
            raise InputError(f"{share.title} has no rows left to train on. Hold fewer out.")
        weights = np.repeat(1 / (agents * counts) if agents > 1 else [1 / pooled], counts)
        parts.append(Part(share.title, share.sample, own, sets, counts, weights))
    return parts


def _split(
    share: Share, labels: Floats, spec: DataSpec, seed: int, stratified: bool
) -> dict[str, Integers]:
    random = Stream.SPLIT.generator(seed, *([] if share.agent is None else [share.agent]))
    if stratified:
        sets = split_by_class(labels[share.rows] > 0, spec.fractions(), random)
    else:
        sets = split(len(share.rows), spec.fractions(), random)
    return {name: share.rows[chosen] for name, chosen in sets.items()}
