"""Runs several programs at once. Much of a program, and all of its compilation, uses one core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any

import jax
import joblib

# Each holds its own working matrices.
_MOST_THREADS = 4
_cores = cache(joblib.cpu_count)


def useful_threads(devices: Sequence[jax.Device]) -> int:
    """An accelerator, or several devices, are busy enough with one program each."""
    return min(_MOST_THREADS, _cores()) if len(devices) == 1 and devices[0].platform == "cpu" else 1


def overlapped(function: Callable[[Any], Any], inputs: Iterable[Any], at_once: int) -> Iterator[Any]:
    """`map` on several threads, which reads ahead no further than it must."""
    if at_once == 1:
        yield from map(function, inputs)
        return
    x64, device, waiting = jax.config.jax_enable_x64, jax.config.jax_default_device, iter(inputs)

    def as_the_caller(given: Any) -> Any:
        # Each thread has its own JAX settings.
        with jax.enable_x64(x64), jax.default_device(device):
            return function(given)

    with ThreadPoolExecutor(at_once) as pool:
        running = deque(pool.submit(as_the_caller, given) for given in islice(waiting, 2 * at_once - 1))
        for given in waiting:
            running.append(pool.submit(as_the_caller, given))
            yield running.popleft().result()
        yield from (future.result() for future in running)


def together(at_once: int, *jobs: Callable[[], Any]) -> list[Any]:
    """The results of some independent jobs."""
    return list(overlapped(lambda job: job(), jobs, max(1, min(at_once, len(jobs)))))
