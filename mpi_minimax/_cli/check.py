from pathlib import Path

import click

from .common import set_option, spec_argument


@click.command()
@spec_argument
@set_option
def check(spec: Path, assignments: tuple[str, ...]) -> None:
    """Validate a spec without running it.

    Prints the spec with every `auto` resolved, then facts about the network, the data, the papers'
    step bounds, memory and the output's size.
    """
    from .._runner.progress import Progress
    from .._runner.report import checked_plan, report
    from .._spec.document import parse_assignments, read_document
    from .._spec.model import Spec

    document = read_document(spec, parse_assignments(assignments))
    click.echo(report(checked_plan(Spec.parse(document), Progress("none").note)))
