"""The members' final shares, and what those mean for each source and each of its rows."""

from typing import NamedTuple

import numpy as np

from jitl.blend.constants import Constants
from jitl.blend.members import Candidate, JointMember
from jitl.blend.nesting import Nesting, Stacking
from jitl.core import Likelihood

# A member with less of the blend than this is not worth keeping.
_LEAST_SHARE = 1e-4


class Mixture(NamedTuple):
    candidates: list[Candidate]
    shares: np.ndarray
    stacking: Stacking

    @classmethod
    def of(
        cls,
        candidates: list[Candidate],
        likelihood: Likelihood,
        nesting: Nesting,
        y: np.ndarray,
        scarcity: np.ndarray,
        constants: Constants,
    ) -> Mixture:
        """`scarcity` (sets,) is that of events: held-out rows without one cannot tell members apart."""
        if failed := [c.name for c in candidates if not np.isfinite(c.predictions[..., 0]).all()]:
            raise ValueError(f"The member(s) {failed} are singular to working precision: try dtype='float64'.")
        prior = np.array([np.broadcast_to(c.prior, len(nesting.masks)) for c in candidates])
        temperature = constants.temperature / (1 - scarcity).clip(min=1e-9)
        stacking = Stacking(likelihood, np.array([c.predictions for c in candidates]), y, prior, temperature, {})
        shares = stacking.shares(nesting.final)
        kept, states = shares >= _LEAST_SHARE, ~np.isnan(stacking.predictions[:, 0, 0]).any(axis=1)
        if states.any() and not (kept & states).any():
            # The outer folds take their deviations from such members however small their shares, so one must stay.
            kept[np.flatnonzero(states)[shares[states].argmax()]] = True
        shares = np.where(kept, shares.clip(min=1e-12), 0) / shares[kept].sum()
        return cls(candidates, shares, stacking)

    @property
    def stackings(self) -> list[Stacking]:
        """That of the whole blend, then that of the target alone."""
        return [self.stacking, self.stacking.among(np.flatnonzero([not c.sources for c in self.candidates]))]

    def held_out(self, nesting: Nesting) -> np.ndarray:
        """The distributions (2, n, parameters) at the outer test rows, for each of the `stackings`."""
        return np.array([stacking.held_out(nesting.outer) for stacking in self.stackings])

    def member_shares(self) -> dict[str, float]:
        return {c.name: share for c, share in zip(self.candidates, self.shares.tolist(), strict=True)}

    def source_shares(self, ids: np.ndarray) -> dict[int, float]:
        return {i: float(self.shares @ [c.sources.get(i, 0) for c in self.candidates]) for i in np.unique(ids).tolist()}

    def row_weights(self, ids: np.ndarray, agreement: np.ndarray) -> np.ndarray:
        """Each member's share, divided among the source rows as it weighs them, with a mean of 1."""
        agrees = np.array([bool(c.sources) and isinstance(c.member, JointMember) for c in self.candidates])
        _, which, counts = np.unique(ids, return_inverse=True, return_counts=True)
        evenly = np.array([*self._replace(shares=self.shares * ~agrees).source_shares(ids).values()]) / counts
        weights = evenly[which] * len(ids) + self.shares[agrees].sum() * agreement
        return weights / weights.mean() if weights.any() else np.ones(len(ids))
