"""The one parser for every way of passing data."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jitl.data.arguments import checked_groups, checked_weights, domain_ids, warn
from jitl.data.cells import Cells
from jitl.data.copies import source_copies
from jitl.data.encoder import Encoder
from jitl.data.encoding import Encoding
from jitl.data.far import unexplained_labels, usual_range
from jitl.data.labels import Labels, coded_classes
from jitl.data.pipelines import refuse_untransformed, untransformed_labels
from jitl.data.record import Data, Rows
from jitl.data.scaling import FARTHEST, moments
from jitl.data.table import Table, check_columns

_SOURCE = "X (X_source)"


class Needs(NamedTuple):
    """What an estimator reads of its data."""

    labels: Literal["both", "source", "none"] = "both"
    classes: bool = False
    output: int | None = None  # the one column to read, of labels that have several and may have gaps
    groups_of_source: bool = False  # beside X_target, `groups` is the target's unless this is set
    copes: bool = False  # with far values, and with columns that one domain lacks
    one_sample: bool = False  # encode without regard to the domains, as a permutation test must
    as_checkpoint_1: bool = False  # read as the sweep that began such a checkpoint did


def parse(
    X: Any,
    y: Any = None,
    needs: Needs = Needs(),  # noqa: B008
    *,
    X_target: Any = None,
    y_target: Any = None,
    sample_domain: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Data:
    refuse_untransformed(X_target, y_target)
    if needs.labels != "none" and y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if needs.labels == "both" and (X_target is None) != (y_target is None):
        present, absent = ("y_target", "X_target") if X_target is None else ("X_target", "y_target")
        raise ValueError(f"{present} was given without {absent}: the target rows need both features and labels.")
    if X_target is None:
        source, target, classes = _stacked(Table.of("X", X), y, sample_domain, sample_weight, groups, needs)
    elif sample_domain is None:
        tables = _matched(Table.of(_SOURCE, X), Table.of("X_target", X_target), needs)
        source, target, classes = _apart(*tables, y, y_target, sample_weight, groups, needs)
    else:
        raise ValueError("Pass either sample_domain or X_target, but not both.")
    if needs.labels == "both":
        return _with_target_labels(source, target, classes, needs)
    return _without_target_labels(source, target, classes, needs)


def _matched(source: Table, target: Table, needs: Needs) -> tuple[Table, Table]:
    """With the same columns in the same order."""
    if source.names is None or target.names is None:
        if len(source.places) != len(target.places):
            raise ValueError(f"X_target has {len(target.places)} features, but {_SOURCE} has {len(source.places)}.")
        return source, target
    own, shared = set(target.names), set(target.names) & set(source.names)
    if not (needs.copes and shared):
        check_columns(target, _SOURCE, source.names)
    same = own == set(source.names)
    names = source.names if same else [*target.names, *(name for name in source.names if name not in own)]
    return source.in_order(names), target.in_order(names)


def _labels(given: list[Labels], needs: Needs) -> tuple[np.ndarray | None, list[np.ndarray]]:
    if needs.labels == "none":
        return None, [np.zeros((labels.n_rows, 0)) for labels in given]
    return coded_classes(given) if needs.classes else (None, [y.numbers(needs.output is not None) for y in given])


def _rows(table: Table, labels: np.ndarray, weights: np.ndarray, ids: np.ndarray, groups: Any) -> Rows:
    """Not yet encoded."""
    count = len(table)
    groups = checked_groups(groups, table.argument, count)
    return Rows(np.zeros((count, 0)), labels, weights, ids, groups, table, np.arange(count))


def _numbered(rows: Rows, which: np.ndarray) -> Rows:
    return rows if which.all() else replace(rows.rows(which), positions=np.arange(which.sum()))


def _apart(
    source: Table, target: Table, y: Any, y_target: Any, sample_weight: Any, groups: Any, needs: Needs
) -> tuple[Rows, Rows, np.ndarray | None]:
    n, m = len(source), len(target)
    given = [Labels("y (y_source)", y, _SOURCE, n), Labels("y_target", y_target, "X_target", m)]
    classes, labels = _labels(given[: 1 + (needs.labels == "both")], needs)
    target_labels = labels[1] if len(labels) > 1 else np.full((m, labels[0].shape[1]), np.nan)
    if target_labels.shape[1] != labels[0].shape[1]:
        raise ValueError(f"y_target has {target_labels.shape[1]} column(s), but y has {labels[0].shape[1]}.")
    weights, groups = checked_weights(sample_weight, _SOURCE, n), (groups, None)[:: 1 if needs.groups_of_source else -1]
    return (
        _rows(source, labels[0], weights, np.zeros(n, int), groups[0]),
        _rows(target, target_labels, np.ones(m), np.full(m, -1), groups[1]),
        classes,
    )


def _stacked(
    table: Table, y: Any, sample_domain: Any, sample_weight: Any, groups: Any, needs: Needs
) -> tuple[Rows, Rows, np.ndarray | None]:
    count, labels = len(table), Labels("y", y, "X", len(table))
    ids = np.full(count, -1) if sample_domain is None else domain_ids(sample_domain, count)
    if (ids >= 0).all():
        raise ValueError("sample_domain marks no target row: give target rows a negative id.")
    if sample_domain is not None:
        labels = labels._replace(optional=ids < 0) if needs.labels == "both" else labels._replace(unread=ids < 0)
    if needs.as_checkpoint_1 and not needs.classes and needs.labels == "both":
        labels = labels._replace(values=np.ma.asarray(y))
    classes, (values,) = _labels([labels], needs)
    if labels.optional is not None and (original := untransformed_labels(sample_domain)) is not None:
        # The transformer has made other numbers of any -1 that masks a label.
        values = np.where(np.isnan(labels._replace(values=original).numbers(needs.output is not None)), np.nan, values)
    rows = _rows(table, values, checked_weights(sample_weight, "X", count), ids, groups)
    if sample_domain is None and needs.labels != "both":
        if needs.labels == "none":
            raise ValueError("X_target or sample_domain is needed, to say which rows are the target.")
        return rows, rows, classes
    return _numbered(rows, ids >= 0), _numbered(rows, ids < 0), classes


def _with_target_labels(source: Rows, target: Rows, classes: np.ndarray | None, needs: Needs) -> Data:
    labelled = target.known.any(axis=1)
    if not labelled.any():
        raise ValueError("y is NaN at every target row of sample_domain, but at least one needs a label.")
    target, unlabelled = _numbered(target, labelled), _numbered(target, ~labelled)
    if not target.weights.any():
        raise ValueError("sample_weight is zero at every target row; at least one weight must be non-zero.")
    counts = len(source), len(target)
    if (column := needs.output) is not None:
        source, target = (
            replace(rows, labels=rows.labels[:, [column]]).rows(rows.known[:, column]) for rows in (source, target)
        )
        if not target.weights.any():
            raise ValueError("no target row has its label.")
    cells = Cells.of([source.table, target.table])
    source, target = (replace(rows, X=X) for rows, X in zip((source, target), cells.matrices, strict=True))
    copied = source_copies(*((cells.comparable(rows.X), rows.labels) for rows in (source, target)))
    if copied.any() and not needs.as_checkpoint_1:
        warn(
            f"{copied.sum():,} source row(s) copy a labelled target row. Each is used once, as a target row, so that "
            "no held-out label can reach a fit through the source."
        )
        source = source.rows(~copied)
    if needs.copes and classes is None:
        source, target = _without_unexplained_labels(source, target)
    cells = cells._replace(matrices=[source.X, target.X])
    y = _standardised(source.y) if classes is None and source.known.all() else None
    encoding, X_source = _encoding(cells, source, target, y, needs)
    source, target = replace(source, X=X_source), replace(target, X=encoding.encoded(cells, target.X))
    unlabelled = replace(unlabelled, X=encoding(unlabelled.table, warns=False) if len(unlabelled) else target.X[:0])
    # Columns that the target's table lacks are no features.
    if (own := int(np.count_nonzero(target.table.places >= 0))) < len(encoding.kinds):
        names = encoding.columns or []
        encoding = encoding._replace(columns=names[:own], kinds=encoding.kinds[:own], ignored=names[own:])
        source, target = (replace(rows, table=rows.table.in_order(names[:own])) for rows in (source, target))
    return Data(source, target, unlabelled, classes, encoding, *counts, int(copied.sum()))


def _encoding(
    cells: Cells, source: Rows, target: Rows, y: np.ndarray | None, needs: Needs
) -> tuple[Encoding, np.ndarray]:
    encoder = Encoder(
        cells,
        source.table.names or target.table.names,
        y,
        source.ids,
        absent=np.array([source.table.places, target.table.places]) < 0,
        must_overlap=needs.labels != "both" and not needs.one_sample,
        sketches_words=needs.labels == "none",
        splits_tails=needs.copes,
    )
    return encoder.as_checkpoint_1() if needs.as_checkpoint_1 else encoder()


def _standardised(y: np.ndarray) -> np.ndarray:
    mean, spread = moments(y, np.ones(len(y)))
    return ((y - mean) / (spread or 1)).clip(-(FARTHEST**4), FARTHEST**4)


def _without_unexplained_labels(source: Rows, target: Rows) -> tuple[Rows, Rows]:
    """Each source is judged by its own labels, so that none of the target's shapes what a source model learns."""
    far, order = np.zeros(len(source), bool), np.argsort(source.ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(source.ids[order])) + 1) if len(source) else ():
        far[rows] = unexplained_labels(source.X if len(rows) == len(source) else source.X[rows], source.y[rows])
    far_in_target = unexplained_labels(target.X, target.y, source.y[~far])
    low, high = usual_range(target.y)
    far_in_target |= np.isin(target.y, source.y[far]) & ((target.y < low) | (target.y > high))
    for name, values in (("source", source.y[far]), ("target", target.y[far_in_target])):
        if len(values):
            warn(
                f"{len(values):,} of the {name}'s labels, such as {values[0]:g}, lie far from all others, and no "
                "feature predicts them. Their rows are set aside."
            )
    return source.rows(~far) if far.any() else source, target.rows(~far_in_target)


def _without_target_labels(source: Rows, target: Rows, classes: np.ndarray | None, needs: Needs) -> Data:
    for rows in (source, target):
        if len(rows) < 2:
            name = rows.table.argument.removesuffix(" (X_source)")
            raise ValueError(f"{name} gives a domain {len(rows)} sample(s), and at least 2 are needed of each.")
    cells = Cells.of([source.table, target.table])
    seen = cells._replace(matrices=[cells.matrices[0][:0], np.vstack(cells.matrices)]) if needs.one_sample else cells
    encoding, X_source = _encoding(seen, source, target, None, needs)
    source = replace(source, X=X_source if seen is cells else encoding.encoded(cells, cells.matrices[0]))
    target = replace(target, X=encoding.encoded(cells, cells.matrices[1]))
    return Data(source, target.rows(slice(0)), target, classes, encoding, len(source), 0, 0)
