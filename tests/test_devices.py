"""The accelerator code paths: run on whatever device is present, and lowered for the others."""

import inspect
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from jitl import DITL, KLIEP, KLITL, LSIF, ULSIF, ClassifierRatio, OneStepRegressor, WeightedKernelRidge, core
from jitl.runtime import batching, streaming
from jitl.runtime.hardware import Hardware
from jitl.weighting import low_rank_programs, ridge_programs, weight_programs
from tests import reference
from tests.reference import fit, make_data, refitted_scores, split_scores


def ones(*shape):
    return np.ones(shape, np.float32)


X, K, y, INDICES = ones(12, 3), ones(12, 12), ones(12), np.zeros((2, 3), np.int32)
DATA, SETTING = core.TransferData(X, y, X, y, X), core.Hyperparameters(1.0, 1.0, 1.0)
PROBLEMS = (
    core.NonNegativeRidge(K[:5], y[:5], 1.0),
    core.MixtureLikelihood(K[:5], y[:5]),
    core.BoxQuadratic(K, y, 1.0, 2.0, 0.5, 1.5),
)
CORE_CALLS = [
    *[
        (kernel, (X, X))
        for kernel in (core.gaussian_kernel, core.matern_kernel, core.linear_kernel, core.squared_distances)
    ],
    (core.ridge_dual, (K, y, y, 1.0)),
    (core.ridge_evidence, (K, y, y, 1.0)),
    (core.ridge_predict, (K, K, y)),
    (core.condition_on_source, (K, X, y[:8], 1.0)),
    (core.held_out_residuals, (K, X, y, 1.0, INDICES)),
    (core.ridge_predictions, (K, K[:2], (ones(2, 8), ones(2, 4)), y[:2], ones(2, 3), INDICES)),
    (core.joint_points, (X, y, 1.0)),
    (core.weight_function, (X, X, y, 1.0)),
    (core.ditl_problem, (K, K, y, y, 1.0, 1.0, 1.0)),
    (core.klitl_problem, (K, y, 1.0)),
    (core.ditl_objective, (y, K, y, 1.0)),
    (core.klitl_objective, (y, X, X, 1.0)),
    *[(partial(core.solve, solver=solver), (problem,)) for solver in core.SOLVERS[1:] for problem in PROBLEMS],
    *[(partial(core.transfer, method=method), (DATA, SETTING)) for method in ("ditl", "klitl")],
    (core.regress_on_source, (K, y, y[:8], 1.0)),
    (core.conditional_deviance, (core.TransferProcess(1.0, 0.5, 1.0, 1.0), K, y, (y[:8], y[:4]))),
    (core.nystrom_whitening, (K, y)),
    (core.nystrom_features, (K, K)),
    (core.nystrom_dual, (K, X, K, 1.0)),
    (core.learn_kernel, (ones(2, 12, 3), K[:2], y)),
    (core.average_processes, (ones(3, 12, 12), core.Priors(X, y, K, K), y, y, INDICES)),
    (core.agreeing_fit, (K, y, y[:8], y[:4])),
    (core.kliep, (K, y, y, 1.0)),
    (core.lsif, (K, y, 1.0)),
    (core.ulsif, (K, y, 1.0)),
    (core.rulsif_leave_one_out, (K, K, K, y, 0.1, 1.0, (12, 12))),
    (core.kmm, (K, y, 1.0, 10.0, 0.1)),
    (core.low_rank_kmm, (X, y[:3], 1.0, 10.0)),
    (core.unbounded_kmm, (K, K, y, y, 1.0)),
    *[(partial(core.linear_model, loss=loss), (K, X, y, 1.0)) for loss in ("tukey", "hinge", "softmax")],
    (core.one_step_weights, (K, y, y, y, 1.0)),
    (core.one_step, (K, X, K, y, y, 1.0, 1.0)),
    (core.information_criterion, (X, y, y, y)),
    (core.squared_mmd, (K, K > 0)),
    (core.transfer_batch, (jax.tree.map(lambda leaf: np.stack([leaf] * 3), DATA), SETTING)),
]


def check_lowers(function, arguments):
    flat, tree = jax.tree.flatten(arguments)
    program = jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves))))
    for platform in ("cuda", "tpu"):
        text = jax.export.export(program, platforms=[platform])(*flat).mlir_module()
        operations = [line.split(" loc(")[0] for line in text.splitlines() if "stablehlo." in line]
        assert operations
        assert not [line for line in operations if "f64>" in line or "callback" in line]
        assert not [line for line in operations if "dot_general" in line and "HIGHEST" not in line]


def name_of(value):
    return getattr(value, "func", value).__name__ if callable(value) else ""


@pytest.mark.parametrize(("function", "arguments"), CORE_CALLS, ids=name_of)
def test_core_lowers_for_gpu_and_tpu(function, arguments):
    check_lowers(function, arguments)


def test_no_core_function_is_missing_above():
    public = {name for name in core.__all__ if name.islower()}
    assert public == {name_of(function) for function, _ in CORE_CALLS}


def test_the_vectorised_search_is_right_and_lowers(monkeypatch, data):
    monkeypatch.setattr(Hardware, "is_cpu", False)
    calls, compiled_round = {}, batching.compiled_round

    def record(program, run_round, *arrays):
        calls[program] = run_round.__wrapped__, arrays
        return run_round(*arrays)

    monkeypatch.setattr(batching, "compiled_round", lambda *key: partial(record, key[0], compiled_round(*key)))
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

    programs = {
        streaming.expansions,
        streaming.basis_sums,
        streaming.feature_moments,
    } | {
        function
        for module in (low_rank_programs, ridge_programs, weight_programs)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
        and not name.startswith("_")
        and "live" in inspect.signature(function).parameters
    }
    assert set(calls) == programs
    for function, arguments in calls.values():
        check_lowers(function, arguments)


@pytest.mark.parametrize("method", [KLIEP, LSIF, ULSIF, ClassifierRatio, OneStepRegressor])
def test_the_vectorised_shift_search_agrees(monkeypatch, data, method):
    def scores():
        model = method(sigma=[1, 3], n_centers=8).fit(data.X_source, data.y_source, X_target=data.X_target)
        return model.cv_results_["mean_test_score"]

    expected = scores()
    monkeypatch.setattr(Hardware, "is_cpu", False)
    assert_allclose(scores(), expected, rtol=1e-4)
