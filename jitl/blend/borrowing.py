"""Outputs borrow from each other: one's errors may follow what another's blend has learnt.

The terms at a row are 1, each output's prediction, and each output's guess by its source. A prediction moves by
a sum of those. Another output's label is never a term, as new rows have none.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import softmax

from jitl.blend.draft import Draft
from jitl.blend.nesting import Layer, Stacking
from jitl.blend.noise import guess_at
from jitl.runtime.jobs import finished

_FEWEST_ROWS = 6


def terms_of(predictions: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """(rows, 2 k + 1), from two arrays (k, rows)."""
    return np.c_[np.ones(predictions.shape[1]), predictions.T, guesses.T]


def _line(terms: np.ndarray, errors: np.ndarray, count: int, *signals: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The log evidence and the coefficients of a line in the first signal, less what the second explains of it.

    Its slope has the prior that one of the `count` rows would give.
    """
    errors, size = errors - errors.mean(), np.ptp(errors)
    other, mine = (np.r_[-(terms @ signal).mean(), signal[1:]] for signal in signals)
    other, mine = (signal / (np.abs(terms @ signal).max() or 1) for signal in (other, mine))
    other = other - mine * ((terms @ other) @ (terms @ mine) / (np.sum((terms @ mine) ** 2) or 1))
    if not size or (spread := np.sum((terms @ other) ** 2)) <= 1e-6:
        return None
    slope = (terms @ other) @ (errors / size) / spread
    unexplained = 1 - slope**2 * spread / np.sum((errors / size) ** 2)
    gain = (count - 2) * np.log1p(count) - (count - 1) * np.log1p(count * unexplained)
    return gain / 2, other * slope * size * count / (count + 1)


def _coefficients(terms: np.ndarray, errors: np.ndarray, rows: np.ndarray, own: int, lends: np.ndarray) -> np.ndarray:
    """(k, 2 k + 1): each lender's part in the average, by evidence, of lines and of no line, which has half the prior.

    A line's signal is a lender's prediction, or its distance from the source's guess. `lends` (rows, k) says where.
    """
    identity, k, lines = np.eye(terms.shape[1]), lends.shape[1], []
    for lender, at in enumerate(lends.T):
        if (count := len(np.unique(rows[at]))) >= _FEWEST_ROWS:
            for guessed in (0, 1)[: 1 + terms[at, 1 + k + lender].any()]:
                signals = (identity[1 + output] - guessed * identity[1 + k + output] for output in (lender, own))
                if line := _line(terms[at], errors[at], count, *signals):
                    lines.append((lender, *line))
    coefficients = np.zeros((k, len(identity)))
    if lines:
        lenders, gains, slopes = map(np.array, zip(*lines, strict=True))
        np.add.at(coefficients, lenders, softmax([np.log(len(gains)), *gains])[1:, None] * slopes)
    return coefficients


def _fitted(
    terms: np.ndarray, own: int, lends: np.ndarray, stacking: Stacking, layer: Layer
) -> tuple[np.ndarray, np.ndarray]:
    """A layer's coefficients, from its inner folds alone, and the distributions at its test rows."""
    (rows, inner), tested = stacking.within(layer), stacking.held_out([layer])
    at_rows, at_tests = terms[rows], terms[layer.test]
    at_rows[:, 1 + own], at_tests[:, 1 + own] = inner, tested[:, 0]
    coefficients = _coefficients(at_rows, stacking.y[rows] - inner, rows, own, lends[rows])
    tested[:, 0] += (at_tests @ coefficients.T * lends[layer.test]).sum(axis=1)
    return coefficients.sum(axis=0), tested


def borrowing(drafts: Sequence[Draft]) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """Each output's coefficients (k, 2 k + 1) and, if it borrows, its `Mixture.held_out` with them.

    An output lends only at the rows that its own folds hold out. At any other, each of its fits may have seen the
    row's group, its replicates or its future.
    """
    count, targets = len(drafts), [draft.data.target for draft in drafts]
    # The rows that a large target learns its kernel on are never held out, so it has nothing safe to lend there.
    usable = [index for index, draft in enumerate(drafts) if draft.nesting.outer and not draft.has_pilot]
    coefficients, held_out = np.zeros((count, 2 * count + 1)), {index: list[np.ndarray]() for index in usable}
    if len(usable) < 2:
        return coefficients, [None] * count
    size, tested = drafts[0].data.n_target, {}
    guesses, times = np.zeros((2, count, size))
    for index in usable:
        draft, target = drafts[index], targets[index]
        tested[index] = target.positions[np.concatenate([layer.test for layer in draft.nesting.outer])]
        times[index] = np.bincount(tested[index], minlength=size)
        guesses[index, target.positions] = finished(guess_at(draft.noise, target.X, target.table))
    # The target alone borrows too, or the report would credit the source with the gain.
    for alone in (False, True):
        stackings = {index: drafts[index].mixture.stackings[alone] for index in usable}
        sums = np.zeros_like(guesses)
        for index, stacking in stackings.items():
            sums[index] = np.bincount(tested[index], stacking.held_out(drafts[index].nesting.outer)[:, 0], size)
        terms = terms_of(sums / times.clip(min=1), guesses * (not alone))
        for index, stacking in stackings.items():
            rows = targets[index].positions
            fit = partial(_fitted, terms[rows], index, (times.T[rows] > 0) & (np.arange(count) != index), stacking)
            held_out[index].append(np.vstack([fit(layer)[1] for layer in drafts[index].nesting.outer]))
            if not alone:
                coefficients[index] = fit(drafts[index].nesting.final)[0]
    return coefficients, [np.array(held_out[index]) if index in held_out else None for index in range(count)]
