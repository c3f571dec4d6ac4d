"""Which members a blend gets, and how much each is trusted before any held-out error is seen."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.validation import has_fit_parameter

from jitl.blend.fitting import Fitter, SourceFit
from jitl.blend.forest import Forest
from jitl.blend.members import Candidate, Guess, Outside
from jitl.blend.sources import Source, examined, held_out_error, parts_of, pooled
from jitl.blend.views import View, views_of
from jitl.data.arguments import blaming
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows
from jitl.runtime.threads import together

# The prior shares of each kind of member.
_TARGET_ONLY, _AGREEING, _CORRECTED = 0.25, 0.12, 0.63
_TREES, _MOST_TREE_ROWS = 60, 16384


class Recipe(NamedTuple):
    fitter: Fitter
    outside: dict[str, Outside]  # unfitted
    several_sources: bool

    def candidates(self, rows: Rows) -> tuple[list[Candidate], np.ndarray]:
        """The members for these source rows, and a weight for each row."""
        ids, views = rows.ids, views_of(rows.domain, self.fitter.target.domain, self.fitter.units)
        plain, weights = views[0], np.ones(len(ids))
        sources, (found, alone), agreement = together(
            self.fitter.stream.hardware.threads,
            lambda: examined(self.fitter, plain, rows),
            lambda: self._target_only(views),
            lambda: len(ids) and self.fitter.agreeing(plain, plain.features(rows.X), plain.label_warp(rows.y)),
        )
        # The user's models may see a pattern that ours miss.
        usable = ~np.isin(ids, [] if self.outside else [source.id for source in sources if not source.related])
        if usable.any() and not usable.all():
            # Start again, so that the others do not even shape the units.
            found, weights[usable] = self.candidates(rows.rows(usable))
            return found, weights * usable / usable.mean()
        found = [*self._outside_alone(len(ids) > 0), *found]
        if not len(ids):
            return found, weights
        agreeing, predictions, weights = agreement
        if np.ptp(rows.y) > 0 and (not sources or any(source.related for source in sources)):
            found.append(Candidate("agreeing source rows", agreeing, predictions, _AGREEING, parts_of(ids, weights)))
        if not usable.any():
            return found, weights
        pool = pooled(self.fitter, plain, rows, sources)
        for source in sources:
            name = f"source {source.id}" if self.several_sources else "source"
            found += self._corrected(name, source, views, alone, _CORRECTED / len(sources) / (2 if pool else 1))
        if pool:
            found += self._corrected("pooled sources", pool, views, alone, _CORRECTED / 2)
        for name, estimator in self.outside.items():
            if has_fit_parameter(estimator.model, "sample_domain"):
                with blaming(f"members[{name!r}]"):
                    found.append(Candidate(name, *self.fitter.outside(estimator, rows), _AGREEING, parts_of(ids)))
        return found, weights

    def _target_only(self, views: list[View]) -> tuple[list[Candidate], dict[str, np.ndarray]]:
        """A member for each view, and its log evidence."""
        found, evidence = [], {}
        for view in views:
            member, predictions, evidence[view.name] = self.fitter.corrected(Guess(view), None)
            found.append(Candidate(f"target only{view.name}", member, predictions, _TARGET_ONLY / len(views), {}))
        return found, evidence

    def _outside_alone(self, has_source: bool) -> Iterator[Candidate]:
        for name, estimator in self.outside.items():
            if not (has_source and has_fit_parameter(estimator.model, "sample_domain")):
                with blaming(f"members[{name!r}]"):
                    yield Candidate(f"target only, {name}", *self.fitter.outside(estimator, None), _TARGET_ONLY / 2, {})

    def _corrected(
        self, name: str, source: Source, views: list[View], alone: dict[str, np.ndarray], prior: float
    ) -> Iterator[Candidate]:
        """`alone` is the target-only log evidence in each view."""
        X, y, (process, uncertainty), plain = source.rows.X, source.rows.y, source.fitted, views[0]
        guesses, errors = {}, {plain.name: source.error}
        if source.informative:
            threads, refits = (
                self.fitter.stream.hardware.threads,
                (partial(_refitted, self.fitter, v, X, y) for v in views[1:]),
            )
            trees, *others = together(threads, partial(_trees, plain, X, y, threads), *refits)
            guesses[""] = Guess(plain, process), uncertainty
            guesses[", with trees"] = Guess(plain, process, trees), uncertainty
            for view, (fitted, error) in zip(views[1:], others, strict=True):
                guesses[view.name], errors[view.name] = (Guess(view, fitted.process), fitted.uncertainty), error
        # The source has many more labels than the target to say which view suits them.
        liking = softmax(-min(len(y), 600) / 40 * np.log(list(errors.values()))) + 0.025
        preference = dict(zip(errors, liking, strict=True))
        for kind, estimator in self.outside.items():
            if not has_fit_parameter(estimator.model, "sample_domain"):
                with blaming(f"members[{kind!r}]"):
                    guesses[f", {kind}"] = Guess(plain, outside=estimator.fitted(source.rows)), uncertainty
        prior /= sum(preference[guess.view.name] for guess, _ in guesses.values()) or 1
        for kind, (guess, doubt) in guesses.items():
            member, predictions, evidence = self.fitter.corrected(guess, doubt)
            # Ten held-out errors seldom expose a misleading source, but the marginal likelihood does.
            trust = np.exp(np.nan_to_num(evidence - alone[guess.view.name], nan=0).clip(-20, 0))
            yield Candidate(name + kind, member, predictions, trust * prior * preference[guess.view.name], source.parts)


def _refitted(fitter: Fitter, view: View, X: np.ndarray, y: np.ndarray) -> tuple[SourceFit, float]:
    """A source's process in another view, and its held-out error."""
    Z, z = view.features(X), view.label_warp(y)
    found = fitter.learnt(Z, z)
    return fitter.source(view, Z, z, found.covariance), held_out_error(view, y, found)


def _trees(view: View, X: np.ndarray, y: np.ndarray, threads: int) -> Forest:
    rows = sampled_rows(len(y), _MOST_TREE_ROWS)
    trees = ExtraTreesRegressor(_TREES, min_samples_leaf=max(2, len(rows) // 4000), random_state=0, n_jobs=threads)
    # Labels on a binary grid add up exactly, so that tied splits fall the same way in any units.
    return Forest.of(trees.fit(view.features(X[rows]), (view.label_warp(y[rows]) * 2**16).round() / 2**16))
