"""Sparse LU factors, by SuperLU."""

from collections.abc import Callable

from scipy import sparse
from scipy.sparse.linalg import splu

from occufrl._inputs import Floats
from occufrl.errors import SolverError

#: From a right side, or a column for each of several, to the solution.
Solve = Callable[[Floats], Floats]


def sparse_lu(matrix: sparse.sparray, *, pivoting: bool = True) -> Solve:
    """Factorise once, for any number of solves. A singular matrix raises `SolverError`.

    An M-matrix needs no `pivoting`, nor does one that is positive definite up to its rows' scale.
    The pivots then stay on the diagonal, in a minimum-degree order, which fills in far less.
    """
    fixed = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
    options = {} if pivoting else {**fixed, "options": {"Equil": False, "SymmetricMode": True}}
    try:
        solve: Solve = splu(matrix.tocsc(), **options).solve
    except RuntimeError:
        raise SolverError("its linearised equations are singular to rounding") from None
    return solve
