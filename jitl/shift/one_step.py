"""One-step covariate shift adaptation: the weights and the predictor are learnt together."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import softmax
from sklearn.utils.metaestimators import available_if

from jitl.data.parsing import Needs, parse
from jitl.data.record import Data
from jitl.data.scaling import Scaling, moments
from jitl.estimators.base import Classifier, Regressor
from jitl.estimators.checks import check_choice, checked_count
from jitl.neural.network import Network, TrainedNetwork
from jitl.runtime.hardware import computing_in
from jitl.shift.base import Expansion, ShiftEstimator, checked_weights
from jitl.shift.one_step_method import OneStepMethod
from jitl.shift.one_step_networks import fit_networks
from jitl.shift.overlap import check_overlap
from jitl.shift.programs import Method
from jitl.tuning.estimator import Hyperparameter, Plan
from jitl.tuning.tuner import Model


class _OneStep(ShiftEstimator):
    _hyperparameters = ("sigma", "ridge", "eta", "ratio_ridge")
    _losses: ClassVar[tuple[str, ...]]

    loss: str
    rounds: int
    network: Network | None
    _scores: Expansion | TrainedNetwork

    @abstractmethod
    def _targets(self, data: Data) -> tuple[Scaling, np.ndarray]:
        """The units, and the source's labels (n, C) as the loss takes them."""

    def _parsed(self, X: Any, y: Any, **data: Any) -> Data:
        needs = Needs("source", classes=isinstance(self, Classifier), as_checkpoint_1=self._as_checkpoint_1)
        return parse(X, y, needs, **data)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Tune and fit on labelled source rows and unlabelled target rows. Labels of stacked target rows are ignored.

        With neither `X_target` nor `sample_domain`, the source is its own target.
        """
        if self.network is None:
            return self._fit(X, y, X_target=X_target, sample_domain=sample_domain, groups=groups)
        given = [name for name, values in self._given_grid().items() if values is not None]
        if given:
            raise ValueError(
                f"{', '.join(given)} must be None when a network is given: they belong to the kernel model."
            )
        check_choice("loss", self.loss, self._losses)
        counts = checked_count("rounds", self.rounds, 1), checked_count("random_state", self.random_state, 0)
        data = self._parsed(X, y, X_target=X_target, sample_domain=sample_domain)
        check_overlap(data)
        scaling, targets = self._targets(data)
        with computing_in(np.dtype(np.float32)):
            source = data.source.X, targets
            scores, weights = fit_networks(self.network, source, data.unlabelled.X, scaling, self.loss, *counts)
        attributes = {
            "_scores": scores,
            "_study": None,
            "weights_": weights,
            **({} if data.classes is None else {"classes_": data.classes}),
        }
        return self._set_fitted(attributes, data.encoding)

    def _plan(self, X: Any, y: Any, **data: Any) -> Plan:
        if self.network is not None:
            raise ValueError("network must be None in a sweep, which searches the kernel model's grids.")
        read = self._parsed(X, y, **data)
        return self._plan_samples(read, *self._targets(read))

    def _method(self) -> Method:
        check_choice("loss", self.loss, self._losses)
        return OneStepMethod(self.loss, intercept=isinstance(self, Classifier))

    def _constants(self) -> dict[str, float]:
        return {"rounds": checked_count("rounds", self.rounds, 1)}

    def _attributes(self, model: Model, plan: Plan) -> dict[str, Any]:
        X_source, _ = plan.data["source data"]
        weights = checked_weights(Expansion.of(model, "eta", plan)(X_source)[:, 0])
        return {"_scores": Expansion.of(model, "sigma", plan), "weights_": weights / weights.mean(), "_score_unit": 1.0}


class OneStepRegressor(Regressor, _OneStep):
    """Minimises a bound on the target's risk, J = (mean_source g loss)² + mean_source g² - 2 mean_target g.

    The predictor and the weight function g are both sums of Gaussian bumps at target rows. Scores are held-out values
    of -J, with both samples folded.

    Parameters
    ----------
    loss
        "squared", or "tukey", which ignores errors beyond 4.685 (standard deviations of the label, if `standardize`).
    sigma, ridge
        The predictor's width, and the penalty on its coefficients beside the mean weighted loss.
    eta, ratio_ridge
        The same for g.
    rounds
        How often g and the predictor are fitted in turn.
    network
        A `Network` to use as the predictor instead. g is then a small network, and no grid is searched.

    The other parameters and attributes are those of `KLIEP`.
    """

    _losses = ("squared", "tukey")

    def __init__(
        self,
        *,
        loss: str = "squared",
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        eta: Hyperparameter = None,
        ratio_ridge: Hyperparameter = None,
        rounds: int = 5,
        network: Network | None = None,
        cv: Any = 5,
        n_centers: int = 50,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.loss = loss
        self.sigma = sigma
        self.ridge = ridge
        self.eta = eta
        self.ratio_ridge = ratio_ridge
        self.rounds = rounds
        self.network = network
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        rows = self._checked_rows(X, sample_domain)
        return self._scores.scaling.original_labels(self._scores(rows)[:, 0])

    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        return {
            "sigma": distance * np.array([0.35, 0.7, 1.4]),
            "ridge": (1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1),
            "eta": distance * np.array([0.7, 12]),
            "ratio_ridge": (0.1, 1),
        }

    def _targets(self, data: Data) -> tuple[Scaling, np.ndarray]:
        y, scaling = data.source.y, data.scaling(self.standardize)
        if self.standardize:
            mean, spread = map(float, moments(y, np.ones(len(y))))
            scaling = scaling._replace(label_offset=mean, label_unit=spread or 1.0)
        return scaling, scaling.labels(y)[:, None]


class OneStepClassifier(Classifier, _OneStep):
    """`OneStepRegressor` for classes. `loss` is "softmax", or "hinge" (one class against the rest)."""

    _losses = ("softmax", "hinge")
    classes_: np.ndarray

    def __init__(
        self,
        *,
        loss: str = "softmax",
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        eta: Hyperparameter = None,
        ratio_ridge: Hyperparameter = None,
        rounds: int = 5,
        network: Network | None = None,
        cv: Any = 5,
        n_centers: int = 50,
        standardize: bool = True,
        average: bool | str = "auto",
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.loss = loss
        self.sigma = sigma
        self.ridge = ridge
        self.eta = eta
        self.ratio_ridge = ratio_ridge
        self.rounds = rounds
        self.network = network
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.average = average
        self.random_state = random_state
        self.dtype = dtype

    def decision_function(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """A score per class or, for two classes, the second's lead over the first."""
        rows = self._checked_rows(X, sample_domain)
        scores = self._scores(rows)
        return scores if len(self.classes_) != 2 else scores @ ([-1, 1] if scores.shape[1] == 2 else [1])

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        scores = self.decision_function(X, sample_domain=sample_domain)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]

    @available_if(lambda self: self.loss == "softmax")
    def predict_proba(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        rows = self._checked_rows(X, sample_domain)
        return softmax(self._scores(rows), axis=1)

    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        return {
            "sigma": distance * np.array([0.35, 0.7]),
            "ridge": (1e-5, 1e-4, 1e-3, 0.01),
            "eta": distance * np.array([0.7, 12]),
            "ratio_ridge": (0.03, 1),
        }

    def _targets(self, data: Data) -> tuple[Scaling, np.ndarray]:
        data.require_two_classes()
        count = int(data.source.y.max()) + 1
        targets = np.eye(count)[data.source.y.astype(int), int(self.loss == "hinge" and count == 2) :]
        return data.scaling(self.standardize), targets

    def _attributes(self, model: Model, plan: Plan) -> dict[str, Any]:
        return {**super()._attributes(model, plan), "classes_": plan.given.classes}
