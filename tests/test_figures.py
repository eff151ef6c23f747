"""The commands of `make figures`, at few rounds and on small stand-ins for the data sets."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from studies import GAME, invoke, labelled_rows, swept, write_libsvm

from mpi_minimax import load
from mpi_minimax._run.spec import read_document
from mpi_minimax._studies.sweep import points

ROOT = Path(__file__).parent.parent


def commands_of(target):
    if not shutil.which("make"):
        pytest.skip("make is not installed")
    dry_run = ["make", "--dry-run", "--no-print-directory", "-f", "figures.mk", target]
    text = subprocess.check_output(dry_run, cwd=ROOT, text=True, timeout=60)
    return [shlex.split(line)[1:] for line in text.splitlines()]


def outputs(commands, name):
    return {command[command.index("-o") + 1] for command in commands if command[0] == name}


def copy_specs_with_stand_ins(folder):
    shutil.copytree(ROOT / "configs", folder / "configs")
    for name in ("a9a", "w8a", "ijcnn1"):
        write_libsvm(folder / name, *labelled_rows(900))
    for spec in (folder / "configs").rglob("*.yaml"):
        spec.write_text(re.sub(r"train: (\w+)", rf"train: {folder}/\1", spec.read_text()))


def cut_down(spec):
    """The options for a few of its points at a few rounds."""
    document = read_document(spec)
    lengths = {"seed": 1, "algorithm.step": 1, "network.agents": 2}
    lists = {key: document["sweep"].get(key, [])[:length] for key, length in lengths.items()}
    return ["--set=rounds=3", *(f"--set=sweep.{key}={few}" for key, few in lists.items() if few)]


def test_every_spec_is_used_and_every_figure_is_made_and_shown():
    commands = commands_of("figures")
    assert all(points(read_document(ROOT / words[1])) for words in commands if words[0] == "sweep")
    specs = {str(path.relative_to(ROOT)) for path in ROOT.glob("configs/*/*.yaml")}
    assert specs <= {command[1] for command in commands}
    made = outputs(commands, "plot") | outputs(commands, "table")
    assert made == {str(path.relative_to(ROOT)) for path in ROOT.glob("docs/figures/*")}
    page = (ROOT / "docs/explanations/claims.md").read_text()
    assert made == {f"docs/{link}" for link in re.findall(r"figures/[\w-]+\.\w+", page)}


@pytest.mark.full
def test_the_commands_run(tmp_path, monkeypatch):
    commands = commands_of("figures")
    copy_specs_with_stand_ins(tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in commands:
        if command[0] == "sweep":
            invoke(*command, "--jobs=1", *cut_down(command[1]))
        else:
            invoke(*(x for word in command for x in (Path().glob(word) if "*" in word else [word])))
    for output in outputs(commands, "plot"):
        assert Path(output).read_bytes().startswith(b"\x89PNG")
    for output in outputs(commands, "table"):
        assert "| status" in Path(output).read_text()


def test_the_h5py_example_agrees_with_the_package(tmp_path):
    result = swept(tmp_path, GAME, {"seed": [0]}) / "seed=0.h5"
    example = [sys.executable, ROOT / "examples/analyse_with_h5py.py", result]
    text = subprocess.check_output(example, text=True, timeout=60)
    assert "finished at round 40\n" in text
    assert "4 agents, 4 links" in text
    assert f"from the iterates = {load(result).final['consensus_error']:.6g}\n" in text
