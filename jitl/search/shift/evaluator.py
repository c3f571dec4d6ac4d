"""Cross-validates and fits any table of settings, for one covariate-shift method."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jitl.core import Status
from jitl.search.batching import Batcher, rows_of
from jitl.search.hardware import Hardware
from jitl.search.scores import Scores
from jitl.search.settings import Settings, columns_of, distinct, product, rounded
from jitl.search.shift.programs import Method, Outcome, Sample, Samples, evaluate_settings
from jitl.search.task import Split, padded_rows, padded_size, shares_of


@dataclass(frozen=True)
class ShiftStudy:
    """Scaled rows, (train, test) splits of the target, and what to search."""

    X_source: np.ndarray
    targets: np.ndarray  # (source rows, C)
    X_target: np.ndarray
    splits: Sequence[Split]
    n_centres: int
    seed: int
    method: Method
    grid: dict[str, np.ndarray]
    dtype: np.dtype
    constants: dict[str, float] = field(default_factory=dict)  # numbers that the method reads from every setting

    def evaluator(self, hardware: Hardware) -> "ShiftEvaluator":
        return ShiftEvaluator(self, hardware)

    def target_order(self) -> np.ndarray:
        return np.random.default_rng([self.seed, 0]).permutation(len(self.X_target))

    def source_order(self) -> np.ndarray:
        return np.random.default_rng([self.seed, 1]).permutation(len(self.X_source))

    @cached_property
    def centres(self) -> np.ndarray:
        """The target rows that carry a bump: random ones, then each time the row farthest from those before.

        A ratio is largest in the target's tails, which random rows seldom reach.
        """
        X, count = self.X_target, min(self.n_centres, len(self.X_target))
        random = self.target_order()[: max(1, round(count * self.method.random_share))]
        columns, nearest, chosen = np.ascontiguousarray(X.T), np.full(len(X), np.inf), []
        for index in range(count):
            chosen.append(random[index] if index < len(random) else rounded(nearest, 9).argmax())
            nearest = np.minimum(nearest, ((columns - X[chosen[-1], :, None]) ** 2).sum(axis=0))
            nearest[chosen[-1]] = -1
        return np.sort(chosen)

    def source_splits(self) -> list[Split]:
        """Splits of the shuffled source, one for each of the target's."""
        rows, count = np.arange(len(self.X_source)), min(max(2, len(self.splits)), len(self.X_source))
        return [(rows[rows % count != fold % count], rows[fold % count :: count]) for fold in range(len(self.splits))]


def _sample(X: np.ndarray, splits: Sequence[Split]) -> Sample:
    train, test = np.zeros((2, 1 + len(splits), padded_size(len(X))))
    for fold, (train_rows, test_rows) in enumerate([(np.arange(len(X)), np.arange(0)), *splits]):
        train[fold, train_rows], test[fold, test_rows] = 1, 1
    return Sample(padded_rows(X), None, shares_of(train), shares_of(test))


class ShiftEvaluator:
    def __init__(self, study: ShiftStudy, hardware: Hardware) -> None:
        self.study, self.hardware, self.grid = study, hardware, study.grid
        self.n_scores, self.shared_first = study.method.score_count(len(study.splits)), study.method.widths
        rows, folds = padded_size(len(study.X_source)) + padded_size(len(study.X_target)), 1 + len(study.splits)
        columns = len(study.centres) + study.X_source.shape[1] + study.targets.shape[1] ** 2
        working = 8 * rows * columns + 4 * columns**2
        spare = hardware.spare_numbers(
            working + 4 * folds * rows,
            study.dtype,
            f"{rows:,} rows of {columns:,} numbers",
            "use fewer rows or centres",
        )
        self._width = 8 if hardware.is_cpu else max(1, min(64, spare // (working * folds)))
        self.chunk_size = max(1, min(256 * len(hardware.devices), spare // (8 * rows)))
        self._batcher, order = Batcher(hardware, study.dtype), study.source_order()
        target = _sample(study.X_target, study.splits)
        self._samples = self._batcher.put(
            Samples(
                _sample(study.X_source[order], study.source_splits()),
                target,
                padded_rows(study.targets[order]),
                study.centres,
                np.r_[study.target_order(), len(study.X_target) : len(target.X)],
            )
        )

    def expand(self) -> Settings:
        return product(self.grid)

    def evaluate(self, settings: Settings, scoring: bool = True) -> tuple[Scores, Outcome]:
        """Fit each setting on all rows and, if `scoring`, in each fold."""
        method, items = self.study.method, rows_of(columns_of(product(self.study.constants, settings)))
        _, groups = distinct(settings, method.widths)
        shared, options = (self._samples, np.array(scoring)), {"method": method, "vectorise": not self.hardware.is_cpu}
        outcome = self._batcher.map(evaluate_settings, shared, items, groups, self._width, **options)
        results = [*outcome.coefficients.values(), *([outcome.errors] if scoring else [])]
        finite = np.all([np.isfinite(values).reshape(len(settings), -1).all(axis=1) for values in results], axis=0)
        status = np.maximum(outcome.status, np.where(finite, Status.CONVERGED, Status.NOT_FINITE))
        return Scores(
            settings, np.where(status[:, None] == Status.CONVERGED, outcome.errors.astype(float), np.nan), status
        ), outcome

    def score(self, settings: Settings) -> Scores:
        return self.evaluate(settings)[0]
