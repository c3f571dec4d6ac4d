"""ImportanceWeighted, its criteria, and the one-step estimators."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import d2_tweedie_score, mean_absolute_error
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import jitl
from jitl import ULSIF, ImportanceWeighted, OneStepClassifier, OneStepRegressor, WeightedKernelRidge, core
from tests.reference import kernel, split_scores


def sinc(seed=0):
    rng = np.random.default_rng(seed)
    X, X_target = rng.normal(1, 0.5, (120, 1)), rng.normal(2, 0.25, (100, 1))
    return X, np.sinc(X[:, 0]) + rng.normal(0, 0.1, 120), X_target


X, Y, X_TARGET = sinc()
RATIO = ULSIF(sigma=0.5, ridge=0.1)
FOLDS = list(KFold(4).split(X))


def target_error(model):
    return np.mean(
        [np.mean((model.fit(X, y, X_target=T).predict(T) - np.sinc(T[:, 0])) ** 2) for X, y, T in map(sinc, range(6))]
    )


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("options", "training_weights"),
    [
        ({"weighting": "plain"}, lambda r: r),
        ({"flattening": 0.5}, np.sqrt),
        ({"flattening": 0}, np.ones_like),
        ({"weighting": "relative", "relative_alpha": 1}, np.ones_like),
        (
            {"weighting": "relative", "relative_alpha": 0.4},
            lambda _: jitl.RuLSIF(alpha=0.4, sigma=0.5, ridge=0.1).fit(X, X_target=X_TARGET).weights_,
        ),
    ],
)
def test_weights_reach_the_model_and_validation_uses_the_full_ratio(options, training_weights, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model = ImportanceWeighted(make_pipeline(PolynomialFeatures(2), Ridge(0.1)), ratio=RATIO, cv=FOLDS, **options)
        model.fit(X, Y, X_target=X_TARGET)
    ratios, design = model.ratio_.weights_, np.c_[X, X**2]
    weights = training_weights(ratios) / training_weights(ratios).mean()
    assert_allclose(model.predict(X), Ridge(0.1).fit(design, Y, weights).predict(design), atol=1e-8)
    for (train, test), score in zip(FOLDS, split_scores(model.cv_results_)[0], strict=True):
        predicted = Ridge(0.1).fit(design[train], Y[train], weights[train]).predict(design[test])
        assert_allclose(-score, np.mean(ratios[test] * (predicted - Y[test]) ** 2), rtol=1e-6)


def test_our_ridges_fast_route_equals_kernel_ridge():
    common = {"ratio": RATIO, "flattening": [0, 0.5], "cv": FOLDS}
    ours = ImportanceWeighted(WeightedKernelRidge(sigma=1, ridge=[0.01, 1], standardize=False), **common)
    theirs = ImportanceWeighted(KernelRidge(kernel="rbf", gamma=0.5), param_grid={"alpha": [0.01, 1]}, **common)
    for model in (ours, theirs):
        model.fit(X, Y, X_target=X_TARGET)
    assert_allclose(split_scores(ours.cv_results_), split_scores(theirs.cv_results_), rtol=1e-7)
    assert_allclose(ours.predict(X_TARGET), theirs.predict(X_TARGET), atol=1e-8)


def test_the_scorer():
    plain = cross_val_score(Ridge(), X, Y, scoring="neg_mean_squared_error")
    assert_allclose(
        cross_val_score(Ridge(), X, Y, scoring=jitl.importance_weighted_scorer(lambda X: np.ones(len(X)))), plain
    )
    ours = ImportanceWeighted(Ridge(), ratio=RATIO, flattening=0, param_grid={"alpha": [0.1, 100]}, cv=FOLDS).fit(
        X, Y, X_target=X_TARGET
    )
    search = GridSearchCV(
        Ridge(), {"alpha": [0.1, 100]}, cv=FOLDS, scoring=jitl.importance_weighted_scorer(ours.ratio_)
    ).fit(X, Y)
    assert_allclose(search.cv_results_["mean_test_score"], ours.cv_results_["mean_test_score"])


def test_the_score_is_the_wrapped_models_own():
    counts, domain, weights = np.exp(2 * Y), np.repeat([0, -1], [80, 40]), X[:, 0] ** 2
    poisson = ImportanceWeighted(PoissonRegressor(alpha=0.01), cv=2).fit(X, counts)
    expected = d2_tweedie_score(counts[80:], poisson.predict(X[80:]), sample_weight=weights[80:], power=1)
    assert_allclose(poisson.score(X, counts, weights, sample_domain=domain), expected)
    search = GridSearchCV(Ridge(), {"alpha": [1]}, scoring="neg_mean_absolute_error", cv=2)
    model = ImportanceWeighted(search, cv=2).fit(X, Y)
    assert_allclose(model.score(X, Y), -mean_absolute_error(Y, model.predict(X)))


@pytest.mark.parametrize(
    "convert",
    [pyarrow.table, lambda frame: polars.from_pandas(frame.assign(shop=frame.shop.cat.rename_categories(str)))],
    ids=["arrow", "polars"],
)
def test_category_codes_are_no_quantities_in_any_library(convert):
    shop = np.arange(120) % 3
    table, y = convert(pd.DataFrame({"x": X[:, 0], "shop": pd.Categorical(10 * shop)})), 5.0 * (shop == 1)
    assert_allclose(ImportanceWeighted(Ridge(1e-6), cv=2).fit(table, y).predict(table), y, atol=1e-4)


def test_the_information_criterion_equals_its_general_form(x64):
    model = ImportanceWeighted(LinearRegression(), ratio=RATIO, flattening=0.5, criterion="shimodaira").fit(
        X, Y, X_target=X_TARGET
    )
    ratios, weights = model.ratio_.weights_, model.weights_
    variance = np.average((model.predict(X) - Y) ** 2, weights=weights)
    theta = np.r_[model.estimator_.coef_, model.estimator_.intercept_, variance]

    def log_likelihoods(theta):
        return jax.scipy.stats.norm.logpdf(Y, X[:, 0] * theta[0] + theta[1], jnp.sqrt(theta[2]))

    scores = jax.jacobian(log_likelihoods)(theta)
    J, Q = (scores.T * ratios * weights) @ scores, -jax.hessian(lambda t: weights @ log_likelihoods(t))(theta)
    assert_allclose(
        -model.cv_results_["mean_test_score"], -2 * ratios @ log_likelihoods(theta) + 2 * np.trace(J @ np.linalg.inv(Q))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ImportanceWeighted(),
        ImportanceWeighted(LinearRegression()),
        ImportanceWeighted(LinearRegression(), weighting="relative", criterion="shimodaira"),
        OneStepRegressor(),
        OneStepRegressor(loss="tukey", dtype="float32"),
    ],
    ids=str,
)
def test_weighting_clearly_beats_an_unweighted_line(model):
    assert target_error(model) < 0.015 * target_error(ImportanceWeighted(LinearRegression(), ratio=RATIO, flattening=0))


@pytest.mark.parametrize(
    "model", [ImportanceWeighted(RandomForestRegressor(5), ratio=RATIO), OneStepRegressor()], ids=str
)
def test_target_labels_are_ignored_and_results_repeat(model):
    expected = model.fit(X, Y, X_target=X_TARGET).predict(X_TARGET)
    for labels in (np.nan, 1e6):
        model.fit(np.r_[X_TARGET, X], np.r_[np.full(100, labels), Y], sample_domain=np.repeat([-1, 0], [100, 120]))
        assert_array_equal(model.predict(X_TARGET), expected)


@pytest.mark.parametrize(
    "model",
    [
        ImportanceWeighted(LogisticRegression(C=100), ratio=RATIO, loss="log"),
        OneStepClassifier(),
        pytest.param(OneStepClassifier(loss="hinge"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_classifiers_learn_and_survive_a_class_of_one_row(model):
    frame, target, labels = (
        pd.DataFrame(X, columns=["x"]),
        pd.DataFrame(X_TARGET, columns=["x"]),
        np.where(X[:, 0] > 1.5, "high", "low"),
    )
    model.fit(frame, np.r_[["odd"], labels[1:]], X_target=target)
    assert list(model.classes_) == ["high", "low", "odd"]
    # Nearly the whole target is "high", so a constant answer would score well on it.
    assert model.predict(pd.DataFrame({"x": [1.0, 1.3, 1.7, 2.0]})).tolist() == ["low", "low", "high", "high"]
    if model.loss != "hinge":
        assert_allclose(model.predict_proba(target).sum(axis=1), 1)
    assert set(model.fit(frame, np.r_[["high"], ["low"] * 119], X_target=target).predict(target)) == {"low"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ImportanceWeighted(KNeighborsRegressor()), "KNeighborsRegressor cannot take sample_weight"),
        (ImportanceWeighted(make_pipeline(StandardScaler(), KNeighborsRegressor())), "KNeighborsRegressor cannot"),
        (ImportanceWeighted(ratio=jitl.RuLSIF()), "ratio must estimate the full ratio"),
        (ImportanceWeighted(ratio="kliep"), "ratio must"),
        (ImportanceWeighted(flattening=2), "flattening must be"),
        (ImportanceWeighted(relative_alpha=0.5), "alpha needs weighting='relative'"),
        (ImportanceWeighted(Ridge(), param_grid={"depth": [1]}), "param_grid.*depth"),
        (ImportanceWeighted(Ridge(), ratio=RATIO, criterion="shimodaira"), "needs an unconstrained LinearRegression"),
        (OneStepRegressor(loss="hinge"), "loss must be"),
        (OneStepRegressor(rounds=0), "rounds must be"),
    ],
)
def test_bad_models_are_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, X_target=X_TARGET)


@pytest.mark.parametrize("placeholder", [None, "?"])
def test_placeholders_and_a_rare_class_under_any_folds(placeholder):
    labels = [1] + [0] * 119 + [placeholder] * 100
    for cv, groups in ((KFold(3), None), (3, np.arange(220) // 10)):
        model = ImportanceWeighted(LogisticRegression(), ratio=RATIO, cv=cv)
        model.fit(np.r_[X, X_TARGET], labels, sample_domain=np.repeat([0, -1], [120, 100]), groups=groups)
        assert model.classes_.tolist() == [0, 1]


def test_one_step_weights_stay_near_one_without_a_shift():
    deviations = [
        np.abs(OneStepRegressor().fit(*sinc(seed)[:2], X_target=sinc(seed + 9)[0][:100]).weights_ - 1).mean()
        for seed in range(5)
    ]
    assert np.median(deviations) < 0.02


FEATURES, SHARES = kernel(X, X[:8], 0.4), np.random.default_rng(0).dirichlet(np.ones(120))


@pytest.mark.usefixtures("x64")
class TestCore:
    def test_classification_losses_match_scikit_learn(self):
        classes, ridge = np.digitize(Y, [-0.1, 0.3]), 1e-3
        common = {"C": 1 / (2 * ridge), "fit_intercept": False, "tol": 1e-10, "max_iter": 10**6}
        for loss, labels, targets, theirs in [
            ("softmax", classes, np.eye(3)[classes], LogisticRegression(**common)),
            ("logistic", classes > 0, (classes > 0)[:, None], LogisticRegression(**common)),
            ("hinge", classes > 0, (classes > 0)[:, None], LinearSVC(loss="hinge", random_state=0, **common)),
        ]:
            solved = core.linear_model(FEATURES, targets, SHARES, ridge, loss)
            assert solved.status == core.Status.CONVERGED
            assert_allclose(
                solved.solution, theirs.fit(FEATURES, labels, SHARES).coef_.T, atol=5e-3 if loss == "hinge" else 1e-4
            )

    def test_tukey_reaches_a_minimum_that_ignores_outliers(self):
        y = np.where(np.arange(120) % 15 == 0, 8, Y)

        def objective(a):
            return SHARES @ (1 - np.maximum(1 - (FEATURES @ a - y) ** 2 / 4.685**2, 0) ** 3) + 1e-5 * a @ a

        found = np.ravel(core.linear_model(FEATURES, y[:, None], SHARES, 1e-5, "tukey").solution)
        assert objective(found) < minimize(objective, found, tol=1e-12).fun + 1e-9
        assert np.median(np.abs(FEATURES @ found - Y)) < 0.12

    def test_one_step_follows_its_recipe(self):
        S, h = kernel(X, X_TARGET[:6], 0.3), kernel(X_TARGET, X_TARGET[:6], 0.3).mean(axis=0)
        losses = np.zeros(120)
        for rounds in (1, 2, 3):
            u = S.T @ losses / 120
            theta = np.maximum(np.linalg.solve(S.T @ S / 120 + np.outer(u, u) + 0.05 * np.eye(6), h), 0)
            a = Ridge(120 * 1e-3, fit_intercept=False).fit(FEATURES, 10 * Y, S @ theta).coef_
            losses = (FEATURES @ a - 10 * Y) ** 2
            found = core.one_step(FEATURES, 10 * Y[:, None], S, h, np.full(120, 1 / 120), 1e-3, 0.05, rounds=rounds)
            assert_allclose(found.theta, theta)
            assert_allclose(found.coefficients[:, 0], a)

    def test_unclipped_weights_zero_the_gradient_of_the_bound(self):
        h, losses = kernel(X_TARGET, X[:8], 0.4).mean(axis=0) + 1, Y**2
        theta = core.one_step_weights(FEATURES, h, SHARES, losses, 5.0)
        bound = jax.grad(
            lambda t: (SHARES @ (FEATURES @ t * losses)) ** 2 + SHARES @ (FEATURES @ t) ** 2 - 2 * h @ t + 5 * t @ t
        )
        assert theta.min() > 0
        assert_allclose(bound(theta), 0, atol=1e-12)


@parametrize_with_checks([ImportanceWeighted(Ridge()), ImportanceWeighted(LogisticRegression())])
def test_estimator_checks(estimator, check):
    check(estimator)
