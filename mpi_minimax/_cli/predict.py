from pathlib import Path

import click

from .common import note


@click.command()
@click.argument("result", type=click.Path(path_type=Path))
@click.argument("data")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A CSV file for the scores.  [default: standard output]",
)
@click.option(
    "--label",
    metavar="COLUMN",
    help="The labels' column, by name or number.  [default: the one named as in training, or "
    "else label, class, target or y]",
)
def predict(result: Path, data: str, output: Path | None, label: str | None) -> None:
    """Score the rows of DATA with a trained model.

    DATA is a file or a known name. Its rows are scaled as the training rows were. If they have
    labels, their AUC or mean squared error is printed too.
    """
    from .._analysis import scores
    from .._analysis.files import inputs_of, write_whole
    from .._results.reader import load

    trained = load(result)
    values, quality = scores.predict(trained, data, label, note)
    text = "\n".join(["score", *map(repr, values.tolist()), ""])
    if output:
        write_whole(output, text.encode(), [Path(data), *inputs_of([trained])])
    else:
        click.echo(text, nl=False)
    if quality:
        click.echo(f"{quality} on {len(values):,} rows", err=not output)
