"""The JAX settings that estimators compute under, whatever the caller has chosen for their own code."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def standard_settings() -> Iterator[None]:
    """JAX's defaults, on this thread alone."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision(None),
        jax.default_prng_impl("threefry2x32"),
        # NaN and infinity mark padding and failed settings.
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield
