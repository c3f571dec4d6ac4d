"""Block Cholesky elimination of the leading rows of a symmetric system.

With several panels, nearly all the work is in XLA's matrix product. On CPU that runs at up to twice the rate of
LAPACK's factorisation, provided that BLAS threads do not compete with it, but it takes longer to compile.
"""

from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jitl.core.linalg import cholesky
from jitl.core.precision import epsilon


class Elimination(NamedTuple):
    """The factor as (pivot block, rows below it) per panel, and the Schur complement of the remaining rows.

    Right-hand sides have shape (n, k). Results are NaN if the eliminated rows are singular to working precision.
    """

    panels: list[tuple[Array, Array]]
    complement: Array
    sound: Array

    def forward(self, right: Array) -> tuple[list[Array], Array]:
        """Forward substitution: each panel's part, and the right-hand side of the remaining rows."""
        parts = []
        for pivot, below in self.panels:
            parts.append(solve_triangular(pivot, right[: len(pivot)], lower=True))
            right = right[len(pivot) :] - below @ parts[-1]
        return parts, jnp.where(self.sound, right, jnp.nan)

    def solve(self, right: Array) -> Array:
        """The solution of a system whose rows were all eliminated."""
        parts, solution = self.forward(right)
        for (pivot, below), part in zip(reversed(self.panels), reversed(parts), strict=True):
            solved = solve_triangular(pivot, part - (solution.T @ below).T, lower=True, trans=1)
            solution = jnp.concatenate([solved, solution])
        return jnp.where(self.sound, solution, jnp.nan)


def eliminate(matrix: Array, diagonal: Array, panels: int) -> Elimination:
    """Eliminate the first len(diagonal) rows of matrix + diagonal."""
    n = len(diagonal)
    # The factor's finished columns, at the rows that are still to come.
    finished, done = matrix[:, :0], []
    for start, stop in pairwise(sorted({n * panel // panels for panel in range(panels + 1)})):
        width = stop - start
        columns = matrix[start:, start:stop] - finished @ finished[:width].T
        pivot = cholesky(columns[:width], diagonal[start:stop])
        if panels > 1:
            below = columns[width:] @ solve_triangular(pivot, jnp.eye(width, dtype=pivot.dtype), lower=True).T
        else:
            below = solve_triangular(pivot, columns[width:].T, lower=True).T
        done.append((pivot, below))
        finished = jnp.hstack([finished[width:], below])
    # A pivot made of rounding errors would give a finite and meaningless answer.
    pivots = jnp.concatenate([diagonal[:0], *(jnp.diag(pivot) for pivot, _ in done)])
    sound = (pivots**2 >= 64 * epsilon(matrix) * jnp.diag(matrix)[:n]).all()
    return Elimination(done, matrix[n:, n:] - finished @ finished.T, sound)
