"""Data, timing and tables for the benchmarks."""

import io
import json
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from jitl.atomic import replacing
from jitl.datasets import TransferSplit, draw_split, load_features


def make_data(n_source: int, n_target: int, n_features: int = 8, seed: int = 0, noise: float = 0.2) -> TransferSplit:
    """Correlated features and a smooth label with noise. The target is shifted, and its labels bent."""
    rng = np.random.default_rng(seed)
    mixing, directions = rng.normal(size=(n_features, n_features)), rng.normal(size=(n_features, 3))
    mixing = np.eye(n_features) + 0.3 * mixing
    mixing /= np.linalg.norm(mixing, axis=0)

    def sample(rows: int, shift: float) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(rows, n_features)) @ mixing + shift
        a, b, c = (X @ directions / n_features**0.5).T
        y = np.sin(2 * a) + 0.5 * b * c
        return X, y + shift * np.sin(2 * y) + noise * rng.normal(size=rows)

    return TransferSplit(*sample(n_source, 0), *sample(n_target, 0.3), *sample(1000, 0.3))


def tasks(n_source: int, n_target: int, folder: str | None) -> dict[str, TransferSplit]:
    """Synthetic data with some noise and with next to none and, given their folder, a real table."""
    found = {
        "synthetic": make_data(n_source, n_target, seed=11),
        "low noise": make_data(n_source, n_target, n_features=5, seed=12, noise=0.005),
    }
    if folder:
        # The target is the eighth of the rows at one end of a feature. The table has about 14,500 others.
        X, y = load_features("elevators", folder)
        own = X[:, 0] > np.quantile(X[:, 0], 7 / 8)
        found["elevators"] = draw_split((X[~own], y[~own]), (X[own], y[own]), n_source, n_target, seed=11)
    return found


def fit(model: Any, data: TransferSplit, **more: Any) -> Any:
    return model.fit(data.X_source, data.y_source, X_target=data.X_target, y_target=data.y_target, **more)


def mean_squared_error(model: Any, data: TransferSplit) -> float:
    return float(np.mean((model.predict(data.X_test) - data.y_test) ** 2))


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


class Timing(NamedTuple):
    first: float
    compiled: float
    peak_gib: float
    result: Any


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def _measure(function: Callable[..., Any], arguments: tuple, repeats: int) -> Timing:
    first, result = timed(function, *arguments)
    peak = peak_gib()
    compiled = np.median([timed(function, *arguments)[0] for _ in range(repeats)]) if repeats else np.nan
    return Timing(first, float(compiled), peak, result)


@cache
def _exported(commit: str) -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.run(["git", "archive", commit, "jitl"], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder.name, filter="data")
    return folder


def package_path(commit: str | None) -> list[str]:
    """What to put first on Python's path, for jitl as it was at a commit of this clone."""
    return [] if commit is None else [_exported(commit).name]


def new_process(commit: str | None = None) -> ProcessPoolExecutor:
    """One worker, with this jitl or a `commit`'s."""
    # A fork server is small, so its children do not inherit this process's peak memory. They import jitl themselves.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with patch.object(sys, "path", package_path(commit) + sys.path):
        (pool := ProcessPoolExecutor(1, context)).submit(peak_gib).result()
    return pool


def in_new_process(
    function: Callable[..., Any], *arguments: Any, repeats: int = 3, commit: str | None = None
) -> Timing:
    """Time a first call, compilation included, and the median of later ones: of this jitl, or of a `commit`'s."""
    with new_process(commit) as pool:
        return pool.submit(_measure, function, arguments, repeats).result()


class Journal:
    """One small file for each finished run, so that a command resumes, and several processes can share the work."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, name: str, run: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            result = json.dumps(run())
            with replacing(path) as file:
                file.write(result.encode())
        return json.loads(path.read_text())


def start() -> None:
    """Say what is measured on. A forced BLAS kernel would slow the peers, so restart without one."""
    forced = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & os.environ.keys()
    if forced:
        os.execve(sys.executable, sys.orig_argv, {k: v for k, v in os.environ.items() if k not in forced})
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "scipy", "scikit-learn"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}")


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def ratio_with_error(errors: np.ndarray, reference: np.ndarray) -> str:
    """The ratio of two means over paired trials, and its standard error."""
    ratio = errors.mean() / reference.mean()
    standard_error = np.std(errors - ratio * reference, ddof=1) / reference.mean() / np.sqrt(len(errors))
    return f"{ratio:.2f} ±{standard_error:.2f}"
