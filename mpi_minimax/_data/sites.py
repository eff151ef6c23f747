"""Finding the file of each agent, and naming its site."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from .._core.errors import InputError
from .._core.plugins import is_object
from .._parallel.world import World
from .parts import Part
from .spec import AGENT_MARK, DataSpec

SiteRows = Part


def site_files(spec: DataSpec, world: World) -> dict[str, str]:
    """Each site's source by its name, in agent order. Empty if all agents share one source.

    All ranks call this together. A pattern stands for what it matches on any rank's host.
    """
    train = spec.train
    if isinstance(train, dict):
        return train
    if isinstance(train, list):
        return _named(train)
    if not world.on_root(lambda: spec.per_agent):
        return {}
    on_first = world.on_root(lambda: _matches(train))
    elsewhere = world.allgather(set() if world.is_root else _matches(train) - on_first)
    with world.together():
        return _named(_in_agent_order(train, on_first.union(*elsewhere)))


def naturally(names: Iterable[str]) -> list[str]:
    """Sorted with site2 before site10."""

    def key(name: str) -> tuple[list[str], str]:
        pieces = re.split(r"([0-9]+)", name.casefold())
        return [piece.zfill(40) if at % 2 else piece for at, piece in enumerate(pieces)], name

    return sorted(names, key=key)


def _matches(pattern: str) -> set[str]:
    wildcard = AGENT_MARK if AGENT_MARK in pattern else "*"
    found = glob.glob("*".join(map(glob.escape, pattern.split(wildcard))))  # noqa: PTH207
    # Excel keeps a ~$ file beside each workbook that is open.
    return {path for path in found if not (os.path.isdir(path) or "/~$" in path)}  # noqa: PTH112


def _in_agent_order(pattern: str, paths: set[str]) -> list[str]:
    """Numbered files count from 0 or 1, with any zero padding."""
    if AGENT_MARK not in pattern:
        if not paths:
            raise InputError(f"no file matches {pattern}. Check the path.")
        return naturally(paths)
    first, *rest = pattern.split(AGENT_MARK)
    numbered = re.compile(re.escape(first) + r"(\d+)" + r"\1".join(map(re.escape, rest)))
    found = sorted((int(match[1]), match[0]) for match in map(numbered.fullmatch, paths) if match)
    if not found:
        raise InputError(f"no file matches {pattern}, where {AGENT_MARK} is an agent's number.")
    for expected, (number, path) in enumerate(found, start=min(found[0][0], 1)):
        if number != expected:
            fault = f"is missing for {expected}" if number > expected else f"repeats it: {path}"
            raise InputError(f"{pattern} needs one file for each agent number, but one {fault}.")
    return [path for _, path in found]


def _named(sources: Sequence[str]) -> dict[str, str]:
    """By the first of these that tells all apart: the stem, the folder, the file's name, both."""
    paths = [PurePath(source) for source in sources]
    candidates = (
        [re.sub(r"(\.\w+)?(\.gz|\.bz2)?$", "", path.name, count=1) for path in paths],
        [path.parent.name for path in paths],
        [path.name for path in paths],
        [f"{path.parent.name}/{path.name}" for path in paths],
    )
    for names in () if any(map(is_object, sources)) else candidates:
        if len(set(names)) == len(names) and all(names):
            return dict(zip(names, sources, strict=True))
    return {str(agent): source for agent, source in enumerate(sources)}
