"""Estimators of the density ratio p_target / p_source.

Most fit g(x) = θ · ψ(x) for non-negative bumps ψ. S (n, B) and T (m, B) hold ψ at the source and the target rows. A
sample's `shares` sum to 1 and weigh its rows, so that a share of 0 leaves a row out.
"""

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jitl.core.linalg import inverse_factor, second_moments, solve_shifted
from jitl.core.precision import epsilon, precise_jit, promoted, safe_divide
from jitl.core.problems import BoxQuadratic, MixtureLikelihood
from jitl.core.solution import Solution, status_of
from jitl.core.solvers import solve
from jitl.core.solvers.pivoting import pivoted_minimum
from jitl.core.weighting import klitl_problem

# Beyond this many bumps, the tableau leaves the cache, and pivoting loses to the interior point.
_MOST_PIVOTED = 400


@precise_jit("solver")
def kliep(
    distances: Array, bump_means: Array, target_shares: Array, sigma: ArrayLike, solver: str = "auto"
) -> Solution:
    """θ >= 0 that maximises the target's mean of log g, with a source mean of 1.

    `distances` (m, B) are squared, from the target rows to the centres. `bump_means` (B,) are the column means of S, or
    0 to leave a bump out. Bumps that all but miss the source are left out too: nothing would bound their height.
    """
    bump_means = jnp.where(bump_means > epsilon(distances), bump_means, 0)
    problem = MixtureLikelihood(klitl_problem(distances, bump_means, sigma)[0].L, target_shares)
    solved = solve(problem.on_rows(target_shares > 0), solver)
    return solved._replace(solution=safe_divide(solved.solution, bump_means))


@precise_jit("solver", "panels")
def lsif(H: Array, h: Array, ridge: ArrayLike, solver: str = "auto", panels: int = 1) -> Solution:
    """θ >= 0 that minimises θᵀHθ / 2 - hᵀθ + ridge Σθ, for the source's second moments H and the target's means h."""
    chex.assert_shape(H, (len(h), len(h)))
    H, h, ridge = promoted((H, h, ridge))
    # With a unit diagonal and no negative entry, x <= c at the optimum, so the bounds below never bind.
    unit = jnp.sqrt(jnp.diag(H))
    unit = safe_divide(jnp.ones_like(unit), jnp.where(unit > epsilon(H) ** 0.5, unit, 0))
    c = (h - ridge) * unit
    upper = 2 * jnp.abs(c).max()
    problem = BoxQuadratic(unit[:, None] * H * unit[None], c, 0.0, upper, 0.0, upper)

    def in_general() -> Solution:
        x, *rest = solve(problem, solver, panels=panels)
        # An interior point only nears the bound. Entries that their own slope would carry past it belong on it.
        return Solution(jnp.where(problem.gradient(x) < x, x, 0), *rest)

    def by_pivoting() -> Solution:
        x, steps = pivoted_minimum(problem.Q, c)
        residual = problem.residual(x)
        solved = Solution(x, status_of(residual, epsilon(x) ** 0.6), residual, steps)
        return lax.cond(solved.status > 0, in_general, lambda: solved)

    # Few bumps are used, so many small steps beat a few factorisations.
    pivots = solver == "auto" and len(h) <= _MOST_PIVOTED
    solved = lax.platform_dependent(cpu=by_pivoting, default=in_general) if pivots else in_general()
    return solved._replace(solution=solved.solution * unit)


@precise_jit()
def ulsif(H: Array, h: Array, ridge: ArrayLike) -> Array:
    """θ = max(0, (H + ridge I)⁻¹ h). RuLSIF's H mixes the source's and the target's as 1 - alpha to alpha."""
    chex.assert_shape(H, (len(h), len(h)))
    return jnp.maximum(solve_shifted(H, ridge, h), 0)


@precise_jit()
def rulsif_leave_one_out(
    S: Array, T: Array, H: Array, h: Array, alpha: ArrayLike, ridge: ArrayLike, counts: tuple[ArrayLike, ArrayLike]
) -> tuple[Array, Array]:
    """g at source row i and at target row i, when RuLSIF is fitted without both. Exact, from one factorisation.

    S and T (p, B) hold the rows to leave out, of samples with `counts` = (n, m) rows. H is (1 - alpha) SᵀS / (n - 1) +
    alpha TᵀT / (m - 1) over the whole samples, and h the mean of the whole T.
    """
    chex.assert_shape([S, T], (len(S), len(h)))
    n, m = counts
    factor = inverse_factor(H, ridge)
    inverse = factor.T @ factor
    solved_source, solved_target = S @ inverse, T @ inverse
    base = (m * (inverse @ h)[None] - solved_target) / (m - 1)

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=1, keepdims=True)

    # Woodbury's identity for the two removed rows, with its 2 x 2 system solved by hand.
    s, t = (1 - alpha) / (n - 1), alpha / (m - 1)
    ss, tt, st = 1 - s * dot(S, solved_source), 1 - t * dot(T, solved_target), dot(S, solved_target)
    at_source, at_target, determinant = dot(S, base), dot(T, base), ss * tt - s * t * st**2
    along_source = s * (tt * at_source + t * st * at_target) / determinant
    along_target = t * (ss * at_target + s * st * at_source) / determinant
    theta = jnp.maximum(base + along_source * solved_source + along_target * solved_target, 0)
    return dot(S, theta)[:, 0], dot(T, theta)[:, 0]


@precise_jit("solver", "panels")
def kmm(
    K: Array,
    target_means: Array,
    ridge: ArrayLike,
    bound: ArrayLike,
    slack: ArrayLike,
    solver: str = "auto",
    count: ArrayLike | None = None,
    panels: int = 1,
) -> Solution:
    """Weights that minimise wᵀKw / 2 - n target_meansᵀw + ridge |w - 1|² / 2.

    They lie in [0, bound], with a mean within `slack` of 1. K (n, n) is the source's kernel matrix, and `target_means`
    (n,) each source row's mean kernel value with the target. Rows past the first `count` are padding, and get weight 0.
    For `panels`, see `jitl.core.elimination`.
    """
    n, ridge, bound, slack = (
        jnp.asarray(v, K.dtype) for v in (len(K) if count is None else count, ridge, bound, slack)
    )
    real, share = jnp.arange(len(K)) < n, n / len(K)
    # No real row's slope is as steep as this at the optimum, so even the bound on the mean cannot lift the padding.
    pull = jnp.where(real, n * target_means + ridge, -3 * (n * jnp.diag(K).max() + ridge))
    problem = BoxQuadratic(K * real[None] * real[:, None], pull, ridge, bound, share * (1 - slack), share * (1 + slack))
    solved = solve(problem, solver, panels=panels)
    if count is None:
        return solved
    return solved._replace(solution=problem.project(jnp.where(real, solved.solution, -1)))


@precise_jit()
def unbounded_kmm(
    S: Array, T: Array, source_shares: Array, target_shares: Array, ridge: ArrayLike, H: Array | None = None
) -> Array:
    """β such that w = 1 + β · φ(x) solves `kmm` without its constraints, for K = S Sᵀ and a ridge of n `ridge`.

    Unlike KMM's weights, this extends to new rows, so it can be cross-validated. Several ridges can share the
    source's second moments, `H`.
    """
    shift = T.T @ target_shares - S.T @ source_shares
    return solve_shifted(second_moments(S.T, source_shares) if H is None else H, ridge, shift)
