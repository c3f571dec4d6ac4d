from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

from jitl import core

pytestmark = pytest.mark.usefixtures("x64", "explicit_ranks")
X, Y = np.split(np.random.default_rng(0).normal(size=(12, 3)), [7])
KERNELS = [
    (core.gaussian_kernel, RBF),
    *[(partial(core.matern_kernel, nu=nu), partial(Matern, nu=nu)) for nu in (0.5, 1.5, 2.5)],
    (core.linear_kernel, lambda s: lambda A, B: (A / s) @ (B / s).T),
]


@pytest.mark.parametrize("scale", [0.7, np.array([0.5, 1.0, 3.0])])
@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_kernels_match_scikit_learn(ours, theirs, scale):
    for other in (X, Y):
        assert_allclose(ours(X, other, scale), theirs(scale)(X, other), atol=1e-12)


@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_gradients_are_right_even_between_equal_rows(ours, theirs):
    gradients = jax.vmap(jax.grad(lambda scale: ours(X, X, scale).sum()))(np.array([0.5, 2.0]))
    expected = [(theirs(s + 1e-6)(X, X) - theirs(s - 1e-6)(X, X)).sum() / 2e-6 for s in (0.5, 2.0)]
    assert_allclose(gradients, expected, rtol=1e-6)


def test_float32_survives_a_large_offset():
    shifted = (X + 1000).astype(np.float32)
    result = core.gaussian_kernel(shifted, shifted)
    assert result.dtype == np.float32
    assert_allclose(result, RBF()(shifted.astype(float)), atol=1e-5)


@pytest.mark.parametrize("arguments", [(X, Y[:, :2]), (X[0], Y), (X, Y, np.ones(2))])
def test_wrong_shapes_are_refused(arguments):
    with pytest.raises(AssertionError, match="Chex"):
        core.gaussian_kernel(*arguments)
