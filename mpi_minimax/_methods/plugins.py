"""A strategy or an estimator from a user's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import msgspec

from .._core.errors import InputError, RunError, nearest
from .._core.keys import Section
from .._core.plugins import invalid, is_object, load, users_code
from .estimator import Estimator
from .state import State, Stateful
from .strategy import Strategy

# The base class, and the methods of which a subclass must define one.
_BASES: dict[str, tuple[type[Stateful], tuple[str, ...]]] = {
    "strategy": (Strategy, ("round",)),
    "estimator": (Estimator, ("estimate", "bind_in_place")),
}
_NAME_LISTS = ("state", "scalars", "state_by_sample")
# Python, NumPy and msgspec tell these mistakes apart by their words alone.
_HINTS = {
    "'State' object": "That name on s is not declared. Fix its spelling, or add it to `state`.",
    "immutable type": "A rule keeps nothing on self, which no checkpoint holds. Use `state`.",
    "truth value of an array": "Arrays have a row for each agent. Let each decide, by np.where.",
    "read-only": "run.step, and an estimator's z, must not be changed in place.",
}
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
        require_declarations(built, reference)
        _require_storable(built, reference)
        for key in vars(part):
            if key in options:
                raise InputError(
                    f"{reference} has {key}, but only a typed field is an option.",
                    f"Write it as in `{key}: float = 1.0`.",
                    code="key-unknown",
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
                    "read at the start.",
                    "Give every host the same file.",
                    code="code-differs",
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
    if isinstance(error, AttributeError) and isinstance(error.obj, State):
        declared = type(error.obj).__slots__
        guess = f" {nearest(error.name, declared)}" if declared else ""
        return f"s.{error.name} is not declared. Fix its spelling, or add it to `state`.{guess}"
    return next((hint for words, hint in _HINTS.items() if words in str(error)), None)


def _load(role: str, reference: str) -> tuple[type[Stateful], str]:
    part, checksum = load(f"algorithm.{role}", reference, "class", InputError)
    base, methods = _BASES[role]
    if not (isinstance(part, type) and issubclass(part, base)):
        raise invalid(
            f"algorithm.{role}: {reference} must be a subclass of mpi_minimax.{base.__name__}."
        )
    if all(getattr(part, method) is getattr(base, method) for method in methods):
        arguments = "s, run" if role == "strategy" else "s, z, oracle"
        raise invalid(f"{reference} must define {methods[0]}(self, {arguments}).")
    if not is_object(reference):  # two classes from Python can share a name and their code
        _loaded[reference, checksum] = part
    return part, checksum


def require_declarations(part: Stateful, reference: str) -> None:
    """Of the right types, and with no name used twice."""
    for key in (*_NAME_LISTS, "keeps_sum", "options_that_are_batches"):
        names = getattr(part, key, None) or ()
        if not isinstance(names, tuple | list) or not all(str(n).isidentifier() for n in names):
            raise invalid(
                f"{reference}: {key} must be a tuple of names, not {names!r}.",
                'One name needs a comma: ("tracker",).',
            )
    names = [name for key in _NAME_LISTS for name in getattr(part, key, ())]
    if isinstance(part, Strategy):
        names.append("z")
    for name in names:
        if names.count(name) > 1:
            cause = "is always there" if name == "z" else "is declared twice"
            raise invalid(f"{reference}: s.{name} {cause}.", "Remove it from state.")
    if isinstance(part, Strategy) and part.solution not in ("z", *part.state):
        raise invalid(f"{reference}: solution must be a name in `state`, not {part.solution!r}.")
    bound = getattr(part, "step_bound", None)
    if bound is not None and not (isinstance(bound, int | float) and bound > 0):
        raise invalid(f"{reference}: step_bound must be a number above 0, not {bound!r}.")


def _require_storable(part: Stateful, reference: str) -> None:
    try:
        msgspec.convert(msgspec.to_builtins(part.settings()), type(part))
    except (TypeError, msgspec.ValidationError) as error:
        raise invalid(
            f"{reference}: an option must be of its declared type, and of one that a spec can "
            f"hold, such as a number, a name or a list. {error}."
        ) from None
