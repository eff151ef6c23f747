"""From a spec's `data` section to each rank's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.notes import inform, warn
from .._parallel.world import World
from .distribute import distribute
from .loading import Loader, Needs
from .opened import Chosen, Opened
from .parts import Part, Share
from .shards import Data
from .spec import DataSpec

READING = 2


def open_data(spec: DataSpec, agents: int | None, world: World, reading: int = READING) -> Opened:
    return Opened(spec, agents, world, reading == 1)


def load_data(
    opened: Opened,
    seed: int,
    agents: int,
    *,
    needs_classes: bool,
    may_mix: bool,
    stored: Mapping[str, Any] | None = None,
) -> Data:
    said: list[str] = []
    data = distribute(opened, seed, agents, Needs(needs_classes, may_mix), stored, said.append)
    for text in said:
        (warn if text in data.record.get("warnings", ()) else inform)("data-note", text)
    return data


def split_sites(spec: DataSpec, seed: int, stored: Mapping[str, Any]) -> list[Part]:
    opened = Opened(spec, None, World())
    opened.read_own_files()
    loader = Loader(opened, World(), seed, len(opened.shares), Needs(True), stored)
    loader.load()
    return loader.parts


def training_rows(parts: Sequence[Part]) -> object:
    samples = {id(part.sample): replace(part.sample, labels=part.labels) for part in parts}
    return Chosen(Share(x.title, samples[id(x.sample)], np.sort(x.sets["train"])) for x in parts)
