"""Each ratio estimator of the core, as the evaluator sees it: a fit, and a held-out loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag, solve_triangular

from jitl import core
from jitl.core.linalg import combine_rows, second_moments
from jitl.core.linear_models import LOSSES, row_scores
from jitl.core.precision import epsilon
from jitl.runtime.jobs import Job, fetching
from jitl.shift.all_rows import AllRows
from jitl.shift.programs import Bumps, Coefficients, Fold, FoldFit, Method, Outcome, Samples, Setting
from jitl.shift.streamed_newton import streamed_logistic

_LARGEST_LOG_LOSS = 5


def _squared_error_of(at_source: Array, at_target: Array, alpha: Array | float = 0) -> tuple[Array, Array]:
    """Losses whose means add up to half the mean squared error of a ratio, or a relative one, less a constant."""
    return (1 - alpha) * at_source**2 / 2, (alpha * at_target / 2 - 1) * at_target


def _with_credit_capped(samples: Samples, parts: Array, credit: Callable[[Array], Array]) -> Array:
    """A bump that misses the source can give its target rows any ratio. A vote credits none above sqrt(n) / 2."""
    cap = jnp.maximum(jnp.sqrt((samples.source.train[0] > 0).sum()) / 2, 2).astype(parts.dtype)
    shares = jnp.hstack([samples.source.test[1:], samples.target.test[1:]])
    return jnp.maximum(parts, -credit(cap) * shares).mean(axis=0)


def _whitening(samples: Samples, target_bumps: Array) -> Array:
    """W such that W @ bumps are Nyström features, whose inner products approximate the kernel."""
    real = samples.centres >= 0
    # Padding keeps a unit diagonal, so that the map can be inverted.
    return core.nystrom_whitening(target_bumps[:, samples.centres], real.astype(target_bumps.dtype), True) + jnp.diag(
        ~real
    )


@dataclass(frozen=True)
class KLIEPMethod(Method):
    solver: str
    target_matrices = 8

    def refit(self, rows: AllRows, setting: dict[str, float], start: np.ndarray) -> Job[tuple[Any, Any]]:
        (distances, shares), sigma = rows.target_distances, setting["sigma"]
        return fetching(core.kliep(distances, rows.source_means(sigma), shares, sigma, self.solver)[:2])

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        S = samples.source.bumps(setting["sigma"])
        return S, S @ samples.source.train[0], samples.target.distances()

    def fit_fold(self, samples: Samples, prepared: Any, setting: Setting, fold: Fold) -> FoldFit:
        (S, bump_means, distances), shares = prepared, samples.target.train[fold.row]
        # Only the target is split. A held-out row must not be a centre, or the narrowest width would win.
        solved = core.kliep(
            distances, bump_means * (shares[samples.centres] > 0), shares, setting["sigma"], self.solver
        )
        logs = jax.nn.logsumexp(distances * (-0.5 / setting["sigma"] ** 2) + jnp.log(solved.solution), axis=1)
        return {"sigma": samples.of_bumps(solved.solution)}, jnp.zeros_like(S[0]), -logs, solved.status

    def row_errors(self, samples: Samples, prepared: Any, by_fold: Coefficients, parts: Array) -> Array:
        # The folds share one source, so its sampling noise would pass for a shift. These terms add up to 0, but they
        # let the vote see that noise.
        source, S = samples.source, prepared[0]
        excess = source.train[0] * (combine_rows(by_fold["sigma"][:, : len(S), 0].mean(axis=0), S) - 1)
        # Nor may one stray target row, whose log ratio has no floor, decide the vote.
        parts = jnp.minimum(parts, _LARGEST_LOG_LOSS * jnp.hstack([source.test[1:], samples.target.test[1:]]))
        return _with_credit_capped(samples, parts, jnp.log).at[: len(excess)].add(excess)


@dataclass(frozen=True)
class MomentsMethod(Method):
    """Any core `function(H, h, ridge)` that gives a `Solution`, scored by the ratio's held-out squared error.

    H holds the bumps' second moments over the source, and h their means over the target.
    """

    function: Callable[..., core.Solution]
    solver: str | None
    panels: int = 1

    def options(self) -> dict[str, Any]:
        return {"solver": self.solver} if self.solver else {}

    def _solved(self, H: Array, h: Array, ridge: Array | float) -> core.Solution:
        return self.function(H, h, ridge, **self.options(), **({"panels": self.panels} if self.panels > 1 else {}))

    def refit(self, rows: AllRows, setting: dict[str, float], start: np.ndarray) -> Job[tuple[Any, Any]]:
        H, _, h = rows.moments(setting["sigma"])
        return fetching(self._solved(H, h, setting["ridge"])[:2])

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        return Bumps.of(samples, *super().prepare(samples, setting))

    def fit_fold(self, samples: Samples, prepared: Bumps, setting: Setting, fold: Fold) -> FoldFit:
        theta, status, *_ = self._solved(prepared.H[fold.row], prepared.h[fold.row], setting["ridge"])
        return {"sigma": samples.of_bumps(theta)}, *_squared_error_of(*prepared.values(theta)), status

    def row_errors(self, samples: Samples, prepared: Any, by_fold: Coefficients, parts: Array) -> Array:
        return _with_credit_capped(samples, parts, jnp.abs)


@dataclass(frozen=True)
class RuLSIFMethod(Method):
    """The setting carries `alpha`, which all share."""

    def refit(self, rows: AllRows, setting: dict[str, float], start: np.ndarray) -> Job[tuple[Any, Any]]:
        (source, target, h), alpha = rows.moments(setting["sigma"]), setting["alpha"]
        return fetching((core.ulsif((1 - alpha) * source + alpha * target, h, setting["ridge"]), core.Status.CONVERGED))

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        bumps = Bumps.of(samples, *super().prepare(samples, setting))
        return bumps, lax.map(partial(second_moments, bumps.target), samples.target.train)

    def fit_fold(self, samples: Samples, prepared: Any, setting: Setting, fold: Fold) -> FoldFit:
        (bumps, target_moments), alpha = prepared, setting["alpha"]
        H = (1 - alpha) * bumps.H[fold.row] + alpha * target_moments[fold.row]
        theta = core.ulsif(H, bumps.h[fold.row], samples.penalties(setting["ridge"]))
        at_source, at_target = bumps.values(theta)
        return {"sigma": samples.of_bumps(theta)}, *_squared_error_of(at_source, at_target, alpha), jnp.int32(0)


@dataclass(frozen=True)
class LeaveOneOutRuLSIFMethod(RuLSIFMethod):
    """For independent rows. Exact leave-one-out counts as one fold."""

    def score_count(self, folds: int) -> int:
        return 1

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        source, target = (sample._replace(train=sample.train[:1]) for sample in samples[:2])
        bumps, target_moments = super().prepare(samples._replace(source=source, target=target), setting)
        order = samples.target_order[: min(len(source.X), len(target.X))]
        return (bumps, target_moments), order, bumps.source[:, : len(order)].T, bumps.target[:, order].T

    def evaluate(self, samples: Samples, prepared: Any, setting: Setting, scoring: Array, vectorise: bool) -> Outcome:
        ((bumps, target_moments), order, S, T), alpha = prepared, setting["alpha"]
        coefficients, source, target, status = self.fit_fold(samples, prepared[0], setting, Fold(0, None))
        n, m = ((sample.train[0] > 0).sum().astype(S.dtype) for sample in samples[:2])
        H = (1 - alpha) * n / (n - 1) * bumps.H[0] + alpha * m / (m - 1) * target_moments[0]
        held_out = core.rulsif_leave_one_out(S, T, H, bumps.h[0], alpha, samples.penalties(setting["ridge"]), (n, m))
        pairs = jnp.minimum(n, m)
        losses = [
            jnp.where(jnp.arange(len(S)) < pairs, loss / pairs, 0) for loss in _squared_error_of(*held_out, alpha)
        ]
        parts = jnp.concatenate(
            [jnp.zeros_like(source).at[: len(S)].set(losses[0]), jnp.zeros_like(target).at[order].set(losses[1])]
        )
        return Outcome(coefficients, parts.sum(keepdims=True), parts, status)


@dataclass(frozen=True)
class KMMMethod(Method):
    """Scores KMM's sigma and ridge through its unconstrained form on Nyström features, which extends to new rows."""

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        S, T = super().prepare(samples, setting)
        whitening = _whitening(samples, T)
        return Bumps.of(samples, whitening @ S, whitening @ T)

    def fit_fold(self, samples: Samples, prepared: Bumps, setting: Setting, fold: Fold) -> FoldFit:
        S, T, H, _ = prepared
        source, target = (sample.train[fold.row] for sample in samples[:2])
        ridge = setting["ridge"] / setting["n_source"] + epsilon(S) ** 0.5
        beta = core.unbounded_kmm(S.T, T.T, source, target, ridge, H[fold.row])
        return {}, *_squared_error_of(*(jnp.maximum(1 + part, 0) for part in prepared.values(beta))), jnp.int32(0)


@dataclass(frozen=True)
class LogisticMethod(Method):
    """Kernel logistic regression with a Gaussian plus a linear kernel. Its scores are log ratios."""

    def refit(self, rows: AllRows, setting: dict[str, float], start: np.ndarray) -> Job[tuple[Any, Any]]:
        return streamed_logistic(rows, setting["sigma"], setting["ridge"], start)

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        features = [sample.features(setting["sigma"]) for sample in samples[:2]]
        whitening = _whitening(samples, features[1][: len(samples.centres)])
        basis = block_diag(whitening, jnp.eye(samples.source.X.shape[1] + 1, dtype=whitening.dtype))
        return basis @ jnp.hstack(features), basis.T

    def fit_fold(self, samples: Samples, prepared: Any, setting: Setting, fold: Fold) -> FoldFit:
        (columns, basis), (n, width) = prepared, samples.source.X.shape
        source, target = (sample.train[fold.row] for sample in samples[:2])
        counts = jnp.array([(shares > 0).sum() for shares in (source, target)], columns.dtype)
        priors, is_target = counts / counts.sum(), (jnp.arange(columns.shape[1]) >= n).astype(columns.dtype)[:, None]
        shares, log_odds = jnp.concatenate([priors[0] * source, priors[1] * target]), jnp.log(priors[1] / priors[0])
        # The intercept is all but free.
        ridge = samples.penalties(setting["ridge"] / counts.sum(), width + 1).at[-1].set(epsilon(columns))
        start = solve_triangular(basis, fold.guess.at[-1].add(log_odds))
        solved = core.linear_model(columns.T, is_target, shares, ridge, "logistic", start)
        losses = jax.vmap(LOSSES["logistic"])(row_scores(columns, solved.solution), is_target)
        log_ratio = (basis @ solved.solution).at[-1].add(-log_odds)
        return {"sigma": log_ratio}, priors[0] * losses[:n], priors[1] * losses[n:], solved.status
