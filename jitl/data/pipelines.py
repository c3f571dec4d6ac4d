"""What scikit-learn's wrappers have done to the data on its way to `fit`.

Nothing in the numbers can show this, as domains may differ in any way. Only the wrapper's own call does.
"""

from collections.abc import Iterator
from typing import Any

from jitl.data.arguments import callers


def _calls(wrapper: str, passing: Any) -> Iterator[dict[str, Any]]:
    """The arguments of each `fit` of such a wrapper that we are in, and that was given this very object to pass on."""
    for frame in callers() if passing is not None else ():
        if frame.f_code.co_qualname.startswith(f"{wrapper}.fit"):
            given = dict(frame.f_locals)
            if any(value is passing for value in (given.get("params") or given.get("fit_params") or {}).values()):
                yield given


def refuse_untransformed(X_target: Any, y_target: Any) -> None:
    for call in _calls("Pipeline", X_target):
        if any(step not in (None, "passthrough") for _, step in call["self"].steps[:-1]):
            raise ValueError(
                "The Pipeline transforms X but not X_target, so the two would be in different units. Stack the rows "
                "and pass sample_domain, or turn on metadata routing and give it transform_input=['X_target']."
            )
    for _ in _calls("TransformedTargetRegressor", y_target):
        raise ValueError(
            "The TransformedTargetRegressor transforms y but not y_target, so the two would be in different units. "
            "Stack the rows and pass sample_domain."
        )


def untransformed_labels(sample_domain: Any) -> Any:
    """The stacked labels as a TransformedTargetRegressor got them, or None if there is none."""
    return next((call["y"] for call in list(_calls("TransformedTargetRegressor", sample_domain))[::-1]), None)
