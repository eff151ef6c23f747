"""A module's weights and gradients as views of the engine's rows."""

import os
from dataclasses import replace

import numpy as np
import pytest
from precisions import custom, two_networks
from support import Notes, assert_same_run, iterates, plan_of, refused, solve

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is an extra")
import torch
from torch import nn

import mpi_minimax
import mpi_minimax.torch as adapter


def squared_error(module, shift, inputs, targets):
    return ((module(inputs + shift)[:, 0] - targets) ** 2).mean() - shift @ shift


def regression(loss=squared_error, build=lambda: nn.Linear(5, 1), rows=8, **keys):
    def make(agent):
        data = agent.rng.normal(size=(rows, 5)), agent.rng.normal(size=rows)
        return adapter.problem(agent, build, loss, torch.zeros(5), data=data, **keys)

    return make


def on_two(make, **algorithm):
    spec = custom({"agents": 2}, factory=make, **algorithm)
    return spec | {"output": {"metrics_every": 0}}


@pytest.mark.parametrize("estimator", ["sgd", "storm", "zerosarah"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_either_module_gives_the_same_run_in_either_precision(dtype, estimator):
    def build():
        return nn.Sequential(nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 1)).to(dtype)

    spec = on_two(regression(build=build, rows_at_once=3), estimator=estimator, batch=4)
    single, double = solve(spec), solve(spec | {"precision": "float64"})
    np.testing.assert_allclose(iterates(single), iterates(double), rtol=0, atol=1e-5)
    assert single.final["objective"] == pytest.approx(double.final["objective"], rel=1e-5)


def test_weights_and_gradients_are_the_estimator_s_own_arrays():
    used, given = [], []

    def loss(module, shift, inputs, targets):
        def note(weight):
            used.append((weight.data_ptr(), weight.grad.data_ptr()))
            hook.remove()

        hook = module.weight.register_post_accumulate_grad_hook(note)
        return squared_error(module, shift, inputs, targets)

    class Plain(mpi_minimax.Estimator):
        state = ("g",)

        def estimate(self, s, z, oracle):
            s.g[:] = 0
            used.clear()
            oracle.add_gradient(s.g, z, oracle.draw())
            rows = [(point.ctypes.data, g.ctypes.data) for point, g in zip(z, s.g, strict=True)]
            given.append((rows, list(used)))
            return s.g

    solve(on_two(regression(loss), estimator=Plain))
    for rows, addresses in given[-12:]:
        assert addresses == rows


def test_bits_do_not_depend_on_where_an_array_lies(tmp_path):
    class Moved(mpi_minimax.Estimator):
        def estimate(self, s, z, oracle):
            skipped = oracle.calls % 16
            moved = np.zeros(z.size + skipped, z.dtype)[skipped:].reshape(z.shape)
            moved[:] = z
            return oracle.gradient(moved, oracle.draw())

    spec = custom({"agents": 3}, factory=two_networks, batch=1, step=0.01)
    whole = solve(spec)
    moved = solve(spec, overrides={"algorithm.estimator": Moved})
    assert iterates(moved).tobytes() == iterates(whole).tobytes()
    solve(spec, tmp_path / "run.h5", {"rounds": 6})
    assert_same_run(solve(spec, tmp_path / "run.h5", resume=True), whole)


def test_a_loss_may_call_backward_and_zero_grad_itself():
    def meddling(module, shift, inputs, targets):
        squared_error(module, shift, inputs, targets).backward()
        shift.grad.fill_(7)
        module.zero_grad()
        return squared_error(module, shift, inputs, targets)

    plain, other = (
        solve(on_two(regression(loss, rows_at_once=1))) for loss in (squared_error, meddling)
    )
    assert_same_run(plain, other)


def test_a_loss_that_changes_the_weights_is_refused():
    def clamping(module, shift, inputs, targets):
        module.weight.data.clamp_(-0.01, 0.01)
        return squared_error(module, shift, inputs, targets)

    with refused("code-invalid", "agent 0", "constraint_x"):
        solve(on_two(regression(clamping)))


def test_a_replaced_gradient_is_the_one_that_runs():
    def make(agent):
        return replace(regression()(agent), gradient=lambda x, y, batch: (0 * x + 1, 0 * y))

    result = solve(on_two(make))
    np.testing.assert_allclose(result.x[12] - result.x[0], -1.2, rtol=1e-5)


def test_set_up_takes_a_few_minibatches_and_a_metric_takes_one_pass_in_small_parts():
    sizes = []

    def loss(module, shift, inputs, targets):
        sizes.append(len(inputs))
        return squared_error(module, shift, inputs, targets)

    def build():  # whose layers give 80 kB for a row
        return nn.Sequential(nn.Linear(5, 10_000), nn.ReLU(), nn.Linear(10_000, 1))

    spec = on_two(regression(loss, build, rows=1000)) | {"rounds": 0, "network": {"agents": 1}}
    solve(spec)
    assert 1000 < sum(sizes) < 1000 + 200
    assert 300 < max(sizes) < 2**25 / 80_000


def test_the_curvature_of_a_large_module_takes_a_few_minibatches():
    sizes = []

    def loss(module, shift, inputs, targets):
        sizes.append(len(inputs))
        return 5 * (module.weight**2).sum() + module.weight[0, 0] * inputs.mean() - shift @ shift

    make = regression(loss, lambda: nn.Linear(5, 4000, bias=False), rows=1000)
    resolved = plan_of(on_two(make, step="auto") | {"network": {"agents": 1}})
    assert resolved.problem.curvature().smoothness == pytest.approx(10, rel=0.02)
    assert max(sizes) <= 32


def test_a_bad_row_that_set_up_did_not_meet_is_refused_before_the_first_round():
    def make(agent):
        inputs = np.ones((4000, 5))
        inputs[1234, 0] = np.nan
        data = inputs, np.ones(4000)
        return adapter.problem(
            agent, lambda: nn.Linear(5, 1), squared_error, torch.zeros(5), data=data
        )

    with refused("code-invalid", "agent 0", "NaN"):
        solve(on_two(make))


@pytest.mark.parametrize(
    ("hidden", "precision", "noted"),
    [(15_000, "float64", True), (15_000, "float32", False), (100, "float64", False)],
)
def test_a_large_model_left_in_float64_gets_a_note(hidden, precision, noted):
    make = regression(build=lambda: nn.Sequential(nn.Linear(5, hidden), nn.Linear(hidden, 1)))
    with Notes() as notes:
        solve(on_two(make) | {"rounds": 0, "precision": precision})
    assert bool(notes.naming("precision-wide", "105,006", "float32")) == noted
