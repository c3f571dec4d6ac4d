"""Joins the processes of a cluster job, each with its share of the host's GPUs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax

_OUTPUT, _ERRORS = 1, 2


def _place_on_host(environment: Mapping[str, str]) -> tuple[int, int | None]:
    """This process's index on its host, and how many processes the host has, if the launcher says."""
    # Open MPI comes first: within a Slurm job, Slurm's variables describe its daemons.
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        return int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]), int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_LOCALID" not in environment or "SLURM_STEP_NODELIST" not in environment:
        return 0, 1
    # "2(x3),1" is two tasks on each of three hosts, and one on a fourth.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, hosts in runs for _ in range(int(hosts or 1))]
    return int(environment["SLURM_LOCALID"]), dict(enumerate(counts)).get(int(environment.get("SLURM_NODEID", -1)))


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """JAX's `local_device_ids`. An empty list keeps all that are visible; by itself, JAX would take just one."""
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    index, count = _place_on_host(environment)
    # A launcher that binds a GPU to each process shows it that one alone.
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    return [] if count == 1 or (visible and "," not in visible) else [index]


def join_job(coordinator: str | None, count: int | None, index: int | None, listen: str | None) -> None:
    """JAX asks the launcher for whatever is None. It must not have computed anything yet."""
    try:
        jax.distributed.initialize(coordinator, count, index, own_gpus(os.environ), coordinator_bind_address=listen)
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"The job could not be joined: {error} Outside a Slurm, Open MPI or TPU job, pass --coordinator, "
            "--processes and --process-id."
        ) from error


@contextmanager
def output_to_standard_error() -> Iterator[None]:
    """Gloo, which links the processes, greets on standard output from native code, and would spoil a table there."""
    kept = os.dup(_OUTPUT)
    os.dup2(_ERRORS, _OUTPUT)
    try:
        yield
    finally:
        os.dup2(kept, _OUTPUT)
        os.close(kept)
