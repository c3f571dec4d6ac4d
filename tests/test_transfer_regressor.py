import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, RepeatedKFold, TimeSeriesSplit

from jitl import TransferRegressor, TransferReport, WeightedKernelRidge
from jitl.blend import fitting
from jitl.blend.constants import Constants
from tests.reference import fit, make_data, with_target_rows


def error(model, data):
    return np.mean((model.predict(data.X_test) - data.y_test) ** 2)


def alone(data):
    return WeightedKernelRidge(average=False).fit(data.X_target, data.y_target)


@pytest.fixture(scope="module")
def model():
    return fit(TransferRegressor(), make_data())


@pytest.mark.parametrize(
    "change",
    [np.copy, lambda y: 40 - 3 * y, lambda y: np.exp(y / 2), lambda y: 100 * y, lambda y: y / 1e7],
    ids=["same", "mirrored and offset", "bent", "larger", "tiny"],
)
def test_it_borrows_through_any_change_of_the_labels(change):
    splits = [make_data(120, 12, seed) for seed in range(4)]
    ours = [error(fit(TransferRegressor(), data._replace(y_source=change(data.y_source))), data) for data in splits]
    assert np.sum(ours) < 0.3 * np.sum([error(alone(data), data) for data in splits])


def test_a_shuffled_source_is_dropped_and_does_no_harm():
    splits = [make_data(120, 30, seed) for seed in range(6)]
    models = [fit(TransferRegressor(), data._replace(y_source=data.y_source[::-1])) for data in splits]
    assert [model.report().verdict for model in models] == ["unused"] * 6
    without = [TransferRegressor().fit(data.X_target, data.y_target) for data in splits]
    assert sum(map(error, models, splits, strict=True)) < 1.05 * sum(map(error, without, splits, strict=True))


def test_one_bad_source_does_not_spoil_the_good_ones():
    data, rng = make_data(240, 15), np.random.default_rng(1)
    ids = np.repeat([3, 7, 8, 9], 60)
    y = np.select([ids == 8, ids == 9], [100 * rng.normal(size=240), np.cos(2 * data.X_source[:, 2])], data.y_source)

    def stacked(rows):
        X, labels = np.r_[data.X_source[rows], data.X_target], np.r_[y[rows], data.y_target]
        return TransferRegressor().fit(X, labels, sample_domain=np.r_[ids[rows], np.full(15, -1)])

    mixed = stacked(ids > 0)
    shares = mixed.report().source_shares
    assert error(mixed, data) < 1.25 * error(stacked(ids < 8), data)
    assert shares[8] == 0
    assert shares[9] < 0.05 * (shares[3] + shares[7])
    assert_allclose([sum(shares.values()) + mixed.report().target_share, mixed.weights_.mean()], 1)


def test_rows_of_another_regime_get_low_weights():
    data, other = make_data(120, 40), np.arange(120) % 2 == 0
    model = fit(TransferRegressor(), data._replace(y_source=data.y_source + 3 * other))
    shares, borrowed = model.member_shares_, 1 - model.report().target_share
    # The other members weigh all rows alike.
    assert shares["agreeing source rows"] > 0.6 * borrowed
    assert_allclose(model.weights_[other].mean(), 1 - shares["agreeing source rows"] / borrowed, atol=0.01)
    assert_allclose(model.weights_.mean(), 1)


@pytest.mark.parametrize("n_target", [15, 60])
def test_a_held_out_label_reaches_no_prediction_that_is_scored_on_it(monkeypatch, n_target):
    # 60 rows then take the large target's route.
    monkeypatch.setattr(TransferRegressor, "_constants", Constants(most_averaged_rows=50))
    data = make_data(n_target=n_target)
    row = np.setdiff1d(np.arange(n_target), fitting.pilot_rows(n_target, TransferRegressor._constants))[0]
    cv = [(np.delete(np.arange(n_target), rows), rows) for rows in ([row], [7, 8, 9], [10, 11, 12], [13, 14])]
    seen, report = [], TransferReport.of
    monkeypatch.setattr(TransferReport, "of", lambda *given: seen.append(given[0][:, 0]) or report(*given))
    for label in (10.0, 11.0):
        changed = data._replace(y_target=np.where(np.arange(n_target) == row, label, data.y_target))
        fit(TransferRegressor(cv=cv, members=[RandomForestRegressor(3)]), changed)
    assert_allclose(seen[1] - seen[0], 1, atol=1e-7)


def test_intervals_cover_and_the_estimate_is_not_flattered():
    splits = [make_data(60, 40, seed) for seed in range(12)]
    models, covered = [fit(TransferRegressor(), data) for data in splits], []
    for model, data in zip(models, splits, strict=True):
        low, high = model.predict_interval(data.X_test).T
        covered.append(np.mean((low <= data.y_test) & (data.y_test <= high)))
    assert 0.87 < np.mean(covered) < 0.96
    assert (
        0.9
        < np.mean([model.report().error for model in models]) / np.mean(list(map(error, models, splits, strict=True)))
        < 1.5
    )


def test_intervals_widen_with_the_confidence(model, data):
    widths = [np.diff(model.predict_interval(data.X_test[:1], level)).item() for level in (0.5, 0.9, 0.99, 0.9999)]
    assert (np.diff(widths) > 0).all()
    with pytest.raises(ValueError, match="confidence must be"):
        model.predict_interval(data.X_test, 90)


def test_the_report_finds_a_real_gain_and_prints():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (290, 2))
    y = np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1]) + 0.05 * rng.normal(size=290)
    model = TransferRegressor(members={"<b>": RandomForestRegressor(3)})
    report = model.fit(X, y, sample_domain=np.repeat([0, -1], [250, 40])).report()
    assert report.helped
    assert report.ratio_interval[0] < report.ratio == pytest.approx(report.error / report.target_only_error)
    assert str(report).startswith("The source helped.")
    assert str(report).isascii()
    assert "&lt;b&gt;" in report._repr_html_()


class Oracle(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.15 * X[:, 2]


def test_a_better_member_takes_the_largest_share():
    data = make_data(n_target=60)
    data = data._replace(y_source=data.y_source[::-1], y_target=Oracle().predict(data.X_target))
    model = fit(TransferRegressor(members=[Oracle(), WeightedKernelRidge(sigma=2, ridge=1, source_strength=1)]), data)
    assert sum(share for name, share in model.member_shares_.items() if "Oracle" in name) > 0.99
    assert "WeightedKernelRidge" in model.member_shares_


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": rng.normal(size=rows), "kind": rng.choice(["a", "b", "c", None], rows)})
    frame["site"], gaps = pd.Categorical(rng.choice([10, 20, 30], rows)), rng.random(rows) < 0.2
    y = (
        np.where(gaps, 2, frame["size"])
        + frame["kind"].map({"a": 0, "b": 3, "c": -1}).fillna(1)
        + (frame["site"] == 20)
    )
    return frame.assign(size=frame["size"].mask(gaps).astype("Float64")), y + 0.05 * rng.normal(size=rows)


@pytest.mark.slow
def test_categories_and_gaps():
    (X, y), (X_target, y_target), (X_new, y_new) = table(120, 0), table(15, 1), table(100, 2)
    model = TransferRegressor().fit(X, y, X_target=X_target, y_target=y_target + 5)
    assert model.score(X_new, y_new + 5) > 0.98
    assert list(model.feature_names_in_) == ["size", "kind", "site"]
    one_by_one = [model.predict(X_new.iloc[[row]].astype(object))[0] for row in range(10)]
    assert_allclose(one_by_one, model.predict(X_new[:10]))
    assert np.isfinite(model.predict(X_new.assign(kind="never seen", site=np.nan))).all()
    assert_array_equal(model.predict(X_new[["kind", "size", "site"]]), model.predict(X_new))
    with pytest.raises(ValueError, match=r"X_target: column 'size' holds mostly numbers, but also 'n/a'"):
        model.fit(X, y, X_target=X_target.assign(size=["n/a", *range(14)]), y_target=y_target)


def test_units_and_the_form_of_the_data_do_not_matter(model, data):
    scale, offset = np.array([1e-6, 1, 1e6]), np.array([0, 1e4, 0])
    X, y = np.r_[data.X_source, data.X_target, data.X_test[:5]], np.r_[data.y_source, data.y_target, [np.nan] * 5]
    other = TransferRegressor().fit(X * scale + offset, 1e3 * y - 7, sample_domain=np.repeat([0, -1], [60, 20]))
    assert_allclose((other.predict(data.X_test * scale + offset) + 7) / 1e3, model.predict(data.X_test), atol=1e-5)


@pytest.mark.slow
def test_it_repeats_pickles_and_runs_in_float32(model, data):
    for copy in (fit(TransferRegressor(), data), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(data.X_test), model.predict(data.X_test))
    assert_allclose(error(fit(TransferRegressor(dtype="float32"), data), data), error(model, data), rtol=0.05)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_very_few_target_labels(data, count):
    model = fit(TransferRegressor(), with_target_rows(data, slice(count)))
    assert model.score(data.X_test, data.y_test) > 0.7
    if count > 1:
        assert model.report().verdict == "unclear"
    else:
        with pytest.raises(ValueError, match="at least 2"):
            model.report()


def test_constant_labels_and_features(data):
    flat = data._replace(y_source=np.ones(60), y_target=np.full(15, 4.0))
    assert_allclose(fit(TransferRegressor(), flat).predict(data.X_test), 4)
    blind = fit(TransferRegressor(), data._replace(X_source=np.ones((60, 3)), X_target=np.ones((15, 3))))
    assert_allclose(blind.predict(data.X_test), data.y_target.mean(), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cv", "groups", "scored"),
    [
        (LeaveOneOut(), None, 15),
        (RepeatedKFold(n_repeats=2, random_state=0), None, 15),
        (TimeSeriesSplit(4), None, 12),
        (3, np.arange(15) // 5, 15),
    ],
)
def test_other_splits(data, cv, groups, scored):
    model = fit(TransferRegressor(cv=cv), data, groups=groups)
    assert model.report().n_scored == scored
    assert error(model, data) < 0.3 * error(alone(data), data)


@pytest.mark.parametrize(
    "members", [RandomForestRegressor(), [RandomForestRegressor], ["forest"], [LogisticRegression()]]
)
def test_bad_members_are_named(data, members):
    with pytest.raises(TypeError, match="members must"):
        fit(TransferRegressor(members=members), data)


def test_a_source_with_a_feature_in_other_units_does_not_spoil_a_good_one():
    data, domain = make_data(120), np.repeat([0, 1, -1], [60, 60, 15])
    X, y = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target]
    X[domain == 1, 0] *= 20
    good = TransferRegressor().fit(X[domain != 1], y[domain != 1], sample_domain=domain[domain != 1])
    assert error(TransferRegressor().fit(X, y, sample_domain=domain), data) < 1.1 * error(good, data)


@pytest.mark.parametrize("field", ["X_source", "y_source", "X_target", "y_target"])
def test_a_stray_value_does_no_harm(model, data, field):
    values = getattr(data, field).copy()
    values.flat[2] = -9999
    spoiled = fit(TransferRegressor(), data._replace(**{field: values}))
    assert error(spoiled, data) < 1.25 * error(model, data)
    assert spoiled.weights_.shape == (60,)


def test_a_long_tail_is_not_stray(recwarn):
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=2, size=(1075, 3))
    TransferRegressor().fit(X[:75], X[:75, 0], sample_domain=np.repeat([0, -1], [60, 15])).predict(X[75:])
    assert not recwarn.list


def test_one_huge_residual_does_not_decide_the_verdict():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(200):
        residuals = np.c_[rng.normal(size=(2, 49)), 30 * np.exp(0.3 * rng.normal(size=2))]
        claims += TransferReport.of(residuals, np.arange(50), None, {}, {0: 1.0}).helped
    assert claims <= 20


def test_repeated_target_rows_do_not_flatter_the_report():
    splits = [with_target_rows(make_data(seed=seed), np.tile(np.arange(8), 2)) for seed in range(6)]
    models = [fit(TransferRegressor(), data) for data in splits]
    assert 0.9 < sum(model.report().error for model in models) / sum(map(error, models, splits, strict=True)) < 1.8


def test_a_large_target(monkeypatch):
    monkeypatch.setattr(TransferRegressor, "_constants", Constants(most_averaged_rows=50))
    data = make_data(120, 60)
    model = fit(TransferRegressor(), data._replace(y_source=10 * data.y_source))
    assert model.report().n_scored == 40
    assert error(model, data) < 0.7 * error(alone(data), data)
