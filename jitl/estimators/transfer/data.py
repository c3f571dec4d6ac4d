"""From the arguments of `fit` to clean numbers."""

from collections.abc import Collection
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jitl.estimators import inputs
from jitl.estimators.encoding import Encoding, encoded_domains
from jitl.estimators.splits import copies, target_splits
from jitl.estimators.transfer.strays import (
    FEATURE_REACH,
    LABEL_REACH,
    Fences,
    detached_labels,
    is_marker,
    warn_of_strays,
)
from jitl.search.sampling import restricted
from jitl.search.task import Domain, Split

# So many stray values in a column may mean something, such as 999 for "never", and get a marker as gaps do.
_FEWEST_MARKED = 5


class Data(NamedTuple):
    source: Domain
    ids: np.ndarray  # each source row's
    kept: np.ndarray  # which of the given source rows these are
    target: Domain
    groups: np.ndarray | None
    splits: list[Split]
    encoding: Encoding
    fences: Fences


def read(X: Any, y: Any, X_target: Any, y_target: Any, sample_domain: Any, groups: Any, cv: Any) -> Data:
    inputs.require_labels(y)

    def encoded(marked: Collection[int]) -> tuple[Encoding, inputs.Samples, Fences]:
        encoding, rows, target_rows = encoded_domains(X, X_target, marked)
        samples = inputs.parse(
            rows, y, X_target=target_rows, y_target=y_target, sample_domain=sample_domain, groups=groups
        )
        inputs.require_two_rows(samples)
        return encoding, samples, Fences.of([samples.source.X, samples.target.X], FEATURE_REACH)

    encoding, samples, fences = encoded(())
    counts = sum(fences.strays(domain.X).sum(axis=0) for domain in samples[:2])
    if len(frequent := encoding.numeric[np.flatnonzero(counts >= _FEWEST_MARKED)]):
        encoding, samples, fences = encoded(frequent)
    names = ["X", "X"] if X_target is None else ["X (X_source)", "X_target"]
    source, target = (
        domain._replace(X=fences.mended(name, domain.X, encoding))
        for name, domain in zip(names, samples[:2], strict=True)
    )
    ids = inputs.source_ids(samples, sample_domain)
    kept, kept_target = _plausible_labels(source.y, ids, target.y)
    if not kept.all():
        source, ids = source.rows(kept), ids[kept]
    return Data(source, ids, kept, *_folded(target, kept_target, samples.groups, cv), encoding, fences)


def _folded(
    target: Domain, kept: np.ndarray, groups: np.ndarray | None, cv: Any
) -> tuple[Domain, np.ndarray | None, list[Split]]:
    """The target's kept rows, their groups and their splits."""
    rows, kept_groups = target.rows(kept), None if groups is None else groups[kept]
    if isinstance(cv, Integral):
        kept_groups = copies(rows.X, rows.y) if groups is None else kept_groups
        return rows, kept_groups, target_splits(cv, rows, kept_groups)
    # The user's own splits count every row.
    splits = target_splits(cv, target, groups)
    return rows, kept_groups, splits if kept.all() else restricted(splits, np.flatnonzero(kept), len(kept))


def _plausible_labels(y_source: np.ndarray, ids: np.ndarray, y_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each source is judged by its own labels. The target's are few and dear, so only markers of gaps are dropped."""
    kept, order = np.ones(len(ids), bool), np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(ids) else ():
        kept[rows] = ~detached_labels(y_source[rows])
    strays = Fences.of([y_source[:, None], y_target[:, None]], LABEL_REACH).strays(y_target)
    gaps = strays & is_marker(y_target)
    for domain, values, consequence in (
        ("source", y_source[~kept], "Their rows are left out"),
        ("target", y_target[gaps], "Their rows are left out"),
        ("target", y_target[strays & ~gaps], "They are used: drop their rows if they are mistakes"),
    ):
        if len(values):
            warn_of_strays(f"The {domain}'s labels", values, consequence)
    return kept, ~gaps
