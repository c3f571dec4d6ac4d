"""The network that a neural estimator trains, before and after the training."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from sklearn.base import BaseEstimator

from jitl.core.linear_models import LOSSES
from jitl.core.precision import precise_jit
from jitl.data.scaling import Scaling
from jitl.estimators.checks import checked_count, checked_number
from jitl.neural import Learner
from jitl.neural.steps import Apply, Loss, cosine_adamw, outputs_and_hidden
from jitl.runtime.blocks import in_blocks
from jitl.runtime.hardware import own_settings, widest_dtype
from jitl.runtime.jobs import finished

Layers = tuple[int, ...] | Callable[[int, int, Array], tuple[Apply, Any]]

_FEWEST_STEPS, _USUAL_EPOCHS, _MOST_STEPS = 600, 40, 20_000


# Steps are compiled for one apply, loss and optimiser, so equal ones must be the same objects.
@lru_cache(64)
def _blueprint(layers: Layers, n_inputs: int, n_outputs: int) -> tuple[Apply, Any]:
    apply, params = _built(layers, n_inputs, n_outputs, 0)
    return apply, jax.tree.structure(params)


@cache
def batch_loss(name: str) -> Loss:
    """One of the core's `LOSSES`, or "classes" for cross-entropy at integer labels."""
    return optax.softmax_cross_entropy_with_integer_labels if name == "classes" else jax.vmap(LOSSES[name])


def _built(layers: Layers, n_inputs: int, n_outputs: int, seed: int) -> tuple[Apply, Any]:
    if callable(layers):
        return layers(n_inputs, n_outputs, jax.random.key(seed))
    from jitl.neural.networks import perceptron  # Equinox is optional.

    return perceptron(layers, n_inputs, n_outputs, jax.random.key(seed))


@precise_jit("blueprint")
def _outputs(blueprint: tuple[Apply, Any], X: Array, *leaves: Array) -> Array:
    return outputs_and_hidden(blueprint[0], blueprint[1].unflatten(leaves), X)[0].reshape(len(X), -1)


class TrainedNetwork(NamedTuple):
    """A function from unscaled rows to (rows, n_outputs) scores."""

    scaling: Scaling
    layers: Layers
    n_outputs: int
    leaves: tuple[np.ndarray, ...]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        # In double precision, a row's scores do not depend on the size of its block.
        leaves = tuple(leaf.astype(widest_dtype()) for leaf in self.leaves)
        with own_settings(np.dtype(np.float32)):
            blueprint = _blueprint(self.layers, X.shape[1], self.n_outputs)
        return finished(in_blocks(partial(_outputs, blueprint), X, leaves, self.scaling.features))


class Network(BaseEstimator):
    """A network for tables, and its training by AdamW with a cosine schedule, in float32.

    Parameters
    ----------
    layers
        The hidden widths of a ReLU network, or your own function `(n_inputs, n_outputs, key) -> (apply, params)`.
    epochs
        Passes over the rows, rounded up by at most an eighth. None means 40, but from 600 to 20,000 steps.
    batch_size, learning_rate, weight_decay
        A `weight_decay` of None leaves it to the estimator.
    """

    def __init__(
        self,
        layers: Sequence[int] | Callable[[int, int, Array], tuple[Apply, Any]] = (128, 128),
        *,
        epochs: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        weight_decay: float | None = None,
    ) -> None:
        self.layers = layers
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay


class Training(NamedTuple):
    """A checked `Network`."""

    layers: Layers
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float | None

    @classmethod
    def of(cls, network: Any, n_rows: int) -> Training:
        if not isinstance(network, Network):
            raise TypeError(f"network must be a jitl.Network, such as jitl.Network((64, 64)); got {network!r}.")
        layers, decay = network.layers, network.weight_decay
        if not callable(layers):
            if np.ndim(layers) != 1:
                raise TypeError(f"layers must be a sequence of widths or a function, got {layers!r}.")
            layers = tuple(checked_count("Each of layers", width, 1) for width in layers)
        size = checked_count("batch_size", network.batch_size, 2)
        # The schedule is compiled in, so the steps are rounded up to a few counts.
        if network.epochs is None:
            steps = min(_FEWEST_STEPS * -(-_USUAL_EPOCHS * n_rows // (size * _FEWEST_STEPS)), _MOST_STEPS)
        else:
            steps = -(-checked_count("epochs", network.epochs, 1) * n_rows // size)
            coarse = 1 << max(0, steps.bit_length() - 4)
            steps = coarse * -(-steps // coarse)
        rate = checked_number("learning_rate", network.learning_rate, 1e-12, 1e12)
        return cls(layers, steps, size, rate, None if decay is None else checked_number("weight_decay", decay, 0, 1e6))

    def learner(self, n_inputs: int, n_outputs: int, weight_decay: float, seed: int) -> Learner:
        apply, structure = _blueprint(self.layers, n_inputs, n_outputs)
        params = structure.unflatten(jax.tree.leaves(_built(self.layers, n_inputs, n_outputs, seed)[1]))
        return Learner(apply, params, cosine_adamw(self.learning_rate, weight_decay, self.steps))

    def trained(self, params: Any, n_outputs: int, scaling: Scaling) -> TrainedNetwork:
        return TrainedNetwork(scaling, self.layers, n_outputs, tuple(map(np.array, jax.tree.leaves(params))))
