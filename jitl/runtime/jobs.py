"""Work that waits for the device as seldom as it can.

A job is a generator. It dispatches programs, and where it needs their results it yields the arrays and gets them back
on the host. Jobs that run side by side share each wait, so an accelerator always has the work of all of them queued.
"""

from collections.abc import Generator, Iterable
from functools import partial
from typing import Any

import jax

from jitl.runtime.threads import together

type Job[T] = Generator[Any, Any, T]


def fetch(arrays: Any) -> Any:
    """Wait for the device, and give NumPy's arrays for JAX's. The estimators read results through this alone."""
    on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays))
    return jax.device_get(arrays) if on_device else arrays


def fetching[T](arrays: T) -> Job[T]:
    return (yield arrays)


def finished[T](job: Job[T]) -> T:
    """Run a job to its end."""
    arrays = None
    while True:
        try:
            arrays = fetch(job.send(arrays))
        except StopIteration as end:
            return end.value


def side_by_side(jobs: Iterable[Job[Any]], threads: int = 1) -> Job[list[Any]]:
    """The results of independent jobs: in step with each other or, given several `threads`, each at its own pace."""
    running = dict(enumerate(jobs))
    if threads > 1 and len(running) > 1:
        return together(threads, *(partial(finished, job) for job in running.values()))
    results, arrays = [None] * len(running), dict.fromkeys(running)
    while True:
        for index in list(arrays):
            try:
                arrays[index] = running[index].send(arrays[index])
            except StopIteration as end:
                results[index] = end.value
                del arrays[index]
        if not arrays:
            return results
        arrays = yield arrays
