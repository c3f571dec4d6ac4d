"""What a user who sets nothing can rely on."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import FitFailedWarning

from jitl import DITL, KLITL, WeightedKernelRidge
from tests.reference import FIXED, fit, kernel, make_data, with_target_rows

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
every_method = pytest.mark.parametrize("method", [WeightedKernelRidge, DITL, KLITL])


def error(model, data):
    return np.mean((model.predict(data.X_test) - data.y_test) ** 2)


def with_features(data, change):
    return data._replace(**{name: change(getattr(data, name)) for name in ("X_source", "X_target", "X_test")})


def with_labels(data, change):
    return data._replace(**{name: change(getattr(data, name)) for name in ("y_source", "y_target", "y_test")})


@pytest.mark.slow
@every_method
@pytest.mark.parametrize(("unit", "offset"), [(-250.0, 1e5), (1e-120, 0), (1e120, 0)])
def test_units_change_nothing(data, method, unit, offset):
    converted = with_features(data, lambda X: X * [unit, 1e-6, 3] + [offset, 0, -40])
    converted = with_labels(converted, lambda y: y * unit + offset)
    before, after = fit(method(), data), fit(method(), converted)
    assert_allclose((after.predict(converted.X_test) - offset) / unit, before.predict(data.X_test), atol=1e-7)
    assert_allclose(after.weights_, before.weights_, atol=1e-7)
    assert_allclose(
        after.cv_results_["mean_test_score"].max(), before.cv_results_["mean_test_score"].max() * unit**2, rtol=1e-7
    )


@every_method
def test_fits_repeat_exactly(data, method):
    assert_array_equal(fit(method(), data).predict(data.X_test), fit(method(), data).predict(data.X_test))


@pytest.mark.slow
@every_method
@pytest.mark.parametrize(
    ("change", "limit"),
    [
        (lambda d: d, 0.7),
        (lambda d: d._replace(y_source=-d.y_source), 1),
        (lambda d: d._replace(y_source=d.y_source[::-1]), 1),
        (lambda d: d._replace(y_source=0 * d.y_source + 7), 1),
        (lambda d: d._replace(X_source=d.X_source + 1e4), 1),
        (lambda d: d._replace(y_source=d.y_source + 1e4), 1),
    ],
    ids=["related", "mirrored", "shuffled", "constant", "far features", "far labels"],
)
def test_a_good_source_helps_and_a_bad_one_does_no_harm(method, change, limit):
    trials = [change(make_data(n_target=20, seed=seed)) for seed in range(12)]
    alone = sum(error(WeightedKernelRidge(average=False).fit(d.X_target, d.y_target), d) for d in trials)
    assert sum(error(fit(method(), d), d) for d in trials) < limit * alone


@pytest.mark.parametrize("method", [DITL, KLITL])
def test_corrupted_rows_get_lower_weights(method):
    data = make_data(n_target=40)
    corrupted = np.arange(60) % 2 == 0
    weights = fit(method(), data._replace(y_source=np.where(corrupted, 3 - data.y_source, data.y_source))).weights_
    assert weights[corrupted].mean() < 0.5 * weights[~corrupted].mean()


AWKWARD = {
    "constant column": lambda d: with_features(d, lambda X: np.c_[X, np.full(len(X), 0.1)]),
    "duplicate column": lambda d: with_features(d, lambda X: np.c_[X, X[:, 0]]),
    "duplicate rows": lambda d: d._replace(
        X_source=np.tile(d.X_source[:30], (2, 1)), y_source=np.tile(d.y_source[:30], 2)
    ),
    "integers": lambda d: with_labels(with_features(d, lambda X: (10 * X).astype(int)), lambda y: (10 * y).astype(int)),
    "float32": lambda d: with_labels(with_features(d, np.float32), np.float32),
    "three target rows": lambda d: with_target_rows(d, [0, 1, 2]),
    "stray -9999": lambda d: d._replace(X_source=np.r_[[[-9999, 0, 0]], d.X_source[1:]]),
    "far source": lambda d: d._replace(X_source=d.X_source + 1e4),
}


@every_method
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_fit_well(data, method, case, dtype):
    data = AWKWARD[case](data)
    model = fit(method(dtype=dtype), data)
    assert error(model, data) < (0.3 if case == "far source" else 0.17) * data.y_test.var()
    assert model.weights_.min() >= 0
    assert_allclose(model.weights_.mean(), 1, rtol=1e-4)


@every_method
def test_constant_labels_and_features_give_the_mean(data, method):
    assert_allclose(fit(method(), with_labels(data, lambda y: 0 * y + 0.3)).predict(data.X_test), 0.3)
    featureless = with_features(data, np.zeros_like)
    assert_allclose(fit(method(), featureless).predict(data.X_test), data.y_target.mean(), atol=0.3)


@pytest.mark.parametrize("procedure", ["default", "paper"])
@pytest.mark.parametrize("method", [DITL, KLITL])
def test_one_row_of_either_domain_is_enough(data, method, procedure):
    for few in (with_target_rows(data, [0]), data._replace(X_source=data.X_source[:1], y_source=data.y_source[:1])):
        model = fit(method(procedure=procedure), few)
        # The paper's DITL does not rescale its weights, and one target row leaves the source almost none.
        limit = 1 if (method, procedure, len(few.y_target)) == (DITL, "paper", 1) else 0.3
        assert error(model, data) < limit * data.y_test.var()


@every_method
def test_float32_agrees_with_float64(data, method):
    fixed = {name: value for name, value in FIXED.items() if name in method().get_params()}
    single, double = (fit(method(**fixed, dtype=dtype), data) for dtype in ("float32", None))
    assert 0 < np.abs(single.predict(data.X_test) - double.predict(data.X_test)).max() < 2e-3
    assert_allclose(single.cv_results_["mean_test_score"], double.cv_results_["mean_test_score"], rtol=5e-3)


@every_method
def test_a_failed_setting_is_counted_and_never_chosen(data, method):
    data = with_target_rows(AWKWARD["duplicate rows"](data), np.arange(15) % 8)
    with pytest.warns(FitFailedWarning, match="settings failed"):
        model = fit(method(sigma=2, ridge=[1e-30, 0.1], source_strength=[0, 1]), data)
    results = model.cv_results_
    failed = results["param_ridge"] == 1e-30
    assert model.n_failed_ == failed.sum() > 0
    assert_array_equal(results["status"] != "converged", failed)
    assert_array_equal(np.isnan(results["mean_test_score"]), failed)
    assert results["rank_test_score"][failed].min() > results["rank_test_score"][~failed].max()
    assert {params["ridge"] for _, params in model.members_} == {0.1}
    with pytest.raises(ValueError, match=r"No setting could be fitted.*larger ridge"):
        fit(method(sigma=2, ridge=1e-30, source_strength=1), data)


@every_method
def test_one_stray_value_does_not_flatten_its_feature(data, method):
    assert error(fit(method(), AWKWARD["stray -9999"](data)), data) < error(WeightedKernelRidge().fit(*data[2:4]), data)


def test_ties_fall_the_same_way_in_any_units(data):
    # Folds of one training row make settings tie.
    data = with_target_rows(data, [0, 1])
    converted = with_labels(with_features(data, lambda X: 7 * X + 1), lambda y: 3 * y)
    assert_allclose(
        fit(DITL(), converted).predict(converted.X_test) / 3, fit(DITL(), data).predict(data.X_test), atol=1e-7
    )


def test_a_vanished_weight_function_is_not_silent(data):
    with pytest.warns(UserWarning, match="weights are equal"):
        assert_array_equal(fit(DITL(**{**FIXED, "eta": 1e-3}), data).weights_, 1)


def test_the_papers_all_zero_weights_are_not_silent(data):
    with pytest.warns(UserWarning, match="Every source weight is 0"):
        fit(DITL(procedure="paper"), AWKWARD["far source"](data))


def test_one_small_domain_does_as_well_as_kernel_ridge_by_leave_one_out(rng):
    errors = np.zeros(2)
    for X in rng.normal(size=(30, 230, 3)):
        y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.2 * rng.normal(size=230)
        fits = []
        for sigma, ridge in product([1, 2, 4, 8, 16], np.logspace(-4, 1, 6)):
            K = kernel(X, X[:30], sigma)
            inverse = np.linalg.inv(K[:30] + ridge * np.eye(30))
            dual = inverse @ (y[:30] - y[:30].mean())
            fits.append((np.mean((dual / np.diag(inverse)) ** 2), K[30:] @ dual + y[:30].mean()))
        ours = WeightedKernelRidge().fit(X[:30], y[:30]).predict(X[30:])
        errors += [np.mean((found - y[30:]) ** 2) for found in (ours, min(fits, key=lambda fit: fit[0])[1])]
    assert errors[0] < errors[1]
