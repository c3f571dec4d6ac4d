"""For `benchmarks.wide`: how long the fastest peer takes for the work of each fitted estimator, on all cores.

Where no library has the method, the peer is a plain loop over the same settings, timed on a random sample of its fits.
Work that the loop could share or skip, such as DITL's source models and the final fit, is left out in its favour.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from scipy.linalg import cho_factor, cho_solve, solve, solve_triangular
from scipy.optimize import minimize, nnls
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks import plain
from benchmarks.common import timed
from benchmarks.plain import kernel
from jitl.datasets import TransferSplit

Job = Callable[[], object]
_SECONDS_SAMPLED, _FOLDS = 2.5, 5
_SOURCE_MODELS = "scikit-learn, its two source models alone"


def sampled(jobs: Sequence[Job]) -> float:
    """The seconds that all the jobs would take on all cores."""
    order, done, start = np.random.default_rng(0).permutation(len(jobs)), 0, time.perf_counter()
    while done < len(jobs) and time.perf_counter() - start < _SECONDS_SAMPLED:
        done += len(Parallel(-1)(delayed(jobs[index])() for index in order[done : 2 * done + cpu_count()]))
    return (time.perf_counter() - start) * len(jobs) / done


def start_workers() -> None:
    """Their start and their imports are not charged to the peers."""
    Parallel(-1)(delayed(_features)(np.eye(2), 1, 2) for _ in range(64))


def _grid(model: Any, *names: str) -> list[tuple]:
    table = pd.DataFrame(model.cv_results_["params"])
    table = table[table["source_strength"] > 0] if "source_strength" in table else table
    return list(table[list(names)].drop_duplicates().itertuples(index=False, name=None))


def _values(model: Any, name: str) -> list[float]:
    return [value for (value,) in _grid(model, name)]


def _features(X: np.ndarray, sigma: float, count: int) -> np.ndarray:
    return Nystroem(gamma=0.5 / sigma**2, n_components=count, random_state=0).fit_transform(X)


def _ridge_fits(
    data: TransferSplit, weights: np.ndarray, sigma: float, ridge: float, strengths: list, centres: int | None
) -> None:
    """One fold, at each strength."""
    X, y, weights, ((train, test), *_) = plain.stacked(data, weights)
    rows = kernel(X, X[train], sigma) if centres is None else _features(X, sigma, centres)
    for strength in strengths:
        model = KernelRidge(alpha=ridge, kernel="precomputed") if centres is None else Ridge(ridge)
        model.fit(rows[train], y[train], np.where(train < len(data.y_source), strength, 1) * weights[train]).predict(
            rows[test]
        )


def _nystroem_search(data: TransferSplit, sigma: float, ridges: list, centres: int) -> None:
    X, y, weights, _ = plain.stacked(data, np.full(len(data.y_source), 0.1))
    RidgeCV(ridges).fit(_features(X, sigma, centres), y, weights)


def _strengths_by(model: Any, names: list[str]) -> list[tuple[tuple, list[float]]]:
    """Each scored combination of some hyperparameters, and the strengths that it was scored at."""
    table = pd.DataFrame(_grid(model, *names, "source_strength"), columns=[*names, "source_strength"])
    return [(values, list(part["source_strength"])) for values, part in table.groupby(names)]


def ridge(model: Any, data: TransferSplit) -> tuple[str, float]:
    if centres := model.n_centers_:
        ridges = dict(_strengths_by(model, ["sigma", "ridge"]))
        jobs = [
            partial(_nystroem_search, data, sigma, [ridge for own, ridge in ridges if own == sigma], centres)
            for sigma, _ in _grid(model, "sigma", "source_strength")
        ]
        return "Nystroem, RidgeCV", sampled(jobs)
    fit = partial(_ridge_fits, data, np.ones(len(data.y_source)))
    jobs = [partial(fit, *pair, strengths, None) for pair, strengths in _strengths_by(model, ["sigma", "ridge"])]
    return "KernelRidge loop", sampled(jobs * _FOLDS)


def _likelihood_weights(L: np.ndarray) -> np.ndarray:
    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        likelihood = L @ x + 1e-300
        return x.sum() - np.log(likelihood).mean(), 1 - (1 / likelihood) @ L / len(L)

    return minimize(objective, np.full(L.shape[1], 1 / L.shape[1]), jac=True, bounds=[(1e-12, None)] * L.shape[1]).x


def _weighted_fold(data: TransferSplit, setting: dict, strengths: list, centres: int | None) -> None:
    sigma, eta, bumps = setting["sigma"], setting["eta"], slice(centres)
    Z, Z_target = (np.c_[X, setting["label_scale"] * y] for X, y in (data[:2], data[2:4]))
    at_source, at_target = kernel(Z, Z[bumps], eta), kernel(Z_target, Z[bumps], eta)
    if "gamma" in setting:
        # Any coefficients of a plausible size make a problem as hard.
        A = data.y_source[bumps] * kernel(data.X_target, data.X_source[bumps], sigma) * at_target
        alpha = plain.nonnegative_ridge(A, data.y_target, 0.3 * (A**2).sum(axis=1).mean() + 1e-12, tight=False)
    else:
        alpha = _likelihood_weights(at_target / at_source.mean(axis=0)) / at_source.mean(axis=0)
    weights = at_source @ alpha + 1e-12
    _ridge_fits(data, weights / weights.mean(), sigma, setting["ridge"], strengths, centres)


def weighted_ridge(model: Any, data: TransferSplit) -> tuple[str, float]:
    names = [name for name in model.best_params_ if name != "source_strength"]
    jobs = [
        partial(_weighted_fold, data, dict(zip(names, row, strict=True)), strengths, model.n_centers_)
        for row, strengths in _strengths_by(model, names)
    ]
    return f"L-BFGS-B, {'Nystroem' if model.n_centers_ else 'KernelRidge'} loop", sampled(jobs * _FOLDS)


def _source_models(data: TransferSplit) -> list:
    X, y = data[:2]
    guess = kernels.RBF(np.full(X.shape[1], X.shape[1] ** 0.5)) * 1.0 + kernels.WhiteKernel(0.1)
    learnt = GaussianProcessRegressor(guess).fit(X[:640], y[:640]).kernel_
    process = GaussianProcessRegressor(learnt, optimizer=None)
    if len(y) > 3200:
        features = Nystroem(gamma=0.5, n_components=1024, random_state=0)
        process = make_pipeline(FunctionTransformer(lambda X: X / learnt.k1.k1.length_scale), features, Ridge())
    trees = ExtraTreesRegressor(60, min_samples_leaf=max(2, len(y) // 4000), n_jobs=-1)
    return [process.fit(X, y), trees.fit(X[:16384], y[:16384])]


def transfer_regressor(model: Any, data: TransferSplit) -> tuple[str, float]:
    return _SOURCE_MODELS, timed(_source_models, data)[0]


def adaptive_gp(model: Any, data: TransferSplit) -> tuple[str, float]:
    X, y, X_target, y_target = data[:4]

    def deviance(point: np.ndarray) -> float:
        sigma, source_noise, target_noise = np.exp(point[1:])
        cross = point[0] * kernel(X, X_target, sigma)
        solved = cho_solve(cho_factor(kernel(X, X, sigma) + source_noise * np.eye(len(y))), cross)
        covariance = kernel(X_target, X_target, sigma) + target_noise * np.eye(len(y_target)) - cross.T @ solved
        errors = solve_triangular(factor := np.linalg.cholesky(covariance), y_target - y @ solved, lower=True)
        return float(np.log(errors @ errors) + 2 * np.log(np.diag(factor)).mean())

    bounds, options = [(-1, 1), (-2, 5), (-11, 4), (-11, 4)], {"ftol": 1e-5, "gtol": 1e-3}
    return "SciPy", timed(lambda: minimize(deviance, [0.7, 1.5, -2.3, -2.3], bounds=bounds, options=options))[0]


def tradaboost(model: Any, data: TransferSplit) -> tuple[str, float]:
    from adapt.instance_based import TwoStageTrAdaBoostR2

    learner = KernelRidge(alpha=model.best_params_["ridge"], kernel="rbf", gamma=0.5 / model.best_params_["sigma"] ** 2)
    return "adapt", timed(TwoStageTrAdaBoostR2(learner, *data[2:4], n_estimators=10, verbose=0).fit, *data[:2])[0]


def by_adapt(model: Any, data: TransferSplit) -> tuple[str, float]:
    from adapt import instance_based

    name, options = type(model).__name__, {"gamma": [0.5 / sigma**2 for sigma in _values(model, "sigma")]}
    if name == "KMM":
        # Past 2,000 rows it solves batches.
        options = {"gamma": 0.5 / model.best_params_["sigma"] ** 2, "max_size": min(2000, len(data.y_source))}
    elif name != "KLIEP":
        options["lambdas"] = _values(model, "ridge")
    make = partial(getattr(instance_based, name.upper()), **options, verbose=0)
    if name == "KMM" and len(data.y_source) > 2000:
        return "adapt", timed(make().fit_weights, data.X_source[:2000], data.X_target[:2000])[0] * len(
            data.y_source
        ) / 2000
    first = timed(make().fit_weights, data.X_source, data.X_target)[0]
    return "adapt", first if first > 2 else min(first, timed(make().fit_weights, data.X_source, data.X_target)[0])


def _kmm_fold(data: TransferSplit, sigma: float, ridges: list) -> None:
    source, target = data.X_source[:8192], data.X_target[:8192]
    features = Nystroem(gamma=0.5 / sigma**2, n_components=min(100, len(target)), random_state=0).fit(target)
    S, T = features.transform(source), features.transform(target)
    kept = S[: 4 * len(S) // 5]
    H, shift = kept.T @ kept / len(kept), T[: 4 * len(T) // 5].mean(axis=0) - kept.mean(axis=0)
    for penalty in ridges:
        S @ solve(H + penalty / len(data.X_source) * np.eye(len(H)), shift, assume_a="pos")


def kmm(model: Any, data: TransferSplit) -> tuple[str, float]:
    """adapt cannot tune, and is several times less accurate untuned, so a loop does that first."""
    jobs = [partial(_kmm_fold, data, sigma, _values(model, "ridge")) for sigma in _values(model, "sigma")]
    return "NumPy loop, adapt", sampled(jobs * _FOLDS) + by_adapt(model, data)[1]


def _lsif_fold(data: TransferSplit, sigma: float, ridges: list) -> None:
    S, T = (kernel(X[: 4 * len(X) // 5], data.X_target[:100], sigma) for X in (data.X_source, data.X_target))
    factor = np.linalg.cholesky(S.T @ S / len(S) + 1e-9 * np.eye(S.shape[1]))
    for penalty in ridges:
        S @ nnls(factor.T, solve_triangular(factor, T.mean(axis=0) - penalty, lower=True), maxiter=10_000)[0]


def lsif(model: Any, data: TransferSplit) -> tuple[str, float]:
    return "NNLS loop", sampled(
        [partial(_lsif_fold, data, s, _values(model, "ridge")) for s in _values(model, "sigma")] * _FOLDS
    )


def _logistic_search(data: TransferSplit, sigma: float, ridges: list) -> None:
    X = np.r_[data.X_source, data.X_target]
    model = LogisticRegressionCV(Cs=[0.5 / ridge for ridge in ridges], solver="newton-cholesky", tol=1e-6)
    model.fit(np.c_[_features(X, sigma, 100), X], np.arange(len(X)) >= len(data.X_source))


def classifier_ratio(model: Any, data: TransferSplit) -> tuple[str, float]:
    jobs = [partial(_logistic_search, data, sigma, _values(model, "ridge")) for sigma in _values(model, "sigma")]
    return "LogisticRegressionCV", sampled(jobs)


def _source_fold(data: TransferSplit, sigma: float, ridge: float) -> None:
    X, y = (values[: 4 * len(data.y_source) // 5] for values in data[:2])
    KernelRidge(alpha=ridge, kernel="rbf", gamma=0.5 / sigma**2).fit(X, y, np.ones(len(y))).predict(
        data.X_source[len(y) :]
    )


def importance_weighted(model: Any, data: TransferSplit) -> tuple[str, float]:
    centres, levels = model.estimator_.n_centers_, len(_values(model, "flattening"))
    if centres:
        jobs = [partial(_nystroem_search, data, s, _values(model, "ridge"), centres) for s in _values(model, "sigma")]
    else:
        jobs = [partial(_source_fold, data, *pair) for pair in _grid(model, "sigma", "ridge")] * _FOLDS
    return "scikit-learn loop", sampled(jobs * levels) + classifier_ratio(model.ratio_, data)[1]


def _one_step_fold(data: TransferSplit, sigma: float, ridge: float, eta: float, ratio_ridge: float) -> None:
    (X, y), centres = (values[: 4 * len(data.y_source) // 5] for values in data[:2]), data.X_target[:50]
    F, S, h = kernel(X, centres, sigma), kernel(X, centres, eta), kernel(data.X_target, centres, eta).mean(axis=0)
    H, losses, eye = S.T @ S / len(y), np.zeros(len(y)), np.eye(len(centres))
    classifier = LogisticRegression(C=0.5 / (ridge * len(y)), solver="newton-cholesky", warm_start=True)
    for _ in range(5):
        u = losses @ S / len(y)
        weights = S @ solve(H + np.outer(u, u) + ratio_ridge * eye, h, assume_a="pos").clip(min=0) + 1e-12
        if y.dtype.kind == "f":
            losses = (y - F @ solve((F.T * weights) @ F + len(y) * ridge * eye, (weights * y) @ F)) ** 2
        else:
            losses = -classifier.fit(F, y, weights).predict_log_proba(F)[np.arange(len(y)), y]


def one_step(model: Any, data: TransferSplit) -> tuple[str, float]:
    settings = _grid(model, "sigma", "ridge", "eta", "ratio_ridge")
    return "NumPy, scikit-learn loop", sampled([partial(_one_step_fold, data, *row) for row in settings] * _FOLDS)


def _diw_steps(data: TransferSplit, count: int) -> None:
    X, y = (np.resize(values, (256, *values.shape[1:])) for values in data[:2])
    network = (MLPRegressor if y.dtype.kind == "f" else MLPClassifier)(
        hidden_layer_sizes=(128, 128), batch_size=256, max_iter=1
    ).fit(X, y)
    predict = getattr(network, "predict_proba", network.predict)
    for _ in range(count):
        losses = [(predict(rows).reshape(len(rows), -1)[:, -1] - labels) ** 2 for rows, labels in ((X, y), data[2:4])]
        K, cross = (kernel(losses[0][:, None], others[:, None], 4 * losses[0].std()) for others in losses)
        network.partial_fit(X, y, sample_weight=plain.cvxopt_kmm(K, cross.mean(axis=1), 256e-4, 50).clip(min=0))


def diw(model: Any, data: TransferSplit) -> tuple[str, float]:
    """At least the weighted steps: 600 for each of two decays and three folds, and for the final fit."""
    return "MLP, cvxopt", sampled([partial(_diw_steps, data, 10)] * (7 * 60))


def _bump_sums(count: int, widths: int, X: np.ndarray) -> object:
    centres = np.resize(X, (count, X.shape[1]))
    return sum(kernel(X, centres, 1 + width) @ centres[:, 0] for width in range(widths))


def predictions(model: Any, data: TransferSplit, X: np.ndarray) -> tuple[str, float]:
    """Most models are sums of Gaussian bumps, at a few widths."""
    state, name = vars(getattr(model, "estimator_", model)), "rbf_kernel"
    if "_blend" in state:
        name, jobs = _SOURCE_MODELS, [source_model.predict for source_model in _source_models(data)]
    elif "_networks" in state:
        network = MLPRegressor(hidden_layer_sizes=(128, 128), max_iter=1).fit(*data[2:4])
        name, jobs = "MLP", [network.predict] * len(state["_networks"])
    elif fitted := state.get("_predictor") or state.get("_rounds"):
        jobs = [partial(_bump_sums, fitted.duals.any(axis=0).sum(), np.count_nonzero(fitted.sigmas))]
    else:
        fitted = state.get("_ratio") or state["_scores"]
        jobs = [partial(_bump_sums, len(fitted.centres), np.count_nonzero(fitted.widths))]
    return name, min(sum(timed(job, X)[0] for job in jobs) for _ in range(5))
