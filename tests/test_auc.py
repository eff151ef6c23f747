"""The kernels that score held-out rows, against their dense statements."""

import numpy as np
import pytest
from scipy.stats import rankdata

from mpi_minimax._io.rows import Rows
from mpi_minimax._kernels.scoring import Auc, linear_scores


def by_ranks(scores, labels):
    """Mann and Whitney's U. Ranks are halves, so it has no rounding before the division."""
    positives, negatives = (labels > 0).sum(), (labels < 0).sum()
    ranks = rankdata(scores, axis=1)[:, labels > 0].sum(axis=1)
    return (ranks - positives * (positives + 1) / 2) / (positives * negatives)


def hard_scores(random, labels):
    """Each row jumps from the one before."""
    normal = random.normal(size=len(labels)) + labels
    some = random.random(len(labels)) < 0.3
    return np.array(
        [
            normal,
            -normal,
            normal.round(1),
            normal.round(),
            np.full_like(normal, 3.0),
            labels,
            np.copysign(0.0, normal),
            np.where(some, normal, 0),
            np.where(some, np.copysign(np.inf, normal), normal),
            np.copysign(np.inf, normal),
            np.full_like(normal, -np.inf),
            np.exp(20 * normal),
            np.tanh(normal) * 1.79e308,
            normal * 5e-324,
            1 + normal * 1e-15,
            normal.round() + 1e-12 * random.integers(200, size=len(labels)),
        ]
    )


@pytest.mark.parametrize("rows", [2, 3, 17, 130, 5000])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.8])
def test_the_auc_is_exact_whatever_the_scores(rows, share):
    random = np.random.default_rng(rows)
    labels = np.where(random.random(rows) < share, 1.0, -1.0)
    labels[:2] = 1, -1
    scores = hard_scores(random, labels)
    np.testing.assert_array_equal(Auc(labels)(scores), by_ranks(scores, labels))


def test_the_auc_is_undefined_with_a_nan_or_with_one_class():
    labels = np.resize([1.0, -1.0, -1.0], 90)
    scores = np.tile(labels, (4, 1))
    scores[0, 0], scores[1, -1], scores[2] = np.nan, np.nan, np.nan
    np.testing.assert_array_equal(Auc(labels)(scores), [np.nan, np.nan, np.nan, 1])
    assert np.isnan(Auc(np.ones(90))(scores[3:])).all()
    assert np.isnan(Auc(-np.ones(90))(scores[3:])).all()


@pytest.mark.parametrize(("filled", "ones"), [(0.95, False), (0.2, False), (0.2, True)])
def test_a_point_has_the_same_scores_alone_and_among_others(filled, ones):
    random = np.random.default_rng(0)
    cells = (random.random((50, 13)) < filled) * (1.0 if ones else random.normal(size=(50, 13)))
    rows, points = Rows.from_matrix(cells), random.normal(size=(37, 16))
    scores = linear_scores(rows, points)
    np.testing.assert_allclose(scores, points[:, :13] @ cells.T, atol=1e-13)
    np.testing.assert_array_equal(scores, [linear_scores(rows, one[None])[0] for one in points])
