"""Trains one network for the DIW estimators: on both domains under dynamic weights, or on the target alone."""

from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jitl import neural
from jitl.data.domain import Domain
from jitl.data.record import Data
from jitl.data.scaling import FARTHEST, Scaling, moments
from jitl.neural.network import TrainedNetwork, Training, batch_loss
from jitl.runtime.padding import padded_size

# Loss matching tells good rows from bad only if the network fits the target's sooner than the source's.
_TARGET_SHARE = 0.25
_WARM_UP_SHARE = 0.05
# In standard deviations. A stray label's loss would otherwise outweigh even a weight near 0.
_FARTHEST_LABEL = 20


class Setting(NamedTuple):
    borrows: bool
    weight_decay: float


def pool_size(n_source: int, n_target: int) -> int:
    return max(n_source + n_target, int(n_source / (1 - _TARGET_SHARE)))


def _scaling(source: Domain, target: Domain, units: np.ndarray) -> Scaling:
    """Centred on the target, which a decayed network could not reach from far away."""
    scaling = Scaling.of(source, target, units, standardize=True)
    mean, spread = map(float, moments(target.y, target.weights))
    offset = moments(target.X, target.weights)[0]
    return Scaling(offset, scaling.feature_unit, mean, max(spread, scaling.label_unit), FARTHEST)


def _class_ratios(source: np.ndarray, target: np.ndarray, n_classes: int) -> np.ndarray:
    """Each class's share in the target over that in the source, shrunk to 1 as far as chance explains the difference.

    Losses alone cannot show that the classes' shares differ.
    """
    usual = (np.bincount(source, minlength=n_classes) + 0.5) / (len(source) + n_classes / 2)
    seen = (np.bincount(target, minlength=n_classes) + usual) / (len(target) + 1)
    surprise = len(target) * ((seen - usual) ** 2 / usual).sum()
    return 1 + (seen / usual - 1) * (1 - 2 * n_classes / max(surprise, 2 * n_classes))


class Trainer(NamedTuple):
    data: Data
    matching: str
    seed: int
    bar: tqdm

    @property
    def n_classes(self) -> int:
        """0 for regression."""
        return 0 if self.data.classes is None else len(self.data.classes)

    def __call__(self, training: Training, setting: Setting, rows: np.ndarray) -> tuple[TrainedNetwork, np.ndarray]:
        """The network for some of the target's rows, and the source rows' last weights."""
        source, target = (
            self.data.source.domain.rows(slice(None if setting.borrows else 0)),
            self.data.target.domain.rows(rows),
        )
        scaling, n, n_outputs = _scaling(source, target, self.data.encoding.units), len(source.y), self.n_classes or 1
        (X, y), loss = self._scaled(target, scaling), batch_loss("classes" if self.n_classes else "squared")
        apply, params, optimizer = training.learner(X.shape[1], n_outputs, setting.weight_decay, self.seed)
        state, size = neural.init(params, optimizer), min(training.batch_size, padded_size(len(self.data.target)))
        options: dict[str, Any] = {"steps": training.steps, "seed": self.seed, "progress": self.bar}
        if setting.borrows:
            copies, (X_source, y_source) = np.arange(pool_size(n, len(y)) - n) % len(y), self._scaled(source, scaling)
            if self.n_classes:
                ratios = _class_ratios(y_source, y, self.n_classes)[y_source]
                options["weights"] = np.r_[ratios / ratios.mean(), np.ones(len(copies))]
            step = neural.diw_step(apply, loss, optimizer, self.matching, int(_WARM_UP_SHARE * training.steps))
            pool = np.r_[X_source, X[copies]], np.r_[y_source, y[copies]]
            result = neural.train(step, state, pool, (X, y), batch_size=(training.batch_size, size), **options)
        else:
            result = neural.train(
                neural.weighted_step(apply, loss, optimizer), state, (X, y), batch_size=size, **options
            )
        return training.trained(result.state.params, n_outputs, scaling), result.weights[:n]

    def _scaled(self, rows: Domain, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
        X, y = (
            scaling.features(rows.X).astype(np.float32),
            scaling.labels(rows.y).clip(-_FARTHEST_LABEL, _FARTHEST_LABEL),
        )
        return X, rows.y.astype(np.int32) if self.n_classes else y.astype(np.float32)[:, None]
