"""What each command does."""

import sys
import warnings
from argparse import Namespace
from typing import Any

import jax
import numpy as np
import pandas as pd

import jitl
from jitl.cli.problem import Problem, estimator_of, read_sheets
from jitl.estimators.encoding import encoded_domains
from jitl.files.tables.features import known_features
from jitl.files.tables.reading import read_sheet
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.writing import write_table


def _described(params: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in params.items())


def _findings(model: Any) -> list[str]:
    if hasattr(model, "report"):
        try:
            return [str(model.report())]
        except ValueError as error:
            return [str(error)]
    lines = [f"Best setting: {_described(model.best_params_)}"] if hasattr(model, "best_params_") else []
    if hasattr(model, "effective_sample_size_"):
        lines.append(
            f"The {len(model.weights_):,} source rows weigh as much as {model.effective_sample_size_:,.0f} equal ones."
        )
    return [f"Fitted {type(model).__name__}.", *lines, "To learn whether the source helped, fit without --method."]


def fit(options: Namespace) -> None:
    estimator, sheets = estimator_of(options.method or "TransferRegressor", options.settings), read_sheets(options)
    problem = Problem.of(estimator, sheets, options)
    model, domain = problem.fit(estimator), problem.data["sample_domain"]
    if options.save:
        jitl.save(model, options.save)
    print(*_findings(model.estimator_ if isinstance(model, jitl.Encoded) else model), "", sep="\n")
    for position, sheet in zip(np.unique(domain)[np.r_[1 : len(sheets), 0]], sheets, strict=True):
        print(
            f"{'target' if position < 0 else f'source {position}'}: {sheet.name}, {(domain == position).sum():,} rows"
        )
    print("features:", ", ".join(name + " (text)" * (kind == "category") for name, kind in problem.X.dtypes.items()))
    print(f"Saved the model to {options.save}" if options.save else "The model was not saved: pass --out model.npz.")


def _new_name(wanted: str, sheets: list[Sheet]) -> str:
    """A name that a sheet has already gains a prefix, so that neither column is lost."""
    name = wanted
    while any(sheet.find(name) for sheet in sheets):
        name = f"jitl_{name}"
    if name != wanted:
        warnings.warn(f"There is a column {wanted!r} already, so the new one is {name!r}.", stacklevel=2)
    return name


def predict(options: Namespace) -> None:
    model = jitl.load(options.model)
    if not hasattr(model, "predict"):
        raise ValueError(f"{options.model} holds a {type(model).__name__}, which has weights but makes no predictions.")
    names = list(getattr(model, "feature_names_in_", ()))
    sheet, encoding = read_sheet(options.table, names, options.decimal, options.encoding), vars(model).get("_encoding")
    if not names and sheet.cells.shape[1] != model.n_features_in_:
        raise ValueError(
            f"{options.model} was fitted without column names, so {sheet.name} must have its {model.n_features_in_} "
            f"features in order and no other column; it has {sheet.cells.shape[1]}."
        )
    if (
        not names
        and pd.to_numeric(sheet.cells.columns, errors="coerce").notna().all()
        and set(sheet.cells) != set(map(str, range(model.n_features_in_)))
    ):
        raise ValueError(f"{sheet.name} must begin with a header, but its first row holds only numbers.")
    X = known_features(sheet, names or list(sheet.cells), encoding.levels if encoding else {})
    for name, gaps in () if encoding else X.isna().items():
        if gaps.any():
            raise ValueError(f"{sheet.place(sheet.column(name), gaps)}: it is blank, and this model takes no gaps.")
    rows = X if names else X.set_axis(range(X.shape[1]), axis=1)
    columns = {"prediction": model.predict(rows)}
    if hasattr(model, "predict_interval"):
        try:
            reach = model._half_width(options.confidence)
            columns |= {"lower": columns["prediction"] - reach, "upper": columns["prediction"] + reach}
        except ValueError as error:
            warnings.warn(f"There are no intervals. {error}", stacklevel=2)
    table = sheet.typed(X.select_dtypes(float))
    write_table(table.assign(**{_new_name(name, [sheet]): values for name, values in columns.items()}), options.out)


def weights(options: Namespace) -> None:
    *sources, target = sheets = read_sheets(options)
    label = options.label and target.find(options.label)
    usual = "KLITL" if label and target.kind(label) != "empty" else "ClassifierRatio"
    estimator = estimator_of(options.method or usual, options.settings)
    problem = Problem.of(estimator, sheets, options)
    model, found = problem.fit(estimator), np.zeros(len(problem.used) - len(target.cells))
    if not model.weights_.any():
        raise ValueError(
            f"{type(estimator).__name__} gave every source row a weight of 0: it prefers the target alone."
        )
    found[problem.used[: len(found)]] = model.weights_
    tables, names = [], {name: _new_name(name, sources) for name in ("file", "weight")[len(sources) == 1 :]}
    for sheet, part in zip(sources, np.split(found, np.cumsum([len(s.cells) for s in sources])[:-1]), strict=True):
        table, new = sheet.typed(problem.X.select_dtypes(float)), {"file": sheet.name, "weight": part}
        table = table.rename(columns=lambda name: sources[0].find(name) or name)
        tables.append(table.assign(**{name: new[kind] for kind, name in names.items()}))
    write_table(pd.concat(tables), options.out)
    print(
        f"{type(estimator).__name__}: the effective sample size is {model.effective_sample_size_:,.0f}.",
        file=sys.stderr,
    )


def sweep(options: Namespace) -> None:
    if options.distributed:
        jax.distributed.initialize()
    estimator = estimator_of(options.method or "DITL", options.settings)
    problem = Problem.of(estimator, read_sheets(options), options)
    encoding, X, _ = (None, problem.X, None) if problem.is_numeric else encoded_domains(problem.X, None)
    memory = None if options.max_memory is None else options.max_memory * 2**30
    result = jitl.sweep(estimator, X, problem.y, checkpoint=options.checkpoint, max_memory=memory, **problem.data)
    if jax.process_index():
        return
    table = pd.DataFrame({name: column for name, column in result.cv_results.items() if name != "params"})
    if options.save:
        best = result.best_estimator
        jitl.save(jitl.Encoded(estimator).adopt(best, encoding, list(problem.X)) if encoding else best, options.save)
    write_table(table.sort_values("rank_test_score", kind="stable"), options.out)
    print(f"The best of {len(table):,} settings: {_described(result.best_params)}", file=sys.stderr)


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
