"""The points of a sweep: the product of the lists in a spec's `sweep` block."""

import hashlib
import itertools
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from .._core.documents import CODE_KEYS, PATH_KEYS, Document, flatten, paths_in
from .._core.errors import InputError
from .._results.layout import Layout
from .._results.reader import Result
from .._run.spec import Spec, parse_assignments, read_document, with_values

_LONGEST = 180  # leaves room for a digest and `.h5.parts` in the usual 255 bytes
_UNSAFE = re.compile(r"[^A-Za-z0-9.+_-]+")


def file_names(choices: Iterable[dict[str, Any]], longest: int = _LONGEST) -> Iterator[str]:
    """Like `method=dsgda,step=0.1,seed=3.h5`, with a digest where that is too long or taken."""
    taken: set[str] = set()
    for choice in choices:
        values = sorted(flatten(choice).items(), key=lambda item: (item[0] == "seed", item[0]))
        stem = ",".join(_pair(key, value) for key, value in values) or "defaults"
        if len(stem) > longest or stem.lower() in taken:  # some file systems ignore case
            stem = f"{stem[:longest]},{hashlib.sha256(repr(values).encode()).hexdigest()[:8]}"
        taken.add(stem.lower())
        yield f"{stem}.h5"


def _pair(key: str, value: Any) -> str:
    if isinstance(value, dict):  # sites' files, by their names
        text = "+".join(map(str, value))
    elif key in PATH_KEYS and isinstance(value, str | list):
        paths = value if isinstance(value, list) else [value]
        text = "+".join(PurePath(str(path)).name for path in paths)  # their folder may move
    elif isinstance(value, float):
        text = repr(value).removesuffix(".0")
    elif isinstance(value, bool | None):
        text = {True: "true", False: "false", None: "null"}[value]
    else:
        text = str(value)
    return f"{_UNSAFE.sub('_', key.rpartition('.')[2]).lstrip('-')}={_UNSAFE.sub('_', text)}"


MAX_POINTS = 10_000
_LIST_KEYS = ("schedule.at",)  # whose one value is a list, so that a grid is a list of lists


class Point(NamedTuple):
    name: str  # of its result file
    spec: Spec


def read_with_sweep(path: Path, assignments: Iterable[str]) -> Document:
    """Refuses a `--set` that the sweep would silently undo."""
    overrides = parse_assignments(assignments)
    document = read_document(path, overrides)
    for swept, key in itertools.product(_axes(document), overrides):
        if f"{key}.".startswith(f"{swept}."):
            raise InputError(
                f"--set {key} would have no effect, because the sweep sets {swept}. Use "
                f"--set 'sweep.{key}=[VALUE]'."
            )
    return document


def points(document: Document) -> list[Point]:
    """All checked, and in the order of nested loops: the block's last key changes fastest."""
    axes = _axes(document)
    if not axes:
        raise InputError(
            "this spec has no sweep block. Add one, as in `sweep: {seed: [0, 1, 2]}`, or use "
            "`mpi-minimax run`."
        )
    for key, values in axes.items():
        if key.partition(".")[0] == "algorithm":
            axes[key] = []
            for value in values:
                axes[key] += grid_in(value) if isinstance(value, dict) else [value]
                _require_few(len(axes[key]))
    _require_few(math.prod(map(len, axes.values())))
    base = {key: value for key, value in document.items() if key != "sweep"}
    choices = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    named = zip(file_names(choices), choices, strict=True)
    grid = [_point(name, base, choice) for name, choice in named]
    _require_distinct(grid)
    return grid


def grid_in(block: Document) -> list[Document]:
    """A method's block once for each combination of the lists in it, at any depth."""
    lists = {
        key: values
        for key, values in flatten(block).items()
        if isinstance(values, list) and (key not in _LIST_KEYS or all(map(_is_list, values)))
    }
    for key, values in lists.items():
        if not values:
            raise InputError(f"the list for {key} in a method's block is empty. Give it a value.")
    _require_few(math.prod(map(len, lists.values())))
    choices = itertools.product(*lists.values())
    return [with_values(block, dict(zip(lists, values, strict=True))) for values in choices]


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _require_few(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(
            f"the sweep has {count:,} points, over the limit of {MAX_POINTS:,}. Shorten its lists."
        )


def _axes(document: Document) -> dict[str, list[Any]]:
    block = document.get("sweep")
    if not isinstance(block, Mapping | None):
        raise InputError("sweep must map dotted keys to lists, as in `algorithm.step: [0.1, 0.2]`.")
    axes = {str(key): values for key, values in (block or {}).items() if values is not None}
    for key, values in axes.items():
        if isinstance(values, Mapping):
            raise InputError(
                f"sweep.{key} must be a list. To vary one of its keys, write it with a dot: "
                f"`{key}.{next(iter(values), 'KEY')}: [...]`."
            )
        if not isinstance(values, list) or not values:
            raise InputError(
                f"sweep.{key} must be a list of one or more values, not {reprlib.repr(values)}."
            )
    return axes


def _point(name: str, base: Document, choice: dict[str, Any]) -> Point:
    blocks_first = dict(sorted(choice.items(), key=lambda item: item[0].count(".")))
    try:
        return Point(name, Spec.parse(with_values(base, blocks_first)))
    except InputError as error:
        raise InputError(f"at the sweep's point {name.removesuffix('.h5')}: {error}") from None


def _require_distinct(grid: list[Point]) -> None:
    """A run that is there twice would count twice in every mean."""
    seen: dict[str, Point] = {}
    for point in grid:
        first = seen.setdefault(repr(point.spec.document()), point)
        if first is not point:
            raise InputError(
                f"the sweep's points {first.name} and {point.name} are the same run. Remove the "
                "repeated value."
            )


def require_unedited(points: Iterable[Point], folder: Path) -> None:
    """One result for each file is enough here, as every point checks its own when it resumes."""
    checked: set[str] = set()
    for point in points:
        files = {
            key: file
            for key, reference in paths_in(point.spec.document())
            if key in CODE_KEYS and (file := reference.rpartition(":")[0]).endswith(".py")
        }
        if checked >= set(files.values()) or not Layout(folder / point.name).head():
            continue
        stored = Result(folder / point.name).data["checksums"]
        for key, file in files.items():
            checksum = stored.get(key.removeprefix("problem."))
            if checksum and Path(file).is_file() and checksum != _checksum(Path(file)):
                raise InputError(
                    f"{file} has changed since {folder / point.name} was run: its checksum "
                    "differs. Undo the edit, choose another folder, or start afresh with --force."
                )
        checked.update(files.values())


def _checksum(file: Path) -> str:
    """Without importing it, which could leave the workers a state that does not survive a fork."""
    return hashlib.sha256(file.read_bytes()).hexdigest()
