"""What `prepare` did to each column, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.arrays import Floats
from ..._core.errors import listed
from .encoding import GAP, Field
from .recipe import Recipe

_MOST_LINES = 60


def report(recipe: Recipe, names: Sequence[str], gaps: Floats) -> str:
    """`names` and `gaps` are of the encoded columns, with gaps counted in all rows."""
    affine = recipe.affine
    centred = "centred" if affine.centres[affine.factors > 0].all() else "kept sparse"
    done = f"{centred} and scaled" if affine.whitening is None else "centred, scaled and whitened"
    head = (
        f"data.prepare made {_count(len(affine.centres), 'feature')} of "
        f"{_count(len(recipe.fields) or len(names), 'column')}, {done}"
    )
    head += f", and filled {_count(int(gaps.sum()), 'empty cell')}" if gaps.any() else ""
    columns: dict[str, list[str]] = {}
    for name, text in _columns(recipe, names, gaps):
        columns.setdefault(text, []).append(" ".join(name.split()))
    lines = [f"  {listed(named, 30)}: {text}" for text, named in columns.items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["  The rest is in /data/recipe of the result."]
    if recipe.target != (0, 1):
        lines.append("  the target: less {:.4g}, divided by {:.4g}".format(*recipe.target))
    return "\n".join([f"{head}:", *lines])


def _columns(recipe: Recipe, names: Sequence[str], gaps: Floats) -> Iterator[tuple[str, str]]:
    terms, at = recipe.terms, 0
    marked, bent = set(terms.marked.tolist()), set(terms.bent.tolist())
    for field in recipe.fields or (Field(name, "number") for name in names):
        if not field.outputs:
            reason = "as it is empty" if field.kind == "empty" else "as an identifier or free text"
            yield field.name, f"left out, {reason}"
        elif field.kind == "category" and recipe.affine.factors[at:][: len(field.outputs)].any():
            levels = [level for level in field.levels if level != GAP]
            blank = ", and one for gaps" * (GAP in field.levels)
            yield field.name, f"a feature for each of {listed(levels)}{blank}"
        elif not recipe.affine.factors[at] and at not in marked:
            yield field.name, "no weight, as it is constant"
        else:
            text, fill = "number", f"{terms.fills[at]:.4g}"
            if field.kind == "date":
                text, fill = "date, in days", str(np.datetime64(int(terms.fills[at]), "D"))
            if gaps[at]:
                text += f"; {_count(int(gaps[at]), 'gap')} filled with the mean, {fill}"
            text += "; a feature marks the gaps" * (at in marked)
            yield field.name, text + "; a second feature shortens its long tail" * (at in bent)
        at += len(field.outputs)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
