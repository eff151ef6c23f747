"""How this process was started, starting ranks, and joining them. Imports nothing slow."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import InputError
from .signals import stop_requested, terminated

if TYPE_CHECKING:
    from mpi4py import MPI

    from .world import World


# Each launcher's task count and task number. SLURM_NTASKS would mislead: a batch script sets it
# for plain processes too.
_LAUNCHERS = {
    "PMI_SIZE": "PMI_RANK",
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
# Set by launchers that give no count: `mpiexec -pmi-port`, PMIx's own, and Cray's.
_RANKS_ONLY = ("PMI_ID", "PMIX_RANK", "PALS_RANKID")
_SET_BY_MPIEXEC = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "PALS_RANKID")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# Open MPI 4 and 5 otherwise refuse more ranks than cores.
_OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# psutil makes sure that the number still belongs to the same process.
_END_LAUNCHER = """
import psutil, sys
for launcher in psutil.wait_procs([psutil.Process(int(sys.argv[1]))], timeout=8)[1]:
    launcher.kill()
"""
_POLL_SECONDS = 0.02
_START_SECONDS = 5.0  # after which ranks that are not on this machine must be on others
NO_MPI = "Load your cluster's MPI module, or install this package with its [mpich] extra."


def launched_tasks() -> tuple[int, int]:
    """How many tasks a launcher says it started, and which of them this is."""
    if in_interactive_step():
        return 1, 0
    for size, rank in _LAUNCHERS.items():
        if os.environ.get(size, "").isdigit():
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, next((int(os.environ[rank]) for rank in _RANKS_ONLY if rank in os.environ), 0)


def under_launcher() -> bool:
    """Whether there may be other ranks. Does not start MPI."""
    if in_interactive_step():
        return False
    if "PMI_ID" not in os.environ and any(size in os.environ for size in _LAUNCHERS):
        return launched_tasks()[0] > 1
    return any(rank in os.environ for rank in _RANKS_ONLY)


def in_interactive_step() -> bool:
    """A command typed into `srun --pty bash` inherits the variables of a task, but is none."""
    if "SLURM_PTY_PORT" not in os.environ or any(name in os.environ for name in _SET_BY_MPIEXEC):
        return False
    # An srun typed there passes the variable on, but its tasks have no terminal.
    task = os.environ.get("SLURM_TASK_PID")
    return task is None or (task != str(os.getpid()) and _is_terminal(task, 0))


def _is_terminal(process: int | str, descriptor: int) -> bool:
    return os.path.realpath(f"/proc/{process}/fd/{descriptor}").startswith("/dev/pts/")


def failure_ends_other_tasks() -> bool:
    """Whether the launcher may kill all tasks when one exits with an error. MPICH's waits."""
    return "MPI_LOCALNRANKS" not in os.environ


def user_chose_threads() -> bool:
    return any(name in os.environ for name in THREAD_VARIABLES)


def limited_threads() -> AbstractContextManager[object]:
    """One thread in each library that is loaded by now, unless the user chose a number."""
    if user_chose_threads():
        return nullcontext()
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[object] = threadpool_limits(1)
    return limits


def srun_plugin() -> str | None:
    """What `srun --mpi=` must name for the MPI library, if there is one. Does not start MPI."""
    try:
        from mpi4py import rc

        rc.initialize = False  # login nodes often forbid it
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    if "CRAY MPICH" in MPI.Get_library_version():
        return "cray_shasta"
    return "pmix" if MPI.get_vendor()[0] == "Open MPI" else "pmi2"


def join_world(comm: "MPI.Intracomm | None" = None) -> "World":
    """The ranks of this job: MPI's, or this process alone if there is no MPI library."""
    from .world import World

    comm = _world_communicator() if comm is None else comm
    if comm is None or comm.size == 1:
        return World()
    from .mpi import MpiWorld
    from .provenance import require_same_package

    world = MpiWorld(comm)
    require_same_package(world)
    return world


def _world_communicator() -> "MPI.Intracomm | None":
    if in_interactive_step():
        return None  # MPI would wait for the step's other tasks, which have gone
    tasks, _ = launched_tasks()
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        # Under srun, Open MPI cannot tell that ranks share cores, and would spin them to a halt.
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    try:
        from mpi4py import rc

        # Only the watchdog's Abort comes from a second thread. Asked for "multiple", Open MPI drops
        # a UCX that was built without threads, and with it the fast network.
        if "mpi4py.MPI" not in sys.modules and rc.thread_level == "multiple":
            rc.thread_level = "serialized"
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if under_launcher():
            fact = "several tasks were started, but no MPI library could be loaded."
            raise InputError(fact, NO_MPI, code="mpi-missing") from error
        return None
    if tasks > 1 and MPI.COMM_WORLD.size == 1:
        vendor = MPI.get_vendor()[0]
        raise InputError(
            f"the launcher started {tasks} separate worlds of one rank, so it does not match the "
            f"MPI library ({vendor}).",
            _matching_launcher(vendor),
            code="launcher-mismatch",
        )
    return MPI.COMM_WORLD


def _matching_launcher(vendor: str) -> str:
    plugin, tried = srun_plugin() or "", os.environ.get("SLURM_MPI_TYPE", "")
    own = f"the mpiexec that came with {vendor}"
    if tried.startswith(plugin) and "SLURM_STEP_NUM_TASKS" in os.environ:
        return (
            f"This build of it does not speak SLURM's {tried}. Set SLURM_MPI_TYPE to another that "
            f"`srun --mpi=list` shows, or use {own}."
        )
    return (
        f"Under SLURM use `srun --mpi={plugin}`, or set SLURM_MPI_TYPE to that; elsewhere, {own}."
    )


def on_terminal() -> bool:
    """A launcher gives its ranks pipes, so it is the launcher's standard error that counts."""
    launcher = _own_launcher()
    return _is_terminal(launcher, 2) if launcher else sys.stderr.isatty()


def end_launcher_if_it_lingers() -> None:
    """With its ranks gone, mpiexec would wait for a silent host until TCP gives up on it."""
    if launcher := _own_launcher():
        nowhere = subprocess.DEVNULL
        command = [sys.executable, "-c", _END_LAUNCHER, str(launcher)]
        subprocess.Popen(
            command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
        )


def _own_launcher() -> int | None:
    """The mpiexec above this process, if it is on this machine. psutil is slow to import."""
    process = os.getppid()
    with suppress(OSError):
        while process:
            name, _, rest = Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")
            if name.partition(b"(")[2].startswith((b"mpiexec", b"mpirun", b"orterun", b"prterun")):
                return process
            process = int(rest.split()[1])
    return None


def end_with_parent() -> None:
    """Open MPI's ranks outlive a killed mpirun, and would keep the output locked."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_on_ranks(ranks: int) -> int:
    """Runs this process's own command line on that many ranks, and returns the exit code.

    Open MPI's mpirun answers Ctrl-C and TERM by killing its ranks, so it must never see them.
    """
    if under_launcher():
        remedy = "Under mpirun or srun, leave it out."
        raise InputError("-n starts ranks itself.", remedy, code="option-conflict")
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if mpiexec is None:
        raise InputError("-n needs mpiexec, and none was found.", NO_MPI, code="mpi-missing")
    # `-m` alone would prefer a source tree in the working folder, whose kernels may not be built.
    python = [sys.executable] if sys.path[0] == str(Path.cwd()) else [sys.executable, "-P"]
    command = [*python, "-m", "mpi_minimax", *sys.argv[1:]]
    command.insert([*command, "--"].index("--"), "--ranks=1")  # the last -n counts
    launcher = subprocess.Popen(
        [mpiexec, "-n", str(ranks), *command],
        stdin=subprocess.DEVNULL,
        env=_environment(),
        start_new_session=True,
    )
    # If this process is killed, the pipe closes and the launcher follows.
    ending = ["sh", "-c", f"read line || kill -KILL {launcher.pid}"]
    with subprocess.Popen(ending, stdin=subprocess.PIPE, start_new_session=True) as guard:
        code = _wait_passing_signals_on(launcher, command, ranks)
        guard.communicate(b"\n")
    return 128 - code if code < 0 else code


def _environment() -> dict[str, str]:
    variables = _OVERSUBSCRIBE | dict(os.environ)
    if not in_interactive_step():
        return variables
    of_the_step = ("PMI_", "PMIX_", "SLURM_STEP_NUM_TASKS", "SLURM_PTY_")
    own = {name: value for name, value in variables.items() if not name.startswith(of_the_step)}
    return own | {"SLURM_OVERLAP": "1"}  # mpiexec may call srun, and the shell holds the cores


def _wait_passing_signals_on(
    launcher: subprocess.Popen[bytes], command: list[str], ranks: int
) -> int:
    """The handlers only set flags. A stop is held until a rank can take it, and one is enough."""
    began = time.monotonic()
    told: dict[int, set[int]] = {signal.SIGUSR1: set(), signal.SIGTERM: set()}
    while launcher.poll() is None:
        time.sleep(_POLL_SECONDS)
        # Unlike USR1, TERM also ends a run that is hung.
        number = signal.SIGTERM if terminated.is_set() else signal.SIGUSR1
        if not stop_requested.is_set() or len(told[number]) == ranks:
            continue
        local = _local_ranks(launcher.pid, command)
        for rank in set(filter(_has_handlers, local)) - told[number]:
            with suppress(ProcessLookupError):
                os.kill(rank, number)
            told[number].add(rank)
        if not local and not told[number] and time.monotonic() > began + _START_SECONDS:
            launcher.send_signal(signal.SIGUSR1)  # which every launcher forwards to other hosts
            told[number].add(launcher.pid)
    return launcher.returncode


def _local_ranks(launcher: int, command: list[str]) -> list[int]:
    import psutil

    found = []
    with suppress(psutil.Error):
        for process in psutil.Process(launcher).children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline()[1:] == command[1:]:
                    found.append(process.pid)
    return found


def _has_handlers(process: int) -> bool:
    """Python takes a moment to start, in which a stop signal would kill it. Only Linux tells."""
    try:
        status = Path(f"/proc/{process}/status").read_text()
    except OSError:
        return True
    caught = int(status.partition("SigCgt:")[2].split()[0], 16)
    return all(caught >> (number - 1) & 1 for number in (signal.SIGUSR1, signal.SIGTERM))
