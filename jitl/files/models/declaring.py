"""The words in which the schema is declared. Each gives a function that checks one value.

A size is a dimension's name, a number, or a sum of those, as in "centres+features+1". A name takes its number where
it first stands alone, and keeps it throughout its part.
"""

import reprlib
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from jitl.files.models.notation import Part, map_parts


class Range(NamedTuple):
    text: str
    low: float
    high: float
    gaps: bool = False  # whether NaN is allowed

    def holds(self, values: np.ndarray) -> bool:
        values = values[~np.isnan(values)] if self.gaps else values
        return not values.size or (self.low <= float(values.min()) and float(values.max()) <= self.high)

    def or_nan(self) -> Range:
        return self._replace(text=f"{self.text}, or NaN", gaps=True)


_LARGEST, _SMALLEST, ROUNDING = sys.float_info.max, 5e-324, 1e-5
NOT_NAN = Range("other than NaN", -inf, inf)
FINITE = Range("finite", -_LARGEST, _LARGEST)
POSITIVE = Range("finite and above 0", _SMALLEST, _LARGEST)
NOT_NEGATIVE = Range("finite and not negative", 0, _LARGEST)
WEIGHT = NOT_NEGATIVE._replace(low=-ROUNDING)
UNIT = Range("above 0", _SMALLEST, inf)
ERROR = Range("at least 0", 0, inf)
SHARE = Range("from 0 to 1", 0, 1 + ROUNDING)
SIGN = Range("from -1 to 1", -1, 1)


class Place(NamedTuple):
    """Where a value is: its path, and the fields and the known sizes of the part that holds it."""

    path: str
    schema: Mapping[str, Kind]
    fields: dict[str, Any]
    sizes: dict[str, int]

    def at(self, step: str) -> Place:
        return self._replace(path=self.path + step)

    def require(self, condition: Any, demand: str) -> None:
        if not condition:
            raise ValueError(f"{self.path} must {demand}")

    def require_type(self, value: Any, types: Any, name: str) -> None:
        if not isinstance(value, types):
            self.require(False, f"be {name}, not {reprlib.repr(value)}")

    def size(self, size: str) -> int | None:
        terms = [int(term) if term.isdigit() else self.sizes.get(term) for term in size.split("+")]
        return None if None in terms else sum(filter(None, terms))

    def match(self, size: str, found: int) -> None:
        expected = self.size(size)
        self.require(expected in (None, found), f"have the size {expected} ({size}), not {found}")
        self.sizes[size] = found


Check = Callable[[Any, Place], None]


@dataclass(frozen=True)
class Optional:
    """A field that a part may lack."""

    check: Check

    def __call__(self, value: Any, place: Place) -> None:
        self.check(value, place)


class Kind(NamedTuple):
    fields: dict[str, Check]  # checked in this order
    rule: Callable[[Part, Place], None] | None = None  # what must then hold between them
    is_estimator: bool = False
    several: Kind | None = None  # what an estimator is instead, if it has the field `outputs`


def array(shape: str, within: Range = FINITE, dtypes: str = "float32 float64") -> Check:
    """`shape` has a size for each axis, with spaces between."""

    def check(value: Any, place: Place) -> None:
        place.require_type(value, np.ndarray, "an array")
        place.require(value.dtype.name in dtypes.split(), f"hold {' or '.join(dtypes.split())}, not {value.dtype}")
        place.require(value.ndim == len(shape.split()), f"have the axes ({shape}), not the shape {value.shape}")
        for size, found in zip(shape.split(), value.shape, strict=True):
            place.match(size, found)
        place.require(within.holds(value), f"be {within.text}")

    return check


def below(size: str, check: Check) -> Check:
    """Positions along a dimension."""

    def bounded(value: Any, place: Place) -> None:
        check(value, place)
        count = place.size(size) or 0
        place.require(Range("", 0, count - 1).holds(np.asarray(value)), f"be from 0 to below {count} ({size})")

    return bounded


def indices(shape: str, size: str) -> Check:
    return below(size, array(shape, dtypes="int32 int64"))


def number(within: Range = FINITE) -> Check:
    def check(value: Any, place: Place) -> None:
        place.require_type(value, Real, "a number")
        place.require(within.holds(np.array(float(value))), f"be {within.text}, not {value}")

    return check


def count(size: str | None = None) -> Check:
    def check(value: Any, place: Place) -> None:
        place.require_type(value, Integral, "a whole number")
        place.require(not isinstance(value, bool) and 0 <= value < 2**63, f"be a count, not {value}")
        if size:
            place.match(size, int(value))

    return check


def flag(value: Any, place: Place) -> None:
    place.require_type(value, bool | np.bool_, "true or false")


def text(value: Any, place: Place) -> None:
    place.require_type(value, str, "text")


def one_of(*choices: str) -> Check:
    def check(value: Any, place: Place) -> None:
        text(value, place)
        place.require(value in choices, f"be one of {choices}, not {value!r}")

    return check


def or_none(check: Check) -> Check:
    return lambda value, place: None if value is None else check(value, place)


def depending(choose: Callable[[dict[str, Any]], Check]) -> Check:
    """A check that follows from the part's fields."""
    return lambda value, place: choose(place.fields)(value, place)


def sequence(item: Check, size: str | None = None, types: Any = list | tuple) -> Check:
    def check(value: Any, place: Place) -> None:
        place.require_type(value, types, "a sequence")
        if size:
            place.match(size, len(value))
        for index, each in enumerate(value):
            item(each, place.at(f"[{index}]"))

    return check


def pair(first: Check, second: Check) -> Check:
    def check(value: Any, place: Place) -> None:
        place.require(isinstance(value, tuple) and len(value) == 2, "be a pair")
        first(value[0], place)
        second(value[1], place)

    return check


def mixture(member: Check, size: str | None = None) -> Check:
    def check(value: Any, place: Place) -> None:
        sequence(pair(number(SHARE), member), size)(value, place)
        place.require(abs(sum(share for share, _ in value) - 1) < ROUNDING, "have shares that add up to 1")

    return check


def mapping(key: Check, item: Check) -> Check:
    def check(value: Any, place: Place) -> None:
        place.require_type(value, dict, "a mapping")
        for name, each in value.items():
            key(name, place.at("'s keys"))
            item(each, place.at(f"[{name!r}]"))

    return check


def columns(patterns: dict[str, Check]) -> Check:
    """A mapping whose entries are checked by the patterns of their names."""

    def check(value: Any, place: Place) -> None:
        mapping(text, lambda *_: None)(value, place)
        for pattern, column in patterns.items():
            names = [name for name in value if fnmatchcase(name, pattern)]
            place.require(names or isinstance(column, Optional), f"have a column {pattern}")
            for name in names:
                column(value[name], place.at(f"[{name!r}]"))

    return check


def setting(value: Any, place: Place) -> None:
    """Whatever a user may give as a parameter. Only a fitted estimator in there has anything to check."""

    def check(found: Part) -> None:
        place.require(found.params is not None, f"be an estimator or a splitter, not a {found.kind}")
        if found.fields:
            part(found.kind)(found, place)
        else:
            setting(found.params, place)

    map_parts(check, value)


def part(kinds: str | Collection[str], *shared: str, **renamed: str) -> Check:
    """A part of one of these kinds. It has its holder's `shared` dimensions, and the `renamed` sizes as its own."""
    kinds, sizes = [kinds] if isinstance(kinds, str) else kinds, {name: name for name in shared} | renamed

    def check(value: Any, place: Place) -> None:
        place.require_type(value, Part, "a part of a model")
        if value.kind not in place.schema:
            raise unknown_kind(value.kind)
        place.require(value.kind in kinds, f"not be a {value.kind}")
        known = {name: found for name, size in sizes.items() if (found := place.size(size)) is not None}
        _check_fields(value, place.schema[value.kind], place._replace(fields=value.fields, sizes=known))
        for name in sizes.keys() & known.keys():
            place.match(sizes[name], known[name])

    return check


def _check_fields(value: Part, kind: Kind, place: Place) -> None:
    kind = kind.several if kind.several and "outputs" in value.fields else kind
    place.require(
        (value.params is not None) == kind.is_estimator, "have parameters if, and only if, it is an estimator"
    )
    setting(value.params, place)
    if extra := sorted(value.fields.keys() - kind.fields.keys()):
        raise ValueError(f"{place.path} has {extra}, which no {value.kind} has in this release's schema")
    for name, check in kind.fields.items():
        if name in value.fields:
            check(value.fields[name], place.at(f".{name}"))
        else:
            place.require(isinstance(check, Optional), f"have the field {name}")
    if kind.rule:
        kind.rule(value, place)


def unknown_kind(kind: str) -> ValueError:
    return ValueError(f"it holds a {kind}, which may need a newer jitl")
