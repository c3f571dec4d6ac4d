"""Which members a blend gets, and how much each is trusted before any held-out error is seen."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jitl.blend.events import Events
from jitl.blend.fitting import Fitter
from jitl.blend.forest import Forest
from jitl.blend.members import Candidate, Process, SourceModel, UserModel
from jitl.blend.noise import SourceNoise, noise_at
from jitl.blend.sources import Source, examined, large_sources, parts_of, pooled
from jitl.blend.views import View, views_of
from jitl.core.correction import SourcePosterior
from jitl.data.arguments import blaming, warn
from jitl.data.domain import sampled_rows
from jitl.data.record import Rows, joined
from jitl.runtime.jobs import Job, side_by_side

# A member that is yet to be corrected: its name, the job that makes its guess, its prior, and each source's part in it.
_Plan = tuple[str, Job[tuple[SourceModel, SourcePosterior | None]], float, dict[int, float]]
# The model of a source's noise, and its values at the target's rows.
_Noise = tuple[SourceNoise | None, np.ndarray]
_LEAST_PRIOR = 1e-9


class Recipe(NamedTuple):
    fitter: Fitter
    outside: dict[str, UserModel]  # unfitted
    several_sources: bool
    events: Events | None

    def candidates(self, rows: Rows) -> Job[tuple[list[Candidate], np.ndarray, _Noise]]:
        """The members for these source rows, each row's agreement with the target, and the largest source's noise."""
        fitter, constants, ids, weights = self.fitter, self.fitter.constants, rows.ids, np.ones(len(rows))
        views = views_of(rows.domain, fitter.target.domain, fitter.units)[: 1 + constants.log_view]
        plain, agrees = views[0], len(ids) > 0 and constants.agreeing_share > 0
        beside: list[Job] = [self._target_only(views), self._with_length_scales(plain)]
        beside += [fitter.agreeing(plain, plain.features(rows.X), plain.label_warp(rows.y))] if agrees else []
        sources, ((found, alone), learnt, *agreement) = yield from examined(
            fitter, views, large_sources(rows, constants), *beside
        )
        unrelated = [source.id for source in sources if not source.is_related(constants)]
        # The user's models may see a pattern that ours miss.
        usable = ~np.isin(ids, [] if self.outside else unrelated)
        if usable.any() and not usable.all():
            # Start again, so that the others do not even shape the units.
            found, weights[usable], noise = yield from self.candidates(rows.rows(usable))
            return found, weights * usable / usable.mean(), noise
        found = [*self._outside_alone(len(ids) > 0, bool(sources)), *found, *learnt]
        for member, predictions, weights in agreement:
            if np.ptp(rows.y) > 0 and (not sources or len(unrelated) < len(sources)):
                parts = parts_of(ids, weights)
                found.append(Candidate("agreeing source rows", member, predictions, constants.agreeing_share, parts))
        if not usable.any():
            rates = yield from side_by_side(self._by_events([], rows, plain))
            return [*found, *rates], weights, (yield from self._noise([], plain))
        pool, plans = (yield from pooled(fitter, views, rows, sources)), list[_Plan]()
        for source in sources:
            prior = constants.corrected_share / len(sources) / (2 if pool else 1)
            plans += self._plans(self._name(source), source, views, prior)
        if pool:
            plans += self._plans("pooled sources", pool, views, constants.corrected_share / 2)
        informative = [source for source in sources if source.informative]
        jobs: list[Job] = [self._corrected(plans, alone), self._noise(informative, plain)]
        corrected, noise, *others = yield from side_by_side([*jobs, *self._by_events(informative, rows, plain)])
        return [*found, *corrected, *others, *self._outside_on_all(rows)], weights, noise

    def _name(self, source: Source) -> str:
        return f"source {source.id}" if self.several_sources else "source"

    def _noise(self, sources: list[Source], view: View) -> Job[_Noise]:
        largest, target = max(sources, key=lambda source: len(source.rows), default=None), self.fitter.target
        noise = largest and SourceNoise.of(view, largest, self.fitter.constants)
        return noise, (yield from noise_at(noise, target.X, target.table))

    def _by_events(self, sources: list[Source], rows: Rows, view: View) -> list[Job[Candidate]]:
        """Where events are rare, a member for each model of each source, or else for the mean of the `rows`."""
        if (events := self.events) is None:
            return []

        def candidate(name: str, process: Process | None, trust: float, parts: dict[int, float]) -> Job[Candidate]:
            fitted = yield from self.fitter.by_events(SourceModel(view, process), events)
            prior = self.fitter.constants.scarce_share * trust * events.scarcity + _LEAST_PRIOR
            return Candidate(f"{name}, by its events", *fitted, prior, parts)

        models = [(source, "", source.views[0].process) for source in sources]
        models += [(source, ", linear", source.linear.process) for source in sources if source.linear]
        found = [
            candidate(self._name(source) + kind, process, source.relevance / len(models), {source.id: 1.0})
            for source, kind, process in models
        ]
        return found or [candidate("source", None, 1, parts_of(rows.ids))]

    def _target_only(self, views: list[View]) -> Job[tuple[list[Candidate], dict[str, np.ndarray]]]:
        """A member for each view, and its log evidence."""
        fits = yield from self.fitter.corrected([_ready(SourceModel(view), None) for view in views])
        pairs = list(zip(views, fits, strict=True))
        prior = (self.fitter.constants.target_only_share - self._length_scale_prior) / len(views)
        found = [Candidate(f"target only{view.name}", fit[0], fit[1], prior, {}) for view, fit in pairs]
        return found, {view.name: fit[2] for view, fit in pairs}

    @property
    def _length_scale_prior(self) -> float:
        constants, sizes = self.fitter.constants, (*self.fitter.target.X.shape, len(self.fitter.nesting.masks))
        affordable = np.less_equal(sizes, constants.length_scale_limits).all()
        return constants.target_only_share * constants.length_scale_part if affordable else 0

    def _with_length_scales(self, view: View) -> Job[list[Candidate]]:
        if not self._length_scale_prior:
            return []
        fitted = yield from self.fitter.with_length_scales(view)
        return [Candidate("target only, length scales", *fitted, self._length_scale_prior, {})]

    def _outside_alone(self, has_source: bool, has_large_source: bool) -> Iterator[Candidate]:
        for name, estimator in self.outside.items():
            if has_source and estimator.takes_domains:
                continue
            with blaming(f"members[{name!r}]"):
                try:
                    fitted = self.fitter.outside(estimator)
                except ValueError as error:
                    if not has_large_source:
                        raise
                    warn(
                        f"members[{name!r}] cannot fit the target's rows, so it serves only as a source model: {error}"
                    )
                    continue
            yield Candidate(f"target only, {name}", *fitted, self.fitter.constants.target_only_share / 2, {})

    def _outside_on_all(self, source: Rows) -> Iterator[Candidate]:
        given_domains = {name: model for name, model in self.outside.items() if model.takes_domains}
        stacked = joined(source, self.fitter.target) if given_domains else None
        for name, estimator in given_domains.items():
            with blaming(f"members[{name!r}]"):
                fitted = self.fitter.outside(estimator, stacked)
            yield Candidate(name, *fitted, self.fitter.constants.agreeing_share, parts_of(source.ids))

    def _plans(self, name: str, source: Source, views: list[View], prior: float) -> list[_Plan]:
        """A source's members, which share its prior."""
        constants, rows, plain = self.fitter.constants, source.rows, views[0]
        guesses = [
            (view.name, _ready(SourceModel(view, own.process), own.posterior), 1.0)
            for view, own in zip(views, source.views, strict=False)
            if source.informative
        ]
        if source.linear:
            linear = _ready(SourceModel(plain, source.linear.process), source.linear.posterior)
            guesses.append((", linear", linear, constants.linear_odds if self.fitter.collinear else 1))
        elif source.informative and constants.trees:
            guesses.insert(1, (", with trees", self._with_trees(plain, source), 1))
        # The user's models may see a pattern that ours miss, so their priors do not fade.
        total = sum(weight for *_, weight in guesses) + sum(not model.takes_domains for model in self.outside.values())
        guesses = [(kind, job, weight * source.relevance) for kind, job, weight in guesses]
        for kind, estimator in self.outside.items():
            if not estimator.takes_domains:
                with blaming(f"members[{kind!r}]"):
                    guess = SourceModel(plain, outside=estimator.fitted(rows))
                guesses.append((f", {kind}", _ready(guess, (source.linear or source.views[0]).posterior), 1))
        return [(name + kind, job, prior * weight / total, parts_of(rows.ids)) for kind, job, weight in guesses]

    def _with_trees(self, view: View, source: Source) -> Job[tuple[SourceModel, SourcePosterior | None]]:
        constants, own = self.fitter.constants, source.views[0]
        rows = sampled_rows(len(source.rows), constants.most_tree_rows)
        Z, z = view.features(source.rows.X[rows]), view.label_warp(source.rows.y[rows])
        trees = Forest.grown(Z, z, constants.trees, max(2, len(rows) // 4000), self.fitter.stream.policy.threads)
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
