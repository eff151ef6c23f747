"""`problem.model`: a small network for `auc` and `dro`, with no Python of the user's."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import assert_same_run, cli, real_data, refused, solve

import mpi_minimax

MODEL = {"hidden": [8, 4]}


@pytest.fixture
def rings():
    """Classes by the distance from a point, which no linear score tells apart."""
    pytest.importorskip("torch")
    points = np.random.default_rng(0).normal(size=(600, 2))
    table = pd.DataFrame(points * [1, 100] + [0, 500], columns=["a", "b"])
    return table.assign(ring=np.digitize(np.hypot(*points.T), [1.0, 1.6]))


def spec_of(table, kind, **data):
    return {
        "rounds": 150,
        "problem": {"kind": kind, "model": MODEL},
        "data": {"train": table, "label": "ring", **data},
        "network": {"agents": 2},
        "algorithm": {"step": 0.02},  # the default is for more rounds
    }


@pytest.mark.parametrize("kind", ["auc", "dro"])
def test_it_learns_what_no_linear_score_can_and_predicts_with_no_factory(rings, kind):
    spec = spec_of(rings, kind, positive=0)
    result = solve(spec, overrides={"problem.model.hidden": [16]})
    assert result.final["test_auc"] > 0.95
    assert solve(spec, overrides={"problem.model": None}).final["test_auc"] < 0.65
    test = rings.iloc[result.data["test_rows"]]
    area = roc_auc_score(test["ring"] == 0, result.predict(test))
    assert area == pytest.approx(result.final["test_auc"], abs=1e-9)
    with refused("model-nonlinear"):
        _ = result.coefficients


def test_dro_takes_many_classes_in_float32(rings):
    result = solve(spec_of(rings, "dro", target="classes") | {"precision": "float32"})
    test = rings.iloc[result.data["test_rows"]]
    right = (result.predict(test) == test["ring"]).mean()
    assert right == pytest.approx(result.final["test_accuracy"]) and right > 0.6


def test_a_run_resumes_with_the_same_bits_and_the_command_predicts(rings, tmp_path):
    rings.to_csv(table := tmp_path / "rings.csv", index=False)
    spec = spec_of(table, "auc", positive=0) | {"rounds": 20}
    solve(spec, path := tmp_path / "run.h5", {"rounds": 10})
    assert_same_run(solve(spec, path, resume=True), solve(spec))
    with refused("resume-changed", "problem.model.hidden"):
        solve(spec, path, {"problem.model.hidden": [4, 8]}, resume=True)
    assert cli("predict", path, table, "-o", tmp_path / "scores.csv").returncode == 0
    written = pd.read_csv(tmp_path / "scores.csv")["score"]
    assert mpi_minimax.load(path).attributes["format_version"] == 2
    np.testing.assert_allclose(written, mpi_minimax.load(path).predict(rings))


@pytest.mark.parametrize(
    ("problem", "code", "key"),
    [
        ({"model": [64]}, "key-value", "problem.model"),
        ({"model": {"hidden": []}}, "key-value", "problem.model.hidden"),
        ({"model": {"hidden": [10**9]}}, "key-value", "problem.model.hidden"),
        ({"model": {"layers": [8]}}, "key-missing", "problem.model.hidden"),
        ({"model": MODEL, "kind": "dro", "groups": "rows"}, "key-conflict", "problem.groups"),
        ({"model": MODEL, "kind": "robust-regression"}, "key-unknown", "problem.model"),
    ],
)
def test_a_wrong_key_is_named(problem, code, key):
    with refused(code, key):
        solve({"problem": problem, "data": {"train": "digits"}, "network": {"agents": 2}})


def test_differential_privacy_is_refused():
    privacy = {"kind": "differential", "epsilon": 1, "delta": 1e-5, "columns": {"a": ["x", "y"]}}
    data = {"train": ["a.csv", "b.csv"], "label": "ill", "positive": 1}
    with refused("privacy-refused"):
        solve({"problem": {"model": MODEL}, "data": data, "privacy": privacy})


@pytest.mark.full
@pytest.mark.parametrize("kind", ["auc", "dro"])
@pytest.mark.parametrize("name", ["ijcnn1.bz2", "a9a", "ionosphere.csv"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_defaults_come_near_scikit_learn_s_network(name, kind):
    pytest.importorskip("torch")
    from sklearn.datasets import load_svmlight_file
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    path = real_data(name)
    if path.suffix == ".csv":
        table = pd.read_csv(path, header=None)
        X, y = table.iloc[:, :-1].to_numpy(float), pd.factorize(table.iloc[:, -1], sort=True)[0]
    else:
        X, y = load_svmlight_file(str(path))
        X = X.toarray()
    problem = {"kind": kind, "model": {"hidden": [64]}}
    result = solve({"problem": problem, "data": {"train": (X, y)}, "network": {"agents": 4}})
    train, test = result.data["train_rows"], result.data["test_rows"]
    peer = make_pipeline(StandardScaler(), MLPClassifier((64,), random_state=0))
    theirs = roc_auc_score(y[test], peer.fit(X[train], y[train]).predict_proba(X[test])[:, 1])
    print(f"{name}, {kind}: {result.final['test_auc']:.4f} against {theirs:.4f}")
    assert result.final["test_auc"] > theirs - 0.02
