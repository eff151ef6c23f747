"""A file that the ranks read in tiny pieces, against one process that reads it whole."""

import gzip
import hashlib
import pickle
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, saved, spec_of
from support import assert_same_run, cli, refused, solve, write_rows

import mpi_minimax
from mpi_minimax._data import portions
from mpi_minimax._io import Share
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.mpi import MpiWorld

pytestmark = pytest.mark.mpi

ROWS = 400
PLAIN = {"features": ["pressure", "visits"], "scale": "standard"}


def table(seed=0):
    """With columns that no piece alone can judge."""
    random, at = np.random.default_rng(seed), np.arange(ROWS)
    more = {
        "number": random.permutation(ROWS),
        "almost": np.append(at[1:], 1),  # a serial number, but for its first and last row
        "visits": random.integers(5, size=ROWS),
        "scarce": np.where(at % 70 == 0, "seldom", np.where(at % 2, "odd", "even")),
        "grade": np.where(at < 380, random.choice(["0", "1"], ROWS), "2+"),
        "day": np.where(at < 390, "01/02/2024", "25/03/2024"),
        "clinic": random.choice(["c1", "c2", "c10", "NA", "c5"], ROWS),
        "person": np.where(at % 70 == 0, 7, at // 2),
    }
    made = pd.concat([pd.DataFrame(more), clinic(ROWS, seed)], axis=1)
    return made.assign(ill=made.ill.map({0: "no", 1: "yes"}).mask(at % 97 == 5))


def write(path, seed=0):
    if path.suffix == ".svm":
        write_rows(path, ROWS, seed=seed)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as root:
            root["X"], root["y"] = write_rows(path.with_suffix(".svm"), ROWS, seed=seed)
    elif path.suffix == ".parquet":
        table(seed).to_parquet(path, row_group_size=90)
    else:
        saved(table(seed), path)
    return str(path)


@pytest.fixture
def world(comm):
    return join_world(comm)


@pytest.fixture
def in_pieces(monkeypatch):
    """Call it to make pieces tiny. It returns the rows that this rank then holds of each file."""
    held, drain = [], Share.drain

    def counted(share):
        pieces = list(drain(share))
        held.append(sum(len(piece) for _, piece in pieces))
        return iter(pieces)

    def begin():
        monkeypatch.setattr(portions, "_PIECE_BYTES", 1500)
        monkeypatch.setattr(Share, "drain", counted)
        return held

    return begin


def assert_same_result(found, expected):
    assert_same_run(found, expected)
    np.testing.assert_equal(dict(found.model), dict(expected.model))
    np.testing.assert_equal(dict(found.data), dict(expected.data))
    assert found.notes == expected.notes


def both(world, shared, spec, in_pieces):
    """The run on all ranks, checked against one process, and the rows that each rank read."""
    expected = world.on_root(lambda: solve(spec, shared / "alone.h5"))
    held = in_pieces()
    result = mpi_minimax.run(spec, shared / "ranks.h5")
    assert_same_result(result, expected)
    return result, world.allgather(held[0] if held else 0)


CASES = {
    "csv": ("d.csv", {"validation": 0.1}, {}),
    "csv as written": ("d.csv", PLAIN | {"partition": "sorted"}, {}),
    "parquet": ("d.parquet", {"partition": "dirichlet", "concentration": 5}, {}),
    "compressed": ("d.csv.gz", {"test": "t.csv"}, {}),
    "libsvm": ("d.svm", {"test": "t.svm", "scale": "max-abs"}, {}),
    "hdf5": ("d.h5", {"prepare": True, "validation": "v.h5"}, {}),
    "sites": ("d.csv", {"site": "clinic", "test": "t.csv"}, {}),
    "real targets": ("d.csv", {"label": "pressure"}, {"problem": {"kind": "robust-regression"}}),
    "sums": ("d.csv", {"id": "person", "test": "t.csv"}, {"privacy": "sums"}),
    "sums by site": ("d.parquet", {"site": "clinic", "id": "person"}, {"privacy": "sums"}),
    "sums of libsvm": ("d.svm", {}, {"privacy": "sums"}),
}


@pytest.mark.parametrize("case", CASES)
def test_pieces_give_the_bits_and_notes_of_the_whole(world, shared, in_pieces, case):
    name, data, sections = CASES[case]
    train = world.on_root(partial(write, shared / name))
    for key in {"test", "validation"} & data.keys():
        if isinstance(data[key], str):
            data = data | {key: world.on_root(partial(write, shared / data[key], 1))}
    spec = spec_of(train, 5, {"rounds": 10, "output": {}} | sections, **data)
    _, held = both(world, shared, spec, in_pieces)
    assert sum(held) == ROWS and max(held) < 0.35 * ROWS


def test_columns_are_judged_by_all_their_rows(world, shared, in_pieces):
    train, _ = world.on_root(partial(write, shared / "d.csv")), in_pieces()
    result = mpi_minimax.run(spec_of(train, 4, {"rounds": 1}, test=0), shared / "r.h5")
    recipe = result.data["recipe"]
    kinds = dict(zip(recipe["columns"], recipe["kinds"], strict=True))
    assert [name for name in kinds if kinds[name] == "identifier"] == ["number", "patient"]
    assert (kinds["almost"], kinds["grade"], kinds["day"]) == ("number", "category", "date")
    assert "scarce=seldom" in result.data["feature_names"]


def test_a_serial_number_that_is_used_as_written(world, shared, in_pieces):
    columns = table().dropna(subset="ill")[["number", "visits", "ill"]]
    train = world.on_root(partial(saved, columns, shared / "d.csv"))
    result, _ = both(world, shared, spec_of(train, 4, {"rounds": 1}), in_pieces)
    [note] = [note.text for note in result.notes if note.code == "column-identifier"]
    assert "'number'" in note


def test_a_module_on_prepared_pieces_and_its_report(world, shared, in_pieces):
    pytest.importorskip("torch")
    train = world.on_root(partial(write, shared / "d.csv"))
    problem = {"kind": "auc", "model": {"hidden": [3]}}
    spec = spec_of(train, 4, {"rounds": 10, "problem": problem, "output": {}})
    result, _ = both(world, shared, spec, in_pieces)
    if world.is_root:
        assert cli("report", result.path, "-o", shared / "report.html").returncode == 0
        assert "pressure" in (shared / "report.html").read_text()


def test_resuming_in_pieces(world, shared, in_pieces, monkeypatch):
    monkeypatch.setattr(portions, "_HASHED_BYTES", 3000)
    train = world.on_root(partial(write, path := shared / "d.csv"))
    spec = spec_of(train, 4, {"rounds": 12})
    expected = world.on_root(lambda: solve(spec, shared / "alone.h5"))
    world.on_root(lambda: solve(spec, shared / "r.h5", {"rounds": 5}))
    in_pieces()
    result = mpi_minimax.run(spec, shared / "r.h5", resume=True)
    assert_same_run(result, expected)

    text = world.on_root(path.read_bytes)
    parts = [hashlib.sha256(text[at : at + 3000]).hexdigest() for at in range(0, len(text), 3000)]
    assert result.data["checksums"]["train"] == hashlib.sha256("".join(parts).encode()).hexdigest()
    world.on_root(lambda: path.write_bytes(text[:-2000] + text[-2000:].replace(b"-x", b"-y", 1)))
    with refused("resume-changed", "d.csv"):
        mpi_minimax.run(spec | {"rounds": 20}, shared / "r.h5", resume=True)


@pytest.mark.parametrize("privacy", ["none", "sums"])
def test_a_file_that_only_rank_0_has(world, shared, in_pieces, monkeypatch, privacy):
    """The others have a stale one. Under a promise they are sent no cell but of their own rows."""
    train, stale = (world.on_root(partial(write, shared / f"{n}.csv", n)) for n in range(2))
    if not world.is_root:
        swapped, original = {Path(train): Path(stale)}, Path.open
        monkeypatch.setattr(Path, "open", lambda x, *y, **z: original(swapped.get(x, x), *y, **z))
    spec = spec_of(train, 4, {"rounds": 10, "privacy": privacy})
    came, receive = [], MpiWorld.receive
    monkeypatch.setattr(MpiWorld, "receive", lambda *x: came.append(receive(*x)) or came[-1])
    _, held = both(world, shared, spec, in_pieces)
    assert held[0] == ROWS if privacy == "sums" else max(held) < 0.35 * ROWS
    if not world.is_root:
        everything = pickle.dumps(came)
        assert any(id.encode() in everything for id in table().patient) == (privacy == "none")


@pytest.mark.parametrize("name", ["d.csv", "d.csv.gz"])
@pytest.mark.parametrize(
    ("cell", "keys", "code"),
    [
        ("oops", {}, "cell-value"),
        ("oops", PLAIN, "cell-value"),
        ("", PLAIN | {"prepare": False}, "cell-missing"),
        ("1,2", {}, "file-layout"),
    ],
)
def test_a_late_fault_is_named_by_its_line_on_all_ranks(
    world, shared, in_pieces, name, cell, keys, code
):
    faulty = table().fillna({"ill": "no"}).astype({"pressure": str})
    faulty.loc[333, "pressure"] = "HERE"
    text = faulty.to_csv(index=False).replace("HERE", cell).encode()
    world.on_root(
        lambda: (shared / name).write_bytes(gzip.compress(text) if "gz" in name else text)
    )
    in_pieces()
    with refused(code, "line 335"):
        mpi_minimax.run(spec_of(str(shared / name), 4, **keys), shared / "r.h5")


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"label": "nothing"}, "column-missing"),
        ({"label": "ward"}, "label-classes"),
        ({"categories": "nothing"}, "column-missing"),
        ({"site": "dose"}, "cell-missing"),
        ({"test": 0.999}, "rows-too-few"),
    ],
)
def test_a_spec_that_does_not_suit_the_file_ends_all_ranks(world, shared, in_pieces, keys, code):
    train, _ = world.on_root(partial(write, shared / "d.csv")), in_pieces()
    with refused(code):
        mpi_minimax.run(spec_of(train, 4, **keys), shared / "r.h5")
