"""A small fit along every path of every estimator."""

import numpy as np
from sklearn.base import clone, is_classifier

import jitl
from jitl import DITL, KLITL, WeightedKernelRidge
from jitl.data import centres
from jitl.shift import kmm
from jitl.weighting import preconditioned, screening
from tests.reference import make_data


def fitted(model, form="labelled"):
    data = make_data(n_target=300 if form == "large target" else 15)
    X, y = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target]
    # A skewed label gives the blend its log view.
    y = y > 0 if is_classifier(model) else np.exp(y) if form == "sources" else y
    domain = np.repeat([0, form == "sources", -1], [30, 30, len(data.y_target)])
    return clone(model).fit(X, y, sample_domain=domain)


def answers(model):
    X, method = make_data().X_test[:20], "predict_proba" if is_classifier(model) else "predict"
    found = {name: getattr(model, name) for name in ("weights_",) if hasattr(model, name)}
    found |= {"predictions": getattr(model, method)(X)} if hasattr(model, method) else {}
    return found | ({"scores": model.cv_results_["mean_test_score"]} if hasattr(model, "cv_results_") else {})


NETWORK, KERNELS = jitl.Network((8,), epochs=10), {"sigma": [1, 3], "ridge": [0.01, 0.1]}
RATIOS = [jitl.KLIEP, jitl.LSIF, jitl.ULSIF, jitl.RuLSIF, jitl.ClassifierRatio, jitl.KMM]
FITS = [
    (jitl.TransferRegressor(), "sources"),
    (jitl.TransferRegressor(n_centers=20), "labelled"),
    (DITL(), "labelled"),
    (KLITL(), "labelled"),
    (DITL(**KERNELS, eta=[1, 2], procedure="paper"), "labelled"),
    (KLITL(**KERNELS, eta=[1, 2], procedure="paper"), "labelled"),
    (DITL(**KERNELS, eta=2, n_centers=20), "labelled"),
    (WeightedKernelRidge(**KERNELS, n_centers=20), "labelled"),
    (WeightedKernelRidge(**KERNELS), "large target"),
    (jitl.FeatureAugmentedRidge(**KERNELS), "labelled"),
    (jitl.AdaptiveTransferGP(), "labelled"),
    (jitl.TwoStageTrAdaBoost(n_stages=2), "labelled"),
    *[(ratio(sigma=[1, 3], n_centers=8), "labelled") for ratio in RATIOS],
    (jitl.ImportanceWeighted(WeightedKernelRidge(**KERNELS), ratio=jitl.ULSIF(n_centers=8)), "labelled"),
    (jitl.OneStepRegressor(sigma=[1, 3], n_centers=8), "labelled"),
    (jitl.OneStepClassifier(sigma=[1, 3], n_centers=8), "labelled"),
]
STREAMED = [(ratio(sigma=[1, 3], n_centers=4), "large target") for ratio in RATIOS]
# This one's mean weight needs the second solve.
STREAMED += [(jitl.KMM(sigma=1, ridge=0.01, bound=2, slack=0, n_centers=4), "large target")]
PRECONDITIONED = [(DITL(), "labelled"), (KLITL(n_centers=60), "labelled")]
NEURAL = [
    (jitl.OneStepRegressor(network=NETWORK), "labelled"),
    (jitl.DIWRegressor(NETWORK, cv=None), "labelled"),
    (jitl.DIWClassifier(NETWORK, cv=None, matching="hidden"), "labelled"),
    (jitl.MechanismTransfer(steps=5, cv=2), "sources"),
]


def stream_few_rows(setattr):
    setattr(centres, "_FEWEST_SAMPLED", 50)
    setattr(kmm, "MOST_EXACT_ROWS", 50)
    setattr(kmm, "_FEWEST_FINAL_CENTRES", 20)


def precondition_few_rows(setattr):
    setattr(preconditioned, "_FEWEST_PRODUCTS", 0)
    setattr(preconditioned, "_LEAST_STEPS", -1000)
    setattr(screening, "_SKETCH_ROWS", (40, 15))
