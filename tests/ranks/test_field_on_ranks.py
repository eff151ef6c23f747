"""Real ranks against dense statements of the field's methods and of users' own."""

import pytest
from methods import dense
from support import first_only

import mpi_minimax

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize(
    "case",
    first_only(
        [
            *("user's estimator", "dream", "extragradient", "d-adam", "averaged"),
            *("local ed", "k-gt", "adaptive-gt", "same sample", "smoothed, compiled"),
        ],
        5,
    ),
)
def test_a_method_is_its_dense_statement(shared, case):
    dense.assert_equals_dense(mpi_minimax.run(dense.spec_of(case), shared / "run.h5"), case)
