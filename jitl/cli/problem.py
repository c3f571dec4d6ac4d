"""The files and options of a command as an estimator, and the arguments of its `fit`."""

import warnings
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import jitl
from jitl.files.tables.features import Choices, check_units, chosen_features, stacked_features
from jitl.files.tables.reading import read_sheet
from jitl.files.tables.sheet import Sheet, category_of


def read_sheets(options: Namespace) -> list[Sheet]:
    """The sources, then the target."""
    sheets, expected = [], [*filter(None, [options.label]), *options.features]
    for path in (*options.sources, options.target):
        sheets.append(read_sheet(path, expected, options.decimal, options.encoding))
        expected = list(sheets[0].cells)
    return sheets


def estimator_of(method: str, settings: list[tuple[str, Any]]) -> Any:
    estimator = getattr(jitl, method)()
    if any(name.startswith("network__") for name, _ in settings) and hasattr(estimator, "network"):
        estimator.network = jitl.Network()
    names = list(estimator.get_params())
    for position, (name, _) in enumerate(settings):
        if name not in names:
            raise ValueError(f"{method} has no parameter {name!r}. It has {', '.join(names)}.")
        if name in dict(settings[:position]):
            raise ValueError(f"{name} is given twice. List its values once, as in {name}=1,2,4.")
    for name, value in settings:
        if name in ("estimator", "ratio", "network", "members", "param_grid") and value is not None:
            raise ValueError(f"{name} takes a Python object, so it cannot be set here.")
    return estimator.set_params(**dict(settings))


def _labels(sheet: Sheet, label: str, are_classes: bool) -> pd.Series:
    column = sheet.column(label, " (--label)")
    if not are_classes and sheet.kind(column) in ("text", "date"):
        raise ValueError(f"{sheet.name}, column {column!r}: labels must be numbers. For classes, choose a classifier.")
    labels = category_of(sheet.cells[column]).astype(object) if are_classes else pd.Series(sheet.numbers(column))
    if sheet.kind(column) == "number":
        labels = labels.mask(sheet.readings[column].gaps)
    if labels.isna().all():
        raise ValueError(f"{sheet.name}, column {column!r}: every label is blank.")
    if labels.isna().any():
        message = f"{sheet.place(column, labels.isna())}: left out {labels.isna().sum()} row(s) without a label."
        warnings.warn(message, stacklevel=2)
    return labels


def _as_typed(sheets: list[Sheet], label: str, classes: pd.Series) -> pd.Series:
    """Each class in its first spelling."""
    typed = np.concatenate([sheet.cells[sheet.column(label)].astype(str).str.strip() for sheet in sheets])
    return classes.map(pd.Series(typed).groupby(classes).first())


def _groups(sheets: list[Sheet], name: str, needed: Sheet) -> np.ndarray:
    """A row without a group is its own."""
    needed.column(name, " (--groups)")
    columns = [sheet.cells.get(sheet.find(name), pd.Series("", sheet.cells.index)) for sheet in sheets]
    codes = pd.concat(map(category_of, columns)).factorize()[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


class Problem(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray | None
    data: dict[str, Any]
    used: np.ndarray  # which of the sheets' rows these are

    @classmethod
    def of(cls, estimator: Any, sheets: list[Sheet], options: Namespace) -> "Problem":
        method, counts, y = type(estimator).__name__, [len(sheet.cells) for sheet in sheets], None
        data, used = {"sample_domain": np.repeat([*range(len(sheets) - 1), -1], counts)}, np.ones(sum(counts), bool)
        reads_target_labels = has_fit_parameter(estimator, "y_target")
        if get_tags(estimator).target_tags.required:
            if options.label is None:
                raise ValueError(f"{method} needs --label, the column to predict: one of {', '.join(sheets[0].cells)}.")
            labelled = sheets if reads_target_labels else sheets[:-1]
            labels = pd.concat(
                [_labels(s, options.label, is_classifier(estimator)) for s in labelled], ignore_index=True
            )
            check_units(labelled, options.label)
            labels = _as_typed(labelled, options.label, labels) if is_classifier(estimator) else labels
            used[: len(labels)] = labels.notna()
            y = labels.reindex(range(len(used))).to_numpy()[used]
        elif options.label:
            sheets[0].column(options.label, " (--label)")
        if options.groups:
            if not has_fit_parameter(estimator, "groups"):
                raise ValueError(f"{method} has no folds, so it takes no --groups.")
            data["groups"] = _groups(
                sheets, options.groups, sheets[0 if isinstance(estimator, jitl.ImportanceWeighted) else -1]
            )
        reserved = [name for name in (options.label, options.groups) if name]
        features = chosen_features(
            sheets, Choices(options.features, options.drop, options.text, options.keep, reserved)
        )
        return cls(stacked_features(sheets, features)[used], y, {name: rows[used] for name, rows in data.items()}, used)

    @property
    def is_numeric(self) -> bool:
        return all(kind == np.float64 for kind in self.X.dtypes) and not self.X.isna().any(axis=None)

    def fit(self, estimator: Any) -> Any:
        as_it_is = self.is_numeric or isinstance(estimator, jitl.TransferRegressor)
        return (estimator if as_it_is else jitl.Encoded(estimator)).fit(self.X, self.y, **self.data)
