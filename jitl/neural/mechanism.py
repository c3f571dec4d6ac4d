"""Causal mechanism transfer (Teshima, Sato & Sugiyama 2020)."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from jitl.data.domain import Split
from jitl.data.folds import target_splits, trainable
from jitl.data.parsing import parse
from jitl.data.record import Data
from jitl.data.scaling import FARTHEST, Scaling
from jitl.estimators.base import JitlEstimator, Regressor
from jitl.estimators.checks import checked_count
from jitl.estimators.predictor import Predictor
from jitl.runtime.hardware import computing_in, widest_dtype

# A column with at most this many values, each of which occurs twice on average, is discrete.
_FEW_VALUES = 12
_MOST_SOURCES, _MOST_COLUMNS, _MOST_COMBINATIONS = 1000, 200, 100_000


def _is_discrete(values: np.ndarray) -> bool:
    return len(np.unique(values)) <= min(_FEW_VALUES, len(values) / 2)


def _continuous(data: Data) -> list[int]:
    numeric = data.source.X.T[: len(data.encoding.medians)]
    return [index for index, column in enumerate(numeric) if not _is_discrete(column)]


def _check_assumptions(data: Data, ids: np.ndarray) -> None:
    if not 2 <= ids.max() + 1 <= _MOST_SOURCES:
        raise ValueError(
            f"MechanismTransfer needs from 2 to {_MOST_SOURCES} sources, but got {ids.max() + 1}: stack all rows, and "
            "give each source its own id in sample_domain. For one source, use TransferRegressor."
        )
    if (count := len(_continuous(data))) > _MOST_COLUMNS - 1:
        raise ValueError(f"X has {count} continuous features, and MechanismTransfer's limit is {_MOST_COLUMNS - 1}.")
    if _is_discrete(data.source.y) or not count:
        raise ValueError(
            f"MechanismTransfer needs a continuous label and feature, but {'y is' if count else 'the features are'} "
            f"discrete, with at most {_FEW_VALUES} values in the sources: use TransferRegressor."
        )


class MechanismTransfer(Regressor, JitlEstimator):
    """Makes new target rows by recombining the independent components of the few that you have, and fits ridge to them.

    It assumes that in every domain (x, y) is one shared invertible function of independent components, and learns that
    function from several sources. To be told apart, the components must differ in spread between the sources.

    Parameters
    ----------
    steps
        Of the invertible networks' training.
    n_combinations
        How many new rows are made.
    cv
        A count of shuffled folds, a splitter or a list of (train, test) indices, over the labelled target rows.
    random_state, progress
        As for `DIWRegressor`.

    Attributes
    ----------
    target_share_
        The share of the prediction that comes from the target's own rows alone, without recombination.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _predictor: Predictor

    def __init__(
        self,
        *,
        steps: int = 1500,
        n_combinations: int = 1024,
        cv: Any = 10,
        random_state: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.steps = steps
        self.n_combinations = n_combinations
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Each id of 0 or more in `sample_domain` is a source. Rows of one domain give plain ridge."""
        from jitl.neural.recombination import Discrete, Novelty, learnt_flows

        steps, seed = checked_count("steps", self.steps, 1), checked_count("random_state", self.random_state, 0)
        checked_count("n_combinations", self.n_combinations, 1, _MOST_COMBINATIONS)
        data = parse(X, y, X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups)
        if len(data.target) < 2:
            raise ValueError("The target has only 1 sample, and recombination needs at least 2.")
        ids = np.unique(data.source.ids, return_inverse=True)[1]
        splits = trainable(target_splits(self.cv, data.target.domain, data.target.groups, seed))
        if not splits:
            raise ValueError("cv gives no split with a training row.")
        scaling = data.scaling()
        source, target = (
            np.c_[scaling.features(rows.X), scaling.labels(rows.y)] for rows in (data.source, data.target)
        )
        flows, novelty, discrete = [], None, None
        if len(ids):
            _check_assumptions(data, ids)
            # One stray value would decide a likelihood.
            usual = np.abs(source).max(axis=1) < 3 * FARTHEST
            discrete = Discrete.of(source[usual], ids[usual], [*_continuous(data), source.shape[1] - 1])
            source, ids = discrete.parted(source[usual])[1], ids[usual]
            with computing_in(np.dtype(np.float32)):
                flows, novelty = learnt_flows(source, ids, steps, seed, self.progress), Novelty.of(source)
        with computing_in(widest_dtype()):
            attributes = self._averaged([None, *flows], novelty, discrete, target, splits, scaling)
        return self._set_fitted(attributes | {"n_copies_": data.n_copies}, data.encoding)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Predict the target's label for each row of X."""
        rows = self._checked_rows(X, sample_domain)
        return self._predictor(rows)

    def _averaged(
        self, flows: list, novelty: Any, discrete: Any, Z: np.ndarray, splits: list[Split], scaling: Scaling
    ) -> dict:
        """An average over flows, widths and ridges. Each fold recombines its own training rows alone."""
        from jitl.neural.recombination import regressions, widths_of

        sigmas = widths_of(Z[:, :-1])
        options = sigmas, self.n_combinations, self.random_state, discrete
        held_out = [regressions(flows, novelty, Z, train, *options)[0].residuals[..., test] for train, test in splits]
        fits, centre = regressions(flows, novelty, Z, np.arange(len(Z)), *options)
        residuals = np.concatenate(held_out, axis=-1).astype(float)
        errors = (residuals**2).mean(axis=-1) + 1e-30
        usable = np.isfinite(errors) & np.isfinite(fits.coefficients).all(axis=-1)
        # A tempered likelihood. On a handful of labels, a vote would follow their noise.
        shares = softmax(np.where(usable, -residuals.shape[-1] / 3 * np.log(errors), -np.inf))
        duals = np.hstack(list((shares[..., None] * np.nan_to_num(fits.coefficients)).sum(axis=2)))
        centres, sigmas, duals = (a.astype(widest_dtype()) for a in (np.vstack(fits.centres), sigmas, duals))
        predictor = Predictor(scaling, centres[:0], centres, sigmas, duals, centre)
        return {"_predictor": predictor, "target_share_": float(shares[0].sum())}
