"""Looks at each source without the target's labels: is there anything in it, and does it agree with the others?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jitl.blend.fitting import Fitter, SourceFit
from jitl.blend.process import Learnt
from jitl.blend.views import View
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows

# Smaller and further sources count only in the pool.
_FEWEST_ROWS, _MOST_SOURCES = 10, 32
# The gain in log-likelihood below which a source's labels count as unrelated to its features, given enough rows.
_RELATED, _ROWS_TO_TELL = 4, 50
_PROBE_ROWS = 256


class Source(NamedTuple):
    id: int  # of the first, in a pool
    rows: Rows
    parts: dict[int, float]
    fitted: SourceFit  # in the plain view
    error: float  # its process's, on its own rows
    informative: bool
    related: bool  # informative, or too small to tell


def parts_of(ids: np.ndarray, weights: np.ndarray | None = None) -> dict[int, float]:
    """Each source's share of the rows, or of their weight."""
    distinct, which = np.unique(ids, return_inverse=True)
    totals = np.bincount(which, weights)
    return dict(zip(distinct.tolist(), (totals / totals.sum()).tolist(), strict=True))


def held_out_error(view: View, y: np.ndarray, found: Learnt) -> float:
    """The mean squared leave-one-out error of a view's kernel, in units of the labels' range."""
    y, z = y[found.rows], view.label_warp(y[found.rows])
    predictions = view.label_warp.inverse(z - found.residuals, z.min(), z.max())
    return float(np.mean(((y - predictions) / (np.ptp(y) or 1)) ** 2)) + 1e-30


def _examine(fitter: Fitter, view: View, rows: Rows, which: np.ndarray) -> Source:
    rows = rows if which.all() else rows.rows(which)
    Z, z = view.features(rows.X), view.label_warp(rows.y)
    found = fitter.learnt(Z, z)
    predictable = np.ptp(z) > 0 and found.gain > _RELATED * min(1, len(z) / _ROWS_TO_TELL)
    # Labels that mix two regimes can have a flat mean, but then their spread follows the features.
    informative = predictable or (
        np.ptp(spread := np.abs(z - z.mean())) > 1e-9 and fitter.learnt(Z, spread).gain > _RELATED
    )
    fitted, related = fitter.source(view, Z, z, found.covariance), informative or len(z) < _ROWS_TO_TELL
    return Source(
        int(rows.ids[0]),
        rows,
        parts_of(rows.ids),
        fitted,
        held_out_error(view, rows.y, found),
        informative,
        related,
    )


def examined(fitter: Fitter, view: View, rows: Rows) -> list[Source]:
    """The sources that are large enough to model on their own."""
    distinct, counts = np.unique(rows.ids, return_counts=True)
    largest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_SOURCES])
    return [_examine(fitter, view, rows, rows.ids == distinct[i]) for i in largest if counts[i] >= _FEWEST_ROWS]


def pooled(fitter: Fitter, view: View, rows: Rows, sources: list[Source]) -> Source | None:
    """The largest group of sources that agree up to an offset, as one, with those that are too small to tell."""
    judged = [source for source in sources if len(source.rows.y) >= _ROWS_TO_TELL]
    ids, included, y = rows.ids, np.ones(len(rows), bool), rows.y.copy()
    if len(judged) > 1:
        probes = view.features(rows.X[sampled_rows(len(ids), _PROBE_ROWS)])
        curves = np.array([source.fitted.process(probes) for source in judged])
        levels, variances = curves.mean(axis=1), curves.var(axis=1)
        differences = cdist(*[curves - levels[:, None]] * 2, "sqeuclidean") / len(probes)
        # At equal scales, this is a correlation above a half.
        agrees = differences <= (variances + variances[:, None]) / 2
        leader = np.argmax(agrees @ [len(source.rows.y) * source.informative for source in judged])
        for source, level, joins in zip(judged, levels, agrees[leader], strict=True):
            included[ids == source.id] = joins
            y[ids == source.id] -= (level - levels[leader]) * view.label_warp.unit[0]
    if len(np.unique(ids[included])) < 2 or included.sum() < _FEWEST_ROWS:
        return None
    return _examine(fitter, view, replace(rows, labels=y[:, None]), included)
