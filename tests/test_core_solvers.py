import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jitl import core
from tests import reference
from tests.reference import FIXED, make_data

pytestmark = pytest.mark.usefixtures("x64", "explicit_ranks")
every_solver = pytest.mark.parametrize("solver", ["newton", "projected_gradient", "jaxopt"])
both_shapes = pytest.mark.parametrize("shape", [(60, 15), (8, 20)], ids=["wide", "tall"])


def mixture(data, eta):
    Z_source, Z_target = reference.joint(data, 1.0)
    means = reference.kernel(Z_source, Z_source, eta).mean(axis=0)
    return core.klitl_problem(core.squared_distances(Z_target, Z_source), means, eta)[0], means


@every_solver
@both_shapes
def test_nonnegative_ridge_matches_nnls(solver, shape):
    for seed in range(3):
        data = make_data(*shape, seed)
        A, gammas = reference.ditl_matrix(data, **FIXED), np.array([1e-3, 0.1, 100])
        solved = jax.vmap(lambda gamma, A=A, y=data.y_target: core.solve(core.NonNegativeRidge(A, y, gamma), solver))(
            gammas
        )
        assert (solved.status == core.Status.CONVERGED).all()
        for alpha, gamma in zip(solved.solution, gammas, strict=True):
            expected = reference.nonnegative_ridge(A, data.y_target, gamma)
            assert_allclose(alpha, expected, atol=(1e-10 if solver == "newton" else 1e-6) * expected.max())


@every_solver
@both_shapes
def test_mixture_reaches_the_optimum(solver, shape):
    for seed, eta in enumerate([0.5, 1.0, 4.0]):
        data = make_data(*shape, seed)
        problem, means = mixture(data, eta)
        solved = core.solve(problem, solver)
        alpha = np.asarray(solved.solution) / means
        assert solved.status == core.Status.CONVERGED
        assert alpha.min() >= 0
        assert_allclose(means @ alpha, 1)
        assert reference.klitl_bound(data, alpha, eta=eta, label_scale=1) < 1e-6
        Z_source, Z_target = reference.joint(data, 1.0)
        best = reference.klitl_optimum(data, eta=eta, label_scale=1)
        assert core.klitl_objective(alpha, Z_target, Z_source, eta) > best - 1e-6


@every_solver
def test_an_early_stop_and_bad_data_are_reported(solver, data):
    A = reference.ditl_matrix(data, **FIXED)
    early = core.solve(core.NonNegativeRidge(A, data.y_target, 1e-6), solver, max_steps=1)
    assert early.status == core.Status.NOT_CONVERGED
    broken = core.solve(core.NonNegativeRidge(A * np.nan, data.y_target, 1e-6), solver, max_steps=1)
    assert broken.status == core.Status.NOT_FINITE


@every_solver
def test_float32_stays_float32_and_converges(solver, data):
    quadratic = core.NonNegativeRidge(reference.ditl_matrix(data, **FIXED), data.y_target, np.array(0.5))
    for problem in (quadratic, mixture(data, 1.0)[0]):
        solved = core.solve(jax.tree.map(lambda leaf: leaf.astype(np.float32), problem), solver)
        assert (solved.solution.dtype, solved.status) == (np.float32, core.Status.CONVERGED)
        assert_allclose(problem.objective(solved.solution), problem.objective(core.solve(problem).solution), atol=3e-3)


def test_klitl_copes_with_domains_whose_kernel_underflows(data):
    far = data._replace(X_target=data.X_target + 100)
    problem, means = mixture(far, 1.0)
    solved = core.solve(problem)
    assert solved.status == core.Status.CONVERGED
    assert -2e4 < core.klitl_objective(solved.solution / means, *reference.joint(far, 1.0)[::-1], 1.0) < -1e4


def test_objectives_and_their_gradients(data):
    alpha, A = np.random.default_rng(0).random(60), reference.ditl_matrix(data, **FIXED)
    value, gradient = jax.value_and_grad(core.ditl_objective)(alpha, A, data.y_target, 0.3)
    assert_allclose(value, ((data.y_target - A @ alpha) ** 2).sum() + 0.3 * alpha @ alpha)
    assert_allclose(gradient, 2 * A.T @ (A @ alpha - data.y_target) + 0.6 * alpha)

    alpha[::2] = 0
    Z_source, Z_target = (core.joint_points(X, y, 2.0) for X, y in (data[:2], data[2:4]))
    T, _ = reference.klitl_matrices(data, 1.1, 2.0)
    assert_allclose(core.weight_function(Z_target, Z_source, alpha, 1.1), T @ alpha)
    value, gradient = jax.value_and_grad(core.klitl_objective)(alpha, Z_target, Z_source, 1.1)
    assert_allclose(value, np.log(T @ alpha).mean())
    assert_allclose(gradient, (T / (T @ alpha)[:, None]).mean(axis=0))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_batch_equals_its_problems_solved_plainly(batch_size):
    problems, etas = [make_data(seed=seed) for seed in range(3)], np.array([0.8, 1.2, 2.0])
    batch = core.TransferData(*(np.stack(arrays) for arrays in list(zip(*problems, strict=True))[:5]))
    setting = core.Hyperparameters(**{**FIXED, "eta": etas}, gamma=0.1)
    ditl, klitl = (core.transfer_batch(batch, setting, method, batch_size=batch_size) for method in ("ditl", "klitl"))
    assert not (ditl.status.any() or klitl.status.any())
    for index, data in enumerate(problems):
        params = {**FIXED, "eta": etas[index], "gamma": 0.1}
        assert_allclose(ditl.weights[index], reference.ditl_weights(data, **params), atol=1e-8)
        assert reference.klitl_bound(data, np.asarray(klitl.alpha[index]), **params) < 1e-6
        for result in (ditl, klitl):
            expected = reference.ridge_predictions(data, result.weights[index], data.X_test, **params)
            assert_allclose(result.prediction[index], expected, atol=1e-8)


def test_importing_changes_no_setting_and_leaves_jaxopt_alone():
    code = (
        "import sys, jax; before = dict(jax.config.values); from jitl import *;"
        "assert before.items() <= jax.config.values.items() and 'jaxopt' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_mixed_dtypes_are_promoted(data):
    single = core.TransferData(*(array.astype(np.float32) for array in data[:5]))
    found = core.transfer(single, core.Hyperparameters(**FIXED, gamma=np.array(0.1)))
    assert_allclose(found.weights, reference.ditl_weights(data, **FIXED, gamma=0.1), atol=1e-4)
    assert_allclose(core.solve(core.NonNegativeRidge(np.eye(2, dtype=int), np.array([4, -1]), 1)).solution, [2, 0])
