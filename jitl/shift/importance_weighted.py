"""Any regressor or classifier, trained on the source under importance weights."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.utils.validation import has_fit_parameter

from jitl.core import Status
from jitl.data.arguments import blaming
from jitl.data.copies import copies
from jitl.data.domain import Domain, Split
from jitl.data.folds import by_copies, target_splits
from jitl.data.parsing import Needs, parse
from jitl.data.record import Data, Rows, joined
from jitl.estimators.base import JitlEstimator
from jitl.estimators.checks import check_choice, checked_count
from jitl.estimators.losses import RowLoss, check_loss
from jitl.estimators.outside import configured, fit_weighted, reads_table, weight_argument
from jitl.estimators.wrapper import Wrapper
from jitl.shift.ratios import ULSIF, ClassifierRatio, RuLSIF
from jitl.shift.wrapped import Validation
from jitl.tuning.estimator import Hyperparameter
from jitl.tuning.grids import checked_values
from jitl.tuning.results import count_failures, results_table
from jitl.tuning.scores import Scores
from jitl.weighting.ridge import WeightedKernelRidge

# For each kind of weighting, its hyperparameter and default grid. The least weighting comes first, and wins ties.
_WEIGHTINGS = {
    "flattened": ("flattening", (0, 0.25, 0.5, 0.75, 1)),
    "relative": ("relative_alpha", (1, 0.75, 0.5, 0.25, 0)),
}
# A row of weight 0 would drop out of some models, and could take its class with it.
_LEAST_WEIGHT = 1e-12


class ImportanceWeighted(Wrapper):
    """Trains a model on the source, weighted towards unlabelled target rows, and tunes both for the target.

    Parameters
    ----------
    estimator
        A scikit-learn regressor, classifier or pipeline that takes `sample_weight`. None means `WeightedKernelRidge`,
        whose own grids are then part of the search.
    ratio
        The estimator of the full ratio r, which weighs every validation loss. None means `ClassifierRatio`.
    weighting
        The training weights, scaled to mean 1: "plain" (r), "flattened" (r ** flattening) or "relative" (`RuLSIF`'s).
    flattening, relative_alpha
        From 0 to 1: a number, a sequence or None. A flattening of 0, or an alpha of 1, gives equal weights.
    param_grid
        The estimator's own parameters to search, as for `GridSearchCV`.
    criterion
        "cv" is importance-weighted cross-validation. "shimodaira" is his information criterion, for `LinearRegression`.
    loss
        As for `importance_weighted_scorer`.
    cv
        A count of shuffled folds, a splitter or a list of (train, test) indices, over the source rows.
    random_state
        Seeds the folds, and the estimator where it has no seed.

    Attributes
    ----------
    estimator_, ratio_
        The fitted model, and the fitted ratio estimator.
    weights_
        The model's training weights.
    best_params_, cv_results_, n_failed_
        As for `WeightedKernelRidge`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        ratio: Any = None,
        weighting: str = "flattened",
        flattening: Hyperparameter = None,
        relative_alpha: Hyperparameter = None,
        param_grid: dict | list[dict] | None = None,
        criterion: str = "cv",
        loss: str | RowLoss | None = None,
        cv: Any = 5,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.ratio = ratio
        self.weighting = weighting
        self.flattening = flattening
        self.relative_alpha = relative_alpha
        self.param_grid = param_grid
        self.criterion = criterion
        self.loss = loss
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune and fit. Labels of stacked target rows are ignored, and rows of one domain get equal weights.

        `groups`, one per row of X, keeps related source rows in one fold.
        """
        check_choice("weighting", self.weighting, ("plain", *_WEIGHTINGS))
        check_choice("criterion", self.criterion, ("cv", "shimodaira"))
        check_loss(self.loss)
        seed, model, levels = checked_count("random_state", self.random_state, 0), self._model(), self._levels()
        with blaming("param_grid"):
            candidates = [(params, configured(model, params, seed)) for params in ParameterGrid(self.param_grid or {})]
        for _, candidate in candidates:
            weight_argument(candidate)
        needs = Needs("source", classes=is_classifier(model), groups_of_source=True)
        data = parse(X, y, needs, X_target=X_target, sample_domain=sample_domain, groups=groups)
        source, target = data.source, data.unlabelled
        y = source.y if data.classes is None else data.classes[source.y.astype(int)]
        # It must be able to read the target's rows too, whatever labels stand in for theirs.
        own = isinstance(model, JitlEstimator) or reads_table(
            candidates[0][1], joined(source, target), np.resize(y, len(y) + len(target))
        )
        rows, target_rows = (part.table.as_given() if own else part.X for part in (source, target))
        ratio = None if X_target is None and sample_domain is None else self._fit_ratio(X, X_target, sample_domain)
        ratios = np.ones(len(y)) if ratio is None else ratio.weights_
        validation = Validation(rows, y, ratios, target_rows, self._splits(source, y, seed), self.loss)
        score = validation.cross_validate if self.criterion == "cv" else validation.shimodaira

        trials, results = [], []
        for level, weights in self._training_weights(levels, ratio, ratios, data):
            for params, candidate in candidates:
                results.append(score(candidate, weights))
                trials += [(level, {**params, **own}, weights) for own in results[-1].settings]
        _, table, doubts = map(np.concatenate, zip(*results, strict=True))
        status = np.where(np.isfinite(table).all(axis=1), Status.CONVERGED, Status.NOT_FINITE)
        scores = Scores(np.arange(len(trials)), np.where(status[:, None], np.nan, table), status)
        level, params, weights = trials[scores._replace(errors=table + doubts[:, None]).ranking()[0]]
        attributes = {
            "estimator_": fit_weighted(configured(model, params, seed), rows, y, weights),
            "_reads_table": own,
            "ratio_": ratio,
            "weights_": weights,
            "best_params_": {**level, **params},
            "cv_results_": results_table([{**level, **params} for level, params, _ in trials], scores),
            "n_failed_": count_failures(scores),
        }
        return self._set_fitted(attributes, data.encoding)

    def _model(self) -> Any:
        return WeightedKernelRidge() if self.estimator is None else self.estimator

    def _fit_ratio(self, X: Any, X_target: Any, sample_domain: Any) -> Any:
        ratio = ClassifierRatio(random_state=self.random_state) if self.ratio is None else self.ratio
        if not has_fit_parameter(ratio, "X_target") or getattr(ratio, "alpha", False) or getattr(ratio, "joint", False):
            raise ValueError(
                f"ratio must estimate the full ratio of the features, as jitl.KLIEP() does; got {ratio!r}."
            )
        return clone(ratio).fit(X, X_target=X_target, sample_domain=sample_domain)

    def _levels(self) -> list[dict[str, float]]:
        """The settings of the weighting's own hyperparameter."""
        for kind, (name, _) in _WEIGHTINGS.items():
            if kind != self.weighting and getattr(self, name) is not None:
                raise ValueError(f"{name} needs weighting={kind!r}, but weighting is {self.weighting!r}.")
        if self.weighting == "plain":
            return [{}]
        name, default = _WEIGHTINGS[self.weighting]
        values = checked_values(name, default if getattr(self, name) is None else getattr(self, name))
        if values.max() > 1:
            raise ValueError(f"{name} must be from 0 to 1, got {values.max()}.")
        return [{name: value} for value in values.tolist()]

    def _training_weights(
        self, levels: list[dict[str, float]], ratio: Any, ratios: np.ndarray, data: Data
    ) -> Iterator[tuple[dict[str, float], np.ndarray]]:
        # In one domain every level gives equal weights.
        for level in levels[:1] if ratio is None else levels:
            if "relative_alpha" not in level or ratio is None:
                weights = ratios ** level.get("flattening", 1)
            elif level["relative_alpha"] == 1:
                weights = np.ones_like(ratios)
            else:
                shared = ratio.get_params() if isinstance(ratio, ULSIF) else {"random_state": self.random_state}
                weights = (
                    RuLSIF(**{**shared, "alpha": level["relative_alpha"]})
                    .fit(data.source.table.as_given(), X_target=data.unlabelled.table.as_given())
                    .weights_
                )
            yield level, np.maximum(weights / weights.mean(), _LEAST_WEIGHT)

    def _splits(self, source: Rows, y: np.ndarray, seed: int) -> list[Split]:
        cv, groups = self.cv, source.groups
        if groups is None and isinstance(cv, Integral) and is_classifier(self._model()):
            count = checked_count("cv", cv, 2)
            cv = by_copies(lambda rows: _stratified(y[rows], count, seed), copies(source.X, y), len(y))
        splits = target_splits(cv, Domain(source.X, y, np.ones(len(y))), groups, seed)
        if not is_classifier(self._model()):
            return splits
        # A class that a split would hold out whole, such as one with a single row, stays in training instead.
        unseen = [~np.isin(y[test], y[train]) for train, test in splits]
        splits = [(np.r_[train, test[rare]], test[~rare]) for (train, test), rare in zip(splits, unseen, strict=True)]
        return target_splits(splits, Domain(source.X, y, np.ones(len(y))), None)


def _stratified(y: np.ndarray, count: int, seed: int) -> list[Split]:
    """Unlike scikit-learn's stratified folds, these accept classes with fewer rows than folds."""
    fold = np.empty(len(y), int)
    fold[np.lexsort([np.random.default_rng(seed).random(len(y)), np.unique(y, return_inverse=True)[1]])] = (
        np.arange(len(y)) % count
    )
    return [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(count)]
