"""Format 2: every kind of part that a model file holds, with its fields, their dimensions and their ranges.

These names are the format. They stay when classes and attributes are renamed, which bindings.py absorbs.

The dimensions that parts share: `columns` of the user's table, of which some are `numeric`; the `features` that these
are encoded as; the `inputs` of a blend's member, which are its view's padded features; the rows of the `source`.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitl.files.models import rules
from jitl.files.models.declaring import (
    ERROR,
    FINITE,
    NOT_NAN,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    SIGN,
    UNIT,
    WEIGHT,
    Check,
    Kind,
    Optional,
    Place,
    array,
    below,
    columns,
    count,
    depending,
    flag,
    indices,
    mapping,
    mixture,
    number,
    one_of,
    or_none,
    pair,
    part,
    sequence,
    setting,
    text,
)
from jitl.files.models.notation import Part


def _name(value: Any, place: Place) -> None:
    """Of a column or a class."""
    place.require(isinstance(value, Hashable) and not isinstance(value, Part), "be a name")


def _layer(value: Any, place: Place) -> None:
    """The network's rule knows the shapes."""
    array("rows columns" if np.ndim(value) == 2 else "rows")(value, place._replace(sizes={}))


def _weights(value: Any, place: Place) -> None:
    """Without a source, NumPy's sums over no rows come out as integers."""
    is_empty = isinstance(value, np.ndarray) and not value.size
    array("source", WEIGHT, "float32 float64" + " int64" * is_empty)(value, place)


def _inner(kinds: Any, *shared: str) -> Check:
    """An estimator inside another, which gets either the user's table or the encoded features."""
    return depending(lambda fields: part(kinds, *shared, columns="columns" if fields["reads_table"] else "features"))


def _correction(fields: dict[str, Any]) -> Check:
    """A constant, a process that takes the guess as one more input, or an average of processes."""
    if not isinstance(fields["correction"], Part):
        return number()
    if fields["correction"].kind == "process":
        return part("process", inputs="inputs+1", scales="inputs+1")
    return part("correction", "inputs")


_POSITION = below("columns", count())
_TABLES = {
    "encoding": Kind(
        {
            "kinds": sequence(one_of(*rules.NUMERIC_KINDS, "category", "unused"), "columns"),
            "names": or_none(sequence(_name, "columns", list)),
            "medians": array("numeric", FINITE.or_nan(), "float64"),
            "marked": indices("markers", "numeric"),
            "units": array("features", UNIT.or_nan(), "float64"),
            "levels": mapping(_POSITION, part("levels")),
            "words": mapping(_POSITION, part("words")),
            "calendars": mapping(_POSITION, part("calendar")),
            "tails": sequence(part("tail", "numeric")),
            "ignored": sequence(_name),
            "notation": mapping(_name, text),
            "ranges": or_none(array("2 numeric", NOT_NAN.or_nan(), "float64")),
            "fences": or_none(array("3 numeric", NOT_NAN, "float64")),
        },
        rules.encoding,
    ),
    "levels": Kind(
        {
            "indicators": count("indicators"),
            "signs": array("others signs", SIGN, "int8"),
            "spellings": mapping(text, below("indicators+others", count())),
            "effects": or_none(array("indicators+others")),
        }
    ),
    "words": Kind({"terms": sequence(text, "terms"), "loadings": array("terms sums")}),
    "calendar": Kind(
        {"zone": or_none(text), "trend": flag, "cycles": sequence(one_of(*rules.CYCLE_WIDTHS))}, rules.calendar
    ),
    "tail": Kind(
        {"column": below("numeric", count()), "median": number(), "knee": number(), "start": number(), "varies": flag},
        rules.tail,
    ),
}

_SCALING = part("scaling", "features")
_FUNCTIONS = {
    "scaling": Kind(
        {
            "feature_offset": array("features", FINITE, "float64"),
            "feature_unit": array("features", UNIT, "float64"),
            "label_offset": number(),
            "label_unit": number(POSITIVE),
            "feature_limit": number(UNIT),
        }
    ),
    "kernel expansion": Kind(
        {
            "scaling": _SCALING,
            "source_centres": array("source_centres features"),
            "target_centres": array("target_centres features"),
            "widths": array("widths", NOT_NEGATIVE),
            "coefficients": array("terms source_centres+target_centres"),
            "offset": number(),
        },
        rules.expansion,
    ),
    "affine kernel expansion": Kind(
        {
            "scaling": _SCALING,
            "centres": array("centres features"),
            "widths": array("widths", NOT_NEGATIVE),
            "coefficients": array("widths centres+features+1 outputs"),
        },
        rules.expansion,
    ),
    "network": Kind(
        {
            "scaling": _SCALING,
            "hidden": sequence(count(), types=tuple),
            "outputs": count("outputs"),
            "arrays": sequence(_layer),
        },
        rules.network,
    ),
    "forest": Kind(
        {
            "threshold": array("nodes", FINITE, "float32"),
            "feature": indices("nodes", "inputs"),
            "children": indices("nodes 2", "nodes"),
            "roots": indices("trees", "nodes"),
            "value": array("nodes", FINITE, "float64"),
        },
        rules.forest,
    ),
    "kernel": Kind({"log_relevance": array("inputs"), "log_slope": array("inputs"), "log_variances": array("3")}),
    "scaled kernel": Kind(
        {"kernel": part("kernel", "inputs"), "origin": array("scales"), "scale": array("scales", NOT_NEGATIVE)}
    ),
    "basis": Kind({"kernel": part("scaled kernel", "inputs", "scales"), "centres": array("centres inputs")}),
    "process": Kind(
        {
            "basis": part("basis", "inputs", "scales", "centres"),
            "coefficients": array("centres"),
            "offset": number(),
            "unit": number(POSITIVE),
        }
    ),
}

_ESTIMATORS: dict[str, Kind] = {}  # filled below; wrappers and members refer to it
_VIEW = part("view", "features", "inputs")
_MEMBER_KINDS = ("corrected member", "joint member", "estimator member")
_BLENDS = {
    "warp": Kind(
        {
            "origin": array("width", FINITE, "float64"),
            "knee": array("width", FINITE, "float64"),
            "bent": array("width", SHARE, "bool"),
            "offset": array("width", FINITE, "float64"),
            "unit": array("width", UNIT, "float64"),
        },
        rules.warp,
    ),
    "view": Kind(
        {"name": text, "features": part("warp", width="features"), "label": part("warp", width="1")}, rules.view
    ),
    "guess": Kind(
        {
            "view": _VIEW,
            "process": or_none(part("process", "inputs", scales="inputs")),
            "forest": or_none(part("forest", "inputs")),
            "estimator": or_none(part("estimator member", "columns", "features")),
        }
    ),
    "source posterior": Kind(
        {
            "basis": part("basis", "inputs", "centres", scales="inputs"),
            "explained": array("centres rows"),
            "bands": array("centres bands"),
        }
    ),
    "target rows": Kind(
        {
            "rows": array("rows inputs+1"),
            "present": array("rows", SHARE),
            "source": or_none(part("source posterior", "inputs", "rows", "bands")),
            "bands": or_none(array("rows bands")),
        },
        rules.anchor,
    ),
    "correction": Kind(
        {
            "target": part("target rows", "inputs", "rows"),
            "coefficients": array("8 rows"),
            "offset": array(""),
            "variances": or_none(array("9", NOT_NEGATIVE)),
        }
    ),
    "corrected member": Kind(
        {
            "guess": part("guess", "columns", "features", "inputs"),
            "slope": number(),
            "correction": depending(_correction),
            "label_range": pair(number(), number()),
        }
    ),
    "joint member": Kind({"view": _VIEW, "process": part("process", "inputs", scales="1")}),
    "estimator member": Kind({"reads_table": flag, "estimator": _inner(_ESTIMATORS)}),
    "hand-over": Kind(
        {
            "member": below("members", count()),
            **dict.fromkeys(("low", "high"), number()),
            **dict.fromkeys(("most_below", "most_above"), number(SHARE)),
        },
        rules.hand_over,
    ),
    "source noise": Kind(
        {"guess": part("guess", "columns", "features", "inputs"), "forest": part("forest", inputs="inputs+1")}
    ),
    "residual scale": Kind(
        {
            **dict.fromkeys(("centres", "least", "powers"), array("3", FINITE, "float64")),
            **dict.fromkeys(("label_unit", "size"), number(POSITIVE)),
        }
    ),
    "calibration": Kind(
        {
            "residuals": array("held_out", FINITE, "float64"),
            "n_scored": count(),
            "scale": or_none(part("residual scale")),
            "skew": number(SHARE),
            **dict.fromkeys(("borrowed", "drift"), number(NOT_NEGATIVE)),
        },
        rules.calibration,
    ),
    "report": Kind(
        {
            "verdict": one_of("helped", "hurt", "unclear", "unused"),
            **dict.fromkeys(("error", "error_se", "target_only_error", "target_only_error_se", "ratio"), number(ERROR)),
            "ratio_interval": pair(number(ERROR), number(ERROR)),
            "n_scored": count(),
            "member_shares": mapping(text, number(SHARE)),
            "source_shares": mapping(count(), number(SHARE)),
            "target_share": number(SHARE),
            "dependence": one_of("", "replicates", "order"),
        }
    ),
}

_SETTING = mapping(text, setting)
_SCORES = array("settings", NOT_NAN.or_nan())
_RESULTS = columns(
    {
        "params": sequence(_SETTING, "settings"),
        "param_*": Optional(sequence(setting, "settings", np.ndarray)),
        **dict.fromkeys(("split*_test_score", "mean_test_score", "std_test_score"), _SCORES),
        "rank_test_score": array("settings", POSITIVE, "int32"),
        "status": sequence(text, "settings", np.ndarray),
    }
)
_PATH = one_of("exact", "low-rank")
_MEMBERS = sequence(pair(number(SHARE), _SETTING))
_WEIGHTS = {"weights_": _weights}
# Format 1 did not count copies.
_COPIES = {"n_copies_": Optional(count())}
_CLASSES = {"classes_": sequence(_name, "classes", np.ndarray)}
_SEARCH = {"best_params_": _SETTING, "cv_results_": _RESULTS, "n_failed_": count()}
_TUNED = {**_SEARCH, "members_": _MEMBERS, "path_": _PATH}
_EXPANSION = {"expansion": part("kernel expansion", "features", widths="widths", terms="widths")}
_RIDGE = {**_EXPANSION, **_WEIGHTS, **_COPIES, **_TUNED}
_RIDGE |= {"center_indices_": indices("centres", "source"), "n_centers_": or_none(count())}
_LEARNT_WEIGHTS = {"alpha_": Optional(array("centres")), "weight_params_": Optional(_SETTING)}
_RATIO = {"ratio": part("affine kernel expansion", "features", outputs="1"), "ratio_mass": number(POSITIVE)}
_RATIO |= {**_WEIGHTS, **_TUNED, "centers_": array("centres features"), "alpha_": array("centres")}


def _estimator(fields: dict[str, Any], rule: Callable[[Part, Place], None] | None = None) -> Kind:
    return Kind({"encoding": part("encoding", "columns", "features"), **fields}, rule, is_estimator=True)


def _one_step(outputs: str) -> dict[str, Any]:
    """With a network there is no search."""
    scores = part(("affine kernel expansion", "network"), "features", outputs=outputs)
    return {"scores": scores, **_WEIGHTS, **{name: Optional(check) for name, check in _TUNED.items()}}


def _networks(outputs: str) -> dict[str, Any]:
    networks = mixture(part("network", "features", outputs=outputs))
    return {"networks": networks, "members_": _MEMBERS, **_WEIGHTS, **_COPIES}


_ESTIMATORS |= {
    "TransferRegressor": _estimator(
        {
            "blend": mixture(part(_MEMBER_KINDS, "columns", "features"), "members"),
            "hand_over": or_none(part("hand-over", "members")),
            "label_range": pair(number(NOT_NAN), number(NOT_NAN)),
            "source_noise": or_none(part("source noise", "columns", "features")),
            "calibration": or_none(part("calibration")),
            "report": or_none(part("report")),
            "member_shares_": mapping(text, number(SHARE)),
            "path_": _PATH,
            **_WEIGHTS,
            **_COPIES,
        },
        rules.blend,
    ),
    **dict.fromkeys(("WeightedKernelRidge", "FeatureAugmentedRidge"), _estimator(_RIDGE)),
    **dict.fromkeys(("DITL", "KLITL"), _estimator(_RIDGE | _LEARNT_WEIGHTS)),
    "AdaptiveTransferGP": _estimator({**_EXPANSION, **_COPIES, "best_params_": _SETTING, "n_iter_": count()}),
    "MechanismTransfer": _estimator({**_EXPANSION, **_COPIES, "target_share_": number(SHARE)}),
    "TwoStageTrAdaBoost": _estimator(
        {
            "reads_table": flag,
            "votes": array("rounds", POSITIVE, "float64"),
            "rounds": depending(
                lambda fields: (
                    sequence(_inner(_ESTIMATORS), "rounds")
                    if isinstance(fields["rounds"], list)
                    else part("kernel expansion", "features", widths="1", terms="rounds")
                )
            ),
            "best_params_": _SETTING,
            **_WEIGHTS,
            **_COPIES,
        }
    ),
    **dict.fromkeys(("KLIEP", "LSIF", "ULSIF", "RuLSIF", "ClassifierRatio"), _estimator(_RATIO)),
    "KMM": _estimator(_WEIGHTS | _TUNED),
    "OneStepRegressor": _estimator(_one_step("1")),
    "OneStepClassifier": _estimator(_CLASSES | _one_step("outputs"), rules.classifier),
    "DIWRegressor": _estimator(_networks("1")),
    "DIWClassifier": _estimator(_CLASSES | _networks("classes")),
    "ImportanceWeighted": _estimator(
        {
            "reads_table": flag,
            "estimator_": _inner(_ESTIMATORS),
            "ratio_": or_none(part(_ESTIMATORS, "source")),
            **_WEIGHTS,
            **_SEARCH,
        },
        rules.wrapper,
    ),
    "Encoded": _estimator(
        {"reads_table": flag, "estimator_": _inner(_ESTIMATORS, "source"), "weights_": Optional(_weights)},
        rules.wrapper,
    ),
}


def _with_several(name: str, fields: dict[str, Any]) -> None:
    outputs = {"outputs": mapping(_name, part(name, "columns", "source"))}
    _ESTIMATORS[name] = _ESTIMATORS[name]._replace(several=_estimator(outputs | fields, rules.outputs))


_with_several("TransferRegressor", {"borrowing": array("outputs outputs+outputs+1", FINITE, "float64")})
_with_several("WeightedKernelRidge", {})
_with_several("FeatureAugmentedRidge", {})
SCHEMA = _TABLES | _FUNCTIONS | _BLENDS | _ESTIMATORS


def check_model(model: Any) -> None:
    """Raises a ValueError that names the first field at fault."""
    part(_ESTIMATORS)(model, Place("model", SCHEMA, {}, {}))
