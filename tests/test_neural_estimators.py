import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import check_estimator

import jitl
from jitl import DIWClassifier, DIWRegressor, MechanismTransfer, Network, OneStepClassifier, OneStepRegressor
from jitl.data.parsing import Needs, parse
from jitl.datasets import make_mechanism
from jitl.neural import recombination
from tests.reference import fit

pytestmark = pytest.mark.slow

SMALL = Network((16,), epochs=200, batch_size=64, learning_rate=0.02, weight_decay=0.01)


def test_diw_beats_unweighted_and_clean_only_training_on_noisy_digits():
    (X, y), rng = load_digits(return_X_y=True), np.random.default_rng(0)
    clean, test, source = np.split(rng.permutation(len(y)), [100, 600])
    wrong = rng.random(len(source)) < 0.4
    noisy = (y[source] + wrong * rng.integers(1, 10, len(source))) % 10
    model = DIWClassifier().fit(X[source], noisy, X_target=X[clean], y_target=y[clean])
    unweighted = DIWClassifier(cv=None).fit(X[np.r_[source, clean]], np.r_[noisy, y[clean]])
    clean_only = DIWClassifier(cv=None).fit(X[clean], y[clean])
    assert model.score(X[test], y[test]) > 0.03 + max(m.score(X[test], y[test]) for m in (unweighted, clean_only))
    assert model.effective_sample_size_ == pytest.approx((~wrong).sum(), rel=0.1)
    assert model.weights_[wrong].mean() < 0.1 * model.weights_[~wrong].mean()


@pytest.mark.parametrize("matching", ["loss", "hidden"])
def test_the_regressor_turns_down_mirrored_rows(matching):
    rng = np.random.default_rng(0)
    X, sign = rng.normal(size=(600, 2)), np.where(np.arange(600) < 120, -1, 1)
    y = 100 + 10 * sign * np.tanh(2 * X[:, 0])
    model = DIWRegressor(SMALL, matching=matching, cv=None).fit(
        X[:400], y[:400], X_target=X[400:440], y_target=y[400:440]
    )
    # Equal weights would give 0.4 of the signal, and so a score of 0.64.
    assert model.score(X[440:], y[440:]) > 0.98
    assert model.weights_[:120].mean() < 0.2 * model.weights_[120:].mean()


def test_a_misleading_source_is_ignored():
    X = np.random.default_rng(0).normal(size=(440, 2))
    model = DIWRegressor(SMALL).fit(X[:400], -X[:400, 0], X_target=X[400:], y_target=X[400:, 0])
    assert model.members_ == [(1, {"borrows": False, "weight_decay": 0.01})]


@pytest.mark.parametrize(("feature", "label", "strays"), [(10, 0, 0), (0, 100, 0), (0, 0, 5)])
def test_a_far_target_or_stray_labels_do_no_harm(feature, label, strays):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.where(np.arange(600) < strays, -9999, X[:, 0])
    X_target, y_target = X[400:] + feature, y[400:] + label
    model = DIWRegressor(SMALL).fit(X[:400], y[:400], X_target=X_target[:40], y_target=y_target[:40])
    assert model.score(X_target[40:], y_target[40:]) > (0.9 if feature else 0.98)
    assert not strays or model.weights_[:strays].max() < 0.05


def test_the_classes_shares_follow_the_target():
    rng = np.random.default_rng(0)
    y = rng.random(1000) < np.repeat([0.1, 0.9], [400, 600])
    X = rng.normal(size=(1000, 2)) + y[:, None]
    model = DIWClassifier(SMALL, cv=None).fit(X[:400], y[:400], X_target=X[400:440], y_target=y[400:440])
    assert model.score(X[440:], y[440:]) > 0.85
    # Always naming the target's common class would score that too.
    best = 1 / (1 + np.exp(1 - X[440:].sum(axis=1)) / 9)
    assert np.corrcoef(model.predict_proba(X[440:])[:, 1], best)[0, 1] > 0.7


def test_mechanism_transfers_ridge_follows_a_curve_in_sorted_rows():
    x = np.linspace(-3, 3, 300)[:, None]
    assert MechanismTransfer(cv=3).fit(x, np.sin(2 * x[:, 0])).score(x, np.sin(2 * x[:, 0])) > 0.999


def test_classes_may_be_text_and_stacked_target_rows_unlabelled(data):
    X, domain = np.r_[data.X_source, data.X_target], np.repeat([0, -1], [60, 15])
    y = np.where(X[:, 0] > 0, "up", "down").tolist()
    stacked = DIWClassifier(SMALL, cv=None).fit(X, [*y[:-2], np.nan, None], sample_domain=domain)
    apart = DIWClassifier(SMALL, cv=None).fit(X[:60], y[:60], X_target=X[60:-2], y_target=pd.Series(y[60:-2]))
    assert_array_equal(stacked.predict_proba(data.X_test), apart.predict_proba(data.X_test))
    assert stacked.score(X, y) > 0.9
    for hidden in (np.ma.masked_equal([0, 9, 1], 9), pd.Series([0, None, 1], dtype="Int64")):
        assert repr(parse(X[:3], hidden, Needs(classes=True), sample_domain=[0, -1, -1]).classes) == "array([0, 1])"
    with pytest.raises(ValueError, match=r"y .* and y_target: some classes are text and some are numbers"):
        DIWClassifier().fit(X[:60], y[:60], X_target=X[60:], y_target=np.arange(15) % 2)


def straight_line(n_inputs, n_outputs, key):
    return lambda params, x: x @ params[0] + params[1], (np.zeros((n_inputs, n_outputs), "f"), np.zeros(n_outputs, "f"))


def test_one_step_with_a_network_follows_the_target():
    rng = np.random.default_rng(0)
    X, X_target = rng.normal(size=(500, 1)), rng.normal(1, 0.4, size=(500, 1))
    network = Network(straight_line, learning_rate=0.03, weight_decay=0)
    model = OneStepRegressor(network=network).fit(X, np.abs(X[:, 0]), X_target=X_target)
    # Unweighted, the best line is flat.
    assert model.score(X_target, np.abs(X_target[:, 0])) > 0.9
    robust = OneStepRegressor(network=network, loss="tukey", standardize=False).fit(X, 100 + X[:, 0])
    assert robust.score(X, 100 + X[:, 0]) > 0.99
    labels = np.abs(X[:, 0]) > 1
    classifier = OneStepClassifier(network=network).fit(X, labels, X_target=X_target)
    assert classifier.score(X_target, X_target[:, 0] > 1) > 0.9


def test_one_step_invents_no_shift_in_many_dimensions():
    X = np.random.default_rng(0).normal(size=(300, 30))
    assert OneStepRegressor(network=SMALL).fit(X[:150], X[:150, 0], X_target=X[150:]).effective_sample_size_ > 145


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (DIWRegressor(Network(learning_rate=1e9, epochs=300), cv=None), FloatingPointError, "lower the learning rate"),
        (DIWRegressor((64, 64)), TypeError, "network must be a jitl.Network"),
        (DIWRegressor(Network(64)), TypeError, "layers must be"),
        (DIWRegressor(matching="gradient"), ValueError, "matching must be"),
        (MechanismTransfer(), ValueError, "from 2 to 1000 sources, but got 1"),
    ],
)
def test_mistakes_are_named(data, model, error, message):
    with pytest.raises(error, match=message):
        fit(model, data)


def test_a_network_has_no_grids(data):
    with pytest.raises(ValueError, match="sigma must be None when a network is given"):
        OneStepRegressor(network=SMALL, sigma=1).fit(*data[:2])
    with pytest.raises(ValueError, match="network must be None in a sweep"):
        jitl.sweep(OneStepRegressor(network=SMALL), *data[:2])


def test_a_missing_extra_is_named(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "equinox", None)
    monkeypatch.delitem(sys.modules, "jitl.neural.networks", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"needs equinox.*\[neural\]"):
        fit(DIWRegressor(Network((7,))), data)


def test_mechanism_transfer_beats_the_target_alone_where_its_assumption_holds():
    ratios = []
    for seed in range(200, 206):
        X, y, domain, X_test, y_test = make_mechanism(n_features=5, seed=seed)
        models = (
            MechanismTransfer().fit(X, y, sample_domain=domain),
            MechanismTransfer().fit(X[domain < 0], y[domain < 0]),
        )
        ratios.append(np.divide(*(np.mean((model.predict(X_test) - y_test) ** 2) for model in models)))
    assert np.exp(np.log(ratios).mean()) < 0.9


def test_a_held_out_row_reaches_no_recombination(x64):
    X, y, domain, *_ = make_mechanism()
    Z, rng = np.c_[X, y], np.random.default_rng(0)
    flows = [None, *recombination.learnt_flows(Z[domain >= 0], domain[domain >= 0], 3, 0, False)]
    novelty, target = recombination.Novelty.of(Z[domain >= 0]), Z[domain < 0]
    changed = target + np.outer(np.arange(8) == 7, [0, 0, 0, rng.normal()])
    sigmas = recombination.widths_of(target[:, :-1])
    first, second = (
        recombination.regressions(flows, novelty, rows, np.arange(7), sigmas, 1024, 0)[0] for rows in (target, changed)
    )
    assert_allclose(first.coefficients, second.coefficients, rtol=1e-9)


def test_a_discrete_label_is_refused():
    X, y, domain, *_ = make_mechanism()
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(b=X[:, 1] > 0)
    with pytest.raises(ValueError, match="continuous label and feature, but y is discrete"):
        MechanismTransfer().fit(table, y.round(), sample_domain=domain)


@pytest.mark.parametrize("model", [DIWClassifier(SMALL), DIWRegressor(SMALL)], ids=lambda model: type(model).__name__)
def test_estimator_checks(model):
    results = check_estimator(model.set_params(network=Network((), epochs=40, learning_rate=0.1, weight_decay=0)))
    assert len(results) > 40


def test_training_leaves_the_flows_bends_alone():
    Z = np.random.default_rng(0).normal(size=(40, 2))
    flows = recombination.learnt_flows(Z, np.arange(40) % 2, 50, 0, False)
    assert_allclose([flow.bend for flow in flows], [0, 0.1, 0.4], rtol=1e-6)
