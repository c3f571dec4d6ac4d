"""Cross-validates and fits any table of settings, for one covariate-shift method."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import jax
import numpy as np

from jitl.core import Status
from jitl.data.centres import MOST_STREAMED_MEMBERS, sample_size
from jitl.data.domain import Split, sampled_rows, shares_of
from jitl.data.folds import restricted
from jitl.runtime.batching import rows_of
from jitl.runtime.hardware import Hardware
from jitl.runtime.jobs import Job, finished, side_by_side
from jitl.runtime.padding import padded_rows, padded_size
from jitl.runtime.streaming import LARGE_BLOCK, Stream
from jitl.shift.all_rows import AllRows
from jitl.shift.programs import Coefficients, Method, Outcome, Sample, Samples, evaluate_settings
from jitl.tuning.evaluator import Evaluator, HeldOut
from jitl.tuning.scores import Scores
from jitl.tuning.settings import Settings, as_params, columns_of, distinct, product, rounded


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
    streams: bool = False  # tune on a sample, then fit on all rows in blocks
    final_size: int = 0  # of the square matrices that the estimator solves after the search, if it does

    def with_centres(self, count: int) -> ShiftStudy:
        """0 is the exact path. The count itself is the user's on either."""
        final_size = self.final_size if count or not self.final_size else len(self.X_source)
        return replace(self, streams=bool(count), final_size=final_size)

    @cached_property
    def sample(self) -> ShiftStudy:
        """The study that tuning runs, whose centres the final fit keeps."""
        if not self.streams:
            return self
        source, target = (
            sampled_rows(len(X), sample_size(self.n_centres), self.seed) for X in (self.X_source, self.X_target)
        )
        return replace(
            self,
            X_source=self.X_source[source],
            targets=self.targets[source],
            X_target=self.X_target[target],
            splits=restricted(self.splits, target, len(self.X_target)),
            streams=False,
        )

    def evaluator(self, hardware: Hardware) -> ShiftEvaluator:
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
        if self.streams:
            return sampled_rows(len(self.X_target), sample_size(self.n_centres), self.seed)[self.sample.centres]
        X, count = self.X_target, min(self.n_centres, len(self.X_target))
        random = self.target_order()[: max(1, round(count * self.method.random_share))]
        columns, nearest, chosen = np.ascontiguousarray(X.T), np.full(len(X), np.inf), []
        for index in range(count):
            chosen.append(random[index] if index < len(random) else rounded(nearest, 9).argmax())
            nearest = np.minimum(nearest, ((columns - X[chosen[-1], :, None]) ** 2).sum(axis=0))
            nearest[chosen[-1]] = -1
        return np.sort(chosen)

    @property
    def padded_centres(self) -> np.ndarray:
        """Padded with -1 where the target has fewer rows than centres, so that its size does not shape the programs."""
        size = min(self.n_centres, padded_size(len(self.X_target)))
        return np.pad(self.centres, (0, size - len(self.centres)), constant_values=-1)

    def source_splits(self) -> list[Split]:
        """Splits of the shuffled source, one for each of the target's."""
        rows, count = np.arange(len(self.X_source)), min(max(2, len(self.splits)), len(self.X_source))
        return [(rows[rows % count != fold % count], rows[fold % count :: count]) for fold in range(len(self.splits))]


def _sample(X: np.ndarray, splits: Sequence[Split]) -> Sample:
    train, test = np.zeros((2, 1 + len(splits), padded_size(len(X))))
    for fold, (train_rows, test_rows) in enumerate([(np.arange(len(X)), np.arange(0)), *splits]):
        train[fold, train_rows], test[fold, test_rows] = 1, 1
    return Sample(padded_rows(X), shares_of(train), shares_of(test))


class ShiftEvaluator(Evaluator):
    """The vote reads `Method.row_errors`."""

    def __init__(self, study: ShiftStudy, hardware: Hardware) -> None:
        self.study, self.hardware, self.grid = study, hardware, study.grid
        if size := study.final_size:
            work = f"{len(study.X_source):,} source rows with {size:,} centres"
            hardware.spare_numbers(
                padded_size(size) * (5 * padded_size(size) + 3 * LARGE_BLOCK),
                study.dtype,
                work,
                "lower n_centers, or use a sample of the source",
            )
        if study.streams:
            n, m, size = len(study.X_source), len(study.X_target), min(study.n_centres, len(study.X_target))
            needed, on_host = study.method.target_matrices * m * size, 3 * (n + m) * study.X_source.shape[1]
            work = f"{n:,} source and {m:,} target rows with {size:,} centres"
            hardware.spare_numbers(needed, study.dtype, work, "lower n_centers, or use a sample of the target", on_host)
        study = study.sample
        self.n_scores, self.shared_first = study.method.score_count(len(study.splits)), study.method.widths
        rows, folds = padded_size(len(study.X_source)) + padded_size(len(study.X_target)), 1 + len(study.splits)
        columns = len(study.padded_centres) + study.X_source.shape[1] + study.targets.shape[1] ** 2
        working = 8 * rows * columns + 4 * columns**2
        spare = hardware.spare_numbers(
            working + 4 * folds * rows,
            study.dtype,
            f"{rows:,} rows of {columns:,} numbers",
            "use fewer rows or centres",
        )
        wanted, fitting = hardware.policy.chunk_size(256), max(1, spare // (8 * rows))
        self.chunk_size, self.chunks_at_once = min(wanted, fitting), hardware.policy.chunks_at_once(fitting // wanted)
        self._fitting, self.most_members = (
            max(1, spare // (working * folds)),
            MOST_STREAMED_MEMBERS if self.study.streams else None,
        )
        # Scoring fits each setting on all rows too, which `search` keeps for `fit`.
        self._coefficients: dict[tuple, Coefficients] | None = None
        self._stream, order = Stream(hardware, study.dtype, max(1, spare // (8 * working))), study.source_order()
        target = _sample(study.X_target, study.splits)
        self._samples = self._stream.batcher.put(
            Samples(
                _sample(study.X_source[order], study.source_splits()),
                target,
                padded_rows(study.targets[order]),
                study.padded_centres,
                np.r_[study.target_order(), len(study.X_target) : len(target.X)],
            )
        )

    def cross_validate(self, settings: Settings) -> Job[HeldOut]:
        scores, outcome = yield from self._evaluate(settings, scoring=True)
        if self._coefficients is not None:
            for index, setting in enumerate(settings.tolist()):
                self._coefficients[setting] = {name: values[index] for name, values in outcome.coefficients.items()}
        return HeldOut(scores, outcome.row_errors)

    def search(self, average: bool) -> HeldOut:
        """A method that cannot stream is tuned on a sample of many rows, and holds all for the final members alone."""
        study = self.study
        if not study.method.streams and max(len(study.X_source), len(study.X_target)) > sample_size(study.n_centres):
            return replace(study, streams=True).sample.evaluator(self.hardware).search(average)
        self._coefficients = {}
        return super().search(average)

    def votes(self, held_out: HeldOut) -> np.ndarray:
        settings, usable = held_out.scores.settings, held_out.scores.ranking()
        for name in self.study.method.settled_first:
            usable = usable[settings[name][usable] == settings[name][usable[0]]]
        # The widest kernel under the largest penalty.
        flattest = np.lexsort(list(columns_of(settings[usable]).values())[::-1])[-1]
        return np.bincount(usable, self.study.method.shares(held_out.by_row[usable], flattest), len(settings))

    def fit(self, settings: Settings) -> tuple[Coefficients, np.ndarray]:
        """For each width, the coefficients (settings, B + D + 1, C)."""
        if self._coefficients:
            known = [self._coefficients[setting] for setting in settings.tolist()]
            return self._on_all_rows(settings, jax.tree.map(lambda *each: np.stack(each), *known))
        scores, outcome = finished(self._evaluate(settings, scoring=False))
        if scores.status.any():
            return outcome.coefficients, scores.status
        return self._on_all_rows(settings, outcome.coefficients)

    def _evaluate(self, settings: Settings, scoring: bool) -> Job[tuple[Scores, Outcome]]:
        """Fit each setting on all rows and, if `scoring`, in each fold."""
        method, items = self.study.method, rows_of(columns_of(product(self.study.constants, settings)))
        _, groups = distinct(settings, method.widths)
        options = {"method": method, "vectorise": self.hardware.policy.vectorises}
        width = self.hardware.policy.width("settings", np.bincount(groups).max(), self._fitting)
        shared = self._samples, np.array(scoring)
        outcome = yield self._stream.batcher.map(evaluate_settings, shared, items, groups, width, **options)
        results = [*outcome.coefficients.values(), *([outcome.errors] if scoring else [])]
        finite = np.ones(len(settings), bool)
        for values in results:
            finite &= np.isfinite(values).reshape(len(settings), -1).all(axis=1)
        status = np.maximum(outcome.status, np.where(finite, Status.CONVERGED, Status.NOT_FINITE))
        errors = np.where(status[:, None] == Status.CONVERGED, outcome.errors.astype(float), np.nan)
        return Scores(settings, errors, status), outcome

    def _on_all_rows(self, settings: Settings, coefficients: Coefficients) -> tuple[Coefficients, np.ndarray]:
        """From the coefficients of a study's sample to those of all its rows, and each setting's status."""
        study, status = self.study, np.zeros(len(settings), int)
        if not (study.streams and coefficients):
            return coefficients, status
        rows = AllRows(self._stream, study.X_source, study.X_target, study.X_target[study.centres])
        starts, fitted = coefficients["sigma"], np.zeros(coefficients["sigma"].shape)
        real = np.r_[: len(study.centres), len(study.padded_centres) : starts.shape[1]]
        each = enumerate(as_params(product(study.constants, settings)))
        jobs = (study.method.refit(rows, setting, starts[index, real, 0]) for index, setting in each)
        for index, (values, solved) in enumerate(finished(side_by_side(jobs))):
            status[index] = solved if np.isfinite(values).all() else Status.NOT_FINITE
            fitted[index, real[: len(values)], 0] = values
        return {"sigma": fitted}, status
