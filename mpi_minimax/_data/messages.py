"""All that may leave a site under a promise of privacy: what it is, and how large it may be.

The gate refuses a name that is not here, and a message that is larger than its entry allows. No
limit depends on a site's number of rows. `check` and `Result.sent` give these descriptions.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

_ROUNDS_AT_ONCE = 1024  # that one block measures


class Extent(Struct):
    """The public sizes of a run, as far as they are known yet."""

    sites: int = 1
    columns: int = 0
    coordinates: float = math.inf


Limit = Callable[[Extent], float]  # of the numbers that one site gives to one message


def _at_most(numbers: int) -> Limit:
    return lambda _: numbers


def _by_column(numbers: int) -> Limit:
    return lambda run: numbers * (run.columns + 2)


def _by_pair(numbers: int) -> Limit:
    return lambda run: numbers * (run.columns + 8) ** 2


def _by_coordinate(numbers: int) -> Limit:
    return lambda run: numbers * (run.coordinates + 4)


_FEW, _BY_ROUND, _BINS = _at_most(16), _at_most(2 * _ROUNDS_AT_ONCE), _at_most(1024)
_ANY = _at_most(2**62)


def _state(run: Extent) -> float:
    """Where messages may be lost, a site keeps the last one from each neighbour."""
    return max(4, run.sites) * (run.coordinates + 4)


class Allowed(NamedTuple):
    description: str
    limit: Limit | None  # None for names, flags and counts alone: no array, and no real number


MESSAGES = {
    # Loading
    "paths": Allowed("the names of the files that a pattern matches", None),
    "site names": Allowed("the sites that data.site names", None),
    "shared rows": Allowed("each agent's own rows of the one table that they share", _ANY),
    "sites with notes": Allowed("that the site printed a note of its own", None),
    "column names": Allowed("the header, whether there are gaps, and the unlabelled rows", None),
    "common labels": Allowed("the labels that min_rows rows or more have", _FEW),
    "classes present": Allowed("whether each set has rows of each class", _FEW),
    "sets thinned": Allowed("that a set lost a class with under min_rows rows", None),
    "column kinds and categories": Allowed(
        "each column's kind and filled cells, and the categories that min_rows rows have", None
    ),
    "row counts": Allowed("the number of training rows", _FEW),
    "class counts": Allowed("the numbers of training rows and of positive ones", _FEW),
    "gap counts": Allowed("the empty cells of each column", _by_column(1)),
    "moments": Allowed("for each column, sums of its cells, powers and logarithms", _by_column(2)),
    "label moments": Allowed("the mean and variance of the labels", _FEW),
    "products": Allowed("sums of products of two columns, or of one and the label", _by_pair(1)),
    "recipe": Allowed("how to prepare a row, which rank 0 works out from the sums", _by_pair(2)),
    "column summaries": Allowed(
        "each column's count, mean, deviation, common codes and AUC alone", _by_column(32)
    ),
    "checksums": Allowed("a digest of sums, by which a resume notices changed rows", None),
    "first noisy release": Allowed("sums of the label and each column, with noise", _by_column(3)),
    "second noisy release": Allowed(
        "sums of products of two columns, or of one and the label, with noise", _by_pair(1)
    ),
    # The problem
    "class moments": Allowed("each class's count, means and second moments", _by_pair(2)),
    "count of non-zero cells": Allowed("over all training rows and columns", _FEW),
    "size of the targets": Allowed("their mean square", _FEW),
    "most rows": Allowed("the number of training rows", _FEW),
    "curvature": Allowed("bounds on the curvature of the site's loss", _FEW),
    "traits of the functions": Allowed("what a custom problem offers, and its start", _ANY),
    "gradient at the start": Allowed("over all training rows", _by_coordinate(1)),
    "least-squares gradient": Allowed("over all training rows, for the steps", _by_coordinate(1)),
    "fingerprints of frozen weights": Allowed("digests of what a module does not train", _ANY),
    "trial of the steps": Allowed(
        "how the site's loss and model fare at each trial step", _by_coordinate(1)
    ),
    # Rounds
    "method's messages": Allowed("iterates and gradient trackers, in each round", _ANY),
    "iterates": Allowed("the site's own model, in each recorded round", _by_coordinate(1)),
    "centroid": Allowed("the site's model, and its distance from the mean", _by_coordinate(1)),
    "checkpoint": Allowed("the method's state: models and gradients", _state),
    "gradient": Allowed("over all training rows, in each measured round", _by_coordinate(1)),
    "gradient and loss": Allowed("over all training rows, when measured", _by_coordinate(2)),
    "buffers": Allowed("a module's running means and variances", _ANY),
    "changed tensors": Allowed("the name of a frozen weight that has changed", None),
    "loss": Allowed("the mean over all training rows, when measured", _FEW),
    "loss of each group": Allowed(
        "the site's mean loss, when measured", lambda run: _ROUNDS_AT_ONCE * run.sites
    ),
    "worst loss and accuracy": Allowed("the site's means", _at_most(8 * _ROUNDS_AT_ONCE)),
    "the problem's own metrics": Allowed("what the user's code returns", _ANY),
    "metrics by agent": Allowed("the site's value of a metric, when measured", _BY_ROUND),
    "held-out counts": Allowed("the numbers of held-out rows, by class, and of pairs", _FEW),
    "ordered pairs": Allowed("how many held-out pairs the model orders rightly", _BY_ROUND),
    "held-out squared error": Allowed("summed over the held-out rows, when measured", _FEW),
    "held-out loss and accuracy": Allowed("means over the held-out rows, when measured", _FEW),
    "sums of measures": Allowed("a module's losses and accuracy, summed over rows", _FEW),
    "rows of each class": Allowed("and how many of them the model gets right", _FEW),
    "accuracy": Allowed("that of the site's worst class", _BY_ROUND),
    # The end
    "calibration sums": Allowed("the count, sum and sum of squares of the scores", _FEW),
    "rows by score": Allowed("held-out rows in each range of the score, masked", _BINS),
    "bins of the score": Allowed("which ranges of the score hold enough rows", _BINS),
    "histogram of the score": Allowed("held-out rows of each class by score, masked", _BINS),
    "summed histogram": Allowed("that of all sites together", _BINS),
    "test AUC of each site": Allowed("with its error, and the site's class counts", _FEW),
    # The `sites` command
    "site outcomes": Allowed("the site's test AUCs, alone and together", _at_most(64)),
}


# Under `differential`, all that passes while a site has its rows.
RELEASES = ("paths", "row counts", "first noisy release", "second noisy release")


def numbers_in(value: object, plain: bool = False) -> int:
    """A name counts as one. Raises TypeError for what cannot be counted, or is not `plain`."""
    if value is None:
        return 0
    if isinstance(value, str | int | np.integer | np.bool_):
        return 1
    if isinstance(value, bytes) and not plain:
        return -(-len(value) // 8)
    if isinstance(value, float | np.floating | np.ndarray) and not plain:
        return int(np.size(value))
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    elif isinstance(value, Struct):
        value = astuple(value)
    if isinstance(value, list | tuple | set | frozenset):
        return sum(numbers_in(part, plain) for part in value)
    raise TypeError(type(value).__name__)
