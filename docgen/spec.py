"""The page of a spec's keys."""

from collections.abc import Iterator
from typing import get_origin

import msgspec

from mpi_minimax._core.documents import CODE_KEYS
from mpi_minimax._core.keys import description_of
from mpi_minimax._methods.algorithm import RECIPES

from .keys import CHOOSERS, OWN, TWINS, Key, explained_choices, explained_keys, sections
from .text import HERE, Entry, listed, page_of, table


def page() -> str:
    blocks = [(HERE / "spec.md").read_text(encoding="utf-8"), "## Top level", *_section("")]
    inner = {key.path: entry for key, entry in explained_keys() if _has_heading(key, entry)}
    for top in (path for path in inner if "." not in path):
        for path in (path for path in inner if path.partition(".")[0] == top):
            heading = f"## {path}" if path == top else f"### {path}"
            blocks += [heading, inner[path].more, *_section(path)]
    return page_of("the typed keys, docgen/keys.toml and docgen/spec.md", *blocks)


def _has_heading(key: Key, entry: Entry) -> bool:
    return key.path in sections() or bool(entry.more)


def _section(path: str) -> Iterator[str]:
    own = [(key, entry) for key, entry in explained_keys() if key.section == path]
    yield _keys([(key, entry) for key, entry in own if not key.chooser])
    for key, _ in own:
        if choices := explained_choices(key.path):
            yield _choices(key, choices)
            yield _keys([(other, entry) for other, entry in own if other.chooser == key.path])


def _choices(key: Key, choices: dict[str, str]) -> str:
    rows = []
    for name, says in choices.items():
        parts = RECIPES[name][:2] if key.path == "algorithm.method" else ()
        rows.append((f"`{name}`", listed(parts, "+"), says))
    return table((f"`{key.name}`", "estimator + strategy", "meaning"), rows)


def _keys(keys: list[tuple[Key, Entry]]) -> str:
    """Parts whose keys read alike share a row."""
    alike: dict[tuple[str, ...], Key] = {}
    for key, entry in keys:
        cells = f"`{key.name}`", takes(key, entry), _default(key, entry), entry.says
        alike[cells] = key._replace(kinds=alike[cells].kinds + key.kinds) if cells in alike else key
    rows = [(name, kinds_of(key), *cells) for (name, *cells), key in alike.items()]
    return table(("key", "only for", "takes", "default", "meaning"), rows)


def kinds_of(key: Key) -> str:
    others = [kind for kind in CHOOSERS.get(key.chooser, ()) if kind not in key.kinds]
    if 2 * len(others) < len(key.kinds):
        return f"all but {listed(others, 'and')}"
    return listed(key.kinds).replace(" with model`", "` with `model`")


def takes(key: Key, entry: Entry) -> str:
    path = TWINS.get(key.path, key.path)
    if path != key.path or _has_heading(key, entry):
        return f"[keys](#{path.replace('.', '')})"
    if key.choices:
        own = [OWN] if key.path in CODE_KEYS else []
        if explained_choices(key.path):
            return " or ".join(["a name below", *(f"`{name}`" for name in own)])
        return listed([*key.choices, *own], "or")
    if get_origin(key.given_type) is dict:
        return "a mapping"
    return description_of(key.given_type) or ""


def _default(key: Key, entry: Entry) -> str:
    if key.default is msgspec.NODEFAULT:
        return "required"
    if key.default is None:
        return entry.default
    if isinstance(key.default, bool):
        return f"`{str(key.default).lower()}`"
    return f"`{key.default}`" if isinstance(key.default, str) else f"{key.default:g}"
