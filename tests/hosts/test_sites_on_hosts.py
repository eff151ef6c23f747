"""`sites` across the three emulated hosts of `make test-hosts`, each with a file of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from raw_tables import clinic
from studies import invoke, notes, write_spec

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif("HOST_DISK" not in os.environ, reason="run `make test-hosts`"),
]


def test_each_site_is_judged_on_its_own_host_with_the_numbers_of_one_process(tmp_path):
    disk, hosts = Path(os.environ["HOST_DISK"], tmp_path.name), ["north", "south", "west"]
    for at, host in enumerate(hosts):
        text = clinic(150 + 30 * at, at).to_csv(index=False)
        (tmp_path / f"{host}.csv").write_text(text)
        put = "on-host", host, f"mkdir -p {disk}; cat >{disk}/{host}.csv"
        subprocess.run(put, input=text, text=True, check=True, timeout=60)
    data = {"train": "*.csv", "label": "ill", "test": 0.4}
    spec = write_spec(tmp_path, {"rounds": 60, "privacy": "sums", "data": data})
    invoke("sites", spec, "-o", tmp_path / "one")

    launcher = "timeout", "200", "mpiexec", "-hosts", ",".join(hosts), "-n", "3", sys.executable
    study = "sites", spec, "-o", disk / "out", f"--set=data.train={disk}/*.csv"
    done = subprocess.run([*launcher, "-m", "mpi_minimax", *study], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(notes(done, "pooled-left-out")) == 1
    table = disk / "out/sites.csv"  # which only north has
    assert table.read_text() == (tmp_path / "one/sites.csv").read_text()
    assert pd.read_csv(table)[["alone", "together", "gain_low"]].notna().all(axis=None)
