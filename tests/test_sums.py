"""`privacy: sums` from tuning to the stored model, and the histogram of every classifier."""

import numpy as np
import pytest
from support import (
    QUIET,
    Notes,
    assert_same_run,
    cli,
    iterates,
    plan_of,
    refused,
    solve,
)

import mpi_minimax


def tables(sizes=(150, 90, 120), features=4, seed=0):
    """Each site's rows and labels."""
    random, found = np.random.default_rng(seed), []
    for size in sizes:
        labels = random.random(size) < 0.4
        shift = random.normal(size=features) / 3
        found.append((random.normal(0.6 * labels[:, None] + shift, 1, (size, features)), labels))
    return found


def written(folder, sites):
    folder.mkdir(exist_ok=True)
    for index, (rows, labels) in enumerate(sites):
        header = ",".join([*(f"c{at}" for at in range(rows.shape[1])), "outcome"])
        cells = np.column_stack([rows, labels])
        np.savetxt(folder / f"{index}.csv", cells, "%.17g", ",", header=header, comments="")
    return str(folder / "*.csv")


def spec_for(folder, sites, **data):
    data = {"train": written(folder, sites), "label": "outcome", **data}
    return {"rounds": 60, "privacy": "sums", "data": data}


def reflected(rows, labels, random):
    """Each class in a mirror that holds the vector of ones: every row changes, and no moment."""
    rows = rows.copy()
    for own in (labels, ~labels):
        normal = random.normal(size=own.sum())
        normal -= normal.mean()
        rows[own] -= 2 * np.outer(normal, normal @ rows[own]) / (normal @ normal)
    return rows, labels


def ordered_and_all(scores, positive):
    differences = scores[positive][:, None] - scores[~positive]
    return np.array([(np.sign(differences) + 1).sum() / 2, differences.size])


def held_out(document, point, name="test"):
    """Each site's scores and labels, which no result has."""
    shards = plan_of(document).data.held_out[name]
    scores = shards.rows.matrix() @ point[: shards.rows.width]
    ends = shards.first_row[1:-1]
    return list(zip(np.split(scores, ends), np.split(shards.labels > 0, ends), strict=True))


def exact_auc(sites):
    return np.divide(*ordered_and_all(*map(np.concatenate, zip(*sites, strict=True))))


@pytest.mark.parametrize(
    ("sizes", "features", "prepare"),
    [((150, 90, 120), 4, False), ((150, 90, 120), 4, True), ((30, 40, 30), 90, False)],
)
def test_tables_with_the_same_moments_give_the_same_iterates(tmp_path, sizes, features, prepare):
    first, random = tables(sizes, features), np.random.default_rng(1)
    second = [reflected(*site, random) for site in first]
    for (rows, _), (others, _) in zip(first, second, strict=True):
        assert np.abs(rows[:, None] - others).max(axis=2).min() > 1e-6
    one, other = (
        solve(spec_for(tmp_path / name, sites, test=0, prepare=prepare))
        for name, sites in (("a", first), ("b", second))
    )
    assert one.spec["algorithm"] == other.spec["algorithm"]
    assert np.abs(one.solution.x).max() > 0.01
    np.testing.assert_allclose(iterates(one), iterates(other), rtol=0, atol=1e-9)
    np.testing.assert_allclose(one.metrics["objective"], other.metrics["objective"], atol=1e-9)


@pytest.mark.parametrize("zeros", [0, 0.4])
def test_the_loss_from_moments_is_the_mean_of_the_rows_losses(tmp_path, zeros):
    random = np.random.default_rng(2)
    sites = [(rows * (random.random(rows.shape) >= zeros), labels) for rows, labels in tables()]
    problem = plan_of(spec_for(tmp_path, sites, test=0) | {"problem": {"penalty": 0}}).problem
    assert type(problem.loss).__name__ == "QuadraticLoss"
    p = np.concatenate([labels for _, labels in sites]).mean()

    def loss(z, rows, positive):
        scores, (a, b, y) = rows @ z[:-3], z[-3:]
        of_positives = (1 - p) * ((scores - a) ** 2 - 2 * (1 + y) * scores)
        of_negatives = p * ((scores - b) ** 2 + 2 * (1 + y) * scores)
        return np.where(positive, of_positives, of_negatives).mean() - p * (1 - p) * y**2

    def gradient(z, site):  # central differences are exact for a quadratic
        return [(loss(z + step, *site) - loss(z - step, *site)) / 2 for step in np.eye(len(z))]

    points, found = random.normal(size=(3, 7)), np.zeros((3, 7))
    problem.loss.add_gradient(found, points, problem.batch(None))
    np.testing.assert_allclose(found, list(map(gradient, points, sites)), atol=1e-12)
    values = [np.mean([loss(z, *site) for site in sites]) for z in points]
    np.testing.assert_allclose(problem.measure(points)["objective"], values, atol=1e-12)


def test_the_iterates_are_those_of_full_batches_on_the_rows(tmp_path):
    document = spec_for(tmp_path, tables())
    private = solve(document)
    assert private.spec["algorithm"]["batch"] == "full"
    plain = solve(document | {"privacy": "none", "algorithm": private.spec["algorithm"]})
    np.testing.assert_allclose(iterates(private), iterates(plain), rtol=0, atol=1e-12)
    np.testing.assert_allclose(private.model["site_test_auc"], plain.model["site_test_auc"])
    np.testing.assert_allclose(private.model["calibration"], plain.model["calibration"], atol=0.05)
    assert private.final["samples"] == plain.final["samples"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"algorithm": {"method": "dsgda"}}, "zerosarah"),
        ({"algorithm": {"batch": 20}}, "algorithm.batch"),
        ({"algorithm": {"method": "dama", "refresh_batch": 30}}, "algorithm.refresh_batch"),
        ({"problem": {"kind": "dro", "groups": "rows"}}, "problem.groups"),
    ],
)
def test_what_has_an_entry_for_each_row_is_refused(tmp_path, keys, named):
    with refused("privacy-refused", named) as caught:
        plan_of(spec_for(tmp_path, tables()) | keys)
    assert caught.value.remedy


def test_an_estimator_of_your_own_may_draw_full_batches_only(tmp_path):
    class Drawing(mpi_minimax.Estimator):
        size: int = 0
        batch_when_auto = 1

        def estimate(self, s, z, oracle):
            return oracle.gradient(z, oracle.draw(self.size or None))

    document = spec_for(tmp_path, tables())
    own = {"estimator": Drawing, "strategy": "atc-gt"}
    assert (iterates(solve(document | {"algorithm": own})) == iterates(solve(document))).all()
    with refused("privacy-refused", 7):
        solve(document | {"algorithm": own | {"estimator_options": {"size": 7}}})


@pytest.mark.parametrize("algorithm", [{"method": "dama", "tuning": "theory"}, {"method": "dream"}])
def test_a_named_method_gets_full_batches(tmp_path, algorithm):
    used = plan_of(spec_for(tmp_path, tables()) | {"algorithm": algorithm}).algorithm
    assert list(used.batches.values()) == ["full"] * 3


@pytest.mark.parametrize("kind", ["auc", "dro", "robust-regression"])
def test_other_problems_run_with_a_note(tmp_path, kind):
    with Notes() as notes:
        result = solve(spec_for(tmp_path, tables()) | {"problem": {"kind": kind}})
    assert ("gradients-sent" in notes.warnings) == (kind != "auc")
    assert result.final["stationarity"] < result.initial["stationarity"] / 2


def test_real_targets_have_their_exact_error(tmp_path):
    sites = [(rows, rows[:, 0] + labels) for rows, labels in tables()]
    document = spec_for(tmp_path, sites, validation=0.2, prepare=True)
    private = solve(document | {"problem": {"kind": "robust-regression"}})
    plain = solve(private.spec | {"privacy": "none"})
    for name in ("test_mse", "validation_mse"):
        np.testing.assert_allclose(private.metrics[name], plain.metrics[name], rtol=1e-9)
    assert not private.model


def test_each_round_has_the_auc_over_pairs_of_one_site(tmp_path):
    document = spec_for(tmp_path, tables((200, 150, 300)), validation=0.25)
    result = solve(document)
    assert "test_auc" not in result.metrics
    for name in ("test", "validation"):
        for round in (0, 1, 60):
            sites = held_out(document, result.x[round].mean(axis=0), name)
            expected = np.divide(*sum(ordered_and_all(*site) for site in sites))
            assert result.metrics[f"within_site_{name}_auc"][round] == pytest.approx(expected)
        assert (
            abs(result.final[f"{name}_auc"] - exact_auc(sites)) <= result.final[f"{name}_auc_bound"]
        )


@pytest.mark.parametrize(
    ("sizes", "privacy", "widest"),
    [
        ((200, 150, 300), "none", 0.004),
        ((200, 150, 300), "sums", 0.03),
        ((200, 150, 300), {"kind": "sums", "min_rows": 9}, 0.05),
        ((3000, 3000, 2000), "sums", 0.003),
        ((500, 300), "sums", 0.08),
    ],
)
def test_the_histogram_gives_the_auc_within_its_bound(tmp_path, sizes, privacy, widest):
    document = spec_for(tmp_path, tables(sizes)) | {"privacy": privacy, "output": QUIET}
    result = solve(document)
    sites, bins = held_out(document, result.solution.x), result.model["test_histogram"]
    scores, positive = map(np.concatenate, zip(*sites, strict=True))
    assert (bins["positives"] == np.histogram(scores[positive], bins["edges"])[0]).all()
    assert (bins["negatives"] == np.histogram(scores[~positive], bins["edges"])[0]).all()
    assert list(result.model["site_test_positives"]) == [own.sum() for _, own in sites]
    assert list(result.model["site_test_negatives"]) == [(~own).sum() for _, own in sites]
    assert (
        abs(result.final["test_auc"] - exact_auc(sites)) <= result.model["test_auc_bound"] < widest
    )

    least = result.spec["privacy"].get("min_rows") or 0
    assert (bins["positives"] + bins["negatives"]).min() >= least
    if len(sites) == 2:  # each can take its own rows from the total
        assert all(np.histogram(own, bins["edges"])[0].min() >= least for own, _ in sites)


def test_a_site_that_alone_has_a_class_has_no_sparse_bin(tmp_path):
    sites = tables((400, 150, 150, 150))
    sites[1:] = [(rows[~labels], labels[~labels]) for rows, labels in sites[1:]]
    document = spec_for(tmp_path, sites)
    result = solve(document)
    scores = held_out(document, result.solution.x)[0][0]
    counts = np.histogram(scores, result.model["test_histogram"]["edges"])[0]
    assert counts.min() >= 5 and len(counts) > 5


def test_sites_of_one_class_each_still_get_an_auc_at_the_end(tmp_path):
    rows, labels = tables((600,))[0]
    sites = [(rows[own], labels[own]) for own in (labels, ~labels)]
    with Notes() as notes:
        result = solve(spec_for(tmp_path, [*sites, (sites[1][0] + 0.01, sites[1][1])]))
    assert "auc-unmeasured" in notes.codes and "within_site_test_auc" not in result.metrics
    assert result.final["test_auc"] > 0.7


def test_a_resumed_run_has_the_same_bits_and_model(tmp_path):
    document = spec_for(tmp_path / "sites", tables())
    whole = solve(document)
    solve(document | {"rounds": 25}, tmp_path / "run.h5")
    resumed = solve(document, tmp_path / "run.h5", resume=True)
    assert_same_run(whole, resumed)
    np.testing.assert_equal(resumed.model, whole.model)


def test_stop_at_summaries_and_studies_use_the_auc_within_sites(tmp_path):
    document, output = spec_for(tmp_path / "sites", tables()), tmp_path / "run.h5"
    target = {"metric": "within_site_test_auc", "above": 0.6}
    result = solve(document | {"rounds": 500, "stop_at": target}, output)
    assert result.rounds_done == 100
    summary = cli("inspect", output).stdout
    assert all(f"{result.final[name]:.6g}" in summary for name in ("test_auc", "test_auc_bound"))
    assert "within_site_test_auc" in cli("table", output, "--format", "csv").stdout
    with refused("key-value", "within_site_test_auc"):
        plan_of(document | {"stop_at": target | {"metric": "test_auc"}})


def test_a_run_that_ends_while_its_auc_within_sites_rises_says_so(tmp_path):
    sites = [(rows * [1, 0.2, 0.2, 0.2], labels) for rows, labels in tables((900, 900, 900))]
    short = {"rounds": 200, "algorithm": {"step": 0.05}, "output": QUIET}
    notes = solve(spec_for(tmp_path, sites) | short).notes
    assert ["within_site_test_auc" in x.text for x in notes if x.code == "run-improving"] == [True]


def test_a_custom_problem_is_tuned_and_run_on_all_its_rows_only(tmp_path):
    sizes = set()

    def least_squares(agent):
        rows = agent.features.toarray()

        def gradient(x, y, samples):
            sizes.add(len(samples) == len(rows))
            errors = rows[samples] @ x - agent.labels[samples]
            return errors @ rows[samples] / len(samples), -y

        return mpi_minimax.LocalProblem(x0=np.zeros(4), y0=np.zeros(1), gradient=gradient)

    problem = {"kind": "custom", "factory": least_squares}
    result = solve(spec_for(tmp_path, tables()) | {"problem": problem})
    assert sizes == {True} and result.final["stationarity"] < 1e-3 * result.initial["stationarity"]


def test_a_site_with_few_test_rows_of_a_class_has_no_auc(tmp_path):
    sites = tables((200, 150, 300, 80))
    sites[3][1][:] = np.arange(80) < 12
    document = spec_for(tmp_path, sites)
    result = solve(document)
    assert list(np.isnan(result.model["site_test_auc"])) == [False, False, False, True]
    assert result.model["site_test_positives"][3] == 0
