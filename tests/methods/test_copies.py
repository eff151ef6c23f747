"""The built-in methods have no privilege: a user's copy of `strategies.py` runs as they do."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import Notes, assert_same_run, first_only, iterates, refused, solve, write_rows

import mpi_minimax
from mpi_minimax import Estimator, InputError, Strategy, strategies

CLASSES = {
    "ed": "ExactDiffusion",
    "extra": "Extra",
    "atc-gt": "AtcTracking",
    "semi-atc-gt": "SemiAtcTracking",
    "non-atc-gt": "NonAtcTracking",
    "damped-gt": "DampedTracking",
    "project-gt": "ProjectedTracking",
    "extragradient": "Extragradient",
    "gossip": "Gossip",
    "adaptive-gossip": "AdaptiveGossip",
    "adaptive-gt": "AdaptiveTracking",
    "adam-gossip": "AdamGossip",
}
GAME = {
    "rounds": 6,
    "problem": {"kind": "quadratic", "dim_x": 3, "dim_y": 2, "samples": 20},
    "network": {"agents": 4},
    "algorithm": {"estimator": "page"},
}
ED = {"ed", "extra"}
# What changes in the spec, and the strategies that are then refused.
CASES = {
    "plain": ({}, set()),
    "local steps": ({"algorithm.local_steps": 5}, {"extra"}),
    "lost links": ({"network.link_loss": 0.2}, set()),
    "lost messages, local steps": ({"network.message_loss": 0.2, "algorithm.local_steps": 2}, ED),
    "compressed": ({"network.compression": {"bits": 8}}, set()),
    "directed": ({"network.directed": True}, ED),
    "an eigenvalue of -1/3": ({"network.lazy": False}, ED),
    "optimistic": ({"algorithm.optimistic": True}, {"extragradient"}),
    "bilinear": ({"problem": {"kind": "matrix-game"}}, set()),
    "DAMA's theory": ({"algorithm.tuning": "theory"}, set(CLASSES) - ED - {"atc-gt"}),
    "DSGDA's theory": (
        {"algorithm.tuning": "theory", "algorithm.estimator": "zerosarah"},
        set(CLASSES) - {"damped-gt"},
    ),
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return shutil.copy(strategies.__file__, tmp_path_factory.mktemp("copy"))


def outcome(spec, strategy, overrides):
    """The code of the refusal, or all that the run chose, said and did."""
    try:
        result = solve(spec, overrides=overrides | {"algorithm.strategy": strategy})
    except InputError as error:
        return error.code
    chosen = dict(result.spec["algorithm"])
    chosen |= chosen.pop("strategy_options", {}) | {"strategy": None}
    notes = [note.code for note in result.notes if note.code != "rule-replaced"]  # of users' rules
    return chosen, result.spec["network"], notes, iterates(result).tobytes(), result.final["bytes"]


@pytest.mark.halved
@pytest.mark.parametrize("case", first_only(CASES, 5))
@pytest.mark.parametrize("name", CLASSES)
def test_a_copy_has_the_same_steps_notes_refusals_and_bits(copy, name, case):
    overrides, refusals = CASES[case]
    built_in = outcome(GAME, name, overrides)
    assert isinstance(built_in, str) == (name in refusals), built_in
    assert outcome(GAME, f"{copy}:{CLASSES[name]}", overrides) == built_in


@pytest.mark.parametrize("name", ["adaptive-gossip", "adaptive-gt"])
def test_a_copy_has_the_same_adaptive_steps_where_the_gradient_lasts(copy, tmp_path, name):
    write_rows(tmp_path / "rows")
    spec = GAME | {"problem": {"kind": "dro"}, "data": {"train": str(tmp_path / "rows")}}
    built_in = outcome(spec, name, {})
    assert built_in[0]["step_x"] != built_in[0]["step_y"]
    assert outcome(spec, f"{copy}:{CLASSES[name]}", {}) == built_in


def test_every_strategy_that_a_spec_can_name_is_copied_here():
    with refused("key-value", ", ".join(CLASSES) + "."):
        solve(GAME, overrides={"algorithm.strategy": "none"})


def test_the_file_imports_public_names_only():
    for node in ast.walk(ast.parse(Path(strategies.__file__).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mpi_minimax"):
            assert node.module == "mpi_minimax"
            assert {alias.name for alias in node.names} <= set(mpi_minimax.__all__)
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            assert node.attr == "_move"  # its own


@pytest.mark.parametrize(
    ("name", "steps", "noted"),
    [("AtcTracking", 3, True), ("AtcTracking", 1, False), ("Extragradient", 3, False)],
)
def test_a_copy_whose_round_does_not_run_is_told_which_one_does(copy, name, steps, noted):
    keys = {"algorithm.strategy": f"{copy}:{name}", "algorithm.local_steps": steps}
    said = [note.text for note in solve(GAME, overrides=keys).notes if note.code == "rule-replaced"]
    assert len(said) == noted and all(name in text and "LocalTracking" in text for text in said)


class Clipping(strategies.ExactDiffusion):
    def round(self, s, run):
        u = s.z + run.step * np.clip(run.gradient(s.z), -1, 1)
        s.z = run.mix(z=u + s.correction)
        s.correction = s.z - u


class FreeClipping(Clipping):
    linear = False
    step_bound = 1.0


def test_a_rule_that_only_inherits_linear_is_told_how_to_use_numpy():
    with refused("code-raised", "linear = False", "step_bound"):
        solve(GAME, overrides={"algorithm.strategy": Clipping})
    final = solve(GAME, overrides={"algorithm.strategy": FreeClipping, "rounds": 300}).final
    assert final["distance"] < 1e-3


class Halved(strategies.AtcTracking):
    def round(self, s, run):
        s.z = run.mix(z=s.z / 2 + 0 * run.mix(tracker=run.gradient(s.z)))


def test_a_subclass_with_a_new_round_inherits_no_local_form_and_no_theorem():
    keys = {"algorithm.strategy": Halved, "algorithm.step": 0.1}
    spec = GAME | {"problem": {"kind": "pl-game", "samples": 8}}
    z = iterates(solve(spec, overrides=keys | {"algorithm.local_steps": 3}))
    assert z[0].any()
    np.testing.assert_allclose(z[1], z[0] / 8)
    with refused("theory-inapplicable"):
        solve(spec, overrides=keys | {"algorithm.tuning": "theory"})


class BadLocalForm(strategies.Gossip):
    def with_local_steps(self, steps):
        return Pooling()


class Pooling(Strategy):
    step_bound = 1

    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * run.gradient(s.z).mean(axis=0))


def test_a_local_form_is_rehearsed():
    solve(GAME, overrides={"algorithm.strategy": BadLocalForm})
    with refused("rule-couples-agents"):
        solve(GAME, overrides={"algorithm.strategy": BadLocalForm, "algorithm.local_steps": 2})


class Wordy(Strategy):
    """`gossip`, with options whose names the hooks might have taken."""

    linear = True
    looks_ahead: bool = True
    usual_step: float = 9.0
    gap_power: float = 9.0
    local: bool = True
    steps: int = 9

    def round(self, s, run):
        s.z = run.mix(z=s.z) + run.step * run.gradient(s.z)


class WordySgd(Estimator):
    first_batch: int = 1000
    needs_rows: bool = True
    errors_average: bool = False
    bind: int = 1
    automatic: bool = True

    def estimate(self, s, z, oracle):
        return oracle.gradient(z, oracle.draw())


def test_options_are_not_taken_for_hooks():
    mine = {"estimator": WordySgd, "strategy": Wordy, "optimistic": True}
    built_in = {"estimator": "sgd", "strategy": "gossip", "optimistic": True}
    first, second = (iterates(solve(GAME | {"algorithm": each})) for each in (mine, built_in))
    assert first.tobytes() == second.tobytes()


class OwnPage(Estimator):
    """`page`, with the hooks that it has."""

    state = ("g", "previous_z")
    options_that_are_batches = ("batch", "large")

    large: int | str = "auto"
    chance: float | str = "auto"

    def bind_in_place(self, s, z, oracle):
        def update():
            if not oracle.calls or oracle.coin() < self.chance:
                s.g = oracle.gradient(z, oracle.draw(self.large))
            else:
                batch = oracle.draw()
                oracle.add_gradient(s.g, s.previous_z, batch, -1.0)
                oracle.add_gradient(s.g, z, batch)
            s.previous_z = z

        return update

    def forgetting(self):
        return self.chance

    def automatic_options(self, size):
        return {"large": size.everything, "chance": size.drawn(self.batch) / size.rows}


def test_an_estimator_with_the_public_hooks_is_page():
    spec = GAME | {"rounds": 30}
    mine = {"algorithm.strategy": "ed", "algorithm.estimator": OwnPage}
    built_in = solve(spec, overrides={"algorithm.strategy": "ed"})
    assert iterates(solve(spec, overrides=mine)).tobytes() == iterates(built_in).tobytes()
    with refused("batch-too-large", "large", 21):
        solve(spec, overrides=mine | {"algorithm.estimator_options.large": 21})


class Visits(Estimator):
    """Weighs the gradient by how often its rows were drawn."""

    state_by_sample = ("visits",)
    batch_when_auto = 3

    def estimate(self, s, z, oracle):
        batch, first = oracle.draw(), np.cumsum(oracle.rows) - oracle.rows
        rows = batch.samples.reshape(len(z), -1) + first[:, None]
        s.visits[rows] += 1
        return oracle.gradient(z, batch) / s.visits[rows, 0].mean(axis=1, keepdims=True)


def test_state_by_sample_is_resumed_and_refused_on_a_stream(tmp_path):
    spec = GAME | {"algorithm": {"estimator": Visits, "strategy": "gossip"}}
    solve(spec, tmp_path / "run.h5", {"rounds": 3})
    with Notes() as notes:
        resumed = solve(spec, tmp_path / "run.h5", resume=True)
    assert not notes.warnings and resumed.spec["algorithm"]["batch"] == 3
    assert_same_run(resumed, solve(spec))
    with refused("pairing-refused", "Visits"):
        solve(spec, overrides={"problem.samples": "stream"})
