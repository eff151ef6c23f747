"""Specs as plain nested mappings: their YAML, within limits, and which of their keys name files."""

import io
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from .errors import InputError

Document = dict[str, Any]

DATA_KEYS = ("data.train", "data.test", "data.validation")
# Each holds a built-in name, `file.py:name` or `package.module:name`.
CODE_KEYS = (
    "problem.factory",
    "algorithm.strategy",
    "algorithm.estimator",
    "network.compression.kind",
)
GRAPH_KEYS = ("network.edges", "network.matrix")
PATH_KEYS = (*DATA_KEYS, *GRAPH_KEYS, *CODE_KEYS)

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value by its dotted key."""
    flat = {}
    for key, value in document.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in DATA_KEYS:  # whose keys are sites
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def paths_in(document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each file that a spec names, after its key."""
    for key, value in flatten(document).items():
        if key in PATH_KEYS:
            several = value.values() if isinstance(value, Mapping) else value
            paths = several if isinstance(value, Mapping | list) else [value]
            yield from ((key, path) for path in paths if isinstance(path, str))


def read_yaml(path: Path) -> Any:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        fact = f"cannot read the spec {path}: {error.strerror}."
        if isinstance(error, FileNotFoundError):
            raise InputError(fact, code="file-missing") from None
        raise InputError(fact, code="file-unreadable") from None
    except UnicodeDecodeError:
        fact = f"{path} is not UTF-8 text."
        raise InputError(fact, "Save the spec as UTF-8.", code="file-encoding") from None
    return parse_yaml(text, str(path))


def parse_yaml(text: str, source: str) -> Any:
    from ruamel.yaml.error import YAMLError

    if len(text) > MAX_BYTES:
        fact = f"{source} is over the limit of {MAX_BYTES // 1024} KiB for a spec."
        raise InputError(fact, code="limit-exceeded")
    yaml = _yaml()
    yaml.Parser = _measuring_parser(source)
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise _invalid_yaml(error, text, source) from None


def dump_yaml(values: dict[str, Any]) -> str:
    """In the forms that YAML 1.1, which PyYAML reads, and YAML 1.2 take alike."""
    yaml = _yaml()
    yaml.Representer = _portable_representer()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = MAX_BYTES
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


@cache
def _portable_representer() -> Any:
    from ruamel.yaml.nodes import ScalarNode
    from ruamel.yaml.representer import SafeRepresenter
    from ruamel.yaml.resolver import VersionedResolver

    older = VersionedResolver(version=(1, 1))

    def text(representer: Any, value: str) -> Any:
        node = representer.represent_str(value)
        if older.resolve(ScalarNode, value, (True, False)) != node.tag:  # yes, off, 1:30
            node.style = "'"
        return node

    def number(representer: Any, value: float) -> Any:
        node = representer.represent_float(value)
        if "." not in node.value:  # 1e-06
            node.value = node.value.replace("e", ".0e")
        return node

    portable: Any = type("Portable", (SafeRepresenter,), {})
    portable.add_representer(str, text)
    portable.add_representer(float, number)
    return portable


def _yaml() -> Any:
    from ruamel.yaml import YAML  # here, since only rank 0 needs it

    return YAML(typ="safe", pure=True)


def _measuring_parser(source: str) -> type:
    """Measures the document as its aliases would expand it, before any is expanded."""
    from ruamel.yaml import events, parser

    anchored: dict[str | None, tuple[int, int]] = {}  # the values in, and depth of, each anchor
    unfinished: list[tuple[str | None, int, int]] = []
    values = deepest = 0

    def measure(event: object) -> None:
        nonlocal values, deepest
        if isinstance(event, events.CollectionStartEvent):
            unfinished.append((event.anchor, values, deepest))
            anchored[event.anchor] = (MAX_VALUES, 0)  # an alias to it from inside never ends
            values, deepest = values + 1, len(unfinished)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, values_before, deepest_before = unfinished.pop()
            anchored[anchor] = (values - values_before, deepest - len(unfinished))
            deepest = max(deepest, deepest_before)
        elif isinstance(event, events.AliasEvent):
            size, depth = anchored.get(event.anchor, (1, 0))
            values, deepest = values + size, max(deepest, len(unfinished) + depth)
        elif isinstance(event, events.ScalarEvent):
            values += 1
        if deepest > MAX_DEPTH:
            fact = f"{source} is nested deeper than the limit of {MAX_DEPTH} levels."
            raise InputError(fact, code="limit-exceeded")
        if values > MAX_VALUES:
            fact = f"{source} expands to more than the limit of {MAX_VALUES:,} values."
            raise InputError(fact, code="limit-exceeded")

    class Measuring(parser.Parser):
        def get_event(self) -> Any:
            measure(event := super().get_event())
            return event

    return Measuring


def _invalid_yaml(error: Exception, text: str, source: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    if mark is None:
        return InputError(f"{source} is not valid YAML: {problem}.", code="file-format")
    line = "".join(text.split("\n")[mark.line : mark.line + 1])
    remedy = ""
    if "duplicate key" in problem:
        problem, remedy = problem.partition(" with value")[0], "Keep one of them."
    elif "\t" in line:
        problem, remedy = "YAML does not allow this tab", "Use spaces."
    return InputError(f"{source}, line {mark.line + 1}: {problem}.", remedy, code="file-format")
