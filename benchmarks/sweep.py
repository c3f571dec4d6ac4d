"""A DITL sweep beside a plain loop on all cores: `python -m benchmarks.sweep [--memory]`."""

import argparse

import numpy as np
from joblib import Parallel, delayed

import jitl
from benchmarks import plain
from benchmarks.common import in_new_process, make_data, print_header, print_row, start, timed
from jitl.datasets import TransferSplit

SAMPLE = 40
# How many values of sigma, ridge, eta, gamma and source_strength.
SHAPES = {"5,000": (5, 5, 5, 5, 8), "1,000, one strength": (5, 5, 8, 5, 1)}
TEN_TIMES = (5, 10, 10, 10, 10)


def grid_of(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    ranges = {"sigma": (1, 16), "ridge": (1e-3, 10), "eta": (0.5, 8), "gamma": (1e-3, 10), "source_strength": (1, 0.01)}
    return {name: np.geomspace(*ends, count) for (name, ends), count in zip(ranges.items(), shape, strict=True)}


def our_sweep(data: TransferSplit, shape: tuple[int, ...], dtype: str | None = None) -> tuple[list, np.ndarray]:
    """A random sample of the settings, and their scores."""
    estimator = jitl.DITL(**grid_of(shape), label_scale=1, standardize=False, dtype=dtype)
    results = jitl.sweep(
        estimator, *data[:2], X_target=data.X_target, y_target=data.y_target, progress=False
    ).cv_results
    sample = np.random.default_rng(0).permutation(len(results["params"]))[:SAMPLE]
    return [results["params"][index] for index in sample], results["mean_test_score"][sample]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[1000, 50], metavar=("N", "M"))
    parser.add_argument("--memory", action="store_true", help="also sweep ten times the grid, for its peak memory")
    options = parser.parse_args()
    start()
    data = make_data(*options.rows)
    print(f"N, M = {options.rows}, 5 folds. The loop is timed on {SAMPLE} random settings; jitl counts compilation.\n")
    print_header("settings", "L-BFGS-B", "jitl per s", "loop per s", "ratio", "GiB", "largest relative difference")
    Parallel(-1)(delayed(plain.kernel)(data.X_target, data.X_target, 1.0) for _ in range(64))
    for name, shape in {**SHAPES, **({"50,000": TEN_TIMES} if options.memory else {})}.items():
        ours = in_new_process(our_sweep, data, shape, repeats=0)
        settings, scores = ours.result
        for tolerances, tight in (("default", False), ("tight", True))[: 2 if name == "5,000" else 1]:
            loop = (delayed(plain.ditl_score)(data, tight, **setting) for setting in settings)
            seconds, expected = timed(Parallel(-1), loop)
            rate, loop_rate, difference = (
                np.prod(shape) / ours.first,
                SAMPLE / seconds,
                np.abs(scores / expected - 1).max(),
            )
            print_row(name, tolerances, rate, loop_rate, f"{rate / loop_rate:.1f}x", ours.peak_gib, f"{difference:.0e}")


if __name__ == "__main__":
    main()
