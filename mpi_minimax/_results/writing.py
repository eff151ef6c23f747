"""Writing HDF5 files that appear whole or not at all, and merging a run's parts into one."""

import errno
import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5ds

from .._core.errors import RunError, option
from .._core.limits import NO_ROOM
from .._core.progress import phase
from .hdf5 import (
    Stored,
    create,
    dataset_at,
    datasets_in,
    describe,
    description_of,
    pieces_of,
    read,
    read_rows,
    reading,
    write,
    write_group,
    write_rows,
)
from .layout import (
    ROW_GROUPS,
    SIGNPOST,
    Layout,
    Segment,
    columns_of,
    require_whole,
    segments_of,
    series_of,
)

COPY_BYTES = 4 * 2**20
_WRITTEN_EARLY = 2**19  # bytes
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
    "network/pull": ("graph", "link"),
    "network/push": ("graph", "link"),
    "data/rows": ("agent",),
    "data/positives": ("agent",),
    "data/sites": ("agent",),
    "model/site_*": ("agent",),
    "data/feature_names": ("feature",),
    "data/scale_divisors": ("feature",),
    "data/train_rows": ("train_row",),
    "data/test_rows": ("test_row",),
    "data/validation_rows": ("validation_row",),
    "data/columns/rows": ("agent",),
    "data/columns/n*": ("column",),
    "data/columns/k*": ("column",),
    "data/columns/*": ("agent", "column"),
    "sent/numbers": ("agent", "message"),
    "sent/*": ("message",),
    "notes/*": ("note",),
    "state/estimator/table": ("sample", "table_column"),
    "state/*": ("agent", "coordinate"),
}
# netCDF's mark of an axis that has a length but no values. It takes no room.
_LENGTH_ONLY = "This is a netCDF dimension but not a netCDF variable.{:10d}"


class _GuardedFile(io.FileIO):
    """Keeps write errors from HDF5, which crashes on a full disk, to be raised once it closes."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        if size >= _WRITTEN_EARLY and hasattr(os, "posix_fadvise"):
            with suppress(OSError):  # the disk then begins at once, and not only at the sync
                os.posix_fadvise(self.fileno(), self.tell() - size, size, os.POSIX_FADV_DONTNEED)
        return size

    def readinto(self, buffer: Any) -> int:
        """HDF5 may read back what was never written. It refuses zeros, but not any stray bytes."""
        room = memoryview(buffer).cast("B")
        count = super().readinto(room) or 0
        room[count:] = bytes(len(room) - count)
        return len(room)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.error = self.error or error
        return size or 0


@contextmanager
def new_file(path: Path, scratch: Path) -> Iterator[h5py.File]:
    """Written under another name in `scratch`, synced, and then renamed."""
    temporary = scratch / (f"{path.name}.tmp" if path.parent == scratch else "result.tmp")
    try:
        with _GuardedFile(temporary, "w+") as sink:
            try:
                with h5py.File(sink, "w") as file:
                    yield file
            finally:
                if sink.error:
                    raise sink.error
            os.fsync(sink.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()
    _sync_folder(path.parent)


def remove_unfinished(scratch: Path) -> None:
    """A kill during the merge leaves a file as large as the result."""
    for path in scratch.glob("*.tmp"):
        path.unlink(missing_ok=True)


@contextmanager
def writing(result: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fact = f"cannot write {result}: {error.strerror or error}. Every committed round is kept."
        then = f"and continue with {option('--resume')}."
        if error.errno in NO_ROOM:
            raise RunError(fact, f"Make room, {then}", code="disk-full") from None
        raise RunError(fact, f"Put that right, {then}", code="output-unwritable") from None


def write_share(result: Path, name: str, arrays: Mapping[str, Any]) -> None:
    """Some agents' part of a segment or a checkpoint, from any rank that sees the folder."""
    parts = Layout(result).parts
    with writing(result), new_file(parts / name, parts) as file:
        write_group(file, arrays)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def write_merged(layout: Layout) -> None:
    with reading(layout.checkpoint) as head:
        require_whole(layout, head)
        with writing(layout.path), new_file(layout.path, layout.parts) as file:
            file.attrs.update(head.attrs)
            for name in head.keys() - {*ROW_GROUPS, "segments", "state"}:
                head.copy(name, file)
            for name, array in datasets_in(head["state"]).items():
                if array.shape:
                    copy = create(file, f"state/{name}", array.shape, array.dtype)
                    _copy_rows(array, array.shape[0], copy, 0)
                else:
                    write(file, f"state/{name}", read(array))
            segments, targets = segments_of(head), {}
            for name, column in columns_of(head).items():
                shape = (sum(_rows(segment, name) for segment in segments), *column.shape[1:])
                targets[name] = create(file, name, shape, column.dtype)
                describe(targets[name], description_of(column))
            copy_segments(layout, segments, targets)
            name_axes(file)


def copy_segments(
    layout: Layout, segments: Sequence[Segment], targets: Mapping[str, Stored]
) -> None:
    done = dict.fromkeys(targets, 0)
    with phase("writing", "putting the result together", len(segments)) as task:
        for segment in segments:
            with reading(layout.segment(segment.number)) as source:
                for name, target in targets.items():
                    if count := _rows(segment, name):
                        _copy_rows(dataset_at(source, name), count, target, done[name])
                        done[name] += count
            task.done += 1


def write_signpost(layout: Layout) -> None:
    """Stands for a result that stays in its parts. With no numbers, it can mislead no reader."""
    with reading(layout.checkpoint) as head:
        attributes, rounds = dict(head.attrs), int(head["state/round"][()])
    text = (
        f"This run was stopped at round {rounds}. Its numbers are not in this file, but in the "
        "folder that has this file's name plus .parts: move and rename the two together. "
        "mpi_minimax.load reads them. To get one file that any HDF5 program reads, let the run "
        f"finish with --resume, or end it here with --resume --set rounds={rounds}."
    )
    with writing(layout.path), new_file(layout.path, layout.parts) as file:
        file.attrs.update(attributes)
        write(file, SIGNPOST, text)


def _rows(segment: Segment, column: str) -> int:
    return int(getattr(segment, series_of(column)))


def _copy_rows(source: Stored, count: int, target: Stored, start: int) -> None:
    # Every step opens each share that it needs, so many shares call for longer steps.
    size = COPY_BYTES * max(1, len(pieces_of(source)) // 4)
    # Of each axis, as much at once as fits beside the later ones. A large model's row does not.
    shape, room = (count, *source.shape[1:]), size // source.dtype.itemsize
    steps = [max(1, room // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))]
    for corner in product(*map(range, [0] * len(shape), shape, steps)):
        spans = [slice(first, first + step) for first, step in zip(corner, steps, strict=True)]
        inner = spans[1:] if steps[0] == 1 else []
        rows = read_rows(source, range(count)[spans[0]], *inner)
        write_rows(target, start + corner[0], rows, corner[1:])


def name_axes(file: h5py.File) -> None:
    """`round` belongs to its group. Other scales are at the root, so that groups gain nothing."""
    found = {path: (one, one.shape) for path, one in datasets_in(file).items()}
    (_, agents, dim_x), dim_y = found["iterates/x"][1], found["iterates/y"][1][2]
    stems = [like for like in _AXES if like.endswith("*")]
    scales: dict[str, tuple[Stored, int]] = {}

    def add_scale(name: str, length: int, values: Stored | None = None) -> None:
        scales[name] = values or create(file, name, (length,), np.float32), length
        label = name.rpartition("/")[2] if values else _LENGTH_ONLY.format(length)
        h5ds.set_scale(scales[name][0], label.encode())

    add_scale("agent", agents, write(file, "agent", np.arange(agents)))
    add_scale("coordinate", dim_x + dim_y)
    for path in [path for path in found if path.partition("/")[2] == "round" and found[path][1]]:
        dataset, shape = found.pop(path)
        add_scale(path, shape[0], dataset)
    for path, (dataset, shape) in found.items():
        names = _AXES.get(path) or next((_AXES[x] for x in stems if path.startswith(x[:-1])), ())
        for axis, length in enumerate(shape):
            name = names[axis] if axis < len(names) else ""
            if name == "round":
                name = f"{path.partition('/')[0]}/round"
            if not name or (name in scales and scales[name][1] != length):
                name = f"{path.replace('/', '_')}_{axis}"
            if name not in scales:
                add_scale(name, length)
            h5ds.attach_scale(dataset, scales[name][0], axis)
