"""Where a result's rows are, as one file or as the segments of a live run, and who may write."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from .._core.errors import InputError, option
from .._core.notes import warn
from .hdf5 import Stored, dataset_at, datasets_in, files_behind, pieces_of, read, reading

NEWEST_FORMAT = 2
SERIES = ("iterates", "metrics")
ROW_GROUPS = (*SERIES, "by_agent")
SIGNPOST = "README"  # the only dataset of a result whose numbers are all in its parts
_REQUIRED = (*SERIES, "data", "network", "solution", "state")
_PATIENCE_SECONDS = 2.0  # a run that was just killed takes a moment to go
_HELD_OR_GONE = (errno.EWOULDBLOCK, errno.EACCES, errno.ENOENT, errno.ESTALE)


class Segment(NamedTuple):
    """A file, and how many of its first rows count. Number 0 is the result file itself."""

    number: int
    iterates: int
    metrics: int


class Layout(NamedTuple):
    """The names of a result's files."""

    path: Path

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Layout":
        """Through any link, and also from the name of the parts' folder or of its checkpoint."""
        named = Path(path).resolve()
        if named.match("*.parts/checkpoint.h5"):
            named = named.parent
        return cls(Path(str(named).removesuffix(".parts")))

    @property
    def parts(self) -> Path:
        return self.path.with_name(self.path.name + ".parts")

    @property
    def checkpoint(self) -> Path:
        return self.parts / "checkpoint.h5"

    def segment(self, number: int) -> Path:
        return self.parts / f"segment-{number:06d}.h5" if number else self.path

    def head(self) -> Path | None:
        """The file that describes the run. A checkpoint is newer than the result beside it."""
        return next((path for path in (self.checkpoint, self.path) if path.exists()), None)

    def bytes_held(self) -> int:
        files = [self.path, *self.parts.iterdir()]
        return sum(file.stat().st_size for file in files if file.exists())


def series_of(column: str) -> str:
    """Whose rows it has: `by_agent` has those of `metrics`."""
    return "iterates" if column.startswith("iterates/") else "metrics"


def columns_of(head: h5py.File) -> dict[str, Stored]:
    """The datasets with a row for each recorded round, by path."""
    groups = {name: datasets_in(head[name]) for name in ROW_GROUPS if name in head}
    return {f"{name}/{key}": one for name, group in groups.items() for key, one in group.items()}


def require_format(file: h5py.File, path: Path) -> None:
    version = file.attrs.get("format_version")
    if isinstance(version, np.integer) and version > NEWEST_FORMAT:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {NEWEST_FORMAT}.",
            "Upgrade mpi-minimax.",
            code="result-version",
        )
    if isinstance(version, np.integer) and SIGNPOST in file:
        raise _without_parts(Layout(path))
    if not isinstance(version, np.integer) or not all(name in file for name in _REQUIRED):
        raise InputError(
            f"{path} is an HDF5 file, but not a result of mpi-minimax.", code="file-format"
        )


def segments_of(head: h5py.File) -> list[Segment]:
    if "segments" in head:
        return [Segment(*row) for row in read(dataset_at(head, "segments")).tolist()]
    return [Segment(0, *(dataset_at(head, f"{series}/round").shape[0] for series in SERIES))]


def require_whole(layout: Layout, head: h5py.File) -> None:
    """Opens each file that the head relies on, which HDF5 refuses if it is cut short."""
    if "segments" not in head:
        if pieces_of(
            dataset_at(head, "metrics/round")
        ):  # a view, as earlier releases left at a stop
            raise _without_parts(layout)
        return
    run_id = head.attrs["run_id"]
    try:
        # The state comes first, since a live run's next checkpoint removes it.
        _open_each(files_behind(datasets_in(head["state"]).values()))
        for segment in segments_of(head):
            path = layout.segment(segment.number)
            with reading(path) as file:
                if file.attrs.get("run_id") != run_id or not _holds(file, segment):
                    raise _lost(layout, path)
                _open_each(files_behind([dataset_at(file, "iterates/x")]))
    except FileNotFoundError as error:
        raise _lost(layout, Path(error.filename)) from None
    if _run_in(layout.path) not in (None, run_id):
        raise InputError(
            f"{layout.path} and {layout.parts} hold different runs.",
            "Rename or remove one of them.",
            code="result-damaged",
        )


def _open_each(paths: Iterable[Path]) -> None:
    for path in sorted(paths):
        with reading(path):
            pass


def _holds(file: h5py.File, segment: Segment) -> bool:
    if SIGNPOST in file:
        return False
    rounds = {series: dataset_at(file, f"{series}/round") for series in SERIES}
    return all(
        not pieces_of(column) and column.shape[0] >= getattr(segment, series)
        for series, column in rounds.items()
    )


def _run_in(path: Path) -> str | None:
    with suppress(FileNotFoundError, InputError), reading(path) as file:
        return str(file.attrs["run_id"])
    return None


def _lost(layout: Layout, path: Path) -> InputError:
    return InputError(
        f"{path} held part of the run in {layout.parts}, and was removed or replaced.",
        f"Restore it, or start afresh with {option('--force')}.",
        code="result-damaged",
    )


def _without_parts(layout: Layout) -> InputError:
    return InputError(
        f"{layout.path} is a stopped run whose numbers are in its parts, and there is no "
        f"{layout.checkpoint}.",
        f"Put its folder of parts beside it as {layout.parts.name}, or start afresh with "
        f"{option('--force')}.",
        code="result-damaged",
    )


def is_held(layout: Layout) -> bool:
    """True also where that cannot be told."""
    try:
        with (layout.parts / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


class Lock:
    """Keeps a second run off the output. The kernel releases it if its process dies."""

    def __init__(self, layout: Layout) -> None:
        self._file = layout.parts / "lock"
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._try():
            if time.monotonic() > deadline:
                raise InputError(
                    f"another run is writing {layout.path}.",
                    "Wait for it, stop it, or choose another output.",
                    code="output-locked",
                )
            time.sleep(0.05)

    def release(self) -> None:
        with suppress(OSError):
            self._file.unlink()
        os.close(self._descriptor)
        with suppress(OSError):  # stays if it holds a run
            self._file.parent.rmdir()

    def _try(self) -> bool:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            if os.path.samestat(os.fstat(self._descriptor), self._file.stat()):
                return True
        except OSError as error:
            # File systems without locks answer in many ways, such as Cray DVS with errno 524.
            if error.errno not in _HELD_OR_GONE:
                warn(
                    "output-unlocked",
                    "this file system has no locks, so nothing stops a second run on the output.",
                )
                return True
        os.close(self._descriptor)
        return False
