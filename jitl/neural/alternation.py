"""One-step covariate shift adaptation for networks: the weight network and the predictor train in turn."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jitl.core.precision import precise_jit
from jitl.neural.loop import Trained, in_batches, row_count, take, train
from jitl.neural.steps import (
    Apply,
    Loss,
    Optimizer,
    init,
    losses_and_hidden,
    ratio_step,
    ratios_of,
    risk_bound,
    weighted_step,
)
from jitl.progress import progress_bar

_ratios = precise_jit("apply")(ratios_of)


class Learner(NamedTuple):
    apply: Apply
    params: Any
    optimizer: Optimizer


@precise_jit("apply", "loss")
def _losses(apply: Apply, loss: Loss, params: Any, batch: tuple) -> Array:
    return losses_and_hidden(apply, loss, params, *batch)[0]


@dataclass(frozen=True)
class Bounded:
    """A weight network's `apply`, squeezed between 0 and `bound`, so that an output of 0 gives a weight of 1.

    Without a bound, g runs away on the few source rows that look most like the target, and vanishes on the rest.
    """

    apply: Apply
    bound: float = 20.0

    def __call__(self, params: Any, x: Any) -> Array:
        return self.bound * jax.nn.sigmoid(ratios_of(self.apply, params, x) - math.log(self.bound - 1))


def _split(count: int, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Training rows, and rows to judge by: the same ones if none is held out."""
    held_out, kept = np.split(rng.permutation(count), [min(count - 1, int(np.ceil(share * count)))])
    return kept, held_out if len(held_out) else kept


def alternate(
    predictor: Learner,
    weigher: Learner,
    loss: Loss,
    source: tuple[Any, Any],
    x_target: Any,
    *,
    rounds: int,
    steps: tuple[int, int],
    batch_size: int = 256,
    held_out: float = 0.2,
    seed: int = 0,
    progress: bool | None = None,
) -> Trained:
    """In each round, take steps[0] `ratio_step`s of the weigher g, then steps[1] plain steps of the predictor.

    The predictor's batches are drawn in proportion to g. Wrap g's `apply` in `Bounded` unless it has a bound.
    The first round counts every loss as 0. A network can tell any two finite samples apart, so g does not train on the
    `held_out` share of either, and the predictor keeps its weights unless new ones have a lower J there. Returns the
    predictor's state and losses, and the last weights, with a mean of 1.
    """
    if rounds < 1 or not 0 <= held_out < 1:
        raise ValueError(f"rounds must be positive and held_out from 0 to below 1, got {rounds} and {held_out}.")
    ((x, y), x_target), rng = jax.tree.map(np.asarray, (source, x_target)), np.random.default_rng(seed)
    (kept, judged), (kept_target, judged_target) = (_split(row_count(rows), held_out, rng) for rows in (x, x_target))
    f, g = (init(learner.params, learner.optimizer) for learner in (predictor, weigher))
    step_f, step_g = weighted_step(predictor.apply, loss, predictor.optimizer), ratio_step(*weigher[::2])
    losses, history = np.zeros(row_count(x), np.float32), []
    weights, at_target = np.ones_like(losses), np.ones(1)
    x_kept, target_kept, target_judged = take(x, kept), take(x_target, kept_target), take(x_target, judged_target)
    with progress_bar(rounds * sum(steps), "steps", progress) as bar:
        run = partial(train, batch_size=batch_size, seed=rng, progress=bar)
        for done in range(rounds):
            if done:
                losses = in_batches(partial(_losses, predictor.apply, loss, f.params), (x, y), batch_size)
            g = run(step_g, g, (x_kept, losses[kept]), target_kept, steps=steps[0]).state
            found, found_at_target = (
                in_batches(partial(_ratios, weigher.apply, g.params), rows, batch_size).clip(min=0)
                for rows in (x, target_judged)
            )
            before = risk_bound(weights[judged], losses[judged], at_target)
            if found.any() and risk_bound(found[judged], losses[judged], found_at_target) < before:
                weights, at_target = found, found_at_target
            f, round_losses, _ = run(step_f, f, (x, y), steps=steps[1], weights=weights)
            history.append(round_losses)
    return Trained(f, np.concatenate(history), weights.astype(float) / weights.mean())
