"""Quick refusals of jobs that cannot fit."""

import errno
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .errors import InputError, RunError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
MAX_AGENTS = 1_000_000
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Limit(NamedTuple):
    size: int
    source: str  # as in "this machine has"
    cgroup: Path | None = None


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def machine_memory() -> int:
    """The most that one process here may take."""
    return _tightest().size


def require_memory(
    size: float, what: str, remedy: str, processes: int = 1, *, on_node: Sequence[float] = ()
) -> None:
    """Each of that many processes on this machine is about to take `size` more.

    Where they hold much already, `on_node` has all that each of them would then hold.
    """
    each = on_node or [size] * processes
    needs = [(size, limit) for limit in _process_limits()]
    for limit in _node_limits():
        if sum(each) > limit.size:
            share = min(1, _ranks_in(limit.cgroup) / len(each)) if limit.cgroup else 1
            needs.append((max(share * sum(each), *each), limit))
    for needed, limit in sorted(needs, key=lambda need: need[1].size):
        if needed > limit.size:
            raise InputError(
                f"{what} would take {size_text(needed)} of memory, and {limit.source} "
                f"{size_text(limit.size)}.",
                remedy,
                code="memory-limit",
            )


def out_of_memory(error: MemoryError) -> RunError:
    """For what no check foresaw."""
    limit, detail = _tightest(), f" ({error})" if str(error) else ""
    return RunError(
        f"memory ran out{detail}: {limit.source} {size_text(limit.size)}.",
        "Ask for more, or use fewer agents or features, or more nodes.",
        code="memory-limit",
    )


def out_of_disk(error: OSError) -> RunError:
    """For a write outside a result, such as to standard output or a new folder."""
    fact = f"cannot write {error.filename or 'the output'}: {error.strerror}."
    return RunError(fact, "Make room, or write elsewhere.", code="disk-full")


def _tightest() -> _Limit:
    return min([*_node_limits(), *_process_limits()], key=lambda limit: limit.size)


def _node_limits() -> list[_Limit]:
    """What ranks on this machine share."""
    machine = _Limit(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine has")
    return [machine, *_cgroup_limits(), *_slurm_limits()]


@cache
def _cgroup_limits() -> list[_Limit]:
    """Of this process's group and those above it, in either version's layout."""
    files = []
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups = [Path(f".{group}"), *Path(f".{group}").parents]
            if not controllers:
                files += [_CGROUPS / group / "memory.max" for group in groups]
            elif "memory" in controllers.split(","):
                files += [_CGROUPS / "memory" / group / "memory.limit_in_bytes" for group in groups]
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(_Limit(int(file.read_text()), "this job's cgroup allows", file.parent))
    return limits


def _ranks_in(cgroup: Path) -> int:
    """A group may cap one rank or many. They are its processes with this one's command line."""
    import psutil

    own, count = psutil.Process().cmdline(), 0
    with suppress(OSError):
        for file in cgroup.rglob("cgroup.procs"):
            for process in map(int, file.read_text().split()):
                with suppress(psutil.Error):
                    count += psutil.Process(process).cmdline() == own
    return count


def _slurm_limits() -> Iterator[_Limit]:
    """Sites without cgroups enforce these by killing the job. 0 means the whole node."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    if mebibytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"):
        yield _Limit(mebibytes * 2**20, "this SLURM job has")


def _process_limits() -> Iterator[_Limit]:
    """These count address space, of which Python and its libraries have already taken much."""
    for kind, flag, field in (
        (resource.RLIMIT_AS, "-v", "vms"),
        (resource.RLIMIT_DATA, "-d", "data"),
    ):
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            import psutil

            taken = getattr(psutil.Process().memory_info(), field, 0)
            yield _Limit(max(size - taken, 0), f"`ulimit {flag}` leaves")
