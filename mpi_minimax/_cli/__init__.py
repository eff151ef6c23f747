"""The command line. Commands import what they need when they run, so `--help` answers at once."""

import click

from .. import __version__
from .common import Program
from .runs import check, fetch, inspect, predict, run
from .slurm import rounds_done, slurm
from .studies import compare, plot, sites, sweep, table


@click.group(
    cls=Program,
    commands=[
        *(run, check, inspect, sweep, compare, plot, table),
        *(predict, sites, slurm, rounds_done, fetch),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 finished, 2 bad input, 3 diverged, 75 stopped and resumable, 1 other.",
)
@click.version_option(__version__)
def cli() -> None:
    """Decentralized minimax optimization over MPI."""
