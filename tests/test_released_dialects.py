"""What release 83dec6c read each dialect of data and graph file as, through public names only.

`fixtures/dialects/pins.json` has the keys `given` to each run and what it `read`. Add to it, and
never record a pin again: one that fails means that a user's file now gives other numbers.
"""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import mpi_minimax

FOLDER = Path(__file__).parent / "fixtures" / "dialects"
PINS = json.loads((FOLDER / "pins.json").read_text(encoding="utf-8"))
NAMES = ("feature_names", "label_name", "id_name", "positive_label", "negative_label", "sites")
RECIPE = ("columns", "kinds", "levels", "day_first", "marked")
# Whitening hides a column's origin and unit, so these are pinned beside the prepared rows.
STATISTICS = ("fills", "centres", "factors")
# These hold a misreading, which only stored results keep. test_declared.py has the right values.
MISREAD = ("data/typed.parquet",)

X = np.array([[0.1, 0, -2.5], [0, 1e-3, 7], [1234.5, 0.3, 0], [-4, 0, 0.7]])
Y = np.array([0.5, -1, 2, 3.25])
W = np.array([[4, 1, 3, 0], [1, 5, 2, 0], [3, 2, 2, 1], [0, 0, 1, 7]]) / 8
SITES = ["north", "east", "west", "south"]
LINKS = [("north", "east"), ("north", "west"), ("east", "west"), ("west", "south")]


def frame():
    return pd.DataFrame(X, columns=["a", "b", "c"]).assign(out=Y)


def typed_frame():
    days = pd.to_datetime(["2024-01-31", "2023-06-01", None, "1999-12-31", "2020-02-29"] * 2)
    return pd.DataFrame(
        {
            "count": pd.array([3, None, 1, 4, 1, 5, 9, 2, 6, 5], "Int64"),
            "flag": [True, False, False, True, True] * 2,
            "code": pd.Categorical([10, 20, 20, 10, 20, 10, 10, 20, 20, 20]),
            "ward": ["icu", "day", "icu"] * 3 + [None],
            "day": days,
            "zoned": days[::-1].tz_localize("Etc/GMT-9"),
            "stay": pd.to_timedelta([2, 7, 1, 8, 2, 8, 1, 8, 3, 4], "h"),
            "typed": ["1.5", "NA", "2", "0.25", "3"] * 2,
            "out": ["no", "yes"] * 5,
        }
    )


OBJECTS = {
    "<frame>": frame,
    "<frame with an index>": lambda: frame().set_axis(list("pqrs")),
    "<frame with numbered columns>": lambda: pd.DataFrame(np.column_stack([X, Y])),
    "<typed frame>": typed_frame,
    "<frame and series>": lambda: (frame().drop(columns="out"), frame()["out"]),
    "<arrow table>": lambda: pa.Table.from_pandas(frame()),
    "<arrays>": lambda: (X, Y),
    "<float32 and a column>": lambda: (X.astype(np.float32), Y[:, None]),
    "<booleans and words>": lambda: (X > 0, ["yes", "no", "no", "yes"]),
    "<array of objects>": lambda: (X.astype(object), Y),
    "<array with a gap>": lambda: (np.where(X == 7, np.nan, X), Y),
    "<csr>": lambda: (sparse.csr_array(X), Y),
    "<coo>": lambda: (sparse.coo_matrix(X), Y),
    "<graph>": lambda: nx.Graph(LINKS),
    "<digraph>": lambda: nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]),
    "<adjacency>": lambda: (W > 0) & ~np.eye(4, dtype=bool),
    "<weights>": lambda: W,
    "<sparse weights>": lambda: sparse.csc_array(W),
    "<frame of weights>": lambda: pd.DataFrame(W, SITES, SITES),
}


def resolved(source):
    if isinstance(source, list):
        return [resolved(item) for item in source]
    return OBJECTS[source]() if source in OBJECTS else str(FOLDER / source)


def read(given, output, *, rows_only):
    """With `rows_only` the run ends in the factory, which saves most of its time."""
    agents = []

    def keep(agent):
        agents.append(agent)
        if rows_only:
            raise mpi_minimax.InputError("the rows have been seen")
        return mpi_minimax.LocalProblem(x0=[0.0], y0=[0.0], gradient=lambda x, y, _: (x, -y))

    spec = {
        "rounds": 0,
        "problem": {"kind": "custom", "factory": keep},
        "algorithm": {"estimator": "sgd", "strategy": "atc-gt", "step_x": 0.1, "step_y": 0.1},
        "network": {"lazy": False} if "network" in given else {"agents": 1},
    }
    for section, keys in given.items():
        files = keys.keys() & {"train", "edges", "matrix"}
        spec[section] = spec.get(section, {"test": 0}) | keys
        spec[section] |= {key: resolved(keys[key]) for key in files}
    try:
        result = mpi_minimax.run(spec, output)
    except (mpi_minimax.InputError, mpi_minimax.RunError):
        if not (rows_only and agents):
            raise
        return rows_of(agents)
    found = {key: result.data[key] for key in NAMES if key in result.data}
    if "network" in given:
        found = {"sites": found["sites"]} if "sites" in found else {}
        found |= {key: result.network[key] for key in ("edges", "weights")}
    else:
        recipe = result.data.get("recipe", {})
        found |= {key: recipe[key] for key in RECIPE + STATISTICS if key in recipe}
        found |= rows_of(agents)
    return {key: np.asarray(value).tolist() for key, value in found.items()}


def rows_of(agents):
    (agent,) = agents
    return {"features": agent.features.toarray().tolist(), "labels": agent.labels.tolist()}


@pytest.mark.parametrize("name", PINS)
def test_read_as_released(name, tmp_path, monkeypatch):
    if name in MISREAD:
        monkeypatch.setattr("mpi_minimax._run.resolve.READING", 2)
    pin = PINS[name]
    pinned = dict(pin["read"])
    found = read(pin["given"], tmp_path / "run.h5", rows_only=pin.get("rows_only", False))
    if "centres" in pinned:  # Preparing goes through LAPACK. All else is exact.
        for key in ("features", "labels", *STATISTICS):
            close = {"rtol": 1e-10, "atol": 1e-10 * (key in ("features", "labels"))}
            assert_allclose(found.pop(key), pinned.pop(key), **close, strict=True, err_msg=key)
    assert found == pinned


def test_every_file_is_pinned():
    given = json.dumps([pin["given"] for pin in PINS.values()])
    files = [path.relative_to(FOLDER).as_posix() for path in FOLDER.glob("*/[!.]*")]
    assert files
    assert [name for name in files if f'"{name}"' not in given] == []
