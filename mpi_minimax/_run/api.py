"""`mpi_minimax.run`, and its core, which the command shares."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core.notes import emit
from .._core.plugins import holding
from .._core.progress import Style
from .._parallel.launch import join_world, limited_threads, on_terminal
from .._parallel.signals import catching_stop_signals
from .._parallel.world import World
from .output import output_path
from .session import Outcome, run_to_file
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
    """Runs one experiment, as ``mpi-minimax run`` does.

    Under ``mpirun``, every rank calls this and takes a block of the agents. Otherwise this process
    takes them all. The iterates are the same either way.

    Parameters
    ----------
    spec : path or mapping
        A YAML file, or the same keys as a mapping. Where a key takes a file or a ``file.py:name``,
        a mapping may hold the Python object itself. Objects are not sent between ranks, so each
        rank passes its own.
    output : path, optional
        The result file. By default the spec's stem plus ``.h5``, or ``result.h5`` for a mapping.
    overrides : mapping, optional
        New values for dotted keys, as in ``{"algorithm.step": 0.1}``. None unsets a key.
    resume : bool
        Continue the result, or start it if there is none.
    force : bool
        Replace an existing result.
    progress : bool
        Show progress on standard error.
    comm : mpi4py.MPI.Intracomm, optional
        The ranks that take part. By default all.

    Returns
    -------
    Result
        On every rank. A run that diverges or is stopped by a signal returns too, and its `status`
        says so. Its `notes` also go to the logger ``mpi_minimax``, which prints them by default.

    Raises
    ------
    InputError
        On every rank, if the spec, a file or an argument is wrong.
    RunError
        If the run cannot go on, as on a full disk. Every committed round is kept.

    Examples
    --------
    >>> spec = {"data": {"train": "a9a"}, "network": {"agents": 10}, "rounds": 500}
    >>> result = mpi_minimax.run(spec, "a9a.h5")
    >>> result.final["test_auc"]
    """
    with limited_threads(), catching_stop_signals(), holding():
        world = join_world(comm)
        style: Style | None = None if progress else "none"
        with world.ending_all_on_crash():
            with world.together():  # rank 0's spec counts, but each rank uses its own objects
                hold_objects(spec, overrides)
            path, outcome = run_spec(world, spec, output, overrides, style, resume, force)
            return world.on_root(lambda: _concluded(path, outcome))


def _concluded(path: Path, outcome: Outcome) -> "Result":
    """The result, once the notes on how the run ended are given."""
    from .._results.reader import load
    from .._results.remarks import conclusions

    result = load(path)
    for note in conclusions(result):
        emit(note)
    if outcome.ending:
        emit(outcome.ending)
    return result


def run_spec(
    world: World,
    spec: Source,
    output: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any] | None,
    style: Style | None,
    resume: bool,
    force: bool,
) -> tuple[Path, Outcome]:
    """With no `style`, progress is shown as suits standard error."""
    parsed, path = world.on_root(
        lambda: (Spec.parse(read_document(spec, overrides)), output_path(spec, output))
    )
    style = style or ("bar" if world.is_root and on_terminal() else "lines")
    return path, run_to_file(parsed, path, world, style, resume=resume, force=force)
