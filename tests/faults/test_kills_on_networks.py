"""Each network condition keeps its bits when eight ranks are killed, and three carry on."""

import pytest
from networks import CONDITIONS, REMEMBERING, game_on
from support import assert_same_run, solve

import mpi_minimax
from faults.fault_jobs import Job, committed, write_spec

NETWORKS = CONDITIONS | REMEMBERING


@pytest.mark.full
@pytest.mark.parametrize("name", NETWORKS)
def test_a_kill_on_eight_ranks_resumes_on_three(tmp_path, out, name):
    document = game_on(NETWORKS[name]) | {"rounds": 40, "output": {"checkpoint_seconds": 0}}
    spec = write_spec(tmp_path / "spec.yaml", document)
    fault = {
        "do": "kill",
        "before": "_methods.estimator.Gradients.update",
        "call": 25,
        "ranks": [5],
    }
    with Job(spec, out, ranks=8, fault=fault) as job:
        assert job.end() != 0
    assert 0 < committed(out) < 25
    with Job(spec, out, "--resume", ranks=3) as job:
        assert job.end() == 0, job.said()
    assert_same_run(mpi_minimax.load(out), solve(document, tmp_path / "alone.h5"))
