"""The one parser for every way of passing data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from jitl.search.task import Domain


class Samples(NamedTuple):
    """Checked float64 rows. With one domain, all rows are the target."""

    source: Domain
    target: Domain  # its labelled rows
    groups: np.ndarray | None  # one per labelled target row
    columns: list | None


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    """Put the argument's name on a library's error."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{argument}: {error}") from error


def column_names(*tables: Any) -> list | None:
    """Those of the first table that has any."""
    return next((list(X.columns) for X in tables if hasattr(X, "columns")), None)


def check_columns(argument: str, columns: list | None, reference: str, expected: list | None) -> None:
    if columns is None or expected is None or columns == expected:
        return
    missing, extra = (
        [name for name in expected if name not in columns],
        [name for name in columns if name not in expected],
    )
    causes = [f"{kind} {names}" for kind, names in (("it lacks", missing), ("it also has", extra)) if names]
    cause = " and ".join(causes) or f"they are in another order, {columns} instead of {expected}"
    raise ValueError(f"{argument} must have the same columns as {reference}, but {cause}.")


def _check_finite(argument: str, values: np.ndarray, allow_nan: bool = False) -> np.ndarray:
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        place = np.argwhere(bad)[0]
        where = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), place, strict=False))
        raise ValueError(
            f"{argument} contains {'NaN' if np.isnan(values[tuple(place)]) else 'infinity'}, first at {where}."
        )
    return values


def refuse_dates(columns: list) -> None:
    if columns:
        raise ValueError(
            f"column(s) {columns} hold dates or durations: convert them to numbers, in a unit of your choice."
        )


def _with_gaps_as_nan(values: Any) -> Any:
    """Conversion to float would hide a mask, turn a missing date into a number, and fail on pandas' NA."""
    if np.ma.isMaskedArray(values):
        return values.astype(float).filled(np.nan)
    if not hasattr(values, "isna"):
        return values
    kinds = values.dtypes.items() if hasattr(values, "columns") else [(getattr(values, "name", None), values.dtype)]
    refuse_dates([name for name, dtype in kinds if dtype.kind in "mM"])
    gaps = np.asarray(values.isna())
    return np.where(gaps, np.nan, values.to_numpy(object)) if gaps.any() else values


def features(argument: str, X: Any, allow_nan: bool = False) -> np.ndarray:
    with blaming(argument):
        values = check_array(_with_gaps_as_nan(X), dtype=np.float64, ensure_all_finite=False)
    return _check_finite(argument, values, allow_nan)


def per_row(argument: str, values: Any, owner: str, rows: int, allow_nan: bool = False) -> np.ndarray:
    with blaming(argument):
        vector = column_or_1d(
            check_array(_with_gaps_as_nan(values), dtype=np.float64, ensure_all_finite=False, ensure_2d=False),
            warn=True,
        )
    check_length(argument, vector, owner, rows)
    return _check_finite(argument, vector, allow_nan)


def checked_classes(argument: str, y: np.ndarray) -> np.ndarray:
    with blaming(argument):
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    return y


def check_length(argument: str, values: np.ndarray, owner: str, rows: int) -> None:
    if values.shape != (rows,):
        raise ValueError(
            f"{argument} has shape {values.shape}, but needs one value for each of the {rows} rows of {owner}."
        )


def _domain(
    X: np.ndarray, names: tuple[str, str], y: Any, sample_weight: Any = None, unlabelled: bool = False
) -> Domain:
    y = per_row(names[1], y, names[0], len(X), allow_nan=unlabelled)
    if sample_weight is None:
        return Domain(X, y, np.ones(len(X)))
    weights = per_row(
        "sample_weight",
        np.full(len(X), sample_weight) if np.isscalar(sample_weight) else sample_weight,
        names[0],
        len(X),
    )
    if (weights < 0).any():
        raise ValueError(f"sample_weight must not be negative, but is at row {np.argmax(weights < 0)}.")
    return Domain(X, y, weights)


class Domains(NamedTuple):
    """The features of either form of the data."""

    X: np.ndarray
    is_source: np.ndarray  # one per row of X; all False where the rows are one domain
    X_target: np.ndarray | None  # in the form that has it
    columns: list | None

    @property
    def name(self) -> str:
        return "X" if self.X_target is None else "X (X_source)"


def check_feature_counts(source: np.ndarray, target: np.ndarray) -> None:
    if target.shape[1] != source.shape[1]:
        raise ValueError(f"X_target has {target.shape[1]} features, but X (X_source) has {source.shape[1]}.")


def domains(X: Any, X_target: Any, sample_domain: Any) -> Domains:
    if X_target is not None:
        if sample_domain is not None:
            raise ValueError("Pass either sample_domain or X_target, but not both.")
        check_columns("X_target", column_names(X_target), "X (X_source)", column_names(X))
        source, target = features("X (X_source)", X), features("X_target", X_target)
        check_feature_counts(source, target)
        return Domains(source, np.ones(len(source), bool), target, column_names(X, X_target))
    rows = features("X", X)
    if sample_domain is None:
        return Domains(rows, np.zeros(len(rows), bool), None, column_names(X))
    ids = per_row("sample_domain", sample_domain, "X", len(rows))
    if (ids != ids.round()).any():
        raise ValueError("sample_domain must hold integers: negative for the target, 0 or more for a source.")
    if (ids >= 0).all():
        raise ValueError("sample_domain marks no target row: give target rows a negative id.")
    return Domains(rows, ids >= 0, None, column_names(X))


def checked_groups(groups: ArrayLike | None, owner: str, rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    groups = np.asarray(groups)
    check_length("groups", groups, owner, rows)
    return groups


def _stacked(given: Domains, rows: Domain, groups: Any) -> Samples:
    is_source, labelled = given.is_source, ~np.isnan(rows.y)
    if (is_source & ~labelled).any():
        raise ValueError(
            f"y contains NaN at source row {np.argmax(is_source & ~labelled)}; only target rows may lack a label."
        )
    is_target = ~is_source & labelled
    if not is_target.any():
        raise ValueError("y is NaN at every target row of sample_domain, but at least one needs a label.")
    if not rows.weights[is_target].any():
        raise ValueError("sample_weight is zero at every target row; at least one weight must be non-zero.")
    groups = checked_groups(groups, "X", len(rows.y))
    return Samples(
        rows.rows(is_source), rows.rows(is_target), None if groups is None else groups[is_target], given.columns
    )


def parse(
    X: Any,
    y: Any,
    *,
    X_target: Any = None,
    y_target: Any = None,
    sample_domain: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Samples:
    require_labels(y)
    if (X_target is None) != (y_target is None):
        present, absent = ("y_target", "X_target") if X_target is None else ("X_target", "y_target")
        raise ValueError(f"{present} was given without {absent}: the target rows need both features and labels.")
    given = domains(X, X_target, sample_domain)
    if given.X_target is None:
        return _stacked(given, _domain(given.X, ("X", "y"), y, sample_weight, sample_domain is not None), groups)
    source = _domain(given.X, (given.name, "y (y_source)"), y, sample_weight)
    target = _domain(given.X_target, ("X_target", "y_target"), y_target)
    return Samples(source, target, checked_groups(groups, "X_target", len(target.y)), given.columns)


def source_ids(samples: Samples, sample_domain: Any) -> np.ndarray:
    """Each source row's id, for the `sample_domain` that gave these samples."""
    ids = np.zeros(len(samples.source.y)) if sample_domain is None else np.asarray(sample_domain, float).ravel()
    return ids[ids >= 0].astype(int)


def require_two_rows(samples: Samples) -> None:
    if len(samples.source.y) + len(samples.target.y) == 1:
        raise ValueError("X has only 1 sample, and cross-validation needs at least 2.")


def require_labels(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
