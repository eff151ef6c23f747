"""Where a result's rows are, as one file or as the segments of a live run, and who may write."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from .._core.arrays import Array, Integers
from .._core.errors import InputError, option
from .._core.notes import warn
from .hdf5 import create, datasets_in, read, write

FORMAT_VERSION = 1
SERIES = ("iterates", "metrics")
ROW_GROUPS = (*SERIES, "by_agent")
_REQUIRED = (*SERIES, "data", "network", "solution", "state")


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
        """Through any link, and also from the name of the parts' folder."""
        return cls(Path(str(Path(path).resolve()).removesuffix(".parts")))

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


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Anything wrong with the file, but its absence, becomes an InputError."""
    try:
        with _opened(path) as file:
            yield file
    except FileNotFoundError:
        raise
    except PermissionError:
        raise InputError(
            f"cannot read {path}: permission denied.", code="file-unreadable"
        ) from None
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        # HDF5 looks the name up again once it has opened it, and NFS drops a removed open file.
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, "No such file", str(path)) from None
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{path} is truncated, damaged or not a result file ({reason}).",
            "Check the path, or restore the result from a copy.",
            code="result-damaged",
        ) from None


def _opened(path: Path) -> h5py.File:
    """Without a lock: files never change once they have their name, and some mounts have none."""
    # HDF5 insists on the flags of any handle that this process already has on the file.
    for locking in (False, "best-effort", True):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if "locking" not in str(error).replace(str(path), ""):
                raise
    return h5py.File(path, "r")


def series_of(column: str) -> str:
    """Whose rows it has: `by_agent` has those of `metrics`."""
    return "iterates" if column.startswith("iterates/") else "metrics"


def columns_of(head: h5py.File) -> dict[str, h5py.Dataset]:
    """The datasets with a row for each recorded round, by path."""
    groups = {name: datasets_in(head[name]) for name in ROW_GROUPS if name in head}
    return {f"{name}/{key}": one for name, group in groups.items() for key, one in group.items()}


def require_format(file: h5py.File, path: Path) -> None:
    version = file.attrs.get("format_version")
    if isinstance(version, np.integer) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}.",
            "Upgrade mpi-minimax.",
            code="result-version",
        )
    if not isinstance(version, np.integer) or not all(name in file for name in _REQUIRED):
        raise InputError(
            f"{path} is an HDF5 file, but not a result of mpi-minimax.", code="file-format"
        )


def segments_of(head: h5py.File) -> list[Segment]:
    if "segments" in head:
        return [Segment(*row) for row in head["segments"][()].tolist()]
    return [Segment(0, *(len(head[f"{series}/round"]) for series in SERIES))]


def require_whole(
    layout: Layout, segments: Sequence[Segment], run_id: str, state: Iterable[h5py.Dataset] = ()
) -> None:
    lost = [path for path in files_behind(state) if not path.exists()]
    for segment in segments:
        lost += _lost_of(layout, segment, run_id)
    if lost:
        raise InputError(
            f"{lost[0]} held rounds of the run in {layout.parts}, and was removed or replaced.",
            f"Restore it, or start afresh with {option('--force')}.",
            code="result-damaged",
        )


def _lost_of(layout: Layout, segment: Segment, run_id: str) -> list[Path]:
    path = layout.segment(segment.number)
    if not path.exists():
        return [path]
    with reading(path) as file:
        short = any(len(file[f"{series}/round"]) < getattr(segment, series) for series in SERIES)
        if short or file.attrs.get("run_id") != run_id:
            return [path]
        if file["metrics/round"].is_virtual:  # a view, which is nothing without its checkpoint
            return [layout.checkpoint]
        return [share for share in files_behind([file["iterates/x"]]) if not share.exists()]


_PATIENCE_SECONDS = 2.0  # a run that was just killed takes a moment to go
_HELD_OR_GONE = (errno.EWOULDBLOCK, errno.EACCES, errno.ENOENT, errno.ESTALE)


def is_held(layout: Layout) -> bool:
    """True also where that cannot be told."""
    try:
        with (layout.parts / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


class Lock:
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


# HDF5 reads a missing or unreadable piece as a fill value, without a word. So only other programs
# read through such a dataset: here it is a list of pieces, and each is opened by name.


# A file, relative to the folder of the one that refers to it, and how much of its dataset counts.
Piece = tuple[str, tuple[int, ...]]


def create_joined(
    file: h5py.File, name: str, pieces: Sequence[Piece], axis: int, dtype: type = np.float64
) -> h5py.Dataset:
    shape = list(pieces[0][1])
    shape[axis] = sum(size[axis] for _, size in pieces)
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_fill_value(np.array(np.nan if dtype is np.float64 else -1, dtype))
    space, corner = h5py.h5s.create_simple(tuple(shape)), [0] * len(shape)
    for holder, size in pieces:
        source = h5py.h5s.create_simple(size)
        source.select_hyperslab((0,) * len(shape), size)
        space.select_hyperslab(tuple(corner), size)
        # In these names, % would begin a pattern.
        names = (os.fsencode(text.replace("%", "%%")) for text in (holder, name))
        settings.set_virtual(space, *names, source)
        corner[axis] += size[axis]
    return create(file, name, tuple(shape), dtype, settings)


def pieces_of(dataset: h5py.Dataset) -> Iterator[tuple[Path, Sequence[int], Sequence[int]]]:
    """Each one's file, and its first and last index along every axis."""
    for piece in dataset.virtual_sources() if dataset.is_virtual else ():
        path = Path(dataset.file.filename).parent / piece.file_name.replace("%%", "%")
        yield path, *piece.vspace.get_select_bounds()


def files_behind(datasets: Iterable[h5py.Dataset]) -> set[Path]:
    return {path for dataset in datasets for path, *_ in pieces_of(dataset)}


def read_rows(dataset: h5py.Dataset, rows: Integers | range, *spans: slice) -> Array:
    """Ascending rows of any dataset, and unbroken spans of its next axes."""
    if not dataset.is_virtual:
        if len(rows) == len(dataset) and not spans:
            return read(dataset)
        return np.asarray(dataset[(_as_slice(rows), *spans)])
    spans += (slice(None),) * (dataset.ndim - 1 - len(spans))
    others = [range(size)[span] for size, span in zip(dataset.shape[1:], spans, strict=True)]
    wanted = [np.asarray(rows), *(np.arange(span.start, span.stop) for span in others)]
    found = np.empty([len(indices) for indices in wanted], dataset.dtype)
    for path, *corners in pieces_of(dataset):
        places, within = [], []
        for indices, first, last in zip(wanted, *corners, strict=True):
            places.append(slice(*np.searchsorted(indices, [first, last + 1])))
            within.append(indices[places[-1]] - first)
        if all(map(len, within)):
            with reading(path) as file:
                inner = (slice(indices[0], indices[-1] + 1) for indices in within[1:])
                found[tuple(places)] = read_rows(file[dataset.name], within[0], *inner)
    return found


def _as_slice(rows: Integers | range) -> slice | Integers:
    """HDF5 reads a regular selection far faster than a list."""
    if isinstance(rows, range):
        return slice(rows.start, rows.stop)
    steps = np.diff(rows)
    if len(steps) and (steps != steps[0]).any():
        return rows
    return slice(int(rows[0]), int(rows[-1]) + 1, int(steps[0]) if len(steps) else 1)


_AXES = {
    "iterates/x": ("round", "agent", "x_coordinate"),
    "iterates/y": ("round", "agent", "y_coordinate"),
    "metrics/*": ("round",),
    "by_agent/*": ("round", "agent"),
    "solution/x": ("x_coordinate",),
    "solution/y": ("y_coordinate",),
    "network/edges": ("entry", "end"),
    "network/weights": ("entry",),
    "network/links": ("link", "end"),
    "network/pu[ls][lh]": ("graph", "link"),
    "data/rows": ("agent",),
    "data/positives": ("agent",),
    "data/sites": ("agent",),
    "model/site_*": ("agent",),
    "data/feature_names": ("feature",),
    "data/scale_divisors": ("feature",),
    "data/train_rows": ("train_row",),
    "data/test_rows": ("test_row",),
    "data/validation_rows": ("validation_row",),
    "notes/*": ("note",),
    "state/estimator/table": ("sample", "table_column"),
    "state/*": ("agent", "coordinate"),
}
# netCDF's mark of an axis that has a length but no values. It takes no room.
_LENGTH_ONLY = "This is a netCDF dimension but not a netCDF variable.{:10d}"


def name_axes(file: h5py.File) -> None:
    """`round` belongs to its group. Other scales are at the root, so that groups gain nothing."""
    found = {path: dataset for path, dataset in datasets_in(file).items() if dataset.shape}
    agents, dim_x = found["iterates/x"].shape[1:]
    scales = {"agent": write(file, "agent", np.arange(agents))}
    scales["agent"].make_scale("agent")
    scales["coordinate"] = _length_only(file, "coordinate", dim_x + found["iterates/y"].shape[2])
    for path in [path for path in found if path.partition("/")[2] == "round"]:
        scales[path] = found.pop(path)
        scales[path].make_scale("round")
    for path, dataset in found.items():
        names = next((names for like, names in _AXES.items() if fnmatchcase(path, like)), ())
        for axis, length in enumerate(dataset.shape):
            name = names[axis] if axis < len(names) else ""
            if name == "round":
                name = f"{path.partition('/')[0]}/round"
            if not name or (name in scales and len(scales[name]) != length):
                name = f"{path.replace('/', '_')}_{axis}"
            if name not in scales:
                scales[name] = _length_only(file, name, length)
            h5py.h5ds.attach_scale(dataset.id, scales[name].id, axis)


def _length_only(file: h5py.File, name: str, length: int) -> h5py.Dataset:
    scale = create(file, name, (length,), np.float32)
    scale.make_scale(_LENGTH_ONLY.format(length))
    return scale
