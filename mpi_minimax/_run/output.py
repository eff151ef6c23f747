"""Where a session's rounds go: to a result file, or into memory.

All ranks call a sink's methods together, and rank 0 commits. Ranks that see the output's folder
write their own agents' iterates and state there, as shares. All else goes through rank 0.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._core.arrays import Array, Floats
from .._core.documents import paths_in
from .._core.errors import InputError, option
from .._parallel.world import World
from .spec import Spec

if TYPE_CHECKING:
    from .._results.reader import Result
    from .._results.sources import Header
    from .._results.store import Shares, StatePiece, Store

SEGMENT_BYTES = 32 * 2**20  # for every eight ranks that write shares
LEAST_SHARE_BYTES = 2**19  # for less, a message is cheaper than a file
MOST_SHARES = 256  # of one segment or checkpoint, to spare a file system's metadata server


def output_path(
    spec: str | os.PathLike[str] | Mapping[str, Any], output: str | os.PathLike[str] | None
) -> Path:
    if isinstance(spec, Mapping):
        return Path(output or "result.h5")
    path = Path(output or f"{Path(spec).stem}.h5")
    if path.resolve() == Path(spec).resolve():
        raise _clash(path, "the spec itself")
    return path


class Sink:
    """What a session asks of the place where its rounds go."""

    path: Path | None = None  # of the result file, through any link

    def __init__(self, world: World) -> None:
        self.world = world
        self.seconds = 0.0  # spent writing

    @property
    def spread(self) -> int:
        """How many times more the ranks can hold for writing than rank 0 could alone."""
        return 1

    def begin(self, header: Callable[[], "Header"], dropped: Sequence[str] | None) -> None:
        """The first change to what is stored. Only rank 0 makes the header.

        To continue a stored run, `dropped` lists the series that lose their last row.
        """
        raise NotImplementedError

    def append(self, columns: Mapping[str, Array], size: int) -> None:
        """Keeps rank 0's arrays. All ranks give the same `size`, the bytes that they take there."""
        raise NotImplementedError

    def append_iterates(self, z: Floats, dim_x: int, size: int) -> None:
        """Of shape (rounds, this rank's agents, coordinates), and of `size` over all ranks."""
        blocks = [_as_columns(block, dim_x) for block in self.world.gather(z)]
        self.append(_side_by_side(blocks, axis=1), size)

    def end_block(self) -> None:
        """A chance to write what was appended."""

    def commit(
        self, attributes: Mapping[str, Any], groups: Mapping[str, Any], state: Mapping[str, Floats]
    ) -> None:
        """Makes all that was appended part of the result. Among the attributes is the `status`."""
        raise NotImplementedError

    def end(self, status: str) -> None:
        """After the last commit."""


class MemorySink(Sink):
    """Keeps the rounds on rank 0, and no state: such a run cannot be resumed."""

    def begin(self, header: Callable[[], "Header"], dropped: Sequence[str] | None) -> None:
        self._blocks: dict[str, list[Array]] = {}
        if self.world.is_root:
            self._header = header()

    def append(self, columns: Mapping[str, Array], size: int) -> None:
        if self.world.is_root:
            for name, values in columns.items():
                self._blocks.setdefault(name, []).append(values)

    def commit(
        self, attributes: Mapping[str, Any], groups: Mapping[str, Any], state: Mapping[str, Floats]
    ) -> None:
        self._commit = attributes, groups

    def result(self) -> "Result":
        """On rank 0, as of the last commit."""
        from .._results.reader import Result
        from .._results.sources import MemorySource

        return Result(MemorySource(self._header.with_commit(*self._commit), self._blocks))


class FileSink(Sink):
    """Holds the output's lock from when it is made until its `with` block ends."""

    path: Path

    def __init__(self, world: World, path: Path, spec: Spec) -> None:
        super().__init__(world)
        self.store: Store | None = None  # on rank 0
        self._own: dict[str, list[Floats]] = {}  # iterates that wait for their share
        self._open_bytes = self._iterate_bytes = 0  # of the open segment, over all ranks
        # Whether only round 0 is on disk, and the rest can cheaply go through rank 0.
        self._is_short = False
        self.path = world.on_root(lambda: self._open(path, spec))
        self.is_shared = world.size > 1 and self._all_see_the_folder()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        if self.store:
            self.store.release()

    def begin(self, header: Callable[[], "Header"], dropped: Sequence[str] | None) -> None:
        if dropped is None:
            self._on_store(lambda store: store.start_afresh(header()))
        else:
            self._on_store(lambda store: store.carry_on(header(), dropped))

    @property
    def spread(self) -> int:
        return max(1, self.world.size // 8) if self.is_shared else 1

    def append(self, columns: Mapping[str, Array], size: int) -> None:
        self._open_bytes += size
        if self.store:
            self.store.append(columns)

    def append_iterates(self, z: Floats, dim_x: int, size: int) -> None:
        if self._is_short or not self.is_shared:
            super().append_iterates(z, dim_x, size)
            return
        self._open_bytes += size
        self._iterate_bytes += size
        for name, block in _as_columns(z, dim_x).items():
            self._own.setdefault(name, []).append(block.copy())

    def end_block(self) -> None:
        if self._open_bytes >= SEGMENT_BYTES * self.spread:
            self._close_segment()

    def commit(
        self, attributes: Mapping[str, Any], groups: Mapping[str, Any], state: Mapping[str, Floats]
    ) -> None:
        with self._timed():
            state = {f"state/{name}": array for name, array in state.items()}
            totals = self.world.sum([len(array) for array in state.values()]).astype(np.int64)
            size = int(totals @ [array.shape[1] * array.itemsize for array in state.values()])
            pieces = self._collected(state, totals.tolist())
        ends = attributes["status"] != "running"
        if ends and self._is_short and self._open_bytes + size < SEGMENT_BYTES:
            self._on_store(lambda store: store.finish(attributes, groups, pieces), pieces)
            return
        self._close_segment()
        shares: Shares = {}
        if self.is_shared:
            with self._timed():
                whole, shares = self._share(lambda _: "state", state, size, axis=0)
            pieces = ((name, len(array), array) for name, array in whole.items())
        self._on_store(lambda store: store.commit(attributes, groups, pieces, shares), pieces)
        self._is_short = groups["state"]["round"] == 0 and self.world.size <= 2

    def end(self, status: str) -> None:
        self._on_store(lambda store: store.merge(status))

    def _on_store(self, work: Callable[["Store"], None], pieces: Iterable[object] = ()) -> None:
        with self._timed(), self.world.together():
            try:
                if self.store:
                    work(self.store)
            finally:
                for _ in pieces:  # the other ranks send here, and must not be left waiting
                    pass

    def _close_segment(self) -> None:
        shares: Shares = {}
        if self._own:
            with self._timed():
                own = {name: np.concatenate(self._own.pop(name)) for name in list(self._own)}
                size = self._iterate_bytes
                whole, shares = self._share(lambda store: store.next_segment(), own, size, axis=1)
                self.append(whole, 0)
        self._on_store(lambda store: store.close_segment(shares))
        self._open_bytes = self._iterate_bytes = 0
        self._is_short = False

    def _share(
        self, stem: Callable[["Store"], str], own: Mapping[str, Floats], size: int, axis: int
    ) -> tuple[dict[str, Floats], "Shares"]:
        """On rank 0, either the whole arrays, if they are small, or the shares that hold them."""
        world = self.world
        group = -(-world.size // max(1, min(size // LEAST_SHARE_BYTES, MOST_SHARES)))
        blocks = world.gather(own, group)
        arrays = dict(own) if group == 1 else _side_by_side(blocks, axis)
        if group >= world.size:
            return arrays, {}
        # A name that no other process has used: ranks of a killed run may live on for a moment.
        prefix = world.broadcast(self.store and f"{stem(self.store)}.{os.urandom(4).hex()}")
        file = f"{prefix}.{world.rank}.h5"
        with world.together():
            if arrays:
                from .._results.writing import write_share

                write_share(self.path, file, arrays)
        written = world.gather([(name, file, array.shape) for name, array in arrays.items()])
        shares: Shares = {}
        for name, file, shape in (entry for entries in written for entry in entries):
            shares.setdefault(name, (own[name].dtype, []))[1].append((file, shape))
        return {}, shares

    def _collected(self, state: Mapping[str, Floats], totals: list[int]) -> Iterator["StatePiece"]:
        for (name, array), total in zip(state.items(), totals, strict=True):
            for rows in self.world.gather_lazily(array):
                yield name, total, rows

    def _all_see_the_folder(self) -> bool:
        """Hosts may each have a folder of the same name, so they look for a new file in it."""
        token = self.store.layout.parts / f"{os.urandom(8).hex()}.tmp" if self.store else None
        with suppress(OSError):
            if token:
                token.touch()
        token = Path(self.world.broadcast(str(token)))
        sees = os.access(token, os.R_OK) and os.access(token.parent, os.W_OK)
        blind = self.world.max([not sees])[0]
        with suppress(OSError):
            if self.store:
                token.unlink()
        return not blind

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = perf_counter()
        yield
        self.seconds += perf_counter() - began

    def _open(self, path: Path, spec: Spec) -> Path:
        from .._results.store import Store

        for key, source in paths_in(spec.document()):
            if Path(source).resolve() == path.resolve():
                raise _clash(path, f"also {key}")
        self.store = Store(path)
        return self.store.layout.path


def _clash(path: Path, what: str) -> InputError:
    remedy = f"Choose another with {option('-o')}."
    return InputError(f"the output {path} is {what}.", remedy, code="output-is-input")


def _as_columns(z: Floats, dim_x: int) -> dict[str, Floats]:
    return {"iterates/x": z[:, :, :dim_x], "iterates/y": z[:, :, dim_x:]}


def _side_by_side(blocks: Sequence[Mapping[str, Floats]], axis: int) -> dict[str, Floats]:
    names = blocks[0] if blocks else ()
    return {name: np.concatenate([block[name] for block in blocks], axis) for name in names}
