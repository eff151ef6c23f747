"""The commands about many runs."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._core.errors import InputError
from .._parallel.launch import launched_tasks, under_launcher
from .common import comparison_options, folder_option, join_ranks, note, set_option, spec_argument

if TYPE_CHECKING:
    from .._studies.sweep import Point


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
        from .._studies.executor import Executor, Tally

        crew = Executor(world, jobs, folder)
        chosen = world.on_root(lambda: _chosen(spec, assignments, folder, index, force))
    tally = Tally(len(chosen), say)
    for report in crew.run(chosen, "none" if index is None else "lines", force):
        tally.add(report)
    say(f"{folder}: {tally.summary()}", err=False)
    sys.exit(tally.exit_code())


def _chosen(
    spec: Path, assignments: tuple[str, ...], folder: Path, index: int | None, force: bool
) -> "list[Point]":
    from .._studies.sweep import points, read_with_sweep, require_unedited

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


_SEEDS = click.IntRange(1, 1000)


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
@folder_option("the figure, the tables, the winners' specs and all runs")
@click.option("--seeds", type=_SEEDS, default=5, show_default=True, help="For the ranking.")
@click.option("--tuning-seeds", type=_SEEDS, default=2, show_default=True, help="For each step.")
@click.option(
    "--metric",
    help="What ranks the methods. max:METRIC or min:METRIC says which end is best.  [default: "
    "test_auc, test_mse, duality_gap or stationarity]",
)
@click.option(
    "--by",
    metavar="METRIC",
    help="What chooses the steps.  [default: the metric, or in place of a test metric its twin on "
    "the validation rows or one of the training rows]",
)
@set_option
@click.option("--jobs", type=click.IntRange(min=1), help="Runs at once.  [default: one a core]")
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
    from .._parallel.world import World
    from .._studies.compare import Question

    question = Question(methods=(*methods, *more_methods), **options)
    if slurm:
        from .batch import batch_script, plan_comparison

        click.echo(batch_script(plan_comparison(question, jobs)), nl=False)
        return
    world = join_ranks() if under_launcher() else World()

    def say(text: str) -> None:
        if world.is_root:
            click.echo(text, err=True)

    with world.ending_all_on_crash():
        from .._run.session import EXIT_CODES
        from .._studies.compare import Contest
        from .._studies.executor import Executor, Work, drive
        from .._studies.markup import as_text

        crew = Executor(world, jobs, question.folder)

    def work() -> Work[str]:
        ranking = yield from Contest(question, say).work()
        click.echo(as_text(ranking.brief_table()), nl=False)
        for caveat in ranking.caveats():
            say(f"Note: {caveat}")
        return "finished" if ranking.has_values else "diverged"

    if (status := drive(work(), crew, say)) == "stopped":
        say("Stopped by a signal. The same command, without --force, continues.")
    sys.exit(EXIT_CODES[status])


@click.command()
@spec_argument
@folder_option("sites.csv, sites.pdf, sites.png and together.h5")
@set_option
@click.option("--force", is_flag=True, help="Replace a together.h5 that another spec wrote.")
def sites(spec: Path, folder: Path, assignments: tuple[str, ...], force: bool) -> None:
    """Show whether joining paid: each site's test AUC alone, together and pooled.

    Pooling needs every site's rows, so this runs in one process that can read them all.
    """
    if launched_tasks()[0] > 1:
        raise InputError("sites pools the rows in one process. Run it without mpirun or srun.")
    from .._core.documents import paths_in
    from .._run.spec import Spec, parse_assignments, read_document
    from .._studies.files import write_whole
    from .._studies.sites import Report, try_sites

    parsed = Spec.parse(read_document(spec, parse_assignments(assignments)))
    report = Report(try_sites(parsed, folder / "together.h5", force, note))
    inputs = [Path(path) for _, path in paths_in(parsed.document())]
    write_whole(folder / "sites.csv", report.csv().encode(), inputs)
    for format in ("pdf", "png"):
        write_whole(folder / f"sites.{format}", report.figure(format), inputs)
    click.echo(report.text())


_FORMATS = ("png", "pdf", "svg")
_MOST_INCHES = 50


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The figure: a .png, .pdf or .svg file.",
)
@click.option(
    "--against",
    multiple=True,
    metavar="AXIS",
    help="rounds, samples, exchanges, bytes, link_seconds or seconds (repeatable) for curves. A "
    "spec's key or spectral_gap for one point a setting.  [default: the cost of --at, or rounds]",
)
@click.option("--panels", metavar="KEY", help="Draw a panel for each value of this key.")
@click.option(
    "--xlim", type=(float, float), metavar="LOW HIGH", help="The range of the horizontal axis."
)
@click.option(
    "--ylim", type=(float, float), metavar="LOW HIGH", help="The range of the vertical axis."
)
@click.option("--size", type=(float, float), metavar="WIDTH HEIGHT", help="In inches.")
@comparison_options
def plot(
    results: tuple[Path, ...],
    output: Path,
    against: tuple[str, ...],
    panels: str | None,
    xlim: tuple[float, float] | None,
    ylim: tuple[float, float] | None,
    size: tuple[float, float] | None,
    metrics: tuple[str, ...],
    target: str | None,
    at: str | None,
    best: tuple[str, ...],
    by: str | None,
) -> None:
    """Draw results. A folder stands for those in it.

    Runs that differ only in their seed become one curve: their mean, in a band from the least to
    the greatest. A single run gets an overview.
    """
    if (format := output.suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"the figure {output} must end in .png, .pdf or .svg.")
    for option, span in (("--xlim", xlim), ("--ylim", ylim)):
        if span and not -math.inf < span[0] < span[1] < math.inf:
            raise InputError(f"{option} takes two finite numbers, the lower first.")
    if size and not all(1 <= inches <= _MOST_INCHES for inches in size):
        raise InputError(f"--size takes inches from 1 to {_MOST_INCHES}, as in --size 5.5 2.5.")
    from .._studies.comparison import Comparison, unequal_seeds
    from .._studies.figures import Frame, render

    comparison = Comparison.load(results, metrics, target, note, at)
    comparison.keep_best(best, by, note, against)
    comparison.write(output, render(comparison, against, panels, format, Frame(xlim, ylim, size)))
    for caveat in (*unequal_seeds(comparison.shown), *comparison.caveats(by, *against)):
        note(caveat)


_BY_EXTENSION = {".txt": "text", ".csv": "csv", ".md": "markdown", ".tex": "latex"}


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: standard output]",
)
@click.option(
    "--format",
    type=click.Choice(list(_BY_EXTENSION.values())),
    help="[default: by the output's extension, or text]",
)
@click.option("--runs", is_flag=True, help="Write a row for each run, not each setting.")
@click.option("--curves", is_flag=True, help="Write every measured round of every run, as CSV.")
@comparison_options
def table(
    results: tuple[Path, ...],
    output: Path | None,
    format: str | None,
    runs: bool,
    curves: bool,
    metrics: tuple[str, ...],
    target: str | None,
    at: str | None,
    best: tuple[str, ...],
    by: str | None,
) -> None:
    """Tabulate results. A folder stands for those in it.

    Runs that differ only in their seed become one row, with the mean and the standard deviation of
    their final values and of their cost to reach a target.
    """
    format = format or _format_of(output)
    if runs and curves:
        raise InputError(
            "--runs gives a row for each run, and --curves for each round. Choose one."
        )
    if curves and format not in (None, "csv"):
        raise InputError(f"--curves writes CSV, not {format}. Name a .csv file, or --format csv.")
    from .._studies import tables
    from .._studies.comparison import Comparison
    from .._studies.markup import FORMATS, csv_in_parts

    comparison = Comparison.load(results, metrics, target, note, at)
    comparison.keep_best(best, by, note)
    for caveat in comparison.caveats(by):
        note(caveat)
    if curves:
        texts = csv_in_parts(*tables.curves(comparison))
    else:
        contents = (tables.each_run if runs else tables.summary)(comparison)
        texts = iter([FORMATS[format or "text"](contents)])
    if output:
        comparison.write(output, map(str.encode, texts))
    else:
        for text in texts:
            click.echo(text, nl=False)


def _format_of(output: Path | None) -> str | None:
    if not output or not output.suffix:
        return None
    if output.suffix.lower() not in _BY_EXTENSION:
        raise InputError(
            f"table does not write {output.suffix} files. End the name in one of "
            f"{', '.join(_BY_EXTENSION)}, or give --format. A spreadsheet opens .csv."
        )
    return _BY_EXTENSION[output.suffix.lower()]
