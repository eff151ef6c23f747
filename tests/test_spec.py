from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PAIRINGS, parse, plan_of, refused

from mpi_minimax._core.documents import dump_yaml, parse_yaml
from mpi_minimax._network.topologies import TOPOLOGIES
from mpi_minimax._run.spec import Spec, parse_assignments

BASE = {"data": {"train": "a9a"}, "network": {"agents": 4}}
CLEAN = """rounds: 10000
problem: {penalty: 0.001}
data: {train: a9a, test: 0.25}
network: {agents: 4, topology: erdos-renyi, lazy: false}
algorithm: {estimator: page, strategy: atc-gt, batch: 10}
"""


def from_text(tmp_path, text):
    (tmp_path / "spec.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return parse(tmp_path / "spec.yaml")


def test_the_defaults():
    assert parse(BASE).document() == {
        "seed": 0,
        "rounds": 2000,
        "problem": {"kind": "auc", "penalty": 0.001, "positive_share": "rows"},
        "data": {"train": "a9a", "test": 0.2, "validation": 0, "partition": "iid", "scale": "none"},
        "network": {"agents": 4, "topology": "ring", "weights": "metropolis", "lazy": "auto"},
        "algorithm": {
            "method": "dsgda",
            "estimator": "zerosarah",
            "strategy": "damped-gt",
            **dict.fromkeys(["step_x", "step_y", "batch", "first_batch", "rho", "tuning"], "auto"),
            "eta": 0.9,
        },
        "output": {"iterates_every": 1, "metrics_every": 1, "checkpoint_seconds": 60},
    }


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("0.001", "1e-3"),
        ("0.001", "'1E-3'"),
        ("10000", "1e4"),
        ("10000", "10_000"),
        ("batch: 10", "batch: 010"),
        ("batch: 10", "batch: '10'"),
        ("0.25", "'0.25'"),
        ("atc-gt", "ATC_GT"),
        ("erdos-renyi", "Erdos Renyi"),
        ("erdos-renyi", "Erdős–Rényi"),
        ("a9a", "A9A"),
        ("false", "no"),
        ("\n", "\r\n"),
        ("rounds", "\ufeffrounds"),
        ("rounds", "---\noutput:\nrounds"),
    ],
)
def test_as_people_type_it(tmp_path, clean, typed):
    assert from_text(tmp_path, CLEAN.replace(clean, typed)) == from_text(tmp_path, CLEAN)


BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 6)}]\n" for n in range(12)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        (CLEAN + "rounds: 5\n", ("file-format", "line 6", "rounds")),
        ("data:\n\ttrain: a9a\n", ("file-format", "line 2", "tab")),
        (CLEAN + "seed: 2024-13-45\n", ("file-format", "YAML")),
        (CLEAN + "seed: !!python/object/apply:os.getcwd []\n", ("file-format", "line 6")),
        (CLEAN.encode("utf-16"), ("file-encoding", "UTF-8")),
        ("", ("file-format", "key: value")),
        ("- rounds\n", ("file-format", "key: value")),
        (BOMB, ("limit-exceeded", "100,000")),
        ("a: &a [*a]\n", ("limit-exceeded", "100,000")),
        ("a: " + "[" * 5000, ("limit-exceeded", "32 levels")),
        (CHAIN, ("limit-exceeded", "32 levels")),
        ("#" * 300_000, ("limit-exceeded", "256 KiB")),
    ],
    ids=range(12),
)
def test_bad_text_is_refused(tmp_path, text, refusal):
    with refused(*refusal, "spec.yaml"):
        from_text(tmp_path, text)


@pytest.mark.parametrize(
    ("overrides", "code", "named"),
    [
        ({"round": 5}, "key-unknown", ["round ", "rounds?"]),
        ({"algorithm.stepx": 1}, "key-unknown", ["stepx", "step_x?"]),
        ({"algorithm.beta": 0.1}, "key-conflict", ["beta", "grace, storm"]),
        ({"algorithm.method": "dama", "algorithm.eta": 1}, "key-conflict", ["eta", "damped-gt"]),
        ({"network.edge_probability": 0.3}, "key-conflict", ["erdos-renyi"]),
        ({"problem.noise": 1}, "key-conflict", ["quadratic"]),
        ({"algorithm.method": "dsgd"}, "key-value", ["dsgda?"]),
        ({"algorithm.estimator": "page"}, "key-missing", ["algorithm.strategy"]),
        ({"algorithm.step": 1, "algorithm.step_y": 2}, "key-conflict", ["algorithm.step_y"]),
        ({"algorithm.step_x": float("nan")}, "key-value", ["step_x", "above 0"]),
        ({"algorithm.step_x": "0,1"}, "key-value", ["step_x", "above 0", "auto", "'0,1'"]),
        ({"rounds": 2.5}, "key-value", ["rounds", 2.5]),
        ({"rounds": True}, "key-value", ["rounds", True]),
        ({"rounds": "²"}, "key-value", ["rounds", "²"]),
        ({"data.test": 1}, "key-value", ["data.test", "below 1"]),
        ({"data.test": 0.6, "data.validation": 0.4}, "key-conflict", ["data.validation"]),
        ({"data.concentration": 1}, "key-conflict", ["data.partition", "dirichlet"]),
        ({"data": None}, "key-missing", ["data.train"]),
        ({"data": "a9a"}, "key-value", ["data", "key: value"]),
        ({"problem.kind": "pl-game"}, "key-conflict", ["pl-game", "data"]),
        ({"network.topology": "ring", "network.edges": "e"}, "key-conflict", ["edges", "topology"]),
        ({"stop_at.metric": "test_auc"}, "key-conflict", ["below", "above"]),
        ({"rounds.x": 1, "rounds": 1, "network.agents.x": 2}, "key-value", ["network.agents.x"]),
        ({"sweep.seed": [1]}, "key-conflict", ["mpi-minimax sweep"]),
    ],
)
def test_bad_keys_and_values_are_named(overrides, code, named):
    with refused(code, *named):
        parse(BASE, **overrides)


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        "data: {train: ./a9a, test: t.svm}\nnetwork: {edges: e.txt}"
    )
    spec = parse(tmp_path / "spec.yaml", **parse_assignments(["data.test=other.svm"]))
    assert (spec.data.train, spec.network.edges) == (str(tmp_path / "a9a"), str(tmp_path / "e.txt"))
    assert spec.data.test == str(Path.cwd() / "other.svm")


def test_a_recipe_with_a_part_replaced_loses_its_name_unless_it_is_dama():
    replaced = {"algorithm.strategy": "extra"}
    assert parse(BASE, **replaced, **{"algorithm.method": "dama"}).algorithm.title == (
        "dama (page + extra)"
    )
    assert parse(BASE, **replaced, **{"algorithm.method": "dsgda"}).algorithm.method is None


@pytest.mark.parametrize(("method", "noted"), [("dm-hsgd", True), ("dsgda", False), (None, False)])
def test_a_method_of_which_no_part_is_left_is_noted(method, noted):
    parts = {"method": method, "estimator": "zerosarah", "strategy": "damped-gt"}
    spec = {"problem": {"kind": "quadratic"}, "network": {"agents": 3}, "algorithm": parts}
    notes = [(note.code, "dm-hsgd" in note.text) for note in plan_of(spec).notes]
    assert notes == ([("method-overruled", True)] if noted else [])


def test_numpy_values_from_python_are_taken():
    assert parse(BASE, rounds=np.int64(7), **{"algorithm.step": np.float32(0.5)}).rounds == 7


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    st.sampled_from([pair.values for pair in PAIRINGS]),
    st.sampled_from(list(TOPOLOGIES)),
    st.floats(1e-300, 1e100) | st.just("auto"),
    st.integers(1, 10**15) | st.sampled_from(["auto", "full"]),
    st.text(min_size=1) | st.integers(-9, 9) | st.sampled_from(["no", "1e3", "null", "2020-01-01"]),
    st.integers(0, 2**63 - 1),
)
def test_a_spec_survives_the_round_trip_through_yaml(pairing, topology, step, batch, label, seed):
    algorithm = {"estimator": pairing[0], "strategy": pairing[1], "step_y": step, "batch": batch}
    overrides = {"network.topology": topology, "data.label": label, "data.positive": label}
    spec = parse(BASE, algorithm=algorithm, seed=seed, **overrides)
    assert Spec.parse(parse_yaml(dump_yaml(spec.document()), "text")) == spec
