"""Dates, times of day and durations as they are typed. All text here is in lower case."""

from datetime import timezone
from typing import NamedTuple

import numpy as np
import pandas as pd

from jitl.data.written import CLOCK, DATE

# A lone "5 m" may be metres.
_SPAN = (
    r"-?\d+ days?,? \+?\d+:\d\d:\d\d(?:\.\d+)?|p(?:\d+d)?t(?:\d+h)?(?:\d+m)?(?:[\d.]+s)?"
    r"|(?:\d+(?:\.\d+)? ?(?:days?|hours?|hr|h|minutes?|min|seconds?|sec) ?)+|(?:\d+ ?(?:d|h|min|m|s) ?){2,}"
)
_SURE_FORMATS = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y", "%Y %b", "%Y %b %d")
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def looks_like_date(text: pd.Series) -> pd.Series:
    return text.str.match(DATE)


def durations(text: pd.Series) -> pd.Series:
    """NaT where a cell is none. A time of day is the time since midnight, and 1:30 is an hour and a half."""
    clock = text.str.extract(f"^-?{CLOCK}$")
    hours, minutes, seconds = (clock[part].str.replace(",", ".").astype("Float64").astype(float) for part in range(3))
    afternoon = clock[3].map({"a": 0, "p": 12}).astype(float)
    hours = hours.where(afternoon.isna(), hours.where(hours <= 12) % 12 + afternoon)
    seconds = (3600 * hours + 60 * minutes + seconds.fillna(0)) * np.where(text.str.startswith("-"), -1, 1)
    spans = text[text.str.fullmatch(_SPAN)]
    spans = spans.mask(spans.str.startswith("p"), spans.str.upper()).str.replace(r"(\d)d", r"\1D", regex=True)
    seconds = seconds.fillna(pd.to_timedelta(spans.astype(object), errors="coerce").dt.total_seconds())
    return pd.to_timedelta((seconds * 1e6).round(), "us").astype("timedelta64[us]")


def _days(text: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    days = pd.Series(pd.NaT, text.index, "datetime64[us]")
    for form in formats:
        days = days.fillna(pd.to_datetime(text[days.isna()], format=form, errors="coerce").astype(days.dtype))
    return days


class Dates(NamedTuple):
    """A column's moments under each order of day, month and year, NaT where a cell is none."""

    values: dict[str, pd.Series]
    gaps: np.ndarray
    dashed: bool = False

    @classmethod
    def of(cls, text: pd.Series, gaps: np.ndarray) -> Dates:
        parts = text.str.extract(DATE)
        day = parts["day"].fillna("").str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True)
        for quarter, month in enumerate(("jan", "apr", "jul", "oct"), 1):
            day = day.str.replace(f"q{quarter}", month)
        day = day.str.replace(r"([a-z]{3})[a-z]*", r" \1 ", regex=True).str.replace(r"\W+", " ", regex=True).str.strip()
        clock = durations(parts["clock"].fillna("0:00"))
        clock, sure = clock.where(clock <= pd.Timedelta(days=1)), _days(day, _SURE_FORMATS)
        values = {order: sure.fillna(_days(day[sure.isna()], formats)) + clock for order, formats in ORDERS.items()}
        if parts["zone"].notna().any():
            zone = parts["zone"].str.replace(r"^(?:z|utc|gmt)$", "+00", regex=True).str.extract(r"([+-]\d\d):?(\d\d)?")
            offsets = durations((zone[0] + ":" + zone[1].fillna("00")).str.lstrip("+").fillna(""))
            usual = offsets.mode().iloc[0] if offsets.notna().any() else pd.Timedelta(0)
            usual = usual if abs(usual) < pd.Timedelta(days=1) else pd.Timedelta(0)
            shift = usual - offsets.fillna(usual)
            values = {order: (wall + shift).dt.tz_localize(timezone(usual)) for order, wall in values.items()}
        return cls(values, gaps, bool(text.str.match(r"\d\d-").any()))

    def unread(self, order: str) -> np.ndarray:
        return self.values[order].isna().to_numpy() & ~self.gaps

    def orders(self) -> list[str]:
        """Those under which every cell is a date or a gap. Only 24-01-02, not 24/01/02, is likely to be year first."""
        possible = [order for order in ORDERS if not self.unread(order).any()]
        if len(possible) == len(ORDERS) and self.values["dmy"].equals(self.values["ymd"]):
            return possible
        return [order for order in possible if order != "ymd" or self.dashed] or possible

    def best_order(self) -> str:
        return min(ORDERS, key=lambda order: self.unread(order).sum())


def in_one_zone(columns: list[pd.Series]) -> list[pd.Series]:
    """That of the last column with one. A time without a zone is taken as local to it."""
    zone = next((column.dt.tz for column in reversed(columns) if column.dt.tz), None)
    return [
        column.dt.tz_convert(zone)
        if column.dt.tz
        else column.dt.tz_localize(zone, ambiguous=np.zeros(len(column), bool), nonexistent="shift_forward")
        for column in columns
    ]
