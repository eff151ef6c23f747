import h5py
import numpy as np
import pandas
import pytest
from sklearn.metrics import roc_auc_score
from studies import GAME, altered_copy, invoke, labelled_rows, refusal, swept, write_libsvm
from support import solve

from mpi_minimax import load
from mpi_minimax._problems.held_out import Ranking, auc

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
        taken = "Note: the labels are taken from column 'kind'.\n"
        model = "Note: the model's label: column 'kind'; the positive class is 'fraud'.\n"
        assert outcome.stderr == (taken + model + judged if "kind" in columns else model)


@pytest.mark.parametrize(("label", "remark"), [(0, "has the label 0"), (1, "one class only")])
def test_rows_with_dummy_labels_are_scored_but_not_judged(tmp_path, label, remark):
    new = write_libsvm(tmp_path / "new.svm", NEW_ROWS, [label] * 50)
    outcome = invoke("predict", trained(tmp_path), new)
    assert len(scores_in(outcome.stdout)) == 50
    assert remark in outcome.stderr


def test_real_targets_give_the_mean_squared_error(tmp_path):
    train = write_libsvm(tmp_path / "real.svm", ROWS, ROWS.sum(axis=1))
    result = trained(tmp_path, train, {"problem": {"kind": "robust-regression"}})
    error = np.mean((ROWS @ weights(result) - ROWS.sum(axis=1)) ** 2)
    assert invoke("predict", result, train).stderr == f"mse {error:.6g} on 300 rows\n"


def test_runs_with_no_linear_model_are_refused(tmp_path):
    game = swept(tmp_path / "game", GAME, {"seed": [0]}) / "seed=0.h5"
    assert "solves a quadratic problem" in refusal("predict", game, "digits")
    with h5py.File(game, "r+") as file:
        file.attrs["spec"] = "problem: {kind: custom, factory: 'absent.py:make'}"
    assert "solves a custom problem" in refusal("predict", game, "digits")
    diverged = trained(tmp_path, sections={"algorithm": {"step": 1000}})
    assert "diverged" in refusal("predict", diverged, tmp_path / "train.svm")


def test_bad_rows_and_outputs_are_refused(tmp_path):
    result, new = trained(tmp_path), write_libsvm(tmp_path / "new.svm", NEW_ROWS, NEW_LABELS)
    np.savetxt(tmp_path / "narrow.csv", NEW_ROWS[:, :2], delimiter=",")
    assert "narrow.csv" in refusal("predict", result, tmp_path / "narrow.csv")
    assert "absent.svm" in refusal("predict", result, tmp_path / "absent.svm")
    for output in (result, new, tmp_path / "train.svm"):
        before = output.read_bytes()
        assert "Choose another" in refusal("predict", result, new, "-o", output)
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
    ("others", "options", "remark"),
    [
        ({"seen": -NEW_LABELS}, [], "give it to --label: 'seen'."),
        ({"ill": NEW_LABELS, "id": range(50)}, [], "give it to --label: 'ill', 'id'."),
        ({"class": NEW_LABELS, "target": 1}, [], "give it to --label: 'class', 'target'."),
        ({"label": ""}, [], "column 'label' holds no labels"),
        ({"id": range(50), "Label": NEW_LABELS}, [], "taken from column 'Label'"),
        ({"sick": NEW_LABELS, "label": 1}, ["--label", "sick"], "taken from column 'sick'"),
        ({"sick": NEW_LABELS, "id": range(50)}, ["--label", "-2"], "taken from column 'sick'"),
        ({"header": False, "sick": NEW_LABELS}, [], "taken from column 6"),
    ],
)
def test_a_column_is_the_label_only_if_that_is_clear(named, tmp_path, others, options, remark):
    new = write_table(tmp_path / "new.csv", NEW_ROWS, **others)
    outcome = invoke("predict", named, new, *options)
    scores = scores_in(outcome.stdout)
    np.testing.assert_allclose(scores, NEW_ROWS @ weights(named))
    note, _, *quality = outcome.stderr.splitlines()
    assert remark in note
    judged = f"auc {roc_auc_score(NEW_LABELS, scores):.6f} on 50 rows"
    assert quality == ([judged] if "taken from" in remark else [])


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
    assert "Did you mean sick" in refusal("predict", named, new, "--label", "sik")
    assert "is a feature" in refusal("predict", named, new, "--label", "a")
    assert "Leave out --label" in refusal("predict", named, "digits", "--label", "a")
    assert "Name it with --label" in refusal("predict", nameless, new)
    assert "auc" in invoke("predict", nameless, new, "--label", "sick").stderr
    np.savez(tmp_path / "new.npz", X=NEW_ROWS, y=NEW_LABELS)
    assert "--label must name" in refusal("predict", named, tmp_path / "new.npz", "--label", "z")


def test_dropped_features_and_an_unstable_run_are_noted(nameless, tmp_path):
    def blow_up(file):
        file["metrics/stationarity"][-1] = 1e9

    (tmp_path / "wide.svm").write_text("1:1 5:1\n1:1 6:1 7:1\n2:1 6:0\n")
    unstable = altered_copy(nameless.parent, tmp_path / "runs", "*.h5", blow_up) / nameless.name
    notes = invoke("predict", unstable, tmp_path / "wide.svm").stderr
    assert "past feature 5, so later features are dropped from 1 of the 3 rows" in notes
    assert "is unstable" in notes


def test_mending_a_ranking_gives_the_bits_of_sorting_afresh():
    random = np.random.default_rng(0)
    labels = np.where(random.random(300) < 0.3, 1.0, -1.0)
    jumps = random.normal(size=(400, 300)) * np.where(np.arange(400) % 90, 0.003, 1)[:, None]
    scores = jumps.cumsum(axis=0).round(2)  # with many ties
    scores[20], scores[40, 3], scores[60, :9], scores[61, :9] = 0, np.nan, -np.inf, np.inf
    ranking = Ranking(labels)
    found = np.concatenate([ranking(block) for block in np.array_split(scores, 23)])
    np.testing.assert_array_equal(found, auc(scores, labels))
    assert found[399] == pytest.approx(roc_auc_score(labels, scores[399]))
