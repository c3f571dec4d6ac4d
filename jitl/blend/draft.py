"""One output's members and their shares, and the report and intervals that its outer folds then give."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jitl.blend.calibration import Calibration, label_range
from jitl.blend.constants import Constants
from jitl.blend.dependence import drift, replicates
from jitl.blend.events import Events
from jitl.blend.fitting import Fitter, pilot_rows
from jitl.blend.hand_over import hand_over
from jitl.blend.linear import is_collinear
from jitl.blend.members import UserModel
from jitl.blend.mixture import Mixture
from jitl.blend.nesting import Nesting
from jitl.blend.noise import SourceNoise
from jitl.blend.process import check_memory, shared_kernel
from jitl.blend.recipe import Recipe
from jitl.blend.report import TransferReport
from jitl.blend.views import views_of
from jitl.core import GaussianLikelihood, LearntKernel
from jitl.data.copies import copies
from jitl.data.domain import Split, sampled_rows
from jitl.data.folds import splits_of, target_splits
from jitl.data.record import Data, joined
from jitl.estimators.base import JitlEstimator
from jitl.estimators.checks import checked_centres
from jitl.estimators.outside import reads_table
from jitl.runtime.hardware import Hardware
from jitl.runtime.jobs import Job
from jitl.runtime.padding import pad
from jitl.runtime.streaming import Stream

_MOST_SPLITS = 200
LIKELIHOOD = GaussianLikelihood()


class Draft(NamedTuple):
    data: Data
    constants: Constants
    nesting: Nesting
    mixture: Mixture
    agreement: np.ndarray  # of each source row
    noise: SourceNoise | None
    noise_at_target: np.ndarray
    events: Events | None
    groups: np.ndarray | None
    dependence: str
    in_runs: bool  # whether each fold is a run of consecutive rows
    is_exact: bool

    @classmethod
    def of(
        cls,
        data: Data,
        cv: Any,
        n_centers: int | str | None,
        dtype: np.dtype,
        outside: dict[str, Any],
        constants: Constants,
        start: LearntKernel | None = None,
    ) -> Job[Draft]:
        """`start` is a source kernel that all outputs have shaped."""
        source, target = data.source, data.target
        groups, splits, dependence = _folded(data, cv, constants)
        largest = max(len(source), len(target))
        n_centres = checked_centres(n_centers, largest, 0)
        if len(splits) > _MOST_SPLITS:
            raise ValueError(f"cv gives {len(splits):,} splits, and the limit is {_MOST_SPLITS}: use fewer folds.")
        nesting = Nesting.of(splits, ~np.isin(np.arange(len(target)), pilot_rows(len(target), constants)))
        stream = Stream(Hardware.for_fit(n_centres is not None), dtype)
        check_memory(stream, largest, target.X.shape[1], n_centres)
        collinear = is_collinear([source.X, target.X], constants)
        fitter = Fitter(target, data.encoding.units, nesting, stream, n_centers, constants, collinear, start)
        events = Events.of(source.y, target.y, nesting.masks, constants)
        recipe = Recipe(fitter, _user_models(outside, data), len(np.unique(source.ids)) > 1, events)
        candidates, agreement, (noise, noise_at_target) = yield from recipe.candidates(source)
        scarcity = events.scarcity if events else np.zeros(len(nesting.masks))
        mixture = Mixture.of(candidates, LIKELIHOOD, nesting, target.y, scarcity, constants)
        in_runs = isinstance(cv, Integral) and target.groups is None and not dependence
        found = agreement, noise, noise_at_target, events, groups, dependence, in_runs, n_centres is None
        return cls(data, constants, nesting, mixture, *found)

    @property
    def has_pilot(self) -> bool:
        return len(pilot_rows(len(self.data.target), self.constants)) > 0

    def attributes(self, held_out: np.ndarray | None = None) -> dict[str, Any]:
        """The estimator's. `held_out` replaces the mixture's own."""
        data, (candidates, shares, _), constants = self.data, self.mixture, self.constants
        outer = hand_over(candidates, shares, data.source, data.target.y, constants.trusted_share)
        kept = [index for index, share in enumerate(shares) if share or (outer and outer.member == index)]
        report = calibration = None
        if self.nesting.outer:
            report, calibration = self._assessed(self.mixture.held_out(self.nesting) if held_out is None else held_out)
        weights = self.mixture.row_weights(data.source.ids, self.agreement)
        return {
            "_blend": [(float(shares[index]), candidates[index].member) for index in kept],
            "_beyond": outer and outer._replace(member=kept.index(outer.member)),
            "_label_range": label_range(data.source.y, data.target.y, constants),
            "_noise": self.noise,
            "_calibration": calibration,
            "_report": report,
            "member_shares_": self.mixture.member_shares(),
            "weights_": data.at_given_rows(weights * data.n_source / max(1, len(data.source))),
            "n_copies_": data.n_copies,
            "path_": "exact" if self.is_exact else "low-rank",
        }

    def _assessed(self, held_out: np.ndarray) -> tuple[TransferReport, Calibration]:
        tests, groups, constants = [layer.test for layer in self.nesting.outer], self.groups, self.constants
        y = self.data.target.y[tested := np.concatenate(tests)]
        residuals, varies, wander = y - held_out[..., 0], bool(np.ptp(y)), 0.0
        if self.in_runs and varies:
            # Copies of a row have one error, which would pass for a drift.
            first = np.isin(tested, tested if groups is None else np.unique(groups, return_index=True)[1])
            folds = np.repeat(np.arange(len(tests)), [*map(len, tests)])
            wander = drift([residuals[0, first & (folds == fold)] for fold in range(len(tests))], constants)
        shares = self.mixture.member_shares(), self.mixture.source_shares(self.data.source.ids)
        report = TransferReport.of(residuals, tested, groups, *shares, varies, "order" if wander else self.dependence)
        calibration = Calibration.of(held_out[0], self.noise_at_target[tested], y, report.n_scored, constants)
        borrowed = self.events.unseen(self.data.target.y, bool(self.noise)) if self.events else 0.0
        return report, calibration._replace(drift=wander, borrowed=borrowed)


def starting_kernel(outputs: list[Data], dtype: np.dtype, constants: Constants) -> LearntKernel | None:
    """For one source, which every output encodes at one width. Otherwise each output learns its kernels alone."""
    shapes = {(data.source.X.shape[1], len(np.unique(data.source.ids))) for data in outputs}
    if len(shapes) > 1 or shapes.pop()[1] != 1 or min(len(data.source) for data in outputs) < constants.rows_to_share:
        return None
    samples = []
    for data in outputs:
        view = views_of(data.source.domain, data.target.domain, data.encoding.units)[0]
        rows = sampled_rows(len(data.source), constants.most_tree_rows)
        Z, z = view.features(data.source.X[rows]), view.label_warp(data.source.y[rows])
        samples.append((Z, z, pad(~np.isnan(data.encoding.units), Z.shape[1])))
    return shared_kernel(samples, dtype, constants)


def _user_models(models: dict[str, Any], data: Data) -> dict[str, UserModel]:
    """jitl's own estimators get the encoded rows, which spares each of their fits the same work and warnings."""
    if not models:
        return {}
    rows = joined(data.source, data.target)
    return {
        name: UserModel(model, not isinstance(model, JitlEstimator) and reads_table(model, rows, rows.y))
        for name, model in models.items()
    }


def _folded(data: Data, cv: Any, constants: Constants) -> tuple[np.ndarray | None, list[Split], str]:
    """The target's groups and splits, and "replicates" if the groups are those."""
    target = data.target
    if not isinstance(cv, Integral) or target.groups is not None:
        return target.groups, splits_of(cv, data), ""
    same, near = copies(target.X, target.y), replicates(target.X, data.source.X, constants)
    if near is not None and (same is None or near.max() < same.max()):
        return near, target_splits(cv, target.domain, near), "replicates"
    return same, splits_of(cv, data), ""
