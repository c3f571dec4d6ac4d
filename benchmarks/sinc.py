"""The toy regression of Zhang et al. (2020) under covariate shift: `python -m benchmarks.sinc`."""

import argparse

import numpy as np

from benchmarks.common import print_header, print_row, start
from jitl import ImportanceWeighted, OneStepRegressor, WeightedKernelRidge

# Each model, and its published test error with the standard deviation over trials.
MODELS = {
    "ERM": (WeightedKernelRidge(average=False), "0.0517 (0.0300)"),
    "flattened": (ImportanceWeighted(), "0.0198 (0.0151)"),
    "relative": (ImportanceWeighted(weighting="relative"), "0.0142 (0.0071)"),
    "one-step, squared": (OneStepRegressor(), "0.0140 (0.0058)"),
    "one-step, Tukey": (OneStepRegressor(loss="tukey"), "0.0125 (0.0021)"),
}


def test_error(model: object, seed: int) -> float:
    rng = np.random.default_rng(seed)
    source, target, test = rng.normal(1, 0.5, (150, 1)), rng.normal(2, 0.25, (150, 1)), rng.normal(2, 0.25, (1000, 1))
    y, y_test = (np.sinc(X[:, 0]) + rng.normal(0, 0.1, len(X)) for X in (source, test))
    model.fit(source, y, **({} if isinstance(model, WeightedKernelRidge) else {"X_target": target}))
    return float(np.mean((model.predict(test) - y_test) ** 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    start()
    print_header("method", "test MSE (SD)", "published")
    for name, (model, published) in MODELS.items():
        errors = [test_error(model, seed) for seed in range(options.trials)]
        print_row(name, f"{np.mean(errors):.4f} ({np.std(errors):.4f})", published)
