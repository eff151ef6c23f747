"""Learning a recipe from the training rows of all sites. All ranks call these together."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.arrays import Floats
from ..._core.errors import InputError
from ..._io import Column
from ..._io.rows import Rows
from ..._parallel.world import World
from ..parts import Part
from ..sample import find_column
from ..spec import DataSpec
from .conditioning import Training, condition
from .encoding import Field
from .moments import add_up
from .recipe import Recipe
from .survey import Summary, agree, mismatches, summarize


def fit_fields(
    parts: Sequence[Part], spec: DataSpec, world: World
) -> tuple[tuple[Field, ...], list[str]]:
    """Each column's encoding, and doubts about whether the sites mean the same by it."""
    with world.together():
        own = [(part.title, list(_summaries(part, spec))) for part in parts]
    gathered = [site for rank in world.collect(own) for site in rank]

    def decide() -> tuple[tuple[Field, ...], list[str]]:
        sites, summaries = zip(*gathered, strict=True)
        fields, doubts = [], list[str]()
        for column, told in zip(parts[0].sample.columns, zip(*summaries, strict=True), strict=True):
            fields.append(agree(column.name or f"column {column.position}", sites, told))
            doubts += mismatches(fields[-1], sites, told)
        if not any(field.outputs for field in fields):
            raise InputError(
                f"{spec.title} has no column to learn from: each is empty, an identifier or free "
                "text. Name those to use in data.features."
            )
        return tuple(fields), doubts

    return world.on_root(decide)


def fit_recipe(
    fields: tuple[Field, ...],
    parts: Sequence[Part],
    training: Sequence[tuple[Rows, Floats]],
    world: World,
    *,
    classifies: bool,
    may_mix: bool,
) -> Recipe:
    """`training` holds each part's encoded training rows and their labels."""
    shares = [(labels, part.shares) for (_, labels), part in zip(training, parts, strict=True)]
    mean = add_up(world, [(labels * share).sum(keepdims=True) for labels, share in shares]).item()
    target = 0.0, 1.0
    if classifies:  # the positives' share is (1 + mean) / 2
        weighed = [(labels, share / (1 + mean * labels)) for labels, share in shares]
    else:
        squares = [((labels - mean) ** 2 * share).sum(keepdims=True) for labels, share in shares]
        target = mean, float(np.sqrt(add_up(world, squares).item())) or 1.0
        weighed = [((labels - mean) / target[1], share) for labels, share in shares]
    rows = [Training(raw, *pair) for (raw, _), pair in zip(training, weighed, strict=True)]
    return Recipe(fields, *condition(rows, world, may_mix), target)


def _summaries(part: Part, spec: DataSpec) -> Iterator[Summary]:
    sample, categorical = part.sample, list[Column]()
    for key in spec.columns("categories"):
        by_number = (column for column in sample.columns if column.position == key)
        column = next(by_number, None) or find_column(sample.source, sample.columns, str(key))
        if column is None:
            raise InputError(f"{sample.source}: data.categories has {key!r}, which is no feature.")
        categorical.append(column)
    for column in sample.columns:
        yield summarize(column, part.sets["train"], column in categorical, bool(spec.features))
