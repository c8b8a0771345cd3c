"""The numerical methods that the solvers share, on problems that have nothing to do with MDPs."""

import numpy as np
import pytest
from scipy import sparse

import occufrl as oc
from occufrl.numerics.continuation import Continuation
from occufrl.numerics.gmres import gmres
from occufrl.numerics.sparse_lu import sparse_lu

RNG = np.random.default_rng(0)
MATRIX, RIGHT = np.eye(20) + RNG.normal(size=(20, 20)) / 10, RNG.normal(size=20)


def test_gmres_solves_and_reports_its_true_residual():
    solution, left = gmres(MATRIX.__matmul__, RIGHT, 1e-12, 20)
    np.testing.assert_allclose(solution, np.linalg.solve(MATRIX, RIGHT), atol=1e-10)
    rough, left = gmres(MATRIX.__matmul__, RIGHT, 1e-12, 3)
    assert left == pytest.approx(np.linalg.norm(MATRIX @ rough - RIGHT) / np.linalg.norm(RIGHT))
    assert not gmres(MATRIX.__matmul__, 0 * RIGHT, 1e-12, 20)[0].any()
    np.testing.assert_allclose(gmres(lambda x: 2 * x, RIGHT, 1e-12, 20)[0], RIGHT / 2)


@pytest.mark.parametrize("pivoting", [True, False])
def test_sparse_lu_solves_or_says_that_it_cannot(pivoting):
    solve = sparse_lu(sparse.csr_array(MATRIX), pivoting=pivoting)
    np.testing.assert_allclose(MATRIX @ solve(RIGHT), RIGHT, atol=1e-12)
    with pytest.raises(oc.SolverError, match="singular"):
        sparse_lu(sparse.csr_array(np.ones((2, 2))), pivoting=pivoting)


@pytest.mark.parametrize(("barrier", "finished"), [(2.0, True), (0.5, False)])
def test_continuation_shortens_its_stages_and_gives_up_at_a_wall(barrier, finished):
    stages = Continuation(0.1, growth=100)
    for t in stages:
        if t > max(0.01, 1.5 * stages.reached) + 1e-12 or t > barrier:
            stages.retreat()
    assert stages.finished == finished
    assert stages.reached == pytest.approx(min(barrier, 1), rel=0.03)
