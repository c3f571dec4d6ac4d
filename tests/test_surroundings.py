"""jitl works under the caller's own threads, mesh and routing, and leaves them as they were."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import jax
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from threadpoolctl import threadpool_info, threadpool_limits

import jitl
from jitl.runtime.hardware import computing_in
from jitl.runtime.threads import together
from tests.reference import fit


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_restore_the_blas_threads():
    before, entered, left = blas_threads(), Event(), Event()

    def later():
        with computing_in(np.dtype(float)):
            entered.set()
            left.wait(30)
            return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with computing_in(np.dtype(float)):
            inside = pool.submit(later)
            entered.wait(30)
        left.set()
        assert inside.result() == {1}
        assert blas_threads() == before
        with threadpool_limits(1):
            assert blas_threads() == {1}


def test_workers_have_the_callers_settings():
    with jax.enable_x64(True), jax.default_device(jax.devices()[0]):
        found = together(2, lambda: jax.numpy.ones(1).dtype, lambda: jax.config.jax_default_device)
    assert found == [np.float64, jax.devices()[0]]


def test_the_callers_mesh_changes_nothing(data):
    model = jitl.WeightedKernelRidge(sigma=[1, 2], ridge=0.1)
    expected = fit(model, data).predict(data.X_test)
    with jax.set_mesh(jax.make_mesh((1,), ("x",))):
        assert_allclose(fit(model, data).predict(data.X_test), expected)
        assert not jax.sharding.get_abstract_mesh().empty


def test_wrappers_take_routed_groups(data):
    rows, groups = data[:2], np.arange(60) // 5
    for model in (jitl.ImportanceWeighted(Ridge()), jitl.Encoded(jitl.AdaptiveTransferGP())):
        expected = cross_val_score(model, *rows, cv=GroupKFold(2), groups=groups)
        with sklearn.config_context(enable_metadata_routing=True):
            assert_allclose(cross_val_score(model, *rows, cv=GroupKFold(2), params={"groups": groups}), expected)
    assert get_tags(model).input_tags.allow_nan


def test_a_grids_own_objects_are_left_alone(data):
    step = Ridge()
    jitl.ImportanceWeighted(make_pipeline(Ridge()), param_grid={"ridge": [step], "ridge__alpha": [7, 9]}).fit(*data[:2])
    assert step.alpha == 1


def test_jobs_that_have_not_begun_are_dropped_at_ctrl_c():
    begun, done = Event(), []

    def interrupted():
        begun.wait()
        raise KeyboardInterrupt

    def slow():
        begun.set()
        time.sleep(0.5)
        done.append("slow")

    with pytest.raises(KeyboardInterrupt):
        together(2, interrupted, slow, lambda: done.append("queued"))
    assert done == ["slow"]
