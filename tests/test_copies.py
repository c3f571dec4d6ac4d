"""Copies of a row, and rows of one group, never sit on both sides of a fold."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

import jitl
from jitl.data.copies import copies, source_copies
from jitl.data.domain import Domain
from jitl.data.folds import target_splits
from jitl.data.parsing import Needs, parse
from tests.reference import fit, kernel, make_data, shops, split_scores, with_target_rows


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_those_of_the_distinct_rows(seed):
    rng = np.random.default_rng(seed)
    X, y, rows = rng.normal(size=(12, 2)), rng.normal(size=12), np.r_[:12, rng.integers(0, 12, 20 * seed)]
    splits = target_splits(4, Domain(X[rows], y[rows], np.ones(len(rows))), None)
    for found, expected in zip(splits, KFold(4).split(X), strict=True):
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(ours, np.flatnonzero(np.isin(rows, theirs)))


def test_coarse_data_and_repeated_measurements_are_no_copies():
    rng = np.random.default_rng(0)
    assert copies(rng.integers(0, 3, (200, 2)), rng.integers(0, 2, 200)) is None
    assert copies(rng.poisson(5, (200, 1))) is None
    assert copies(rng.integers(0, 2, (125, 8))) is None
    assert copies(np.tile(rng.normal(size=(20, 2)), (3, 1)), rng.normal(size=60)) is None


@pytest.mark.parametrize("rows", [20, 125])
def test_a_point_mass_is_spread_over_the_folds(rows):
    X = np.random.default_rng(0).exponential(size=(rows, 2)) * (np.arange(rows) % 2)[:, None]
    assert copies(X) is None
    assert_array_equal(copies(np.r_[X, X[1:2]]), [*range(rows), 1])


def test_copies_leave_the_folds_stratified():
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) >= 290
    X[1] = X[0]
    model = jitl.ImportanceWeighted(DecisionTreeClassifier())
    for _, test in model._splits(parse(X, y, Needs("source")).source, y, 0):
        assert y[test].sum() == 2
        assert (0 in test) == (1 in test)


def test_random_labels_cannot_be_predicted_from_their_copies():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(15, 3)), (4, 1)), np.tile(rng.normal(size=15), 4)
    assert -jitl.WeightedKernelRidge().fit(X, y).cv_results_["mean_test_score"].max() > 0.9 * y.var()
    assert jitl.TransferRegressor().fit(X, y).report().error > 0.9 * y.var()
    assert jitl.ImportanceWeighted(DecisionTreeClassifier()).fit(X, y > 0).cv_results_["mean_test_score"] < -0.35


@pytest.mark.parametrize("by_groups", [False, True])
def test_rulsif_then_folds_both_samples(data, by_groups):
    target, model = np.tile(data.X_target, (2, 1)), jitl.RuLSIF(alpha=0.3, sigma=[1, 2], ridge=0.1, standardize=False)
    given = {
        "X_target": target + by_groups * np.arange(30)[:, None] / 1e3,
        "groups": np.arange(30) % 15 if by_groups else None,
    }
    scores, study = (
        split_scores(model.fit(data.X_source, **given).cv_results_),
        model._plan(data.X_source, None, **given).study,
    )
    for sigma, found in zip([1, 2], scores, strict=True):
        S, T = (kernel(X, model.centers_, sigma) for X in (data.X_source[study.source_order()], given["X_target"]))
        for score, (kept, held), (train, test) in zip(found, study.source_splits(), study.splits, strict=True):
            assert not set(train % 15) & set(test % 15)
            H = 0.7 * S[kept].T @ S[kept] / len(kept) + 0.3 * T[train].T @ T[train] / len(train)
            theta = np.linalg.solve(H + 0.1 * np.eye(30), T[train].mean(axis=0)).clip(min=0)
            s, t = S[held] @ theta, T[test] @ theta
            assert_allclose(score, t.mean() - 0.35 * (s**2).mean() - 0.15 * (t**2).mean())


def test_a_checkpoint_keeps_the_folds_that_it_began_with(tmp_path):
    data, model = with_target_rows(make_data(), np.r_[:15, :15]), jitl.WeightedKernelRidge(sigma=[1, 2], ridge=0.1)
    fresh = fit(model, data).cv_results_["mean_test_score"]
    begun, resumed = (
        jitl.sweep(model.set_params(cv=cv), *data[:2], X_target=data[2], y_target=data[3], checkpoint=tmp_path)
        for cv in (KFold(5), 5)
    )
    assert_array_equal(resumed.cv_results["mean_test_score"], begun.cv_results["mean_test_score"])
    assert not np.allclose(fresh, begun.cv_results["mean_test_score"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TransferRegressor", "WeightedKernelRidge", "KLITL", "TwoStageTrAdaBoost"])
def test_a_source_that_holds_the_target_gives_the_fit_without_it(data, name):
    # Some of them twice, and as a float32 file would have them.
    X, y = (np.r_[own[:15], own[:4], other] for own, other in zip(data[2:4], data[:2], strict=True))
    X[:19], y[:19] = X[:19].astype(np.float32), y[:19].astype(np.float32)
    expected = fit(getattr(jitl, name)(), data)
    with pytest.warns(UserWarning, match="19 source row.* copy a labelled target row"):
        model = fit(getattr(jitl, name)(), data._replace(X_source=X, y_source=y))
    assert (model.n_copies_, expected.n_copies_) == (19, 0)
    assert_allclose(model.predict(data.X_test), expected.predict(data.X_test))
    assert_array_equal(model.weights_ > 0, np.r_[[False] * 19, expected.weights_ > 0])
    if name == "TransferRegressor":
        assert model.report().error == pytest.approx(expected.report().error)


def test_a_sweep_minds_source_copies_unless_its_checkpoint_did_not(data, tmp_path):
    model, target = jitl.WeightedKernelRidge(sigma=[1, 2], ridge=0.1), {"X_target": data[2], "y_target": data[3]}
    X, y, clean = np.r_[data[0], data[2]], np.r_[data[1], data[3]], jitl.sweep(model, *data[:2], **target)
    with pytest.warns(UserWarning, match="15 source row"):
        found = jitl.sweep(model, X, y, **target)
    assert_allclose(found.cv_results["mean_test_score"], clean.cv_results["mean_test_score"])
    folder = shutil.copytree(Path(__file__).parent / "checkpoint_v1_tables", tmp_path / "begun")
    table, labels, options = table_with_copies()
    with pytest.warns(UserWarning, match="5 source row.*flatter the scores"):
        resumed = jitl.sweep(model, table, labels, checkpoint=folder, **options)
    (folder / "chunk-000000000.npz").unlink()
    with pytest.warns(UserWarning, match="flatter"):
        again = jitl.sweep(model, table, labels, checkpoint=folder, **options)
    assert_allclose(again.cv_results["mean_test_score"], resumed.cv_results["mean_test_score"], rtol=1e-6)


def table_with_copies():
    """What tests/checkpoint_v1_tables was scored on, under the encoding of that format."""
    rng = np.random.default_rng(0)
    X, y = shops(rng, 150, [f"s{i}" for i in range(40)], rng.normal(size=40))
    X.loc[3, "x"], X.loc[4, "shop"], rows = np.nan, None, np.r_[145:150, :150]
    domain = np.repeat([0, -1], [135, 20])
    return X.iloc[rows], y[rows], {"sample_domain": domain, "sample_weight": np.full(155, 50.0)}


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_repeat_by_nature_are_no_copies_of_the_target(seed):
    rng = np.random.default_rng(seed)
    for levels, columns in ((2, 3), (5, 3), (4, 5)):
        X, y = rng.integers(levels, size=(650, columns)) * 1.0, rng.integers(3, size=(650, 1)) * 1.0
        assert not source_copies((X[50:], y[50:]), (X[:50], y[:50])).any()
    # In such a table a source that does hold the target loses one row for each, and no more.
    assert source_copies((X, y), (X[:50], y[:50])).sum() == 50
    zeros = rng.normal(size=(650, 3)) * (rng.random((650, 1)) < 0.5)
    assert not source_copies((zeros[50:, :2], zeros[50:, 2:]), (zeros[:50, :2], zeros[:50, 2:])).any()


def exported(values):
    return np.vectorize(lambda value: float(f"{value:.6g}"))(values)


@pytest.mark.parametrize(
    "change",
    [
        lambda X, T: (X.assign(hospital=list("ABCD") * 50), T),
        lambda X, T: (X, T.assign(ward=list("AB") * 15)),
        lambda X, T: (
            X.assign(id=[f"s{i}" for i in X.index], site="all"),
            T.assign(id=[f"t{i}" for i in T.index], site="x"),
        ),
        lambda X, T: (X.assign(row=np.arange(200)[::-1]), T.assign(row=np.arange(30))),
        lambda X, T: (X.round(3), T),
        lambda X, T: (X, T.round(2)),
        lambda X, T: (X.apply(exported), T),
        lambda X, T: (X.assign(site=np.where(X.index < 30, 0, X.index % 3)), T.assign(site=2)),
        lambda X, T: (X.round(2).astype("float32"), T),
        lambda X, T: (pd.concat([X[:30].round(2), X[30:]]), T),
        lambda X, T: (X.round(2), T.round(3)),
    ],
)
def test_copies_are_found_through_bookkeeping_and_rounding(rng, change):
    table = pd.DataFrame(rng.normal(size=(200, 6)), columns=list("abcdey"))
    X, T = change(table, table[:30])
    data = parse(X.drop(columns="y"), X.y, Needs(copes=True), X_target=T.drop(columns="y"), y_target=T.y)
    assert_array_equal(data.source.positions, np.arange(30, 200))


def test_a_target_repeated_in_the_source_is_no_point_mass(rng):
    rows = rng.normal(size=(200, 3))[np.r_[:200, np.tile(np.arange(30), 10)]]
    assert source_copies((rows[:, :2], rows[:, 2:]), (rows[:30, :2], rows[:30, 2:])).sum() == 330


@pytest.mark.parametrize("seed", range(10))
def test_rows_that_differ_in_one_measurement_are_no_copies(seed):
    rng = np.random.default_rng(seed)
    X, y = np.c_[rng.integers(12, size=(650, 4)), rng.normal(size=650)], rng.integers(5, size=(650, 1)) * 1.0
    assert not source_copies((X[50:], y[50:]), (X[:50], y[:50])).any()


@pytest.mark.parametrize("seed", range(5))
def test_domains_that_share_their_dates_share_no_rows(seed):
    rng, days = np.random.default_rng(seed), 19_000 + np.arange(300.0)[:, None]
    for labels in (rng.integers(2, size=(400, 1)), rng.poisson(8, (400, 1))):
        assert not source_copies((days, labels[:300] * 1.0), (days[::3], labels[300:] * 1.0)).any()
    events = np.c_[rng.uniform(19_000, 19_365, 5100), rng.integers(3, size=(5100, 2)) // [1, 2]]
    assert not source_copies((events[100:, :2], events[100:, 2:]), (events[:100, :2], events[:100, 2:])).any()


def test_a_source_of_nothing_but_copies_is_named_once(data):
    with pytest.warns(UserWarning, match="15 source row") as caught:
        fit(jitl.KLITL(sigma=1, ridge=1, eta=1), data._replace(X_source=data.X_target, y_source=data.y_target))
    assert len(caught) == 1
