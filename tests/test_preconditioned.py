"""The routes that large tasks take: preconditioned solves, and the screening of default grids."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jitl
from jitl import DITL, KLITL, WeightedKernelRidge, core
from jitl.core.conjugate_gradients import ridge_fits
from jitl.core.split_kernel import split_features, split_kernel
from jitl.data.domain import Domain
from jitl.weighting import evaluator, preconditioned, screening
from jitl.weighting.task import Task
from tests import reference
from tests.reference import fit, kernel, make_data, refitted_scores, split_scores

ROWS, HELD_OUT = 150, 8


def lanes(seed, noise=0.1):
    """Smooth, spiky and mostly absent weights, under ridges from tiny to large."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, rng.integers(1, 6)))
    weights = np.exp(rng.normal(size=(6, ROWS)) * [[0], [1], [4], [1], [4], [0]]) * (rng.random((6, ROWS)) > 0.2)
    weights[:, :HELD_OUT] = 0
    y = np.tile(np.sin(X.sum(axis=1)) + noise * rng.normal(size=ROWS), (6, 1))
    shares = np.tile(np.arange(ROWS) < HELD_OUT, (6, 1)) / HELD_OUT
    ridges = np.array([1e-4, 1e-3, 0.01, 0.1, 1, 30])
    return kernel(X, X, rng.uniform(0.7, 4)), (y, weights / weights.mean(axis=1, keepdims=True), ridges, shares)


def plain_scores(K, y, weights, ridges, shares):
    roots = np.sqrt(weights)
    duals = [
        r * np.linalg.solve(r[:, None] * K * r + e * np.eye(ROWS), r * y[0]) for r, e in zip(roots, ridges, strict=True)
    ]
    return (shares * (y - np.array(duals) @ K) ** 2).sum(axis=1)


@pytest.mark.parametrize("form", ["kernel", "features"])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
def test_the_certificate_bounds_the_error_of_a_score(form, tolerance):
    for seed in range(10):
        K, problem = lanes(seed, noise=0.1 if seed % 2 else 0.003)
        values, vectors = np.linalg.eigh(K)
        with jax.enable_x64(True):
            if form == "kernel":
                split = split_kernel(K, np.ones(ROWS), 24)
            else:
                split = split_features((vectors * np.sqrt(values.clip(0))).T[::-1], np.ones(ROWS), 24)
            solved, residuals = jax.device_get(ridge_fits(split, *problem, tolerance))
        assert (solved.status == core.Status.CONVERGED).all()
        errors = np.abs((problem[3] * residuals**2).sum(axis=1) / plain_scores(K, *problem) - 1)
        assert (errors <= np.maximum(solved.residual, 1e-7)).all()


def test_a_lane_that_runs_out_of_patience_or_has_no_ridge_says_so():
    K, (y, weights, ridges, shares) = lanes(4)
    with jax.enable_x64(True):
        split = split_kernel(K, np.ones(ROWS), 2)
        hasty = ridge_fits(split, y, weights, ridges, shares, patience=4)[0]
        singular = ridge_fits(split, y, weights, ridges * (np.arange(6) > 0), shares)[0]
    assert hasty.status[0] == core.Status.NOT_CONVERGED
    assert np.array_equal(np.asarray(singular.status) > 0, np.arange(6) == 0)


@pytest.fixture
def solved(monkeypatch):
    """Sends small tasks down these routes, and counts the lanes that converge there."""
    monkeypatch.setattr(preconditioned, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(preconditioned, "_LEAST_STEPS", -1000)
    counts, original = [], preconditioned.Preconditioned._solved

    def counted(*arguments, **options):
        tried, found = original(*arguments, **options)
        counts.append(np.isfinite(found).all(axis=1).sum())
        return tried, found

    monkeypatch.setattr(preconditioned.Preconditioned, "_solved", counted)
    return counts


GRID = {"sigma": [0.7, 3], "ridge": [1e-4, 0.3], "label_scale": 1, "eta": [0.5, 2], "gamma": [0.01, 1]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strengths", "n_centers"), [([0.1, 1], None), ([0.1, 1], 120), ([0.01, 0.1, 0.3, 1], None)], ids=str
)
def test_ditl_equals_scipy_refits(solved, strengths, n_centers):
    data = make_data(n_source=120)
    model = fit(DITL(**GRID, source_strength=strengths, n_centers=n_centers, standardize=False, average=True), data)

    def predictions(data, X, setting):
        return reference.ridge_predictions(data, reference.ditl_weights(data, **setting), X, **setting)

    assert sum(solved) > 40
    for setting, scores in list(zip(model.cv_results_["params"], split_scores(model.cv_results_), strict=True))[::3]:
        expected = refitted_scores(lambda d, X, setting=setting: predictions(d, X, setting), data)
        assert_allclose(scores, expected, rtol=1e-4 if n_centers else 1e-6)
    expected = sum(share * predictions(data, data.X_test, setting) for share, setting in model.members_)
    assert_allclose(model.predict(data.X_test), expected, atol=1e-5 if n_centers else 1e-7)


@pytest.mark.parametrize("method", [WeightedKernelRidge, jitl.FeatureAugmentedRidge])
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-6), ("float32", 1e-2)])
def test_shared_weights_give_the_scores_of_a_factorisation(request, method, dtype, rtol):
    data, weights = make_data(n_source=120), np.random.default_rng(0).exponential(size=120) * (np.arange(120) % 4 > 0)
    model = method(sigma=[1, 3], ridge=[0.01, 0.3, 5], source_strength=[0.5, 1])
    expected = split_scores(fit(clone(model), data, sample_weight=weights).cv_results_)
    solved = request.getfixturevalue("solved")
    found = fit(model.set_params(dtype=dtype), data, sample_weight=weights)
    assert sum(solved) > 10
    assert_allclose(split_scores(found.cv_results_), expected, rtol=rtol)


@pytest.mark.parametrize("method", [WeightedKernelRidge, KLITL])
def test_a_sketch_finds_the_kernels_and_its_scores_are_never_listed(monkeypatch, method):
    data = make_data(n_source=120, n_target=30)
    whole = fit(method(), data)
    monkeypatch.setattr(screening, "_SKETCH_ROWS", (60, 25))
    screened = fit(method(), data)
    results = screened.cv_results_
    assert len(results["params"]) == (32 if method is KLITL else 24) + 42
    assert results["mean_test_score"].max() > 1.1 * whole.cv_results_["mean_test_score"].max()
    for index in (0, 20, 50):
        alone = fit(method(**results["params"][index]), data)
        assert_allclose(split_scores(results)[index], split_scores(alone.cv_results_)[0], rtol=1e-6)


@pytest.mark.parametrize("weighty", [20, 200, 1000])
def test_a_sketch_keeps_the_weights_size_and_the_few_tested_rows(rng, weighty):
    X, y, splits = rng.normal(size=(2000, 2)), np.zeros(2000), [(np.arange(597), np.arange(597, 600))]
    source, target = Domain(X, y, 3.0 * (np.arange(2000) < weighty)), Domain(X[:600], y[:600], np.ones(600))
    sketch = screening.sketched(Task(source, target, splits, True, np.dtype(float)))
    assert (sketch is None) == (weighty < 896)
    if sketch:
        assert_allclose(sketch.source.weights.mean(), 3)
        assert len(sketch.splits[0][1]) == 3


def test_every_combination_of_the_users_own_values_is_scored(data):
    own = {"sigma": [0.5, 1, 2, 4], "ridge": [0.01, 0.1, 1], "eta": [1, 2], "source_strength": [0, 0.1, 1]}
    assert len(fit(KLITL(**own), data).cv_results_["params"]) == 4 * 3 * 2 * 3
    for left_to_us in own:
        kept = [name for name in own if name != left_to_us]
        scored = fit(KLITL(**own | {left_to_us: None}), data).cv_results_["params"]
        borrowing = {tuple(setting[name] for name in kept) for setting in scored if setting["source_strength"]}
        assert len(borrowing) == np.prod([np.count_nonzero(own[name]) for name in kept])


def test_one_large_domain_races_to_the_winner_of_the_whole_grid(monkeypatch):
    X, y = make_data(n_source=120)[:2]
    models = [WeightedKernelRidge(), jitl.ImportanceWeighted(ratio=jitl.ULSIF(n_centers=8), flattening=0.5)]
    options = [{}, {"X_target": X[:40] + 0.3}]
    whole = [clone(model).fit(X, y, **more) for model, more in zip(models, options, strict=True)]
    monkeypatch.setattr(evaluator, "_MOST_UNRACED", 100)
    for model, more, expected in zip(models, options, whole, strict=True):
        assert model.fit(X, y, **more).best_params_ == expected.best_params_
        assert len(model.cv_results_["params"]) < 0.75 * len(expected.cv_results_["params"])
    # Each round of a low-rank race would pass over the rows again.
    low_rank = WeightedKernelRidge(n_centers=20).fit(X, y)
    assert len(low_rank.cv_results_["params"]) == len(whole[0].cv_results_["params"])


def test_past_the_sample_the_members_need_three_passes(monkeypatch):
    monkeypatch.setattr(jitl.data.centres, "_FEWEST_SAMPLED", 160)
    members = [setting for _, setting in fit(DITL(n_centers=20), make_data(n_source=400)).members_]
    assert 1 < len({(s["sigma"], s["ridge"], s["eta"], s["gamma"]) for s in members if s["source_strength"]}) <= 3
