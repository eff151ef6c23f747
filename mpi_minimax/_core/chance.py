"""What random scores would give."""

from math import sqrt


def auc_error_by_chance(rows: int, pairs: float) -> float:
    """Mann and Whitney's standard error, with that many pairs of a positive and a negative row."""
    return sqrt((rows + 1) / (12 * pairs))
