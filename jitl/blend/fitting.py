"""Fits one member of each kind, on every training set of a nesting."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import softmax

from jitl.blend.corrections import Uncertainty, fit_correction
from jitl.blend.members import Corrected, Direct, Guess, Outside, Process
from jitl.blend.nesting import Nesting
from jitl.blend.process import Covariance, Learnt, LearntBasis, learnt, regress
from jitl.blend.views import View
from jitl.core import LearntKernel, agreeing_fit
from jitl.data.domain import Domain, sampled_rows
from jitl.data.record import Rows, joined
from jitl.estimators.checks import checked_centres
from jitl.runtime.hardware import program_jit
from jitl.runtime.padding import pad, padded_rows
from jitl.runtime.streaming import Stream

# Beyond this many target rows, one learnt kernel replaces the average over many.
_MOST_AVERAGED_ROWS, _MOST_PILOT_ROWS = 1024, 2048
# The agreement weights are refitted for every training set, so they learn from a sample.
_AGREEING_SOURCE_ROWS, _AGREEING_TARGET_ROWS = 896, 384
# The centres of bumps on the standardised label.
_BANDS = np.linspace(-3, 3, 9)


def pilot_rows(count: int) -> np.ndarray:
    """The target rows that a large target's kernels are learnt on. They are never scored."""
    return sampled_rows(count, min(count // 3, _MOST_PILOT_ROWS) if count > _MOST_AVERAGED_ROWS else 0)


class SourceFit(NamedTuple):
    process: Process
    uncertainty: Uncertainty


@program_jit()
def _agreeing_fits(
    X: Array, y: Array, in_source: Array, masks: Array, centres: Array
) -> tuple[LearntKernel, tuple[Array, Array]]:
    kernel = LearntKernel.isotropic(X)
    K = kernel(X, X)
    return kernel, lax.map(lambda lane: agreeing_fit(K, y - lane[1], in_source, lane[0]), (masks, centres))


class Fitter(NamedTuple):
    target: Rows
    units: np.ndarray  # the encoding's
    nesting: Nesting
    stream: Stream
    n_centers: int | str | None

    def learnt(self, Z: np.ndarray, z: np.ndarray) -> Learnt:
        return learnt(self.stream, Z, z, pad(~np.isnan(self.units), Z.shape[1]))

    def source(self, view: View, Z: np.ndarray, z: np.ndarray, covariance: Covariance) -> SourceFit:
        centre, unit = float(z.mean()), float(z.std()) or 1
        averaged = not len(pilot_rows(len(self.target.y)))
        probes = padded_rows(view.features(self.target.X)) if averaged else Z[:0]
        labels = ((z - centre) / unit)[:, None]
        bands = np.exp(-((labels - _BANDS) ** 2) / 2)
        rows, n_centres = (Z, np.c_[bands - bands.mean(axis=0), labels]), checked_centres(self.n_centers, len(z), 0)
        basis, (solved,) = regress(self.stream, covariance, rows, np.ones((1, len(z))), probes, n_centres)
        uncertainty = Uncertainty(basis, solved[:, : len(probes)], solved[:, len(probes) : -1])
        return SourceFit(Process(basis, solved[:, -1], centre, unit), uncertainty)

    def corrected(self, guess: Guess, uncertainty: Uncertainty | None) -> tuple[Corrected, np.ndarray, np.ndarray]:
        """The member, its predictions, and each training set's log evidence."""
        rows, warp, masks = guess(self.target.X, self.target.table), guess.view.label_warp, self.nesting.masks
        z, pilot = warp(self.target.y), pilot_rows(len(rows))
        correction, slope, predictions, evidence = (
            self._learnt_correction(rows, z, pilot)
            if len(pilot)
            else fit_correction(rows, z, uncertainty, self.nesting, self.stream.dtype)
        )
        low, high = np.where(masks, z, np.inf).min(axis=1), np.where(masks, z, -np.inf).max(axis=1)
        member = Corrected(guess, slope, correction, (float(low[0]), float(high[0])))
        return member, warp.inverse(predictions, low[:, None], high[:, None]), evidence

    def _learnt_correction(
        self, rows: np.ndarray, z: np.ndarray, pilot: np.ndarray
    ) -> tuple[Any, float, np.ndarray, np.ndarray]:
        """`fit_correction` for a large target, whose held-out errors need no help from the evidence."""
        guess, masks = rows[:, -1], self.nesting.masks.astype(np.float32)
        (slope, centre), *_ = np.linalg.lstsq(np.c_[guess[pilot], np.ones(len(pilot))], z[pilot])
        errors = z - slope * guess - centre
        unit, covariance = float(errors[pilot].std()) or 1, self.learnt(rows[pilot], errors[pilot]).covariance
        n_centres = checked_centres(self.n_centers, len(rows), 0)
        basis, solved = regress(self.stream, covariance, (rows, errors[:, None] / unit), masks, rows[:0], n_centres)
        predictions = self.stream.expand(basis, rows, solved[:, :, 0]) * unit + centre + slope * guess
        return Process(basis, solved[0, :, 0], float(centre), unit), float(slope), predictions, np.zeros(len(masks))

    def agreeing(self, view: View, Z: np.ndarray, z: np.ndarray) -> tuple[Direct, np.ndarray, np.ndarray]:
        """The member, its predictions, and every source row's weight, with a mean of 1."""
        Z_target, z_target, dtype = view.features(self.target.X), view.label_warp(self.target.y), self.stream.dtype
        borrowed, own = sampled_rows(len(z), _AGREEING_SOURCE_ROWS), sampled_rows(len(z_target), _AGREEING_TARGET_ROWS)
        source = Domain(Z[borrowed], z[borrowed], np.ones(len(borrowed))).padded()
        target = Domain(Z_target[own], z_target[own], np.ones(len(own))).padded()
        masks = np.array([pad(mask[own], len(target.y)) for mask in self.nesting.masks])
        centres = self.nesting.masks @ z_target / self.nesting.masks.sum(axis=1)
        rows = np.r_[source.X, target.X].astype(dtype)
        arrays = rows, np.r_[source.y, target.y], source.weights, masks, centres
        kernel, (duals, tolerances) = jax.device_get(_agreeing_fits(*(jnp.asarray(array, dtype) for array in arrays)))
        basis = LearntBasis(Covariance(kernel, np.zeros(1, dtype), np.ones(1, dtype)), rows)
        predictions = self.stream.expand(basis, Z_target, duals) + centres[:, None]
        misfit = z - self.stream.expand(basis, Z, duals[:1])[0] - centres[0]
        weights = len(z) * softmax(-(misfit**2) / (2 * tolerances[0]))
        member = Direct(view, Process(basis, duals[0], float(centres[0]), 1.0))
        return member, view.label_warp.inverse(predictions, -np.inf, np.inf), weights

    def outside(self, unfitted: Outside, source: Rows | None) -> tuple[Outside, np.ndarray]:
        """A regressor fitted on the target's rows: alone, or stacked under the source's with their domain ids."""
        whole, predictions = None, []
        for mask in self.nesting.masks:
            rows = self.target.rows(mask) if source is None else joined(source, self.target.rows(mask))
            member = unfitted.fitted(rows, **({} if source is None else {"sample_domain": rows.ids}))
            whole = whole or member
            predictions.append(member(self.target.X, self.target.table))
        assert whole is not None
        return whole, np.array(predictions)
