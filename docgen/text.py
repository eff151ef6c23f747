"""The handwritten sentences beside this file, and the Markdown that the pages share."""

import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parent


class UnexplainedError(Exception):
    """The package and a file of sentences do not name the same things."""


class Entry(NamedTuple):
    says: str
    default: str = ""  # of a key whose type has none, since other keys decide it
    more: str = ""  # Markdown, for below the table


def entries(file: str) -> dict[str, Entry]:
    written = tomllib.loads((HERE / file).read_text(encoding="utf-8"))
    return {
        name: Entry(entry) if isinstance(entry, str) else Entry(**entry)
        for name, entry in written.items()
    }


def require_same(file: str, found: Collection[str], explained: Collection[str]) -> None:
    faults = [f"add a sentence for {name}" for name in found if name not in explained]
    faults += [f"remove {name}, which the package lacks" for name in explained if name not in found]
    if faults:
        raise UnexplainedError(f"In docgen/{file}, {'; '.join(faults)}.")


def page_of(source: str, *blocks: str) -> str:
    mark = f"<!-- Written by `make reference` from {source}. Edit those, not this. -->"
    return "\n\n".join(block.strip() for block in (*blocks, mark) if block.strip()) + "\n"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty, and nothing at all without rows."""
    columns = [column for column in zip(heads, *rows, strict=True) if any(column[1:])]
    if not columns:
        return ""
    lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in zip(*columns, strict=True)]
    lines.insert(1, "|" + "---|" * len(columns))
    return "\n".join(lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def listed(names: Iterable[object], last: str = ",") -> str:
    """As code, like `a`, `b` or `c`."""
    *others, final = [f"`{name}`" for name in names] or [""]
    joint = ", " if last == "," else f" {last} "
    return ", ".join(others) + joint + final if others else final


def without_links(text: str) -> str:
    return re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", text)
