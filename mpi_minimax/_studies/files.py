"""Finding the results to read, and writing an output that harms none of the inputs."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import current_thread, main_thread
from typing import IO

from .._core.documents import CODE_KEYS, Document, paths_in
from .._core.errors import InputError, RunError
from .._core.limits import NO_ROOM
from .._core.notes import warn
from .._parallel.signals import STOP_SIGNALS
from .._results.layout import Layout

_SPOOLED_BYTES = 2**22


def results_among(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the results in it. One that is named twice counts once."""
    found: dict[Path, Path] = {}
    for path in paths:
        is_folder = path.is_dir() and path.suffix != ".parts"
        for member in _begun_in(path) if is_folder else [_whole(path)]:
            found.setdefault(member.resolve(), member)
    return list(found.values())


def results_in(folder: Path) -> list[Path]:
    """Each by its own name, even while it is in parts."""
    names = {_whole(path) for pattern in ("*.h5", "*.h5.parts") for path in folder.glob(pattern)}
    # Hidden files are not ours: macOS leaves a `._NAME.h5` beside each file it copies.
    return sorted(path for path in names if not path.name.startswith("."))


def has_begun(result: Path) -> bool:
    """Whether its run has committed a round, so that it can be loaded."""
    return bool(Layout(result.resolve()).head())


def inputs_of(spec: Document) -> Iterator[Path]:
    """The files that a run reads."""
    for key, path in paths_in(spec):
        yield Path(path.rpartition(":")[0] if key in CODE_KEYS else path)


def write_whole(path: Path, content: bytes | Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Text may come a part at a time."""
    with writing_whole(path, inputs) as file:
        file.writelines([content] if isinstance(content, bytes) else map(str.encode, content))


@contextmanager
def writing_whole(path: Path, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """The file appears complete, or stays as it was."""
    target = path.resolve()
    if path.suffix == ".h5" or any(target == source.resolve() for source in inputs):
        fact = f"the output {path} is a result or an input."
        raise InputError(fact, "Choose another with -o.", code="output-exists")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as stream, spooled_to(stream) as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with _short_lived(target.with_name(f".mpi-minimax-{os.getpid()}.tmp")) as temporary:
            with temporary.open("wb") as file:
                yield file
            temporary.replace(target)
    except OSError as error:
        fact = f"cannot write {path}: {error.strerror}."
        if isinstance(
            error, PermissionError | IsADirectoryError | NotADirectoryError | FileExistsError
        ):
            raise InputError(fact, "Choose another -o.", code="output-unwritable") from None
        if error.errno in NO_ROOM:
            raise RunError(fact, code="disk-full") from None
        raise RunError(fact, code="output-unwritable") from None


def scratch_file() -> IO[bytes]:
    """In memory while it is small. It leaves nothing behind, however the process ends."""
    return tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)


@contextmanager
def spooled_to(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The stream gets nothing unless all is written."""
    with scratch_file() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, stream)
        stream.flush()


@contextmanager
def _short_lived(path: Path) -> Iterator[Path]:
    """It is removed afterwards, and before a signal that nothing handles ends the process."""

    def remove() -> None:
        with suppress(OSError):
            path.unlink()

    def end(number: int, frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        for number in (signal.SIGHUP, *STOP_SIGNALS) if current_thread() is main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, end))
        stack.callback(remove)
        yield path


def _begun_in(folder: Path) -> list[Path]:
    results = results_in(folder)
    begun = list(filter(has_begun, results))
    if not begun:
        remedy = "Name .h5 files, or a sweep's folder."
        raise InputError(f"{folder} holds no results.", remedy, code="file-missing")
    for path in sorted(set(results) - set(begun)):
        warn("result-left-out", f"{path} is left out: its run has not yet committed a round.")
    return begun


def _whole(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".parts" else path
