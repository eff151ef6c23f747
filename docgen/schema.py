"""The JSON Schema of a spec. It judges each key alone, and leaves their combinations to `check`."""

import json
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from mpi_minimax._core.documents import CODE_KEYS
from mpi_minimax._core.keys import FLAG_WORDS

from .keys import CHOOSERS, TWINS, Key, explained_choices, explained_keys, sections
from .spec import kinds_of
from .text import without_links

Schema = dict[str, Any]

_NULL = {"type": "null"}  # leaves a key out
_NUMBER = r"^\s*[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?\s*$"  # YAML 1.1 has 1e-3 as text
_INFINITY = r"^\s*[-+]?[iI][nN][fF]([iI][nN][iI][tT][yY])?\s*$"
_OTHER_SPELLINGS = {"network.compression.kind": ["topk", "randk", "quantise"]}
_SHORT_FOR_KIND = ("privacy", "problem.constraint_x", "algorithm.schedule")


def text() -> str:
    """With a line for each definition, so that a changed key changes one line."""
    head = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A spec of mpi-minimax",
        **_section(""),
    }
    lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in head.items()]
    inner = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in _definitions().items()]
    lines.append(' "definitions": {\n' + ",\n".join(inner) + "\n }")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _definitions() -> dict[str, Schema]:
    definitions = {}
    for path in _paths():
        alike = [(key, entry) for key, entry in explained_keys() if key.path == path]
        forms = [json.dumps(form) for key, _ in alike for form in _forms(key)]
        sentences = [
            f"For {kinds_of(key)}: {entry.says}" if key.kinds else entry.says
            for key, entry in alike
        ]
        if len({entry for _, entry in alike}) == 1 and len(alike) > 1:
            sentences = [alike[0][1].says]
        definitions[path] = {
            "description": without_links(" ".join(sentences)).replace("`", ""),
            "anyOf": [*map(json.loads, dict.fromkeys(forms)), _NULL],
        }
        default = alike[0][0].default
        if len(alike) == 1 and default not in (None, msgspec.NODEFAULT):
            definitions[path]["default"] = default
    return definitions


def _paths() -> list[str]:
    return list(dict.fromkeys(key.path for key, _ in explained_keys()))


def _forms(key: Key) -> list[Schema]:
    """What the key may hold."""
    path = TWINS.get(key.path, key.path)
    if path == "sweep":
        return [_sweep()]
    if path == "privacy.columns":
        return _columns()
    if path in _SHORT_FOR_KIND:
        return [_section(path), _ref(f"{path}.kind")]
    if path == "output":
        return [_section(path), *_as_typed({"enum": ["auto"]})]
    if path in sections():
        return [_section(path)]
    forms = _as_typed(msgspec.json.schema(key.given_type))
    if choices := explained_choices(path):
        forms[0]["enumDescriptions"] = [without_links(choices[name]) for name in forms[0]["enum"]]
    if path in _OTHER_SPELLINGS:
        forms.append(_spelt(_OTHER_SPELLINGS[path]))
    if path in CODE_KEYS and path in CHOOSERS:
        forms.append({"type": "string", "pattern": ":"})
    return forms


def _as_typed(strict: Schema) -> list[Schema]:
    """A type's own schema, and then the other ways in which people type it."""
    if "anyOf" in strict:
        return [form for one in strict["anyOf"] for form in _as_typed(one)]
    strict = {name: value for name, value in strict.items() if name != "description"}
    if "items" in strict:
        return [strict | {"items": {"anyOf": _as_typed(strict["items"])}}]
    if "enum" in strict:
        return [strict, _spelt(strict["enum"])]
    if strict["type"] == "boolean":
        return [strict, _spelt(FLAG_WORDS)]
    if strict == {"type": "number"}:
        return [strict, {"type": "string", "pattern": f"{_NUMBER}|{_INFINITY}"}]
    if strict["type"] in ("integer", "number"):
        return [strict, {"type": "string", "pattern": _NUMBER}]
    return [strict]


def _spelt(names: Iterable[str]) -> Schema:
    """In any case, with _ or spaces for -. What is not ASCII, like Erdős, is left to `check`."""
    either_case = re.sub(
        "[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(names)
    )
    words = either_case.replace("-", r"(-|[\s_]+)")
    return {"type": "string", "pattern": rf"^\s*({words})\s*$|[^\x00-\x7f]"}


def _ref(path: str) -> Schema:
    return {"$ref": f"#/definitions/{path}"}


def _keys_of(section: str) -> dict[str, str]:
    """Each key's path, by its name."""
    section = TWINS.get(section, section)
    return {key.name: key.path for key, _ in explained_keys() if key.section == section}


def _mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _section(path: str) -> Schema:
    return _mapping({name: _ref(inner) for name, inner in _keys_of(path).items()})


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "minItems": 1, "items": item}


def _columns() -> list[Schema]:
    """A matrix's keys, or a range or categories for each column of a table."""
    matrix = _section("privacy.columns") | {"required": ["width"]}
    bounds = _mapping({side: matrix["properties"][side] for side in ("low", "high")})
    categories = _list_of({"type": ["string", "number", "boolean"]})
    column = {"anyOf": [bounds, categories]}
    return [matrix, {"type": "object", "minProperties": 1, "additionalProperties": column}]


def _sweep() -> Schema:
    swept = {path: path for path in _paths() if path != "sweep"}
    for twin in TWINS:
        swept |= {f"{twin}.{name}": path for name, path in _keys_of(twin).items()}
    axes = {
        name: _list_of(_grid(path) if name.startswith("algorithm") else _ref(path))
        for name, path in swept.items()
    }
    # The keys inside these are the user's own: options, sites or columns.
    free = [
        re.escape(key.path)
        for key, _ in explained_keys()
        if key.path == "privacy.columns" or _holds_any_keys(key)
    ]
    axis_types = {"type": ["array", "null"]}
    own = {rf"^({'|'.join(dict.fromkeys(free))})\.": axis_types | {"minItems": 1}}
    axes = {name: axis | axis_types for name, axis in axes.items()}
    return _mapping(axes) | {"patternProperties": own}


def _holds_any_keys(key: Key) -> bool:
    if key.path in (*sections(), *TWINS, "sweep"):
        return False
    return any(form.get("type") == "object" for form in _forms(key))


def _grid(path: str) -> Schema:
    """A value under `algorithm` in a sweep: in a block, any key may hold a list of its values."""
    if path not in sections():
        return _ref(path)
    keys = {name: _grid(inner) for name, inner in _keys_of(path).items()}
    block = _mapping({name: {"anyOf": [one, _list_of(one)]} for name, one in keys.items()})
    return {"anyOf": [block, _ref(path)]}
