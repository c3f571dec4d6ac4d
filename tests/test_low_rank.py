"""The low-rank path: against the exact one, against Nyström regression written plainly, and at its limits."""

import json
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

import jitl
from jitl import (
    DITL,
    KLIEP,
    KLITL,
    KMM,
    LSIF,
    ULSIF,
    ClassifierRatio,
    OneStepRegressor,
    RuLSIF,
    TransferRegressor,
    WeightedKernelRidge,
)
from jitl.data import centres
from jitl.data.domain import Domain
from jitl.shift import kmm
from jitl.weighting import sampling
from tests.reference import FIXED, fit, joint, kernel, make_data, split_scores

pytestmark = pytest.mark.slow

RIDGE = {name: FIXED[name] for name in ("sigma", "ridge", "source_strength")}


@pytest.fixture
def small_limits(monkeypatch):
    """Moves the switch to 100 rows and the tuning sample to 160, so that small data take every route."""
    monkeypatch.setattr(centres, "MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 160)
    monkeypatch.setattr(centres, "_USUAL_CENTRES", 20)


@pytest.mark.parametrize(
    "model",
    [
        WeightedKernelRidge(),
        DITL(),
        KLITL(),
        DITL(procedure="paper"),
        KLITL(procedure="paper"),
        DITL(**FIXED, gamma=0.1, standardize=False, cv=TimeSeriesSplit(5)),
    ],
    ids=repr,
)
def test_with_every_row_a_centre_it_equals_the_exact_path(model, data):
    exact, low_rank = fit(clone(model), data), fit(clone(model).set_params(n_centers=60), data)
    assert (exact.path_, exact.n_centers_, low_rank.path_, low_rank.n_centers_) == ("exact", None, "low-rank", 75)
    assert_allclose(low_rank.predict(data.X_test), exact.predict(data.X_test), atol=1e-6)
    assert_allclose(low_rank.weights_, exact.weights_, atol=1e-6)
    assert_allclose(split_scores(low_rank.cv_results_), split_scores(exact.cv_results_), atol=1e-6, rtol=1e-5)


def test_transfer_regressor_with_every_row_a_centre_equals_the_exact_path(data):
    exact, low_rank = fit(TransferRegressor(), data), fit(TransferRegressor(n_centers=60), data)
    assert (exact.path_, low_rank.path_) == ("exact", "low-rank")
    assert_allclose(low_rank.predict(data.X_test), exact.predict(data.X_test), atol=1e-6)


def nystrom_predictions(data, centre_rows, weights, X_new, sigma, ridge, source_strength):
    """Least squares over the span of the centres' bumps, under the kernel's own norm."""
    Z = np.r_[data.X_source[centre_rows], data.X_target]
    X, y = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target]
    root = np.sqrt(np.r_[source_strength * weights, np.ones(len(data.y_target))])
    design = np.r_[root[:, None] * kernel(X, Z, sigma), np.sqrt(ridge) * np.linalg.cholesky(kernel(Z, Z, sigma)).T]
    return kernel(X_new, Z, sigma) @ np.linalg.lstsq(design, np.r_[root * y, np.zeros(len(Z))])[0]


@pytest.mark.parametrize("model", [DITL(**FIXED, gamma=0.1), KLITL(**FIXED)], ids=repr)
def test_past_the_sample_every_row_gets_a_weight_and_counts(small_limits, model):
    data = make_data(n_source=2500)
    model = fit(clone(model).set_params(standardize=False), data)
    assert (model.path_, model.alpha_.shape, model.n_centers_) == ("low-rank", (20,), 35)
    Z, _ = joint(data, FIXED["label_scale"])
    assert_allclose(model.weights_, kernel(Z, Z[model.center_indices_], FIXED["eta"]) @ model.alpha_, atol=1e-10)
    assert_allclose(model.weights_.mean(), 1)
    expected = nystrom_predictions(data, model.center_indices_, model.weights_, data.X_test, **RIDGE)
    assert_allclose(model.predict(data.X_test), expected, atol=1e-7)


def test_scores_on_the_sample_stand_for_all_rows(small_limits, monkeypatch):
    data, model = make_data(n_source=2500), WeightedKernelRidge(sigma=3, ridge=[1, 30], source_strength=[0.001, 0.1])
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 800)
    sampled = fit(clone(model), data).cv_results_["mean_test_score"]
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 2500)
    assert_allclose(sampled, fit(model, data).cv_results_["mean_test_score"], rtol=0.15)


def test_the_sample_keeps_heavy_rows_and_the_total_weight():
    weights = np.r_[np.zeros(500), np.ones(1000), 1e4]
    rows, sample, multiplicity = sampling._sample(Domain(np.zeros((1501, 1)), np.zeros(1501), weights), 100)
    assert rows.min() >= 500
    assert_allclose([sample.weights[-1] * multiplicity, sample.weights.sum() * multiplicity], [1e4, 11e3], rtol=0.03)


def test_sample_weights_reach_the_low_rank_fit(small_limits):
    data, weights = make_data(n_source=2500), np.random.default_rng(0).exponential(size=2500) * (np.arange(2500) % 3)
    model = fit(WeightedKernelRidge(**RIDGE, standardize=False), data, sample_weight=weights)
    assert weights[model.center_indices_].all()
    expected = nystrom_predictions(data, model.center_indices_, weights, data.X_test, **RIDGE)
    assert_allclose(model.predict(data.X_test), expected, atol=1e-7)


@pytest.mark.parametrize("model", [WeightedKernelRidge(), KLITL(), DITL(procedure="paper")], ids=repr)
def test_a_large_target_or_one_large_domain(small_limits, model):
    data = make_data(n_source=300, n_target=400)
    for fitted in (fit(clone(model), data), clone(model).fit(data.X_target, data.y_target)):
        assert fitted.path_ == "low-rank"
        assert fitted.score(data.X_test, data.y_test) > 0.9


def test_a_sweep_scores_like_fixed_fits_and_resumes(data, tmp_path):
    grid = KLITL(sigma=[1, 2], ridge=0.1, eta=1.5, source_strength=[0, 1], n_centers=20)
    arguments = {"X_target": data.X_target, "y_target": data.y_target, "checkpoint": tmp_path}
    result, again = (jitl.sweep(grid, data.X_source, data.y_source, **arguments) for _ in range(2))
    assert result.best_estimator.path_ == "low-rank"
    assert_array_equal(split_scores(again.cv_results), split_scores(result.cv_results))
    for params, scores in zip(result.cv_results["params"], split_scores(result.cv_results), strict=True):
        assert_allclose(scores, split_scores(fit(KLITL(**params, n_centers=20), data).cv_results_)[0], atol=1e-9)
    with pytest.raises(ValueError, match="differs in: low-rank path"):
        jitl.sweep(grid.set_params(n_centers=30), data.X_source, data.y_source, **arguments)


@pytest.mark.parametrize(("begun", "kept"), [("exact", None), (17, 32)])
def test_a_sweep_stays_on_the_path_that_it_began_on(small_limits, tmp_path, begun, kept):
    data, grid = make_data(n_source=120), WeightedKernelRidge(sigma=[1, 2], ridge=0.1, source_strength=1)
    arguments = {"X_target": data.X_target, "y_target": data.y_target, "checkpoint": tmp_path}
    first = jitl.sweep(clone(grid).set_params(n_centers=begun), data.X_source, data.y_source, **arguments)
    resumed = jitl.sweep(grid, data.X_source, data.y_source, **arguments)
    assert resumed.best_estimator.n_centers_ == kept
    assert_array_equal(split_scores(resumed.cv_results), split_scores(first.cv_results))
    assert fit(grid, data).path_ == "low-rank"


@pytest.mark.parametrize(
    "model",
    [
        KLIEP(sigma=1.5),
        LSIF(sigma=1.5, ridge=0.01),
        ULSIF(sigma=1.5, ridge=0.01),
        RuLSIF(sigma=1.5, ridge=0.01),
        ClassifierRatio(sigma=1.5, ridge=3),
    ],
    ids=repr,
)
def test_streamed_ratios_equal_those_of_all_rows_at_once(monkeypatch, model):
    data, model = make_data(n_source=600, n_target=100), clone(model).set_params(n_centers=12)
    whole = clone(model).fit(data.X_source, X_target=data.X_target)
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 128)
    streamed = model.fit(data.X_source, X_target=data.X_target)
    assert (whole.path_, streamed.path_) == ("exact", "low-rank")
    assert_allclose(streamed.weights_, whole.weights_, atol=1e-5)


def test_one_step_tunes_on_a_sample_and_fits_every_row(monkeypatch):
    data, model = make_data(n_source=300, n_target=100), OneStepRegressor(sigma=[1, 3], eta=3, n_centers=12)
    whole = clone(model).fit(*data[:2], X_target=data.X_target).cv_results_["mean_test_score"]
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 128)
    tuned = clone(model).set_params(average=False).fit(*data[:2], X_target=data.X_target)
    assert not np.allclose(tuned.cv_results_["mean_test_score"], whole)
    monkeypatch.undo()
    fixed = model.set_params(**tuned.best_params_).fit(*data[:2], X_target=data.X_target)
    assert_allclose(tuned.predict(data.X_test), fixed.predict(data.X_test), atol=1e-9)


@pytest.mark.parametrize("limits", [{}, {"bound": 1.5, "slack": 0.0}], ids=["free", "bounded"])
def test_low_rank_kmm_with_every_row_a_centre_equals_the_exact_one(monkeypatch, limits):
    data, model = make_data(n_source=120, n_target=100), KMM(sigma=1.5, ridge=0.5, standardize=False, **limits)
    exact = clone(model).fit(data.X_source, X_target=data.X_target)
    monkeypatch.setattr(kmm, "MOST_EXACT_ROWS", 100)
    low_rank = model.fit(data.X_source, X_target=data.X_target)
    assert (exact.path_, low_rank.path_) == ("exact", "low-rank")
    # The exact path's interior point stops a little short, so the objective is the sharper test.
    assert_allclose(low_rank.weights_, exact.weights_, atol=1e-3)
    K, kappa = kernel(data.X_source, data.X_source, 1.5), 120 * kernel(data.X_source, data.X_target, 1.5).mean(axis=1)
    ours, theirs = (
        w @ K @ w / 2 - kappa @ w + 0.25 * ((w - 1) ** 2).sum() for w in (low_rank.weights_, exact.weights_)
    )
    assert ours <= theirs + 1e-8


@pytest.mark.parametrize("method", [KLIEP, ULSIF, ClassifierRatio, KMM])
def test_tuned_streamed_ratios_find_a_known_one(monkeypatch, method):
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 2000)
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(4000, 2)), rng.normal(size=(3000, 2)) + np.array([0.5, 0])
    model, truth = method(n_centers=30).fit(source, X_target=target), np.exp(0.5 * source[:, 0] - 0.125)
    assert model.path_ == "low-rank"
    assert np.mean((model.weights_ - truth) ** 2) < 0.15 * truth.var()


def test_mapped_files_work_and_no_rows_by_centres_matrix_is_made(tmp_path):
    data, n_centres = make_data(n_source=150_000), 256
    np.save(tmp_path / "X.npy", data.X_source)
    mapped = data._replace(X_source=np.load(tmp_path / "X.npy", mmap_mode="r"))
    tracemalloc.start()
    model = fit(KLITL(**FIXED, n_centers=n_centres), mapped)
    predictions = model.predict(mapped.X_source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150_000 * n_centres * 8 / 3
    assert np.mean((predictions - data.y_source) ** 2) < 0.02


def test_work_that_cannot_fit_is_refused_with_its_size_and_a_remedy():
    data = make_data(n_source=400_000)
    for model in (DITL(n_centers="exact"), DITL(n_centers=300_000), TransferRegressor(n_centers="exact")):
        with pytest.raises(MemoryError, match=r"need [\d.e+]+ GiB.*n_centers"):
            fit(model, data)


@pytest.mark.parametrize("value", [0, -3, 2.5, "all", True])
def test_a_bad_centre_count_is_named(data, value):
    with pytest.raises(ValueError, match="n_centers must be"):
        fit(WeightedKernelRidge(n_centers=value), data)


def test_repeated_rows_give_fewer_centres():
    X = np.repeat(np.arange(7.0), 30)[:, None]
    assert_array_equal(X[centres.choose_centres(X, 20), 0], np.arange(7))


def test_three_devices_give_the_same_model():
    code = (
        "import jitl, json; from tests.reference import *; data = make_data(2500);"
        "print(json.dumps(fit(jitl.KLITL(**FIXED, n_centers=20), data).predict(data.X_test).tolist()))"
    )
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout
    data = make_data(2500)
    assert_allclose(json.loads(printed), fit(KLITL(**FIXED, n_centers=20), data).predict(data.X_test), atol=1e-9)


def test_centres_cover_the_labels_where_features_repeat():
    grid = np.tile(np.argwhere(np.ones((4, 4))), (16, 1)).astype(float)
    other_regime = np.arange(256) < 128
    y = grid.sum(axis=1) + 10 * other_regime
    model = KLITL(sigma=2, ridge=0.1, eta=1, source_strength=1)
    low_rank, exact = (
        model.set_params(n_centers=count).fit(grid, y, X_target=grid[-15:], y_target=y[-15:]).weights_
        for count in (40, "exact")
    )
    assert_allclose(low_rank, exact, atol=1e-4)


def test_no_ridge_and_no_source_strength_give_the_exact_answer(data):
    model = WeightedKernelRidge(sigma=0.4, ridge=0, source_strength=[0, 1])
    exact, low_rank = fit(clone(model), data), fit(model.set_params(n_centers=60), data)
    assert_allclose(split_scores(low_rank.cv_results_), split_scores(exact.cv_results_), rtol=0.01)


def test_strength_zero_scores_the_model_that_it_fits():
    results = fit(WeightedKernelRidge(sigma=1, ridge=0.1, source_strength=[0, 1e-12], n_centers=10), make_data(60, 40))
    assert_allclose(*split_scores(results.cv_results_), rtol=1e-6)


def test_gamma_and_raw_weights_keep_their_meaning():
    data, model = make_data(n_source=250), DITL(**{**FIXED, "eta": 4}, gamma=30, procedure="paper")
    exact, low_rank = fit(clone(model), data), fit(model.set_params(n_centers=60), data)
    assert_allclose(low_rank.weights_.mean(), exact.weights_.mean(), rtol=0.35)


def test_the_papers_klitl_works_with_few_centres(data):
    assert fit(KLITL(procedure="paper", n_centers=3), data).alpha_.shape == (3,)


def test_float32_ditl_loses_no_setting_to_many_rows():
    model = DITL(sigma=[2, 6], ridge=1e-3, eta=2, source_strength=1e-4, n_centers=50, dtype="float32")
    assert fit(model, make_data(n_source=60_000)).n_failed_ == 0


def test_a_fixed_model_keeps_only_the_sample(small_limits):
    data, model = make_data(n_source=20_000), WeightedKernelRidge(**RIDGE)
    saved = pickle.dumps(fit(model, data))
    assert len(saved) < model.weights_.nbytes + 50_000
    searched = fit(WeightedKernelRidge(**{**RIDGE, "ridge": [0.1, 1]}), data)
    assert_allclose(split_scores(pickle.loads(saved).cv_results_)[0], split_scores(searched.cv_results_)[0])


def test_importance_weighting_scores_a_sampled_ridge(small_limits, monkeypatch):
    data, ridge = make_data(n_source=600), WeightedKernelRidge(sigma=[0.1, 2], ridge=0.1, n_centers=20)

    def scores():
        model = jitl.ImportanceWeighted(ridge, weighting="plain", ratio=ULSIF(sigma=2, ridge=0.1, n_centers=12))
        return model.fit(data.X_source, data.y_source, X_target=data.X_test).cv_results_["mean_test_score"]

    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 400)
    sampled = scores()
    monkeypatch.setattr(centres, "_FEWEST_SAMPLED", 1000)
    assert_allclose(sampled, scores(), rtol=0.4)


def test_low_rank_kmm_solves_the_published_problem_under_a_tight_bound(monkeypatch):
    monkeypatch.setattr(kmm, "_FEWEST_FINAL_CENTRES", 40)
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(4000, 2)), rng.normal(size=(300, 2)) + 0.7
    weights = KMM(sigma=0.7, ridge=0, bound=3, n_centers=40).fit(source, X_target=target).weights_
    assert weights.max() == 3
    assert_allclose(np.average(source, axis=0, weights=weights), target.mean(axis=0), atol=0.2)
