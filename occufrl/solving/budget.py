"""A released path to `occufrl.polytopes.budgets`."""

from occufrl.polytopes.budgets import Budget, Budgets, place_budgets

__all__ = ["Budget", "Budgets", "place_budgets"]
