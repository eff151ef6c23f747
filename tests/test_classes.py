"""Ordinary data: many classes, images, Datasets, and the form in which a loss gets targets."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest
from modules import adapter, blobs, cross_entropy, nn, spec_of
from sklearn.metrics import roc_auc_score
from support import Notes, assert_same_run, cli, iterates, parse, plan_of, refused, solve

from mpi_minimax._run.resolve import resolve

torch = pytest.importorskip("torch")
F = nn.functional
ROWS, CLASSES = blobs()
WORDS = np.array(["high", "low", "mid"])
TWO = {"train": blobs(classes=2)}
SOFTMAX = """
import numpy as np
import mpi_minimax

def make(agent):
    rows, wanted = agent.features.toarray(), np.eye(len(agent.classes))[agent.labels.astype(int)]

    def score(x, features):
        return features @ x.reshape(rows.shape[1], -1)

    def gradient(x, y, batch):
        chances = np.exp(score(x, rows[batch]))
        errors = chances / chances.sum(axis=1, keepdims=True) - wanted[batch]
        return (rows[batch].T @ errors).ravel() / len(batch), y

    x0 = np.zeros(rows.shape[1] * len(agent.classes))
    return mpi_minimax.LocalProblem(x0=x0, y0=[], gradient=gradient, score=score)
"""


@pytest.fixture
def softmax(tmp_path):
    """A factory that needs no PyTorch."""
    (tmp_path / "softmax.py").write_text(SOFTMAX)
    return f"{tmp_path}/softmax.py:make"


def table(labels, rows=ROWS):
    return pd.DataFrame(rows, columns=list("abcd")).assign(label=labels)


def classes_of(train, **keys):
    return {"train": train, "target": "classes", **keys}


def three():
    return nn.Linear(4, 3)


def one():
    return nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))


def test_classes_are_numbered_in_sorted_order_and_predicted_by_name(tmp_path, softmax):
    table(WORDS[CLASSES]).to_csv(path := tmp_path / "rows.csv", index=False)
    result = solve(spec_of(softmax, classes_of(str(path)), 30), tmp_path / "run.h5")
    numbers = solve(spec_of(softmax, classes_of((ROWS, np.array([-1, 2, 10])[CLASSES])), 30))
    assert_same_run(result, numbers)
    assert (result.data["classes"], numbers.data["classes"].tolist()) == (list(WORDS), [-1, 2, 10])
    assert result.attributes["format_version"] == 2

    logits = ROWS @ result.solution.x.reshape(4, 3)
    right = logits.argmax(axis=1) == CLASSES
    train, test = result.data["train_rows"], result.data["test_rows"]
    assert result.final["test_accuracy"] == pytest.approx(right[test].mean())
    assert result.final["train_accuracy"] == pytest.approx(right[train].mean())
    assert right.mean() > 0.85
    assert result.predict(ROWS, factory=softmax).tolist() == WORDS[logits.argmax(axis=1)].tolist()
    assert set(numbers.predict(ROWS, factory=softmax).tolist()) == {-1, 2, 10}

    done = cli("predict", tmp_path / "run.h5", path, "--factory", softmax)
    found = pd.read_csv(io.StringIO(done.stdout))
    assert list(found) == ["class", "probability_high", "probability_low", "probability_mid"]
    np.testing.assert_allclose(found.iloc[:, 1:], torch.tensor(logits).softmax(1), atol=1e-9)
    assert f"accuracy {right.mean():.6f}" in done.stderr
    pd.testing.assert_frame_equal(result.predict_table(path, factory=softmax), found)


def test_the_split_is_stratified_and_dirichlet_shares_every_class(softmax):
    rows, classes = blobs(600, 4)
    classes[0] = 4  # a single row, which must stay to train on
    data = classes_of((rows, classes), validation=0.1, partition="dirichlet", concentration=0.3)
    result = solve(spec_of(softmax, data, agents=4))
    sets = {name: result.data[f"{name}_rows"] for name in ("train", "test", "validation")}
    assert sorted(np.concatenate(list(sets.values()))) == list(range(600))
    assert 0 in sets["train"]
    for name, share in (("test", 0.2), ("validation", 0.1)):
        counts = np.bincount(classes[sets[name]], minlength=5)
        np.testing.assert_allclose(counts, share * np.bincount(classes), atol=1)

    own = np.split(sets["train"], np.cumsum(result.data["rows"])[:-1])
    counts = np.array([np.bincount(classes[x], minlength=5)[:4] for x in own])
    assert (counts.max(axis=0) > 0.4 * counts.sum(axis=0)).all()
    right = (rows @ result.solution.x.reshape(4, 5)).argmax(axis=1) == classes
    recalls = [right[sets["test"]][classes[sets["test"]] == c].mean() for c in range(4)]
    expected = {
        "accuracy": [right[x].mean() for x in own],
        "test_accuracy": counts @ recalls / counts.sum(axis=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(result.by_agent[f"agent_{name}"].iloc[-1], values)
        assert result.final[f"worst_{name}"] == pytest.approx(min(values))


def test_sites_agree_on_classes_that_some_lack_and_judge_their_own_rows(softmax):
    sites = {"north": table(WORDS[CLASSES])[CLASSES > 0], "south": table(WORDS[CLASSES])[:70]}
    result = solve(spec_of(softmax, classes_of(sites)))
    assert result.data["classes"] == list(WORDS)
    tests = np.split(result.data["test_rows"], [round(0.2 * len(sites["north"]))])
    for (name, site), test in zip(sites.items(), tests, strict=True):
        right = result.predict(site, factory=softmax) == site["label"].to_numpy()
        assert result.by_agent["agent_test_accuracy"][name].iloc[-1] == right[test].mean()


def test_faults_in_classes_are_named(softmax):
    with refused("pairing-refused", "data.target", "auc"):
        plan_of(spec_of(softmax, classes_of(table(CLASSES))) | {"problem": {"kind": "auc"}})
    with refused("key-conflict", "data.positive"):
        plan_of(spec_of(softmax, classes_of(table(CLASSES), positive=1)))
    with refused("label-classes"):
        plan_of(spec_of(softmax, classes_of(table("same"))))
    with refused("label-unknown", "'other'"):
        plan_of(spec_of(softmax, classes_of(table(WORDS[CLASSES]), test=table("other"))))
    with refused("label-classes", "data.target: classes"):
        plan_of(spec_of(softmax, {"train": table(WORDS[CLASSES])}))
    with refused("key-conflict", "data.target: classes"):
        plan_of(spec_of(softmax, {"train": table(CLASSES), "partition": "dirichlet"}))
    with refused("target-mismatch", 3, 4):
        make = lambda agent: adapter.dro(agent, lambda: nn.Linear(4, 4))  # noqa: E731
        plan_of(spec_of(make, classes_of(table(CLASSES))))
    with Notes() as notes:
        plan_of(spec_of(softmax, classes_of(table(np.array(["cat", "Cat", "dog"])[CLASSES]))))
    assert notes.naming("label-doubtful", "'Cat'", "'cat'")


def test_preparing_leaves_classes_as_they_are():
    seen, gappy = set(), table(CLASSES)
    gappy.iloc[3, 0] = np.nan

    def loss(outputs, targets):
        seen.update(targets.tolist())
        return cross_entropy(outputs, targets.long())

    def make(agent):
        return adapter.dro(agent, three, loss)

    result = solve(spec_of(make, classes_of(gappy), 20))
    assert seen == {0, 1, 2} and result.final["test_accuracy"] > 0.8
    right = result.predict(gappy, factory=make) == CLASSES
    assert right[result.data["test_rows"]].mean() == result.final["test_accuracy"]
    with refused("target-mismatch", "data.target: classes"):
        plan_of(spec_of(make, {"train": gappy}))


@pytest.mark.parametrize("name", ["images.npz", "images.h5", None])
def test_images_keep_their_shape(tmp_path, name):
    images = np.hstack([ROWS, -ROWS, ROWS]).reshape(-1, 2, 3, 2)
    source = str(tmp_path / name) if name else (images, CLASSES)
    if name == "images.npz":
        np.savez(source, X=images, y=CLASSES[:, None])
    elif name:
        with h5py.File(source, "w") as file:
            file["images"], file["labels"] = images, CLASSES

    def network():
        return nn.Sequential(nn.Conv2d(2, 3, (3, 2)), nn.Flatten())

    def make(agent):
        assert agent.shape == (2, 3, 2)
        return adapter.dro(agent, network)

    result = solve(spec_of(make, classes_of(source)))
    expected = adapter.load(network, result)(torch.tensor(images).float()).argmax(1).tolist()
    assert result.predict(source, factory=make).tolist() == expected
    assert result.predict(torch.tensor(images), factory=make).tolist() == expected
    with refused("array-shape", (3, 2, 2), (2, 3, 2)):
        result.predict(images.swapaxes(1, 2), factory=make)


class Items(torch.utils.data.Dataset):
    def __init__(self, rows, labels):
        self.rows, self.labels, self.reads = rows, labels, 0

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, at):
        self.reads += 1
        return self.rows[at], int(self.labels[at])


def test_a_dataset_gives_the_run_of_its_arrays_and_is_read_by_the_batch():
    def spec(form):
        def make(agent):
            data = form(ROWS[agent.index : 80 : 2], CLASSES[agent.index : 80 : 2])
            test = form(ROWS[80 + agent.index :: 2], CLASSES[80 + agent.index :: 2])
            return adapter.dro(agent, three, cross_entropy, data=data, test=test)

        return spec_of(make)

    result = solve(spec(Items))
    assert_same_run(result, solve(spec(lambda *pair: pair)))
    outputs = adapter.load(three, result)(torch.tensor(ROWS[80:]).float())
    right = outputs.argmax(1).numpy() == CLASSES[80:]
    assert result.final["test_accuracy"] == pytest.approx(right.mean())
    assert result.by_agent["agent_test_accuracy"][1].iloc[-1] == right[1::2].mean()
    loss = cross_entropy(outputs, torch.tensor(CLASSES[80:])).item()
    assert result.final["test_loss"] == pytest.approx(loss)

    large = Items(*blobs(100_000))
    make = lambda agent: adapter.problem(agent, three, cross_entropy, data=large)  # noqa: E731
    resolve(parse(spec_of(make)))
    assert large.reads < 1000


def test_test_rows_of_two_classes_give_an_auc():
    rows, labels = blobs(classes=2)

    def make(agent):
        data, test = (
            Items(rows[:80], labels[:80]),
            (rows[80:][agent.index :: 2], labels[80:][agent.index :: 2]),
        )
        return adapter.auc(agent, one, data=data, test=test, positive_share=0.6)

    result = solve(spec_of(make))
    scores = adapter.load(one, result)(torch.tensor(rows[80:]).float()).detach()
    assert result.final["test_auc"] == pytest.approx(roc_auc_score(labels[80:], scores))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"data": torch.utils.data.DataLoader(Items(ROWS, CLASSES))}, "DataLoader"),
        ({"data": [({"a": 1}, 0)] * 3}, "dict"),
        ({"data": (ROWS, WORDS[CLASSES])}, "targets of data="),
        ({"test": (ROWS, CLASSES)}, "data.test"),
        ({"measures": {"loss": cross_entropy}}, "'loss'"),
    ],
)
def test_faults_in_an_agents_own_rows_are_named(keys, named):
    with refused("code-invalid", named):
        plan_of(
            spec_of(lambda agent: adapter.dro(agent, three, **keys), classes_of(table(CLASSES)))
        )


def squashed():
    return nn.Sequential(one(), nn.Sigmoid())


@pytest.mark.parametrize(
    ("module", "loss"),
    [
        (one, F.binary_cross_entropy_with_logits),
        (lambda: nn.Linear(4, 1), nn.BCEWithLogitsLoss()),
        (squashed, F.binary_cross_entropy),
        (squashed, lambda outputs, targets: F.binary_cross_entropy(outputs, (targets > 0).float())),
        (lambda: nn.Linear(4, 1), F.soft_margin_loss),
    ],
)
def test_each_form_of_the_logistic_loss_gets_the_targets_that_it_expects(module, loss):
    data = TWO | {"partition": "sorted"}  # so one agent has one class
    expected = solve(spec_of(lambda agent: adapter.dro(agent, one), data, agents=3))
    found = solve(spec_of(lambda agent: adapter.dro(agent, module, loss), data, agents=3))
    np.testing.assert_allclose(iterates(found), iterates(expected), atol=1e-5)
    for name in ("worst_loss", "worst_accuracy", "test_auc"):
        assert found.final[name] == pytest.approx(expected.final[name], abs=1e-5)


def test_cross_entropy_takes_whole_labels_and_two_classes():
    def cast(outputs, targets):
        return cross_entropy(outputs, targets.long())

    runs = [
        solve(
            spec_of(lambda agent, x=loss: adapter.dro(agent, three, x), {"train": table(CLASSES)})
        )
        for loss in (cross_entropy, cast)
    ]
    assert_same_run(*runs)
    assert runs[0].final["test_accuracy"] > 0.7
    make = lambda agent: adapter.dro(agent, lambda: nn.Linear(4, 2), cross_entropy)  # noqa: E731
    final = solve(spec_of(make, TWO | {"partition": "sorted"}, 20, agents=3)).final
    assert min(final["test_auc"], final["test_accuracy"], final["worst_accuracy"]) > 0.8


def test_one_score_serves_two_classes_and_a_module_with_none_is_told_of():
    rows, labels = blobs(classes=2)
    result = solve(spec_of(lambda agent: adapter.dro(agent, one), classes_of((rows, labels))))
    scores = adapter.load(one, result)(torch.tensor(rows).float()).detach().numpy()
    test = result.data["test_rows"]
    assert result.final["test_accuracy"] == ((scores > 0) == labels)[test].mean()
    loss = np.logaddexp(0, (1 - 2 * labels) * scores)[test].mean()
    assert result.final["test_loss"] == pytest.approx(loss, rel=1e-5)

    def autoencoder(agent):
        return adapter.problem(agent, lambda: nn.Linear(4, 4), lambda m, x, _: F.mse_loss(m(x), x))

    result = solve(spec_of(autoencoder, classes_of(table(CLASSES)), 0))
    assert "scores-unjudged" in [note.code for note in result.notes]
    assert "test_accuracy" not in result.final


def test_several_labels_a_row_run_without_an_accuracy():
    def make(agent):
        data = ROWS, (ROWS[:, :3] > 0).astype(int)
        return adapter.dro(agent, three, F.binary_cross_entropy_with_logits, data=data)

    result = solve(spec_of(make))
    assert result.final["worst_loss"] < result.initial["worst_loss"]
    assert "worst_accuracy" not in result.final


@pytest.mark.parametrize(
    ("module", "loss", "labels", "named"),
    [
        (three, cross_entropy, CLASSES + 1, "0 to 2"),
        (one, cross_entropy, CLASSES, "cross_entropy"),
        (one, F.binary_cross_entropy_with_logits, CLASSES, "0 to 1"),
        (one, F.binary_cross_entropy_with_logits, np.where(CLASSES, 1, -1), "-1"),
        (one, F.soft_margin_loss, CLASSES % 2, "±1"),
    ],
)
def test_targets_that_a_loss_cannot_take_are_named(module, loss, labels, named):
    with refused("target-mismatch", named):
        plan_of(spec_of(lambda agent: adapter.problem(agent, module, loss, data=(ROWS, labels))))
