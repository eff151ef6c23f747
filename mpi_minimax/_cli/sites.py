from pathlib import Path

import click

from .._core.errors import InputError
from .._parallel.launch import launched_tasks
from .common import folder_option, note, set_option, spec_argument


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
    from .._analysis.files import write_whole
    from .._core.documents import paths_in
    from .._sites.report import Report
    from .._sites.trial import try_sites
    from .._spec.document import parse_assignments, read_document
    from .._spec.model import Spec

    parsed = Spec.parse(read_document(spec, parse_assignments(assignments)))
    report = Report(try_sites(parsed, folder / "together.h5", force, note))
    inputs = [Path(path) for _, path in paths_in(parsed.document())]
    write_whole(folder / "sites.csv", report.csv().encode(), inputs)
    for format in ("pdf", "png"):
        write_whole(folder / f"sites.{format}", report.figure(format), inputs)
    click.echo(report.text())
