"""What the devices at hand can do: precision and memory."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache

import jax
import numpy as np
import scipy.linalg  # noqa: F401  (JAX calls SciPy's LAPACK, which must be loaded before its threads can be limited)
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from threadpoolctl import ThreadpoolController

from jitl.runtime.memory import check_fits, device_memory, host_memory
from jitl.runtime.policy import Policy
from jitl.runtime.programs import make_room_for_programs
from jitl.runtime.settings import standard_settings


def default_device() -> jax.Device:
    """The device that JAX would use, which `jax.default_device` can change."""
    chosen = jax.config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def has_float64(device: jax.Device) -> bool:
    return device.platform in ("cpu", "gpu")


def widest_dtype() -> np.dtype:
    return np.dtype(np.float64 if has_float64(default_device()) else np.float32)


def is_cpu(device: jax.Device) -> bool:
    return bool(device.platform == "cpu")


def policy_for(devices: Sequence[jax.Device]) -> Policy:
    return Policy(is_cpu(devices[0]), len(devices), len({device.process_index for device in devices}) == 1)


@dataclass(frozen=True)
class Hardware:
    """Some devices, and the bytes that may be used on each."""

    devices: tuple[jax.Device, ...]
    memory: int
    host_memory: int = field(default_factory=host_memory)

    @classmethod
    def one_device(cls) -> Hardware:
        return cls((default_device(),), device_memory(default_device()))

    @classmethod
    def for_fit(cls, streams: bool) -> Hardware:
        """Streamed rows are shared among this process's devices, unless `jax.default_device` names one."""
        if not streams or isinstance(jax.config.jax_default_device, jax.Device):
            return cls.one_device()
        return cls(tuple(jax.local_devices(backend=default_device().platform)), device_memory(default_device()))

    @classmethod
    def all_devices(cls) -> Hardware:
        """Every device of every process. All processes must call this, and get the same answer."""
        sizes = [device_memory(default_device()), host_memory()]
        if jax.process_count() > 1:
            coarse = np.array([min(size >> 16, 2**31 - 1) for size in sizes], np.int32)
            sizes = [int(size) << 16 for size in multihost_utils.process_allgather(coarse).min(axis=0)]
        return cls(tuple(jax.devices(default_device().platform)), *sizes)

    def spare_numbers(self, needed: int, dtype: np.dtype, work: str, remedy: str, on_host: int = 0) -> int:
        """How many more numbers fit beside those `needed`. Work that cannot fit is refused before it allocates.

        `on_host` counts further numbers, which never leave the host.
        """
        needed += on_host if self.policy.is_cpu else 0
        check_fits(needed, dtype, self.memory, "the device's memory, or max_memory", work, remedy)
        check_fits(on_host, np.dtype(np.float64), self.host_memory, "the host's memory", work, remedy)
        return self.memory // dtype.itemsize - needed

    @property
    def policy(self) -> Policy:
        return policy_for(self.devices)


_lock = threading.Lock()
_limiters: list = []


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _release_blas() -> None:
    """threadpoolctl obeys one thread alone, until that thread leaves a `with` block of its own."""
    with _blas().limit(limits=None):
        pass


@contextmanager
def own_settings(dtype: np.dtype) -> Iterator[None]:
    """Compute in `dtype`, under `standard_settings` and outside any mesh that the caller has set."""
    in_mesh = not jax.sharding.get_abstract_mesh().empty
    with (
        jax.enable_x64(dtype == np.float64),
        standard_settings(),
        jax.set_mesh(Mesh(np.empty((), object), ())) if in_mesh else nullcontext(),
    ):
        yield


@contextmanager
def computing_in(dtype: np.dtype) -> Iterator[None]:
    """`own_settings`, with BLAS on one thread: its idle threads spin, and halve the rate of XLA's."""
    make_room_for_programs()
    with _lock:
        _limiters.append(_blas().limit(limits=1))
        _release_blas()
    try:
        with own_settings(dtype):
            yield
    finally:
        # Last in, first out, so that overlapping fits in several threads end by restoring the user's own limit.
        with _lock:
            _limiters.pop().restore_original_limits()
            _release_blas()
