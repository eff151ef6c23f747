"""A user's file as bytes or text, with a message for each way that can fail."""

import bz2
import codecs
import gzip
import hashlib
import io
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

import numpy as np

from .._core.errors import InputError
from .._core.limits import require_memory

BLOCK_SIZE = 1 << 22
SAMPLE_SIZE = 1 << 16
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
# The text, a copy of it and the parsed numbers may all be held at once.
MEMORY_PER_BYTE = 4
_LINE_END = re.compile(rb"[\r\n]")
COMMENT_OPENER = re.compile(rb"#(?!\S)")  # far quicker to look for than a comment

T = TypeVar("T")


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in _UNPACKERS


def extension(path: Path) -> str:
    """In lower case, and from under a .gz or .bz2."""
    inner = path.with_suffix("") if is_packed(path) else path
    return inner.suffix.lower()


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        if path.exists() and not path.is_file():
            fact = f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}."
            raise InputError(fact, "Give the path of a file.", code="file-unreadable")
        file = path.open("rb")
    except FileNotFoundError:
        fact = f"{path} does not exist."
        raise InputError(fact, "Check the path.", code="file-missing") from None
    except OSError as error:
        fact = f"{path} cannot be read: {error.strerror}."
        raise InputError(fact, "Check its path and permissions.", code="file-unreadable") from None
    with file:
        yield file


@contextmanager
def reading(path: Path, kind: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn the many ways in which a library fails on a damaged file into one message."""
    faults += (OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError, OverflowError)
    faults += (SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except MemoryError:  # Arrow's is one of its faults too
        raise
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


def line_blocks(path: Path, size: int, delimiters: str = "", start: int = 0) -> Iterator[bytes]:
    """Unpacked, in blocks of about `size`. None ends in a line, or in a cell that is in quotes."""
    with _unpacked(path) as file:
        file.seek(start)
        while block := file.read(size - 1) + _rest_of_line(path, file):
            parts, extra = [block], 0
            unclosed = ends_in_quote(block, delimiters)
            # No cell may be as long as a block, so then the parser will name the fault.
            while unclosed and extra < BLOCK_SIZE and (line := _rest_of_line(path, file)):
                parts.append(line)
                unclosed, extra = ends_in_quote(b'"\n' + line, delimiters), extra + len(line)
            yield b"".join(parts)


def lines_between(path: Path, start: int, stop: int, top: int) -> bytes:
    """Those that start in this range of bytes. One starts at `top`."""
    with opened(path) as file:
        if start > top:
            file.seek(start - 1)
            start += len(_rest_of_line(path, file, stop - start + 1)) - 1
        if start >= stop:
            return b""
        file.seek(stop - 1)
        stop += len(_rest_of_line(path, file)) - 1
        file.seek(start)
        return file.read(stop - start)


def ends_in_quote(rows: bytes, delimiters: str) -> bool:
    """Whether text that starts at a row stops inside a quoted cell.

    As for the csv module, a quote opens a cell only at its start, so that of 5" nails does not.
    """
    if not delimiters or not (stop := rows.rfind(b'"') + 1):
        return False
    marks, start = re.escape(delimiters).encode(), 0
    # After a lone quote that follows other text no cell is open, whatever came before it.
    lone = re.compile(rb'(?s).*[^%b\r\n "]"(?!")' % marks).match(rows, 0, stop)
    if lone and not (b"#" in rows and COMMENT_OPENER.search(rows)):
        start = lone.end()
    comment, cell = rb"(?<![^\r\n]) *#+ [^\r\n]*", rb' *"[^"]*(?:""[^"]*)*("?)'
    tokens = re.compile(rb"%b|(?<![^%b\r\n])%b" % (comment, marks, cell))
    return b"" in (token[1] for token in tokens.finditer(rows, start, stop))


def text_start(path: Path, lines: int = 0) -> int:
    """The offset past any byte-order mark, and past that many lines."""
    with _unpacked(path) as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        for _ in range(lines):
            _rest_of_line(path, file)
        return int(file.tell())


def text_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Valid UTF-8 with no byte-order mark, in blocks of whole rows, whatever the delimiter."""
    above = 0
    for block in line_blocks(path, size, ",;|\t ", text_start(path)):
        require_text(path, block, above)
        yield block
        above += count_lines(block)


def held(path: Path, blocks: Iterable[T], size: Callable[[Any], int] = len) -> Iterator[T]:
    """For a reader that keeps all the blocks: it is refused as soon as they are sure not to fit."""
    total = 0
    for block in blocks:
        total += size(block)
        require_room(path, MEMORY_PER_BYTE * max(total, path.stat().st_size))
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
    # Several times as fast as `bytes.count`.
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) + bare_returns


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


def _rest_of_line(path: Path, file: Any, most: float = math.inf) -> bytes:
    """With its ending, which for `readline` could only be a line feed."""
    line = bytearray()
    while len(line) < most and (ahead := file.peek(1)):
        end = _LINE_END.search(ahead)
        line += file.read(end.end() if end else len(ahead))
        if end:
            if end[0] == b"\r" and file.peek(1)[:1] == b"\n":
                line += file.read(1)
            break
        if len(line) > BLOCK_SIZE:
            require_room(path, MEMORY_PER_BYTE * len(line))
    return bytes(line)


def require_text(path: Path, block: bytes, above: int) -> None:
    """`above` counts the file's lines before the block."""
    if not above and block.startswith(b"PK\x03\x04"):
        fact = f"{path} is a zip archive or an Excel workbook, not text."
        remedy = "Unpack it, or give it the extension of its format."
        raise InputError(fact, remedy, code="file-format")
    try:
        if (fault := block.find(0)) < 0 and (block.isascii() or block.decode()):
            return
    except UnicodeDecodeError as error:
        fault = error.start
    raise InputError(
        f"{path}, line {above + 1 + count_lines(block[:fault])}: this is not UTF-8 text.",
        "Save the file as UTF-8 or, if it is compressed or binary, give it the extension of its "
        "format.",
        code="file-encoding",
    )
