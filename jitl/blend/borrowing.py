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
from jitl.data.table import Table, stacked
from jitl.runtime.jobs import finished, side_by_side

_FEWEST_ROWS = 6


def terms_of(predictions: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """(rows, 2 k + 1), from two arrays (k, rows)."""
    return np.c_[np.ones(predictions.shape[1]), predictions.T, guesses.T]


def _coefficients(terms: np.ndarray, errors: np.ndarray, own: int, lenders: list[int], count: int) -> np.ndarray:
    """The average, by evidence, of lines in one signal each and of no line at all, which has half of the prior.

    A signal is a lender's prediction, or its distance from the source's guess, less what the borrower's own explains.
    Each slope has the prior that one of the `count` rows would give.
    """
    identity, k, lines = np.eye(terms.shape[1]), terms.shape[1] // 2, []
    if count < _FEWEST_ROWS or not np.ptp(errors):
        return np.zeros(len(identity))
    errors, size = errors - errors.mean(), np.ptp(errors)
    for lender in lenders:
        for guessed in (0, 1)[: 1 + terms[:, 1 + k + lender].any()]:
            signals = (identity[1 + output] - guessed * identity[1 + k + output] for output in (lender, own))
            other, mine = (signal - (terms @ signal).mean() * identity[0] for signal in signals)
            other, mine = (signal / (np.abs(terms @ signal).max() or 1) for signal in (other, mine))
            other = other - mine * ((terms @ other) @ (terms @ mine) / (np.sum((terms @ mine) ** 2) or 1))
            if (spread := np.sum((terms @ other) ** 2)) > 1e-6:
                slope = (terms @ other) @ (errors / size) / spread
                unexplained = 1 - slope**2 * spread / np.sum((errors / size) ** 2)
                gain = (count - 2) * np.log1p(count) - (count - 1) * np.log1p(count * unexplained)
                lines.append((gain / 2, other * slope * size * count / (count + 1)))
    if not lines:
        return np.zeros(len(identity))
    gains, slopes = zip(*lines, strict=True)
    return softmax([np.log(len(gains)), *gains])[1:] @ np.array(slopes)


def _unseen(draft: Draft, stacking: Stacking, members: np.ndarray, table: Table, positions: np.ndarray) -> np.ndarray:
    """Predictions at the target's rows, each from a fit that lacked this output's label there."""
    tested = draft.data.target.positions[np.concatenate([layer.test for layer in draft.nesting.outer])]
    size, means = positions.max() + 1, stacking.held_out(draft.nesting.outer)[:, 0]
    found = (np.bincount(tested, means, size) / np.bincount(tested, minlength=size).clip(min=1))[positions]
    if (rest := ~np.isin(positions, tested)).any():
        rows, shares = table.rows(rest), stacking.shares(draft.nesting.final)
        X, rows = draft.data.encoding(rows, warns=False), draft.data.encoding.without_new_gaps(rows)
        each = finished(side_by_side(draft.mixture.candidates[index].member(X, rows) for index in members))
        found[rest] = shares @ np.array(each)[..., 0]
    return found


def _fitted(
    terms: np.ndarray, own: int, lenders: list[int], stacking: Stacking, layer: Layer
) -> tuple[np.ndarray, np.ndarray]:
    """A layer's coefficients, from its inner folds alone, and the distributions at its test rows."""
    (rows, inner), tested = stacking.within(layer), stacking.held_out([layer])
    at_rows, at_tests = terms[rows], terms[layer.test]
    at_rows[:, 1 + own], at_tests[:, 1 + own] = inner, tested[:, 0]
    coefficients = _coefficients(at_rows, stacking.y[rows] - inner, own, lenders, len(np.unique(rows)))
    tested[:, 0] += at_tests @ coefficients
    return coefficients, tested


def borrowing(drafts: Sequence[Draft]) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """Each output's coefficients (k, 2 k + 1) and, if it borrows, its `Mixture.held_out` with them."""
    count, targets = len(drafts), [draft.data.target for draft in drafts]
    # The rows that a large target learns its kernel on are never held out, so it has nothing safe to lend there.
    usable = [index for index, draft in enumerate(drafts) if draft.nesting.outer and not draft.has_pilot]
    coefficients, held_out = np.zeros((count, 2 * count + 1)), {index: list[np.ndarray]() for index in usable}
    if len(usable) < 2:
        return coefficients, [None] * count
    positions, first = np.unique(np.concatenate([target.positions for target in targets]), return_index=True)
    table, guesses = stacked([target.table for target in targets]).rows(first), np.zeros((count, len(positions)))
    for index in usable:
        guesses[index] = finished(guess_at(drafts[index].noise, drafts[index].data.encoding(table, False), table))
    # The target alone borrows too, or the report would credit the source with the gain.
    for alone in (False, True):
        stackings = {index: drafts[index].mixture.stackings[alone] for index in usable}
        predictions = np.zeros_like(guesses)
        for index, (members, stacking) in stackings.items():
            predictions[index] = _unseen(drafts[index], stacking, members, table, positions)
        for index, (_, stacking) in stackings.items():
            terms = terms_of(predictions, guesses * (not alone))[np.searchsorted(positions, targets[index].positions)]
            fit = partial(_fitted, terms, index, [other for other in usable if other != index], stacking)
            held_out[index].append(np.vstack([fit(layer)[1] for layer in drafts[index].nesting.outer]))
            if not alone:
                coefficients[index] = fit(drafts[index].nesting.final)[0]
    return coefficients, [np.array(held_out[index]) if index in held_out else None for index in range(count)]
