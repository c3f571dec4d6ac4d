"""Weighted, penalised models that are linear in their parameters: scores = features @ coefficients.

Each minimises Σ_i shares_i loss_i + ridge |coefficients|², for features (n, B) and targets (n, C). Inside,
the features are held as `columns` (B, n), which suits `second_moments`.
"""

from collections.abc import Callable
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

from jitl.core.damping import SHORTENING, is_too_long, negligible_gain, relative_gain
from jitl.core.linalg import cholesky, combine_rows, inverse_factor, second_moments, solve_shifted
from jitl.core.precision import epsilon, precise_jit, promoted
from jitl.core.solution import Solution, status_of

TUKEY_CUTOFF = 4.685
_MOST_STEPS = 1000
# Up to this many outputs, forming the whole Hessian beats conjugate gradients.
_MOST_DIRECT_OUTPUTS = 4
# An old Hessian serves for as long as each step leaves less than this share of the last one's gain.
_FAST_DECAY = 0.2
# The hinge is approached through smooth losses of these widths. Float32 stops at the third.
_HINGE_WIDTHS = (1, 0.1, 0.01, 1e-3, 1e-4)

# From one row's scores (C,) and targets (C,) to its loss.
Loss = Callable[[Array, Array], Array]


def _squared(scores: Array, targets: Array) -> Array:
    return ((scores - targets) ** 2).sum()


def _tukey(scores: Array, targets: Array) -> Array:
    return 1 - jnp.maximum(1 - _squared(scores, targets) / TUKEY_CUTOFF**2, 0) ** 3


def _hinge(scores: Array, targets: Array, width: Array | None = None) -> Array:
    shortfall = 1 - (2 * targets - 1) * scores
    return (jnp.maximum(shortfall, 0) if width is None else width * jax.nn.softplus(shortfall / width)).sum()


#: The classification losses take targets of 0 and 1.
LOSSES: dict[str, Loss] = {
    "squared": _squared,
    "tukey": _tukey,
    "hinge": _hinge,
    "logistic": lambda scores, targets: optax.sigmoid_binary_cross_entropy(scores, targets).sum(),
    "softmax": optax.softmax_cross_entropy,
}


def row_scores(columns: Array, coefficients: Array) -> Array:
    """The scores (n, C)."""
    return jax.vmap(combine_rows, (1, None), 1)(coefficients, columns)


def _least_squares(columns: Array, targets: Array, shares: Array, ridge: Array) -> Array:
    return solve_shifted(second_moments(columns, shares), ridge, columns @ (shares[:, None] * targets))


def _descend(step: Callable[[Array], tuple[Array, Array]], start: Array) -> Solution:
    """Repeat a step that returns its result and the relative gain that it still saw in the objective."""
    tolerance = negligible_gain(epsilon(start))

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *step(state[0]), state[2] + 1

    first = (start, jnp.full((), jnp.inf, start.dtype), jnp.int32(0))
    end, gain, steps = lax.while_loop(lambda state: (state[1] > tolerance) & (state[2] < _MOST_STEPS), advance, first)
    return Solution(end, status_of(gain, tolerance), gain, steps)


def _objective(loss: Loss, targets: Array, shares: Array, ridge: Array, coefficients: Array, scores: Array) -> Array:
    return (shares * jax.vmap(loss)(scores, targets)).sum() + (jnp.atleast_2d(ridge) * coefficients.T**2).sum()


def _reweighted_least_squares(columns: Array, targets: Array, shares: Array, ridge: Array, start: Array) -> Solution:
    objective = partial(_objective, _tukey, targets, shares, ridge)

    def step(coefficients: Array) -> tuple[Array, Array]:
        scores = row_scores(columns, coefficients)
        slopes = 3 / TUKEY_CUTOFF**2 * jnp.maximum(1 - ((scores - targets) ** 2).sum(axis=1) / TUKEY_CUTOFF**2, 0) ** 2
        better = _least_squares(columns, targets, shares * slopes, ridge)
        return better, (objective(coefficients, scores) - objective(better, row_scores(columns, better))) / shares.sum()

    return _descend(step, start)


def _direct_solver(columns: Array, curvatures: Array, ridge: Array) -> Callable[[Array], Array]:
    size, count = len(columns), curvatures.shape[1]
    pairs = [(first, second) for first in range(count) for second in range(first + 1)]
    blocks = lax.map(partial(second_moments, columns), curvatures[:, *np.transpose(pairs)].T)
    hessian = jnp.block([[blocks[pairs.index((max(a, b), min(a, b)))] for b in range(count)] for a in range(count)])
    # Rounding can leave the Hessian of a redundant model slightly indefinite.
    jitter = (count > 1) * 64 * epsilon(hessian) * jnp.diag(hessian)
    factor = cholesky(hessian, jnp.tile(jnp.broadcast_to(2 * ridge, size), count) + jitter)
    return lambda right: cho_solve((factor, True), right.T.ravel()).reshape(count, size).T


def _iterated_solver(columns: Array, curvatures: Array, ridge: Array) -> Callable[[Array], Array]:
    """By conjugate gradients, preconditioned with each output's own block of the Hessian."""
    own = jnp.maximum(jnp.diagonal(curvatures, axis1=1, axis2=2).T, 0)
    factors = lax.map(lambda shares: inverse_factor(second_moments(columns, shares), 2 * ridge), own)

    def hessian_times(move: Array) -> Array:
        return columns @ (curvatures * (move.T @ columns).T[:, None, :]).sum(axis=2) + 2 * ridge.reshape(-1, 1) * move

    def precondition(remainder: Array) -> Array:
        return jnp.einsum("cij,ci->jc", factors, jnp.einsum("cij,jc->ci", factors, remainder))

    return lambda right: cg(hessian_times, right, M=precondition, tol=0.01, maxiter=50)[0]


def newton(
    loss: Loss, columns: Array, targets: Array, shares: Array, ridge: Array, start: Array, smooth: bool = False
) -> Solution:
    """Damped Newton steps. For a `smooth` loss, several share a Hessian, which costs far more than they do."""
    direct, objective = start.shape[1] <= _MOST_DIRECT_OUTPUTS, partial(_objective, loss, targets, shares, ridge)
    eps = epsilon(start)

    def steps(coefficients: Array) -> tuple[Array, Array]:
        scores = row_scores(columns, coefficients)
        curvatures = shares[:, None, None] * jax.vmap(jax.hessian(loss))(scores, targets)
        solve = (_direct_solver if direct else _iterated_solver)(columns, curvatures, ridge)

        def further(state: tuple[Array, ...]) -> tuple[Array, ...]:
            coefficients, scores, gain = step(solve, *state[:2])
            return coefficients, scores, gain, (gain > negligible_gain(eps)) & (gain < _FAST_DECAY * state[2])

        first: tuple[Array, ...] = coefficients, scores, jnp.full((), jnp.inf, start.dtype), jnp.bool_(True)
        last = lax.while_loop(lambda state: state[3], further, first) if smooth and direct else further(first)
        return last[0], last[2]

    def step(solve: Callable[[Array], Array], coefficients: Array, scores: Array) -> tuple[Array, Array, Array]:
        value, (penalty, slopes) = jax.value_and_grad(objective, (0, 1))(coefficients, scores)
        gradient = penalty + columns @ slopes
        move = solve(-gradient)
        gain, change = -(gradient * move).sum(), row_scores(columns, move)

        def too_long(length: Array) -> Array:
            reached = objective(coefficients + length * move, scores + length * change)
            return is_too_long(value, reached, gain, length, eps) & (length > 1e-12)

        length = lax.while_loop(too_long, lambda length: length / SHORTENING, jnp.ones_like(gain))
        return coefficients + length * move, scores + length * change, relative_gain(gain, value, shares.sum())

    return _descend(steps, start)


@precise_jit("loss")
def linear_model(
    features: Array, targets: Array, shares: Array, ridge: ArrayLike, loss: str, start: Array | None = None
) -> Solution:
    """Coefficients (B, C) under a loss of `LOSSES`. `ridge` is one number or one per feature.

    Tukey's loss is not convex, so its fit always starts from the squared loss's.
    """
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {tuple(LOSSES)}, got {loss!r}.")
    chex.assert_shape([features, targets], (len(shares), None))
    problem = columns, targets, shares, _ = promoted((features.T, targets, shares, jnp.asarray(ridge)))
    if loss == "tukey":
        # Near 0, Tukey's loss is the squared loss times this factor.
        return _reweighted_least_squares(
            *problem, _least_squares(columns, targets, shares * 3 / TUKEY_CUTOFF**2, problem[3])
        )
    if loss == "squared":
        solution = _least_squares(*problem)
        residual = 0 * solution.sum()
        return Solution(solution, status_of(residual, 0), residual, jnp.int32(1))
    start = jnp.zeros((len(columns), targets.shape[1]), columns.dtype) if start is None else start
    if loss != "hinge":
        return newton(LOSSES[loss], *problem, start, smooth=True)

    def sharpen(coefficients: Array, width: Array) -> tuple[Array, Solution]:
        solved = newton(partial(_hinge, width=width), *problem, coefficients)
        return solved.solution, solved

    widths = jnp.array(_HINGE_WIDTHS[: 5 if columns.dtype == jnp.float64 else 3], columns.dtype)
    solution, stages = lax.scan(sharpen, start, widths)
    return Solution(solution, stages.status[-1], stages.residual[-1], stages.iterations.sum())
