import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge

from jitl import core
from jitl.core.nystrom import lower_moments, symmetric
from tests.reference import kernel

pytestmark = pytest.mark.usefixtures("x64", "explicit_ranks")
N, M = 37, 9


def problem(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N + M, 2))
    weights = rng.exponential(size=N + M)
    weights[rng.choice(N, 8)] = 0
    return kernel(X, X, 1.0), np.sin(X[:, 0]) + 0.1 * rng.normal(size=N + M), weights


def plain_dual(K, y, weights, ridge):
    return np.linalg.solve(weights[:, None] * K + ridge * np.eye(len(K)), weights * y)


@pytest.mark.parametrize("panels", [1, 3])
def test_dual_matches_scikit_learn(panels):
    for seed in range(5):
        K, y, weights = problem(seed)
        expected = KernelRidge(kernel="precomputed", alpha=0.01).fit(K, y, weights).dual_coef_
        assert_allclose(core.ridge_dual(K, y, weights, 0.01, panels), expected, atol=1e-9)


def test_gradients_are_right_at_zero_weights():
    arguments = (*problem(), 0.1)
    gradients = jax.grad(lambda *a: (core.ridge_dual(*a) ** 2).sum(), argnums=(0, 1, 2, 3))(*arguments)
    for index, gradient in enumerate(gradients):
        direction = np.random.default_rng(index).normal(size=np.shape(gradient))
        direction = direction + direction.T

        def moved(step, index=index, direction=direction):
            return (
                plain_dual(*(a + step * direction if i == index else a for i, a in enumerate(arguments))) ** 2
            ).sum()

        assert_allclose((gradient * direction).sum(), (moved(1e-7) - moved(-1e-7)) / 2e-7, rtol=1e-5)


def test_a_singular_lane_leaves_its_neighbours_alone():
    K, y, weights = np.ones((5, 5)), np.arange(5.0), np.ones(5)
    duals = jax.vmap(lambda ridge: core.ridge_dual(K, y, weights, ridge))(np.array([1e-15, 1.0]))
    assert np.isnan(duals[0]).all()
    assert_allclose(duals[1], plain_dual(K, y, weights, 1.0), atol=1e-12)


@pytest.mark.parametrize("panels", [1, 4])
def test_eliminated_folds_equal_refitting(panels):
    K, y, weights = problem()
    left_out = np.array([[0, 4, 5], [8, -1, -1]])
    complement, remaining = core.condition_on_source(K, y[:, None], weights[:N], 0.05 / 0.3, panels)
    residuals = core.held_out_residuals(complement, remaining, weights[N:], 0.05, left_out)[..., 0]
    for rows, found in zip(left_out, np.asarray(residuals), strict=True):
        held, fold_weights = N + rows[rows >= 0], np.r_[0.3 * weights[:N], weights[N:]]
        fold_weights[held] = 0
        assert_allclose(found[rows >= 0], (y - K @ plain_dual(K, y, fold_weights, 0.05))[held], atol=1e-10)


def lanes():
    K, y, _ = problem()
    weights = np.stack([problem(seed)[2] for seed in range(3)])
    weights[:, -2:] = 0
    strengths, queries = np.tile([0.01, 1.0, 5.0], (3, 1)), np.tile([M - 2, M - 1, 0], (3, 1))
    return K, np.tile(y, (3, 1)), (weights[:, :N], weights[:, N:]), np.array([1e-3, 0.1, 3]), strengths, queries


def test_conjugate_gradients_equal_direct_solves():
    K, y, (source, target), ridge, strengths, queries = arguments = lanes()
    solved = core.ridge_predictions(*arguments)
    assert (solved.status == core.Status.CONVERGED).all()
    for lane, which in np.ndindex(strengths.shape):
        dual = plain_dual(K, y[lane], np.r_[strengths[lane, which] * source[lane], target[lane]], ridge[lane])
        assert_allclose(solved.solution[lane, which], (K @ dual)[N + queries[lane]], atol=1e-8)


def test_conjugate_gradients_say_when_they_gave_up():
    solved = core.ridge_predictions(*lanes(), patience=3)
    assert solved.status[0, 2] == core.Status.NOT_CONVERGED


def test_evidence_is_the_restricted_likelihood():
    K, y, weights = problem()
    present = weights > 0
    contrasts = null_space(np.ones((1, present.sum())))
    differences = []
    for ridge in (0.01, 0.3, 5.0):
        block, noise = K[np.ix_(present, present)], np.diag(ridge / weights[present])
        covariance, z = contrasts.T @ (block + noise) @ contrasts, contrasts.T @ y[present]
        amplitude = z @ np.linalg.solve(covariance, z) / len(z)
        found = core.ridge_evidence(K, y, weights, ridge)
        differences.append(found.deviance + 2 * multivariate_normal(cov=amplitude * covariance).logpdf(z))
        assert_allclose(found.degrees_of_freedom, np.trace(np.linalg.solve(block + noise, block)))
    assert_allclose(differences, differences[0])


def test_strips_make_the_whole_gram_matrix():
    # At this size, the oldest jax never finishes compiling a choice between the lower triangle and its transpose.
    columns, weights = np.random.default_rng(0).normal(size=(898, 5)), np.arange(5.0)
    found = jax.jit(symmetric)(lower_moments(columns, weights))
    assert_allclose(found, (columns * weights) @ columns.T, atol=1e-12)
