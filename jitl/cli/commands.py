"""What each command does."""

import sys
import warnings
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

import jitl
from jitl.cli.problem import Problem, estimator_of, read_sheets, sheet_of
from jitl.files.tables.features import known_features
from jitl.files.tables.rows import without_notes, without_totals
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.writing import write_rows, write_table
from jitl.runtime.cluster import join_job, output_to_standard_error
from jitl.tuning.scores import TOLERANCE

_KIND_NOTES = {"category": " (text)", "date": " (date)", "duration": " (time)", "unused": " (not used)"}


def _described(params: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in params.items())


def _findings(model: Any) -> list[str]:
    if hasattr(model, "report"):
        try:
            return [str(model.report())]
        except ValueError as error:
            return [str(error)]
    if hasattr(model, "output_names_"):
        lines = [f"Best setting for {name}: {_described(params)}" for name, params in model.best_params_.items()]
    else:
        lines = [f"Best setting: {_described(model.best_params_)}"] if hasattr(model, "best_params_") else []
    if hasattr(model, "effective_sample_size_"):
        lines.append(
            f"The {len(model.weights_):,} source rows weigh as much as {model.effective_sample_size_:,.0f} equal ones."
        )
    if has_fit_parameter(model, "y_target") and not is_classifier(model):
        lines.append("To learn whether the source helped, fit without --method and --set.")
    return [f"Fitted {type(model).__name__}.", *lines]


def fit(options: Namespace) -> None:
    estimator, sheets = estimator_of(options.method or "TransferRegressor", options.settings), read_sheets(options)
    problem = Problem.of(estimator, sheets, options)
    model = problem.fit(estimator)
    if options.save:
        problem.save(model, options.save)
    print(*_findings(model), "", sep="\n")
    for position, (sheet, lines) in enumerate(zip(sheets, problem.lines, strict=True)):
        print(f"{'target' if sheet is sheets[-1] else f'source {position}'}: {sheet.name}, {len(lines):,} rows")
    kinds = zip(problem.X, model._column_kinds, strict=True)
    print("features:", ", ".join(name + _KIND_NOTES.get(kind, "") for name, kind in kinds))
    print(f"Saved the model to {options.save}" if options.save else "The model was not saved: pass --out model.npz.")


def _new_name(wanted: str, sheets: list[Sheet]) -> str:
    """A name that a sheet has already gains a prefix, so that neither column is lost."""
    name = wanted
    while any(sheet.find(name) for sheet in sheets):
        name = f"jitl_{name}"
    if name != wanted:
        warnings.warn(f"There is a column {wanted!r} already, so the new one is {name!r}.", stacklevel=2)
    return name


def _unnamed_features(model: Any, path: str, sheet: Sheet) -> list[str]:
    if sheet.cells.shape[1] != model.n_features_in_:
        raise ValueError(
            f"{path} was fitted without column names, so {sheet.name} must have its {model.n_features_in_} "
            f"features in order and no other column; it has {sheet.cells.shape[1]}."
        )
    names = list(sheet.cells)
    if pd.to_numeric(sheet.cells.columns, errors="coerce").notna().all() and names != list(map(str, range(len(names)))):
        raise ValueError(f"{sheet.name} must begin with a header, but its first row holds only numbers.")
    return names


def _rows_to_predict(model: Any, sheet: Sheet, names: list) -> pd.DataFrame:
    """Indexed by their lines. A row that adds up may be a real one, so it is left out only if it must be."""
    kinds, sheet = dict(zip(names, model._column_kinds, strict=True)), without_notes(sheet)
    try:
        return known_features(sheet, kinds, model._encoding.notation)
    except ValueError:
        return known_features(without_totals(sheet), kinds, model._encoding.notation)


def predict(options: Namespace) -> None:
    model = jitl.load(options.model)
    if not hasattr(model, "predict"):
        raise ValueError(f"{options.model} holds a {type(model).__name__}, which has weights but makes no predictions.")
    names = list(getattr(model, "feature_names_in_", ()))
    sheet = sheet_of(options.table, names, options)
    X = _rows_to_predict(model, sheet, names or _unnamed_features(model, options.model, sheet))
    rows = X.set_axis(model._encoding.columns or range(X.shape[1]), axis=1)
    columns = {"prediction": model.predict(rows)}
    if hasattr(model, "predict_interval"):
        try:
            # The predictions have drawn any warning about these rows.
            with warnings.catch_warnings(action="ignore"):
                columns["lower"], columns["upper"] = np.moveaxis(
                    model.predict_interval(rows, options.confidence), -1, 0
                )
        except ValueError as error:
            warnings.warn(f"There are no intervals. {error}", stacklevel=2)
    if outputs := list(enumerate(getattr(model, "output_names_", ()))):
        columns = {f"{kind}_{name}": values[:, at] for at, name in outputs for kind, values in columns.items()}
    added = pd.DataFrame({name: pd.array(np.asarray(values)) for name, values in columns.items()}, X.index)
    write_rows(
        [sheet], {_new_name(name, [sheet]): added[name].reindex(sheet.cells.index) for name in added}, options.out
    )


def weights(options: Namespace) -> None:
    *sources, target = sheets = read_sheets(options)
    label = options.label and target.find(options.label)
    usual = "KLITL" if label and target.kind(label) != "empty" else "ClassifierRatio"
    estimator = estimator_of(options.method or usual, options.settings)
    problem = Problem.of(estimator, sheets, options)
    model = problem.fit(estimator)
    if not model.weights_.any():
        raise ValueError(
            f"{type(estimator).__name__} gave every source row a weight of 0: it prefers the target alone."
        )
    used = [sheet.cells.index.isin(lines) for sheet, lines in zip(sources, problem.lines[:-1], strict=True)]
    found = pd.Series(0.0, range(sum(map(len, used))))
    found[np.concatenate(used)] = np.asarray(model.weights_, float)
    files = pd.Series(np.repeat([sheet.name for sheet in sources], list(map(len, used))))
    added = {"weight": found} if len(sources) == 1 else {"file": files, "weight": found}
    write_rows(sources, {_new_name(name, sources): values for name, values in added.items()}, options.out)
    print(
        f"{type(estimator).__name__}: the effective sample size is {model.effective_sample_size_:,.0f}.",
        file=sys.stderr,
    )


def sweep(options: Namespace) -> None:
    if options.distributed:
        join_job(options.coordinator, options.processes, options.process_id, options.listen)
    estimator = estimator_of(options.method or "DITL", options.settings)
    problem = Problem.of(estimator, read_sheets(options), options)
    memory = None if options.max_memory is None else options.max_memory * 2**30
    tolerance = TOLERANCE if options.tolerance is None else options.tolerance
    limits = {"keep": options.best, "tolerance": tolerance, "max_memory": memory}
    with output_to_standard_error() if options.distributed else nullcontext():
        result = jitl.sweep(estimator, problem.X, problem.y, checkpoint=options.checkpoint, **limits, **problem.data)
    if jax.process_index():
        return
    table = pd.DataFrame({name: column for name, column in result.cv_results.items() if name != "params"})
    if options.save:
        problem.save(result.best_estimator, options.save)
    write_table(table.sort_values("rank_test_score", kind="stable"), options.out)
    scored = (table["status"] != "dropped").sum()
    print(f"The best of {scored:,} settings: {_described(result.best_params)}", file=sys.stderr)


def demo(options: Namespace) -> None:
    from jitl.cli.demo import print_comparison, print_report, save_toy_figure

    print_report()
    print_comparison(options.splits)
    try:
        save_toy_figure(options.figure)
    except ModuleNotFoundError as error:
        warnings.warn(f"No figure was drawn. {error}", stacklevel=2)
    else:
        print(f"\nSaved the paper's toy problem, with weights as dot sizes, to {options.figure}")
