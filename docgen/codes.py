"""The page of the codes of errors and notes, which are found in the package's source."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from .text import HERE, ROOT, entries, page_of, require_same, table

_NOTES = {"warn": "a warning", "Note": "a warning", "inform": "an info"}
_HEADINGS = {"an error": "Errors", "a warning": "Warnings", "an info": "Infos"}


def page() -> str:
    kinds, sentences = kinds_of_codes(), entries("codes.toml")
    require_same("codes.toml", kinds, sentences)
    rows, details = defaultdict(list), []
    for code, entry in sorted(sentences.items()):
        first, *others = (kind for kind in _HEADINGS if kind in kinds[code])
        name = f"[`{code}`](#{code})" if entry.more else f"`{code}`"
        rows[first].append((name, " ".join([entry.says, *(f"Also {kind}." for kind in others)])))
        if entry.more:
            details += [f"### {code}", entry.more]
    blocks = [(HERE / "codes.md").read_text(encoding="utf-8")]
    for kind, heading in _HEADINGS.items():
        blocks += [f"## {heading}", table(("code", "meaning"), rows[kind])]
    source = "the package's source, docgen/codes.toml and docgen/codes.md"
    return page_of(source, *blocks, "## When a note is given", *details)


@cache
def kinds_of_codes() -> dict[str, set[str]]:
    kinds = defaultdict(set)
    for path in sorted(ROOT.glob("mpi_minimax/**/*.py")):
        for code, kind in codes_in(ast.parse(path.read_text(encoding="utf-8"))):
            kinds[code].add(kind)
    return dict(kinds)


def codes_in(module: ast.Module) -> Iterator[tuple[str, str]]:
    constants = {
        ast.unparse(line.targets[0]): line.value
        for line in module.body
        if isinstance(line, ast.Assign)
    }

    def texts(value: ast.expr) -> list[str]:
        match value:
            case ast.Constant(str(code)):
                return [code]
            case ast.Name(name) if name in constants:
                return texts(constants[name])
            case ast.IfExp(_, first, second):
                return texts(first) + texts(second)
        return []

    for node in ast.walk(module):
        match node:
            case ast.keyword("code", value) | ast.Assign([ast.Name("code")], value):
                yield from ((code, "an error") for code in texts(value))
            case ast.Call(ast.Name(name), [value, *_]) if name in _NOTES:
                yield from ((code, _NOTES[name]) for code in texts(value))
            # As in `context.run(warn, code, text)`.
            case ast.Call(_, [ast.Name(name), value, *_]) if name in _NOTES:
                yield from ((code, _NOTES[name]) for code in texts(value))
