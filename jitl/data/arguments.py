"""Checks of single data arguments, and errors and warnings that name them."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    """Put the argument's name on a library's error."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{argument}: {error}") from error


def callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        yield frame


def warn(message: str) -> None:
    """Warn at the user's own line."""
    ours = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("jitl."), callers())
    warnings.warn(message, stacklevel=len(list(ours)) + 1)


def check_finite(argument: str, values: np.ndarray, allow_nan: bool = False) -> np.ndarray:
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        place = np.argwhere(bad)[0]
        where = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), place, strict=False))
        raise ValueError(
            f"{argument} contains {'NaN' if np.isnan(values[tuple(place)]) else 'infinity'}, first at {where}."
        )
    return values


def as_floats(argument: str, values: Any, ensure_2d: bool = True) -> np.ndarray:
    """With NaN at gaps. A plain conversion would hide a mask, make a number of a date, and fail on pandas' NA."""
    with blaming(argument):
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        elif hasattr(values, "isna") and (gaps := np.asarray(values.isna())).any():
            values = np.where(gaps, np.nan, values.to_numpy(object))
        if getattr(getattr(values, "dtype", None), "kind", "f") in "mM":
            raise ValueError("it holds dates or durations: convert them to numbers, in a unit of your choice.")
        return check_array(values, dtype=np.float64, ensure_all_finite=False, ensure_2d=ensure_2d)


def per_row(argument: str, values: Any, owner: str, rows: int) -> np.ndarray:
    floats = as_floats(argument, values, ensure_2d=False)
    with blaming(argument):
        vector = column_or_1d(floats, warn=True)
    check_length(argument, vector, owner, rows)
    return check_finite(argument, vector)


def check_length(argument: str, values: np.ndarray, owner: str, rows: int) -> None:
    if values.shape != (rows,):
        raise ValueError(
            f"{argument} has shape {values.shape}, but needs one value for each of the {rows} rows of {owner}."
        )


def checked_groups(groups: Any, owner: str, rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    groups = np.asarray(groups)
    check_length("groups", groups, owner, rows)
    return groups


def checked_weights(sample_weight: Any, owner: str, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = per_row("sample_weight", given, owner, rows)
    if (weights < 0).any():
        raise ValueError(f"sample_weight must not be negative, but is at row {np.argmax(weights < 0)}.")
    return weights


def domain_ids(sample_domain: Any, rows: int) -> np.ndarray:
    ids = per_row(
        "sample_domain", np.full(rows, sample_domain) if np.isscalar(sample_domain) else sample_domain, "X", rows
    )
    if (ids != ids.round()).any():
        raise ValueError("sample_domain must hold integers: negative for the target, 0 or more for a source.")
    return ids.astype(int)
