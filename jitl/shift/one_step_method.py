"""The one-step method, as the evaluator sees it."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jitl import core
from jitl.core.linear_models import LOSSES, row_scores
from jitl.core.precision import safe_divide
from jitl.core.statistics import jackknife_spread
from jitl.shift.programs import Bumps, Coefficients, Fold, FoldFit, Method, Samples, Setting


@dataclass(frozen=True)
class OneStepMethod(Method):
    """sigma is the predictor's width and eta the weight function's. The setting carries `rounds`."""

    loss: str
    intercept: bool
    widths = ("sigma", "eta")
    random_share = 1.0
    streams = False
    settled_first = ("eta", "ratio_ridge")

    def prepare(self, samples: Samples, setting: Setting) -> Any:
        S, T = (
            jnp.pad(sample.bumps(setting["sigma"]), ((0, int(self.intercept)), (0, 0)), constant_values=1)
            for sample in samples[:2]
        )
        return S, T, Bumps.of(samples, *(sample.bumps(setting["eta"]) for sample in samples[:2]))

    def fit_fold(self, samples: Samples, prepared: Any, setting: Setting, fold: Fold) -> FoldFit:
        source, (columns, _, bumps) = samples.source, prepared
        fitted, theta, status = core.one_step(
            columns.T,
            samples.targets,
            bumps.source.T,
            bumps.h[fold.row],
            source.train[fold.row],
            samples.penalties(setting["ridge"], int(self.intercept)),
            samples.penalties(setting["ratio_ridge"]),
            self.loss,
            setting["rounds"].astype(int),
            bumps.H[fold.row],
        )
        weights, at_target = bumps.values(theta)
        weighted_losses = weights * jax.vmap(LOSSES[self.loss])(row_scores(columns, fitted), samples.targets)
        # Spread over the rows like this, the squared mean in J is a mean as well.
        source_losses = (source.test[fold.row] @ weighted_losses) * weighted_losses + weights**2
        predictor = samples.of_bumps(fitted[: len(theta)]).at[-1].add(fitted[len(theta) :].sum(axis=0))
        return {"sigma": predictor, "eta": samples.of_bumps(theta)}, source_losses, -2 * at_target, status

    def row_errors(self, samples: Samples, prepared: Any, by_fold: Coefficients, parts: Array) -> Array:
        """The predictor barely moves J, so it is judged by the weighted held-out loss alone."""
        (source, target), (S, T, bumps), size = samples[:2], prepared, len(samples.centres)
        weights = source.test[1:] * (by_fold["eta"][:, :size, 0] @ bumps.source)
        coefficients = by_fold["sigma"][:, np.r_[:size, -int(self.intercept) : 0]]
        at_source, at_target = (jnp.einsum("fbc,bn->fnc", coefficients, columns) for columns in (S, T))
        losses = jax.vmap(jax.vmap(LOSSES[self.loss]), (0, None))(at_source, samples.targets)
        # No source row shows how a regressor behaves where only the target goes, but its folds disagree there.
        # Their jackknife variance counts as an error of that size.
        spread = jackknife_spread(at_target)
        doubt = jax.vmap(LOSSES[self.loss])(spread, 0 * spread) * (self.loss in ("squared", "tukey"))
        return jnp.concatenate([safe_divide((weights * losses).sum(axis=0), weights.sum()), target.train[0] * doubt])

    def shares(self, row_errors: np.ndarray, flattest: int) -> np.ndarray:
        """A few rows carry most of the weight, and a vote would follow their noise. These shares fall off slowly."""
        errors = row_errors.sum(axis=1, dtype=float) + 1e-30
        shares = (errors.min() / errors) ** 4
        return shares / shares.sum()
