"""The low-rank path: `python -m benchmarks.scale exact|switch|million|nystroem|wide`."""

import argparse
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV

import jitl
from benchmarks.common import fit, in_new_process, make_data, mean_squared_error, print_header, print_row, start, timed
from benchmarks.device import product_rate
from jitl.data.centres import MOST_EXACT_ROWS
from jitl.datasets import TransferSplit, draw_split, load_domains, load_features, threshold_split
from jitl.runtime import batching

_MODELS = ["WeightedKernelRidge", "DITL", "KLITL", "TransferRegressor"]
_RATIOS = ["KLIEP", "LSIF", "ULSIF", "RuLSIF", "ClassifierRatio", "KMM"]
_SIGMAS, _RIDGES = (2.0, 3.0, 4.5, 7.0, 10.0), np.logspace(-5, 1, 7)


def exact(options: argparse.Namespace) -> None:
    sizes = {"n_source": 8000, "n_target": 100, "n_test": 4000}
    tasks = {
        "kin": lambda seed: draw_split(*load_domains("kin", options.data), **sizes, seed=seed),
        "elevators": lambda seed: threshold_split(*load_features("elevators", options.data), **sizes, seed=seed),
        "bike sharing": lambda seed: draw_split(*load_domains("bike_sharing", options.data), **sizes, seed=seed),
    }
    print_header("N = 8,000", "task", "low-rank error / exact", "low-rank, s", "exact, s")
    for name, (task, split) in product(options.models or _MODELS, tasks.items()):
        totals = np.zeros((2, 2))
        for data, (index, centres) in product(map(split, range(options.seeds)), enumerate((None, "exact"))):
            seconds, model = timed(fit, getattr(jitl, name)(n_centers=centres, dtype=options.dtype), data)
            totals[index] += mean_squared_error(model, data), seconds / options.seeds
        print_row(name, task, f"{totals[0, 0] / totals[1, 0]:.3f}", *totals[:, 1])


def switch(options: argparse.Namespace) -> None:
    """One row apart, on either side of the switch. A first fit compiles the programs, and is not counted."""
    print_header("at the switch", "low-rank error / exact", "low-rank, s", "exact, s")
    domains = load_domains("bike_sharing", options.data)
    for name in options.models or _MODELS:
        last = MOST_EXACT_ROWS - 100
        results = np.zeros((options.seeds + 1, 2, 2))
        for seed, (index, rows) in product(range(options.seeds + 1), enumerate((last + 1, last))):
            data = draw_split(*domains, rows, 100, 4000, seed)
            seconds, model = timed(fit, getattr(jitl, name)(), data)
            results[seed, index] = mean_squared_error(model, data), seconds
        errors = results[:, :, 0].sum(axis=0)
        print_row(name, f"{errors[0] / errors[1]:.3f}", *results[1:, :, 1].mean(axis=0))


def _counting_products() -> list[float]:
    """Counts the operations that the low-rank algebra needs: a triangle or a symmetric matrix counts for half."""
    operations, compiled_round = [0.0], batching.compiled_round

    def counted(program: Any, run_round: Any, shared: Any, batch: Any, live: Any) -> Any:
        if program.__name__ == "feature_moments" and shared[1] is not None:
            _, rows, lanes = batch[2].shape
            operations[0] += int(live.sum()) * rows * len(shared[1]) ** 2 * (1 + lanes)
        elif program.__name__ == "low_rank_duals":
            operations[0] += np.isfinite(batch.strength).sum() * len(shared) ** 3 / 3
        elif program.__name__ == "low_rank_folds":
            operations[0] += int(live.sum()) * len(shared[1]) ** 2 * (len(shared[1]) / 3 + len(shared[3].y))
        return run_round(shared, batch, live)

    batching.compiled_round = lambda *key: partial(counted, key[0], compiled_round(*key))
    return operations


def _fitted(name: str, n_source: int, n_target: int, n_features: int) -> tuple[float, float, float]:
    """The fit's seconds, its counted operations, and its error; for a ratio, beside the spread of the true one."""
    operations = _counting_products()
    if name in _RATIOS:
        rng, shift = np.random.default_rng(0), np.full(n_features, 0.7 / np.sqrt(n_features))
        source, target = rng.normal(size=(n_source, n_features)), rng.normal(size=(n_target, n_features)) + shift
        seconds, model = timed(lambda: getattr(jitl, name)().fit(source, X_target=target))
        truth, alpha = np.exp(source @ shift - shift @ shift / 2), getattr(model, "alpha", 0)
        truth /= alpha * truth + 1 - alpha
        return seconds, operations[0], np.mean((model.weights_ - truth) ** 2) / truth.var()
    data = make_data(n_source, n_target, n_features)
    seconds, model = timed(fit, getattr(jitl, name)(), data)
    return seconds, operations[0], mean_squared_error(model, data)


def _print_fits(jobs: list[tuple[str, int, int, int]]) -> None:
    rate = product_rate(2048, "float64")
    print(f"Matrix products run at {rate / 1e9:.0f} GFLOP/s.\n")
    print_header("estimator", "N", "M", "D", "first fit, s", "peak GiB", "error", "share of that rate")
    for name, *sizes in jobs:
        _, _, peak, (seconds, operations, error) = in_new_process(_fitted, name, *sizes, repeats=0)
        share = f"{operations / seconds / rate:.0%}" if operations else ""
        print_row(name, *(f"{size:,}" for size in sizes), seconds, peak, error, share)


def million(options: argparse.Namespace) -> None:
    names = options.models or ["DITL", "TransferRegressor", "KLIEP"]
    _print_fits([(name, rows, 2000 if name in _RATIOS else 100, 20) for name in names for rows in (100_000, 1_000_000)])


def wide(options: argparse.Namespace) -> None:
    """Large targets."""
    jobs = [(name, 150_000, 80_000, 24) for name in _RATIOS] + [(name, 20_000, 5000, 20) for name in _MODELS]
    _print_fits([job for job in [*jobs, ("KLIEP", 20_000, 100_000, 20)] if job[0] in (options.models or job)])


def _our_ridge(data: TransferSplit) -> tuple[float, np.ndarray]:
    model = fit(jitl.WeightedKernelRidge(sigma=_SIGMAS, ridge=_RIDGES, source_strength=1, standardize=False), data)
    return mean_squared_error(model, data), np.r_[data.X_source[model.center_indices_], data.X_target]


def _their_ridge(data: TransferSplit, centres: np.ndarray) -> float:
    """Chosen, like ours, by the held-out error on the target rows, which RidgeCV's leave-one-out gives for free."""
    X, y, fits = np.r_[data.X_source, data.X_target], np.r_[data.y_source, data.y_target], []
    for sigma in _SIGMAS:
        mapping = Nystroem(gamma=0.5 / sigma**2, n_components=len(centres), random_state=0).fit(centres)
        ridge = RidgeCV(_RIDGES, fit_intercept=False, store_cv_results=True).fit(mapping.transform(X), y)
        fits.append(
            (ridge.cv_results_[-len(data.y_target) :, list(_RIDGES).index(ridge.alpha_)].mean(), mapping, ridge)
        )
    _, mapping, ridge = min(fits, key=lambda fitted: fitted[0])
    return np.mean((ridge.predict(mapping.transform(data.X_test)) - data.y_test) ** 2)


def nystroem(options: argparse.Namespace) -> None:
    data = make_data(200_000, 100, 20)
    ours = in_new_process(_our_ridge, data, repeats=0)
    theirs = in_new_process(_their_ridge, data, ours.result[1], repeats=0)
    print_header("N = 200,000, 5 x 7 settings", "first call, s", "peak GiB", "test error")
    print_row("WeightedKernelRidge", ours.first, ours.peak_gib, f"{ours.result[0]:.4f}")
    print_row("Nystroem and RidgeCV", theirs.first, theirs.peak_gib, f"{theirs.result:.4f}")


def main() -> None:
    parts = {part.__name__: part for part in (exact, switch, million, nystroem, wide)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", help="the folder of tables; without it they are downloaded")
    parser.add_argument("--models", nargs="+", choices=_MODELS + _RATIOS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--dtype", choices=["float64", "float32"], help="for `exact`")
    options = parser.parse_args()
    start()
    parts[options.part](options)


if __name__ == "__main__":
    main()
