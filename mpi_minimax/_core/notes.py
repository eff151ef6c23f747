"""Notes: all that the package tells a user, short of an error. `logging` carries them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .errors import is_on_command_line
from .progress import say

log = logging.getLogger("mpi_minimax")


class Note(NamedTuple):
    """Something that a user should know about a run.

    Attributes
    ----------
    code : str
        A stable name for the kind of note, such as ``label-leak``.
    text : str
        The note in words, which may change between releases.
    level : int
        ``logging.WARNING`` if it casts doubt on the answer, and ``logging.INFO`` if it only says
        what was done.
    """

    code: str
    text: str
    level: int = logging.WARNING

    def __str__(self) -> str:
        return f"Note: {self.text} [{self.code}]"


# Apart from the logger, so that silencing that takes nothing out of a result.
_collectors: ContextVar[tuple[tuple[list[Note], bool], ...]] = ContextVar("collectors", default=())


def warn(code: str, text: str) -> None:
    """Of something that casts doubt on the answer."""
    emit(Note(code, text))


def inform(code: str, text: str) -> None:
    """Of what was done."""
    emit(Note(code, text, logging.INFO))


def emit(note: Note) -> None:
    """Gives a note to those who collect, from the innermost out, and then to the logger."""
    for notes, holds in reversed(_collectors.get()):
        notes.append(note)
        if holds:
            return
    log.log(note.level, note.text, extra={"code": note.code})


@contextmanager
def collecting(hold: bool = False) -> Iterator[list[Note]]:
    """The notes given inside it. With `hold` they go no further, unless the caller emits them."""
    notes: list[Note] = []
    before = _collectors.set((*_collectors.get(), (notes, hold)))
    try:
        yield notes
    finally:
        _collectors.reset(before)


class _Printer(logging.Handler):
    """Prints notes, unless a Python program has set up a handler of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if is_on_command_line() or not (log.handlers[1:] or logging.root.handlers):
            say(str(Note(vars(record)["code"], record.getMessage())))


log.addHandler(_Printer())
log.setLevel(log.level or logging.INFO)
