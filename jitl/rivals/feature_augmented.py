"""Daumé's (2007) feature augmentation, with kernel ridge: FS-KRR."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jitl.tuning.estimator import Hyperparameter
from jitl.weighting.evaluator import Study
from jitl.weighting.ridge import WeightedKernelRidge
from jitl.weighting.task import Task


class FeatureAugmentedRidge(WeightedKernelRidge):
    """Kernel ridge with one shared function and one more for each domain.

    Source features become (φ, φ, 0) and target features (φ, 0, φ), so the kernel is 2k within a domain and k across.
    Parameters and attributes are those of `WeightedKernelRidge`, but `source_strength` is 1 unless you change it,
    and there is no low-rank path.
    """

    def __init__(
        self,
        *,
        sigma: Hyperparameter = None,
        ridge: Hyperparameter = None,
        source_strength: Hyperparameter = 1.0,
        cv: Any = 5,
        standardize: bool = True,
        average: bool | str = "auto",
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            sigma=sigma,
            ridge=ridge,
            source_strength=source_strength,
            cv=cv,
            n_centers="exact",
            standardize=standardize,
            average=average,
            dtype=dtype,
        )

    def _study_of(self, task: Task, given: dict[str, np.ndarray | None]) -> Study:
        return super()._study_of(replace(task, within_domain=2.0), given)
