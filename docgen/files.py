"""Each generated file, and what gives its text."""

from collections.abc import Callable

from . import api, codes, commands, schema, spec

FILES: dict[str, Callable[[], str]] = {
    "docs/reference/commands.md": commands.page,
    "docs/reference/spec.md": spec.page,
    "docs/reference/python.md": api.page,
    "docs/reference/torch.md": api.torch_page,
    "docs/reference/codes.md": codes.page,
    "mpi_minimax/spec.schema.json": schema.text,
}
