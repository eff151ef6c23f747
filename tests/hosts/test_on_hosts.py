"""Runs across the three emulated hosts of `make test-hosts`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from faults.fault_jobs import HERE, Job, committed, game, wait_until, write_spec
from support import assert_same_run, first_only, solve, write_rows

import mpi_minimax

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif("HOST_DISK" not in os.environ, reason="run `make test-hosts`"),
]

HOSTS = ["north", "south", "west"]
RUN = {
    "rounds": 60,
    "algorithm": {"method": "dsgda", "batch": 8},
    "output": {"checkpoint_seconds": 0, "metrics_every": 10},
}
FREEZE_WEST = {"do": "freeze", "before": "_run.session.Session._block", "call": 3, "ranks": [2]}
RULE = b"""
from mpi_minimax import Strategy
class Plain(Strategy):
    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * run.gradient(s.z))
"""


def on_host(host, command, **options):
    subprocess.run(["on-host", host, command], check=True, timeout=60, **options)


def put(host, path, content):
    on_host(host, f"mkdir -p {path.parent}; cat >{path}", input=content)


@pytest.fixture
def disk(tmp_path):
    """A path that is another folder on each host. Tests themselves run on north."""
    return Path(os.environ["HOST_DISK"], tmp_path.name)


@pytest.fixture(scope="module")
def shared_spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    write_rows(folder / "rows.svm", rows=300)
    document = RUN | {"data": {"train": "rows.svm"}, "network": {"agents": 7, "topology": "ring"}}
    return write_spec(folder / "spec.yaml", document)


@pytest.fixture(scope="module")
def one_process(shared_spec):
    return solve(shared_spec, shared_spec.with_suffix(".h5"))


def wait_for_west_to_freeze(job, out):
    wait_until(lambda: committed(out) > 0)
    wait_until(lambda: job.ranks()[2].status() == psutil.STATUS_STOPPED)


def test_three_hosts_give_the_bits_of_one_process(shared_spec, one_process, disk):
    with Job(shared_spec, disk / "out.h5", hosts=HOSTS) as job:  # which only north can see
        assert job.end() == 0, job.said()
    assert_same_run(mpi_minimax.load(disk / "out.h5"), one_process)


def test_a_killed_host_ends_the_run_and_the_others_resume(shared_spec, one_process, tmp_path):
    out = tmp_path / "out.h5"
    with Job(shared_spec, out, hosts=HOSTS, fault=FREEZE_WEST) as job:
        wait_for_west_to_freeze(job, out)
        subprocess.run(["kill-host", "west"], check=True)
        assert job.end() != 0
    assert 0 < committed(out) < RUN["rounds"]
    with Job(shared_spec, out, "--resume", hosts=HOSTS[:2]) as job:
        assert job.end() == 0, job.said()
    assert_same_run(mpi_minimax.load(out), one_process)


@pytest.mark.full
def test_a_silent_host_is_named_and_the_job_ends(shared_spec, tmp_path):
    out = tmp_path / "out.h5"
    with Job(shared_spec, out, "--set=stall_seconds=3", hosts=HOSTS, fault=FREEZE_WEST) as job:
        wait_for_west_to_freeze(job, out)
        on_host("west", "ip link set eth0 down")
        try:
            subprocess.run(["kill-host", "west"], check=True)
            assert job.end() != 0
        finally:
            on_host("west", "ip link set eth0 up")
            on_host("north", "ip neighbour flush all")
            on_host("south", "ip neighbour flush all")
        (message,) = re.findall("Error: .*", job.said())
    assert ": rank 2 on west (agents 4 to 6) does not answer." in message


@pytest.mark.parametrize("train", ["pattern", pytest.param("list", marks=pytest.mark.full)])
def test_files_that_exist_only_on_their_own_hosts(train, disk, tmp_path):
    owners = ["west", "south", "north"]  # so that rank 0 is not where mpiexec is
    for agent, host in enumerate(owners):
        write_rows(tmp_path / f"{agent}.svm", rows=80 + 10 * agent, seed=agent)
        put(host, disk / f"{agent}.svm", (tmp_path / f"{agent}.svm").read_bytes())

    def spec(folder):
        files = [f"{folder}/{agent}.svm" for agent in range(3)]
        data = {"train": files if train == "list" else f"{folder}/{{agent}}.svm"}
        return RUN | {"data": data}

    path, out = write_spec(tmp_path / "spec.yaml", spec(disk)), tmp_path / "out.h5"
    for options in ("--set=rounds=20", "--resume"):
        with Job(path, out, options, hosts=owners) as job:
            assert job.end() == 0, job.said()
    assert_same_run(mpi_minimax.load(out), solve(spec(tmp_path), tmp_path / "alone.h5"))

    with Job(path, out, "--force", hosts=["west", "north", "south"]) as job:
        message = job.error(2)
    assert message.startswith("rank 1 on north: ") and "1.svm" in message


@pytest.mark.full
def test_a_host_can_take_several_agents(disk, tmp_path):
    """As docs/how-to/several-hosts.md shows it: two agents on south, and one on west."""
    for agent, host in enumerate(["south", "south", "west"]):
        write_rows(tmp_path / "rows", seed=agent)
        put(host, disk / f"{agent}.svm", (tmp_path / "rows").read_bytes())
    spec = write_spec(tmp_path / "spec.yaml", RUN | {"data": {"train": f"{disk}/*.svm"}})
    launcher = ["mpiexec", "-hosts", "south:2,west:1", "-n", "3"]
    with Job(spec, tmp_path / "out.h5", ranks=1, prefix=launcher) as job:
        assert job.end() == 0, job.said()
    assert np.shape(mpi_minimax.load(tmp_path / "out.h5").x)[1] == 3


@pytest.mark.parametrize("edited", first_only(["rule.py", "problem.py", "helper.py"]))
def test_another_copy_of_a_user_s_file_is_refused(edited, disk, tmp_path):
    files = {"problem.py": b"import helper\n" + (HERE / "troubled_game.py").read_bytes()}
    files |= {"helper.py": b"SCALE = 1\n", "rule.py": RULE}
    for host in HOSTS[::2]:
        for name, content in files.items():
            put(host, disk / name, content + b"SCALE = 2\n" * ((host, name) == ("west", edited)))
    spec, out = write_spec(tmp_path / "spec.yaml", game()), tmp_path / "out.h5"
    own = f"problem.factory={disk}/problem.py:game", f"algorithm.strategy={disk}/rule.py:Plain"
    with Job(spec, out, *(f"--set={key}" for key in own), hosts=HOSTS[::2]) as job:
        message = job.error(2, "code-differs")
    assert re.search(f"{disk / edited}(:Plain)? differs .*rank 0", message)
    assert "rank 1 on west" in message
    assert committed(out) == -1


def test_another_version_of_the_package_is_refused(shared_spec, disk, tmp_path):
    shutil.copytree(Path(mpi_minimax.__file__).parent, tmp_path / "mpi_minimax")
    with (tmp_path / "mpi_minimax/_network/links.py").open("a") as file:
        file.write("# patched\n")
    on_host("west", f"mkdir {disk}; cp -r {tmp_path}/mpi_minimax {disk}")
    first = os.pathsep.join(filter(None, [str(disk), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": first, "PYTHONSAFEPATH": "1"}
    with Job(shared_spec, tmp_path / "out.h5", hosts=HOSTS[::2], environment=variables) as job:
        message = job.error(2, "code-differs")
    assert re.match("mpi-minimax .* on north .* on west .version", message)


def test_thirty_times_the_rows_send_no_more_bytes(disk, tmp_path):
    def bytes_from_west():
        words = ["on-host", "west", "cat /sys/class/net/eth0/statistics/tx_bytes"]
        return int(subprocess.check_output(words, timeout=60))

    sent, counted = [], []
    document = {"data": {"train": f"{disk}/*.svm"}, "privacy": "sums", "rounds": 300}
    spec, out = write_spec(tmp_path / "spec.yaml", document), tmp_path / "out.h5"
    for rows in (500, 15_000):
        for agent, host in enumerate(HOSTS):
            write_rows(tmp_path / "rows", rows, seed=agent)
            put(host, disk / f"{agent}.svm", (tmp_path / "rows").read_bytes())
        before = bytes_from_west()
        with Job(spec, out, "--force", hosts=HOSTS) as job:
            assert job.end() == 0, job.said()
        sent.append(bytes_from_west() - before)
        counted.append(mpi_minimax.load(out).sent["numbers"].sum())
    assert counted[1] <= counted[0]
    assert sent[1] < 1.1 * sent[0]  # TCP's acknowledgements vary from run to run
