"""`auto`'s trial: on specs that its first guess fails, on those it suits, and on random ones."""

from collections import Counter

import numpy as np
import pytest
import random_specs
from support import QUIET, assert_same_run, first_only, plan_of, solve

import mpi_minimax
from mpi_minimax import LocalProblem
from mpi_minimax._core.plugins import holding

CHANGES = {"steps-shortened", "steps-lengthened", "batch-raised"}
DOUBTS = {"run-stalled", "run-unstable", "run-improving", "agents-disagree", "method-circles"}
LINE = {
    "problem": {"kind": "quadratic"},
    "network": {"agents": 5, "topology": "line", "weights": "best-constant"},
    "algorithm": {"method": "gt-sgda", "local_steps": 2},
    "rounds": 500,
    "output": QUIET,
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    random_specs.write_tables(folder := tmp_path_factory.mktemp("tables"))
    return folder


def changes(result):
    return CHANGES & {note.code for note in result.notes}


def fall(result, metric="stationarity"):
    return result.final[metric] / result.initial[metric]


def first_guess(spec):
    """A run of no rounds has no trial."""
    return plan_of(spec | {"rounds": 0}).algorithm.steps


def steps(result):
    return result.spec["algorithm"]["step_x"], result.spec["algorithm"]["step_y"]


def given(spec, steps, **keys):
    keys |= {"step_x": steps[0], "step_y": steps[1]}
    return spec | {"algorithm": spec.get("algorithm", {}) | keys}


@pytest.mark.parametrize("graph", ["line", "bipartite"])
def test_local_steps_on_a_w_with_a_very_negative_eigenvalue(graph, tables):
    spec = LINE
    if graph == "bipartite":
        pairs = (f"{a} {b}\n" for a in range(8) for b in range(8, 16))
        (tables / "edges.txt").write_text("".join(pairs))
        spec = LINE | {"network": {"edges": str(tables / "edges.txt")}}
        spec |= {"algorithm": {"local_steps": 2}}
    assert solve(given(spec, first_guess(spec)) | {"rounds": 2000}).status == "diverged"
    result = solve(spec)
    assert changes(result) == {"steps-shortened"} and fall(result, "distance") < 0.1
    assert all(note.level == 20 for note in result.notes)


def test_an_adaptive_rule_with_local_steps_keeps_the_released_guess_on_a_lossy_network(tables):
    spec = {
        "seed": 21240,
        "problem": {"kind": "dro", "rho": 10},
        "data": {"train": str(tables / "plain.npz"), "partition": "sorted", "scale": "max-abs"},
        "network": {"edges": str(tables / "bipartite-8.txt"), "compression": {"bits": 6}},
        "algorithm": {"estimator": "zerosarah", "strategy": "adaptive-gt", "local_steps": 2},
    }
    assert first_guess(spec) == (26.1, 0.0223)


def test_a_step_that_the_spec_gives_stays():
    step_y = first_guess(LINE)[1] / 8
    result = solve(LINE, overrides={"algorithm.step_y": step_y, "problem.condition": 2})
    assert steps(result)[1] == step_y and steps(result)[0] < first_guess(LINE)[0]


@pytest.mark.parametrize("method", first_only(["gt-sgda", "dm-hsgd"]))
def test_dro_by_rows_converges_with_an_estimator_whose_noise_lasts(method, tables):
    spec = {
        "problem": {"kind": "dro", "groups": "rows", "rho": 0.1},
        "data": {"train": str(tables / "sparse.npz")},
        "network": {"agents": 4},
        "algorithm": {"method": method},
        "rounds": 1000,
    }
    assert fall(solve(given(spec, first_guess(spec)) | {"output": QUIET})) > 10
    result = solve(spec | {"output": QUIET})
    assert changes(result) == {"batch-raised"} and result.spec["algorithm"]["batch"] == "full"
    assert fall(result) < 1e-6 and fall(result, "primal_stationarity") < 1e-6


@pytest.mark.full
def test_an_explosion_in_the_very_last_rounds_counts(tables):
    spec = {
        "seed": 1,
        "rounds": 500,
        "problem": {"kind": "robust-regression", "constraint_y": "simplex"},
        "data": {"train": str(tables / "sparse.npz"), "partition": "sorted"},
        "network": {"agents": 5, "topology": "exponential", "directed": True},
        "algorithm": {"optimistic": True, "local_steps": 8},
        "output": QUIET,
    }
    result = solve(spec, overrides={"network.compression": {"kind": "rand-k", "share": 0.5}})
    assert changes(result) == {"steps-shortened"} and fall(result) < 1


def test_copies_that_run_away_at_any_step_get_a_smaller_gamma(tables):
    spec = random_specs.runaway_copies(tables)
    assert solve(given(spec, [step / 4 for step in first_guess(spec)])).status == "diverged"
    result = solve(spec)
    assert result.spec["network"]["compression"]["gamma"] == 0.5 and fall(result) < 0.5


@pytest.mark.parametrize("spec", [LINE, LINE | {"algorithm": {"method": "dsgda"}}])
def test_a_trial_leaves_no_trace_in_the_run_or_its_costs(spec):
    spec = spec | {"output": {"iterates_every": 100, "metrics_every": 100}}
    result = solve(spec)
    assert_same_run(result, solve(given(spec, steps(result))))
    assert (steps(result) == first_guess(spec)) == (spec["algorithm"] != LINE["algorithm"])


def test_a_result_resumes_with_what_it_chose(tmp_path):
    first = solve(LINE, tmp_path / "out.h5")
    longer = solve(LINE | {"rounds": 600}, tmp_path / "out.h5", resume=True)
    assert steps(longer) == steps(first) and changes(longer) == {"steps-shortened"}
    direct = solve(given(LINE, steps(first)) | {"rounds": 600})
    assert longer.solution.x.tobytes() == direct.solution.x.tobytes()


def bowl(agent, sharpness=0.0, fails_beyond=np.inf):
    """½‖x − 5‖² − ½y², and a dent at the start that only the curvature there takes seriously."""

    def value(x, y, batch):
        return ((x - 5) @ (x - 5) - y @ y) / 2 - sharpness * 1e-4 * np.exp(-(x @ x) / 2e-4)

    def gradient(x, y, batch):
        if x[0] > fails_beyond:
            raise ValueError("too far")
        return x - 5 + sharpness * x * np.exp(-(x @ x) / 2e-4), -y

    return LocalProblem(x0=np.zeros(2), y0=np.zeros(1), rows=1, gradient=gradient, value=value)


def bowl_spec(**options):
    problem = {"kind": "custom", "factory": bowl, "options": options}
    return {"problem": problem, "network": {"agents": 2}, "rounds": 200, "output": QUIET}


def test_a_custom_problem_gets_longer_steps_only_if_it_would_crawl():
    with holding():
        plain, dented = bowl_spec(), bowl_spec(sharpness=200)
        assert steps(solve(plain)) == first_guess(plain)
        assert np.abs(solve(given(dented, first_guess(dented))).solution.x - 5).min() > 1
        result = solve(dented)
    assert changes(result) == {"steps-lengthened"}
    np.testing.assert_allclose(result.solution.x, 5, atol=0.01)


def test_a_failure_of_the_users_code_in_a_trial_is_not_taken_for_divergence():
    with holding(), pytest.raises((mpi_minimax.InputError, mpi_minimax.RunError), match="too far"):
        solve(bowl_spec(fails_beyond=4))


def pieces(size, count):
    later = [
        pytest.param(range(n * size, (n + 1) * size), marks=pytest.mark.full)
        for n in range(1, count)
    ]
    return [range(size), *later]


@pytest.mark.parametrize("seeds", pieces(20, 25), ids=lambda seeds: str(seeds.start))
def test_a_random_spec_is_refused_with_a_remedy_or_converges_or_says_that_it_did_not(seeds, tables):
    verdicts = Counter(outcome(random_specs.draw(seed, tables)) for seed in seeds)
    assert verdicts["converged"] > len(seeds) / 2


def surveyed(seed, tables):
    return random_specs.draw(seed, tables, **random_specs.SURVEYED)


def outcome(spec):
    """The verdict on a spec, which must not diverge, nor fail without a word."""
    try:
        result = solve(spec)
    except mpi_minimax.InputError as error:
        assert error.remedy and error.code in ("pairing-refused", "method-unstable"), spec
        return "refused"
    verdict = random_specs.verdict(spec, result)
    assert verdict != "diverged", spec
    assert verdict == "converged" or DOUBTS & {note.code for note in result.notes}, spec
    return verdict


@pytest.mark.parametrize(
    "seed",
    [20565, 20642]
    + [pytest.param(n, marks=pytest.mark.full) for n in (20263, 20297, 20667, 21163, 21366, 21794)],
)
def test_rounds_that_end_a_hundredfold_above_their_start_get_shorter_steps(seed, tables):
    spec = surveyed(seed, tables)
    assert fall(solve(given(spec, first_guess(spec)))) > 100
    result = solve(spec)
    assert fall(result) <= 100 and "run-stalled" in {note.code for note in result.notes}


def test_noisy_rounds_that_end_less_high_keep_the_step_of_x(tables):
    result = solve(spec := surveyed(21734, tables))
    assert 10 < fall(result) <= 100 and steps(result)[0] == first_guess(spec)[0]


@pytest.mark.parametrize(
    "seed", first_only([20363, 21378, 21533]), ids=["lucky-end", "bias", "no-solution"]
)
def test_a_useless_run_says_so_although_its_stationarity_halved(seed, tables):
    result = solve(spec := surveyed(seed, tables))
    assert random_specs.verdict(spec, result) == "useless" and fall(result) < 0.5
    assert "run-stalled" in {note.code for note in result.notes}


@pytest.mark.full
@pytest.mark.parametrize(
    ("first", "most_refused"), [(20000, 49), (20400, 56), (20800, 47), (21200, 57), (21600, 55)]
)
@pytest.mark.timeout(1800)
def test_none_of_2000_specs_diverges_soars_or_fails_in_silence(first, most_refused, tables):
    verdicts = {seed: outcome(surveyed(seed, tables)) for seed in range(first, first + 400)}
    assert [seed for seed in verdicts if verdicts[seed] == "rose"] == []
    assert Counter(verdicts.values())["refused"] <= most_refused
