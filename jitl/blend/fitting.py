"""Fits one member of each kind, on every training set of a nesting."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jitl.blend.constants import Constants
from jitl.blend.corrections import fit_corrections, members_at_once
from jitl.blend.events import Events
from jitl.blend.members import CorrectedMember, JointMember, Process, SourceModel, UserModel
from jitl.blend.nesting import Nesting
from jitl.blend.process import Learnt, learnt, regress
from jitl.blend.views import View
from jitl.core.agreement import agreeing_fits
from jitl.core.correction import SourcePosterior
from jitl.core.learnt_kernel import Covariance, LearntBasis, LearntKernel, learn_on_each
from jitl.core.precision import precise_jit
from jitl.data.domain import Domain, sampled_rows
from jitl.data.record import Rows
from jitl.estimators.checks import checked_centres
from jitl.runtime.jobs import Job, finished, side_by_side
from jitl.runtime.padding import pad, padded_rows
from jitl.runtime.streaming import Stream

_agreeing_fits: Any = precise_jit("at_once")(agreeing_fits)
_learn_on_each: Any = precise_jit("steps", "at_once")(learn_on_each)


def pilot_rows(count: int, constants: Constants) -> np.ndarray:
    """The target rows that a large target's kernels are learnt on. They are never scored."""
    return sampled_rows(
        count, min(count // 3, constants.most_pilot_rows) if count > constants.most_averaged_rows else 0
    )


class Fitter(NamedTuple):
    target: Rows
    units: np.ndarray  # the encoding's
    nesting: Nesting
    stream: Stream
    n_centers: int | str | None
    constants: Constants
    collinear: bool
    start: LearntKernel | None = None  # for a source's kernel

    @property
    def pilot(self) -> np.ndarray:
        return pilot_rows(len(self.target), self.constants)

    def learnt(self, Z: np.ndarray, z: np.ndarray, start: LearntKernel | None = None) -> Job[Learnt]:
        return learnt(self.stream, Z, z, pad(~np.isnan(self.units), Z.shape[1]), self.constants, start)

    def source(
        self,
        view: View,
        Z: np.ndarray,
        z: np.ndarray,
        covariance: Covariance,
    ) -> Job[tuple[Process, SourcePosterior]]:
        centre, unit = float(z.mean()), float(z.std()) or 1
        probes = Z[:0] if len(self.pilot) else padded_rows(view.features(self.target.X))
        labels = ((z - centre) / unit)[:, None]
        bands = np.exp(-((labels - np.linspace(-3, 3, self.constants.label_bands)) ** 2) / 2)
        rows, n_centres = (Z, np.c_[bands - bands.mean(axis=0), labels]), checked_centres(self.n_centers, len(z), 0)
        basis, (solved,) = yield regress(self.stream, covariance, rows, np.ones((1, len(z))), probes, n_centres)
        uncertainty = SourcePosterior(basis, solved[:, : len(probes)], solved[:, len(probes) : -1])
        return Process(basis, solved[:, -1], centre, unit), uncertainty

    def corrected(
        self, guesses: Sequence[Job[tuple[SourceModel, SourcePosterior | None]]], threads: int = 1
    ) -> Job[list[tuple[CorrectedMember, np.ndarray, np.ndarray]]]:
        """For each guess, once its job has made it: the member, its predictions, and each training set's log evidence.

        An accelerator fits many members in one program.
        """
        size = members_at_once(len(guesses), self.nesting, self.stream, self.constants)
        jobs = (self._corrected_together(guesses[start : start + size]) for start in range(0, len(guesses), size))
        return [fit for fits in (yield from side_by_side(jobs, threads)) for fit in fits]

    def _corrected_together(
        self, jobs: Sequence[Job[tuple[SourceModel, SourcePosterior | None]]]
    ) -> Job[list[tuple[CorrectedMember, np.ndarray, np.ndarray]]]:
        guesses, posteriors = zip(*(yield from side_by_side(jobs)), strict=True)
        rows = yield from side_by_side(guess(self.target.X, self.target.table) for guess in guesses)
        labels, masks, found = [guess.view.label_warp(self.target.y) for guess in guesses], self.nesting.masks, []
        fits = yield from (
            side_by_side(map(self._learnt_correction, rows, labels, strict=True))
            if len(self.pilot)
            else fit_corrections(
                [*zip(rows, labels, posteriors, strict=True)], self.nesting, self.stream, self.constants, self.collinear
            )
        )
        for guess, z, (correction, slope, predictions, evidence) in zip(guesses, labels, fits, strict=True):
            low, high = np.where(masks, z, np.inf).min(axis=1), np.where(masks, z, -np.inf).max(axis=1)
            member = CorrectedMember(guess, slope, correction, (float(low[0]), float(high[0])))
            predictions = guess.view.label_warp.unwarped(*np.moveaxis(predictions, -1, 0), low[:, None], high[:, None])
            found.append((member, predictions, evidence))
        return found

    def _learnt_correction(self, rows: np.ndarray, z: np.ndarray) -> Job[tuple[Any, float, np.ndarray, np.ndarray]]:
        """One of `fit_corrections` for a large target, whose held-out errors need no help from the evidence."""
        guess, masks, pilot = rows[:, -1], self.nesting.masks.astype(np.float32), self.pilot
        (slope, centre), *_ = np.linalg.lstsq(np.c_[guess[pilot], np.ones(len(pilot))], z[pilot])
        errors = z - slope * guess - centre
        unit, covariance = (
            float(errors[pilot].std()) or 1,
            (yield from self.learnt(rows[pilot], errors[pilot])).covariance,
        )
        n_centres = checked_centres(self.n_centers, len(rows), 0)
        basis, solved = regress(self.stream, covariance, (rows, errors[:, None] / unit), masks, rows[:0], n_centres)
        dual, fitted = yield solved[0, :, 0], self.stream.expand(basis, rows, solved[:, :, 0])
        process, means = Process(basis, dual, float(centre), unit), fitted * unit + centre + slope * guess
        return process, float(slope), np.dstack([means, np.full_like(means, process.noise)]), np.zeros(len(masks))

    def with_length_scales(self, view: View) -> Job[tuple[JointMember, np.ndarray]]:
        """A process on the target alone, whose kernel is learnt anew on each training set, and its predictions."""
        Z, z, masks = view.features(self.target.X), view.label_warp(self.target.y), self.nesting.masks
        rows, dtype, centres = padded_rows(Z), self.stream.dtype, masks @ z / masks.sum(axis=1)
        arrays = rows, pad(z - centres[0], len(rows)), np.array([pad(mask, len(rows)) for mask in masks])
        at_once = self.stream.steps_at_once(len(masks), 12 * len(rows) ** 2)
        steps = self.constants.target_kernel_steps
        kernels, duals, means = yield _learn_on_each(*(array.astype(dtype) for array in arrays), steps, at_once)
        covariance = Covariance(jax.tree.map(itemgetter(0), kernels), np.zeros(1, dtype), np.ones(1, dtype))
        process = Process(LearntBasis(covariance, rows.astype(dtype)), duals[0], float(centres[0]), 1.0)
        predictions = view.label_warp.unwarped(means[:, : len(z)] + centres[:, None], np.nan, -np.inf, np.inf)
        return JointMember(view, process), predictions

    def by_events(self, guess: SourceModel, events: Events) -> Job[tuple[CorrectedMember, np.ndarray]]:
        """The guess, with its distance from the baseline rescaled by the target's events, and its predictions."""
        warp, z = guess.view.label_warp, (yield from guess(self.target.X, self.target.table))[:, -1]
        baseline = warp(np.array([events.baseline])).item()
        rates = events.rates(self.target.y, warp.inverse(z, -np.inf, np.inf), self.nesting.masks, self.constants)
        own = warp(self.target.y)
        member = CorrectedMember(
            guess, float(rates[0]), baseline * float(1 - rates[0]), (float(own.min()), float(own.max()))
        )
        return member, warp.unwarped(baseline + np.outer(rates, z - baseline), np.nan, -np.inf, np.inf)

    def agreeing(self, view: View, Z: np.ndarray, z: np.ndarray) -> Job[tuple[JointMember, np.ndarray, np.ndarray]]:
        """The member, its predictions, and every source row's weight, with a mean of 1."""
        Z_target, z_target, dtype = view.features(self.target.X), view.label_warp(self.target.y), self.stream.dtype
        borrowed, own = map(sampled_rows, (len(z), len(z_target)), self.constants.agreeing_rows, strict=True)
        source = Domain(Z[borrowed], z[borrowed], np.ones(len(borrowed))).padded()
        target = Domain(Z_target[own], z_target[own], np.ones(len(own))).padded()
        masks = np.array([pad(mask[own], len(target.y)) for mask in self.nesting.masks])
        centres = self.nesting.masks @ z_target / self.nesting.masks.sum(axis=1)
        rows = np.r_[source.X, target.X].astype(dtype)
        arrays = rows, np.r_[source.y, target.y], source.weights, masks, centres
        at_once = self.stream.steps_at_once(len(masks), 4 * len(rows) ** 2)
        fits = _agreeing_fits(*(array.astype(dtype) for array in arrays), at_once)
        kernel, (duals, tolerances) = self.stream.batcher.kept(fits)
        basis = LearntBasis(Covariance(kernel, np.zeros(1, dtype), np.ones(1, dtype)), rows)
        expansions = self.stream.expand(basis, Z_target, duals), self.stream.expand(basis, Z, duals[:1])
        basis, duals, tolerances, (at_target, at_source) = yield basis, duals, tolerances, expansions
        predictions, misfit = at_target + centres[:, None], z - at_source[0] - centres[0]
        weights = len(z) * softmax(-(misfit**2) / (2 * tolerances[0]))
        member = JointMember(view, Process(basis, duals[0], float(centres[0]), 1.0))
        return member, view.label_warp.unwarped(predictions, np.nan, -np.inf, np.inf), weights

    def outside(self, unfitted: UserModel, stacked: Rows | None = None) -> tuple[UserModel, np.ndarray]:
        """A regressor fitted on the target's rows: alone, or `stacked` under the source's with their domain ids."""
        given, whole, predictions = self.target if stacked is None else stacked, None, []
        for mask in self.nesting.masks:
            rows = given.rows(np.r_[np.ones(len(given) - len(mask), bool), mask])
            member = unfitted.fitted(rows, **({} if stacked is None else {"sample_domain": rows.ids}))
            whole = whole or member
            predictions.append(finished(member(self.target.X, self.target.table)))
        assert whole is not None
        return whole, np.array(predictions)
