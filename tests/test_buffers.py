"""Ordinary PyTorch models: buffers, frozen weights, inner gradients, and no adversary."""

from copy import deepcopy

import numpy as np
import pytest
from modules import adapter, blobs, cross_entropy, nn, normalized, spec_of, with_buffers
from support import Notes, assert_same_run, cli, first_only, iterates, plan_of, refused, solve

torch = pytest.importorskip("torch")
ROWS, CLASSES = blobs()
MANY = {"train": (ROWS, CLASSES), "target": "classes"}
TWO = {"train": blobs(classes=2)}
INPUTS = torch.tensor(ROWS).float()


def one_score(*layers):
    return nn.Sequential(*layers, nn.Tanh(), nn.Linear(5, 1))


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_buffers_are_those_of_a_loop_by_hand_and_the_solution_has_their_mean(precision):
    def network():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).double()

    shares = [(ROWS[:50], CLASSES[:50]), (ROWS[50:] + 1, CLASSES[50:])]
    start = network()

    def make(agent):
        return adapter.problem(agent, start, cross_entropy, data=shares[agent.index])

    spec = spec_of(make, rounds=5, batch="full") | {"precision": precision, "output": {}}
    result = solve(spec)
    models = [deepcopy(start) for _ in shares]
    for points in result.x[:5]:
        for model, x, (rows, _) in zip(models, points, shares, strict=True):
            nn.utils.vector_to_parameters(torch.tensor(x).double(), model.parameters())
            model(torch.tensor(rows))
    loaded = adapter.load(network, result).eval()
    for name, buffer in loaded.named_buffers():
        mean = sum(model.get_buffer(name) for model in models) / 2
        np.testing.assert_allclose(buffer, mean, rtol=1e-12)
    rows, classes = map(np.concatenate, zip(*shares, strict=True))
    right = loaded(torch.tensor(rows)).argmax(1).numpy() == classes
    assert result.final["train_accuracy"] == pytest.approx(right.mean())
    by_agent = result.by_agent["agent_accuracy"].iloc[-1].tolist()
    assert by_agent == pytest.approx([right[:50].mean(), right[50:].mean()])
    assert result.attributes["format_version"] == 2


def test_measuring_and_resuming_leave_buffers_alone(tmp_path):
    spec = spec_of(with_buffers, MANY, agents=3, estimator="storm", beta=0.5)
    spec["output"] = {"metrics_every": 1}
    whole = solve(spec, tmp_path / "whole.h5")
    solve(spec, tmp_path / "broken.h5", {"rounds": 3})
    resumed = solve(spec, tmp_path / "broken.h5", resume=True)
    assert_same_run(resumed, whole)
    quiet = solve(spec, overrides={"output.metrics_every": 0})
    assert iterates(quiet).tobytes() == iterates(whole).tobytes()
    assert len(whole.model["buffers"]) == 5
    for other in (resumed, quiet):
        np.testing.assert_equal(other.model["buffers"], whole.model["buffers"])

    test = whole.data["test_rows"]
    chances = adapter.load(normalized, whole).eval()(INPUTS[test]).softmax(1).detach().numpy()
    assert (chances.argmax(1) == CLASSES[test]).mean() == whole.final["test_accuracy"]
    table = whole.predict_table(ROWS[test], factory=with_buffers)
    np.testing.assert_allclose(table.iloc[:, 1:], chances, atol=1e-6)
    shorter = solve(spec, overrides={"rounds": 3})
    assert shorter.final["test_loss"] == whole.metrics["test_loss"][3]


@pytest.mark.full
def test_the_trial_of_auto_leaves_buffers_alone():
    spec = spec_of(with_buffers, MANY, 150, step="auto")
    tried = solve(spec)
    steps = {key: tried.spec["algorithm"][key] for key in ("step_x", "step_y")}
    given = solve(spec_of(with_buffers, MANY, 150, step=None, **steps))
    assert_same_run(tried, given)
    np.testing.assert_equal(tried.model["buffers"], given.model["buffers"])
    assert tried.model["buffers"]["module.1.num_batches_tracked"] == 150


def test_an_adversary_has_buffers_too_and_a_loss_may_differentiate():
    def critic():
        return one_score(nn.utils.spectral_norm(nn.Linear(4, 5)))

    def loss(generator, critic, rows, _):
        made = generator(torch.randn(len(rows), 2))
        between = (rows + made).detach().requires_grad_()
        (slopes,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        return (critic(rows) - critic(made)).mean() - ((slopes.norm(dim=1) - 1) ** 2).mean()

    def make(agent):
        return adapter.problem(agent, lambda: nn.Linear(2, 4), loss, critic)

    result = solve(spec_of(make, MANY))
    assert np.isfinite(result.final["objective"]) and "test_accuracy" not in result.final
    stored = result.model["buffers"]["adversary.0.weight_u"]
    np.testing.assert_allclose(adapter.load_adversary(critic, result)[0].weight_u, stored, 1e-6)


def test_an_attack_in_the_loss_and_in_a_measure():
    def attacked(module, inputs, targets):
        inputs.requires_grad_()
        cross_entropy(module(inputs), targets).backward()
        return module(inputs.detach() + 0.5 * inputs.grad.sign())

    def robust(module, inputs, targets):
        return (attacked(module, inputs, targets).argmax(1) == targets).double().mean()

    def make(agent):
        def loss(module, inputs, targets):
            return cross_entropy(attacked(module, inputs, targets), targets)

        measures = {"robust_accuracy": robust}
        return adapter.problem(agent, normalized, loss, measures=measures, rows_at_once=7)

    result = solve(spec_of(make, MANY, 20))
    module = adapter.load(normalized, result).eval()
    for name in ("train", "test"):
        rows = result.data[f"{name}_rows"]
        expected = robust(module, INPUTS[rows], torch.tensor(CLASSES[rows])).item()
        assert result.final[f"{name}_robust_accuracy"] == pytest.approx(expected)
        assert 0.3 < expected < result.final[f"{name}_accuracy"]


@pytest.mark.parametrize("method", first_only(["gt-sgda", "dama", "dsgda"]))
def test_with_no_adversary_the_loss_is_minimized(tmp_path, method):
    def make(agent):
        return adapter.problem(agent, lambda: nn.Linear(4, 1, bias=False).double(), nn.MSELoss())

    targets = ROWS @ [1, -2, 0, 0.5]
    spec = spec_of(make, {"train": (ROWS, targets)}, 60, method=method, step="auto")
    result = solve(spec, tmp_path / "run.h5")
    np.testing.assert_allclose(result.solution.x, [1, -2, 0, 0.5], atol=0.15)
    assert result.y[:].shape == (61, 2, 0) and result.solution.y.shape == (0,)
    assert cli("inspect", tmp_path / "run.h5").returncode == 0
    with refused("key-conflict", "problem.constraint_y"):
        solve(spec, overrides={"problem.constraint_y": "simplex"})


def test_a_resumed_run_records_only_the_metrics_that_it_began_with(tmp_path):
    """As one does that an earlier release began, with no accuracies."""
    measures = {}
    spec = spec_of(lambda agent: adapter.dro(agent, trunk, measures=measures), TWO, 2)
    first = list(solve(spec, tmp_path / "run.h5").metrics)
    measures["mean"] = lambda outputs, targets: outputs.mean()
    assert "test_mean" in solve(spec).final
    resumed = solve(spec, tmp_path / "run.h5", {"rounds": 4}, resume=True)
    assert resumed.final["round"] == 4 and list(resumed.metrics) == first


def trunk():
    network = one_score(nn.Linear(4, 5).requires_grad_(False))
    nn.init.zeros_(network[2].weight)
    nn.init.zeros_(network[2].bias)
    return network


class Fourier(nn.Module):
    def __init__(self, registered=True):
        super().__init__()
        self.head, waves = nn.Linear(5, 1), torch.tensor(np.random.default_rng().random((4, 5)))
        if registered:
            self.register_buffer("waves", waves.float())
        else:
            self.waves = waves.float()

    def forward(self, inputs):
        return self.head((inputs @ self.waves).sin())


@pytest.mark.parametrize(
    ("module", "name"),
    [(trunk, "0.weight"), (lambda: Fourier, "waves"), (lambda: lambda: Fourier(False), "waves")],
)
def test_frozen_tensors_that_differ_between_agents_are_refused(module, name):
    with refused("frozen-differs", f"module.{name}"):
        plan_of(spec_of(lambda agent: adapter.auc(agent, module()), TWO))


def test_frozen_weights_must_be_the_runs_at_load_predict_and_resume(tmp_path):
    given = [trunk()]

    def make(agent):
        return adapter.auc(agent, given[0])

    result = solve(spec := spec_of(make, TWO), tmp_path / "run.h5")
    assert result.attributes["format_version"] == 1
    scores = adapter.load(deepcopy(given[0]).double(), result)(torch.tensor(ROWS)).detach()
    np.testing.assert_allclose(result.predict(ROWS, factory=make), scores[:, 0], atol=1e-6)
    given[0] = trunk()
    with refused("frozen-differs", "module.0.weight"):
        adapter.load(given[0], result)
    with refused("frozen-differs", "module.0.weight"):
        result.predict(ROWS, factory=make)
    with refused("resume-changed", "module.0.weight"):
        solve(spec, tmp_path / "run.h5", {"rounds": 9}, resume=True)


class Counting(nn.Linear):
    """It counts batches of 8. Unless it is `open`, nothing shows that beforehand."""

    def __init__(self, open):
        super().__init__(4, 1)
        self.open = open
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, inputs):
        if self.open or len(inputs) == 8:
            self.seen = self.seen + (len(inputs) == 8)
        return super().forward(inputs)


def test_any_buffer_that_changes_is_kept_or_else_reported():
    result = solve(spec_of(lambda agent: adapter.auc(agent, lambda: Counting(True)), TWO))
    assert result.model["buffers"] == {"module.seen": 8}
    with Notes() as notes:
        solve(spec_of(lambda agent: adapter.auc(agent, lambda: Counting(False)), TWO))
    assert notes.naming("frozen-differs", "module.seen")


@pytest.mark.parametrize("tracks", first_only([False, True]))
def test_batch_statistics_never_meet_one_row_unless_the_spec_asks_for_it(tracks):
    def make(agent):
        norm = nn.BatchNorm1d(5, track_running_stats=tracks)
        return adapter.auc(agent, lambda: one_score(nn.Linear(4, 5), norm), rows_at_once=47)

    assert solve(spec_of(make, TWO, 30)).final["test_auc"] > 0.9
    assert plan_of(spec_of(make, TWO, step="auto")).algorithm.step_x > 0
    with refused("batch-single", "layer 1", "BatchNorm1d"):
        solve(spec_of(make, TWO, batch=1))


def test_a_classifier_with_buffers_runs_under_privacy():
    def make(agent):
        return adapter.dro(
            agent, lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)), cross_entropy
        )

    sites = {"train": {"north": blobs(classes=2), "south": blobs(classes=2, seed=1)}}
    result = solve(spec_of(make, sites, batch="full") | {"privacy": "sums", "output": {}})
    assert result.initial["test_accuracy"] < 0.8 < result.final["test_accuracy"]
    assert result.model["buffers"]["module.0.num_batches_tracked"] == 8


def test_lazy_layers_are_refused_until_they_have_seen_a_batch():
    def lazy():
        return one_score(nn.LazyLinear(5))

    def settled():
        (network := lazy())(torch.zeros(2, 4))
        return network

    with refused("code-invalid", "layer 0", "LazyLinear"):
        plan_of(spec_of(lambda agent: adapter.auc(agent, lazy), TWO))
    assert solve(spec_of(lambda agent: adapter.auc(agent, settled), TWO)).status == "finished"


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_sparse_gradients_are_the_dense_ones(precision):
    def run(sparse):
        def make(agent):
            data = (ROWS > 0).astype(int), CLASSES > 1
            bag = lambda: one_score(nn.EmbeddingBag(2, 5, sparse=sparse))  # noqa: E731
            return adapter.auc(agent, bag, data=data, positive_share=0.5)

        return iterates(solve(spec_of(make) | {"precision": precision}))

    np.testing.assert_allclose(run(True), run(False), atol=1e-6)
