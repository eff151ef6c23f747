"""`precision: float32`, against the same run in float64, which other tests hold to the papers."""

import tracemalloc

import h5py
import numpy as np
import pytest
from networks import CONDITIONS, REMEMBERING, SIGNS
from precisions import DIM, custom
from support import (
    PAIRINGS,
    QUIET,
    ROOT,
    Notes,
    assert_same_run,
    first_only,
    iterates,
    plan_of,
    refused,
    solve,
)

import mpi_minimax
from mpi_minimax._results.hdf5 import create_joined
from mpi_minimax._results.writing import _copy_rows

CLIPPED, MOMENTUM = f"{ROOT}/examples/clipped.py:Clipped", f"{ROOT}/examples/momentum.py:Momentum"
NETWORKS = CONDITIONS | REMEMBERING | {"signs": SIGNS}


def assert_is_float64_rounded(spec, tolerance=2e-5):
    single, double = solve(spec), solve(spec | {"precision": "float64"})
    assert (iterates(single).dtype, single.solution.x.dtype) == (np.float32, np.float32)
    assert np.abs(iterates(double)[-1] - iterates(double)[0]).max() > 0.05
    np.testing.assert_allclose(iterates(single), iterates(double), rtol=0, atol=tolerance)
    for name in ("stationarity", "consensus_error"):
        assert single.final[name] == pytest.approx(double.final[name], rel=1e-3, abs=1e-9)
    return single, double


@pytest.mark.parametrize(("estimator", "strategy"), PAIRINGS)
def test_every_method_runs_in_float32_on_half_the_bytes(estimator, strategy):
    single, double = assert_is_float64_rounded(custom(estimator=estimator, strategy=strategy))
    assert 2 * single.final["bytes"] == double.final["bytes"] > 0
    assert single.final["samples"] == double.final["samples"]


@pytest.mark.parametrize(
    "algorithm",
    [
        {"local_steps": 3},
        {"optimistic": True, "estimator": "storm"},
        {"mixes": 3},
        {"schedule": "cosine"},
        {"estimator": "partial-page", "participation": 0.5},
        {"strategy": CLIPPED},
        {"estimator": MOMENTUM},
        {"step": "auto"},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_every_option_of_a_method_runs_in_float32(algorithm):
    assert_is_float64_rounded(custom(**algorithm))


@pytest.mark.parametrize("strategy", ["non-atc-gt", "adaptive-gt"])  # one for each engine
@pytest.mark.parametrize(
    "constraint",
    [{"kind": "box", "low": -0.3}, "ball", "simplex", {"kind": "l1", "weight": 0.5}],
    ids=["box", "ball", "simplex", "l1"],
)
def test_every_constraint_holds_in_float32(constraint, strategy):
    problem = {"constraint_x": constraint, "constraint_y": constraint}
    assert_is_float64_rounded(custom(problem=problem, strategy=strategy))


@pytest.mark.parametrize("name", sorted(NETWORKS.keys() - {"quantize"}))
def test_every_network_condition_runs_in_float32(name):
    assert_is_float64_rounded(custom(NETWORKS[name]))


def test_a_quantized_run_ends_at_the_solution():
    """A last bit may tip an entry into the next level, so only the ends can be compared."""
    long = {"rounds": 300, "output": QUIET}
    exact = solve(custom(batch="full") | long | {"precision": "float64"})
    found = solve(custom(NETWORKS["quantize"], batch="full") | long)
    np.testing.assert_allclose(found.solution.x, exact.solution.x, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("compression", "size"),
    [
        ({"kind": "quantize", "bits": 8}, 4 + DIM),
        ({"kind": "top-k", "share": 0.3}, (4 + 4) * 52),
        ({"kind": "rand-k", "share": 0.3}, 4 * 52),
    ],
)
def test_a_compressed_message_holds_floats(compression, size):
    assert solve(custom({"compression": compression})).final["bytes"] == 12 * 12 * 2 * size


@pytest.mark.parametrize(
    "spec",
    [
        custom(estimator="zerosarah", strategy="damped-gt"),
        custom(REMEMBERING["directed, lossy"], estimator="storm", optimistic=True),
        custom(REMEMBERING["directed, rand-k"], strategy=CLIPPED, estimator=MOMENTUM),
    ],
    ids=["zerosarah", "lossy", "users' rules"],
)
def test_state_is_stored_as_float32_and_resumes_to_the_bit(spec, tmp_path):
    solve(spec, path := tmp_path / "run.h5", {"rounds": 6})
    with h5py.File(path) as file:
        names = ["iterates/x", "iterates/y", "solution/x"]
        file["state"].visit(lambda name: names.append(f"state/{name}"))
        assert {file[name].dtype.name for name in names if getattr(file[name], "shape", ())} == {
            "float32"
        }
    with refused("resume-changed", "precision"):
        solve(spec | {"precision": "float64"}, path, resume=True)
    assert_same_run(solve(spec, path, resume=True), solve(spec))


def test_users_code_is_handed_float32():
    seen = set()

    class Watching(mpi_minimax.Strategy):
        state, scalars = ("wide",), ("length",)

        def round(self, s, run):
            g = run.gradient(s.z.astype(float))
            mixed = run.mix(z=s.z.astype(float))
            arrays = s.z, s.wide, s.length, g, mixed, run.step, run.norm(g), run.project(mixed)
            seen.update(array.dtype.name for array in arrays)
            s.z, s.wide = run.project(mixed + run.step * g), g.astype(float)

    def make(agent):
        def gradient(x, y, batch):
            seen.update([x.dtype.name, y.dtype.name])
            return x - 1.0, -y

        def project(y):
            seen.add(y.dtype.name)
            return np.maximum(y, 0)

        return mpi_minimax.LocalProblem(
            x0=[0.0], y0=[1.0], rows=2, gradient=gradient, project_y=project
        )

    solve(custom(factory=make, strategy=Watching))
    assert seen == {"float32"}


def test_the_default_is_not_written_and_may_be_named_on_resuming(tmp_path):
    spec = custom() | {"precision": None}
    assert "precision" not in solve(spec, tmp_path / "run.h5", {"rounds": 6}).spec
    assert_same_run(
        solve(spec | {"precision": "float64"}, tmp_path / "run.h5", resume=True), solve(spec)
    )


def test_a_built_in_problem_or_another_precision_is_refused():
    with refused("pairing-refused", "float32", "quadratic"):
        plan_of({"problem": {"kind": "quadratic"}, "precision": "float32"})
    with refused("key-value", "precision", "float32", "float64"):
        plan_of(custom() | {"precision": "float16"})


@pytest.mark.parametrize(
    ("strategy", "rounds", "precision", "noted"),
    [
        ("ed", 20_000, "float32", True),
        ("ed", 2000, "float32", False),
        ("ed", 20_000, "float64", False),
        ("atc-gt", 20_000, "float32", False),
    ],
)
def test_a_long_run_that_adds_up_rounding_is_warned_of(strategy, rounds, precision, noted):
    with Notes() as notes:
        plan_of(custom(strategy=strategy) | {"rounds": rounds, "precision": precision})
    assert ("precision-drift" in notes.warnings) == noted


def test_a_divergence_is_seen_in_float32():
    for strategy in ("non-atc-gt", "atc-gt"):
        result = solve(custom(strategy=strategy, step=30, local_steps=1 + (strategy == "atc-gt")))
        assert result.status == "diverged"
        assert np.isfinite(iterates(result)).all()


WIDE = 2**21 + 5


def wide(agent):
    def gradient(x, y, batch):
        return x - agent.index, -y

    start = np.ones(WIDE, np.float32)
    return mpi_minimax.LocalProblem(x0=start, y0=[1.0], rows=2, gradient=gradient)


def test_a_wide_run_is_measured_and_stored_a_piece_at_a_time(tmp_path):
    spec = custom({"agents": 3}, factory=wide, strategy="gossip", step=0.5) | {"rounds": 1}
    result = solve(spec, tmp_path / "run.h5")
    np.testing.assert_array_equal(result.x[1], np.full((WIDE, 3), [0.5, 1, 1.5]).T)
    np.testing.assert_array_equal(result.solution.x, np.ones(WIDE))
    assert result.final["consensus_error"] == pytest.approx(WIDE / 6)


def test_ranks_shares_of_wide_rows_are_merged_in_little_memory(tmp_path):
    rows = np.arange(4 * WIDE, dtype=np.float32).reshape(2, -1)
    for rank, row in enumerate(rows):
        with h5py.File(tmp_path / f"{rank}.h5", "w") as file:
            file["z"] = row[None]
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        pieces = [(f"{rank}.h5", (1, 2 * WIDE)) for rank in range(2)]
        joined = create_joined(file, "z", pieces, 0, rows.dtype)
        merged = file.create_dataset("merged", rows.shape, rows.dtype)
        tracemalloc.start()
        _copy_rows(joined, 2, merged.id, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_array_equal(merged, rows)
    assert peak < rows[0].nbytes


def test_a_users_rule_is_rehearsed_without_the_memory_of_many_wide_agents():
    solve(custom(strategy=CLIPPED))  # for its imports
    tracemalloc.start()
    plan_of(custom({"agents": 1}, factory=wide, strategy=CLIPPED))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * 4 * WIDE  # about what one agent's rounds take


def test_a_rule_that_knows_a_wide_problem_s_width_is_rehearsed_at_that_width():
    scale = np.ones(60_001)

    class Scaled(mpi_minimax.Strategy):
        def round(self, s, run):
            s.z = run.mix(z=s.z) + scale * run.step * run.gradient(s.z) / np.abs(s.z).max()

    def make(agent):
        return mpi_minimax.LocalProblem(
            x0=np.ones(60_000), y0=[1.0], rows=2, gradient=lambda x, y, batch: (x, -y)
        )

    with refused("rule-couples-agents", "Scaled"):
        plan_of(custom(factory=make, strategy=Scaled))


@pytest.mark.full
@pytest.mark.parametrize("every", first_only([1, 0]))
def test_a_wide_run_that_diverges_keeps_its_last_good_round(every):
    """Its block holds one round, which is the solver's own z and no copy."""
    spec = custom({"agents": 1}, factory=wide, strategy="gossip", step=1e5 + 1)
    result = solve(spec | {"output": {"iterates_every": 0, "metrics_every": every}})
    assert result.status == "diverged"
    assert result.rounds_done in ([2] if every else [1, 2])
    np.testing.assert_allclose(result.solution.x, (-1e5) ** result.rounds_done, rtol=1e-6)
