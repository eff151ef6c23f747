"""A user's file as bytes or text, with a message for each way that can fail."""

import bz2
import codecs
import gzip
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from .._core.errors import InputError
from .._core.limits import require_memory

BLOCK_SIZE = 1 << 22
SAMPLE_SIZE = 1 << 16
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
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
            fact = f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}."
            raise InputError(fact, "Give the path of a file.", code="file-unreadable")
        file = path.open("rb")
    except FileNotFoundError:
        raise InputError(
            f"{path} does not exist.", "Check the path.", code="file-missing"
        ) from None
    except OSError as error:
        fact, remedy = (
            f"{path} cannot be read: {error.strerror}.",
            "Check its path and permissions.",
        )
        raise InputError(fact, remedy, code="file-unreadable") from None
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
        fact = f"{path} is damaged or is not {kind} ({error})."
        remedy = "Save or copy it again, and give it the extension of its format."
        raise InputError(fact, remedy, code="file-damaged") from None


def no_rows(source: object) -> InputError:
    fact = f"{source} is empty: it holds no rows of data."
    return InputError(fact, "Check that it was written in full.", code="file-empty")


def quoted(text: str) -> str:
    """A piece of a file, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def checksum(path: Path) -> str:
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_room(path: Path, size: int) -> None:
    require_memory(size, f"reading {path}", "Use a smaller file or a larger node.")


def line_blocks(path: Path, size: int, *, quotes: bool = False) -> Iterator[bytes]:
    """Unpacked, in pieces of about `size`, each of whole lines and perhaps of whole `quotes`."""
    with _unpacked(path) as file:
        while block := file.read(size + _rest_of_line(file, size)):
            parts, extra = [block], 0
            unclosed = quotes and _has_odd_quotes(block)
            while (unclosed or parts[-1][-1:] != b"\n") and (more := file.readline(BLOCK_SIZE)):
                parts.append(more)
                unclosed ^= quotes and _has_odd_quotes(more)
                if (extra := extra + len(more)) > BLOCK_SIZE:
                    unclosed = False  # No cell is so long: the quote was stray, as in 5" nails.
                    require_room(path, _MEMORY_PER_BYTE * extra)
            yield b"".join(parts)


def text_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Valid UTF-8 with no byte-order mark, in pieces that each hold whole rows."""
    start = 0
    for block in line_blocks(path, size, quotes=True):
        _require_text(path, block, start)
        yield block if start else block.removeprefix(codecs.BOM_UTF8)
        start += len(block)


def held(path: Path, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """For a reader that keeps all the blocks: it is refused as soon as they are sure not to fit."""
    total = 0
    for block in blocks:
        total += len(block)
        require_room(path, _MEMORY_PER_BYTE * max(total, path.stat().st_size))
        yield block


def read_bytes(path: Path) -> bytes:
    content = io.BytesIO()
    with _unpacked(path) as file:
        content.writelines(held(path, iter(lambda: file.read(BLOCK_SIZE), b"")))
    return content.getvalue()


def read_text(path: Path) -> str:
    return "".join(map(decoded, held(path, text_blocks(path, BLOCK_SIZE))))


def first_lines(path: Path) -> str:
    return decoded(next(text_blocks(path, SAMPLE_SIZE), b""))


def decoded(block: bytes) -> str:
    """With any line ending as a newline."""
    return io.TextIOWrapper(io.BytesIO(block), "utf-8").read()


def count_lines(block: bytes) -> int:
    """Those that end in it, with any line ending."""
    bare_returns = block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0
    return _count(block, b"\n") + bare_returns


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    suffix = path.suffix.lower()
    with opened(path) as file:
        if suffix not in _UNPACKERS:
            yield file
            return
        try:
            yield _UNPACKERS[suffix](file)
        except (OSError, EOFError, zlib.error) as error:
            fact = f"{path} is truncated or is not a {suffix} archive ({error})."
            remedy = f"Copy it again, or drop {suffix} from its name if it is plain text."
            raise InputError(fact, remedy, code="file-damaged") from None


def _rest_of_line(file: Any, size: int) -> int:
    """Reading that much more saves copying a block. For a packed file it is idle, but harmless."""
    return os.pread(file.fileno(), 1 << 14, file.tell() + size).find(b"\n") + 1


def _count(block: bytes, byte: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(byte)))


def _has_odd_quotes(block: bytes) -> bool:
    return b'"' in block and _count(block, b'"') % 2 == 1


def _require_text(path: Path, block: bytes, start: int) -> None:
    if not start and block.startswith(b"PK\x03\x04"):
        fact = f"{path} is a zip archive or an Excel workbook, not text."
        remedy = "Unpack it, or give it the extension of its format."
        raise InputError(fact, remedy, code="file-format")
    try:
        if (fault := block.find(0)) < 0 and (block.isascii() or block.decode()):
            return
    except UnicodeDecodeError as error:
        fault = error.start
    line, left = 1, start + fault
    for lines in line_blocks(path, BLOCK_SIZE):
        line += count_lines(lines[:left])
        if (left := left - len(lines)) <= 0:
            break
    raise InputError(
        f"{path}, line {line}: this is not UTF-8 text.",
        "Save the file as UTF-8 or, if it is compressed or binary, give it the extension of its "
        "format.",
        code="file-encoding",
    )
