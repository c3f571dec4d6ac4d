"""Derivatives through the alpha >= 0 solves, against central differences."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from jitl import core
from tests.reference import kernel, make_data

pytestmark = pytest.mark.usefixtures("x64", "explicit_ranks")
both_methods = pytest.mark.parametrize("method", ["ditl", "klitl"])
every_solver = pytest.mark.parametrize(
    "solver", ["newton", *(pytest.param(name, marks=pytest.mark.slow) for name in ("projected_gradient", "jaxopt"))]
)
DATA = make_data(40, 12)
# Every field of `Hyperparameters`, then a length scale for each feature.
POINT = np.r_[1.5, 0.1, 1.2, 0.3, 0.7, 0.8, np.linspace(0.8, 1.3, DATA.X_source.shape[1])]


@partial(jax.jit, static_argnames=("method", "solver"))
def error(point, data, method, solver):
    scales = point[None, 6:]
    scaled = (data.X_source / scales, data.y_source, data.X_target / scales, data.y_target, data.X_test / scales)
    fit = core.transfer(core.TransferData(*scaled), core.Hyperparameters(*point[:6]), method, solver)
    return ((fit.prediction - data.y_test) ** 2).mean()


slope = jax.jit(jax.grad(error), static_argnames=("method", "solver"))


def differences(function, point, step=1e-5):
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(len(point))]
    )


def expected_slope(data, method, point=POINT):
    return differences(lambda moved: error(moved, data, method, "newton"), point)


@both_methods
@every_solver
def test_a_held_out_error_has_a_gradient_in_every_hyperparameter_and_feature(method, solver):
    twice = DATA._replace(X_source=np.tile(DATA.X_source[:20], (2, 1)), y_source=np.tile(DATA.y_source[:20], 2))
    # Rows that come twice leave a mixture with many optima, and are at a distance of exactly 0.
    for data in (DATA, twice):
        expected = expected_slope(data, method)
        assert np.count_nonzero(np.abs(expected) > 1e-5) == len(POINT) - (method == "klitl")
        assert_allclose(slope(POINT, data, method, solver), expected, rtol=1e-4, atol=1e-7)


@pytest.mark.slow
@both_methods
def test_float32_and_forward_mode_under_vmap(method):
    points = np.array([POINT, 1.3 * POINT])
    expected = np.array([expected_slope(DATA, method, point) for point in points])
    single, function = jax.tree.map(np.float32, DATA), partial(error, method=method, solver="newton")
    with jax.enable_x64(False):
        for derivative in (jax.jacfwd, jax.grad):
            found = jax.jit(jax.vmap(derivative(function), (0, None)))(points, single)
            assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.slow
@both_methods
def test_gradients_stay_finite_where_the_kernels_underflow(method):
    with jax.enable_x64(False):
        single = jax.tree.map(np.float32, DATA)
        for eta in np.geomspace(0.003, 0.3, 40):
            for strength in (0, 1):
                assert np.isfinite(
                    slope(np.r_[1.5, 0.1, eta, 0.3, strength, POINT[5:]], single, method, "newton")
                ).all()


def check_tangent(function, inputs, solver="newton"):
    """Along one random direction, which moves each number in proportion, so that padding stays padding."""
    point, unravel = ravel_pytree(jax.tree.map(lambda leaf: np.array(leaf, float), inputs))
    direction = point * np.random.default_rng(0).normal(size=len(point))

    @partial(jax.jit, static_argnums=1)
    def along(step, solver):
        return jax.jvp(lambda t: function(unravel(point + t * direction), solver).solution, (step,), (1.0,))

    # The other solvers stop too soon for their own differences to be accurate.
    expected = (along(1e-4, "newton")[0] - along(-1e-4, "newton")[0]) / 2e-4
    assert np.abs(expected).max() > 0.01
    assert_allclose(along(0.0, solver)[1], expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(8, 20), (20, 8)], ids=["wide", "tall"])
def test_padding_rows_and_bumps_spread_no_nan(rng, shape):
    joint, means = rng.uniform(0, 6, shape), rng.uniform(0.5, 1, shape[1]) * (np.arange(shape[1]) > 1)
    in_use = np.arange(shape[0]) > 1
    check_tangent(lambda given, _: core.klitl_alpha(*given[:2], in_use, given[2]), (joint, means, 1.0))
    ridge = core.NonNegativeRidge(joint * (means > 0), rng.normal(1, size=shape[0]), 0.1)
    check_tangent(lambda problem, _: core.solve(problem.on_rows(in_use)), ridge)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["newton", "projected_gradient", "jaxopt"])
@pytest.mark.parametrize(("bound", "slack"), [(1000, 0.9), (1.5, 0.9), (1.5, 0.01)])
def test_kmm_follows_its_inputs_whichever_bounds_bind(solver, bound, slack):
    K, means = kernel(DATA.X_source, DATA.X_source, 1), kernel(DATA.X_source, DATA.X_target, 1).mean(axis=1)

    def weights(given, solver):
        return core.kmm((given[0] + given[0].T) / 2, *given[1:], solver)

    check_tangent(weights, (K, means, 0.1, bound, slack), solver)
