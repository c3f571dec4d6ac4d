"""Which members a blend gets, and how much each is trusted before any held-out error is seen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.validation import has_fit_parameter

from jitl.core import LearntKernel
from jitl.estimators.base import seeded_clone
from jitl.estimators.inputs import blaming
from jitl.estimators.transfer.fitting import Fitter
from jitl.estimators.transfer.members import Candidate, Guess
from jitl.estimators.transfer.views import View
from jitl.search.centres import sampled_rows
from jitl.search.task import Domain

# The prior shares of each kind of member. The sources' corrected models have the rest.
_TARGET_ONLY, _AGREEING, _CORRECTED = 0.15, 0.15, 0.7
# Smaller and further sources count only in the pool of all sources.
_FEWEST_ROWS, _MOST_SOURCES = 10, 32
# The gain in log-likelihood below which a source's labels count as unrelated to its features, given enough rows.
_RELATED, _ROWS_TO_TELL = 4, 50
_TREES, _MOST_TREE_ROWS = 60, 16384


class Source(NamedTuple):
    name: str
    rows: Domain
    parts: dict[int, float]
    kernel: LearntKernel  # in the plain view
    predictable: bool


class Recipe(NamedTuple):
    fitter: Fitter
    views: list[View]
    source: Domain
    ids: np.ndarray
    outside: dict[str, Any]

    def candidates(self) -> tuple[list[Candidate], np.ndarray]:
        """The members, and a weight for each source row."""
        sources, usable = self._sources()
        found, weights = list(self._target_only()), np.ones(len(self.ids))
        if usable.any():
            rows, view, ids = self._rows(usable), self.views[0], self.ids[usable]
            *fitted, weights[usable] = self.fitter.agreeing(view, view.features(rows.X), view.label_warp(rows.y))
            weights *= usable / usable.mean()
            found.append(Candidate("agreeing source rows", *fitted, _AGREEING, _parts(ids, weights[usable])))
        for source in sources:
            prior = _CORRECTED * (1 if len(sources) == 1 else 0.5 if len(source.parts) > 1 else 1 / len(sources))
            found += self._corrected(source, prior)
        for name, estimator in self.outside.items():
            if has_fit_parameter(estimator, "sample_domain") and len(self.ids):
                with blaming(f"members[{name!r}]"):
                    fitted_outside = self.fitter.outside(estimator, (self.source, self.ids))
                found.append(Candidate(name, *fitted_outside, _AGREEING, _parts(self.ids)))
        return found, weights

    def _rows(self, which: np.ndarray) -> Domain:
        return self.source if which.all() else self.source.rows(which)

    def _target_only(self) -> Iterator[Candidate]:
        for view in self.views:
            fitted = self.fitter.corrected(Guess(view), None)
            yield Candidate(f"target only{view.name}", *fitted, _TARGET_ONLY / len(self.views), {})
        for name, estimator in self.outside.items():
            if not (has_fit_parameter(estimator, "sample_domain") and len(self.ids)):
                with blaming(f"members[{name!r}]"):
                    yield Candidate(f"target only, {name}", *self.fitter.outside(estimator, None), _TARGET_ONLY / 2, {})

    def _sources(self) -> tuple[list[Source], np.ndarray]:
        """Each source that is large enough to model, then their pool; and the rows that may be of any use."""
        ids, counts = np.unique(self.ids, return_counts=True)
        sources, usable = [], np.ones(len(self.ids), bool)
        for index in np.sort(np.argsort(-counts, kind="stable")[:_MOST_SOURCES]):
            if counts[index] >= _FEWEST_ROWS:
                which = self.ids == ids[index]
                source, related = self._examined(f"source {ids[index]}" if len(ids) > 1 else "source", which)
                sources.append(source)
                usable[which] = related
        if len(np.unique(self.ids[usable])) > 1 and usable.sum() >= _FEWEST_ROWS:
            sources.append(self._examined("pooled sources", usable)[0])
        return [source for source in sources if source.predictable or self.outside], usable

    def _examined(self, name: str, which: np.ndarray) -> tuple[Source, bool]:
        rows, view = self._rows(which), self.views[0]
        Z, z = view.features(rows.X), view.label_warp(rows.y)
        kernel, gain = self.fitter.kernel(Z, z)
        predictable = gain > _RELATED * min(1, len(z) / _ROWS_TO_TELL)
        # Labels that mix two regimes can have a flat mean, but then their spread follows the features.
        related = predictable or len(z) < _ROWS_TO_TELL or self.fitter.kernel(Z, np.abs(z - z.mean()))[1] > _RELATED
        return Source(name, rows, _parts(self.ids[which]), kernel, predictable), related

    def _corrected(self, source: Source, prior: float) -> list[Candidate]:
        (X, y, _), plain, guesses = source.rows, self.views[0], {}
        for view in self.views if source.predictable else [plain]:
            Z, z = view.features(X), view.label_warp(y)
            fitted = self.fitter.source(view, Z, z, source.kernel if view is plain else self.fitter.kernel(Z, z)[0])
            guesses[view.name] = Guess(view, fitted.process), fitted.uncertainty
        guess, uncertainty = guesses[plain.name]
        if source.predictable:
            rows = sampled_rows(len(y), _MOST_TREE_ROWS)
            trees = ExtraTreesRegressor(_TREES, min_samples_leaf=max(2, len(rows) // 4000), random_state=0)
            # Trees split in float32, so they get standardised rows.
            trees.fit(plain.features(X[rows]), plain.label_warp(y[rows]))
            guesses[", with trees"] = guess._replace(trees=trees), uncertainty
        else:
            guesses = {}
        for name, estimator in self.outside.items():
            if not has_fit_parameter(estimator, "sample_domain"):
                with blaming(f"members[{name!r}]"):
                    guesses[f", {name}"] = Guess(plain, outside=seeded_clone(estimator, 0).fit(X, y)), uncertainty
        return [
            Candidate(f"{source.name}{name}", *self.fitter.corrected(*parts), prior / len(guesses), source.parts)
            for name, parts in guesses.items()
        ]


def _parts(ids: np.ndarray, weights: np.ndarray | None = None) -> dict[int, float]:
    distinct, which = np.unique(ids, return_inverse=True)
    totals = np.bincount(which, weights)
    return dict(zip(distinct.tolist(), (totals / totals.sum()).tolist(), strict=True))
