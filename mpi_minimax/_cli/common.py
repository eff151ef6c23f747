"""What the commands share."""

import os
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from .._core.errors import Failure, InputError, on_command_line
from .._core.limits import NO_ROOM, out_of_disk, out_of_memory
from .._parallel.launch import (
    end_with_parent,
    failure_ends_other_tasks,
    join_world,
    launched_tasks,
    run_on_ranks,
    under_launcher,
)

if TYPE_CHECKING:
    from .._parallel.world import World
    from .._run.spec import Spec

COUNT = click.IntRange(1, 1_000_000)  # of ranks or jobs: there are never more agents or points
PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

spec_argument = click.argument("spec", type=PATH)
output_option = partial(click.option, "-o", "--output")
ranks_option = click.option("-n", "--ranks", type=COUNT, help="Start this many ranks with mpiexec.")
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
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                try:
                    self._fail(out_of_disk(error))
                finally:
                    _drop_unwritten_output()
            except (Failure, click.ClickException) as error:
                self._fail(error)

    def _fail(self, error: Failure | click.ClickException) -> NoReturn:
        if not (launched_tasks()[1] == 0 if self.speaks is None else self.speaks):
            # A launcher may end the job when a task fails, before the message is out.
            if self.speaks is False:
                time.sleep(0.1)
            elif failure_ends_other_tasks():  # and the first task may still be starting
                time.sleep(3)
        elif isinstance(error, click.ClickException):
            error.show()
        else:
            click.echo(f"Error: {error} [{error.code}]", err=True)
        sys.exit(error.exit_code)


def _drop_unwritten_output() -> None:
    """Python would try it again as it exits, and then end with a traceback and the code 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def join_ranks() -> "World":
    """The job's ranks, for a command that runs on all of them."""
    if under_launcher() or "OMPI_COMM_WORLD_SIZE" in os.environ:
        end_with_parent()  # first, since the parent may go while MPI starts
    world = join_world()
    Program.speaks = world.is_root
    return world


def launched_ranks() -> "World":
    """As `join_ranks`, for a command that needs no MPI library unless a launcher started it."""
    from .._parallel.world import World

    return join_ranks() if under_launcher() else World()


def start_ranks(ranks: int, spec: Path, assignments: Sequence[str]) -> NoReturn:
    """This command again, on that many ranks."""
    # They would refuse too few agents themselves, but a slip could first bury the machine.
    agents = read_spec(spec, assignments).network.agents if ranks > (os.cpu_count() or 1) else None
    if agents and ranks > agents:
        fact = f"{ranks} ranks were asked for {agents} agents."
        raise InputError(fact, "Start at most one rank for each agent.", code="ranks-too-many")
    sys.exit(run_on_ranks(ranks))


def read_spec(spec: Path, assignments: Sequence[str]) -> "Spec":
    from .._run.spec import Spec, parse_assignments, read_document

    return Spec.parse(read_document(spec, parse_assignments(assignments)))
