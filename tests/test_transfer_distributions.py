"""`TransferRegressor` on harder data: uneven noise, bounds, rare events, spectra, dependence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.cross_decomposition import PLSRegression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from jitl import TransferRegressor
from jitl.blend.calibration import Calibration, label_range
from jitl.blend.constants import Constants
from jitl.blend.dependence import drift, replicates
from jitl.blend.sources import trend_evidence


def fitted(X, y, n_source, n_target, **params):
    domain = np.repeat([0, -1], [n_source, n_target])
    return TransferRegressor(**params).fit(X[: len(domain)], y[: len(domain)], sample_domain=domain)


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return (low <= y) & (y <= high)


def test_calibration_recovers_the_true_quantiles(rng):
    deviations, noise, levels = rng.lognormal(0, 0.5, 20_000), rng.lognormal(0, 0.5, 20_000), [0.05, 0.5, 0.8]
    means, truth = rng.normal(size=20_000), 3 * deviations * noise**0.2
    predictions = np.c_[means, deviations]
    calibration = Calibration.of(predictions, noise, rng.normal(means, truth), 20_000, Constants())
    quantiles = calibration.quantiles(predictions[:50], noise[:50], np.array(levels))
    assert_allclose((quantiles - means[:50, None]) / truth[:50, None], np.tile(norm.ppf(levels), (50, 1)), atol=0.08)
    assert_allclose(calibration.deviations(predictions[:50], noise[:50]), truth[:50], rtol=0.05)


def test_intervals_follow_the_sources_noise_and_widen_far_away(rng):
    X = rng.normal(size=(1160, 3))
    noisy = X[:, 1] > 0
    y = X[:, 0] + np.where(noisy, 1, 0.1) * rng.normal(size=1160)
    model = fitted(X, y, 120, 40)
    means, deviations = model.predict(X, return_std=True)
    assert_allclose(means, model.predict(X))
    assert deviations[noisy].mean() > 2 * deviations[~noisy].mean()
    assert covered(model, X, y)[160:][noisy[160:]].mean() > 0.8
    assert np.diff(model.predict([[0, 1, 0], [0, 1, 30]], return_std=True)[1]) > 0
    quantiles = model.predict_quantiles(X, [0.05, 0.3, 0.5, 0.95])
    assert (np.diff(quantiles) > 0).all()
    assert_allclose(quantiles[:, [0, -1]], model.predict_interval(X))
    with pytest.raises(ValueError, match="quantiles must be"):
        model.predict_quantiles(X, [5, 95])


def test_shares_stay_between_0_and_1(rng):
    X = rng.normal(size=(75, 3))
    model = fitted(X, (0.5 + 0.3 * X[:, 0] + 0.1 * rng.normal(size=75)).clip(0, 1), 60, 15)
    values = np.c_[model.predict(4 * X), model.predict_interval(4 * X)]
    assert (values.min(), values.max()) == (0, 1)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (np.arange(1, 30), [4], (0, np.inf)),
        (np.arange(1, 30), [-4], (-np.inf, np.inf)),
        ([1, 2], [4], (-np.inf, np.inf)),
        (np.arange(80, 110).clip(max=100), [100], (0, 100)),
        (np.arange(80, 110).clip(max=100), [99], (0, np.inf)),
    ],
)
def test_a_bound_needs_both_domains(source, target, expected):
    assert label_range(np.array(source), np.array(target), Constants()) == expected


def test_a_target_without_an_event_borrows_the_sources_rate(rng):
    X = rng.normal(size=(135, 3))
    y = (X[:, 0] > 1) * rng.uniform(50, 150, 135)
    X[120:, 0], y[120:] = X[120:, 0].clip(max=0.5), 0
    model = fitted(X, y, 120, 15)
    assert 40 < model.predict([[1.7, 0, 0]])[0] < 100 < model.predict_interval([[1.7, 0, 0]])[0, 1]
    assert model.report().verdict == "unclear"
    assert "never vary" in str(model.report())


def test_a_weak_trend_is_told_from_none(rng):
    X, least = rng.normal(size=(3000, 10)), Constants().related_gain[0]
    y = 1.0 * (rng.random(3000) < 0.05 * np.exp(0.5 * X[:, 3]))
    assert trend_evidence(X, y) > least
    assert sum(trend_evidence(X[:300], rng.permutation(y)[:300]) > least for _ in range(100)) <= 2


@pytest.mark.slow
def test_a_weak_source_is_kept(rng):
    X = rng.normal(size=(2540, 3))
    y = 1.0 * (rng.random(2540) < 0.05 * np.exp(0.6 * X[:, 0]))
    assert np.corrcoef(fitted(X, y, 2000, 40).predict(X), X[:, 0])[0, 1] > 0.7


@pytest.fixture
def spectra(rng):
    """Small peaks on a large baseline. From row 50 on, another instrument adds a slope."""
    channels, amounts = np.linspace(0, 1, 64), rng.normal(size=(162, 8))
    X = 0.01 * amounts @ np.exp(-((channels - np.linspace(0.2, 0.8, 8)[:, None]) ** 2) / 0.02)
    X += rng.normal(size=(162, 2)) @ [channels**0, 0.3 * channels] + 1e-5 * rng.normal(size=X.shape)
    X[50:] += 0.05 * channels
    return X, amounts[:, 3] + 0.05 * rng.normal(size=162)


@pytest.mark.slow
def test_spectra_transfer_as_well_as_by_partial_least_squares(spectra):
    X, y = spectra
    pls = PLSRegression(10, scale=False).fit(X[:50], y[:50])
    theirs = pls.predict(X[62:]) + np.mean(y[50:62] - pls.predict(X[50:62]))
    assert np.mean((fitted(X, y, 50, 12).predict(X[62:]) - y[62:]) ** 2) < 1.5 * np.mean((theirs - y[62:]) ** 2)


@pytest.mark.slow
def test_a_member_too_large_for_the_target_serves_as_a_source_model(spectra):
    (X, y), members = spectra, {"PLS": PLSRegression(10, scale=False)}
    with pytest.warns(UserWarning, match=r"members\['PLS'\] cannot fit the target's rows"):
        shares = fitted(X, y, 50, 12, members=members).member_shares_
    assert shares["source, PLS"] > 0 and "target only, PLS" not in shares
    with pytest.raises(ValueError, match=r"members\['PLS'\]"):
        TransferRegressor(members=members).fit(X[:12], y[:12])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_target_alone_rivals_a_process_with_length_scales(rng):
    errors = np.zeros(2)
    for _ in range(6):
        X = rng.normal(size=(230, 3))
        y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * rng.normal(size=230)
        theirs = GaussianProcessRegressor(1.0 * RBF(np.ones(3)) + WhiteKernel(0.1), normalize_y=True)
        errors += [1 - model.fit(X[:30], y[:30]).score(X[30:], y[30:]) for model in (TransferRegressor(), theirs)]
    assert errors[0] < 1.4 * errors[1]


def test_near_replicates_are_held_out_together(rng):
    samples, coverage = np.r_[rng.permutation(np.arange(60) % 15), 15:215], []
    for _ in range(4):
        X = rng.normal(size=(215, 3))
        y = (X[:, 0] + rng.normal(size=215))[samples] + 0.02 * rng.normal(size=260)
        X = X[samples] + 0.01 * rng.normal(size=(260, 3))
        model = TransferRegressor().fit(X[:60], y[:60])
        coverage.append(covered(model, X[60:], y[60:]).mean())
        assert model.report().dependence == "replicates"
    assert np.mean(coverage) > 0.8
    assert "nearly repeat" in str(model.report())


def test_intervals_allow_for_drift(rng):
    coverage = []
    for X in rng.normal(size=(6, 75, 3)):
        y = X[:, 0] + np.arange(75) / 15 + 0.3 * rng.normal(size=75)
        if len(coverage) % 2:
            # One copied row must not hide it.
            X[1], y[1] = X[0], y[0]
        model = TransferRegressor().fit(X[:50], y[:50])
        coverage.append(covered(model, X[50:], y[50:]).mean())
        assert model.report().dependence == "order"
    assert np.mean(coverage) > 0.8


def test_independent_rows_show_no_dependence(rng):
    for rows in (15, 50):
        tables = [rng.lognormal(size=(rows, 2 + trial % 4)) for trial in range(200)]
        assert sum(replicates(X, X[:0], Constants()) is not None for X in tables) <= 2
        assert sum(drift(np.split(X[:, 0], 5), Constants()) > 0 for X in tables) <= 2


def test_sites_that_the_source_shares_are_no_replicates(rng):
    X = rng.normal(size=(8, 2))[rng.integers(0, 8, 240)] + 0.01 * rng.normal(size=(240, 2))
    assert replicates(X[200:], X[:200] + 5, Constants()) is not None
    assert replicates(X[200:], X[:200], Constants()) is None


def test_rare_events_leave_room_in_the_targets_own_units(rng):
    X, y = rng.normal(size=(240, 3)), np.zeros(240)
    y[:16] = 1
    unseen = fitted(X, y, 200, 40)
    assert 0 < unseen.predict(X).mean() < 0.08
    assert (unseen.predict_interval(X, 0.99)[:, 1] > 0.2).all()
    y = 1.0 * (X[:, 0] > 1.2)
    y[:200] *= 1000
    assert np.median(fitted(X, y, 200, 40).predict(X, return_std=True)[1]) < 1


def test_an_interval_beyond_a_bound_keeps_a_width(rng):
    X = rng.normal(size=(240, 3))
    low, high = fitted(X, 12 + 3 * X[:, 0] + 0.3 * rng.normal(size=240), 200, 40).predict_interval([[-9, 0, 0]])[0]
    assert low == 0 < high


def test_a_member_without_deviations_may_take_the_whole_blend(rng):
    X = rng.normal(size=(4, 540, 3))
    y = X[..., 0] * X[..., 1] + 0.01 * rng.normal(size=(4, 540))
    members = [make_pipeline(PolynomialFeatures(), LinearRegression())]
    models = [TransferRegressor(members=members).fit(X[i, :40], y[i, :40]) for i in range(4)]
    assert np.mean([covered(model, X[i, 40:], y[i, 40:]) for i, model in enumerate(models)]) > 0.84
