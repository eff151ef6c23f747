"""The commands that present results."""

import math
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import click

from .._core.errors import InputError
from .common import FILE, PATH, output_option

_TABLE_FORMATS = {".txt": "text", ".csv": "csv", ".md": "markdown", ".tex": "latex"}
_MOST_INCHES = 50
_SELECTION_OPTIONS = (
    click.argument("results", nargs=-1, required=True, type=PATH),
    click.option("--metric", "metrics", multiple=True, help="A metric or a cost. Repeatable."),
    click.option(
        "--target",
        metavar="METRIC=VALUE",
        help="Count costs up to the first measured round that reaches this.",
    ),
    click.option(
        "--at",
        metavar="COST=N",
        help="Read every run only as far as this budget, as in samples=1e5.",
    ),
    click.option(
        "--best",
        multiple=True,
        metavar="KEY",
        help="Keep each method's best value of a key such as step, or of all the keys under "
        "algorithm. Repeatable.",
    ),
    click.option(
        "--by",
        metavar="METRIC",
        help="What --best goes by. max:METRIC or min:METRIC says which final value is best.  "
        "[default: the target's metric or the first shown, on the validation rows "
        "in place of the test rows]",
    ),
)


def _selection_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SELECTION_OPTIONS):
        command = option(command)
    return command


@click.command()
@output_option(type=FILE, required=True, help="The figure: a .png, .pdf or .svg file.")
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
@_selection_options
def plot(
    output: Path,
    against: tuple[str, ...],
    panels: str | None,
    xlim: tuple[float, float] | None,
    ylim: tuple[float, float] | None,
    size: tuple[float, float] | None,
    **selecting: Any,
) -> None:
    """Draw results. A folder stands for those in it.

    Runs that differ only in their seed become one curve: their mean, in a band from the least to
    the greatest. A single run gets an overview.
    """
    format = _suffix(output, (".png", ".pdf", ".svg"))[1:]
    for option, span in (("--xlim", xlim), ("--ylim", ylim)):
        if span and not -math.inf < span[0] < span[1] < math.inf:
            raise InputError(
                f"{option} takes two finite numbers, the lower first.", code="option-value"
            )
    if size and not all(1 <= inches <= _MOST_INCHES for inches in size):
        raise InputError(
            f"--size takes inches from 1 to {_MOST_INCHES}, as in --size 5.5 2.5.",
            code="option-value",
        )
    from .._studies import figures
    from .._studies.files import write_whole
    from .._studies.selection import Selection

    selection = Selection.load(against=against, **selecting)
    content = figures.plot(selection, format, against, panels, xlim, ylim, size)
    write_whole(output, content, selection.inputs())


@click.command()
@output_option(type=FILE, help="[default: standard output]")
@click.option(
    "--format",
    type=click.Choice(list(_TABLE_FORMATS.values())),
    help="[default: by the output's extension, or text]",
)
@click.option("--runs", is_flag=True, help="Write a row for each run, not each setting.")
@click.option("--curves", is_flag=True, help="Write every measured round of every run, as CSV.")
@_selection_options
def table(
    output: Path | None, format: str | None, runs: bool, curves: bool, **selecting: Any
) -> None:
    """Tabulate results. A folder stands for those in it.

    Runs that differ only in their seed become one row, with the mean and the standard deviation of
    their final values and of their cost to reach a target.
    """
    if output and output.suffix and not format:
        remedy = "Or give --format. A spreadsheet opens .csv."
        format = _TABLE_FORMATS[_suffix(output, _TABLE_FORMATS, remedy)]
    if runs and curves:
        raise InputError(
            "--runs gives a row for each run, and --curves for each round.",
            "Choose one.",
            code="option-conflict",
        )
    if curves and format not in (None, "csv"):
        raise InputError(
            f"--curves writes CSV, not {format}.",
            "Name a .csv file, or --format csv.",
            code="option-conflict",
        )
    from .._studies import tables
    from .._studies.files import write_whole
    from .._studies.markup import FORMATS
    from .._studies.selection import Selection

    selection = Selection.load(**selecting)
    texts: Iterable[str]
    if curves:
        texts = tables.curves_as_csv(selection)
    else:
        contents = tables.by_run(selection) if runs else tables.by_setting(selection)
        texts = [FORMATS[format or "text"](contents)]
    if output:
        write_whole(output, texts, selection.inputs())
    else:
        for text in texts:
            click.echo(text, nl=False)


@click.command()
@click.argument("result", type=PATH)
@output_option(type=FILE, help="The page: an .html file.  [default: the result's stem plus .html]")
def report(result: Path, output: Path | None) -> None:
    """Write one self-contained page about a result, as for a review board.

    It shows how good the model is, overall and at each site, what drives it, what privacy was
    promised and what was sent. It needs only the result, and none of the data.
    """
    if output and output.suffix:
        _suffix(output, (".html", ".htm"), "For a PDF, print the page from a browser.")
    from .._results.reader import load
    from .._studies.files import inputs_of, write_whole
    from .._studies.report import report as page_of

    loaded = load(result)
    output = output or Path(f"{loaded.path.stem}.html")
    write_whole(output, page_of(loaded).encode(), [result, *inputs_of(loaded.spec)])


def _suffix(output: Path, allowed: Collection[str], remedy: str = "") -> str:
    if (suffix := output.suffix.lower()) not in allowed:
        *others, last = allowed
        fact = f"the output {output} must end in {', '.join(others)} or {last}."
        raise InputError(fact, remedy, code="option-value")
    return suffix
