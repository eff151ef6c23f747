"""From files to agents' rows: labels, columns, splits, partitions and scalings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from support import assert_same_run, first_only, plan_of, solve, write_rows

from mpi_minimax import InputError
from mpi_minimax._data.labels import LabelRule
from mpi_minimax._data.spec import DataSpec
from mpi_minimax._data.split import partition, split
from mpi_minimax._io.rows import Rows


def spec_for(train, agents=3, **data):
    return {"rounds": 15, "data": {"train": str(train), **data}, "network": {"agents": agents}}


def data_of(train, agents=3, **data):
    return plan_of(spec_for(train, agents, **data)).problem.setting.data


def write_csv(path, features, labels, header=None):
    lines = [",".join([*map(str, row), str(b)]) for row, b in zip(features, labels, strict=True)]
    path.write_text("\n".join([header] * bool(header) + lines))
    return path


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.integers(60, 300),
    st.integers(1, 8),
    st.sampled_from(["iid", "sorted", "dirichlet"]),
    st.floats(0, 0.5),
    st.integers(0, 99),
)
def test_every_row_goes_to_exactly_one_place(rows, agents, kind, fraction, seed):
    labels = np.where(np.arange(rows) < rows // 3, 1.0, -1.0)
    sets = split(rows, {"test": fraction, "validation": 0.1}, np.random.RandomState(seed))
    assert sorted(np.concatenate(list(sets.values()))) == list(range(rows))
    assert abs(len(sets["test"]) - fraction * rows) <= 0.5
    alone = split(rows, {"test": fraction}, np.random.RandomState(seed))
    np.testing.assert_array_equal(alone["test"], sets["test"])

    spec = DataSpec(train="x", partition=kind, concentration=1.0 if kind == "dirichlet" else None)
    train = labels[sets["train"]]
    owners = partition(train, agents, spec, np.random.RandomState(seed))
    counts = np.bincount(owners)
    assert len(counts) == agents and counts.min() > 0
    if kind != "dirichlet":
        assert np.ptp(counts) <= 1
    if kind == "sorted":
        assert sum(len(set(train[owners == agent])) == 2 for agent in range(agents)) <= 1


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
    clean, *others = (
        solve(spec, tmp_path / f"{i}.h5", {"problem.kind": kind}) for i, spec in enumerate(specs)
    )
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
    with pytest.raises(InputError, match=r"network\.agents is 2, but 3 files"):
        data_of(tmp_path / "site {agent}.svm", 2, test=0)
    (tmp_path / f"site {names[1]}.svm").unlink()
    with pytest.raises(InputError, match=f"is missing for {int(names[1])}"):
        data_of(tmp_path / "site {agent}.svm", None, test=0)


TWO = "1 1:1\n-1 1:2\n"


@pytest.mark.parametrize(
    ("train", "test", "overrides", "message"),
    [
        ("1 1:1\n1 1:2", None, {}, "one class only"),
        (TWO + "2 1:3", None, {}, r"more than two classes \(-1, 1, 2\).*data.positive"),
        (TWO, None, {"data.positive": 7}, "no row is positive. Check data.positive"),
        (TWO, None, {"network.agents": 3}, "2 training rows for 3 agents"),
        (TWO, None, {"algorithm.batch": 3}, "batch is 3, but agent 0 has only 2 rows"),
        (TWO * 2, None, {"data.test": 0.01}, "test set .* has no rows"),
        ("1\n-1", None, {}, "no features"),
        ("1 2000000000:1\n-1 1:1\n" * 500, None, {"network.agents": 1000}, "of memory"),
        (TWO, "1 1:1\n1 1:2", {}, "test set .* one class only"),
        (TWO, "1 1:1\n0 1:2", {}, "has the label 0, but the training labels are -1, 1"),
        (TWO, "1 0:1\n-1 1:2", {}, "data.index_base: 0"),
        (TWO, None, {"data.train": "a9b"}, "Did you mean a9a"),
        (TWO, None, {"data.train": "shards/*.csv"}, "no file matches"),
    ],
    ids=range(13),
)
def test_unusable_data_is_refused(tmp_path, train, test, overrides, message):
    (tmp_path / "train").write_text(train)
    (tmp_path / "test").write_text(test or "")
    spec = spec_for(tmp_path / "train", 1, test=str(tmp_path / "test") if test else 0)
    with pytest.raises(InputError, match=message):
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
    for prepared in (False, True):
        rule = LabelRule.settle("t", {"t": labels}, positive, True, prepared)
        assert rule.encode("t", np.array(labels)).tolist() == signs
