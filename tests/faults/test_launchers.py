import os
import subprocess
import sys
from pathlib import Path

import mpi4py
import pytest
from support import cli

import mpi_minimax
from faults.fault_jobs import MPIEXEC, ON_OPEN_MPI, PATIENCE, Job, assert_same_run, committed
from mpi_minimax._parallel.launch import under_launcher

NO_LIBRARY = {"MPI4PY_LIBMPI": "/no/such/libmpi.so"}
needs_choice_of_library = pytest.mark.skipif(
    not Path(mpi4py.__file__).with_name("_mpiabi.py").exists(),
    reason="this mpi4py is linked to one MPI library",
)


@pytest.mark.openmpi
def test_the_library_is_the_one_under_test(quadratic_spec, unbroken_quadratic, out):
    with Job(quadratic_spec, out) as job:
        assert job.end() == 0, job.said()
    attributes = mpi_minimax.load(out).attributes
    assert attributes["ranks"] == 2
    assert attributes["mpi_version"].startswith("Open MPI" if ON_OPEN_MPI else "MPICH")
    assert_same_run(out, unbroken_quadratic)


@pytest.mark.openmpi
def test_separate_worlds_are_refused(quadratic_spec, out):
    mpich_launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "2"]
    like_srun = 'export SLURM_STEP_NUM_TASKS=2; SLURM_PROCID=0 "$@" & SLURM_PROCID=1 "$@"; wait $!'
    prefix = mpich_launcher if ON_OPEN_MPI else ["sh", "-c", like_srun, "sh"]
    with Job(quadratic_spec, out, ranks=1, prefix=prefix) as job:
        message = job.error(2, "launcher-mismatch")
    assert "2 separate worlds of one rank" in message
    assert f"srun --mpi={'pmix' if ON_OPEN_MPI else 'pmi2'}" in message
    assert committed(out) == -1


def test_a_plain_process_in_a_batch_script_runs_alone(
    quadratic_spec, unbroken_quadratic, out, monkeypatch
):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert cli("run", quadratic_spec, "-o", out).returncode == 0
    assert_same_run(out, unbroken_quadratic)


@needs_choice_of_library
def test_one_process_needs_no_mpi_library(quadratic_spec, unbroken_quadratic, out):
    with Job(quadratic_spec, out, ranks=1, environment=NO_LIBRARY) as job:
        assert job.end() == 0, job.said()
    assert_same_run(out, unbroken_quadratic)


@needs_choice_of_library
def test_several_tasks_with_no_mpi_library_are_refused(quadratic_spec, out):
    with Job(quadratic_spec, out, environment=NO_LIBRARY) as job:
        job.error(2, "mpi-missing")
    assert committed(out) == -1


@pytest.mark.skipif(ON_OPEN_MPI, reason="-n would start the MPICH wheel's mpiexec")
def test_started_ranks_ignore_a_source_tree_in_the_working_folder(quadratic_spec, out):
    (out.parent / "mpi_minimax").mkdir()
    (out.parent / "mpi_minimax/__init__.py").write_text("raise ImportError('not built')")
    command = [Path(sys.executable).with_name("mpi-minimax"), "run", quadratic_spec, "-n", "2"]
    subprocess.run([*command, "-o", out], cwd=out.parent, timeout=PATIENCE, check=True)
    assert mpi_minimax.load(out).attributes["ranks"] == 2


@pytest.mark.parametrize(
    ("variables", "launched"),
    [
        ({}, False),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, True),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, False),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "9", "PMI_SIZE": "4"}, False),
        ({"SLURM_PTY_PORT": "9", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}, True),
        ({"PMI_PORT": "here:9", "PMI_ID": "0"}, True),
        ({"PMIX_RANK": "3"}, True),
    ],
    ids=str,
)
def test_what_counts_as_a_launcher(variables, launched, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert under_launcher() == launched


def test_mpi_is_asked_for_no_more_threads_than_are_used():
    code = """
from mpi_minimax._parallel.launch import join_world
join_world()
from mpi4py import MPI
assert MPI.Query_thread() == MPI.THREAD_SERIALIZED"""
    subprocess.run([sys.executable, "-c", code], timeout=PATIENCE, check=True)


@pytest.mark.skipif(ON_OPEN_MPI, reason="one library is enough")
def test_a_rank_of_the_first_release_is_refused(quadratic_spec, out):
    its_first_steps = "from mpi4py.MPI import COMM_WORLD as w; w.allgather('old'); w.Barrier()"
    launcher = [MPIEXEC, "-n", "1", sys.executable, "-c", its_first_steps, ":", "-n", "1"]
    with Job(quadratic_spec, out, ranks=1, prefix=launcher) as job:
        assert job.error(2, "code-differs").startswith("rank 0 on old ")
