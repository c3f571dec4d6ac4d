"""How work is laid out on each kind of device. No other code asks which kind that is."""

from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Literal

import jax.numpy as jnp
import joblib
import numpy as np

#: As a count of factorisations: one program serves every fit, so its compilation is always repaid.
MANY = 2**31
Work = Literal["factorisations", "lanes", "preconditioned", "problems", "settings", "steps"]
# How many items of each kind of work a batch holds: on CPU, and at most on an accelerator.
_WIDTHS: dict[Work, tuple[int, int]] = {
    "factorisations": (16, 2048),
    # Enough for the product with K to run at full rate, and few enough for the rest to stay in cache.
    "lanes": (40, 2048),
    "preconditioned": (32, 2048),
    "problems": (32, 2048),
    "settings": (8, 64),
    # Within one program. On CPU, vectorised steps all wait for the slowest, and a sequence is faster.
    "steps": (1, 2048),
}
# Each holds its own working matrices.
_MOST_THREADS = 4
_cores = cache(joblib.cpu_count)


@dataclass(frozen=True)
class Policy:
    """A CPU runs a batch's items in sequence, and several batches on threads. Its memory is the host's.

    An accelerator vectorises a batch, takes batches from a queue, and keeps their results until a job asks for them.
    """

    is_cpu: bool
    n_devices: int = 1
    in_one_process: bool = True

    @property
    def vectorises(self) -> bool:
        return not self.is_cpu

    @property
    def keeps_results(self) -> bool:
        """Several processes must exchange each round's results anyway."""
        return not self.is_cpu and self.in_one_process

    @property
    def xp(self) -> ModuleType:
        """The array library of the steps between programs. NumPy's need no compiling."""
        return jnp if self.keeps_results else np

    @property
    def threads(self) -> int:
        """Much of a program on CPU, and all of its compilation, uses one core."""
        return min(_MOST_THREADS, _cores()) if self.is_cpu and self.n_devices == 1 else 1

    def loops_at_once(self, rows: int) -> int:
        """Beside another program, XLA's CPU back end holds each step's scratch memory until a loop ends.

        With many rows that comes to gigabytes, and one program's products keep the cores busy anyway.
        """
        return self.threads if rows < 3072 else 1

    def width(self, work: Work, wanted: int | np.integer, fitting: int) -> int:
        """How many of the `wanted` items to put in a batch, where memory allows `fitting` of them at once."""
        on_cpu, most = _WIDTHS[work]
        if not self.is_cpu:
            return min(most, 1 << (int(wanted) - 1).bit_length(), 1 << fitting.bit_length() - 1)
        # In sequence, a batch of these needs the memory of one.
        return on_cpu if work in ("factorisations", "settings") else min(on_cpu, fitting)

    def panels(self, rows: int, factorisations: int) -> int:
        """On CPU, panels repay their compilation for middling matrices. One or two of those repay only a few."""
        if not self.is_cpu or (rows < 1280 and factorisations < MANY):
            return 1
        return (min(16, rows // 128) if rows >= 1024 else 1) if factorisations > 2 or rows >= 3000 else 4

    def chunk_size(self, settings_on_cpu: int) -> int:
        """How many settings to score between two saves of a checkpoint."""
        return settings_on_cpu * self.n_devices * (1 if self.is_cpu else 16)

    def chunks_at_once(self, fitting: int) -> int:
        return max(1, fitting) if self.keeps_results else 1

    def block_rows(self, rows: int, centres: int) -> int:
        """Rows to predict go through in blocks of three sizes alone, which bounds both memory and compilations."""
        # On CPU, a large block beside many centres would fall out of the cache, and take twice as long.
        large = rows > 2048 and not (self.is_cpu and centres > 512)
        return 1024 if large else 256 if rows > 32 else 16
