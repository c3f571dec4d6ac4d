"""The pure steps of `jitl.neural`."""

from functools import partial

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from jitl import core, neural
from jitl.neural import alternation, network
from jitl.neural.flow import untrained_flows
from jitl.neural.recombination import Novelty, combinations, recombined
from tests.test_devices import check_lowers

SGD = optax.sgd(0.1)


def linear(params, x):
    return x @ params, x


def squared(outputs, y):
    return (outputs - y) ** 2


def batches(seed=0):
    rng = np.random.default_rng(seed)
    x, x_target = rng.normal(size=(40, 3)).astype("f"), rng.normal(size=(24, 3)).astype("f")
    return (x, x[:, 0] * np.where(np.arange(40) < 15, -1, 1).astype("f")), (x_target, x_target[:, 0])


@pytest.mark.parametrize("seed", range(3))
def test_low_rank_kmm_is_the_optimum_that_scipy_finds(x64, seed):
    rng = np.random.default_rng(seed)
    S, means, ridge, bound = rng.normal(size=(30, 4)), rng.normal(size=4) / 2, 10.0 ** -(seed + 1), 3
    expected = minimize(
        lambda w: ((w @ S / 30 - means) ** 2).sum() / ridge + ((w - 1) ** 2).mean(),
        np.ones(30),
        bounds=[(0, bound)] * 30,
        constraints={"type": "eq", "fun": lambda w: w.mean() - 1},
        options={"ftol": 1e-14, "maxiter": 1000},
    ).x
    solved = core.low_rank_kmm(S, means, ridge, bound)
    assert solved.status == 0
    assert_allclose(solved.solution, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_loss_matching_is_kmm_on_the_whole_kernel_matrix_in_any_units(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.gamma(2, size=64), rng.gamma(1, size=32)
    pooled = np.r_[source, target]
    K = np.exp(-((source[:, None] - pooled) ** 2) / (2 * 16 * pooled.var()))
    with jax.enable_x64(True):
        expected = np.asarray(core.kmm(K[:, :64], K[:, 64:].mean(axis=1), 64e-4, 50, 0).solution)
    for unit in (1, 1e-6, 1e6):
        assert_allclose(neural.match_losses(source * unit, target * unit).solution, expected, atol=0.05)


def test_identical_or_constant_batches_get_equal_weights():
    (x, y), _ = batches()
    for source, target in ((y**2, y**2), (0 * y, 0 * y), (0 * y + 0.1, 0 * y + 0.1)):
        assert_allclose(neural.match_losses(source, target).solution, 1, atol=0.01)
    assert_allclose(neural.match_hidden((x, y), (x, y)).solution, 1, atol=0.05)


def test_hidden_matching_gives_each_class_its_share_in_the_target():
    hidden, y, y_target = np.ones((40, 3), "f"), np.repeat([0, 1, 2], [10, 20, 10]), np.repeat([0, 1], [30, 10])
    weights = np.asarray(neural.match_hidden((hidden, y), (hidden, y_target)).solution)
    # The last class, which the target lacks, keeps a weight of 1.
    assert_allclose(weights / weights[-1], np.repeat([3, 0.5, 1], [10, 20, 10]), rtol=0.05)


@pytest.mark.usefixtures("explicit_ranks")
@pytest.mark.parametrize("matching", ["loss", "hidden"])
def test_a_diw_step_descends_the_weighted_loss_and_stays_on_the_device(matching):
    (source, target), params = batches(), np.float32([0.8, 0.1, 0])
    step, state = neural.diw_step(linear, squared, SGD, matching, warm_up=1), neural.init(params, SGD)
    assert_array_equal(step(state, source, target)[1].weights, 1)
    after, (loss, weights, status) = step(state._replace(steps=state.steps + 1), source, target)
    errors = source[0] @ params - source[1]
    assert status == 0
    assert weights[:15].mean() < 0.25 * weights[15:].mean()
    assert_allclose(loss, np.mean(weights * errors**2), rtol=1e-5)
    assert_allclose(after.params, params - 0.1 * 2 * (weights * errors) @ source[0] / 40, atol=1e-6)
    check_lowers(step, (state, source, target))


def test_the_other_network_programs_ask_for_the_highest_precision():
    (source, target), state = batches(), neural.init(np.ones(3, "f"), SGD)
    check_lowers(neural.weighted_step(linear, squared, SGD), (state, source))
    check_lowers(neural.ratio_step(linear, SGD), (state, source, target[0]))
    check_lowers(partial(alternation._ratios, linear), (state.params, source[0]))
    check_lowers(partial(alternation._losses, linear, squared), (state.params, source))
    check_lowers(partial(network._outputs, (linear, jax.tree.structure(0))), (source[0], state.params))


def test_a_batch_without_weight_changes_nothing():
    ((x, y), _), state = batches(), neural.init(np.ones(3, "f"), SGD)
    assert_array_equal(neural.weighted_step(linear, squared, SGD)(state, (x, y, -np.ones(40)))[0].params, 1)


def test_rows_are_drawn_in_proportion_to_their_weights():
    drawn = []

    def step(state, rows):
        drawn.extend(rows)
        return state, neural.StepInfo(0, 1, 0)

    neural.train(step, neural.init(1.0, SGD), np.arange(4), steps=25, batch_size=4, weights=[0, 3, 1, 0])
    assert np.bincount(drawn).tolist() == [0, 75, 25]


def test_ratio_steps_reach_the_closed_form():
    rng = np.random.default_rng(0)
    S, T, losses = (rng.random(shape).astype("f") for shape in ((32, 2), (32, 2), 32))
    u = losses @ S / 32
    expected = np.linalg.solve(S.T @ S / 32 + np.outer(u, u), T.mean(axis=0))
    step, state = neural.ratio_step(linear, SGD), neural.init(np.ones(2, "f"), SGD)
    assert_allclose(
        neural.train(step, state, (S, losses), T, steps=800, batch_size=32).state.params, expected, rtol=1e-3
    )


def test_training_is_seeded_shows_progress_and_takes_an_equinox_model(capsys):
    params, static = eqx.partition(eqx.nn.MLP(3, "scalar", 8, 1, key=jax.random.key(0)), eqx.is_array)
    step = neural.diw_step(lambda params, x: jax.vmap(eqx.combine(params, static))(x), squared, SGD)
    first, again, other = (
        neural.train(step, neural.init(params, SGD), *batches(), steps=50, batch_size=16, seed=seed, progress=True)
        for seed in (0, 0, 1)
    )
    assert_array_equal(first.losses, again.losses)
    assert (first.losses != other.losses).all()
    assert "50/50" in capsys.readouterr().err


def test_mistakes_are_named():
    (source, target), state = batches(), neural.init(np.ones(3, "f"), SGD)
    diw = neural.diw_step(linear, squared, SGD, warm_up=5)
    with pytest.raises(FloatingPointError, match="The loss is nan at step 1:"):
        neural.train(diw, state, source, (target[0], np.nan * target[1]), steps=3, batch_size=(40, 24))
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        neural.train(neural.weighted_step(linear, squared, optax.sgd(1e3)), state, source, steps=40)
    with pytest.raises(ValueError, match="one number for each of the 40 examples"):
        neural.weighted_step(linear, lambda outputs, y: squared(outputs, y).mean(), SGD)(state, source)
    with pytest.raises(ValueError, match="returns a pair"):
        neural.diw_step(lambda params, x: x @ params, squared, SGD, "hidden")(state, source, target)
    with pytest.raises(ValueError, match=r"one positive length, but have \[24, 40\]"):
        neural.train(diw, state, (source[0], target[1]), target, steps=1)


def test_recombination(x64):
    rng = np.random.default_rng(0)
    Z, stack = rng.normal(size=(3, 3)), untrained_flows(3, 2, (1.0,), rng)
    flow = jax.tree.map(lambda leaf: leaf[0] + 0.2 * rng.normal(size=leaf.shape[1:]), stack)
    identity, novelty = jax.tree.map(np.zeros_like, flow), Novelty.of(rng.normal(size=(200, 3)))
    assert np.abs(flow.forward(Z)[0] - Z).max() > 0.1
    assert_allclose(recombined(flow, novelty, Z, np.arange(27).reshape(-1, 1) % 3 + [0, 0, 0])[0][:3], Z, atol=1e-9)
    product = recombined(identity, novelty, Z, combinations(np.arange(3), 3, 27, rng))[0]
    assert set(map(tuple, product.tolist())) == {(a, b, c) for a in Z[:, 0] for b in Z[:, 1] for c in Z[:, 2]}
    # Each of these rows is far out in one component. Taking all three at once is novel, and taking none is not.
    ball = Novelty(np.zeros((1, 3)), np.ones(1), 0.5)
    picks = np.array([[0, 1, 2], [1, 2, 0], [0, 0, 0]])
    assert recombined(identity, ball, 2 * np.eye(3), picks)[1].tolist() == [False, True, True]
    volumes = np.linalg.slogdet(jax.vmap(jax.jacobian(lambda row: flow.forward(row[None])[0][0]))(Z))[1]
    assert_allclose(flow.forward(Z)[1], volumes)
