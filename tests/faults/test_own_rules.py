"""A user's rule on several ranks: killed, resumed, and gone astray."""

import pytest
from methods import dense

import mpi_minimax
from faults.fault_jobs import QUADRATIC, Job, assert_same_run, committed, write_spec

DYING = """
import os
from clipped import Clipped

class Dying(Clipped):
    def round(self, s, run):
        if run.round == 37 and os.environ.get("PMI_RANK", "") == os.environ.get("VICTIM"):
            os.kill(os.getpid(), 9)
        super().round(s, run)
"""

# In a round that no rehearsal tries, one rank decides otherwise.
ASTRAY = """
import os
from mpi_minimax import Strategy

class Astray(Strategy):
    def round(self, s, run):
        g = run.gradient(s.z)
        if run.round % 2:
            g = run.mix(g=g)
        if run.round == 31 and os.environ["PMI_RANK"] == "{rank}":
            {deed}
        s.z = run.mix(z=s.z + run.step * g)
"""


def test_own_rules_keep_their_bits_on_8_3_and_1_ranks_and_across_a_kill(out, monkeypatch):
    examples = dense.CLIPPED.rpartition("/")[0]
    monkeypatch.syspath_prepend(examples)
    (out.parent / "dying.py").write_text(f"import sys; sys.path.append({examples!r}){DYING}")
    box = {"kind": "box", "low": -0.1, "high": 0.1}
    document = {
        "rounds": 60,
        "problem": {"kind": "quadratic", "dim_x": 3, "dim_y": 2, "constraint_x": box},
        "network": {"agents": 8},
        "algorithm": {
            "strategy": "dying.py:Dying",
            "strategy_options": {"limit": 0.2},
            "estimator": dense.MOMENTUM,
            "step": 0.05,
        },
        "output": {"checkpoint_seconds": 0},
    }
    spec = write_spec(out.with_suffix(".yaml"), document)
    with Job(spec, out, ranks=8, environment={"VICTIM": "5"}) as job:
        assert job.end() != 0
    assert 0 < committed(out) <= 37
    with Job(spec, out, "--resume", ranks=3) as job:
        assert job.end() == 0, job.said()
    assert_same_run(out, mpi_minimax.run(spec, out.with_name("alone.h5")))


@pytest.mark.parametrize(
    ("rank", "deed", "message"),
    [
        (1, "g = run.mix(g=g)", "rank 1 reached run.mix(g)"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                (0, "g = run.mix(other=g)", "run.mix(other) for the first time"),
                (0, "return", "in round 32"),
                (1, "run.mix(z=g)", "in round 31"),
                (1, "run.gradient(s.z)", "gradients in all"),
            ]
        ),
    ],
)
def test_ranks_that_reach_different_mixes_end_with_a_message(out, rank, deed, message):
    (out.parent / "astray.py").write_text(ASTRAY.format(rank=rank, deed=deed))
    algorithm = {"strategy": "astray.py:Astray", "estimator": "sgd", "step": 0.05}
    spec = write_spec(out.with_suffix(".yaml"), QUADRATIC | {"rounds": 99, "algorithm": algorithm})
    with Job(spec, out) as job:
        assert message in job.error(2, "code-invalid")
