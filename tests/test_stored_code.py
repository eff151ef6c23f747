"""A result knows users' code by its checksum, and never needs or runs it."""

import hashlib
import shutil

import pytest
from support import ROOT, assert_same_run, cli, refused, solve

import mpi_minimax
from mpi_minimax._core.documents import dump_yaml

RULES = """
from pathlib import Path

from mpi_minimax import Strategy

Path(__file__).with_suffix(".imported").touch()


class Mine(Strategy):
    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * run.gradient(s.z))


class Other(Mine):
    pass
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "mine.py").write_text(RULES)
    return {
        "rounds": 4,
        "problem": {"kind": "quadratic", "samples": 4},
        "network": {"agents": 3},
        "algorithm": {"estimator": "sgd", "strategy": f"{tmp_path}/mine.py:Mine", "step": 0.01},
    }


def test_a_rule_may_move_but_not_change(spec, tmp_path):
    path, longer = tmp_path / "run.h5", {"rounds": 8}
    checksums = solve(spec, path).data["checksums"]
    assert checksums == {"algorithm.strategy": hashlib.sha256(RULES.encode()).hexdigest()}
    with refused("resume-changed", ":Mine", ":Other"):
        solve(spec, path, {"algorithm.strategy": f"{tmp_path}/mine.py:Other"}, resume=True)
    moved = {"algorithm.strategy": f"{shutil.copy(tmp_path / 'mine.py', tmp_path / 'b.py')}:Mine"}
    (tmp_path / "mine.py").write_text(RULES.replace("run.step", "2 * run.step"))
    with refused("resume-changed", "checksum", "mine.py:Mine"):
        solve(spec, path, longer, resume=True)
    resumed = solve(spec, path, longer | moved, resume=True)
    assert_same_run(resumed, solve(spec, None, longer | moved))


def test_a_sweep_does_not_take_an_edited_rule_for_done(spec, tmp_path):
    (tmp_path / "sweep.yaml").write_text(dump_yaml(spec | {"sweep": {"seed": [0]}}))
    arguments = ["sweep", str(tmp_path / "sweep.yaml"), "-o", str(tmp_path / "runs")]
    assert cli(*arguments).returncode == 0
    (tmp_path / "mine.py").write_text(RULES.replace("run.step", "2 * run.step"))
    again = cli(*arguments)
    assert again.returncode == 2 and "checksum" in again.stderr + again.stdout


def test_reading_neither_imports_a_rule_nor_needs_it(spec, tmp_path):
    path = solve(spec, tmp_path / "run.h5").path
    (tmp_path / "mine.imported").unlink()
    for _ in ("with the file", "without it"):
        assert "mine.py:Mine" in cli("inspect", path).stdout
        assert len(mpi_minimax.load(path).metrics) == 5
        (tmp_path / "mine.py").unlink(missing_ok=True)
    assert not (tmp_path / "mine.imported").exists()


def test_an_edited_compressor_is_refused(spec, tmp_path):
    source = (ROOT / "examples/sign_compressor.py").read_text()
    (tmp_path / "sign.py").write_text(source)
    spec |= {"algorithm": {"method": "gt-sgda", "step": 0.01}}
    spec["network"] |= {"compression": {"kind": f"{tmp_path}/sign.py:Signs"}}
    solve(spec, tmp_path / "run.h5")
    (tmp_path / "sign.py").write_text(source + "# edited")
    with refused("resume-changed", "checksum", "sign.py:Signs"):
        solve(spec, tmp_path / "run.h5", {"rounds": 8}, resume=True)
