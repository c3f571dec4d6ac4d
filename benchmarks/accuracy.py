"""Test error over that of a tuned kernel ridge on the target alone: `python -m benchmarks.accuracy`."""

import argparse
from collections.abc import Callable

import numpy as np

from benchmarks.common import fit, make_data, mean_squared_error, print_header, print_row, start
from jitl import DITL, KLITL, WeightedKernelRidge
from jitl.datasets import TransferSplit, make_toy, split_diabetes

MODELS = {
    "pooled": WeightedKernelRidge(source_strength=1),
    "WeightedKernelRidge": WeightedKernelRidge(),
    "DITL": DITL(),
    "KLITL": KLITL(),
    "DITL, float32": DITL(dtype="float32"),
    "DITL, paper": DITL(procedure="paper"),
    "KLITL, paper": KLITL(procedure="paper"),
}


def with_source_labels(change: Callable[[np.ndarray], np.ndarray]) -> Callable[[int], TransferSplit]:
    def task(seed: int) -> TransferSplit:
        data = make_data(500, 50, seed=seed)
        return data._replace(y_source=change(data.y_source))

    return task


TASKS = {
    "the paper's toy, 200 + 10": lambda seed: make_toy(seed=seed),
    "diabetes by sex, 235 + 20": lambda seed: split_diabetes(seed=seed),
    "synthetic shift, 500 + 50": with_source_labels(np.copy),
    "the same, half the source mirrored": with_source_labels(lambda y: np.where(np.arange(len(y)) % 2, y, 1 - y)),
    "the same, all of it mirrored": with_source_labels(np.negative),
    "the same, source shuffled": with_source_labels(np.flip),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    options = parser.parse_args()
    start()
    print_header("task, N + M", *MODELS)
    for name, task in TASKS.items():
        errors = np.zeros(1 + len(MODELS))
        for data in map(task, range(options.seeds)):
            models = [
                WeightedKernelRidge(average=False).fit(data.X_target, data.y_target),
                *(fit(m, data) for m in MODELS.values()),
            ]
            errors += [mean_squared_error(model, data) for model in models]
        print_row(name, *(f"{ratio:.2f}" for ratio in errors[1:] / errors[0]))


if __name__ == "__main__":
    main()
