"""Four outputs in one `TransferRegressor`, beside four fits: `python -m benchmarks.outputs [--seeds 3]`."""

import argparse
from collections.abc import Iterator

import numpy as np

from benchmarks.common import fit, print_header, print_row, start, timed
from jitl import TransferRegressor
from jitl.datasets import TransferSplit

_SOURCE, _TARGET = 1000, 50


def tasks(seed: int) -> Iterator[tuple[str, TransferSplit]]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(_SOURCE + _TARGET + 1000, 8))
    in_target = (np.arange(len(X)) >= _SOURCE)[:, None]
    parts = np.c_[np.sin(2 * X[:, 0]), X[:, 1] * X[:, 2], np.abs(X[:, 3]) + 0.5 * X[:, 4], np.tanh(X[:, 5] + X[:, 6])]
    apart = parts + in_target * 0.3 * X[:, [7, 0, 2, 4]]
    alike = parts @ (1 + 0.5 * rng.normal(size=(4, 4))) / 2 + in_target * (X[:, 7:] + np.cos(2 * X[:, :1])) / 2
    for name, Y in (("unrelated", apart), ("related", alike), ("related, with gaps", alike)):
        y, y_target, y_test = np.split(Y + 0.2 * rng.normal(size=Y.shape), [_SOURCE, _SOURCE + _TARGET])
        if "gaps" in name:
            y_target[:, 1:][rng.random((_TARGET, 3)) < 0.7] = np.nan
        X_source, X_target, X_test = np.split(X, [_SOURCE, _SOURCE + _TARGET])
        yield name, TransferSplit(X_source, y, X_target, y_target, X_test, y_test)


def _column(data: TransferSplit, column: int) -> TransferSplit:
    known = ~np.isnan(data.y_target[:, column])
    return data._replace(
        y_source=data.y_source[:, column], X_target=data.X_target[known], y_target=data.y_target[known, column]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    options, found = parser.parse_args(), dict[str, list]()
    start()
    for seed in range(options.seeds):
        for name, data in tasks(seed):
            seconds, model = timed(fit, TransferRegressor(), data)
            times, models = zip(*(timed(fit, TransferRegressor(), _column(data, at)) for at in range(4)), strict=True)
            predictions = model.predict(data.X_test), np.column_stack([own.predict(data.X_test) for own in models])
            errors = [np.mean((values - data.y_test) ** 2, axis=0) for values in predictions]
            low, high = np.moveaxis(model.predict_interval(data.X_test), -1, 0)
            covered = np.mean((low <= data.y_test) & (data.y_test <= high))
            found.setdefault(name, []).append((seconds, times[0], np.log(errors[0] / errors[1]).mean(), covered))
    print_header("outputs", "four, s", "one, s", "ratio", "error / that of four fits", "90% coverage")
    for name, rows in found.items():
        # The least time is that of compiled programs.
        (four, one, *_), (*_, logs, covered) = np.min(rows, axis=0), np.mean(rows, axis=0)
        print_row(name, four, one, f"{four / one:.1f}x", f"{np.exp(logs):.3f}", f"{covered:.2f}")


if __name__ == "__main__":
    main()
