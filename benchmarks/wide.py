"""Everything public, beside its fastest peer: `python -m benchmarks.wide [--rows 200 2000 20000] [--only NAME ...]`.

It needs adapt: see `benchmarks.ratios`. Finished rows are kept in --out, so delete that folder to measure again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import psutil
from scipy.linalg import solve
from threadpoolctl import threadpool_limits

import jitl
from benchmarks import peers, plain
from benchmarks.common import (
    Journal,
    in_new_process,
    make_data,
    new_process,
    peak_gib,
    print_header,
    print_row,
    start,
    timed,
)
from jitl import core
from jitl.datasets import TransferSplit

_LABELLED = {
    "TransferRegressor": peers.transfer_regressor,
    "WeightedKernelRidge": peers.ridge,
    "DITL": peers.weighted_ridge,
    "KLITL": peers.weighted_ridge,
    "sweep": peers.weighted_ridge,
    "FeatureAugmentedRidge": peers.ridge,
    "AdaptiveTransferGP": peers.adaptive_gp,
    "TwoStageTrAdaBoost": peers.tradaboost,
    "DIWRegressor": peers.diw,
    "DIWClassifier": peers.diw,
    "MechanismTransfer": lambda *_: ("none", np.nan),
}
_UNLABELLED = {
    **dict.fromkeys(("KLIEP", "ULSIF", "RuLSIF"), peers.by_adapt),
    "KMM": peers.kmm,
    "LSIF": peers.lsif,
    "ClassifierRatio": peers.classifier_ratio,
    "ImportanceWeighted": peers.importance_weighted,
    "OneStepRegressor": peers.one_step,
    "OneStepClassifier": peers.one_step,
}
# These hold the whole kernel matrix, which at 20,000 rows is 15 GiB and a minute a factorisation.
_EXACT_ONLY, _MOST_EXACT = (
    ("FeatureAugmentedRidge", "AdaptiveTransferGP", "TwoStageTrAdaBoost", "core.ridge_dual"),
    5000,
)
_QUICK_SECONDS, _NEW_ROWS = 25, 5000
_SCRIPT = "import pandas, sklearn.ensemble; pandas.read_csv('source.csv')"
_worker = cache(new_process)


def data_of(name: str, rows: int) -> TransferSplit:
    data = make_data(rows, rows // 2 if name in _UNLABELLED else int(9 * rows**0.25), n_features=11, seed=7)
    if name.endswith("Classifier"):
        return data._replace(
            y_source=np.digitize(data.y_source, [-0.4, 0.4]), y_target=np.digitize(data.y_target, [-0.4, 0.4])
        )
    return data


def _fitted(name: str, data: TransferSplit) -> Any:
    X, y, X_target, y_target = data[:4]
    if name == "sweep":
        grids = jitl.DITL(sigma=[2.5, 5], ridge=[0.03, 0.3], eta=[2, 3, 5], gamma=[0.1, 10])
        return jitl.sweep(grids, X, y, X_target=X_target, y_target=y_target).best_estimator
    if name == "MechanismTransfer":
        domain = np.r_[np.digitize(X[:, 0], [-0.5, 0, 0.5]), np.full(len(y_target), -1)]
        return jitl.MechanismTransfer().fit(np.r_[X, X_target], np.r_[y, y_target], sample_domain=domain)
    return getattr(jitl, name)().fit(X, y, X_target=X_target, **({"y_target": y_target} if name in _LABELLED else {}))


def _twice(work: Callable[[], Any]) -> tuple[list[float], Any]:
    """The first call's seconds, a later one's unless it would take long, and the peak memory."""
    (first, result), peak = timed(work), peak_gib()
    again = [timed(work)[0]] if first < _QUICK_SECONDS else [np.nan]
    return [first, min(again + [timed(work)[0] for _ in range(4 * (again[0] < 0.3))]), peak], result


def _fit_and_predict(name: str, rows: int) -> tuple[list[float], list[float] | None, Any]:
    data = data_of(name, rows)
    fit, model = _twice(partial(_fitted, name, data))
    predicts = hasattr(model, "predict") and name != "sweep"
    return fit, _twice(partial(model.predict, np.resize(data.X_test, (_NEW_ROWS, 11))))[0] if predicts else None, model


def estimator_rows(name: str, rows: int) -> list[list]:
    (fit, predict, model), data = in_new_process(_fit_and_predict, name, rows, repeats=0).result, data_of(name, rows)
    found = [[name, *fit, *(_LABELLED | _UNLABELLED)[name](model, data)]]
    X = np.resize(data.X_test, (_NEW_ROWS, 11))
    return found + ([[f"{name}.predict", *predict, *peers.predictions(model, data, X)]] if predict else [])


def beside_commit(commit: str, name: str, rows: int) -> list[list]:
    """The rows of an estimator or a function, with jitl as it was at a commit for their peer.

    Each side keeps one process, so first calls and peaks of memory say little here.
    """
    measure = _timings if name in _LABELLED | _UNLABELLED else _call_timings
    ours, theirs = (_worker(own).submit(measure, name, rows).result() for own in (None, commit))
    return [
        [work, *now, commit, then[0] if np.isnan(then[1]) else then[1]]
        for work, now, then in zip((name, f"{name}.predict"), ours, theirs, strict=False)
        if now
    ]


def _timings(name: str, rows: int) -> tuple:
    return _fit_and_predict(name, rows)[:2]


def _call_timings(name: str, rows: int) -> tuple:
    return (_call(name, rows),)


def _permutations(X: np.ndarray, X_target: np.ndarray) -> np.ndarray:
    rows, counts = np.r_[X[:2000], X_target[:2000]], [len(X[:2000]), len(X_target[:2000])]
    K = sum(plain.kernel(rows, rows, width) for width in (1, 2, 4))
    contrasts = np.random.default_rng(0).permuted(
        np.tile(np.repeat(np.divide([1, -1], counts), counts), (1000, 1)), axis=1
    )
    return (contrasts @ K * contrasts).sum(axis=1)


def _functions(name: str, rows: int) -> tuple[Callable, tuple, str, Callable[[], Any]]:
    """A function and its arguments, then its peer."""
    X, y, X_target, y_target, X_test, _ = data_of(name, rows)
    if name == "shift_test":
        return jitl.shift_test, (X, X_test), "NumPy", partial(_permutations, X, X_test)
    if name == "core.gaussian_kernel":
        return core.gaussian_kernel, (X, X_test, 3.0), "rbf_kernel", partial(plain.kernel, X, X_test, 3.0)
    if name == "core.ridge_dual":
        K = plain.kernel(X, X, 3.0)
        return (
            core.ridge_dual,
            (K, y, np.ones(rows), 0.1),
            "SciPy",
            lambda: solve(K + 0.1 * np.eye(rows), y, assume_a="pos"),
        )
    A = y * plain.kernel(X_target, X, 2.0)
    problem = core.NonNegativeRidge(A, y_target, 0.01)
    return core.solve, (problem,), "L-BFGS-B", partial(plain.nonnegative_ridge, *problem, tight=True)


def _call(name: str, rows: int) -> list[float]:
    function, arguments, *_ = _functions(name, rows)
    # BLAS threads would spin beside XLA's.
    with jax.enable_x64(True), threadpool_limits(1, "blas"):
        arguments = jax.device_put(arguments) if name.startswith("core") else arguments
        return _twice(lambda: jax.block_until_ready(function(*arguments)))[0]


def function_rows(name: str, rows: int) -> list[list]:
    _, _, peer, work = _functions(name, rows)
    return [[name, *in_new_process(_call, name, rows, repeats=0).result, peer, _twice(work)[0][1]]]


def _process(folder: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak GiB of a new Python process, with JAX's compilation cache on."""
    cache = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    begun, peak = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, *arguments], cwd=folder, env=os.environ | cache, stdout=subprocess.DEVNULL
    ) as child:
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, arguments)
    return time.perf_counter() - begun, peak / 2**30


def command_rows(rows: int) -> list[list]:
    """Whole processes. "Compiled" is a second run. A peer is a script's start, plus the estimator's peer."""
    found, tables = [], "source.csv target.csv --label y"
    commands = {
        "TransferRegressor": [f"fit {tables} --out m.npz", "predict m.npz new.csv --out out.csv"],
        "KLIEP": [f"sweep {tables} --method KLIEP --save m.npz --out out.csv"],
        "ClassifierRatio": [f"weights {tables} --method ClassifierRatio --out out.csv"],
    }
    for method, lines in commands.items():
        with tempfile.TemporaryDirectory() as folder:
            data = data_of(method, rows)
            for name, X, y in zip(("source", "target", "new"), data[::2], data[1::2], strict=True):
                pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(f"{folder}/{name}.csv", index=False)
            script = min(_process(folder, "-c", _SCRIPT)[0] for _ in range(2))
            model = _fitted(method, data)
            for words in map(str.split, lines):
                (first, peak), (again, _) = (_process(folder, "-m", "jitl", *words) for _ in range(2))
                time_peer = (
                    partial(peers.predictions, X=data.X_test)
                    if words[0] == "predict"
                    else (_LABELLED | _UNLABELLED)[method]
                )
                peer, seconds = time_peer(model, data)
                found.append([f"jitl {words[0]}", first, again, peak, peer, script + seconds])
    return found


def main() -> None:
    functions = ("shift_test", "core.gaussian_kernel", "core.ridge_dual", "core.solve")
    cases = {name: partial(estimator_rows, name) for name in _LABELLED | _UNLABELLED}
    cases |= {name: partial(function_rows, name) for name in functions} | {"command": command_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000, 20_000])
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases), metavar="NAME")
    parser.add_argument("--out", type=Path, default="benchmark-results")
    parser.add_argument("--beside", metavar="COMMIT", help="compare with jitl as it was then, but for the commands")
    options = parser.parse_args()
    if options.beside:
        options.only, options.out = [name for name in options.only if name != "command"], options.out / options.beside
        cases = {name: partial(beside_commit, options.beside, name) for name in options.only}
    start()
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"], journal = "ignore", Journal(options.out / "wide")
    print_header("work", "N", "first call, s", "compiled, s", "peak GiB", "peer", "peer, s", "ratio")
    peers.start_workers()
    for name in options.only:
        for rows in (rows for rows in options.rows if name not in _EXACT_ONLY or rows <= _MOST_EXACT):
            for work, first, compiled, peak, peer, seconds in journal(f"{name}-{rows}", partial(cases[name], rows)):
                ratio = "" if np.isnan(seconds) else f"{seconds / np.nanmin([first, compiled]):.1f}x"
                cells = ("" if np.isnan(value) else value for value in (first, compiled, peak))
                print_row(work, f"{rows:,}", *cells, peer, "" if np.isnan(seconds) else seconds, ratio)


if __name__ == "__main__":
    main()
