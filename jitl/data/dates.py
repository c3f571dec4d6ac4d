"""Dates as a trend and as the cycles that the data support."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

YEAR = 365.2425
CYCLE_WIDTHS = {"season": 4, "weekday": 8, "hour": 4}
_OFFSET = r"(\d\d:\d\d[\d:.]*) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"


def _on_the_clock(instants: pd.DatetimeIndex, zone: str | None) -> np.ndarray:
    if instants.tz is not None:
        instants = (instants.tz_convert(zone) if zone else instants).tz_localize(None)
    return (instants.to_numpy().astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _as_text(value: object) -> str:
    if isinstance(value, datetime.time):
        return f"1970-01-01 {value}"
    return str(value.start_time if isinstance(value, pd.Period) else value).strip().replace(" UTC", "Z")


def zone_of(column: pd.Series) -> str | None:
    """The name of a column's time zone, if it has one that can be looked up again."""
    first = pd.NaT
    with suppress(ValueError, TypeError, IndexError):
        first = pd.Timestamp(column.dropna().iloc[0])
    if first.tzinfo is None:
        return None
    with suppress(ValueError, LookupError):
        # dateutil names a zone by its file.
        return str(pd.Timestamp(0, tz=re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"\1", str(first.tzinfo))).tz)
    return str(datetime.timezone(first.utcoffset()))


def days_of(column: pd.Series, zone: str | None) -> np.ndarray:
    """Days since 1970 on the clock of `zone`. Dates without a zone are on that clock already."""
    if column.dtype.kind == "M":
        return _on_the_clock(pd.DatetimeIndex(pd.to_datetime(_off_arrow(column))), zone)
    codes, values = pd.factorize(column)
    texts, days = pd.Series([_as_text(value) for value in values], dtype=object), np.full(len(values) + 1, np.nan)
    # Offsets may differ from row to row, as they do in summer and winter. Without a zone, each keeps its own clock.
    local = texts.str.replace(_OFFSET, r"\1", regex=True)
    texts = texts if zone else local
    for zoned, part in texts[texts != ""].groupby(texts != local):
        days[part.index] = _on_the_clock(
            pd.DatetimeIndex(pd.to_datetime(part, format="ISO8601", utc=bool(zoned))), zone
        )
    return days[codes]


def _off_arrow(column: pd.Series) -> Any:
    return column.to_numpy(object) if isinstance(column.dtype, pd.ArrowDtype) else column


def durations_of(column: pd.Series) -> np.ndarray:
    spans = pd.to_timedelta(_off_arrow(column))
    return np.asarray(spans).astype("m8[us]") / np.timedelta64(1, "D")


def _waves(turns: np.ndarray) -> np.ndarray:
    angles = 2 * np.pi * turns[:, None] * [1, 2]
    return np.hstack([np.sin(angles), np.cos(angles)]) * [0.5, 0.25, 0.5, 0.25]


def cycle(name: str, days: np.ndarray) -> np.ndarray:
    """One of `CYCLE_WIDTHS`, and 0 at a gap."""
    if name == "weekday":
        weekday = (np.floor(days)[:, None] + 3) % 7
        return np.c_[0.5 * (weekday == np.arange(7)), weekday >= 5]
    return np.nan_to_num(_waves(days / YEAR if name == "season" else days % 1))


def _supported(days: np.ndarray) -> set[str]:
    """A cycle that does not come round is only the trend again, and monthly dates have weekdays only by chance."""
    span, dates = np.ptp(days), np.unique(np.floor(days))
    holds = {
        "season": span > 0.9 * YEAR and len(np.unique((days / YEAR % 1 * 12 + 0.5) // 1 % 12)) > 1,
        "weekday": span > 10 and np.ptp(dates % 7) > 0 and np.diff(dates).min() < 7,
        "hour": span > 1.5 and np.ptp(days % 1) > 1.5 / 24,
    }
    return {name for name, supported in holds.items() if supported}


class Calendar(NamedTuple):
    zone: str | None
    trend: bool
    cycles: tuple[str, ...]

    @classmethod
    def of(cls, domains: Sequence[np.ndarray], zone: str | None, must_overlap: bool) -> Calendar:
        """Weights can bridge only what both domains cover, so a target from another period then has no trend."""
        known = [days[~np.isnan(days)] for days in domains if not np.isnan(days).all()]
        if not known:
            return cls(zone, True, ())
        source, target = known[0], known[-1]
        trend = not must_overlap or np.mean((source.min() <= target) & (target <= source.max())) >= 0.5
        supported = _supported(source if must_overlap else np.concatenate(known))
        return cls(zone, bool(trend), tuple(name for name in CYCLE_WIDTHS if name in supported))
