"""Class labels as numbers, which the one parser takes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d

from jitl.estimators.inputs import blaming, checked_classes


def coded_classes(labels: dict[str, Any]) -> tuple[np.ndarray, list[Any]]:
    """The sorted classes of some arguments, and each argument as positions among them: NaN at a gap, None if absent."""
    given = {}
    for name, y in labels.items():
        if y is not None:
            with blaming(name):
                # As objects, gaps change the type of no other label.
                values = np.ma.filled(y.astype(object), np.nan) if np.ma.isMaskedArray(y) else y
                given[name] = column_or_1d(
                    np.asarray(values.astype(object) if hasattr(y, "isna") else values, object), warn=True
                )
    known = [label for y in given.values() for label in y[~pd.isna(y)].tolist()]
    names = " and ".join(given)
    if len({isinstance(label, str) for label in known}) > 1:
        raise ValueError(f"{names}: some classes are text and some are numbers.")
    classes = np.unique(checked_classes(names, np.array(known)))
    if len(classes) == 1:
        raise ValueError("y holds only one class, and at least 2 are needed.")
    codes = {
        name: np.where(pd.isna(y), np.nan, pd.Index(classes, object).get_indexer(pd.Index(y, object)))
        for name, y in given.items()
    }
    return classes, [codes.get(name) for name in labels]
