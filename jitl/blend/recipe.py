"""Which members a blend gets, and how much each is trusted before any held-out error is seen."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.validation import has_fit_parameter

from jitl.blend.constants import Constants
from jitl.blend.fitting import Fitter
from jitl.blend.forest import Forest
from jitl.blend.members import Candidate, SourceModel, UserModel
from jitl.blend.sources import Source, examined, large_sources, parts_of, pooled
from jitl.blend.views import View, views_of
from jitl.core.correction import SourcePosterior
from jitl.data.arguments import blaming
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows
from jitl.runtime.jobs import Job, side_by_side

_WITH_TREES = ", with trees"


class Recipe(NamedTuple):
    fitter: Fitter
    outside: dict[str, UserModel]  # unfitted
    several_sources: bool

    def candidates(self, rows: Rows) -> Job[tuple[list[Candidate], np.ndarray]]:
        """The members for these source rows, and a weight for each row."""
        fitter, constants, ids, weights = self.fitter, self.fitter.constants, rows.ids, np.ones(len(rows))
        views = views_of(rows.domain, fitter.target.domain, fitter.units)[: 1 + constants.log_view]
        plain, agrees = views[0], len(ids) > 0 and constants.agreeing_share > 0
        beside: list[Job] = [self._target_only(views)]
        beside += [fitter.agreeing(plain, plain.features(rows.X), plain.label_warp(rows.y))] if agrees else []
        sources, ((found, alone), *agreement) = yield from examined(
            fitter, views, large_sources(rows, constants), *beside
        )
        # The user's models may see a pattern that ours miss.
        usable = ~np.isin(ids, [] if self.outside else [source.id for source in sources if not source.related])
        if usable.any() and not usable.all():
            # Start again, so that the others do not even shape the units.
            found, weights[usable] = yield from self.candidates(rows.rows(usable))
            return found, weights * usable / usable.mean()
        found = [*self._outside_alone(len(ids) > 0), *found]
        for member, predictions, weights in agreement:
            if np.ptp(rows.y) > 0 and (not sources or any(source.related for source in sources)):
                parts = parts_of(ids, weights)
                found.append(Candidate("agreeing source rows", member, predictions, constants.agreeing_share, parts))
        if not usable.any():
            return found, weights
        pool, jobs = (yield from pooled(fitter, views, rows, sources)), list[Job[Candidate]]()
        for source in sources:
            name = f"source {source.id}" if self.several_sources else "source"
            prior = constants.corrected_share / len(sources) / (2 if pool else 1)
            jobs += self._corrected(name, source, views, alone, prior)
        if pool:
            jobs += self._corrected("pooled sources", pool, views, alone, constants.corrected_share / 2)
        # The user's models may not be safe to call from several threads.
        found += yield from side_by_side(jobs, 1 if self.outside else fitter.stream.policy.threads)
        for name, estimator in self.outside.items():
            if has_fit_parameter(estimator.model, "sample_domain"):
                with blaming(f"members[{name!r}]"):
                    fitted = fitter.outside(estimator, rows)
                found.append(Candidate(name, *fitted, constants.agreeing_share, parts_of(ids)))
        return found, weights

    def _target_only(self, views: list[View]) -> Job[tuple[list[Candidate], dict[str, np.ndarray]]]:
        """A member for each view, and its log evidence."""
        fits = yield from side_by_side(self.fitter.corrected(SourceModel(view), None) for view in views)
        pairs, prior = list(zip(views, fits, strict=True)), self.fitter.constants.target_only_share / len(views)
        found = [Candidate(f"target only{view.name}", fit[0], fit[1], prior, {}) for view, fit in pairs]
        return found, {view.name: fit[2] for view, fit in pairs}

    def _outside_alone(self, has_source: bool) -> Iterator[Candidate]:
        for name, estimator in self.outside.items():
            if not (has_source and has_fit_parameter(estimator.model, "sample_domain")):
                with blaming(f"members[{name!r}]"):
                    fitted = self.fitter.outside(estimator, None)
                yield Candidate(f"target only, {name}", *fitted, self.fitter.constants.target_only_share / 2, {})

    def _corrected(
        self, name: str, source: Source, views: list[View], alone: dict[str, np.ndarray], prior: float
    ) -> list[Job[Candidate]]:
        """A job for each of a source's members. `alone` is the target-only log evidence in each view."""
        constants, rows, (process, uncertainty) = self.fitter.constants, source.rows, source.views[0].fitted
        modelled = list(zip(views, source.views, strict=True))[: len(views) if source.informative else 1]
        # The source has many more labels than the target to say which view suits them.
        strength = constants.view_evidence * min(len(rows), constants.most_view_rows) / 2
        likings = softmax(-strength * np.log([own.error for _, own in modelled])) + constants.least_liking
        liking, plain = {view.name: share for (view, _), share in zip(modelled, likings, strict=True)}, views[0]
        guesses = {}
        if source.informative:
            guesses[""] = SourceModel(plain, process), uncertainty
            guesses |= {_WITH_TREES: guesses[""]} if constants.trees else {}
            guesses |= {
                view.name: (SourceModel(view, own.fitted.process), own.fitted.uncertainty) for view, own in modelled[1:]
            }
        for kind, estimator in self.outside.items():
            if not has_fit_parameter(estimator.model, "sample_domain"):
                with blaming(f"members[{kind!r}]"):
                    guesses[f", {kind}"] = SourceModel(plain, outside=estimator.fitted(rows)), uncertainty
        prior /= sum(liking[guess.view.name] for guess, _ in guesses.values()) or 1

        def candidate(kind: str, guess: SourceModel, doubt: SourcePosterior) -> Job[Candidate]:
            if kind == _WITH_TREES and guess.outside is None:
                guess = guess._replace(trees=_trees(plain, rows, constants, self.fitter.stream.policy.threads))
            member, predictions, evidence = yield from self.fitter.corrected(guess, doubt)
            # Ten held-out errors seldom expose a misleading source, but the marginal likelihood does.
            trust = np.exp(np.nan_to_num(evidence - alone[guess.view.name], nan=0).clip(-constants.most_distrust, 0))
            return Candidate(
                name + kind, member, predictions, trust * prior * liking[guess.view.name], parts_of(rows.ids)
            )

        return [candidate(kind, *pair) for kind, pair in guesses.items()]


def _trees(view: View, source: Rows, constants: Constants, threads: int) -> Forest:
    rows = sampled_rows(len(source), constants.most_tree_rows)
    trees = ExtraTreesRegressor(
        constants.trees, min_samples_leaf=max(2, len(rows) // 4000), random_state=0, n_jobs=threads
    )
    # Labels on a binary grid add up exactly, so that tied splits fall the same way in any units.
    return Forest.of(
        trees.fit(view.features(source.X[rows]), (view.label_warp(source.y[rows]) * 2**16).round() / 2**16)
    )
