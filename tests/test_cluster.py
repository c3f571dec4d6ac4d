"""`jitl sweep --distributed`."""

import io
import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jitl.cli import main
from jitl.runtime.cluster import own_gpus

# The command, followed by what JAX made of the job.
COMMAND = """
import sys, jax
from jitl.cli import main
main(sys.argv[1:])
print("devices:", jax.device_count(), "GPUs:", jax.config.values["jax_cuda_visible_devices"], file=sys.stderr)
"""
SWEEP = "sweep source.csv target.csv --label y --method WeightedKernelRidge --grid sigma=1,2,4 --grid ridge=0.1"


def slurm(tasks_per_node, node=0, local=0):
    names = {"STEP_NODELIST": "127.0.0.1", "STEP_TASKS_PER_NODE": tasks_per_node, "NODEID": node, "LOCALID": local}
    return {f"SLURM_{name}": str(value) for name, value in names.items()}


def open_mpi(count, local=0):
    return {"OMPI_COMM_WORLD_LOCAL_SIZE": str(count), "OMPI_COMM_WORLD_LOCAL_RANK": str(local)}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, []),
        (slurm("1(x4)", node=3) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, []),
        (slurm("4(x2)", node=1, local=2) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [2]),
        (slurm("4(x2)", node=1, local=2) | {"CUDA_VISIBLE_DEVICES": "2"}, []),
        (slurm("2(x3),1", node=2), [0]),
        (slurm("2(x3),1", node=3), []),
        (slurm("", local=1), [1]),
        (open_mpi(1), []),
        (slurm("1(x2)") | open_mpi(4, local=3), [3]),
        (slurm("1") | {"JAX_LOCAL_DEVICE_IDS": "1,2"}, None),
    ],
)
def test_a_process_takes_all_gpus_unless_it_shares_them(environment, expected):
    assert own_gpus(environment) == expected


@pytest.mark.slow
def test_the_command_in_two_processes(tmp_path, monkeypatch, capsys, data):
    monkeypatch.chdir(tmp_path)
    for name, X, y in (("source", *data[:2]), ("target", *data[2:4])):
        pd.DataFrame(np.c_[X, y], columns=[*"abcy"]).to_csv(f"{name}.csv", index=False)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def start(options, job):
        line = f"{SWEEP} --distributed --coordinator {address} --listen {address} {options}"
        environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", **job}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", COMMAND, *line.split()], env=environment, **pipes)

    # One learns its place from the options, and the other from Slurm, as the only task on its host.
    job = slurm("1(x2)", node=1) | {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "2", "SLURM_PROCID": "1"}
    workers = [start("--processes 2 --process-id 0", {}), start("", job)]
    try:
        main(SWEEP.split())
        (table, first), (nothing, second) = (worker.communicate(timeout=240) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], first + second
    assert "devices: 2 GPUs: all" in first and "devices: 2 GPUs: all" in second
    assert nothing == ""
    found, expected = (pd.read_csv(io.StringIO(text)) for text in (table, capsys.readouterr().out))
    assert list(found) == list(expected)
    assert_allclose(found["mean_test_score"], expected["mean_test_score"], rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--processes 2", "--processes needs --distributed"),
        ("--distributed --processes 2 --process-id 2", "--process-id must be from 0"),
        ("--distributed --listen 127.0.0.1", "expected HOST:PORT"),
    ],
)
def test_bad_options_are_named(capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main(f"{SWEEP} {options}".split())
    assert message in capsys.readouterr().err
