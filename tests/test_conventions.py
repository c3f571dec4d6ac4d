"""skada's conventions, scikit-learn's wrappers and searches, and the user's own models."""

import numpy as np
import pandas as pd
import polars
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jitl
from jitl.data.domain import sampled_rows
from jitl.data.parsing import Needs, parse
from tests.reference import FIXED, fit, fit_pairs, refitted_scores, rmse, shops, waves

DOMAIN = np.repeat([1, -1], [4, 4])
ROWS = np.arange(8.0)[:, None]


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([1, 2, 3, 4, 5, -1, 6, -1], [5, 6]),
        (pd.Series([1, 2, 3, 4, 5, -1, 6, -1], dtype="Int64"), [5, 6]),
        ([1, -1, 3, 4, 5, -1, 6, -1], [5, -1, 6, -1]),
        ([1, 2, 3, 4.5, 5, -1, 6, -1], [5, -1, 6, -1]),
        ([1, 2, 3, 4, 5, -1, 6, np.nan], [5, -1, 6]),
        (np.ma.asarray([1, 2, 3, 4, 5, -1, 6, -1]), [5, -1, 6, -1]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_minus_one_masks_whole_labels_that_the_source_lacks(y, labels):
    assert list(parse(ROWS, y, sample_domain=DOMAIN).target.y) == labels


def test_a_doubtful_minus_one_is_named_and_masks_classes_too():
    with pytest.warns(UserWarning, match="y is -1 at 2 target row"):
        assert len(parse(ROWS, [1.0, 2, 3, 4, 5, -1, 6, -1], sample_domain=DOMAIN).unlabelled) == 2
    for classes in ([0, 1], ["a", "b"]):
        data = parse(ROWS, [*classes * 3, -1, -1], Needs(classes=True), sample_domain=DOMAIN)
        assert (list(data.classes), list(data.target.y)) == (classes, [0, 1])


def stacked(data):
    """With five unlabelled target rows at the end."""
    X, y = np.r_[data.X_source, data.X_target, data.X_test[:5]], np.r_[data.y_source, data.y_target, [np.nan] * 5]
    return X, y, np.repeat([0, -1], [60, 20])


def test_predict_and_score_take_sample_domain(data):
    X, y, domain = stacked(data)
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(StandardScaler(), jitl.KLITL(**FIXED)).fit(X, y, sample_domain=domain)
        assert_array_equal(model.predict(X, sample_domain=domain), model.predict(X))
        assert model.score(X, y, sample_domain=domain) == pytest.approx(model.score(data.X_target, data.y_target))
        with pytest.raises(ValueError, match="sample_domain has shape"):
            model.predict(X, sample_domain=domain[1:])


def test_target_folds_score_as_refitting_on_the_target_does(data):
    (X, y, domain), model = stacked(data), jitl.KLITL(**FIXED)
    expected = refitted_scores(lambda part, rows: fit(model, part).predict(rows), data)
    # A copy of a target row in the source would give its label away.
    X, y, domain = np.r_[X[60:62], X], np.r_[y[60:62], y], np.r_[0, 0, domain]
    options = {"cv": jitl.TargetFolds(domain), "scoring": "neg_mean_squared_error", "params": {"sample_domain": domain}}
    assert_allclose(cross_val_score(model, X, y, **options), expected)
    assert jitl.TargetFolds(domain, KFold(3)).get_n_splits() == 3


def test_a_search_over_target_folds_turns_down_a_wrong_source(data):
    X, y, domain = stacked(data._replace(y_source=-data.y_source))
    model = jitl.WeightedKernelRidge(sigma=2, ridge=0.1)
    search = GridSearchCV(model, {"source_strength": [0, 1]}, cv=jitl.TargetFolds(domain, 3))
    assert search.fit(X, y, sample_domain=domain).best_params_ == {"source_strength": 0}


def test_target_rows_that_a_wrapper_leaves_untransformed_are_refused(data):
    model, target = jitl.KLITL(**FIXED), {"X_target": data.X_target, "y_target": data.y_target}
    named, steps = (
        {f"model__{name}": rows for name, rows in target.items()},
        [("scale", StandardScaler()), ("model", model)],
    )
    expected = fit(model, data).predict(data.X_test)
    with pytest.raises(ValueError, match="Pipeline transforms X but not X_target"):
        Pipeline(steps).fit(*data[:2], **named)
    with pytest.raises(ValueError, match="transforms y but not y_target"):
        TransformedTargetRegressor(model, transformer=StandardScaler()).fit(*data[:2], **target)
    assert_allclose(Pipeline(steps[1:]).fit(*data[:2], **named).predict(data.X_test), expected)
    # The remedies.
    X, y, domain = (values[:75] for values in stacked(data))
    scaled = TransformedTargetRegressor(model, transformer=StandardScaler()).fit(X, y, sample_domain=domain)
    assert_allclose(scaled.predict(data.X_test), expected, atol=1e-8)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(X_target=True, y_target=True)
        with pytest.raises(ValueError, match="transform_input"):
            Pipeline(steps).fit(*data[:2], **target)
        pipeline = Pipeline(steps, transform_input=["X_target"]).fit(*data[:2], **target)
    assert_allclose(pipeline.predict(data.X_test), expected, atol=1e-8)


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_default_grids_follow_the_weights_scale(rng, unit):
    source, target, (X, _) = waves(rng, 60), waves(rng, 15), waves(rng, 50)
    weights = rng.uniform(0.5, 1.5, 60)
    weights /= weights.mean()
    for fitted in (
        lambda w: fit_pairs(source, target, jitl.WeightedKernelRidge(), sample_weight=w),
        lambda w: jitl.WeightedKernelRidge().fit(*source, sample_weight=w),
    ):
        assert_allclose(fitted(unit * weights).predict(X), fitted(weights).predict(X), atol=1e-5)


def own_pipeline(last):
    encoder = OneHotEncoder(sparse_output=False)
    return make_pipeline(make_column_transformer((encoder, ["shop"]), remainder="passthrough"), last)


@pytest.mark.parametrize("convert", [pd.DataFrame, polars.from_pandas])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda ridge: own_pipeline(TransformedTargetRegressor(ridge)),
        lambda ridge: TransformedTargetRegressor(own_pipeline(ridge)),
        lambda ridge: GridSearchCV(own_pipeline(ridge), {"ridge__tol": [1e-4]}, cv=2),
        lambda ridge: own_pipeline(GridSearchCV(ridge, {"tol": [1e-4]}, cv=2)),
        lambda ridge: ridge,
    ],
)
def test_a_wrapped_model_gets_its_table_and_its_weights(rng, convert, wrap):
    (X, y), (X_target, _) = (shops(rng, n, list("abc"), [0, 3, 6]) for n in (120, 60))
    y, model = y + X.x**2, jitl.ImportanceWeighted(wrap(Ridge()), weighting="plain", cv=2)
    model.fit(convert(X), y, X_target=convert(X_target.assign(x=X_target.x + 1)))
    expected = own_pipeline(Ridge()).fit(X, y, ridge__sample_weight=model.weights_)
    assert model.weights_.std() > 0.3
    assert_allclose(model.predict(convert(X[["shop", "x"]])), expected.predict(X))


class ByName(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.kind_ = type(X["shop"])
        return self

    def predict(self, X):
        assert type(X["shop"]) is self.kind_ is polars.Series
        return np.array(X["x"]) ** 3 + 3 * (np.array(X["shop"]) == "b")


def test_members_and_learners_get_the_users_table(rng):
    tables = (polars.from_pandas(shops(rng, n, list("ab"), [0, 0])[0]) for n in (60, 15, 99))
    source, target, new = ((X, ByName().fit(X, None).predict(X)) for X in tables)
    assert rmse(fit_pairs(source, target, jitl.TransferRegressor(members=[ByName(), Ridge()])), new) < 0.05
    assert rmse(fit_pairs(source, target, jitl.TwoStageTrAdaBoost(ByName())), new) == 0


def test_a_model_that_picks_columns_never_gets_encoded_ones(rng):
    X, y = shops(rng, 60, list("ab"), [0, 3])
    model = make_pipeline(make_column_transformer((StandardScaler(), [1])), Ridge())
    with pytest.raises(ValueError, match="NaN"):
        jitl.ImportanceWeighted(model).fit(X[["shop", "x"]].assign(x=X.x.mask(X.x > 1)), y)


def test_a_bare_model_takes_no_code_for_a_quantity(rng):
    X, y = shops(rng, 90, [10, 20, 30], [0, 6, 1])
    X = X.astype({"shop": "category"})
    assert rmse(jitl.ImportanceWeighted(Ridge(0.01)).fit(X, y), (X, y)) < 0.15


@pytest.mark.parametrize("convert", [pd.DataFrame, polars.from_pandas])
def test_a_first_gap_reaches_the_users_model_as_the_median(rng, convert):
    X, y = waves(rng, 75)
    X, domain = pd.DataFrame(X, columns=list("abc")), np.repeat([0, -1], [60, 15])
    for model in (
        jitl.ImportanceWeighted(Ridge()),
        jitl.TransferRegressor(members=[Ridge()]),
        jitl.TwoStageTrAdaBoost(Ridge(), n_stages=2),
    ):
        model.fit(convert(X), y, sample_domain=domain)
        with pytest.warns(UserWarning, match="column 'b' has gaps"):
            found = model.predict(convert(X[5:8].assign(b=np.nan)))
        assert_allclose(found, model.predict(convert(X[5:8].assign(b=X.b.median()))))


def test_a_mask_survives_a_transformed_target(data):
    X, y, domain = stacked(data)
    whole, model = np.nan_to_num(10 * y + 50, nan=-1).astype(int), jitl.WeightedKernelRidge(sigma=2, ridge=0.1)
    wrapped = TransformedTargetRegressor(model, transformer=StandardScaler()).fit(X, whole, sample_domain=domain)
    expected = model.fit(X[:75], whole[:75], sample_domain=domain[:75]).predict(X, sample_domain=-2)
    assert_allclose(wrapped.predict(X), expected)


def test_a_transformer_that_works_in_place_is_refused_too(data):
    pipeline = Pipeline([("scale", StandardScaler(copy=False)), ("model", jitl.KLITL(**FIXED))])
    with pytest.raises(ValueError, match="Pipeline transforms X but not X_target"):
        pipeline.fit(*data[:2], model__X_target=data.X_target, model__y_target=data.y_target)


def test_a_bare_model_copes_with_the_targets_gaps_and_with_a_rare_class(rng):
    X, y = shops(rng, 5000, list("ab"), [0, 1])
    target = X[["x"]][:60].mask(X[["x"]][:60] > 1)
    model = jitl.ImportanceWeighted(Ridge(), cv=2).fit(X[["x"]][:60], y[:60], X_target=target)
    assert np.isfinite(model.predict(target)).all()
    rare = np.isin(np.arange(5000), np.setdiff1d(np.arange(5000), sampled_rows(5000, 512))[:10])
    assert not jitl.ImportanceWeighted(LogisticRegression(), cv=2).fit(X, rare).predict(X).any()
