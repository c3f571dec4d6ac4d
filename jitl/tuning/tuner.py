"""From a family's evaluator to scores and a fitted model."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitl.core import Status
from jitl.progress import progress_bar
from jitl.runtime.checkpoint import Checkpoint
from jitl.runtime.jobs import finished, side_by_side
from jitl.runtime.processes import on_first_process
from jitl.tuning.evaluator import Evaluator
from jitl.tuning.race import race
from jitl.tuning.scores import UNSCORED, Scores, no_usable_setting
from jitl.tuning.settings import Settings

# More would put off a checkpoint's saves and the progress bar.
_MOST_CHUNKS_AHEAD = 2


class Model(NamedTuple):
    """Fitted settings whose predictions are averaged. The first is the best, even if its share is 0."""

    settings: Settings
    shares: np.ndarray
    fitted: Any  # the family's own record
    scores: Scores | None  # None where there was nothing to choose
    averaged: bool = False


def has_choices(evaluator: Evaluator) -> bool:
    return any(len(values) > 1 for values in evaluator.grid.values())


def tune(evaluator: Evaluator, average: bool) -> Model:
    if has_choices(evaluator):
        held_out = evaluator.search(average)
        return fit_best(evaluator, held_out.scores, evaluator.votes(held_out) if average else None)
    fitted, status = evaluator.fit(setting := evaluator.expand())
    if status.any():
        raise no_usable_setting(status)
    return Model(setting, np.ones(1), fitted, None)


def fit_best(
    evaluator: Evaluator,
    scores: Scores,
    votes: np.ndarray | None = None,
    fit: Callable[[Settings], tuple[Any, np.ndarray]] | None = None,
) -> Model:
    """Fit the best setting, or average those with the most `votes`. One that fails here is marked and left out."""
    errors, status = scores.errors.copy(), scores.status.copy()
    scores = Scores(scores.settings, errors, status)
    while True:
        best = scores.ranking()[:1]
        shares = np.zeros(len(status)) if votes is None else np.where(status == Status.CONVERGED, votes, 0)
        if not shares.any():
            shares[best] = 1
        popular = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][: evaluator.most_members]
        members = np.concatenate([best, popular[popular != best]])
        fitted, status[members] = (fit or evaluator.fit)(scores.settings[members])
        if not status[members].any():
            shares = shares[members] / shares[members].sum()
            return Model(scores.settings[members], shares, fitted, scores, votes is not None)
        errors[status != Status.CONVERGED] = np.nan


def score_grid(
    evaluator: Evaluator, checkpoint: Checkpoint | None = None, progress: bool | None = False, keep: int | None = None
) -> Scores:
    """Score the whole grid in bounded memory or, to `keep` so many settings, the part that a `race` asks for.

    `progress=None` shows a bar only on a terminal or in a notebook.
    """
    count = math.prod(len(values) for values in evaluator.grid.values())
    errors, status = np.full((count, evaluator.n_scores), np.nan), np.full(count, UNSCORED)
    if checkpoint:
        errors, status = on_first_process(partial(checkpoint.resume, errors, status))
    settings = evaluator.expand()

    def errors_at(positions: np.ndarray) -> np.ndarray:
        order = positions[np.lexsort([settings[name][positions] for name in reversed(evaluator.shared_first)])]
        waiting = order[status[order] == UNSCORED]
        for chunks in evaluator.windows(waiting, min(evaluator.chunks_at_once, _MOST_CHUNKS_AHEAD)):
            parts = finished(side_by_side(evaluator.cross_validate(settings[chunk]) for chunk in chunks))
            for chunk, (scores, _) in zip(chunks, parts, strict=True):
                _, errors[chunk], status[chunk] = scores
                if checkpoint:
                    on_first_process(partial(checkpoint.save, chunk, errors[chunk], status[chunk]))
                bar.update(len(chunk))
        return Scores(settings[positions], errors[positions], status[positions]).mean_errors()

    with progress_bar(count, "settings", progress, int(np.count_nonzero(status != UNSCORED))) as bar:
        if keep is None:
            errors_at(np.arange(count))
        else:
            race(evaluator.grid.values(), keep, errors_at)
            bar.update(np.count_nonzero(status == UNSCORED))
    return Scores(settings, errors, status)
