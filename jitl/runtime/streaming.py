"""Sums and expansions over any number of rows, which pass through the devices in blocks.

A basis is a tree of arrays that maps rows (n, D) to its B functions' values (n, B).
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jitl.core import nystrom_features, nystrom_whitening
from jitl.core.kernels import distances_to_domains, gaussian
from jitl.core.nystrom import lower_moments, symmetric
from jitl.core.precision import precise_jit
from jitl.runtime.batching import Batcher, map_live
from jitl.runtime.hardware import Hardware
from jitl.runtime.padding import Leaf, chunks_of

# A few shapes alone, which bounds the compilations.
_SMALL_BLOCK, LARGE_BLOCK = 256, 2048
_FEW_COLUMNS, _MANY_COLUMNS = 16, 128
_BLOCKS_PER_ROUND = 8


def low_rank_numbers(n_rows: int, n_features: int, n_centres: int) -> tuple[int, int]:
    """About the most that a low-rank fit holds on a device (sums, factors, a block) and on the host (rows, vectors)."""
    return 12 * n_centres**2 + 4 * min(n_rows, LARGE_BLOCK) * n_centres, (32 + 2 * n_features) * n_rows


class GaussianBasis(NamedTuple):
    """Bumps at the centres of two domains."""

    source: Leaf
    target: Leaf
    width: Leaf

    @property
    def centres(self) -> Array:
        return jnp.vstack([self.source, self.target])

    def __call__(self, X: Array) -> Array:
        return gaussian(distances_to_domains(X, self.source, self.target), self.width)


def summed(function: Callable[[Any], Any], blocks: Any, live: Array) -> Any:
    """The sum of a function over a batch's live blocks."""

    def add(index: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, function(jax.tree.map(lambda leaf: leaf[index], blocks)))

    function = jax.jit(function)
    shapes = jax.eval_shape(function, jax.tree.map(lambda leaf: leaf[0], blocks))
    return lax.fori_loop(0, live.sum(), add, jax.tree.map(jnp.zeros_like, shapes))


def expansions(shared: tuple[Any, Array], blocks: tuple[Array, Array], live: Array) -> Array:
    basis, coefficients = shared
    return map_live(lambda X: basis(X) @ coefficients, blocks[0], live, vectorise=False)


def basis_sums(basis: Any, blocks: tuple[Array, Array], live: Array) -> Array:
    return summed(lambda block: block[1].T @ basis(block[0]), blocks, live)[None]


def feature_moments(shared: tuple[Any, Array], blocks: tuple[Array, Array, Array], live: Array) -> Array:
    basis, whitening = shared

    def moments(block: tuple[Array, Array, Array]) -> list[Array]:
        X, Y, weights = block
        features = basis(X).T if whitening is None else nystrom_features(basis(X), whitening)
        columns = jnp.vstack([features, Y.T])
        return lax.map(lambda lane: lower_moments(columns, lane), weights.T)

    return jax.vmap(symmetric)(summed(moments, blocks, live))[None]


@precise_jit("tame")
def _whitening(basis: Any, present: Leaf, tame: bool) -> Array:
    return nystrom_whitening(basis(basis.centres), present, tame)


class Stream:
    """Results are arrays of `xp`. On the host, sums are added up in float64, whatever the devices compute in."""

    def __init__(self, hardware: Hardware, dtype: np.dtype, at_once: int = 1) -> None:
        self.hardware, self.dtype, self.batcher = hardware, dtype, Batcher(hardware, dtype, at_once)
        self.policy, self.xp = hardware.policy, hardware.policy.xp
        self._width = max(1, _BLOCKS_PER_ROUND // len(hardware.devices))

    def steps_at_once(self, count: int, numbers_per_step: int) -> int:
        """How many steps of one program to vectorise, within an eighth of the memory."""
        fitting = max(1, self.hardware.memory // (8 * self.dtype.itemsize * numbers_per_step))
        return min(count, self.policy.width("steps", count, fitting))

    def whitening(self, basis: Any, present: np.ndarray, tame: bool = False) -> Leaf:
        """`nystrom_whitening` of a basis with `centres`."""
        return self.batcher.kept(_whitening(basis, present.astype(self.dtype), tame))

    def expand(self, basis: Any, X: np.ndarray, coefficients: Leaf) -> Leaf:
        """The values (L, n) of the functions with these coefficients (L, B)."""
        width, xp = _FEW_COLUMNS if len(coefficients) <= _FEW_COLUMNS else _MANY_COLUMNS, self.xp
        (items, groups), values = _blocks(X, np.zeros((len(X), 0))), []
        for lanes in chunks_of(np.arange(len(coefficients)), width):
            shared = basis, coefficients[np.resize(lanes, width)].T
            rounds = self.batcher.rounds(expansions, shared, items, groups, self._width)
            # A view would keep the padded lanes in memory.
            parts = [blocks.reshape(-1, width)[:, : len(lanes)].T.copy() for _, blocks in rounds]
            values.append(xp.hstack(parts)[:, : len(X)])
        return values[0] if len(values) == 1 else xp.vstack(values)

    def total(self, program: Callable[..., Any], shared: Any, *arrays: Leaf, **options: Hashable) -> Any:
        """The sum of a program's results on blocks of rows. The last array weighs the rows, and is 0 at padding."""
        total, (items, groups) = None, _blocks(*arrays)
        for _, parts in self.batcher.rounds(program, shared, items, groups, self._width, **options):
            part = jax.tree.map(lambda leaf: leaf.sum(axis=0, dtype=float), parts)
            total = part if total is None else jax.tree.map(self.xp.add, total, part)
        return total

    def sums(self, basis: Any, X: np.ndarray, weights: Leaf) -> Leaf:
        """Each basis function's sum (L, B) under each of the weights (L, n)."""
        return self.total(basis_sums, basis, X, weights.T)

    def moments(self, basis: Any, whitening: Any, X: np.ndarray, Y: np.ndarray, weights: Leaf) -> Leaf:
        """Σ w c cᵀ (L, B + k, B + k) for each of the weights (L, n), where c is a row's features and its Y (n, k)."""
        return self.total(feature_moments, (basis, whitening), X, Y, weights.T)


def _blocks(*arrays: np.ndarray) -> tuple[Callable[[np.ndarray], tuple], np.ndarray]:
    count = len(arrays[0])
    size = _SMALL_BLOCK if count <= _SMALL_BLOCK * _BLOCKS_PER_ROUND else LARGE_BLOCK

    def items(which: np.ndarray) -> tuple:
        rows = which[:, None] * size + np.arange(size)
        *values, weights = (array[rows.clip(max=count - 1)] for array in arrays)
        return (*values, weights * (rows < count)[:, :, None])

    return items, np.zeros(-(-count // size))
