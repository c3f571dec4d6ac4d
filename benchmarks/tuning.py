"""Tuning beside scikit-learn, himalaya and SciPy: `python -m benchmarks.tuning [--rows 2000 ...]`."""

import argparse
from typing import Any

import jax
import numpy as np
from joblib import Parallel, delayed
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold

import jitl
from benchmarks import plain
from benchmarks.common import Timing, fit, in_new_process, make_data, print_header, print_row, start, timed
from jitl import core
from jitl.datasets import TransferSplit

GRID: plain.Grid = {
    "sigma": [1, 2, 4, 8, 16],
    "ridge": [1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100],
    "eta": [0.5, 1, 2, 4, 8],
    "gamma": [1e-3, 1e-2, 0.1, 1, 10],
}
SOURCE_SIGMA, SOURCE_RIDGE = 2.0, 0.1


def our_ridge(data: TransferSplit, weights: np.ndarray) -> np.ndarray:
    model = jitl.WeightedKernelRidge(sigma=GRID["sigma"], ridge=GRID["ridge"], source_strength=1, standardize=False)
    return fit(model, data, sample_weight=weights).predict(data.X_test)


@jax.jit
def _alphas(data: TransferSplit, dual: jax.Array, etas: jax.Array, gammas: jax.Array, train: jax.Array) -> jax.Array:
    distances = core.squared_distances(data.X_target, data.X_source)
    joint = distances + (data.y_target[:, None] - data.y_source) ** 2

    def for_eta(eta: jax.Array) -> jax.Array:
        A, y, _ = core.ditl_problem(distances, joint, dual, data.y_target, SOURCE_SIGMA, eta, 1.0)

        def for_fold(rows: jax.Array) -> jax.Array:
            return jax.lax.map(
                lambda gamma: core.solve(core.NonNegativeRidge(A[rows], y[rows], gamma)).solution, gammas
            )

        return jax.lax.map(for_fold, train).swapaxes(0, 1)

    return jax.lax.map(for_eta, etas)


def our_alphas(data: TransferSplit, dual: np.ndarray) -> np.ndarray:
    train = np.stack([rows for rows, _ in KFold(5).split(data.y_target)])
    with jax.enable_x64(True):
        return np.asarray(_alphas(data, dual, np.array(GRID["eta"], float), np.array(GRID["gamma"], float), train))


def our_paper(data: TransferSplit) -> np.ndarray:
    return fit(jitl.DITL(**GRID, procedure="paper", standardize=False), data).predict(data.X_test)


def report(work: str, ours: Timing, peers: dict[str, tuple[float, np.ndarray | None]]) -> None:
    for name, (seconds, result) in peers.items():
        difference = "" if result is None else f"{np.abs(result - ours.result).max() / np.abs(ours.result).max():.0e}"
        ratios = (f"{seconds / time:.1f}x" for time in (ours.compiled, ours.first))
        print_row(work, name, seconds, ours.compiled, ours.first, *ratios, ours.peak_gib, difference)


def compare(n_source: int, commit: str | None) -> None:
    def earlier(*job: Any) -> dict[str, tuple[float, np.ndarray | None]]:
        timings = [in_new_process(*job, repeats=1, commit=commit)] if commit else []
        return {str(commit): (timing.compiled, timing.result) for timing in timings}

    data = make_data(n_source, 5 * max(5, n_source // 100))
    size = f"{n_source} + {len(data.y_target)}"
    weights = np.random.default_rng(0).exponential(size=n_source)
    dual = KernelRidge(kernel="rbf", gamma=0.5 / SOURCE_SIGMA**2, alpha=SOURCE_RIDGE).fit(*data[:2]).dual_coef_
    # On large data, only the fastest peer of each kind is timed.
    every_peer = n_source <= 2000

    def search(jobs: int) -> np.ndarray:
        return plain.grid_search(*plain.stacked(data, weights), GRID, jobs).predict(data.X_test)

    # Starting the workers is not charged to the peers.
    Parallel(-1)(delayed(plain.kernel)(data.X_target, data.X_target, 1.0) for _ in range(64))
    peers = {"GridSearchCV, all cores": timed(search, -1)}
    if every_peer:
        peers["himalaya"] = timed(plain.himalaya_search, data, weights, GRID)
    peers |= earlier(our_ridge, data, weights)
    report(f"weighted ridge, {size}", in_new_process(our_ridge, data, weights), peers)

    peers = {
        f"L-BFGS-B, all cores, {name}": timed(plain.ditl_alphas, data, dual, SOURCE_SIGMA, GRID, -1, tight)
        for name, tight in (("tight", True), ("default", False))
        if every_peer or not tight
    }
    report(f"125 DITL problems, {size}", in_new_process(our_alphas, data, dual), peers)

    peers = {"plain, all cores, default": timed(plain.paper_ditl, data, GRID, -1, False)}
    peers |= earlier(our_paper, data)
    report(f"paper's DITL, {size}", in_new_process(our_paper, data, repeats=1), peers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000], help="source row counts")
    parser.add_argument("--beside", metavar="COMMIT", help="also time jitl as it was then")
    options = parser.parse_args()
    start()
    print_header("work, N + M", "peer", "peer s", "jitl s", "first call s", "ratio", "first call", "GiB", "difference")
    for rows in options.rows:
        compare(rows, options.beside)
