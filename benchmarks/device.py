"""Tests and benchmarks on whatever accelerator is present: `python -m benchmarks.device`."""

import argparse
import os
import subprocess
import sys
from importlib.util import find_spec

import jax
import numpy as np

from benchmarks import plain
from benchmarks.common import fit, in_new_process, make_data, print_header, print_row, start, timed
from benchmarks.sweep import EIGHT_STRENGTHS, ONE_STRENGTH, grid_of, our_sweep
from jitl import WeightedKernelRidge
from jitl.datasets import TransferSplit
from jitl.runtime.hardware import widest_dtype

KERNELS: plain.Grid = {name: list(grid_of((5, 7, 1, 1, 1))[name]) for name in ("sigma", "ridge")}


def describe() -> tuple[str, str, int, str]:
    return jax.default_backend(), jax.devices()[0].device_kind, jax.device_count(), widest_dtype().name


def product_rate(rows: int, dtype: str) -> float:
    """Operations per second of a square matrix product, at the precision that jitl asks for."""
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
        matrix = jax.random.normal(jax.random.key(0), (rows, rows), dtype)
        return 2 * rows**3 / min(timed(lambda: (matrix @ matrix).block_until_ready())[0] for _ in range(4))


def our_ridge(data: TransferSplit, dtype: str) -> None:
    fit(WeightedKernelRidge(**KERNELS, source_strength=1, standardize=False, dtype=dtype), data)


def himalaya_ridge(data: TransferSplit, dtype: str, backend: str) -> None:
    from himalaya.backend import set_backend

    set_backend(backend)
    plain.himalaya_search(
        TransferSplit(*(array.astype(dtype) for array in data)), np.ones(len(data.y_source), dtype), KERNELS
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, metavar=("N", "M"), help="default: 4000 200, or 1000 50 on CPU")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    start()
    # Everything runs in child processes: a process that has touched an accelerator keeps its memory.
    platform, kind, count, widest = in_new_process(describe, repeats=0).result
    files = [
        "test_devices.py",
        *(["test_accelerators.py", "test_right_answers.py", "test_defaults.py"] if widest == "float64" else []),
    ]
    tests = [sys.executable, "-m", "pytest", "-q", *(os.path.join("tests", name) for name in files)]
    failed = not options.skip_tests and subprocess.run(tests, check=False).returncode != 0
    data = make_data(*(options.rows or ((1000, 50) if platform == "cpu" else (4000, 200))))
    outcome = "skipped" if options.skip_tests else "FAILED" if failed else "passed"
    print(f"\n{count} x {kind}; N, M = {len(data.y_source)}, {len(data.y_target)}; tests {outcome}\n")
    print_header("work", "dtype", "first call, s", "compiled, s", "settings per s", "ratio")
    backends = {"cpu": ["numpy"], "gpu": [name for name in ("cupy", "torch_cuda") if find_spec(name.split("_")[0])]}
    rates = {}
    for dtype in dict.fromkeys([widest, "float32"]):
        rates[dtype] = in_new_process(product_rate, len(data.y_source), dtype, repeats=0).result
        # What one factorisation for each fold of a setting would cost, if it ran as fast as a product.
        plain_seconds = 5 * (len(data.y_source) + len(data.y_target)) ** 3 / 3 / (rates[dtype] * count)
        for shape in (ONE_STRENGTH, EIGHT_STRENGTHS):
            sweep, size = in_new_process(our_sweep, data, shape, dtype, repeats=1), np.prod(shape)
            lead = f"{plain_seconds * size / sweep.compiled:.2f}x Cholesky at the product rate"
            print_row(f"DITL sweep of {size:,}", dtype, sweep.first, sweep.compiled, size / sweep.compiled, lead)
        ridge = in_new_process(our_ridge, data, dtype)
        peers = [
            in_new_process(himalaya_ridge, data, dtype, name, repeats=1) for name in backends.get(platform, [])[:1]
        ]
        lead = "".join(f"{peer.compiled / ridge.compiled:.1f}x himalaya" for peer in peers)
        print_row("weighted ridge, 35", dtype, ridge.first, ridge.compiled, 35 / ridge.compiled, lead)
    print("\nProducts, GFLOP/s:", ", ".join(f"{rate / 1e9:,.0f} in {dtype}" for dtype, rate in rates.items()))
    sys.exit(failed)


if __name__ == "__main__":
    main()
