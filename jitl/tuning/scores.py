"""Tables of held-out errors, and choosing from them."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from jitl.core import Status
from jitl.tuning.settings import Settings, rounded

_DRAWS, _DRAWS_AT_ONCE, _SEQUENCE = 500, 100, 2**16
#: How far a score may lie from that of plain refitting, relative to its size. Most come a hundred times nearer.
TOLERANCE = 1e-6
#: The status of a setting that has no score: not yet or, in a race, not at all.
UNSCORED = -1
# Scores that agree to this many digits are tied.
_DIGITS_COMPARED = 7
# A draw can rest on one row, whose small residual has fewer good digits.
_TIED = 1e-5


class Scores(NamedTuple):
    """Settings and how they did. A failed setting has NaN errors."""

    settings: Settings
    errors: np.ndarray  # (settings, folds)
    status: np.ndarray  # (settings,)

    @classmethod
    def joined(cls, parts: Sequence[Scores]) -> Scores:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def mean_errors(self) -> np.ndarray:
        """For comparing settings: infinite for a failure, and rounded so that ties go to the first in any units."""
        return rounded(np.nan_to_num(self.errors.mean(axis=1), nan=np.inf), _DIGITS_COMPARED)

    def ranking(self) -> np.ndarray:
        """The settings that did not fail, best first."""
        usable = np.flatnonzero(self.status == Status.CONVERGED)
        if not len(usable):
            raise no_usable_setting(self.status)
        return usable[np.argsort(self.mean_errors()[usable], kind="stable")]

    def best(self) -> Settings:
        return self.settings[self.ranking()[:1]]


def no_usable_setting(status: np.ndarray) -> ValueError:
    cause = (
        "the solver did not converge: use a larger ridge or gamma, or solver='auto' if you chose another"
        if (status == Status.NOT_CONVERGED).any()
        else "the system is singular to working precision: use a larger ridge or gamma, or wider kernels"
    )
    return ValueError(f"No setting could be fitted, because {cause}.")


@cache
def _windows(concentration: float) -> np.ndarray:
    sequence = np.random.default_rng(0).gamma(concentration, 1 / concentration, _SEQUENCE + _DRAWS)
    return np.lib.stride_tricks.sliding_window_view(sequence, _DRAWS_AT_ONCE)


def win_shares(
    losses: np.ndarray, rows: np.ndarray, concentration: float, handicaps: np.ndarray | float = 0
) -> np.ndarray:
    """How often each setting's `losses` (settings, terms) have the least sum when the rows are reweighted at random.

    The minimum of many noisy scores is largely luck. These shares go to the settings that might have won. `rows` names
    each term's row. A `concentration` of 1 is the Bayesian bootstrap, and a smaller one spreads the votes more.
    """
    count, wins = rows.max() + 1, np.zeros(len(losses))
    # Drawing the weights would cost more than using them, so each row reads them from its own place in one sequence.
    starts, windows = (
        np.random.default_rng(0).choice(_SEQUENCE, count, count > _SEQUENCE)[rows],
        _windows(concentration),
    )
    for done in range(0, _DRAWS, _DRAWS_AT_ONCE):
        totals = losses @ windows[starts + done] + np.reshape(handicaps, (-1, 1))
        least = totals.min(axis=0)
        tied = totals <= least + _TIED * np.abs(least)
        wins += (tied / tied.sum(axis=0)).sum(axis=1)
    return wins / _DRAWS
