"""Looks at each source without the target's labels: is there anything in it, and does it agree with the others?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import rankdata, zscore

from jitl.blend.constants import Constants
from jitl.blend.fitting import Fitter
from jitl.blend.linear import linear_covariance
from jitl.blend.members import Process
from jitl.blend.process import Learnt
from jitl.blend.views import View
from jitl.core.correction import SourcePosterior
from jitl.core.learnt_kernel import Covariance
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows
from jitl.runtime.jobs import Job, side_by_side
from jitl.runtime.padding import pad

_PROBE_ROWS, _TREND_ROWS, _TREND_CELLS = 256, 8192, 2**19


class Modelled(NamedTuple):
    """A source's process in one view."""

    process: Process
    posterior: SourcePosterior


class Source(NamedTuple):
    rows: Rows
    views: list[Modelled]  # the plain view first, and that alone unless the source is informative
    learnt: Learnt  # in the plain view
    relevance: float  # from 0 to 1: how surely its labels follow its features
    linear: Modelled | None  # where the table is collinear or the signal weak, and a linear model fits

    @property
    def informative(self) -> bool:
        return self.relevance > 0

    def is_related(self, constants: Constants) -> bool:
        """Informative, or too small to tell."""
        return self.informative or len(self.rows) < constants.rows_to_tell

    @property
    def id(self) -> int:
        """That of the first, in a pool."""
        return int(self.rows.ids[0])


def parts_of(ids: np.ndarray, weights: np.ndarray | None = None) -> dict[int, float]:
    """Each source's share of the rows, or of their weight."""
    distinct, which = np.unique(ids, return_inverse=True)
    totals = np.bincount(which, weights)
    return dict(zip(distinct.tolist(), (totals / totals.sum()).tolist(), strict=True))


def trend_evidence(X: np.ndarray, y: np.ndarray) -> float:
    """The log Bayes factor, by Schwarz's approximation, of a trend in one feature's ranks against none."""
    rows = sampled_rows(len(y), min(_TREND_ROWS, _TREND_CELLS // X.shape[1] + 2))
    ranks = rankdata(np.c_[X[rows], y[rows]], axis=0)
    varies = np.ptp(ranks, axis=0) > 0
    if not (varies[-1] and varies[:-1].any()):
        return -np.inf
    ranks, count = zscore(ranks[:, varies]), len(rows)
    # As a score test, which a few tied rows cannot drive to infinity.
    gains = (ranks[:, -1] @ ranks[:, :-1]) ** 2 / (2 * count)
    return float(logsumexp(gains) - np.log(len(gains)) - np.log(count) / 2)


def _modelled(fitter: Fitter, view: View, rows: Rows, covariance: Covariance | None = None) -> Job[Modelled]:
    Z, z = view.features(rows.X), view.label_warp(rows.y)
    covariance = covariance or (yield from fitter.learnt(Z, z, fitter.start)).covariance
    return Modelled(*(yield from fitter.source(view, Z, z, covariance)))


def _judged(fitter: Fitter, views: list[View], rows: Rows, trend: float) -> Job[Source]:
    """The source in the first view and, if it is informative, in the others. `trend` is its `trend_evidence`."""
    plain, constants, (least, enough) = views[0], fitter.constants, fitter.constants.related_gain
    Z, z = plain.features(rows.X), plain.label_warp(rows.y)
    found = yield from fitter.learnt(Z, z, fitter.start)
    # The kernel learns from a sample, in which a weak signal may not show.
    gain, linear = max(found.gain, trend) if np.ptp(z) else 0, []
    weak = found.gain < constants.weak_gain * len(found.rows)
    if (fitter.collinear or weak) and np.ptp(z) and np.ptp(Z, axis=0).any():
        units = pad(np.nan_to_num(plain.feature_warp.unit, posinf=0), Z.shape[1])
        covariance, linear_gain = linear_covariance(Z, z, units, fitter.stream.dtype, constants)
        if linear_gain > (enough if weak else max(found.gain, enough)):
            gain, linear = linear_gain, [_modelled(fitter, plain, rows, covariance)]
    gain /= min(1, len(z) / constants.rows_to_tell)
    # Labels that mix two regimes can have a flat mean, but then their spread follows the features.
    if gain < enough and np.ptp(spread := np.abs(z - z.mean())) > 1e-9:
        gain = max(gain, (yield from fitter.learnt(Z, spread)).gain)
    relevance = float(np.clip((gain - least) / (enough - least), 0, 1))
    others = [_modelled(fitter, view, rows) for view in views[1:] if relevance and not (linear and fitter.collinear)]
    modelled = yield from side_by_side([_modelled(fitter, plain, rows, found.covariance), *others, *linear])
    return Source(rows, modelled[: 1 + len(others)], found, relevance, modelled[-1] if linear else None)


def examined(fitter: Fitter, views: list[View], sources: list[Rows], *beside: Job) -> Job[tuple[list[Source], list]]:
    """Each source, and the results of some jobs that run `beside` those."""
    # Where a plain trend shows that every view will be wanted, they need not wait for the first.
    trends = [trend_evidence(rows.X, rows.y) for rows in sources]
    eager = [trend > fitter.constants.related_gain[1] and not fitter.collinear for trend in trends]
    jobs: list[Job] = []
    for rows, trend, at_once in zip(sources, trends, eager, strict=True):
        jobs.append(_judged(fitter, views[:1] if at_once else views, rows, trend))
        jobs += [_modelled(fitter, view, rows) for view in views[1:] if at_once]
    results, found = iter((yield from side_by_side([*jobs, *beside], fitter.stream.policy.threads))), []
    for at_once in eager:
        source, others = next(results), [next(results) for _ in views[1:] if at_once]
        found.append(source._replace(views=source.views + others))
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
