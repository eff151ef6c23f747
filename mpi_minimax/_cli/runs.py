"""The commands about one run."""

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from .._core.errors import InputError, counted
from .._core.notes import Note, emit, inform
from .._core.progress import Style, showing
from .common import (
    FILE,
    PATH,
    join_ranks,
    launched_ranks,
    output_option,
    ranks_option,
    set_option,
    spec_argument,
    start_ranks,
)

if TYPE_CHECKING:
    from .._core.arrays import Array
    from .._run.spec import Spec

# What names of these kinds promise, predict does not write.
_FOREIGN = (".json", ".jsonl", ".npy", ".pkl", ".rds", ".gz", ".bz2", ".xz", ".zst", ".zip")

_progress_option = click.option(
    "--progress",
    type=click.Choice(["bar", "lines", "none"]),
    help="[default: a bar on a terminal, otherwise a few lines]",
)


@click.command()
@spec_argument
@output_option(type=PATH, help="The result file.  [default: the spec's stem plus .h5]")
@set_option
@ranks_option
@click.option("--resume", is_flag=True, help="Continue the result, or start it if there is none.")
@click.option("--force", is_flag=True, help="Replace an existing result.")
@_progress_option
def run(
    spec: Path,
    output: Path | None,
    assignments: tuple[str, ...],
    ranks: int | None,
    resume: bool,
    force: bool,
    progress: Style | None,
) -> None:
    """Run one experiment.

    Under mpirun or srun, each rank takes one agent or a block of them. Without a launcher, this
    process takes them all. The iterates are the same either way.
    """
    if ranks and ranks > 1:
        start_ranks(ranks, spec, assignments)
    world = join_ranks()
    with world.ending_all_on_crash():
        from .._run.api import run_spec
        from .._run.session import EXIT_CODES
        from .._run.spec import parse_assignments

        if not gc.isenabled():
            gc.freeze()  # so that no later collection, nor the exit, goes through the modules
            gc.enable()
        values = world.on_root(lambda: parse_assignments(assignments))
        path, outcome = run_spec(world, spec, output, values, progress, resume, force)
        world.on_root(lambda: _conclude(path, outcome.ending))
    sys.exit(EXIT_CODES[outcome.status])


def _conclude(path: Path, ending: Note | None) -> None:
    from .._results.reader import Result
    from .._results.sources import FileSource
    from .._results.summary import summary_text

    result = Result(FileSource(path, check_parts=False))  # a stop has only seconds
    click.echo(summary_text(result, with_details=False))
    if ending:
        emit(ending)


@click.command()
@spec_argument
@set_option
@_progress_option
def check(spec: Path, assignments: tuple[str, ...], progress: Style | None) -> None:
    """Validate a spec without running it.

    Prints the spec with every `auto` resolved, then facts about the network, the data, the papers'
    step bounds, memory and the output's size. For a sweep, checks the keys of every point and
    reports on the first. Under mpirun or srun the ranks share the rows, as they do in a run.
    """
    from .._run.check import check as checked
    from .._run.check import report

    world = launched_ranks()
    with world.ending_all_on_crash():
        parsed, heading = world.on_root(lambda: _first_point(spec, assignments))
        with _showing(progress if world.is_root else "none"):
            text = report(checked(parsed, world))
    if world.is_root:
        click.echo(heading + text)


def _first_point(spec: Path, assignments: tuple[str, ...]) -> tuple["Spec", str]:
    """With a heading, if there are more."""
    from .._run.spec import Spec
    from .._studies.sweep import points, read_with_sweep

    document = read_with_sweep(spec, assignments)
    if document.get("sweep") is None:
        return Spec.parse(document), ""
    grid = points(document)
    count = counted(len(grid), "point")
    return grid[0].spec, f"# Sweep: {count}. This is the first, {grid[0].name}\n"


@click.command()
@click.argument("result", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the resolved spec.")
def inspect(result: Path, as_json: bool) -> None:
    """Summarise a finished, stopped or live run."""
    from .._results.reader import load
    from .._results.summary import summary_json, summary_text

    click.echo((summary_json if as_json else summary_text)(load(result)))


@click.command()
@click.argument("result", type=PATH)
@click.argument("data")
@output_option(
    type=FILE, help="A CSV, TSV or Parquet file for the scores.  [default: CSV on standard output]"
)
@click.option(
    "--label",
    metavar="COLUMN",
    help="The labels' column, by name or number.  [default: the one named as in training, or "
    "else label, class, target or y]",
)
@click.option("--id", metavar="COLUMN", help="A column to copy.  [default: the run's id]")
@click.option(
    "--probability/--no-probability",
    default=None,
    help="Add the calibrated probability.  [default: if the data was prepared or has an id]",
)
@click.option("--factory", metavar="FILE.py:FUNCTION", help="The code of a custom problem.")
@_progress_option
def predict(
    result: Path,
    data: str,
    output: Path | None,
    label: str | None,
    id: str | None,
    probability: bool | None,
    factory: str | None,
    progress: Style | None,
) -> None:
    """Score the rows of DATA with a trained model.

    DATA is a file or a known name. Its rows are prepared as the training rows were. If they have
    labels, their AUC, accuracy or mean squared error is printed too.
    """
    from .._results.model import Model
    from .._results.reader import load
    from .._results.remarks import label_in_words
    from .._studies.files import inputs_of, scratch_file, spooled_to, writing_whole

    format, trained = _format(output) if output else "csv", load(result)
    inputs, model = [Path(data), result, *inputs_of(trained.spec)], Model(trained)
    if probability and not model.gives_probabilities:
        raise InputError(
            f"{result} holds no calibration.",
            "A run on two classes makes one when it ends: extend it with --resume, or leave out "
            "--probability.",
            code="option-conflict",
        )
    with _showing(progress), scratch_file() as scratch:
        quality = model.quality(scratch)
        pieces = model.assess(data, quality, label=_key(label), id=_key(id), factory=factory)
        first = next(pieces)
        if probability is None:  # scripts that read one column from plain runs keep working
            probability = "recipe" in trained.data or first.ids is not None or factory is not None
        tables = (piece.columns(probability) for piece in chain([first], pieces))
        with writing_whole(output, inputs) if output else spooled_to(sys.stdout.buffer) as file:
            _write(file, tables, format)
            verdict = quality.in_words()
            if trained_on := label_in_words(trained):
                inform("label-meaning", f"the model's label: {trained_on}.")
    if verdict:
        click.echo(verdict, err=not output)


def _format(output: Path) -> str:
    """A name that promises no other format gets CSV."""
    from .._io import format_named

    suffix, format = output.suffix.lower(), format_named(output)
    if format not in ("csv", "tsv", "parquet", "libsvm") or suffix in _FOREIGN:
        remedy = "Choose another name with -o, ending in .csv, .tsv or .parquet."
        raise InputError(f"predict does not write {suffix} files.", remedy, code="option-value")
    return format


def _write(file: IO[bytes], tables: "Iterator[dict[str, Array]]", format: str) -> None:
    from .._studies.markup import Tabular, as_csv

    if format != "parquet":
        delimiter = "\t" if format == "tsv" else ","
        for number, columns in enumerate(tables):
            file.write(as_csv(Tabular(columns), delimiter, with_header=not number).encode())
        return
    import pyarrow
    from pyarrow import parquet

    first = pyarrow.table(next(tables))
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], map(pyarrow.table, tables)):
            writer.write_table(table)


def _showing(style: Style | None) -> AbstractContextManager[None]:
    return showing(style or ("bar" if sys.stderr.isatty() else "lines"))


def _key(column: str | None) -> str | int | None:
    return int(column) if column and re.fullmatch(r"-?[0-9]{1,9}", column) else column


@click.command()
@click.argument("names", nargs=-1, required=True)
def fetch(names: tuple[str, ...]) -> None:
    """Download known data sets, for nodes that are offline.

    The names are a9a, a9a.t, w8a, ijcnn1 and digits.
    """
    from .._data.known import locate

    for name in names:
        click.echo(f"{name}: {locate(name.lower())}")
