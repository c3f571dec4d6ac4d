"""What dynamic importance weighting costs, and gains on small data: `python -m benchmarks.diw`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import jitl
from benchmarks import images, plain
from benchmarks.common import print_header, print_row, start, timed
from jitl import neural
from jitl.neural.networks import perceptron


def milliseconds(work: Callable[[], Any], repeats: int) -> float:
    return 1e3 * float(np.median([timed(lambda: jax.block_until_ready(work()))[0] for _ in range(repeats + 1)][1:]))


def speed() -> None:
    rng, adam = np.random.default_rng(0), optax.adam(1e-3)
    networks = {
        "LeNet": (images.apply, images.lenet(10, 0), (28, 28), 15),
        "64-128-128-10": (*perceptron((128, 128), 64, 10, jax.random.key(0)), (64,), 300),
    }
    print_header("batches of 256", "plain step, ms", "DIW, loss", "ratio", "DIW, hidden", "ratio")
    for name, (apply, params, shape, repeats) in networks.items():
        source, target = jax.device_put(
            [(rng.random((256, *shape), "f"), rng.integers(10, size=256)) for _ in range(2)]
        )
        model, state = (apply, images.cross_entropy, adam), neural.init(jax.device_put(params), adam)
        usual = milliseconds(partial(neural.weighted_step(*model), state, source), repeats)
        ours = [
            milliseconds(partial(neural.diw_step(*model, kind), state, source, target), repeats)
            for kind in ("loss", "hidden")
        ]
        print_row(name, usual, ours[0], f"{ours[0] / usual:.2f}", ours[1], f"{ours[1] / usual:.2f}")
    # Losses as they are midway through training, with 40% wrong labels.
    source, target = (
        np.where(rng.random(256) < 0.4, rng.gamma(9, 0.5, 256), rng.gamma(0.5, 1, 256)),
        rng.gamma(0.5, 1, 256),
    )
    K, cross = (
        plain.kernel(source[:, None], other[:, None], 4 * np.r_[source, target].std()) for other in (source, target)
    )
    theirs = partial(plain.cvxopt_kmm, K, cross.mean(axis=1), 256e-4, 50)
    ours = partial(neural.match_losses, *jax.device_put((source, target)))
    times = milliseconds(ours, 300), milliseconds(theirs, 20)
    print_header("weight solve, ms", "cvxopt, ms", "ratio", "largest difference in a weight")
    print_row(*times, f"{times[1] / times[0]:.0f}x", float(np.abs(ours().solution - theirs()).max()))


def digits() -> None:
    (X, y), results = load_digits(return_X_y=True), []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        clean, test, source = np.split(rng.permutation(len(y)), [100, 600])
        wrong = rng.random(len(source)) < 0.4
        noisy = (y[source] + wrong * rng.integers(1, 10, len(source))) % 10
        models = (
            jitl.DIWClassifier().fit(X[source], noisy, X_target=X[clean], y_target=y[clean]),
            jitl.DIWClassifier().fit(X[np.r_[source, clean]], np.r_[noisy, y[clean]]),
            jitl.DIWClassifier().fit(X[clean], y[clean]),
        )
        weights = models[0].weights_
        results.append(
            [*(100 * m.score(X[test], y[test]) for m in models), weights[wrong].mean(), weights[~wrong].mean()]
        )
    print_header("DIWClassifier, % (SD)", "unweighted", "clean only", "mean weight: wrong labels", "right labels")
    print_row(
        *(images.summary(column) for column in np.transpose(results)[:3].tolist()),
        *np.mean(results, axis=0)[3:].round(2),
    )


if __name__ == "__main__":
    start()
    speed()
    digits()
