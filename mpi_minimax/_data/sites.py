"""Finding the sites, and reading each one's rows on the rank that may have them."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError, listed
from .._core.notes import inform
from .._core.plugins import is_object
from .gate import Gate
from .labels import LabelRule
from .portions import Portion, Reader
from .sources import Source, advising
from .spec import AGENT_MARK, Files, are_several


class SiteRows(Struct, frozen=True):
    """One site's rows of a source or, with no `agent`, rows that the agents are to share."""

    title: str  # for messages
    source: Source  # with the labels of all its rows, and their features if it was read whole
    agent: int | None
    sets: dict[str, Integers]  # row numbers: all in `train` until the split, then in agent order
    counts: Integers  # of each of its agents' training rows
    files: dict[str, "SiteRows"] = field(default_factory=dict)  # its sets with a file of their own

    @classmethod
    def of(cls, title: str, source: Source, rows: Integers, agent: int | None = None) -> Self:
        return cls(title, source, agent, {"train": rows}, np.array([len(rows)]))

    @property
    def labels(self) -> Floats:
        """Of all the source's rows, as ±1 or targets."""
        assert self.source.labels is not None
        return self.source.labels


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


def read_own_files(files: dict[str, str], reader: Reader) -> list[Portion]:
    """Each rank reads those of its own agents. All ranks call this together."""
    portions, named, gate = [], list(files.items()), reader.gate
    with gate.at_site():
        for agent in gate.block(len(named)):
            name, reference = named[agent]
            host = {"file-missing": f"Agent {agent} must run on the host that has it."}
            try:
                with advising(host if gate.ranks > 1 else {}):
                    portions.append(reader.alone(f"site {name}", reference))
            except InputError as error:
                raise error.within(f"site {name}") from None
    return portions


def site_names(portion: Portion) -> tuple[str, ...] | None:
    """In agent order, if `data.site` is set."""

    def names_in(piece: Source) -> set[str]:
        assert piece.site
        cells = piece.site.text()[piece.usable]  # Not `categories`, to which the site NA is a gap.
        if "" in (names := set(cells)):
            row, remedy = piece.usable[(cells == "").argmax()], "Fill it in or remove the row."
            raise piece.site.error(row, "the site is missing.", remedy, code="cell-missing")
        return names

    if not portion.head.site:
        return None
    own = set[str]().union(*portion.each(names_in))
    return tuple(naturally(set(portion.readers.summaries("site names", list(own)))))


def sites_in(
    portion: Portion, rule: LabelRule, agent: int | None, names: Sequence[str] | None = None
) -> list[SiteRows]:
    """On its first reader: those of these `names`, or else the one of that `agent`.

    From here on, the labels of all pieces are ±1 or targets.
    """
    agents = {name: agent for agent, name in enumerate(names or ())}

    def owners_in(piece: Source) -> Array:
        owners = np.full(len(piece), len(agents) or 1, np.min_scalar_type(len(agents) + 1))
        cells = piece.site.text()[piece.usable] if piece.site and agents else ()
        owners[piece.usable] = [agents[name] for name in cells] or 0
        return owners

    encoded = portion.each(lambda x: replace(x, labels=rule.encode(x.name, x.labels)))
    portion.pieces = dict(zip(portion.pieces, encoded, strict=True))
    kind = np.float64 if rule.is_real else np.float32
    labels = portion.gathered([np.asarray(piece.labels, kind) for piece in encoded])
    source, owners = replace(portion.head, labels=labels), portion.gathered(portion.each(owners_in))
    if not portion.readers.is_root:
        return []
    numbers: Array = np.arange(portion.rows, dtype=np.int32 if portion.rows < 2**31 else np.int64)
    if not names:
        return [SiteRows.of(portion.title, source, numbers[owners == 0], agent)]
    rows = np.split(numbers[grouping(owners, len(names))], np.bincount(owners).cumsum())
    return [SiteRows.of(f"site {name}", source, rows[at], at) for name, at in agents.items()]


def grouping(owners: Array, count: int) -> Integers:
    """The stable order of numbers up to `count`. NumPy sorts short ones by counting."""
    return np.argsort(owners.astype(np.min_scalar_type(count), copy=False), kind="stable")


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
