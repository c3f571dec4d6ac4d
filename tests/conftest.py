import gc

import jax
import numpy as np
import pytest

from tests.reference import make_data

# Under pytest's deep stacks, noting where each operation came from slows all tracing.
jax.config.update("jax_traceback_in_locations_limit", 0)


def pytest_collection_finish():
    """Tracing makes many short-lived objects, and each collection would visit all that was imported."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def explicit_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def data():
    return make_data()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
