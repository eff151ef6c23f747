"""Every key of a spec, found by watching the package parse one, and in the parts' typed fields."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin
from unittest.mock import patch

import msgspec

from mpi_minimax._core.keys import Part, Section
from mpi_minimax._data.privacy import Matrix
from mpi_minimax._methods.algorithm import STRATEGIES
from mpi_minimax._methods.estimators import ESTIMATORS
from mpi_minimax._methods.schedules import SCHEDULES
from mpi_minimax._network.spec import SCHEMES, UsersScheme
from mpi_minimax._network.topologies import TOPOLOGIES
from mpi_minimax._problems import PROBLEMS
from mpi_minimax._problems.constraints import CONSTRAINTS
from mpi_minimax._problems.perceptron import PERCEPTRONS
from mpi_minimax._run.spec import Spec

from .text import Entry, entries, require_same

OWN = "file.py:Class"
# The keys that choose a part, whose own keys then stand beside them.
CHOOSERS: dict[str, Mapping[str, type[Part]]] = {
    "problem.kind": PROBLEMS | {f"{name} with model": part for name, part in PERCEPTRONS.items()},
    "problem.constraint_x.kind": CONSTRAINTS,
    "network.topology": TOPOLOGIES,
    "network.compression.kind": SCHEMES | {OWN: UsersScheme},
    "algorithm.estimator": ESTIMATORS,
    "algorithm.strategy": STRATEGIES,
    "algorithm.schedule.kind": SCHEDULES,
}
TWINS = {"problem.constraint_y": "problem.constraint_x"}  # sections that have another's keys
_WITH_EVERY_SECTION = {
    "problem": {"model": {"hidden": [1]}, "constraint_x": "ball"},
    "data": {"train": "digits"},
    "privacy": "sums",
    "network": {"agents": 2, "compression": {}, "link": {"latency": 1}},
    "algorithm": {"schedule": "power"},
    "stop_at": {"metric": "objective", "below": 0},
}


class Key(NamedTuple):
    path: str  # dotted
    type: Any
    default: Any = None  # msgspec.NODEFAULT if it is required
    chooser: str = ""  # the key that decides whether this one applies
    kinds: tuple[str, ...] = ()  # and its values under which it does

    @property
    def section(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def given_type(self) -> Any:
        """Without the None that stands for a key that is left out."""
        return get_args(self.type)[0] if type(None) in get_args(self.type) else self.type

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.given_type) if get_origin(self.given_type) is Literal else ()


@cache
def explained_keys() -> list[tuple[Key, Entry]]:
    """In the order of keys.toml. Parts that have a key alike share one item."""
    sentences = entries("keys.toml")
    merged: dict[tuple[str, str], Key] = {}
    for key in _all_keys():
        own = f"{key.path} of {''.join(key.kinds)}"
        identity = own if own in sentences else key.path, repr((key.type, key.default))
        earlier = merged[identity].kinds if identity in merged else ()
        merged[identity] = key._replace(kinds=earlier + key.kinds)

    found = [name for name, _ in merged]
    for key in merged.values():
        choices = [f"{key.path}={choice}" for choice in key.choices]
        if key.path in CHOOSERS or any(choice in sentences for choice in choices):
            found += choices
    require_same("keys.toml", dict.fromkeys(found), sentences)

    order = sorted(merged, key=lambda identity: list(sentences).index(identity[0]))
    return [(_without_needless_kinds(merged[each]), sentences[each[0]]) for each in order]


@cache
def explained_choices(key: str) -> dict[str, str]:
    named = ((*name.partition("="), entry) for name, entry in entries("keys.toml").items())
    return {choice: entry.says for path, _, choice, entry in named if choice and path == key}


def sections() -> list[str]:
    return list(dict.fromkeys(key.section for key, _ in explained_keys()))


def _without_needless_kinds(key: Key) -> Key:
    if key.chooser and len(key.kinds) == len(CHOOSERS[key.chooser]):
        return key._replace(chooser="", kinds=())
    return key


def _all_keys() -> Iterator[Key]:
    of_parts = [
        key._replace(chooser=chooser, kinds=(kind,))
        for chooser, parts in CHOOSERS.items()
        for kind, part in parts.items()
        for key in _fields(chooser.rpartition(".")[0] + ".", part)
    ]
    # `model` is what chooses the parts that require it.
    of_parts = [
        key._replace(default=None, kinds=(key.kinds[0].split()[0],)) if key.name == "model" else key
        for key in of_parts
    ]
    others = _keys_that_are_parsed()
    others |= {key.path: key for key in _fields("privacy.columns.", Matrix)}
    # The parser takes this one as text, so as to allow for more spellings.
    kind = others["network.compression.kind"]
    others[kind.path] = kind._replace(type=Literal[tuple(SCHEMES)])
    paths_of_parts = {key.path for key in of_parts}
    yield from (key for key in others.values() if key.path not in paths_of_parts)
    yield from of_parts


def _keys_that_are_parsed() -> dict[str, Key]:
    with (
        patch.object(Section, "section", autospec=True, side_effect=Section.section) as section,
        patch.object(Section, "take", autospec=True, side_effect=Section.take) as take,
        patch.object(Section, "build", autospec=True, side_effect=Section.build) as build,
    ):
        Spec.parse(_WITH_EVERY_SECTION)
    keys = [Key(call.args[0].prefix + call.args[1], dict) for call in section.call_args_list]
    for call in take.call_args_list:
        outer, name, *type_and_default = call.args
        keys.append(Key(outer.prefix + name, *type_and_default))
    for call in build.call_args_list:
        keys += _fields(call.args[0].prefix, call.args[1])
    return {key.path: key for key in keys}


def _fields(prefix: str, part: type[Part]) -> Iterator[Key]:
    for field in msgspec.structs.fields(part):
        default = field.default
        if default is msgspec.NODEFAULT and not field.required:  # an empty mapping
            default = None
        if isinstance(default, Part):
            default = default.name
        yield Key(prefix + field.name, field.type, default)
