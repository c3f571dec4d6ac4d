"""Looks at each source without the target's labels: is there anything in it, and does it agree with the others?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import rankdata, zscore

from jitl.blend.constants import Constants
from jitl.blend.fitting import Fitter
from jitl.blend.members import Process
from jitl.blend.process import Learnt
from jitl.blend.views import View
from jitl.core.correction import SourcePosterior
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows
from jitl.runtime.jobs import Job, side_by_side

_PROBE_ROWS, _TREND_ROWS = 256, 8192
_CLEAR_TREND = 6


class Modelled(NamedTuple):
    """A source's process in one view."""

    process: Process
    posterior: SourcePosterior


class Source(NamedTuple):
    rows: Rows
    views: list[Modelled]  # the plain view first, and that alone unless the source is informative
    informative: bool
    related: bool  # informative, or too small to tell

    @property
    def id(self) -> int:
        """That of the first, in a pool."""
        return int(self.rows.ids[0])


def parts_of(ids: np.ndarray, weights: np.ndarray | None = None) -> dict[int, float]:
    """Each source's share of the rows, or of their weight."""
    distinct, which = np.unique(ids, return_inverse=True)
    totals = np.bincount(which, weights)
    return dict(zip(distinct.tolist(), (totals / totals.sum()).tolist(), strict=True))


def linear_evidence(X: np.ndarray, y: np.ndarray) -> float:
    """The log Bayes factor, by Schwarz's approximation, of a trend in one feature's ranks against none."""
    rows = sampled_rows(len(y), _TREND_ROWS)
    ranks = rankdata(np.c_[X[rows], y[rows]], axis=0)
    varies = np.ptp(ranks, axis=0) > 0
    if not (varies[-1] and varies[:-1].any()):
        return -np.inf
    ranks, count = zscore(ranks[:, varies]), len(rows)
    # As a score test, which a few tied rows cannot drive to infinity.
    gains = (ranks[:, -1] @ ranks[:, :-1]) ** 2 / (2 * count)
    return float(logsumexp(gains) - np.log(len(gains)) - np.log(count) / 2)


def _modelled(fitter: Fitter, view: View, rows: Rows, found: Learnt | None = None) -> Job[Modelled]:
    Z, z = view.features(rows.X), view.label_warp(rows.y)
    found = found or (yield from fitter.learnt(Z, z))
    process, posterior = yield from fitter.source(view, Z, z, found.covariance)
    return Modelled(process, posterior)


def _judged(fitter: Fitter, views: list[View], rows: Rows) -> Job[Source]:
    """The source in the first view and, if it is informative, in the others."""
    Z, z, constants = views[0].features(rows.X), views[0].label_warp(rows.y), fitter.constants
    found = yield from fitter.learnt(Z, z)
    informative = np.ptp(z) > 0 and found.gain > constants.related_gain * min(1, len(z) / constants.rows_to_tell)
    # Labels that mix two regimes can have a flat mean, but then their spread follows the features.
    if not informative and np.ptp(spread := np.abs(z - z.mean())) > 1e-9:
        informative = (yield from fitter.learnt(Z, spread)).gain > constants.related_gain
    others = (_modelled(fitter, view, rows) for view in views[1:] if informative)
    modelled = yield from side_by_side([_modelled(fitter, views[0], rows, found), *others])
    return Source(rows, modelled, bool(informative), informative or len(rows) < constants.rows_to_tell)


def examined(fitter: Fitter, views: list[View], sources: list[Rows], *beside: Job) -> Job[tuple[list[Source], list]]:
    """Each source, and the results of some jobs that run `beside` those."""
    # Where a plain trend shows that every view will be wanted, they need not wait for the first.
    eager = [len(views) > 1 and linear_evidence(rows.X, rows.y) > _CLEAR_TREND for rows in sources]
    jobs: list[Job] = []
    for rows, at_once in zip(sources, eager, strict=True):
        jobs.append(_judged(fitter, views[:1] if at_once else views, rows))
        jobs += [_modelled(fitter, view, rows) for view in views[1:] if at_once]
    results, found = iter((yield from side_by_side([*jobs, *beside], fitter.stream.policy.threads))), []
    for at_once in eager:
        source, others = next(results), [next(results) for _ in views[1:] if at_once]
        found.append(source._replace(views=source.views + others * source.informative))
    return found, list(results)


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
        curves = np.array((yield from side_by_side(source.views[0].process(probes) for source in judged)))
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
