"""What ranks really carry: enough to rebuild rows without the key, and none of it under `sums`."""

import pickle

import numpy as np
import pytest
from test_privacy import datasets, spec, table

import mpi_minimax
from mpi_minimax._parallel.mpi import MpiWorld

pytestmark = pytest.mark.mpi

ROWS, TEST_ROWS, COLUMNS = 43, 23, ["age", "sodium"]


@pytest.fixture
def carried(monkeypatch):
    """All that this rank hands to its world, or gets from another rank's `send`."""
    seen = []

    def watch(name):
        method = getattr(MpiWorld, name)

        def watched(self, *arguments):
            found = method(self, *arguments)
            seen.append((name, found if name in ("receive", "relay", "on_root") else arguments[0]))
            return found

        monkeypatch.setattr(MpiWorld, name, watched)

    for name in ("send", "receive", "shift", "allgather", "sum", "max", "relay", "on_root"):
        watch(name)
    return seen


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(part)


def run(shared, privacy, train, algorithm=None, **data):
    document = spec(train, privacy, **data) | {"rounds": 200, "algorithm": algorithm}
    return mpi_minimax.run(document, shared / f"{privacy}.h5")


def numbers(rows, seed=0):
    made = {str(site): table(rows, seed + site).drop(columns="ward") for site in range(4)}
    return {
        site: x.assign(age=x.age / 10 - 6, sodium=x.sodium / 3 - 46) for site, x in made.items()
    }


def test_held_out_rows_follow_from_their_scores(comm, shared, carried, monkeypatch):
    from mpi_minimax._data import gate

    got, by_point = [], gate.by_point
    monkeypatch.setattr(gate, "by_point", lambda *x: got.append(by_point(*x)) or got[-1])
    train, test = numbers(ROWS), numbers(TEST_ROWS, 7)
    document = spec(train, "none", test=test) | {"rounds": 1}
    points, scores = [], []
    for rounds in (3, 9, 27):  # the last rank judges the last point of each run
        result = mpi_minimax.run(document | {"rounds": rounds}, shared / "out.h5", force=True)
        points.append(result.solution.x[:2])
        scores.append(comm.bcast([x for x in got if x.size][-1][-1] if comm.rank == 3 else 0, 3))
    rebuilt = np.linalg.lstsq(np.array(points), np.array(scores))[0].T
    np.testing.assert_allclose(rebuilt[:TEST_ROWS], test["0"][COLUMNS], atol=1e-6)

    carried.clear()
    result = run(shared, "sums", train, test=test)
    lengths = {size for _, value in carried for x in arrays_in(value) for size in x.shape[1:]}
    lengths |= {
        len(x) for name, value in carried if name != "sum" for x in arrays_in(value) if x.ndim == 1
    }
    assert not lengths & {ROWS, 4 * ROWS, TEST_ROWS, 4 * TEST_ROWS}
    assert not result.sent.to.str.contains("row by row").any()


def test_the_result_gives_each_training_row_s_class(comm, shared):
    train = numbers(ROWS)
    stored = datasets(run(shared, "none", train, {"method": "dsgda", "batch": ROWS}, test=0).path)
    ill = np.concatenate([x.ill == "yes" for x in train.values()])
    slopes = stored["state/estimator/table"]
    np.testing.assert_array_equal(slopes[:, 0] + slopes[:, 1] < 0, ill)
    stored = datasets(run(shared, "sums", train, test=0).path)
    assert not [key for key, x in stored.items() if {ROWS, 4 * ROWS} & set(np.shape(x))]


def test_a_minibatch_gives_a_neighbour_its_row(comm, shared):
    train, algorithm = numbers(ROWS), {"estimator": "sgd", "strategy": "gossip", "batch": 1}
    result = run(shared, "none", train, algorithm, test=0)
    # From the start at zero, the first step is along the one row drawn. Round 2 sends it.
    rows = np.array([x[COLUMNS] for x in train.values()])
    steps = result.x[1][:, :2]
    cosines = np.einsum("kd,knd->kn", steps, rows) / np.linalg.norm(rows, axis=2)
    assert np.abs(cosines).max(axis=1) == pytest.approx(np.linalg.norm(steps, axis=1), rel=1e-12)
    with pytest.raises(mpi_minimax.InputError) as caught:
        run(shared, "sums", train, algorithm, test=0)
    assert caught.value.code in ("privacy-refused", "site-failed")


@pytest.mark.parametrize("privacy", ["none", "sums"])
def test_planted_cells_leave_only_without_the_key(comm, shared, carried, privacy):
    train = {str(site): table(200, site).assign(lab=np.nan) for site in range(4)}
    train["2"].loc[:2, "ward"], train["2"].loc[0, "lab"] = "hospice", 4711.25
    result = run(shared, privacy, train, test=0)
    sent = b"".join(pickle.dumps(x) for _, x in carried if not isinstance(x, mpi_minimax.Result))
    stored = result.path.read_bytes()
    for marker in (b"hospice", np.float64(4711.25).tobytes()):
        assert (marker in sent, marker in stored) == (privacy == "none",) * 2


def test_only_its_own_rank_learns_a_faulty_cell(comm, shared):
    train = {str(site): table(200, site).astype({"age": str}) for site in range(4)}
    train["2"].loc[5, "age"] = "Lovelace"
    with pytest.raises(mpi_minimax.InputError) as caught:
        run(shared, "sums", train, test=0)
    assert caught.value.code == ("cell-value" if comm.rank == 2 else "site-failed")
    assert ("Lovelace" in str(caught.value)) == (comm.rank == 2)
