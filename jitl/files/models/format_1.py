"""Reads a file of format 1 as the parts of format 2.

Format 1 held objects under the names of their classes and attributes. The names here are those of that time, and do
not follow today's.
"""

import warnings
from typing import Any

import numpy as np

from jitl.data.levels import spelled
from jitl.files.models import notation
from jitl.files.models.declaring import NOT_NAN, Kind, Place, array, count, indices, mapping, part, sequence, setting
from jitl.files.models.notation import Part

# Each record's kind, and the fields of those attributes whose names changed.
_RECORDS: dict[str, tuple[str, dict[str, str]]] = {
    "Scaling": ("scaling", {}),
    "Predictor": (
        "kernel expansion",
        {"X_source": "source_centres", "X_target": "target_centres"}
        | {"sigmas": "widths", "duals": "coefficients", "centre": "offset"},
    ),
    "Expansion": ("affine kernel expansion", {}),
    "TrainedNetwork": ("network", {"layers": "hidden", "n_outputs": "outputs", "leaves": "arrays"}),
    "Forest": ("forest", {}),
    "LearntKernel": ("kernel", {"relevance": "log_relevance", "slope": "log_slope", "variances": "log_variances"}),
    "Covariance": ("scaled kernel", {}),
    "LearntBasis": ("basis", {"covariance": "kernel"}),
    "Process": ("process", {"dual": "coefficients", "centre": "offset"}),
    "Warp": ("warp", {}),
    "View": ("view", {"feature_warp": "features", "label_warp": "label"}),
    "Guess": ("guess", {"trees": "forest", "outside": "estimator"}),
    "Uncertainty": ("source posterior", {}),
    "Anchor": ("target rows", {}),
    "Correction": ("correction", {"anchor": "target"}),
    "Corrected": ("corrected member", {}),
    "Direct": ("joint member", {}),
    "Outside": ("estimator member", {"model": "estimator"}),
    "TransferReport": ("report", {}),
}
_PRIVATE = {
    "_predictor": "expansion",
    "_mass": "ratio_mass",
    **{f"_{name}": name for name in ("ratio", "scores", "networks", "rounds", "votes", "blend", "report")},
}
# Only ImportanceWeighted handed the user's own table on.
_READS_TABLE = {"ImportanceWeighted": True, "Encoded": False, "TwoStageTrAdaBoost": False}
# These two become one part of format 2, and are checked before anything is computed from them.
_OLD_KINDS = {
    "Encoding": Kind(
        {
            "medians": array("columns", dtypes="float64"),
            "with_gaps": indices("markers", "columns"),
            "levels": mapping(count(), sequence(setting)),
        }
    ),
    "Fences": Kind(dict.fromkeys(("low", "high", "median"), array("features", NOT_NAN, "float64"))),
}
# Arrays are made for this count, which nothing in a KMM's file bounds.
_MOST_COLUMNS = 2**22


class Reader(notation.Reader):
    def _check_seal(self, name: str, node: dict[str, Any]) -> None:
        """Format 1 has none."""

    def _part(self, node: dict[str, Any]) -> Any:
        match node:
            case {"record": str(name), "fields": dict(fields)}:
                return _record(name, self._named(fields))
            case {"splitter": str(name), "fields": dict(params)}:
                return Part(name, {}, self._named(params))
            case {"estimator": str(name), "fields": dict(params), "state": dict(state)}:
                fields = _fitted_fields(name, self._named(state)) if "n_features_in_" in state else {}
                return Part(name, fields, self._named(params))
        return None


def _record(name: str, attributes: dict[str, Any]) -> Part:
    kind, field_of = _RECORDS.get(name, (name, {}))
    fields = {field_of.get(attribute, attribute): value for attribute, value in attributes.items()}
    if name == "Outside":
        fields["reads_table"] = False
    if name == "TransferReport":
        fields["dependence"] = ""
    if name == "Correction":
        fields["variances"] = None
    if name == "Guess" and fields.get("estimator") is not None:
        fields["estimator"] = _record("Outside", {"model": fields["estimator"]})
    return Part(kind, fields)


def _fitted_fields(name: str, state: dict[str, Any]) -> dict[str, Any]:
    public = {key for key in state if key.endswith("_")} - {"n_features_in_", "feature_names_in_"}
    fields = {_PRIVATE.get(key, key): value for key, value in state.items() if key in public or key in _PRIVATE}
    fields |= {"reads_table": _READS_TABLE[name]} if name in _READS_TABLE else {}
    place = Place(name, _OLD_KINDS, {}, {})
    count("columns")(state["n_features_in_"], place.at(".n_features_in_"))
    place.require(place.sizes["columns"] <= _MOST_COLUMNS, f"have at most {_MOST_COLUMNS:,} columns")
    if "center_indices_" in state and state.get("n_centers_") is None:
        every_row = np.shape(state["center_indices_"]) == np.shape(state.get("weights_", ()))
        place.require(every_row, "have a centre and a weight for each source row")
    encoding = _encoding(state.get("_encoding"), place) if name in ("TransferRegressor", "Encoded") else _numbers(place)
    if name == "TransferRegressor":
        fields |= {"hand_over": None, "label_range": (-np.inf, np.inf), "source_noise": None}
        fields["calibration"] = _calibration(state.get("_held_out_errors"), fields.get("report"))
        part("Fences", "features")(state.get("_fences"), place.at("'s fences"))
        # Those of the markers and levels lie far outside 0 and 1.
        fences = np.array([state["_fences"].fields[row] for row in ("low", "high", "median")])
        encoding["fences"] = fences[:, : len(encoding["medians"])]
    return fields | {"encoding": Part("encoding", encoding | {"names": state.get("_columns")})}


def _calibration(errors: Any, report: Any) -> Part | None:
    """Intervals had one width, from the absolute held-out errors."""
    if not isinstance(report, Part):
        return None
    fields = {"residuals": errors, "n_scored": report.fields.get("n_scored")}
    return Part("calibration", fields | {"scale": None, "skew": 0.0, "borrowed": 0.0, "drift": 0.0})


def _numbers(place: Place) -> dict[str, Any]:
    """The encoding of a model that takes only numbers, without gaps."""
    unset = np.full(place.sizes["columns"], np.nan)
    return {
        "kinds": ("number",) * len(unset),
        **{"medians": unset, "marked": np.zeros(0, int), "units": unset, "ranges": None, "fences": None},
        **{"levels": {}, "words": {}, "calendars": {}, "tails": [], "ignored": [], "notation": {}},
    }


def _encoding(old: Any, place: Place) -> dict[str, Any]:
    part("Encoding", "columns")(old, place.at("'s encoding"))
    medians, with_gaps, levels = (old.fields[name] for name in ("medians", "with_gaps", "levels"))
    numeric = np.setdiff1d(np.arange(len(medians)), list(levels))
    place.require(np.isin(with_gaps, numeric).all(), "mark only the gaps of numeric columns")
    width = len(numeric) + len(with_gaps) + sum(max(1, len(values)) for values in levels.values())
    place.match("features", width)
    return _numbers(place) | {
        "kinds": tuple("category" if position in levels else "number" for position in range(len(medians))),
        "medians": medians[numeric],
        "marked": np.searchsorted(numeric, with_gaps),
        "units": np.full(width, np.nan),
        "levels": {position: _levels(position, values) for position, values in levels.items()},
    }


def _levels(position: int, values: list) -> Part:
    """The commonest level comes first, so it is the one that keeps a spelling."""
    spellings: dict[str, int] = {}
    for index, value in enumerate(values):
        if (first := spellings.setdefault(spelled(value), index)) != index:
            warnings.warn(
                f"This model was fitted with {values[first]!r} and {value!r} as two levels of column {position}. Both "
                "now count as the first, which changes the predictions for the second: fit the model again.",
                stacklevel=2,
            )
    fields = {"indicators": max(1, len(values)), "signs": np.zeros((0, 0), np.int8), "effects": None}
    return Part("levels", fields | {"spellings": spellings})
