"""What must not grow with the agents, the features or the rounds. Counted, and never timed."""

import os
import sys
import tracemalloc

import pytest
from support import QUIET, assert_same_run, command, solve, write_rows

import mpi_minimax
from mpi_minimax._core.documents import dump_yaml
from mpi_minimax._run import output

TORUS = {"rounds": 5, "network": {"agents": 1024, "topology": "torus"}}


def peak_bytes(*arguments):
    tracemalloc.start()
    try:
        solve(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.full
def test_a_thousand_agents_in_one_process_or_two(tmp_path):
    spec = TORUS | {"problem": {"kind": "quadratic", "samples": 16}}
    (tmp_path / "spec.yaml").write_text(dump_yaml(spec))
    assert command("run", "spec.yaml", ranks=2, cwd=tmp_path).returncode == 0
    assert_same_run(mpi_minimax.load(tmp_path / "spec.h5"), solve(spec))


@pytest.mark.parametrize("kind", ["auc", "robust-regression", "quadratic", "pl-game"])
def test_no_python_line_runs_once_an_agent(tmp_path, kind):
    spec = TORUS | {"problem": {"kind": kind, "samples": 4}}
    if kind in ("auc", "robust-regression"):
        write_rows(tmp_path / "rows", rows=4000)
        spec |= {"problem": {"kind": kind}, "data": {"train": str(tmp_path / "rows")}}
    lines = {}

    def count(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("mpi_minimax"):
            place = frame.f_code.co_filename, frame.f_lineno
            lines[place] = lines.get(place, 0) + (event == "line")
            return count
        return None

    sys.settrace(count)
    try:
        solve(spec, tmp_path / "run.h5", {"network.agents": 2500})
    finally:
        sys.settrace(None)
    assert 0 < max(lines.values()) < 2500, max(lines, key=lines.get)


def test_wide_rows_stay_sparse(tmp_path):
    rows = (f"{row % 2} {row + 1}:0.5 {1_000_000 - row}:2" for row in range(2000))
    (tmp_path / "wide").write_text("\n".join(rows))
    data = {"train": str(tmp_path / "wide"), "scale": "standard"}
    spec = {"rounds": 3, "data": data, "network": {"agents": 2}, "output": QUIET}
    assert peak_bytes(spec, tmp_path / "run.h5") < 60 * 8 * 1_000_000  # 2,000 dense rows: 16 GB


@pytest.mark.full
def test_memory_does_not_grow_with_the_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "SEGMENT_BYTES", 2**20)
    spec = {"problem": {"kind": "quadratic", "samples": 4}, "network": {"agents": 8}}
    short, long = (peak_bytes(spec, tmp_path / f"{n}.h5", {"rounds": n}) for n in (3000, 12_000))
    assert long < 1.2 * short


def test_a_default_run_imports_no_heavy_library(tmp_path):
    write_rows(tmp_path / "rows")
    (tmp_path / "spec.yaml").write_text("{rounds: 1, data: {train: rows}, network: {agents: 4}}")
    done = command(
        "run", "spec.yaml", cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "h5py" in imported
    assert not imported & {"scipy", "pandas", "pyarrow", "sklearn", "networkx", "matplotlib"}
