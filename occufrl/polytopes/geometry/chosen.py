"""Moved to `optimistic_kernel`."""

from occufrl.polytopes.geometry.optimistic_kernel import OptimisticKernel as ChosenKernel

__all__ = ["ChosenKernel"]
