"""Batch scripts on the private SLURM of `make test-slurm`."""

import csv
import os
import pty
import shlex
import subprocess
import termios
from pathlib import Path

import psutil
import pytest
from faults.fault_jobs import (
    PATIENCE,
    PROGRAM,
    QUADRATIC,
    assert_same_run,
    committed,
    game,
    wait_until,
    write_spec,
)
from support import codes_in, first_only

import mpi_minimax

pytestmark = [
    pytest.mark.slurm,
    # Never on a cluster that happens to be within reach.
    pytest.mark.skipif("PRIVATE_SLURM" not in os.environ, reason="run `make test-slurm`"),
]

JOBS = Path(__file__).parents[2] / "jobs"
AWKWARD = """it's "a" $HOME `id` 100%j \\n #SBATCH *;é"""
OPEN_MPI = {"MPI4PY_LIBMPI": "libmpi.so.40", "OMPI_MCA_btl": "self,vader"}


def call(*command, **options):
    options = {"check": True, "stdout": subprocess.PIPE, "timeout": PATIENCE} | options
    return subprocess.run(command, text=True, **options).stdout


def running_commands():
    return [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]


class Batch:
    """A job, or one task of an array."""

    def __init__(self, name, folder):
        self.name, self._log = name, folder / f"slurm-{name}.out"

    def task(self, index):
        return Batch(f"{self.name}_{index}", self._log.parent)

    def field(self, name):
        return call("squeue", "-h", "--states=all", f"--jobs={self.name}", f"-O{name}").strip()

    def log(self):
        return self._log.read_text()

    def restart_once_requeued(self):
        wait_until(lambda: self.field("State") not in ("RUNNING", "COMPLETING"), every=0.2)
        assert self.field("State") == "PENDING", self.log()
        # A step's daemon removes its PMI socket as it ends, and the next step's has the same name.
        daemon = f"slurmstepd: [{self.field('JobID')}."
        wait_until(lambda: not any(command.startswith(daemon) for command in running_commands()))
        # Left alone it waits minutes, and within the same second the node refuses it.
        call("scontrol", "update", f"JobId={self.name}", "StartTime=now+2")

    def assert_ends(self, state, restarts=0):
        wait_until(lambda: self.field("State") not in ("PENDING", "RUNNING", "COMPLETING"), 0.2)
        assert (self.field("State"), self.field("RestartCnt")) == (state, str(restarts)), self.log()


def submit(folder, *arguments, **options):
    return Batch(call("sbatch", "--parsable", *arguments, cwd=folder, **options).strip(), folder)


def submit_generated(folder, *arguments, sbatch=(), **options):
    script = call(*PROGRAM, "slurm", *arguments, cwd=folder, **options)
    return submit(folder, *sbatch, input=script, **options)


def braked(folder, **variables):
    """An environment in which the game crawls until the folder's `brake` is removed."""
    (folder / "brake").touch()
    return os.environ | variables | {"BRAKE": str(folder / "brake")}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return write_spec(tmp_path_factory.mktemp("game") / "game.yaml", game())


@pytest.fixture(scope="module")
def unbroken(spec):
    return mpi_minimax.run(spec, spec.with_suffix(".h5"))


@pytest.fixture(scope="module", autouse=True)
def timed_jobs(spec, tmp_path_factory):
    """SLURM looks at time limits only twice a minute, so these wait beside the other tests."""
    folders = {name: tmp_path_factory.mktemp(name) for name in ("warned", "timed_out")}
    jobs = {
        name: submit_generated(folder, spec, "-n1", env=braked(folder))
        for name, folder in folders.items()
    }
    for folder in folders.values():
        wait_until(lambda folder=folder: committed(folder / "game.h5") > 0)
    call("scontrol", "update", f"JobId={jobs['warned'].name}", "TimeLimit=2")
    call("scontrol", "update", f"JobId={jobs['timed_out'].name}", "EndTime=now")
    return {name: (jobs[name], folder) for name, folder in folders.items()}


def test_a_signalled_job_with_awkward_paths_requeues_and_ends_the_same(tmp_path, unbroken):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    spec, out = write_spec(folder / f"{AWKWARD}.yaml", game()), folder / f"-{AWKWARD}.h5"
    job = submit_generated(folder, spec.name, f"--output={out.name}", "-n2", env=braked(folder))
    wait_until(lambda: committed(out) > 0)
    call("scancel", "--signal=USR1", job.name)
    wait_until(out.exists)
    assert mpi_minimax.load(out).status == "stopped"
    (folder / "brake").unlink()
    job.restart_once_requeued()
    job.assert_ends("COMPLETED", restarts=1)
    assert_same_run(out, unbroken)
    assert "Stopped by a signal" in job.log() and "on 2 ranks" in job.log()


def test_a_cancelled_job_saves_and_is_not_requeued(tmp_path, spec):
    out = tmp_path / "out.h5"
    job = submit(tmp_path, "--ntasks=2", JOBS / "run.sbatch", spec, out, env=braked(tmp_path))
    wait_until(lambda: committed(out) > 0)
    call("scancel", job.name)
    job.assert_ends("CANCELLED")
    assert mpi_minimax.load(out).status == "stopped"


@pytest.mark.full
def test_a_job_that_gains_no_round_is_not_requeued(tmp_path):
    spec = write_spec(tmp_path / "late.yaml", game(warned_at_start=True))
    job = submit_generated(tmp_path, spec, "-n1")
    job.assert_ends("FAILED")
    assert "saved no new round" in job.log()


@pytest.mark.full
def test_a_killed_rank_fails_the_job(tmp_path):
    spec = write_spec(tmp_path / "kill.yaml", game(trouble="kill", victim=3, after=400))
    job = submit_generated(tmp_path, spec, "-n2")
    job.assert_ends("FAILED")
    assert "task 0: Exited with exit code 1" in job.log()  # and was not left for SLURM to kill
    assert committed(tmp_path / "kill.h5") > 0


def test_the_script_fits_open_mpi(tmp_path, spec, unbroken):
    submit_generated(tmp_path, spec, "-n2", env=os.environ | OPEN_MPI).assert_ends("COMPLETED")
    assert mpi_minimax.load(tmp_path / "game.h5").attributes["mpi_version"].startswith("Open MPI")
    assert_same_run(tmp_path / "game.h5", unbroken)


@pytest.mark.full
def test_an_array_keeps_its_cap_and_requeues_only_the_signalled_task(tmp_path, unbroken):
    spec = write_spec(tmp_path / "grid.yaml", game() | {"sweep": {"seed": [1, 2, 0]}})
    array = submit_generated(tmp_path, spec, "--jobs=2", env=braked(tmp_path))
    first, second, last = (array.task(index) for index in range(3))
    wait_until(lambda: min(committed(tmp_path / f"grid/seed={seed}.h5") for seed in (1, 2)) > 0)
    assert last.field("State") == "PENDING"
    call("scancel", first.name)
    # The last task has the job number of the whole array.
    wait_until(lambda: committed(tmp_path / "grid/seed=0.h5") > 0)
    call("scancel", "--batch", "--signal=USR1", last.name)
    last.restart_once_requeued()
    (tmp_path / "brake").unlink()
    first.assert_ends("CANCELLED")
    second.assert_ends("COMPLETED")
    last.assert_ends("COMPLETED", restarts=1)
    assert_same_run(tmp_path / "grid/seed=0.h5", unbroken)


@pytest.mark.full
def test_a_comparison_requeues_and_ends(spec, tmp_path):
    question = "--method=gt-sgda", "--budget=rounds=300", "--seeds=2", "--tuning-seeds=1", "-oout"
    script = call(*PROGRAM, "compare", spec, *question, "--jobs=2", "--slurm", cwd=tmp_path)
    job = submit(tmp_path, input=script, env=braked(tmp_path))
    wait_until(lambda: committed(tmp_path / "out/trials/method=gt-sgda,pilot.h5") > 0)
    call("scancel", "--signal=USR1", job.name)
    job.restart_once_requeued()
    (tmp_path / "brake").unlink()
    job.assert_ends("COMPLETED", restarts=1)
    assert "gt-sgda" in (tmp_path / "out/table.csv").read_text()


def test_the_ready_array(tmp_path):
    spec = write_spec(tmp_path / "grid.yaml", QUADRATIC | {"sweep": {"seed": [0, 1]}})
    array = submit(tmp_path, "--array=1-2", JOBS / "sweep.sbatch", spec, "a b", "--set", "rounds=9")
    array.task(1).assert_ends("COMPLETED")
    array.task(2).assert_ends("FAILED")
    assert committed(tmp_path / "a b/seed=1.h5") == 9
    (message,) = array.task(2).log().splitlines()
    assert codes_in(message) == ["option-value"] and " 2" in message and " 1" in message


@pytest.mark.full
def test_the_scaling_job(tmp_path):
    arguments = JOBS / "scaling.sbatch", "a b", "--set", "rounds=50"
    job = submit(tmp_path, "--ntasks=2", *arguments, env=os.environ | {"REPEATS": "1"})
    job.assert_ends("COMPLETED")
    rows = list(csv.reader((tmp_path / "a b/scaling.csv").read_text().splitlines()))[1:]
    sizes = [" ".join(row[:3]) for row in rows]
    assert sizes == ["strong 1 8", "strong 2 8", "weak 1 4", "weak 2 8"]
    assert float(rows[0][4]) == float(rows[2][4]) == 1


def test_plain_srun_is_refused(spec, tmp_path):
    command = ["srun", "--ntasks=2", *PROGRAM, "run", spec, "-o", tmp_path / "out.h5"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2, done.stderr
    assert codes_in(done.stderr) == ["launcher-mismatch"] and "srun --mpi=pmi2" in done.stderr
    assert not any(tmp_path.iterdir())


def test_the_script_takes_the_site_s_plugin_and_a_failed_one_is_not_advised(tmp_path, spec):
    def log_with(plugin, **variables):
        environment = os.environ | variables | {"SLURM_MPI_TYPE": plugin}
        job = submit_generated(tmp_path, spec, "-n2", env=environment)
        job.assert_ends("FAILED")
        return job.log()

    assert "use `srun --mpi=pmi2`, or set SLURM_MPI_TYPE" in log_with("none")
    # As with a library that was built without the plugin's protocol.
    deaf = ["env", "-u", "PMI_FD", "-u", "PMI_SIZE", "-u", "PMI_RANK", *PROGRAM, "run", spec]
    command = ["srun", "--mpi=pmi2", "--ntasks=2", *deaf]
    said = call(*command, cwd=tmp_path, check=False, stderr=subprocess.STDOUT)
    assert "does not speak SLURM's pmi2" in said and "--mpi=pmi2" not in said


def test_ranks_get_the_job_s_cores_and_usr2_saves(tmp_path, spec):
    job = submit_generated(tmp_path, spec, "-n2", sbatch=["-c3"], env=braked(tmp_path))
    wait_until(lambda: committed(tmp_path / "game.h5") > 0)
    assert " CPUs=6 " in call("scontrol", "show", "step", f"{job.name}.0")
    call("scancel", "--batch", "--signal=USR2", job.name)
    wait_until(lambda: job.field("State") == "PENDING", every=0.2)
    call("scancel", job.name)
    assert mpi_minimax.load(tmp_path / "game.h5").status == "stopped"


@pytest.mark.parametrize("plugin", first_only(["none", "pmi2"]))
def test_commands_typed_into_an_interactive_shell(plugin, tmp_path):
    spec = write_spec(tmp_path / "spec.yaml", QUADRATIC | {"rounds": 5})
    run = shlex.join([*PROGRAM, "run", str(spec)])
    typed = f"{run} -o alone.h5; {run} -o two.h5 -n 2; "
    if plugin == "none":  # tasks started from there are tasks again
        typed += f"srun --overlap -n2 sh -c '{run} -o apart.h5; exit $?' 2>apart.log; "
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    os.write(keyboard, f"{typed}exit\n".encode())
    shell = ["srun", f"--mpi={plugin}", "-n4", "--pty", "bash", "--norc"]
    call(*shell, cwd=tmp_path, stdin=terminal, stdout=terminal, check=False)
    ranks = [
        mpi_minimax.load(tmp_path / name).attributes["ranks"] for name in ("alone.h5", "two.h5")
    ]
    assert ranks == [1, 2]
    assert plugin != "none" or "2 separate worlds" in (tmp_path / "apart.log").read_text()


def test_the_time_limit_requeues_with_or_without_its_warning(timed_jobs, unbroken):
    for name, (job, folder) in timed_jobs.items():
        wait_until(lambda job=job: job.field("RestartCnt") != "0", every=0.2)
        assert ("DUE TO TIME LIMIT" in job.log()) == (name == "timed_out")
        (folder / "brake").unlink()
        # After two minutes SLURM restarts it unasked, so on a slow machine it may be running.
        for change in ("TimeLimit=60", "StartTime=now+2"):
            call("scontrol", "update", f"JobId={job.name}", change, check=False)
    for job, folder in timed_jobs.values():

        def has_ended(job=job):
            if job.field("Reason") == "BeginTime":
                call("scontrol", "update", f"JobId={job.name}", "StartTime=now+2", check=False)
            return job.field("State") not in ("PENDING", "RUNNING", "COMPLETING")

        wait_until(has_ended, every=3)
        assert job.field("State") == "COMPLETED", job.log()
        assert_same_run(folder / "game.h5", unbroken)
