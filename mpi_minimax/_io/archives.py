"""NPZ, HDF5 and MATLAB data: a feature matrix and a label vector among named arrays."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from msgspec import Struct

from .._core.arrays import Array
from .._core.errors import InputError, nearest
from .pieces import Cut, Plan, Wanted
from .rows import Dataset, Rows
from .source import BLOCK_SIZE, no_rows, opened, reading, require_room

_FEATURE_NAMES = ("x", "features", "data", "inputs", "x_train", "fea", "images")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "y_train", "gnd")
_CSR_PARTS = ("data", "indices", "indptr", "shape", "format")
# A value is held as stored, as a float64, and in sparse form with its indices.
_WORKING_BYTES = 32
_NUMBERS, _TEXT = np.dtype(float), np.dtype(object)


class Declared(NamedTuple):
    """What an array's header says, which is known before any of it is loaded."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sparse: bool = False
    packed_rows: int = 1  # which can only be unpacked together

    def memory(self, *part: slice) -> int:
        shape = [len(range(size)[cut]) for size, cut in zip(self.shape, part, strict=False)]
        shape += self.shape[len(part) :]
        values = sum(shape) if self.sparse else math.prod(shape)
        return values * (self.dtype.itemsize + _WORKING_BYTES)


class Archive(Struct, frozen=True):
    path: Path
    arrays: dict[str, Declared]
    fetch: Callable[..., Any]
    sliced: bool = False  # Otherwise an array comes whole, and a part must be all of it.

    def load(self, name: str, *part: slice) -> Any:
        part = part if self.sliced else ()
        require_room(self.path, self.arrays[name].memory(*part))
        return self.fetch(name, *part)

    def numbers(self, name: str, *part: slice) -> Any:
        if (values := self.load(name, *part)).dtype.kind not in "biuf":
            raise not_real(f"{self.path}: {name}", values.dtype)
        return values.astype(np.float64, copy=False)

    def unclear(self, what: str) -> str:
        found = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"{self.path}: it is not clear which array is {what}. It holds {found or 'none'}."


class _Layout(NamedTuple):
    """Which arrays hold the rows."""

    features: str
    labels: str | None
    rows: int
    axes: tuple[int, ...]  # of a row
    sparse: bool
    gaps: bool  # whether NaN is allowed

    @classmethod
    def of(cls, archive: Archive, wanted: Wanted) -> "_Layout":
        features = wanted.features
        sparse = set(_CSR_PARTS) <= set(archive.arrays)
        source = "data" if sparse else _feature_name(archive)
        taken = (*_CSR_PARTS, "_is_array") if sparse else (source,)
        label = _label_name(archive, taken, wanted.label, optional=features is not None)
        count, *axes = map(int, archive.load("shape") if sparse else archive.arrays[source].shape)
        width = math.prod(axes)
        if count < 1 or width < 1:
            raise no_rows(f"{archive.path}: {source}")
        if features is not None and width != features:
            fact = f"{archive.path} has {width} features, but the model has {features}."
            remedy = "Give the columns that it was trained on."
            raise InputError(fact, remedy, code="column-missing")
        return cls(source, label, count, tuple(axes), sparse, wanted.gaps)


def npy_header(file: IO[bytes]) -> Declared:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return Declared(shape, dtype)


def read_npz(path: Path, wanted: Wanted) -> Dataset:
    with opened(path) as file, reading(path, "an NPZ archive"), zipfile.ZipFile(file) as members:
        arrays = {
            name.removesuffix(".npy"): npy_header(members.open(name))
            for name in members.namelist()
            if name.endswith(".npy")
        }

        def fetch(name: str) -> Array:
            if arrays[name].dtype.hasobject:
                fact = f"{path}: {name} holds pickled objects, which are never loaded."
                remedy = "Save it with .astype(float), or .astype(str) for text labels."
                raise InputError(fact, remedy, code="file-layout")
            return np.lib.format.read_array(members.open(f"{name}.npy"), allow_pickle=False)

        return _whole(Archive(path, arrays, fetch), wanted)


class Hdf5Plan(Plan, frozen=True):
    layout: _Layout
    step: int  # the rows of a piece

    def read(self, numbers: range) -> Iterator[Cut]:
        with _hdf5(self.path) as archive:
            for number in numbers:
                part = slice(number * self.step, min((number + 1) * self.step, self.layout.rows))
                yield Cut(number, _dataset(archive, self.layout, part))


def plan_hdf5(path: Path, wanted: Wanted) -> Hdf5Plan:
    with _hdf5(path) as archive:
        layout = _Layout.of(archive, wanted)
    array, rows = archive.arrays[layout.features], layout.rows
    step = max(1, (wanted.size or BLOCK_SIZE) * rows // (8 * math.prod(array.shape) + 1))
    if not layout.sparse:
        step = -(-step // array.packed_rows) * array.packed_rows
    return Hdf5Plan(path, -(-rows // step), array.memory(), layout, step)


@contextmanager
def _hdf5(path: Path) -> Iterator[Archive]:
    import h5py

    with opened(path) as file, reading(path, "an HDF5 file"), h5py.File(file) as root:
        arrays: dict[str, Declared] = {}

        def declare(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                packed_rows = item.chunks[0] if item.compression else 1
                arrays[name] = Declared(item.shape, item.dtype, packed_rows=packed_rows)

        def fetch(name: str, *part: slice) -> Array:
            item = root[name]
            # The checksum of this file would not cover values that are kept in others.
            if _is_stored_elsewhere(item):
                fact = f"{path}: {name} is stored in other files."
                raise InputError(fact, "Save a plain copy.", code="file-layout")
            if h5py.check_string_dtype(item.dtype):
                return np.array(item.asstr("utf-8")[part], dtype=str)
            return np.asarray(item[part])

        root.visititems(declare)
        yield Archive(path, arrays, fetch, sliced=True)


def _is_stored_elsewhere(item: Any) -> bool:
    from h5py import h5d

    # h5py's own `is_virtual` crashes a run on several ranks as it exits.
    return bool(item.id.get_create_plist().get_layout() == h5d.VIRTUAL or item.external)


def read_mat(path: Path, wanted: Wanted) -> Dataset:
    with variables(path) as archive:
        return _whole(archive, wanted)


def _whole(archive: Archive, wanted: Wanted) -> Dataset:
    return _dataset(archive, layout := _Layout.of(archive, wanted), slice(0, layout.rows))


def _dataset(archive: Archive, layout: _Layout, part: slice) -> Dataset:
    source, label, count, axes, sparse, gaps = layout
    if sparse:
        rows = _sparse_rows(archive, count, math.prod(axes), part)
    else:
        rows = Rows.from_matrix(archive.numbers(source, part))
    if found := rows.find(lambda values: _is_faulty(values, gaps)):
        row, column, value = found
        index = [part.start + row, *map(int, np.unravel_index(column, axes))]
        raise _entry_error(archive, f"{source}{index}", value)
    labels = None if label is None else _labels(archive, label, count, gaps, part)
    return Dataset(rows, labels, None, None, shape=axes if len(axes) > 1 else None)


def usual(names: list[str], choices: tuple[str, ...]) -> list[str]:
    """Those of the names that match the most usual one present, in any case and any group."""
    for wanted in choices:
        if found := [name for name in names if name.rpartition("/")[2].lower() == wanted]:
            return found
    return []


def _feature_name(archive: Archive) -> str:
    matrices = [name for name, array in archive.arrays.items() if len(array.shape) == 2]
    wide = [name for name in matrices if not _is_vector(archive.arrays[name].shape)]
    shaped = [name for name, array in archive.arrays.items() if len(array.shape) > 2]
    found = usual(matrices, _FEATURE_NAMES) or usual(shaped, _FEATURE_NAMES)
    found = found or wide or shaped or matrices
    if len(found) != 1:
        remedy = "Save them as one array named X, with a row for each sample."
        raise InputError(archive.unclear("the features"), remedy, code="file-layout")
    return found[0]


def _label_name(
    archive: Archive, taken: tuple[str, ...], label: str | int | None, *, optional: bool
) -> str | None:
    others = [name for name in archive.arrays if name not in taken]
    if isinstance(label, str) and label.lstrip("/") in others:
        return label.lstrip("/")
    if label is not None and not optional:
        fact = f"{archive.path}: the label {label!r} is not the name of an array."
        remedy = nearest(label, others) if others else "Save the labels as y."
        raise InputError(fact, remedy, code="column-missing")
    found = usual(others, _LABEL_NAMES)
    if not found and not optional:
        found = [name for name in others if _is_vector(archive.arrays[name].shape)]
    if len(found) != 1 and not optional:
        raise InputError(archive.unclear("the labels"), "Save them as y.", code="column-ambiguous")
    return found[0] if len(found) == 1 else None


def _is_vector(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or (len(shape) == 2 and 1 in shape)


def not_real(source: object, kind: object) -> InputError:
    return InputError(f"{source} holds {kind} values.", "Save real numbers.", code="cell-value")


def _sparse_rows(archive: Archive, count: int, width: int, part: slice) -> Rows:
    from scipy.sparse import csr_array

    if archive.load("format").astype(str) != "csr":
        fact = f"{archive.path}: the sparse matrix is not CSR."
        raise InputError(fact, "Save it after .tocsr().", code="file-layout")
    if width > np.iinfo(np.int32).max:
        fact = f"{archive.path} has over 2,147,483,647 features."
        raise InputError(fact, "Drop the unused ones.", code="limit-exceeded")
    # SciPy checks that the first part starts at 0, and that the last has no starts to spare.
    starts = archive.load("indptr", slice(part.start, part.stop + 1 if part.stop < count else None))
    own, first = slice(starts[0], starts[-1]), starts[0] if part.start else 0
    entries = archive.numbers("data", own), archive.load("indices", own)
    matrix = csr_array((*entries, starts - first), shape=(part.stop - part.start, width))
    matrix.check_format(full_check=True)
    return Rows.from_matrix(matrix)


def _labels(archive: Archive, name: str, count: int, gaps: bool, part: slice) -> Array:
    shape, dtype, *_ = archive.arrays[name]
    if not _is_vector(shape) or math.prod(shape) != count:
        raise InputError(
            f"{archive.path}: {name} has shape {shape}, but the features have {count} rows.",
            "Give one label for each row, and transpose the features if samples are columns.",
            code="file-layout",
        )
    where = (part,) if shape[0] == count else (slice(None), part)  # They may be saved as one row.
    labels: Array
    if dtype.kind in "SUO":
        labels = archive.load(name, *where).astype(str).ravel()
        bad = np.flatnonzero(labels == "")
    else:
        values = archive.numbers(name, *where)
        labels = (values if isinstance(values, np.ndarray) else values.toarray()).ravel()
        bad = np.flatnonzero(_is_faulty(labels, gaps))
    if len(bad):
        raise _entry_error(archive, f"{name}[{part.start + bad[0]}]", labels[bad[0]])
    return labels


def _is_faulty(values: Array, gaps: bool) -> Array:
    return np.asarray(np.isinf(values) if gaps else ~np.isfinite(values))


def _entry_error(archive: Archive, place: str, value: object) -> InputError:
    fact = f"{archive.path}: {place} is {str(value) or 'empty'}."
    code = "cell-value" if value in (math.inf, -math.inf) else "cell-missing"
    return InputError(fact, "Fill in the value or remove the row.", code=code)


@contextmanager
def variables(path: Path) -> Iterator[Archive]:
    from scipy.io import matlab

    with opened(path) as file, reading(path, "a MATLAB file", matlab.MatReadError):
        if matlab.matfile_version(file)[0] < 2:
            yield _classic(path, file)
        else:
            import h5py

            with h5py.File(file) as root:
                yield _in_hdf5(path, root)


def _classic(path: Path, file: IO[bytes]) -> Archive:
    from scipy.io import loadmat, whosmat
    from scipy.sparse import csc_array, issparse

    arrays = {}
    fields: dict[str, Any] = {}
    for name, shape, kind in whosmat(file):
        if kind == "struct" and shape == (1, 1):
            struct = loadmat(file, variable_names=[name])[name][0, 0]
            if struct is not None:  # as it is with no fields
                fields |= {f"{name}/{field}": struct[field] for field in struct.dtype.names or ()}
        elif kind not in ("struct", "object", "function", "opaque"):
            sparse = kind in ("sparse", "logical")  # A logical matrix may be either.
            arrays[name] = Declared(shape, _TEXT if kind in ("cell", "char") else _NUMBERS, sparse)
    for name, field in fields.items():
        if field.dtype.kind != "V":
            arrays[name] = Declared(field.shape, field.dtype, sparse=True)  # It is in memory.

    def fetch(name: str) -> Any:
        values = fields[name] if name in fields else loadmat(file, variable_names=[name])[name]
        if issparse(values):
            values = csc_array(values)
            values.check_format(full_check=True)
        elif values.dtype == object:  # a cell array, whose cells are arrays of one string
            return np.array(["".join(map(str, cell.ravel())) for cell in values.ravel()])
        return np.char.strip(values) if values.dtype.kind == "U" else values

    return Archive(path, arrays, fetch)


def _in_hdf5(path: Path, root: Any) -> Archive:
    """MATLAB stores columns first, so every array is transposed."""
    arrays = {}
    items = dict(root)
    for name, item in root.items():
        if item.attrs.get("MATLAB_class") == b"struct":
            items |= {f"{name}/{field}": value for field, value in item.items()}
    for name, item in items.items():
        if "MATLAB_sparse" in item.attrs:
            shape = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
            arrays[name] = Declared(shape, _NUMBERS, sparse=True)
        elif hasattr(item, "shape") and not _is_stored_elsewhere(item):
            kind = item.attrs.get("MATLAB_class")
            if kind != b"char" and "MATLAB_object_decode" not in item.attrs:
                arrays[name] = Declared(item.shape[::-1], _TEXT if kind == b"cell" else item.dtype)

    def fetch(name: str) -> Any:
        item, (shape, dtype, sparse, _) = root[name], arrays[name]
        if sparse:
            from scipy.sparse import csc_array

            matrix = csc_array((item["data"][()], item["ir"][()], item["jc"][()]), shape)
            matrix.check_format(full_check=True)
            return matrix
        if dtype == _TEXT:
            return np.array(
                [root[cell][()].tobytes().decode("utf-16") for cell in item[()].ravel()]
            )
        return item[()].T

    return Archive(path, arrays, fetch)
