"""Which members a blend gets, and how much each is trusted before any held-out error is seen."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from jitl.blend.constants import Constants
from jitl.blend.fitting import Fitter
from jitl.blend.forest import Forest
from jitl.blend.members import Candidate, SourceModel, UserModel
from jitl.blend.sources import Source, examined, large_sources, parts_of, pooled
from jitl.blend.views import View, views_of
from jitl.core.correction import SourcePosterior
from jitl.data.arguments import blaming
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows, joined
from jitl.runtime.jobs import Job

# A member that is yet to be corrected: its name, the job that makes its guess, its prior, and each source's part in it.
_Plan = tuple[str, Job[tuple[SourceModel, SourcePosterior | None]], float, dict[int, float]]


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
        pool, plans = (yield from pooled(fitter, views, rows, sources)), list[_Plan]()
        for source in sources:
            name = f"source {source.id}" if self.several_sources else "source"
            prior = constants.corrected_share / len(sources) / (2 if pool else 1)
            plans += self._plans(name, source, views, prior)
        if pool:
            plans += self._plans("pooled sources", pool, views, constants.corrected_share / 2)
        found += yield from self._corrected(plans, alone)
        given_domains = {name: model for name, model in self.outside.items() if model.takes_domains}
        stacked = joined(rows, fitter.target) if given_domains else None
        for name, estimator in given_domains.items():
            with blaming(f"members[{name!r}]"):
                found.append(
                    Candidate(name, *fitter.outside(estimator, stacked), constants.agreeing_share, parts_of(ids))
                )
        return found, weights

    def _target_only(self, views: list[View]) -> Job[tuple[list[Candidate], dict[str, np.ndarray]]]:
        """A member for each view, and its log evidence."""
        fits = yield from self.fitter.corrected([_ready(SourceModel(view), None) for view in views])
        pairs, prior = list(zip(views, fits, strict=True)), self.fitter.constants.target_only_share / len(views)
        found = [Candidate(f"target only{view.name}", fit[0], fit[1], prior, {}) for view, fit in pairs]
        return found, {view.name: fit[2] for view, fit in pairs}

    def _outside_alone(self, has_source: bool) -> Iterator[Candidate]:
        for name, estimator in self.outside.items():
            if not (has_source and estimator.takes_domains):
                with blaming(f"members[{name!r}]"):
                    fitted = self.fitter.outside(estimator)
                yield Candidate(f"target only, {name}", *fitted, self.fitter.constants.target_only_share / 2, {})

    def _plans(self, name: str, source: Source, views: list[View], prior: float) -> list[_Plan]:
        """A source's members, which share its prior."""
        constants, rows, own, plain = self.fitter.constants, source.rows, source.views[0], views[0]
        guesses = []
        if source.informative:
            for view, each in zip(views, source.views, strict=True):
                guesses.append((view.name, _ready(SourceModel(view, each.process), each.posterior)))
            if constants.trees:
                guesses.insert(1, (", with trees", self._with_trees(plain, source)))
        for kind, estimator in self.outside.items():
            if not estimator.takes_domains:
                with blaming(f"members[{kind!r}]"):
                    guess = SourceModel(plain, outside=estimator.fitted(rows))
                guesses.append((f", {kind}", _ready(guess, own.posterior)))
        return [(name + kind, job, prior / len(guesses), parts_of(rows.ids)) for kind, job in guesses]

    def _with_trees(self, view: View, source: Source) -> Job[tuple[SourceModel, SourcePosterior | None]]:
        own, trees = (
            source.views[0],
            _trees(view, source.rows, self.fitter.constants, self.fitter.stream.policy.threads),
        )
        return (yield from _ready(SourceModel(view, own.process, trees), own.posterior))

    def _corrected(self, plans: list[_Plan], alone: dict[str, np.ndarray]) -> Job[list[Candidate]]:
        """`alone` is the target-only log evidence in each view."""
        # The user's models may not be safe to call from several threads.
        threads, found = 1 if self.outside else self.fitter.stream.policy.threads, []
        fits = yield from self.fitter.corrected([job for _, job, *_ in plans], threads)
        for (name, _, prior, parts), (member, predictions, evidence) in zip(plans, fits, strict=True):
            # Ten held-out errors seldom expose a misleading source, but the marginal likelihood does.
            gain = np.nan_to_num(evidence - alone[member.guess.view.name], nan=0)
            trust = np.exp(gain.clip(-self.fitter.constants.most_distrust, 0))
            found.append(Candidate(name, member, predictions, trust * prior, parts))
        return found


def _ready(guess: SourceModel, posterior: SourcePosterior | None) -> Job[tuple[SourceModel, SourcePosterior | None]]:
    """A job with nothing left to do."""
    yield from ()
    return guess, posterior


def _trees(view: View, source: Rows, constants: Constants, threads: int) -> Forest:
    rows = sampled_rows(len(source), constants.most_tree_rows)
    trees = ExtraTreesRegressor(
        constants.trees, min_samples_leaf=max(2, len(rows) // 4000), random_state=0, n_jobs=threads
    )
    # Labels on a binary grid add up exactly, so that tied splits fall the same way in any units.
    return Forest.of(
        trees.fit(view.features(source.X[rows]), (view.label_warp(source.y[rows]) * 2**16).round() / 2**16)
    )
