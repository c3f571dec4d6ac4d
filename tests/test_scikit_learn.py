import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jitl import (
    DITL,
    KLITL,
    LSIF,
    AdaptiveTransferGP,
    FeatureAugmentedRidge,
    TransferRegressor,
    TwoStageTrAdaBoost,
    WeightedKernelRidge,
)
from tests.reference import FIXED, fit

pytestmark = pytest.mark.slow


@parametrize_with_checks(
    [
        WeightedKernelRidge(),
        DITL(),
        KLITL(),
        TransferRegressor(),
        FeatureAugmentedRidge(),
        AdaptiveTransferGP(),
        TwoStageTrAdaBoost(),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_passes_the_domains_on(data, routing):
    X, y, domain = (
        np.r_[data.X_source, data.X_target],
        np.r_[data.y_source, data.y_target],
        np.repeat([0, -1], [60, 15]),
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), KLITL(**FIXED))
        pipeline.fit(X, y, **{"sample_domain" if routing else "klitl__sample_domain": domain})
        assert_allclose(pipeline.predict(data.X_test), fit(KLITL(**FIXED), data).predict(data.X_test), atol=1e-8)


def test_pickle_and_clone(data):
    model = fit(KLITL(**FIXED), data)
    for copy in (pickle.loads(pickle.dumps(model)), fit(clone(model), data)):
        assert_array_equal(copy.predict(data.X_test), model.predict(data.X_test))
        assert copy.cv_results_["mean_test_score"] == model.cv_results_["mean_test_score"]
    assert not hasattr(clone(model), "cv_results_")


def test_a_refit_forgets_the_old_scores(data):
    model = fit(KLITL(**FIXED), data)
    assert model.cv_results_["params"] == [FIXED]
    assert fit(model.set_params(ridge=2), data).cv_results_["params"] == [{**FIXED, "ridge": 2}]


def test_a_ratio_estimator_with_scores_still_to_come_pickles(data):
    model = LSIF(sigma=1, ridge=0.1).fit(data.X_source, X_target=data.X_target)
    assert pickle.loads(pickle.dumps(model)).cv_results_["mean_test_score"] == model.cv_results_["mean_test_score"]
