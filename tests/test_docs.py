"""The manual's examples work and its links lead somewhere. test_install.py runs the tutorials."""

import re
import runpy
import shutil
import subprocess

import manual
import pytest
from support import ROOT, first_only, plan_of

import mpi_minimax

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
HOW_TOS = [
    page
    for page in sorted(ROOT.glob("docs/how-to/*.md"), key=lambda page: page.stem != "own-problem")
    if re.search(r"```(sh|python)\n", page.read_text())
]


def blocks(page):
    return list(manual.BLOCK.finditer(page.read_text()))


@pytest.fixture
def folder(tmp_path):
    """What the how-tos take for granted: some spec, and the hospitals' files."""
    shutil.copy(ROOT / "configs/demo.yaml", tmp_path / "spec.yaml")
    shutil.copy(ROOT / "examples/sites.yaml", tmp_path)
    runpy.run_path(str(ROOT / "examples/make_sites.py"))["write"](tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", first_only(HOW_TOS), ids=lambda page: page.stem)
def test_a_how_to_can_be_followed(page, folder):
    if page.stem == "pytorch":
        pytest.importorskip("torch")
    for block, printed in manual.follow(page, folder):
        assert manual.agree(block["shown"], printed), printed
    results = [mpi_minimax.load(path) for path in folder.rglob("*.h5")]
    assert {result.status for result in results} <= {"finished"}
    if page.stem == "own-problem":
        assert results[0].final["stationarity"] < 1e-12


def test_the_spec_for_differential_privacy_suits_the_hospitals(folder):
    [block] = blocks(ROOT / "docs/explanations/privacy.md")
    (folder / "private.yaml").write_text(block["code"])
    assert plan_of(folder / "private.yaml").spec.privacy.epsilon == 1


def test_a_tutorial_s_file_is_the_example_of_that_name():
    shown = {block["name"]: block["code"] for page in manual.TUTORIALS for block in blocks(page)}
    for name in ("clipped.py", "make_sites.py", "sites.yaml"):
        assert shown[name] == (ROOT / "examples" / name).read_text()


def test_output_may_differ_only_in_times_and_last_digits():
    shown = "auc 0.895029, error 2.1e-32, 0.13 s\n"
    assert manual.agree(shown, "auc  0.895031, error 4e-33, 12 s\n")
    assert not manual.agree(shown, "auc 0.8952, error 2.1e-32, 0.13 s\n")
    assert not manual.agree(shown, shown + "Note: it stalled. [run-stalled]\n")


def test_the_make_targets_that_pages_name_exist():
    text = "".join(page.read_text() for page in PAGES)
    targets = set(re.findall(r"(?m)(?:^|`)make ([a-z-]+)(?=`| +#|$)", text))
    assert {"demo", "test"} <= targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def test_links_lead_somewhere():
    """`make docs` checks their anchors."""
    broken = [
        (page.name, target)
        for page in PAGES
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert broken == []
