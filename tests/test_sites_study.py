"""What `sites` counts as a gain."""

import numpy as np

from mpi_minimax._studies.sites import gain_interval


def ordered_pairs(scores, labels):
    return np.sign(scores[labels > 0, None] - scores[labels < 0]).sum()


def test_a_gain_has_the_sign_of_the_change_in_ordered_pairs_and_none_comes_from_rounding():
    random, labels = np.random.default_rng(0), np.where(np.arange(18) < 7, 1.0, -1.0)
    ties = 0
    for scores, before in random.integers(0, 9, (1000, 2, len(labels))).astype(float):
        change = ordered_pairs(scores, labels) - ordered_pairs(before, labels)
        assert gain_interval(scores, before, labels).mean == change / (2 * 7 * 11)
        ties += change == 0
    assert ties > 5
