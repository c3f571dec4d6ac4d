"""Which of today's classes and attributes the schema's names stand for. No other class is ever built from a file."""

import inspect
from dataclasses import is_dataclass
from typing import Any

from sklearn import model_selection
from sklearn.base import BaseEstimator

import jitl
from jitl.blend.calibration import Calibration, Scale
from jitl.blend.forest import Forest
from jitl.blend.hand_over import HandOver
from jitl.blend.members import CorrectedMember, JointMember, Process, SourceModel, UserModel
from jitl.blend.noise import SourceNoise
from jitl.blend.report import TransferReport
from jitl.blend.views import View, Warp
from jitl.core import LearntKernel
from jitl.core.correction import Correction, SourcePosterior, TargetRows
from jitl.core.learnt_kernel import Covariance, LearntBasis
from jitl.data.dates import Calendar
from jitl.data.encoding import Encoding
from jitl.data.far import Tail
from jitl.data.levels import Levels
from jitl.data.scaling import Scaling
from jitl.data.words import Words
from jitl.estimators.predictor import Predictor
from jitl.files.models.declaring import unknown_kind
from jitl.files.models.notation import Part, map_parts
from jitl.neural.network import TrainedNetwork
from jitl.shift.base import Expansion

# Each kind's class, and the attributes that are not named as their fields are.
_RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "encoding": (Encoding, {"names": "columns"}),
    "levels": (Levels, {"spellings": "level_of", "indicators": "n_indicators"}),
    "words": (Words, {}),
    "calendar": (Calendar, {}),
    "tail": (Tail, {}),
    "scaling": (Scaling, {}),
    "kernel expansion": (
        Predictor,
        {"source_centres": "X_source", "target_centres": "X_target"}
        | {"widths": "sigmas", "coefficients": "duals", "offset": "centre"},
    ),
    "affine kernel expansion": (Expansion, {}),
    "network": (TrainedNetwork, {"hidden": "layers", "outputs": "n_outputs", "arrays": "leaves"}),
    "forest": (Forest, {}),
    "kernel": (LearntKernel, {"log_relevance": "relevance", "log_slope": "slope", "log_variances": "variances"}),
    "scaled kernel": (Covariance, {}),
    "basis": (LearntBasis, {"kernel": "covariance"}),
    "process": (Process, {"coefficients": "dual", "offset": "centre"}),
    "warp": (Warp, {}),
    "view": (View, {"features": "feature_warp", "label": "label_warp"}),
    "guess": (SourceModel, {"forest": "trees", "estimator": "outside"}),
    "source posterior": (SourcePosterior, {}),
    "target rows": (TargetRows, {}),
    "correction": (Correction, {"target": "anchor"}),
    "corrected member": (CorrectedMember, {}),
    "joint member": (JointMember, {}),
    "estimator member": (UserModel, {"estimator": "model"}),
    "hand-over": (HandOver, {}),
    "source noise": (SourceNoise, {"forest": "trees"}),
    "residual scale": (Scale, {}),
    "calibration": (Calibration, {}),
    "report": (TransferReport, {}),
}
# The estimators' private attributes, by field. Public ones are fields under their own names.
_PRIVATE = {
    "encoding": "_encoding",
    "reads_table": "_reads_table",
    "expansion": "_predictor",
    "ratio": "_ratio",
    "ratio_mass": "_mass",
    "scores": "_scores",
    "networks": "_networks",
    "rounds": "_rounds",
    "votes": "_votes",
    "blend": "_blend",
    "hand_over": "_beyond",
    "label_range": "_label_range",
    "source_noise": "_noise",
    "calibration": "_calibration",
    "report": "_report",
    "outputs": "_outputs",
    "borrowing": "_borrowing",
}
_FROM_THE_ENCODING = ("n_features_in_", "feature_names_in_")
_KINDS = {record: kind for kind, (record, _) in _RECORDS.items()}
_SPLITTERS = {name: kind for name, kind in vars(model_selection).items() if hasattr(kind, "get_n_splits")}


def _estimator_class(name: str) -> Any:
    found = getattr(jitl, name) if name in jitl.__all__ else None
    return found if isinstance(found, type) and issubclass(found, BaseEstimator) else None


def is_ours(model: Any) -> bool:
    return _estimator_class(type(model).__name__) is type(model)


def is_fitted(model: Any) -> bool:
    return hasattr(model, "n_features_in_")


def part_of(value: Any) -> Part | None:
    """What a file holds of an object, if it can hold it. The objects inside are left as they are."""
    name = type(value).__name__
    if kind := _KINDS.get(type(value)):
        field_of = {attribute: field for field, attribute in _RECORDS[kind][1].items()}
        attributes = vars(value) if is_dataclass(value) else value._asdict()
        return Part(kind, {field_of.get(attribute, attribute): held for attribute, held in attributes.items()})
    if _SPLITTERS.get(name) is type(value):
        known = vars(value) | getattr(value, "cvargs", {})
        return Part(name, {}, {param: known[param] for param in inspect.signature(type(value)).parameters})
    if is_ours(value):
        return Part(name, _fitted_fields(value) if is_fitted(value) else {}, value.get_params(deep=False))
    return None


def _fitted_fields(model: Any) -> dict[str, Any]:
    if outputs := getattr(model, "_outputs", None):
        # Its public attributes follow from these.
        borrowing = {"borrowing": model._borrowing} if hasattr(model, "_borrowing") else {}
        return {"encoding": model._encoding, "outputs": outputs, **borrowing}
    # Scores that are still to come need a copy of the data, so they are computed instead.
    getattr(model, "cv_results_", None)
    public = [name for name in vars(model) if name.endswith("_") and name not in _FROM_THE_ENCODING]
    attributes = {name: name for name in public} | _PRIVATE
    return {field: getattr(model, attribute) for field, attribute in attributes.items() if attribute in vars(model)}


def built(part: Part) -> Any:
    """The object that a checked part stands for."""
    fields, params = map_parts(built, (part.fields, part.params))
    if params is None:
        record, attribute_of = _RECORDS[part.kind]
        return record(**{attribute_of.get(field, field): value for field, value in fields.items()})
    if (constructor := _estimator_class(part.kind) or _SPLITTERS.get(part.kind)) is None:
        raise unknown_kind(part.kind)
    model = constructor(**params)
    if fields:
        encoding = fields.pop("encoding")
        model._set_fitted({_PRIVATE.get(field, field): value for field, value in fields.items()}, encoding)
    return model
