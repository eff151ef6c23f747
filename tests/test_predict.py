import h5py
import numpy as np
import pandas
import pytest
from sklearn.metrics import roc_auc_score
from studies import GAME, altered_copy, assert_refused, invoke, labelled_rows, notes, write_libsvm
from support import Notes, codes_in, refused, solve

from mpi_minimax import load

ROWS, LABELS = labelled_rows(300)
NEW_ROWS, NEW_LABELS = labelled_rows(50, seed=1)


def trained(folder, train=None, sections=None, **data):
    train = train or write_libsvm(folder / "train.svm", ROWS, LABELS)
    base = {
        "rounds": 30,
        "data": {"train": str(train), "test": 0, **data},
        "network": {"agents": 3},
    }
    return solve(base | (sections or {}), folder / "run.h5").path


def weights(result):
    return load(result).solution.x[:5]


def scores_in(text):
    header, *lines = text.splitlines()
    assert header == "score"
    return np.array(lines, dtype=float)


@pytest.mark.parametrize(
    ("scale", "divisors"),
    [
        ("none", 1),
        ("max-abs", np.abs(ROWS).max(axis=0)),
        ("standard", ROWS.std(axis=0)),
        ("unit-rows", np.linalg.norm(NEW_ROWS, axis=1, keepdims=True)),
    ],
)
def test_scores_use_the_stored_scaling_and_give_the_auc(tmp_path, scale, divisors):
    new = write_libsvm(tmp_path / "new.svm", NEW_ROWS, NEW_LABELS)
    result = trained(tmp_path, scale=scale, test=str(new))
    (tmp_path / "train.svm").unlink()
    said = invoke("predict", result, new, "-o", tmp_path / "scores.csv").stdout
    scores = scores_in((tmp_path / "scores.csv").read_text())
    np.testing.assert_allclose(scores, NEW_ROWS / divisors @ weights(result))
    assert said == f"auc {roc_auc_score(NEW_LABELS, scores):.6f} on 50 rows\n"
    assert f"{load(result).final['test_auc']:.6f}" in said


def test_named_columns_may_come_in_any_order_with_or_without_labels(tmp_path):
    def table(rows, labels):
        frame = pandas.DataFrame(rows, columns=list("abcde"))
        return frame.assign(kind=np.where(labels > 0, "fraud", "sound"))

    table(ROWS, LABELS).to_csv(tmp_path / "train.csv", index=False)
    result = trained(tmp_path, tmp_path / "train.csv", label="kind", positive="fraud")
    for columns in (["kind", *"edcba"], list("edcba")):
        table(NEW_ROWS, NEW_LABELS)[columns].to_csv(tmp_path / "new.csv", index=False)
        outcome = invoke("predict", result, tmp_path / "new.csv")
        scores = scores_in(outcome.stdout)
        np.testing.assert_allclose(scores, NEW_ROWS @ weights(result))
        judged = f"auc {roc_auc_score(NEW_LABELS, scores):.6f} on 50 rows\n"
        assert notes(outcome, "label-meaning", "'kind'", "'fraud'")
        has_labels = "kind" in columns
        assert codes_in(outcome.stderr) == ["label-column"] * has_labels + ["label-meaning"]
        assert bool(notes(outcome, "label-column", "'kind'")) == has_labels
        assert outcome.stderr.endswith(judged) == has_labels


@pytest.mark.parametrize(("label", "named"), [(0, "label 0"), (1, "one class")])
def test_rows_with_dummy_labels_are_scored_but_not_judged(nameless, tmp_path, label, named):
    new = write_libsvm(tmp_path / "new.svm", NEW_ROWS, [label] * 50)
    outcome = invoke("predict", nameless, new)
    assert len(scores_in(outcome.stdout)) == 50
    assert notes(outcome, "scores-unjudged", "new.svm", named)


def test_from_python_nothing_is_said_of_labels(named, tmp_path):
    with Notes() as said:
        for others in ({"sick": NEW_LABELS}, {"sick": 0}, {"seen": 1}):
            load(named).predict(write_table(tmp_path / "new.csv", NEW_ROWS, **others))
    assert said.codes == []


def test_real_targets_give_the_mean_squared_error(tmp_path):
    train = write_libsvm(tmp_path / "real.svm", ROWS, ROWS.sum(axis=1))
    result = trained(tmp_path, train, {"problem": {"kind": "robust-regression"}})
    error = np.mean((ROWS @ weights(result) - ROWS.sum(axis=1)) ** 2)
    assert invoke("predict", result, train).stderr == f"mse {error:.6g} on 300 rows\n"


def test_runs_with_no_linear_model_are_refused(tmp_path):
    game = solve(GAME, tmp_path / "game.h5").path
    assert_refused(["predict", game, "digits"], "model-missing", "quadratic")
    with h5py.File(game, "r+") as file:
        file.attrs["spec"] = "problem: {kind: custom, factory: 'absent.py:make'}"
    assert_refused(["predict", game, "digits"], "model-missing", "custom")
    diverged = trained(tmp_path, sections={"algorithm": {"step": 1000}})
    assert_refused(["predict", diverged, tmp_path / "train.svm"], "model-missing", "diverged")


def test_a_built_in_problem_takes_no_factory_and_unit_rows_have_no_coefficients(tmp_path):
    result = load(trained(tmp_path, scale="unit-rows"))
    with refused("option-conflict", "factory="):
        result.predict(NEW_ROWS, factory=print)
    with refused("model-nonlinear", "run.h5"):
        _ = result.coefficients


def test_bad_rows_and_outputs_are_refused(tmp_path):
    result, new = trained(tmp_path), write_libsvm(tmp_path / "new.svm", NEW_ROWS, NEW_LABELS)
    np.savetxt(tmp_path / "narrow.csv", NEW_ROWS[:, :2], delimiter=",")
    assert_refused(["predict", result, tmp_path / "narrow.csv"], "column-count", "narrow.csv")
    assert_refused(["predict", result, tmp_path / "absent.svm"], "file-missing", "absent.svm")
    for output in (result, new, tmp_path / "train.svm"):
        before = output.read_bytes()
        code = "option-value" if output == result else "output-exists"
        assert_refused(["predict", result, new, "-o", output], code, output.suffix, "-o")
        assert output.read_bytes() == before


def write_table(path, rows, header=True, **others):
    frame = pandas.DataFrame(rows, columns=list("abcde")).assign(**others)
    frame.to_csv(path, index=False, header=header)
    return path


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    return trained(folder, write_table(folder / "train.csv", ROWS, sick=LABELS))


@pytest.fixture(scope="module")
def nameless(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("nameless"))


@pytest.mark.parametrize(
    ("others", "options", "columns", "taken"),
    [
        ({"seen": -NEW_LABELS}, [], ["--label", "'seen'"], False),
        ({"ill": NEW_LABELS, "id": range(50)}, [], ["--label", "'ill'", "'id'"], False),
        ({"class": NEW_LABELS, "target": 1}, [], ["--label", "'class'", "'target'"], False),
        ({"label": ""}, [], ["'label'"], False),
        ({"id": range(50), "Label": NEW_LABELS}, [], ["'Label'"], True),
        ({"sick": NEW_LABELS, "label": 1}, ["--label", "sick"], ["'sick'"], True),
        ({"sick": NEW_LABELS, "id": range(50)}, ["--label", "-2"], ["'sick'"], True),
        ({"header": False, "sick": NEW_LABELS}, [], ["column 6"], True),
    ],
)
def test_a_column_is_the_label_only_if_clearly_so(named, tmp_path, others, options, columns, taken):
    new = write_table(tmp_path / "new.csv", NEW_ROWS, **others)
    outcome = invoke("predict", named, new, *options)
    scores = scores_in(outcome.stdout)
    np.testing.assert_allclose(scores, NEW_ROWS @ weights(named))
    assert notes(outcome, "label-column", *columns)
    judged = f"auc {roc_auc_score(NEW_LABELS, scores):.6f} on 50 rows"
    assert outcome.stderr.splitlines()[2:] == ([judged] if taken else [])


def test_the_training_file_s_label_column_is_recognised_by_its_name(tmp_path):
    random = np.random.default_rng(0)
    table = pandas.DataFrame(random.normal(size=(80, 2)), columns=["a", "b"])
    table["sick?"] = (table["a"] + random.normal(size=80) > 0).astype(int)
    table.to_csv(tmp_path / "train.csv", index=False)
    table.assign(id=range(80))[["sick?", "b", "id", "a"]].to_csv(tmp_path / "new.csv", index=False)
    spec = {"rounds": 50, "data": {"train": str(tmp_path / "train.csv")}, "network": {"agents": 2}}
    result = solve(spec, tmp_path / "run.h5")
    expected = roc_auc_score(table["sick?"], table[["a", "b"]] @ result.solution.x[:2])
    said = invoke("predict", result.path, tmp_path / "new.csv", "-o", tmp_path / "scores.csv")
    assert f"auc {expected:.6f}" in said.output


def test_a_label_that_cannot_be_found_is_refused(named, nameless, tmp_path):
    new = write_table(tmp_path / "new.csv", NEW_ROWS, sick=NEW_LABELS)
    assert_refused(["predict", named, new, "--label", "sik"], "column-missing", "sik", "sick")
    assert_refused(["predict", named, new, "--label", "a"], "option-value", "--label", "'a'")
    assert_refused(["predict", named, "digits", "--label", "a"], "option-conflict", "--label")
    assert_refused(["predict", nameless, new], "column-ambiguous", "--label")
    assert "auc" in invoke("predict", nameless, new, "--label", "sick").stderr
    np.savez(tmp_path / "new.npz", X=NEW_ROWS, y=NEW_LABELS)
    arguments = "predict", named, tmp_path / "new.npz", "--label", "z"
    assert_refused(arguments, "column-missing", "z", "--label")


def test_dropped_features_and_an_unstable_run_are_noted(nameless, tmp_path):
    def blow_up(file):
        file["metrics/stationarity"][-1] = 1e9

    (tmp_path / "wide.svm").write_text("1:1 5:1\n1:1 6:1 7:1\n2:1 6:0\n")
    unstable = altered_copy(nameless.parent, tmp_path / "runs", "*.h5", blow_up) / nameless.name
    done = invoke("predict", unstable, tmp_path / "wide.svm")
    assert notes(done, "features-dropped", "feature 5", "1 of the 3 rows")
    assert notes(done, "run-unstable")
