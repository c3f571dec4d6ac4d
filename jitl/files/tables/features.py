"""From sheets to the columns that a model takes."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jitl.files.tables.notation import Notation, known_dates, known_numbers, stacked_dates, stacked_numbers
from jitl.files.tables.reading import UNNAMED
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.text import categories, key_of

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|index|row[\W_]?(names?|number|num|no|id)?|#)|.*[a-z](Id|ID)")
# Integers that never repeat count as ids once chance would have repeated them this often.
_EXPECTED_REPEATS = 20
_MANY_LEVELS, _ROWS_PER_GROUP = 32, 5
_REMEDY = "Mend it, leave it blank, or name the column in --text or --drop."


class Choices(NamedTuple):
    """Columns that the user has named."""

    features: Sequence[str] = ()  # if any, these alone
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    reserved: Sequence[str] = ()  # the label and the groups
    partial: bool = False  # whether a feature may be absent from some files


class Features(NamedTuple):
    table: pd.DataFrame
    notation: dict[str, str]


def _counts_rows(values: np.ndarray) -> bool:
    if not (values == values.round()).all() or len(np.unique(values)) < len(values):
        return False
    years = (values >= 1700).all() and (values <= 2200).all()
    # A short run that starts well above 1 may be a designed sweep, such as 20 to 80 degrees.
    designed = 1 < abs(values.min()) < 1000 and len(values) <= 200
    return not years and not designed and len(values) ** 2 / (2 * _EXPECTED_REPEATS) > np.ptp(values) + 1


def _names_groups(name: str, sheets: Sequence[Sheet]) -> bool:
    """Whether an id is one of a few, such as a store's, rather than each row's own."""
    cells = max((sheet.cells[sheet.column(name)] for sheet in sheets), key=len)
    return len(cells) >= _ROWS_PER_GROUP * categories(cells).nunique()


def _kind(name: str, sheets: Sequence[Sheet]) -> str:
    if any(sheet.cells[sheet.column(name)].dtype == "category" for sheet in sheets):
        return "category"
    kinds = {sheet.kind(sheet.column(name)) for sheet in sheets}
    return next(kind for kind in ("date", "duration", "number", "category", "empty") if kind in kinds)


def _parts(name: str, kind: str, sheets: Sequence[Sheet]) -> tuple[list[Any], Notation | None]:
    """A column's values in each sheet."""
    if kind == "category":
        return [categories(sheet.cells[sheet.column(name)]) for sheet in sheets], None
    if kind == "duration":
        return [sheet.durations(sheet.column(name)) for sheet in sheets], None
    return stacked_dates(sheets, name) if kind == "date" else stacked_numbers(sheets, name, _REMEDY)


def _no_feature(kind: str, parts: list[Any]) -> str | None:
    """Why a column with these values should be left out, if it should."""
    if kind == "empty":
        return "empty"
    if kind == "number" and _counts_rows(max(parts, key=len)):
        return "row numbers or ids"
    return "constant in each file" if all(len(pd.unique(part)) == 1 for part in parts) else None


def _stacked(parts: list[Any], present: np.ndarray, kind: str) -> Any:
    if kind in ("number", "empty"):
        values = np.full(len(present), np.nan)
        values[present] = np.concatenate(parts)
        return values
    column = pd.concat(parts).set_axis(np.flatnonzero(present)).reindex(range(len(present)))
    return _categorical(column) if kind == "category" else column


def _categorical(text: pd.Series) -> pd.Categorical:
    return pd.Categorical(text.to_numpy(object, na_value=None))


def _candidates(sheets: Sequence[Sheet], choices: Choices) -> list[str]:
    """Sorted, so that the order of a file's columns does not count."""
    for name in (*choices.features, *choices.drop, *choices.text, *choices.keep):
        next((sheet for sheet in sheets if sheet.find(name)), sheets[0]).column(name)
    names: list[str] = []
    for sheet in sheets:
        known, own = set(map(key_of, names)), filter(None, map(sheet.find, choices.features or sheet.cells))
        names += [name for name in dict.fromkeys(own) if key_of(name) not in known]
    unwanted = {sheet.find(name) for sheet in sheets for name in (*choices.drop, *choices.reserved)}
    return sorted((name for name in names if name not in unwanted), key=key_of)


def training_features(sheets: Sequence[Sheet], choices: Choices) -> Features:
    """The sheets' rows, one below the other."""
    columns, notations, left_out = {}, dict[str, str](), []
    wanted, as_text = set(map(key_of, (*choices.features, *choices.keep))), set(map(key_of, choices.text))
    for name in _candidates(sheets, choices):
        holds, optional = [bool(sheet.find(name)) for sheet in sheets], key_of(name) not in wanted
        holders, is_text = [sheet for sheet in sheets if sheet.find(name)], key_of(name) in as_text
        is_text = is_text or (optional and bool(_ID_NAME.fullmatch(name)) and _names_groups(name, holders))
        if optional and not is_text and (name.startswith(UNNAMED) or _ID_NAME.fullmatch(name)):
            left_out.append(f"{name!r} ({'no name' if name.startswith(UNNAMED) else 'ids'})")
            continue
        kind = "category" if is_text else _kind(name, holders)
        try:
            parts, notation = _parts(name, kind, holders)
        except ValueError as error:
            # Tables often carry a date that matters little, which is no reason to stop.
            if not optional or kind not in ("date", "duration"):
                raise
            warnings.warn(f"Left out {name!r}. {error}", stacklevel=2)
            continue
        if optional and (cause := _no_feature(kind, parts)):
            left_out.append(f"{name!r} ({cause})")
            continue
        if not all(holds) and not choices.partial:
            lacking = sheets[holds.index(False)]
            describes_rows = kind == "category" and pd.concat(parts).nunique() > _MANY_LEVELS
            if optional and (describes_rows or kind in ("date", "duration")):
                warnings.warn(f"Left out {name!r}, which {lacking.name} lacks.", stacklevel=2)
                continue
            lacking.column(name, f", which {holders[0].name} has: add it, or name it in --drop")
        columns[name] = _stacked(parts, np.repeat(holds, [len(sheet.cells) for sheet in sheets]), kind)
        notations |= {name: notation.dumps()} if notation and any(notation) else {}
    if left_out:
        warnings.warn(f"Left out {', '.join(left_out)}. To use one, name it in --keep.", stacklevel=2)
    if not columns:
        raise ValueError(f"{sheets[0].name} has no column left to use as a feature.")
    return Features(pd.DataFrame(columns), notations)


def known_features(sheet: Sheet, kinds: Mapping[Any, str], notations: Mapping[str, str]) -> pd.DataFrame:
    """A fitted model's features, read as they were in training."""
    table: dict[Any, Any] = {}
    for name, kind in kinds.items():
        if kind == "unused":
            table[name] = np.full(len(sheet.cells), np.nan)
            continue
        column = sheet.column(name, ", which is a feature")
        known = Notation.loads(notations[name]) if name in notations else None
        if kind == "category":
            table[name] = _categorical(categories(sheet.cells[column]))
        elif kind == "duration":
            table[name] = sheet.durations(column).array
        else:
            table[name] = (
                known_dates(sheet, column, known).array if kind == "date" else known_numbers(sheet, column, known)
            )
    return pd.DataFrame(table, sheet.cells.index)
