import mpmath
import numba
import numpy as np

from occufrl.jit.vectors import exp_or_zero


@numba.njit
def exponentials(values):
    return np.array([exp_or_zero(value) for value in values])


def test_the_vector_exponential_is_exact_to_rounding():
    rng = np.random.default_rng(0)
    values = np.r_[rng.uniform(-700, 709, 2000), rng.normal(size=2000), -700, 709]
    with mpmath.workdps(40):
        errors = [
            abs(ours / mpmath.exp(x) - 1)
            for ours, x in zip(exponentials(values), values, strict=True)
        ]
    assert max(errors) < 2.3e-16
    edges = exponentials(np.array([0, -701, -1e300, -np.inf, 710, np.inf, np.nan]))
    np.testing.assert_array_equal(edges, [1, 0, 0, 0, np.inf, np.inf, np.nan])
