"""A job is measured against its own share of the machine."""

import os
import re
import subprocess
import sys

import numpy as np
import pyarrow
import pytest
from faults.fault_jobs import QUADRATIC, game, write_spec
from scipy import sparse
from support import cli, codes_in, command, refused, solve, write_rows

import mpi_minimax
from mpi_minimax._core import limits

LARGE = QUADRATIC | {"rounds": 1, "problem": {"kind": "quadratic", "samples": 10**6}}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    limits._cgroup_limits.cache_clear()
    yield tmp_path
    limits._cgroup_limits.cache_clear()


@pytest.mark.parametrize(
    ("membership", "root", "name", "unlimited"),
    [
        ("0::/job/step", ".", "memory.max", "max"),
        ("5:cpu:/other\n4:memory:/job/step\n0::/", "memory", "memory.limit_in_bytes", 2**63 - 4096),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limit_of_an_enclosing_cgroup_counts(membership, root, name, unlimited, cgroups):
    (cgroups / "cgroup").write_text(membership)
    (cgroups / root / "job/step").mkdir(parents=True)
    (cgroups / root / "job/step" / name).write_text(f"{unlimited}\n")
    (cgroups / root / "job" / name).write_text("200000000\n")
    with refused("memory-limit", "cgroup", "200 MB"):
        mpi_minimax.run(LARGE, cgroups / "out.h5")


def test_a_cgroup_is_charged_only_with_the_ranks_in_it(cgroups):
    (cgroups / "cgroup").write_text("0::/job")
    (cgroups / "job/task").mkdir(parents=True)
    (cgroups / "job/memory.max").write_text("1000000")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as no_rank:
        (cgroups / "job/cgroup.procs").write_text(f"{os.getpid()}\n{no_rank.pid}\n")
        limits.require_memory(9e5, "this", "", processes=4)
        with refused("memory-limit", "1.2 MB"):
            limits.require_memory(0, "this", "", on_node=[1e5, 12e5, 1e5, 1e5])
    (cgroups / "job/task/cgroup.procs").write_text(f"{os.getpid()}\n")  # as a second rank
    with refused("memory-limit", "1.8 MB"):
        limits.require_memory(9e5, "this", "", processes=4)


def test_rows_that_centring_would_fill_in_are_refused(monkeypatch):
    """40,000 rows of two cells in 200 take 2 MB, and 65 MB once they are prepared."""
    random = np.random.default_rng(0)
    features = sparse.random_array((40_000, 200), density=0.01, rng=random)
    data = {"train": (features, random.choice([-1, 1], 40_000)), "test": 0}
    spec = {"rounds": 1, "data": data, "network": {"agents": 2}}
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "55")
    assert solve(spec).status == "finished"
    with refused("memory-limit", "40,000", "64.6 MB"):
        solve(spec, overrides={"data.prepare": True})


def narrow_file(path, rows):
    path.write_text("x,label\n" + "0.123456,0\n0.654321,1\n" * (rows // 2))
    return {"rounds": 1, "data": {"train": str(path)}, "network": {"agents": 16}}


def test_splitting_counts_before_a_file_is_read(tmp_path, monkeypatch):
    """A million rows take 32 MB to hold, and as much to split. A late fault is never reached."""
    spec = narrow_file(path := tmp_path / "rows.csv", 10**6)
    with path.open("a") as file:
        file.write("1,2,3\n")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "40")
    with refused("memory-limit", "rows.csv"):
        solve(spec)


def test_check_counts_all_rows_on_rank_0(tmp_path):
    peaks = []
    for rows in (1000, 501_000):
        spec = write_spec(tmp_path / "spec.yaml", narrow_file(tmp_path / "rows.csv", rows))
        peaks.append(float(re.search(r"16 ranks, up to (\d+) MB", cli("check", spec).stdout)[1]))
    assert 16 <= peaks[1] - peaks[0] <= 20  # 32 bytes a row, and a sixteenth of the rest


def test_the_rows_count_beside_the_method(monkeypatch):
    """The rows take 41 MB and the rounds about 35 MB, so that either alone would fit."""
    random = np.random.default_rng(0)
    data = {"train": (random.normal(size=(50_000, 100)), random.choice([-1, 1], 50_000))}
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "55")
    with refused("memory-limit", "SLURM"):
        solve({"rounds": 1, "data": data, "network": {"agents": 2}})


@pytest.mark.halved
@pytest.mark.parametrize("privacy", [None, "sums"])
def test_check_says_the_same_on_ranks(privacy, tmp_path):
    for site in range(3):
        write_rows(tmp_path / f"site-{site}.svm", seed=site)
    document = {"rounds": 5, "data": {"train": "site-*.svm"}, "privacy": privacy}
    spec = write_spec(tmp_path / "spec.yaml", document)
    alone, spread = cli("check", spec), command("check", spec, ranks=3)
    assert (alone.returncode, spread.returncode) == (0, 0), spread.stderr
    alone, spread = (re.sub(r"[\d.]+ MB", "", done.stdout) for done in (alone, spread))
    assert "test rows" in alone and spread == alone


@pytest.mark.parametrize(
    "variables", [{"MEM_PER_NODE": "200"}, {"MEM_PER_CPU": "50", "CPUS_ON_NODE": "4"}], ids=str
)
def test_slurm_s_limit_counts(variables, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with refused("memory-limit", "SLURM", "210 MB"):
        mpi_minimax.run(LARGE, tmp_path / "out.h5")


def test_slurm_s_zero_is_the_whole_node(monkeypatch):
    whole = limits.machine_memory()
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert limits.machine_memory() == whole


def test_ulimit_is_for_each_process(monkeypatch):
    left = limits._Limit(10**6, "`ulimit -v` leaves")
    monkeypatch.setattr(limits, "_process_limits", lambda: [left])
    limits.require_memory(9e5, "this", "", processes=4)
    with refused("memory-limit", "1.1 MB", "ulimit -v", " 1 MB"):
        limits.require_memory(1.1e6, "this", "", processes=4)


def capped(spec):
    command = ["sh", "-c", 'ulimit -v 4000000; exec "$@"', "sh", sys.executable, "-m"]
    command += ["mpi_minimax", "run", spec]
    return subprocess.run(command, cwd=spec.parent, capture_output=True, text=True, timeout=200)


def test_ten_million_features_under_4_gb_are_refused(tmp_path):
    (tmp_path / "wide.svm").write_text("1 1:1 10000000:1\n-1 2:1\n" * 20)
    document = {"data": {"train": "wide.svm", "test": 0}, "network": {"agents": 10}}
    done = capped(write_spec(tmp_path / "spec.yaml", document))
    assert done.returncode == 2 and "ulimit -v" in done.stderr, done.stderr
    assert codes_in(done.stderr) == ["memory-limit"]


def test_memory_that_runs_out_unforeseen_is_one_message(tmp_path, monkeypatch):
    monkeypatch.setattr("mpi_minimax._network.exchange.WeightedSum", lambda *_: bytearray(2**62))
    spec = write_spec(tmp_path / "spec.yaml", game())
    done = cli("run", spec, "-o", tmp_path / "out.h5")
    assert (done.returncode, codes_in(done.stderr)) == (1, ["memory-limit"])


def test_a_file_is_not_blamed_when_arrow_runs_out_of_memory(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise pyarrow.ArrowMemoryError("malloc failed")

    monkeypatch.setattr("pyarrow.parquet.ParquetFile", fail)
    (tmp_path / "rows.parquet").touch()
    spec = write_spec(tmp_path / "spec.yaml", {"data": {"train": "rows.parquet"}})
    assert codes_in(cli("check", spec, "--set", "network.agents=2").stderr) == ["memory-limit"]
