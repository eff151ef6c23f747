"""Rank 0's side of a result: immutable segments, a checkpoint that commits them, and the merge."""

import errno
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .._core.arrays import Array, Floats, Precision
from .._core.errors import InputError, option
from .._core.limits import NO_ROOM, out_of_disk
from .hdf5 import (
    Piece,
    Stored,
    create,
    create_joined,
    datasets_in,
    describe,
    files_behind,
    reading,
    write_group,
    write_rows,
)
from .layout import SERIES, Layout, Lock, Segment, segments_of, series_of
from .sources import Header
from .writing import (
    COPY_BYTES,
    copy_segments,
    name_axes,
    new_file,
    remove_unfinished,
    write_merged,
    write_signpost,
    writing,
)

COPIED_AT_A_STOP = 32 * 2**20  # bytes; a larger result stays in its parts


# An array's name, its number of rows over all agents, and the next few of them.
StatePiece = tuple[str, int, Floats]
# By dataset, its dtype and the files that other ranks have written of it, in agent order.
Shares = dict[str, tuple[Precision, list[Piece]]]


class Store:
    """Holds the lock on an output from when it is made until `release`."""

    def __init__(self, path: Path) -> None:
        # Through any link, so that the parts sit beside the real file and one lock guards it.
        self.layout = Layout(path.resolve())
        self._segments: list[Segment] = []
        self._last_number = 0
        self._pending: dict[str, list[Array]] = {}
        self._state_files: set[Path] = set()
        try:
            _require_fit_for_result(self.layout.path)
            self._lock = Lock(self.layout)
            remove_unfinished(self.layout.parts)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise out_of_disk(error) from None
            raise InputError(
                f"cannot write {path}: {error.strerror}.",
                f"Choose another output with {option('-o')}.",
                code="output-unwritable",
            ) from None

    def release(self) -> None:
        self._lock.release()

    def start_afresh(self, header: Header) -> None:
        self._header = header.as_text()
        with writing(self.layout.path):
            self.layout.checkpoint.unlink(missing_ok=True)
            self.layout.path.unlink(missing_ok=True)
            self._remove_unlisted()

    def carry_on(self, header: Header, closing_rows: Iterable[str]) -> None:
        """Appends to the stored run, less the last row of each series in `closing_rows`."""
        self._header = header.as_text()
        with reading(self.layout.head() or self.layout.path) as head:
            self._segments, self._last_number = segments_of(head), int(head["state/segments"][()])
            self._state_files = files_behind(datasets_in(head["state"]).values())
        with writing(self.layout.path):  # a killed run's uncommitted rounds may fill the disk
            self._remove_unlisted()
        for series in closing_rows:
            last = max(i for i, segment in enumerate(self._segments) if getattr(segment, series))
            fewer = {series: getattr(self._segments[last], series) - 1}
            self._segments[last] = self._segments[last]._replace(**fewer)

    def append(self, columns: Mapping[str, Array]) -> None:
        for name, values in columns.items():
            self._pending.setdefault(name, []).append(values)

    def close_segment(self, shares: Shares) -> None:
        """Shares are named after the segment, as `next_segment` gives it."""
        if not self._pending:
            return
        self._last_number += 1
        counts = self._pending_rows()
        path = self.layout.segment(self._last_number)
        with writing(self.layout.path), new_file(path, self.layout.parts) as file:
            file.attrs["run_id"] = self._header.attributes["run_id"]
            self._join(file, shares, axis=1)
            for name, column in self._header.columns.items():
                if name not in shares:
                    shape = (counts[series_of(name)], *column.row_shape)
                    _fill(create(file, name, shape, column.dtype), self._pending.get(name, []))
        self._segments.append(Segment(self._last_number, **counts))
        self._pending = {}

    def next_segment(self) -> str:
        return self.layout.segment(self._last_number + 1).stem

    def commit(
        self,
        attributes: Mapping[str, Any],
        groups: Mapping[str, Any],
        state: Iterable[StatePiece],
        shares: Shares,
    ) -> None:
        """Commits the segments that are closed. Among the attributes is the `status`."""
        layout = self.layout
        if self._stays_in_parts(attributes["status"]) and self._segments[0].number == 0:
            with suppress(OSError):  # without hard links, the result is copied after all
                os.link(layout.path, layout.segment(self._last_number + 1))
                self._last_number += 1
                self._segments[0] = self._segments[0]._replace(number=self._last_number)
        with writing(layout.path):
            with new_file(layout.checkpoint, layout.parts) as file:
                self._describe(file, attributes, groups, state)
                self._columns(file, dict.fromkeys(SERIES, 0))
                self._join(file, shares, axis=0)
                write_group(file, {"segments": np.array(self._segments, np.int64).reshape(-1, 3)})
            earlier, self._state_files = self._state_files, self._paths(shares)
            for path in earlier:
                path.unlink(missing_ok=True)

    def finish(
        self, attributes: Mapping[str, Any], groups: Mapping[str, Any], state: Iterable[StatePiece]
    ) -> None:
        """The last commit of a short run, which goes straight into the one file."""
        layout, pending = self.layout, self._pending_rows()
        closed = {name: sum(getattr(one, name) for one in self._segments) for name in SERIES}
        rows = {name: closed[name] + pending[name] for name in SERIES}
        with writing(layout.path):
            with new_file(layout.path, layout.parts) as file:
                columns = self._columns(file, rows)
                copy_segments(layout, self._segments, columns)
                for name, column in columns.items():
                    _fill(column, self._pending.pop(name, []), closed[series_of(name)])
                self._describe(file, attributes, groups, state)  # while the disk takes the rows
                name_axes(file)
            layout.checkpoint.unlink()

    def merge(self, status: str) -> None:
        """Makes the one file. Until it is whole, the checkpoint and segments stay as they are."""
        if self._stays_in_parts(status) and self._segments[0].number:
            write_signpost(self.layout)
            return
        if self.layout.checkpoint.exists():
            write_merged(self.layout)
        self._segments, self._state_files = [], set()
        with writing(self.layout.path):  # also after a kill between these two steps
            self.layout.checkpoint.unlink(missing_ok=True)
            self._remove_unlisted()

    def _stays_in_parts(self, status: str) -> bool:
        """A stop has only seconds, and the next of many would copy the same rounds again."""
        in_parts = status == "stopped" and self.layout.checkpoint.exists()
        return in_parts and self.layout.bytes_held() > COPIED_AT_A_STOP

    def _describe(
        self,
        file: h5py.File,
        attributes: Mapping[str, Any],
        groups: Mapping[str, Any],
        state: Iterable[StatePiece],
    ) -> None:
        header = self._header.with_commit(attributes, groups)
        file.attrs.update(header.attributes)
        write_group(file, {**header.groups, "state/segments": self._last_number})
        written: dict[str, tuple[Stored, int]] = {}
        for name, total_rows, piece in state:
            shape = (total_rows, piece.shape[1])
            dataset, first = written.get(name) or (create(file, name, shape, piece.dtype), 0)
            write_rows(dataset, first, piece)
            written[name] = dataset, first + len(piece)

    def _columns(self, file: h5py.File, rows: Mapping[str, int]) -> dict[str, Stored]:
        """With room for that many rows of each series."""
        columns = {}
        for name, column in self._header.columns.items():
            size = (rows[series_of(name)], *column.row_shape)
            columns[name] = create(file, name, size, column.dtype)
            describe(columns[name], column.description)
        return columns

    def _pending_rows(self) -> dict[str, int]:
        return {name: sum(map(len, self._pending.get(f"{name}/round", []))) for name in SERIES}

    def _join(self, file: h5py.File, shares: Shares, axis: int) -> None:
        for path in self._paths(shares):
            path.stat()  # nothing is committed that this host cannot see
        for name, (dtype, pieces) in shares.items():
            create_joined(file, name, pieces, axis, dtype)

    def _paths(self, shares: Shares) -> set[Path]:
        return {self.layout.parts / file for _, pieces in shares.values() for file, _ in pieces}

    def _remove_unlisted(self) -> None:
        segments = {self.layout.segment(segment.number).stem for segment in self._segments}
        for path in [*self.layout.parts.glob("segment-*"), *self.layout.parts.glob("state.*")]:
            if path.name.partition(".")[0] not in segments and path not in self._state_files:
                path.unlink(missing_ok=True)


def _require_fit_for_result(path: Path) -> None:
    if path.exists() and not path.is_file():  # --force would remove a device, such as /dev/null
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise InputError(
            f"the output {path} is {kind}.",
            "Name a file, such as run.h5.",
            code="output-unwritable",
        )
    if path.suffix == ".parts":
        raise InputError(
            f"the output {path} ends in .parts, which marks a live run.",
            "Rename it.",
            code="output-unwritable",
        )
    # The parts may be writable where the result, which comes last, is not.
    if path.parent.is_dir() and not os.access(path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "its folder is not writable")


def _fill(dataset: Stored, blocks: list[Array], first: int = 0) -> None:
    """Small blocks are joined to save calls. Large ones are not, to save memory."""
    is_small = blocks and sum(block.nbytes for block in blocks) <= COPY_BYTES
    for rows in [np.concatenate(blocks)] if is_small else blocks:
        write_rows(dataset, first, rows)
        first += len(rows)
