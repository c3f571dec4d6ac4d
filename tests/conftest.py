import jax
import numpy as np
import pytest

from tests.reference import make_data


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
