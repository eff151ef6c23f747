"""Finding the results to read, and writing an output that harms none of the inputs."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .._core.documents import CODE_KEYS, paths_in
from .._core.errors import InputError, RunError
from .._results.layout import Layout
from .._results.reader import Result, load

Note = Callable[[str], None]


def load_all(paths: Iterable[Path], note: Note) -> list[Result]:
    """A folder stands for the results in it. One that is named twice counts once."""
    found: dict[Path, Path] = {}
    for path in paths:
        is_folder = path.is_dir() and path.suffix != ".parts"
        for member in _results_in(path, note) if is_folder else [_whole(path)]:
            found.setdefault(member.resolve(), member)
    return [load(path) for path in found.values()]


def inputs_of(results: Iterable[Result]) -> Iterator[Path]:
    """The results, and the files that their runs read."""
    for result in results:
        yield result.path
        for key, path in paths_in(result.spec):
            yield Path(path.rpartition(":")[0] if key in CODE_KEYS else path)


def write_whole(path: Path, content: bytes | Iterable[bytes], inputs: Iterable[Path]) -> None:
    """The file appears complete, or stays as it was."""
    target = path.resolve()
    if path.suffix == ".h5" or any(target == source.resolve() for source in inputs):
        raise InputError(f"the output {path} is a result or an input. Choose another with -o.")
    temporary = target.with_name(f".mpi-minimax-{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            _write(path, content)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        _write(temporary, content)
        temporary.replace(target)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another -o.") from None
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _write(path: Path, content: bytes | Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


def _results_in(folder: Path, note: Note) -> list[Path]:
    names = {_whole(path) for pattern in ("*.h5", "*.h5.parts") for path in folder.glob(pattern)}
    # Hidden files are not ours: macOS leaves a `._NAME.h5` beside each file it copies.
    visible = sorted(path for path in names if not path.name.startswith("."))
    begun = [path for path in visible if Layout(path).head()]
    if not begun:
        raise InputError(f"{folder} holds no results. Name .h5 files, or a sweep's folder.")
    for path in sorted(set(visible) - set(begun)):
        note(f"{path} is left out: its run has not yet committed a round.")
    return begun


def _whole(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".parts" else path
