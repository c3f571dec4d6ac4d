"""The mathematics under `TransferRegressor`, against plain refitting and SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from jitl import core
from jitl.blend.nesting import Nesting, Stacking, blend_shares
from jitl.blend.views import Warp
from jitl.core.correction import Correction, TargetRows, corrected_deviation
from jitl.core.learnt_kernel import _penalised_deviance
from tests.reference import kernel


def test_averaged_processes_equal_refitting_without_the_rows(x64):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(14, 2)), rng.normal(size=14) + 2
    kernels = np.array([kernel(X, X, 1), X @ X.T])
    priors = core.Priors(
        rng.exponential(size=(5, 2)),
        np.array([20, 20, 1, 1e-3, 1e-3]),
        rng.uniform(0.5, 2, (5, 14)),
        rng.normal(size=(5, 14)),
    )

    def refitted(train, test):
        logs, means = [], []
        for amplitudes, precision, noise, mean in zip(*priors, strict=True):
            K = np.tensordot(amplitudes, kernels, 1) + 1 / precision
            A = K[np.ix_(train, train)] + np.diag(noise[train])
            dual = np.linalg.solve(A, (y - mean)[train])
            logs.append(-(len(train) - 1) / 2 * np.log(dual @ (y - mean)[train]) - np.linalg.slogdet(A)[1] / 2)
            means.append(mean[test] + K[np.ix_(test, train)] @ dual)
        return softmax(logs) @ np.array(means)

    present, rows = np.arange(14) < 12, np.arange(12)
    fitted = core.average_processes(kernels, priors, y, present * 1.0, np.array([[0, 5, 7], [3, -1, -1]]))
    assert_allclose(
        np.einsum("cij,cj->i", kernels, fitted.coefficients) + fitted.offset + fitted.shares @ priors.mean,
        refitted(rows, np.arange(14)),
    )
    for residuals, test in zip(fitted.residuals, ([0, 5, 7], [3]), strict=True):
        assert_allclose(y[test] - residuals[: len(test)], refitted(np.setdiff1d(rows, test), test))


def test_the_learnt_kernels_objective_and_gradient_are_the_likelihoods(x64):
    rng = np.random.default_rng(0)
    X, y, present = rng.normal(size=(20, 3)), np.r_[rng.normal(size=17), 0, 0, 0], np.arange(20) < 17
    start = core.LearntKernel(rng.normal(size=3), rng.normal(size=3), rng.normal(size=3))

    def expected(values):
        learnt = core.LearntKernel(*values.reshape(3, 3))
        covariance = learnt(X[:17], X[:17]) + learnt.noise * np.eye(17)
        return -2 * multivariate_normal(cov=covariance).logpdf(y[:17]) - 17 * np.log(2 * np.pi)

    (value, _), slope = jax.value_and_grad(_penalised_deviance, has_aux=True)(start, start, X, y, present * 1.0)
    point = np.concatenate(start)
    assert_allclose(value, expected(point))
    differences = [(expected(point + step) - expected(point - step)) / 2e-5 for step in 1e-5 * np.eye(9)]
    assert_allclose(np.concatenate(slope), differences, atol=1e-5)


def test_length_scales_find_the_feature_that_matters():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(128, 8)).astype(np.float32)
    y = (np.sin(3 * X[:, 2]) * 1.4 + 0.1 * rng.normal(size=128)).astype(np.float32)
    batches = np.tile(X, (30, 1, 1))
    learnt, gain, _ = core.learn_kernel(batches, np.tile(y, (30, 1)), np.ones_like(y))
    assert learnt.relevance[2] > np.delete(learnt.relevance, 2).max() + 2
    assert gain > 50 > 4 > core.learn_kernel(batches, np.tile(rng.permutation(y), (30, 1)), np.ones_like(y))[1]


@pytest.mark.parametrize("cv", [KFold(5), LeaveOneOut(), TimeSeriesSplit(4), ShuffleSplit(8, random_state=0)], ids=repr)
def test_no_layer_of_a_nesting_trains_or_learns_on_its_test_rows(cv):
    splits = list(cv.split(np.arange(20)))
    nesting = Nesting.of(splits, np.ones(20, bool))
    assert nesting.masks[0].all()
    for layer, (train, test) in zip(nesting.outer, splits, strict=True):
        assert set(layer.test) == set(test)
        assert set(np.flatnonzero(nesting.masks[layer.train])) == set(train)
        for mask, rows in layer.held_out:
            assert set(rows) | set(np.flatnonzero(nesting.masks[mask])) <= set(train)
            assert not nesting.masks[mask, rows].any()
    assert sum(len(layer.held_out) for layer in nesting.outer) >= len(splits)


def test_with_many_rows_the_blend_is_stacking_and_with_none_the_prior():
    rng, prior = np.random.default_rng(0), np.array([0.1, 0.1, 0.8])
    residuals = rng.choice([-1.0, 1.0], size=(3, 50_000)) * [[1], [2], [30]]
    stacked = minimize(
        lambda w: np.mean((w @ residuals) ** 2),
        prior,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    likelihood, predictions = core.GaussianLikelihood(), np.dstack([residuals, np.ones_like(residuals)])
    assert_allclose(blend_shares(likelihood, predictions, np.zeros(50_000), prior, 5), stacked.x, atol=2e-3)
    assert_allclose(blend_shares(likelihood, predictions[:, :0], np.zeros(0), prior, 5), prior)


def test_another_likelihood_stacks_through_the_same_nesting():
    class Categorical:
        def mixed(self, shares, predictions):
            return np.tensordot(shares, predictions, 1)

        def loss(self, predictions, y):
            right = predictions[:, np.arange(len(y)), y]
            return lambda shares: (-np.log(shares @ right).sum(), -right @ (1 / (shares @ right))), len(y)

    y = (np.arange(2000) % 10 < 3).astype(int)
    nesting = Nesting.of(list(KFold(5).split(y)), np.ones(2000, bool))
    predictions = np.broadcast_to(np.array([[0.9, 0.1], [0.1, 0.9]])[:, None, None], (2, *nesting.masks.shape, 2))
    stacking = Stacking(Categorical(), predictions, y, np.ones(predictions.shape[:2]), np.ones(len(nesting.masks)), {})
    assert_allclose(stacking.held_out(nesting.outer), np.tile([0.7, 0.3], (2000, 1)), atol=2e-3)


def test_kernels_take_lists_and_jit_and_have_slopes_at_equal_rows(x64, rng):
    X = rng.normal(size=(5, 2))
    for own in (core.GAUSSIAN, core.EXPONENTIAL, core.LINEAR):
        assert_allclose(jax.jit(own.stretched([2, 2]))(X, X), own(X / 2, X / 2))
        slope = jax.grad(lambda scale, own=own: own.stretched(scale)(X, X).sum())(2.0)
        assert_allclose(slope, (own.stretched(2.001)(X, X) - own.stretched(1.999)(X, X)).sum() / 0.002, rtol=1e-4)


def test_composed_kernels_equal_scikit_learns(x64, explicit_ranks, rng):
    X, Y, scales = rng.normal(size=(7, 3)), rng.normal(size=(5, 3)), np.array([0.5, 1, 2])
    ours = (2 * core.GAUSSIAN + core.EXPONENTIAL).stretched(scales) * core.LINEAR + core.GAUSSIAN.stretched(3) + 1
    theirs = (2 * RBF(scales) + Matern(scales, nu=0.5)) * DotProduct(0) + RBF(3) + 1
    assert_allclose(ours(X, Y), theirs(X, Y))
    assert_allclose(ours.diagonal(X), theirs.diag(X))
    assert_allclose(core.GAUSSIAN.additive().on([0, 2])(X, Y), sum(RBF()(X[:, [c]], Y[:, [c]]) for c in (0, 2)))


def test_a_corrections_deviation_is_a_gaussian_processs(x64, rng):
    X, new = rng.normal(size=(12, 2)), 2 * rng.normal(size=(6, 2))
    anchor = TargetRows(np.c_[X, np.zeros(12)], 1.0 * (np.arange(12) < 10), None)
    correction = Correction(anchor, None, None, np.array([0, 0, 0, 2, 0, 0, 0, 0, 0.3]))
    covariance = 2 * RBF(X[:10].var(axis=0).sum() ** 0.5) + 23 + WhiteKernel(0.3)
    expected = GaussianProcessRegressor(covariance, optimizer=None).fit(X[:10], np.zeros(10)).predict(new, True)[1]
    assert_allclose(corrected_deviation(np.c_[new, np.zeros(6)], correction), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_warp_straightens_either_tail_and_inverts(sign):
    values = sign * np.random.default_rng(0).lognormal(size=(500, 1))
    warp = Warp.of([values], straighten=True)
    probes = np.r_[values, [[-50.0], [50.0]]]
    assert abs(np.mean(warp(values) ** 3)) < 0.2
    assert_allclose(warp.inverse(warp(probes), -np.inf, np.inf), probes, atol=1e-9)
    beyond = warp.inverse(sign * np.array([3.0, 4, 5]), -2, 2)
    assert_allclose(np.diff(beyond, 2), 0, atol=1e-9)
