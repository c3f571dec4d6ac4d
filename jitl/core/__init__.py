"""Pure functions on arrays. They work under `jax.jit` and `jax.vmap`, and compute in the dtype of their arguments."""

from jitl.core.evidence import Evidence, ridge_evidence
from jitl.core.kernels import gaussian_kernel, linear_kernel, matern_kernel, squared_distances
from jitl.core.lanczos import ridge_predictions
from jitl.core.pipeline import Hyperparameters, Transfer, TransferData, transfer, transfer_batch
from jitl.core.problems import MixtureLikelihood, NonNegativeRidge
from jitl.core.ridge import condition_on_source, held_out_residuals, ridge_dual, ridge_predict
from jitl.core.solution import Solution, Status
from jitl.core.solvers import SOLVERS, solve
from jitl.core.weighting import (
    ditl_objective,
    ditl_problem,
    joint_points,
    klitl_objective,
    klitl_problem,
    weight_function,
)

__all__ = [
    "SOLVERS",
    "Evidence",
    "Hyperparameters",
    "MixtureLikelihood",
    "NonNegativeRidge",
    "Solution",
    "Status",
    "Transfer",
    "TransferData",
    "condition_on_source",
    "ditl_objective",
    "ditl_problem",
    "gaussian_kernel",
    "held_out_residuals",
    "joint_points",
    "klitl_objective",
    "klitl_problem",
    "linear_kernel",
    "matern_kernel",
    "ridge_dual",
    "ridge_evidence",
    "ridge_predict",
    "ridge_predictions",
    "solve",
    "squared_distances",
    "transfer",
    "transfer_batch",
    "weight_function",
]
