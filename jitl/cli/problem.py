"""The files and options of a command as an estimator, and the arguments of its `fit`."""

import csv
import warnings
from argparse import Namespace
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import jitl
from jitl.data.levels import family_of, joined_spellings
from jitl.files.tables.features import Choices, training_features
from jitl.files.tables.notation import stacked_numbers
from jitl.files.tables.reading import read_sheet
from jitl.files.tables.rows import training_rows
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.text import categories


def sheet_of(path: str, expected: Sequence[Any], options: Namespace) -> Sheet:
    return read_sheet(path, expected, options.decimal, options.encoding, options.dates)


def label_names(label: str | None, sheets: Sequence[Sheet] = ()) -> list[str]:
    """Those between the commas, as in a CSV file, unless a sheet has one column of the whole name."""
    if not label or "," not in label or any(sheet.find(label) for sheet in sheets):
        return [label] if label else []
    return [name.strip() for name in next(csv.reader(label.splitlines(), skipinitialspace=True)) if name.strip()]


def read_sheets(options: Namespace) -> list[Sheet]:
    """The sources, then the target."""
    sheets, expected = (
        [],
        [*dict.fromkeys([*filter(None, [options.label]), *label_names(options.label)]), *options.features],
    )
    for path in (*options.sources, options.target):
        sheets.append(sheet_of(path, expected, options))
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


def _classes(sheets: list[Sheet], label: str) -> list[np.ndarray]:
    """Spellings are joined as a category's are, and a class takes its commonest."""
    parts = []
    for sheet in sheets:
        column = sheet.column(label)
        gaps = sheet.readings[column].gaps & (sheet.kind(column) == "number")
        parts.append(categories(sheet.cells[column]).mask(gaps))
    spellings = pd.concat(parts).value_counts().index
    positions = [spellings.get_indexer(part) for part in parts]
    levels = joined_spellings(list(spellings), [found[found >= 0] for found in positions], None)
    names = np.array([*pd.Series(spellings).groupby(levels).transform("first"), None], object)
    return [names[found] for found in positions]


def _labels(sheets: list[Sheet], label: str, are_classes: bool) -> np.ndarray:
    for sheet in sheets:
        kind = sheet.kind(column := sheet.column(label, " (--label)"))
        if kind == "empty":
            raise ValueError(f"{sheet.name}, column {column!r}: every label is blank.")
        if kind != "number" and not are_classes:
            raise ValueError(
                f"{sheet.name}, column {column!r}: labels must be numbers. "
                "For classes, pass --method OneStepClassifier."
            )
    return np.concatenate(_classes(sheets, label) if are_classes else stacked_numbers(sheets, label)[0])


def _note_unlabelled(sheets: list[Sheet], names: list[str], used: np.ndarray) -> None:
    for sheet, gaps in zip(sheets, np.split(~used, np.cumsum([len(own.cells) for own in sheets])), strict=False):
        if gaps.any():
            place = sheet.place(column, gaps) if (column := sheet.find(names[0])) else sheet.name
            warnings.warn(f"{place}: left out {gaps.sum()} row(s) without a label.", stacklevel=2)


def _several_labels(sheets: list[Sheet], names: list[str]) -> pd.DataFrame:
    """A source may lack a label, in some rows or in all."""
    columns = {}
    for name in names:
        sheets[-1].column(name, " (--label)")
        has = [
            sheet is sheets[-1] or bool((own := sheet.find(name)) and sheet.kind(own) != "empty") for sheet in sheets
        ]
        if lacking := [sheet.name for sheet, found in zip(sheets, has, strict=True) if not found]:
            warnings.warn(f"{', '.join(lacking)} has no label {name!r}. Is it misspelt?", stacklevel=2)
        columns[name] = np.full(sum(len(sheet.cells) for sheet in sheets), np.nan)
        rows = np.repeat(has, [len(sheet.cells) for sheet in sheets])
        columns[name][rows] = _labels([*compress(sheets, has)], name, are_classes=False)
    return pd.DataFrame(columns)


def _groups(sheets: list[Sheet], name: str, needed: Sheet) -> np.ndarray:
    """A row without a group is its own."""
    needed.column(name, " (--groups)")
    columns = [sheet.cells.get(sheet.find(name), pd.Series("", sheet.cells.index)) for sheet in sheets]
    codes = pd.concat(map(categories, columns)).map(family_of, na_action="ignore").factorize()[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


class Problem(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray | pd.DataFrame | None
    data: dict[str, Any]
    lines: list[pd.Index]  # of each sheet, those that these rows are
    notation: dict[str, str]

    @classmethod
    def of(cls, estimator: Any, sheets: list[Sheet], options: Namespace) -> Problem:
        sheets = list(map(training_rows, sheets))
        method, counts, y = type(estimator).__name__, [len(sheet.cells) for sheet in sheets], None
        data, used = {"sample_domain": np.repeat([*range(len(sheets) - 1), -1], counts)}, np.ones(sum(counts), bool)
        reads_target_labels = has_fit_parameter(estimator, "y_target")
        names, tags = label_names(options.label, sheets), get_tags(estimator).target_tags
        if len(names) > 1:
            if not tags.multi_output or options.command == "sweep":
                raise ValueError(f"--label names {len(names)} columns, but here {method} takes one.")
            if len(set(names)) < len(names):
                raise ValueError(f"--label names a column twice: {options.label}.")
            y = _several_labels(sheets, names)
            y = y[used := y.notna().any(axis=1).to_numpy()]
        elif tags.required:
            if not names:
                raise ValueError(f"{method} needs --label, the column to predict: one of {', '.join(sheets[0].cells)}.")
            labelled = sheets if reads_target_labels else sheets[:-1]
            labels = _labels(labelled, names[0], is_classifier(estimator))
            used[: len(labels)] = ~pd.isna(labels)
            y = np.r_[labels, np.full(len(used) - len(labels), np.nan)][used]
            # Without a mask, a label of -1 would mean that there is none.
            y = y if is_classifier(estimator) else np.ma.masked_invalid(y)
        elif options.label:
            sheets[0].column(options.label, " (--label)")
        _note_unlabelled(sheets, names, used)
        if options.groups:
            if not has_fit_parameter(estimator, "groups"):
                raise ValueError(f"{method} has no folds, so it takes no --groups.")
            data["groups"] = _groups(
                sheets, options.groups, sheets[0 if isinstance(estimator, jitl.ImportanceWeighted) else -1]
            )
        reserved = [name for name in (*names, options.groups) if name]
        partial = isinstance(estimator, jitl.TransferRegressor)
        X, notation = training_features(
            sheets, Choices(options.features, options.drop, options.text, options.keep, reserved, partial)
        )
        lines = [
            sheet.cells.index[rows] for sheet, rows in zip(sheets, np.split(used, np.cumsum(counts)), strict=False)
        ]
        return cls(X[used], y, {name: rows[used] for name, rows in data.items()}, lines, notation)

    def fit(self, estimator: Any) -> Any:
        return estimator.fit(self.X, self.y, **self.data)

    def save(self, model: Any, path: Path) -> None:
        model._encoding = model._encoding._replace(notation=self.notation)
        jitl.save(model, path)
