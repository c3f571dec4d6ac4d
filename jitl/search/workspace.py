"""A task laid out on some devices: what every program of a search shares."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jitl.core.kernels import by_domain, distances_to_domains, gaussian
from jitl.search.batching import Batcher
from jitl.search.hardware import Hardware
from jitl.search.task import Leaf, Task, padded_size

# The most matrices of the full size that a program holds at once: distances, kernel, factor and working copies.
_MATRICES_HELD = 5
# Beyond this many items, a batch gains nothing on an accelerator.
_WIDEST_BATCH = 2048


class Rows(NamedTuple):
    """The padded rows on a device, source first. Padding has weight 0."""

    distances: Leaf
    y: Leaf
    source_weights: Leaf
    target_weights: Leaf
    within_domain: Leaf  # None for 1

    def kernel(self, sigma: Array) -> Array:
        K = gaussian(self.distances, sigma)
        return K if self.within_domain is None else by_domain(K, len(self.source_weights), self.within_domain, 1.0)


class Workspace:
    def __init__(self, task: Task, hardware: Hardware) -> None:
        self.task, self.hardware = task, hardware
        self.n_source, self.n_target = padded_size(len(task.source.y)), padded_size(len(task.target.y))
        self.n_rows = self.n_source + self.n_target
        rows = f"{len(task.source.y):,} source and {len(task.target.y):,} target rows"
        remedy = "memory grows with the square of the row count, so use a sample of the rows"
        self._spare_numbers = hardware.spare_numbers(_MATRICES_HELD * self.n_rows**2, task.dtype, rows, remedy)
        self._batcher = Batcher(hardware, task.dtype)
        self.stacked, self.folds = task.stacked(), task.folds()

    @property
    def source_weights(self) -> np.ndarray:
        return self.stacked.weights[: self.n_source]

    @property
    def target_weights(self) -> np.ndarray:
        return self.stacked.weights[self.n_source :]

    @cached_property
    def rows(self) -> Rows:
        X, y, _ = self.stacked
        distances = distances_to_domains(*self._batcher.put((X, X[: self.n_source], X[self.n_source :])))
        factor = None if self.task.within_domain == 1 else np.array(self.task.within_domain)
        return self._batcher.put(Rows(distances, y, self.source_weights, self.target_weights, factor))

    def capacity(self, numbers_per_item: int) -> int:
        """How many items fit in a quarter of the memory that the matrices leave."""
        return max(1, self._spare_numbers // (4 * numbers_per_item))

    def width(self, numbers_per_item: int, on_cpu: int, wanted: int | np.integer) -> int:
        """How many items to put in a batch: as many as is fastest, within the memory."""
        best = on_cpu if self.hardware.is_cpu else min(_WIDEST_BATCH, 1 << (int(wanted) - 1).bit_length())
        return min(best, self.capacity(numbers_per_item))

    def map(
        self,
        program: Callable[..., Any],
        shared: Any,
        items: Callable[[np.ndarray], Any],
        groups: np.ndarray,
        width: int,
        **options: Hashable,
    ) -> Any:
        """`Batcher.map`, for a program whose shared argument is (rows, shared)."""
        return self._batcher.map(program, (self.rows, shared), items, groups, width, **options)
