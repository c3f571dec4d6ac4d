"""Newton's method on a mean over rows that stream past once a step: logistic regression, and KMM's dual."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag, solve_triangular

from jitl.core import Status
from jitl.core.linalg import combine_rows
from jitl.core.linear_models import LOSSES
from jitl.core.matching import kmm_dual_loss
from jitl.core.nystrom import lower_moments, symmetric
from jitl.runtime.jobs import Job
from jitl.runtime.padding import Leaf
from jitl.runtime.streaming import GaussianBasis, Stream, summed
from jitl.shift.all_rows import AllRows

_MOST_PASSES = 200

Loss = Callable[[Array, Array], Array]
Terms = tuple[np.ndarray, np.ndarray, np.ndarray]  # a value, its gradient and its Hessian


class Features(NamedTuple):
    """Whitened bumps, then perhaps the row itself, then a constant."""

    bumps: GaussianBasis
    whitening: Leaf
    linear: Leaf  # (D, D) or (D, 0)

    def __call__(self, X: Array) -> Array:
        return jnp.hstack([self.bumps(X) @ self.whitening.T, X @ self.linear, jnp.ones_like(X[:, :1])])


def newton_terms(
    shared: tuple[Features, Array, Array], blocks: tuple[Array, Array], live: Array, *, loss: Loss
) -> tuple:
    features, coefficients, constant = shared

    def terms(block: tuple[Array, Array]) -> tuple[Array, Array, list[Array]]:
        values, weights = features(block[0]), block[1][:, 0]
        scores = (values * coefficients).sum(axis=1)
        (losses, slopes), (_, curvatures) = jax.jvp(
            jax.vmap(lambda score: jax.value_and_grad(loss)(score, constant)), (scores,), (jnp.ones_like(scores),)
        )
        hessian = lower_moments(values.T, weights * curvatures)
        return (weights * losses).sum(), combine_rows(weights * slopes, values), hessian

    value, slope, hessian = summed(terms, blocks, live)
    return value[None], slope[None], symmetric(hessian)[None]


def _summed_terms(
    stream: Stream, features: Features, X: np.ndarray, loss: Loss, constant: float, at: np.ndarray
) -> Terms:
    return stream.total(newton_terms, (features, at, np.array(float(constant))), X, np.ones((len(X), 1)), loss=loss)


def _minimise(
    terms: Callable[[np.ndarray], Job[Terms]], start: np.ndarray, dtype: np.dtype
) -> Job[tuple[np.ndarray, Status]]:
    """For a convex function of about unit size."""
    point, (value, slope, hessian), length, eps = start, (yield from terms(start)), 1.0, np.finfo(dtype).eps
    for _ in range(_MOST_PASSES):
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            return point, Status.NOT_FINITE
        step = -np.linalg.solve(hessian + eps * np.eye(len(point)), slope)
        if -slope @ step <= 16 * eps * (1 + abs(value)):
            return point + step, Status.CONVERGED
        trial = yield from terms(point + length * step)
        if trial[0] <= value + 1e-4 * length * (slope @ step):
            point, (value, slope, hessian), length = point + length * step, trial, min(1.0, 4 * length)
        else:
            length /= 4
    return point, Status.NOT_CONVERGED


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

    def terms(at: np.ndarray) -> Job[Terms]:
        source, target = yield [
            _summed_terms(rows.stream, features, X, _log_loss, label, at)
            for label, X in enumerate((rows.X_source, rows.X_target))
        ]
        value, slope, hessian = ((a + b) / (n + m) for a, b in zip(source, target, strict=True))
        return value + penalty @ at**2 / 2, slope + penalty * at, hessian + np.diag(penalty)

    solution, status = yield from _minimise(terms, solve_triangular(basis, start + prior_odds), dtype)
    return basis @ solution - prior_odds, status


def streamed_kmm(
    rows: AllRows, sigma: float, ridge: float, bound: float, slack: float
) -> Job[tuple[np.ndarray, Status]]:
    """`core.kmm` for the Nyström approximation of the kernel, whose dual has one unknown a centre.

    The weights are clip(1 + β · φ + shift, 0, bound), where the shift is 0 unless their mean needs one.
    """
    stream, bumps, (X, X_target) = rows.stream, rows.basis(sigma), (rows.X_source, rows.X_target)
    features = Features(bumps, stream.whitening(bumps, np.ones(len(rows.centres))), np.zeros((X.shape[1], 0)))
    wanted = np.array((yield stream.sums(features, X_target, np.full((1, len(X_target)), 1 / len(X_target))))[0], float)
    least = max(ridge / len(X), np.finfo(stream.dtype).eps ** 0.5)
    # Under a small ridge the dual is all but piecewise linear, so it is approached from larger ones.
    ridges = np.geomspace(
        max(least, 1e-3), least, 1 + int(np.log(max(least, 1e-3) / least) // np.log(3)) + (least < 1e-3)
    )

    def solved(solution: np.ndarray, free: int) -> Job[tuple[np.ndarray, np.ndarray, Status]]:
        def terms(penalty: np.ndarray, at: np.ndarray) -> Job[Terms]:
            at = np.pad(at, (0, len(wanted) - free))
            value, slope, hessian = (
                part / len(X) for part in (yield _summed_terms(stream, features, X, kmm_dual_loss, bound, at))
            )
            slope, hessian = slope + penalty * at - wanted, hessian + np.diag(penalty)
            return value + (penalty * at / 2 - wanted) @ at, slope[:free], hessian[:free, :free]

        for each in ridges:
            penalty = np.r_[np.full(len(wanted) - 1, each), 0]
            solution, status = yield from _minimise(partial(terms, penalty), solution[:free], stream.dtype)
        solution = np.pad(solution, (0, len(wanted) - free))
        return solution, (1 + (yield stream.expand(features, X, solution[None]))[0]).clip(0, bound), status

    solution, weights, status = yield from solved(np.zeros(len(wanted)), len(wanted) - 1)
    if abs(weights.mean() - 1) > slack:
        wanted[-1] = np.clip(weights.mean(), 1 - slack, 1 + slack)
        _, weights, status = yield from solved(solution, len(wanted))
    return weights, status
