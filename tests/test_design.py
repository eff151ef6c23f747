"""The rules of CONTRIBUTING.md that a program can check."""

import ast
import inspect
import pydoc
import re
from collections import Counter
from importlib import import_module

import pytest
from support import ROOT

import mpi_minimax

TREES = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for path in sorted(ROOT.glob("mpi_minimax/**/*.py"))
}
KINDS = {"InputError": "error", "RunError": "error", "warn": "warning", "inform": "info"}
MODULES = ["mpi_minimax", "mpi_minimax.strategies", "mpi_minimax.testing", "mpi_minimax.torch"]


def nodes(kind):
    for path, tree in TREES.items():
        yield from ((f"{path}:{n.lineno}", n) for n in ast.walk(tree) if isinstance(n, kind))


def messages():
    """Where each error and note is made, its kind, and the expression that gives its code."""
    for place, call in nodes(ast.Call):
        if kind := KINDS.get(getattr(call.func, "id", None)):
            named = (keyword.value for keyword in call.keywords if keyword.arg == "code")
            yield place, kind, next(named, None) if kind == "error" else call.args[0]


def test_every_error_has_a_code():
    assert not [place for place, _, code in messages() if code is None]


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes(ast.ClassDef) if not node.name.startswith("_"))
    assert not [name for name, count in names.items() if count > 1]


@pytest.fixture(params=MODULES)
def public(request):
    if request.param.endswith("torch"):
        pytest.importorskip("torch")
    return import_module(request.param)


def test_public_names_are_listed(public):
    assert set(public.__all__) <= set(dir(public))


def test_help_explains_every_public_name_with_its_parameters_and_fields(public):
    missing = []
    for name in public.__all__:
        thing = getattr(public, name)
        assert thing.__doc__, name
        shown = pydoc.render_doc(thing, renderer=pydoc.plaintext)
        if inspect.isclass(thing):
            parts = list(vars(thing).get("__annotations__", ()))
        else:
            parts = list(inspect.signature(thing).parameters)
        entries = re.findall(r"(?m)^[ |]*([\w*, ]+?)(?: : .*)?$", shown)
        described = {word for entry in entries for word in re.split(r"[*, ]+", entry)}
        missing += [f"{name}.{part}" for part in parts if part[0] != "_" and part not in described]
    assert not missing


def test_the_package_s_example_runs(tmp_path, monkeypatch):
    import doctest

    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(mpi_minimax) == (0, 3)
