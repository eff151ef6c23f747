import click


@click.command()
@click.argument("names", nargs=-1, required=True)
def fetch(names: tuple[str, ...]) -> None:
    """Download known data sets, for nodes that are offline.

    The names are a9a, a9a.t, w8a, ijcnn1 and digits.
    """
    from .._data.known import locate

    for name in names:
        click.echo(f"{name}: {locate(name.lower())}")
