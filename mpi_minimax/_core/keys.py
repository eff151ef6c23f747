"""Spec keys are the typed fields of `Part`s. This module turns what users type into them."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from .errors import InputError, nearest, unset

_Whole = Annotated[int, Meta(ge=0, le=10**15)]
_Count = Annotated[int, Meta(ge=1, le=10**15)]
_Positive = Annotated[float, Meta(gt=0, le=1e100)]
_Fraction = Annotated[float, Meta(gt=0, le=1)]
_Probability = Annotated[float, Meta(ge=0, le=1)]
Auto = Literal["auto"]

# A description finishes the sentence "KEY must be ...".
Whole = Annotated[_Whole, Meta(description="a whole number from 0 to 1e15")]
Count = Annotated[_Count, Meta(description="a whole number from 1 to 1e15")]
Number = Annotated[float, Meta(ge=-1e300, le=1e300, description="a number")]
Positive = Annotated[_Positive, Meta(description="a number above 0")]
NonNegative = Annotated[float, Meta(ge=0, le=1e100, description="a number, 0 or more")]
Seconds = Annotated[float, Meta(ge=0, le=1e100, description="a number of seconds, 0 or more")]
AtLeastOne = Annotated[float, Meta(ge=1, le=1e100, description="a number, 1 or more")]
Fraction = Annotated[_Fraction, Meta(description="a number above 0 and at most 1")]
Flag = Annotated[bool, Meta(description="true or false")]
Text = Annotated[str, Meta(min_length=1, description="a name or a path")]
AutoCount = Annotated[_Count | Auto, Meta(description="a whole number, 1 or more, or auto")]
AutoPositive = Annotated[_Positive | Auto, Meta(description="a number above 0, or auto")]
AutoSeconds = Annotated[_Positive | Auto, Meta(description="a number of seconds above 0, or auto")]
AutoFraction = Annotated[_Fraction | Auto, Meta(description="above 0 and at most 1, or auto")]
AutoProbability = Annotated[_Probability | Auto, Meta(description="from 0 to 1, or auto")]
BatchSize = Annotated[
    _Count | Literal["auto", "full"], Meta(description="a whole number, 1 or more, auto or full")
]
SampleCount = Annotated[
    _Count | Literal["stream"], Meta(description="a whole number, 1 or more, or stream")
]

_PLAIN_KINDS = {float: "a number", int: "a whole number", bool: "true or false", str: "text"}
# As YAML 1.1 has them.
FLAG_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """Something a spec configures. Its fields are its keys, and None means not given."""

    name: ClassVar[str]

    def settings(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        return {key: value for key, value in fields.items() if value is not None}


P = TypeVar("P", bound=Part)
Q = TypeVar("Q", bound=type[Part])


class Registry(dict[str, type[P]], Generic[P]):
    """The parts of one kind, by the name a spec calls them."""

    def register(self, name: str) -> Callable[[Q], Q]:
        def add(part: Q) -> Q:
            part.name = name
            self[name] = part  # type: ignore[assignment]
            return part

        return add

    def owners(self, key: str) -> list[str]:
        return [name for name, part in self.items() if key in part.__struct_fields__]


class Section:
    """One mapping of a spec. Parts take their keys from it, and none may be left over."""

    def __init__(self, path: str, values: object) -> None:
        if not isinstance(values, Mapping | None):
            raise InputError(
                f"{path or 'a spec'} must hold `key: value` lines, not {reprlib.repr(values)}.",
                code="key-value",
            )
        self.prefix = f"{path}." if path else ""
        self._left = {key: value for key, value in (values or {}).items() if value is not None}
        self._valid: list[str] = []
        self._chosen: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self._left

    def section(
        self, key: str, shorthand: str | None = None, meant: Callable[[object], str] | None = None
    ) -> "Section":
        """A plain name in its place is the value of the key `shorthand`.

        `meant` guesses the keys that a bare value stands for, for the message that refuses it.
        """
        self._valid.append(key)
        values = self._left.pop(key, None)
        if meant and not isinstance(values, Mapping | None):
            raise InputError(
                f"{self.prefix}{key} must hold keys, as in {meant(values)}, not "
                f"{reprlib.repr(values)}.",
                "null leaves it out.",
                code="key-value",
            )
        is_name = shorthand and isinstance(values, str)
        return Section(self.prefix + key, {shorthand: values} if is_name else values)

    def default(self, **values: object) -> None:
        """As if those that are not given had been."""
        self._left = values | self._left

    def lend(self, key: str, inner: "Section") -> None:
        """Lets a key stand here or in that section."""
        self._valid.append(key)
        if key in self and key in inner:
            fact = f"{self.prefix}{key} and {inner.prefix}{key} are one key."
            raise InputError(fact, "Give one.", code="key-conflict")
        if key in self:
            inner._left[key] = self._left.pop(key)

    def take(self, key: str, kind: Any, default: Any = None) -> Any:
        self._valid.append(key)
        if key not in self._left:
            return default
        value = self._left.pop(key)
        for reading in _readings(value):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(reading, kind)
        raise _wrong_value(self.prefix + key, kind, value)

    def choose(self, key: str, names: Mapping[str, object], default: str | None = None) -> Any:
        return self.take(key, Literal[tuple(names)], default)

    def choose_or_refer(self, key: str, names: Mapping[str, object]) -> Any:
        """One of the names, or a reference to a user's code."""
        value = self._left.get(key)
        if isinstance(value, str) and (":" in value or value.endswith(".py")):
            return self.take(key, str)
        return self.choose(key, names)

    def build(self, part: type[P]) -> P:
        given = {}
        if hasattr(part, "name"):
            self._chosen.append(part.name)
        for field in msgspec.structs.fields(part):
            if field.required and field.name not in self:
                slip = [key for key in self._left if key not in part.__struct_fields__]
                hint = f"Is {slip[0]} a slip for it?" if slip else ""
                fact = f"{self.prefix}{field.name} is required."
                raise InputError(fact, hint, code="key-missing")
            if (value := self.take(field.name, field.type)) is not None:
                given[field.name] = value
        return part(**given)

    def of_kind(self, kinds: Registry[P]) -> P:
        """The one part that this section configures, which its `kind` must name."""
        if (kind := self.choose("kind", kinds)) is None:
            remedy = f"Choose from: {', '.join(kinds)}."
            raise InputError(f"{self.prefix}kind is required.", remedy, code="key-missing")
        return self.only(kinds[kind], kinds)

    def only(self, part: type[P], *registries: Registry[Any]) -> P:
        """The one part that this section configures."""
        built = self.build(part)
        self.finish(*registries)
        return built

    def finish(self, *registries: Registry[Any]) -> None:
        """Refuses leftover keys, saying so if they belong to a part that was not chosen."""
        for key in self._left:
            owners = [name for registry in registries for name in registry.owners(key)]
            name, choices = f"{self.prefix}{key}", nearest(key, self._valid)
            if owners:
                raise InputError(
                    f"{name} applies only to {', '.join(owners)}, and this spec has "
                    f"{' + '.join(self._chosen) or 'none of those'}.",
                    f"Remove it ({unset(name)}). {choices}",
                    code="key-conflict",
                )
            raise InputError(f"{name} is not a key.", choices, code="key-unknown")


def _readings(value: object) -> Iterator[object]:
    """The value as given, then what else it could mean: 1e4 as a count, ATC_GT as atc-gt."""
    yield value
    if isinstance(value, str):
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", value))
        name = re.sub(r"[\s_–]+", "-", unaccented.strip().lower())
        yield FLAG_WORDS.get(name, name)
        try:
            value = int(value) if value.strip().isdigit() else float(value)
        except ValueError:
            return
        yield value
    if isinstance(value, float) and value.is_integer():
        yield int(value)


def description_of(kind: Any) -> str | None:
    """The end of the sentence "KEY must be ...", for a type that has one."""
    described = getattr(kind, "__metadata__", [None])[-1]
    return getattr(described, "description", None) or _PLAIN_KINDS.get(kind)


def _wrong_value(key: str, kind: Any, value: object) -> InputError:
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    fact, remedy = f"{key} cannot be {reprlib.repr(value)}.", ""
    if get_origin(kind) is Literal:
        remedy = nearest(value, get_args(kind))
    elif description := description_of(kind):
        fact = f"{key} must be {description}, not {reprlib.repr(value)}."
    else:  # a user's own type
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            fact += f" {error}."
    return InputError(fact, remedy, code="key-value")
