"""Numba's `_nrt` option is private, so these show that it still does what leaves rely on."""

import numba
import numpy as np
import pytest

from occufrl.jit import compiling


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
