"""The generated reference is up to date, and its JSON Schema agrees with the package."""

import ast
import json
import re
from functools import cache

import h5py
import manual
import pytest
import yaml
from jsonschema import Draft7Validator
from support import ROOT, cli, parse, plan_of, solve

from docgen import codes, keys
from docgen.files import FILES
from docgen.text import UnexplainedError, entries
from mpi_minimax import InputError
from mpi_minimax._run.spec import with_values

DEMO = {"data": {"train": "digits"}, "network": {"agents": 4}}


@pytest.mark.parametrize("name", FILES)
def test_a_generated_file_is_up_to_date(name):
    if "torch" in name:
        pytest.importorskip("torch")
    is_current = (ROOT / name).read_text(encoding="utf-8") == FILES[name]()
    assert is_current, "run `make reference`"


@pytest.mark.parametrize(
    ("module", "make", "name"),
    [(codes, codes.page, "run-stalled"), (keys, keys.explained_keys.__wrapped__, "network.lazy")],
)
def test_a_sentence_may_be_neither_missing_nor_left_over(monkeypatch, module, make, name):
    def renamed(file):
        return {"stray" if key == name else key: entry for key, entry in entries(file).items()}

    monkeypatch.setattr(module, "entries", renamed)
    with pytest.raises(UnexplainedError, match=f"{name}.*stray"):
        make()


def test_codes_are_found_however_they_are_given():
    source = """
LATE = "c"
raise InputError("fact", code="a" if early else LATE)
warn("d", "text")
context.run(inform, "e", "text")
"""
    found = dict(codes.codes_in(ast.parse(source)))
    assert found == {"a": "an error", "c": "an error", "d": "a warning", "e": "an info"}


@cache
def validator():
    schema = json.loads(cli("schema").stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def specs():
    """In files, in the manual, and as the last release's cases."""
    for folder in ("configs", "examples", "tests/fixtures/format-1"):
        for path in sorted((ROOT / folder).rglob("*.yaml")):
            yield path, yaml.safe_load(path.read_text())
    for page in sorted(ROOT.glob("docs/**/*.md")):
        for block in manual.BLOCK.finditer(page.read_text()):
            if block["language"] == "yaml":
                yield page, yaml.safe_load(block["code"]) or {}
    cases = yaml.safe_load((ROOT / "tests/fixtures/83dec6c/cases.yaml").read_text())
    for name, case in cases["runs"].items():
        yield name, {k: v for k, v in case.items() if k not in ("exact", "predict", "end", "ranks")}


def test_the_schema_accepts_every_spec_of_the_repository():
    found = list(specs())
    assert len(found) > 60
    assert [place for place, spec in found if not validator().is_valid(spec)] == []


@pytest.mark.parametrize(
    "values",
    [
        {"output": "auto"},
        {"privacy": "sums", "algorithm.schedule": "cosine", "problem.constraint_y": "ball"},
        {"algorithm.strategy": "ATC_GT", "algorithm.estimator": "Page", "rounds": "1e3"},
        {"network.topology": "Erdős–Rényi", "network.lazy": "yes", "stop_at": None},
        {"network.compression": {"kind": "topk"}, "network.link.latency": "2e-2"},
    ],
)
def test_the_schema_accepts_the_spellings_that_a_run_does_and_what_it_resolves_them_to(values):
    validator().validate(DEMO | values if "output" in values else with_values(DEMO, values))
    validator().validate(plan_of(DEMO | {"rounds": 1}, **values).spec.document())


@pytest.mark.parametrize(
    "values",
    [
        {"round": 5},
        {"rounds": -1},
        {"rounds": "many"},
        {"output": "atuo"},
        {"privacy": "sum"},
        {"data.trian": "a9a"},
        {"data.prepare": "always"},
        {"network.topology": "rign"},
        {"network.link_loss": 2},
        {"network.compression.bit": 4},
        {"algorithm.method": "dsgd"},
        {"algorithm.step": 0},
        {"algorithm.schedule": {"kind": "cosine", "flor": 0}},
        {"problem.constraint_y": {"kind": "bal"}},
    ],
    ids=str,
)
def test_the_schema_refuses_a_slip_that_a_run_refuses(values):
    with pytest.raises(InputError):
        parse(DEMO, **values)
    assert not validator().is_valid(with_values(DEMO, values))


@pytest.mark.parametrize(
    "sweep", [{"algorithm.stpe": [1]}, {"seed": 3}, {"algorithm": [{"method": ["dama", "dma"]}]}]
)
def test_the_schema_refuses_a_slip_in_a_sweep(sweep):
    assert not validator().is_valid(DEMO | {"sweep": sweep})


def is_scale(item):
    return isinstance(item, h5py.Dataset) and item.is_scale


def test_the_page_of_the_result_file_names_all_that_is_in_one(tmp_path):
    sites = {"train": ROOT / "tests/fixtures/83dec6c/sites/*.csv", "label": "readmitted"}
    spec = {"rounds": 3, "data": sites, "network": {"directed": True}, "privacy": "sums"}
    solve(spec, tmp_path / "sites.h5")
    with h5py.File(tmp_path / "sites.h5") as file:
        paths = list(file.attrs)
        file.visititems(lambda path, item: None if is_scale(item) else paths.append(path))
    page = (ROOT / "docs/reference/result-file.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", page))))
    open_ended = re.compile(r"state/\w+/.*|timing/\w+|data/checksums/.*")
    leaves = {path.rpartition("/")[2] for path in paths if not open_ended.fullmatch(path)}
    assert len(leaves) > 60
    assert sorted(leaves - named) == []
