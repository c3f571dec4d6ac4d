"""Pure functions on arrays. They work under `jax.jit` and `jax.vmap`, and compute in the dtype of their arguments."""

from jitl.core.agreement import agreeing_fit
from jitl.core.alternation import OneStepFit, one_step, one_step_weights
from jitl.core.averaging import Averaged, Priors, average_processes
from jitl.core.evidence import Evidence, ridge_evidence
from jitl.core.kernel_algebra import EXPONENTIAL, GAUSSIAN, LINEAR, Kernel
from jitl.core.kernels import gaussian_kernel, linear_kernel, matern_kernel, squared_distances
from jitl.core.lanczos import ridge_predictions
from jitl.core.learnt_kernel import LearntKernel, learn_kernel
from jitl.core.likelihoods import GaussianLikelihood, Likelihood
from jitl.core.linear_models import linear_model
from jitl.core.matching import low_rank_kmm
from jitl.core.nystrom import nystrom_dual, nystrom_features, nystrom_whitening
from jitl.core.pipeline import Hyperparameters, Transfer, TransferData, transfer, transfer_batch
from jitl.core.problems import BoxQuadratic, MixtureLikelihood, NonNegativeRidge
from jitl.core.ratios import kliep, kmm, lsif, rulsif_leave_one_out, ulsif, unbounded_kmm
from jitl.core.ridge import condition_on_source, held_out_residuals, regress_on_source, ridge_dual, ridge_predict
from jitl.core.solution import Solution, Status
from jitl.core.solvers import SOLVERS, solve
from jitl.core.statistics import information_criterion, squared_mmd
from jitl.core.transfer_gp import TransferProcess, conditional_deviance
from jitl.core.weighting import (
    ditl_objective,
    ditl_problem,
    joint_points,
    klitl_alpha,
    klitl_objective,
    klitl_problem,
    weight_function,
)

__all__ = [
    "EXPONENTIAL",
    "GAUSSIAN",
    "LINEAR",
    "SOLVERS",
    "Averaged",
    "BoxQuadratic",
    "Evidence",
    "GaussianLikelihood",
    "Hyperparameters",
    "Kernel",
    "LearntKernel",
    "Likelihood",
    "MixtureLikelihood",
    "NonNegativeRidge",
    "OneStepFit",
    "Priors",
    "Solution",
    "Status",
    "Transfer",
    "TransferData",
    "TransferProcess",
    "agreeing_fit",
    "average_processes",
    "condition_on_source",
    "conditional_deviance",
    "ditl_objective",
    "ditl_problem",
    "gaussian_kernel",
    "held_out_residuals",
    "information_criterion",
    "joint_points",
    "kliep",
    "klitl_alpha",
    "klitl_objective",
    "klitl_problem",
    "kmm",
    "learn_kernel",
    "linear_kernel",
    "linear_model",
    "low_rank_kmm",
    "lsif",
    "matern_kernel",
    "nystrom_dual",
    "nystrom_features",
    "nystrom_whitening",
    "one_step",
    "one_step_weights",
    "regress_on_source",
    "ridge_dual",
    "ridge_evidence",
    "ridge_predict",
    "ridge_predictions",
    "rulsif_leave_one_out",
    "solve",
    "squared_distances",
    "squared_mmd",
    "transfer",
    "transfer_batch",
    "ulsif",
    "unbounded_kmm",
    "weight_function",
]
