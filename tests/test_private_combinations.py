"""`privacy` together with the network's conditions, a resume after a kill, and the studies."""

import numpy as np
import pandas as pd
import pytest
from faults.fault_jobs import Job, committed
from studies import assert_refused, csv_rows, invoke, swept, write_spec
from support import QUIET, assert_same_run, codes_in, command, first_only, refused, solve
from test_differential import PRIVACY, patients
from test_privacy import datasets

from mpi_minimax import load

SIZES = 311, 331, 353, 373, 397, 419, 433, 449  # which no other array's length equals
NETWORKS = {
    "directed, lossy": {"topology": "erdos-renyi", "directed": True, "message_loss": 0.3},
    "4 bits": {"compression": {"bits": 4}},
    "complete, messages lost": {"topology": "complete", "message_loss": 0.3},
    "links down": {"link_loss": 0.3},
    "directed, top-k": {
        "topology": "exponential",
        "directed": True,
        "compression": {"kind": "top-k", "share": 0.5},
    },
    "matching": {"changing": "matching"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    for name, rows in [*((f"site{at}", size) for at, size in enumerate(SIZES)), ("public", 1000)]:
        table = patients(rows, rows).drop(columns="note")
        if name == "site7":  # a gap that `sums` conceals, and tells that site alone of
            table.loc[:1, "dose"] = np.nan
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def spec_for(kind, folder, **network):
    data = {"train": str(folder / "site*.csv"), "label": "sick", "positive": "yes"}
    spec = {"rounds": 30, "data": data, "network": network, "privacy": kind}
    if kind == "differential":
        data["test"] = str(folder / "public.csv")
        spec["privacy"] = PRIVACY | {"public_seed": 1}
    return spec


both_promises = pytest.mark.parametrize("kind", ["sums", "differential"])


@both_promises
@pytest.mark.parametrize("name", first_only(NETWORKS, 4))
def test_any_network_gives_the_model_of_a_perfect_one_and_keeps_the_promise(
    kind, name, folder, tmp_path
):
    keys = {"rounds": 3000, "output": QUIET}
    perfect = solve(spec_for(kind, folder) | keys)
    result = solve(spec_for(kind, folder, **NETWORKS[name]) | keys, tmp_path / "run.h5")
    assert perfect.final["test_auc"] > 0.85
    np.testing.assert_allclose(result.solution.x, perfect.solution.x, atol=1e-4)
    assert set(result.sent.what) == set(perfect.sent.what)
    sent = result.sent.numbers[result.sent.what == "method's messages"]
    assert 1 <= sent.sum() / (result.final["bytes"] / 8) < 1.2  # with the trial of the steps
    lengths = {size for array in datasets(result.path).values() for size in np.shape(array)}
    assert not lengths & {*result.data["rows"], result.data["rows"].sum(), *SIZES, sum(SIZES)}


@both_promises
def test_compression_with_lossy_links_is_refused_under_a_promise_too(kind, folder):
    with refused("pairing-refused", "network.compression", "network.link_loss"):
        solve(spec_for(kind, folder, compression={"bits": 4}, link_loss=0.1))


@pytest.mark.parametrize("name", first_only(["directed, lossy", "4 bits"]))
@pytest.mark.parametrize("kind", first_only(["sums", "differential"]))
def test_a_run_killed_on_two_ranks_resumes_alone_to_the_same_bits(kind, name, folder, tmp_path):
    document = spec_for(kind, folder, **NETWORKS[name]) | {"output": {"checkpoint_seconds": 0}}
    spec, out = write_spec(tmp_path, document), tmp_path / "run.h5"
    fault = {"do": "kill", "before": "_run.session.Session._block", "call": 3, "ranks": [1]}
    with Job(spec, out, ranks=2, fault=fault) as job:
        assert job.end() != 0
    assert 0 < committed(out) < document["rounds"]
    resumed, unbroken = solve(document, out, resume=True), solve(document)
    assert_same_run(resumed, unbroken)
    np.testing.assert_equal(resumed.model, unbroken.model)


@pytest.mark.halved
@both_promises
def test_the_seeds_of_a_sweep_show_a_spread_and_each_result_has_a_report(kind, folder, tmp_path):
    sweep = {"network.link_loss": [0, 0.3], "seed": [0, 1]}
    spec = write_spec(tmp_path, spec_for(kind, folder) | {"sweep": sweep})
    codes = codes_in(invoke("sweep", spec, "-o", tmp_path / "runs", "--jobs", 1).stderr)
    assert len(codes) == len(set(codes)) and ("cells-concealed" in codes) == (kind == "sums")
    for row in csv_rows(tmp_path / "runs"):
        assert float(row["test_auc_mean"]) > 0.85 and float(row["test_auc_std"]) > 0
    lossy = tmp_path / "runs/link_loss=0.3,seed=1.h5"
    invoke("report", lossy, "-o", tmp_path / "page.html")
    assert f"{load(lossy).final['test_auc']:.3f}" in (tmp_path / "page.html").read_text()


def test_a_sweep_shows_what_sums_costs_in_auc(folder, tmp_path):
    runs = swept(tmp_path, spec_for("sums", folder), {"privacy": ["none", "sums"]})
    finals = {kind: load(runs / f"privacy={kind}.h5").final for kind in ("none", "sums")}
    shown = {row["privacy"]: float(row["test_auc_mean"]) for row in csv_rows(runs)}
    assert shown == {kind: final["test_auc"] for kind, final in finals.items()}
    figure = "-o", tmp_path / "auc.svg", "--metric", "test_auc"
    assert not codes_in(invoke("plot", runs, *figure, "--against", "privacy.kind").stderr)
    curve = "plot", runs / "privacy=sums.h5", *figure
    assert_refused(curve, "metric-missing", "privacy", "within_site_test_auc")


def comparison(kind, folder, tmp_path, *methods, **keys):
    spec = write_spec(tmp_path, spec_for(kind, folder, **NETWORKS["4 bits"]) | keys)
    few = "--seeds", 2, "--tuning-seeds", 1, "--jobs", 1, "--budget", "rounds=30"
    return "compare", spec, "-o", tmp_path / "out", *few, "--method", *methods


@pytest.mark.full
@pytest.mark.parametrize("kind", first_only(["sums", "differential"]))
def test_compare_ranks_methods_on_a_compressed_network(kind, folder, tmp_path):
    steps = ("{method: gt-sgda, step: [0.001]}", "{method: gt-sgda, step: [0.1]}")
    invoke(*comparison(kind, folder, tmp_path, *steps), "--metric", "stationarity")
    table = pd.read_csv(tmp_path / "out/table.csv")
    assert table.step.tolist() == [0.1, 0.001] and (table.stationarity_std > 0).all()
    for path in tmp_path.glob("out/*/*.h5"):
        assert load(path).spec["privacy"]["kind"] == kind


def test_compare_refuses_what_would_break_a_promise(folder, tmp_path):
    secret = comparison("differential", folder, tmp_path, "gt-sgda", privacy=PRIVACY)
    for words in (secret, (*secret, "--slurm")):
        assert_refused(words, "privacy-refused", "study", "differential")
    assert not (tmp_path / "out").exists()
    table = comparison("sums", folder, tmp_path, "dsgda")
    assert_refused(table, "privacy-refused", "dsgda", "privacy")


@pytest.mark.parametrize("ranks", first_only([None, 2]))
def test_sites_on_a_lossy_network_gives_each_note_once(ranks, folder, tmp_path):
    document = spec_for("sums", folder, **NETWORKS["directed, lossy"]) | {"rounds": 100}
    unlabelled = pd.read_csv(folder / "site0.csv")
    unlabelled.loc[:1, "sick"] = None
    unlabelled.to_csv(tmp_path / "site8.csv", index=False)
    document["data"]["train"] = [str(folder / "site1.csv"), str(folder / "site7.csv"), "site8.csv"]
    words = "sites", write_spec(tmp_path, document), "-o", tmp_path / "out"
    done = command(*words, ranks=ranks) if ranks else invoke(*words)
    assert done.returncode == 0, done.stderr
    codes = codes_in(done.stderr)
    assert {"pooled-left-out", "cells-concealed"} <= set(codes) and len(codes) == len(set(codes))
    table = pd.read_csv(tmp_path / "out/sites.csv")
    together = load(tmp_path / "out/together.h5").model["site_test_auc"]
    np.testing.assert_allclose(table.together, together)
    assert table.pooled.isna().all() and table.alone.min() > 0.7
