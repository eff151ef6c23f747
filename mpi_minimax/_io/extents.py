"""How far a workbook's sheets reach. Calamine fills in all cells up to the last, and aborts the
process if they do not fit, so one stray cell must be found before it reads the sheet."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from .._core.errors import InputError
from .source import BLOCK_SIZE, require_room

_MOST_CELLS, _CELLS_PER_BYTE = 10**7, 10  # A filled cell takes a byte or more, even packed.
_BYTES_PER_CELL = 64
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]+)(\d+)[^>]*(?<!/)>(?!</)""")


def require_extent(path: Path, sheet: str, rows: int, columns: int) -> None:
    if rows * columns > max(_MOST_CELLS, _CELLS_PER_BYTE * path.stat().st_size):
        raise InputError(
            f"{path}: the sheet {sheet!r} reaches row {rows:,} and column {columns:,}, which is "
            f"over {_MOST_CELLS:,} cells, nearly all of them empty.",
            "Delete the stray cells below or beside the table.",
            code="limit-exceeded",
        )
    require_room(path, _BYTES_PER_CELL * rows * columns)


def require_package(path: Path) -> None:
    """Before it is opened, when calamine reads all of an .ods. An .xls is small by its format."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as package:
        require_room(path, sum(member.file_size for member in package.infolist()))
        if "content.xml" in package.namelist():
            for extent in _open_document_extents(package.open("content.xml")):
                require_extent(path, *extent)


def require_extents(path: Path, sheets: list[str]) -> None:
    """Of these sheets of an .xlsx, or of all in an .xlsb."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as package:
        titles = _titles(package)
        for name in package.namelist():
            title = titles.get(name.rpartition("/")[2])
            if re.fullmatch(r"xl/worksheets/[^/]+\.bin", name):
                require_extent(path, Path(name).stem, *_binary_extent(package.read(name)))
            elif title in sheets and name.startswith("xl/worksheets/"):
                require_extent(path, title, *_xml_extent(package.open(name)))


def _open_document_extents(file: IO[bytes]) -> Iterator[tuple[str, int, int]]:
    """Each sheet's name, rows and columns. A row or a cell may say that it is repeated."""
    row = rows = columns = 0
    for _, element in ElementTree.iterparse(file):
        if element.tag == f"{_TABLE}table-row":
            row, column = row + int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
            for cell in element:
                column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                if len(cell) or any(key.endswith("}value-type") for key in cell.attrib):
                    rows, columns = row, max(columns, column)
            element.clear()
        elif element.tag == f"{_TABLE}table":
            yield element.get(f"{_TABLE}name", ""), rows, columns
            row = rows = columns = 0


def _titles(package: zipfile.ZipFile) -> dict[str, str]:
    """The name of the sheet that each XML file holds."""
    if "xl/workbook.xml" not in package.namelist():
        return {}
    links = ElementTree.fromstring(package.read("xl/_rels/workbook.xml.rels"))
    files = {link.get("Id"): link.get("Target", "").rpartition("/")[2] for link in links}
    return {
        files[value]: sheet.get("name", "")
        for sheet in ElementTree.fromstring(package.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id") and value in files
    }


def _xml_extent(file: IO[bytes]) -> tuple[int, int]:
    """The extent that the sheet states is no use: it also covers cells that only have a colour."""
    rows, letters, rest = 0, {b""}, b""
    while block := file.read(BLOCK_SIZE):
        if cells := _FILLED_CELL.findall(rest + block):
            columns, numbers = zip(*cells, strict=True)
            rows, letters = max(rows, *map(int, set(numbers))), letters.union(columns)
        rest = block[-256:]
    last = max(letters, key=lambda name: (len(name), name))
    return rows, sum((letter - ord("@")) * 26**n for n, letter in enumerate(reversed(last)))


def _binary_extent(content: bytes) -> tuple[int, int]:
    """In an .xlsb file, a record of type 0 starts a row, and those of 2 to 11 are filled cells."""
    row = rows = columns = 0
    for kind, start in _records(content):
        if kind == 0:
            row = int.from_bytes(content[start : start + 4], "little") + 1
        elif 2 <= kind <= 11:
            column = int.from_bytes(content[start : start + 4], "little") + 1
            rows, columns = max(rows, row), max(columns, column)
    return rows, columns


def _records(content: bytes) -> Iterator[tuple[int, int]]:
    """The type of each, and where its data starts."""
    at = 0
    while at < len(content):
        kind, at = _varint(content, at)
        size, at = _varint(content, at)
        yield kind, at
        at += size


def _varint(content: bytes, at: int) -> tuple[int, int]:
    """Seven bits to a byte, the lowest first, and where the number ends."""
    value = 0
    for shift in (0, 7, 14, 21):
        value, at = value | (content[at] & 127) << shift, at + 1
        if content[at - 1] < 128:
            break
    return value, at
