"""Every estimator under an accelerator's policy: run on whatever device is present, and lowered for the others."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jitl
from jitl import DITL, KLITL, WeightedKernelRidge
from jitl.runtime import hardware
from tests import reference
from tests.fits import (
    FITS,
    KERNELS,
    NEURAL,
    PRECONDITIONED,
    RATIOS,
    STREAMED,
    answers,
    fitted,
    precondition_few_rows,
    stream_few_rows,
)
from tests.reference import fit, make_data, refitted_scores, split_scores

pytestmark = pytest.mark.slow


@pytest.fixture
def accelerator(monkeypatch):
    """Lays work out as on a GPU or TPU, whatever device is present."""
    return lambda: monkeypatch.setattr(hardware, "is_cpu", lambda _: False)


def test_the_vectorised_search_is_right(accelerator, data):
    accelerator()
    common = {"sigma": 1.5, "ridge": [0.05, 0.5], "source_strength": [0.2, 1], "standardize": False, "dtype": "float32"}
    ditl, klitl = fit(DITL(**common, eta=1.5), data), fit(KLITL(**common, eta=1.5), data)
    for params, scores in zip(ditl.cv_results_["params"], split_scores(ditl.cv_results_), strict=True):
        expected = refitted_scores(
            lambda d, X, p=params: reference.ridge_predictions(d, reference.ditl_weights(d, **p), X, **p), data
        )
        assert_allclose(scores, expected, rtol=0.01)
    assert reference.klitl_bound(data, klitl.alpha_, **klitl.best_params_) < 3e-3
    for problem in (data, make_data(n_target=300)):
        results = fit(WeightedKernelRidge(**common), problem).cv_results_
        for params, scores in zip(results["params"], split_scores(results), strict=True):
            expected = refitted_scores(
                lambda d, X, p=params: reference.ridge_predictions(d, np.ones(60), X, **p), problem
            )
            assert_allclose(scores, expected, rtol=0.01)

    for exact in (ditl, fit(WeightedKernelRidge(**common), data)):
        low_rank = fit(clone(exact).set_params(n_centers=60), data)
        assert_allclose(split_scores(low_rank.cv_results_), split_scores(exact.cv_results_), rtol=0.01)


def id_of(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(("model", "form"), FITS + STREAMED + PRECONDITIONED + NEURAL, ids=id_of)
def test_an_accelerators_policy_gives_the_same_results(accelerator, monkeypatch, model, form):
    if (model, form) in STREAMED:
        stream_few_rows(monkeypatch.setattr)
    if (model, form) in PRECONDITIONED:
        precondition_few_rows(monkeypatch.setattr)
    expected = answers(fitted(model, form))
    accelerator()
    for name, values in answers(fitted(model, form)).items():
        assert_allclose(values, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("model", "form", "most"),
    [
        (jitl.TransferRegressor(), "labelled", 10),
        (jitl.TransferRegressor(), "sources", 10),
        (DITL(), "labelled", 6),
        (KLITL(), "labelled", 6),
        (DITL(**KERNELS, eta=np.linspace(1, 2, 5), source_strength=np.linspace(0, 1, 120)), "labelled", 6),
        (DITL(n_centers=20, sigma=[1, 2, 4], ridge=[0.01, 0.1, 1], eta=2), "labelled", 6),
        *[(*case, 6) for case in PRECONDITIONED],
        *[(ratio(n_centers=8), "labelled", 6) for ratio in RATIOS],
        (jitl.ULSIF(n_centers=8, ridge=np.geomspace(0.01, 1, 400)), "labelled", 6),
        *[(ratio(n_centers=4), "large target", 6) for ratio in RATIOS],
    ],
    ids=id_of,
)
def test_a_fit_seldom_waits_for_an_accelerator(accelerator, monkeypatch, model, form, most):
    """Any read of a device's array counts as a wait, and one `device_get` of many as one."""
    accelerator()
    if streams := form == "large target":
        stream_few_rows(monkeypatch.setattr)
    if (model, form) in PRECONDITIONED:
        precondition_few_rows(monkeypatch.setattr)
    waits, fetching, device_get, array = [], [], jax.device_get, type(jax.numpy.zeros(1))

    def counted(read):
        def counting(*arguments, **options):
            waits.extend([] if fetching else [read])
            fetching.append(read)
            try:
                return read(*arguments, **options)
            finally:
                fetching.pop()

        return counting

    monkeypatch.setattr(jax, "device_get", counted(device_get))
    # NumPy reads a CPU's array through its buffer.
    for name in ("__array__", "__buffer__", "block_until_ready"):
        monkeypatch.setattr(array, name, counted(getattr(array, name)))
    monkeypatch.setattr(array, "_value", property(counted(array._value.fget)))
    assert float(jax.numpy.ones(2).sum()) == len(waits) + 1 == 2
    assert np.asarray(jax.numpy.ones(2)).sum() == len(waits)
    waits.clear()
    model = fitted(model, form)
    assert 0 < len(waits) <= most
    assert not streams or model.path_ == "low-rank"


@pytest.mark.timeout(600)
def test_every_program_of_every_fit_lowers_for_gpu_and_tpu():
    done = subprocess.run([sys.executable, "-m", "tests.lowering"], capture_output=True, text=True)
    assert not done.returncode, done.stderr[-3000:]
    families = {"ditl_alphas", "density_alphas", "low_rank_duals", "evaluate_settings", "newton_terms", "learn_kernel"}
    assert families | {"average_corrections", "recombined", "_leaves", "_statistics", "preconditioned_lanes"} < set(
        done.stdout.split()
    )
