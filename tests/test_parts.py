"""A stopped result in many parts, as release 83dec6c left it: damaged, renamed or short of room."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import cli, codes_in, iterates, refused, solve

import mpi_minimax

FIXTURE = Path(__file__).parent / "fixtures/83dec6c"
SPEC = json.loads((FIXTURE / "pins.json").read_text())["runs"]["shares"]["spec"]


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Its own file is a view of the parts, and two ranks wrote shares of iterates and state."""
    with tarfile.open(FIXTURE / "results.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path, [one for one in archive if one.name.startswith("shares.h5")])
    monkeypatch.chdir(FIXTURE)
    return tmp_path / "shares.h5"


def python(code, *arguments, **options):
    words = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(words, text=True, stderr=subprocess.PIPE, timeout=120, **options)


@pytest.mark.parametrize("damage", [Path.unlink, lambda part: os.truncate(part, 2000)])
def test_damage_to_any_part_is_found_as_a_command_starts(stopped, tmp_path, damage):
    parts = sorted(Path(f"{stopped}.parts").iterdir())
    assert len(parts) == 12
    for part in parts:
        content = part.read_bytes()
        damage(part)
        with refused("result-damaged", part.name):
            mpi_minimax.load(stopped)
        with refused("result-damaged", part.name):
            solve(SPEC, stopped, resume=True)
        part.write_bytes(content)
    damage(parts[1])
    for command, *more in (
        ["inspect"],
        ["table"],
        ["plot", "-o", tmp_path / "figure.png"],
        ["predict", "rows.svm"],
    ):
        done = cli(command, stopped, *more)
        assert (done.returncode, codes_in(done.stderr)) == (2, ["result-damaged"]), command


@pytest.mark.parametrize("suffix", [".parts", ".parts/checkpoint.h5"])
def test_a_run_is_loaded_by_the_name_of_its_parts(stopped, suffix):
    found, expected = (iterates(mpi_minimax.load(f"{stopped}{end}")) for end in (suffix, ""))
    np.testing.assert_array_equal(found, expected)


def test_a_segment_of_another_run_is_found(stopped):
    with h5py.File(f"{stopped}.parts/segment-000002.h5", "r+") as segment:
        segment.attrs["run_id"] = "another"
    with refused("result-damaged", "segment-000002.h5"):
        mpi_minimax.load(stopped)


def test_an_old_view_is_read_with_its_parts_or_not_at_all(stopped, tmp_path):
    expected, renamed = iterates(mpi_minimax.load(stopped)), tmp_path / "renamed.h5"
    shutil.copy(stopped, renamed)  # HDF5 would find the parts under their old name
    with refused("result-damaged", "renamed.h5.parts"):
        mpi_minimax.load(renamed)
    Path(f"{stopped}.parts").rename(f"{renamed}.parts")
    np.testing.assert_array_equal(iterates(mpi_minimax.load(renamed)), expected)


def test_more_parts_than_open_files_are_read_whole(stopped):
    code = """
import os, resource, sys
import numpy as np
from mpi_minimax import load
expected = load(sys.argv[1]).x[:]
most = len(os.listdir("/dev/fd")) + 3
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
assert np.array_equal(load(sys.argv[1]).x[:], expected) and np.isfinite(expected).all()"""
    done = python(code, stopped)
    assert done.returncode == 0, done.stderr


def test_an_error_that_is_kept_until_the_exit_does_not_crash_it(stopped):
    """Ranks keep the error that they agreed on, and with it every dataset in its traceback."""
    code = """
import ctypes, resource, sys
from mpi_minimax import RunError
from mpi_minimax._results import layout, writing
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
try:
    writing.write_merged(layout.Layout.of(sys.argv[1]))
except RunError as error:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))
    sys.exit(error.code)"""
    done = python(code, stopped)
    assert (done.returncode, done.stderr) == (1, "disk-full\n")
    assert solve(SPEC, stopped, resume=True).status == "finished"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_message(stopped):
    with Path("/dev/full").open("w") as full:
        code = "from mpi_minimax.__main__ import main; main()"
        done = python(code, "inspect", stopped, stdout=full)
    assert (done.returncode, codes_in(done.stderr)) == (1, ["disk-full"])
    assert len(done.stderr.splitlines()) == 1
    done = cli("table", stopped, "-o", "/dev/full")
    assert (done.returncode, codes_in(done.stderr)) == (1, ["disk-full"])


def test_a_disk_too_full_for_the_lock_says_so(tmp_path, monkeypatch):
    def full(path, *_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    monkeypatch.setattr(os, "mkdir", full)
    with refused("disk-full", "run.h5", kind=mpi_minimax.RunError):
        solve(SPEC, tmp_path / "run.h5")
