"""Runs several programs at once. Much of a program, and all of its compilation, uses one core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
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


@contextmanager
def _workers(count: int) -> Iterator[Callable[..., Future]]:
    """A way to submit jobs. After an error or Ctrl-C, those that have not begun are dropped."""
    x64, device, pool = jax.config.jax_enable_x64, jax.config.jax_default_device, ThreadPoolExecutor(count)

    def as_the_caller(function: Callable[..., Any], *arguments: Any) -> Any:
        # Each thread has its own JAX settings.
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    try:
        yield lambda *job: pool.submit(as_the_caller, *job)
    finally:
        pool.shutdown(cancel_futures=True)


def overlapped(function: Callable[[Any], Any], inputs: Iterable[Any], at_once: int) -> Iterator[Any]:
    """`map` on several threads, which reads ahead no further than it must."""
    if at_once == 1:
        yield from map(function, inputs)
        return
    waiting = iter(inputs)
    with _workers(at_once) as submit:
        running = deque(submit(function, given) for given in islice(waiting, 2 * at_once - 1))
        for given in waiting:
            running.append(submit(function, given))
            yield running.popleft().result()
        yield from (future.result() for future in running)


def together(at_once: int, first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of some independent jobs. The `first` runs on the caller's thread, where Ctrl-C can stop it."""
    if at_once == 1:
        return [job() for job in (first, *others)]
    with _workers(at_once - 1) as submit:
        running = [submit(job) for job in others]
        return [first(), *(future.result() for future in running)]
