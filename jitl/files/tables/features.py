"""From sheets to the columns that a model takes."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jitl.estimators.encoding import holds_ids
from jitl.files.tables.reading import UNNAMED
from jitl.files.tables.sheet import Sheet, category_of, key_of

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|index|row|#)|.*[a-z](Id|ID)")
# Integers that never repeat count as ids once chance would have repeated them this often.
_EXPECTED_REPEATS = 20


class Choices(NamedTuple):
    """Columns that the user has named."""

    features: Sequence[str] = ()  # if any, these alone
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    reserved: Sequence[str] = ()  # the label and the groups


def _counts_rows(values: np.ndarray) -> bool:
    whole = (values == values.round()).all() and len(np.unique(values)) == len(values)
    years = (values >= 1700).all() and (values <= 2200).all()
    # A short run that starts well above 1 may be a designed sweep, such as 20 to 80 degrees.
    designed = 1 < abs(values.min()) < 1000 and len(values) <= 200
    return bool(
        whole and not years and not designed and len(values) ** 2 > 2 * _EXPECTED_REPEATS * (np.ptp(values) + 1)
    )


def _kind(name: str, sheets: Sequence[Sheet]) -> str:
    kinds = {sheet.kind(sheet.column(name)) for sheet in sheets}
    return next(kind for kind in ("number", "date", "text", "empty") if kind in kinds)


def _values(sheet: Sheet, name: Any, is_text: bool) -> Any:
    column = sheet.column(name, ", which is a feature")
    return category_of(sheet.cells[column]).to_numpy(object, na_value=None) if is_text else sheet.numbers(column)


def _no_feature(name: str, sheets: Sequence[Sheet], as_text: bool) -> str | None:
    """Why a column of these sheets should be left out, if it should."""
    if name.startswith(UNNAMED):
        return "no name"
    kind = "text" if as_text else _kind(name, sheets)
    if kind in ("date", "empty"):
        return "dates or times" if kind == "date" else "empty"
    if _ID_NAME.fullmatch(name) and not as_text:
        return "ids"
    columns = [pd.Series(_values(sheet, name, kind == "text")) for sheet in sheets]
    if kind == "text" and not as_text and holds_ids(pd.concat(columns)):
        return "ids or free text"
    if kind == "number" and _counts_rows(max(columns, key=len).to_numpy()):
        return "row numbers or ids"
    return "constant in each file" if all(column.nunique(dropna=False) == 1 for column in columns) else None


def chosen_features(sheets: Sequence[Sheet], choices: Choices) -> dict[str, bool]:
    """The features, and whether each is text. They are sorted, so that the order of a file's columns does not count."""
    for name in (*choices.drop, *choices.text, *choices.keep):
        next((sheet for sheet in sheets if sheet.find(name)), sheets[0]).column(name)
    names = [sheets[0].column(name) for name in choices.features] or list(sheets[0].cells)
    for sheet in () if choices.features else sheets[1:]:
        known = set(map(key_of, names))
        names += [name for name in sheet.cells if key_of(name) not in known]
    features, left_out = {}, []
    for name in sorted(names, key=key_of):
        holders = [sheet for sheet in sheets if sheet.find(name)]
        if any(holders[0].find(other) == holders[0].find(name) for other in (*choices.drop, *choices.reserved)):
            continue
        as_text = key_of(name) in map(key_of, choices.text)
        cause = (
            None
            if choices.features or key_of(name) in map(key_of, choices.keep)
            else _no_feature(name, holders, as_text)
        )
        if cause:
            left_out.append(f"{name!r} ({cause})")
            continue
        for sheet in sheets:
            sheet.column(name, f", which {holders[0].name} has: add it, or name it in --drop")
        features[name] = as_text or _kind(name, sheets) == "text"
    if left_out:
        warnings.warn(f"Left out {', '.join(left_out)}. To use one, name it in --keep.", stacklevel=2)
    if not features:
        raise ValueError(f"{sheets[0].name} has no column left to use as a feature.")
    return features


def check_units(sheets: Sequence[Sheet], name: str) -> None:
    """Refuse a number column that is in other currencies in two files, or is 12% in one and 12 in another."""
    units = {sheet.readings[sheet.column(name)].unit: sheet for sheet in sheets}
    if units.keys() == {"", "%"}:
        plain, shares = (np.nan_to_num(units[unit].numbers(units[unit].column(name))) for unit in ("", "%"))
        agree = np.abs(plain).max() <= 3 * max(1, np.abs(shares).max())
    else:
        agree = len(units.keys() - {""}) <= 1
    if not agree:
        found = " but ".join(f"{unit or 'no unit'} in {sheet.name}" for unit, sheet in units.items())
        raise ValueError(f"The column {name!r} has {found}. Write it alike in both.")


def stacked_features(sheets: Sequence[Sheet], features: Mapping[str, bool]) -> pd.DataFrame:
    for name in (name for name, is_text in features.items() if not is_text):
        check_units(sheets, name)
    columns = {
        name: np.concatenate([_values(sheet, name, text) for sheet in sheets]) for name, text in features.items()
    }
    return pd.DataFrame(
        {name: pd.Categorical(values) if features[name] else values for name, values in columns.items()}
    )


def known_features(sheet: Sheet, names: Sequence[Any], levels: Mapping[int, list]) -> pd.DataFrame:
    """A fitted model's features. `levels` has the categories of those that are text, by position."""
    table = {}
    for position, name in enumerate(names):
        table[name] = values = _values(sheet, name, position in levels)
        if position in levels:
            known = pd.Series([level for level in levels[position] if level is not None], dtype=object)
            cells, plain = sheet.cells[sheet.column(name)].astype(object), pd.Series(values, sheet.cells.index, object)
            # A model fitted in Python may tell "a" from "A".
            matched = cells.where(cells.isin(known), plain.map(dict(zip(category_of(known), known, strict=True))))
            unseen = (matched.isna() & plain.notna()).to_numpy()
            if unseen.any():
                warnings.warn(
                    f"{sheet.place(sheet.column(name), unseen)}: {unseen.sum()} value(s), such as "
                    f"{values[unseen][0]!r}, were rare or absent in training, and count as no known category.",
                    stacklevel=2,
                )
            table[name] = pd.Series(np.where(unseen, values, matched), dtype=object)
    return pd.DataFrame(table)
