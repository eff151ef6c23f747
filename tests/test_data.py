"""From files to agents' rows: labels, columns, splits, partitions and scalings."""

import ast

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from support import ROOT, assert_same_run, first_only, plan_of, refused, solve, write_rows

from mpi_minimax._io.rows import Rows


def spec_for(train, agents=3, **data):
    return {"rounds": 15, "data": {"train": str(train), **data}, "network": {"agents": agents}}


def data_of(train, agents=3, **data):
    return plan_of(spec_for(train, agents, **data)).data


def write_csv(path, features, labels, header=None):
    lines = [",".join([*map(str, row), str(b)]) for row, b in zip(features, labels, strict=True)]
    path.write_text("\n".join([header] * bool(header) + lines))
    return path


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.integers(60, 300),
    st.integers(1, 8),
    st.sampled_from(["iid", "sorted", "dirichlet"]),
    st.floats(0.05, 0.5),
    st.integers(0, 99),
)
def test_every_row_goes_to_exactly_one_place(rows, agents, kind, fraction, seed):
    train = np.ones((rows, 1)), np.where(np.arange(rows) < rows // 3, 1.0, -1.0)
    keys = {"train": train, "test": fraction, "partition": kind}
    keys["concentration"] = 1.0 if kind == "dirichlet" else None
    spec = {"seed": seed, "data": keys, "network": {"agents": agents}}
    data = plan_of(spec, **{"data.validation": 0.1, "algorithm.step": 0.1}).data
    sets = [data.train, *data.held_out.values()]
    assert sorted(np.concatenate([part.origins for part in sets])) == list(range(rows))
    assert abs(len(data.held_out["test"].origins) - fraction * rows) <= 0.5
    assert len(data.rows) == agents and data.rows.min() > 0
    if kind != "dirichlet":
        assert np.ptp(data.rows) <= 1
    if kind == "sorted":
        assert ((data.positives > 0) & (data.positives < data.rows)).sum() <= 1


@pytest.mark.parametrize("prepare", [False, True])
def test_a_validation_set_never_changes_the_test_set(tmp_path, prepare):
    write_rows(tmp_path / "rows")
    alone, both = (data_of(tmp_path / "rows", prepare=prepare, validation=x) for x in (0, 0.2))
    np.testing.assert_array_equal(alone.record["test_rows"], both.record["test_rows"])


def test_partitions_of_a_file_sorted_by_class(tmp_path):
    features, labels = write_rows(tmp_path / "rows", rows=4000)
    order = np.argsort(labels)
    dump_svmlight_file(features[order], labels[order], str(tmp_path / "rows"), zero_based=False)

    def spread(**keys):
        data = data_of(tmp_path / "rows", 5, **keys)
        return np.ptp(data.positives / data.rows)

    assert spread() < 0.1
    assert spread(partition="dirichlet", concentration=1000) < 0.1
    assert spread(partition="dirichlet", concentration=0.3) > 0.4
    assert spread(partition="sorted") == 1


@pytest.mark.parametrize("scale", ["none", "max-abs", "standard", "unit-rows"])
def test_scaling_is_fitted_on_training_rows_only(tmp_path, scale):
    features, labels = write_rows(tmp_path / "rows")
    features[:, 1], features[:, 2] = 0.1, 0
    data = data_of(write_csv(tmp_path / "rows.csv", features, labels), scale=scale)
    train = features[data.train.origins]
    divisors = {"max-abs": np.abs(train).max(axis=0), "standard": train.std(axis=0)}.get(scale)
    if divisors is not None:
        divisors[divisors < 1e-12] = 1
        np.testing.assert_allclose(data.record["scale_divisors"], divisors)
        features = features / divisors
    if scale == "unit-rows":
        features = features / np.linalg.norm(features, axis=1, keepdims=True)
    for part in (data.train, data.held_out["test"]):
        np.testing.assert_allclose(part.rows.matrix().toarray(), features[part.origins])
        np.testing.assert_array_equal(part.labels, labels[part.origins])


@pytest.mark.parametrize("kind", first_only(["auc", "robust-regression"]))
def test_the_same_rows_however_they_are_written(tmp_path, kind):
    features, labels = write_rows(tmp_path / "clean")
    dump_svmlight_file(features, labels > 0, str(tmp_path / "zero-based"), zero_based=True)
    dump_svmlight_file(features, 1 + (labels > 0), str(tmp_path / "one-two"), zero_based=False)
    np.savez(tmp_path / "arrays.npz", X=features, y=labels)
    words = np.where(labels > 0, "ill", np.where(features[:, 0] > 0, "well", "fine"))
    specs = [
        *(spec_for(tmp_path / name) for name in ("clean", "zero-based", "one-two", "arrays.npz")),
        spec_for(write_csv(tmp_path / "flags.csv", features, labels > 0), positive=True),
        spec_for(write_csv(tmp_path / "yes.csv", features, np.where(labels > 0, "yes", "no"))),
        spec_for(write_csv(tmp_path / "words.csv", features, words), positive="ill"),
    ]
    clean, *others = (solve(spec, None, {"problem.kind": kind}) for spec in specs)
    for other in others:
        assert_same_run(other, clean)


@pytest.mark.parametrize(
    ("train", "test", "keys", "expected"),
    [
        ("1 1:1 3:1\n-1 2:1", "1 1:5\n-1 2:6", {}, [[5, 0, 0], [0, 6, 0]]),
        ("1 1:1 3:1\n-1 2:1", "1 3:5 9:1\n-1 4:6", {}, [[0, 0, 5], [0, 0, 0]]),
        ("1 0:1 2:1\n-1 1:1", "1 1:5\n-1 2:6", {}, [[0, 5, 0], [0, 0, 6]]),
        ("1 1:1 2:1\n-1 1:1", "1 0:5\n-1 2:6", {"index_base": 0}, [[5, 0, 0], [0, 0, 6]]),
    ],
)
def test_a_test_file_gets_the_training_file_s_columns(tmp_path, train, test, keys, expected):
    (tmp_path / "train").write_text(train)
    (tmp_path / "test").write_text(test)
    data = data_of(tmp_path / "train", 1, test=str(tmp_path / "test"), **keys)
    assert data.held_out["test"].rows.matrix().toarray().tolist() == expected


def test_named_columns_are_matched_by_name(tmp_path):
    write_csv(tmp_path / "train.csv", [[1, 2], [3, 4]], [1, 0], "a,b,label")
    write_csv(tmp_path / "test.csv", [[6, 5], [8, 7]], [1, 0], "b,a,label")
    data = data_of(tmp_path / "train.csv", 1, test=str(tmp_path / "test.csv"))
    assert data.held_out["test"].rows.matrix().toarray().tolist() == [[5, 6], [7, 8]]


@pytest.mark.parametrize("names", [["0", "1", "2"], ["1", "2", "3"], ["00", "01", "02"]])
def test_per_agent_files_fix_the_agents_and_may_hold_one_class(tmp_path, names):
    for name, text in zip(names, ["1 1:1\n1 2:1", "-1 4:1", "-1 1:2\n1 1:3\n-1 2:1"], strict=True):
        (tmp_path / f"site {name}.svm").write_text(text)
    data = data_of(tmp_path / "site {agent}.svm", None, test=0)
    assert (data.rows.tolist(), data.positives.tolist()) == ([2, 1, 3], [2, 0, 1])
    assert data.train.rows.width == 4
    with refused("key-conflict", "network.agents is 2", "3 files"):
        data_of(tmp_path / "site {agent}.svm", 2, test=0)
    (tmp_path / f"site {names[1]}.svm").unlink()
    with refused("file-missing", f"for {int(names[1])}"):
        data_of(tmp_path / "site {agent}.svm", None, test=0)


TWO = "1 1:1\n-1 1:2\n"


@pytest.mark.parametrize(
    ("train", "test", "overrides", "refusal"),
    [
        ("1 1:1\n1 1:2", None, {}, ["label-classes", "(1)"]),
        (TWO + "2 1:3", None, {}, ["label-classes", "-1, 1, 2", "data.positive"]),
        (TWO, None, {"data.positive": 7}, ["label-classes", "train", "data.positive"]),
        (TWO, None, {"network.agents": 3}, ["rows-too-few", "2 training rows", "3 agents"]),
        (TWO, None, {"algorithm.batch": 3}, ["batch-too-large", "agent 0", "2 rows"]),
        (TWO * 2, None, {"data.test": 0.01}, ["rows-too-few", "data.test"]),
        ("1\n-1", None, {}, ["features-missing"]),
        ("1 2000000000:1\n-1 1:1\n" * 500, None, {"network.agents": 1000}, ["memory-limit"]),
        (TWO, "1 1:1\n1 1:2", {}, ["label-classes", "data.test"]),
        (TWO, "1 1:1\n0 1:2", {}, ["label-unknown", "label 0", "-1, 1"]),
        (TWO, "1 0:1\n-1 1:2", {}, ["index-base", "data.index_base: 0"]),
        (TWO, None, {"data.train": "a9b"}, ["file-missing", "a9a?"]),
        (TWO, None, {"data.train": "shards/*.csv"}, ["file-missing", "shards/*.csv"]),
    ],
    ids=range(13),
)
def test_unusable_data_is_refused(tmp_path, train, test, overrides, refusal):
    (tmp_path / "train").write_text(train)
    (tmp_path / "test").write_text(test or "")
    spec = spec_for(tmp_path / "train", 1, test=str(tmp_path / "test") if test else 0)
    with refused(*refusal):
        plan_of(spec, **overrides)


def test_rows_are_taken_and_built_alike_across_blocks():
    random = np.random.default_rng(0)
    dense = random.normal(size=(5000, 60)) * (random.random((5000, 1)) < random.random((5000, 60)))
    chosen = random.integers(5000, size=4000)
    rows = Rows.from_columns(list(dense.T))
    np.testing.assert_array_equal(rows.take(chosen).matrix().toarray(), dense[chosen])
    assert len(rows.take(chosen[:0])) == 0


@pytest.mark.parametrize(
    ("labels", "positive", "signs"),
    [
        (["d\xe9c\xe8s", "de\u0301ce\u0300s", "Vivant"], None, [1, 1, -1]),
        (["d\xe9c\xe8s", "de\u0301ce\u0300s", "vivant"], "d\xe9c\xe8s", [1, 1, -1]),
        (["\uff39\uff45\uff53", "yes", "no"], None, [1, 1, -1]),
        # Full-width letters sort last, and these needed no folding of their form.
        (["\uff41", "b"], None, [1, -1]),
        (["\uff41", "b", "B"], None, [1, -1, -1]),
    ],
)
def test_labels_in_two_unicode_forms_are_one_class(labels, positive, signs):
    rows = np.arange(len(labels), dtype=float)[:, None]
    for prepare in (False, True):
        keys = {"train": (rows, labels), "test": 0, "positive": positive, "prepare": prepare}
        data = plan_of({"data": keys, "network": {"agents": 1}}).data
        assert data.train.labels.tolist() == signs


def test_only_the_gate_talks_to_other_ranks():
    """Elsewhere a `World` is only ever handed on, to make a gate."""
    for path in (ROOT / "mpi_minimax/_data").glob("**/*.py"):
        if path.name == "gate.py":
            continue
        tree = ast.parse(path.read_text())
        handed_on = {
            argument
            for call in ast.walk(tree)
            if isinstance(call, ast.Call) and ast.unparse(call.func) in ("Gate", "open_data")
            for argument in call.args
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and "_parallel" in (node.module or ""):
                assert [name.name for name in node.names] == ["World"], path
            if isinstance(node, ast.Name | ast.Call) and ast.unparse(node) in ("world", "World()"):
                assert node in handed_on, (path, node.lineno)
            if isinstance(node, ast.Attribute):
                assert node.attr not in ("world", "_world", "_admit"), (path, node.lineno)
