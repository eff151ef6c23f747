import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._core.errors import InputError
from .._parallel.launch import under_launcher
from .common import folder_option, join_ranks, note, set_option, spec_argument

if TYPE_CHECKING:
    from .._sweep.grid import Point


@click.command()
@spec_argument
@folder_option("the results, one file a point")
@set_option
@click.option(
    "--jobs", type=click.IntRange(min=1), help="Points to run at once.  [default: one a core]"
)
@click.option("--index", type=click.IntRange(min=0), help="Run only this point, counting from 0.")
@click.option("--force", is_flag=True, help="Replace the points' existing results.")
def sweep(
    spec: Path,
    folder: Path,
    assignments: tuple[str, ...],
    jobs: int | None,
    index: int | None,
    force: bool,
) -> None:
    """Run every point of the spec's sweep block.

    Skips finished points, resumes stopped ones and goes on past those that diverge. Under mpirun
    or srun, the points run in turn on all ranks.
    """
    from .._parallel.world import World

    world = join_ranks() if under_launcher() else World()

    def say(text: str, err: bool = True) -> None:
        if world.is_root:
            click.echo(text, err=err)

    with world.ending_all_on_crash():
        from .._sweep.crew import Crew
        from .._sweep.tally import Tally

        crew = Crew(world, jobs, folder)
        chosen = world.on_root(lambda: _chosen(spec, assignments, folder, index, force))
    tally = Tally(len(chosen), say)
    for report in crew.run(chosen, "none" if index is None else "lines", force):
        tally.add(report)
    say(f"{folder}: {tally.summary()}", err=False)
    sys.exit(tally.exit_code())


def _chosen(
    spec: Path, assignments: tuple[str, ...], folder: Path, index: int | None, force: bool
) -> "list[Point]":
    from .._sweep.grid import points, read_with_sweep
    from .._sweep.unedited import require_unedited

    grid = points(read_with_sweep(spec, assignments))
    if index is not None and index >= len(grid):
        raise InputError(f"--index is {index}, but the sweep's points are 0 to {len(grid) - 1}.")
    if strangers := sorted({path.name for path in folder.glob("*.h5")} - {p.name for p in grid}):
        note(
            f"{folder} also holds results that are not of this sweep ({len(strangers)}, such "
            f"as {strangers[0]}). `plot` and `table` on the folder include them."
        )
    if not force:
        require_unedited(grid, folder)
    return grid if index is None else [grid[index]]
