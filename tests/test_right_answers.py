"""The estimators against SciPy, scikit-learn and plain refitting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from jitl import DITL, KLITL, WeightedKernelRidge
from tests import reference
from tests.reference import FIXED, fit, make_data, refitted_scores, split_scores

every_solver = pytest.mark.parametrize("solver", ["newton", "projected_gradient", "jaxopt"])
KERNELS = {"sigma": [0.5, 1.5, 4.0], "ridge": [1e-3, 0.03, 1.0]}


@every_solver
@pytest.mark.parametrize("procedure", ["default", "paper"])
def test_ditl_matches_nnls_and_kernel_ridge(data, solver, procedure):
    model = fit(DITL(**FIXED, gamma=0.05, solver=solver, procedure=procedure, standardize=False), data)
    expected = reference.ditl_weights(data, raw=procedure == "paper", **FIXED, gamma=0.05)
    assert_allclose(model.weights_, expected, atol=1e-8 if solver == "newton" else 1e-5, rtol=0)
    assert_allclose(reference.klitl_matrices(data, **FIXED)[1] @ model.alpha_, model.weights_)
    assert_allclose(
        model.predict(data.X_test), reference.ridge_predictions(data, model.weights_, data.X_test, **FIXED), atol=1e-9
    )


@every_solver
def test_klitl_meets_its_bound_and_matches_kernel_ridge(data, solver):
    model = fit(KLITL(**FIXED, solver=solver, standardize=False), data)
    assert reference.klitl_bound(data, model.alpha_, **FIXED) < 1e-6
    assert_allclose(model.weights_.mean(), 1)
    assert_allclose(reference.klitl_matrices(data, **FIXED)[1] @ model.alpha_, model.weights_)
    assert_allclose(
        model.predict(data.X_test), reference.ridge_predictions(data, model.weights_, data.X_test, **FIXED), atol=1e-9
    )


@pytest.mark.parametrize("rows", [50, 400], ids=["one inverse", "a factorisation per fold"])
def test_one_domain_equals_grid_search(rows):
    X, y, *_, X_test, _ = make_data(rows)
    weights = np.random.default_rng(0).exponential(size=rows) * (np.arange(rows) % 7 > 0)
    ours = WeightedKernelRidge(**KERNELS, standardize=False, cv=3).fit(X, y, weights)
    grid = {"gamma": [0.5 / sigma**2 for sigma in KERNELS["sigma"]], "alpha": KERNELS["ridge"]}
    theirs = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3, scoring="neg_mean_squared_error").fit(
        X, y, sample_weight=weights
    )
    for key in ("mean_test_score", "std_test_score", "rank_test_score"):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key].reshape(3, 3).T.ravel(), rtol=1e-8)
    assert_allclose(ours.predict(X_test), theirs.predict(X_test), atol=1e-8)


@pytest.mark.parametrize(
    "cv", [KFold(5), LeaveOneOut(), TimeSeriesSplit(3), ShuffleSplit(3, train_size=6, random_state=0)], ids=str
)
def test_eliminated_folds_equal_scikit_learn_refits(data, cv):
    weights = np.random.default_rng(0).exponential(size=60) * (np.arange(60) % 7 > 0)
    model = WeightedKernelRidge(sigma=[1, 2], ridge=[0.01, 0.1], source_strength=[0, 0.1, 1], standardize=False, cv=cv)
    results = fit(model, data, sample_weight=weights).cv_results_
    for params, scores in zip(results["params"], split_scores(results), strict=True):
        expected = refitted_scores(
            lambda d, X, p=params: reference.ridge_predictions(d, weights, X, **p), data, cv.split(data.X_target)
        )
        assert_allclose(scores, expected, rtol=1e-8)


def test_ditl_folds_equal_scipy_refits(data):
    grid = {"sigma": [1, 3], "ridge": [1e-4, 0.3], "eta": [1, 2], "gamma": [0.01, 1], "source_strength": [0, 0.1, 1]}
    results = fit(DITL(**grid, standardize=False), data).cv_results_
    assert len(results["params"]) == 48
    for params, scores in zip(results["params"], split_scores(results), strict=True):
        expected = refitted_scores(
            lambda d, X, p=params: reference.ridge_predictions(d, reference.ditl_weights(d, **p), X, **p), data
        )
        assert_allclose(scores, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("method", [WeightedKernelRidge, DITL, KLITL])
def test_default_scores_equal_refits_that_never_saw_the_fold(data, method):
    results = fit(method(), data).cv_results_
    for params, scores in list(zip(results["params"], split_scores(results), strict=True))[::17]:
        assert_allclose(
            scores, refitted_scores(lambda d, X, p=params: fit(method(**p), d).predict(X), data), rtol=1e-7, atol=1e-8
        )


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("method", [WeightedKernelRidge, DITL, KLITL])
def test_a_held_out_label_never_changes_its_folds_prediction(data, method, standardize):
    def score(label):
        changed = data._replace(y_target=np.r_[label, data.y_target[1:]])
        model = method(sigma=1.5, ridge=0.1, standardize=standardize, cv=[(np.arange(1, 15), [0])])
        return -fit(model, changed).cv_results_["mean_test_score"]

    # The error is (label - prediction)², so two labels reveal the prediction if, and only if, it stood still.
    assert_allclose(np.sqrt(score(50.0)) + np.sqrt(score(-70.0)), 120, rtol=1e-10)


def test_groups_stay_together(data):
    groups = np.arange(15) % 4
    by_hand = list(GroupKFold(4).split(data.X_target, groups=groups))
    expected = fit(KLITL(**FIXED, cv=by_hand), data).cv_results_
    for cv in (5, GroupKFold(4)):
        assert_allclose(
            split_scores(fit(KLITL(**FIXED, cv=cv), data, groups=groups).cv_results_), split_scores(expected)
        )


def best_final_ridge(data, weights):
    settings = [{"sigma": s, "ridge": r, "source_strength": 1} for s in KERNELS["sigma"] for r in KERNELS["ridge"]]
    best = max(
        settings,
        key=lambda p: np.mean(refitted_scores(lambda d, X: reference.ridge_predictions(d, weights, X, **p), data)),
    )
    return reference.ridge_predictions(data, weights, data.X_test, **best)


@pytest.mark.parametrize("seed", range(3))
def test_ditl_as_published(seed):
    data, etas, gammas = make_data(seed=seed), [0.5, 1, 3], [0.01, 0.3, 10]
    grid = {"gamma": [0.5 / sigma**2 for sigma in KERNELS["sigma"]], "alpha": KERNELS["ridge"]}
    step_1 = GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error").fit(*data[:2]).best_params_
    source_model = {"sigma": (0.5 / step_1["gamma"]) ** 0.5, "ridge": step_1["alpha"], "label_scale": 1}

    def step_2_error(setting):
        A, y = reference.ditl_matrix(data, **setting), data.y_target
        return sum(
            ((A[test] @ reference.nonnegative_ridge(A[train], y[train], setting["gamma"]) - y[test]) ** 2).mean()
            for train, test in KFold(5).split(y)
        )

    step_2 = min(({**source_model, "eta": eta, "gamma": gamma} for eta in etas for gamma in gammas), key=step_2_error)
    weights = reference.ditl_weights(data, raw=True, **step_2)
    model = fit(DITL(**KERNELS, eta=etas, gamma=gammas, procedure="paper", standardize=False), data)
    assert_allclose(model.weights_, weights, atol=1e-8)
    assert model.weight_params_ == pytest.approx(step_2)
    assert_allclose(model.predict(data.X_test), best_final_ridge(data, weights), atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_klitl_as_published(seed):
    data, etas = make_data(seed=seed), [0.6, 0.8, 1.0, 1.3, 3]
    parts = [data._replace(X_source=data.X_source[part::5], y_source=data.y_source[part::5]) for part in range(5)]
    eta = max(etas, key=lambda eta: sum(reference.klitl_optimum(part, eta=eta, label_scale=1) for part in parts))
    model = fit(KLITL(**KERNELS, eta=etas, procedure="paper", standardize=False), data)
    assert model.best_params_["eta"] == eta
    assert reference.klitl_bound(data, model.alpha_, eta=eta, label_scale=1) < 1e-6
    assert_allclose(model.predict(data.X_test), best_final_ridge(data, model.weights_), atol=1e-8)


@pytest.mark.parametrize("method", [WeightedKernelRidge, DITL, KLITL])
def test_predictions_are_the_members_average(data, method):
    model = fit(method(), data)
    assert len(model.members_) > 1
    expected = sum(share * fit(method(**params), data).predict(data.X_test) for share, params in model.members_)
    assert_allclose(model.predict(data.X_test), expected, atol=1e-8)

    alone = fit(method(average=False), data)
    refitted = fit(method(**alone.best_params_), data)
    assert_allclose(alone.predict(data.X_test), refitted.predict(data.X_test), atol=1e-8)
    assert_allclose(alone.weights_, refitted.weights_, atol=1e-8)
