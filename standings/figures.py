"""A figure for one network. All have the same scale, and a method the same pen in each."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mpi_minimax._studies.panels import Series, draw_curves
from mpi_minimax._studies.style import COLUMN_INCHES, Pen, rendered

from .page import Outcome


def draw(outcome: Outcome, ylim: tuple[float, float], path: Path) -> None:
    contest = outcome.contest
    lines = [
        Series([outcome.winners[method].setting], method, Pen(number, number))
        for number, method in enumerate(contest.methods)
        if method in outcome.winners
    ]

    def panel() -> Figure:
        matplotlib.rcParams["savefig.dpi"] = 150  # until `rendered` returns
        figure = Figure(figsize=(COLUMN_INCHES, 2.5), layout="constrained")
        axes = figure.add_subplot()
        draw_curves(axes, lines, contest.metric, contest.budget.cost, None)
        axes.set(title=contest.case, ylim=ylim)
        for line in lines:
            axes.plot([], [], label=line.label, **line.pen.line())
        axes.legend(loc="lower left")
        return figure

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(*rendered(panel, "png"))
