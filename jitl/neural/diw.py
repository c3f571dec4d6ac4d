"""Dynamic importance weighting (Fang, Lu, Niu & Sugiyama 2020), for tables."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from jitl.data.domain import Domain, Split
from jitl.data.folds import target_splits, trainable
from jitl.data.parsing import Needs, parse
from jitl.data.record import Data
from jitl.estimators.base import Classifier, Regressor, WeightingEstimator
from jitl.estimators.checks import check_choice, checked_count
from jitl.neural.network import Network, TrainedNetwork, Training
from jitl.neural.weighted_training import Setting, Trainer, pool_size
from jitl.progress import progress_bar
from jitl.runtime.hardware import computing_in
from jitl.tuning.scores import win_shares

# A strong decay keeps noisy labels from being memorised, and a weak one suits clean labels.
_WEIGHT_DECAYS = (3.0, 0.3)
_MOST_TUNING_STEPS, _LEAST_SHARE = 1200, 0.1


class _DIW(WeightingEstimator, ABC):
    __metadata_request__fit: ClassVar = {"groups": True}
    _networks: list[tuple[float, TrainedNetwork]]

    def __init__(
        self,
        network: Network | None = None,
        *,
        matching: str = "loss",
        cv: Any = 3,
        random_state: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.network = network
        self.matching = matching
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    @abstractmethod
    def _row_errors(self, network: TrainedNetwork, rows: Domain) -> np.ndarray: ...

    def _fit(self, data: Data) -> Self:
        check_choice("matching", self.matching, ("loss", "hidden"))
        seed, source, target = checked_count("random_state", self.random_state, 0), data.source, data.target
        network = Network() if self.network is None else self.network
        pooled, alone = (Training.of(network, pool_size(n, len(target.y))) for n in (len(source.y), 0))
        short = pooled._replace(steps=min(pooled.steps, _MOST_TUNING_STEPS))
        final = {True: pooled, False: alone._replace(steps=max(alone.steps, short.steps))}
        decays = _WEIGHT_DECAYS if pooled.weight_decay is None else (pooled.weight_decay,)
        settings = [Setting(borrows, decay) for borrows in (True, False)[not len(source.y) :] for decay in decays]
        splits = (
            []
            if self.cv is None or len(settings) == 1
            else trainable(target_splits(self.cv, target.domain, target.groups, seed))
        )
        with (
            computing_in(np.dtype(np.float32)),
            progress_bar(len(splits) * len(settings) * short.steps + pooled.steps, "steps", self.progress) as bar,
        ):
            trainer = Trainer(data, self.matching, seed, bar)
            shares = self._voted(trainer, short, settings, splits) if splits else np.ones(1)
            # The best setting that borrows is trained in any case, for its weights.
            first, used = int(np.argmax(shares[: len(decays)])), np.flatnonzero(shares).tolist()
            members = {index: settings[index] for index in (first, *used)}
            bar.total += sum(final[setting.borrows].steps for setting in members.values()) - pooled.steps
            fits = {index: trainer(final[s.borrows], s, np.arange(len(target.y))) for index, s in members.items()}
        weights = data.at_given_rows(fits[first][1])
        attributes = {
            **({} if data.classes is None else {"classes_": data.classes}),
            "n_copies_": data.n_copies,
            "_networks": [(float(shares[index]), fits[index][0]) for index in used],
            "members_": [(float(shares[index]), settings[index]._asdict()) for index in used],
            "weights_": weights / weights.mean() if weights.any() else weights,
        }
        return self._set_fitted(attributes, data.encoding)

    def _voted(self, trainer: Trainer, training: Training, settings: list[Setting], splits: list[Split]) -> np.ndarray:
        def errors(setting: Setting, split: Split) -> np.ndarray:
            return self._row_errors(trainer(training, setting, split[0])[0], trainer.data.target.domain.rows(split[1]))

        losses = np.array([np.concatenate([errors(setting, split) for split in splits]) for setting in settings])
        shares = win_shares(losses, np.concatenate([test for _, test in splits]), concentration=1)
        shares[shares < _LEAST_SHARE] = 0
        return shares / shares.sum()


class DIWRegressor(Regressor, _DIW):
    """A network that trains on both domains, with each batch reweighted to look like a batch of the target.

    Parameters
    ----------
    network
        A `Network`. None means its defaults.
    matching
        "loss" matches the examples' losses. "hidden" matches the last hidden layer's outputs, with the labels.
    cv
        A count of shuffled folds, a splitter or a list of (train, test) indices, over the labelled target rows. They
        choose between two weight decays, and whether to use the source. None trains one weighted network.
    random_state
        Seeds the parameters, the batches and the folds.
    progress
        Whether to show a progress bar. By default, only for long work on a terminal or in a notebook.

    Attributes
    ----------
    weights_
        Each source row's weight when it was last drawn, with a mean of 1.
    members_
        The (share, setting) pairs whose predictions are averaged.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit, on any form of data that `DITL.fit` takes. Rows of one domain train without weights."""
        return self._fit(parse(X, y, X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups))

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Predict the target's label for each row of X."""
        rows = self._checked_rows(X, sample_domain)
        return np.sum([share * net.scaling.original_labels(net(rows)[:, 0]) for share, net in self._networks], axis=0)

    def _row_errors(self, network: TrainedNetwork, rows: Domain) -> np.ndarray:
        return (network.scaling.original_labels(network(rows.X)[:, 0]) - rows.y) ** 2


class DIWClassifier(Classifier, _DIW):
    """`DIWRegressor` for classes. It suits a source whose labels are partly wrong, beside a few that you trust."""

    classes_: np.ndarray

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """As `DIWRegressor.fit`. Stacked target rows without a class have NaN, None or skada's -1."""
        data = parse(
            X, y, Needs(classes=True), X_target=X_target, y_target=y_target, sample_domain=sample_domain, groups=groups
        )
        data.require_two_classes()
        return self._fit(data)

    def predict_proba(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Each class's probability in the target, in the order of `classes_`."""
        rows = self._checked_rows(X, sample_domain)
        return np.sum([share * softmax(network(rows), axis=1) for share, network in self._networks], axis=0)

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """The likeliest class."""
        likeliest = self.predict_proba(X, sample_domain=sample_domain).argmax(axis=1)
        return self.classes_[likeliest]

    def _row_errors(self, network: TrainedNetwork, rows: Domain) -> np.ndarray:
        """Brier's score, which one confident mistake cannot dominate."""
        return ((softmax(network(rows.X), axis=1) - (rows.y[:, None] == np.arange(network.n_outputs))) ** 2).sum(axis=1)
