"""From the arguments of `fit` to clean numbers."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jitl.estimators import inputs
from jitl.estimators.encoding import Encoding, encoded_domains
from jitl.estimators.splits import copies, target_splits
from jitl.estimators.transfer.strays import FEATURE_REACH, LABEL_REACH, Fences, warn_of_strays
from jitl.search.sampling import restricted
from jitl.search.task import Domain, Split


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
    encoding, rows, target_rows = encoded_domains(X, X_target)
    names = ["X"] if X_target is None else ["X (X_source)", "X_target"]
    source, target, groups, _ = samples = inputs.parse(
        rows, y, X_target=target_rows, y_target=y_target, sample_domain=sample_domain, groups=groups
    )
    inputs.require_two_rows(samples)
    ids, fences = inputs.source_ids(samples, sample_domain), Fences.of([source.X, target.X], FEATURE_REACH)
    source, target = (
        domain._replace(X=fences.mended(name, domain.X)) for name, domain in ((names[0], source), (names[-1], target))
    )
    groups = copies(target.X, target.y) if groups is None and isinstance(cv, Integral) else groups
    splits, (kept, kept_target) = target_splits(cv, target, groups), _plausible_labels(source.y, ids, target.y)
    if not kept.all():
        source, ids = source.rows(kept), ids[kept]
    if not kept_target.all():
        target, groups = target.rows(kept_target), None if groups is None else groups[kept_target]
        splits = restricted(splits, np.flatnonzero(kept_target), len(kept_target))
    return Data(source, ids, kept, target, groups, splits, encoding, fences)


def _plausible_labels(y_source: np.ndarray, ids: np.ndarray, y_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each source is judged by its own labels. The target's are few, so the source's vouch for them too."""
    kept, order = np.ones(len(ids), bool), np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(ids) else ():
        kept[rows] = ~Fences.of([y_source[rows, None]], LABEL_REACH).strays(y_source[rows])
    kept_target = ~Fences.of([y_source[:, None], y_target[:, None]], LABEL_REACH).strays(y_target)
    for domain, strays in (("source", y_source[~kept]), ("target", y_target[~kept_target])):
        if len(strays):
            warn_of_strays(f"The {domain}'s labels", strays, "Their rows are left out")
    return kept, kept_target
