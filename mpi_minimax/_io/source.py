"""A user's file as bytes or text, with a message for each way that can fail."""

import bz2
import codecs
import gzip
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from .._core.errors import InputError
from .._core.limits import require_memory

_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_CHUNK = 1 << 22
# The text, a copy of it and the parsed numbers may all be held at once.
_MEMORY_PER_BYTE = 4


def extension(path: Path) -> str:
    """In lower case, and from under a .gz or .bz2."""
    inner = path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path
    return inner.suffix.lower()


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"{path} is {kind}. Give the path of a file.")
        file = path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
    with file:
        yield file


@contextmanager
def reading(path: Path, kind: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn the many ways in which a library fails on a damaged file into one message."""
    faults += (OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError, OverflowError)
    faults += (SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except faults as error:
        raise InputError(
            f"{path} is damaged or is not {kind} ({error}). Save or copy it again, and give it "
            "the extension of its format."
        ) from None


def checksum(path: Path) -> str:
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_room(path: Path, size: int) -> None:
    require_memory(size, f"reading {path}", "Use a smaller file or a larger node.")


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    suffix = path.suffix.lower()
    with opened(path) as file:
        require_room(path, _MEMORY_PER_BYTE * path.stat().st_size)
        if suffix not in _UNPACKERS:
            yield file
            return
        try:
            yield _UNPACKERS[suffix](file)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"{path} is truncated or is not a {suffix} archive ({error}). "
                f"Copy it again, or drop {suffix} from its name if it is plain text."
            ) from None


def read_bytes(path: Path) -> bytes:
    """The content, unpacked if the name ends in .gz or .bz2."""
    content = io.BytesIO()
    with _unpacked(path) as file:
        while content.write(file.read(_CHUNK)):
            require_room(path, _MEMORY_PER_BYTE * content.tell())
    return content.getvalue()


def read_blocks(path: Path, size: int = _CHUNK) -> Iterator[bytes]:
    """Valid UTF-8 in pieces of about `size`, each of whole lines and whole quotations."""
    with _unpacked(path) as file:
        start = 0
        while block := file.read(size + _rest_of_line(file, start + size)):
            parts, quotes = [block], _quotes(block)
            while (quotes % 2 or parts[-1][-1:] != b"\n") and (more := file.readline(_CHUNK)):
                require_room(path, _MEMORY_PER_BYTE * file.tell())
                parts.append(more)
                quotes += _quotes(more)
            _require_text(path, block := b"".join(parts), start)
            yield block if start else block.removeprefix(codecs.BOM_UTF8)
            require_room(path, _MEMORY_PER_BYTE * (start := file.tell()))


def decoded(block: bytes) -> str:
    """With any line ending as a newline."""
    return io.TextIOWrapper(io.BytesIO(block), "utf-8").read()


def read_text(path: Path) -> str:
    return "".join(map(decoded, read_blocks(path)))


def first_lines(path: Path) -> str:
    return decoded(next(read_blocks(path, 1 << 16), b""))


def _rest_of_line(file: Any, offset: int) -> int:
    """Reading that much more saves copying a block. For a packed file it is idle, but harmless."""
    return os.pread(file.fileno(), 1 << 14, offset).find(b"\n") + 1


def _quotes(block: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"'))) if b'"' in block else 0


def _require_text(path: Path, block: bytes, start: int) -> None:
    if not start and block.startswith(b"PK\x03\x04"):
        raise InputError(
            f"{path} is a zip archive or an Excel workbook, not text. "
            "Unpack it, or give it the extension of its format."
        )
    try:
        if (fault := block.find(0)) < 0 and (block.isascii() or block.decode()):
            return
    except UnicodeDecodeError as error:
        fault = error.start
    line = read_bytes(path).count(b"\n", 0, start + fault) + 1
    raise InputError(
        f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 or, if it is "
        "compressed or binary, give it the extension of its format."
    )


def quoted(text: str) -> str:
    """A piece of a file, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "…")
