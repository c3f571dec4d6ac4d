"""The one-step estimators' fit with a network."""

from typing import Any

import numpy as np

from jitl import neural
from jitl.data.scaling import Scaling
from jitl.neural.network import TrainedNetwork, Training, batch_loss

_WEIGHT_DECAY = 0.3
_WEIGHER_LAYERS, _WEIGHER_RATE, _WEIGHER_SHARE = (32,), 3e-3, 0.5


def fit_networks(
    network: Any,
    source: tuple[np.ndarray, np.ndarray],
    X_target: np.ndarray,
    scaling: Scaling,
    loss: str,
    rounds: int,
    seed: int,
) -> tuple[TrainedNetwork, np.ndarray]:
    """The predictor for unscaled features and scaled targets (n, C), and the source's weights."""
    (X, targets), training = source, Training.of(network, len(source[0]))
    X, X_target = (scaling.features(rows).astype(np.float32) for rows in (X, X_target))
    if loss == "tukey":
        # It has no gradient far from the first predictions, which are near 0.
        centre = float(np.median(targets))
        targets, scaling = (
            targets - centre,
            scaling._replace(label_offset=scaling.label_offset + centre * scaling.label_unit),
        )
    steps = -(-training.steps // rounds)
    decay = _WEIGHT_DECAY if training.weight_decay is None else training.weight_decay
    weigher = training._replace(layers=_WEIGHER_LAYERS, learning_rate=_WEIGHER_RATE).learner(
        X.shape[1], 1, _WEIGHT_DECAY, seed
    )
    result = neural.alternate(
        training.learner(X.shape[1], targets.shape[1], decay, seed),
        weigher._replace(apply=neural.Bounded(weigher.apply)),
        batch_loss(loss),
        (X, targets.astype(np.float32)),
        X_target,
        rounds=rounds,
        steps=(int(np.ceil(_WEIGHER_SHARE * steps)), steps),
        batch_size=training.batch_size,
        seed=seed,
    )
    return training.trained(result.state.params, targets.shape[1], scaling), result.weights
