"""What all figures share: sizes, pens and fonts, and the way from a drawing to its files."""

import io
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from .._core.notes import collecting, emit, warn
from .markup import printable

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0
# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (9, 2), (4, 1, 1, 1, 1, 1))
_MARKERS = "os^Dv<"
MOST_LINES = len(COLOURS) * len(_DASHES)

_SETTINGS: dict[Any, Any] = {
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
# Without a date, the same runs give the same file.
_METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class Pen(NamedTuple):
    hue: int
    pattern: int

    @property
    def colour(self) -> str:
        return COLOURS[self.hue % len(COLOURS)]

    def line(self, marked: bool = False) -> dict[str, Any]:
        dashes = _DASHES[self.pattern % len(_DASHES)]
        return {
            "color": self.colour,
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


def rendered(draw: Callable[[], Figure], *formats: str) -> list[bytes]:
    """The content of a file in each format. `draw` passes users' text through `literal`."""
    contents = []
    with (
        matplotlib.rc_context(_SETTINGS),
        np.errstate(all="ignore"),
        collecting(hold=True) as notes,
    ):
        for format in formats:
            figure, content = draw(), io.BytesIO()
            _add_fallback_fonts(figure)
            figure.savefig(content, format=format, metadata=_METADATA.get(format))
            contents.append(content.getvalue())
    if notes:
        emit(notes[0])  # which speaks for all the missing characters
    return contents


def literal(text: str) -> str:
    """Users' text as it can be drawn. Matplotlib would read a formula between dollar signs."""
    text = printable(text)
    for sign in dict.fromkeys(text):
        if not sign.isascii() and not _family_with(sign):
            warn(
                "font-missing",
                f"no installed font has {sign}, so the figure shows ? for it and its like. Install "
                "one for that script, such as Noto Sans or Noto Sans CJK.",
            )
            text = text.replace(sign, "?")
    return text.replace("$", r"\$")


def _add_fallback_fonts(figure: Figure) -> None:
    texts = figure.findobj(Text)
    signs = {sign for text in texts for sign in text.get_text() if not sign.isascii()}
    if families := sorted({family for sign in signs if (family := _family_with(sign))}):
        for text in texts:
            text.set_fontfamily([*text.get_fontfamily(), *families])


@cache
def _family_with(sign: str) -> str | None:
    """The usual font if it has the character, and otherwise the first installed one that does."""
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if usual.get_char_index(ord(sign)):
        return usual.family_name
    for family in _installed_families():
        with suppress(OSError, RuntimeError):
            path = font_manager.findfont(font_manager.FontProperties([family]))
            if font_manager.get_font(path).get_char_index(ord(sign)):
                return family
    return None


@cache
def _installed_families() -> list[str]:
    """Those with an upright, regular face, and the sans-serif ones first."""
    manager = font_manager.fontManager
    # It would complain, for each size of text, of a family whose regular face has the weight 500.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    # Matplotlib's own list is as old as its cache, so it would miss a font installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
    regular = {
        font.name
        for font in manager.ttflist
        if font.style == "normal" and font.weight in (400, 500)
    }
    # Last Resort has a box for every character.
    usable = (name for name in regular if not name.startswith("Last Resort"))
    return sorted(usable, key=lambda name: ("Sans" not in name, "Mono" in name, name))
