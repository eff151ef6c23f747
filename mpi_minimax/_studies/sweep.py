"""A sweep: the product of the lists in a spec's `sweep` block, and how its points ended."""

import hashlib
import itertools
import logging
import math
import os
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from .._core.documents import CODE_KEYS, PATH_KEYS, Document, flatten, paths_in
from .._core.errors import InputError
from .._core.notes import warn
from .._core.progress import say
from .._io.source import checksum
from .._run.spec import Spec, parse_assignments, read_document, with_values
from .executor import Executor, Task, TaskReport
from .files import has_begun
from .markup import value_text
from .metrics import History

_MOST_POINTS = 10_000
_LIST_KEYS = ("schedule.at",)  # whose one value is a list, so that a grid is a list of lists
_LONGEST_NAME = 180  # leaves room for a digest and `.h5.parts` in the usual 255 bytes
_UNSAFE = re.compile(r"[^A-Za-z0-9.+_-]+")
_ENDINGS = ("finished", "diverged", "failed")


def run_sweep(
    executor: Executor, spec: Path, assignments: Sequence[str], index: int | None, force: bool
) -> str:
    """All ranks call this together. Returns `finished` or `stopped`, or raises why points failed.

    A stop goes before failures, as a batch job must be requeued for the points that remain.
    """
    world, folder, reports = executor.world, executor.folder, []
    with world.ending_all_on_crash():
        chosen = world.on_root(lambda: _chosen(spec, folder, assignments, index, force))
    for report in executor.run(chosen, "none" if index is None else "lines", force):
        reports.append(report)
        if world.is_root:
            say(f"[{len(reports)}/{len(chosen)}] {_ending(report)}")
    counts = {status: sum(one.status == status for one in reports) for status in _ENDINGS}
    counts["remaining"] = len(chosen) - sum(counts.values())
    if world.is_root:
        words = (f"{count} {status}" for status, count in counts.items() if count)
        print(f"{folder}: {', '.join(words)}", flush=True)
    if counts["remaining"]:
        return "stopped"
    _require_none_failed(reports)
    return "finished"


def _chosen(
    spec: Path, folder: Path, assignments: Sequence[str], index: int | None, force: bool
) -> list[Task]:
    grid = points(read_with_sweep(spec, assignments))
    chosen = grid if index is None else [point_at(grid, index)]
    if others := {path.name for path in folder.glob("*.h5")} - {point.name for point in grid}:
        warn(
            "results-unrelated",
            f"{folder} also holds results that are not of this sweep ({len(others)}, such as "
            f"{min(others)}). `plot` and `table` on the folder include them.",
        )
    if not force:
        _require_unedited(grid, folder)
    return chosen


def _require_none_failed(reports: Sequence[TaskReport]) -> None:
    """Each reason is given once."""
    alike = defaultdict(list)
    for report in reports:
        if error := report.error:
            alike[error.fact.replace(report.name, "")].append((report.name, error))
    reasons = [
        error.within(f"{name} (and {len(others)} more like it)" if others else name)
        for (name, error), *others in alike.values()
    ]
    if len(reasons) > 1:
        raise type(reasons[0])("\n".join(map(str, reasons)), code=reasons[0].code)
    if reasons:
        raise reasons[0]


def _ending(report: TaskReport) -> str:
    """With the codes of its warnings, whose words are given for one point only."""
    codes = dict.fromkeys(note.code for note in report.notes if note.level >= logging.WARNING)
    ending = f"{report.name}: {report.status}"
    return f"{ending} ({', '.join(codes)})" if codes else ending


def read_with_sweep(path: Path, assignments: Iterable[str]) -> Document:
    """Refuses a `--set` that the sweep would silently undo."""
    overrides = parse_assignments(assignments)
    document = read_document(path, overrides)
    for swept, key in itertools.product(_axes(document), overrides):
        if f"{key}.".startswith(f"{swept}."):
            raise InputError(
                f"--set {key} would have no effect, because the sweep sets {swept}.",
                f"Use --set 'sweep.{key}=[VALUE]'.",
                code="option-conflict",
            )
    return document


def points(document: Document) -> list[Task]:
    """All checked, and in the order of nested loops: the block's last key changes fastest."""
    axes = _axes(document)
    if not axes:
        raise InputError(
            "this spec has no sweep block.",
            "Add one, as in `sweep: {seed: [0, 1, 2]}`, or use `mpi-minimax run`.",
            code="key-missing",
        )
    for key, values in axes.items():
        if key.partition(".")[0] == "algorithm":
            axes[key] = []
            for value in values:
                axes[key] += grid_in(value) if isinstance(value, dict) else [value]
                _require_few(len(axes[key]))
    base = {key: value for key, value in document.items() if key != "sweep"}
    choices = _combinations(axes)
    named = zip(file_names(choices), choices, strict=True)
    grid = [_point(name, base, choice) for name, choice in named]
    _require_distinct(grid)
    return grid


def grid_in(block: Document) -> list[Document]:
    """A method's block once for each combination of the lists in it, at any depth."""
    lists = {
        key: values
        for key, values in flatten(block).items()
        if isinstance(values, list)
        and (key not in _LIST_KEYS or all(isinstance(one, list) for one in values))
    }
    for key, values in lists.items():
        if not values:
            raise InputError(
                f"the list for {key} in a method's block is empty.",
                "Give it a value.",
                code="key-value",
            )
    return [with_values(block, choice) for choice in _combinations(lists)]


def _combinations(lists: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    _require_few(math.prod(map(len, lists.values())))
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def point_at(grid: Sequence[Task], index: int) -> Task:
    if index >= len(grid):
        fact = f"--index is {index}, but the sweep's points are 0 to {len(grid) - 1}."
        if os.environ.get("SLURM_ARRAY_TASK_ID") == str(index):  # the batch script gave it
            fact = f"array task {index} has no point: the sweep's are 0 to {len(grid) - 1}."
            raise InputError(fact, f"Submit --array=0-{len(grid) - 1}.", code="option-value")
        raise InputError(fact, code="option-value")
    return grid[index]


def file_names(choices: Iterable[dict[str, Any]], longest: int = _LONGEST_NAME) -> Iterator[str]:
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
    else:
        text = "null" if value is None else value_text(value)
    return f"{_UNSAFE.sub('_', key.rpartition('.')[2]).lstrip('-')}={_UNSAFE.sub('_', text)}"


def _require_few(count: int) -> None:
    if count > _MOST_POINTS:
        raise InputError(
            f"the sweep has {count:,} points, over the limit of {_MOST_POINTS:,}.",
            "Shorten its lists.",
            code="limit-exceeded",
        )


def _axes(document: Document) -> dict[str, list[Any]]:
    block = document.get("sweep")
    if not isinstance(block, Mapping | None):
        raise InputError(
            "sweep must map dotted keys to lists, as in `algorithm.step: [0.1, 0.2]`.",
            code="key-value",
        )
    axes = {str(key): values for key, values in (block or {}).items() if values is not None}
    for key, values in axes.items():
        if isinstance(values, Mapping):
            raise InputError(
                f"sweep.{key} must be a list.",
                f"To vary one of its keys, write it with a dot: "
                f"`{key}.{next(iter(values), 'KEY')}: [...]`.",
                code="key-value",
            )
        if not isinstance(values, list) or not values:
            raise InputError(
                f"sweep.{key} must be a list of one or more values, not {reprlib.repr(values)}.",
                code="key-value",
            )
    return axes


def _point(name: str, base: Document, choice: dict[str, Any]) -> Task:
    blocks_first = dict(sorted(choice.items(), key=lambda item: item[0].count(".")))
    try:
        return Task(name, Spec.parse(with_values(base, blocks_first)).for_study())
    except InputError as error:
        raise error.within(f"at the sweep's point {name.removesuffix('.h5')}") from None


def _require_distinct(grid: list[Task]) -> None:
    """A run that is there twice would count twice in every mean."""
    seen: dict[str, Task] = {}
    for point in grid:
        first = seen.setdefault(repr(point.spec.document()), point)
        if first is not point:
            raise InputError(
                f"the sweep's points {first.name} and {point.name} are the same run.",
                "Remove the repeated value.",
                code="key-value",
            )


def _require_unedited(points: Iterable[Task], folder: Path) -> None:
    """One result for each file is enough here, as every point checks its own when it resumes."""
    checked: set[str] = set()
    for point in points:
        files = {
            key: file
            for key, reference in paths_in(point.spec.document())
            if key in CODE_KEYS and (file := reference.rpartition(":")[0]).endswith(".py")
        }
        if checked >= set(files.values()) or not has_begun(folder / point.name):
            continue
        stored = History.of(folder / point.name).checksums
        for key, file in files.items():
            # Hashed and not imported, which could leave a state that does not survive a fork.
            if key in stored and Path(file).is_file() and stored[key] != checksum(Path(file)):
                raise InputError(
                    f"{file} has changed since {folder / point.name} was run: its checksum "
                    "differs.",
                    "Undo the edit, choose another folder, or start afresh with --force.",
                    code="code-changed",
                )
        checked.update(files.values())
