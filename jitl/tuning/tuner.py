"""Scores a whole grid in chunks of bounded memory, with progress, checkpoints and any number of processes."""

import math
from functools import partial
from typing import Protocol

import numpy as np

from jitl.progress import progress_bar
from jitl.runtime.checkpoint import Checkpoint
from jitl.runtime.padding import chunks_of
from jitl.runtime.processes import on_first_process
from jitl.tuning.scores import Scores
from jitl.tuning.settings import Settings

_UNSCORED = -1


class Scorer(Protocol):
    """What a sweep needs of a family of methods."""

    grid: dict[str, np.ndarray]
    n_scores: int  # per setting: one for each fold
    shared_first: tuple[str, ...]  # settings are scored in the order of these hyperparameters
    chunk_size: int

    def expand(self) -> Settings:
        """Every combination of the grid."""

    def score(self, settings: Settings) -> Scores: ...


def score_grid(scorer: Scorer, checkpoint: Checkpoint | None = None, progress: bool | None = False) -> Scores:
    """Score the whole grid. `progress=None` shows a bar only on a terminal or in a notebook."""
    count = math.prod(len(values) for values in scorer.grid.values())
    errors, status = np.full((count, scorer.n_scores), np.nan), np.full(count, _UNSCORED)
    if checkpoint:
        errors, status = on_first_process(partial(checkpoint.resume, errors, status))
    settings = scorer.expand()
    order = np.lexsort([settings[name] for name in reversed(scorer.shared_first)])
    waiting = order[status[order] == _UNSCORED]
    with progress_bar(count, "settings", progress, count - len(waiting)) as bar:
        for chunk in chunks_of(waiting, scorer.chunk_size):
            _, errors[chunk], status[chunk] = scorer.score(settings[chunk])
            if checkpoint:
                on_first_process(partial(checkpoint.save, chunk, errors[chunk], status[chunk]))
            bar.update(len(chunk))
    return Scores(settings, errors, status)
