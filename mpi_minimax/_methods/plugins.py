"""A strategy or an estimator from a user's own code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import msgspec

from .._core.errors import InputError, RunError, nearest
from .._core.keys import Section
from .._core.plugins import is_object, load, users_code
from .estimator import Estimator
from .state import Stateful
from .strategy import Strategy

_BASES = {"strategy": (Strategy, "round"), "estimator": (Estimator, "estimate")}
_loaded: dict[tuple[str, str], type[Stateful]] = {}


class Plugin(msgspec.Struct, frozen=True):
    """Plain data, so that it can travel to ranks that have not loaded the class."""

    role: str  # `strategy` or `estimator`
    reference: str
    checksum: str
    options: dict[str, Any]

    @classmethod
    def parse(cls, role: str, reference: str, section: Section) -> Self:
        part, checksum = _load(role, reference)
        options = section.section(f"{role}_options")
        if role == "estimator":
            section.lend("batch", options)  # so that one key serves every estimator of a sweep
        with users_code(reference, InputError):
            built = options.build(part)
        _require_sound(built, reference)
        for key in vars(part):
            if key in options:
                raise InputError(
                    f"{reference} has {key}, but only a typed field is an option. Write it as in "
                    f"`{key}: float = 1.0`."
                )
        options.finish()
        return cls(role, reference, checksum, {}).holding(built)

    def holding(self, part: Stateful) -> Self:
        return msgspec.structs.replace(self, options=msgspec.to_builtins(part.settings()))

    def build(self) -> Any:
        part = _loaded.get((self.reference, self.checksum))
        if part is None:
            part, checksum = _load(self.role, self.reference)
            if checksum != self.checksum:
                raise InputError(
                    f"algorithm.{self.role}: {self.reference} differs from the copy that rank 0 "
                    "read at the start. Give every host the same file."
                )
        return msgspec.convert(self.options, part)


def role_of(part: object) -> str:
    """Of a class, or of a reference to one."""
    found = load("the method", part, "class", InputError).value if isinstance(part, str) else part
    return "estimator" if isinstance(found, type) and issubclass(found, Estimator) else "strategy"


@contextmanager
def users_rule(name: str, kind: type[InputError | RunError] = RunError) -> Iterator[None]:
    """Reports an exception at the user's own line, with the remedy for the usual ones."""
    with users_code(name, kind):
        try:
            yield
        except (AttributeError, ValueError) as error:
            if hint := _hint(error):
                error.add_note(hint)
            raise


def _hint(error: Exception) -> str | None:
    text = str(error)
    if missing := re.match(r"'State' object has no attribute '(\w+)'", text):
        declared = getattr(getattr(error, "obj", None), "__slots__", ())
        guess = f" {nearest(missing[1], declared)}" if declared else ""
        return f"s.{missing[1]} is not declared. Fix its spelling, or add it to `state`.{guess}"
    if text.startswith("immutable type"):
        return "A rule keeps nothing on self, which no checkpoint holds. Declare it in `state`."
    if "truth value of an array" in text:
        return "Arrays have a row for each agent. Let each decide for itself, as np.where does."
    if "read-only" in text:
        return "run.step, and an estimator's z, must not be changed in place."
    return None


def _load(role: str, reference: str) -> tuple[type[Stateful], str]:
    part, checksum = load(f"algorithm.{role}", reference, "class", InputError)
    base, method = _BASES[role]
    if not (isinstance(part, type) and issubclass(part, base)):
        raise InputError(
            f"algorithm.{role}: {reference} must be a subclass of mpi_minimax.{base.__name__}."
        )
    if getattr(part, method) is getattr(base, method):
        arguments = "s, run" if role == "strategy" else "s, z, oracle"
        raise InputError(f"{reference} must define {method}(self, {arguments}).")
    if not is_object(reference):  # two classes from Python can share a name and their code
        _loaded[reference, checksum] = part
    return part, checksum


def _require_sound(part: Stateful, reference: str) -> None:
    for key in ("state", "scalars", "keeps_sum"):
        names = getattr(part, key, None) or ()
        if not isinstance(names, tuple | list) or not all(str(n).isidentifier() for n in names):
            raise InputError(
                f"{reference}: {key} must be a tuple of names, not {names!r}. One name needs a "
                'comma: ("tracker",).'
            )
    names = ["z"] * isinstance(part, Strategy) + [*part.state, *part.scalars]
    for name in (name for name in names if names.count(name) > 1):
        cause = "is always there" if name == "z" else "is declared twice"
        raise InputError(f"{reference}: s.{name} {cause}. Remove it from state.")
    bound = getattr(part, "step_bound", None)
    if bound is not None and not (isinstance(bound, int | float) and bound > 0):
        raise InputError(f"{reference}: step_bound must be a number above 0, not {bound!r}.")
    try:
        msgspec.convert(msgspec.to_builtins(part.settings()), type(part))
    except (TypeError, msgspec.ValidationError) as error:
        raise InputError(
            f"{reference}: an option must be of its declared type, and of one that a spec can "
            f"hold, such as a number, a name or a list. {error}."
        ) from None
