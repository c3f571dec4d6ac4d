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


class _Panel(NamedTuple):
    pivot: Array
    below: Array
    right: Array


class Elimination(NamedTuple):
    panels: list[_Panel]
    complement: Array
    right: Array
    sound: Array

    def back_substitute(self) -> Array:
        """The solution of a system whose rows were all eliminated."""
        solution = self.right
        for pivot, below, right in reversed(self.panels):
            part = solve_triangular(pivot, right - (solution.T @ below).T, lower=True, trans=1)
            solution = jnp.concatenate([part, solution])
        return jnp.where(self.sound, solution, jnp.nan)


def eliminate(matrix: Array, diagonal: Array, right: Array, panels: int) -> Elimination:
    """Eliminate the first len(diagonal) rows of (matrix + diagonal) x = right, which has shape (n, k).

    The results are NaN if those rows are singular to working precision.
    """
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
        done.append(_Panel(pivot, below, solve_triangular(pivot, right[:width], lower=True)))
        right = right[width:] - below @ done[-1].right
        finished = jnp.hstack([finished[width:], below])
    # A pivot made of rounding errors would give a finite and meaningless answer.
    pivots = jnp.concatenate([diagonal[:0], *(jnp.diag(panel.pivot) for panel in done)])
    sound = (pivots**2 >= 64 * epsilon(matrix) * jnp.diag(matrix)[:n]).all()
    return Elimination(done, matrix[n:, n:] - finished @ finished.T, jnp.where(sound, right, jnp.nan), sound)
