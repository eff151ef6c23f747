"""Whole datasets and runs of rows, through h5py's low level.

A result has about a hundred datasets, most of them tiny. h5py's high level takes several times as
long over each, which would be most of the time of a short run.
"""

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5o, h5p, h5s, h5t

from .._core.arrays import Array

_WITH_GROUPS = h5p.create(h5p.LINK_CREATE)
_WITH_GROUPS.set_create_intermediate_group(True)
_WITH_GROUPS.set_char_encoding(h5t.CSET_UTF8)
_TIMELESS = h5p.create(h5p.DATASET_CREATE)
_TIMELESS.set_obj_track_times(False)
_TEXT = h5py.string_dtype()
_DECODE = np.frompyfunc(bytes.decode, 1, 1)


def create(
    group: h5py.Group,
    name: str,
    shape: tuple[int, ...],
    dtype: Any = np.float64,
    settings: Any = _TIMELESS,
) -> h5py.Dataset:
    kind, space = h5t.py_create(np.dtype(dtype), logical=True), h5s.create_simple(shape)
    made = h5d.create(group.id, name.encode(), kind, space, settings, _WITH_GROUPS)
    return h5py.Dataset(made, readonly=True)  # which only lets it remember its shape


def write(group: h5py.Group, name: str, value: Any) -> h5py.Dataset:
    """A number, text, or an array or list of either."""
    array = np.asarray(value, order="C")
    if array.dtype.kind in "UO":
        array = np.array(value, _TEXT)
    dataset = create(group, name, array.shape, array.dtype)
    dataset.id.write(h5s.ALL, h5s.ALL, array)
    return dataset


def write_group(group: h5py.Group, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, Mapping):
            write_group(group.create_group(name), value)
        else:
            write(group, name, value)


def write_rows(dataset: h5py.Dataset, first: int, rows: Array) -> None:
    if rows.size:
        space = dataset.id.get_space()
        space.select_hyperslab((first, *[0] * (rows.ndim - 1)), rows.shape)
        dataset.id.write(h5s.create_simple(rows.shape), space, np.ascontiguousarray(rows))


def describe(dataset: h5py.Dataset, text: str) -> None:
    kind, space = h5t.py_create(_TEXT, logical=True), h5s.create(h5s.SCALAR)
    h5a.create(dataset.id, b"description", kind, space).write(np.array(text, _TEXT))


def dataset_at(group: h5py.Group, name: str) -> h5py.Dataset:
    return h5py.Dataset(h5d.open(group.id, name.encode()), readonly=True)


def datasets_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """At any depth, by path from the group."""
    names: list[bytes] = []

    def note(name: bytes, info: Any) -> None:
        if info.type == h5o.TYPE_DATASET:
            names.append(name)

    h5o.visit(group.id, note, info=True)
    return {name.decode(): dataset_at(group, name.decode()) for name in names}


def read(dataset: h5py.Dataset) -> Array:
    array = np.empty(dataset.shape, dataset.dtype)
    dataset.id.read(h5s.ALL, h5s.ALL, array)
    return array


def read_group(group: h5py.Group) -> dict[str, Any]:
    """Its datasets and subgroups as plain Python and NumPy values."""
    values: dict[str, Any] = {}
    for name in group.id:
        member = h5o.open(group.id, name)
        if not isinstance(member, h5d.DatasetID):
            values[name.decode()] = read_group(h5py.Group(member))
        elif (array := read(h5py.Dataset(member))).dtype.kind in "OS":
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


def description_of(dataset: h5py.Dataset) -> str:
    text = np.empty((), _TEXT)
    h5a.open(dataset.id, b"description").read(text)
    return str(text.item().decode())
