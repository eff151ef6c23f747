"""`auto`, `tuning: theory` and the papers' bounds, against values worked out by hand."""

import numpy as np
import pytest
from support import plan_of, refused, write_rows

from mpi_minimax._methods.algorithm import STRATEGIES
from mpi_minimax._network.spectrum import Spectrum
from mpi_minimax._problems.base import Curvature
from mpi_minimax._tuning.stability import stable_reach
from mpi_minimax._tuning.theory import proven_bounds, spectral_constants

# A lazy ring of four has the eigenvalues 1, 2/3, 2/3 and 1/3. The game has L = 28 and ν = 1.25.
GAME = {"problem": {"kind": "pl-game", "samples": 400}, "network": {"agents": 4, "lazy": True}}
GAP, KAPPA = 1 / 3, 28 / 1.25


def resolved(overrides=None, **algorithm):
    return plan_of(GAME | {"algorithm": algorithm}, **overrides or {}).spec.algorithm.settings()


def assert_has(settings, **expected):
    for key, value in expected.items():
        assert settings[key] == (value if value == "full" else pytest.approx(value, rel=5e-3)), key


@pytest.mark.parametrize("smallest", [-0.3, 0.0, 0.4])
def test_the_stable_reach_solves_each_characteristic_equation_at_minus_one(smallest):
    expected = {
        "ed": min(2, (1 + 3 * smallest) / (2 * smallest)) if smallest > 0 else 2,
        "extra": (1 + 3 * smallest) / 2,
        "non-atc-gt": (1 + smallest) ** 2 / 2,
        "gossip": 1 + smallest,
    }
    for name, reach in expected.items():
        found = stable_reach(STRATEGIES[name](), Spectrum(0.9, smallest, None))
        assert found == pytest.approx(reach, rel=1e-4), name


def test_automatic_batches_and_probabilities():
    assert_has(resolved(method="dsgda"), batch=20, first_batch=20, rho=20 / 800)
    assert_has(resolved(method="dsgda", batch=50), first_batch=50, rho=50 / 800)
    assert_has(resolved(method="gt-srvr"), batch=20, refresh_every=20, first_batch="full")
    assert_has(resolved(method="dama"), refresh_batch="full", refresh_probability=0.05)
    assert_has(resolved(method="dama", estimator="loopless-sarah"), refresh_probability=1 / 400)
    assert_has(resolved(method="dm-hsgd", batch="full"), first_batch="full")
    assert_has(resolved({"problem.samples": "stream"}, method="dama"), batch=32, refresh_batch=1024)


def test_the_automatic_step_on_auc_follows_the_true_curvature(tmp_path):
    write_rows(tmp_path / "rows", rows=900)
    spec = {"data": {"train": str(tmp_path / "rows")}, "network": {"agents": 3}}
    plan = plan_of(spec | {"algorithm": {"method": "dama", "batch": "full"}})
    gradients = plan.problem.loss.evaluate(np.vstack([np.zeros(9), np.eye(9)]))[:, :, :-1]
    hessians = (gradients[1:] - gradients[0]).transpose(1, 0, 2)
    assert plan.spec.algorithm.step_x == pytest.approx(
        0.5 / np.abs(np.linalg.eigvalsh(hessians)).max(), rel=0.02
    )


def test_an_unstable_w_is_refused_under_auto():
    with refused("method-unstable", "extra", -0.333, "network.lazy"):
        resolved({"network.lazy": False}, estimator="page", strategy="extra")


def theory(estimator, strategy="ed", overrides=None, **keys):
    return resolved(overrides, estimator=estimator, strategy=strategy, tuning="theory", **keys)


def test_the_corollaries():
    step = GAP**2 / KAPPA / 28
    assert_has(theory("zerosarah", "damped-gt"), batch=20, step_y=step, step_x=step / KAPPA**2)
    step = 4 ** (2 / 3) / 100 / 28
    assert_has(
        theory("storm", overrides={"rounds": 10**6}),
        batch=1, first_batch=40, beta=4 ** (1 / 3) / 1e4, step_y=step, step_x=step / KAPPA**2,
    )  # fmt: skip
    assert_has(
        theory("page", "extra"),
        batch=10, first_batch=10, refresh_batch="full", refresh_probability=1 / 40,
        step_y=GAP**1.5 / 28,
    )  # fmt: skip
    assert_has(
        theory("page", "atc-gt", {"rounds": 14_400, "problem.samples": "stream"}),
        batch=10, refresh_batch=400, refresh_probability=1 / 40, step_y=GAP**2 / 28,
    )  # fmt: skip
    assert_has(
        theory("loopless-sarah"),
        batch=1, first_batch=5, refresh_batch=100, refresh_probability=0.01, step_y=0.2 / 28,
    )  # fmt: skip


def test_theory_is_capped_and_explicit_keys_win():
    short = theory("storm", overrides={"rounds": 1})
    assert short["beta"] == 1
    assert short["step_y"] == resolved(estimator="storm", strategy="ed", batch=1, beta=1)["step_y"]
    assert_has(theory("page", batch=3, step_x=0.9), batch=3, step_x=0.9, first_batch=10)
    spec = GAME | {"algorithm": {"method": "dm-hsgd", "tuning": "theory"}}
    assert plan_of(spec, **{"network.lazy": "auto"}).spec.network.lazy
    with refused("theory-inapplicable", "spider", "ed"):
        theory("spider")


def test_lemma_7():
    spectrum = Spectrum(0.64, 0.0, 0.1)
    assert spectral_constants(STRATEGIES["ed"](), spectrum) == pytest.approx(
        (0.8, 0.64, 0.6, 4, 20)
    )
    assert spectral_constants(STRATEGIES["extra"](), spectrum) == pytest.approx(
        (0.8, 1, 0.6, 4, 20)
    )
    assert spectral_constants(STRATEGIES["atc-gt"](), spectrum) == pytest.approx(
        (0.82, 0.4096, 0.36, 3, 9)
    )
    assert spectral_constants(STRATEGIES["ed"](), Spectrum(0.64, -0.1, 0.1)) is None


def limits(**algorithm):
    plan = plan_of(GAME | {"algorithm": {"step_x": 1e-4, "step_y": 1e-2, **algorithm}})
    curvature, spectrum = Curvature(2, 2, 0.5), Spectrum(0.64, 0.0, 0.1)
    bounds = proven_bounds(plan.spec.algorithm, plan.tuned.data_size, spectrum, curvature)
    return {name: most for name, (_, most) in bounds.limits.items()}


def test_the_bounds_of_equation_154_and_theorem_1():
    # L = 2, κ = 4, K = 4, b = 20, p = 0.05; for ED (1 − ρ) λ_b / (v₁ v₂ λ_a) = 0.12 / (√80 × 0.64).
    network = 0.12 / (80**0.5 * 0.64)
    assert_has(
        limits(method="dama"),
        step_x=1e-2 / 256,
        step_y=min(
            network / 620**0.5 / 2, network ** (2 / 3) * 4 ** (1 / 3) / (180 * 4 ** (1 / 3))
        ),
    )
    noise = 1019 / 0.5 + 4104 * 0.025 * 400**2 / 20**3
    assert_has(
        limits(method="dsgda"),
        step_x=1e-2 / 320,
        step_y=3 / (16 * noise),
        eta=(12 * noise) ** -0.5,
    )
