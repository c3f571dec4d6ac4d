"""Block Cholesky elimination of the leading rows of a symmetric system.

With several panels, nearly all the work is in XLA's matrix product. On CPU that runs at two to four times the rate of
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

    def back_substitute(self) -> Array:
        """The solution of a system whose rows were all eliminated."""
        solution = self.right
        for pivot, below, right in reversed(self.panels):
            part = solve_triangular(pivot, right - (solution.T @ below).T, lower=True, trans=1)
            solution = jnp.concatenate([part, solution])
        return solution


def eliminate(matrix: Array, diagonal: Array, right: Array, panels: int) -> Elimination:
    """Eliminate the first len(diagonal) rows of (matrix + diagonal) x = right, which has shape (n, k).

    The results are NaN if those rows are singular to working precision.
    """
    n = len(diagonal)
    edges = sorted({n * panel // panels for panel in range(panels + 1)})
    spans = [*pairwise(edges), (n, len(matrix))]
    columns = [matrix[start:, start:stop] for start, stop in spans]
    done = []
    for index, (start, stop) in enumerate(spans[:-1]):
        width = stop - start
        pivot = cholesky(columns[index][:width], diagonal[start:stop])
        # A pivot made of rounding errors would give a finite and meaningless answer.
        sound = (jnp.diag(pivot) ** 2 >= 64 * epsilon(pivot) * jnp.diag(matrix)[start:stop]).all()
        solved = jnp.where(sound, solve_triangular(pivot, right[:width], lower=True), jnp.nan)
        if panels > 1:
            below = columns[index][width:] @ solve_triangular(pivot, jnp.eye(width, dtype=pivot.dtype), lower=True).T
        else:
            below = solve_triangular(pivot, columns[index][width:].T, lower=True).T
        right = right[width:] - below @ solved
        for later, (low, high) in list(enumerate(spans))[index + 1 :]:
            columns[later] -= below[low - stop :] @ below[low - stop : high - stop].T
        done.append(_Panel(pivot, below, solved))
    return Elimination(done, columns[-1], right)
