"""Keeps the core accurate in float32 and on accelerators."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array


def precise_jit[**P, R](*static: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`jax.jit` with the named arguments static and matrix products at full precision.

    By default GPUs and TPUs round float32 products to 10 or 7 bits, which makes kernel matrices indefinite.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def precise(*args: P.args, **kwargs: P.kwargs) -> R:
            arrays = [leaf for leaf in jax.tree.leaves((args, kwargs)) if isinstance(leaf, Array)]
            floats = {array.dtype.itemsize for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)}
            # Float64 is never rounded, and the request sends some CPU products down a much slower path.
            with nullcontext() if floats == {8} else jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return cast(Callable[P, R], jax.jit(precise, static_argnames=static))

    return decorate


def promoted[T](tree: T) -> T:
    """The same arrays in one floating dtype, which loops need."""
    dtype = jnp.result_type(float, *jax.tree.leaves(tree))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def epsilon(array: Array) -> float:
    """The machine epsilon of the array's dtype."""
    return float(jnp.finfo(array.dtype).eps)


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0. NaN stays NaN."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def safe_sqrt(x: Array) -> Array:
    """The square root, with a gradient of 0 instead of infinity at 0."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))
