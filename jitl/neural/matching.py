"""The weights of one batch: kernel mean matching on what the network makes of its rows. They average 1."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jitl.core import Solution, kmm, low_rank_kmm, nystrom_features, nystrom_whitening, squared_distances
from jitl.core.kernels import gaussian
from jitl.core.precision import epsilon, precise_jit, safe_divide

# A Gaussian kernel on one bounded number has about this rank.
_CENTRES = 11
# In standard deviations of the pooled losses. The rare ones beyond it count as equal.
_FARTHEST = 5
_LABEL_WIDTH = 0.5


def _floats(values: Array) -> Array:
    """One row per example, in at least single precision."""
    return values.reshape(len(values), -1).astype(jnp.promote_types(values.dtype, jnp.float32))


def _standardised(rows: Array) -> Array:
    """Centred, with a total variance of 1. What varies only by rounding becomes 0."""
    centred = rows - rows.mean(axis=0, keepdims=True)
    spread = jnp.sqrt((centred**2).sum(axis=1).mean())
    return safe_divide(centred, jnp.where(spread < 16 * epsilon(rows) * jnp.abs(rows).max(), 0, spread))


@precise_jit()
def match_losses(
    source: Array, target: Array, width: ArrayLike = 4.0, ridge: ArrayLike = 1e-4, bound: ArrayLike = 50.0
) -> Solution:
    """Weights (n,) under which the source's losses (n,) are distributed like the target's (m,).

    The Gaussian kernel's `width` is in standard deviations of the pooled losses. `ridge` pulls the weights towards 1.
    """
    chex.assert_rank([source, target], 1)
    values = _standardised(_floats(jnp.concatenate([source, target]))).clip(-_FARTHEST, _FARTHEST)
    centres = jnp.linspace(values.min(), values.max(), _CENTRES, dtype=values.dtype)
    whitening = nystrom_whitening(gaussian((centres[:, None] - centres[None]) ** 2, width), jnp.ones_like(centres))
    features = nystrom_features(gaussian((values - centres[None]) ** 2, width), whitening).T
    return low_rank_kmm(features[: len(source)], features[len(source) :].mean(axis=0), ridge, bound)


@precise_jit()
def match_hidden(
    source: tuple[Array, Array],
    target: tuple[Array, Array],
    width: ArrayLike = 0.5,
    ridge: ArrayLike = 3e-4,
    bound: ArrayLike = 50.0,
) -> Solution:
    """Weights (n,) that match pairs of a hidden layer's outputs and the labels.

    Integer labels are classes: each is matched apart, and gets the share that it has in the target. Rows of a class
    that the target's batch lacks keep equal weights. Other labels enter through a Gaussian kernel of their own.
    """
    (hidden, y), n = (jnp.concatenate(pair) for pair in zip(source, target, strict=True)), len(source[1])
    hidden = _floats(hidden)
    hidden = _standardised(safe_divide(hidden, jnp.linalg.norm(hidden, axis=1, keepdims=True)))
    K = gaussian(squared_distances(hidden[:n], hidden), width)
    if jnp.issubdtype(y.dtype, jnp.floating):
        labels = _standardised(_floats(y)).astype(K.dtype)
        K *= gaussian(squared_distances(labels[:n], labels), _LABEL_WIDTH)
        means = K[:, n:].mean(axis=1)
    else:
        same = (y.reshape(len(y), -1)[:n, None] == y.reshape(1, len(y), -1)).all(axis=2)
        K *= same
        means = jnp.where(same[:, n:].any(axis=1), K[:, n:].mean(axis=1), K[:, :n].mean(axis=1))
    solved = kmm(K[:, :n], means, n * ridge, bound, 1 - n**-0.5)
    return solved._replace(solution=solved.solution / solved.solution.mean())
