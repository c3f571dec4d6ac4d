import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from jitl import DITL, KLITL, WeightedKernelRidge
from tests.reference import FIXED, fit, make_data

DATA = make_data()
GOOD = {"X": DATA.X_source, "y": DATA.y_source, "X_target": DATA.X_target, "y_target": DATA.y_target}
STACKED = {
    "X": np.r_[DATA.X_source, DATA.X_target],
    "y": np.r_[DATA.y_source, DATA.y_target],
    "sample_domain": np.repeat([1, -1], [60, 15]),
}


def spoiled(values, value):
    values = values.astype(float)
    values[3] = value
    return values


def frame(X, columns="abc"):
    return pd.DataFrame(X, columns=list(columns))


@pytest.mark.parametrize(
    ("name", "value", "word"),
    [*((name, -np.inf, "infinity") for name in GOOD), ("y", np.nan, "NaN"), ("y_target", np.nan, "NaN")],
)
def test_non_finite_values_are_located(name, value, word):
    with pytest.raises(ValueError, match=rf"^{name} .*contains {word}, first at row 3"):
        DITL().fit(**{**GOOD, name: spoiled(GOOD[name], value)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({**GOOD, "X": np.empty((0, 3))}, r"X \(X_source\).*0 sample"),
        ({**GOOD, "X_target": np.empty((0, 3))}, "X_target.*0 sample"),
        ({**GOOD, "X_target": DATA.X_target[:, 0]}, "X_target.*2D"),
        ({**GOOD, "X_target": DATA.X_target[:, :2]}, "X_target has 2 features"),
        ({**GOOD, "X_target": np.full((15, 3), "a")}, "X_target: column 0.*also 'a'"),
        ({**GOOD, "y": DATA.y_source[1:]}, r"y \(y_source\) has shape \(59,\).*60 rows"),
        ({**GOOD, "y_target": DATA.X_target}, "y_target.*1d"),
        ({**GOOD, "X_target": frame(DATA.X_target, "aab")}, "X_target.*unique column names"),
        ({**GOOD, "y_target": pd.Series(pd.date_range("2020", periods=15))}, "y_target.*dates"),
        ({**GOOD, "X_target": frame(DATA.X_target).assign(b=pd.Timestamp(0))}, r"X_source.*column 1.*must hold dates"),
        ({**GOOD, "y_target": np.ma.masked_greater(DATA.y_target, 0)}, "y_target contains NaN"),
        ({**GOOD, "y_target": None}, "X_target was given without y_target"),
        ({**GOOD, "X_target": None}, "y_target was given without X_target"),
        ({**GOOD, "sample_domain": np.ones(60)}, "not both"),
        ({**GOOD, "sample_weight": spoiled(np.ones(60), -1)}, "sample_weight must not be negative.*row 3"),
        ({**GOOD, "sample_weight": spoiled(np.ones(60), np.nan)}, "sample_weight contains NaN"),
        ({**GOOD, "sample_weight": np.ones(75)}, "sample_weight has shape"),
        ({**GOOD, "groups": np.ones(60)}, "groups has shape.*X_target"),
        (
            {**GOOD, "X": frame(DATA.X_source), "X_target": frame(DATA.X_target, "abd")},
            r"X_target.*lacks \['c'\].*has \['d'\]",
        ),
        ({**STACKED, "sample_domain": np.ones(75)}, "sample_domain marks no target"),
        ({**STACKED, "sample_domain": np.full(75, -0.5)}, "sample_domain must hold integers"),
        ({**STACKED, "y": spoiled(STACKED["y"], np.nan)}, "y contains NaN at source row 3"),
        ({**STACKED, "y": np.r_[DATA.y_source, np.full(15, np.nan)]}, "y is NaN at every target row"),
    ],
)
def test_bad_data_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        WeightedKernelRidge().fit(**arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, bad) for name in (*FIXED, "gamma") for bad in (-1, [1, np.nan], [], "big", [[1, 2], [3]], [[1, 2]])],
        *[(name, 0) for name in ("sigma", "eta", "gamma")],
        *[(name, "other") for name in ("solver", "procedure", "standardize", "average", "dtype", "cv")],
        ("dtype", "float16"),
        *[("cv", bad) for bad in (1, 2.5, [], [([0, 1], [1])], [([0], [15])])],
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        DITL(**{name: value}).fit(**GOOD)


def test_what_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"2,000,000 source.*GiB"):
        DITL(n_centers="exact").fit(
            np.zeros((2_000_000, 3)), np.zeros(2_000_000), X_target=DATA.X_target, y_target=DATA.y_target
        )
    with pytest.raises(ValueError, match="the limit is 10,000,000"):
        DITL(**dict.fromkeys(FIXED, np.arange(1, 100))).fit(**GOOD)


def test_every_form_of_the_data_gives_one_model():
    expected = fit(KLITL(**FIXED), DATA).predict(DATA.X_test)
    # Two sources, and unlabelled target rows between them.
    X, y = np.insert(STACKED["X"], 30, DATA.X_test[:4], axis=0), np.insert(STACKED["y"], 30, [np.nan] * 4)
    stacked = KLITL(**FIXED).fit(X, y, sample_domain=np.repeat([0, -2, 5, -1], [30, 4, 30, 15]))
    assert_array_equal(stacked.predict(DATA.X_test), expected)
    framed = KLITL(**FIXED).fit(
        frame(DATA.X_source), pd.Series(DATA.y_source), X_target=frame(DATA.X_target), y_target=list(DATA.y_target)
    )
    assert_array_equal(framed.predict(frame(DATA.X_test)), expected)
    assert list(framed.feature_names_in_) == ["a", "b", "c"]


def test_prediction_checks_its_input_and_a_failed_fit_loses_nothing():
    with pytest.raises(NotFittedError):
        KLITL().predict(DATA.X_test)
    model = KLITL(**FIXED).fit(**{**GOOD, "X_target": frame(DATA.X_target)})
    expected = model.predict(frame(DATA.X_test))
    for X, message in [
        (frame(DATA.X_test, "bad"), r"X .*lacks \['c'\]"),
        (spoiled(DATA.X_test, np.inf), "X contains infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X)
    with pytest.raises(ValueError, match="y_target"):
        model.fit(**{**GOOD, "y_target": [1]})
    assert_array_equal(model.predict(frame(DATA.X_test)), expected)
    assert model.predict([[1e300, -1e300, 0]]) == pytest.approx(DATA.y_target.mean())
