"""What `sites` counts as a gain, and what it does where a model cannot be trained."""

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic
from sklearn.metrics import roc_auc_score
from studies import assert_refused, invoke, labelled_rows, notes, write_spec
from support import command

from mpi_minimax import load
from mpi_minimax._studies.intervals import gain_interval


def ordered_pairs(scores, labels):
    return np.sign(scores[labels > 0, None] - scores[labels < 0]).sum()


def test_a_gain_has_the_sign_of_the_change_in_ordered_pairs_and_none_comes_from_rounding():
    random, labels = np.random.default_rng(0), np.where(np.arange(18) < 7, 1.0, -1.0)
    ties = 0
    for scores, before in random.integers(0, 9, (1000, 2, len(labels))).astype(float):
        change = ordered_pairs(scores, labels) - ordered_pairs(before, labels)
        assert gain_interval(scores, before, labels).mean == change / (2 * 7 * 11)
        ties += change == 0
    assert ties > 5


def test_a_site_of_one_class_is_noted_and_a_joint_run_that_diverges_is_refused(tmp_path):
    rows, labels = labelled_rows(300)
    homes = np.repeat(["a", "b", "c"], 100)
    table = pd.DataFrame(rows).add_prefix("x").assign(home=homes, label=labels)
    table.loc[table.home == "c", "label"] = -1
    table.to_csv(tmp_path / "all.csv", index=False)
    spec = write_spec(tmp_path, {"rounds": 50, "data": {"train": "all.csv", "site": "home"}})
    done = invoke("sites", spec, "-o", tmp_path / "out")
    assert len(notes(done, "model-missing")) == len(notes(done, "model-missing", "site c")) == 1
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["sites.csv", "sites.pdf", "sites.png", "together.h5"]
    ruinous = "sites", spec, "-o", tmp_path / "ruin", "--set", "algorithm.step=1e6"
    assert_refused(ruinous, "model-missing", "algorithm.step_x")


def clinics(folder, sizes=(150, 200, 120), **keys):
    """A spec for a file at each site."""
    for at, size in enumerate(sizes):
        clinic(size, at).to_csv(folder / f"s{at}.csv", index=False)
    data = {"train": "s*.csv", "label": "ill", "test": 0.4}
    return write_spec(folder, {"rounds": 100, "data": data} | keys)


def table_in(folder):
    return pd.read_csv(folder / "sites.csv", index_col="site")


@pytest.mark.parametrize("privacy", ["sums", pytest.param("none", marks=pytest.mark.full)])
def test_ranks_give_the_numbers_of_one_process_but_never_pool(privacy, tmp_path):
    spec = clinics(tmp_path, privacy=privacy)
    alone = invoke("sites", spec, "-o", tmp_path / "one")
    done = command("sites", spec, "-o", tmp_path / "two", "-n", 2)
    assert done.returncode == 0, done.stderr
    assert len(notes(done, "pooled-left-out")) == 1
    assert len(notes(alone, "pooled-left-out")) == (privacy == "sums")
    one, two = table_in(tmp_path / "one"), table_in(tmp_path / "two")
    pooled = ["pooled", "pooled_low", "pooled_high"]
    assert one.drop(columns=pooled).equals(two.drop(columns=pooled))
    assert two[pooled].isna().all(axis=None) and two.drop(columns=pooled).notna().all(axis=None)
    assert one.pooled.notna().all() == (privacy == "none")
    assert done.stdout.count("s2 ") == 1


def test_under_sums_a_site_with_few_test_rows_of_a_class_tells_nothing_of_them(tmp_path):
    method = {"method": "gt-sgda", "batch": "full"}  # with and without the promise
    spec = clinics(tmp_path, privacy={"kind": "sums", "min_rows": 8}, algorithm=method)
    rows = clinic(200, 2)
    rare = pd.concat([rows[rows.ill == 1].head(15), rows[rows.ill == 0]])  # 6 are held out
    rare.to_csv(tmp_path / "s2.csv", index=False)
    invoke("sites", spec, "-o", tmp_path / "sums")
    invoke("sites", spec, "-o", tmp_path / "none", "--set", "privacy=none")
    private, public = table_in(tmp_path / "sums"), table_in(tmp_path / "none")
    assert public.test_positives["s2"] == 6 and public.loc["s2"].notna().all()
    assert private.loc["s2"].dropna().to_dict() == {
        "train_rows": public.train_rows["s2"],
        "test_rows": public.test_rows["s2"] - 6,
        "test_positives": 0,
    }
    assert private.alone[:2].equals(public.alone[:2])
    together = load(tmp_path / "sums/together.h5").model["site_test_auc"]
    np.testing.assert_allclose(private.together, together)


def test_each_site_is_judged_on_its_own_test_file(tmp_path):
    spec, tests = clinics(tmp_path, privacy="sums"), [clinic(80, 5 + at) for at in range(3)]
    (tmp_path / "later").mkdir()
    for at, rows in enumerate(tests):
        rows.to_csv(tmp_path / f"later/s{at}.csv", index=False)
    invoke("sites", spec, "-o", tmp_path / "out", f"--set=data.test={tmp_path}/later/*.csv")
    table, together = table_in(tmp_path / "out"), load(tmp_path / "out/together.h5")
    assert table.train_rows.tolist() == [150, 200, 120] and table.alone.notna().all()
    expected = [roc_auc_score(rows.ill, together.predict(rows)) for rows in tests]
    np.testing.assert_allclose(table.together, expected)
    shared = "sites", spec, "-o", tmp_path / "no", f"--set=data.test={tmp_path}/later/s0.csv"
    assert_refused(shared, "key-value", "data.test")
