"""A fault on one rank ends the whole job, with one message."""

import pytest

import mpi_minimax
from faults.fault_jobs import QUADRATIC, Job, assert_resumes, committed, game, write_spec

FULL = pytest.mark.full
on_either_rank = pytest.mark.parametrize(
    "agent", [pytest.param(0, marks=FULL), 3], ids=["rank 0", "rank 1"]
)
FAILURES = {
    "exit": (0, 1, "code-raised", "SystemExit"),
    "exception": (100, 1, "code-raised", "ZeroDivisionError: the gradient broke"),
    "shape": (100, 2, None, "has shape (3,). It must be (2,)."),
}


@pytest.mark.parametrize(
    ("trouble", "agent"),
    [
        pytest.param(trouble, agent, marks=() if (agent == 0) == (trouble == "shape") else FULL)
        for trouble in FAILURES
        for agent in (0, 3)
    ],
)
def test_a_custom_problem_that_fails(trouble, agent, out):
    after, exit_code, code, cause = FAILURES[trouble]
    spec = write_spec(out.with_suffix(".yaml"), game(trouble=trouble, victim=agent, after=after))
    with Job(spec, out) as job:
        message = job.error(exit_code, code)
    assert f"for agent {agent}" in message and cause in message
    assert "mpi_minimax/" not in message  # the user's frames, and none of ours
    assert not after or mpi_minimax.load(out).status == "running"


@on_either_rank
def test_a_custom_problem_that_gives_nan(agent, out):
    spec = write_spec(out.with_suffix(".yaml"), game(trouble="nan", victim=agent, after=100))
    with Job(spec, out) as job:
        assert job.end() == 3, job.said()
        assert job.said().count(f"for agent {agent} gave NaN") == 1
    assert mpi_minimax.load(out).status == "diverged"


@on_either_rank
def test_a_bad_file_of_one_agent(agent, tmp_path, out):
    for index in range(4):
        last = "1 1:oops" if index == agent else "1 1:2"
        (tmp_path / f"{index}.svm").write_text("1 1:1 2:1\n-1 1:-1\n" * 4 + last)
    spec = write_spec(tmp_path / "spec.yaml", {"data": {"train": "{agent}.svm", "test": 0}})
    with Job(spec, out) as job:
        message = job.error(2)
    assert f"{agent}.svm" in message and "line 9" in message and "Traceback" not in message


@pytest.mark.parametrize(
    "ranks",
    [pytest.param([0], marks=FULL), [1], pytest.param([0, 1], marks=pytest.mark.openmpi)],
    ids=["rank 0", "rank 1", "both"],
)
def test_an_unexpected_crash(ranks, quadratic_spec, unbroken_quadratic, out):
    fault = {"do": "crash", "before": "_run.session.Session._block", "call": 3, "ranks": ranks}
    with Job(quadratic_spec, out, fault=fault) as job:
        message = job.error(1, "internal-error")
    assert "ZeroDivisionError: a bug" in message
    assert 0 < committed(out) < QUADRATIC["rounds"]
    assert_resumes(quadratic_spec, out, unbroken_quadratic)


def test_a_crash_while_rank_0_collects_the_state(quadratic_spec, out):
    fault = {"do": "crash", "before": "_results.store.Store.commit", "call": 2}
    with Job(quadratic_spec, out, fault=fault) as job:
        assert "ZeroDivisionError: a bug" in job.error(1, "internal-error")
    assert committed(out) == 0
