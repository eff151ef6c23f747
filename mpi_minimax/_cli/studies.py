"""The commands that make many runs."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from .common import (
    COUNT,
    FOLDER,
    launched_ranks,
    output_option,
    ranks_option,
    read_spec,
    set_option,
    spec_argument,
    start_ranks,
)

if TYPE_CHECKING:
    from .._parallel.world import World
    from .._studies.executor import Executor

_SEEDS = click.IntRange(1, 1000)
_folder_option = partial(output_option, "folder", type=FOLDER, required=True)


@click.command()
@spec_argument
@_folder_option(help="The folder for the results, one file a point.")
@set_option
@click.option("--jobs", type=COUNT, help="Points to run at once.  [default: one a core]")
@click.option("--index", type=click.IntRange(min=0), help="Run only this point, counting from 0.")
@click.option("--force", is_flag=True, help="Replace the points' existing results.")
def sweep(folder: Path, jobs: int | None, **options: Any) -> None:
    """Run every point of the spec's sweep block.

    Skips finished points, resumes stopped ones and goes on past those that diverge. Under mpirun
    or srun, the points run in turn on all ranks.
    """
    executor = _executor(jobs, folder)
    from .._studies.sweep import run_sweep

    _exit(executor.world, run_sweep(executor, **options))


@click.command()
@spec_argument
@click.argument("more_methods", nargs=-1, metavar="")
@click.option(
    "--method",
    "methods",
    multiple=True,
    required=True,
    metavar="M...",
    help="A recipe, a spec's file, or a YAML block of algorithm's keys, in which a list is a "
    "grid. Repeatable.",
)
@click.option(
    "--budget",
    required=True,
    metavar="COST=N",
    help="For each run, in samples, bytes, exchanges, link_seconds or rounds.",
)
@_folder_option(help="The folder for the figure, the tables, the winners' specs and all runs.")
@click.option("--seeds", type=_SEEDS, default=5, show_default=True, help="For the ranking.")
@click.option("--tuning-seeds", type=_SEEDS, default=2, show_default=True, help="For each step.")
@click.option(
    "--metric",
    help="What ranks the methods. max:METRIC or min:METRIC says which end is best.  [default: "
    "test_auc, test_accuracy, test_mse, duality_gap or stationarity]",
)
@click.option(
    "--by",
    metavar="METRIC",
    help="What chooses the steps.  [default: the metric, or in place of a test metric its twin on "
    "the validation rows or one of the training rows]",
)
@click.option("--keep-ratio", is_flag=True, help="Tune step_x and step_y only together.")
@set_option
@click.option("--jobs", type=COUNT, help="Runs at once.  [default: one a core]")
@click.option("--force", is_flag=True, help="Replace these methods' existing runs.")
@click.option("--slurm", is_flag=True, help="Print a batch script for it, on --jobs cores (8).")
def compare(
    methods: tuple[str, ...],
    more_methods: tuple[str, ...],
    jobs: int | None,
    slurm: bool,
    **options: Any,
) -> None:
    """Tune methods for one budget, and rank them on fresh seeds.

    Each gets the same search of steps, which never sees the test set. The same command again
    resumes, and reuses its runs for more methods or seeds.

    \b
        mpi-minimax compare spec.yaml --budget samples=1e5 -o results \\
            --method dsgda dama '{estimator: page, strategy: mine.py:Mine}'
    """
    from .._studies.compare import Comparison, Question
    from .._studies.executor import Work
    from .._studies.markup import as_text

    question = Question(methods=(*methods, *more_methods), **options)
    if slurm:
        from .batch import script_for_comparison

        click.echo(script_for_comparison(question, jobs), nl=False)
        return

    def work() -> Work[str]:
        leaderboard = yield from Comparison(question).work()
        click.echo(as_text(leaderboard.brief_table()), nl=False)
        leaderboard.give_caveats()
        return "finished" if leaderboard.has_values else "diverged"

    executor = _executor(jobs, question.folder)
    _exit(executor.world, executor.drive(work()))


@click.command()
@spec_argument
@_folder_option(help="The folder for sites.csv, sites.pdf, sites.png and together.h5.")
@set_option
@ranks_option
@click.option("--force", is_flag=True, help="Replace a together.h5 that another spec wrote.")
def sites(
    spec: Path, folder: Path, assignments: tuple[str, ...], ranks: int | None, force: bool
) -> None:
    """Show whether joining paid: each site's test AUC alone, together and pooled.

    Under mpirun or srun, each site's file need only be on its own host, and no row leaves it for
    this. Pooled is left out then, and under `privacy`.
    """
    if ranks and ranks > 1:
        start_ranks(ranks, spec, assignments)
    world = launched_ranks()
    with world.ending_all_on_crash():
        from .._studies.sites import study_sites

        parsed = world.on_root(lambda: read_spec(spec, assignments))
        text = study_sites(parsed, folder, force, world)
    if text and world.is_root:
        click.echo(text)
    _exit(world, "finished" if text else "stopped")


def _executor(jobs: int | None, folder: Path) -> "Executor":
    world = launched_ranks()
    with world.ending_all_on_crash():
        from .._studies.executor import Executor

        return Executor(world, jobs, folder)


def _exit(world: "World", status: str) -> NoReturn:
    from .._run.session import EXIT_CODES

    if status == "stopped" and world.is_root:
        click.echo("Stopped by a signal. The same command, without --force, continues.", err=True)
    sys.exit(EXIT_CODES[status])
