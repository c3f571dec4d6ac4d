"""Several labels a row, with gaps among them: a regressor then holds a fitted copy of itself for each."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from inspect import get_annotations
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from jitl.data.arguments import blaming, checked_weights, domain_ids
from jitl.data.encoding import Encoding
from jitl.data.labels import Labels
from jitl.data.table import Table, check_columns
from jitl.estimators.base import JitlEstimator, Regressor

_MOST_OUTPUTS = 256


def _names(y: Any) -> list | None:
    names = getattr(y, "column_names", None) or getattr(y, "columns", None)
    return None if names is None else list(names)


def output_names(y: Any) -> list:
    """The names or positions of y's columns, if it has more than one."""
    with blaming("y"):
        shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    if len(shape) != 2 or shape[1] < 2:
        return []
    if shape[1] > _MOST_OUTPUTS:
        raise ValueError(f"y has {shape[1]:,} columns, and the limit is {_MOST_OUTPUTS} outputs.")
    names = _names(y) or list(range(shape[1]))
    if len(set(names)) < len(names):
        raise ValueError(f"y has two columns of one name, among {names}.")
    return names


def in_order(argument: str, y: Any, names: list | None) -> Any:
    """Labels with these names, where both have names of their own."""
    own = _names(y)
    if own is None or names is None or names == own or (names == list(range(len(names))) and set(own) != set(names)):
        return y
    table = Table.of(argument, y)
    check_columns(table, "y", names)
    return table.in_order(names).as_given()


def naming(output: Hashable | None) -> AbstractContextManager:
    """Put an output's name on an error, if it is one of several."""
    return nullcontext() if output is None else blaming(f"Output {output!r}")


class SeveralOutputs(Regressor, JitlEstimator):
    """With several outputs, each attribute in `_by_output` is a dict by their names, and `weights_` is their mean."""

    _by_output: ClassVar[tuple[str, ...]]
    _outputs: dict[Hashable, Any] | None = None
    _output: int | None = None  # of a copy that is being fitted: its column of y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _column_kinds(self) -> tuple[str, ...]:
        """A column is unused only if it is so for every output."""
        kinds = zip(*(output._encoding.kinds for output in (self._outputs or {0: self}).values()), strict=True)
        return tuple(next((kind for kind in each if kind != "unused"), "unused") for each in kinds)

    def _copies(self, count: int) -> list[Self]:
        """Unfitted. A generator of splits would be used up by the first."""
        params = self.get_params(deep=False)
        params["cv"] = list(params["cv"]) if count and isinstance(params["cv"], Iterator) else params["cv"]
        copies = [copy(self).set_params(**params) for _ in range(count)]
        for column, own in enumerate(copies):
            own._output = column
        return copies

    def _set_fitted(self, attributes: dict[str, Any], encoding: Encoding) -> Self:
        # A fit of one output, or of several, must not inherit from one of the other kind.
        for name in {name for kind in type(self).__mro__ for name in get_annotations(kind)} & vars(self).keys():
            if name.startswith("_"):
                delattr(self, name)
        if outputs := attributes.get("_outputs"):
            each = {name: {key: getattr(own, name) for key, own in outputs.items()} for name in self._by_output}
            # An output that the source has no label for weighs no row.
            weights = np.array([own.weights_ for own in outputs.values()])
            weights = weights.sum(axis=0) / max(1, weights.any(axis=1).sum())
            attributes = attributes | each | {"weights_": weights, "output_names_": list(outputs)}
        return super()._set_fitted(attributes, encoding)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> float:
        """R². With `sample_domain`, that of the labelled target rows, if there are any.

        With several outputs, the mean of each one's R² over the rows that have its label.
        """
        if not self._outputs:
            return super().score(X, y, sample_weight, sample_domain=sample_domain)
        found = self.predict(X)
        is_target = None if sample_domain is None else domain_ids(sample_domain, len(found)) < 0
        y = in_order("y", y, list(self._outputs))
        labels = Labels("y", y, "X", len(found), optional=is_target).numbers(several=True)
        if labels.shape != found.shape:
            raise ValueError(f"y has {labels.shape[1]} column(s), but the model has {found.shape[1]} outputs.")
        known, weights = ~np.isnan(labels), checked_weights(sample_weight, "X", len(found))
        if is_target is not None and known[is_target].any():
            known &= is_target[:, None]
        scores = [
            r2_score(labels[rows, column], found[rows, column], sample_weight=weights[rows])
            for column, rows in enumerate(known.T)
            if rows.sum() > 1
        ]
        if not scores:
            raise ValueError("y has no output with two labels to score.")
        return float(np.mean(scores))
