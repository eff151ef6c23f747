"""Finding the sites, and reading each one's rows on the rank that may have them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath
from typing import Self, TypeVar

import numpy as np

from .._core.arrays import Floats, Integers
from .._core.errors import InputError, counted, listed
from .._core.notes import inform
from .._core.plugins import held, is_object
from .concealing import require_true_header, without_rare_indices
from .gate import Gate
from .sources import Source, advising, read_source
from .spec import AGENT_MARK, DataSpec, Files, are_several

T = TypeVar("T")


@dataclass(frozen=True)
class SiteRows:
    """One site's rows of a source or, with no `agent`, rows that the agents are to share."""

    title: str  # for messages
    source: Source
    agent: int | None
    sets: dict[str, Integers]  # row numbers: all in `train` until the split, then in agent order
    counts: Integers  # of each of its agents' training rows
    files: dict[str, "SiteRows"] = field(default_factory=dict)  # its sets with a file of their own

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


def site_files(files: Files, gate: Gate) -> dict[str, str]:
    """Each site's file or object by its name, in agent order. Empty if all agents share one.

    A pattern stands for what it matches on any rank's host.
    """
    if isinstance(files, dict):
        return files
    if isinstance(files, list):
        return _named(files)
    if not gate.from_root("paths", lambda: are_several(files)):
        return {}
    on_first = gate.from_root("paths", lambda: _matches(files))
    elsewhere = gate.summaries("paths", [] if gate.is_root else list(_matches(files) - on_first))
    with gate.together():
        return _named(_in_agent_order(files, on_first.union(elsewhere)))


def files_for_sites(name: str, files: Files, sites: Sequence[str], gate: Gate) -> dict[str, str]:
    """As `site_files`, for a held-out set. Files that are not named as the sites go in order."""
    found = site_files(files, gate)
    strangers = [site for site in found if site not in sites]
    with gate.together():
        if not found or found.keys() == set(sites):
            return {site: found[site] for site in sites if found}
        # A list of objects comes as a mapping from their places.
        is_named = isinstance(files, dict) and list(files) != list(map(str, range(len(files))))
        if is_named or not len(strangers) == len(found) == len(sites):
            raise InputError(
                f"data.{name} has files for {listed(list(found))}, but the sites are "
                f"{listed(sites)}.",
                "Give each site one, in `site: path` lines if their names differ.",
                code="key-conflict",
            )
    pairs = [f"{file} to site {site}" for site, file in zip(sites, found, strict=True)]
    inform("agents-ordered", f"the files of data.{name} go in order: {listed(pairs)}.")
    return dict(zip(sites, found.values(), strict=True))


def read_own_files(
    files: dict[str, str], spec: DataSpec, reading: int, gate: Gate
) -> list[SiteRows]:
    """Each rank reads those of its own agents."""

    def read(agent: int, title: str, reference: str) -> SiteRows:
        source = _read_for_training(reference, spec, reading, gate)
        return SiteRows.of(title, source, source.usable, agent)

    return each_own_file(files, gate, read)


def each_own_file(files: dict[str, str], gate: Gate, read: Callable[[int, str, str], T]) -> list[T]:
    """Of `read(agent, title, reference)`, for this rank's agents. All ranks call this together."""
    found, named = [], list(files.items())
    with gate.at_site():
        for agent in gate.block(len(named)):
            name, reference = named[agent]
            host = {"file-missing": f"Agent {agent} must run on the host that has it."}
            try:
                with advising(host if gate.ranks > 1 else {}):
                    found.append(read(agent, f"site {name}", reference))
            except InputError as error:
                raise error.within(f"site {name}") from None
    return found


def _read_for_training(reference: str, spec: DataSpec, reading: int, gate: Gate) -> Source:
    source = read_source(reference, spec, reading)
    if not gate.promise:
        return source
    require_true_header(source, spec)
    if 0 < (unlabelled := len(source) - len(source.usable)) < gate.min_rows:  # more, all are told
        rows = counted(unlabelled, "row")
        inform("rows-unlabelled", f"{source.name} has {rows} with no label, left out of the run.")
    return without_rare_indices(source, gate.min_rows)


def read_shared(
    spec: DataSpec, reading: int, gate: Gate
) -> tuple[list[SiteRows], tuple[str, ...] | None]:
    """The rows of one source, and the names of the sites in it if `data.site` is set."""
    assert isinstance(spec.train, str)
    given = held(spec.train) if is_object(spec.train) else None
    if isinstance(given, list) and given and isinstance(given[0], SiteRows):
        return given, None
    with gate.at_site():
        source = _read_for_training(spec.train, spec, reading, gate)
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
