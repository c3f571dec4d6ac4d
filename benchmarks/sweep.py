"""A DITL sweep beside a careful loop on all cores: `python -m benchmarks.sweep [--data FOLDER] [--beside COMMIT]`."""

import argparse
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed

import jitl
from benchmarks import plain
from benchmarks.common import in_new_process, print_header, print_row, start, tasks
from jitl.datasets import TransferSplit

# The loop is timed on so many random triples of sigma, ridge and eta.
_PARTS = 12
# How many values of sigma, ridge, eta, gamma and source_strength.
ONE_STRENGTH, EIGHT_STRENGTHS = (5, 5, 8, 5, 1), (5, 5, 5, 5, 8)


def grid_of(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    ranges = {"sigma": (1, 16), "ridge": (1e-3, 10), "eta": (0.5, 8), "gamma": (1e-3, 10), "source_strength": (1, 0.01)}
    return {name: np.geomspace(*ends, count) for (name, ends), count in zip(ranges.items(), shape, strict=True)}


def our_sweep(data: TransferSplit, shape: tuple[int, ...], dtype: str | None = None, **options: Any) -> np.ndarray:
    """The scores, in the grid's shape."""
    estimator = jitl.DITL(**grid_of(shape), label_scale=1, standardize=False, dtype=dtype)
    result = jitl.sweep(estimator, *data[:2], X_target=data.X_target, y_target=data.y_target, progress=False, **options)
    return result.cv_results["mean_test_score"].reshape(shape)


def loop_rate(data: TransferSplit, scores: np.ndarray) -> tuple[float, float]:
    """The loop's settings a second, and its median relative difference from our `scores`."""
    *axes, gammas, strengths = grid_of(scores.shape).values()
    parts = np.random.default_rng(0).integers(scores.shape[:3], size=(_PARTS, 3))
    jobs = (
        delayed(plain.ditl_scores)(data, *map(np.take, axes, part, strict=True), gammas, strengths) for part in parts
    )
    seconds, found = zip(*Parallel(-1)(jobs), strict=True)
    return np.size(found) * cpu_count() / sum(seconds), float(np.median(np.abs(found / scores[*parts.T] - 1)))


def _standardised(data: TransferSplit) -> TransferSplit:
    """So that one grid suits every task: the features vary by 8 in all, and the label by 1."""
    X, y = data.X_source, data.y_source
    unit = np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf) * np.sqrt(X.shape[1] / 8)
    return TransferSplit(
        *((part - X.mean(0)) / unit if part.ndim > 1 else (part - y.mean()) / y.std() for part in data)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[1000, 50], metavar=("N", "M"))
    parser.add_argument("--data", help="a folder of the real tables")
    parser.add_argument("--beside", metavar="COMMIT", help="also time jitl as it was then")
    options = parser.parse_args()
    start()
    names = ["task", "settings", "first call, s", "compiled, s", "per s", "loop per s", "ratio", "difference", "GiB"]
    print_header(*names, "keep=10", "same winner", "tolerance=0.01", *[options.beside] * bool(options.beside))
    for index, (name, data) in enumerate(tasks(*options.rows, options.data).items()):
        for shape in (ONE_STRENGTH, EIGHT_STRENGTHS)[: 1 if index else 2]:
            sweep = partial(our_sweep, _standardised(data), shape)
            ours, raced, rough = (
                in_new_process(partial(sweep, **more), repeats=1) for more in ({}, {"keep": 10}, {"tolerance": 0.01})
            )
            rate, (loop, difference) = ours.result.size / ours.compiled, loop_rate(_standardised(data), ours.result)
            before = [in_new_process(sweep, repeats=1, commit=options.beside)] if options.beside else []
            print_row(
                *(name, f"{ours.result.size:,}", ours.first, ours.compiled, f"{rate:.0f}", loop, f"{rate / loop:.0f}x"),
                *(f"{difference:.0e}", ours.peak_gib, f"{ours.compiled / raced.compiled:.1f}x"),
                "yes" if np.nanargmax(raced.result) == np.nanargmax(ours.result) else "no",
                f"{ours.compiled / rough.compiled:.1f}x",
                *(f"{timing.compiled / ours.compiled:.1f}x" for timing in before),
            )


if __name__ == "__main__":
    main()
