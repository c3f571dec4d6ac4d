"""Looks at each source without the target's labels: is there anything in it, and does it agree with the others?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jitl.blend.constants import Constants
from jitl.blend.fitting import Fitter, SourceFit
from jitl.blend.process import Learnt
from jitl.blend.views import View
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows
from jitl.runtime.jobs import Job, side_by_side

_PROBE_ROWS = 256


class Modelled(NamedTuple):
    """A source's process in one view."""

    fitted: SourceFit
    error: float  # on the source's own rows
    informative: bool


class Source(NamedTuple):
    rows: Rows
    views: list[Modelled]  # the plain view first
    related: bool  # informative, or too small to tell

    @property
    def id(self) -> int:
        """That of the first, in a pool."""
        return int(self.rows.ids[0])

    @property
    def informative(self) -> bool:
        return self.views[0].informative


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


def _modelled(fitter: Fitter, view: View, rows: Rows) -> Job[Modelled]:
    Z, z, constants = view.features(rows.X), view.label_warp(rows.y), fitter.constants
    found = yield from fitter.learnt(Z, z)
    informative = np.ptp(z) > 0 and found.gain > constants.related_gain * min(1, len(z) / constants.rows_to_tell)
    jobs: list[Job] = [fitter.source(view, Z, z, found.covariance)]
    # Labels that mix two regimes can have a flat mean, but then their spread follows the features.
    if not (informative or view.name) and np.ptp(spread := np.abs(z - z.mean())) > 1e-9:
        jobs.append(fitter.learnt(Z, spread))
    fitted, *of_spread = yield from side_by_side(jobs)
    informative = informative or any(learnt.gain > constants.related_gain for learnt in of_spread)
    return Modelled(fitted, held_out_error(view, rows.y, found), bool(informative))


def examined(fitter: Fitter, views: list[View], sources: list[Rows], *beside: Job) -> Job[tuple[list[Source], list]]:
    """Each source in each view, and the results of some jobs that run `beside` those."""
    jobs = [_modelled(fitter, view, rows) for rows in sources for view in views]
    results = yield from side_by_side([*jobs, *beside], fitter.stream.policy.threads)
    each = (results[start : start + len(views)] for start in range(0, len(jobs), len(views)))
    found = [
        Source(rows, modelled, modelled[0].informative or len(rows) < fitter.constants.rows_to_tell)
        for rows, modelled in zip(sources, each, strict=True)
    ]
    return found, results[len(jobs) :]


def large_sources(rows: Rows, constants: Constants) -> list[Rows]:
    """Those that are large enough to model on their own."""
    distinct, counts = np.unique(rows.ids, return_counts=True)
    largest = np.sort(np.argsort(-counts, kind="stable")[: constants.most_sources])
    large = distinct[largest[counts[largest] >= constants.fewest_source_rows]]
    return [rows if len(distinct) == 1 else rows.rows(rows.ids == source) for source in large]


def pooled(fitter: Fitter, views: list[View], rows: Rows, sources: list[Source]) -> Job[Source | None]:
    """The largest group of sources that agree up to an offset, as one, with those that are too small to tell."""
    judged, view = [source for source in sources if len(source.rows) >= fitter.constants.rows_to_tell], views[0]
    ids, included, y = rows.ids, np.ones(len(rows), bool), rows.y.copy()
    if len(judged) > 1:
        probes = view.features(rows.X[sampled_rows(len(ids), _PROBE_ROWS)])
        curves = np.array((yield from side_by_side(source.views[0].fitted.process(probes) for source in judged)))
        levels, variances = curves.mean(axis=1), curves.var(axis=1)
        differences = cdist(*[curves - levels[:, None]] * 2, "sqeuclidean") / len(probes)
        # At equal scales, this is a correlation above a half.
        agrees = differences <= (variances + variances[:, None]) / 2
        leader = np.argmax(agrees @ [len(source.rows.y) * source.informative for source in judged])
        for source, level, joins in zip(judged, levels, agrees[leader], strict=True):
            included[ids == source.id] = joins
            y[ids == source.id] -= (level - levels[leader]) * view.label_warp.unit[0]
    if len(np.unique(ids[included])) < 2 or included.sum() < fitter.constants.fewest_source_rows:
        return None
    (pool,), _ = yield from examined(fitter, views, [replace(rows, labels=y[:, None]).rows(included)])
    return pool
