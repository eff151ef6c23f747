"""Finding the sites, and reading each one's rows on the rank that may have them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Self, TypeVar

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError
from .._core.notes import collecting, emit
from .._core.plugins import held, is_object
from .gate import Gate
from .sources import Source, advising, read_source
from .spec import AGENT_MARK, DataSpec

T = TypeVar("T")


@dataclass(frozen=True)
class SiteRows:
    """One site's rows of a source or, with no `agent`, rows that the agents are to share."""

    title: str  # for messages
    source: Source
    agent: int | None
    sets: dict[str, Integers]  # row numbers: all in `train` until the split, then in agent order
    counts: Integers  # of each of its agents' training rows

    @classmethod
    def of(cls, title: str, source: Source, rows: Integers, agent: int | None = None) -> Self:
        return cls(title, source, agent, {"train": rows}, np.array([len(rows)]))

    @property
    def labels(self) -> Floats:
        """Of all the source's rows. They are ±1 or real targets once the schema is agreed."""
        assert self.source.labels is not None
        return self.source.labels


def each_source(sites: Sequence[SiteRows], work: Callable[[Source], T]) -> list[T]:
    """For each site, but done only once for a table that several sites are in."""
    once = cache(work)
    return [once(site.source) for site in sites]


def sources_of(sites: Sequence[SiteRows]) -> dict[str, Source]:
    """Each once: by its own name if several sites are in it, and else by its site's title."""
    return {site.source.name if site.source.site else site.title: site.source for site in sites}


def site_files(spec: DataSpec, gate: Gate) -> dict[str, str]:
    """Each site's file or object by its name, in agent order. Empty if all agents share one.

    A pattern stands for what it matches on any rank's host.
    """
    train = spec.train
    if isinstance(train, dict):
        return train
    if isinstance(train, list):
        return _named(train)
    if not gate.from_root("paths", lambda: spec.per_agent):
        return {}
    on_first = gate.from_root("paths", lambda: _matches(train))
    elsewhere = gate.summaries("paths", [] if gate.is_root else list(_matches(train) - on_first))
    with gate.together():
        return _named(_in_agent_order(train, on_first.union(elsewhere)))


def read_own_files(
    files: dict[str, str], spec: DataSpec, reading: int, gate: Gate
) -> list[SiteRows]:
    """Each rank reads those of its own agents."""
    sites, named = [], list(files.items())
    with gate.together(), collecting(hold=True) as notes:
        for agent in gate.block(len(named)):
            name, reference = named[agent]
            host = {"file-missing": f"Agent {agent} must run on the host that has it."}
            try:
                with advising(host if gate.ranks > 1 else {}):
                    source = read_source(reference, spec, reading)
            except InputError as error:
                raise error.within(f"site {name}") from None
            sites.append(SiteRows.of(f"site {name}", source, source.usable, agent))
    for note in gate.summaries_to_root("notes", notes):
        emit(note)
    return sites


def read_shared(spec: DataSpec, reading: int) -> tuple[list[SiteRows], tuple[str, ...] | None]:
    """The rows of one source, and the names of the sites in it if `data.site` is set."""
    assert isinstance(spec.train, str)
    given = held(spec.train) if is_object(spec.train) else None
    if isinstance(given, list) and given and isinstance(given[0], SiteRows):
        return given, None
    source = read_source(spec.train, spec, reading)
    if not source.site:
        return [SiteRows.of(spec.title, source, source.usable)], None
    # Not `categories`, to which the site NA is a gap.
    found, codes = np.unique(source.site.text()[source.usable].astype(str), return_inverse=True)
    if found[0] == "":
        row, remedy = source.usable[codes.argmin()], "Fill it in or remove the row."
        raise source.site.error(row, "the site is missing.", remedy, code="cell-missing")
    ends = np.bincount(codes).cumsum()[:-1]
    pieces = np.split(source.usable[np.argsort(codes, kind="stable")], ends)
    rows = dict(zip(found.tolist(), pieces, strict=True))
    names = tuple(naturally(rows))
    return [
        SiteRows.of(f"site {x}", source, rows[x], agent) for agent, x in enumerate(names)
    ], names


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
            raise InputError(f"no file matches {pattern}.", "Check the path.", code="file-missing")
        return naturally(paths)
    first, *rest = pattern.split(AGENT_MARK)
    numbered = re.compile(re.escape(first) + r"(\d+)" + r"\1".join(map(re.escape, rest)))
    found = sorted((int(match[1]), match[0]) for match in map(numbered.fullmatch, paths) if match)
    if not found:
        raise InputError(
            f"no file matches {pattern}, where {AGENT_MARK} is an agent's number.",
            code="file-missing",
        )
    rule = f"{pattern} needs one file for each agent number"
    for expected, (number, path) in enumerate(found, start=min(found[0][0], 1)):
        if number > expected:
            raise InputError(f"{rule}, but one is missing for {expected}.", code="file-missing")
        if number < expected:
            raise InputError(f"{rule}, but {path} repeats {number}.", code="key-value")
    return [path for _, path in found]


def _named(references: Sequence[str]) -> dict[str, str]:
    """By the first of these that tells all apart: the stem, the folder, the file's name, both."""
    if not any(map(is_object, references)):
        paths = [PurePath(reference) for reference in references]
        for names in (
            [re.sub(r"(\.\w+)?(\.gz|\.bz2)?$", "", path.name, count=1) for path in paths],
            [path.parent.name for path in paths],
            [path.name for path in paths],
            [f"{path.parent.name}/{path.name}" for path in paths],
        ):
            if len(set(names)) == len(names) and all(names):
                return dict(zip(names, references, strict=True))
    return {str(agent): reference for agent, reference in enumerate(references)}
