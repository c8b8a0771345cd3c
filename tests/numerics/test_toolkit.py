"""The numerical methods that the solvers share, on problems that have nothing to do with MDPs."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

import occufrl as oc
from occufrl.numerics.bounded import bounded_newton_step
from occufrl.numerics.conjugate_gradients import conjugate_step, start_search
from occufrl.numerics.continuation import Continuation
from occufrl.numerics.gmres import gmres
from occufrl.numerics.line_search import damped_newton
from occufrl.numerics.roots import falling_root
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


@pytest.mark.parametrize("root", [1e-9, 3.0, 1e20])
@pytest.mark.parametrize("start", [0.0, 1e5])
def test_a_falling_root_is_found_at_any_scale_in_few_calls(root, start):
    calls = []

    def function(t):
        calls.append(t)
        return 0.0 if abs(t / root - 1) < 1e-9 else np.log(2 / (1 + (t / root) ** 2))

    falling_root(function, start, 1.0)
    assert calls[-1] == pytest.approx(root, rel=1e-9)
    assert len(calls) < 40


@pytest.mark.parametrize("seed", range(5))
def test_a_bounded_newton_step_meets_its_conditions_of_optimality(seed):
    rng = np.random.default_rng(seed)
    factor, slope, lower = rng.normal(size=(4, 4)), rng.normal(size=4), -rng.random(4) / 10
    hessian = factor @ factor.T + np.eye(4) / 100
    step = bounded_newton_step(hessian, slope, lower, 1e-12)
    assert np.abs(np.minimum(step - lower, hessian @ step - slope)).max() < 1e-10


class Root(NamedTuple):
    """An iterate for arctan x = 0, on which plain Newton steps diverge from |x| > 1.4."""

    x: np.ndarray

    @property
    def residual(self):
        return np.arctan(self.x)

    def line(self):
        return lambda length: Root(self.x - length * self.residual * (1 + self.x**2))


def test_damped_newton_converges_where_full_steps_do_not():
    start = Root(np.array([10.0]))
    found, _, met = damped_newton(start, Root.line, 1e-12, shortest=1e-3, limit=30)
    assert met and abs(found.x[0]) <= 1e-12
    assert damped_newton(start, Root.line, 1e-12, shortest=1.0, limit=30) == (start, 0, False)


def test_a_singular_matrix_ends_damped_newton_without_an_error():
    def line(here):
        return sparse_lu(sparse.csr_array(np.ones((2, 2))))

    assert not damped_newton(Root(np.ones(2)), line, 1e-12, shortest=0.1, limit=5)[2]


def test_conjugate_gradients_solve_a_positive_definite_system():
    matrix, residual = MATRIX @ MATRIX.T, RIGHT.copy()
    vectors = residual, matrix.diagonal().copy(), np.empty(20), np.empty(20)
    size = start_search(*vectors)
    for _ in range(30):
        size = conjugate_step(*vectors, matrix @ vectors[-1], size)[1]
    np.testing.assert_allclose(vectors[2], np.linalg.solve(matrix, RIGHT), atol=1e-10)
