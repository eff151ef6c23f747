"""Real jobs to injure, and the unbroken run that they must end up equal to."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import mpi_minimax

HERE = Path(__file__).parent
PATIENCE = 120  # seconds: only a hang takes this long
ON_OPEN_MPI = os.environ.get("EXPECTED_MPI") == "Open MPI"
MPIEXEC = os.environ.get("MPIEXEC") or str(Path(sys.executable).with_name("mpiexec"))
PROGRAM = [sys.executable, "-m", "mpi_minimax"]

# A checkpoint after every block, and rounds recorded on a grid that most stops miss.
QUADRATIC = {
    "rounds": 600,
    "problem": {"kind": "quadratic"},
    "network": {"agents": 4},
    "algorithm": {"method": "dsgda"},
    "output": {"checkpoint_seconds": 0, "iterates_every": 2, "metrics_every": 7},
}


def game(**options):
    """A spec of troubled_game.py."""
    problem = {"kind": "custom", "factory": f"{HERE}/troubled_game.py:game", "options": options}
    algorithm = {"method": "dsgda", "step_x": 0.01, "step_y": 0.01, "batch": 2}
    return QUADRATIC | {"problem": problem, "algorithm": algorithm}


def write_spec(path, document):
    path.write_text(json.dumps(document))
    return path


def wait_until(condition, every=0.05):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every)
    return value


def committed(path):
    """The last committed round, or -1 before the first commit."""
    try:
        return mpi_minimax.load(path).rounds_done
    except mpi_minimax.InputError as error:
        if error.code != "file-missing":
            raise
        return -1


def assert_start_of(path, unbroken):
    """Whatever is committed is what the unbroken run had at that round."""
    result = mpi_minimax.load(path)
    rows = np.count_nonzero(unbroken.iterate_rounds <= result.rounds_done)
    assert np.array_equal(result.iterate_rounds[:rows], unbroken.iterate_rounds[:rows])
    assert np.array_equal(result.x[:rows], unbroken.x[:rows])
    assert np.array_equal(result.y[:rows], unbroken.y[:rows])
    return result


def assert_same_run(path, unbroken):
    result = assert_start_of(path, unbroken)
    assert (result.status, result.x.shape) == ("finished", unbroken.x.shape)
    assert all(map(np.array_equal, result.solution, unbroken.solution))
    assert result.metrics.index.equals(unbroken.metrics.index)
    for name in ("samples", "exchanges", "bytes", "stationarity", "consensus_error"):
        np.testing.assert_allclose(result.metrics[name], unbroken.metrics[name], rtol=1e-12)
    assert not Path(f"{path}.parts").exists()


def assert_resumes(spec, path, unbroken):
    mpi_minimax.run(spec, path, resume=True)
    assert_same_run(path, unbroken)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    """`mpi-minimax run`, as a context that leaves no process behind."""

    def __init__(
        self, spec, output, *options, ranks=2, hosts=None, fault=None, prefix=(), environment=None
    ):
        program = [sys.executable, HERE / "with_fault.py", json.dumps(fault)] if fault else PROGRAM
        launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
        if hosts:
            launcher = [MPIEXEC, "-hosts", ",".join(hosts), "-n", str(len(hosts))]
        self._seen, self._shared_memory = set(), set()
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed on exit)
        self.launcher = psutil.Popen(
            [*prefix, *launcher, *program, "run", spec, "-o", output, *options],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | (environment or {}),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()
        for path in self._shared_memory:  # which killed ranks leave behind
            Path(path).unlink(missing_ok=True)

    def ranks(self):
        """The processes by rank, once MPI has started."""
        found = {}
        for process in self._processes():
            with suppress(psutil.Error):
                variables = process.environ()
                if rank := variables.get("PMI_RANK") or variables.get("OMPI_COMM_WORLD_RANK"):
                    found[int(rank)] = process
        return found

    def kill(self):
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.end()

    def end(self):
        """The exit code, once the launcher and all its ranks have gone."""
        wait_until(self._has_ended, every=0)
        wait_until(lambda: not any(map(is_alive, self._seen)))
        return self.launcher.returncode

    def said(self):
        self._log.seek(0)
        return self._log.read()

    def error(self, exit_code, code=None):
        """The job's one error message, which has that code, and what follows it."""
        assert self.end() == exit_code, self.said()
        _, *messages = f"\n{self.said()}".split("\nError: ")
        assert len(messages) == 1, self.said()
        assert code is None or f" [{code}]\n" in messages[0], messages[0]
        return messages[0]

    def _has_ended(self):
        self._processes()  # which is slow
        with suppress(psutil.TimeoutExpired):
            self.launcher.wait(0.4)
        return self.launcher.returncode is not None

    def _processes(self):
        with suppress(psutil.Error):
            self._seen.update(self.launcher.children(recursive=True))
        for process in (self.launcher, *self._seen):
            with suppress(OSError):
                maps = Path(f"/proc/{process.pid}/maps").read_text()
                self._shared_memory.update(re.findall(r"/dev/shm/(?:mpich|vader)_\S+", maps))
        return [self.launcher, *self._seen]
