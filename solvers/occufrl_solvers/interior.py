"""A released path to `occufrl_solvers.smoothing`."""

from occufrl_solvers.smoothing import pairs_obstacle, solve_pairs

__all__ = ["pairs_obstacle", "solve_pairs"]
