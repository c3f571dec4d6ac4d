"""Kernel mean matching (Huang et al. 2007)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jitl.core import gaussian_kernel, kmm
from jitl.core.precision import precise_jit
from jitl.estimators.base import Hyperparameter, Plan, check_choice, checked_number
from jitl.estimators.inputs import parse
from jitl.estimators.shift.base import ShiftEstimator, checked_solver, checked_weights
from jitl.estimators.shift.inputs import parse_shift
from jitl.search.hardware import Hardware
from jitl.search.scores import chunks_of, no_usable_setting
from jitl.search.settings import columns_of, table
from jitl.search.shift.evaluator import ShiftEvaluator
from jitl.search.shift.methods import KMMMethod
from jitl.search.shift.programs import Method
from jitl.search.shift.tuning import ShiftModel, tune

_TARGET_ROWS_AT_ONCE = 4096


@precise_jit()
def _kernel_sums(source: Any, target: Any, sigma: float) -> Any:
    return gaussian_kernel(source, target, sigma).sum(axis=1)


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

    The other parameters and attributes are those of `KLIEP`; `n_centers` only affects the tuning.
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
        if self.joint:
            source, target, groups, columns = parse(X, y, y_target=y_target, **data)
            if not len(source.y):
                raise ValueError("X_target or sample_domain is needed, to say which rows are the source.")
            samples = parse_shift(np.c_[source.X, source.y], np.c_[target.X, target.y], groups=groups)
            samples = samples._replace(columns=columns and [*columns, "y"])
        else:
            samples = parse_shift(X, **data)
        n, plan = len(samples.X_source), self._plan_samples(samples)
        self._limits(n)
        remedy = "use a sample of the rows, or another ratio estimator"
        Hardware.one_device().spare_numbers(
            n * (4 * n + _TARGET_ROWS_AT_ONCE), plan.study.dtype, f"{n:,} source rows", remedy
        )
        return plan

    def _search(self, evaluator: ShiftEvaluator, average: bool) -> ShiftModel:
        model = tune(evaluator, average)
        if not average:
            return model
        # Only one problem is solved, so the near-best settings are averaged themselves, in logs.
        middle = {name: np.prod(values**model.shares) for name, values in columns_of(model.settings).items()}
        return model._replace(settings=table(middle), shares=np.ones(1))

    def _adopt(self, model: ShiftModel, plan: Plan) -> Self:
        super()._adopt(model, plan)
        # The label was one of the matched columns, but is no feature.
        n_features = self.n_features_in_ - self.joint
        return self._set_fitted(dict(vars(self)), n_features, plan.columns and plan.columns[:n_features])

    def _attributes(self, model: ShiftModel, plan: Plan) -> dict[str, Any]:
        source, target = (rows.astype(plan.study.dtype) for rows in (plan.study.X_source, plan.study.X_target))
        sigma, ridge = (float(model.settings[name][0]) for name in ("sigma", "ridge"))
        sums = np.sum([_kernel_sums(source, rows, sigma) for rows in chunks_of(target, _TARGET_ROWS_AT_ONCE)], axis=0)
        solved = kmm(
            gaussian_kernel(source, source, sigma),
            sums / len(target),
            ridge,
            *self._limits(len(source)),
            solver=self.solver,
        )
        if solved.status:
            raise no_usable_setting(np.asarray(solved.status))
        return {"weights_": checked_weights(np.array(solved.solution, np.float64)), "_score_unit": 1.0}
