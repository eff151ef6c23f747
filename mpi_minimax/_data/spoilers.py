"""Columns that will spoil a run on data that is used as it is written.

The step must suit the largest column, and each weight then moves in proportion to the square of
its own column's spread.
"""

from collections.abc import Iterator

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import listed
from .._parallel.world import World
from .loading import Loader
from .serial import is_serial
from .shards import Shards

_DWARFED = 25  # a spread this many times below the largest size barely moves in 2,000 rounds


def spoilers(loader: Loader, train: Shards, world: World) -> list[str]:
    """All ranks call this together, and rank 0 gets the warnings."""
    rows = train.rows
    if not world.max([not rows.all_ones])[0]:
        return []
    sums, size = np.zeros((3, rows.width)), max(2**16, rows.width)
    for first in range(0, len(rows.values), size):
        columns, values = rows.columns[first : first + size], rows.values[first : first + size]
        sums += [np.bincount(columns, terms, rows.width) for terms in (None, values, values**2)]
    count = world.sum([len(rows)])[0]
    stored, total, squares = world.sum(sums.ravel()).reshape(sums.shape)
    if not world.is_root:
        return []
    # A rare column is judged by the values that it has, as one-hot features are meant to be.
    sizes = np.sqrt(squares / np.maximum(stored, 1))
    means = total / count
    deviations = np.sqrt(np.maximum(squares / count - means**2, 0))
    two_valued = np.abs(np.abs(total) - sizes * stored) <= 1e-9 * np.abs(total)
    spreads = np.where((stored < count / 2) | (two_valued & (stored < count)), sizes, deviations)
    spreads[spreads <= 1e-7 * sizes] = np.nan  # constant, to rounding
    return [*_identifiers(loader), *_sizes(loader, sizes, spreads, means)]


def _identifiers(loader: Loader) -> Iterator[str]:
    part = loader.parts[0]
    for column in () if loader.spec.features else part.sample.columns:
        if is_serial(column.name, column.numbers(), len(part.sample)):
            yield (
                f"the column {column.title} looks like an identifier, but is used as a feature. "
                "Name it in data.id, or set data.prepare: true."
            )


def _sizes(loader: Loader, sizes: Floats, spreads: Floats, means: Floats) -> Iterator[str]:
    def names(which: Array) -> str:
        chosen = np.flatnonzero(which).tolist()
        return listed([loader.encoder.columns.title(at) for at in chosen[:6]], count=len(chosen))

    largest = sizes.max()
    starved = spreads * _DWARFED < max(largest, 1)
    # Offsets add up to one stiff direction, which also blurs the columns that have them.
    offset = spreads * 5 < np.abs(means)
    starved |= offset & (spreads * _DWARFED / 2 < max(float(np.linalg.norm(means[offset])), 1))
    # Among thousands of sparse columns, a few small ones cost nothing.
    if starved.sum() <= 0.05 * np.isfinite(spreads).sum():
        return
    faults = []
    if offset.any():
        worst = int(np.nanargmax(np.abs(means) / spreads))
        faults.append(
            f"far from zero for their spread are {names(offset)} (such as "
            f"{means[worst]:.3g} ± {spreads[worst]:.2g})"
        )
    if largest * _DWARFED < 1:
        faults.append(f"all are tiny, with {names(sizes == largest)} the largest at {largest:.2g}")
    elif (small := starved & (sizes * 5 < max(largest, 1))).any():
        faults.append(
            f"beside {names(sizes == largest)}, of size {largest:.3g}, the weights of "
            f"{names(small)} will hardly move (size {sizes[small].min():.2g})"
        )
    if faults:
        yield (
            f"the columns will spoil the run: {'; '.join(faults)}. Set data.prepare: true to "
            "centre and scale them."
        )
