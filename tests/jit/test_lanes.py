"""A kernel compiled for lanes gives each lane the bits that it gives one float."""

import mpmath
import numba
import numpy as np

from occufrl.jit.lanes import WIDTH, as_numbers
from occufrl.jit.vectors import dot, exp_or_zero, logarithm


@numba.njit
def apply(columns, lanes):
    numbers = as_numbers(columns, lanes)
    inner = dot(numbers[2:], numbers[1:])
    numbers[0], numbers[1], numbers[2] = logarithm(numbers[0]), exp_or_zero(numbers[1]), inner


def test_logarithms_are_right_to_rounding_and_lanes_have_the_same_bits():
    rng = np.random.default_rng(0)
    special = [0, np.inf, 5e-324, 1e-310, 1, 1 - 1e-16, 1 + 3e-16, np.sqrt(0.5)]
    numbers = np.r_[special, 10 ** rng.uniform(-300, 300, 200), rng.uniform(0.5, 2, 400)]
    for group in numbers.reshape(-1, WIDTH):
        wide = np.vstack([group, rng.uniform(-750, 750, (27, WIDTH))])
        narrow = [wide[:, k : k + 1].copy() for k in range(WIDTH)]
        inner = (wide[2:] * wide[1:-1]).sum(0)
        apply(wide, (0,) * WIDTH)
        for column in narrow:
            apply(column, (0,))
        np.testing.assert_array_equal(wide, np.hstack(narrow))
        np.testing.assert_allclose(wide[0], [float(mpmath.log(x)) for x in group], rtol=3e-16)
        np.testing.assert_allclose(wide[2], inner, rtol=0, atol=1e-8)
