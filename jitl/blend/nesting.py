"""Blends members by cross-validation, and cross-validates that whole procedure in turn."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from jitl.core import Likelihood
from jitl.data.domain import Split

# More splits than this are merged when they train the blend, which keeps leave-one-out affordable.
_MOST_INNER_SPLITS = 5
# The search starts from the members' own likelihoods, as of at most so many rows, so that no share starts at 0.
_BOLDEST_START = 6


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
    def of(cls, splits: Sequence[Split], scored: np.ndarray) -> Nesting:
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


def blend_shares(
    likelihood: Likelihood, predictions: np.ndarray, y: np.ndarray, prior: np.ndarray, temperature: float
) -> np.ndarray:
    """Shares that minimise the blend's negative log-likelihood / temperature + KL(shares ‖ prior).

    `predictions` is (members, n, parameters). With few rows the prior decides, and with many this is stacking.
    """
    (loss, count), log_prior = likelihood.loss(predictions, y), np.log(prior / prior.sum())
    if not count:
        return np.exp(log_prior)

    def objective(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(logits)
        value, slope = loss(shares := np.exp(logs))
        slope = slope / temperature + logs - log_prior
        return value / temperature + shares @ (logs - log_prior), shares * (slope - shares @ slope)

    alone = np.array([loss(shares)[0] for shares in np.eye(len(prior))])
    start = log_prior - alone * min(1 / temperature, _BOLDEST_START / count)
    return softmax(minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-9}).x)


class Stacking(NamedTuple):
    """Blends the members that were fitted on each training set of a nesting."""

    likelihood: Likelihood
    predictions: np.ndarray  # (members, sets, M, parameters): valid at the rows that a set leaves out
    y: np.ndarray
    prior: np.ndarray  # (members, sets): may depend on a set's own rows
    temperature: np.ndarray  # (sets,)
    known: dict[int, np.ndarray]  # the shares that have been found, by a layer's training set

    def among(self, members: np.ndarray) -> Stacking:
        return self._replace(predictions=self.predictions[members], prior=self.prior[members], known={})

    def shares(self, layer: Layer) -> np.ndarray:
        if layer.train not in self.known:
            (sets, rows), train = _flattened(layer.held_out), layer.train
            problem = self.predictions[:, sets, rows], self.y[rows], self.prior[:, train], self.temperature[train]
            self.known[train] = blend_shares(self.likelihood, *problem)
        return self.known[layer.train]

    def within(self, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a layer learns from, and its blend's first parameter at each."""
        sets, rows = _flattened(layer.held_out)
        return rows, self.shares(layer) @ self.predictions[:, sets, rows, 0]

    def held_out(self, layers: Sequence[Layer]) -> np.ndarray:
        """The blend's distribution at each layer's test rows, whose labels reached neither members nor shares."""
        return np.vstack(
            [self.likelihood.mixed(self.shares(one), self.predictions[:, one.train, one.test]) for one in layers]
        )


def _flattened(pairs: list[tuple[int, np.ndarray]]) -> np.ndarray:
    return np.hstack([np.zeros((2, 0), int), *([np.full(len(rows), mask), rows] for mask, rows in pairs)])
