"""`mpi_minimax.run`, and its core, which the command shares."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core.errors import in_python_terms, python_terms
from .._core.plugins import holding
from .._parallel.launch import join_world, on_terminal, user_chose_threads
from .._parallel.signals import catching_stop_signals
from .._parallel.world import World
from .output import output_path
from .progress import Progress, Style
from .session import Outcome, execute
from .spec import Source, Spec, hold_objects, read_document

if TYPE_CHECKING:
    from mpi4py import MPI

    from .._results.reader import Result


def run(
    spec: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    force: bool = False,
    progress: bool = False,
    comm: "MPI.Intracomm | None" = None,
) -> "Result":
    """Runs one experiment, as `mpi-minimax run` does, and returns its result on every rank.

    `spec` is a YAML file or a mapping, and `overrides` maps dotted keys to values. `output` is by
    default the file's stem plus `.h5`, or `result.h5` for a mapping. `comm` is by default all
    ranks. Bad input raises `InputError` on all of them. A run that diverges or is stopped by a
    signal returns normally, and its `status` says so.

    Where the spec takes a file or a `file.py:name`, a mapping may hold the Python object itself.
    Objects are not sent between ranks, so each rank passes its own.
    """
    from threadpoolctl import threadpool_limits

    from .._results.reader import load

    threads = threadpool_limits(None if user_chose_threads() else 1)
    with threads, catching_stop_signals(), holding(), in_python_terms():
        world = join_world(comm)
        style: Style | None = None if progress else "none"
        with world.ending_all_on_crash():
            with world.together():  # rank 0's spec counts, but each rank uses its own objects
                hold_objects(spec, overrides)
            path, outcome = run_spec(world, spec, output, overrides, style, resume, force)
            if outcome.advice and world.is_root:
                print(python_terms(outcome.advice), file=sys.stderr)
            return world.on_root(lambda: load(path))


def run_spec(
    world: World,
    spec: Source,
    output: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any] | None,
    style: Style | None,
    resume: bool,
    force: bool,
) -> tuple[Path, Outcome]:
    parsed = world.on_root(lambda: Spec.parse(read_document(spec, overrides)))
    path = world.on_root(lambda: output_path(spec, output))
    style = style or ("bar" if world.is_root and on_terminal() else "lines")
    return path, execute(parsed, path, world, Progress(style), resume=resume, force=force)
