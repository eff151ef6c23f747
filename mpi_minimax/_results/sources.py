"""Where a result is read from, a file or memory, and the one place that upgrades old records."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from .._core.arrays import Array, Floats, Integers, offsets
from .._core.documents import dump_yaml, parse_yaml
from .._core.errors import InputError
from .._core.notes import Note
from .hdf5 import (
    as_read,
    dataset_at,
    datasets_in,
    description_of,
    read,
    read_group,
    read_rows,
    reading,
)
from .layout import (
    SERIES,
    SIGNPOST,
    Layout,
    Segment,
    columns_of,
    require_format,
    require_whole,
    segments_of,
    series_of,
)

_GROUPS = ("data", "network", "solution", "timing", "model", "notes", "sent")


class Recorded(NamedTuple):
    """A dataset with a row for each recorded round."""

    description: str
    row_shape: tuple[int, ...] = ()
    dtype: Any = np.float64

    def empty(self) -> Array:
        return np.empty((0, *self.row_shape), self.dtype)


class Header(Struct, frozen=True):
    """All of a result but its rows and the arrays of its state."""

    attributes: dict[str, Any]
    groups: dict[str, Any]
    columns: dict[str, Recorded]  # by path, as in iterates/x
    # Attributes that are not yet YAML, which takes longer to write than a short run in memory.
    documents: dict[str, Any] = field(default_factory=dict)

    def with_commit(self, attributes: Mapping[str, Any], groups: Mapping[str, Any]) -> "Header":
        attributes = {**self.attributes, **attributes}
        return replace(self, attributes=attributes, groups={**self.groups, **groups})

    def as_text(self) -> "Header":
        texts = {name: dump_yaml(document) for name, document in self.documents.items()}
        return Header(self.attributes | texts, self.groups, self.columns)


def notes_group(notes: list[Note]) -> dict[str, Any]:
    """As a result stores them."""
    return {name: [getattr(note, name) for note in notes] for name in Note._fields}


def upgrade(header: Header) -> None:
    """Fills in what an earlier release did not store, so that no reader tests for a missing key."""
    attributes, groups = header.attributes, header.groups
    attributes.setdefault("saved_at", "")
    groups.setdefault("model", {})
    groups.setdefault("sent", {})
    groups["state"].setdefault("estimates", groups["state"]["round"])
    if "train" in groups["data"]["checksums"]:
        groups["data"].setdefault("reading", 1)
    if "notes" not in groups:
        texts = groups["data"].get("warnings", ())
        groups["notes"] = notes_group([Note("data-warning", text) for text in texts])
    if "description" not in groups["network"]:
        network = parse_yaml(attributes["spec"], "the stored spec")["network"]
        named = (network[key] for key in ("topology", "edges", "matrix") if key in network)
        groups["network"]["description"] = next(named)


class RecordSource:
    """A run as it stood at one commit."""

    path: Path
    header: Header
    lengths: dict[str, int]  # of each series

    def read(self, names: list[str], rows: Integers, within: tuple[slice, ...]) -> list[Array]:
        """Ascending rows of columns in one series. `within` is for the other axes."""
        raise NotImplementedError


class MemorySource(RecordSource):
    def __init__(self, header: Header, blocks: Mapping[str, list[Array]]) -> None:
        self.path = Path("<in memory>")
        self.header = replace(header, groups=as_read(header.groups))
        upgrade(self.header)
        self._columns = {
            name: np.concatenate([column.empty(), *blocks.get(name, ())])
            for name, column in header.columns.items()
        }
        self.lengths = {series: len(self._columns[f"{series}/round"]) for series in SERIES}

    def read(self, names: list[str], rows: Integers, within: tuple[slice, ...]) -> list[Array]:
        return [self._columns[name][(slice(None), *within)][rows] for name in names]


class FileSource(RecordSource):
    """One file, or the segments of a live run. It keeps no file open."""

    _segments: list[Segment]
    _run_id: str

    def __init__(self, path: str | os.PathLike[str], check_parts: bool = True) -> None:
        self.path, self._layout = Path(path), Layout.of(path)
        if self._layout.path.is_dir():
            raise InputError(
                f"{self.path} is a folder.",
                "Name one of the result files in it.",
                code="file-unreadable",
            )
        while head := self._head():
            try:
                return self._read_header(head[0], check_parts)
            except FileNotFoundError:  # a run that ends replaces its checkpoint with the one file
                if self._head() == head:
                    break
            except InputError:
                if self._head() == head:  # or else a live run has moved on, and lost nothing
                    raise
        early = ": its run has not yet committed a round" if self._layout.parts.exists() else ""
        raise InputError(f"{self.path} does not exist{early}.", code="file-missing")

    def read(self, names: list[str], rows: Integers, within: tuple[slice, ...]) -> list[Array]:
        try:
            return self._read_segments(names, rows, within)
        except FileNotFoundError as error:
            later = FileSource(self.path)  # the segments may have been merged meanwhile
            if later._segments == self._segments or later._run_id != self._run_id:
                lost = f"{self.path} has lost one of its parts: {error}"
                raise InputError(lost, code="result-damaged") from None
            self._segments = later._segments
            return self.read(names, rows, within)

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the state's arrays."""
        with reading(self._layout.head() or self._layout.path) as head:
            found = datasets_in(head["state"])
            return {name: dataset.shape for name, dataset in found.items() if dataset.shape}

    def state_rows(self, name: str, ends: Integers) -> Iterator[Floats]:
        """One array of the state, cut at those rows."""
        with reading(self._layout.head() or self._layout.path) as head:
            for first, last in pairwise(ends):
                yield read_rows(dataset_at(head, f"state/{name}"), range(first, last))

    def _head(self) -> tuple[Path, int, int] | None:
        """The file that describes the run, and what tells it from the next of its name."""
        for path in (self._layout.checkpoint, self._layout.path):
            with suppress(FileNotFoundError, NotADirectoryError):
                facts = path.stat()
                return path, facts.st_ino, facts.st_mtime_ns
        return None

    def _read_header(self, path: Path, check_parts: bool) -> None:
        with reading(path) as head:
            require_format(head, path)
            if check_parts:
                require_whole(self._layout, head)
            attributes = {key: np.asarray(head.attrs[key]).tolist() for key in head.attrs}
            groups = {name: read_group(head[name]) for name in _GROUPS if name in head}
            state = datasets_in(head["state"]).items()
            groups["state"] = {name: read(one).item() for name, one in state if not one.shape}
            columns = {
                name: Recorded(description_of(column), column.shape[1:], column.dtype)
                for name, column in columns_of(head).items()
            }
            self.header = Header(attributes, groups, columns)
            self._run_id, self._segments = attributes["run_id"], segments_of(head)
            upgrade(self.header)
        self.lengths = {name: sum(getattr(s, name) for s in self._segments) for name in SERIES}

    def _read_segments(
        self, names: list[str], rows: Integers, within: tuple[slice, ...]
    ) -> list[Array]:
        series = series_of(names[0])
        starts = offsets([getattr(segment, series) for segment in self._segments])
        pieces = [[self.header.columns[name].empty()[(slice(None), *within)]] for name in names]
        for segment, start, stop in zip(self._segments, starts, starts[1:], strict=False):
            wanted = rows[(start <= rows) & (rows < stop)] - start
            if not len(wanted):
                continue
            with reading(self._layout.segment(segment.number)) as file:
                self._require_same_run(file, series, wanted[-1])
                for name, found in zip(names, pieces, strict=True):
                    found.append(read_rows(dataset_at(file, name), wanted, *within))
        return [found[1] if len(found) == 2 else np.concatenate(found) for found in pieces]

    def _require_same_run(self, file: h5py.File, series: str, row: int) -> None:
        rounds_done = self.header.groups["state"]["round"]
        if file.attrs["run_id"] != self._run_id:
            change = "was overwritten by another run"
        elif SIGNPOST in file:  # a later stop has moved these rows into the parts
            raise FileNotFoundError(errno.ENOENT, "No rows in", file.filename)
        # Resuming drops a last row that was recorded only because the run ended there.
        elif read_rows(dataset_at(file, f"{series}/round"), np.array([row]))[0] > rounds_done:
            change = "has been continued since it was loaded"
        else:
            return
        raise InputError(f"{self.path} {change}.", "Load it again.", code="result-changed")
