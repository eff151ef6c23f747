"""A method from a user's own file, and the mistakes that users make in one."""

import json
import textwrap

import numpy as np
import pytest
from support import assert_same_run, cli, codes_in, iterates, plan_of, refused, solve

import mpi_minimax
from methods.dense import CLIPPED, MOMENTUM
from mpi_minimax import RunError, Strategy
from mpi_minimax.testing import check_method

HEAD = "import numpy as np\nfrom mpi_minimax import Estimator, Strategy\n"
STEP = "s.z = run.project(run.mix(z=s.z + run.step * g))"


def strategy(*lines, fields=""):
    """Its own lines start at line 7."""
    body = textwrap.indent("\n".join(["g = run.gradient(s.z)", *lines]), " " * 8)
    return f"{HEAD}class Mine(Strategy):\n    {fields}\n    def round(self, s, run):\n{body}\n"


def estimator(*lines, fields=""):
    body = textwrap.indent("\n".join(["g = oracle.gradient(z, oracle.draw())", *lines]), " " * 8)
    head = f"{HEAD}class Mine(Estimator):\n    {fields}\n"
    return f"{head}    def estimate(self, s, z, oracle):\n{body}\n"


def spec_with(folder, source, **algorithm):
    (folder / "mine.py").write_text(source)
    role = "estimator" if "(Estimator)" in source else "strategy"
    parts = {"estimator": "sgd", "strategy": "gossip", role: f"{folder}/mine.py:Mine"}
    return {
        "rounds": 12,
        "problem": {"kind": "quadratic", "dim_x": 3, "dim_y": 2, "samples": 20},
        "network": {"agents": 4},
        "algorithm": {**parts, "step": 0.05, **algorithm},
    }


COUPLES, UNREPEATABLE = "rule-couples-agents", "rule-unrepeatable"
RAISED, INVALID = "code-raised", "code-invalid"
# The source, the code of its refusal, and what that names.
MISTAKES = {
    "norm of the block": (strategy("g = g / np.linalg.norm(g)", STEP), COUPLES, "line 8"),
    "mean of the block": (strategy("g = g - g.mean(axis=0)", STEP), COUPLES),
    "only when large": (strategy("g = g / max(1, abs(g).max() / 1e3)", STEP), COUPLES),
    "only at a restart": (
        strategy("g = g if run.round % 50 != 49 else g[::-1]", STEP),
        COUPLES,
        "round 99",
    ),
    "first row": (strategy("g = g * np.sign(g[0])", STEP), COUPLES),
    "mix that some reach": (
        strategy("if (run.norm(g) > 4).any():", "    g = run.mix(g=g)", STEP),
        COUPLES,
        "g in run.mix (line 8)",
    ),
    "branch on an array": (
        strategy("if run.norm(g) > 1:", "    g = g / 2", STEP),
        RAISED,
        "np.where",
    ),
    "misspelt, read": (
        strategy("g = g + s.velocty", STEP, fields='state = ("velocity",)'),
        RAISED,
        "line 7",
        "s.velocty",
        "velocity?",
    ),
    "undeclared, set": (strategy("s.last_g = g", STEP), RAISED, "last_g", "`state`"),
    "kept on self": (strategy("self.last = g", STEP), RAISED, "line 7", "`state`"),
    "kept in a global": (strategy("n.append(1)", "g = g / len(n)", STEP) + "n = []", UNREPEATABLE),
    "unkeyed draw": (
        strategy("g = g + np.random.randn(*g.shape)", STEP),
        UNREPEATABLE,
        "np.random",
    ),
    "seeded by hand": (
        strategy("g = g + np.random.default_rng(run.round).normal(size=g.shape)", STEP),
        COUPLES,
    ),
    "draw for no agent": (
        strategy("g = g + run.random.normal(size=5)", STEP),
        RAISED,
        "size 5",
        "shared_random",
    ),
    "state's shape": (
        strategy("s.size = run.norm(g)", STEP, fields='state = ("size",)'),
        RAISED,
        "s.size",
        "(4, 1)",
        "`scalars`",
    ),
    "lost axis": (
        strategy("g = g / np.linalg.norm(g, axis=1)", STEP),
        RAISED,
        "line 7",
        "broadcast",
    ),
    "gradient of x": (
        strategy("run.gradient(s.z[:, run.x])", STEP),
        RAISED,
        "run.gradient",
        "(4, 3)",
    ),
    "state is None": (strategy(STEP, "s.z = None"), RAISED, "s.z", "NoneType"),
    "unnamed mix": (strategy("s.z = run.mix(s.z)"), RAISED, "run.mix(z=s.z)"),
    "one name, two widths": (
        strategy("run.mix(z=run.norm(g))", STEP),
        RAISED,
        "z in run.mix",
        "5 columns",
    ),
    "returned iterate": (strategy("return run.mix(z=s.z)"), RAISED, "TypeError", "s.z"),
    "step in place": (strategy("run.step *= 0.9", STEP), RAISED, "line 7", "in place"),
    "no comma": (strategy(STEP, fields='state = ("m")'), INVALID, "state", "'m'"),
    "z declared": (strategy(STEP, fields='state = ("z",)'), INVALID, "s.z"),
    "no such message": (
        strategy(STEP, fields='keeps_sum = ("traker",)'),
        INVALID,
        "keeps_sum",
        "traker",
    ),
    "not linear": (
        strategy("g = g * g", STEP, fields="linear = True"),
        RAISED,
        "line 7",
        "linear = True",
    ),
    "frozen branch": (
        strategy("g = g * (1 if run.round else 2)", STEP, fields="linear = True"),
        RAISED,
        "run.round",
        "linear = True",
    ),
    "exception": (
        strategy("1 / 0"),
        RAISED,
        'mine.py", line 7, in round',
        "1 / 0",
        "ZeroDivisionError",
    ),
    "syntax": (strategy("g +"), RAISED, "line 7", "SyntaxError"),
    "no round": (f"{HEAD}class Mine(Strategy):\n    pass", INVALID, "round(self, s, run)"),
    "no subclass": ("class Mine:\n    pass", INVALID, "mpi_minimax.Strategy"),
    "estimator's rows": (estimator("return g / abs(g).max()"), COUPLES),
    "estimator's draws": (estimator("return g * np.random.rand()"), UNREPEATABLE),
    "no estimate": (estimator("pass"), RAISED, "estimate", "NoneType"),
    "estimator moves z": (estimator("z += g", "return g"), RAISED, "line 7", "in place"),
    "half a sample": (estimator("oracle.draw(0.5)"), RAISED, "line 7", "not 0.5"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_before_the_run(tmp_path, name):
    source, *expected = MISTAKES[name]
    with refused(*expected) as refusal:
        plan_of(spec_with(tmp_path, source))
    assert "_methods" not in str(refusal.value)


def test_check_and_run_exit_2_on_a_mistake_and_write_nothing(tmp_path):
    spec = spec_with(tmp_path, MISTAKES["norm of the block"][0])
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    done = cli("check", tmp_path / "spec.yaml")
    assert (done.returncode, codes_in(done.stderr)) == (2, [COUPLES])
    with refused(COUPLES):
        solve(spec, tmp_path / "run.h5")
    assert not list(tmp_path.glob("run.h5*"))


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ({"step": "auto"}, ["step-missing", "algorithm.step"]),
        ({"strategy_options": {"limt": 1}}, ["key-unknown", "strategy_options.limt", "limit?"]),
        ({"strategy_options": {"limit": "big"}}, ["key-value", "strategy_options.limit", "big"]),
        ({"strategy_options": {"sizes": [1, "a"]}}, ["key-value", "sizes", "`int`"]),
        ({"strategy_options": {"rate": 1}}, ["key-unknown", "rate: float"]),
        ({"limit": 1}, ["key-unknown", "algorithm.strategy_options.limit"]),
        ({"strategy": "mine.py"}, ["key-value", "file.py:class"]),
    ],
)
def test_options_are_checked(tmp_path, algorithm, expected):
    fields = "limit: float = 1.0; sizes: tuple[int, ...] = (1,); rate = 0.1"
    with refused(*expected):
        plan_of(spec_with(tmp_path, strategy(STEP, fields=fields), **algorithm))


def test_a_rule_that_does_not_project_is_refused_under_a_constraint(tmp_path):
    spec = spec_with(tmp_path, strategy("s.z = run.mix(z=s.z + run.step * g)"))
    with refused("rule-unprojected", "run.project"):
        plan_of(spec, **{"problem.constraint_y": "simplex"})


def test_a_rule_with_the_wrong_sign_has_no_auto_step(tmp_path):
    source = strategy("g = -100 * g", STEP, fields="linear = True")
    with refused("step-missing", "run.step"):
        plan_of(spec_with(tmp_path, source, step="auto"))


def test_a_rule_that_never_mixes_z_is_found_out(tmp_path):
    result = solve(spec_with(tmp_path, strategy("s.z = s.z + run.step * g")))
    assert "rule-unmixed" in [note.code for note in result.notes]
    lines = "s.z = s.z + run.step * (g + 0 * run.mix(g=g))"
    result = solve(spec_with(tmp_path, strategy(lines), step=0.01), overrides={"rounds": 500})
    assert "agents-disagree" in [note.code for note in result.notes]
    with pytest.raises(AssertionError, match="distance to the solution went"):
        check_method(f"{tmp_path}/mine.py:Mine", rounds=300)


def test_a_later_exception_shows_the_user_s_line(tmp_path):
    spec = spec_with(tmp_path, strategy("assert run.round != 11", STEP))
    with refused(RAISED, 'mine.py", line 7, in round', "assert run.round", kind=RunError):
        solve(spec, tmp_path / "run.h5")


def test_a_declared_bound_gives_auto_steps(tmp_path):
    plan = plan_of(
        spec_with(tmp_path, strategy(STEP, fields="step_bound = 0.2"), step="auto", batch="full")
    )
    smoothness = plan.problem.curvature().smoothness
    assert plan.spec.algorithm.step_y == pytest.approx(0.7 * 0.2 / smoothness, rel=5e-3)


def test_a_linear_rule_is_fused_and_gives_the_built_in_one_s_bits(tmp_path):
    lines = (
        "z, t = run.mix(z=s.z, t=s.t)",
        "s.t, s.last = t + g - s.last, g",
        "s.z = z + s.t * run.step",
    )
    source = strategy(*lines, fields='linear = True; state = ("t", "last")')
    spec = spec_with(tmp_path, source, step="auto")
    assert plan_of(spec).algorithm.is_fused
    built_in = solve(spec, overrides={"algorithm.strategy": "non-atc-gt"})
    assert iterates(solve(spec)).tobytes() == iterates(built_in).tobytes()


@pytest.mark.parametrize(
    "lines",
    [
        ["s.z = s.z + run.step * g / 2"],
        ["ahead = run.mix(z=s.z) + run.step * g", "s.z = ahead + run.step * run.gradient(ahead)"],
        ["s.m = run.mix(m=run.mix(g=g))", "s.z = run.mix(z=s.z) - -run.step * s.m"],
    ],
)
def test_any_linear_rule_does_the_same_when_compiled(tmp_path, lines):
    spec = spec_with(tmp_path, strategy(*lines, fields='linear = True; state = ("m",)'))
    late = {"algorithm.schedule": {"kind": "steps", "at": [99]}}
    fused, written = solve(spec), solve(spec, overrides=late)
    np.testing.assert_allclose(iterates(fused), iterates(written), rtol=0, atol=1e-14)


def test_shared_and_swapped_arrays_and_draws_survive_a_resume(tmp_path):
    lines = (
        "s.a += g * run.random.uniform(0.5, 1) + 0.01 * run.random.standard_normal(g.shape)",
        "g = g + 0.1 * (s.a + s.b - s.before) * run.shared_random.random()",
        "s.a, s.b, s.before = s.b, s.a[:, ::-1], s.z",
        "if run.round % 3 == 0:",
        "    s.a = s.b = run.gradient(s.z).astype('f4')",
        STEP,
    )
    spec = spec_with(tmp_path, strategy(*lines, fields='state = ("a", "b", "before")'))
    solve(spec, tmp_path / "run.h5", {"rounds": 4})
    resumed = solve(spec, tmp_path / "run.h5", resume=True)
    assert_same_run(resumed, solve(spec))


def test_draws_differ_by_agent_round_and_seed_and_batches_are_fresh(tmp_path):
    lines = (
        "s.z = run.mix(z=0 * g) + run.random.random()",
        "s.z[:, 1] = run.shared_random.random()",
        "s.z[:, 2] = run.norm(run.gradient(0 * g) - run.gradient(0 * g))[:, 0]",
    )
    spec = spec_with(tmp_path, strategy(*lines))
    z = np.array([iterates(solve(spec, overrides={"seed": k}))[1:] for k in (0, 1)])
    assert [len(np.unique(z[..., column])) for column in (0, 1)] == [2 * 12 * 4, 2 * 12]
    assert z[..., 2].min() > 0


def test_a_draw_keeps_the_arguments_that_follow_its_size(tmp_path):
    line = "s.z = run.mix(z=0 * g) + run.random.choice(5, g.shape, False)"  # without replacement
    z = iterates(solve(spec_with(tmp_path, strategy(line))))[1:]
    assert (np.sort(z, axis=2) == np.arange(5)).all()


def test_an_edited_rule_is_refused_and_a_result_needs_no_rule(tmp_path):
    spec = spec_with(tmp_path, strategy(STEP, fields="limit: float = 1"))
    solve(spec, tmp_path / "run.h5", {"rounds": 5})
    with refused("resume-changed", "strategy_options.limit", 1, 2):
        solve(spec, tmp_path / "run.h5", {"algorithm.strategy_options.limit": 2}, resume=True)
    spec_with(tmp_path, strategy("g = 2 * g", STEP, fields="limit: float = 1"))
    with refused("resume-changed", "mine.py:Mine"):
        solve(spec, tmp_path / "run.h5", resume=True)
    (tmp_path / "mine.py").write_text("raise SystemExit")
    for words in (["inspect"], ["table"], ["plot", "-o", str(tmp_path / "run.svg")]):
        assert cli(*words, tmp_path / "run.h5").returncode == 0


class Signs(Strategy):
    rate: float = 0.5

    def round(self, s, run):
        step = run.step * np.tanh(self.rate * run.gradient(s.z))
        s.z = run.mix(z=s.z + step)


def test_a_class_from_python_or_a_module_is_the_same_rule(tmp_path):
    spec = spec_with(tmp_path, "", strategy=Signs, strategy_options={"rate": 2})
    given = mpi_minimax.run(spec, tmp_path / "object.h5")
    named = solve(spec, overrides={"algorithm.strategy": f"{__name__}:Signs"})
    assert iterates(given).tobytes() == iterates(named).tobytes()


def test_the_contract_passes_a_sound_rule():
    check_method(CLIPPED, exact=True, step=0.2, rounds=600)


@pytest.mark.full
def test_the_contract_takes_estimators_and_instances_and_names_what_others_break(tmp_path):
    check_method(MOMENTUM, rounds=300)
    check_method(Signs(rate=2), rounds=300)
    with pytest.raises(AssertionError, match=r"not below 1e-08"):
        check_method(Signs, exact=True, rounds=300)
    for source, message in [
        (MISTAKES["unkeyed draw"][0], "two answers"),
        (strategy("g = -0.01 * g", STEP), "distance to the solution went"),
        (strategy("g = g * abs(run.step).sum()", STEP, fields="linear = True"), "when compiled"),
    ]:
        (tmp_path / "mine.py").write_text(source)
        with pytest.raises(AssertionError, match=message):
            check_method(f"{tmp_path}/mine.py:Mine", rounds=50, step=0.05)
