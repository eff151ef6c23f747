"""A user's own problem."""

import sys

import numpy as np
import pytest
from support import ROOT, Notes, assert_same_run, iterates, plan_of, refused, solve, write_rows

import mpi_minimax
from mpi_minimax import RunError
from mpi_minimax._methods.estimators import ESTIMATORS

TEMPLATE = """
import numpy as np
from mpi_minimax import LocalProblem

seen = []

def make(agent, pull=1.0):
    centres = agent.rng.normal(agent.index, 1, (12 + 5 * agent.index, 2))

    def value(x, y, batch):
        return ((x - centres[batch]) ** 2).sum(axis=1).mean() / 2 + x[0] * y[0] - pull * y @ y

    def gradient(x, y, batch):
        seen.append(len(batch))
        in_x = x - centres[batch].mean(axis=0) + [y[0], 0]
        return in_x, x[0] - 2 * pull * y

    keys = dict(x0=[1, 1], y0=0.5, rows=len(centres), gradient=gradient, value=value)
    return LocalProblem(**keys)
"""


def spec_for(tmp_path, *edits, **more):
    source = TEMPLATE
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    (tmp_path / "mine.py").write_text(source)
    problem = {"kind": "custom", "factory": f"{tmp_path}/mine.py:make"}
    return {"rounds": 30, "problem": problem, "network": {"agents": 3}, **more}


def with_keys(text):
    return "LocalProblem(**keys)", f"LocalProblem(**keys | dict({text}))"


def test_it_converges_resumes_and_has_its_own_metrics(tmp_path):
    spec = spec_for(
        tmp_path, with_keys("metrics=lambda x, y: {'mine': x[1] + agent.index}"), rounds=600
    )
    spec["output"] = {"metrics_every": 100}
    spec["algorithm"] = {"method": "dama"}
    whole = solve(spec, tmp_path / "whole.h5")
    assert whole.final["stationarity"] < 1e-16
    assert whole.final["mine"] == pytest.approx(whole.solution.x[1] + 1)
    solve(spec, tmp_path / "broken.h5", {"rounds": 9})
    assert_same_run(solve(spec, tmp_path / "broken.h5", resume=True), whole)
    spec_for(tmp_path, ("pull=1.0", "pull=2.0"))
    with refused("resume-changed", "mine.py:make"):
        solve(spec, tmp_path / "whole.h5", resume=True)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_samples_are_what_the_gradient_function_sees(tmp_path, estimator):
    spec = spec_for(
        tmp_path,
        algorithm={"estimator": estimator, "strategy": "ed", "step": 0.1},
        output={"metrics_every": 0},
    )
    seen = {}
    for rounds in (1, 30):  # the difference leaves out the calls for checking and measuring
        result = solve(spec, overrides={"rounds": rounds})
        seen[rounds] = np.array(
            [sum(sys.modules["_custom_mine"].seen), 3 * result.final["samples"]]
        )
    counted, reported = seen[30] - seen[1]
    assert counted == pytest.approx(reported, abs=1e-9) and counted > 0
    first = result.spec["algorithm"].get("first_batch", 5)
    assert seen[1][1] == (12 + 17 + 22 if first == "full" else 3 * first)


def test_a_rewrite_of_a_built_in_problem_gives_its_iterates(tmp_path):
    write_rows(tmp_path / "rows")
    (tmp_path / "again.py").write_text("""
import numpy as np
from mpi_minimax import LocalProblem

def make(agent):
    def gradient(x, y, batch):
        a = agent.features[batch].toarray() + y
        r = agent.labels[batch] - a @ x
        slope = -r / (1 + r**2 / 2) / len(batch)
        return slope @ a - (y @ y) * x, slope.sum() * x - (1 + x @ x) * y
    return LocalProblem(x0=np.zeros(6), y0=np.zeros(6), gradient=gradient, score=lambda x, a: a @ x)
""")
    spec = {
        "rounds": 20,
        "data": {"train": str(tmp_path / "rows")},
        "network": {"agents": 3},
        "algorithm": {"step": 0.1},
    }
    mine = solve(spec | {"problem": {"kind": "custom", "factory": f"{tmp_path}/again.py:make"}})
    built_in = solve(spec | {"problem": {"kind": "robust-regression"}})
    np.testing.assert_allclose(iterates(mine), iterates(built_in), atol=1e-14)
    for name in ("stationarity", "test_auc", "samples"):
        np.testing.assert_allclose(mine.metrics[name], built_in.metrics[name])


def test_a_stream_gets_the_same_batch_at_both_points(tmp_path):
    # The noise is additive, so it cancels in a difference exactly if the batch is the same.
    stream = with_keys(
        "rows=None, value=None, draw=lambda rng, size: rng.normal(size=(size, 2)), "
        "gradient=lambda x, y, batch: (x - batch.mean(axis=0), -y), "
        "expected_gradient=lambda x, y: (x, -y)"
    )
    algorithm = {"estimator": "spider", "strategy": "ed", "refresh_every": 999, "step": 0.3}
    result = solve(spec_for(tmp_path, stream, algorithm=algorithm, rounds=200))
    np.testing.assert_allclose(result.x[-1], result.x[-20], atol=1e-12)
    assert 0 < result.final["stationarity"] == pytest.approx(result.solution.x @ result.solution.x)
    assert "estimated" not in result.descriptions["stationarity"]


def test_auto_gives_x_the_shorter_step_where_j_is_nonconvex_in_it(tmp_path):
    # J = −3x²/2 + 4xy − y². Its maximum over y is convex, but equal steps diverge.
    game = with_keys("x0=1, value=None, gradient=lambda x, y, _: (-3 * x + 4 * y, 4 * x - 2 * y)")
    spec = spec_for(
        tmp_path, game, rounds=1500, algorithm={"method": "dama"}, output={"metrics_every": 0}
    )
    result = solve(spec)
    assert result.final["stationarity"] < 1e-12
    equal = {"algorithm.step": result.spec["algorithm"]["step_y"]}
    assert solve(spec, overrides=equal).status == "diverged"


def test_check_compares_the_gradient_with_finite_differences(tmp_path):
    assert "agrees" in plan_of(spec_for(tmp_path)).problem.self_test()
    assert "not tested" in plan_of(spec_for(tmp_path, with_keys("value=None"))).problem.self_test()
    for edit, block in [
        (("x[0] - 2 * pull * y", "2 * pull * y - x[0]"), "y"),
        (("centres[batch].mean(axis=0)", "centres.mean(axis=0)"), "x"),
    ]:
        with refused("code-invalid", f"gradient in {block}", "mine.py:make"):
            plan_of(spec_for(tmp_path, edit)).problem.self_test()


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (("return in_x,", "return in_x[:, None],"), ["gradient in x", "(2, 1)"]),
        (("return in_x, x[0] - 2 * pull * y", "return in_x"), ["gradient", "pair"]),
        (("return in_x,", "return in_x * np.nan,"), ["gradient", "agent 0", "NaN"]),
        (with_keys("value=lambda *_: np.inf"), ["value", "infinite"]),
        (with_keys("value=lambda *_: None"), ["value", "real numbers"]),
        (with_keys("x0=agent.rng.random(2)"), ["x0", "agent.shared_rng"]),
        (with_keys("metrics=lambda x, y: {'a/b': 1}"), ["metrics", "'a/b'"]),
        (("return in_x,", "return in_x + agent.rng.normal(),"), ["gradient", "rng"]),
        (with_keys("over_agents={'worst': 'max'}"), ["over_agents", "worst"]),
        (with_keys("metrics=lambda x, y: {'a': 1}, over_agents={'a': 'maxi'}"), ["'maxi'", "max?"]),
        (with_keys("rows=0"), ["rows"]),
        (with_keys("gradient=3"), ["gradient", "function"]),
        (with_keys("metrics=lambda x, y: {'seconds': 1}"), ["seconds"]),
        (("LocalProblem(**keys)", "keys"), ["LocalProblem", "dict"]),
    ],
)
def test_faults_name_the_function(tmp_path, edit, named):
    with refused("code-invalid", "mine.py:make", *named):
        solve(spec_for(tmp_path, edit), tmp_path / "run.h5")
    assert not list(tmp_path.glob("run.h5*"))


@pytest.mark.parametrize(
    ("edit", "code", "named"),
    [
        (("def make", "def made"), "code-missing", ["make", "made"]),
        (("pull=1.0", "pull"), "key-conflict", ["problem.options", "pull"]),
        (with_keys("score=lambda x, rows: 0"), "key-missing", ["score", "data"]),
    ],
)
def test_a_factory_that_does_not_fit_the_spec_is_named(tmp_path, edit, code, named):
    with refused(code, *named):
        solve(spec_for(tmp_path, edit), tmp_path / "run.h5")
    assert not list(tmp_path.glob("run.h5*"))


def test_an_exception_mid_run_shows_the_user_s_line_and_keeps_the_checkpoint(tmp_path):
    edit = "seen.append(len(batch))", "seen.append(1 / (len(seen) < 900))"
    spec = spec_for(
        tmp_path, edit, rounds=500, algorithm={"step": 0.1}, output={"checkpoint_seconds": 0}
    )
    with refused("code-raised", "gradient", 'mine.py", line', "ZeroDivision", kind=RunError):
        solve(spec, tmp_path / "run.h5")
    kept = mpi_minimax.load(tmp_path / "run.h5")
    assert kept.status == "running" and kept.rounds_done > 0 and kept.metrics.notna().all(axis=None)


def test_a_nan_mid_run_is_a_divergence_that_names_the_function(tmp_path):
    edit = "return in_x,", "return in_x * (np.nan if len(seen) > 900 else 1),"
    spec = spec_for(
        tmp_path, edit, rounds=500, algorithm={"step": 0.1}, output={"metrics_every": 0}
    )
    with Notes() as notes:
        assert mpi_minimax.run(spec, tmp_path / "run.h5").status == "diverged"
    assert notes.naming("run-diverged", "gradient", "mine.py:make", "agent")


def test_forgetting_the_rows_gets_a_warning(tmp_path):
    for edits in ([with_keys("rows=None")], []):
        with Notes() as notes:
            plan_of(spec_for(tmp_path, *edits))
        assert ("rows-unstated" in notes.warnings) == bool(edits)


def test_reading_a_result_never_imports_its_factory(tmp_path):
    solve(spec_for(tmp_path), tmp_path / "run.h5")
    (tmp_path / "mine.py").write_text("raise SystemExit")
    assert len(mpi_minimax.load(tmp_path / "run.h5").metrics) == 31


def test_the_numpy_example():
    assert len((ROOT / "examples/robust_logistic.py").read_text().splitlines()) < 40
    assert "agrees" in plan_of(ROOT / "examples/robust_logistic.yaml").problem.self_test()
    changes = {"output.metrics_every": 0}
    result = solve(ROOT / "examples/robust_logistic.yaml", overrides=changes)
    assert result.final["test_auc"] > 0.9


def test_metrics_are_taken_over_agents_as_asked(tmp_path):
    ways = {way: way for way in ("mean", "max", "min", "each")}
    keys = f"metrics=lambda x, y: dict.fromkeys({ways}, x[1] * agent.index**2), over_agents={ways}"
    problem = plan_of(spec_for(tmp_path, with_keys(keys))).problem
    metrics = problem.measure(np.array([[0, 3.0, 0], [0, -3, 0]]))
    assert {way: metrics[way].tolist() for way in ways} == {
        "mean": [5, -5],
        "max": [12, 0],
        "min": [0, -12],
        "each": [[0, 3, 12], [0, -3, -12]],
    }
    assert "largest" in problem.describe("max")


def test_a_function_is_a_factory_and_another_does_not_resume_it(tmp_path):
    def maker(gradient):
        return lambda agent: mpi_minimax.LocalProblem(x0=1, y0=1, rows=1, gradient=gradient)

    def make(agent):
        return maker(lambda x, y, batch: (x - agent.index, -y))(agent)

    spec = {"rounds": 90, "problem": {"kind": "custom", "factory": make}, "network": {"agents": 3}}
    assert mpi_minimax.run(spec, tmp_path / "run.h5").solution.x == pytest.approx([1], abs=1e-4)
    assert (
        mpi_minimax.run(spec | {"rounds": 99}, tmp_path / "run.h5", resume=True).rounds_done == 99
    )
    assert not plan_of(spec).problem.bilinear

    def make(agent):
        return maker(lambda x, y, batch: (y, x))(agent)

    spec["problem"]["factory"] = make
    with refused("resume-changed", "make"):
        mpi_minimax.run(spec | {"rounds": 200}, tmp_path / "run.h5", resume=True)
    assert plan_of(spec).problem.bilinear


def shifted_by(shift, tmp_path):
    """The predictions of a model that scores every row as what `shift` makes of the agent."""

    def make(agent):
        return mpi_minimax.LocalProblem(
            x0=[0.0],
            y0=[],
            gradient=lambda x, y, batch: (x, y),
            score=lambda x, features: np.full(features.shape[0], shift(agent)),
        )

    rows, labels = write_rows(tmp_path / "rows", rows=160)
    spec = {
        "rounds": 1,
        "problem": {"kind": "custom", "factory": make},
        "data": {"train": str(tmp_path / "rows")},
        "network": {"agents": 2},
    }
    return solve(spec, tmp_path / "run.h5").predict(rows, factory=make), labels


def test_a_score_sees_the_run_s_own_positive_share_when_it_predicts(tmp_path):
    scores, labels = shifted_by(lambda agent: agent.positive_share, tmp_path)
    assert scores == pytest.approx(np.full(160, np.mean(labels > 0)))


def test_a_score_that_needs_the_training_labels_cannot_predict(tmp_path):
    with refused("code-invalid", "agent.labels"):
        shifted_by(lambda agent: agent.labels.mean(), tmp_path)
