"""Blends members by cross-validation, and cross-validates that whole procedure in turn."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from jitl.data.domain import Split

# More splits than this are merged when they train the blend, which keeps leave-one-out affordable.
_MOST_INNER_SPLITS = 5


class Layer(NamedTuple):
    """One blend: the training set of its members, and the (training set, rows) pairs that it learns from."""

    train: int
    test: np.ndarray
    held_out: list[tuple[int, np.ndarray]]


class Nesting(NamedTuple):
    """Members fit each of the `masks` (sets, M). The first holds every row, and `final` blends those fits."""

    masks: np.ndarray
    final: Layer
    outer: list[Layer]

    @classmethod
    def of(cls, splits: Sequence[Split], scored: np.ndarray) -> "Nesting":
        """Only the rows where `scored` (M,) is True are ever tested."""
        count, known = len(scored), dict[bytes, int]()
        pairs = [tuple(np.bincount(rows, minlength=count) > 0 for rows in split) for split in splits]
        pairs = [(train, test & scored) for train, test in pairs if train.any()]
        merged = [
            (reduce(np.logical_and, [train for train, _ in part]), reduce(np.logical_or, [test for _, test in part]))
            for start in range(_MOST_INNER_SPLITS)
            if (part := pairs[start::_MOST_INNER_SPLITS])
        ]
        # Repeated or shuffled splits overlap, and merging them would leave little to train on.
        inner = merged if np.sum([test for _, test in pairs], axis=0).max() <= 1 else pairs[:_MOST_INNER_SPLITS]

        def index(mask: np.ndarray) -> int:
            return known.setdefault(mask.tobytes(), len(known))

        def layer(train: np.ndarray, test: np.ndarray) -> Layer:
            within = [(train & fit, np.flatnonzero(train & held)) for fit, held in inner]
            return Layer(index(train), np.flatnonzero(test), [(index(m), r) for m, r in within if m.any() and len(r)])

        final = layer(np.ones(count, bool), np.zeros(count, bool))
        outer = [layer(train, test) for train, test in pairs if test.any()]
        return cls(np.array([np.frombuffer(key, bool) for key in known]), final, outer)


def blend_shares(residuals: np.ndarray, prior: np.ndarray, temperature: float) -> np.ndarray:
    """Shares that minimise n / 2 · log(the blend's squared error) / temperature + KL(shares ‖ prior).

    `residuals` is (members, n). With few rows the prior decides, and with many this is stacking on the simplex. A row
    that every member misses counts for less, or one outlier would choose the blend.
    """
    count, log_prior = residuals.shape[1], np.log(prior / prior.sum())
    if not count or not residuals.any():
        return np.exp(log_prior)
    residuals = residuals / np.abs(residuals).max()
    unavoidable = (residuals**2).min(axis=0) + 1e-100
    residuals = residuals / np.sqrt(1 + unavoidable / unavoidable.mean())
    gram = residuals @ residuals.T
    gram, strength = gram + 1e-12 * np.diag(gram).min() + 1e-300, count / (2 * temperature)

    def objective(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(logits)
        shares = np.exp(logs)
        error = shares @ gram @ shares
        slope = 2 * strength * gram @ shares / error + logs - log_prior
        return strength * np.log(error) + shares @ (logs - log_prior), shares * (slope - shares @ slope)

    start = log_prior - min(strength, 3) * np.log(np.diag(gram))
    return softmax(minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-9}).x)


def layer_shares(layer: Layer, residuals: np.ndarray, prior: np.ndarray, temperature: float) -> np.ndarray:
    """`residuals` (members, sets, M) holds each fit's residuals at the rows that it did not see.

    `prior` (members, sets) may depend on a set's own rows.
    """
    parts = [residuals[:, mask, rows] for mask, rows in layer.held_out]
    return blend_shares(np.hstack([np.zeros((len(prior), 0)), *parts]), prior[:, layer.train], temperature)


def outer_residuals(nesting: Nesting, residuals: np.ndarray, prior: np.ndarray, temperature: float) -> np.ndarray:
    """The blend's residuals at each outer test row, whose label reached neither the members nor their shares."""
    parts = [
        layer_shares(layer, residuals, prior, temperature) @ residuals[:, layer.train, layer.test]
        for layer in nesting.outer
    ]
    return np.concatenate([np.zeros(0), *parts])
