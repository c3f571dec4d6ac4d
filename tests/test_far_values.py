"""A value is judged by what it predicts and by what predicts it, never by its digits or its size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import jitl
from jitl.data.far import tails_of, unexplained_labels
from tests.reference import fit_pairs, rmse, waves

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("price", [999, 99999, -9999])
def test_a_real_price_is_learnt(rng, price):
    def rows(n):
        plan = rng.choice(4, n, p=[0.25, 0.2, 0.3, 0.25])
        return np.c_[rng.normal(size=n), plan], np.array([9.0, price, 19, 29])[plan]

    assert_allclose(fit_pairs(rows(400), rows(50)).predict([[0, 1]]), price, rtol=0.05)


@pytest.mark.parametrize("marker", [-9999, 999, -77, 1e30])
def test_scattered_markers_are_harmless(rng, marker):
    source, target, new = waves(rng, 400), waves(rng, 40), waves(rng, 200)
    source[1][::50], target[1][7], source[0][3::40, 1], target[0][5, 0] = [marker] * 4
    with (
        pytest.warns(UserWarning, match="8 of the source's labels"),
        pytest.warns(UserWarning, match="1 of the target's"),
    ):
        model = fit_pairs(source, target, jitl.TransferRegressor(cv=KFold(4)))
    assert rmse(model, new) < 0.13
    assert model.report().n_scored == 39
    assert not model.weights_[::50].any()
    assert abs(model.predict([[0, marker, 0]])[0]) < 0.3


@pytest.mark.parametrize("effect", [np.log, np.sqrt, np.copy])
def test_bulk_orders_that_only_the_source_has_are_learnt(rng, effect):
    def rows(n, share):
        count, x = (
            np.where(rng.random(n) < share, rng.integers(200, 1000, n), rng.integers(1, 6, n)),
            rng.normal(size=n),
        )
        return np.c_[x, count], x + 2 * effect(count) + rng.normal(0, 0.1, n)

    model = fit_pairs(rows(400, 0.03), rows(50, 0))
    assert_allclose(model.predict([[0, 250], [0, 900]]), 2 * effect([250, 900]), rtol=0.06)
    assert rmse(model, rows(200, 0)) < 0.15


@pytest.mark.parametrize("in_target", [0, 1])
def test_rare_surgery_is_learnt(rng, in_target):
    def rows(n, operated):
        X = np.c_[rng.normal(size=(n, 3)), np.arange(n) < operated]
        return X, 200 + 40 * X[:, 0] + rng.normal(0, 10, n) + X[:, 3] * rng.normal(30_000, 2000, n)

    model = fit_pairs(rows(600, 6), rows(50, in_target))
    assert model.report().n_scored == 50
    assert_allclose(model.predict([[0, 0, 0, 1], [0, 0, 0, 0]]), [30_200, 200], rtol=0.15)


def test_a_frequent_marker_that_means_something_is_learnt(rng):
    never = rng.random(175) < 0.6
    X = np.c_[rng.normal(size=175), np.where(never, 999, rng.integers(0, 15, 175))]
    y = np.where(never, 5, X[:, 1] / 5) + rng.normal(0, 0.1, 175)
    assert rmse(fit_pairs((X[:60], y[:60]), (X[60:75], y[60:75])), (X[75:], y[75:])) < 0.15


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_predictions_have_no_cliff(rng):
    source, target = ((X, X[:, 0] + rng.normal(0, 0.1, len(X))) for X in (rng.normal(size=(n, 2)) for n in (200, 30)))
    along = np.geomspace(1, 1e5, 200)
    assert (np.diff(fit_pairs(source, target).predict(np.c_[along, 0 * along])) > 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_splitting_a_tail_loses_nothing_and_never_jumps(seed):
    rng = np.random.default_rng(seed)
    column = np.r_[rng.normal(size=200), rng.uniform(500, 900, 5), -9999, -9999][:, None]
    low, high = tails_of([column], None)
    assert (low.start, low.varies, high.start, high.varies) == (-9999, False, column[200:205].min(), True)
    parts = np.column_stack(high.split(np.linspace(-5, 2000, 20_000)))
    assert np.abs(np.diff(parts, axis=0)).max() < 0.11
    assert len(np.unique(parts, axis=0)) == len(parts)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(sigma=2, size=n),
        lambda rng, n: (rng.random(n) < 0.05) * rng.lognormal(7, 1, n),
        lambda rng, n: rng.choice([0.0, 1, 10], n),
        lambda rng, n: rng.normal(size=n) + 100 * (rng.random(n) < 0.3),
        lambda rng, n: rng.poisson(0.3, n) * 1.0,
    ],
    ids=["long tail", "rare events", "few values", "two regimes", "counts"],
)
def test_labels_that_are_wild_by_nature_are_kept(rng, draw):
    lost = [
        unexplained_labels(rng.normal(size=(n, 3)), draw(rng, n), draw(rng, others)).any()
        for n, others in [(500, 0), (50, 500)] * 25
    ]
    assert sum(lost) <= 1


def test_a_marker_among_real_far_labels_is_told_from_them(rng):
    X, y = waves(rng, 500)
    X[:8, 2], y[:8], y[100::80] = 9, rng.uniform(5000, 20_000, 8), 9999
    assert_array_equal(unexplained_labels(X, y), y == 9999)


def test_far_labels_that_only_two_features_together_predict_are_kept(rng):
    X = rng.integers(6, size=(1000, 2)) * 1.0
    y = np.where(X[:, 0] == X[:, 1], 999, rng.normal(20, 3, 1000))
    assert not unexplained_labels(X, y).any()
    assert_array_equal(unexplained_labels(X, y[::-1]), y[::-1] == 999)
