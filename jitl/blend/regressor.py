"""The estimator to reach for: a blend of several ways to borrow from a source, and of none."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils.validation import check_is_fitted

from jitl.blend.borrowing import borrowing, terms_of
from jitl.blend.calibration import Calibration
from jitl.blend.constants import Constants
from jitl.blend.draft import LIKELIHOOD, Draft, starting_kernel
from jitl.blend.hand_over import HandOver
from jitl.blend.members import Member
from jitl.blend.noise import SourceNoise, guess_at, noise_at
from jitl.blend.report import TransferReport, TransferReports
from jitl.data.parsing import Needs, parse
from jitl.data.table import Table
from jitl.estimators.base import WeightingEstimator
from jitl.estimators.checks import checked_dtype, checked_number
from jitl.estimators.outputs import SeveralOutputs, in_order, naming, output_names
from jitl.runtime.hardware import Hardware, computing_in
from jitl.runtime.jobs import Job, finished, side_by_side
from jitl.runtime.padding import chunks_of

_ROWS_AT_ONCE = 16384


def _named(output: Hashable | None, job: Job[Draft]) -> Job[Draft]:
    with naming(output):
        return (yield from job)


class TransferRegressor(SeveralOutputs, WeightingEstimator):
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
    output_names_
        Only where y has several columns. The attributes above, but for `weights_`, are then dicts by these names.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _by_output = ("member_shares_", "n_copies_", "path_")
    _borrowing: np.ndarray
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
        names, constants = output_names(y), self._constants
        given = {"X_target": X_target, "y_target": in_order("y_target", y_target, names or None)}
        given |= {"sample_domain": sample_domain, "groups": groups}
        copies, outputs = self._copies(len(names)) or [self], []
        for own, name in zip(copies, names or [None], strict=True):
            with naming(name):
                outputs.append(parse(X, y, Needs(copes=True, output=own._output), **given))
                outputs[-1].require_two_rows()
        with computing_in(dtype):
            start = starting_kernel(outputs, dtype, constants) if names else None
            options = copies[0].cv, self.n_centers, dtype, outside, constants.among(len(outputs)), start
            # The user's models may not be safe to call from several threads.
            threads = 1 if outside else Hardware.one_device().policy.threads
            jobs = (Draft.of(data, *options) for data in outputs)
            drafts = finished(side_by_side(map(_named, names or [None], jobs, strict=True), threads))
            coefficients, held_out = borrowing(drafts)
            attributes = [draft.attributes(found) for draft, found in zip(drafts, held_out, strict=True)]
        for own, found, data in zip(copies, attributes, outputs, strict=True):
            own._set_fitted(found, data.encoding)
        if not names:
            return self
        several = {"_outputs": dict(zip(names, copies, strict=True)), "_borrowing": coefficients}
        return self._set_fitted(several, outputs[0].encoding)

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
        each = self._each_output(X, sample_domain, return_std)
        means = self._stacked([predictions[:, 0] for _, predictions, _ in each])
        if not return_std:
            return means
        return means, self._stacked([own._calibration.deviations(*found) for own, *found in each])

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike) -> np.ndarray:
        """The values (rows, quantiles), or (rows, outputs, quantiles), below which these shares of new labels fall."""
        levels = np.array([checked_number("quantiles", q, 1e-9, 1 - 1e-9) for q in np.ravel(quantiles).tolist()])
        return self._stacked(
            [
                own._calibration.quantiles(predictions, noise, levels).clip(*own._label_range)
                for own, predictions, noise in self._each_output(X, None, True)
            ]
        )

    def predict_interval(self, X: ArrayLike, confidence: float = 0.9) -> np.ndarray:
        """The lower and upper ends, along the last axis, of intervals that hold this share of new target labels."""
        confidence = checked_number("confidence", confidence, 1e-6, 1 - 1e-6)
        return self.predict_quantiles(X, [(1 - confidence) / 2, (1 + confidence) / 2])

    def _stacked(self, each: list[np.ndarray]) -> np.ndarray:
        return np.stack(each, axis=1) if self._outputs else each[0]

    def _each_output(self, X: ArrayLike, sample_domain: Any, spread: bool) -> list[tuple[Any, np.ndarray, np.ndarray]]:
        """Each output's model and `_distributions`. A mean beyond a bound would leave an interval of no width."""
        outputs = [*self._outputs.values()] if self._outputs else [self]
        if spread:
            self._require_folds()
        tables = [own._checked_table(X, sample_domain) for own in outputs]
        found = [own._distributions(table, spread) for own, table in zip(outputs, tables, strict=True)]
        each = [(own, predictions, noise) for own, (predictions, noise) in zip(outputs, found, strict=True)]
        if self._outputs and self._borrowing.any():
            guesses = [
                finished(guess_at(own._noise, own._encoding(table, warns=False), table))
                for own, table in zip(outputs, tables, strict=True)
            ]
            terms = terms_of(np.array([predictions[:, 0] for _, predictions, _ in each]), np.array(guesses))
            for (_, predictions, _), coefficients in zip(each, self._borrowing, strict=True):
                predictions[:, 0] += terms @ coefficients
        for own, predictions, _ in each:
            predictions[:, 0] = predictions[:, 0].clip(*own._label_range)
        return each

    def _distributions(self, table: Table, spread: bool) -> tuple[np.ndarray, np.ndarray]:
        """The blend's means and deviations (rows, 2), and the source's noise. Without `spread`, only the means hold."""
        rows, blocks = self._encoding(table), chunks_of(np.arange(len(table)), _ROWS_AT_ONCE)
        table = self._encoding.without_new_gaps(table) if self.members else table
        predictions, noise = zip(*(self._blended(rows[at], table.rows(at), spread) for at in blocks), strict=True)
        return np.concatenate(predictions), np.concatenate(noise)

    def _blended(self, X: np.ndarray, table: Table, spread: bool) -> tuple[np.ndarray, np.ndarray]:
        jobs = [member(X, table, spread) for _, member in self._blend]
        *each, noise = finished(side_by_side([*jobs, noise_at(self._noise if spread else None, X, table)]))
        blended = LIKELIHOOD.mixed(np.array([share for share, _ in self._blend]), np.array(each))
        return blended if self._beyond is None else self._beyond(blended, each[self._beyond.member]), noise

    def report(self) -> Any:
        """A `TransferReport`: whether the source helped, by nested cross-validation, and each member's share.

        With several outputs, a dict of those by name, which prints as they do.
        """
        self._require_folds()
        if self._outputs:
            return TransferReports({name: own._report for name, own in self._outputs.items()})
        return self._report

    def _require_folds(self) -> None:
        check_is_fitted(self)
        for name, own in (self._outputs or {None: self}).items():
            with naming(name):
                if own._calibration is None:
                    raise ValueError(
                        "No target row could be held out: reports and intervals need at least 2 labelled ones."
                    )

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
