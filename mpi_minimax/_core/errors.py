"""The failures that a user is told of in one message, and the phrases that messages share."""

import copy
import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar, Self

_on_command_line = ContextVar("on_command_line", default=False)
_ARGUMENTS = {"--resume": "resume=True", "--force": "force=True", "-o": "output="}


class Failure(Exception):
    """What `InputError` and `RunError` share."""

    exit_code: ClassVar[int]
    code: str

    def __init__(self, fact: object = "", remedy: str = "", *, code: str | None = None) -> None:
        self.code = code or self.code
        self._say(str(fact), remedy)

    def with_remedy(self, remedy: str) -> Self:
        """The same error with other advice, or with none."""
        return copy.copy(self)._say(self.fact, remedy)

    def within(self, place: str) -> Self:
        """The same error, saying first where it arose."""
        return copy.copy(self)._say(f"{place}: {self.fact}", self.remedy)

    def _say(self, fact: str, remedy: str) -> Self:
        self.fact, self.remedy = fact, remedy
        self.args = (f"{fact} {remedy}" if remedy else fact,)
        return self


class InputError(Failure):
    """A spec, a file or an option is wrong. The command then exits with 2.

    Attributes
    ----------
    code : str
        A stable name for the kind of fault, such as ``file-missing``. The wording may change.
    fact : str
        What is wrong, and where.
    remedy : str
        What to do about it, or an empty string. The message is the fact and then the remedy.
    """

    exit_code = 2
    code = "bad-input"


class RunError(Failure):
    """The run cannot go on although its input is sound. The command then exits with 1.

    Attributes
    ----------
    code : str
        A stable name for the kind of fault, such as ``disk-full``. The wording may change.
    fact : str
        What happened, and where.
    remedy : str
        What to do about it, or an empty string. The message is the fact and then the remedy.
    """

    exit_code = 1
    code = "run-failed"


@contextmanager
def on_command_line() -> Iterator[None]:
    """Inside it, messages name the command's flags and not Python's arguments."""
    before = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(before)


def is_on_command_line() -> bool:
    return _on_command_line.get()


def option(flag: str) -> str:
    """A flag such as `--resume`, as this user would type it."""
    return flag if _on_command_line.get() else _ARGUMENTS.get(flag, f"{flag.lstrip('-')}=")


def unset(key: str) -> str:
    """How this user would take a key out of a spec."""
    return f"`--set {key}=null`" if _on_command_line.get() else f'`overrides={{"{key}": None}}`'


def nearest(word: object, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest valid one, and all of them."""
    names = list(map(str, choices))
    if not names:
        return "There are none to choose from."
    close = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.5)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}."


def listed(names: Sequence[str], most: int = 6, count: int | None = None) -> str:
    """The first few of `count` names."""
    more = (count or len(names)) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def counted(number: int, noun: str) -> str:
    """As in `1 row` and `2,000 rows`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
