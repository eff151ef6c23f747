"""How figures look: legible at a journal's column width, in grey, and to the colour-blind."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from .markup import printable

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0
# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (9, 2), (4, 1, 1, 1, 1, 1))
_MARKERS = "os^Dv<"
MOST_LINES = len(COLOURS) * len(_DASHES)

SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "savefig.dpi": 200,
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "mpi-minimax",  # so that the same runs give the same file
}


class Pen(NamedTuple):
    colour: int
    pattern: int

    def line(self, marked: bool = False) -> dict[str, Any]:
        dashes = _DASHES[self.pattern % len(_DASHES)]
        return {
            "color": COLOURS[self.colour % len(COLOURS)],
            "linestyle": (0, dashes) if dashes else "-",
            "marker": _MARKERS[self.pattern % len(_MARKERS)] if marked else None,
        }


def pens(families: Sequence[str]) -> list[Pen]:
    """A colour for each family and a pattern for each member, while there are enough of both."""
    sizes = Counter(families)
    if 1 < len(sizes) <= len(COLOURS) and 1 < max(sizes.values()) <= len(_DASHES):
        return [
            Pen(list(sizes).index(family), families[:index].count(family))
            for index, family in enumerate(families)
        ]
    return [Pen(index, index) for index in range(len(families))]  # the two counts are coprime


def literal(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")
