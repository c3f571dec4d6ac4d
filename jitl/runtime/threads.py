"""Runs several programs at once. Much of a program, and all of its compilation, uses one core."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import jax

from jitl.runtime.settings import standard_settings

_busy = threading.local()


@contextmanager
def _workers(count: int) -> Iterator[Callable[..., Future]]:
    """A way to submit jobs. After an error or Ctrl-C, those that have not begun are dropped."""
    x64, device, pool = jax.config.jax_enable_x64, jax.config.jax_default_device, ThreadPoolExecutor(count)

    def as_the_caller(function: Callable[..., Any], *arguments: Any) -> Any:
        # Each thread has its own JAX settings.
        with jax.enable_x64(x64), jax.default_device(device), standard_settings():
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
    """The results of some independent calls. The `first` runs on the caller's thread, where Ctrl-C can stop it.

    A call that has calls of its own makes them in sequence, so that no more than `at_once` hold memory.
    """
    if at_once == 1 or getattr(_busy, "calling", False):
        return [call() for call in (first, *others)]

    def alone(call: Callable[[], Any]) -> Any:
        _busy.calling = True
        try:
            return call()
        finally:
            _busy.calling = False

    with _workers(at_once - 1) as submit:
        running = [submit(alone, call) for call in others]
        results = {-1: alone(first)}
        # The caller then takes over those that no worker has begun.
        results |= {index: alone(others[index]) for index, future in enumerate(running) if future.cancel()}
        return [results[index] if index in results else running[index].result() for index in range(-1, len(others))]
