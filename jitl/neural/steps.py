"""Training steps. Each is jitted, maps a state and some batches to the next state, and never visits the host.

`apply(params, x)` gives a batch's outputs, or a pair of those and a hidden layer's. `loss(outputs, y)` gives one number
per example.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jitl.core import Solution
from jitl.core.precision import precise_jit, safe_divide
from jitl.neural.matching import match_hidden, match_losses

Apply = Callable[[Any, Any], Any]
Loss = Callable[[Any, Any], Array]
type Optimizer = optax.GradientTransformation


class TrainState(NamedTuple):
    params: Any
    optimizer_state: optax.OptState
    steps: Array


class StepInfo(NamedTuple):
    loss: Array  # what the step descended
    weights: Array  # of the source batch's rows
    status: Array  # of the solve that gave them: a `jitl.core.Status`


Step = Callable[..., tuple[TrainState, StepInfo]]


@lru_cache(64)
def cosine_adamw(learning_rate: float, weight_decay: float, steps: int, mask: Callable | None = None) -> Optimizer:
    """Steps are compiled for one optimiser, so equal ones must be the same object."""
    return optax.adamw(optax.cosine_decay_schedule(learning_rate, steps), weight_decay=weight_decay, mask=mask)


def init(params: Any, optimizer: Optimizer) -> TrainState:
    return TrainState(params, jax.jit(optimizer.init)(params), jnp.int32(0))


def outputs_and_hidden(apply: Apply, params: Any, x: Any) -> tuple[Any, Array | None]:
    result = apply(params, x)
    return result if type(result) is tuple and len(result) == 2 else (result, None)


def losses_and_hidden(apply: Apply, loss: Loss, params: Any, x: Any, y: Any) -> tuple[Array, Array | None]:
    outputs, hidden = outputs_and_hidden(apply, params, x)
    losses, count = loss(outputs, y), len(jax.tree.leaves(y)[0])
    if losses.shape not in ((count,), (count, 1)):
        raise ValueError(f"loss must give one number for each of the {count} examples, but gave shape {losses.shape}.")
    return losses.reshape(count), hidden


def _descended(state: TrainState, gradient: Any, optimizer: Optimizer) -> TrainState:
    updates, optimizer_state = optimizer.update(gradient, state.optimizer_state, state.params)
    return TrainState(optax.apply_updates(state.params, updates), optimizer_state, state.steps + 1)


@precise_jit("apply", "loss", "optimizer")
def _weighted(apply: Apply, loss: Loss, optimizer: Optimizer, state: TrainState, batch: tuple) -> tuple:
    x, y, *given = batch

    def objective(params: Any) -> tuple[Array, Array]:
        losses, _ = losses_and_hidden(apply, loss, params, x, y)
        weights = jnp.maximum(given[0].reshape(losses.shape), 0) if given else jnp.ones_like(losses)
        weights = safe_divide(weights, weights.mean())
        return (weights * losses).mean(), weights

    (value, weights), gradient = jax.value_and_grad(objective, has_aux=True)(state.params)
    return _descended(state, gradient, optimizer), StepInfo(value, weights, jnp.int32(0))


def weighted_step(apply: Apply, loss: Loss, optimizer: Optimizer) -> Step:
    """`step(state, (x, y, weights))` descends the weighted mean loss, and `step(state, (x, y))` the plain one.

    Negative weights count as 0, and the rest are scaled to mean 1 in each batch. With none left, the gradient is 0.
    """
    return partial(_weighted, apply, loss, optimizer)


@precise_jit("apply", "loss", "optimizer", "matching")
def _dynamic(
    apply: Apply,
    loss: Loss,
    optimizer: Optimizer,
    matching: str | Callable[[Array, Array], Solution],
    warm_up: int,
    options: dict[str, float],
    state: TrainState,
    source: tuple,
    target: tuple,
) -> tuple:
    # One pass over the source serves both the weights and the gradient.
    losses, pull_back, hidden = jax.vjp(
        lambda params: losses_and_hidden(apply, loss, params, *source), state.params, has_aux=True
    )
    target_losses, target_hidden = losses_and_hidden(apply, loss, state.params, *target)
    if matching != "hidden":
        solved = (matching if callable(matching) else match_losses)(losses, target_losses, **options)
    elif hidden is None or target_hidden is None:
        raise ValueError("matching='hidden' needs an apply that returns a pair: the outputs, and a hidden layer's.")
    else:
        solved = match_hidden((hidden, source[1]), (target_hidden, target[1]), **options)
    weights = lax.stop_gradient(jnp.where(state.steps < warm_up, 1, solved.solution)).astype(losses.dtype)
    (gradient,) = pull_back(weights / len(losses))
    info = StepInfo((weights * losses).mean() + 0 * target_losses.sum(), weights, solved.status)
    return _descended(state, gradient, optimizer), info


def diw_step(
    apply: Apply,
    loss: Loss,
    optimizer: Optimizer,
    matching: str | Callable[[Array, Array], Solution] = "loss",
    warm_up: int = 0,
    **options: float,
) -> Step:
    """Dynamic importance weighting: `step(state, (x, y), (x_target, y_target))`.

    It weighs the source batch to match the target's, and descends the weighted mean loss with those weights held fixed.
    `matching` is "loss" (`match_losses`), "hidden" (`match_hidden`) or your own function like `match_losses`; `options`
    go to it. The first `warm_up` steps use equal weights.
    """
    if not (callable(matching) or matching in ("loss", "hidden")):
        raise ValueError(f"matching must be 'loss', 'hidden' or a function, got {matching!r}.")
    return partial(_dynamic, apply, loss, optimizer, matching, warm_up, options)


def ratios_of(apply: Apply, params: Any, x: Any) -> Array:
    outputs, _ = outputs_and_hidden(apply, params, x)
    return outputs.reshape(len(outputs))


def risk_bound(at_source: Any, losses: Any, at_target: Any, alpha: float = 0.0) -> Any:
    """The one-step method's J, from g's values. The arrays may be JAX's or NumPy's."""
    squares = (1 - alpha) * (at_source**2).mean() + alpha * (at_target**2).mean()
    return (at_source.clip(min=0) * losses).mean() ** 2 + squares - 2 * at_target.mean()


@precise_jit("apply", "optimizer")
def _ratio(apply: Apply, optimizer: Optimizer, alpha: float, state: TrainState, source: tuple, x_target: Any) -> tuple:
    def objective(params: Any) -> tuple[Array, Array]:
        at_source = ratios_of(apply, params, source[0])
        return risk_bound(at_source, source[1], ratios_of(apply, params, x_target), alpha), at_source

    (value, weights), gradient = jax.value_and_grad(objective, has_aux=True)(state.params)
    return _descended(state, gradient, optimizer), StepInfo(value, weights, jnp.int32(0))


def ratio_step(apply: Apply, optimizer: Optimizer, alpha: float = 0.0) -> Step:
    """`step(state, (x, losses), x_target)` trains a weight network g, which has one output per example.

    It descends J = (mean_source g losses)² + mean_source g² - 2 mean_target g. With losses of 0, g estimates the
    density ratio, or for a positive `alpha` RuLSIF's relative one.
    """
    return partial(_ratio, apply, optimizer, alpha)
