"""First calls, compilations and memory over many small fits: `python -m benchmarks.small_jobs [--fits 1000]`."""

import argparse
import subprocess
import sys
from collections import Counter
from typing import Any

import jax
import numpy as np
import psutil

import jitl
from benchmarks import peers
from benchmarks.common import fit, make_data, print_header, print_row, start, timed

_FIRST_FIT = "import jitl; from benchmarks.common import *; fit(jitl.DITL(), make_data(200, 30))"


def first_fit() -> None:
    ours, imports = (
        min(timed(subprocess.check_call, [sys.executable, "-c", code])[0] for _ in range(2))
        for code in (_FIRST_FIT, "import jax, sklearn.kernel_ridge")
    )
    data = make_data(200, 30)
    plain = min(peers.weighted_ridge(fit(jitl.DITL(), data), data)[1] for _ in range(2))
    print_header("a new process's DITL at N = 200, s", "importing jax and scikit-learn, s", "the plain fit, s", "ratio")
    print_row(ours, imports, plain, ours / (imports + plain))


def compilations() -> None:
    counts, rng = Counter[str](), np.random.default_rng(0)

    def count(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            counts[fun_name] += 1

    jax.monitoring.register_event_duration_secs_listener(count)
    print_header("50 fits and predictions", "compilations", "the most of one program", "that program")
    for name in ("DITL", "KLIEP"):
        jax.clear_caches()
        counts.clear()
        for seed in range(50):
            data = make_data(rng.integers(500, 1001), rng.integers(20, 81), seed=seed)
            model = fit(jitl.DITL(), data) if name == "DITL" else jitl.KLIEP().fit(data[0], X_target=data.X_target)
            model.predict(data.X_test[: rng.integers(1, 30)])
        print_row(name, counts.total(), *counts.most_common(1)[0][::-1])


def memory(fits: int) -> None:
    sizes = []
    for seed in range(fits):
        data = make_data(100, 20, seed=seed)
        fit(jitl.DITL(sigma=[2, 4], ridge=0.1), data).predict(data.X_test)
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    print_header(f"MiB after {fits // 10} fits", f"after {fits // 2}", f"after {fits}")
    print_row(*(round(sizes[count - 1]) for count in (fits // 10, fits // 2, fits)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=1000)
    names = ["first", "memory", "compilations"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    start()
    parts = {"first": first_fit, "memory": lambda: memory(options.fits), "compilations": compilations}
    for name in options.only:
        parts[name]()
