"""Enough of the data to know its sites, and so the number of agents."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from msgspec import Struct

from .._core.errors import InputError
from .._core.plugins import held, is_object
from .._parallel.world import World
from .gate import Gate
from .portions import Portion, Reader
from .privacy import Privacy
from .sites import site_files, site_names
from .sources import READING
from .spec import DataSpec
from .split import require_rows

Record = Mapping[str, Any]  # a result's `/data`


class OpenedData(Struct, frozen=True):
    spec: DataSpec
    gate: Gate
    reading: int
    sites: tuple[str, ...] | None
    files: dict[str, str]  # of each site, still unread
    shared: list[Portion]  # or else this rank's part of the one source, if it has read any


def open_data(
    spec: DataSpec,
    agents: int | None,
    world: World,
    reading: int = READING,
    promise: Privacy | None = None,
    stored: Record | None = None,
    whole: bool = False,
) -> OpenedData:
    """All ranks call this together. With `whole`, rank 0 holds all of a shared source.

    A resumed run gives the `reading` that it began with and, on rank 0, its `stored` record. Under
    a differential promise no file is read yet, and a resumed run does not even look for them.
    """
    gate, shared, sites = Gate(world, promise), list[Portion](), None
    if is_differential := bool(promise and promise.is_differential):
        sites = gate.from_root("paths", lambda: tuple(stored.get("sites", ())) if stored else None)
    with gate.together():
        if promise and spec.scale == "max-abs":
            raise InputError(
                "data.scale: max-abs divides by a cell's value, which privacy keeps at its site.",
                "Use data.scale: standard.",
                code="privacy-refused",
            )
    files = site_files(spec.train, gate) if sites is None else {}
    if files or is_differential:
        gate.counts, sites = True, sites or tuple(files) or None
    else:
        shared, sites = _read_shared(Reader(spec, reading, gate, whole=whole), agents or 0)
    gate.extent.sites = len(sites or ()) or 1
    with gate.together():
        if sites and agents not in (None, len(sites)):
            found = "sites are in" if spec.site is not None else "files match"
            raise InputError(
                f"network.agents is {agents}, but {len(sites)} {found} {spec.title}.",
                code="key-conflict",
            )
        if is_differential:
            _require_public_files(spec, files)
    return OpenedData(spec, gate, reading, sites, files, shared)


def among_readers(portions: list[Portion], gate: Gate) -> AbstractContextManager[None]:
    """For the readers' work on a shared source. The other ranks wait, and learn if it fails."""
    return gate.alike() if portions and portions[0].readers.ranks > 1 else gate.together()


def _read_shared(reader: Reader, agents: int) -> tuple[list[Portion], tuple[str, ...] | None]:
    """And the names of the sites in it, if `data.site` is set."""
    spec, gate, names = reader.spec, reader.gate, None
    assert isinstance(spec.train, str)
    given = held(spec.train) if is_object(spec.train) else None
    if isinstance(given, list) and given and isinstance(given[0], Portion):
        return list(given), None
    portions = reader.shared(spec.title, spec.train)
    with among_readers(portions, gate):
        names = site_names(portions[0]) if portions else None

    def checked() -> tuple[str, ...] | None:
        if not names:  # at once, since a large graph's spectrum takes minutes
            count = portions[0].usable
            held_out = sum(round(part * count) for part in spec.fractions().values())
            require_rows(count - held_out, agents, spec)
        return names

    return portions, gate.from_root("site names", checked)


def _require_public_files(spec: DataSpec, files: dict[str, str]) -> None:
    private = {os.path.realpath(path) for path in files.values() or [str(spec.train)]}
    for name, path in spec.held_out_files().items():
        if os.path.realpath(str(path)) in private:
            raise InputError(
                f"data.{name} is taken to be public, but {path} holds training rows.",
                f"Give a public file, or remove data.{name}.",
                code="privacy-refused",
            )
