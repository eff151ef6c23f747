"""The pages of the Python interface, from the public names' signatures and NumPy docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from .text import page_of, table

_SOURCE = "the public names' signatures and docstrings"


def page() -> str:
    modules = ("mpi_minimax", "mpi_minimax.testing", "mpi_minimax.strategies")
    blocks = [block for name in modules for block in _module(name)]
    pointer = "The module `mpi_minimax.torch` has [a page of its own](torch.md)."
    return page_of(_SOURCE, "# Python", pointer, *blocks)


def torch_page() -> str:
    return page_of(_SOURCE, "# PyTorch", *_module("mpi_minimax.torch"))


def _module(name: str) -> Iterator[str]:
    module = import_module(name)
    yield f"## {name}"
    yield from _docstring(module.__doc__)
    things = {name: getattr(module, name) for name in module.__all__}
    for name in sorted(things, key=lambda name: inspect.isclass(things[name])):
        if inspect.isclass(things[name]):
            yield from _class(name, things[name])
        else:
            yield from (f"### {name}", _signature(name, things[name]))
            yield from _docstring(things[name].__doc__)


def _class(name: str, kind: type) -> Iterator[str]:
    yield f"### class {name}"
    if "Parameters\n" in (kind.__doc__ or ""):  # the others are made by the package
        yield _signature(name, kind)
    yield from _docstring(kind.__doc__)
    for member, thing in vars(kind).items():
        is_attribute = re.search(rf"(?m)^ *(\w+, )*{member}(, \w+)* :", kind.__doc__ or "")
        # What has no docstring of its own only carries out its base's.
        if member.startswith("_") or is_attribute or not thing.__doc__:
            continue
        if isinstance(thing, property):
            yield from (f"#### {name}.{member}", *_docstring(thing.__doc__))
        elif inspect.isfunction(thing) or isinstance(thing, staticmethod):
            yield from (f"#### {name}.{member}", _signature(member, getattr(kind, member)))
            yield from _docstring(thing.__doc__)


def _signature(name: str, thing: Any) -> str:
    """Without annotations: the docstring has the types in words."""
    if inspect.isbuiltin(thing):  # a kernel, which does not tell its parameters
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}".replace("'", '"')
    return (
        f"```text\n{textwrap.fill(call, 88, subsequent_indent='    ', break_on_hyphens=False)}\n```"
    )


def _docstring(docstring: str | None) -> Iterator[str]:
    text = inspect.cleandoc(docstring or "").replace("``", "`")
    opening, *parts = re.split(r"(?m)^([A-Z][\w ]+)\n-{3,}\n", text)
    yield _with_examples(opening)
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if heading in ("Parameters", "Attributes"):
            yield table((heading.lower()[:-1], "type", "meaning"), _rows(body))
        elif heading in ("Returns", "Yields", "Raises", "See Also"):
            for name, _, meaning in _rows(body):
                yield " ".join(f"**{heading.capitalize()}** {name}. {meaning}".split())
        else:
            yield _with_examples(body)


def _rows(section: str) -> Iterator[tuple[str, str, str]]:
    for head, meaning in re.findall(r"(?m)^(\S.*)((?:\n+ .*)*)", section):
        name, _, kind = head.partition(" : ")
        yield (f"`{name}`", kind, meaning) if meaning else (f"`{name}`", "", kind)


def _with_examples(text: str) -> str:
    text = re.sub(r" *# doctest: .*", "", text)
    return re.sub(r"(?m)^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text)
