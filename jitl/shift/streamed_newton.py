"""Newton's method on a mean over rows that stream past once a step: logistic regression, and KMM's dual."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag, solve_triangular

from jitl.core import Status
from jitl.core.damping import SHORTENING, is_too_long, negligible_gain, relative_gain
from jitl.core.linalg import combine_rows
from jitl.core.linear_models import LOSSES
from jitl.core.matching import kmm_dual_loss
from jitl.core.nystrom import lower_moments, symmetric
from jitl.core.precision import precise_jit
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf
from jitl.runtime.streaming import GaussianBasis, Stream, summed
from jitl.shift.all_rows import AllRows

_MOST_PASSES = 200
# On an accelerator. Those that follow the last step still send their rows, but compute nothing.
_PASSES_PER_WAIT = 5

Loss = Callable[[Array, Array], Array]
Terms = tuple[Leaf, Leaf, Leaf]  # a value, its gradient and its Hessian


class Features(NamedTuple):
    """Whitened bumps, then perhaps the row itself, then a constant."""

    bumps: GaussianBasis
    whitening: Leaf
    linear: Leaf  # (D, D) or (D, 0)

    def __call__(self, X: Array) -> Array:
        return jnp.hstack([self.bumps(X) @ self.whitening.T, X @ self.linear, jnp.ones_like(X[:, :1])])


def newton_terms(
    shared: tuple[Features, Array, Array, Array], blocks: tuple[Array, Array], live: Array, *, loss: Loss
) -> tuple:
    features, coefficients, constant, needed = shared

    def terms(block: tuple[Array, Array]) -> tuple[Array, Array, list[Array]]:
        values, weights = features(block[0]), block[1][:, 0]
        scores = (values * coefficients).sum(axis=1)
        (losses, slopes), (_, curvatures) = jax.jvp(
            jax.vmap(lambda score: jax.value_and_grad(loss)(score, constant)), (scores,), (jnp.ones_like(scores),)
        )
        hessian = lower_moments(values.T, weights * curvatures)
        return (weights * losses).sum(), combine_rows(weights * slopes, values), hessian

    value, slope, hessian = summed(terms, blocks, live & needed)
    return value[None], slope[None], symmetric(hessian)[None]


def _mean_terms(
    stream: Stream, features: Features, loss: Loss, samples: list[tuple[np.ndarray, float]], at: Leaf, needed: Leaf
) -> Terms:
    """Over the rows of all the `samples`, each with its constant. Coefficients that `at` lacks are 0."""
    size, count = len(at), sum(len(X) for X, _ in samples)
    padded = stream.xp.pad(at, (0, len(features.whitening) + features.linear.shape[1] + 1 - size))
    sums = [
        stream.total(
            newton_terms, (features, padded, np.array(float(constant)), needed), X, np.ones((len(X), 1)), loss=loss
        )
        for X, constant in samples
    ]
    value, slope, hessian = (reduce(add, parts) / count for parts in zip(*sums, strict=True))
    return value, slope[:size], hessian[:size, :size]


class _Descent(NamedTuple):
    point: Leaf
    value: Leaf
    move: Leaf
    gain: Leaf
    length: Leaf  # of the move, to try next
    unfinished: Leaf


def _advanced(state: _Descent, terms: Terms, penalty: Leaf, pull: Leaf, eps: float) -> _Descent:
    """The state after its trial, whose `terms` are known. One that has finished keeps its point and move."""
    xp, trial = state.move.__array_namespace__(), state.point + state.length * state.move
    value, slope = terms[0] + (penalty * trial / 2 - pull) @ trial, terms[1] + penalty * trial - pull
    move = -xp.linalg.solve(terms[2] + xp.diag(penalty + eps), slope)
    gain, longer = -slope @ move, xp.minimum(1, SHORTENING * state.length)
    taken = _Descent(trial, value, move, gain, longer, relative_gain(gain, value) > negligible_gain(eps))
    refused = xp.isfinite(state.value) & is_too_long(state.value, value, state.gain, state.length, eps)
    shortened = state._replace(length=state.length / SHORTENING)
    return jax.tree.map(lambda new, old: xp.where(state.unfinished & ~refused, new, old), taken, shortened)


_advanced_on_device = precise_jit("eps")(_advanced)


def _minimise(
    stream: Stream, terms: Callable[[Leaf, Leaf], Terms], penalty: Leaf, pull: Leaf, start: np.ndarray
) -> Job[tuple[np.ndarray, Status]]:
    """Minimise a convex function of about unit size, plus Σ penalty x² / 2 - pull · x."""
    eps, on_device = float(np.finfo(stream.dtype).eps), stream.policy.keeps_results
    advanced, passes = (_advanced_on_device, _PASSES_PER_WAIT) if on_device else (_advanced, 1)
    state = _Descent(start, np.array(np.inf), 0 * start, np.zeros(()), np.ones(()), np.array(True))
    for _ in range(_MOST_PASSES // passes):
        for _ in range(passes):
            with np.errstate(invalid="ignore", over="ignore"):
                found = terms(state.point + state.length * state.move, state.unfinished)
                state = advanced(state, found, penalty, pull, eps)
        if not (seen := (yield state)).unfinished:
            finite = np.isfinite(seen.value + seen.gain)
            return seen.point + seen.move, Status.CONVERGED if finite else Status.NOT_FINITE
    return seen.point, Status.NOT_CONVERGED


def _log_loss(score: Array, label: Array) -> Array:
    return LOSSES["logistic"](score[None], label[None])


def streamed_logistic(rows: AllRows, sigma: float, ridge: float, start: np.ndarray) -> Job[tuple[np.ndarray, Status]]:
    """The coefficients of `LogisticMethod`'s log ratio, from a guess at them."""
    bumps, (n, m), dtype = rows.basis(sigma), map(len, (rows.X_source, rows.X_target)), rows.stream.dtype
    features = Features(
        bumps,
        (yield rows.stream.whitening(bumps, np.ones(len(rows.centres)), tame=True)),
        np.eye(rows.X_source.shape[1]),
    )
    basis = block_diag(features.whitening.T, np.eye(rows.X_source.shape[1] + 1))
    last = np.arange(len(basis)) == len(basis) - 1
    penalty, prior_odds = 2 * np.where(last, np.finfo(dtype).eps, ridge / (n + m)), last * np.log(m / n)

    samples, guess = [(rows.X_source, 0.0), (rows.X_target, 1.0)], solve_triangular(basis, start + prior_odds)
    terms = partial(_mean_terms, rows.stream, rows.stream.batcher.put(features), _log_loss, samples)
    solution, status = yield from _minimise(rows.stream, terms, penalty, 0 * penalty, guess)
    return basis @ solution - prior_odds, status


def streamed_kmm(
    rows: AllRows, sigma: float, ridge: float, bound: float, slack: float
) -> Job[tuple[np.ndarray, Status]]:
    """`core.kmm` for the Nyström approximation of the kernel, whose dual has one unknown a centre.

    The weights are clip(1 + β · φ + shift, 0, bound), where the shift is 0 unless their mean needs one.
    """
    stream, bumps, (X, X_target) = rows.stream, rows.basis(sigma), (rows.X_source, rows.X_target)
    features = Features(bumps, stream.whitening(bumps, np.ones(len(rows.centres))), np.zeros((X.shape[1], 0)))
    means = stream.sums(features, X_target, np.full((1, len(X_target)), 1 / len(X_target)))[0, :-1]
    least = max(ridge / len(X), np.finfo(stream.dtype).eps ** 0.5)
    # Under a small ridge the dual is all but piecewise linear, so it is approached from larger ones.
    ridges = np.geomspace(
        max(least, 1e-3), least, 1 + int(np.log(max(least, 1e-3) / least) // np.log(3)) + (least < 1e-3)
    )

    terms = partial(_mean_terms, stream, features, kmm_dual_loss, [(X, bound)])

    def solved(solution: np.ndarray, pull: Leaf) -> Job[tuple[np.ndarray, np.ndarray, Status]]:
        for each in ridges:
            penalty = each * (np.arange(len(pull)) < len(means))
            solution, status = yield from _minimise(stream, terms, penalty, pull, solution)
        solution = np.pad(solution, (0, len(means) + 1 - len(pull)))
        return solution, (1 + (yield stream.expand(features, X, solution[None]))[0]).clip(0, bound), status

    solution, weights, status = yield from solved(np.zeros(len(means)), means)
    if abs(weights.mean() - 1) > slack:
        mean = np.clip(float(weights.mean()), 1 - slack, 1 + slack)
        _, weights, status = yield from solved(solution, stream.xp.append(means, mean))
    return weights, status
