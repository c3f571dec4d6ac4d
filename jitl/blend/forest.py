"""scikit-learn's fitted trees as plain arrays, which a model file can hold."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from sklearn.ensemble import ExtraTreesRegressor

from jitl.runtime.blocks import in_blocks
from jitl.runtime.jobs import Job


@jax.jit
def _leaves(X: Array, threshold: Array, feature: Array, children: Array, roots: Array) -> Array:
    def descend(nodes: Array) -> Array:
        return children[nodes, (jnp.take_along_axis(X, feature[nodes], axis=1) > threshold[nodes]).astype(int)]

    return lax.while_loop(lambda nodes: (children[nodes, 0] != nodes).any(), descend, jnp.tile(roots, (len(X), 1)))


class Forest(NamedTuple):
    """The nodes of all trees, end to end, padded to a power of 4. A leaf is its own child."""

    threshold: np.ndarray
    feature: np.ndarray
    children: np.ndarray  # (nodes, 2)
    roots: np.ndarray
    value: np.ndarray

    @classmethod
    def grown(cls, X: np.ndarray, y: np.ndarray, count: int, leaf_rows: int, threads: int = 1) -> Forest:
        """Extra trees, for standardised labels."""
        trees = ExtraTreesRegressor(count, min_samples_leaf=leaf_rows, random_state=0, n_jobs=threads)
        # Labels on a binary grid add up exactly, so that tied splits fall the same way in any units.
        return cls.of(trees.fit(X, (y * 2**16).round() / 2**16))

    @classmethod
    def of(cls, ensemble: Any) -> Forest:
        trees = [estimator.tree_ for estimator in ensemble.estimators_]
        counts = np.array([tree.node_count for tree in trees])
        roots, size = counts.cumsum() - counts, 4 ** int(np.ceil(np.log2(counts.sum()) / 2))

        def joined(name: str) -> np.ndarray:
            return np.pad(np.concatenate([getattr(tree, name).ravel() for tree in trees]), (0, size - counts.sum()))

        children, offsets = (
            np.c_[joined("children_left"), joined("children_right")],
            np.resize(roots.repeat(counts), size),
        )
        children = np.where(children > 0, children + offsets[:, None], np.arange(size)[:, None])
        # The trees compare float32 features with float64 thresholds. Rounding those down keeps every decision.
        threshold = joined("threshold").astype(np.float32)
        threshold = np.where(threshold > joined("threshold"), np.nextafter(threshold, np.float32(-np.inf)), threshold)
        indices = (array.astype(np.int32) for array in (joined("feature").clip(min=0), children, roots))
        return cls._make((threshold, *indices, joined("value")))

    def __call__(self, X: np.ndarray) -> Job[np.ndarray]:
        return self.value[(yield from in_blocks(_leaves, X, tuple(self[:4]))).astype(int)].mean(axis=1)
