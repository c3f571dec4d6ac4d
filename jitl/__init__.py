"""Transfer learning by importance weighting, on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitl import core, datasets, neural
    from jitl import plots as plots
    from jitl.data.folds import TargetFolds
    from jitl.estimators.encoded import Encoded
    from jitl.estimators.itl import DITL, KLITL
    from jitl.estimators.label_curve import label_curve
    from jitl.estimators.neural.diw import DIWClassifier, DIWRegressor
    from jitl.estimators.neural.mechanism import MechanismTransfer
    from jitl.estimators.neural.network import Network
    from jitl.estimators.ridge import WeightedKernelRidge
    from jitl.estimators.rivals.adaptive_gp import AdaptiveTransferGP
    from jitl.estimators.rivals.feature_augmented import FeatureAugmentedRidge
    from jitl.estimators.rivals.tradaboost import TwoStageTrAdaBoost
    from jitl.estimators.shift.importance_weighted import ImportanceWeighted
    from jitl.estimators.shift.kmm import KMM
    from jitl.estimators.shift.one_step import OneStepClassifier, OneStepRegressor
    from jitl.estimators.shift.permutation import shift_test
    from jitl.estimators.shift.ratios import KLIEP, LSIF, ULSIF, ClassifierRatio, RuLSIF
    from jitl.estimators.shift.validation import importance_weighted_scorer
    from jitl.estimators.sweep import SweepResult, sweep
    from jitl.estimators.transfer.regressor import TransferRegressor
    from jitl.estimators.transfer.report import TransferReport
    from jitl.files.models import load, save

__version__ = "0.1.0"
__all__ = [
    "DITL",
    "KLIEP",
    "KLITL",
    "KMM",
    "LSIF",
    "ULSIF",
    "AdaptiveTransferGP",
    "ClassifierRatio",
    "DIWClassifier",
    "DIWRegressor",
    "Encoded",
    "FeatureAugmentedRidge",
    "ImportanceWeighted",
    "MechanismTransfer",
    "Network",
    "OneStepClassifier",
    "OneStepRegressor",
    "RuLSIF",
    "SweepResult",
    "TargetFolds",
    "TransferRegressor",
    "TransferReport",
    "TwoStageTrAdaBoost",
    "WeightedKernelRidge",
    "core",
    "datasets",
    "importance_weighted_scorer",
    "label_curve",
    "load",
    "neural",
    "save",
    "shift_test",
    "sweep",
]

# Names load on first use, so that `jitl --help` and users of the core alone do not wait for everything.
_HOMES = {
    "TransferRegressor": "transfer.regressor",
    "TransferReport": "transfer.report",
    "DITL": "itl",
    "KLITL": "itl",
    "WeightedKernelRidge": "ridge",
    "AdaptiveTransferGP": "rivals.adaptive_gp",
    "FeatureAugmentedRidge": "rivals.feature_augmented",
    "TwoStageTrAdaBoost": "rivals.tradaboost",
    "KLIEP": "shift.ratios",
    "LSIF": "shift.ratios",
    "ULSIF": "shift.ratios",
    "RuLSIF": "shift.ratios",
    "ClassifierRatio": "shift.ratios",
    "KMM": "shift.kmm",
    "ImportanceWeighted": "shift.importance_weighted",
    "importance_weighted_scorer": "shift.validation",
    "OneStepRegressor": "shift.one_step",
    "OneStepClassifier": "shift.one_step",
    "shift_test": "shift.permutation",
    "SweepResult": "sweep",
    "sweep": "sweep",
    "Encoded": "encoded",
    "label_curve": "label_curve",
    "DIWClassifier": "neural.diw",
    "DIWRegressor": "neural.diw",
    "MechanismTransfer": "neural.mechanism",
    "Network": "neural.network",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jitl.estimators.{_HOMES[name]}"), name)
    if name == "TargetFolds":
        return import_module("jitl.data.folds").TargetFolds
    if name in ("load", "save"):
        return getattr(import_module("jitl.files.models"), name)
    # `from jitl import *` must work without the extra that plots need.
    if name in (*__all__, "plots"):
        return import_module(f"jitl.{name}")
    raise AttributeError(f"module 'jitl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
