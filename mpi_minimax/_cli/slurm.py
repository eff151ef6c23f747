"""The commands for SLURM."""

from pathlib import Path

import click

from .common import COUNT, PATH, output_option, set_option, spec_argument


@click.command()
@spec_argument
@output_option(
    type=PATH, help="The result file, or a sweep's folder.  [default: named after the spec]"
)
@set_option
@click.option(
    "-n",
    "--ranks",
    type=COUNT,
    help="Ranks for each run.  [default: one an agent, or 1 in a sweep]",
)
@click.option("--jobs", type=COUNT, help="A sweep's points to run at once.  [default: 16]")
def slurm(
    spec: Path,
    output: Path | None,
    assignments: tuple[str, ...],
    ranks: int | None,
    jobs: int | None,
) -> None:
    """Print a batch script for a run or a sweep.

    The job saves and requeues itself before its time limit. A sweep becomes an array with a task
    for each point. Give the time limit, account and partition to sbatch:

    \b
        mpi-minimax slurm spec.yaml > job.sbatch
        sbatch --time=8:00:00 job.sbatch
    """
    from .batch import script_for

    click.echo(script_for(spec, output, assignments, ranks, jobs), nl=False)


# A batch script passes it the arguments of its own command.
_ANY_ARGUMENTS = {"ignore_unknown_options": True, "allow_extra_args": True}


@click.command("rounds-done", hidden=True, context_settings=_ANY_ARGUMENTS)
@spec_argument
@output_option(type=PATH, required=True)
@set_option
@click.option("--index", type=click.IntRange(min=0))
def rounds_done(spec: Path, output: Path, assignments: tuple[str, ...], index: int | None) -> None:
    """Print the rounds committed so far, by which a batch script tells whether it advances."""
    from .batch import committed_rounds

    click.echo(committed_rounds(spec, output, assignments, index))
