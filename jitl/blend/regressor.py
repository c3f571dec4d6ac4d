"""The estimator to reach for: a blend of several ways to borrow from a source, and of none."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils.validation import check_is_fitted

from jitl.blend.calibration import Calibration, label_range
from jitl.blend.constants import Constants
from jitl.blend.dependence import drift, replicates
from jitl.blend.events import Events
from jitl.blend.fitting import Fitter, pilot_rows
from jitl.blend.hand_over import HandOver, hand_over
from jitl.blend.linear import is_collinear
from jitl.blend.members import Member, UserModel
from jitl.blend.mixture import Mixture
from jitl.blend.nesting import Nesting
from jitl.blend.noise import SourceNoise, noise_at
from jitl.blend.process import check_memory
from jitl.blend.recipe import Recipe
from jitl.blend.report import TransferReport
from jitl.core import GaussianLikelihood
from jitl.data.copies import copies
from jitl.data.domain import Split
from jitl.data.folds import restricted, target_splits
from jitl.data.parsing import Needs, parse
from jitl.data.record import Data, joined
from jitl.data.table import Table
from jitl.estimators.base import JitlEstimator, Regressor, WeightingEstimator
from jitl.estimators.checks import checked_centres, checked_dtype, checked_number
from jitl.estimators.outside import reads_table
from jitl.runtime.hardware import Hardware, computing_in
from jitl.runtime.jobs import finished, side_by_side
from jitl.runtime.padding import chunks_of
from jitl.runtime.streaming import Stream

_MOST_SPLITS = 200
_ROWS_AT_ONCE = 16384
_LIKELIHOOD = GaussianLikelihood()


class TransferRegressor(Regressor, WeightingEstimator):
    """Blends models of the target alone, source models corrected on the target, and a model of the agreeing rows.

    It needs no tuning, takes tables as they come, and says whether the source helped: see `report`.

    Parameters
    ----------
    members
        More scikit-learn regressors for the blend: a list, or a dict by name. Each is fitted on the target alone, and
        on each source and then corrected. One whose `fit` takes `sample_domain` gets all the rows instead.
    cv
        A fold count, a scikit-learn splitter or a list of (train, test) indices, over the labelled target rows.
    n_centers
        As for `WeightedKernelRidge`, for each source's models.
    dtype
        float32 or float64. None means float64 where the device has it.

    Attributes
    ----------
    member_shares_
        Each member's share of the prediction, by name.
    weights_
        How much each source row counts in the blend, with a mean of 1.
    n_copies_
        How many source rows copy a labelled target row. They count once, as target rows.
    path_
        "exact", or "low-rank" where a domain is too large for that.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    member_shares_: dict[str, float]
    _blend: list[tuple[float, Member]]
    _constants = Constants()
    _beyond: HandOver | None
    _report: TransferReport | None
    _calibration: Calibration | None
    _noise: SourceNoise | None
    _label_range: tuple[float, float]

    def __init__(
        self, *, members: Any = None, cv: Any = 5, n_centers: int | str | None = None, dtype: DTypeLike | None = None
    ) -> None:
        self.members = members
        self.cv = cv
        self.n_centers = n_centers
        self.dtype = dtype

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
        """Fit, on any form of data that `DITL.fit` takes. Each id of 0 or more in `sample_domain` is its own source."""
        outside, dtype = self._outside_members(), checked_dtype(self.dtype)
        data = parse(
            X, y, Needs(copes=True), X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups
        )
        data.require_two_rows()
        source, target, ids, constants = data.source, data.target, data.source.ids, self._constants
        groups, splits, dependence = _folded(data, self.cv, constants)
        largest = max(len(source.y), len(target.y))
        n_centres = checked_centres(self.n_centers, largest, 0)
        if len(splits) > _MOST_SPLITS:
            raise ValueError(f"cv gives {len(splits):,} splits, and the limit is {_MOST_SPLITS}: use fewer folds.")
        nesting = Nesting.of(splits, ~np.isin(np.arange(len(target.y)), pilot_rows(len(target), constants)))
        stream = Stream(Hardware.for_fit(n_centres is not None), dtype)
        check_memory(stream, largest, target.X.shape[1], n_centres)
        with computing_in(dtype):
            collinear = is_collinear([source.X, target.X], constants)
            fitter = Fitter(target, data.encoding.units, nesting, stream, self.n_centers, constants, collinear)
            events = Events.of(source.y, target.y, nesting.masks, constants)
            recipe = Recipe(fitter, _user_models(outside, data), len(np.unique(ids)) > 1, events)
            candidates, agreement, (noise, noise_at_target) = finished(recipe.candidates(source))
            scarcity = events.scarcity if events else np.zeros(len(nesting.masks))
            mixture = Mixture.of(candidates, _LIKELIHOOD, nesting, target.y, scarcity, constants)
            report = calibration = None
            if nesting.outer:
                in_runs = isinstance(self.cv, Integral) and target.groups is None and not dependence
                report, calibration = self._assessed(
                    mixture, nesting, ids, groups, dependence, noise_at_target, in_runs
                )
                calibration = calibration._replace(borrowed=events.unseen(target.y, bool(noise)) if events else 0.0)
        outer = hand_over(candidates, mixture.shares, source, target.y, constants.trusted_share)
        kept = [index for index, share in enumerate(mixture.shares) if share or (outer and outer.member == index)]
        weights = mixture.row_weights(ids, agreement)
        attributes = {
            "_blend": [(float(mixture.shares[index]), candidates[index].member) for index in kept],
            "_beyond": outer and outer._replace(member=kept.index(outer.member)),
            "_label_range": label_range(source.y, target.y, constants),
            "_noise": noise,
            "_calibration": calibration,
            "_report": report,
            "member_shares_": mixture.member_shares(),
            "weights_": data.at_given_rows(weights * data.n_source / max(1, len(ids))),
            "n_copies_": data.n_copies,
            "path_": "exact" if n_centres is None else "low-rank",
        }
        return self._set_fitted(attributes, data.encoding)

    def _assessed(
        self,
        mixture: Mixture,
        nesting: Nesting,
        ids: np.ndarray,
        groups: np.ndarray | None,
        dependence: str,
        noise: np.ndarray,
        in_runs: bool,
    ) -> tuple[TransferReport, Calibration]:
        """What the outer folds show. `noise` is the source's, at the target's rows. Folds may be `in_runs` of rows."""
        tests, held_out = [layer.test for layer in nesting.outer], mixture.held_out(nesting)
        y = mixture.stacking.y[tested := np.concatenate(tests)]
        residuals, varies, wander = y - held_out[..., 0], bool(np.ptp(y)), 0.0
        if in_runs and varies:
            # Copies of a row have one error, which would pass for a drift.
            first = np.isin(tested, tested if groups is None else np.unique(groups, return_index=True)[1])
            folds = np.repeat(np.arange(len(tests)), [*map(len, tests)])
            wander = drift([residuals[0, first & (folds == fold)] for fold in range(len(tests))], self._constants)
        shares = mixture.member_shares(), mixture.source_shares(ids)
        report = TransferReport.of(residuals, tested, groups, *shares, varies, "order" if wander else dependence)
        calibration = Calibration.of(held_out[0], noise[tested], y, report.n_scored, self._constants)
        return report, calibration._replace(drift=wander)

    @overload
    def predict(
        self, X: ArrayLike, return_std: Literal[False] = False, *, sample_domain: ArrayLike | None = None
    ) -> np.ndarray: ...
    @overload
    def predict(
        self, X: ArrayLike, return_std: Literal[True], *, sample_domain: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def predict(
        self, X: ArrayLike, return_std: bool = False, *, sample_domain: ArrayLike | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the target's label for each row of X and, with `return_std`, the standard deviation of its error."""
        calibration = self._calibrated() if return_std else None
        predictions, noise = self._distributions(self._checked_table(X, sample_domain), return_std)
        means = predictions[:, 0].clip(*self._label_range)
        return means if calibration is None else (means, calibration.deviations(predictions, noise))

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike) -> np.ndarray:
        """The values (rows, quantiles) below which these shares of new target labels fall."""
        levels = [checked_number("quantiles", level, 1e-9, 1 - 1e-9) for level in np.ravel(quantiles).tolist()]
        calibration = self._calibrated()
        predictions, noise = self._distributions(self._checked_table(X), True)
        # A mean far beyond a bound would otherwise leave an interval of no width.
        predictions[:, 0] = predictions[:, 0].clip(*self._label_range)
        return calibration.quantiles(predictions, noise, np.array(levels)).clip(*self._label_range)

    def predict_interval(self, X: ArrayLike, confidence: float = 0.9) -> np.ndarray:
        """The lower and upper ends (rows, 2) of intervals that hold this share of new target labels."""
        confidence = checked_number("confidence", confidence, 1e-6, 1 - 1e-6)
        return self.predict_quantiles(X, [(1 - confidence) / 2, (1 + confidence) / 2])

    def _distributions(self, table: Table, spread: bool) -> tuple[np.ndarray, np.ndarray]:
        """The blend's means and deviations (rows, 2), and the source's noise. Without `spread`, only the means hold."""
        rows, blocks = self._encoding(table), chunks_of(np.arange(len(table)), _ROWS_AT_ONCE)
        table = self._encoding.without_new_gaps(table) if self.members else table
        predictions, noise = zip(*(self._blended(rows[at], table.rows(at), spread) for at in blocks), strict=True)
        return np.concatenate(predictions), np.concatenate(noise)

    def _blended(self, X: np.ndarray, table: Table, spread: bool) -> tuple[np.ndarray, np.ndarray]:
        jobs = [member(X, table, spread) for _, member in self._blend]
        *each, noise = finished(side_by_side([*jobs, noise_at(self._noise if spread else None, X, table)]))
        blended = _LIKELIHOOD.mixed(np.array([share for share, _ in self._blend]), np.array(each))
        return blended if self._beyond is None else self._beyond(blended, each[self._beyond.member]), noise

    def report(self) -> TransferReport:
        """Whether the source helped, by nested cross-validation, and each member's and source's share."""
        self._calibrated()
        assert self._report is not None
        return self._report

    def _calibrated(self) -> Calibration:
        check_is_fitted(self)
        if self._calibration is None:
            raise ValueError("No target row could be held out: reports and intervals need at least 2 labelled ones.")
        return self._calibration

    def _outside_members(self) -> dict[str, Any]:
        if not isinstance(self.members, Mapping | list | tuple | None):
            raise TypeError(f"members must be a list or a dict of regressors, got {self.members!r}.")
        given = self.members.items() if isinstance(self.members, Mapping) else self.members or ()
        named, seen = {}, Counter[str]()
        for entry in given:
            name, model = entry if isinstance(entry, tuple) and len(entry) == 2 else (type(entry).__name__, entry)
            if isinstance(model, type) or not all(hasattr(model, need) for need in ("fit", "predict", "get_params")):
                raise TypeError(f"members must hold scikit-learn regressors, got {model!r}.")
            if getattr(getattr(model, "__sklearn_tags__", lambda: None)(), "estimator_type", None) == "classifier":
                raise TypeError(f"members must hold regressors, but {model!r} is a classifier.")
            seen[name] += 1
            named[str(name) if seen[name] == 1 else f"{name} {seen[name]}"] = model
        return named


def _user_models(models: dict[str, Any], data: Data) -> dict[str, UserModel]:
    """jitl's own estimators get the encoded rows, which spares each of their fits the same work and warnings."""
    if not models:
        return {}
    rows = joined(data.source, data.target)
    return {
        name: UserModel(model, not isinstance(model, JitlEstimator) and reads_table(model, rows, rows.y))
        for name, model in models.items()
    }


def _folded(data: Data, cv: Any, constants: Constants) -> tuple[np.ndarray | None, list[Split], str]:
    """The target's groups and splits, and "replicates" if the groups are those."""
    target = data.target
    if isinstance(cv, Integral):
        if target.groups is not None:
            return target.groups, target_splits(cv, target.domain, target.groups), ""
        same, near = copies(target.X, target.y), replicates(target.X, data.source.X, constants)
        if near is not None and (same is None or near.max() < same.max()):
            return near, target_splits(cv, target.domain, near), "replicates"
        return same, target_splits(cv, target.domain, None), ""
    if len(target) == data.n_target:
        return target.groups, target_splits(cv, target.domain, target.groups), ""
    # The user's own splits count every row, so a neighbour stands in for each one that was set aside.
    given = target.rows(np.searchsorted(target.positions, np.arange(data.n_target)).clip(max=len(target) - 1))
    return target.groups, restricted(target_splits(cv, given.domain, given.groups), target.positions, data.n_target), ""
