"""Several labels a row, with gaps among them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import jitl
from jitl import TransferRegressor, WeightedKernelRidge
from jitl.blend.draft import Draft
from jitl.cli import main

N, M = 200, 40
DOMAIN = np.repeat([0, -1], [N, M])


@pytest.fixture(scope="module")
def table():
    """Both outputs shift alike in the target, where `b` has 12 labels. The last rows are for tests."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N + M + 200, 3))).add_prefix("x")
    shift = (X.index >= N) * np.sin(2 * X["x2"])
    y = pd.DataFrame({"a": X["x0"] + shift, "b": 100 * (X["x1"] - shift)}) + [0.05, 5] * rng.normal(size=(len(X), 2))
    y.loc[N + 12 : N + M - 1, "b"] = np.nan
    return X[: N + M], y[: N + M], X[N + M :], y[N + M :]


@pytest.fixture(scope="module")
def model(table):
    return TransferRegressor().fit(*table[:2], sample_domain=DOMAIN)


def test_an_output_with_few_labels_borrows_from_another(table, model):
    X, y, X_test, y_test = table
    alone = TransferRegressor().fit(X, y["b"], sample_domain=DOMAIN)
    (means, deviations), ends = model.predict(X_test, return_std=True), model.predict_interval(X_test)
    assert np.mean((means[:, 1] - y_test["b"]) ** 2) < 0.5 * np.mean((alone.predict(X_test) - y_test["b"]) ** 2)
    assert (deviations.shape, ends.shape) == ((200, 2), (200, 2, 2))
    assert np.mean((ends[..., 0] <= y_test) & (y_test <= ends[..., 1])) > 0.8
    assert [report.n_scored for report in model.report().values()] == [M, 12]
    assert "Output b" in str(model.report())
    assert model.score(X_test, y_test[["b", "a"]]) == pytest.approx(r2_score(y_test, means))


def test_a_held_out_label_reaches_no_prediction_that_is_scored_on_it(table, monkeypatch):
    (X, y, *_), seen, assessed = table, [], Draft._assessed
    monkeypatch.setattr(Draft, "_assessed", lambda draft, found: seen.append(found) or assessed(draft, found))
    for change in (0, 50):
        TransferRegressor().fit(X, y + change * np.outer(np.arange(N + M) == N, [0, 1]), sample_domain=DOMAIN)
    assert_allclose(seen[1][:, 0], seen[3][:, 0], rtol=1e-6)
    assert not np.allclose(seen[1][:, -1], seen[3][:, -1])


@pytest.mark.parametrize("name", ["TransferRegressor", "WeightedKernelRidge"])
def test_it_saves_and_refits_on_one_output(table, model, tmp_path, name):
    X, y, X_test, _ = table
    model = model if name == "TransferRegressor" else WeightedKernelRidge().fit(X, y, sample_domain=DOMAIN)
    jitl.save(model, tmp_path / "model.npz")
    loaded = jitl.load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict(X_test), model.predict(X_test))
    assert (loaded.output_names_, loaded.path_) == (["a", "b"], {"a": "exact", "b": "exact"})
    jitl.save(loaded.fit(X, y["a"], sample_domain=DOMAIN), tmp_path / "model.npz")
    assert jitl.load(tmp_path / "model.npz").predict(X_test).shape == (200,)


def test_ridge_fits_each_output_on_its_own_rows(table):
    X, y, X_test, _ = table
    y = y.mask(np.outer(np.arange(N + M) < 9, [True, False]))
    model = WeightedKernelRidge(sigma=2, ridge=0.1, source_strength=1, standardize=False, cv=KFold(8).split(X[N:]))
    found = model.fit(X[:N], y[:N], X_target=X[N:], y_target=y[N:][["b", "a"]]).predict(X_test)
    for column, (name, labels) in enumerate(y.items()):
        plain = KernelRidge(kernel="rbf", gamma=1 / 8, alpha=0.1).fit(X[labels.notna()], labels.dropna())
        assert_allclose(found[:, column], plain.predict(X_test), atol=1e-7)
        assert ("split7_test_score" in model.cv_results_[name]) == (name == "a")


def test_an_output_without_target_labels_is_refused(table):
    with pytest.raises(ValueError, match="Output 'b': no target row"):
        TransferRegressor().fit(table[0], table[1].assign(b=np.where(DOMAIN, np.nan, 1)), sample_domain=DOMAIN)


def test_the_commands_take_several_labels(table, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = table[0].join(table[1])
    for name, part in (("source", rows[:N]), ("target", rows[N:]), ("new", table[2])):
        part.to_csv(f"{name}.csv", index=False)
    main(["fit", "source.csv", "target.csv", "--label", "a,b", "--out", "model.npz"])
    main(["predict", "model.npz", "new.csv", "--out", "out.csv"])
    found = pd.read_csv("out.csv")
    assert_allclose(found[["prediction_a", "prediction_b"]], model.predict(table[2]), rtol=1e-4, atol=1e-5)
    assert_allclose(found[["lower_b", "upper_b"]], model.predict_interval(table[2])[:, 1], rtol=1e-4)


def test_outputs_that_take_turns_within_groups_do_not_flatter_each_other():
    rng, groups = np.random.default_rng(0), np.arange(2 * M) // 4
    X, X_target = rng.normal(size=(N, 3)), rng.normal(size=(M, 3))[groups] + 0.01 * rng.normal(size=(2 * M, 3))
    y_target = X_target[:, :2] + rng.normal(size=(M, 1))[groups]
    y_target[::2, 0] = y_target[1::2, 1] = np.nan
    model = TransferRegressor().fit(X, X[:, :2], X_target=X_target, y_target=y_target, groups=groups)
    # No model can foresee a new group's effect.
    assert model.report()[0].error > 0.8 * np.nanvar(y_target[:, 0] - X_target[:, 0])


def test_an_output_without_folds_is_named(table):
    y = table[1].assign(b=np.where(np.arange(N + M) == N, 1, np.nan))
    model = TransferRegressor().fit(table[0], y, sample_domain=DOMAIN)
    assert model.weights_.mean() == pytest.approx(1)
    with pytest.raises(ValueError, match="Output 'b': No target row could be held out"):
        model.report()


def test_masks_numbered_columns_and_target_folds_work_as_with_one_output(table):
    X, y = table[0], (table[1].fillna(0) + 1000).round().astype(int).set_axis([0, 1], axis=1)
    model, masked = WeightedKernelRidge(sigma=2, ridge=0.1, source_strength=1), y.copy()
    expected = model.fit(X[:N], y[:N], X_target=X[N:-5], y_target=y[N:-5]).predict(X)
    assert_allclose(model.fit(X[:N], y[:N], X_target=X[N:-5], y_target=y[N:-5][[1, 0]]).predict(X), expected)
    masked[-5:] = -1
    assert_allclose(model.fit(X, masked, sample_domain=DOMAIN).predict(X), expected)
    assert model.score(X, masked, sample_domain=DOMAIN) == pytest.approx(r2_score(y[N:-5], expected[N:-5]))
    for labels, count in ((masked, M - 5), (table[1], M)):
        tested = np.concatenate([test for _, test in jitl.TargetFolds(DOMAIN).split(X, labels)])
        assert_array_equal(tested, N + np.arange(count))


def test_a_label_with_a_comma_is_one_label(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = table[0].join(table[1]).rename(columns={"a": "a, kg"})
    for name, part in (("source", rows[:N]), ("target", rows[N:]), ("unlabelled", table[2].assign(b=0))):
        part.to_csv(f"{name}.csv", index=False)
    main(["weights", "source.csv", "unlabelled.csv", "--label", "a, kg", "--drop", "b", "--out", "weights.csv"])
    assert len(pd.read_csv("weights.csv")) == N
    main(["fit", "source.csv", "target.csv", "--label", '"a, kg",b'])
    assert "Output a, kg" in capsys.readouterr().out
