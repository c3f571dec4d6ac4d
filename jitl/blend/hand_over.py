"""Predictions far beyond the target's labels, where only a source has rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitl.blend.members import Candidate, CorrectedMember
from jitl.data.record import Rows
from jitl.runtime.jobs import finished

# In ranges of the target's labels: where the hand-over begins, and how long it takes.
_MARGIN, _RAMP = 0.25, 0.5
_EXTREME_ROWS = 8


class HandOver(NamedTuple):
    """Hands a prediction over to one corrected source, as far as that takes it beyond the target's labels.

    Held-out target rows cannot judge a rare kind of row that they lack, and most members know nothing of it.
    """

    member: int  # its position in the blend
    low: float
    high: float
    most_below: float  # how much may be handed over on each side
    most_above: float

    def __call__(self, blended: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Both are means and deviations (rows, 2). The blend keeps its deviation, which holds the disagreement."""
        below, above = _excess(own[:, 0], self.low, self.high)
        handed = below.clip(0, self.most_below) + above.clip(0, self.most_above)
        return np.c_[blended[:, 0] + handed * (own - blended)[:, 0], blended[:, 1]]


def _excess(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (np.array([low - values, values - high]) / (high - low) - _MARGIN) / _RAMP


def hand_over(
    candidates: Sequence[Candidate], shares: np.ndarray, source: Rows, y: np.ndarray, trusted_share: float
) -> HandOver | None:
    """None unless the source's own extreme rows are predicted out there. `member` counts all candidates."""
    corrected = {i: c.member for i, c in enumerate(candidates) if c.sources and isinstance(c.member, CorrectedMember)}
    # A log scale would stop growing at the target's largest label.
    plain = [index for index, member in corrected.items() if not member.guess.view.name]
    if not plain or not np.ptp(y):
        return None
    leader = max(plain, key=lambda index: shares[index])
    own = source.rows(np.isin(source.ids, list(candidates[leader].sources)))
    order = np.argsort(own.y)
    extremes = own.rows(np.r_[order[:_EXTREME_ROWS], order[-_EXTREME_ROWS:]])
    predicted = finished(corrected[leader](extremes.X, extremes.table))[:, 0]
    reach = _excess(predicted, y.min(), y.max()).max(axis=1).clip(0, 1)
    reach *= min(1, shares[list(corrected)].sum() / trusted_share)
    return HandOver(leader, float(y.min()), float(y.max()), *reach.tolist()) if reach.max() > 1e-3 else None
