"""What `sites` counts as a gain, and what it does where a model cannot be trained."""

import numpy as np
import pandas as pd
from studies import assert_refused, invoke, labelled_rows, notes, write_spec

from mpi_minimax._studies.sites import gain_interval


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
