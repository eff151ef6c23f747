"""Rows behave alike, to the bit, whether they are held densely or sparsely."""

from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same_run, plan_of, solve

from mpi_minimax._io import rows as module
from mpi_minimax._io.rows import Rows
from mpi_minimax._kernels.auc import AucLoss
from mpi_minimax._kernels.dro import DroLoss, LogisticRows
from mpi_minimax._kernels.robust import RobustLoss
from mpi_minimax._kernels.sampling import Batch

FORMS = {"dense": Rows.of_cells, "sparse": lambda cells: Rows.of_cells(cells).sparse()}


def table(count=203, width=13, seed=0):
    """With zeros of both signs, an empty row and an empty column."""
    random = np.random.default_rng(seed)
    cells = random.normal(size=(count, width)) * (random.random((count, width)) < 0.8)
    cells[5] = cells[:, 2] = 0
    return cells


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(module, "_AT_ONCE", 30)


@pytest.fixture(params=FORMS)
def hold(request, small_blocks):
    return lambda cells: FORMS[request.param](cells.copy())


@pytest.mark.parametrize("least", [0, 1])
def test_rows_are_cut_as_an_array_is(hold, least):
    cells, order = table(), np.random.default_rng(1).permutation(203)
    cells[np.abs(cells) < least] = 0  # so that either form is the smaller
    rows, sets = hold(cells), [order[:120], order[:0], order[120:190]]
    assert_array_equal(rows.take(order[[3, 3, 9]]).cells(), cells[order[[3, 3, 9]]])
    assert_array_equal(rows.between(7, 90).matrix().toarray(), cells[7:90])
    assert_array_equal(rows.with_width(5, 3).cells(), cells[:, 3:8])
    assert_array_equal(rows.with_width(14, 1).cells(), np.pad(cells[:, 1:], [(0, 0), (0, 2)]))
    parts = [hold(cells[:70]), FORMS["sparse"](cells[70:99]), Rows.of_cells(cells[99:].copy())]
    for part, chosen in zip(Rows.split(parts, sets), sets, strict=True):
        assert_array_equal(part.cells(), cells[chosen])


def test_rows_are_read_as_an_array_is(hold):
    cells = table()
    assert_allclose(hold(cells).squared_norms(), (cells**2).sum(axis=1), rtol=1e-14)
    assert hold(cells).find(np.isnan) is None
    cells[150, 4] = cells[150, 9] = cells[170, 4] = np.nan
    rows = hold(cells)
    assert (len(rows), rows.nonzeros) == (203, np.count_nonzero(cells))
    assert rows.find(np.isnan)[:2] == (150, 4)
    assert_array_equal(rows.gaps(), np.isnan(cells).sum(axis=0))


@pytest.mark.parametrize("consume", [False, True])
def test_rows_are_changed_as_an_array_is(hold, consume):
    cells, chosen = table(2000), np.array([2, 7])

    def widened(block):
        doubled = block.select(chosen).with_values(lambda x, _, at: x * (at + 2))
        return Rows.beside([block.with_columns(chosen, np.ones((len(block), 2))), doubled])

    expected = np.hstack([cells, cells[:, chosen] * [2, 3]])
    expected[:, chosen] = 1
    assert_array_equal(hold(cells).mapped(widened, consume).cells(), expected)
    rows = hold(cells)
    assert_array_equal(rows.mapped(lambda block: block, consume).cells(), cells)
    assert consume or np.array_equal(rows.cells(), cells)


def test_parts_of_any_form_and_width_are_stacked(small_blocks):
    cells = table(3000)
    cells[:40, 9:] = 0
    parts = [FORMS["sparse"](cells[:40, :9]), Rows.of_cells(cells[40:].copy())]
    assert_array_equal(Rows.stack(iter(parts), consume=True).cells(), cells)


def test_what_consumes_rows_never_holds_them_twice():
    process, most = psutil.Process(), []

    def widened(block):
        most.append(process.memory_info().rss)
        return Rows.beside([block, block.select(np.arange(1))])

    rows = Rows.of_cells(np.ones((300_000, 20)))
    assert rows.mapped(widened, consume=True).cells().min() == 1
    assert max(most) - most[0] < rows.nbytes / 3


def losses(rows, labels, first_row):
    logistic = LogisticRows(rows, labels, first_row, True)
    dro = DroLoss(logistic, rows.width + 3, rows.width + 1 + np.arange(3), np.ones(2), False)
    auc, robust = AucLoss(rows, labels, first_row, 0.3), RobustLoss(rows, labels, first_row, 1)
    return [(auc, auc.evaluate), (robust, robust.evaluate), (dro, lambda z: logistic.sums(z, True))]


@pytest.mark.parametrize("size", [1, 7, None])
def test_kernels_give_the_same_bits_in_either_form(size):
    cells, random = table(403), np.random.default_rng(2)
    labels, counts = random.choice([-1.0, 1.0], 403), np.array([270, 133])
    batch = Batch(1, range(2), counts, size)
    batch.draw(0)
    both = [losses(hold(cells), labels, np.array([0, 270, 403])) for hold in FORMS.values()]
    for (dense, of_dense), (sparse, of_sparse) in zip(*both, strict=True):
        z, outs = random.normal(size=(11, dense.dim)), np.full((2, 2, dense.dim), -0.0)
        dense.add_gradient(outs[0], z[:2], batch)
        sparse.add_gradient(outs[1], z[:2], batch)
        assert outs[0].any() and outs[0].tobytes() == outs[1].tobytes()
        assert of_dense(z).tobytes() == of_sparse(z).tobytes()
        assert of_dense(z[9:10]).tobytes() == of_sparse(z)[9].tobytes()


CUSTOM = Path(__file__).parents[1] / "examples/robust_logistic.py"
RUNS = {
    "scaled": {"data.scale": "standard", "data.drop": ["gappy", "kind"]},
    "unit rows": {"data.scale": "unit-rows", "data.drop": ["gappy", "kind"], "problem.kind": "dro"},
    "whitened": {"data.prepare": True},
    "centred": {"data.prepare": True, "problem.constraint_x": {"kind": "l1", "weight": 1e-3}},
    "concealed": {"data.prepare": True, "data.site": "site", "privacy": "sums"},
    "custom": {
        "data.drop": ["gappy", "kind"],
        "problem": {"kind": "custom", "factory": f"{CUSTOM}:make"},
    },
    "network": {"data.prepare": True, "problem.model": {"hidden": [4]}},
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_the_same_bits_in_either_form(name, monkeypatch, tmp_path):
    if name == "network":
        pytest.importorskip("torch")
    cells, random = table(600, 6), np.random.default_rng(3)
    frame = pd.DataFrame(cells, columns=list("abcdef")).assign(
        a=np.exp(2 * cells[:, 0]),
        rare=np.arange(600) % 200 == 0,
        gappy=np.where(random.random(600) < 0.1, np.nan, cells[:, 1] ** 3),
        kind=random.choice(list("uvwx"), 600, p=[0.5, 0.3, 0.19, 0.01]),
        site=np.arange(600) % 3,
        label=cells[:, 0] + random.normal(size=600) > 0,
    )
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    spec = {"rounds": 5, "data": {"train": str(path)}, "network": {"agents": 3}}
    results = []
    for dense in (True, False):
        monkeypatch.setattr(module, "_is_smaller_dense", lambda *_, dense=dense: dense)
        results.append(solve(spec, overrides=RUNS[name]))
    assert_same_run(*results)


def test_rows_are_held_in_the_smaller_form():
    for share, size in ((1, 8 * 20_000), (0.1, 8 * 1001 + 12 * 2000)):
        cells = np.ones((1000, 20)) * (np.arange(20) < 20 * share)
        data = {"train": (cells, np.arange(1000) % 2), "test": 0}
        assert plan_of({"data": data, "network": {"agents": 2}}).data.train.rows.nbytes == size
