"""The manual's commands and examples work, and it names every part."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, first_only, real_data, solve

from mpi_minimax._cli import cli
from mpi_minimax._data.spec import DataSpec
from mpi_minimax._methods.algorithm import RECIPES, STRATEGIES
from mpi_minimax._methods.estimators import ESTIMATORS
from mpi_minimax._methods.schedules import SCHEDULES
from mpi_minimax._network.topologies import TOPOLOGIES
from mpi_minimax._problems import PROBLEMS
from mpi_minimax._run.spec import Output

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

# Stands in for the command. A page's own `--set rounds` comes later, and so wins.
FEW_ROUNDS = f"""#!/bin/sh
command=$1; shift
case $command in run|sweep) set -- --set rounds=40 "$@";; esac
case $command in compare) set -- "$@" --budget rounds=20 --seeds 1 --tuning-seeds 1 --jobs 1;; esac
exec {shlex.quote(sys.executable)} -m mpi_minimax "$command" "$@"
"""
# Make's targets take minutes and have tests of their own. Here they only have to exist.
STAND_INS = {
    "mpi-minimax": FEW_ROUNDS,
    "mpirun": '#!/bin/sh\nshift 2\nexec timeout 200 mpiexec -n 2 "$@"\n',
    "make": f'#!/bin/sh\nexec {shutil.which("make")} -C {shlex.quote(str(ROOT))} -n "$@"\n',
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


@pytest.fixture
def checkout(tmp_path):
    for folder in ("configs", "examples", "jobs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()
    for name, script in STAND_INS.items():
        (tmp_path / ".venv/bin" / name).write_text(script)
        (tmp_path / ".venv/bin" / name).chmod(0o755)
    return tmp_path


@pytest.mark.parametrize(
    "page",
    first_only([page for page in PAGES if blocks(page, "(?:sh|python)")]),
    ids=lambda page: page.name,
)
def test_a_page_s_commands_and_examples_run_in_order(page, checkout):
    env = os.environ | {"PATH": f"{checkout}/.venv/bin:{os.environ['PATH']}"}
    if "a9a" in "".join(blocks(page, "sh")):
        env["MPI_MINIMAX_DATA"] = str(real_data("a9a").parent)
    for language, shell in (("sh", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        words = ["timeout", "280", *shell, "\n".join(blocks(page, language))]
        done = subprocess.run(words, cwd=checkout, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_custom_problem_on_its_page_converges(tmp_path):
    page = ROOT / "docs/problems.md"
    (tmp_path / "my_problem.py").write_text(blocks(page, "python")[0])
    (tmp_path / "spec.yaml").write_text(blocks(page, "yaml")[0])
    result = solve(tmp_path / "spec.yaml", tmp_path / "run.h5", {"rounds": 500})
    assert result.final["stationarity"] < 1e-12


def test_the_worked_example_is_the_files_that_it_names():
    page = ROOT / "docs/extending.md"
    files = [(ROOT / "examples" / name).read_text() for name in ("clipped.py", "momentum.py")]
    assert blocks(page, "python")[:2] == files
    assert (ROOT / "examples/clipped.yaml").read_text().endswith(blocks(page, "yaml")[0])


def test_every_command_part_and_key_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    names = {name for name, command in cli.commands.items() if not command.hidden}
    names |= {*RECIPES, *DataSpec.__struct_fields__, *Output.__struct_fields__}
    for registry in (ESTIMATORS, STRATEGIES, SCHEDULES, TOPOLOGIES, PROBLEMS):
        names |= {*registry, *(key for part in registry.values() for key in part.__struct_fields__)}
    assert not {name for name in names if not re.search(rf"[`.]{name}[` ]", manual)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
