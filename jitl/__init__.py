"""Transfer learning by importance weighting, on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitl import core, datasets
    from jitl.estimators.itl import DITL, KLITL
    from jitl.estimators.ridge import WeightedKernelRidge
    from jitl.estimators.sweep import SweepResult, sweep

__version__ = "0.1.0"
__all__ = ["DITL", "KLITL", "SweepResult", "WeightedKernelRidge", "core", "datasets", "sweep"]

# Names load on first use, so that `jitl --help` and users of the core alone do not wait for everything.
_HOMES = {
    "DITL": "itl",
    "KLITL": "itl",
    "WeightedKernelRidge": "ridge",
    "SweepResult": "sweep",
    "sweep": "sweep",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jitl.estimators.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"jitl.{name}")
    raise AttributeError(f"module 'jitl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
