from pathlib import Path

import click


@click.command()
@click.argument("result", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the resolved spec.")
def inspect(result: Path, as_json: bool) -> None:
    """Summarise a finished, stopped or live run."""
    from .._results.reader import load
    from .._results.summary import summary_json, summary_text

    click.echo((summary_json if as_json else summary_text)(load(result)))
