"""`sweep` with `keep` and with `tolerance`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitl
from jitl.tuning.race import race
from tests.reference import split_scores

GRID = {
    "sigma": [4, 0.5, 1, 2, 8],
    "ridge": np.geomspace(1e-3, 10, 6),
    "eta": [0.5, 1, 2, 4],
    "source_strength": [0, 0.1, 1],
}


def swept(data, estimator=None, **options):
    estimator = estimator or jitl.KLITL(**GRID)
    return jitl.sweep(estimator, *data[:2], X_target=data.X_target, y_target=data.y_target, **options)


def test_a_race_finds_the_best_of_a_bowl_in_any_order_and_scores_nothing_twice():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        axes = [rng.permutation(size) for size in rng.integers(4, 12, 3)] + [np.ones(1)]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 4)
        errors, asked = ((points - rng.uniform(0, 8, 4)) ** 2 @ rng.uniform(0.3, 3, 4)), []
        scored = race(axes, 5, lambda which, e=errors, a=asked: a.extend(which) or e[which])
        assert sorted(asked) == sorted(set(asked)) == scored.tolist()
        assert set(np.argsort(errors)[:5]) <= set(scored)
        assert len(scored) < len(errors) / 16 + 90


def test_a_race_goes_on_past_failures():
    errors = np.where(np.arange(400) == 123, 1.0, np.inf)
    assert 123 in race([np.arange(20)] * 2, 1, errors.__getitem__)


def test_keep_marks_the_rest_as_dropped_and_a_checkpoint_completes_them(data, tmp_path):
    whole, raced = swept(data), swept(data, keep=3, checkpoint=tmp_path)
    dropped = raced.cv_results["status"] == "dropped"
    assert raced.cv_results["params"] == whole.cv_results["params"]
    assert (raced.best_params, raced.n_failed) == (whole.best_params, 0)
    assert dropped.mean() > 0.5
    assert_array_equal(np.isnan(raced.cv_results["mean_test_score"]), dropped)
    assert_allclose(split_scores(raced.cv_results)[~dropped], split_scores(whole.cv_results)[~dropped], rtol=1e-7)
    assert (raced.cv_results["rank_test_score"][dropped] > np.count_nonzero(~dropped)).all()
    again = swept(data, keep=3, checkpoint=tmp_path)
    assert_array_equal(again.cv_results["status"], raced.cv_results["status"])
    assert_allclose(
        split_scores(swept(data, checkpoint=tmp_path).cv_results), split_scores(whole.cv_results), rtol=1e-7
    )


def test_a_raced_model_saves_and_loads(data, tmp_path):
    best = swept(data, keep=1).best_estimator
    jitl.save(best, tmp_path / "model.npz")
    assert_array_equal(jitl.load(tmp_path / "model.npz").cv_results_["status"], best.cv_results_["status"])


def test_keeping_more_than_the_grid_scores_all_of_any_family(data):
    result = jitl.sweep(jitl.ULSIF(n_centers=8), data.X_source, X_target=data.X_test, keep=1000, tolerance=0.01)
    assert set(result.cv_results["status"]) == {"converged"}


def test_a_tolerance_bounds_every_score_and_belongs_to_the_checkpoint(data, tmp_path):
    exact, rough = (split_scores(swept(data, **more).cv_results) for more in ({}, {"tolerance": 0.01}))
    assert 1e-6 < np.abs(rough / exact - 1).max() < 0.01
    swept(data, tolerance=0.01, keep=1, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="differs in: tolerance"):
        swept(data, checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [("keep", 0), ("keep", 2.5), ("keep", "3"), ("tolerance", 0), ("tolerance", np.nan), ("tolerance", 1)],
)
def test_bad_values_are_named(data, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        swept(data, **{name: value})
