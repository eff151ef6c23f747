"""The command line. Commands import what they need when they run, so `--help` answers at once."""

from pathlib import Path

import click

from .. import __version__
from .analysis import plot, report, table
from .common import Program
from .runs import check, fetch, inspect, predict, run
from .slurm import rounds_done, slurm
from .studies import compare, sites, sweep


@click.group(
    cls=Program,
    commands=[
        run,
        check,
        inspect,
        predict,
        fetch,
        sweep,
        compare,
        sites,
        plot,
        table,
        report,
        slurm,
        rounds_done,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 finished, 2 bad input, 3 diverged, 75 stopped and resumable, 1 other.",
)
@click.version_option(__version__)
def cli() -> None:
    """Decentralized minimax optimization over MPI."""


@cli.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    click.echo((Path(__file__).parents[1] / "spec.schema.json").read_text("utf-8"), nl=False)
