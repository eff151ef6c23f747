"""NPZ, HDF5 and MATLAB data: a feature matrix and a label vector among named arrays."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.errors import InputError, nearest
from .rows import Dataset, Rows
from .source import opened, reading, require_room

_FEATURE_NAMES = ("x", "features", "data", "inputs", "x_train", "fea")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "y_train", "gnd")
_CSR_PARTS = ("data", "indices", "indptr", "shape", "format")
# A value is held as stored, as a float64, and in sparse form with its indices.
_WORKING_BYTES = 32


class Wanted(NamedTuple):
    label: str | int | None
    features: int | None
    """A trained model's width, which makes the labels optional."""
    gaps: bool


class Declared(NamedTuple):
    """What an array's header says, which is known before any of it is loaded."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    sparse: bool = False

    def memory(self) -> int:
        values = sum(self.shape) if self.sparse else math.prod(self.shape)
        return values * (self.dtype.itemsize + _WORKING_BYTES)


@dataclass(frozen=True)
class Archive:
    path: Path
    arrays: dict[str, Declared]
    fetch: Callable[[str], Any]

    def load(self, name: str) -> Any:
        require_room(self.path, self.arrays[name].memory())
        return self.fetch(name)

    def listing(self) -> str:
        found = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"It holds {found or 'no arrays'}."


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
                raise InputError(
                    f"{path}: {name} holds pickled objects, which are never loaded. "
                    "Save it with .astype(float), or .astype(str) for text labels."
                )
            return np.lib.format.read_array(members.open(f"{name}.npy"), allow_pickle=False)

        return _dataset(Archive(path, arrays, fetch), wanted)


def read_hdf5(path: Path, wanted: Wanted) -> Dataset:
    import h5py

    with opened(path) as file, reading(path, "an HDF5 file"), h5py.File(file) as root:
        arrays: dict[str, Declared] = {}

        def declare(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                arrays[name] = Declared(item.shape, item.dtype)

        def fetch(name: str) -> Array:
            item = root[name]
            # The checksum of this file would not cover values that are kept in others.
            if item.is_virtual or item.external:
                raise InputError(f"{path}: {name} is stored in other files. Save a plain copy.")
            if h5py.check_string_dtype(item.dtype):
                return np.array(item.asstr("utf-8")[()], dtype=str)
            return np.asarray(item[()])

        root.visititems(declare)
        return _dataset(Archive(path, arrays, fetch), wanted)


def read_mat(path: Path, wanted: Wanted) -> Dataset:

    with variables(path) as archive:
        return _dataset(archive, wanted)


def _dataset(archive: Archive, wanted: Wanted) -> Dataset:
    label, features, gaps = wanted
    sparse = set(_CSR_PARTS) <= set(archive.arrays)
    source = "data" if sparse else _feature_name(archive)
    taken = (*_CSR_PARTS, "_is_array") if sparse else (source,)
    label_name = _label_name(archive, taken, label, optional=features is not None)
    rows = _sparse_rows(archive) if sparse else Rows.from_matrix(_numeric(archive, source))
    _check_rows(archive.path, source, rows, gaps)
    if features is not None and rows.width != features:
        raise InputError(
            f"{archive.path} has {rows.width} features, but the model has {features}. "
            "Give the columns that it was trained on."
        )
    labels = None if label_name is None else _labels(archive, label_name, len(rows), gaps)
    return Dataset(rows, labels, None, None)


def usual(names: list[str], choices: tuple[str, ...]) -> list[str]:
    """Those of the names that match the most usual one present, in any case and any group."""
    for wanted in choices:
        if found := [name for name in names if name.rpartition("/")[2].lower() == wanted]:
            return found
    return []


def _feature_name(archive: Archive) -> str:
    matrices = [name for name, array in archive.arrays.items() if len(array.shape) == 2]
    wide = [name for name in matrices if not _is_vector(archive.arrays[name].shape)]
    found = usual(matrices, _FEATURE_NAMES) or wide or matrices
    if len(found) != 1:
        raise InputError(
            f"{archive.path}: it is not clear which array holds the features. {archive.listing()} "
            "Save them as one 2-D array named X, with a row for each sample."
        )
    return found[0]


def _label_name(
    archive: Archive, taken: tuple[str, ...], label: str | int | None, *, optional: bool
) -> str | None:
    others = [name for name in archive.arrays if name not in taken]
    if isinstance(label, str) and label.lstrip("/") in others:
        return label.lstrip("/")
    if label is not None and not optional:
        raise InputError(
            f"{archive.path}: data.label must name the array of labels, and {label!r} does not. "
            + (nearest(label, others) if others else "Save the labels as y.")
        )
    found = usual(others, _LABEL_NAMES)
    if not found and not optional:
        found = [name for name in others if _is_vector(archive.arrays[name].shape)]
    if len(found) != 1 and not optional:
        raise InputError(
            f"{archive.path}: it is not clear which array holds the labels. {archive.listing()} "
            "Save them as y, or name their array in data.label."
        )
    return found[0] if len(found) == 1 else None


def _is_vector(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or (len(shape) == 2 and 1 in shape)


def _numeric(archive: Archive, name: str) -> Any:
    values = archive.load(name)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"{archive.path}: {name} holds {values.dtype} values. Save it as real numbers."
        )
    return values.astype(np.float64, copy=False)


def _sparse_rows(archive: Archive) -> Rows:
    from scipy.sparse import csr_array

    if archive.load("format").astype(str) != "csr":
        raise InputError(f"{archive.path}: the sparse matrix is not CSR. Save it after .tocsr().")
    parts = _numeric(archive, "data"), archive.load("indices"), archive.load("indptr")
    matrix = csr_array(parts, shape=tuple(archive.load("shape")))
    matrix.check_format(full_check=True)
    if matrix.shape[1] > np.iinfo(np.int32).max:
        raise InputError(f"{archive.path} has over 2,147,483,647 features. Drop the unused ones.")
    return Rows.from_matrix(matrix)


def _check_rows(path: Path, name: str, rows: Rows, gaps: bool) -> None:
    if not len(rows) or not rows.width:
        raise InputError(f"{path}: {name} is empty. Check that it was written in full.")
    bad = np.flatnonzero(np.isinf(rows.values) if gaps else ~np.isfinite(rows.values))
    if len(bad):
        raise InputError(
            f"{path}: {name}[{rows.owners()[bad[0]]}, {rows.columns[bad[0]]}] is "
            f"{rows.values[bad[0]]}. Fill in the value or remove the row."
        )


def _labels(archive: Archive, name: str, count: int, gaps: bool) -> Array:
    shape, dtype, _ = archive.arrays[name]
    if not _is_vector(shape) or math.prod(shape) != count:
        raise InputError(
            f"{archive.path}: {name} has shape {shape}, but the features have {count} rows. "
            "Give one label for each row, and transpose the features if samples are columns."
        )
    labels: Array
    if dtype.kind in "SUO":
        labels = archive.load(name).astype(str).ravel()
        bad = np.flatnonzero(labels == "")
    else:
        values = _numeric(archive, name)
        labels = (values if isinstance(values, np.ndarray) else values.toarray()).ravel()
        bad = np.flatnonzero(np.isinf(labels) if gaps else ~np.isfinite(labels))
    if len(bad):
        raise InputError(
            f"{archive.path}: {name}[{bad[0]}] is {str(labels[bad[0]]) or 'empty'}. "
            "Fill in the label or remove the row."
        )
    return labels


_NUMBERS, _TEXT = np.dtype(float), np.dtype(object)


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
        elif hasattr(item, "shape") and not (item.is_virtual or item.external):
            kind = item.attrs.get("MATLAB_class")
            if kind != b"char" and "MATLAB_object_decode" not in item.attrs:
                arrays[name] = Declared(item.shape[::-1], _TEXT if kind == b"cell" else item.dtype)

    def fetch(name: str) -> Any:
        item, (shape, dtype, sparse) = root[name], arrays[name]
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
