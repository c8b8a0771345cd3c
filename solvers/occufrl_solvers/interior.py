"""A released path to `occufrl_solvers.proximal_point`."""

from occufrl_solvers.proximal_point import pairs_obstacle, solve_pairs

__all__ = ["pairs_obstacle", "solve_pairs"]
