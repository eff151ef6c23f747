"""What the commands share."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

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


class Program(click.Group):
    """Every rank meets the same error and exits with its code, and only the first prints it."""

    speaks: bool | None = None  # set once MPI has said which rank this is

    def invoke(self, ctx: click.Context) -> Any:
        with on_command_line():
            try:
                return super().invoke(ctx)
            except MemoryError as error:
                self._fail(out_of_memory(error))
            except (Failure, click.ClickException) as error:
                self._fail(error)

    def _fail(self, error: Failure | click.ClickException) -> NoReturn:
        if not (launched_tasks()[1] == 0 if self.speaks is None else self.speaks):
            # A launcher may end the job when a task fails, before the message is out.
            time.sleep(0.1 if self.speaks is False else 3)
        elif isinstance(error, click.ClickException):
            error.show()
        else:
            click.echo(f"Error: {error} [{error.code}]", err=True)
        sys.exit(error.exit_code)


def join_ranks() -> "World":
    """The job's ranks, for a command that runs on all of them."""
    if under_launcher() or "OMPI_COMM_WORLD_SIZE" in os.environ:
        end_with_parent()  # first, since the parent may go while MPI starts
    world = join_world()
    Program.speaks = world.is_root
    return world
