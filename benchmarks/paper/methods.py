"""The splits and the methods of the paper's tables."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import jitl
from benchmarks.common import fit
from benchmarks.paper.published import Block
from jitl.datasets import TransferSplit, draw_split, load_domains, load_features, shift_labels, threshold_split

REFERENCE, POOLED = "KRR (P)", "KRR*"
_TEST_ROWS = 1000
_load_domains, _load_features = cache(load_domains), cache(load_features)


def split_of(block: Block, n_target: int, trial: int, folder: str | None) -> TransferSplit:
    """Within a trial, the rows of a block share their source and test rows, and their targets are nested."""
    sizes = block.n_source, max(block.rows), _TEST_ROWS
    if block.data in ("abalone", "elevators"):
        split = threshold_split(*_load_features(block.data, folder), block.nu, *sizes, seed=trial)
    else:
        (X_source, y_source), (X_target, y_target) = _load_domains(block.data, folder)
        if block.nu:
            low, span = y_source.min(), np.ptp(y_source)
            y_source, y_target = (y_source - low) / span, shift_labels((y_target - low) / span, block.nu)
        split = draw_split((X_source, y_source), (X_target, y_target), *sizes, seed=trial)
    return split._replace(X_target=split.X_target[:n_target], y_target=split.y_target[:n_target])


def _pooled(data: TransferSplit, dtype: str, weights: np.ndarray | None = None) -> Any:
    return fit(jitl.WeightedKernelRidge(source_strength=1, average=False, dtype=dtype), data, sample_weight=weights)


# Each maps a split and the kernel searches' dtype to a fitted model.
METHODS: dict[str, Callable[[TransferSplit, str], Any]] = {
    REFERENCE: lambda data, _: jitl.WeightedKernelRidge(average=False).fit(data.X_target, data.y_target),
    "KRR (S)": lambda data, dtype: jitl.WeightedKernelRidge(dtype=dtype).fit(data.X_source, data.y_source),
    POOLED: _pooled,
    "FS-KRR": lambda data, dtype: fit(jitl.FeatureAugmentedRidge(average=False, dtype=dtype), data),
    "KMM": lambda data, dtype: _pooled(data, dtype, fit(jitl.KMM(joint=True, dtype=dtype), data).weights_),
    "ATL": lambda data, dtype: fit(jitl.AdaptiveTransferGP(dtype=dtype), data),
    "TLB": lambda data, dtype: fit(jitl.TwoStageTrAdaBoost(dtype=dtype), data),
    "KLIEP": lambda data, dtype: _pooled(data, dtype, jitl.KLIEP().fit(data.X_source, X_target=data.X_target).weights_),
    "KLITL paper": lambda data, dtype: fit(jitl.KLITL(procedure="paper", dtype=dtype), data),
    "DITL paper": lambda data, dtype: fit(jitl.DITL(procedure="paper", dtype=dtype), data),
    "KLITL": lambda data, dtype: fit(jitl.KLITL(dtype=dtype), data),
    "DITL": lambda data, dtype: fit(jitl.DITL(dtype=dtype), data),
    "TransferRegressor": lambda data, _: fit(jitl.TransferRegressor(), data),
}
