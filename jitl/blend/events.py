"""Labels that are mostly one value, such as claims. The few rows that differ, the events, hold all the evidence.

A target without an event is fitted perfectly by a constant, although the source says that events will come.
"""

from typing import NamedTuple

import numpy as np

from jitl.blend.constants import Constants


class Events(NamedTuple):
    baseline: float  # the label of a row without an event
    size: float  # of the source's mean event, from the baseline
    spread: float  # the source's mean absolute deviation
    scarcity: np.ndarray  # (sets,): 1 for a training set without an event, and 0 for one with plenty or unlike labels

    @classmethod
    def of(cls, y_source: np.ndarray, y: np.ndarray, masks: np.ndarray, constants: Constants) -> Events | None:
        """None unless most of the source's labels are its least or its greatest."""
        if not len(y_source) or not np.ptp(y_source):
            return None
        baseline = float(np.quantile(y_source, 0.5, method="lower"))
        if baseline not in (y_source.min(), y_source.max()):
            return None
        size, counts = float((y_source - baseline)[y_source != baseline].mean()), (masks & (y != baseline)).sum(axis=1)
        alike = (2 * counts <= masks.sum(axis=1)) & ~(masks & ((y - baseline) / size < 0)).any(axis=1)
        spread = float(np.abs(y_source - y_source.mean()).mean())
        return cls(baseline, size, spread, alike * np.exp(-counts / constants.telling_events))

    def rates(self, y: np.ndarray, guess: np.ndarray, masks: np.ndarray, constants: Constants) -> np.ndarray:
        """Each set's events over those that the guess expects: a Poisson rate's posterior mean, from a gamma prior."""
        seen, expected = (masks @ ((labels - self.baseline) / self.size).clip(min=0) for labels in (y, guess))
        return (constants.prior_events + seen) / (constants.prior_events + expected)

    def unseen(self, y: np.ndarray, has_noise: bool) -> float:
        """The multiple of the source's noise, or else the noise itself, that stands for events yet to be seen.

        The target's own events may be in smaller units. A few say little about their size, hence the margin.
        """
        sizes = (y[y != self.baseline] - self.baseline) / self.size
        unit = min(1, np.abs(sizes).mean() * (1 + 4 / len(sizes))) if len(sizes) else 1
        return float(self.scarcity[0] * unit * (1 if has_noise else self.spread))
