"""The bytes that work may take on the host and on a device, and the refusal of work that needs more."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath

import jax
import numpy as np
import psutil

# For an accelerator whose allocator does not say.
_ASSUMED_MEMORY = 16 * 2**30
_PROCESS = Path("/proc/self")
_budget: ContextVar[int | None] = ContextVar("budget", default=None)


def _own_cgroups(process: Path) -> Iterator[tuple[Path, PurePosixPath, str]]:
    """For cgroups v1 and v2: where they are mounted, the process's group below that, and the file of a limit."""
    groups: dict[str, PurePosixPath] = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and "memory" in options.split(",")):
            controller, name = ("", "memory.max") if kind == "cgroup2" else ("memory", "memory.limit_in_bytes")
            # A container mounts only its own part of the tree.
            if controller in groups and groups[controller].is_relative_to(root):
                yield Path(mount), groups[controller].relative_to(root), name


@cache
def _cgroup_limits(process: Path) -> list[int]:
    """Those of every group around the process too: Slurm limits the job, and runs a task some levels below it."""
    limits = []
    with suppress(OSError, ValueError):
        for mount, group, name in _own_cgroups(process):
            for folder in (group, *group.parents):
                # A group without a limit has no such file, or the word "max" in it.
                with suppress(OSError, ValueError):
                    limits.append(int((mount / folder / name).read_text()))
    return limits


def host_memory() -> int:
    """The machine's memory, or the limit of the container or job that this process is in."""
    return min([int(psutil.virtual_memory().total), *_cgroup_limits(_PROCESS)])


def device_memory(device: jax.Device) -> int:
    """The bytes that arrays may take on the device."""
    if (budget := _budget.get()) is not None:
        return budget
    if device.platform == "cpu":
        return host_memory() // jax.local_device_count("cpu")
    return int((device.memory_stats() or {}).get("bytes_limit") or _ASSUMED_MEMORY)


@contextmanager
def memory_budget(size: int | None) -> Iterator[None]:
    """All work that this thread plans within the block takes each device to have this many bytes, unless None."""
    token = _budget.set(size)
    try:
        yield
    finally:
        _budget.reset(token)


def check_fits(needed: int, dtype: np.dtype, memory: int, whose: str, work: str, remedy: str) -> None:
    """Refuse work that needs more numbers than `memory` has bytes for."""
    if needed * dtype.itemsize > memory:
        raise MemoryError(
            f"{work} need {needed * dtype.itemsize / 2**30:.3g} GiB in {dtype}, and {memory / 2**30:.3g} GiB "
            f"may be used ({whose}): {remedy}."
        )
