"""What the commands share."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._core.errors import Failure, on_command_line
from .._core.limits import out_of_memory
from .._parallel.launch import end_with_parent, join_world, launched_tasks, under_launcher

if TYPE_CHECKING:
    from .._parallel.world import World


spec_argument = click.argument("spec", type=click.Path(path_type=Path))
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a dotted key with a YAML value; null unsets it. Repeatable.",
)


def folder_option(contents: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    kind, text = click.Path(file_okay=False, path_type=Path), f"The folder for {contents}."
    return click.option("-o", "--output", "folder", required=True, type=kind, help=text)


class Program(click.Group):
    """Every rank meets the same error and exits with its code, and only the first prints it."""

    speaks: bool | None = None  # set once MPI has said which rank this is

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                with on_command_line():
                    return super().invoke(ctx)
            except MemoryError as error:
                raise out_of_memory(error) from None
        except (Failure, click.ClickException) as error:
            if not (launched_tasks()[1] == 0 if self.speaks is None else self.speaks):
                # A launcher may end the job when a task fails, before the message is out.
                time.sleep(0.1 if self.speaks is False else 3)
            elif isinstance(error, click.ClickException):
                error.show()
            else:
                click.echo(f"Error: {error} [{error.code}]", err=True)
            sys.exit(error.exit_code)


def note(text: str) -> None:
    click.echo(f"Note: {text}", err=True)


def join_ranks() -> "World":
    """The job's ranks, for a command that runs on all of them."""
    if under_launcher() or "OMPI_COMM_WORLD_SIZE" in os.environ:
        end_with_parent()  # first, since the parent may go while MPI starts
    world = join_world()
    Program.speaks = world.is_root
    return world


_COMPARISON_OPTIONS = (
    click.argument("results", nargs=-1, required=True, type=click.Path(path_type=Path)),
    click.option("--metric", "metrics", multiple=True, help="A metric or a cost. Repeatable."),
    click.option(
        "--target",
        metavar="METRIC=VALUE",
        help="Count costs up to the first measured round that reaches this.",
    ),
    click.option(
        "--at",
        metavar="COST=N",
        help="Read every run only as far as this budget, as in samples=1e5.",
    ),
    click.option(
        "--best",
        multiple=True,
        metavar="KEY",
        help="Keep each method's best value of a key such as step, or of all the keys under "
        "algorithm. Repeatable.",
    ),
    click.option(
        "--by",
        metavar="METRIC",
        help="What --best goes by. max:METRIC or min:METRIC says which final value is best.  "
        "[default: the target's metric or the first shown, on the validation rows "
        "in place of the test rows]",
    ),
)


def comparison_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_COMPARISON_OPTIONS):
        command = option(command)
    return command
