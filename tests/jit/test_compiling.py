"""Our decorators reach into Numba, so these show that it still does what they rely on."""

import sys

import numba
import numpy as np
import pytest

from occufrl.jit import compiling
from occufrl.jit.dispatch import StockKernel
from occufrl.jit.vectors import exp_or_zero, logarithm


def either(first, second, flag):
    return (first if flag else second)[1:][0]


def allocates(size):
    return np.empty(size)[0]


def test_a_leaf_counts_no_references():
    def llvm(**options):
        compiled = numba.njit("f8(f8[::1], f8[::1], b1)", **options)(either)
        return compiled.inspect_llvm(compiled.signatures[0])

    assert "NRT_" in llvm()
    assert "NRT_" not in llvm(**compiling._LEAF)


def test_a_leaf_cannot_allocate():
    numba.njit("f8(i8)")(allocates)
    with pytest.raises(numba.TypingError):
        numba.njit("f8(i8)", **compiling._LEAF)(allocates)


@compiling.leaf
def long_sum(values, unread, fail):
    """Large enough to be called by its symbol."""
    total = 0.0
    for k in range(values.size):
        total += logarithm(values[k]) + exp_or_zero(-values[-1 - k])
        total += logarithm(values[k] + 1) + exp_or_zero(-values[k])
    if fail:
        raise ValueError("asked to fail")
    return total


@compiling.kernel
def parts(pair, fail):
    values, kept = pair
    own = values.copy()
    return long_sum(own, kept, fail), kept, own[1:]


def test_a_large_callee_gives_its_value_and_its_error_and_references_balance():
    values, kept = np.array([1.0, 2.0, 5.0]), np.zeros(2)
    counts = sys.getrefcount(values), sys.getrefcount(kept)
    total, same, rest = parts((values, kept), False)
    assert total == pytest.approx(np.sum(np.log(values * (values + 1)) + 2 * np.exp(-values)))
    assert same is kept and rest.tolist() == [2, 5]
    del same
    assert (sys.getrefcount(values), sys.getrefcount(kept)) == counts
    with pytest.raises(ValueError, match="asked to fail"):
        parts((values, kept), True)


@pytest.mark.skipif(not compiling._OWN_BACK_END, reason="this Numba keeps its own back end")
def test_a_small_callee_goes_into_its_caller_and_a_large_one_is_called():
    values = np.ones(3)
    body = parts._body((numba.typeof((values, values)), numba.boolean))
    called = [unit.symbol.split(".")[1] for unit in body.needs.units.values()]
    assert "long_sum" in called
    assert "logarithm" not in called


def test_numbas_own_back_end_gives_the_same_bits():
    values = np.random.default_rng(0).random(37)
    stock = numba.njit(long_sum.py_func, error_model="numpy")
    assert stock(values, values, False) == long_sum(values, values, False)


def test_python_can_call_a_leaf_with_numbas_own_back_end():
    assert StockKernel(either, compiling._LEAF)(np.arange(3.0), np.zeros(3), True) == 1
