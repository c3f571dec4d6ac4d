"""`TransferRegressor` beside its peers: `python -m benchmarks.transfer accuracy|harm|speed`.

adapt is left out where it is not installed. Without `--data`, tables are downloaded, or left out if they cannot be.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from benchmarks.common import fit, in_new_process, make_data, mean_squared_error, print_header, print_row, start
from jitl import TransferRegressor, WeightedKernelRidge
from jitl.datasets import (
    TABLES,
    TransferSplit,
    draw_split,
    load_domains,
    load_features,
    split_diabetes,
    threshold_split,
)

# The recipe was developed on other seeds.
_FIRST_SEED = 1000

Task = Callable[..., TransferSplit]


def real_tasks(folder: str | None) -> dict[str, Task]:
    names = ["abalone", "bike_sharing", "earthquake", "flights", "wifi", "wine_quality", "kin"]
    names = [name for name in names if folder or name == "kin" or TABLES[name].download]
    tasks: dict[str, Task] = {name: partial(draw_split, *load_domains(name, folder)) for name in names}
    for name, nu in (("abalone", 0.5), ("elevators", 1)):
        tasks[f"{name} by threshold, nu = {nu}"] = partial(threshold_split, *load_features(name, folder), nu)
    return tasks | {"diabetes": lambda n_source, n_target, seed: split_diabetes(n_target, seed)}


def target_only(data: TransferSplit) -> float:
    return mean_squared_error(WeightedKernelRidge(average=False).fit(data.X_target, data.y_target), data)


def with_domain_column(model: Any, data: TransferSplit) -> np.ndarray:
    X_source, X_target, X_test = (np.c_[X, np.full(len(X), flag)] for X, flag in zip(data[::2], (0, 1, 1), strict=True))
    return model.fit(np.r_[X_source, X_target], np.r_[data.y_source, data.y_target]).predict(X_test)


def by_adapt(method: str, estimator: Any, data: TransferSplit) -> np.ndarray:
    import adapt.feature_based
    import adapt.instance_based

    home = adapt.feature_based if method == "FA" else adapt.instance_based
    model = getattr(home, method)(estimator, Xt=data.X_target, yt=data.y_target, verbose=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(data.X_source, data.y_source).predict(data.X_test).ravel()


def peers() -> dict[str, Callable[[TransferSplit], np.ndarray]]:
    found = {
        "extra trees": partial(with_domain_column, ExtraTreesRegressor(random_state=0)),
        "gradient boosting": partial(with_domain_column, HistGradientBoostingRegressor(min_samples_leaf=10)),
    }
    if find_spec("adapt"):
        found["adapt FA"] = partial(by_adapt, "FA", ExtraTreesRegressor(random_state=0))
        found["adapt TrAdaBoost"] = partial(by_adapt, "TwoStageTrAdaBoostR2", DecisionTreeRegressor(max_depth=6))
    return found


def accuracy(folder: str | None, seeds: range) -> None:
    others, rows = peers(), []
    print_header("task", "TransferRegressor", *others, "90% coverage", "estimate / error", "said it helped")
    for name, task in real_tasks(folder).items():
        totals = np.zeros(5 + len(others))
        for seed in seeds:
            data = task(n_source=600, n_target=50, seed=seed)
            model = fit(TransferRegressor(), data)
            low, high = model.predict_interval(data.X_test).T
            errors = [np.mean((predict(data) - data.y_test) ** 2) for predict in others.values()]
            covered, report = np.mean((low <= data.y_test) & (data.y_test <= high)), model.report()
            totals += [
                target_only(data),
                mean_squared_error(model, data),
                *errors,
                covered,
                report.error,
                report.helped,
            ]
        rows.append([*(totals[1:-3] / totals[0]), totals[-2] / totals[1], totals[-3] / len(seeds)])
        *ratios, estimate, coverage = (f"{value:.2f}" for value in rows[-1])
        print_row(name, *ratios, coverage, estimate, f"{totals[-1]:.0f} of {len(seeds)}")
    *ratios, estimate = (f"{value:.2f}" for value in np.exp(np.log(rows).mean(axis=0))[:-1])
    print_row("geometric mean", *ratios, f"{np.mean(rows, axis=0)[-1]:.3f}", estimate, "")


def spoilt_labels(data: TransferSplit, seed: int) -> dict[str, np.ndarray]:
    rng, y = np.random.default_rng(seed), data.y_source
    X = StandardScaler().fit_transform(data.X_source)
    unrelated = np.sin(1.5 * X @ rng.normal(size=X.shape[1]) / np.sqrt(X.shape[1]) + rng.uniform(0, 7))
    useless = y.mean() + y.std() * (unrelated / unrelated.std() + 0.3 * rng.normal(size=len(y)))
    return {"unrelated": useless, "shuffled": rng.permutation(y), "mirrored": 2 * y.mean() - y}


def harm(folder: str | None, seeds: range) -> None:
    real = real_tasks(folder)
    tasks = [real["bike_sharing"], real["wine_quality"], make_data]
    print_header(
        "source", "M", "over kernel ridge", "worst task", "over its own target only", "worst task", "said it helped"
    )
    for n_target in (10, 50, 300):
        totals, claims = defaultdict(lambda: np.zeros(len(tasks))), defaultdict(int)
        for index, task in enumerate(tasks):
            for seed in seeds:
                data = task(n_source=250, n_target=n_target, seed=seed)
                totals["ridge"][index] += target_only(data)
                totals["own"][index] += mean_squared_error(TransferRegressor().fit(data.X_target, data.y_target), data)
                for kind, labels in spoilt_labels(data, seed).items():
                    model = fit(TransferRegressor(), data._replace(y_source=labels))
                    totals[kind][index] += mean_squared_error(model, data)
                    claims[kind] += model.report().helped
        for kind, count in claims.items():
            ratios = [totals[kind] / totals[reference] for reference in ("ridge", "own")]
            cells = [f"{summary(values):.2f}" for values in ratios for summary in (np.mean, np.max)]
            print_row(kind, n_target, *cells, f"{count} of {len(tasks) * len(seeds)}")


def _our_predictions(data: TransferSplit) -> np.ndarray:
    return fit(TransferRegressor(), data).predict(data.X_test)


def speed(folder: str | None, seeds: range) -> None:
    data = make_data(2000, 100, seed=seeds[0])
    runs = {"TransferRegressor": in_new_process(_our_predictions, data, repeats=1)}
    if find_spec("adapt"):
        tuned = fit(WeightedKernelRidge(source_strength=1, standardize=False, average=False), data).best_params_
        # adapt's weights add up to 1, so this is the tuned penalty. Tuning it is not charged to adapt.
        ridge = KernelRidge(kernel="rbf", gamma=0.5 / tuned["sigma"] ** 2, alpha=tuned["ridge"] / 2100)
        runs["adapt TrAdaBoost, kernel ridge"] = in_new_process(
            by_adapt, "TwoStageTrAdaBoostR2", ridge, data, repeats=0
        )
    print_header("N = 2000, M = 100", "first call, s", "compiled, s", "peak GiB", "test error")
    for name, (first, compiled, peak, predictions) in runs.items():
        print_row(name, first, compiled, peak, np.mean((predictions - data.y_test) ** 2))


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, harm, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", help="the folder of tables")
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args()
    start()
    parts[options.part](options.data, range(_FIRST_SEED, _FIRST_SEED + options.seeds))


if __name__ == "__main__":
    main()
