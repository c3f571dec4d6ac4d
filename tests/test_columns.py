"""Categories, dates, text and gaps, from any frame library, in every estimator."""

import datetime

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from dateutil.tz import gettz
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import jitl
from jitl.data.dates import days_of, zone_of
from jitl.data.parsing import Needs, parse
from tests.reference import fit_pairs, rmse, shops, waves

pytestmark = pytest.mark.slow

LIBRARIES = {
    "polars": polars.from_pandas,
    "pyarrow": pyarrow.table,
    "pandas on Arrow": lambda X: pyarrow.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable": lambda X: X.convert_dtypes(),
    "objects": lambda X: X.astype(object),
}
KERNEL, NETWORK = {"sigma": [3, 6], "ridge": 0.01}, jitl.Network((16,), epochs=150)
ESTIMATORS = [
    jitl.WeightedKernelRidge(),
    jitl.DITL(**KERNEL),
    jitl.KLITL(**KERNEL),
    jitl.Encoded(jitl.FeatureAugmentedRidge()),
    jitl.AdaptiveTransferGP(),
    jitl.TwoStageTrAdaBoost(n_stages=2),
    jitl.DIWRegressor(NETWORK, cv=None),
    jitl.DIWClassifier(NETWORK, cv=None),
    jitl.MechanismTransfer(steps=20, cv=3),
    jitl.ImportanceWeighted(flattening=0.5),
    jitl.OneStepRegressor(),
    jitl.OneStepClassifier(eta=9, ratio_ridge=1),
]


def mixed(rng, n):
    X, y = shops(rng, n, ["a", "b", "c"], [0, 3, 6])
    when = pd.Timestamp("2021-01-01", tz="Europe/Berlin") + pd.to_timedelta(rng.integers(20_000, size=n), "h")
    X = X.assign(when=when, wait=pd.to_timedelta(rng.integers(90, size=n), "min"), open=rng.random(n) < 0.5)
    X = X.assign(day=when.date, size=pd.Categorical(rng.choice(["S", "L"], n)), count=rng.integers(9, size=n))
    for name in ("x", "when", "wait", "size", "day"):
        X[name] = X[name].mask(rng.random(n) < 0.04)
    return X, y


def encoded(source, target, new, needs=Needs()):  # noqa: B008
    data = parse(*source, needs, X_target=target[0], y_target=target[1])
    return data.source.X, data.target.X, data.encoding(data.encoding.table(new, "model"), warns=False)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("seed", range(3))
def test_every_library_gives_the_same_numbers(library, seed):
    rng, convert = np.random.default_rng(seed), LIBRARIES[library]
    source, target, (new, _) = mixed(rng, 120), mixed(rng, 15), mixed(rng, 9)
    expected = encoded(source, target, new)
    for converted in ((source[0], convert(target[0]), convert(new)), (convert(source[0]), convert(target[0]), new)):
        found = encoded((converted[0], source[1]), (converted[1], target[1]), converted[2])
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(3))
def test_library_order_and_spelling_change_no_prediction(seed):
    rng, effects = np.random.default_rng(seed), np.linspace(0, 9, 12)
    source, target, new = (shops(rng, n, range(10, 22), effects) for n in (200, 30, 200))

    def predicted(as_source, as_target, as_new, rows=slice(None)):
        model = fit_pairs((as_source(source[0].iloc[rows]), source[1][rows]), (as_target(target[0]), target[1]))
        return model.predict(as_new(new[0]))

    def coded(X):
        return X.astype({"shop": "category"})

    expected = predicted(coded, coded, coded)
    assert np.std(expected - new[1]) < 0.2
    spellings = [lambda X: X.astype({"shop": str}), lambda X: polars.from_pandas(X.astype({"shop": float}))]
    assert_array_equal(predicted(coded, *spellings), expected)
    assert_array_equal(
        predicted(coded, lambda X: X[["shop", "x"]], lambda X: pyarrow.table(X[["shop", "x"]])), expected
    )
    assert_array_equal(predicted(*[lambda X: X.assign(shop="No. " + (X.shop * 7 % 23).astype(str))] * 3), expected)
    # The labels' own noise is 0.1.
    assert np.std(predicted(lambda X: coded(X)[["shop", "x"]], coded, coded) - expected) < 0.03
    assert np.std(predicted(coded, coded, coded, rng.permutation(200)) - expected) < 0.05


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_every_estimator_learns_from_a_mixed_table(rng, estimator):
    (X, y), (X_new, y_new), model = mixed(rng, 180), mixed(rng, 100), clone(estimator)
    y, y_new = (y > 3, y_new > 3) if is_classifier(model) else (y, y_new)
    model.fit(X, y, sample_domain=np.repeat([0, 1, -1], [60, 60, 60]))
    assert model.score(polars.from_pandas(X_new), y_new) > 0.6


@pytest.mark.parametrize(
    "model",
    # The default tuning of the last two stays close to equal weights on so few rows, whatever the columns.
    [
        jitl.ClassifierRatio(),
        jitl.KLIEP(),
        jitl.ULSIF(),
        jitl.RuLSIF(),
        jitl.LSIF(sigma=1.5),
        jitl.KMM(sigma=2, ridge=1),
    ],
    ids=repr,
)
def test_weights_follow_a_category(rng, model):
    X, X_target = (mixed(rng, n)[0][["shop", "x", "wait"]] for n in (180, 240))
    X_target = X_target.query("shop != 'a'")
    weights = clone(model).fit(X, X_target=X_target).weights_
    assert weights[X.shop == "a"].mean() < 0.5 * weights[X.shop != "a"].mean()


def test_shift_test_sees_levels_weekdays_and_words(rng):
    X, other = mixed(rng, 150)[0], mixed(rng, 300)[0]
    assert jitl.shift_test(X, other[:100]).pvalue > 0.05
    assert jitl.shift_test(X, other[other.shop != "a"]).pvalue < 0.01
    assert jitl.shift_test(X[["when"]], other[["when"]][other.when.dt.day_of_week > 3]).pvalue < 0.01
    assert jitl.shift_test(texts(rng, 150)[0], texts(rng, 150, share=0.9)[0]).pvalue < 0.01


def test_a_targets_own_levels_are_learnt(rng):
    source = shops(rng, 600, [f"old{i}" for i in range(100)], np.zeros(100))
    target, new = (shops(rng, n, list("ABC"), [0, 10, 20]) for n in (45, 200))
    assert rmse(fit_pairs(source, target), new) < 0.35


@pytest.mark.parametrize(("count", "rows"), [(50, 600), (120, 880)])
def test_many_levels_are_learnt_from_the_source(rng, count, rows):
    levels, effects = [f"state{i}" for i in range(count)], rng.normal(0, 5, count)
    source, target, new = (shops(rng, n, levels, effects) for n in (rows, 50, 500))
    assert rmse(fit_pairs(source, target), new) < 0.16


def test_a_thousand_levels_stay_apart_in_few_columns(rng):
    levels = [f"level{i}" for i in range(1000)]
    source, target = (shops(rng, n, levels, rng.normal(size=1000)) for n in (8000, 50))
    _, _, rows = encoded(source, target, pd.DataFrame({"x": 0.0, "shop": np.unique(source[0].shop)}))
    assert rows.shape[1] < 70
    assert len(np.unique(rows, axis=0)) == len(rows)


def test_no_target_label_and_no_rows_own_label_reaches_its_effect(rng):
    (X, y), target = (shops(rng, n, list("abcdefgh"), np.arange(8)) for n in (160, 20))
    before, after = encoded((X, y), target, X), encoded((X, y), (target[0], -target[1]), X)
    assert all(map(np.array_equal, before, after, strict=True))
    # With one row a level, a row's own label would be all that its effect holds.
    X["shop"] = np.r_[X.shop[:120], [f"once{i}" for i in range(40)]]
    own, _, as_new = encoded((X, y), target, X)
    assert not own[120:, -1].any()
    assert np.corrcoef(as_new[120:, -1], y[120:] - X.x[120:])[0, 1] > 0.9


@pytest.mark.parametrize("counts", [(130, 130, 130), (330, 57, 3)])
def test_case_that_matters_is_kept(rng, counts):
    shop = np.repeat(["AA", "Aa", "aa"], counts)
    source = pd.DataFrame({"x": 0.0, "shop": shop}), np.repeat([0, 10, 20], counts) + rng.normal(0, 0.1, len(shop))
    *_, rows = encoded(source, shops(rng, 9, ["AA"], [0]), pd.DataFrame({"x": 0, "shop": ["AA", "Aa", "aa"]}))
    assert len(np.unique(rows, axis=0)) == 3


def test_rare_spellings_are_apart_only_if_their_labels_are(rng):
    X, y = shops(rng, 300, ["Yes", "No"], [0, 3])
    strays, new = np.flatnonzero(X.shop == "Yes")[:3], pd.DataFrame({"x": 0, "shop": ["Yes", "yes", " YES ", "No"]})
    X.loc[strays, "shop"] = "yes"
    target = shops(rng, 20, ["YES", "no"], [0, 3])
    assert len(np.unique(encoded((X, y), target, new)[2], axis=0)) == 2
    y[strays] += 20
    assert len(np.unique(encoded((X, y), target, new)[2], axis=0)) == 4


def test_what_a_fit_never_saw_is_named(rng):
    model = jitl.WeightedKernelRidge(**KERNEL).fit(*shops(rng, 40, list("ab"), [0, 1]))
    for row, message in (
        ({"x": 0, "shop": "z"}, "column 'shop' has 1 value.*never seen, such as 'z'"),
        ({"x": None, "shop": "a"}, "column 'x' has gaps"),
        ({"x": -9999, "shop": "a"}, "column 'x' has a value far outside"),
    ):
        with pytest.warns(UserWarning, match=message) as caught:
            assert np.isfinite(model.predict(pd.DataFrame([row])))
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ValueError, match=r"column 'x'.*must hold numbers.*'n/a'"):
        model.predict(pd.DataFrame({"x": ["1", "n/a"], "shop": "a"}))


def texts(rng, n, share=0.3, effect=2.0):
    words, (X, y), luxury = (
        [f"{a}{b}x" for a in "abcdefghijkl" for b in "abcdefghijkl"],
        waves(rng, n),
        rng.random(n) < share,
    )
    notes = [" ".join([*rng.choice(words, 5), "Luxury!" * mark]) for mark in luxury.tolist()]
    return pd.DataFrame(X).assign(notes=notes), y + effect * luxury


def test_free_text_helps_if_it_can(rng):
    source, target, new = (texts(rng, n) for n in (400, 40, 300))
    assert rmse(fit_pairs(source, target), new) < 0.18


def test_idle_text_and_ids_change_nothing(rng):
    source, target = (
        (X.assign(id=[f"{rng.random():.9f}z" for _ in y]), y) for X, y in (texts(rng, n, effect=0) for n in (400, 40))
    )
    with pytest.warns(UserWarning, match=r"\['notes', 'id'\] are not used"):
        found = encoded(source, target, target[0][[0, 1, 2]])
    assert_array_equal(found[2], target[0][[0, 1, 2]])


def test_a_date_gives_seasons_weekdays_and_hours(rng):
    def rows(n):
        when = pd.Timestamp("2021") + pd.to_timedelta(rng.integers(1095 * 24, size=n), "h")
        y = (
            5 * np.sin(2 * np.pi * when.day_of_year / 365)
            + 2 * (when.day_of_week >= 5)
            + np.cos(when.hour / 12 * np.pi)
        )
        return pd.DataFrame({"when": when, "x": rng.normal(size=n)}), np.array(y) + rng.normal(0, 0.2, n)

    assert rmse(fit_pairs(rows(600), rows(40)), rows(300)) < 0.35


def test_a_dates_unit_zone_and_form_do_not_matter(rng):
    (X, y), (X_target, y_target) = ((X[["when", "wait"]], y) for X, y in (mixed(rng, 100), mixed(rng, 20)))
    expected = encoded((X, y), (X_target, y_target), X)
    for when in (
        X.when.dt.tz_convert("Asia/Tokyo").dt.as_unit("s"),
        X.when.dt.tz_localize(None).dt.as_unit("ns"),
        X.when.map(pd.Timestamp.isoformat, na_action="ignore"),
    ):
        other = X.assign(when=when, wait=X.wait.dt.as_unit("ms"))
        assert all(map(np.array_equal, encoded((other, y), (X_target, y_target), other), expected, strict=True))


@pytest.mark.parametrize(
    ("dates", "cycles"),
    [
        (pd.date_range("2020", periods=60, freq="MS"), ("season",)),
        (pd.period_range("2020", periods=60, freq="Q"), ("season",)),
        (pd.date_range("1960", periods=60, freq="YS").date, ()),
        (pd.date_range("2020", periods=60, tz="UTC").tz_convert("Europe/Berlin"), ("weekday",)),
        (pd.date_range("2020", periods=60, freq="2h"), ("hour",)),
        ([datetime.time(hour % 24) for hour in range(60)], ()),
    ],
)
def test_only_cycles_that_come_round_are_used(dates, cycles):
    assert parse(pd.DataFrame({"when": dates}), np.arange(60)).encoding.calendars[0].cycles == cycles


def test_weights_for_a_later_period_use_its_cycles(rng):
    days = pd.date_range("2020", periods=400, freq="D")
    X, later = pd.DataFrame({"day": days[:200]}), pd.DataFrame({"day": days[200:][days[200:].day_of_week >= 3]})
    with pytest.warns(UserWarning, match=r"dates in \['day'\] lie outside"):
        weights = jitl.ClassifierRatio().fit(X, X_target=later).weights_
    assert weights[days[:200].day_of_week < 3].mean() < 0.05


def test_columns_that_one_domain_lacks(rng):
    (Xs, ys), (Xt, yt), (Xn, yn) = (
        (pd.DataFrame(X, columns=list("abc")), y) for X, y in (waves(rng, n) for n in (400, 40, 200))
    )
    Xs = Xs[["a", "b"]].assign(old=Xs.a + rng.normal(0, 0.1, 400))
    with (
        pytest.warns(UserWarning, match=r"target has the column\(s\) \['c'\]"),
        pytest.warns(UserWarning, match=r"source has the column\(s\) \['old'\]"),
    ):
        model = fit_pairs((Xs, ys), (Xt, yt))
        stacked = jitl.TransferRegressor().fit(
            pd.concat([Xs, Xt])[[*"abc", "old"]], np.r_[ys, yt], sample_domain=np.repeat([0, -1], [400, 40])
        )
    assert rmse(model, (Xn, yn)) < 0.15
    assert list(model.feature_names_in_) == list("abc")
    for predictions in (model.predict(Xn.assign(old=1)), model.predict(Xn.to_numpy()), stacked.predict(Xn)):
        assert_allclose(predictions, model.predict(Xn))


def test_a_seldom_measured_column_is_learnt(rng):
    def rows(n, share):
        (X, y), z, measured = waves(rng, n), rng.normal(50, 10, n), rng.random(n) < share
        return np.c_[X, np.where(measured, z, np.nan)], y + measured * (z - 50) / 4

    source, target, new = rows(800, 0.11), rows(40, 0), rows(200, 1)
    assert rmse(fit_pairs(source, target), new) < 0.15
    assert rmse(fit_pairs(source, target, jitl.WeightedKernelRidge(source_strength=1)), new) < 1


@pytest.mark.parametrize("constant", [7.3, 123456789.0])
def test_a_constant_that_went_through_float32_is_constant(rng, constant):
    A, B = (np.c_[rng.normal(size=(200, 2)), np.full(200, value)] for value in (float(np.float32(constant)), constant))
    assert jitl.shift_test(A, B).pvalue == jitl.shift_test(A[:, :2], B[:, :2]).pvalue
    assert jitl.ClassifierRatio().fit(A, X_target=B).weights_.std() < 0.3
    # Small changes beside a large offset are real.
    assert jitl.shift_test(1e9 + A[:, :1], 1e9 + 1 + B[:, :1]).pvalue < 0.01
    assert jitl.shift_test(1e9 + A[:, :1].round(), 1e9 + 1 + B[:, :1].round()).pvalue < 0.01


def test_the_record_holds_one_outputs_rows(rng):
    X, Y, domain = rng.normal(size=(9, 2)), rng.normal(size=(9, 2)), np.repeat([3, -1, 0], 3)
    Y[3], Y[4, 0], Y[0, 1] = np.nan, np.nan, np.nan
    data = parse(X, Y, Needs(output=1), sample_domain=domain, sample_weight=np.arange(9), groups=list("abcdefghi"))
    assert_array_equal(data.source.ids, [3, 3, 0, 0, 0])
    assert_array_equal(data.target.y, Y[4:6, 1])
    assert_array_equal(data.unlabelled.X, X[3:4])
    assert (list(data.target.weights), list(data.target.groups)) == ([4, 5], ["e", "f"])


def test_text_that_is_nearly_dates_or_amounts_is_named():
    days, y = pd.date_range("2024", periods=30).repeat(2), np.arange(60)
    with pytest.raises(ValueError, match="'when' holds mostly dates, but also 'unknown'"):
        parse(pd.DataFrame({"when": ["unknown", *days[1:].astype(str)]}), y)
    for form in ("%d %b %Y", "%d/%m/%Y", "%d:30", "%d%%"):
        with pytest.warns(UserWarning, match="'when' is read as categories"):
            parse(pd.DataFrame({"when": days.strftime(form)}), y)
    assert parse(pd.DataFrame({"when": ["2024-03", "2024-11"] * 30}), y).encoding.kinds == ("date",)


def test_every_date_is_read_on_one_clock():
    nine = ["2024-06-01 09:00", "2024-06-01T09:00+09:00", "2024-05-31T19:00:00.000-05:00", "2024-06-01 00:00:00 UTC"]
    assert_allclose(days_of(pd.Series([*nine, "2024-06-01"]), "Asia/Tokyo") % 1 * 24, [9, 9, 9, 9, 0], atol=1e-6)
    assert_allclose(days_of(pd.Series(nine), None) % 1 * 24, [9, 9, 19, 0], atol=1e-6)
    assert zone_of(pd.Series([datetime.datetime(2024, 1, 1, tzinfo=gettz("Asia/Tokyo"))], dtype=object)) == "Asia/Tokyo"
