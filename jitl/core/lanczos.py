"""Weighted ridge for many lanes of weights and many source strengths at once, by multi-shift conjugate gradients.

Lanes with different weights share no factorisation, but they share K, so one matrix product advances them all.
Eliminating a lane's target rows leaves (R K' R + ridge / strength) b = R r on the source, with R = diag(sqrt(weights)).
The strength only shifts that matrix, so one Lanczos recurrence serves every strength.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jitl.core.linalg import inverse_factor
from jitl.core.patience import prediction_scale, worth_a_step
from jitl.core.precision import precise_jit, promoted, safe_divide
from jitl.core.ridge import row_noise
from jitl.core.solution import Solution, status_of

_TOLERANCE_BY_ITEMSIZE = {8: 2e-8, 4: 1e-3}


class _State(NamedTuple):
    # Lanes are the last axis: that is the faster layout for the product with K.
    basis: Array  # (N, lanes)
    previous_basis: Array
    coupling: Array  # (1, lanes)
    inverse_pivot: Array  # (strengths, lanes)
    remainder: Array  # (strengths, lanes): the signed norm of the residual
    direction: Array  # (queries, strengths, lanes)
    prediction: Array
    iterations: Array  # (strengths, lanes)
    steps: Array


@precise_jit()
def ridge_predictions(
    K: Array,
    y: Array,
    weights: tuple[Array, Array],
    ridge: Array,
    strengths: Array,
    queries: Array,
    patience: Array | int = 1_000_000,
    shares: Array | None = None,
    tolerance: Array | float | None = None,
) -> Solution:
    """Predict at some target rows, for each lane and each of its source strengths.

    K (N + M, N + M) holds the source rows first. y is (lanes, N + M), `ridge` (lanes,) and `strengths` (lanes, S),
    with NaN as padding. `weights` is a pair: the source's (lanes, N) and the target's (lanes, M), 0 if held out.
    `queries` (lanes, Q) indexes the target rows. The solution is (lanes, S, Q), and the other fields are (lanes, S).
    The residual bounds the error of any prediction, relative to the size of the labels. Given the queries' `shares`
    (lanes, Q), it bounds the relative error of Σ shares (y - prediction)² instead. For `patience`, see `worth_a_step`.
    """
    K, y, weights, ridge, strengths = promoted((K, y, weights, ridge, strengths))
    source_weights, target_weights = weights
    lanes, n = source_weights.shape
    chex.assert_shape(y, (lanes, len(K)))
    chex.assert_shape(target_weights, (lanes, len(K) - n))
    chex.assert_shape([strengths, queries], (lanes, None))
    chex.assert_shape(ridge, (lanes,))
    tolerance = _TOLERANCE_BY_ITEMSIZE[K.dtype.itemsize] if tolerance is None else tolerance
    from_source, from_target = K[:, :n], K[:, n:]
    factors = jax.vmap(lambda w, noise: inverse_factor(K[n:, n:], row_noise(w, noise)))(target_weights, ridge)
    root, shifts = jnp.sqrt(source_weights.T), ridge[None] / strengths.T

    def target_fit(columns: Array) -> Array:
        """The ridge fit to the columns' target rows, at every row."""
        whitened = jnp.einsum("lij,jl->li", factors, columns[n:])
        return from_target @ jnp.einsum("lij,li->jl", factors, whitened)

    def at_queries(columns: Array) -> Array:
        return jnp.take_along_axis(columns[n:], queries.T, axis=0)[:, None, :]

    present = jnp.hstack(weights) > 0
    label_size = jnp.sqrt(safe_divide((present * y**2).sum(axis=1), present.sum(axis=1, dtype=y.dtype)))[None]

    def residual(state: _State) -> Array:
        bound = jnp.abs(state.remainder) / (2 * jnp.sqrt(shifts)) * jnp.sqrt(jnp.diag(K).max())
        if shares is None:
            return safe_divide(bound, label_size)
        return safe_divide(bound, prediction_scale(at_queries(y.T) - state.prediction, shares.T[:, None], label_size))

    def step(state: _State) -> _State:
        live = residual(state) > tolerance
        image = from_source @ (root * state.basis)
        image -= target_fit(image)
        following = root * image[:n] - state.coupling * state.previous_basis
        diagonal = (following * state.basis).sum(axis=0, keepdims=True)
        following -= diagonal * state.basis
        coupling = jnp.linalg.norm(following, axis=0, keepdims=True)
        # Each strength carries on its own LDLᵀ factorisation of the shifted tridiagonal matrix.
        pivot = diagonal + shifts - state.coupling**2 * state.inverse_pivot
        inverse_pivot = jnp.where(pivot > 0, 1 / pivot, jnp.nan)
        direction = (at_queries(image) - state.coupling[None] * state.direction) * inverse_pivot[None]
        return _State(
            safe_divide(following, coupling),
            state.basis,
            coupling,
            inverse_pivot,
            jnp.where(live, -coupling * inverse_pivot * state.remainder, state.remainder),
            direction,
            state.prediction + jnp.where(live[None], state.remainder[None] * direction, 0),
            state.iterations + live,
            state.steps + 1,
        )

    def worthwhile(state: _State) -> Array:
        left = jnp.log(residual(state) / tolerance)
        return worth_a_step(left, jnp.log(jnp.abs(first.remainder / state.remainder)), state.steps, patience)

    fitted = target_fit(jnp.where(present, y, 0).T)
    right = root * (y.T - fitted)[:n]
    size, zeros = jnp.linalg.norm(right, axis=0, keepdims=True), jnp.zeros_like(shifts)
    prediction = at_queries(fitted) + zeros[None]
    first = _State(
        safe_divide(right, size),
        jnp.zeros_like(right),
        jnp.zeros_like(size),
        zeros,
        size + zeros,
        jnp.zeros_like(prediction),
        prediction,
        zeros.astype(jnp.int32),
        jnp.int32(0),
    )
    last = lax.while_loop(worthwhile, step, first)
    return Solution(last.prediction.T, status_of(residual(last), tolerance).T, residual(last).T, last.iterations.T)
