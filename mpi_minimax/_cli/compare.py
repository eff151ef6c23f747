import sys
from typing import Any

import click

from .._parallel.launch import under_launcher
from .common import folder_option, join_ranks, set_option, spec_argument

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
    from .._compare.question import Question
    from .._parallel.world import World

    question = Question(methods=(*methods, *more_methods), **options)
    if slurm:
        from .._slurm.job import plan_comparison
        from .._slurm.script import batch_script

        click.echo(batch_script(plan_comparison(question, jobs)), nl=False)
        return
    world = join_ranks() if under_launcher() else World()

    def say(text: str) -> None:
        if world.is_root:
            click.echo(text, err=True)

    with world.ending_all_on_crash():
        from .._analysis.markup import as_text
        from .._compare.contest import Contest
        from .._compare.work import Work, drive
        from .._run.execute import EXIT_CODES
        from .._sweep.crew import Crew

        crew = Crew(world, jobs, question.folder)

    def work() -> Work[str]:
        ranking = yield from Contest(question, say).work()
        click.echo(as_text(ranking.brief_table()), nl=False)
        for caveat in ranking.caveats():
            say(f"Note: {caveat}")
        return "finished" if ranking.has_values else "diverged"

    if (status := drive(work(), crew, say)) == "stopped":
        say("Stopped by a signal. The same command, without --force, continues.")
    sys.exit(EXIT_CODES[status])
