"""`jitl demo`: the methods on real data, and the paper's toy figure."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jitl import DITL, KLITL, WeightedKernelRidge
from jitl.datasets import TransferSplit, make_toy, split_diabetes

_TARGET_ROWS = 20


def _test_predictions(split: TransferSplit) -> dict[str, np.ndarray]:
    source, target = (split.X_source, split.y_source), {"X_target": split.X_target, "y_target": split.y_target}
    models = {
        "target only": WeightedKernelRidge(source_strength=0).fit(*source, **target),
        "source only": WeightedKernelRidge().fit(*source),
        "pooled": WeightedKernelRidge(source_strength=1).fit(*source, **target),
        "DITL": DITL().fit(*source, **target),
        "KLITL": KLITL().fit(*source, **target),
    }
    return {name: model.predict(split.X_test) for name, model in models.items()}


def print_comparison(n_splits: int) -> None:
    print(f"Diabetes data: one sex is the source, and {_TARGET_ROWS} rows of the other are the target.")
    print(f"Test mean squared error over {n_splits} splits:\n", flush=True)
    errors = defaultdict(list)
    for seed in range(n_splits):
        split = split_diabetes(_TARGET_ROWS, seed)
        for name, predictions in _test_predictions(split).items():
            errors[name].append(np.mean((predictions - split.y_test) ** 2))
    print(f"{'':12}{'MSE':>7}{'std. error':>12}{'vs target only':>16}")
    for name, values in errors.items():
        standard_error = np.std(values, ddof=1) / np.sqrt(n_splits)
        ratio = np.mean(values) / np.mean(errors["target only"])
        print(f"{name:12}{np.mean(values):7.0f}{standard_error:12.0f}{ratio:16.2f}")


def save_toy_figure(path: Path) -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, n_target in zip(figure.subplots(1, 3, sharey=True), (5, 10, 20), strict=True):
        X_source, y_source, X_target, y_target, X_test, y_test = make_toy(n_target=n_target)
        model = DITL().fit(X_source, y_source, X_target=X_target, y_target=y_target)
        sizes = 120 * model.weights_ / model.weights_.max()
        axes.scatter(X_source, y_source, s=8, marker="x", linewidths=0.6, color="tab:red", label="source rows")
        axes.scatter(X_source, y_source, s=sizes, alpha=0.3, linewidths=0, color="tab:purple", label="their weights")
        axes.scatter(X_target, y_target, marker="s", color="black", label="target rows")
        axes.plot(X_test, y_test, "--", color="grey", label="true target")
        axes.plot(
            X_test,
            WeightedKernelRidge().fit(X_target, y_target).predict(X_test),
            color="tab:orange",
            label="target only",
        )
        axes.plot(X_test, model.predict(X_test), color="tab:blue", linewidth=2, label="DITL")
        axes.set(title=f"{n_target} target rows", xlabel="x", ylim=(-1.8, 1.5))
    figure.axes[0].set_ylabel("y")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)
