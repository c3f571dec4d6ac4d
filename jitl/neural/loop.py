"""A seeded loop around any step. It runs in Python, because XLA's CPU convolutions are slow inside `lax.scan`."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from jitl.core import Status
from jitl.neural.steps import Step, TrainState
from jitl.progress import progress_bar

# Reading a step's results makes the host wait for it.
_STEPS_PER_CHECK = 32


class Trained(NamedTuple):
    state: TrainState
    losses: np.ndarray  # one per step
    weights: np.ndarray  # the latest weight of each row of the first sample


def row_count(sample: Any) -> int:
    counts = {len(leaf) for leaf in jax.tree.leaves(sample)}
    if len(counts) != 1 or 0 in counts:
        raise ValueError(f"The arrays of a sample must have one positive length, but have {sorted(counts)}.")
    return counts.pop()


def take(sample: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], sample)


def _batches(weights: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Full batches from one shuffle after another. A shuffle holds each row in proportion to its weight."""
    waiting, ends = np.arange(0), np.cumsum(weights) / weights.mean()
    while True:
        while len(waiting) < size:
            drawn = np.searchsorted(ends[:-1], rng.permutation(len(ends)) + rng.random(), "right")
            waiting = np.concatenate([waiting, drawn])
        rows, waiting = waiting[:size], waiting[size:]
        yield rows


def train(
    step: Step,
    state: TrainState,
    *samples: Any,
    steps: int,
    batch_size: int | tuple[int, ...] = 256,
    weights: ArrayLike | None = None,
    seed: Any = 0,
    progress: bool | tqdm | None = None,
) -> Trained:
    """Call `step(state, *batches)` so many times, with one shuffled batch from each sample.

    A sample is an array or a tuple of arrays, such as (x, y). `batch_size` is one number, or one per sample. The first
    sample's rows are drawn in proportion to any `weights`, which gives less noisy gradients than weighing each batch.
    A loss that is not finite raises `FloatingPointError`. `progress=None` shows a bar on a terminal or in a notebook.
    """
    if not isinstance(progress, tqdm):
        with progress_bar(steps, "steps", progress) as bar:
            return train(
                step, state, *samples, steps=steps, batch_size=batch_size, weights=weights, seed=seed, progress=bar
            )
    sizes = np.broadcast_to(batch_size, len(samples))
    if steps < 1 or sizes.min() < 1:
        raise ValueError(f"steps and batch_size must be positive, got {steps} and {batch_size}.")
    samples, rng = jax.tree.map(np.asarray, samples), np.random.default_rng(seed)
    chances = [np.ones(row_count(sample)) for sample in samples]
    chances[0] = chances[0] if weights is None else _checked_weights(weights, len(chances[0]))
    streams = [_batches(*pair, rng) for pair in zip(chances, sizes, strict=True)]
    latest, unconverged = np.ones(len(chances[0])), 0
    losses: list[float] = []
    while len(losses) < steps:
        pending = []
        for _ in range(min(_STEPS_PER_CHECK, steps - len(losses))):
            rows = [next(stream) for stream in streams]
            state, info = step(state, *map(take, samples, rows, strict=True))
            pending.append((rows[0], info))
        for source_rows, (loss, found, status) in pending:
            losses.append(float(loss))
            _check_finite(losses[-1], f"The loss is {losses[-1]} at step {len(losses)}")
            latest[source_rows] = found
            unconverged += int(status) != Status.CONVERGED
        progress.set_postfix(loss=f"{np.mean(losses[-_STEPS_PER_CHECK:]):.4g}", refresh=False)
        progress.update(len(pending))
    for leaf in jax.tree.leaves(state.params):
        _check_finite(leaf, "The parameters are not finite after the last step")
    if unconverged:
        message = f"The weights did not converge in {unconverged} of {steps} steps, so they were approximate there."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return Trained(state, np.array(losses), latest * chances[0] / chances[0].mean())


def _checked_weights(weights: ArrayLike, count: int) -> np.ndarray:
    values = np.asarray(weights, float)
    if values.shape != (count,) or not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise ValueError(f"weights must be {count} finite numbers, none negative and not all 0.")
    return values


def _check_finite(values: Any, finding: str) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(f"{finding}: look for NaN or huge values in the data, or lower the learning rate.")


def in_batches(function: Callable[[Any], Any], sample: Any, batch_size: int = 256) -> np.ndarray:
    """A function's value at every row of a sample. All batches have one shape, so a jitted one compiles once."""
    count, sample = row_count(sample), jax.tree.map(np.asarray, sample)
    rows = np.resize(np.arange(count), (-(-count // batch_size), batch_size))
    return np.concatenate([function(take(sample, batch)) for batch in rows])[:count]
