"""Scores a whole grid in chunks of bounded memory, with progress, checkpoints and any number of processes."""

import math
import sys
from functools import partial

import jax
import numpy as np
from tqdm import tqdm

from jitl.search.checkpoint import Checkpoint
from jitl.search.evaluator import Evaluator, Scores
from jitl.search.processes import on_first_process
from jitl.search.workspace import Workspace

_UNSCORED = -1


def chunk_size(space: Workspace) -> int:
    """Settings per chunk: enough to fill the batches, and not so many that a crash loses much."""
    n_folds = len(space.task.splits)
    per_device = int(np.clip(10**10 // (n_folds * space.n_rows**2), 256, 2048)) * (1 if space.hardware.is_cpu else 16)
    return min(per_device * len(space.hardware.devices), space.capacity(2 * n_folds * space.n_rows))


def _progress_bar(total: int, done: int, progress: bool | None) -> tqdm:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = (watched if progress is None else progress) and jax.process_index() == 0
    return tqdm(total=total, initial=done, unit=" settings", delay=0 if progress else 1, disable=not shown)


def score_grid(evaluator: Evaluator, checkpoint: Checkpoint | None = None, progress: bool | None = False) -> Scores:
    """Score the study's whole grid. `progress=None` shows a bar only on a terminal or in a notebook."""
    study = evaluator.study
    count = math.prod(len(values) for values in study.grid.values())
    errors, status = np.full((count, len(study.task.splits)), np.nan), np.full(count, _UNSCORED)
    if checkpoint:
        errors, status = on_first_process(partial(checkpoint.resume, errors, status))
    settings = evaluator.expand()
    shared_first = dict.fromkeys([*(study.weighting.parameters if study.weighting else ()), "sigma", "ridge"])
    order = np.lexsort([settings[name] for name in reversed(shared_first)])
    waiting, size = order[status[order] == _UNSCORED], chunk_size(evaluator.space)
    with _progress_bar(count, count - len(waiting), progress) as bar:
        for start in range(0, len(waiting), size):
            chunk = waiting[start : start + size]
            _, errors[chunk], status[chunk] = evaluator.cross_validate(settings[chunk]).scores
            if checkpoint:
                on_first_process(partial(checkpoint.save, chunk, errors[chunk], status[chunk]))
            bar.update(len(chunk))
    return Scores(settings, errors, status)
