"""Kernel ridge on target rows and source rows whose weights the user chooses."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jitl.estimators.outputs import SeveralOutputs, in_order, naming, output_names
from jitl.tuning.estimator import Hyperparameter
from jitl.weighting.regressor import KernelRegressor


class WeightedKernelRidge(SeveralOutputs, KernelRegressor):
    """Gaussian kernel ridge that minimises Σ_target r² + source_strength Σ_source w r² + ridge |f|².

    The weights w are `sample_weight`, or 1. Each hyperparameter is a number (fixed), a sequence (searched) or None (a
    grid scaled to the data).

    Parameters
    ----------
    sigma
        The width in exp(-|a - b|² / (2 sigma²)).
    ridge
        The penalty, scikit-learn's `alpha`.
    source_strength
        What a source row of weight 1 counts for beside a target row. 0 ignores the source.
    cv
        A fold count, a scikit-learn splitter or a list of (train, test) indices, over the labelled target rows.
    n_centers
        How many rows of each domain carry a bump, on the low-rank path. None takes that path past 3,200 rows, and
        "exact" never does.
    standardize
        Scale the features, and centre and scale the labels. Hyperparameters are then in those units.
    average
        Average the settings that come close to the best, rather than use the best alone. "auto" does so when a
        default grid is searched: with a source, or on up to 640 rows with a fold count for `cv`.
    dtype
        float32 or float64. None means float64 where the device has it.

    Attributes
    ----------
    best_params_
        The setting with the least held-out error.
    members_
        The (share, setting) pairs whose predictions are averaged.
    weights_
        One weight per source row, before `source_strength`.
    n_copies_
        How many source rows copy a labelled target row. They count once, as target rows, and have a weight of 0.
    path_, n_centers_
        "exact" and None, or "low-rank" and the count of centres in both domains.
    center_indices_
        The source rows that carry a bump.
    cv_results_
        scikit-learn's table of the scored settings, with a `status` column. Scores are negative mean squared errors.
    n_failed_
        How many settings failed and were left out.
    output_names_
        Only where y has several columns. Each is tuned on its own, and the attributes above, but for `weights_`, are
        then dicts by these names.
    """

    _hyperparameters = ("sigma", "ridge", "source_strength")
    _by_output = ("best_params_", "members_", "n_copies_", "path_", "n_centers_", "center_indices_", "n_failed_")

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        source_strength: Hyperparameter = None,
        cv: Any = 5,
        n_centers: int | str | None = None,
        standardize: bool = True,
        average: bool | str = "auto",
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.source_strength = source_strength
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.dtype = dtype

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit as `DITL.fit` does. `sample_weight` has one weight per row of X."""
        names = output_names(y)
        data = {"X_target": X_target, "y_target": in_order("y_target", y_target, names or None)}
        data |= {"sample_domain": sample_domain, "sample_weight": sample_weight, "groups": groups}
        if not names:
            return self._fit(X, y, **data)
        outputs = dict(zip(names, self._copies(len(names)), strict=True))
        for name, own in outputs.items():
            with naming(name):
                own._fit(X, y, **data)
        return self._set_fitted({"_outputs": outputs}, outputs[names[0]]._encoding)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Predict the target's label for each row of X, or its labels (rows, outputs)."""
        if not self._outputs:
            return super().predict(X, sample_domain=sample_domain)
        return np.column_stack([own.predict(X, sample_domain=sample_domain) for own in self._outputs.values()])
