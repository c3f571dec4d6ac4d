"""Refuses target rows that reach `fit` untransformed, beside source rows that a scikit-learn wrapper has transformed.

Nothing in the numbers can show this, as domains may differ in any way. Only the wrapper's own call does.
"""

from typing import Any

from jitl.data.arguments import callers

# By wrapper: the argument that it transforms, the one that it passes on as it is, and the remedy.
_WRAPPERS = {
    "Pipeline": (
        "X",
        "X_target",
        "Stack the rows and pass sample_domain, or turn on metadata routing and give the pipeline "
        "transform_input=['X_target']",
    ),
    "TransformedTargetRegressor": ("y", "y_target", "Stack the rows and pass sample_domain"),
}


def refuse_untransformed(**received: Any) -> None:
    """`received` has the X, y, X_target and y_target that an estimator's `fit` got."""
    for frame in callers() if received["X_target"] is not None else ():
        wrapper, _, method = frame.f_code.co_qualname.partition(".")
        if wrapper not in _WRAPPERS or not method.startswith("fit"):
            continue
        (transformed, passed, remedy), given = _WRAPPERS[wrapper], frame.f_locals
        keywords = given.get("params") or given.get("fit_params") or {}
        as_given = received[passed] is not None and any(value is received[passed] for value in keywords.values())
        if as_given and given.get(transformed) is not received[transformed]:
            raise ValueError(
                f"The {wrapper} transforms {transformed} but not {passed}, so the two would be in different units. "
                f"{remedy}."
            )
