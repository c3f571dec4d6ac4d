"""Labels as numbers, with NaN where a row has none."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from jitl.data.arguments import as_floats, blaming, check_finite, check_length, warn


class Labels(NamedTuple):
    """One argument's labels."""

    argument: str
    values: Any
    owner: str
    n_rows: int
    unread: np.ndarray | None = None  # rows whose labels go no further than here
    optional: np.ndarray | None = None  # stacked target rows, which may have no label

    def cells(self) -> np.ndarray:
        """As objects, in which a gap or a placeholder changes the type of no other label."""
        y = np.ma.filled(self.values.astype(object), np.nan) if np.ma.isMaskedArray(self.values) else self.values
        with blaming(self.argument):
            cells = column_or_1d(np.array(y.astype(object) if hasattr(y, "isna") else y, object), warn=True)
        check_length(self.argument, cells, self.owner, self.n_rows)
        return np.where(pd.isna(cells) | (False if self.unread is None else self.unread), np.nan, cells)

    def numbers(self, several: bool = False) -> np.ndarray:
        """(rows, 1), or as many columns as were given if there may be `several`, which may all have gaps."""
        y = as_floats(self.argument, self.values if self.unread is None else self.cells(), ensure_2d=False)
        if not several:
            with blaming(self.argument):
                y = column_or_1d(y, warn=True)
        check_length(self.argument, y if y.ndim == 1 else y[:, 0], self.owner, self.n_rows)
        if several:
            check_finite(self.argument, y, allow_nan=True)
        return (self.unmasked(y) if several else self.checked(self.unmasked(y))).reshape(len(y), -1)

    def unmasked(self, y: np.ndarray) -> np.ndarray:
        """skada writes -1 for a target label that is missing, where labels are whole numbers.

        It is a label like any other if the source has it too, or if gaps are marked in another way.
        """
        if self.optional is None or np.ma.isMaskedArray(self.values) or pd.isna(y).any() or self.optional.all():
            return y
        masks = y == -1
        if not masks.any() or masks[~self.optional].any() or (y.dtype != object and (y % 1).any()):
            return y
        if y.dtype != object and (np.asarray(self.values).dtype.kind == "f" or (y < -1).any()):
            count = len(np.unique(masks.nonzero()[0]))
            warn(
                f"{self.argument} is -1 at {count:,} target row(s), which count as unlabelled, as in skada. If that is "
                "their label, pass them as X_target and y_target."
            )
        return np.where(masks, np.nan, y)

    def checked(self, y: np.ndarray) -> np.ndarray:
        excused = self.optional if self.unread is None else self.unread
        check_finite(self.argument, y, allow_nan=excused is not None)
        if excused is not None and (lacking := np.isnan(y).reshape(len(y), -1).all(axis=1) & ~excused).any():
            raise ValueError(
                f"{self.argument} contains NaN at source row {lacking.argmax()}; only target rows may lack a label."
            )
        return y


def coded_classes(given: list[Labels]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sorted classes of some arguments, and each argument (rows, 1) as positions among them."""
    cells, names = [labels.unmasked(labels.cells()) for labels in given], " and ".join(y.argument for y in given)
    known = [label for y in cells for label in pd.unique(y[~pd.isna(y)]).tolist()]
    if len({isinstance(label, str) for label in known}) > 1:
        raise ValueError(f"{names}: some classes are text and some are numbers.")
    with blaming(names):
        classes = np.unique(known)
        assert_all_finite(classes, input_name="y")
        check_classification_targets(classes.repeat(3))
    codes = [np.where(pd.isna(y), np.nan, pd.Index(classes, object).get_indexer(pd.Index(y, object))) for y in cells]
    return classes, [labels.checked(y)[:, None] for labels, y in zip(given, codes, strict=True)]
