"""One table, of which each of four ranks has a stretch, is prepared as one rank would do it."""

import numpy as np
import pytest
from msgspec.structs import asdict
from numpy.testing import assert_array_equal, assert_equal

from mpi_minimax._data.gate import Gate
from mpi_minimax._data.statistics import fit_preparation
from mpi_minimax._io.rows import Rows
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.world import World

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("edges", [(0, 9000, 9001, 9100, 30_000), (0, 1, 13_107, 29_999, 30_000)])
def test_stretches_get_the_bits_of_the_whole(comm, edges, classifies):
    """Blocks and halves of sums end within a stretch, with it, and two stretches later."""
    random = np.random.default_rng(0)
    cells, weights = random.normal(size=(30_000, 37)), random.dirichlet(np.full(30_000, 9))
    labels = cells[:, 0] + cells[:, 1] + random.normal(size=30_000)
    labels = np.sign(labels) if classifies else labels
    cells[:, :2], cells[::50, 3] = np.exp(2 * cells[:, :2]), np.nan

    def prepared(own, world, one_table):
        rows, keys = Rows.of_cells(cells[own]), {"classifies": classifies, "may_mix": True}
        parts = [rows], [labels[own]], [weights[own]]
        done = fit_preparation(*parts, Gate(world), **keys, one_table=one_table)
        return done, done.affine.whitened(done.standardized(rows), own.start, len(cells)).cells()

    own = slice(*edges[comm.rank : comm.rank + 2])
    whole, features = prepared(slice(0, None), World(), False)
    spread, own_features = prepared(own, join_world(comm), True)
    assert (whole.terms.bent.tolist(), whole.terms.marked.tolist()) == ([0, 1], [3])
    assert_equal(
        asdict(spread.terms) | asdict(spread.affine), asdict(whole.terms) | asdict(whole.affine)
    )
    assert spread.target == whole.target
    assert_array_equal(own_features, features[own])
