"""Kernel mean matching (Huang et al. 2007)."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import Tags

from jitl.core import gaussian_kernel, kmm
from jitl.data.centres import MOST_EXACT_ROWS, sample_size, sampled_centres
from jitl.data.parsing import Needs, parse
from jitl.data.record import Data
from jitl.estimators.checks import check_choice, checked_number
from jitl.runtime.hardware import Hardware
from jitl.runtime.jobs import fetch, finished
from jitl.runtime.padding import padded_rows
from jitl.runtime.policy import MANY
from jitl.runtime.streaming import Stream
from jitl.shift.all_rows import AllRows
from jitl.shift.base import ShiftEstimator, checked_solver, checked_weights
from jitl.shift.evaluator import ShiftEvaluator
from jitl.shift.methods import KMMMethod
from jitl.shift.programs import Method
from jitl.shift.streamed_newton import streamed_kmm
from jitl.tuning.estimator import Hyperparameter, Plan
from jitl.tuning.scores import no_usable_setting
from jitl.tuning.settings import columns_of, table
from jitl.tuning.tuner import Model, tune

_FEWEST_FINAL_CENTRES = 512


def _with_labels_as_features(data: Data) -> Data:
    if not data.n_source:
        raise ValueError("X_target or sample_domain is needed, to say which rows are the source.")
    if min(len(data.source), len(data.target)) < 2:
        raise ValueError("At least 2 labelled samples are needed of each domain, beside those that copy the other's.")
    source, target = (replace(rows, X=np.c_[rows.X, rows.y]) for rows in (data.source, data.target))
    return replace(data, source=source, target=target.rows(slice(0)), unlabelled=target)


class KMM(ShiftEstimator):
    """Source weights whose kernel mean matches the target's. They exist at the source rows alone.

    It minimises wᵀKw / 2 - κᵀw + ridge |w - 1|² / 2, with κ_i = (n / m) Σ_j k(x_i, target_j). `ridge=0` is the
    published problem, whose optimum is spiky even between two samples of one distribution.

    Parameters
    ----------
    sigma, ridge
        Numbers, sequences to search, or None. Scores are `LSIF`'s, for the problem without its bounds.
    bound
        The largest weight, B.
    slack
        How far the mean weight may be from 1, ε. None means 1 - 1 / sqrt(n).
    joint
        Match (x, y) rather than x, which needs the target's labels.

    The other parameters and attributes are those of `KLIEP`. `n_centers` affects the tuning and, past 3,200 source
    rows, the low-rank kernel matrix, which has at least 512.
    """

    _hyperparameters = ("sigma", "ridge")
    average = "auto"

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        bound: float = 1000.0,
        slack: float | None = None,
        joint: bool = False,
        solver: str = "auto",
        cv: Any = 5,
        n_centers: int = 100,
        standardize: bool = True,
        random_state: int = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.sigma = sigma
        self.ridge = ridge
        self.bound = bound
        self.slack = slack
        self.joint = joint
        self.solver = solver
        self.cv = cv
        self.n_centers = n_centers
        self.standardize = standardize
        self.random_state = random_state
        self.dtype = dtype

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """As `KLIEP.fit`. The labels are ignored unless `joint` is set."""
        return self._fit(X, y, X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.joint)
        return tags

    def _method(self) -> Method:
        return KMMMethod()

    def _default_grid(self, distance: float, n_source: int) -> dict[str, Any]:
        return {"sigma": distance * np.array([0.3, 0.5, 0.8, 1.3]), "ridge": n_source * np.geomspace(1e-3, 3, 8)}

    def _limits(self, n_source: int) -> tuple[float, float]:
        slack = 1 - n_source**-0.5 if self.slack is None else checked_number("slack", self.slack, 0, 1)
        return checked_number("bound", self.bound, 1, 1e12), slack

    def _plan(self, X: Any, y: Any, y_target: Any = None, **data: Any) -> Plan:
        check_choice("joint", self.joint, (True, False))
        checked_solver(self.solver)
        needs = Needs("both" if self.joint else "none", as_checkpoint_1=self._as_checkpoint_1)
        read = (
            _with_labels_as_features(parse(X, y, needs, y_target=y_target, **data))
            if self.joint
            else parse(X, None, needs, **data)
        )
        n, plan = len(read.source), self._plan_samples(read)
        self._limits(n)
        size = self._final_centres(n) if plan.study.streams else n
        # A sample's ridge weighs as much against each row as it will against each of all the rows.
        return plan._replace(study=replace(plan.study, constants={"n_source": float(n)}, final_size=size))

    def _streams(self, n_source: int, n_target: int, n_centres: int) -> bool:
        return n_source > max(MOST_EXACT_ROWS, n_centres) or n_target > sample_size(n_centres)

    def _final_centres(self, n_source: int) -> int:
        return n_source if n_source <= MOST_EXACT_ROWS else min(n_source, max(self.n_centers, _FEWEST_FINAL_CENTRES))

    def _search(self, evaluator: ShiftEvaluator, average: bool) -> Model:
        model = tune(evaluator, average)
        if not model.averaged:
            return model
        # Only one problem is solved, so the near-best settings are averaged themselves, in logs.
        middle = {name: np.prod(values**model.shares) for name, values in columns_of(model.settings).items()}
        return model._replace(settings=table(middle), shares=np.ones(1))

    def _attributes(self, model: Model, plan: Plan) -> dict[str, Any]:
        study, (sigma, ridge) = plan.study, (float(model.settings[name][0]) for name in ("sigma", "ridge"))
        source, limits = study.X_source, self._limits(len(study.X_source))
        stream = Stream(Hardware.for_fit(study.streams), study.dtype)
        weights: Any
        status: Any
        if study.streams and len(source) > MOST_EXACT_ROWS:
            centres = sampled_centres(source, self._final_centres(len(source)), seed=study.seed)
            rows = AllRows(stream, source, study.X_target, centres)
            weights, status = finished(streamed_kmm(rows, sigma, ridge, *limits))
        else:
            points: Any = padded_rows(source).astype(study.dtype)
            K, means = (
                gaussian_kernel(points, points, sigma),
                AllRows(stream, study.X_target, source, points).source_means(sigma),
            )
            panels = stream.policy.panels(len(K), MANY)
            weights, status = fetch(kmm(K, means, ridge, *limits, self.solver, len(source), panels)[:2])
        if status:
            raise no_usable_setting(np.asarray(status))
        weights = plan.given.at_given_rows(checked_weights(np.array(weights, np.float64)[: len(source)]))
        return {"weights_": weights, "_score_unit": 1.0}
