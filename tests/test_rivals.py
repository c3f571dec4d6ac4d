"""FS-KRR, ATL and TLB, against their definitions."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from jitl import AdaptiveTransferGP, FeatureAugmentedRidge, TwoStageTrAdaBoost, WeightedKernelRidge, core
from jitl.rivals import boosting
from tests.reference import fit, kernel, make_data, refitted_scores, ridge_predictions, split_scores


def error(model, data):
    return np.mean((model.predict(data.X_test) - data.y_test) ** 2)


def augmented_predictions(data, X_new, sigma, ridge):
    """Ridge on Daumé's explicit features, (φ, φ, 0) and (φ, 0, φ)."""
    X, n = np.r_[data.X_source, data.X_target, X_new], len(data.y_source)
    values, vectors = np.linalg.eigh(kernel(X, X, sigma))
    phi, in_source = vectors * np.sqrt(values.clip(min=0)), (np.arange(len(X)) < n)[:, None]
    features, y = np.c_[phi, phi * in_source, phi * ~in_source], np.r_[data.y_source, data.y_target]
    return Ridge(ridge, fit_intercept=False).fit(features[: len(y)], y).predict(features[len(y) :])


@pytest.mark.parametrize("n_target", [15, 300])
def test_feature_augmentation_equals_ridge_on_the_explicit_features(n_target):
    data = make_data(n_target=n_target)
    model = fit(FeatureAugmentedRidge(sigma=1.5, ridge=[0.1, 1], standardize=False), data)
    expected = augmented_predictions(data, data.X_test, 1.5, model.best_params_["ridge"])
    assert_allclose(model.predict(data.X_test), expected, atol=1e-8)
    refitted = refitted_scores(lambda d, X: augmented_predictions(d, X, 1.5, 0.1), data)
    assert_allclose(split_scores(model.cv_results_)[0], refitted, atol=1e-8)


def test_the_conditional_deviance_is_the_joint_less_the_source(x64, data):
    X, y, n = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target], 60
    in_source = np.arange(75) < n

    def expected(sigma, correlation, source_noise, target_noise):
        K = kernel(X, X, sigma) * np.where(in_source[:, None] == in_source, 1, correlation)
        K += np.diag(np.where(in_source, source_noise, target_noise))
        variance = (y @ np.linalg.solve(K, y) - y[:n] @ np.linalg.solve(K[:n, :n], y[:n])) / 15
        joint, source = (multivariate_normal(cov=variance * K[:m, :m]).logpdf(y[:m]) for m in (75, n))
        return -2 * (joint - source) - 15 * (1 + np.log(2 * np.pi))

    point, rest = np.array([1.5, -0.6, 0.1, 0.3]), (cdist(X, X, "sqeuclidean"), y, (np.ones(n), np.ones(15)))
    value, slope = jax.value_and_grad(core.conditional_deviance)(core.TransferProcess(*point), *rest)
    assert_allclose(value, expected(*point), rtol=1e-9)
    differences = [(expected(*(point + step)) - expected(*(point - step))) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert_allclose(slope, differences, rtol=1e-5)


@pytest.mark.parametrize("correlation", [0, 1])
def test_the_adaptive_process_spans_target_only_and_pooled(data, correlation):
    noises = {"source_noise": 0.1, "target_noise": 0.1}
    model = fit(AdaptiveTransferGP(sigma=1.5, correlation=correlation, **noises, standardize=False), data)
    expected = ridge_predictions(data, np.ones(60), data.X_test, 1.5, 0.1, correlation)
    assert_allclose(model.predict(data.X_test), expected, atol=1e-8)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_adaptive_process_learns_the_sign(data, sign):
    model = fit(AdaptiveTransferGP(), data._replace(y_source=sign * data.y_source))
    assert sign * model.best_params_["correlation"] > 0.8
    assert error(model, data) < 0.4 * error(WeightedKernelRidge(average=False).fit(data.X_target, data.y_target), data)


def test_boosting_follows_the_schedule_and_freezes_the_source(data):
    X, y, seen = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target], []

    def learner(source_weights):
        def learn(target_weights):
            seen.append(target_weights)
            weights = np.r_[source_weights, target_weights]
            return boosting.Learnt(None, DecisionTreeRegressor(max_depth=3).fit(X, y, weights).predict(X))

        return learn

    stages = boosting.stages(learner, y, 60, list(KFold(3).split(data.y_target)), 5, 4)
    assert_allclose([15 / (15 + stage.source_weights.sum()) for stage in stages], np.linspace(0.2, 1, 5))
    assert_array_equal(stages[-1].source_weights, 0)
    assert_allclose(np.sum(seen, axis=1), 15)
    assert_array_equal(np.unique((np.array(seen) == 0).sum(axis=1)), [0, 5])


def test_the_kernel_booster_equals_boosting_scikit_learns_kernel_ridge(data):
    ours = fit(TwoStageTrAdaBoost(n_stages=4, n_estimators=3), data)
    scaling, params = ours._rounds.scaling, ours.best_params_
    X_source, X_target, X_test = (scaling.features(X) for X in data[::2])
    y_source, y_target = (y - data.y_target.mean() for y in (data.y_source, data.y_target))
    plain = TwoStageTrAdaBoost(
        KernelRidge(kernel="rbf", gamma=0.5 / params["sigma"] ** 2, alpha=params["ridge"]), n_stages=4, n_estimators=3
    ).fit(X_source, y_source, X_target=X_target, y_target=y_target)
    assert_allclose(ours.weights_, plain.weights_, atol=1e-7)
    assert_allclose(ours.predict(data.X_test), plain.predict(X_test) + data.y_target.mean(), atol=1e-7)


def test_boosting_turns_down_corrupted_rows():
    data = make_data(n_source=120, n_target=30)
    corrupted = np.arange(120) % 3 == 0
    data = data._replace(y_source=data.y_source + 3 * corrupted)
    model = fit(TwoStageTrAdaBoost(), data)
    assert model.weights_[corrupted].sum() <= 0.05 * model.weights_[~corrupted].sum()
    assert error(model, data) < 0.3 * error(fit(WeightedKernelRidge(source_strength=1), data), data)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TwoStageTrAdaBoost(KNeighborsRegressor()), "estimator must be a regressor whose fit takes sample_weight"),
        (TwoStageTrAdaBoost(n_stages=1), "n_stages must be"),
        (AdaptiveTransferGP(correlation=2), "correlation must be"),
        (AdaptiveTransferGP(sigma=[1, 2]), "sigma must be"),
    ],
)
def test_bad_parameters_are_named(data, model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model, data)


def test_boosting_takes_a_pipeline(data):
    bare, piped = (
        fit(TwoStageTrAdaBoost(model, n_stages=2, n_estimators=2), data)
        for model in (Ridge(), make_pipeline(make_pipeline(Ridge())))
    )
    assert_allclose(piped.predict(data.X_test), bare.predict(data.X_test))
