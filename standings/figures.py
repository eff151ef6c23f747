"""A figure for one network. All have the same scale, and a method the same pen in each."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mpi_minimax._studies.panels import COLUMN_INCHES, SETTINGS, Line, Pen, draw_curves

from .page import Outcome


def draw(outcome: Outcome, ylim: tuple[float, float], path: Path) -> None:
    contest = outcome.contest
    lines = [
        Line(method, Pen(number, number), outcome.ranking([method]).settings)
        for number, method in enumerate(contest.methods)
        if method in outcome.winners
    ]
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(COLUMN_INCHES, 2.5), layout="constrained")
        axes = figure.add_subplot()
        draw_curves(axes, lines, contest.metric, contest.budget.cost, None)
        axes.set(title=contest.case, ylim=ylim)
        for line in lines:
            axes.plot([], [], label=line.label, **line.pen.line())
        axes.legend(loc="lower left")
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=150)
