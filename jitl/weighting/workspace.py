"""A task laid out on some devices: what every program of a search shares."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jitl.core.kernels import by_domain, distances_to_domains, gaussian
from jitl.data.centres import sample_size
from jitl.runtime.hardware import Hardware
from jitl.runtime.padding import Leaf, pad, padded_size
from jitl.runtime.policy import Work
from jitl.runtime.streaming import Stream, low_rank_numbers
from jitl.weighting.task import Task

# The most matrices of the full size that a program holds at once: distances, kernel, factor and working copies.
_MATRICES_HELD = 5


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


def spare_numbers(task: Task, hardware: Hardware) -> int:
    """How many numbers fit beside what a task needs. One that cannot fit is refused."""
    counts = len(task.source.y), len(task.target.y)
    bumps = [padded_size(min(count, task.n_centres or count)) for count in counts]
    size, work = sum(bumps), "{:,} source and {:,} target rows".format(*counts)
    if task.n_centres is None:
        remedy = "the exact path holds their count squared, so use a sample of the rows, or n_centers where it exists"
        return hardware.spare_numbers(_MATRICES_HELD * size**2, task.dtype, work, remedy)
    needed, on_host = low_rank_numbers(sum(counts), task.source.X.shape[1], size)
    needed += _MATRICES_HELD * min(counts[1], sample_size(task.n_centres)) * bumps[0] + 6 * len(task.splits) * counts[1]
    remedy = "lower n_centers, or use a sample of the rows"
    return hardware.spare_numbers(needed, task.dtype, f"{work} with up to {size:,} centres", remedy, on_host)


class Workspace:
    """On the low-rank path, the task must have its centres."""

    def __init__(self, task: Task, hardware: Hardware) -> None:
        self.task, self.hardware, self.policy, self.xp = task, hardware, hardware.policy, hardware.policy.xp
        self.n_source, self.n_target = padded_size(len(task.source.y)), padded_size(len(task.target.y))
        self.n_rows = self.n_source + self.n_target
        self.n_bumps, self._spare_numbers = padded_size(len(task.bumps()[0].y)), spare_numbers(task, hardware)
        self.source_weights = pad(task.source.weights, self.n_source)
        self.target_weights, self.folds = pad(task.target.weights, self.n_target), task.folds()
        self.labels = np.r_[pad(task.source.y, self.n_source), pad(task.target.y, self.n_target)]
        # Another thread holds as much again, and is started only where that is a small part of what is left.
        held = hardware.memory // task.dtype.itemsize - self._spare_numbers
        self.stream = Stream(hardware, task.dtype, at_once=self.capacity(2 * held))

    @property
    def bump_share(self) -> float:
        """The share of the source's rows that carry a bump."""
        return len(self.task.bumps()[0].y) / (len(self.task.source.y) * self.task.multiplicity[0])

    @cached_property
    def rows(self) -> Rows:
        """The source's centres, then all target rows. Low-rank programs read their distances to the former alone."""
        source, target, put = self.task.bumps()[0].padded(), self.task.target.padded(), self.stream.batcher.put
        columns = target.X if self.task.centres is None else target.X[:0]
        distances = distances_to_domains(*put((np.r_[source.X, target.X], source.X, columns)))
        factor = None if self.task.within_domain == 1 else np.array(self.task.within_domain)
        return put(Rows(distances, np.r_[source.y, target.y], source.weights, target.weights, factor))

    def room(self, numbers_per_item: int) -> int:
        """How many items fit in a quarter of the memory that the matrices leave."""
        return self._spare_numbers // (4 * numbers_per_item)

    def capacity(self, numbers_per_item: int) -> int:
        """`room`, for items of which the matrices' own memory can hold one."""
        return max(1, self.room(numbers_per_item))

    def width(self, work: Work, numbers_per_item: int, wanted: int | np.integer) -> int:
        """How many items to put in a batch: as many as is fastest, within the memory."""
        return self.policy.width(work, wanted, self.capacity(numbers_per_item))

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
        return self.stream.batcher.map(program, (self.rows, shared), items, groups, width, **options)
