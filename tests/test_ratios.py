"""Density ratio estimators against their optimality conditions, SciPy and plain refitting."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint, minimize, nnls
from scipy.stats import kstest, spearmanr
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import KFold

import jitl
from jitl import KLIEP, KMM, LSIF, ULSIF, ClassifierRatio, RuLSIF
from jitl.core.solvers.pivoting import pivoted_minimum
from jitl.runtime.jobs import fetching, finished
from jitl.shift.methods import MomentsMethod
from jitl.shift.programs import Method
from jitl.shift.ratios import RatioEstimator
from tests.reference import kernel, split_scores

every_solver = pytest.mark.parametrize("solver", ["newton", "projected_gradient", "jaxopt"])
every_method = pytest.mark.parametrize("method", [KLIEP, KMM, LSIF, ULSIF, RuLSIF, ClassifierRatio])
RAW = {"standardize": False, "n_centers": 20}


def pair(n=60, m=40, features=2, shift=0.5, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, features)), rng.normal(size=(m, features)) + shift / features**0.5


SOURCE, TARGET = pair()


def fit(model, source=SOURCE, target=TARGET):
    return model.fit(source, X_target=target)


def bumps(model, sigma):
    return kernel(SOURCE, model.centers_, sigma), kernel(TARGET, model.centers_, sigma)


@every_solver
def test_kliep_is_optimal(solver):
    model = fit(KLIEP(sigma=0.8, solver=solver, **RAW))
    S, T = bumps(model, 0.8)
    assert_allclose(model.weights_, S @ model.alpha_)
    assert_allclose(model.predict(TARGET), T @ model.alpha_)
    assert_allclose(model.weights_.mean(), 1)
    slopes = (T / (T @ model.alpha_)[:, None]).mean(axis=0) / S.mean(axis=0)
    assert slopes.max() < 1 + 1e-6
    assert_allclose(slopes[model.alpha_ > 1e-3], 1, atol=1e-4)


def test_klieps_folds_never_use_a_held_out_centre():
    scores = split_scores(fit(KLIEP(sigma=[0.5, 2], cv=KFold(4), standardize=False)).cv_results_)
    for sigma, found in zip([0.5, 2], scores, strict=True):
        refits = [
            (fit(KLIEP(sigma=sigma, standardize=False), target=TARGET[train]), test)
            for train, test in KFold(4).split(TARGET)
        ]
        assert_allclose(found, [np.log(model.predict(TARGET[test])).mean() for model, test in refits], atol=1e-6)


@every_solver
def test_lsif_is_optimal(solver):
    model = fit(LSIF(sigma=0.8, ridge=0.02, solver=solver, **RAW))
    S, T = bumps(model, 0.8)
    slopes = S.T @ S @ model.alpha_ / len(S) - T.mean(axis=0) + 0.02
    assert slopes.min() > -1e-6
    assert 0 < np.count_nonzero(model.alpha_) < 20
    assert_allclose(slopes[model.alpha_ > 0], 0, atol=1e-5)
    with pytest.raises(ValueError, match="weights all vanish"):
        fit(LSIF(sigma=0.8, ridge=T.mean(axis=0).max() + 1e-3, solver=solver, **RAW))


def plain_rulsif(S, T, alpha, ridge):
    H = (1 - alpha) * S.T @ S / len(S) + alpha * T.T @ T / len(T)
    return np.maximum(np.linalg.solve(H + ridge * np.eye(len(H)), T.mean(axis=0)), 0)


@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize("sizes", [(60, 40), (30, 70)])
def test_leave_one_out_equals_refitting(alpha, sizes):
    source, target = pair(*sizes)
    grid = {"sigma": [0.5, 2], "ridge": [0.01, 1], **RAW}
    model = fit(RuLSIF(alpha=alpha, **grid) if alpha else ULSIF(**grid), source, target)
    study = model._plan(source, None, X_target=target).study
    pairs = list(zip(study.source_order(), study.target_order(), strict=False))
    for params, score in zip(model.cv_results_["params"], model.cv_results_["mean_test_score"], strict=True):
        S, T = (kernel(rows, model.centers_, params["sigma"]) for rows in (source, target))
        thetas = [plain_rulsif(np.delete(S, i, 0), np.delete(T, j, 0), alpha, params["ridge"]) for i, j in pairs]
        s, t = np.transpose([(S[i] @ theta, T[j] @ theta) for (i, j), theta in zip(pairs, thetas, strict=True)])
        assert_allclose(-score, np.mean((1 - alpha) * s**2 / 2 + alpha * t**2 / 2 - t), rtol=1e-9)
        if params == model.best_params_:
            assert_allclose(model.weights_, S @ plain_rulsif(S, T, alpha, params["ridge"]))


@every_solver
@pytest.mark.parametrize(("ridge", "bound", "slack"), [(0, 1000, 0.9), (0, 2, 0.01), (1, 3, 0)])
def test_kmm_matches_scipy_and_honours_its_bounds(solver, ridge, bound, slack):
    weights = fit(KMM(sigma=1, ridge=ridge, bound=bound, slack=slack, solver=solver, **RAW)).weights_
    K, pull = kernel(SOURCE, SOURCE, 1) + ridge * np.eye(60), 60 * kernel(SOURCE, TARGET, 1).mean(axis=1) + ridge
    mean = LinearConstraint(np.full(60, 1 / 60), 1 - slack, 1 + slack)
    options = {"ftol": 1e-12, "maxiter": 1000}
    best = minimize(
        lambda w: (w @ K @ w / 2 - pull @ w, K @ w - pull),
        np.ones(60),
        jac=True,
        bounds=[(0, bound)] * 60,
        constraints=mean,
        options=options,
    )
    assert 0 <= weights.min() <= weights.max() <= bound
    assert abs(weights.mean() - 1) <= slack + 1e-12
    assert weights @ K @ weights / 2 - pull @ weights < best.fun + 1e-6 * abs(best.fun)


def test_kmm_counts_copies():
    counts = np.random.default_rng(0).integers(0, 3, 60)
    model = fit(KMM(sigma=0.1, ridge=0, **RAW), target=np.repeat(SOURCE, counts, axis=0))
    assert_allclose(model.weights_, counts * 60 / counts.sum(), atol=2e-3)


def test_joint_kmm_sees_labels_and_the_plain_one_does_not():
    (source, target), wrong = pair(250, 250), np.arange(250) % 2 == 0
    labels = {"y": source[:, 0] + 4 * wrong, "X_target": target, "y_target": target[:, 0]}
    joint = KMM(joint=True).fit(source, **labels)
    assert joint.weights_[wrong].mean() < 0.3 * joint.weights_[~wrong].mean()
    assert joint.n_features_in_ == 2
    assert_array_equal(KMM().fit(source, **labels).weights_, fit(KMM(), source, target).weights_)


def test_the_classifier_recovers_a_gaussian_log_ratio():
    model, x = fit(ClassifierRatio(n_centers=20), *pair(3000, 1000, 1, 0.8)), np.linspace(-1.5, 2, 9)
    assert_allclose(np.log(model.predict(x[:, None])), 0.8 * x - 0.32, atol=0.25)


@pytest.mark.slow
@every_method
def test_defaults_approach_the_true_ratio(method):
    errors, spreads = [], []
    for seed in range(3):
        source, target = pair(250, 250, shift=0.8, seed=seed)
        truth, weights = np.exp(source.sum(axis=1) * 0.8 / 2**0.5 - 0.32), fit(method(), source, target).weights_
        truth = truth / (0.9 + 0.1 * truth) if method is RuLSIF else truth
        errors.append(np.mean((weights / weights.mean() - truth / truth.mean()) ** 2))
        spreads.append(np.var(truth / truth.mean()))
    # Equal weights score 1.
    assert sum(errors) / sum(spreads) < {KLIEP: 0.5, ULSIF: 0.6, RuLSIF: 0.4, KMM: 0.35}.get(method, 0.2)


@pytest.mark.slow
@every_method
@pytest.mark.parametrize("features", [2, 50])
def test_one_distribution_gives_weights_near_one(method, features):
    deviations = [np.abs(fit(method(), *pair(250, 250, features, 0, seed)).weights_ - 1).mean() for seed in range(5)]
    assert np.median(deviations) < 0.025
    assert max(deviations) < 0.3


@every_method
def test_units_repeats_and_the_stacked_form_change_nothing(method):
    expected = fit(method()).weights_
    assert_array_equal(fit(method()).weights_, expected)
    assert_allclose(fit(method(), SOURCE * [1e7, 1e-7] + 3, TARGET * [1e7, 1e-7] + 3).weights_, expected, atol=1e-4)
    stacked = method().fit(np.r_[TARGET, SOURCE], np.full(100, np.nan), sample_domain=np.repeat([-1, 0], [40, 60]))
    assert_array_equal(stacked.weights_, expected)


@pytest.mark.slow
@every_method
def test_duplicate_float32_rows(method):
    source, target = (np.tile(rows[:10], (len(rows) // 10, 1)).astype(np.float32) for rows in (SOURCE, TARGET))
    model = fit(method(dtype="float32"), source, target)
    # KMM's mean may move by its slack, and RuLSIF's relative ratio averages less than 1.
    assert (0.5 if method in (KMM, RuLSIF) else 0.999) < model.weights_.mean() < 1.001
    assert_allclose(model.weights_[:10], model.weights_[10:20], atol=0.02)


@every_method
def test_no_overlap_is_said(method):
    with pytest.raises(ValueError, match=r"do not overlap.*\['b'\]"):
        fit(
            method(),
            pd.DataFrame(SOURCE, columns=["a", "b"]),
            pd.DataFrame(TARGET + np.array([0, 30]), columns=["a", "b"]),
        )
    with pytest.raises(ValueError, match=r"do not overlap.*plane"):
        fit(method(), *pair(features=50, shift=12))
    with pytest.raises(ValueError, match=r"do not overlap.*near a source row"):
        fit(method(), target=30 * TARGET / np.linalg.norm(TARGET, axis=1, keepdims=True))


@every_method
@pytest.mark.parametrize(("domain", "value"), [(0, 9999), (1, -9999), (1, 9999)])
def test_one_stray_value_does_not_hide_the_shift(method, domain, value):
    samples = pair(250, 250, shift=1.2)
    samples[domain][0, 0] = value
    weights = fit(method(), *samples).weights_[1:]
    assert weights.std() > 0.7
    assert spearmanr(weights, samples[0][1:].sum(axis=1)).statistic > 0.85


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (KLIEP(), {}, "X_target or sample_domain"),
        (KLIEP(), {"X_target": TARGET[:1]}, "X_target gives a domain 1 sample"),
        (KLIEP(), {"X_target": TARGET * np.nan}, "no column to learn from"),
        (KMM(joint=True), {"y": SOURCE[:, 0], "X_target": TARGET}, "without y_target"),
        *[
            (model, {"X_target": TARGET}, f"^{name}")
            for name, model in {
                "n_centers": KLIEP(n_centers=0),
                "alpha": RuLSIF(alpha=[0.1, 0.5]),
                "bound": KMM(bound=0.5),
                "slack": KMM(slack=-1),
                "solver": LSIF(solver="other"),
                "random_state": ULSIF(random_state=None),
            }.items()
        ],
    ],
)
def test_bad_input_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(SOURCE, **arguments)


def test_diagnostics():
    weights = np.r_[np.full(20, 3.0), np.zeros(40)]
    model = jitl.WeightedKernelRidge(sigma=1, ridge=1, source_strength=1)
    model.fit(SOURCE, SOURCE[:, 0], weights, X_target=TARGET, y_target=TARGET[:, 0])
    assert (model.effective_sample_size_, model.max_weight_share_, model.divergence_) == pytest.approx(
        (20, 0.05, np.log(3))
    )
    # Between unit Gaussians that are 1 apart, the divergence is 1/2.
    assert fit(ClassifierRatio(n_centers=20), *pair(3000, 1000, 1, 1.0)).divergence_ == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("method", [KLIEP, KMM, ULSIF])
def test_ratio_estimators_are_sweepable(method, tmp_path):
    expected = fit(method()).cv_results_
    for _ in ("first run", "resumed"):
        result = jitl.sweep(method(), SOURCE, X_target=TARGET, checkpoint=tmp_path)
        assert_allclose(split_scores(result.cv_results), split_scores(expected))
    assert_allclose(result.best_estimator.weights_, fit(method(**result.best_params)).weights_)


def test_shift_test_is_calibrated_and_finds_shifts():
    pvalues = [
        jitl.shift_test(*pair(shift=0, seed=seed), n_permutations=199, random_state=seed).pvalue for seed in range(100)
    ]
    assert kstest(pvalues, "uniform").pvalue > 0.01
    assert jitl.shift_test(*pair(shift=1.5), n_permutations=199).pvalue == 1 / 200
    assert jitl.shift_test(SOURCE, 3 * pair(shift=0)[1], n_permutations=199).pvalue < 0.02
    assert jitl.shift_test(0 * SOURCE, 0 * TARGET, n_permutations=199).pvalue == 1


def test_squared_mmd():
    K = kernel(np.r_[SOURCE, TARGET], np.r_[SOURCE, TARGET], 1.0)
    with jax.enable_x64(True):
        found = jitl.core.squared_mmd(K, np.arange(100)[None] >= 60)
    assert_allclose(found, K[:60, :60].mean() + K[60:, 60:].mean() - 2 * K[:60, 60:].mean())


@pytest.mark.parametrize("seed", range(6))
def test_lsifs_pivoting_matches_nnls(x64, seed):
    source, target = pair(200, 30, features=1 + seed % 3, seed=seed)
    S, T = (kernel(rows, np.r_[target, target[:3]], 0.4 * 2**seed) for rows in (source, target))
    H, h = S.T @ S / len(S), T.mean(axis=0)
    root = np.linalg.cholesky(H + 1e-13 * np.diag(np.diag(H)))
    expected = nnls(root.T, np.linalg.solve(root, h - 1e-3), maxiter=10_000)[0]
    assert_allclose(S @ pivoted_minimum(H, h - 1e-3)[0], S @ expected, rtol=1e-5, atol=1e-5)
    solved = jitl.core.lsif(H, h, 1e-3)
    assert solved.status == 0
    assert_allclose(S @ solved.solution, S @ expected, rtol=1e-5, atol=1e-5)


def diagonal_fit(H, h, ridge):
    theta = h / (H.sum(axis=1) + ridge)
    return jitl.core.Solution(theta, 0, 0.0, 1)


class DiagonalRatio(RatioEstimator):
    _coefficients = staticmethod(diagonal_fit)


def test_a_new_estimator_takes_one_function_and_one_class():
    result = jitl.sweep(DiagonalRatio(sigma=[0.5, 1], ridge=[0.1, 1], **RAW), SOURCE, X_target=TARGET)
    S, T = bumps(result.best_estimator, result.best_params["sigma"])
    expected = S @ (T.mean(axis=0) / (S.T @ S.sum(axis=1) / len(S) + result.best_params["ridge"]))
    assert_allclose(result.best_estimator.weights_, expected)


def test_a_member_that_fails_on_all_rows_is_left_out(monkeypatch):
    source, target = pair(9000, 40)
    model, refit = DiagonalRatio(sigma=1, ridge=[0.1, 0.1001, 0.1002], average=True, **RAW), MomentsMethod.refit
    monkeypatch.setattr(Method, "shares", lambda *_: np.ones(3) / 3)
    monkeypatch.setattr(
        MomentsMethod, "refit", lambda *given: fetching((finished(refit(*given))[0], given[2]["ridge"] == 0.1))
    )
    with pytest.warns(FitFailedWarning, match="1 of 3"):
        fit(model, source, target)
    assert sorted((share, setting["ridge"]) for share, setting in model.members_) == [(0.5, 0.1001), (0.5, 0.1002)]


def test_shift_tests_statistic_on_many_rows():
    source, target = pair(500, 300)
    rows = np.r_[source, target] / np.r_[source, target].std(axis=0)
    K, contrast = (
        sum(kernel(rows, rows, 2 * width) for width in (0.25, 0.5, 1)) / 3,
        np.repeat([1 / 500, -1 / 300], [500, 300]),
    )
    assert_allclose(jitl.shift_test(source, target, n_permutations=9).statistic, contrast @ K @ contrast)
