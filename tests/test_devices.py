"""The core, lowered for the devices that are not present."""

from functools import partial

import jax
import numpy as np
import pytest

from jitl import core
from tests.lowering import check_lowering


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
    (core.klitl_alpha, (K, y, y > 0, 1.0)),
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
    """With float64 allowed, which a core function must still not bring into float32 data."""
    flat, tree = jax.tree.flatten(arguments)
    flat = [np.float32(leaf) if isinstance(leaf, float) else leaf for leaf in flat]
    with jax.enable_x64(True):
        check_lowering(jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves)))).trace(*flat))


def name_of(value):
    return getattr(value, "func", value).__name__ if callable(value) else ""


@pytest.mark.usefixtures("explicit_ranks")
@pytest.mark.parametrize(("function", "arguments"), CORE_CALLS, ids=name_of)
def test_core_lowers_for_gpu_and_tpu(function, arguments):
    check_lowers(function, arguments)


def test_no_core_function_is_missing_above():
    public = {name for name in core.__all__ if name.islower()}
    assert public == {name_of(function) for function, _ in CORE_CALLS}
