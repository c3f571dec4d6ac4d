"""Density ratios beside adapt, skada and densratio: `python -m benchmarks.ratios {accuracy,speed}`.

Install the peers with `pip install skada densratio tensorflow-cpu scikeras cvxopt "numpy<2.6"` and
`pip install --no-deps adapt`. TensorFlow 2.22 fails to import beside NumPy 2.6.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import norm

import jitl
from benchmarks.common import in_new_process, make_data, print_header, print_row, start, timed
from benchmarks.plain import kernel

Weigher = Callable[[np.ndarray, np.ndarray], np.ndarray]
ALPHA, RIDGES = 0.1, [1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1]
# The target's mean, as a length, and the spread of its first feature. The source is standard normal.
SHIFTS = ((0.5, 1.0), (1.0, 0.7))


def widths(source: np.ndarray) -> np.ndarray:
    return np.median(pdist(source[:500])) * np.array([0.25, 0.5, 1, 2, 4])


def peers() -> dict[str, dict[str, Weigher]]:
    """Each peer tunes itself on a grid scaled to the data, where it can."""
    import skada
    from adapt import instance_based as adapt
    from densratio import densratio

    def by_adapt(make: Callable[[list[float]], object]) -> Weigher:
        return lambda S, T: make(list(0.5 / widths(S) ** 2)).fit_weights(S, T)

    def by_skada(make: Callable[[list[float]], object]) -> Weigher:
        def weigh(S: np.ndarray, T: np.ndarray) -> np.ndarray:
            X, domain = np.r_[S, T], np.repeat([1, -1], [len(S), len(T)])
            return (
                make(list(0.5 / widths(S) ** 2))
                .fit(X, sample_domain=domain)
                .compute_weights(X, sample_domain=domain)[: len(S)]
            )

        return weigh

    def by_densratio(method: str, **options: object) -> Weigher:
        return lambda S, T: densratio(
            T, S, method, sigma=list(widths(S)), verbose=False, **options
        ).compute_density_ratio(S)

    def logistic(S: np.ndarray, T: np.ndarray) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        return adapt.IWC(classifier=LogisticRegression(), verbose=0).fit_weights(S, T)

    quiet = {"verbose": 0, "random_state": 0}
    return {
        "KLIEP": {
            "adapt": by_adapt(lambda gammas: adapt.KLIEP(gamma=gammas, **quiet)),
            "skada": by_skada(lambda gammas: skada.KLIEPReweightAdapter(gammas, random_state=0)),
            "densratio": by_densratio("KLIEP"),
        },
        "KMM": {
            "adapt": by_adapt(lambda gammas: adapt.KMM(gamma=gammas[2], **quiet)),
            "skada": by_skada(lambda gammas: skada.KMMReweightAdapter(gamma=gammas[2])),
        },
        "ULSIF": {
            "adapt": by_adapt(lambda gammas: adapt.ULSIF(gamma=gammas, lambdas=RIDGES, **quiet)),
            "densratio": by_densratio("uLSIF", lambda_=RIDGES),
        },
        "RuLSIF": {
            "adapt": by_adapt(lambda gammas: adapt.RULSIF(gamma=gammas, lambdas=RIDGES, alpha=ALPHA, **quiet)),
            "densratio": by_densratio("RuLSIF", lambda_=RIDGES, alpha=ALPHA),
        },
        "ClassifierRatio": {"adapt": logistic, "skada": by_skada(lambda _: skada.DiscriminatorReweightAdapter())},
        "LSIF": {},
    }


def gaussian_pair(n_features: int, shift: tuple[float, float], seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng, mean, spread = (
        np.random.default_rng(seed),
        shift[0] / n_features**0.5,
        np.r_[shift[1], np.ones(n_features - 1)],
    )
    source, target = rng.normal(size=(500, n_features)), rng.normal(mean, spread, size=(300, n_features))
    return source, target, np.exp((norm.logpdf(source, mean, spread) - norm.logpdf(source)).sum(axis=1))


def ratio_error(name: str, weights: np.ndarray, truth: np.ndarray) -> float:
    """The mean squared error once both are scaled to mean 1. Weights that vanish count as equal."""
    truth = truth / (ALPHA * truth + 1 - ALPHA) if name == "RuLSIF" else truth
    weights = np.ravel(weights) if np.sum(weights) > 0 else np.ones(len(truth))
    return float(np.mean((weights / weights.mean() - truth / truth.mean()) ** 2))


def accuracy(seeds: int) -> None:
    print_header("method", "D", "jitl", "adapt", "skada", "densratio")
    for name, others in peers().items():
        weighers = {"jitl": lambda S, T, name=name: getattr(jitl, name)().fit(S, X_target=T).weights_, **others}
        for n_features in (1, 5, 20):
            pairs = [gaussian_pair(n_features, shift, seed) for shift in SHIFTS for seed in range(seeds)]
            errors = {
                who: float(np.mean([ratio_error(name, weigh(S, T), r) for S, T, r in pairs]))
                for who, weigh in weighers.items()
            }
            print_row(name, n_features, *(errors.get(who, "") for who in ("jitl", "adapt", "skada", "densratio")))


def ours(name: str, source: np.ndarray, target: np.ndarray, params: dict) -> object:
    return getattr(jitl, name)(**params, standardize=False).fit(source, X_target=target)


def speed() -> None:
    from adapt import instance_based as adapt

    S, _, T, *_ = make_data(2000, 1000)
    sigmas, others = widths(S), peers()
    print_header("work", "peer", "peer s", "jitl s", "first call s", "ratio", "jitl's objective", "peer's")

    def report(work: str, peer: str, seconds: float, timing: object, *objectives: float) -> None:
        ratio = f"{seconds / timing.compiled:.1f}x"
        print_row(
            work,
            peer,
            seconds,
            timing.compiled,
            timing.first,
            ratio,
            *([f"{value:.9g}" for value in objectives] or ["", ""]),
        )

    timing = in_new_process(ours, "KLIEP", S, T, {"sigma": sigmas})
    seconds, _ = timed(others["KLIEP"]["adapt"], S, T)
    # The objectives are compared at jitl's width and centres.
    sigma, centres = timing.result.best_params_["sigma"], timing.result.centers_
    theirs = adapt.KLIEP(gamma=0.5 / sigma**2, verbose=0)
    theirs._centers_selection = lambda *_: (
        centres,
        kernel(T, centres, sigma),
        kernel(centres, S, sigma).mean(axis=1)[:, None],
    )
    theirs.fit_weights(S, T)
    objectives = (-np.log(ratios).mean() for ratios in (timing.result.predict(T), theirs.predict_weights(T)))
    report("KLIEP, 5 widths", "adapt", seconds, timing, *objectives)

    timing = in_new_process(ours, "KMM", S, T, {"sigma": sigmas[2], "ridge": 0})
    seconds, weights = timed(adapt.KMM(gamma=0.5 / sigmas[2] ** 2, max_size=len(S), verbose=0).fit_weights, S, T)
    K, pull = kernel(S, S, sigmas[2]), len(S) * kernel(S, T, sigmas[2]).mean(axis=1)
    report("KMM", "adapt", seconds, timing, *(w @ K @ w / 2 - pull @ w for w in (timing.result.weights_, weights)))

    timing = in_new_process(ours, "RuLSIF", S, T, {"sigma": sigmas, "ridge": RIDGES, "alpha": ALPHA}, repeats=9)
    for peer, weigh in others["RuLSIF"].items():
        report("RuLSIF, 5 x 7", peer, float(np.median([timed(weigh, S, T)[0] for _ in range(9)])), timing)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    start()
    warnings.simplefilter("ignore")
    accuracy(options.seeds) if options.what == "accuracy" else speed()
