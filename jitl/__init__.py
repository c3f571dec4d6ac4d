"""Transfer learning by importance weighting, on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitl import core, datasets, neural
    from jitl import plots as plots
    from jitl.blend.regressor import TransferRegressor
    from jitl.blend.report import TransferReport
    from jitl.data.folds import TargetFolds
    from jitl.estimators.encoded import Encoded
    from jitl.estimators.label_curve import label_curve
    from jitl.files.models import load, save
    from jitl.neural.diw import DIWClassifier, DIWRegressor
    from jitl.neural.mechanism import MechanismTransfer
    from jitl.neural.network import Network
    from jitl.rivals.adaptive_gp import AdaptiveTransferGP
    from jitl.rivals.feature_augmented import FeatureAugmentedRidge
    from jitl.rivals.tradaboost import TwoStageTrAdaBoost
    from jitl.shift.importance_weighted import ImportanceWeighted
    from jitl.shift.kmm import KMM
    from jitl.shift.one_step import OneStepClassifier, OneStepRegressor
    from jitl.shift.permutation import shift_test
    from jitl.shift.ratios import KLIEP, LSIF, ULSIF, ClassifierRatio, RuLSIF
    from jitl.shift.scorer import importance_weighted_scorer
    from jitl.tuning.sweep import SweepResult, sweep
    from jitl.weighting.itl import DITL, KLITL
    from jitl.weighting.ridge import WeightedKernelRidge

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
    "blend.regressor": "TransferRegressor",
    "blend.report": "TransferReport",
    "data.folds": "TargetFolds",
    "estimators.encoded": "Encoded",
    "estimators.label_curve": "label_curve",
    "files.models": "load save",
    "neural.diw": "DIWClassifier DIWRegressor",
    "neural.mechanism": "MechanismTransfer",
    "neural.network": "Network",
    "rivals.adaptive_gp": "AdaptiveTransferGP",
    "rivals.feature_augmented": "FeatureAugmentedRidge",
    "rivals.tradaboost": "TwoStageTrAdaBoost",
    "shift.importance_weighted": "ImportanceWeighted",
    "shift.kmm": "KMM",
    "shift.one_step": "OneStepClassifier OneStepRegressor",
    "shift.permutation": "shift_test",
    "shift.ratios": "ClassifierRatio KLIEP LSIF RuLSIF ULSIF",
    "shift.scorer": "importance_weighted_scorer",
    "tuning.sweep": "SweepResult sweep",
    "weighting.itl": "DITL KLITL",
    "weighting.ridge": "WeightedKernelRidge",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"jitl.{module}"), name)
    # `from jitl import *` must work without the extra that plots need.
    if name in (*__all__, "plots"):
        return import_module(f"jitl.{name}")
    raise AttributeError(f"module 'jitl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
