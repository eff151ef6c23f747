"""`privacy: differential`. With a public seed, two runs have the same noise, which then cancels."""

import dp_accounting
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import (
    QUIET,
    Notes,
    assert_same_run,
    cli,
    codes_in,
    command,
    first_only,
    real_data,
    refused,
    solve,
)

import mpi_minimax
from mpi_minimax._core.documents import dump_yaml
from mpi_minimax._data.differential import load, mechanism
from mpi_minimax._methods.algorithm import STRATEGIES

COLUMNS = {
    "age": {"low": 20, "high": 90},
    "dose": {"low": -1, "high": 3},
    "ward": ["medical", "surgery"],
}
PRIVACY = {"kind": "differential", "epsilon": 2, "delta": 1e-5, "columns": COLUMNS}
SEEDED = {"privacy.public_seed": 1}
HEADER = "age,dose,ward,note,sick\n"


def patients(rows, seed):
    random = np.random.default_rng(seed)
    age, dose = random.normal(55, 10, rows), random.normal(1, 0.5, rows)
    ward = random.choice(COLUMNS["ward"], rows)
    risk = (age - 60) / 5 - 2 * (dose - 1) + (ward == "surgery") + random.logistic(size=rows)
    sick = np.where(risk > 0, "yes", "no")
    return pd.DataFrame({"age": age, "dose": dose, "ward": ward, "note": "x", "sick": sick})


def document(train, **privacy):
    return {
        "rounds": 0,
        "data": {"train": train, "label": "sick", "positive": "yes"},
        "privacy": PRIVACY | privacy,
    }


@pytest.fixture
def spec(tmp_path):
    for site in range(3):
        patients(500 + 200 * site, site).to_csv(tmp_path / f"site{site}.csv", index=False)
    patients(1000, 9).to_csv(tmp_path / "public.csv", index=False)
    spec = document(str(tmp_path / "site*.csv")) | {"rounds": 40}
    spec["data"]["test"] = str(tmp_path / "public.csv")
    return spec


def saved(spec, folder):
    (folder / "spec.yaml").write_text(dump_yaml(spec))
    return folder / "spec.yaml"


def with_last_line(spec, line, path):
    """One site, whose other rows are always the same."""
    if "width" in spec["privacy"]["columns"]:
        path.write_bytes(b"1 1:0.5 2:1\n0 3:1\n" * 100 + line + b"\n")
    else:
        path.write_bytes(patients(200, 0).to_csv(index=False).encode() + line + b"\n")
    return solve(spec, overrides={"data.train": [str(path)], **SEEDED})


def test_a9a_at_ten_sites():
    """Draws have a mean of 0.892 and a deviation of 0.001."""
    columns = {"width": 123, "low": 0, "high": 1, "nonzeros": 14}
    spec = {
        "rounds": 300,
        "data": {"train": real_data("a9a"), "test": real_data("a9a.t"), "positive": 1},
        "privacy": PRIVACY | {"epsilon": 1, "columns": columns},
        "network": {"agents": 10},
        "output": QUIET,
    }
    areas = [solve(spec).final["test_auc"] for _ in range(3)]
    assert np.mean(areas) >= 0.885 and min(areas) >= 0.88


DENSE = {"width": 4, "low": 1, "high": 2}
SPARSE = {"width": 9, "low": -1, "high": 2, "nonzeros": 3}


@pytest.mark.parametrize(
    ("columns", "line"),
    [
        (COLUMNS, b"1e300,-1e300,surgery,x,yes"),
        (COLUMNS, b"0,9,medical,x,no"),
        (COLUMNS, b",oops,medical,x,yes"),
        (DENSE, b"1 1:1e300 2:-7 4:nan 99:5"),
        (SPARSE, b"1 " + b" ".join(b"%d:1e300 %d:50" % (at, at) for at in range(30))),
    ],
)
def test_a_worst_row_moves_each_release_by_at_most_one(columns, line, tmp_path, monkeypatch):
    spec = document("", columns=columns)
    path, blank = tmp_path / "a.csv", b",,,,"
    if columns is not COLUMNS:
        spec["data"], path, blank = {"positive": 1}, tmp_path / "a.svm", b"?"
    # The second release's sensitivity is for a given first one.
    scaling_from, seen = mechanism.scaling_from, []

    def as_at_first(*arguments):
        seen.append(scaling_from(*arguments))
        return seen[0]

    monkeypatch.setattr(mechanism, "scaling_from", as_at_first)
    without, within = (with_last_line(spec, x, path).data["releases"] for x in (blank, line))
    first, second = (np.linalg.norm(within[name] - without[name]) for name in ("first", "second"))
    assert first == pytest.approx(1, abs=1e-9)
    assert second <= 1 + 1e-9
    if b"1e300" in line and columns is not DENSE:
        assert second > 0.8


ODD_LINES = {
    "open quote": b'50|1|"surgery|x|yes',
    "stray quote": b'50|1|surgery|5" nail|yes',
    "word": b"old|1|surgery|x|yes",
    "decimal comma": b'50|"1,5"|surgery|x|yes',
    "bare decimal comma": b"50|1,5|surgery|x|yes",
    "missing cell": b"50|surgery|x|yes",
    "extra cell": b"50|1|surgery|x|yes|9",
    "third label": b"50|1|SURGERY|x|perhaps",
    "not UTF-8": b"50|1|surg\xe9ry|\0|yes",
    "second header": b"age|dose|ward|note|sick",
    "blank": b"||||",
}


@pytest.mark.halved
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", ODD_LINES)
def test_an_odd_row_bears_on_no_other_row(name, delimiter, tmp_path):
    """The first release is a sum, so the others must add to it what they add without that row."""

    def release(*lines):
        text = b"\n".join([HEADER.replace(",", "|").encode(), *lines])
        (path := tmp_path / "a.csv").write_bytes(text.replace(b"|", delimiter.encode()))
        data = solve(document([path]), overrides=SEEDED).data
        assert data["rows"] == [len(lines)]
        return data["releases"]["first"]

    others = [b'61|"1,234"|medical|"x"|no', b"47|1.234|surgery|x|yes", b"52||Medical|x|yes"]
    odd, plain = ODD_LINES[name], b"50|1|surgery|x|no"
    expected = release(plain, *others) - release(plain, plain) + release(odd, plain)
    np.testing.assert_allclose(release(odd, *others), expected, atol=1e-9)
    np.testing.assert_allclose(release(*others, odd), expected, atol=1e-9)


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([b"\xff", b"surgery", b"medical"]).view(pa.string()),
        pa.array([2**31 - 1, 1, 2], pa.date32()),
    ],
    ids=["text", "date"],
)
def test_a_parquet_cell_that_python_cannot_hold_is_a_gap(cells, tmp_path):
    def releases(wards):
        table = pa.Table.from_pandas(patients(3, 0)).set_column(2, "ward", wards)
        parquet.write_table(table, path := tmp_path / "a.parquet")
        return solve(document([path]), overrides=SEEDED).data["releases"]

    gap = pa.concat_arrays([pa.nulls(1, cells.type), cells[1:]])
    np.testing.assert_equal(releases(cells), releases(gap))


@pytest.mark.parametrize(("epsilon", "delta"), [(1, 1e-5), (0.1, 1e-9), (30, 1e-3)])
def test_the_noise_that_is_added_spends_the_budget_and_no_more(epsilon, delta):
    """With no label in any row, the releases are the noise itself."""
    sites = [(np.zeros((1, 30)), [np.nan])] * 200
    columns = {"width": 30, "low": 0, "high": 1}
    spec = document(sites, epsilon=epsilon, delta=delta, columns=columns)
    spec |= {"data": {"train": sites, "positive": 1}, "output": QUIET}
    releases = list(solve(spec).data["releases"].values())
    precision = sum(1 / np.mean(noise**2) for noise in releases)
    assert precision**-0.5 == pytest.approx(dp_accounting.get_sigma_gaussian(epsilon, delta), 0.015)
    noise = max(releases, key=np.size)
    assert np.mean(noise**4) / np.mean(noise**2) ** 2 == pytest.approx(3, abs=0.15)
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.03 * np.mean(noise**2)  # of two sites
    exact = dp_accounting.get_sigma_gaussian(epsilon, delta)
    assert mechanism.gaussian_deviation(epsilon, delta) == pytest.approx(exact, 1e-7)


def test_two_runs_with_one_seed_differ(spec):
    first, second = solve(spec), solve(spec)
    for name, release in first.data["releases"].items():
        assert (release != second.data["releases"][name]).all()
    assert "privacy-void" not in [note.code for note in first.notes]


def test_all_but_the_releases_follows_from_them(spec, tmp_path, monkeypatch):
    """Other rows, with every kind of fault, give the same file if they give the same releases."""

    def contents(path):
        found = {}
        with h5py.File(path) as file:
            file.visititems(lambda name, x: found.update({name: np.asarray(x).tolist()}))
            found |= {f"data@{name}": x for name, x in file["data"].attrs.items()}
        return {k: repr(x) for k, x in found.items() if not ("timing" in k or "seconds" in k)}

    with Notes() as before:
        stored = solve(spec, tmp_path / "a.h5").data["releases"]
    faults = b'1,2\n"3,x,,,\nTotal,1,1,1,1\n\xff\x00,oops,icu,,maybe\n5,5,medical,x,\n'
    for site in range(3):
        (tmp_path / f"site{site}.csv").write_bytes(HEADER.encode() + faults * (100 + 40 * site))
    names = ("first", "second")
    monkeypatch.setattr(mechanism, "with_noise", lambda _, at, site, __: stored[names[at]][site])
    with Notes() as after:
        solve(spec, tmp_path / "b.h5")
    assert contents(tmp_path / "a.h5") == contents(tmp_path / "b.h5")
    assert [x.getMessage() for x in before.records] == [x.getMessage() for x in after.records]


def test_the_gate_admits_nothing_else_while_there_are_rows(spec, monkeypatch):
    monkeypatch.setattr(load, "_own_rows", lambda x, *_: x.gate.sum("class counts", [1]))
    with refused("privacy-refused", "class counts"):
        solve(spec)


def test_the_model_is_an_ordinary_one_that_clamps(spec, tmp_path):
    result = solve(spec, tmp_path / "a.h5", {"rounds": 300, **SEEDED})
    assert result.final["test_auc"] > 0.85
    assert result.attributes["format_version"] == 2
    assert {"first noisy release", "second noisy release", "row counts"} <= set(result.sent.what)
    rows = pd.DataFrame({"ward": "surgery", "age": [90, 500, 20, -4], "dose": [3, 7, -1, -2]})
    scores, weights = result.predict(rows), result.coefficients
    assert scores[0] == scores[1] and scores[2] == scores[3]
    assert scores[0] - scores[2] == pytest.approx(70 * weights["age"] + 4 * weights["dose"])
    summary = cli("inspect", tmp_path / "a.h5").stdout
    assert "ε = 2" in summary and "δ = 1e-05" in summary and "privacy-void" in codes_in(summary)


@pytest.mark.parametrize("strategy", first_only(["ed", *(x for x in STRATEGIES if x != "ed")]))
def test_any_strategy_runs_on_the_releases(spec, strategy):
    keys = {"rounds": 500, "algorithm.strategy": strategy, "network.topology": "ring", **SEEDED}
    keys["algorithm.estimator"] = "sgd"
    assert solve(spec, overrides=keys).final["test_auc"] > 0.85


@pytest.mark.parametrize("keys", first_only([SEEDED, {"data.test": 0}]))
def test_the_report_states_the_budget_or_that_it_is_void(spec, keys, tmp_path):
    solve(spec, tmp_path / "a.h5", keys)
    assert cli("report", tmp_path / "a.h5", "-o", tmp_path / "a.html").returncode == 0
    page = (tmp_path / "a.html").read_text()
    assert "ε = 2" in page and "second noisy release" in page
    assert ("NOT private" in page) == (keys is SEEDED)
    assert ">Weight<" in page and ">Step<" not in page  # no deviation is known


def test_a_public_validation_file_calibrates(spec, tmp_path):
    result = solve(spec, overrides={"data.validation": spec["data"]["test"], **SEEDED})
    slope, offset = result.model["calibration"]
    rows = patients(1000, 9)
    risks = 1 / (1 + np.exp(-slope * result.predict(rows) - offset))
    assert risks.mean() == pytest.approx((rows.sick == "yes").mean(), abs=0.005)
    assert "calibration" not in solve(spec).model


def test_many_small_sites_on_a_ring_do_not_diverge():
    random = np.random.default_rng(0)
    X = random.uniform(size=(3000, 30))
    spec = document("", columns={"width": 30, "low": 0, "high": 1}, public_seed=0)
    spec |= {"data": {"train": (X, X[:, 0] > 0.5), "positive": 1}, "rounds": 1000, "output": QUIET}
    spec |= {"network": {"agents": 100, "topology": "ring"}}
    result = solve(spec | {"algorithm": {"estimator": "sgd", "strategy": "ed"}})
    assert result.final["stationarity"] < 1e-4 * result.initial["stationarity"]


def test_a_resume_reads_no_row_and_spends_nothing(spec, tmp_path):
    whole = solve(spec, overrides=SEEDED)
    for name, keys in (("seeded.h5", SEEDED), ("secret.h5", {})):
        begun = solve(spec, tmp_path / name, {"rounds": 15, **keys})
    releases, sent = begun.data["releases"], begun.sent
    for path in tmp_path.glob("site*.csv"):
        path.unlink()
    assert_same_run(solve(spec, tmp_path / "seeded.h5", SEEDED, resume=True), whole)
    resumed = solve(spec, tmp_path / "secret.h5", resume=True)
    np.testing.assert_equal(resumed.data["releases"], releases)
    counts = [x[x.what.str.endswith("release")].numbers.sum() for x in (sent, resumed.sent)]
    assert counts[0] == counts[1] > 0
    with refused("resume-changed", "privacy.epsilon"):
        solve(spec, tmp_path / "secret.h5", {"privacy.epsilon": 1}, resume=True)


@pytest.mark.parametrize("shared", first_only([False, True]))
def test_a_public_seed_gives_the_same_bits_on_any_ranks(spec, shared, tmp_path):
    spec["privacy"]["public_seed"] = 1
    if shared:
        spec["data"]["train"], spec["network"] = str(tmp_path / "site2.csv"), {"agents": 3}
    path, output = saved(spec, tmp_path), tmp_path / "a.h5"
    assert command("run", path, "-o", output, "--set", "rounds=15", ranks=3).returncode == 0
    assert command("run", path, "-o", output, "--resume", ranks=2).returncode == 0
    assert_same_run(mpi_minimax.load(output), solve(spec))


def test_any_form_of_a_table_gives_the_same_releases(tmp_path):
    frame = patients(50, 0)
    frame.loc[3, "age"] = frame.loc[4, "ward"] = frame.loc[5, "sick"] = None
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv.gz", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    frame.rename(columns=str.upper).iloc[:, ::-1].to_csv(tmp_path / "a.tsv", sep="\t")
    sources = [frame, *(tmp_path / x for x in ("a.parquet", "a.csv.gz", "a.tsv"))]
    first, *others = (solve(document([x]), overrides=SEEDED).data["releases"] for x in sources)
    for releases in others:
        np.testing.assert_equal(releases, first)


def test_check_states_the_budget_and_uses_no_cell(spec, tmp_path):
    spec["privacy"]["public_seed"] = 1
    before = cli("check", saved(spec, tmp_path))
    (tmp_path / "site0.csv").write_text(HEADER + "1,1,icu,x,yes\n" * 500)
    assert before.returncode == 0 and "ε = 2" in before.stdout and "noisy release" in before.stdout
    assert cli("check", tmp_path / "spec.yaml").stdout == before.stdout


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"data.positive": "ill", "data.test": 0}, "signal-drowned"),
        ({"privacy.columns.ward": ["M", "S"]}, "column-undeclared"),
        ({}, None),
    ],
)
def test_the_releases_show_a_wrong_declaration(spec, keys, code):
    with Notes() as notes:
        solve(spec, overrides=keys | SEEDED)
    assert {"signal-drowned", "column-undeclared"} & set(notes.codes) == {code} - {None}


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"data.test": 0.2}, "privacy-refused"),
        ({"data.validation": 0.1}, "privacy-refused"),
        ({"data.test": "site*.csv"}, "privacy-refused"),
        ({"data.test": "site1.csv"}, "privacy-refused"),
        ({"data.prepare": True}, "privacy-refused"),
        ({"data.scale": "standard"}, "privacy-refused"),
        ({"data.train": "site1.csv", "data.site": "ward"}, "privacy-refused"),
        ({"data.train": "site1.csv", "data.partition": "sorted"}, "privacy-refused"),
        ({"problem.kind": "dro"}, "privacy-refused"),
        ({"algorithm.batch": 20}, "privacy-refused"),
        ({"data.positive": None}, "key-missing"),
        ({"data.label": None}, "key-missing"),
        ({"privacy.delta": None}, "key-missing"),
        ({"privacy.epsilon": 0}, "key-value"),
        ({"privacy.columns.age.low": 90}, "key-value"),
        ({"privacy.columns.age": 5}, "key-value"),
        ({"privacy.columns.sick": ["yes"]}, "key-conflict"),
        ({"privacy.kind": "sums"}, "key-conflict"),
        ({"privacy.columns.height": [1]}, "column-missing"),
    ],
)
def test_refusals(spec, keys, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with refused(code):
        solve(spec, overrides=keys)


def test_a_fault_in_the_public_file_comes_before_any_release(spec, monkeypatch):
    monkeypatch.delattr(mechanism, "with_noise")
    with refused("file-missing", "absent.csv"):
        solve(spec, overrides={"data.test": "absent.csv"})


def test_studies_need_a_public_seed(spec, tmp_path):
    for study, keys in (("compare", {}), ("sites", {}), ("sweep", {"sweep": {"seed": [0, 1]}})):
        methods = ["--method", "gt-sgda", "--budget", "rounds=10"] if study == "compare" else []
        done = cli(study, saved(spec | keys, tmp_path), "-o", tmp_path / study, *methods)
        assert "privacy-refused" in codes_in(done.stderr)
        assert not list(tmp_path.rglob("*.h5"))
    keys = "--set", "privacy.public_seed=1", "--jobs", 1
    assert cli("sweep", tmp_path / "spec.yaml", "-o", tmp_path / "seeded", *keys).returncode == 0
