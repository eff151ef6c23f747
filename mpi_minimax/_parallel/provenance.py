"""Hosts have their own disks, and so may hold different copies of the code."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import __version__
from .._core.documents import CODE_KEYS, flatten
from .._core.errors import InputError
from .._core.plugins import is_object, load
from .world import World

_PACKAGE = Path(__file__).parents[1]


def require_same_package(world: World) -> None:
    """One rank reads each installation, to spare a shared file system."""
    places = world.allgather((world.hosts[world.rank], str(_PACKAGE)))
    own = {}
    if len(set(places)) > 1 and places.index(places[world.rank]) == world.rank:
        sources = _checksum(sorted(_PACKAGE.rglob("*.py")))
        own["mpi-minimax"] = f"version {__version__}, checksum {sources}"
    _require_same(world, own, "Install the same version on every host.")


def require_same_code(world: World, document: Mapping[str, Any]) -> None:
    """The user's files that a spec names, and the modules beside them that are loaded so far."""
    if world.size == 1:
        return
    own: dict[str, str] = {}
    for key, reference in flatten(document).items():
        if key in CODE_KEYS and ":" in reference:
            with suppress(Exception):  # loading it will say what is wrong
                own.update(_checksums(key, reference))
    _require_same(world, own, "Give every host the same copy.")


def _checksums(key: str, reference: str) -> Iterator[tuple[str, str]]:
    if is_object(reference):
        yield f"the object given as {key}", f"checksum {load(key, reference, '').checksum[:12]}"
        return
    where = reference.rpartition(":")[0]
    if where.endswith(".py"):
        files = {where: where} | dict(_modules_in(Path(where).parent))
    else:
        spec, package = importlib.util.find_spec(where), where.partition(".")[0]
        files = {f"the module {name}": file for name, file in _modules() if _top(name) == package}
        if spec and spec.origin:
            files[f"the module {where}"] = spec.origin
    for name, file in files.items():
        yield name, f"checksum {_checksum([Path(file)])}"


def _modules_in(folder: Path) -> Iterator[tuple[str, str]]:
    """Those imported from the folder itself, and not from a virtual environment inside it."""
    for name, file in _modules():
        home = str(folder / _top(name))
        if file.startswith((f"{home}.", f"{home}/")):
            yield file, file


def _modules() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # getattr would wake lazy modules
        if isinstance(file, str) and file.endswith(".py") and _top(name) != _PACKAGE.name:
            yield name, file


def _top(module: str) -> str:
    return module.partition(".")[0]


def _checksum(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _require_same(world: World, own: Mapping[str, str], remedy: str) -> None:
    first: dict[str, tuple[int, str]] = {}
    of_ranks = world.allgather(own)
    with world.together():
        for rank, copies in enumerate(of_ranks):
            for name, copy in copies.items():
                other_rank, other = first.setdefault(name, (rank, copy))
                if copy != other:
                    raise InputError(
                        f"{name} differs between {world.name_of(other_rank)} ({other}) and "
                        f"{world.name_of(rank)} ({copy}).",
                        remedy,
                        code="code-differs",
                    )
