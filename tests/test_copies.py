"""Copies of a row, and rows of one group, never sit on both sides of a fold."""

import numpy as np
import pytest
from jitl.estimators.shift.inputs import parse_shift
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

import jitl
from jitl.data.copies import copies
from jitl.data.domain import Domain
from jitl.data.folds import target_splits
from tests.reference import fit, kernel, make_data, split_scores, with_target_rows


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
    for _, test in model._splits(parse_shift(X, X + 0.1, None), y, None, 0):
        assert y[test].sum() == 2
        assert (0 in test) == (1 in test)


def test_random_labels_cannot_be_predicted_from_their_copies():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(15, 3)), (4, 1)), np.tile(rng.normal(size=15), 4)
    assert -jitl.WeightedKernelRidge().fit(X, y).cv_results_["mean_test_score"].max() > 0.3 * y.var()
    assert jitl.TransferRegressor().fit(X, y).report().error > 0.3 * y.var()
    assert jitl.ImportanceWeighted(DecisionTreeClassifier()).fit(X, y > 0).cv_results_["mean_test_score"] < -0.1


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
