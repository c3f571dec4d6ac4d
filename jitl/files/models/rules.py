"""What must hold between the fields of a part, once each has passed its own check."""

from itertools import pairwise

import numpy as np
import pandas as pd

from jitl.files.models.declaring import Place
from jitl.files.models.notation import Part

# The format states the layout itself, so that a change to the encoder fails on saving, and not in old files.
CYCLE_WIDTHS = {"season": 4, "weekday": 8, "hour": 4}
NUMERIC_KINDS = ("number", "duration", "date")
_VIEW_PADDING = 8


def encoding(part: Part, place: Place) -> None:
    fields, kinds = part.fields, part.fields["kinds"]
    place.require(kinds, "have a column")
    place.match("numeric", sum(kind in NUMERIC_KINDS for kind in kinds))
    for kind, described in (("category", {*fields["levels"], *fields["words"]}), ("date", {*fields["calendars"]})):
        place.require(described == {at for at, found in enumerate(kinds) if found == kind}, f"describe each {kind}")
    place.require(len(set(np.isnan(fields["medians"]))) < 2, "have a median for every numeric column, or for none")
    place.require((np.diff(fields["marked"]) > 0).all(), "list its marked columns in order")
    if (fences := fields["fences"]) is not None:
        place.require((fences[0] <= fences[1]).all() and np.isfinite(fences[2]).all(), "have fences around a median")
    levels, words, calendars = ([p.fields for p in fields[name].values()] for name in ("levels", "words", "calendars"))
    widths = [
        len(fields["medians"]) + len(fields["marked"]),
        *(each["indicators"] + each["signs"].shape[1] + (each["effects"] is not None) for each in levels),
        *(each["loadings"].shape[1] for each in words),
        *(CYCLE_WIDTHS[name] for each in calendars for name in each["cycles"]),
        *(1 + tail.fields["varies"] for tail in fields["tails"]),
    ]
    place.match("features", max(1, sum(widths)))


def calendar(part: Part, place: Place) -> None:
    try:
        pd.Timestamp(0, tz=part.fields["zone"])
    except ValueError, LookupError, OSError:
        place.require(False, f"have a time zone that this machine knows, not {part.fields['zone']!r}")


def tail(part: Part, place: Place) -> None:
    median, knee, start = (part.fields[name] for name in ("median", "knee", "start"))
    place.require(start not in (median, knee), "start beyond its median and its knee")


def expansion(part: Part, place: Place) -> None:
    place.require(part.fields["coefficients"].size and part.fields["widths"].any(), "have a term")


def forest(part: Part, place: Place) -> None:
    children, roots = part.fields["children"], part.fields["roots"]
    nodes = np.arange(len(children))[:, None]
    inner = (children != nodes).any(axis=1)
    place.require((children > nodes)[inner].all(), "have each node's children after it, so that there is no cycle")
    parents = np.bincount(np.r_[roots, children[inner].ravel()], minlength=len(nodes))
    place.require(len(roots) and parents.max() == 1 and parents[inner].all(), "reach each node from one root")


def network(part: Part, place: Place) -> None:
    widths = [place.sizes["features"], *part.fields["hidden"], place.sizes["outputs"]]
    shapes = [shape for before, after in pairwise(widths) for shape in ((after, before), (after,))]
    found = [values.shape for values in part.fields["arrays"]]
    place.require(all(widths) and found == shapes, f"have weights and biases of the shapes {shapes}, not {found}")


def warp(part: Part, place: Place) -> None:
    place.require(part.fields["knee"].all(), "have knees other than 0")


def view(part: Part, place: Place) -> None:
    place.match("inputs", _VIEW_PADDING * -(-place.sizes["features"] // _VIEW_PADDING))


def anchor(part: Part, place: Place) -> None:
    place.require(part.fields["present"].any(), "have a row")
    place.require((part.fields["source"] is None) == (part.fields["bands"] is None), "have bands if it has a source")


def hand_over(part: Part, place: Place) -> None:
    place.require(part.fields["low"] < part.fields["high"], "have a range of labels")


def calibration(part: Part, place: Place) -> None:
    scored = part.fields["n_scored"]
    place.require(0 < scored <= len(part.fields["residuals"]), f"have held-out residuals for its {scored} rows")


def blend(part: Part, place: Place) -> None:
    (low, high), report = part.fields["label_range"], part.fields["report"]
    place.require(low < high, "have a range of labels")
    place.require((report is None) == (part.fields["calibration"] is None), "have a calibration if it has a report")


def classifier(part: Part, place: Place) -> None:
    classes, outputs = place.sizes["classes"], place.sizes["outputs"]
    place.require(classes > 1 and (outputs == classes or (outputs, classes) == (1, 2)), "have a score for each class")


def wrapper(part: Part, place: Place) -> None:
    """Its tags come from the unfitted estimator, and predictions ask for them."""
    inner = (part.params or {}).get("estimator")
    named = isinstance(inner, Part) and inner.kind in place.schema
    place.require(named or (inner is None and part.kind == "ImportanceWeighted"), "name the estimator that it wraps")


def outputs(part: Part, place: Place) -> None:
    each = part.fields["outputs"].values()
    place.require(len(each) > 1 and not any("outputs" in own.fields for own in each), "have several single outputs")
    place.match("outputs", len(each))
