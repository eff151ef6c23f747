"""What a release produced. These fixtures stand for users' files: never write them again.

Only public names are used here, so that the pins outlive any change to the private ones.
`fixtures/record.py` records a new release with the functions below.
"""

import inspect
import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mpi_minimax

FIXTURES = Path(__file__).parent / "fixtures"
FIRST = json.loads((FIXTURES / "iterates/680a9c0.json").read_text())
RECORDS = FIXTURES.glob("[0-9a-f]" * 7 + "/pins.json")  # in folders named after commits
LATER = {path.parent.name: json.loads(path.read_text()) for path in RECORDS}
COSTS = ("samples", "exchanges", "bytes")
# For what goes through LAPACK, the C library or PyTorch, which differ between machines.
CLOSE = 1e-10


def cases(kind):
    return [(commit, name) for commit in sorted(LATER) for name in LATER[commit][kind]]


def iterates(result):
    return np.concatenate([result.x[:], result.y[:]], axis=2)


def assert_holds(found, pinned, tolerance=CLOSE, where=""):
    """A mapping may have gained keys. Only floats may be off by the tolerance."""
    if isinstance(pinned, dict):
        assert not pinned.keys() - found.keys(), where
        for key, value in pinned.items():
            assert_holds(found[key], value, tolerance, f"{where}/{key}")
    elif np.asarray(pinned).dtype.kind == "f":
        assert np.shape(found) == np.shape(pinned), where
        if not np.array_equal(found, pinned):
            np.testing.assert_allclose(found, pinned, tolerance, tolerance, err_msg=where)
    else:
        assert np.array_equal(found, pinned), f"{where}: {found!r} was {pinned!r}"


def last_iterate(result):
    """Without the columns that are zero at every agent."""
    z = np.hstack([result.x[-1], result.y[-1]])
    columns = np.flatnonzero(z.any(axis=0))
    return {"shape": z.shape, "columns": columns, "values": z[:, columns]}


def summary(result, case):
    """What a user reads from a result. Paths in the case are relative to the working folder."""
    chosen = {key: result.spec[key] for key in ("problem", "algorithm", "network")}
    found = {
        "status": result.status,
        "rounds_done": result.rounds_done,
        "spec": json.loads(re.sub(r'"/[^"]*/', '"', json.dumps(chosen))),  # without folders
        "final": {name: value for name, value in result.final.items() if name != "seconds"},
        "by_agent": {name: table.iloc[-1].to_numpy() for name, table in result.by_agent.items()},
        "solution": np.concatenate(result.solution).sum(),
        "model": result.model,
    }
    factory = case["spec"].get("problem", {}).get("factory")
    if rows := case.get("predict"):
        found["scores"] = result.predict(rows, factory=factory)[:5]
        found["table"] = result.predict_table(rows, factory=factory)[:5].to_dict("list")
    if rows and not factory:
        found["coefficients"] = result.coefficients[:20].to_dict()
        found["intercept"] = result.intercept
    if needs_torch(case):
        ours, theirs = import_module("mpi_minimax.torch"), runpy.run_path("neural.py")
        modules = {"module": ours.load(theirs["network"], result)}
        if factory.endswith("against_module"):
            modules["adversary"] = ours.load_adversary(theirs["adversary"], result)
        for role, module in modules.items():
            found[role] = {name: weights.tolist() for name, weights in module.named_parameters()}
    return found


def needs_torch(case):
    return case["spec"].get("problem", {}).get("factory", "").startswith("neural.py")


def entries(group, prefix=""):
    """Of nested dicts, by their paths."""
    found = {}
    for key, value in group.items():
        nested = isinstance(value, dict)
        found |= entries(value, f"{prefix}{key}/") if nested else {f"{prefix}{key}": value}
    return found


def setting(result):
    """The split, the recipe, the sites and the graph, without prose."""
    found = entries({"data": result.data, "network": result.network})
    return {k: v for k, v in found.items() if k not in ("data/warnings", "network/description")}


def fitted(case):
    table = pd.read_csv(case["table"]).drop(columns=case["drop"])
    labels = table.pop(case["label"])
    model = mpi_minimax.AUCClassifier(**case["keys"]).fit(table, labels, sites=case.get("sites"))
    return {
        "classes": model.classes_,
        "coef": model.coef_,
        "intercept": model.intercept_,
        "coefficients": model.coefficients_.to_dict(),
        "probabilities": model.predict_proba(pd.read_csv(case["predict"])),
    }


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    @cache
    def folder(commit):
        copy = shutil.copytree(FIXTURES / commit, tmp_path_factory.mktemp(commit) / "copy")
        with tarfile.open(copy / "results.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(copy)
        return copy

    return folder


@pytest.fixture(scope="module")
def unbroken(unpacked):
    @cache
    def result(commit, name):
        case, folder = LATER[commit]["runs"][name], unpacked(commit)
        if needs_torch(case):
            pytest.importorskip("torch")
        with chdir(folder):
            return mpi_minimax.run(case["spec"], folder / f"{name}-unbroken.h5")

    return result


@pytest.mark.parametrize("name", FIRST)
def test_a_released_spec_gives_its_old_iterates(tmp_path, monkeypatch, name):
    pin = FIRST[name]
    monkeypatch.chdir(FIXTURES / "iterates")
    result = mpi_minimax.run({"rounds": 30, **pin["spec"]}, tmp_path / "run.h5")
    assert result.spec["algorithm"] == pin["algorithm"]
    assert {cost: result.final[cost] for cost in pin["costs"]} == pin["costs"]
    assert result.final["stationarity"] == pytest.approx(pin["stationarity"], rel=1e-9)
    # The others go through the C library's sines and logarithms, or LAPACK, which may differ.
    tolerance = 0 if result.spec["problem"]["kind"] == "auc" else 1e-12
    np.testing.assert_allclose(iterates(result)[-1], pin["last"], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "status"),
    [("dsgda", "stopped"), ("dama", "stopped"), ("finished", "finished"), ("killed", "running")],
)
def test_a_format_1_result_opens_whole_and_resumes(tmp_path, name, status):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    spec, path = folder / f"{name}.yaml", folder / f"{name}.h5"
    old = mpi_minimax.load(path)
    assert old.status == status and 0 < old.rounds_done < 60
    assert old.final["round"] == old.iterate_rounds[-1] == old.rounds_done
    rounds, kept, metrics = old.iterate_rounds[:-1], iterates(old)[:-1], old.metrics[:-1]
    as_stored = {"rounds": 60, "algorithm": old.spec["algorithm"]}
    whole = mpi_minimax.run(spec, folder / "unbroken.h5", overrides=as_stored)
    resumed = mpi_minimax.run(spec, path, overrides={"rounds": 60}, resume=True)
    assert (resumed.status, resumed.rounds_done) == ("finished", 60)
    np.testing.assert_array_equal(iterates(resumed)[: len(rounds)], kept)
    assert resumed.metrics[: len(metrics)][list(metrics)].equals(metrics)
    np.testing.assert_allclose(iterates(resumed), iterates(whole), rtol=0, atol=1e-13)
    for cost in COSTS:
        assert resumed.metrics[cost].equals(whole.metrics[cost])


@pytest.mark.parametrize(("commit", "name"), cases("runs"))
def test_a_feature_gives_its_old_iterates(unpacked, unbroken, monkeypatch, commit, name):
    case, result = LATER[commit]["runs"][name], unbroken(commit, name)
    monkeypatch.chdir(unpacked(commit))
    assert_holds(last_iterate(result), case["last"], 0 if case.get("exact") else CLOSE)
    assert_holds(summary(result, case), case["unbroken"])


@pytest.mark.parametrize(("commit", "name"), cases("runs"))
def test_a_stored_feature_opens_whole_and_resumes(unpacked, unbroken, monkeypatch, commit, name):
    case, whole = LATER[commit]["runs"][name], unbroken(commit, name)
    tolerance = 0 if case.get("exact") else CLOSE
    monkeypatch.chdir(unpacked(commit))
    old = mpi_minimax.load(f"{name}.h5")
    assert_holds(summary(old, case), case["stored"])
    assert set(case["setting"]) <= setting(old).keys()
    as_new = setting(old)
    if "data/reading" in as_new:  # A new run has today's reading, and a resumed one keeps its own.
        assert as_new["data/reading"] == 2
        as_new["data/reading"] = 4
    assert_holds(setting(whole), as_new)
    kept, metrics = iterates(old), old.metrics.drop(columns="seconds")
    assert list(old.iterate_rounds) == list(metrics.index) == list(range(old.rounds_done + 1))

    resumed = mpi_minimax.run(case["spec"], f"{name}.h5", resume=True)
    assert resumed.data.get("reading") == old.data.get("reading")
    every = iterates(resumed)
    assert_holds(every[: len(kept)], kept, 0)
    assert_holds(resumed.metrics.iloc[: len(metrics)].to_dict("list"), metrics.to_dict("list"), 0)
    assert_holds(every, iterates(whole), tolerance)
    assert_holds(last_iterate(resumed), case["last"], tolerance)
    assert_holds(summary(resumed, case), case["unbroken"])
    for cost in COSTS:
        assert resumed.metrics[cost].equals(whole.metrics[cost])


@pytest.mark.parametrize(("commit", "name"), cases("classifiers"))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_classifier_gives_its_old_coefficients(monkeypatch, commit, name):
    case = LATER[commit]["classifiers"][name]
    monkeypatch.chdir(FIXTURES / commit)
    assert_holds(fitted(case), case["fitted"])


def parameters(function):
    """Those that can be passed by position have their place, and `=` marks a default."""
    found = set()
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        found.add(stars or each.name)
        if each.kind <= each.POSITIONAL_OR_KEYWORD:
            found.add(f"{place}:{each.name}")
        if each.default is not each.empty:
            found.add(f"{each.name}=")
    return found


def members(name, thing):
    names = {member for member in dir(thing) if not member.startswith("_")}
    methods = {
        m: getattr(thing, m) for m in names if inspect.isfunction(getattr(type(thing), m, 0))
    }
    return {name: names} | {f"{name}.{m}()": parameters(f) for m, f in methods.items()}


def module_surface(name):
    module = import_module(name)
    things = {each: getattr(module, each) for each in module.__all__}
    unsigned = ("InputError", "RunError", "Strategy")
    calls = {f"{k}()": parameters(thing) for k, thing in things.items() if k not in unsigned}
    return {"__all__": set(things)} | calls


def object_surface():
    """Of the objects that a user's code receives in a run, which writes to the working folder."""
    found = {}

    def look(**things):
        for name, thing in things.items():
            found.update({} if name in found else members(name, thing))

    class Rule(mpi_minimax.Strategy):
        state, scalars = ("memory",), ("total",)

        def round(self, s, run):
            look(run=run, state=s)
            draws = "random uniform normal standard_normal laplace exponential integers binomial"
            found["run.random"] = {d for d in [*draws.split(), "choice"] if hasattr(run.random, d)}
            s.z = run.mix(z=s.z + run.step * run.gradient(s.z))

    class Plain(mpi_minimax.Estimator):
        def estimate(self, s, z, oracle):
            look(oracle=oracle)
            return oracle.gradient(z, oracle.draw())

    def make(agent):
        problem = mpi_minimax.LocalProblem(x0=[1], y0=[1], gradient=lambda x, y, _: (x, -y))
        look(Agent=agent, LocalProblem=problem)
        return problem

    spec = {
        "rounds": 1,
        "problem": {"kind": "custom", "factory": make},
        "network": {"agents": 2},
        "algorithm": {"strategy": Rule, "estimator": Plain, "step": 0.1},
    }
    result = mpi_minimax.run(spec, "surface.h5")
    look(Result=result, solution=result.solution, iterates=result.x)
    look(Strategy=mpi_minimax.Strategy(), Estimator=mpi_minimax.Estimator())
    own = ("fit", "predict", "predict_proba", "decision_function")  # the rest is scikit-learn's
    classifier = mpi_minimax.AUCClassifier()
    return found | {f"AUCClassifier.{m}()": parameters(getattr(classifier, m)) for m in own}


def command_surface(commands):
    """From each command's help, in one process because starting one is slow."""
    script = (
        "import contextlib, runpy, sys\n"
        "for command in sys.argv[1:]:\n"
        "    sys.argv[1:] = [*command.split()[1:], '--help']\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        runpy.run_module('mpi_minimax', run_name='__main__')\n"
        "    print('\\f')\n"
    )
    words = [sys.executable, "-c", script, *commands]
    pages = subprocess.run(words, capture_output=True, text=True, timeout=100, check=True).stdout
    found = {}
    for command, page in zip(commands, pages.split("\f")[:-1], strict=True):
        heads = " ".join(re.findall(r"^  (-\S+(?: \S+)*)", page, re.MULTILINE))
        found[command] = set(re.findall(r"(?<!\S)--?\w[\w-]*", heads))
        found[command] |= set(re.findall(r"^  (\w+)  ", page.partition("Commands:")[2], re.M))
    return found


def surface(part, commands):
    if part == "commands":
        return command_surface(commands)
    return object_surface() if part == "objects" else module_surface(part)


@pytest.mark.parametrize(("commit", "part"), cases("surface"))
def test_no_public_name_is_removed(tmp_path, monkeypatch, commit, part):
    if part == "mpi_minimax.torch":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    pinned = LATER[commit]["surface"][part]
    found = surface(part, list(pinned))
    lost = {name: set(names) - found.get(name, set()) for name, names in pinned.items()}
    assert not {name: names for name, names in lost.items() if names}
