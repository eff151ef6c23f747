"""Whole datasets, runs of rows and datasets joined from several files, through h5py's low level.

A result has about a hundred datasets, most of them tiny. h5py's high level takes several times as
long over each, which would be most of the time of a short run.
"""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5i, h5o, h5p, h5s, h5t

from .._core.arrays import Array, Integers
from .._core.errors import InputError

Stored: TypeAlias = h5d.DatasetID  # a dataset of an open file, with a `shape` and a `dtype`
# A file, relative to the folder of the one that refers to it, and how much of its dataset counts.
Piece = tuple[str, tuple[int, ...]]

_WITH_GROUPS = h5p.create(h5p.LINK_CREATE)
_WITH_GROUPS.set_create_intermediate_group(True)
_WITH_GROUPS.set_char_encoding(h5t.CSET_UTF8)
_TIMELESS = h5p.create(h5p.DATASET_CREATE)
_TIMELESS.set_obj_track_times(False)
_TEXT = h5py.string_dtype()
_DECODE = np.frompyfunc(bytes.decode, 1, 1)


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Anything wrong with the file, but its absence, becomes an InputError."""
    try:
        with _opened(path) as file:
            yield file
    except FileNotFoundError as error:
        error.filename = error.filename or str(path)  # h5py has it only in its text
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


def create(
    group: h5py.Group,
    name: str,
    shape: tuple[int, ...],
    dtype: Any = np.float64,
    settings: Any = _TIMELESS,
) -> Stored:
    kind, space = h5t.py_create(np.dtype(dtype), logical=True), h5s.create_simple(shape)
    return h5d.create(group.id, name.encode(), kind, space, settings, _WITH_GROUPS)


def write(group: h5py.Group, name: str, value: Any) -> Stored:
    """A number, text, or an array or list of either."""
    array = np.asarray(value, order="C")
    if array.dtype.kind in "UO":
        array = np.array(value, _TEXT)
    dataset = create(group, name, array.shape, array.dtype)
    dataset.write(h5s.ALL, h5s.ALL, array)
    return dataset


def write_group(group: h5py.Group, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, Mapping):
            write_group(group.create_group(name), value)
        else:
            write(group, name, value)


def write_rows(dataset: Stored, first: int, rows: Array, within: Sequence[int] = (0, 0)) -> None:
    """From row `first` on, and along the other axes from `within` on."""
    if rows.size:
        space = dataset.get_space()
        space.select_hyperslab((first, *within)[: rows.ndim], rows.shape)
        dataset.write(h5s.create_simple(rows.shape), space, np.ascontiguousarray(rows))


def describe(dataset: Stored, text: str) -> None:
    kind, space = h5t.py_create(_TEXT, logical=True), h5s.create(h5s.SCALAR)
    h5a.create(dataset, b"description", kind, space).write(np.array(text, _TEXT))


def dataset_at(group: h5py.Group, name: str) -> Stored:
    return h5d.open(group.id, name.encode())


def datasets_in(group: h5py.Group) -> dict[str, Stored]:
    """At any depth, by path from the group."""
    names: list[bytes] = []

    def note(name: bytes, info: Any) -> None:
        if info.type == h5o.TYPE_DATASET:
            names.append(name)

    h5o.visit(group.id, note, info=True)
    return {name.decode(): dataset_at(group, name.decode()) for name in names}


def read(dataset: Stored) -> Array:
    array = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5s.ALL, h5s.ALL, array)
    return array


def read_group(group: h5py.Group) -> dict[str, Any]:
    """Its datasets and subgroups as plain Python and NumPy values."""
    values: dict[str, Any] = {}
    for name in group.id:
        member = h5o.open(group.id, name)
        if not isinstance(member, h5d.DatasetID):
            values[name.decode()] = read_group(h5py.Group(member))
        elif (array := read(member)).dtype.kind in "OS":
            values[name.decode()] = np.asarray(_DECODE(array), object).tolist()
        else:
            values[name.decode()] = array if array.shape else array.item()
    return values


def as_read(values: Mapping[str, Any]) -> dict[str, Any]:
    """What `read_group` would give after `write_group`."""
    found: dict[str, Any] = {}
    for name, value in sorted(values.items()):
        if isinstance(value, Mapping):
            found[name] = as_read(value)
        elif (array := np.array(value)).dtype.kind in "UO":
            found[name] = np.array(value, object).tolist()
        else:
            found[name] = array if array.shape else array.item()
    return found


def description_of(dataset: Stored) -> str:
    text = np.empty((), _TEXT)
    h5a.open(dataset, b"description").read(text)
    return str(text.item().decode())


def create_joined(
    file: h5py.File, name: str, pieces: Sequence[Piece], axis: int, dtype: np.dtype[Any]
) -> Stored:
    """A virtual dataset, which serves only as a list of pieces.

    HDF5 reads a missing or unreadable piece as a fill value, without a word. So no result file has
    one, only its parts, and `read_rows` opens each piece by name.
    """
    shape = list(pieces[0][1])
    shape[axis] = sum(size[axis] for _, size in pieces)
    settings = h5p.create(h5p.DATASET_CREATE)
    settings.set_fill_value(np.array(np.nan if dtype.kind == "f" else -1, dtype))
    space, corner = h5s.create_simple(tuple(shape)), [0] * len(shape)
    for holder, size in pieces:
        source = h5s.create_simple(size)
        source.select_hyperslab((0,) * len(shape), size)
        space.select_hyperslab(tuple(corner), size)
        # In these names, % would begin a pattern.
        names = (os.fsencode(text.replace("%", "%%")) for text in (holder, name))
        settings.set_virtual(space, *names, source)
        corner[axis] += size[axis]
    return create(file, name, tuple(shape), dtype, settings)


def pieces_of(dataset: Stored) -> list[tuple[Path, Sequence[int], Sequence[int]]]:
    """Each one's file, and its first and last index along every axis. Empty unless it is virtual.

    h5py's `is_virtual` keeps these settings with the dataset. If a traceback keeps that until the
    process exits, HDF5 crashes on them.
    """
    settings = dataset.get_create_plist()
    if settings.get_layout() != h5d.VIRTUAL:
        return []
    folder = Path(os.fsdecode(h5f.get_name(dataset))).parent
    return [
        (
            folder / settings.get_virtual_filename(piece).replace("%%", "%"),
            *settings.get_virtual_vspace(piece).get_select_bounds(),
        )
        for piece in range(settings.get_virtual_count())
    ]


def files_behind(datasets: Iterable[Stored]) -> set[Path]:
    return {path for dataset in datasets for path, *_ in pieces_of(dataset)}


def read_rows(dataset: Stored, rows: Integers | range, *spans: slice) -> Array:
    """Ascending rows of any dataset, and unbroken spans of its next axes."""
    pieces, shape = pieces_of(dataset), dataset.shape
    if not pieces:
        if len(rows) == shape[0] and not spans:
            return read(dataset)
        return np.asarray(h5py.Dataset(dataset, readonly=True)[(_as_slice(rows), *spans)])
    spans += (slice(None),) * (len(shape) - 1 - len(spans))
    others = [range(size)[span] for size, span in zip(shape[1:], spans, strict=True)]
    wanted = np.asarray(rows)
    found = np.empty([len(wanted), *map(len, others)], dataset.dtype)
    for path, firsts, lasts in pieces:
        places = [slice(*np.searchsorted(wanted, [firsts[0], lasts[0] + 1]))]
        own, inner = wanted[places[0]] - firsts[0], []
        for span, first, last in zip(others, firsts[1:], lasts[1:], strict=True):
            low, high = max(span.start, first), min(span.stop, last + 1)
            places.append(slice(low - span.start, high - span.start))
            inner.append(slice(low - first, high - first))
        if all(place.start < place.stop for place in places):
            with reading(path) as file:
                found[tuple(places)] = read_rows(
                    h5d.open(file.id, h5i.get_name(dataset)), own, *inner
                )
    return found


def _as_slice(rows: Integers | range) -> slice | Integers:
    """HDF5 reads a regular selection far faster than a list."""
    if isinstance(rows, range):
        return slice(rows.start, rows.stop)
    steps = np.diff(rows)
    if len(steps) and (steps != steps[0]).any():
        return rows
    return slice(int(rows[0]), int(rows[-1]) + 1, int(steps[0]) if len(steps) else 1)
