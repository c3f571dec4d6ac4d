"""The estimator to reach for: a blend of several ways to borrow from a source, and of none."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from jitl.blend.constants import Constants
from jitl.blend.fitting import Fitter, pilot_rows
from jitl.blend.hand_over import HandOver, hand_over
from jitl.blend.members import Candidate, Member, UserModel
from jitl.blend.nesting import Nesting, Stacking
from jitl.blend.process import check_memory
from jitl.blend.recipe import Recipe
from jitl.blend.report import TransferReport
from jitl.core import GaussianLikelihood
from jitl.data.copies import copies
from jitl.data.domain import Split
from jitl.data.folds import restricted, target_splits
from jitl.data.parsing import Needs, parse
from jitl.data.record import Data, Rows, joined
from jitl.data.table import Table
from jitl.estimators.base import JitlEstimator, Regressor, WeightingEstimator
from jitl.estimators.checks import checked_centres, checked_dtype, checked_number
from jitl.estimators.outside import reads_table
from jitl.runtime.hardware import Hardware, computing_in
from jitl.runtime.jobs import finished, side_by_side
from jitl.runtime.padding import chunks_of
from jitl.runtime.streaming import Stream

# A member with less of the blend than this is not worth keeping.
_LEAST_SHARE = 1e-4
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
        How well each source row agrees with the target, with a mean of 1. Only one member trains on these.
    n_copies_
        How many source rows copy a labelled target row. They count once, as target rows.
    path_
        "exact", or "low-rank" where a domain is too large for that.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    member_shares_: dict[str, float]
    _blend: list[tuple[float, Member]]
    _constants = Constants()
    _beyond: HandOver | None = None
    _report: TransferReport | None
    _held_out_errors: np.ndarray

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
        source, target, ids, (groups, splits) = data.source, data.target, data.source.ids, _folded(data, self.cv)
        largest = max(len(source.y), len(target.y))
        n_centres = checked_centres(self.n_centers, largest, 0)
        if len(splits) > _MOST_SPLITS:
            raise ValueError(f"cv gives {len(splits):,} splits, and the limit is {_MOST_SPLITS}: use fewer folds.")
        nesting = Nesting.of(splits, ~np.isin(np.arange(len(target.y)), pilot_rows(len(target), self._constants)))
        stream = Stream(Hardware.for_fit(n_centres is not None), dtype)
        check_memory(stream, largest, target.X.shape[1], n_centres)
        with computing_in(dtype):
            fitter = Fitter(target, data.encoding.units, nesting, stream, self.n_centers, self._constants)
            members = _user_models(outside, data)
            candidates, weights = finished(Recipe(fitter, members, len(np.unique(ids)) > 1).candidates(source))
        attributes = _blend_of(candidates, nesting, source, target.y, groups, self._constants)
        attributes |= {
            "weights_": data.at_given_rows(weights * data.n_source / max(1, len(ids))),
            "n_copies_": data.n_copies,
            "path_": "exact" if n_centres is None else "low-rank",
        }
        return self._set_fitted(attributes, data.encoding)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Predict the target's label for each row of X."""
        table = self._checked_table(X, sample_domain)
        rows, blocks = self._encoding(table), chunks_of(np.arange(len(table)), _ROWS_AT_ONCE)
        table = self._encoding.without_new_gaps(table) if self.members else table
        return np.concatenate([self._blended(rows[block], table.rows(block))[:, 0] for block in blocks])

    def _blended(self, X: np.ndarray, table: Table) -> np.ndarray:
        each = finished(side_by_side(member(X, table) for _, member in self._blend))
        blended = _LIKELIHOOD.mixed(np.array([share for share, _ in self._blend]), np.array(each))
        return blended if self._beyond is None else self._beyond(blended, each[self._beyond.member])

    def predict_interval(self, X: ArrayLike, confidence: float = 0.9) -> np.ndarray:
        """The lower and upper ends (rows, 2) of intervals that hold this share of new target labels, on average.

        Their half-width is the conformal quantile of the held-out residuals. Where there are too few for that, it is
        the larger of the largest residual and Student's t bound.
        """
        reach = self._half_width(confidence)
        return self.predict(X)[:, None] + [-reach, reach]

    def _half_width(self, confidence: float) -> float:
        confidence, errors = checked_number("confidence", confidence, 1e-6, 1 - 1e-6), self._errors()
        # Repeated splits score a row several times, which makes it no more informative.
        count = self.report().n_scored
        rank = int(np.ceil(np.ceil((count + 1) * confidence - 1e-9) * len(errors) / count))
        student = stats.t.ppf((1 + confidence) / 2, count) * np.hypot.reduce(errors) / np.sqrt(len(errors))
        return errors[rank - 1] if rank <= len(errors) else max(errors[-1], student)

    def report(self) -> TransferReport:
        """Whether the source helped, by nested cross-validation, and each member's and source's share."""
        self._errors()
        assert self._report is not None
        return self._report

    def _errors(self) -> np.ndarray:
        check_is_fitted(self)
        if not len(self._held_out_errors):
            raise ValueError("No target row could be held out: reports and intervals need at least 2 labelled ones.")
        return self._held_out_errors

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


def _folded(data: Data, cv: Any) -> tuple[np.ndarray | None, list[Split]]:
    """The target's groups and splits."""
    target = data.target
    if isinstance(cv, Integral):
        groups = copies(target.X, target.y) if target.groups is None else target.groups
        return groups, target_splits(cv, target.domain, groups)
    if len(target) == data.n_target:
        return target.groups, target_splits(cv, target.domain, target.groups)
    # The user's own splits count every row, so a neighbour stands in for each one that was set aside.
    given = target.rows(np.searchsorted(target.positions, np.arange(data.n_target)).clip(max=len(target) - 1))
    return target.groups, restricted(target_splits(cv, given.domain, given.groups), target.positions, data.n_target)


def _blend_of(
    candidates: list[Candidate],
    nesting: Nesting,
    source: Rows,
    y: np.ndarray,
    groups: np.ndarray | None,
    constants: Constants,
) -> dict[str, Any]:
    failed = [candidate.name for candidate in candidates if not np.isfinite(candidate.predictions[..., 0]).all()]
    if failed:
        raise ValueError(f"The member(s) {failed} are singular to working precision: try dtype='float64'.")
    prior = np.array([np.broadcast_to(c.prior, len(nesting.masks)) for c in candidates])
    stacking = Stacking(_LIKELIHOOD, np.array([c.predictions for c in candidates]), y, prior, constants.temperature)
    shares = stacking.shares(nesting.final)
    shares = np.where(shares >= _LEAST_SHARE, shares, 0) / shares[shares >= _LEAST_SHARE].sum()
    pairs = list(zip(shares.tolist(), candidates, strict=True))
    member_shares = {candidate.name: share for share, candidate in pairs}
    report, held_out = None, np.zeros((2, 0))
    if nesting.outer:
        tested = np.concatenate([layer.test for layer in nesting.outer])
        alone = stacking.among(np.array([not c.sources for c in candidates]))
        held_out = np.array([y[tested] - blend.held_out(nesting.outer)[:, 0] for blend in (stacking, alone)])
        source_shares = {
            i: sum(share * c.sources.get(i, 0) for share, c in pairs) for i in np.unique(source.ids).tolist()
        }
        report = TransferReport.of(held_out, tested, groups, member_shares, source_shares)
    outer = hand_over(candidates, shares, source, y, constants.trusted_share)
    kept = [index for index, share in enumerate(shares) if share or (outer and outer.member == index)]
    return {
        "_blend": [(pairs[index][0], candidates[index].member) for index in kept],
        "_beyond": outer and outer._replace(member=kept.index(outer.member)),
        "_held_out_errors": np.sort(np.abs(held_out[0])),
        "_report": report,
        "member_shares_": member_shares,
    }
