"""Every count in a spec or on the command line has a limit, which the manual states."""

import re
from unittest.mock import patch

import click
import msgspec
import msgspec.inspect as types
import pytest
from faults.fault_jobs import QUADRATIC, write_spec
from support import ESTIMATORS, ROOT, STRATEGIES, cli, codes_in, parse, program, refused, solve

from mpi_minimax import Estimator, Strategy
from mpi_minimax._core.keys import Part, Section

LIMITS = (ROOT / "docs/reference/limits.md").read_text()
STATED = {name.rpartition(".")[2] for name in re.findall(r"`([^`]+)`", LIMITS)}
STREAM = {"problem.samples": "stream", "algorithm": {"estimator": "page", "strategy": "ed"}}
POLICY = {"problem.kind": "policy-evaluation"}


def typed_keys():
    """The fields of every part, and the keys that are taken one by one."""
    with patch.object(Section, "take", autospec=True, side_effect=Section.take) as take:
        parse({"data": {"train": "digits"}, "network": {"agents": 2}})
    yield from (call.args[1:3] for call in take.call_args_list)
    parts, registered = [Part], {*STRATEGIES.values(), *ESTIMATORS.values()}
    for part in parts:
        parts += part.__subclasses__()
        # A spec cannot choose a rule or an estimator that is not registered.
        is_inner = issubclass(part, Strategy | Estimator) and part not in registered
        if part.__module__.startswith("mpi_minimax.") and not is_inner:
            yield from ((field.name, field.type) for field in msgspec.structs.fields(part))


def whole_numbers_in(kind):
    if isinstance(kind, types.Metadata):
        return whole_numbers_in(kind.type)
    if isinstance(kind, types.CollectionType):
        return whole_numbers_in(kind.item_type)
    if not isinstance(kind, types.UnionType):
        return [kind] if isinstance(kind, types.IntType) else []
    if any(isinstance(one, types.StrType) for one in kind.types):
        return []  # a column or a label, whose number is only a name
    return [found for one in kind.types for found in whole_numbers_in(one)]


def test_every_count_in_a_spec_has_a_stated_limit():
    counts = [
        (key, found.le)
        for key, kind in typed_keys()
        for found in whole_numbers_in(types.type_info(kind))
    ]
    assert {"rounds", "mixes", "agents", "dim_x", "at", "bits"} <= {key for key, _ in counts}
    assert [key for key, most in counts if most is None] == []
    assert [key for key, _ in counts if key not in STATED] == [], "add it to limits.md"


def test_every_count_of_a_command_has_a_stated_limit():
    counts = [
        (max(option.opts, key=len), getattr(option.type, "max", None))
        for command in program.commands.values()
        for option in command.params
        if isinstance(option.type, click.types.IntParamType)
    ]
    assert {name for name, most in counts if most is None} == {"--index"}  # the sweep limits it
    assert [name for name, _ in counts if name not in STATED] == []


@pytest.mark.parametrize(
    ("key", "code", "others"),
    [
        ("algorithm.mixes", "key-value", {}),
        ("algorithm.local_steps", "key-value", {}),
        ("algorithm.batch", "batch-too-large", {}),
        ("algorithm.batch", "memory-limit", STREAM),
        ("algorithm.first_batch", "memory-limit", STREAM),
        ("algorithm.refresh_batch", "memory-limit", STREAM),
        ("problem.dim_x", "memory-limit", {}),
        ("problem.dim_y", "memory-limit", {"problem.kind": "matrix-game"}),
        ("problem.dim", "memory-limit", {"problem.kind": "pl-game"}),
        ("problem.samples", "memory-limit", {}),
        ("problem.samples", "memory-limit", POLICY),
        ("problem.states", "memory-limit", POLICY),
        ("problem.features", "key-conflict", POLICY),
        ("network.agents", "key-value", {}),
        ("network.rows", "key-conflict", {"network.topology": "grid"}),
        ("network.degree", "key-conflict", {"network.topology": "random-regular"}),
    ],
)
def test_a_count_that_would_take_memory_is_refused_first(key, code, others):
    with refused(code):
        solve(QUADRATIC, None, others | {key: 10**13})


def test_the_most_mixes_are_accepted():
    assert parse(QUADRATIC, **{"algorithm.mixes": 1e6}).algorithm.mixes == 10**6


@pytest.mark.parametrize("command", ["run", "sites"])
def test_far_too_many_ranks_are_never_started(tmp_path, command):
    spec = write_spec(tmp_path / "spec.yaml", QUADRATIC)
    with patch("subprocess.Popen", side_effect=AssertionError):
        done = cli(command, spec, "-o", tmp_path / "out", "-n", 100_000)
    assert (done.returncode, codes_in(done.stderr)) == (2, ["ranks-too-many"])


@pytest.mark.parametrize(
    ("task", "named", "unnamed"), [("2", "--array=0-1", "--index"), ("0", "--index", "--array")]
)
def test_a_point_past_the_end_is_named_as_it_was_given(tmp_path, monkeypatch, task, named, unnamed):
    spec = write_spec(tmp_path / "grid.yaml", QUADRATIC | {"sweep": {"seed": [0, 1]}})
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
    for command in ("sweep", "rounds-done"):
        done = cli(command, spec, "-o", tmp_path / "grid", "--index=2")
        assert codes_in(done.stderr) == ["option-value"]
        assert named in done.stderr and unnamed not in done.stderr
