"""DITL and KLITL from data to predictions at one setting, for one problem or a batch of them.

Nothing here scales, centres or tunes: these are the estimators with fixed hyperparameters and `standardize=False`.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jitl.core.kernels import distances_to_domains, gaussian
from jitl.core.linalg import in_groups
from jitl.core.precision import precise_jit, promoted
from jitl.core.ridge import ridge_dual
from jitl.core.solution import Status
from jitl.core.solvers import solve
from jitl.core.weighting import ditl_problem, joint_distances, klitl_alpha, scale_to_mean_one


class TransferData(NamedTuple):
    X_source: Array  # (N, D)
    y_source: Array  # (N,)
    X_target: Array  # (M, D)
    y_target: Array  # (M,)
    X_new: Array  # (Q, D): where to predict


class Hyperparameters(NamedTuple):
    sigma: ArrayLike
    ridge: ArrayLike
    eta: ArrayLike
    gamma: ArrayLike = 1.0  # DITL only
    source_strength: ArrayLike = 1.0
    label_scale: ArrayLike = 1.0


class Transfer(NamedTuple):
    prediction: Array  # (Q,)
    weights: Array  # (N,), with mean 1
    alpha: Array  # (N,)
    dual: Array  # (N + M,)
    status: Array


@precise_jit("method", "solver")
def transfer(data: TransferData, setting: Hyperparameters, method: str = "ditl", solver: str = "auto") -> Transfer:
    """Weigh the source rows by `method` ("ditl" or "klitl"), fit weighted ridge, and predict."""
    if method not in ("ditl", "klitl"):
        raise ValueError(f"method must be 'ditl' or 'klitl', got {method!r}.")
    data, setting = promoted((data, setting))
    X_source, y_source, X_target, y_target, X_new = data
    sigma, ridge, eta, gamma, strength, label_scale = setting
    n = len(X_source)
    chex.assert_shape([y_source, y_target], (None,))
    chex.assert_shape(X_source, (len(y_source), None))
    chex.assert_shape(X_target, (len(y_target), X_source.shape[1]))
    y = jnp.concatenate([y_source, y_target])
    distances = distances_to_domains(jnp.vstack([X_source, X_target]), X_source, X_target)
    joint = joint_distances(distances[:, :n], y, y_source, label_scale)
    K, bumps, ones = gaussian(distances, sigma), gaussian(joint[:n], eta), jnp.ones(n, distances.dtype)
    if method == "ditl":
        source_dual = ridge_dual(K[:n, :n], y_source, ones, ridge)
        solved = solve(ditl_problem(distances[n:, :n], joint[n:], source_dual, y_target, sigma, eta, gamma), solver)
    else:
        solved = klitl_alpha(joint[n:], bumps.mean(axis=0), jnp.ones(len(y_target), bool), eta, solver)
    alpha, weights = scale_to_mean_one(solved.solution, bumps @ solved.solution, ones)
    dual = ridge_dual(K, y, jnp.concatenate([strength * weights, jnp.ones_like(y_target)]), ridge)
    prediction = gaussian(distances_to_domains(X_new, X_source, X_target), sigma) @ dual
    return Transfer(
        prediction, weights, alpha, dual, jnp.where(jnp.isfinite(dual).all(), solved.status, Status.NOT_FINITE)
    )


@precise_jit("method", "solver", "batch_size")
def transfer_batch(
    data: TransferData,
    setting: Hyperparameters,
    method: str = "ditl",
    solver: str = "auto",
    batch_size: int | None = None,
) -> Transfer:
    """`transfer` for B independent problems of one shape: trials, seeds or sites.

    Every array of `data` has a leading axis B, and each hyperparameter is one number or B of them. `batch_size`
    problems are vectorised at a time, which bounds the memory. By default that is as many as fit in about 2 GiB, but
    one on CPU, where it is faster.
    """
    count, n, _ = data.X_source.shape
    chex.assert_tree_shape_prefix(data, (count,))
    problems = (data, Hyperparameters(*(jnp.broadcast_to(jnp.asarray(value), (count,)) for value in setting)))

    def run(at_once: int) -> Transfer:
        return in_groups(lambda pair: transfer(pair[0], pair[1], method, solver), problems, min(at_once, count))

    if batch_size is not None:
        return run(batch_size)
    rows = n + data.X_target.shape[1]
    fitting = 2**31 // (rows * (6 * rows + 2 * data.X_new.shape[1]) * data.X_source.dtype.itemsize)
    return lax.platform_dependent(cpu=lambda: run(1), default=lambda: run(fitting))
